"""What an iterative solver remembers: its best bounds, and how long it has stalled."""

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from posfn._solvers.problem import SoSProblem, SoSSolution

_GAIN = 0.9  # a gap has narrowed once it is below this share of its last record


class Bounds:
    """The best Q and the best u so far, from Q = 0.

    Any Q bounds the optimum from above and any u from below, so the gap pairs the best of each.
    """

    def __init__(self, problem: SoSProblem, u: FloatArray, lower: float = -np.inf) -> None:
        self._problem = problem
        self.factors, self.values = problem.zero_factors(), np.zeros_like(problem.loss.targets)
        self.upper = problem.objective(self.factors, self.values)
        self.u, self.lower = u, lower

    def offer_primal(self, factors: list[FloatArray], values: FloatArray) -> float:
        """Keep these factors if they are the best, and return their objective."""
        if (objective := self._problem.objective(factors, values)) < self.upper:
            self.upper, self.factors, self.values = objective, factors, values
        return objective

    def offer_dual(self, u: FloatArray, eigenvalues: FloatArray) -> float:
        """Keep this dual point if it is the best, and return its bound."""
        if (bound := self._problem.lower_bound(u, eigenvalues)) > self.lower:
            self.lower, self.u = bound, u
        return bound

    def gap(self) -> float:
        return self._problem.relative_gap(self.upper, self.lower, self.values)

    def solution(self, solver: str, tol: float, n_iter: int, alpha: float) -> SoSSolution:
        gap = self.gap()
        certificate = Certificate(self.upper, gap, gap <= tol, solver, n_iter, kind="duality_gap")
        return SoSSolution(self.factors, certificate, alpha, dual=self.u)


class Stall:
    """A count of the iterates in a row whose own gap failed to narrow."""

    def __init__(self) -> None:
        self.count, self.record = 0, np.inf

    def observe(self, gap: float) -> None:
        if gap < _GAIN * self.record:
            self.count, self.record = 0, gap
        else:
            self.count += 1
