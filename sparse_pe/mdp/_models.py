"""Tabular models, dense or sparse."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from posfn._base.seeds import Seed
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_count, check_weights
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part
from sparse_pe._matrices import Matrix, scale_rows
from sparse_pe.mdp._exact import exact_value, stationary_distribution
from sparse_pe.mdp._gymnasium import read_model
from sparse_pe.mdp._policies import is_table, policy_probabilities
from sparse_pe.mdp._probabilities import (
    check_square,
    check_stochastic,
    check_table,
    check_termination,
)
from sparse_pe.mdp._sampling import sample_model
from sparse_pe.mdp._transitions import Transitions

_TIE = 1e-12  # a gain this small, relative to the largest value, is round-off


def _first_best(Q: FloatArray) -> IntArray:
    """Return each state's best action, the lowest on a tie, so that round-off does not choose."""
    best = Q.max(axis=1, keepdims=True)
    return np.argmax(best - Q <= _TIE * np.abs(best), axis=1)


class MarkovRewardProcess(Part):
    r"""A Markov chain with rewards, whose value solves :math:`V = R + \gamma P V`.

    :math:`V` holds each state's expected return, at the discount :math:`\gamma`.
    The input is copied, and each parameter is an attribute.

    Parameters
    ----------
    P : array-like or sparse matrix of shape (n_states, n_states)
        Transition probabilities, with ``P[s].sum() + termination[s] == 1``.
    R : array-like of shape (n_states,)
        The expected reward of a step from each state.
    weights : array-like of shape (n_states,), default=None
        The weight of each state's Bellman equation in a fit. None gives each weight 1.
    termination : array-like of shape (n_states,), default=None
        The probability that a step from each state ends the episode. None means 0.

    Examples
    --------
    >>> from sparse_pe import MarkovRewardProcess
    >>> process = MarkovRewardProcess([[0, 1], [0, 0.5]], R=[0, 1], termination=[0, 0.5])
    >>> process.value(discount=1)
    array([2., 2.])
    """

    def __init__(
        self,
        P: Matrix,
        R: ArrayLike,
        weights: ArrayLike | None = None,
        termination: ArrayLike | None = None,
    ) -> None:
        self.P = check_square("P", P)
        self.R = check_table("R", R, (self.n_states,))
        self.weights = check_weights("weights", weights, self.n_states).copy()
        self.termination = check_termination(termination, self.R.shape)
        check_stochastic("P", self.P, self.termination)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.P.shape[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.n_states} states>"

    def value(self, discount: float) -> FloatArray:
        """Return the exact value of each state, by a direct solve that is sparse if `P` is.

        A discount of 1 needs every state to reach termination, or a closed class of states
        with zero reward.
        """
        return exact_value(self.P, self.R, self.termination, discount)

    def stationary_distribution(self) -> FloatArray:
        """Return the long-run distribution of states, :math:`d = dP`. Raise unless it is unique."""
        return stationary_distribution(self.P, self.termination)

    def sample(
        self,
        n_transitions: int,
        *,
        episode_length: int | None = 100,
        start: ArrayLike | None = None,
        second_next_states: bool = False,
        random_state: Seed = 0,
    ) -> Transitions:
        """Draw episodes as `TabularMDP.sample` does, without actions. `weights` play no part."""
        data = TabularMDP([self.P], self.R[:, None], self.termination[:, None]).sample(
            n_transitions,
            episode_length=episode_length,
            start=start,
            second_next_states=second_next_states,
            random_state=random_state,
        )
        data.actions = data.next_actions = data.action_probabilities = None
        return data


