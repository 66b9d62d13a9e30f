from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sparse_pe import MarkovRewardProcess, TabularMDP
from sparse_pe.domains import GridWorld, chain, chain_policy, four_rooms

formats = pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix])
EYE = np.eye(2)


def random_model(seed=0):
    rng = np.random.default_rng(seed)
    outcomes = rng.dirichlet(np.ones(5), size=(3, 4))
    return outcomes[..., :4], rng.normal(size=(4, 3)), outcomes[..., 4].T


@formats
@pytest.mark.parametrize("discount", [0, 0.9, 1])
def test_values_solve_the_bellman_equation(form, discount):
    P, R, termination = random_model()
    policy = np.random.default_rng(1).dirichlet(np.ones(3), size=4)
    mdp = TabularMDP([form(matrix) for matrix in P], R, termination)
    mixed = np.einsum("sa,ast->st", policy, P)
    V = np.linalg.solve(np.eye(4) - discount * mixed, (policy * R).sum(axis=1))
    assert_allclose(mdp.value(policy, discount), V)
    assert_allclose(mdp.action_values(policy, discount), R + discount * (P @ V).T)
    assert sparse.issparse(mdp.reward_process(policy).P) == (form is not np.array)


@pytest.mark.parametrize(("seed", "discount"), list(product(range(3), [0.9, 1])))
def test_policy_iteration_matches_the_best_of_all_policies(seed, discount):
    P, R, termination = random_model(seed)
    s = np.arange(4)
    values = {
        a: np.linalg.solve(np.eye(4) - discount * P[a, s], R[s, a])
        for a in product(range(3), repeat=4)
    }
    policy, V = TabularMDP(P, R, termination).policy_iteration(discount)
    assert_allclose(V, np.max(list(values.values()), axis=0))
    assert_allclose(V, values[tuple(policy)])


@pytest.mark.parametrize("seed", range(3))
def test_round_off_does_not_choose_between_optimal_actions(seed):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(30), (2, 30)), rng.normal(size=(30, 2))
    rounded = R * (1 + rng.uniform(-1e-14, 1e-14, R.shape))
    doubled = TabularMDP(np.concatenate([P, P]), np.hstack([R, rounded]))
    assert_array_equal(doubled.policy_iteration(0.9)[0], TabularMDP(P, R).policy_iteration(0.9)[0])


def test_a_forbidden_action_does_not_tie_the_others():
    # State 0 waits or goes on. State 1 has an exit, and a forbidden one.
    P, R = [[[1, 0], [0, 0]], [[0, 1], [0, 0]]], [[-1, -1], [-1, -1e13]]
    for discount in (0.9, 1):
        policy, values = TabularMDP(P, R, [[0, 0], [1, 1]]).policy_iteration(discount)
        assert_array_equal(policy, [1, 0])
        assert_allclose(values, [-1 - discount, -1])


def test_policy_iteration_warns_when_cut_short():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        four_rooms(4).policy_iteration(0.9, max_iter=1)


def test_every_form_of_a_policy_agrees():
    mdp, actions = TabularMDP(*random_model()), np.array([2, 0, 1, 1])
    matrix = np.eye(3)[actions]

    class Fitted:
        predict = actions.take

    for policy in (actions.tolist(), matrix, actions.take, lambda s: matrix[s], Fitted()):
        assert_allclose(mdp.value(policy, 0.9), mdp.value(actions, 0.9))


@formats
def test_discount_one_needs_closed_classes_without_reward(form):
    P = form(np.array([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]))
    assert_allclose(MarkovRewardProcess(P, [1, 0, 0]).value(1), [2, 0, 0])
    assert_array_equal(MarkovRewardProcess(form(EYE), [0, 0]).value(1), 0)
    with pytest.raises(ValueError, match="state 2 the process never terminates"):
        MarkovRewardProcess(P, [1, 0, 1]).value(1)


@formats
def test_stationary_distribution_of_a_periodic_class_and_a_transient_state(form):
    P = form(np.array([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]))
    assert_allclose(MarkovRewardProcess(P, np.zeros(3)).stationary_distribution(), [0, 0.5, 0.5])


@pytest.mark.parametrize("action", [0, 1])
def test_stationary_distribution_under_strong_drift(action):
    d = chain(500).reward_process(np.full(500, action)).stationary_distribution()
    expected = 7 / 8 * 0.125 ** np.arange(500)
    assert_allclose(d, expected[::-1] if action else expected, atol=1e-12)


