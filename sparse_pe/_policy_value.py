"""A target policy's value from a log, with an interval over its episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_number, check_option
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part
from sparse_pe._base import BaseValueEstimator, check_value_estimator
from sparse_pe._bellman.ranges import ValueRange, value_range
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._bellman.steps import Steps
from sparse_pe._bellman.support import warn_of_missing_actions
from sparse_pe.mdp._transitions import Transitions, episode_numbers, first_rows, successors

_METHODS = ("direct", "importance_sampling", "doubly_robust")
_GROUPS = 20  # of the jackknife: each is a refit, and Student's t is then 7% above the normal
_FEW_EPISODES = 30  # effective ones: the usual least for a normal interval on skewed terms
_SURPRISE = 3.0  # standard errors by which the mean weight may miss 1
_GAP_SHARE = 0.25  # of the steps: a filtered log has some gaps, and a shuffled one has mostly gaps
_CUT_SHARE = 0.01  # of the discounted horizon, that may lie beyond the ends of cut episodes


@dataclass(frozen=True)
class PolicyValue(Part):
    r"""A policy's estimated value :math:`E[V^\pi(s_0)]` and its interval, from `policy_value`.

    Attributes
    ----------
    value : float
        The estimate.
    low, high : float
        The ends of its confidence interval. They are infinite if the log cannot support one.
    standard_error : float
        The standard error of the estimate.
    n_episodes : int
        The number of episodes that it rests on.

    Examples
    --------
    >>> from sparse_pe import PolicyValue
    >>> PolicyValue(value=1.0, low=0.8, high=1.2, standard_error=0.1, n_episodes=500).low
    0.8
    """

    value: float
    low: float
    high: float
    standard_error: float
    n_episodes: int


def policy_value(
    estimator: BaseValueEstimator,
    log: Transitions,
    policy: Any,
    method: str = "direct",
    coverage: float = 0.95,
) -> PolicyValue:
    r"""Estimate a policy's expected return :math:`E[V^\pi(s_0)]` from a log, with an interval.

    This is off-policy evaluation of :math:`\pi`, from the start states :math:`s_0` of the log's
    episodes. With fitted action values :math:`\hat Q` and
    :math:`\hat V(s) = \sum_a \pi(a|s) \hat Q(s, a)`, each method averages over the episodes

    .. math:: \hat V(s_0) + \sum_t \gamma^t w_t\,(r_t + \gamma\hat V(s_{t+1}) - \hat Q(s_t, a_t)).

    Step t has the state :math:`s_t`, action :math:`a_t` and reward :math:`r_t`, and :math:`\gamma`
    is the discount. The importance weight :math:`w_t` is the product of
    :math:`\pi(a|s) / \mu(a|s)` up to step t, where :math:`\mu` is the logging policy.

    The interval is Student's t, from a jackknife that leaves out each of up to 20 groups of
    episodes, or from the episodes' spread if nothing is fitted. It is widened for skew: under
    importance sampling by the weight and the rewards that the log may lack, and otherwise where
    the value is near the least or greatest that the rewards allow. It does not cover the bias of a
    dictionary or a penalty.

    Where the log cannot support an interval, it is infinite and a warning says why: a few episodes
    carry the importance weights, the target takes actions that the log lacks, or the fit failed.

    Parameters
    ----------
    estimator : value estimator
        A clone is fitted, with `action_values` switched on. Importance sampling takes only its
        discount.
    log : Transitions
        At least two episodes, with actions. All but "direct" need `action_probabilities`. An
        episode counts by the weight of its first step.
    policy : array-like or callable
        As in `ValueEstimator.fit`. If it relies on actions that the log lacks, that warns.
    method : {"direct", "importance_sampling", "doubly_robust"}, default="direct"
        Which terms of the formula to use.

        - "direct": only :math:`\hat V(s_0)`, the fitted value of the start states.
        - "importance_sampling": only the weighted rewards, with :math:`\hat Q = 0`.
        - "doubly_robust": all of them, so that the weighted errors correct the fit.
    coverage : float, default=0.95
        The confidence level of the interval, strictly between 0 and 1.

    Returns
    -------
    PolicyValue

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import ValueEstimator, domains, policy_value
    >>> mdp, right = domains.chain(5), np.ones(5, dtype=int)
    >>> log = mdp.sample(4000, episode_length=20, start=0)
    >>> result = policy_value(ValueEstimator(np.eye(5), discount=0.9), log, right)
    >>> bool(result.low < mdp.value(right, 0.9)[0] < result.high)
    True
    """
    _check_arguments(estimator, log, policy, method, coverage)
    log = log[log.weights > 0]
    episodes = _Episodes.of(log)
    if method == "importance_sampling":
        check_number("discount", estimator.discount, 0, 1)
        return _importance_sampling(log, policy, episodes, estimator.discount, coverage)
    fit = clone(estimator).set_params(action_values=True)
    return _jackknife(fit, log, policy, episodes, method == "doubly_robust", coverage)


def _check_arguments(estimator: Any, log: Any, policy: Any, method: Any, coverage: Any) -> None:
    check_value_estimator(estimator)
    if not isinstance(log, Transitions):
        raise ArgumentError(f"log must be Transitions; got {type(log).__name__}.")
    if policy is None:
        raise ArgumentError("policy must be the policy to evaluate; got None.")
    check_option("method", method, _METHODS)
    check_number("coverage", coverage, 0, 1, strict=True)
    if coverage == 1:
        raise ValueError("coverage must be below 1.")
    if method != "direct" and log.action_probabilities is None:
        raise ValueError(f"method={method!r} needs Transitions with action_probabilities.")


@dataclass(frozen=True)
class _Episodes:
    numbers: IntArray  #: of each step
    starts: IntArray  #: the first step of each
    weights: FloatArray  #: of each episode
    successors: IntArray  #: the step after each step, or -1

    @classmethod
    def of(cls, log: Transitions) -> "_Episodes":
        starts = first_rows(log)
        if len(starts) < 2:
            raise ValueError("log must hold at least 2 episodes, since the interval is over them.")
        onward = successors(log)
        if (gaps := np.count_nonzero(onward < 0) - len(starts)) > _GAP_SHARE * len(log):
            warn_caller(
                f"{gaps:,} steps do not lead to the next row of their episode. If the rows are "
                "out of order, so are the start states. Transitions.from_frame sorts them.",
                UserWarning,
            )
        return cls(episode_numbers(log), starts, log.weights[starts], onward)

    def totals(self, terms: FloatArray) -> FloatArray:
        return np.bincount(self.numbers, terms).astype(float)

    def mean_and_error(self, totals: FloatArray) -> tuple[float, float]:
        shares, count = self.weights / self.weights.sum(), len(totals)
        mean = float(shares @ totals)
        return mean, float(np.linalg.norm(shares * (totals - mean)) * np.sqrt(count / (count - 1)))

    def importance(self, steps: Steps, discount: float) -> FloatArray:
        """Return each step's discount^t w_t. It is zero after a gap in its episode."""
        ratios, weights = steps.ratios("Importance sampling"), np.zeros(len(self.numbers))
        weights[self.starts] = ratios[self.starts]
        products, factors = weights.tolist(), (discount * ratios).tolist()
        for row, after in enumerate(self.successors.tolist()):
            if after >= 0:
                products[after] = products[row] * factors[after]
        if not np.isfinite(weights := np.array(products)).all():
            raise ValueError("The products of the importance ratios overflow. Use method='direct'.")
        return weights

    def horizons(self, weights: FloatArray, discount: float) -> FloatArray:
        """Return the share of the target's discounted horizon that each episode stands for.

        Their mean would be exactly 1, were no weight too rare to appear in the log.
        """
        return self.totals(weights * np.where(self.successors < 0, 1.0, 1 - discount))

    def are_well_weighted(self, horizons: FloatArray) -> bool:
        """Whether the weights can support an interval. If not, warn."""
        mean, error = self.mean_and_error(horizons)
        carried = self.weights * horizons
        effective = carried.sum() ** 2 / (carried @ carried) if carried.any() else 0.0
        few = effective < min(_FEW_EPISODES, len(horizons) / 2)
        if few or mean < 1 - _SURPRISE * error - _CUT_SHARE:
            warn_caller(
                f"The importance weights rest on about {effective:.0f} of {len(horizons):,} "
                f"episodes, and average {mean:.2g} where they should average 1. The target is too "
                "far from the logging policy, so the interval is infinite. Use method='direct'.",
                UserWarning,
            )
            return False
        return True


