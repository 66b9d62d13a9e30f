"""The distribution regressor, against known laws and its own identities."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid, trapezoid
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from posfn import SoSDistributionRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(3_000, 2))
NEW = np.column_stack([[0.15, 0.5, 0.85], np.full(3, 0.5)])
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
LAWS = {
    "gamma": lambda x: stats.gamma(3, scale=1 + 2 * x),
    "counts": lambda x: stats.nbinom(2, 1 / (1.2 + 2 * x)),
    "uniform": lambda x: stats.uniform(10 + 5 * x, 2),
}
TARGETS = {name: law(X[:, 0]).rvs(random_state=1) for name, law in LAWS.items()}
TARGETS["rain"] = TARGETS["gamma"] * (RNG.random(3_000) < 0.2 + 0.6 * X[:, 0])


@cache
def fitted(name):
    return SoSDistributionRegressor().fit(X, TARGETS[name])


@pytest.mark.parametrize("name", LAWS)
def test_it_finds_a_known_law(name):
    model, law = fitted(name), LAWS[name](NEW[:, :1])
    values = np.quantile(TARGETS[name], np.linspace(0.02, 0.98, 25))
    assert model.certificate_.converged
    assert_allclose(model.cdf(NEW, values), law.cdf(values), atol=0.06)
    assert_allclose(model.predict(NEW), law.mean()[:, 0], rtol=0.12)


def test_mass_at_zero_is_true_mass():
    dry = 0.8 - 0.6 * NEW[:, 0]
    assert_allclose(fitted("rain").cdf(NEW, [-1e-9, 0]), np.c_[0 * dry, dry], atol=0.05)
    assert_array_equal(fitted("rain").predict_quantiles(NEW, [0.1]), 0)
    assert_array_equal(fitted("gamma").cdf(NEW, [0]), 0)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(TARGETS)), st.floats(-1e6, 1e6), st.floats(1e-6, 1 - 1e-6))
def test_quantiles_invert_a_cdf_that_rises_from_zero_to_one(name, x, level):
    model, row = fitted(name), [[x % 3 - 1, x]]
    chances = model.cdf(row, [-np.inf, *np.linspace(-1, 40, 83), np.inf])[0]
    assert_array_equal(chances[[0, -1]], [0, 1])
    assert np.diff(chances).min() >= 0
    quantile = model.predict_quantiles(row, [level])[0, 0]
    before, at = model.cdf(row, [quantile - 1e-5 * (1 + quantile), quantile])[0]
    assert before - 1e-9 <= level <= at + 1e-9
    if name in ("gamma", "uniform") and quantile > 0:
        assert at == pytest.approx(level, abs=1e-9)
    assert np.isfinite(model.predict(row)).all()


@pytest.mark.parametrize("name", TARGETS)
def test_the_mean_and_the_score_are_integrals_of_the_cdf(name):
    grid, y = np.linspace(0, 150, 30_001), np.array([0.0, 3.0, 14.0])
    chances = fitted(name).cdf(NEW, grid)
    assert_allclose(fitted(name).predict(NEW), trapezoid(1 - chances, grid), rtol=0.01)
    scores = trapezoid((chances - (grid >= y[:, None])) ** 2, grid)
    assert_allclose(fitted(name).crps(NEW, y), scores, rtol=0.02, atol=0.01)


def test_the_hazard_is_the_rate_of_the_cdf():
    grid = np.linspace(0, 20, 4_001)
    spent = cumulative_trapezoid(fitted("gamma").hazard(NEW, grid), grid, initial=0)
    assert_allclose(-np.expm1(-spent), fitted("gamma").cdf(NEW, grid), atol=1e-3)
    alive = np.cumprod(1 - fitted("counts").hazard(NEW, np.arange(9)), axis=1)
    assert_allclose(1 - alive, fitted("counts").cdf(NEW, np.arange(9)))


@pytest.mark.parametrize("name", ["counts", "rain"])
def test_samples_follow_the_cdf_and_repeat_with_their_seed(name):
    model, values = fitted(name), np.arange(8)
    draws = model.sample(NEW, 5_000, random_state=3)
    assert_allclose(np.mean(draws[..., None] <= values, axis=1), model.cdf(NEW, values), atol=0.025)
    assert_array_equal(pickle.loads(pickle.dumps(model)).sample(NEW, 5_000, 3), draws)


@pytest.mark.parametrize("floor", [0, -2.5])
@pytest.mark.parametrize("mean", [2, 1e5])
def test_whole_targets_get_whole_answers(mean, floor):
    model = SoSDistributionRegressor(lower_bound=floor).fit(
        X[:150], np.random.default_rng(0).poisson(mean, 150)
    )
    answers = np.hstack([model.sample(NEW, 50), model.predict_quantiles(NEW, LEVELS)])
    assert_array_equal(answers, answers.round())
    assert_array_equal(model.predict_interval(NEW), answers[:, [-5, -1]])


def test_censored_lifetimes_are_not_taken_for_deaths():
    rng = np.random.default_rng(0)
    lives, ends = rng.weibull(1.5, 3_000) * np.exp(X[:, 0]), rng.uniform(0, 2.5, 3_000)
    censored, times = pd.Series(lives > ends, dtype=object), np.array([0.3, 1.0, 1.8])
    model = SoSDistributionRegressor().fit(X, np.minimum(lives, ends), censored=censored)
    assert censored.mean() > 0.5
    truth = stats.weibull_min(1.5, scale=np.exp(NEW[:, :1]))
    assert_allclose(model.cdf(NEW, times), truth.cdf(times), atol=0.06)


def test_sales_that_ran_out_of_stock():
    rng = np.random.default_rng(0)
    demand, stock = rng.poisson(2 + 6 * X[:, 0]), rng.integers(2, 10, 3_000)
    model = SoSDistributionRegressor().fit(X, np.minimum(demand, stock), censored=demand > stock)
    assert_allclose(model.predict(NEW), 2 + 6 * NEW[:, 0], rtol=0.08)


def test_a_weight_repeats_a_row_in_any_order():
    counts, y, censored = np.arange(150) % 3, TARGETS["gamma"][:150], np.arange(150) % 4 == 0
    rows = np.repeat(np.arange(150), counts)[::-1]
    weighted = SoSDistributionRegressor().fit(X[:150], y, counts, censored=censored)
    repeated = SoSDistributionRegressor().fit(X[rows], y[rows], censored=censored[rows])
    assert_allclose(weighted.predict(NEW), repeated.predict(NEW), rtol=1e-4)


@pytest.mark.parametrize("name", ["counts", "rain"])
def test_a_conic_solver_reaches_the_same_optimum(name):
    ours, theirs = (
        SoSDistributionRegressor(solver=solver, tol=1e-5).fit(X[:150], TARGETS[name][:150])
        for solver in ("auto", "clarabel")
    )
    assert ours.certificate_.kind == "duality_gap"
    assert ours.certificate_.objective == pytest.approx(theirs.certificate_.objective, rel=1e-4)


def test_a_solve_cut_short_warns_and_is_still_a_distribution():
    with pytest.warns(ConvergenceWarning):
        model = SoSDistributionRegressor(max_iter=1).fit(X[:150], TARGETS["uniform"][:150])
    assert model.hazard(NEW, np.linspace(0, 30, 50)).min() >= 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"censored": [True] * 9}, r"censored must have shape \(10,\)"),
        ({"censored": [0, 1] * 5}, "censored must hold Booleans"),
        ({"censored": pd.array([True, None] * 5, "boolean")}, "none missing"),
        ({"censored": [True] * 10}, "Every row is censored"),
        ({"censored": [True, False] * 5, "sample_weight": [1, 0] * 5}, "Every row is censored"),
        ({"y": np.arange(10) - 1}, "lower_bound=0.*row 0 has -1"),
    ],
)
def test_bad_input_to_fit(change, message):
    with pytest.raises(ValueError, match=message):
        SoSDistributionRegressor().fit(X[:10], **{"y": np.arange(10)} | change)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("predict_quantiles", [0.5, 1], "quantiles must lie strictly"),
        ("predict_interval", 1.5, "coverage"),
        ("cdf", [np.nan], "values"),
        ("hazard", [[1, 2], [3, 4]], "values"),
        ("cdf", ["low"], "values"),
        ("sample", 0, "n_samples"),
        ("crps", [1.0], "y"),
    ],
)
def test_bad_questions(method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(fitted("gamma"), method)(NEW, argument)
    with pytest.raises(NotFittedError):
        getattr(SoSDistributionRegressor(), method)(NEW, 1 if method == "sample" else 0.5)


MARGINS = {
    "nothing or about 100": lambda rng: rng.normal(100, 5, 1_000) * (rng.random(1_000) < 0.5),
    "capped": lambda rng: np.minimum(rng.exponential(1.5, 1_000), 1.5),
    "two modes": lambda rng: rng.normal(rng.choice([20, 40], 1_000), 2),
    "yes or no": lambda rng: rng.integers(2, size=1_000),
    "one count filled in": lambda rng: np.append(rng.poisson(1.5, 999), 1.47),
    "tenths in single precision": lambda rng: rng.gamma(2, 0.2, 1_000).round(1).astype("f4"),
    "constant": lambda rng: np.full(1_000, 2.5),
}


@pytest.mark.parametrize("name", MARGINS)
def test_with_no_signal_it_is_the_targets_own_distribution(name):
    y = MARGINS[name](np.random.default_rng(0))
    values = np.quantile(y, np.linspace(0, 1, 41), method="nearest")
    chances = SoSDistributionRegressor().fit(X[:1_000], y).cdf(X[1_000:], values).mean(axis=0)
    assert_allclose(chances, np.mean(y[:, None] <= values, axis=0), atol=0.04)


def test_a_heavy_row_counts_more_and_is_not_followed():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(1_000) < 0.03, 0, rng.gamma(3, size=1_000))
    weights = np.where(y == 0, 10.0, 1.0)
    chances = SoSDistributionRegressor().fit(X[:1_000], y, weights).cdf(X, [0])
    assert_allclose(chances, np.average(y == 0, weights=weights), atol=0.13)