def test_samples_follow_the_model():
    P, R, termination = random_model()
    policy = np.tile([0.2, 0.3, 0.5], (4, 1))
    data = TabularMDP(P, R, termination).sample(60_000, policy, second_next_states=True)
    first = np.where(data.terminated, 4, data.next_states)
    second = np.where(data.second_terminated, 4, data.second_next_states)
    counts = np.zeros((3, 4, 5, 5))
    np.add.at(counts, (data.actions, data.states, first, second), 1)
    chances = np.dstack([P, termination.T])
    expected = np.einsum("as,ast,asu->astu", counts.sum(axis=(2, 3)), chances, chances)
    assert np.all(np.abs(counts - expected) < 5 * np.sqrt(expected) + 2)
    assert_allclose(np.bincount(data.actions) / len(data), policy[0], atol=0.01)
    assert_array_equal(data.rewards, R[data.states, data.actions])
    onward = ~(data.terminated | data.truncated)[:-1]
    assert_array_equal(np.diff(data.episodes), ~onward)
    assert_array_equal(data.next_states[:-1][onward], data.states[1:][onward])
    assert_array_equal(data.next_actions[:-1][onward], data.actions[1:][onward])


def test_episodes_start_and_stop_as_asked():
    process = MarkovRewardProcess(np.roll(np.eye(4), 1, axis=1), np.zeros(4))
    for start in (1, [0, 1, 0, 0]):
        data = process.sample(7, episode_length=3, start=start)
        assert_array_equal(data.states, [1, 2, 3, 1, 2, 3, 1])
        assert_array_equal(data.truncated, [0, 0, 1, 0, 0, 1, 1])
    assert data.actions is None
    assert not process.sample(300, episode_length=None).episodes.any()
    assert_array_equal(chain().sample(50).states, chain().sample(50).states)


def test_models_copy_their_input():
    P, R = np.eye(2), np.ones(2)
    process = MarkovRewardProcess(P, R, weights=R)
    P[:], R[:] = 0, 0
    assert_allclose(process.value(0.5), 2)
    assert_array_equal(process.weights, 1)


def test_chain_has_the_reference_policy_and_values():
    policy, values = chain().policy_iteration(0.9)
    assert_array_equal(policy, chain_policy())
    assert_array_equal(np.flatnonzero(policy) + 1, [*range(1, 10), *range(26, 42)])
    assert_allclose(values[[0, 9, 24]], [1.320916, 4.781356, 0.554283], atol=1e-6)


def test_grid_world_slips_sideways_and_ends_at_the_goal():
    world = GridWorld("\n  .#G\n  ...\n", slip=0.2)
    assert_array_equal(world.cells, [[0, 0], [0, 2], [1, 0], [1, 1], [1, 2]])
    assert_allclose(world.P[0].toarray()[4], [0, 0.8, 0, 0.1, 0.1])
    assert_allclose(world.policy_iteration(1)[1], 1)
    assert_array_equal(world.to_image(range(5)), [[0, np.nan, 1], [2, 3, 4]])


def test_four_rooms_values_fall_with_distance():
    world = four_rooms(slip=0)
    image = world.to_image(world.policy_iteration(0.9)[1])
    assert (world.n_states, world.shape) == (404, (23, 23))
    assert_allclose([image[1, 1], np.nanmin(image)], 0.9**40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovRewardProcess(EYE / 2, [0, 0]), "row 0 sums to 0.5"),
        (lambda: MarkovRewardProcess(EYE, [0, 0], termination=[0, 1]), "row 1 sums to 2"),
        (lambda: MarkovRewardProcess([[2, -1], [0, 1]], [0, 0]), "P .* negative"),
        (lambda: MarkovRewardProcess(2 * EYE, [0, 0], termination=[-1, -1]), "termination"),
        (lambda: MarkovRewardProcess([[1, 0]], [0]), "square"),
        (lambda: MarkovRewardProcess(EYE, [0, np.nan]), "R must be finite"),
        (lambda: MarkovRewardProcess(EYE, [0, 0]).value(1.1), "discount"),
        (lambda: MarkovRewardProcess(EYE, [0, 0]).stationary_distribution(), "not unique"),
        (lambda: MarkovRewardProcess([[0]], [0], None, [1]).stationary_distribution(), "no stat"),
        (lambda: TabularMDP([], []), "one for each action"),
        (lambda: TabularMDP([EYE, np.eye(3)], EYE), "one shape"),
        (lambda: TabularMDP([EYE], [[0, 0]]), r"R must have shape \(2, 1\)"),
        (lambda: TabularMDP([EYE, 2 * EYE], EYE), r"P\[1\]"),
        (lambda: chain(2).value([0, 2], 0.9), "action 2"),
        (lambda: chain(2).value([0], 0.9), "each state"),
        (lambda: chain(2).value([0, 0, 0], 0.9), "3 entries"),
        (lambda: chain(2).value([0.5, 0.5], 0.9), "policy must be integers"),
        (lambda: chain(2).value(np.ones((2, 2)), 0.9), "policy .* sum to 1"),
        (lambda: chain(2).value(lambda s: 0, 0.9), "policy must give"),
        (lambda: chain().sample(0), "n_transitions"),
        (lambda: chain().sample(5, start=50), "start=50 is out of range"),
        (lambda: chain().sample(5, random_state="a"), "random_state"),
        (lambda: chain(5, reward_states=[5]), "out of range"),
        (lambda: GridWorld("..\n."), "equal length"),
        (lambda: GridWorld(".x"), "'x'"),
        (lambda: GridWorld("##"), "not a wall"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
