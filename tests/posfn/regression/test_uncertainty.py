"""Standard errors, intervals and summaries, against simulations and closed forms."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSQuantileRegressor, SoSRegressor


def mean_of(X):
    return 1.5 + np.tanh(5 * X[:, 0] - 2.5) + X[:, -1] ** 2


@pytest.mark.parametrize(
    ("n_columns", "options"),
    [
        (1, {"kernel": RBF(0.3), "alpha": 1e-2}),
        (1, {"monotonic_cst": [1], "alpha": 1e-3}),
        (2, {}),
        (2, {"monotonic_cst": [1, 0]}),
    ],
)
def test_standard_errors_are_the_size_of_the_errors(n_columns, options):
    scores = []
    for seed in range(8 if options else 4):
        rng = np.random.default_rng(seed)
        X, new = rng.uniform(size=(2, 150, n_columns))
        model = SoSRegressor(**options).fit(X, mean_of(X) + 0.4 * rng.normal(size=150))
        mean, std = model.predict(new, return_std=True)
        scores.append((mean - mean_of(new)) / std)
    assert 0.7 < np.std(scores) < 1.25


def test_a_proportions_standard_error_is_binomial_and_falls_with_trials():
    dose, share = np.array([[0.0], [1.0]]), np.array([0.2, 0.6])
    for trials in (100, 10_000):
        model = SoSRegressor(loss="binomial", alpha=1e-3).fit(dose, share, sample_weight=trials)
        expected = np.sqrt(share * (1 - share) / trials)
        assert_allclose(model.predict(dose, return_std=True)[1], expected, rtol=0.05)


def test_standard_errors_follow_the_units_the_noise_and_the_distance():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(400, 1))
    y = 5 + np.sin(9 * x[:, 0]) + np.where(x[:, 0] < 0.5, 0.05, 0.5) * rng.normal(size=400)
    model, points = SoSRegressor(RBF(0.15), alpha=0.01), [[0.2], [0.8], [2.0]]
    quiet, noisy, far = std = model.fit(x, y).predict(points, return_std=True)[1]
    assert 2 * quiet < noisy < far / 3
    scaled = model.fit(x, 1e-20 * y).predict(points, return_std=True)[1]
    assert_allclose(scaled, 1e-20 * std, rtol=1e-2)


@pytest.mark.parametrize(
    "model", [SoSRegressor(), SoSRegressor(monotonic_cst=[1, 0]), SoSQuantileRegressor((0.5,))]
)
def test_intervals_follow_noise_that_the_mean_does_not_show(model):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5_000, 2))
    y = 6 + 2 * X[:, 0] + (0.1 + X[:, 1]) * rng.normal(size=5_000)
    low, high = model.fit(X[:700], y[:700]).predict_interval(X[700:], 0.8).T
    is_covered, is_quiet = (low <= y[700:]) & (y[700:] <= high), X[700:, 1] < 0.5
    # One width for all would cover 97% and 63%.
    assert_allclose([is_covered[is_quiet].mean(), is_covered[~is_quiet].mean()], 0.8, atol=0.06)


def test_an_interval_has_equal_tails_and_keeps_the_floor_that_the_targets_keep():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(600, 1))
    model = SoSRegressor(RBF(2.0), alpha=0.1).fit(x, (1 + x[:, 0]) * rng.exponential(size=600))
    assert_allclose(model.predict_interval([[0.5]], 0.8)[0], -1.5 * np.log([0.9, 0.1]), rtol=0.3)
    assert model.predict_interval(x, 0.99).min() >= 0
    assert model.fit(x, 0.1 + rng.normal(size=600)).predict_interval([[0.5]])[0, 0] < -1


def test_held_out_groups_widen_the_interval():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 6)
    X = rng.uniform(size=(40, 2))[groups]
    y = 9 + X[:, 0] + rng.normal(size=40)[groups] + 0.05 * rng.normal(size=240)
    for model in (SoSRegressor(), SoSRegressor(monotonic_cst=[1, 0])):
        widths = np.ptp(model.fit(X, y, groups=groups).predict_interval(X + 0.05), axis=1)
        assert 2.2 < np.median(widths) < 6  # it is 3.3 for a new group


def test_bad_coverage_and_too_few_rows():
    x = np.linspace(0, 1, 20)[:, None]
    model = SoSRegressor(RBF(1.0), alpha=0.1).fit(x, np.arange(20) % 3)
    for coverage in (0, 1, 90, "high"):
        with pytest.raises(ValueError, match="coverage must be"):
            model.predict_interval(x, coverage)
    with pytest.warns(UserWarning, match="needs at least 99 held-out rows; the fit had 20"):
        model.predict_interval(x, 0.99)


def test_the_summary_names_kinds_shapes_importance_and_the_certificate():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"$dose$": np.linspace(2, 4, 300), "site": rng.choice(["a", "b"], 300)})
    X["hour"] = rng.uniform(0, 24, 300)
    y = 3 * X["$dose$"] + 2 * (X["site"] == "b")  # variances of 3 and 1
    signs = {"monotonic_cst": {"$dose$": 1}, "curvature_cst": {"$dose$": -1}}
    summary = SoSRegressor(periodic_features={"hour": 24}, **signs).fit(X, y).summary()
    assert repr(summary) == summary
    rows = [
        [cell.strip() for cell in line.split("  ") if cell] for line in summary.split("\n")[4:7]
    ]
    assert [row[:3] for row in rows] == [
        ["$dose$", "numeric", "rising, concave from 2 up"],
        ["site", "categorical, 2 labels", "free"],
        ["hour", "periodic, period 24", "free"],
    ]
    assert_allclose([float(row[3][:-1]) for row in rows], [75, 25, 0], atol=4)
    assert "Certificate: converged" in summary
    assert "duality gap" in summary


def test_a_model_of_the_first_release_has_a_summary_but_no_errors():
    path = (
        Path(__file__).parents[2] / "release" / "format_1" / "pickles" / "SoSRegressor-fixed.pickle"
    )
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        model = pickle.loads(path.read_bytes())
    assert "Certificate: converged" in model.summary()
    X = model.function_.landmarks
    for ask in (lambda: model.predict(X, return_std=True), lambda: model.predict_interval(X)):
        with pytest.raises(ValueError, match="Fit it again"):
            ask()


@pytest.mark.parametrize(
    ("options", "n_columns"), [({}, 1), ({"monotonic_cst": [1]}, 1), ({"upper_bound": 99}, 2)]
)
def test_intervals_cover_where_the_fit_is_level(options, n_columns):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (3_000, n_columns)).astype(float)
    y = 5 + 2 * X[:, 0] + rng.normal(size=3_000)
    low, high = SoSRegressor(**options).fit(X[:300], y[:300]).predict_interval(X[300:]).T
    assert np.mean((low <= y[300:]) & (y[300:] <= high)) == pytest.approx(0.9, abs=0.05)


def test_a_few_doses_out_of_order_keep_a_useful_band():
    dose, share = np.c_[0.0:501:100], np.array([0.01, 0.2, 0.42, 0.59, 0.4, 0.55])
    model = SoSRegressor(loss="binomial", monotonic_cst=[1]).fit(dose, share, sample_weight=150)
    std = model.predict(np.c_[100.0:500:25], return_std=True)[1]
    assert 0.02 < std.min() < std.max() < 0.12  # one dose alone has 0.04
