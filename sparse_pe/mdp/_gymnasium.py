"""Transitions, returns and models from Gymnasium environments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from posfn._base.seeds import Seed, random_generator
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_count, check_number
from sparse_pe._matrices import Matrix
from sparse_pe.mdp._policies import is_table, policy_probabilities
from sparse_pe.mdp._transitions import Transitions


def collect_transitions(
    env: Any,
    n_transitions: int,
    policy: Any = None,
    *,
    random_state: Seed = 0,
) -> Transitions:
    r"""Run a policy in a Gymnasium environment, and log its steps :math:`(s, a, r, s', a')`.

    A step is a state, an action, a reward, the next state and the next action.

    `Discrete` observations become integer states from 0. Others become continuous states, by
    `gymnasium.spaces.flatten`. Actions are numbered from 0, in row-major order for
    `MultiDiscrete` and `MultiBinary`. The policy sees states and actions in these forms.

    Parameters
    ----------
    env : gymnasium.Env or str
        An environment with discrete actions, which is reset and left open, or its id.
    n_transitions : int
        The number of steps in all. An unfinished last episode is marked as truncated.
    policy : array-like or callable, default=None
        As in `TabularMDP`. None takes every action equally often.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the environment and the policy.

    Returns
    -------
    Transitions
        With `episodes` and `action_probabilities`.

    Examples
    --------
    >>> from sparse_pe import collect_transitions
    >>> collect_transitions("CartPole-v1", 100).states.shape
    (100, 4)
    """
    check_count("n_transitions", n_transitions)
    rng = random_generator(random_state)
    with _opened(env) as opened:
        steps = list(islice(_play(opened, policy, rng), n_transitions))
    states, actions, chances, rewards, next_states, next_actions, terminated, truncated = map(
        np.array, zip(*steps, strict=True)
    )
    over = terminated | truncated
    truncated[-1] |= not terminated[-1]
    return Transitions(
        states=states,
        rewards=rewards,
        next_states=next_states,
        actions=actions,
        next_actions=next_actions,
        terminated=terminated,
        truncated=truncated,
        episodes=np.cumsum(over) - over,
        action_probabilities=chances,
    )


def roll_out(
    env: Any,
    policy: Any,
    n_episodes: int = 10,
    *,
    discount: float = 1.0,
    max_steps: int = 10_000,
    random_state: Seed = 0,
) -> FloatArray:
    r"""Run a policy in a Gymnasium environment, and return each episode's discounted return.

    That is :math:`\sum_t \gamma^t r_t`, where :math:`r_t` is the reward of step t.

    Parameters
    ----------
    env, policy, random_state
        As in `collect_transitions`. A fitted `LSPI` is a policy.
    n_episodes : int, default=10
        The number of episodes.
    discount : float, default=1
        The discount factor :math:`\gamma`, in [0, 1].
    max_steps : int, default=10000
        Cut an episode after this many steps, if the environment's own limit has not.

    Returns
    -------
    ndarray of shape (n_episodes,)

    Examples
    --------
    >>> from sparse_pe import roll_out
    >>> roll_out("MountainCar-v0", lambda states: [1] * len(states), 2)  # it never pushes
    array([-200., -200.])
    """
    check_count("n_episodes", n_episodes)
    check_number("discount", discount, 0, 1)
    check_count("max_steps", max_steps)
    rng, returns = random_generator(random_state), np.zeros(n_episodes)
    with _opened(env) as opened:
        for episode in range(n_episodes):
            for age, step in enumerate(islice(_play(opened, policy, rng), max_steps)):
                returns[episode] += discount**age * step.reward
                if step.terminated or step.truncated:
                    break
    return returns


class _Step(NamedTuple):
    state: Any
    action: int
    chance: float
    reward: float
    next_state: Any
    next_action: int
    terminated: bool
    truncated: bool


def _play(env: Any, policy: Any, rng: np.random.Generator) -> Iterator[_Step]:
    """Yield the steps of one episode after another. Only the first reset is seeded."""
    encode = _state_encoder(env.observation_space)
    n_actions, decode = _action_decoder(env.action_space)
    policy, keys = _read_table(policy, env.observation_space)

    def choose(state: Any) -> tuple[int, float]:
        if policy is None:
            return int(rng.integers(n_actions)), 1 / n_actions
        if keys is not None and state not in keys:
            raise ValueError(f"policy must have an entry for each state; it lacks {state}.")
        chances = policy_probabilities(policy, np.array([state]), n_actions)[0]
        action = int(rng.choice(n_actions, p=chances))
        return action, chances[action]

    for seed in chain([int(rng.integers(2**31))], repeat(None)):
        state, over = encode(env.reset(seed=seed)[0]), False
        action, chance = choose(state)
        while not over:
            observation, reward, ended, cut, _ = env.step(decode(action))
            # Plain values, since an environment may reuse the arrays that it returns.
            reward, ended, cut = np.asarray(reward).item(), bool(ended), bool(cut)
            following = encode(observation)
            try:
                next_action, next_chance = choose(following)
            except ValueError:
                # A mapping needs no action for a state in which episodes only end.
                if not ended or keys is None:
                    raise
                next_action, next_chance = choose(state)
            yield _Step(state, action, chance, reward, following, next_action, ended, cut)
            state, action, chance, over = following, next_action, next_chance, ended or cut


def _read_table(policy: Any, space: Any) -> tuple[Any, Any]:
    """Return the policy, and its keys if it is a mapping, a series or a frame."""
    if not (is_table(policy) and hasattr(policy, "keys") and _is_discrete(space)):
        return policy, None
    if hasattr(policy, "loc"):
        # States are looked up one at a time, so decide once whether the index names them.
        index, states = set(policy.index), set(range(space.n))
        if not (index <= states or index >= states):
            policy = policy.reset_index(drop=True)
        return policy, policy.index
    return policy, policy.keys()


def read_model(env: Any) -> tuple[list[Matrix], FloatArray, FloatArray]:
    """Return P, R and termination from the table of a toy-text environment."""
    with _opened(env) as opened:
        inner = opened.unwrapped
        observations, actions = inner.observation_space, inner.action_space
        if not (hasattr(inner, "P") and _is_discrete(observations) and _is_discrete(actions)):
            raise ValueError(
                "env must have Discrete spaces and a table env.unwrapped.P, as FrozenLake, "
                "CliffWalking and Taxi do. Use collect_transitions to sample it instead."
            )
        if getattr(inner, "fickle_passenger", False):
            raise ValueError(
                "env has a fickle passenger, which its table env.unwrapped.P omits. "
                "Use collect_transitions to sample it instead."
            )
        shape = int(observations.n), int(actions.n)
        P = [sparse.dok_array((shape[0], shape[0])) for _ in range(shape[1])]
        R, termination = np.zeros(shape), np.zeros(shape)
        for state, action in np.ndindex(shape):
            outcomes = inner.P[state + observations.start][action + actions.start]
            for chance, following, reward, ended in outcomes:
                R[state, action] += chance * reward
                if ended:
                    termination[state, action] += chance
                else:
                    P[action][state, following - observations.start] += chance
    return [matrix.tocsr() for matrix in P], R, termination


def _gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError as error:
        raise ImportError('This needs Gymnasium: pip install "posfn[gym]".') from error
    return gymnasium


def _is_discrete(space: Any) -> bool:
    return isinstance(space, _gymnasium().spaces.Discrete)


@contextmanager
def _opened(env: Any) -> Iterator[Any]:
    """Yield the environment, and close it only if it was made here."""
    gymnasium = _gymnasium()
    if isinstance(env, gymnasium.Env):
        yield env
        return
    if not isinstance(env, str):
        raise ArgumentError(f"env must be one gymnasium.Env or its id; got {type(env).__name__}.")
    try:
        made = gymnasium.make(env)
    except gymnasium.error.Error as error:
        raise ValueError(f"env={env!r} could not be made: {error}") from error
    with made:
        yield made


def _state_encoder(space: Any) -> Callable[[Any], Any]:
    if _is_discrete(space):
        return lambda observation: int(observation) - int(space.start)
    if not space.is_np_flattenable:
        raise ValueError(f"env must have observations that flatten to a vector; got {space}.")
    flatten = _gymnasium().spaces.flatten
    # np.array copies, since an environment may reuse its buffer.
    return lambda observation: np.array(flatten(space, observation), dtype=np.float64)


def _action_decoder(space: Any) -> tuple[int, Callable[[int], Any]]:
    """Return the number of actions, and the map from a number to the environment's action."""
    spaces = _gymnasium().spaces
    if _is_discrete(space):
        return int(space.n), lambda action: action + int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        sizes, start = space.nvec.ravel().tolist(), space.start
    elif isinstance(space, spaces.MultiBinary):
        sizes, start = [2] * prod(space.shape), 0
    else:
        raise ValueError(
            f"env must have discrete actions (Discrete, MultiDiscrete or MultiBinary); got {space}."
        )

    def decode(action: int) -> Any:
        digits = np.reshape(np.unravel_index(action, sizes), space.shape)
        return (digits + start).astype(space.dtype)

    return prod(sizes), decode