class TabularMDP(Part):
    r"""A Markov decision process with finitely many states and actions, given as tables.

    A policy :math:`\pi` with state values :math:`V^\pi` has the action values
    :math:`Q^\pi(s, a) = R(s, a) + \gamma (P_a V^\pi)(s)`, where :math:`\gamma` is the discount.

    The input is copied, and each parameter is an attribute. A `policy` is an array of actions
    by state, a matrix of probabilities by state, a callable from an array of states to
    either, or a fitted `LSPI`.

    Parameters
    ----------
    P : sequence of array-like or sparse matrices of shape (n_states, n_states)
        One for each action, with ``P[a][s].sum() + termination[s, a] == 1``.
    R : array-like of shape (n_states, n_actions)
        The expected reward of each step.
    termination : array-like of shape (n_states, n_actions), default=None
        The probability that each step ends the episode. None means 0.

    Examples
    --------
    >>> from sparse_pe import TabularMDP
    >>> stay, swap = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
    >>> TabularMDP([stay, swap], R=[[0, 0], [1, 0]]).policy_iteration(discount=0.5)
    (array([1, 0]), array([1., 2.]))
    """

    def __init__(self, P: Any, R: ArrayLike, termination: ArrayLike | None = None) -> None:
        if sparse.issparse(P) or not np.iterable(P) or not len(P := list(P)):
            raise ArgumentError("P must be a sequence of matrices, one for each action.")
        self.P = [check_square(f"P[{action}]", matrix) for action, matrix in enumerate(P)]
        if len(shapes := {matrix.shape for matrix in self.P}) > 1:
            raise ValueError(f"P must hold matrices of one shape; got {sorted(shapes)}.")
        if any(sparse.issparse(matrix) for matrix in self.P):
            self.P = [sparse.csr_array(matrix) for matrix in self.P]
        self.R = check_table("R", R, (self.n_states, self.n_actions))
        self.termination = check_termination(termination, self.R.shape)
        for action, matrix in enumerate(self.P):
            check_stochastic(f"P[{action}]", matrix, self.termination[:, action])

    @staticmethod
    def from_gymnasium(env: Any) -> "TabularMDP":
        """Read the exact model of a toy-text Gymnasium environment, or of its id.

        The model is the table ``env.unwrapped.P``, so wrappers, such as a time limit, play
        no part.
        """
        return TabularMDP(*read_model(env))

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.P[0].shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.P)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.n_states} states, {self.n_actions} actions>"

    def reward_process(self, policy: Any, weights: ArrayLike | None = None) -> MarkovRewardProcess:
        """Return the process that follows `policy`, with these weights on its states."""
        chances = self._probabilities(policy)
        first, *rest = map(scale_rows, chances.T, self.P)
        R, termination = (chances * self.R).sum(axis=1), (chances * self.termination).sum(axis=1)
        return MarkovRewardProcess(sum(rest, first), R, weights, termination)

    def value(self, policy: Any, discount: float) -> FloatArray:
        """Return the exact values of `policy`, as `MarkovRewardProcess.value` does."""
        return self.reward_process(policy).value(discount)

    def action_values(self, policy: Any, discount: float) -> FloatArray:
        """Return the exact action values of `policy`, of shape (n_states, n_actions)."""
        return self._backup(self.value(policy, discount), discount)

    def policy_iteration(
        self, discount: float, *, max_iter: int = 10_000
    ) -> tuple[IntArray, FloatArray]:
        """Return an optimal action for each state, and the optimal values.

        Below a discount of 1, the lowest of equally good actions is returned.

        Parameters
        ----------
        discount : float
            In [0, 1]. At 1, the uniformly random policy must have finite values, and a loop
            of zero reward may be passed over for an exit that costs.
        max_iter : int, default=10000
            The most improvements. Reaching it warns.

        Returns
        -------
        policy : ndarray of shape (n_states,)
        values : ndarray of shape (n_states,)
        """
        check_count("max_iter", max_iter)
        states = np.arange(self.n_states)
        # The random policy ends every episode that can end, which a discount of 1 needs.
        improved = self.action_values(self._uniform(), discount).argmax(axis=1)
        for _ in range(max_iter):
            policy, values = improved, self.value(improved, discount)
            Q = self._backup(values, discount)
            gains = Q.max(axis=1) - Q[states, policy] > _TIE * np.abs(values).max()
            if not gains.any():
                if discount < 1:  # at 1, a tied action may loop for ever
                    policy = _first_best(Q)
                    values = self.value(policy, discount)
                break
            improved = np.where(gains, Q.argmax(axis=1), policy)
        else:
            warn_caller(
                f"Policy iteration was still improving at max_iter={max_iter}. Raise max_iter.",
                ConvergenceWarning,
            )
        return policy, values

    def sample(
        self,
        n_transitions: int,
        policy: Any = None,
        *,
        episode_length: int | None = 100,
        start: ArrayLike | None = None,
        second_next_states: bool = False,
        random_state: Seed = 0,
    ) -> Transitions:
        """Draw episodes, with their actions and probabilities, next actions and episode numbers.

        Each reward is the expected one, ``R[s, a]``. A step that terminates records its own
        state as the next state.

        Parameters
        ----------
        n_transitions : int
            The number of steps in all.
        policy : array-like or callable, default=None
            None takes every action equally often.
        episode_length : int or None, default=100
            Truncate an episode after this many steps. None lets it run.
        start : int or array-like of shape (n_states,), default=None
            The first state of each episode, or its probabilities. None is uniform.
        second_next_states : bool, default=False
            Also draw a second, independent outcome of each step.
        random_state : int, Generator, RandomState or None, default=0
            Seeds the draws.

        Returns
        -------
        Transitions
        """
        return sample_model(
            self.P,
            self.R,
            self.termination,
            self._uniform() if policy is None else self._probabilities(policy),
            n_transitions,
            episode_length=episode_length,
            start=start,
            second_next_states=second_next_states,
            random_state=random_state,
        )

    def _uniform(self) -> FloatArray:
        return np.full(self.R.shape, 1 / self.n_actions)

    def _probabilities(self, policy: Any) -> FloatArray:
        chances = policy_probabilities(policy, np.arange(self.n_states), self.n_actions)
        if is_table(policy) and len(policy) != self.n_states:
            raise ValueError(f"policy has {len(policy)} entries for {self.n_states} states.")
        return chances

    def _backup(self, values: FloatArray, discount: float) -> FloatArray:
        return self.R + discount * np.column_stack([matrix @ values for matrix in self.P])
