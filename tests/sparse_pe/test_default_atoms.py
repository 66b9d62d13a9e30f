"""With nothing set but the discount, each value estimator is right, however its log is kept."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from sparse_pe import (
    LSPI,
    MarkovRewardProcess,
    NonNegativeValueEstimator,
    SoSValueEstimator,
    Transitions,
    ValueEstimator,
    collect_transitions,
    domains,
    policy_value,
    roll_out,
)

every_kind = pytest.mark.parametrize(
    "kind", [ValueEstimator, SoSValueEstimator, NonNegativeValueEstimator]
)
CHAIN = domains.chain(8, reward_states=[6])
HALF = np.full((8, 2), 0.5)


def regulator(seed, order=2, noise=0.1, n_episodes=40):
    """Return the fields of a log of x' = Ax + noise at a cost of |x|^2, and its values at 0.8."""
    rng = np.random.default_rng(seed)
    A = 0.8 * np.linalg.qr(rng.normal(size=(order, order)))[0]
    x = [rng.normal(size=(n_episodes, order))]
    for _ in range(10):
        x.append(x[-1] @ A.T + noise * rng.normal(size=x[0].shape))
    states, following = np.vstack(x[:-1]), np.vstack(x[1:])
    P = linalg.solve_discrete_lyapunov(np.sqrt(0.8) * A.T, np.eye(order))
    values = np.sum(states @ P * states, axis=1) + 4 * noise**2 * np.trace(P)
    return {"states": states, "next_states": following, "rewards": np.sum(states**2, 1)}, values


def error(fit, states, values):
    return np.linalg.norm(fit.predict(states) - values) / np.linalg.norm(values)


@every_kind
def test_a_model_gets_its_exact_values(kind):
    fit = kind(discount=0.99).fit(CHAIN, policy=HALF)
    assert_allclose(fit.predict(range(8)), CHAIN.value(HALF, 0.99))
    assert LSPI(kind(discount=0.9)).fit(CHAIN).score(CHAIN) == pytest.approx(
        CHAIN.policy_iteration(0.9)[1].mean()
    )
    with pytest.raises(ValueError, match="out of range"):
        fit.predict([8])


@every_kind
def test_a_table_takes_any_numbers_and_knows_ends_from_unseen_states(kind):
    log = Transitions(
        states=[10**9, 7], rewards=[1.0, 4.0], next_states=[7, 3], terminated=[False, True]
    )
    assert_allclose(kind(discount=0.5).fit(log).predict([10**9, 7, 3, 5]), [3, 4, 0, 3.5])


@every_kind
def test_many_thinly_logged_numbers_are_a_coordinate(kind):
    states = np.random.default_rng(0).integers(10**5, size=700)
    log = Transitions(states=states, rewards=states / 1e5, next_states=states // 2)
    assert_allclose(kind(discount=0.5).fit(log).predict([30_000, 75_000]), [0.4, 1], rtol=0.01)


@every_kind
def test_neither_units_nor_order_nor_rows_without_weight_matter(kind):
    fields, values = regulator(0)
    fit = kind(discount=0.8).fit(Transitions(**fields))
    assert error(fit, fields["states"], values) < 0.15
    assert fit.predict([[1e300, -1e300], [9.0, 0.0]]).min() >= 0

    def odd(x):
        return np.column_stack([x * [1e9, 1e-6] + [1e11, 0], np.full(len(x), 3.0)])

    rows = np.append(np.random.default_rng(0).permutation(400), 0)
    shift = np.append(np.zeros(400), 50)[:, None]
    other = Transitions(
        states=odd(fields["states"][rows] + shift),
        next_states=odd(fields["next_states"][rows]),
        rewards=1e-7 * fields["rewards"][rows],
        weights=np.append(np.full(400, 1e3), 0),
    )
    stored = pickle.dumps(kind(discount=0.8).fit(other))
    answers = 1e7 * pickle.loads(stored).predict(odd(fields["states"]))
    assert_allclose(answers, fit.predict(fields["states"]), atol=1e-3 * values.max())


@pytest.mark.parametrize("seed", range(3))
def test_a_sum_of_squares_beats_clipped_lstd_at_its_best_ridge(seed):
    fields, values = regulator(seed, order=4)
    log, states = Transitions(**fields), fields["states"]
    peers = [ValueEstimator(discount=0.8, ridge=ridge).fit(log) for ridge in (1e-3, 1e-2, 0.1)]
    best = min(np.linalg.norm(peer.predict(states).clip(0) - values) for peer in peers)
    assert np.linalg.norm(SoSValueEstimator(discount=0.8).fit(log).predict(states) - values) < best


def test_a_sum_of_squares_uses_the_order_of_a_queue():
    served = domains.queue(50).reward_process(np.ones(50, dtype=int))
    costs = MarkovRewardProcess(served.P, -served.R)
    log = costs.sample(600, episode_length=10)
    squares, table = (
        error(kind(discount=0.9).fit(log), range(50), costs.value(0.9))
        for kind in (SoSValueEstimator, ValueEstimator)
    )
    assert squares < table


@pytest.mark.parametrize("criterion", ["fp", "br"])
def test_a_floor_on_landmarks_agrees_with_a_conic_solver(criterion):
    x = np.linspace(-1, 1, 15)[:, None]
    log = Transitions(states=x, rewards=x[:, 0], next_states=x[::-1])
    fit = NonNegativeValueEstimator(discount=0.5, criterion=criterion, lower_bound=-0.6)
    values = fit.fit(log).predict(x)
    assert values.min() == pytest.approx(-0.6)
    assert_allclose(fit.set_params(l1=1e-12).fit(log).predict(x), values, atol=1e-3)


def test_lspi_balances_a_pole():
    lspi = LSPI(ValueEstimator(discount=0.98)).fit(collect_transitions("CartPole-v1", 5000))
    assert roll_out("CartPole-v1", lspi, 3).mean() > 200


def test_a_controllers_value_from_random_steps():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (400, 1)), rng.integers(2, size=400)
    following = x * np.where(actions, 0.5, -0.9)[:, None]
    log = Transitions(states=x, actions=actions, rewards=-(x[:, 0] ** 2), next_states=following)
    result = policy_value(ValueEstimator(discount=0.9), log, lambda s: np.ones(len(s), dtype=int))
    assert result.value == pytest.approx(-np.mean(x**2) / (1 - 0.9 / 4), rel=0.02)


@every_kind
def test_an_unknown_name(kind):
    with pytest.raises(ValueError, match="dictionary must be 'auto'"):
        kind("rbf", discount=0.9).fit(CHAIN, policy=HALF)
