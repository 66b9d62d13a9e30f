"""The optimality conditions along a path, for each atom in its own units."""

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._report import Check
from sparse_pe.selection._results import SolutionPath


class Conditions:
    """A path's correlations on a problem, which can be judged under any penalty."""

    def __init__(
        self, problem: LinearProblem, penalty: Penalty, path: SolutionPath, tol: float
    ) -> None:
        """Take the ridge of `penalty`, and the path's own, into the correlations."""
        problem = penalty.ridged(problem)
        self._problem, self._path, self._tol = problem, path, tol
        with np.errstate(over="ignore", invalid="ignore"):
            self.correlations = np.array([problem.form.correlation(coef) for coef in path.coefs])
            if path._l2s is not None:
                self.correlations -= path._l2s[:, None] * penalty.bounds(1.0) * path.coefs

    def check(
        self, penalty: Penalty, kind: str, midpoints: bool, factor: float = 1.0
    ) -> list[Check]:
        """Return the violation of the "lasso" or "lars" conditions, with l1 times `factor`."""
        path, units = self._path, penalty.units(self._problem)
        per_weight = self._problem.scales**2 / units
        checks: list[Check] = []
        entered = np.zeros(self._problem.n_atoms)

        def add(index: int, midpoint: bool) -> None:
            # A midpoint must agree with the signs at both ends, which certifies the whole segment.
            ends = slice(index - midpoint, index + 1)
            l1, coefs = factor * float(path.l1s[ends].mean()), path.coefs[ends]
            c = self.correlations[ends].mean(axis=0)
            sizes = np.abs(coefs) * per_weight
            np.maximum(entered, sizes.max(axis=0), out=entered)
            signs = np.copysign(1.0, coefs) if kind == "lasso" else penalty.nearest_signs(c)[None]
            # A weight at round-off may count as zero, at the price of its own size.
            excuse = sizes if kind == "lasso" else entered
            misses = np.minimum(penalty.miss(c, signs, l1) / units, excuse).max(axis=0)
            errors = np.maximum(penalty.excess(c, l1) / units, misses)
            atom = int(errors.argmax())
            error = float(errors[atom]) if np.isfinite(errors).all() else np.inf
            n_active = int((sizes > self._tol).any(axis=0).sum())
            checks.append(Check(index, midpoint, l1, n_active, error, atom=atom))

        with np.errstate(over="ignore", invalid="ignore"):
            for index in range(len(path.l1s)):
                if index and midpoints:
                    add(index, True)
                add(index, False)
        return checks

    def corners(self, penalty: Penalty) -> NDArray[np.bool_]:
        """Return whether each point has an atom of no weight, with a correlation at its bound."""
        path, units = self._path, penalty.units(self._problem)
        idle = np.abs(path.coefs) * self._problem.scales**2 <= self._tol * units
        pairs = zip(self.correlations, path.l1s, strict=True)
        excess = np.array([penalty.excess(c, l1) for c, l1 in pairs])
        return (idle & (np.abs(excess) <= self._tol * units)).any(axis=1)

    def departure(self, penalty: Penalty, index: int) -> tuple[float, int]:
        """Return the l1 and the atom of the first wrong sign, up to breakpoint `index`."""
        path, start = self._path, max(index - 1, 0)
        # The correlation has its sign at the start; at the end it may be zero.
        signs: FloatArray = penalty.nearest_signs(self.correlations[start])
        signs = penalty.held_signs(signs) * self._problem.scales**2 / penalty.units(self._problem)
        before, after = np.maximum(signs * path.coefs[start], 0), signs * path.coefs[index]
        wrong = np.flatnonzero(after <= max(-self._tol, after.min()))
        shares = before[wrong] / np.maximum(before[wrong] - after[wrong], np.finfo(float).tiny)
        l1 = path.l1s[start] + shares.min() * (path.l1s[index] - path.l1s[start])
        return float(l1), int(wrong[shares.argmin()])
