"""The direct and indirect schemes, which join a selector to a criterion."""

from dataclasses import dataclass, field, replace

import numpy as np

from posfn._base.typing import FloatArray
from posfn._stored import Part
from sparse_pe._bellman.all_atoms import certified, solve_all, tested_atoms
from sparse_pe._bellman.criteria import Design, Posed
from sparse_pe._bellman.elimination import solve_accurately
from sparse_pe.selection._base import Selector
from sparse_pe.selection._lasso import LARS, Lasso, PathStalled
from sparse_pe.selection._pursuits import OMP, ORMP
from sparse_pe.selection._results import Selection

_SETTLED = 1e-9  # a change in the values this small, relatively, is none
# The settings by which a selector may stop short of Aw = b.
_RESTRAINTS = ("l1", "l2", "positive", "n_nonzero_coefs", "residual_tol", "max_iter", "groups")


@dataclass(frozen=True, eq=False)
class Iteration(Part):
    """The record of one pass of a `ValueEstimator` or of `LSPI`, as kept in `history_`.

    Attributes
    ----------
    coef : ndarray or None
        The weights, laid out as the estimator's `coef_`, if it has any.
    bellman_error : float
        The weighted norm of the Bellman residual. Under LSPI the backup is the greedy one.
    l1 : float
        The penalty that the selector reached, or 0. It is above a `Lasso`'s own if that stalled.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import MarkovRewardProcess, ValueEstimator
    >>> estimator = ValueEstimator(np.eye(1), discount=0.5, scheme="indirect")
    >>> estimator.fit(MarkovRewardProcess([[1.0]], [1.0])).history_[-1]
    Iteration(coef=array([2.]), bellman_error=0.0, l1=0.0)
    """

    coef: FloatArray | None
    bellman_error: float
    l1: float = field(default=0.0, kw_only=True)


def runs_to_the_end(selector: Selector | None) -> bool:
    """Whether nothing stops the selector before Aw = b."""
    if selector is None:
        return True
    if type(selector) not in (OMP, ORMP, LARS, Lasso):
        return False
    settings = selector.get_params()
    return all(settings.get(name) is None or not np.any(settings[name]) for name in _RESTRAINTS)


@dataclass(frozen=True)
class Scheme:
    """A criterion and a selector on one design.

    Its selections have a weight for every column, but no support holds an intercept.
    """

    design: Design
    criterion: str
    xi: float
    selector: Selector | None
    refit: bool
    #: In policy iteration, the last weights. A `Lasso` starts from them, and may stop short.
    start: FloatArray | None = None

    def direct(self) -> Selection:
        """Let the selector work on the criterion itself."""
        return self._select(self.design.pose(self.criterion, self.xi))

    def indirect(self, max_iter: int) -> tuple[list[Selection], str]:
        """Fit one Bellman backup after another (Algorithm 6). Return them and why it stopped.

        A cycle runs on to `max_iter`, so that the last iterate is the paper's.
        """
        coef = np.zeros(self.design.features.shape[1])
        selections: list[Selection] = []
        values, reason = [self.design.features @ coef], "max_iter"
        for _ in range(max_iter):
            selections.append(self._select(self.design.regression(coef)))
            coef = selections[-1].coef
            latest = self.design.features @ coef
            repeats = [np.abs(latest - old).max() <= _SETTLED * np.abs(old).max() for old in values]
            if repeats[-1]:
                return selections, "converged"
            if any(repeats):
                reason = "cycle"
            values.append(latest)
        return selections, reason

    def _select(self, posed: Posed) -> Selection:
        """Select among the atoms, put the intercepts back, and refit if asked."""
        selection = self._select_atoms(posed)
        support = np.flatnonzero(~posed.is_intercept)[selection.support]
        selection = replace(selection, coef=posed.expand(selection.coef), support=support)
        return self._refit(selection) if self.refit else selection

    def _select_atoms(self, posed: Posed) -> Selection:
        if self.selector is None:
            return solve_all(posed)
        problem, selector = posed.problem, self.selector
        end = (
            solve_accurately(problem, tested_atoms(problem)) if runs_to_the_end(selector) else None
        )
        if end is None:
            return self._run_selector(selector, posed)
        # Such a selector ends at the one solution, unless round-off or a small pivot stops it.
        selector._check(problem)
        support = np.flatnonzero(end.coef)
        exact = certified(problem, end.coef, support, is_ill_conditioned=end.is_ill_conditioned)
        if end.is_ill_conditioned and exact.certificate.converged:
            return exact
        selection = self._run_selector(selector, posed)
        is_stuck = selection.stop_reason == "small_pivot"
        return exact if is_stuck and exact.certificate.converged else selection

    def _run_selector(self, selector: Selector, posed: Posed) -> Selection:
        problem = posed.problem
        if self.start is None or not isinstance(selector, Lasso):
            return selector.solve(problem)
        try:
            return selector._solve_from(problem, self.start[~posed.is_intercept])
        except PathStalled as stall:
            lowest = stall.selection
        selection = selector._refit(problem, lowest) if selector.refit else lowest
        certificate = replace(selection.certificate, converged=False)
        return replace(selection, certificate=certificate, stop_reason="stalled")

    def _refit(self, selection: Selection) -> Selection:
        columns = np.union1d(selection.support, np.flatnonzero(self.design.is_intercept))
        if not len(columns):
            return selection
        # Posed afresh, because H1 then projects on the selected atoms only.
        design = self.design.take(columns)
        if not len(selection.support):  # the intercepts are then the whole problem
            design = replace(design, is_intercept=~design.is_intercept, penalty=None, ridge=0.0)
        posed = design.pose(self.criterion, self.xi)
        part, coef = solve_all(posed), np.zeros_like(selection.coef)
        coef[columns] = posed.expand(part.coef)
        converged = part.certificate.converged and selection.certificate.converged
        return replace(
            selection, coef=coef, certificate=replace(part.certificate, converged=converged)
        )
