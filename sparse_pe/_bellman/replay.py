"""A policy's values on a log's own steps, with no dictionary: a yardstick for held-out data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import warn_caller
from sparse_pe._bellman.rows import picker
from sparse_pe._bellman.steps import Steps
from sparse_pe._matrices import Matrix, scale_rows
from sparse_pe.mdp._exact import solve_resolvent

_NEIGHBOURS = 5
_MOST_STEPS = 5_000  # of a continuous log: the factors of its chain fill in quickly beyond this
_LONGEST = 1 - 1e-6  # a discount that keeps finite the value of a policy that never stops
# Neighbours that are this far, as a share of the distance between random states, are no guide.
_TOO_FAR = 0.5


@dataclass(frozen=True)
class Replay:
    """The values of the chain that answers each choice with a logged step of that action.

    The step is from the same discrete state, or from one of the nearest continuous ones. A choice
    with no such step is worth the log's average value.
    """

    values: FloatArray  #: at each point
    guessed: FloatArray  #: the discounted chance, from each point, of a choice with no step

    @classmethod
    def of(cls, steps: Steps, discount: float) -> "Replay":
        data, there, n_points = steps.data, steps.there, len(steps.points)
        discount, answers = min(discount, _LONGEST), _answers(steps)
        missing = (1 - answers.sum(axis=1)).clip(0)
        going = np.average(there >= 0, weights=data.weights)
        average = np.average(data.rewards, weights=data.weights) / (1 - discount * going)
        # Solved on the steps or on the points, whichever are fewer.
        used = np.unique(answers.indices)
        answers, onward = answers[:, used], discount * picker(there, n_points, there >= 0)[used]
        own = np.column_stack([answers @ data.rewards[used] + average * missing, missing])
        if len(used) < n_points:
            return cls(*(own + answers @ solve_resolvent(onward @ answers, onward @ own)).T)
        return cls(*solve_resolvent(answers @ onward, own).T)


def _answers(steps: Steps) -> Matrix:
    """Return the chance that each step answers the policy's choice at each point."""
    here, points, weights = steps.here, steps.points, steps.data.weights
    counted = np.flatnonzero(weights)
    if not steps.are_discrete:
        counted = counted[
            np.linspace(0, len(counted) - 1, min(len(counted), _MOST_STEPS), dtype=int)
        ]
        spread = points.std(axis=0)
        points = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    answers = sparse.csr_array((len(points), len(here)))
    remoteness = 0.0
    for action in np.unique(steps.actions[counted]):
        taken: IntArray = counted[steps.actions[counted] == action]
        askers = here[taken]
        if not steps.are_discrete:
            search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(taken)))
            distances, nearest = search.fit(points[askers]).kneighbors(points)
            remoteness += np.mean(steps.target[:, action] * distances[:, 0])
            askers, taken = np.indices(nearest.shape)[0].ravel(), taken[nearest].ravel()
        shares = weights[taken] / np.bincount(askers, weights[taken])[askers]
        matches = sparse.csr_array((shares, (askers, taken)), answers.shape)
        answers += scale_rows(steps.target[:, action], matches)
    if not steps.are_discrete and remoteness > _TOO_FAR * np.sqrt(2 * points.var(axis=0).sum()):
        warn_caller(
            "The score is unreliable: it replays each choice from the nearest logged steps, and "
            f"in {points.shape[1]} coordinates those are hardly nearer than any others. Score on "
            "more steps, or drop the coordinates that do not matter.",
            UserWarning,
        )
    return answers
