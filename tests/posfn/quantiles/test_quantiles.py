"""Quantiles that cannot cross, and their intervals."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import lognorm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import mean_pinball_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from posfn import SoSQuantileRegressor

RNG = np.random.default_rng(0)
X = np.linspace(0, 1, 10)[:, None]
Y = np.array([2.0, 4, 7, 3, 9, 1, 0, 0, 0.5, 3])
W = RNG.uniform(0.5, 3, len(X))
GRID = np.concatenate([np.linspace(-30, 30, 6001), [-1e6, 1e6]])[:, None]
KERNEL, ALPHA, LEVELS = RBF(0.2), 0.02, (0.1, 0.5, 0.8)


def fixed(**options):
    return SoSQuantileRegressor(LEVELS, **{"kernel": KERNEL, "alpha": ALPHA, **options})


def rain(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(n_rows, 1))
    return x, (rng.uniform(size=n_rows) < x[:, 0]) * rng.exponential(1 + x[:, 0])


def assert_ordered(values, floor=0.0):
    assert values.min() >= floor
    assert np.all(np.diff(values) >= 0)


@pytest.mark.parametrize(
    ("solver", "floor", "peak"),
    [
        ("newton", 0, 9),
        ("newton", 1, 900),
        ("clarabel", 0, 900),
        ("clarabel", -1, 9),
        ("scs", 0, 9),
    ],
)
def test_solvers_reach_the_literal_optimum(solver, floor, peak):
    y = np.where(Y.max() == Y, peak, Y)
    F = np.column_stack([np.linalg.cholesky(KERNEL(X)), np.ones(len(X))])
    q, objective = floor, 0
    for level in LEVELS:
        Q = cp.Variable((F.shape[1],) * 2, PSD=True)
        q = q + cp.sum(cp.multiply(F @ Q, F), axis=1)
        objective += W @ cp.maximum(level * (y - q), (level - 1) * (y - q))
        objective += ALPHA * cp.sum_squares(cp.vec(Q, order="C"))
    optimum = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    model = fixed(solver=solver, lower_bound=floor).fit(X, y, sample_weight=W)
    assert model.certificate_.objective == pytest.approx(optimum, rel=1e-5)
    assert_allclose(model.predict(X)[:, -1], q.value, atol=0.03)
    assert_ordered(model.predict(GRID), floor)


def test_crossing():
    rng = np.random.default_rng(0)
    x, levels = rng.uniform(0, 10, (1000, 1)), np.arange(1, 10) / 10
    y = 10 + x[:, 0] * np.sin(x[:, 0]) + rng.lognormal(size=1000)
    model = SoSQuantileRegressor(levels, kernel=RBF(3.0), alpha=1e-3, n_components=10, cv=2).fit(
        x, y
    )
    assert_ordered(model.predict(GRID))
    grid = np.linspace(0, 10, 200)[:, None]
    errors = np.abs(model.predict(grid) - (10 + grid * np.sin(grid) + lognorm(1).ppf(levels)))
    assert errors.mean() < 0.2


@pytest.mark.parametrize("solver", ["newton", "scs"])
def test_ordered_after_a_cut_short_solve(solver):
    with pytest.warns(ConvergenceWarning):
        model = fixed(solver=solver, max_iter=5, lower_bound=0.3).fit(X, Y)
    assert_ordered(model.predict(GRID), 0.3)
    assert_ordered(model.predict_interval(GRID), 0.3)


@pytest.fixture(scope="module")
def model():
    return SoSQuantileRegressor(kernel=RBF(0.7), n_components=5).fit(*rain(400, 0))


@pytest.mark.parametrize("coverage", [None, 0.97])
def test_interval_covers_rain(model, coverage):
    x, y = rain(20_000, 1)
    lower, upper = model.predict_interval(x, coverage).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(coverage or 0.9, abs=0.05)
    assert_ordered(model.predict_interval(GRID, coverage))


def test_interval_covers_any_share_on_average():
    shares, covered = (0.3, 0.7, 0.95), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=(5_300, 1))
        y = rng.gamma(3, 1 + x[:, 0])
        model = fixed(kernel=RBF(0.7), n_components=4).fit(x[:300], y[:300])
        ends = [model.predict_interval(x[300:], share).T for share in shares]
        covered.append([np.mean((low <= y[300:]) & (y[300:] <= high)) for low, high in ends])
    assert_allclose(np.mean(covered, axis=0), shares, atol=0.03)


@pytest.mark.parametrize("floor", [0.0, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_interval_covers_targets_on_the_floor(seed, floor):
    x, y = rain(150, seed)
    model = SoSQuantileRegressor(kernel=RBF(0.7), alpha=0.01, n_components=4, lower_bound=floor)
    x_new, y_new = rain(5_000, 9)
    lower, upper = model.fit(x, y + floor).predict_interval(x_new).T
    assert np.mean(lower[y_new == 0] == floor) > 0.85
    assert np.mean((lower <= y_new + floor) & (y_new + floor <= upper)) > 0.83


def test_intervals_are_nested(model):
    ends = np.stack([model.predict_interval(GRID, share) for share in (0.6, 0.8, 0.99)], axis=-1)
    assert_ordered(np.hstack([ends[:, 0, ::-1], ends[:, 1]]))


def test_functions_and_score(model):
    x, y = rain(50, 2)
    quantiles = model.predict(x)
    assert_allclose(np.column_stack([f(x) for f in model.functions_]), quantiles)
    losses = [
        mean_pinball_loss(y, column, alpha=level)
        for level, column in zip(model.quantiles, quantiles.T, strict=True)
    ]
    assert model.score(x, y) == pytest.approx(-np.mean(losses))


def test_pickling(model):
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict(GRID), model.predict(GRID))
    assert_array_equal(copy.predict_interval(GRID), model.predict_interval(GRID))


def test_units_of_y():
    def predictions(unit):
        model = fixed(alpha="auto", n_components=4, cv=2).fit(X, Y * unit)
        return np.hstack([model.predict(X), model.predict_interval(X)]) / unit

    plain = predictions(1.0)
    for unit in (1e-9, 1e9):
        assert_allclose(predictions(unit), plain, atol=0.02)


@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize("n_rows", [1, 4])
def test_constant_targets(value, n_rows):
    model = SoSQuantileRegressor().fit(X[:n_rows], np.full(n_rows, value))
    assert_allclose(model.predict(X[:n_rows]), value, rtol=0.02)
    with pytest.warns(UserWarning, match="at least 9 held-out rows"):
        assert_ordered(model.predict_interval(GRID))


@pytest.mark.parametrize("outlier", [1e3, 1e12])
def test_gross_outlier(outlier):
    x = np.linspace(0, 1, 100)[:, None]
    truth = 2 + np.sin(6 * x[:, 0])
    y = truth + np.random.default_rng(3).normal(0, 0.1, len(x))
    y[40] = outlier
    model = SoSQuantileRegressor((0.25, 0.5), n_components=8).fit(x, y)
    assert np.abs(model.predict(x)[:, 1] - truth).mean() < 0.08


@pytest.mark.parametrize(
    "levels", [(0, 0.5), (0.5, 1), (0.6, 0.4), (0.5, 0.5), (), (np.nan,), "median", [[0.5]], None]
)
def test_bad_levels(levels):
    with pytest.raises(ValueError, match="quantiles"):
        SoSQuantileRegressor(levels).fit(X, Y)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "most"])
def test_bad_coverage(model, coverage):
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, coverage)


def test_one_level_needs_a_coverage():
    model = SoSQuantileRegressor(0.5, kernel=KERNEL, alpha=ALPHA)
    with pytest.raises(NotFittedError):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="coverage"):
        model.fit(X, Y).predict_interval(X)
    assert_ordered(model.predict_interval(GRID, 0.8))


@parametrize_with_checks(
    [SoSQuantileRegressor((0.25, 0.75), kernel=RBF(8.0), alpha=0.1, n_components=16)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("penalty", ["trace", "frobenius"])
def test_many_levels_reach_the_optimum_of_a_conic_solver(penalty):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(40, 1))
    y, levels = X[:, 0] * rng.exponential(size=40) - 0.05, np.arange(1, 12) / 12
    options = {"kernel": RBF(0.5), "alpha": 0.1, "n_components": 3, "penalty": penalty, "cv": 2}
    ours, theirs = (
        SoSQuantileRegressor(levels, solver=solver, **options).fit(X, y).certificate_
        for solver in ("auto", "clarabel")
    )
    assert ours.converged
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-5)
