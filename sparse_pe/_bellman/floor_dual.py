"""Least squares with a floor at a few states, by non-negative least squares on its dual."""

import numpy as np
from scipy import linalg, optimize

from posfn._base.linalg import cholesky
from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from sparse_pe.selection._problem import LinearProblem


class FloorDual:
    """Minimise w'Aw / 2 - b'w with table @ w >= bound, for one positive definite A and many b.

    The table must be able to take the value `bound` at all its states at once.
    """

    def __init__(self, problem: LinearProblem, table: FloatArray, bound: float) -> None:
        self._root, self._table, self._bound = cholesky(problem.matrix()), table, bound
        self._normals = linalg.solve_triangular(self._root, table.T, lower=True)
        self._corner = self._root.T @ np.linalg.lstsq(table, np.full(len(table), bound))[0]

    def solve(self, b: FloatArray, tol: float) -> tuple[FloatArray, Certificate]:
        """Return the weights. The gap is any shortfall, or any slack that has a price."""
        free = linalg.solve_triangular(self._root, b, lower=True)
        prices = optimize.nnls(self._normals, self._corner - free, maxiter=100 * len(b))[0]
        coef = linalg.solve_triangular(self._root.T, free + self._normals @ prices)
        values = self._table @ coef
        misses = np.where(prices > 0, np.abs(values - self._bound), self._bound - values)
        gap = max(misses.max(), 0) / (max(np.abs(values).max(), abs(self._bound)) or 1)
        return coef, Certificate(0.0, gap, gap <= tol, "nnls", 1, kind="residuals")
