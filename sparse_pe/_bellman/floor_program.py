"""The LASSO with a floor under every value, as a CVXPY program."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray
from posfn._solvers.backend import solve_cvxpy
from posfn._solvers.certificate import Certificate
from sparse_pe._matrices import Matrix
from sparse_pe.selection._problem import LinearProblem

_ZERO = 1e-8  # a weight this small, relative to the largest, is the solver's round-off
_FREE_DIRECTION = 1e-3  # the root of the curvature that holds a direction the data leave free


class FloorProgram:
    """Minimise w'Aw / 2 - b'w + l1 |w|, with table @ w >= bound, for one A and many b."""

    def __init__(
        self, problem: LinearProblem, table: Matrix, bound: float, l1: float, solver: str
    ) -> None:
        self._table, self._bound, self._solver = table, bound, solver
        self._scales = scales = problem.scales
        self._unit = np.abs(problem.b / scales).max() or abs(bound) or 1.0
        eigenvalues, eigenvectors = np.linalg.eigh(problem.matrix() / np.outer(scales, scales))
        kept = eigenvalues > 1e-13 * max(eigenvalues[-1], 1.0)
        roots = np.sqrt(np.where(kept, eigenvalues, 1.0))
        self._whitening = (eigenvectors * (kept / roots)).T
        # Directions that the data leave free would drift; the L1 term holds them if there is one.
        factor = (eigenvectors * np.where(kept, roots, 0.0 if l1 else _FREE_DIRECTION)).T

        self._weights, self._targets = cp.Variable(len(scales)), cp.Parameter(len(scales))
        objective = cp.sum_squares(factor @ self._weights - self._targets) / 2
        if l1:
            objective += (l1 / self._unit / scales) @ cp.abs(self._weights)
        floor = table @ sparse.diags_array(self._unit / scales)
        size = abs(floor).max() or 1.0
        constraint = (floor / size) @ self._weights >= bound / size
        self._program = cp.Problem(cp.Minimize(objective), [constraint])

    def solve(self, b: FloatArray, tol: float) -> tuple[FloatArray, Certificate]:
        """Return weights with exact zeros. The gap covers any shortfall below the floor."""
        self._targets.value = self._whitening @ (b / self._scales / self._unit)
        if not b.any() and self._bound <= 0:  # an interior-point solver only nears this corner
            return np.zeros(len(b)), Certificate(0.0, 0.0, True, "direct", 0, kind="residuals")
        certificate = solve_cvxpy(self._program, self._solver, tol=tol / 100)
        if certificate.gap > tol and self._solver == "clarabel":
            # Clarabel now and then stalls far from the optimum of a well-scaled program.
            stalled, retry = self._weights.value, solve_cvxpy(self._program, "scs", tol=tol / 100)
            if retry.gap < certificate.gap:
                certificate = retry
            else:
                self._weights.value = stalled
        scaled = np.asarray(self._weights.value)
        scaled = np.where(np.abs(scaled) > _ZERO * max(np.abs(scaled).max(), 1.0), scaled, 0.0)
        coef = scaled * self._unit / self._scales
        values = self._table @ coef
        shortfall = (self._bound - values.min()) / (
            max(np.abs(values).max(), abs(self._bound)) or 1
        )
        gap = max(certificate.gap, shortfall)
        return coef, replace(certificate, gap=gap, converged=gap <= tol)