def _quantile(coverage: float, count: int) -> float:
    return float(stats.t.ppf((1 + coverage) / 2, count - 1))


def _importance_sampling(
    log: Transitions, policy: Any, episodes: _Episodes, discount: float, coverage: float
) -> PolicyValue:
    """Return per-decision importance sampling's estimate.

    The totals are skewed: a log that lacks the rare heavy episodes has a low mean and a small
    spread too. But the horizons show what it lacks. So each end of the interval also credits the
    missing horizon with the least or the greatest return, which leaves the skew on its safe side.
    """
    steps, count = Steps.of(log).under(policy), len(episodes.starts)
    is_supported = not warn_of_missing_actions(steps, discount)
    weights = episodes.importance(steps, discount)
    totals, horizons = episodes.totals(weights * log.rewards), episodes.horizons(weights, discount)
    value, error = episodes.mean_and_error(totals)
    is_supported &= episodes.are_well_weighted(horizons)
    cuts = episodes.totals(discount * weights * ((episodes.successors < 0) & ~log.terminated))
    if (lost := episodes.mean_and_error(cuts)[0]) > _CUT_SHARE:
        warn_caller(
            f"The episodes are cut with {min(lost, 1):.0%} of the discounted horizon still to "
            "come, and importance sampling counts no reward from there on. Use 'doubly_robust'.",
            UserWarning,
        )
    if not is_supported:
        return PolicyValue(value, -np.inf, np.inf, error, count)
    allowed = ValueRange.of(log.rewards, log.terminated.astype(float), discount)
    stopping = 1 - discount * np.mean(~log.terminated)
    typical = np.mean(log.rewards) / stopping if stopping else 0.0
    returns = log.returns(discount, bootstrap=np.full(len(log), typical))

    def end(side: int, after_cut: float, missing: float) -> float:
        if lost and np.isinf(after_cut):
            return after_cut
        completed = totals + after_cut * cuts if lost else totals
        both = map(episodes.mean_and_error, (completed, completed + missing * (1 - horizons)))
        reaches = [side * mean + _quantile(coverage, count) * spread for mean, spread in both]
        return side * max(side * value, *reaches)

    low, high = end(-1, allowed.low, returns.min()), end(1, allowed.high, returns.max())
    return PolicyValue(value, float(low), float(high), error, count)


