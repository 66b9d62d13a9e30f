"""The automatic ridge, the range that rewards allow, and standardised atoms that a log misses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from sparse_pe import (
    LSPI,
    MarkovRewardProcess,
    Transitions,
    ValueEstimator,
    collect_transitions,
    domains,
    roll_out,
)
from sparse_pe.dictionaries import GaussianGrid, TileCoding
from sparse_pe.selection import OMP, Lasso

BOX = np.array([(-1.2, -0.07), (0.5, 0.07)])


def mountain_car(seed, n_episodes=10):
    """Random steps from uniform starts."""
    rng, steps = np.random.default_rng(seed), []
    states = rng.uniform(*BOX, (n_episodes, 2))
    for _ in range(200):
        actions, (x, v) = rng.integers(3, size=len(states)), states.T
        v = np.clip(v + 0.001 * (actions - 1) - 0.0025 * np.cos(3 * x), -0.07, 0.07)
        following = np.column_stack([np.maximum(x + v, -1.2), np.where(x + v < -1.2, 0, v)])
        steps.append((states, actions, following, ended := following[:, 0] >= 0.5))
        states = np.where(ended[:, None], rng.uniform(*BOX, states.shape), following)
    s, a, after, ended = map(np.concatenate, zip(*steps, strict=True))
    return Transitions(
        states=s, actions=a, rewards=-np.ones(len(s)), next_states=after, terminated=ended
    )


def push(states):
    return 2 * (states[:, 1] >= 0)


def drift(rewards, n=600):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 2))
    following = 0.8 * x + 0.6 * rng.normal(size=x.shape)
    return Transitions(states=x, next_states=following, rewards=rewards(x, rng))


CAR = mountain_car(0)
ANYWHERE = np.random.default_rng(1).uniform(*BOX, (2000, 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("atoms", [GaussianGrid(), TileCoding(4, n_tilings=4), "auto"], ids=str)
def test_the_values_of_a_mountain_car_stay_in_range(atoms, seed):
    fit = ValueEstimator(atoms, discount=0.98, action_values=True)
    values = fit.fit(mountain_car(seed), policy=push).predict(ANYWHERE)
    assert fit.certificate_.converged
    assert -50 <= values.min() < -25 < -10 < values.max() <= 0


def test_values_that_the_rewards_rule_out_do_not_pass():
    fit = ValueEstimator(GaussianGrid([12]), discount=0.98, action_values=True, ridge=1e-8)
    with pytest.warns(ConvergenceWarning, match="allow only -50 to 0"):
        assert not fit.fit(CAR, policy=push).certificate_.converged
    shrunk = ValueEstimator(PolynomialFeatures(1), discount=0.5, ridge=1e4)
    with pytest.warns(ConvergenceWarning, match="allow only 2 to 2"):
        shrunk.fit(drift(lambda x, rng: np.ones(len(x))))


def test_a_model_is_held_to_its_range_too():
    # With V = (w, 2w) and these weights, w = 1 / (1 - 1.8 + 0.4 * 2.05) = 50. No value is over 10.
    process = MarkovRewardProcess([[0, 1], [0, 1]], [1.0, 0.0], [1.0, 2.05])
    with pytest.warns(ConvergenceWarning, match="from 50 to 100"):
        fit = ValueEstimator([[1.0], [2.0]], discount=0.9).fit(process)
    assert not fit.certificate_.converged
    assert fit.ridge_ == 0


def test_an_expanding_backup_gets_a_ridge_though_its_values_are_in_range():
    # The first atom is (1, 2) on a step from the first state to the second, so its backup is 1.8 w.
    log = Transitions(states=[0, 2, 3], rewards=[0.01, -1, 1], next_states=[1, 2, 3])
    atoms = [[1.0, 0, 0], [2, 0, 0], [0, 10, 0], [0, 0, 10]]
    fit = ValueEstimator(atoms, discount=0.9)
    assert clone(fit).set_params(ridge=0).fit(log).coef_[0] == pytest.approx(0.01 / -0.8)
    assert 0.8 < fit.fit(log).ridge_ < 0.8 * 10**0.5
    assert fit.coef_[0] == pytest.approx(0.01 / (fit.ridge_ - 0.8))


@pytest.mark.parametrize("options", [{}, {"fit_intercept": True}, {"criterion": "br"}], ids=str)
def test_a_sound_fit_gets_no_ridge(options):
    log = drift(lambda x, rng: x[:, 0] ** 2)
    fit = ValueEstimator(PolynomialFeatures(2), discount=0.9, **options).fit(log)
    plain = clone(fit).set_params(ridge=0).fit(log)
    assert fit.ridge_ == 0
    assert_array_equal(fit.predict(100 * log.states), plain.predict(100 * log.states))


def test_coarse_atoms_are_clipped_and_not_shrunk_until_they_fit_the_range():
    quadratics = make_pipeline(StandardScaler(), PolynomialFeatures(2))
    log = collect_transitions("CartPole-v1", 5000)
    lspi = LSPI(ValueEstimator(quadratics, discount=0.95)).fit(log)
    assert roll_out("CartPole-v1", lspi, 2).mean() > 100
    assert lspi.estimator_.predict(log.states).min() == 0


def test_a_selector_gets_no_ridge():
    fit = ValueEstimator(GaussianGrid(), discount=0.98, selector=Lasso(5.0), fit_intercept=True)
    assert fit.fit(CAR).ridge_ == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dictionary": "auto"},
        {"dictionary": TileCoding(4, n_tilings=4)},
        {"fit_intercept": True, "standardize": True},
        {"fit_intercept": True, "share_atoms": True},
        {"criterion": "h2", "xi": 0.01, "dictionary": GaussianGrid([1, 1, 4])},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The fitted values")
def test_the_chosen_ridge_gives_the_same_weights(options):
    fit = ValueEstimator(GaussianGrid(), discount=0.98, action_values=True).set_params(**options)
    assert fit.fit(CAR, policy=push).ridge_ > 0
    given = clone(fit).set_params(ridge=fit.ridge_).fit(CAR, policy=push)
    assert_allclose(fit.coef_, given.coef_, atol=1e-4 * np.abs(given.coef_).max())
    assert_allclose(fit.intercept_, given.intercept_, rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_dependent_atoms_need_no_setting(form):
    log = domains.chain(6, reward_states=[5]).sample(500)
    table = ValueEstimator(np.eye(6), discount=0.9).fit(log)
    twice = ValueEstimator(form(np.hstack([np.eye(6)] * 2)), discount=0.9).fit(log)
    assert_allclose(twice.predict(range(6)), table.predict(range(6)), rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda atoms: atoms, make_pipeline], ids=["grid", "pipeline"])
@pytest.mark.parametrize(
    "options", [{}, {"ridge": 1.0}, {"selector": Lasso(1.0)}, {"selector": OMP(20)}], ids=str
)
def test_standardizing_leaves_alone_the_bumps_that_a_log_hardly_touches(wrap, options):
    log = drift(lambda x, rng: -1 + 0.1 * rng.normal(size=len(x)))
    atoms = wrap(GaussianGrid([14], width=0.4))
    fit = ValueEstimator(atoms, discount=0.95, standardize=True, fit_intercept=True, **options)
    box = np.random.default_rng(0).uniform(log.states.min(0), log.states.max(0), (3000, 2))
    assert_allclose(fit.fit(log).predict(box), -20, atol=4)


@pytest.mark.parametrize(("atoms", "order"), [(GaussianGrid(), 4), (TileCoding(), 6)], ids=str)
def test_a_grid_in_many_coordinates_is_refused(atoms, order):
    x = np.random.default_rng(0).normal(size=(50, order))
    log = Transitions(states=x, actions=np.arange(50) % 2, rewards=x[:, 0], next_states=x / 2)
    with pytest.raises(ValueError, match="dictionary='auto'"):
        LSPI(ValueEstimator(atoms, discount=0.9)).fit(log)
