import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from sparse_pe import TabularMDP, collect_transitions, roll_out


class Counter(gymnasium.Env):
    """Counts to three in a buffer that it reuses."""

    observation_space = spaces.Box(0, 3, (1, 1), dtype=np.float64)

    def __init__(self, action_space):
        self.action_space, self.count, self.seen = action_space, np.zeros((1, 1)), set()

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen.add(str(action))
        self.count += 1
        return self.count, 1.0, self.count.item() == 3, False, {}


def newest(name):
    return max(key for key in gymnasium.registry if key.startswith(f"{name}-v"))


@pytest.mark.parametrize("name", ["FrozenLake8x8", "CliffWalking", "Taxi"])
def test_toy_text_values_match_a_direct_solve(name):
    env = gymnasium.make(newest(name))
    n, k = env.observation_space.n, env.action_space.n
    A, b = np.eye(n), np.zeros(n)
    for state, action in np.ndindex(n, k):
        for chance, following, reward, ended in env.unwrapped.P[state][action]:
            b[state] += chance * reward / k
            A[state, following] -= 0.95 * chance * (not ended) / k
    values = TabularMDP.from_gymnasium(env).value(np.full((n, k), 1 / k), 0.95)
    assert_allclose(values, np.linalg.solve(A, b), rtol=0, atol=1e-8)


def test_undiscounted_optima_are_the_known_ones():
    cliff = newest("CliffWalking")
    policy, values = TabularMDP.from_gymnasium(cliff).policy_iteration(1)
    assert_allclose([values[36], collect_transitions(cliff, 13, policy).returns(1)[0]], -13)
    assert_allclose(TabularMDP.from_gymnasium("FrozenLake-v1").policy_iteration(1)[1][0], 14 / 17)


def test_a_time_limit_truncates_and_a_seed_repeats():
    env = gymnasium.make("CartPole-v1", max_episode_steps=3)
    data, again = (collect_transitions(env, 7, lambda s: s[:, 2] > 0) for _ in range(2))
    assert_array_equal(data.truncated, [0, 0, 1, 0, 0, 1, 1])
    assert not data.terminated.any()
    assert_array_equal(data.actions, data.states[:, 2] > 0)
    assert_array_equal(data.next_actions, data.next_states[:, 2] > 0)
    assert_array_equal(data.states, again.states)
    assert np.any(data.states[0] != data.states[3])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([2, 2], start=[1, 5]),
        spaces.MultiBinary(2),
    ],
)
def test_every_discrete_action_space_is_covered(space):
    env = Counter(space)
    data = collect_transitions(env, 60)
    assert len(env.seen) == 4
    assert set(data.actions) == {0, 1, 2, 3}
    assert_array_equal(data.states[:4], [[0], [1], [2], [0]])
    assert_array_equal(data.terminated, data.next_states[:, 0] == 3)


def test_tuples_of_observations_are_flattened():
    assert_array_equal(collect_transitions("Blackjack-v1", 20).states.sum(axis=1), 3)


def test_unsuitable_input_is_named():
    with pytest.raises(ValueError, match="discrete actions"):
        collect_transitions("Pendulum-v1", 5)
    with pytest.raises(ValueError, match="could not be made"):
        collect_transitions("Missing-v0", 5)
    with pytest.raises(ValueError, match="policy must be a callable"):
        collect_transitions("CartPole-v1", 5, [0, 1])
    with pytest.raises(ValueError, match="Use collect_transitions"):
        TabularMDP.from_gymnasium("CartPole-v1")


def test_a_missing_gymnasium_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match=r"posfn\[gym\]"):
        collect_transitions("CartPole-v1", 5)


class Payer(gymnasium.Env):
    """Pays 1, 2, 3 and ends, always in the same arrays."""

    observation_space = action_space = gymnasium.spaces.Discrete(4)

    def __init__(self):
        self.reward, self.ended = np.zeros(()), np.zeros((), dtype=bool)

    def reset(self, *, seed=None, options=None):
        self.reward[...] = 0
        return 0, {}

    def step(self, action):
        self.reward += 1
        self.ended[...] = self.reward == 3
        return int(self.reward), self.reward, self.ended, False, {}


def test_a_reused_buffer():
    log = collect_transitions(Payer(), 5)
    assert log.rewards.tolist() == [1, 2, 3, 1, 2]
    assert log.terminated.tolist() == [False, False, True, False, False]
    assert log.episodes.tolist() == [0, 0, 0, 1, 1]


def test_action_probabilities_are_recorded():
    table = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    log = collect_transitions(Payer(), 30, table)
    assert log.action_probabilities == pytest.approx(table[log.states, log.actions])
    assert collect_transitions(Payer(), 2).action_probabilities.tolist() == [0.25, 0.25]


def test_roll_out():
    assert roll_out(Payer(), None, 2, discount=0.5).tolist() == [2.75, 2.75]
    assert roll_out(Payer(), [0] * 4, 2, max_steps=2).tolist() == [3, 3]
    returns = roll_out("CartPole-v1", lambda states: (states[:, 2] > 0).astype(int), 4)
    assert len(set(returns)) > 1  # each episode has its own start
    with pytest.raises(ValueError, match="n_episodes"):
        roll_out(Payer(), None, 0)


def test_a_mapping_needs_no_action_where_episodes_only_end():
    table = np.arange(16) % 4
    mapping = {state: table[state] for state in range(16) if state not in (5, 7, 11, 12, 15)}
    log, expected = (collect_transitions("FrozenLake-v1", 200, each) for each in (mapping, table))
    assert log.terminated.any()
    assert_array_equal(log.states, expected.states)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("as_frame", [False, True])
def test_a_whole_table_gives_its_own_action_at_every_state(first, as_frame):
    table, index = np.arange(16) % 3, np.arange(16) + first
    policy = pd.DataFrame(np.eye(4)[table], index) if as_frame else pd.Series(table, index)
    log = collect_transitions("FrozenLake-v1", 60, policy)
    assert log.terminated.any()
    assert_array_equal(log.actions, table[log.states])
    assert_array_equal(log.next_actions, table[log.next_states])


def test_a_series_may_lack_only_the_states_where_episodes_end():
    table = np.arange(16) % 3
    short = pd.Series(table).drop([5, 7, 11, 12, 15])
    for policy in (short, short.reindex(range(16))):
        log = collect_transitions("FrozenLake-v1", 60, policy)
        assert_array_equal(log.actions, table[log.states])
    with pytest.raises(ValueError, match="it lacks 0"):
        roll_out("FrozenLake-v1", pd.Series(table).drop(0))