def _jackknife(
    fit: BaseValueEstimator,
    log: Transitions,
    policy: Any,
    episodes: _Episodes,
    corrected: bool,
    coverage: float,
) -> PolicyValue:
    """Return the direct or doubly robust estimate."""
    rows, basis = fit._prepare(log, policy)
    steps = rows.steps
    assert steps is not None
    is_supported, weights = not warn_of_missing_actions(steps, fit.discount), np.zeros(len(log))
    if corrected:
        weights = episodes.importance(steps, fit.discount)
        is_supported &= episodes.are_well_weighted(episodes.horizons(weights, fit.discount))
    here, there, chances = steps.here, steps.there, steps.target

    def estimate(part: BellmanRows, counted: FloatArray) -> float:
        fit._solve(part, basis)
        Q = fit._held(fit._certified_values(part, basis))
        V = np.append((chances * Q).sum(axis=1), 0.0)  # the last entry follows a termination
        errors = log.rewards + fit.discount * V[there] - Q[here, steps.actions]
        totals = V[here[episodes.starts]] + episodes.totals(weights * errors)
        return float(np.average(totals, weights=counted * episodes.weights))

    count = min(_GROUPS, len(episodes.starts))
    groups = np.arange(len(episodes.starts)) % count
    value = estimate(rows, np.ones(len(groups)))
    fit._warn_if_ruled_out()
    is_supported &= corrected or fit.certificate_.converged
    # The rest make up the weight that is left out, so that a penalty counts as much.
    kept = ((groups != group) * count / (count - 1) for group in range(count))
    others = [estimate(rows.reweighted(each[episodes.numbers]), each) for each in kept]
    error = float(np.std(others) * np.sqrt(count - 1))
    if not is_supported:
        return PolicyValue(value, -np.inf, np.inf, error, len(groups))
    reach, allowed = _quantile(coverage, count) * error, value_range(rows, fit.discount)
    return PolicyValue(value, *_skewed_interval(value, reach, allowed), error, len(groups))


def _skewed_interval(value: float, reach: float, allowed: ValueRange) -> tuple[float, float]:
    """Return value ± reach, stretched away from the nearer end of the range.

    An estimate near an end rests on rare events, and its standard error shrinks with it. So the
    far side of its interval comes from the logarithm of the distance to that end.
    """
    above, below = value - allowed.low, allowed.high - value
    if not 0 < (room := min(above, below)) < np.inf:
        return value - reach, value + reach
    with np.errstate(over="ignore"):
        far = float(max(reach, min(room * np.expm1(reach / room), max(above, below))))
    return (value - reach, value + far) if above < below else (value - far, value + reach)
