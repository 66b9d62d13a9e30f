"""Which actions a log says anything about."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.csgraph import breadth_first_order
from sklearn.metrics.pairwise import euclidean_distances

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part
from sparse_pe._bellman.steps import Steps
from sparse_pe._matrices import Matrix, dense, is_cheap_to_factor, squared_column_norms
from sparse_pe.mdp._labels import listed
from sparse_pe.mdp._transitions import first_rows

Mask = NDArray[np.bool_]

# The share of a state's squared features that an action's steps may leave undetermined. A table
# leaves all of it at a missing pair, and a table beside a constant about half.
_UNDETERMINED = 1 / 3
# An action with share p of the log is missing near a state if none of the nearest 14 / p steps
# takes it, which has chance 1e-6 under random actions. At least 100 allow for rare exploration.
_SURPRISE, _LEAST_NEIGHBOURS = 14, 100
_PROBES, _NEIGHBOURS = 200, 20_000  # evenly spaced samples of the states, to bound the cost
_MISSING_SHARE = 0.1  # of the target's choices, on continuous states, that draws a warning


@dataclass(frozen=True)
class ActionSupport(Part):
    """The actions whose values a log determines, at any state."""

    logged: Mask  #: whether the log takes each action
    tested: Mask  #: for each action, the atoms that are non-zero in some step of it
    states: IntArray  #: the discrete states at which more actions are barred, in rising order
    barred: Mask  #: for each of those and each action

    @classmethod
    def of(cls, steps: Steps, basis: Matrix) -> "ActionSupport":
        logged = steps.logged()
        tested = ((basis != 0).T @ logged.astype(float)).T > 0
        barred = np.zeros_like(logged)
        if steps.are_discrete:
            for action in np.flatnonzero(logged.any(axis=0) & ~logged.all(axis=0)):
                taken = logged[:, action]
                barred[~taken, action] = _undetermined(basis[taken], basis[~taken], tested[action])
        some = barred.any(axis=1)
        return cls(logged.sum(axis=0) > 0, tested, steps.points[some], barred[some])

    def determined(self, points: NDArray[Any], basis: Matrix) -> Mask:
        """Return whether the log determines each action's value at each of any `points`."""
        known = (basis != 0) @ self.tested.T.astype(float) > 0
        if len(self.states):
            places = np.searchsorted(self.states, points).clip(max=len(self.states) - 1)
            known &= ~(self.barred[places] & (self.states[places] == points)[:, None])
        return known

    def allowed(self, points: NDArray[Any], basis: Matrix) -> Mask:
        """Return the actions to choose among. Where none is known, any in the log will do."""
        known = self.determined(points, basis)
        return np.where(known.any(axis=1, keepdims=True), known, self.logged)


def _undetermined(seen: Matrix, unseen: Matrix, tested: Mask) -> Mask:
    """Return the rows of `unseen` that lie well outside the span of the rows of `seen`."""
    inside = unseen[:, tested]
    if tested.any() and is_cheap_to_factor(seen.shape[0] + unseen.shape[0], tested.sum()):
        inside = inside @ linalg.orth(dense(seen[:, tested]).T)
    return squared_column_norms(inside.T) < (1 - _UNDETERMINED) * squared_column_norms(unseen.T)


def warn_of_missing_actions(steps: Steps, discount: float, known: Mask | bool = False) -> bool:
    """Warn if the target policy, run from the log's start states, leaves the log, and say so.

    Pairs of a point and an action that are `known` count as logged.
    """
    find_gaps = _discrete_gaps if steps.are_discrete else _continuous_gaps
    if gaps := find_gaps(steps, _reached(steps, discount), steps.logged() | known):
        warn_caller(
            f"The target policy relies on actions that the log lacks: {listed(gaps, '{}')}. Their "
            "values come from the dictionary and the penalty, not from data, and so does part of "
            "every value that leads to them.",
            UserWarning,
        )
    return bool(gaps)


def _discrete_gaps(steps: Steps, reached: Mask, logged: Mask) -> list[str]:
    states, actions = np.nonzero((steps.target > 0) & ~logged & reached[:, None])
    named_actions = steps.labels.name_actions(actions).tolist()
    named_states = steps.labels.name_states(steps.points[states]).tolist()
    return [
        f"action {action!r} in state {state!r}"
        for action, state in zip(named_actions, named_states, strict=True)
    ]


def _continuous_gaps(steps: Steps, reached: Mask, logged: Mask) -> list[str]:
    shares = _missing_shares(steps, np.flatnonzero(reached), logged)
    never = (logged.sum(axis=0) == 0) & (steps.target[reached].sum(axis=0) > 0)
    actions = np.flatnonzero(never | ((shares > 0) & (shares.sum() > _MISSING_SHARE)))
    return [
        f"action {name!r} " + ("anywhere" if never[a] else f"near {shares[a]:.0%} of the states")
        for a, name in zip(actions, steps.labels.name_actions(actions).tolist(), strict=True)
    ]


def _reached(steps: Steps, discount: float) -> Mask:
    """Return the points at which the target has to choose."""
    here, there, n_points = steps.here, steps.there, len(steps.points)
    counted = steps.data.weights > 0
    # No two continuous states meet, so any of them may be near the target's path.
    if not steps.are_discrete or not discount:
        return np.isin(np.arange(n_points), here[counted])
    moves = counted & (there >= 0) & (steps.target[here, steps.actions] > 0)
    starts = here[counted][first_rows(steps.data[counted])]
    # One more vertex leads to every start.
    edges = np.append(here[moves], np.full(len(starts), n_points)), np.append(there[moves], starts)
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), (n_points + 1,) * 2)
    return np.isin(np.arange(n_points), breadth_first_order(graph, n_points)[0])


def _missing_shares(steps: Steps, reached: IntArray, logged: Mask) -> FloatArray:
    """Return the share of the target's choices that are of each action, far from any of it."""
    here, points, counted = steps.here, steps.points, steps.data.weights > 0
    if (chances := steps.data.action_probabilities) is not None:
        # Where the logging policy was certain, it tries nothing else.
        others = np.arange(logged.shape[1]) != steps.actions[:, None]
        return (steps.target[here] * others * (chances[:, None] >= 1))[counted].mean(axis=0)
    probes, pool = (reached[:: -(-len(reached) // most)] for most in (_PROBES, _NEIGHBOURS))
    spread = points[pool].std(axis=0)
    scaled = (points - points[pool].mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    distances = euclidean_distances(scaled[probes], scaled[pool])
    shares = np.zeros(logged.shape[1])
    for action in np.flatnonzero(logged[pool].any(axis=0)):
        taken = logged[pool, action]
        nearer = (distances < distances[:, taken].min(axis=1, keepdims=True)).sum(axis=1)
        far = nearer > max(_LEAST_NEIGHBOURS, _SURPRISE / taken.mean())
        shares[action] = np.mean(steps.target[probes, action] * far)
    return shares
