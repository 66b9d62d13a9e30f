"""Comparing one point of a path with an independent convex solve."""

from dataclasses import replace

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import SolverError
from sparse_pe.selection._convex.lasso import FrozenTarget, LassoProgram, NoConvexProgram
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._report import Check
from sparse_pe.selection._results import TOLERANCE

_MAX_ATOMS = 2_000
_WELL_POSED = 1e-4  # the least scaled eigenvalue at which the weights themselves are compared
_MARGIN = 1e-2  # a reference overrules a path only if it meets the conditions this much better


class Reference:
    """The convex program that is valid for a problem.

    It raises NoConvexProgram if there is none, and ValueError if it would be too large.
    """

    def __init__(
        self, problem: LinearProblem, penalty: Penalty, solver: str, coefs: FloatArray, tol: float
    ) -> None:
        if problem.n_atoms > _MAX_ATOMS:
            raise ValueError(f"{problem.n_atoms:,} atoms are too many (limit {_MAX_ATOMS:,}).")
        self._problem, self._penalty, self._tol = problem, penalty, tol
        self._units = penalty.units(problem)
        self._size = (np.abs(coefs).max(axis=0) * problem.scales).max()
        self._program: LassoProgram | FrozenTarget
        try:
            self._program = LassoProgram(problem, solver, penalty=penalty)
        except NoConvexProgram:
            self._program = FrozenTarget(problem, solver, penalty=penalty)
        self.method = self._program.method

    def compare(self, check: Check, coef: FloatArray) -> Check:
        """Return `check` with the difference from a solve at its penalty."""
        failed = replace(check, compared="failed")
        try:
            if isinstance(self._program, FrozenTarget):
                solution = self._program.solve(coef, check.l1)[0]
            else:
                solution = self._program.solve(check.l1)[0]
        except SolverError:
            return failed
        correlation = self._problem.correlation(coef)
        change = self._program.problem.apply(coef - solution)
        violations = self._penalty.violations(correlation + change, solution, check.l1)
        residual = (violations / self._units).max()
        if not residual <= max(self._tol, TOLERANCE):
            return failed

        scales = self._problem.scales
        in_weights = np.abs(coef - solution) * scales
        in_weights /= max(self._size, np.abs(solution * scales).max()) or 1.0
        differences, compared = np.abs(change) / self._units, "Aw"
        if self._is_unique(correlation + change, check.l1):
            differences, compared = np.maximum(differences, in_weights), "weights"
        elif self.method == "frozen_target":
            compared = "fit"
        elif self.method != "qp":
            # Without symmetry, two solutions agree on each atom in weight or in correlation.
            differences, compared = np.minimum(differences, in_weights), "w or Aw"
        difference = float(differences.max())
        if difference > self._tol and residual >= _MARGIN * check.conditions:
            return failed
        return replace(check, compared=compared, difference=difference, reference=solution)

    def _is_unique(self, correlation: FloatArray, l1: float) -> bool:
        """Whether the atoms at the bound fix the weights, with digits to spare."""
        atoms = np.flatnonzero(self._penalty.excess(correlation, l1) >= -TOLERANCE * self._units)
        if not len(atoms):
            return True
        scales = self._problem.scales[atoms]
        block = self._program.problem.restrict(atoms).matrix() / np.outer(scales, scales)
        return bool(np.linalg.eigvalsh(block + block.T)[0] > 2 * _WELL_POSED)
