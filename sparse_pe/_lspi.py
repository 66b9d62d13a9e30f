"""Least-squares policy iteration."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_count, check_number
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part, Stored
from sparse_pe._base import BaseValueEstimator, check_value_estimator
from sparse_pe._bellman.pooled import PooledChain
from sparse_pe._bellman.replay import Replay
from sparse_pe._bellman.rows import UNIFORM, BellmanRows
from sparse_pe._bellman.steps import Steps
from sparse_pe._bellman.support import ActionSupport, warn_of_missing_actions
from sparse_pe._matrices import Matrix
from sparse_pe._schemes import Iteration
from sparse_pe._scoring import TargetPolicy
from sparse_pe.mdp._models import TabularMDP
from sparse_pe.mdp._policies import one_hot
from sparse_pe.mdp._transitions import Transitions, first_rows

_TIE = 1e-10  # action values this close, relative to the largest, are equal


def _greedy(values: FloatArray, allowed: NDArray[np.bool_] | bool) -> IntArray:
    """Return the best allowed actions, the lowest on a tie, so that round-off never decides."""
    slack = _TIE * np.where(allowed, np.abs(values), 0).max(axis=1, keepdims=True)
    values = np.where(allowed, values, -np.inf)
    return np.argmax(values >= values.max(axis=1, keepdims=True) - slack, axis=1)


@dataclass(frozen=True)
class GreedyPolicy(Part):
    """The best action under fitted values, among those that their log supports."""

    estimator: BaseValueEstimator
    support: ActionSupport | None

    def __call__(self, states: ArrayLike) -> NDArray[Any]:
        fit, support = self.estimator, self.support
        actions = [
            _greedy(fit._values(basis), True if support is None else support.allowed(points, basis))
            for points, basis in fit._blocks(fit._check_states(fit._unlabelled(states)))
        ]
        return fit._labels.name_actions(np.concatenate(actions))


class LSPI(Stored):
    r"""Least-squares policy iteration: learn a policy from a fixed log or a model.

    Each iteration estimates the action values :math:`\hat Q^\pi` of the policy :math:`\pi`, and
    then makes the policy greedy: :math:`\pi(s) \leftarrow \arg\max_a \hat Q^\pi(s, a)`.

    With approximate values the policies may cycle, or wander until `max_iter`. The last one is
    then arbitrary, so LSPI warns and returns the iteration of least Bellman error under its greedy
    policy. It chooses among the actions whose values the log determines, and warns if the log
    cannot tell any policies apart.

    A `Lasso` selector starts each evaluation from the previous weights. If it finds no solution,
    LSPI goes on from the lowest penalty reached, records it in `history_`, and warns if its answer
    rests on that. With a `Lasso` and `fit_intercept`, the actions may also share atoms: see
    `share_atoms` in `ValueEstimator`.

    Parameters
    ----------
    estimator : value estimator
        Evaluates each policy, as `ValueEstimator` does. It is cloned, with `action_values`
        switched on.
    max_iter : int, default=30
        The most policies to evaluate.
    tol : float, default=1e-3
        Stop once the greedy action changes on at most this share of the distinct states, and
        no change would gain more than this share of its state's value, even if it recurred at
        every step.
    initial_policy : array-like or callable, default=None
        The first policy, given as in `ValueEstimator.fit`. None takes every action equally often.

    Attributes
    ----------
    estimator_ : value estimator
        The fitted action values of the returned iteration.
    iteration_ : int
        Its position in `history_`.
    history_ : list of Iteration
        One for each evaluation.
    stop_reason_ : str
        Why the iterations stopped.

        - "converged": the policy stopped changing, within `tol`.
        - "cycle": an earlier policy came back.
        - "max_iter": the limit was reached.
        - "uninformative": there was nothing to learn, and a warning says why.
    n_iter_ : int
        The number of evaluations.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import LSPI, TabularMDP, ValueEstimator
    >>> stay, swap = np.eye(2), np.eye(2)[::-1]
    >>> mdp = TabularMDP([stay, swap], [[0.0, 0.0], [1.0, 0.0]])
    >>> LSPI(ValueEstimator(np.eye(2), discount=0.9)).fit(mdp).predict([0, 1])
    array([1, 0])
    """

    _support: ActionSupport | None = None

    def __init__(
        self,
        estimator: BaseValueEstimator,
        *,
        max_iter: int = 30,
        tol: float = 1e-3,
        initial_policy: Any = None,
    ) -> None:
        self.estimator = estimator
        self.max_iter = max_iter
        self.tol = tol
        self.initial_policy = initial_policy

    @atomic_fit
    def fit(self, data: Transitions | TabularMDP, y: None = None) -> Self:
        """Improve the policy on `data`: transitions with actions, or a model."""
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, 0, 1)
        check_value_estimator(self.estimator)
        estimator = self.estimator._for_policy_iteration()
        first = UNIFORM if self.initial_policy is None else self.initial_policy
        rows, basis = estimator._prepare(data, first)
        self._support, allowed = None, np.ones((len(rows.points), rows.n_blocks), dtype=bool)
        if rows.steps is not None:
            self._support = ActionSupport.of(rows.steps, basis)
            allowed = self._support.allowed(rows.points, basis)
            if first is UNIFORM:
                rows = rows.under(allowed / allowed.sum(axis=1, keepdims=True))

        fits, period = self._iterate(estimator, rows, basis, allowed)
        self.n_iter_ = len(fits)
        self.stop_reason_ = {0: "max_iter", 1: "converged"}.get(period, "cycle")
        best = int(np.argmin([each.bellman_error for each in self.history_]))
        self.iteration_ = self.n_iter_ - 1 if period == 1 else best
        self.estimator_ = fits[self.iteration_]
        greedy = GreedyPolicy(copy(self.estimator_), self._support)
        self.estimator_._target = TargetPolicy(greedy, is_storable=True)

        values = self.estimator_._values(basis)
        if cause := _nothing_to_learn(rows, values, allowed, estimator.discount):
            self.stop_reason_ = "uninformative"
            warn_caller(f"LSPI had nothing to learn from: {cause}", UserWarning)
        elif period != 1:
            cause = f"is in a cycle of {period} policies" if period else "hit max_iter"
            warn_caller(
                f"LSPI {cause} after {self.n_iter_} iterations. It returns iteration "
                f"{self.iteration_} of history_, which has the least Bellman error.",
                ConvergenceWarning,
            )
        self._warn_of_flaws(rows.under(one_hot(_greedy(values, allowed), rows.n_blocks)), basis)
        return self

    def _iterate(
        self,
        estimator: BaseValueEstimator,
        rows: BellmanRows,
        basis: Matrix,
        allowed: NDArray[np.bool_],
    ) -> tuple[list[BaseValueEstimator], int]:
        """Return each evaluation, and the period with which the policies repeat, or 0."""
        fits: list[BaseValueEstimator] = []
        policies: list[IntArray] = []
        self.history_: list[Iteration] = []
        start = None
        for _ in range(self.max_iter):
            start = estimator._solve_next(rows, basis, start)
            values = estimator._certified_values(rows, basis)
            fits.append(copy(estimator))
            policy = _greedy(values, allowed)
            rows = rows.under(one_hot(policy, rows.n_blocks))
            error = rows.residual_norm(values.T.ravel(), estimator.discount)
            coef, l1 = getattr(estimator, "coef_", None), getattr(estimator, "l1_", 0.0)
            self.history_.append(Iteration(coef, error, l1=l1))
            for period, old in enumerate(reversed(policies), start=1):
                if self._is_as_good(old, policy, values):
                    return fits, period
            policies.append(policy)
        return fits, 0

    def _is_as_good(self, old: IntArray, new: IntArray, values: FloatArray) -> bool:
        """Whether two policies differ by no more than `tol` allows, under these values."""
        changed = np.flatnonzero(old != new)
        best = values[changed, new[changed]]
        # The spread caps the scale, so that a constant added to every reward hides nothing.
        scale = np.minimum(np.abs(best), np.ptp(values[np.arange(len(new)), new]))
        slack = self.tol * (1 - self.estimator.discount) * scale + _TIE * np.abs(best)
        small = np.all(best - values[changed, old[changed]] <= slack)
        return bool(small and len(changed) <= self.tol * len(new))

    def _warn_of_flaws(self, rows: BellmanRows, basis: Matrix) -> None:
        """Warn of what the returned policy rests on. `rows` are under that policy."""
        discount = self.estimator.discount
        self.estimator_._warn_if_ruled_out()
        if getattr(self.estimator_, "stop_reason_", None) == "stalled":
            warn_caller(
                "LSPI's policy rests on an evaluation for which the Lasso found no solution below "
                f"l1={self.history_[self.iteration_].l1:.6g}. Raise l1, or add a ridge.",
                ConvergenceWarning,
            )
        if self._support is not None and rows.steps is not None and rows.steps.are_discrete:
            # A state that is only arrived at is worth nothing, which may lure the policy there.
            known = self._support.determined(rows.points, basis)
            warn_of_missing_actions(rows.steps, discount, known)
        if discount == 1 and len(PooledChain.of(rows).endless()):
            warn_caller(
                "LSPI's policy never ends some episodes of the data, so at discount=1 its values "
                "are infinite. Use a discount below 1.",
                UserWarning,
            )

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the states' columns, if the log had any."""
        return self.estimator_.feature_names_in_

    def predict(self, states: ArrayLike) -> NDArray[Any]:
        """Return the greedy action at each state: its number, or its label in the log."""
        check_is_fitted(self, "estimator_")
        return GreedyPolicy(self.estimator_, self._support)(states)

    def score(self, data: Transitions | TabularMDP, y: None = None) -> float:
        """Return the learned policy's expected discounted return, judged from `data` alone.

        On a model that is the exact mean over the states. On a log it is the mean over the
        episodes' start states, in a simulation that answers each chosen action with a logged step
        of that action from the same or the nearest states. The fit's own values play no part.
        """
        check_is_fitted(self, "estimator_")
        discount = self.estimator_._discount
        if isinstance(data, TabularMDP):
            return float(data.value(self, discount).mean())
        if not isinstance(data, Transitions):
            raise ArgumentError(
                f"data must be Transitions or a TabularMDP; got {type(data).__name__}."
            )
        data = data[data.weights > 0]
        steps, starts = Steps.of(data).under(self), first_rows(data)
        values = Replay.of(steps, discount).values[steps.here[starts]]
        return float(np.average(values, weights=data.weights[starts]))


def _nothing_to_learn(
    rows: BellmanRows, values: FloatArray, allowed: NDArray[np.bool_], discount: float
) -> str | None:
    """Return why the policy is arbitrary, if it is. On a model, equal rewards make it optimal."""
    level = not np.ptp(rows.rewards)
    ends_matter = discount and rows.rewards[0] and np.ptp(rows.termination)
    if rows.steps is not None and level and not ends_matter:
        return (
            f"every reward is {rows.rewards[0]:g}, and no action is seen to change how many "
            "follow, so all policies are worth the same. Log steps that reach a reward or an end."
        )
    if rows.steps is not None and (allowed.sum(axis=1) == 1).all():
        return "the log holds only one action at each state. Log steps that try other actions."
    if not values.any() and rows.rewards.any():
        return "every fitted value is zero. Lower the penalty."
    return None
