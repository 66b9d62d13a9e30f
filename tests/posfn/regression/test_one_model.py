"""Only `kernel` and `cone` choose the model, and it serves smooth data and wide tables too."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posfn import SoSQuantileRegressor, SoSRegressor

RNG = np.random.default_rng(0)
UNITS = np.array([1e-3, 1, 50, 1e4, 1, 1])
X, NEW = RNG.lognormal(size=(400, 6)) * UNITS, RNG.lognormal(size=(2_000, 6)) * UNITS


def truth(X):
    Z = np.log(X / UNITS)
    return 20 + 4 * np.tanh(Z[:, 0]) + 2 * Z[:, 1] + np.tanh(Z[:, 2]) * Z[:, 3]


Y, NEW_Y = truth(X) + RNG.normal(size=400), truth(NEW) + RNG.normal(size=2_000)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@cache
def default():
    return SoSRegressor().fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [{"alpha": "tuned"}, {"n_components": 32}, {"n_components": None}, {"fit_intercept": False}],
    ids=str,
)
def test_other_arguments_keep_the_model(options):
    options = {"alpha": default().alpha_} if "alpha" in options else options
    model = SoSRegressor(**options).fit(X, Y)
    assert model.kernel_ == default().kernel_
    assert rmse(model.predict(NEW), NEW_Y) < 1.03 * rmse(default().predict(NEW), NEW_Y)


def test_a_stray_gap_keeps_the_model():
    gapped = X.copy()
    gapped[0, 4] = np.nan
    model = SoSRegressor(alpha=default().alpha_).fit(gapped, Y)
    assert rmse(model.predict(NEW), NEW_Y) < 1.03 * rmse(default().predict(NEW), NEW_Y)


@pytest.mark.parametrize("estimator", [SoSRegressor, SoSQuantileRegressor])
def test_few_rows_keep_the_model(estimator):
    assert "TableKernel" in str(estimator().fit(X[:8], Y[:8]).kernel_)


def test_many_columns_keep_the_model():
    rng = np.random.default_rng(0)
    wide, slopes = rng.normal(size=(1_200, 320)), rng.normal(0, 0.1, 320)
    model = SoSRegressor().fit(wide[:900], 20 + wide[:900] @ slopes + rng.normal(0, 0.3, 900))
    assert "TableKernel" in str(model.kernel_)
    # Least squares errs by 0.3 sqrt(320 / 580) = 0.22, and a constant by 1.8.
    assert rmse(model.predict(wide[900:]), 20 + wide[900:] @ slopes) < 0.3


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
@pytest.mark.parametrize("columns", [[0], [0, 1, 2]])
def test_a_total_and_a_shape_both_hold(columns, loss):
    model = SoSRegressor(loss=loss, monotonic_cst={0: -1}, match_total=True)
    assert model.fit(X[:150, columns], Y[:150]).predict(X[:150, columns]).sum() == pytest.approx(
        Y[:150].sum(), rel=1e-6
    )
    assert model.function_.gradient(NEW[:200, columns])[:, 0].max() <= 1e-6


def test_smooth_data_with_little_noise_are_fitted_as_by_a_stationary_kernel():
    grid, errors = np.linspace(0.02, 0.98, 200)[:, None], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=(100, 1))
        model = SoSRegressor().fit(x, 2 + np.sin(6 * x[:, 0]) + rng.normal(0, 0.02, 100))
        errors.append(rmse(model.predict(grid), 2 + np.sin(6 * grid[:, 0])))
    assert np.mean(errors) < 0.02 * np.sqrt(12 / 100)  # the error of twelve parameters


def test_a_hinge_of_a_sum_is_followed_to_its_corner():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1_300, 3))
    balance = np.maximum(500 + points @ [400, -200, 50], 0)
    noisy = np.maximum(500 + points[:300] @ [400, -200, 50] + rng.normal(0, 10, 300), 0)
    assert rmse(SoSRegressor().fit(points[:300], noisy).predict(points[300:]), balance[300:]) < 20


def test_link_and_interactions_need_the_latent_model():
    for options in ({"link": "log"}, {"interactions": False}):
        with pytest.raises(ValueError, match="needs kernel='auto'"):
            SoSRegressor("rbf", **options).fit(X, Y)


def test_the_units_of_y_change_nothing():
    scaled = SoSRegressor().fit(X[::-1], 1e-7 * Y[::-1])
    assert_allclose(1e7 * scaled.predict(NEW), default().predict(NEW), rtol=1e-3)
