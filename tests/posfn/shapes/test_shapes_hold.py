"""Every shape holds on dense sweeps, far from the data, and after a solve that was cut short."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSQuantileRegressor, SoSRegressor

LOSSES = ("squared", "poisson", "huber", "absolute", "binomial")


def wavy(seed, n_columns, n_rows=70):
    """Return columns of odd units, and proportions that have none of the shapes."""
    rng = np.random.default_rng(seed)
    unit = rng.uniform(size=(n_rows, n_columns))
    y = 0.5 + 0.4 * np.sin(unit @ rng.normal(0, 4, n_columns)) + 0.2 * rng.normal(size=n_rows)
    X = unit ** rng.choice([1, 4], n_columns) * 10.0 ** rng.integers(-6, 7, n_columns)
    return X, np.clip(y, 0, 1)


def sweeps(model, X, column, reach=(-10, 11), count=211):
    """Return predictions along a column, for random rows inside and far outside the data."""
    rng, low, span = np.random.default_rng(0), X.min(axis=0), np.ptp(X, axis=0)
    rows = (
        low + span * np.r_[rng.uniform(size=(4, X.shape[1])), rng.uniform(-10, 11, (3, X.shape[1]))]
    )
    grid = np.repeat(rows[:, None], count, axis=1)
    grid[:, :, column] = low[column] + span[column] * np.linspace(*reach, count)
    return model.predict(grid.reshape(-1, X.shape[1])).reshape(len(rows), count, -1)


def assert_shapes(model, X, top=np.inf):
    trends = model.monotonic_cst or [0] * X.shape[1]
    curvatures = getattr(model, "curvature_cst", None) or [0] * X.shape[1]
    for column, (trend, curvature) in enumerate(zip(trends, curvatures, strict=True)):
        concave = (0 if trend >= 0 else -10, 1 if trend <= 0 else 11)
        for reach in ((-10, 11), (-0.5, 1.5), (0, 1), concave):
            f = sweeps(model, X, column, reach)
            slack = 1e-12 * np.abs(f).max()
            assert model.lower_bound <= f.min()
            assert f.max() <= top
            assert np.all(np.diff(f, axis=2) >= 0)
            assert np.all(trend * np.diff(f, axis=1) >= -slack)
            if curvature > 0 or reach in (concave, (0, 1)):
                assert np.all(curvature * np.diff(f, 2, axis=1) >= -slack)


@pytest.mark.parametrize("seed", range(15))
def test_monotone_and_bounded_under_every_loss(seed):
    X, y = wavy(seed, 1 + seed % 3)
    signs = np.random.default_rng(seed).choice([-1, 0, 1, 1], X.shape[1]).tolist()
    top = 0.8 if seed % 2 or not any(signs) else None
    model = SoSRegressor(loss=LOSSES[seed % 5], monotonic_cst=signs, upper_bound=top)
    model.set_params(lower_bound=0.1 * (seed % 4 == 0)).fit(X, y)
    assert_shapes(model, X, top or (1.0 if model.loss == "binomial" else np.inf))


def test_an_upper_bound_in_single_precision_holds():
    x, top = np.linspace(0, 1, 40)[:, None], np.float32(2.3)
    single, double = (
        SoSRegressor(lower_bound=0.3, upper_bound=bound, monotonic_cst=[1])
        .fit(x, 1 + 3 * x[:, 0])
        .predict(2 * x)
        for bound in (top, float(top))
    )
    assert float(top) - 1e-4 < single.max() <= float(top)
    assert_allclose(single, double, rtol=0, atol=1e-10)


@pytest.mark.parametrize("trend", [-1, 0, 1])
@pytest.mark.parametrize("curvature", [-1, 1])
@pytest.mark.parametrize("n_columns", [1, 3])
def test_curvature_alone_or_monotone_too(n_columns, curvature, trend):
    X, y = wavy(10 + 3 * curvature + trend, n_columns)
    signs = {"monotonic_cst": [trend, 1, 0][:n_columns]}
    signs["curvature_cst"] = [curvature, 0, 0][:n_columns]
    assert_shapes(SoSRegressor(alpha=1e-4, **signs).fit(X, y), X)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_every_quantile_has_the_shape(n_columns):
    X, y = wavy(0, n_columns)
    signs = [-1, 0, 1][:n_columns]
    model = SoSQuantileRegressor(monotonic_cst=signs, upper_bound=0.9, alpha=1e-2).fit(X, y)
    assert_shapes(model, X, 0.9)
    assert model.predict_interval(X).max() <= 0.9


@pytest.mark.parametrize(("solver", "max_iter"), [("auto", 1), ("scs", 10), ("clarabel", 2)])
@pytest.mark.parametrize("shape", [{"upper_bound": 0.7}, {"curvature_cst": [1, 0]}])
def test_a_solve_that_was_cut_short_has_the_shape(shape, solver, max_iter):
    X, y = wavy(1, 2)
    model = SoSRegressor(alpha=1e-3, monotonic_cst=[1, -1], solver=solver, max_iter=max_iter)
    with pytest.warns(ConvergenceWarning):
        model.set_params(**shape).fit(X, y)
    assert_shapes(model, X, shape.get("upper_bound", np.inf))


@pytest.mark.parametrize("kernel", [RBF(0.3), "matern"])
def test_a_users_kernel_cannot_move_a_shaped_column(kernel):
    X = np.random.default_rng(0).uniform(size=(80, 2))
    y = 2 + np.sin(7 * X[:, 0]) + np.sin(6 * X[:, 1])
    model = SoSRegressor(kernel, monotonic_cst=[-1, 0]).fit(X, y)
    assert_shapes(model, X)
    assert (
        np.corrcoef(sweeps(model, X, 1, (0, 1), 50)[0, :, 0], np.sin(np.linspace(0, 6)))[0, 1] > 0.9
    )


def test_the_kernel_of_a_free_fit_takes_a_shape():
    X, y = wavy(3, 2)
    kernel = SoSRegressor().fit(X, y).kernel_
    assert_shapes(SoSRegressor(kernel, monotonic_cst=[1, 0]).fit(X, y), X)


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"monotonic_cst": [1]}, lambda x: 1 + np.tanh(8 * x - 4)),
        ({"curvature_cst": [1]}, lambda x: (2 * x - 0.7) ** 2),
        ({"curvature_cst": [1], "monotonic_cst": [-1]}, lambda x: 2 - x),
        ({"curvature_cst": [-1]}, lambda x: np.sin(3 * x)),
        ({"curvature_cst": [-1], "monotonic_cst": [1]}, lambda x: x / (0.2 + x)),
        ({"upper_bound": 1.0}, lambda x: np.sin(4 * x) ** 2),
    ],
)
def test_a_curve_that_has_the_shape_is_recovered(options, truth):
    x, between = np.linspace(0, 1, 80), np.linspace(0.01, 0.99, 33)
    model = SoSRegressor(**options).fit(x[:, None], truth(x))
    assert_allclose(model.predict(between[:, None]), truth(between), atol=1e-2)


def test_a_rising_median_may_have_a_narrowing_band():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=400)
    y = 5 + 5 * x + (1.1 - x) * rng.normal(size=400)
    model = SoSQuantileRegressor((0.1, 0.5, 0.9), monotonic_cst=[1]).fit(x[:, None], y)
    widths = np.ptp(model.predict([[0.1], [0.9]]), axis=1)
    assert_allclose(widths, 2 * 1.2816 * np.array([1.0, 0.2]), rtol=0.35)


def test_monotone_columns_interact_with_each_other_and_with_labels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.uniform(size=900), "b": rng.uniform(size=900)})
    X["kind"] = rng.choice(["flat", "steep"], 900)
    f = 1 + np.maximum(X["a"], X["b"]) + 2 * (X["kind"] == "steep") * X["a"] ** 2
    model = SoSRegressor(monotonic_cst={"a": 1, "b": 1})
    model.fit(X[:600], f[:600] + 0.1 * rng.normal(size=600))
    # The best additive fit errs by 0.3.
    assert np.std(model.predict(X[600:]) - f[600:]) < 0.06


@pytest.mark.parametrize("curvature", [0, -1, 1])
def test_the_gradient_matches_differences(curvature):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(200, 3))
    y = 1 + X[:, 0] * (X[:, 1] > 0.5) + (X[:, 2] - 0.3) ** 2 * curvature + X[:, 1] * X[:, 2]
    model = SoSRegressor(monotonic_cst=[1, 1, 0], curvature_cst=[0, 0, curvature]).fit(X, y)
    points, steps = rng.uniform(-0.3, 1.3, (20, 3)), 1e-6 * np.eye(3)
    slopes = [(model.predict(points + h) - model.predict(points - h)) / 2e-6 for h in steps]
    assert_allclose(model.function_.gradient(points), np.transpose(slopes), rtol=1e-4, atol=1e-5)


def test_a_table_with_gaps_dates_and_labels_in_any_order():
    rng = np.random.default_rng(0)
    days, size = rng.integers(0, 900, 150), rng.lognormal(size=150)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "size": size})
    X["town"], X.loc[::9, "size"] = rng.choice(["a", "b", "c"], 150), np.nan
    y = days / 300 + np.log1p(size) + (X["town"] == "b") + 0.2 * rng.exponential(size=150)
    model = SoSRegressor(monotonic_cst={"day": 1, "size": 1}, curvature_cst={"size": -1}).fit(X, y)
    assert model.score(X, y) > 0.9
    order = rng.permutation(150)
    for options in ({}, {"kernel": model.kernel_, "alpha": model.alpha_}):
        again = SoSRegressor(**model.get_params(deep=False) | options).fit(X.iloc[order], y[order])
        assert_allclose(
            again.predict(X, return_std=True), model.predict(X, return_std=True), rtol=1e-3
        )
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(X, return_std=True),
        model.predict(X, return_std=True),
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("level", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (12, 1), (12, 2)])
def test_a_constant_is_fitted(shape, level, loss):
    X = np.random.default_rng(0).uniform(size=shape)
    model = SoSRegressor(loss=loss, monotonic_cst={0: 1}).fit(X, np.full(len(X), level))
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, level, atol=2e-3)
    assert np.isfinite(std).all()


@pytest.mark.parametrize("loss", ["huber", "absolute"])
@pytest.mark.parametrize("n_columns", [1, 2])
def test_a_robust_fit_ignores_gross_outliers(n_columns, loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(150, n_columns))
    f = 1 + X.sum(axis=1) ** 2
    y = np.where(np.arange(150) % 25 == 0, 1e9, f + 0.05 * rng.normal(size=150))
    model = SoSRegressor(loss=loss, monotonic_cst={0: 1}).fit(X, y)
    assert np.sqrt(np.mean((model.predict(X) - f) ** 2)) < 0.06


@pytest.mark.parametrize(("trials", "error"), [(20, 0.1), (1_000, 0.04)])
def test_a_few_doses_are_followed_as_closely_as_their_trials_allow(trials, error):
    dose, share = np.c_[[0.0, 5, 10, 20, 40, 80]], np.array([0.05, 0.1, 0.45, 0.7, 0.95, 0.97])
    model = SoSRegressor(loss="binomial", monotonic_cst=[1]).fit(dose, share, sample_weight=trials)
    assert_allclose(model.predict(dose), share, atol=error)


def test_curvature_over_many_decades():
    dose, y = np.c_[[0, *np.logspace(-3, 3, 7)]], np.linspace(10, 1, 8)
    model = SoSRegressor(curvature_cst=[1], monotonic_cst=[-1])
    assert_allclose(model.fit(np.repeat(dose, 5, 0), np.repeat(y, 5)).predict(dose), y, atol=0.1)


def test_outcomes_of_a_logistic_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000, 3))
    chances = expit(X @ [1.2, 0.7, -0.5])
    model = SoSRegressor(loss="binomial", monotonic_cst=[1, 1, -1])
    model.fit(X[:1_000], rng.binomial(1, chances[:1_000]))
    assert np.sqrt(np.mean((model.predict(X) - chances) ** 2)) < 0.05
