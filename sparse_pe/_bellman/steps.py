"""A log's steps in their order, which merged equations forget."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from sparse_pe.mdp._labels import Labels
from sparse_pe.mdp._policies import target_probabilities
from sparse_pe.mdp._transitions import Transitions


@dataclass(frozen=True)
class Steps:
    """Where each step of `data` lies among the distinct states, or points."""

    data: Transitions
    points: NDArray[Any]
    visits: IntArray  #: a row each for the state, the next state and any second one; -1 at an end
    labels: Labels  #: the log's, with any actions that only the target takes
    policy: FloatArray | None = None  #: the target's probabilities at the points, if there is one

    @classmethod
    def of(cls, data: Transitions) -> "Steps":
        states = [data.states, data.next_states, data.second_next_states]
        ended = [np.zeros(len(data), dtype=bool), data.terminated, data.second_terminated]
        known = [each for each in states if each is not None]
        points, where = np.unique(np.concatenate(known), axis=0, return_inverse=True)
        visits = np.where(ended[: len(known)], -1, where.reshape(len(known), -1))
        return cls(data, points, visits, data._labels)

    @property
    def here(self) -> IntArray:
        """The point that each step leaves."""
        return self.visits[0]

    @property
    def there(self) -> IntArray:
        """The point that each step reaches, or -1 if it terminates."""
        return self.visits[1]

    @property
    def are_discrete(self) -> bool:
        return self.points.ndim == 1

    @property
    def target(self) -> FloatArray:
        """`policy`, for the callers that have set one."""
        assert self.policy is not None
        return self.policy

    @property
    def actions(self) -> IntArray:
        if self.data.actions is None:
            raise ValueError("Action values and target policies need Transitions with actions.")
        return self.data.actions

    @property
    def n_actions(self) -> int:
        if self.policy is not None:
            return self.policy.shape[1]
        labels = self.labels.actions
        return int(self.actions.max()) + 1 if labels is None else len(labels)

    def under(self, policy: Any) -> "Steps":
        """Return the steps with a target, given in any of the forms that a user may pass."""
        # A state in which episodes only end needs no choice, so another is asked in its place.
        every = np.arange(len(self.points))
        asked = np.isin(every, self.visits)
        states = self.points[np.where(asked, every, asked.argmax())]
        chances, labels = target_probabilities(policy, states, self.n_actions, self.labels)
        return replace(self, policy=chances, labels=labels)

    def ratios(self, purpose: str) -> FloatArray:
        """Return the target's probability of each logged action over the logging policy's."""
        if self.policy is None:
            return np.ones(len(self.data))
        if self.data.action_probabilities is None:
            raise ValueError(f"{purpose} needs Transitions with action_probabilities.")
        return self.policy[self.here, self.actions] / self.data.action_probabilities

    def logged(self) -> NDArray[np.bool_]:
        """Return whether each action was taken at each point, in a step with any weight."""
        logged = np.zeros((len(self.points), self.n_actions), dtype=bool)
        counted = self.data.weights > 0
        logged[self.here[counted], self.actions[counted]] = True
        return logged

    def among(self, points: NDArray[Any], positions: IntArray) -> "Steps":
        """Return the steps among more points, where the old ones are at `positions`."""
        policy = None
        if self.policy is not None:
            policy = np.zeros((len(points), self.n_actions))
            policy[positions] = self.policy
        visits = np.append(positions, -1)[self.visits]
        return replace(self, points=points, visits=visits, policy=policy)
