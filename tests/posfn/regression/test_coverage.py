"""Intervals and bands where a fit could fool itself: few rows, groups, new inputs and zeros."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDistributionRegressor, SoSMeanVariance, SoSQuantileRegressor, SoSRegressor

ESTIMATORS = [SoSRegressor, SoSQuantileRegressor, SoSMeanVariance, SoSDistributionRegressor]


def share(ends, values):
    return np.mean((ends[:, 0] <= values) & (values <= ends[:, 1]))


def interval(model, X):
    if isinstance(model, SoSMeanVariance):
        mean, std = model.predict(X, return_std=True)
        return mean[:, None] + np.outer(std, [-1.645, 1.645])
    return model.predict_interval(X)


@pytest.mark.parametrize("estimator", ESTIMATORS[:3])
def test_few_rows_for_each_column(estimator):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1_050, 20))
    y = 5 + 3 * X[:, 0] + 2 * np.sin(4 * X[:, 1]) + rng.normal(size=1_050)
    model = estimator().fit(X[:50], y[:50])
    assert 0.78 < share(interval(model, X[50:]), y[50:]) < 0.99
    if estimator is SoSRegressor:  # it does not interpolate the noise
        assert np.std(model.predict(X[:50]) - y[:50]) > 0.1


def test_many_labels_of_three_rows():
    rng, codes = np.random.default_rng(0), np.tile(np.arange(200), 8)
    X = pd.DataFrame({"label": [f"k{code}" for code in codes], "x": rng.uniform(size=1_600)})
    means = 10 + rng.normal(size=200)[codes] + 2 * X["x"].to_numpy()
    y = means + rng.normal(size=1_600)
    model = SoSRegressor().fit(X[:600], y[:600])
    assert share(model.predict_interval(X[600:]), y[600:]) == pytest.approx(0.9, abs=0.05)
    assert share(model.predict_band(X[600:]), means[600:]) == pytest.approx(0.9, abs=0.07)


def grouped(seed):
    """Thirty groups of twenty, then new groups of one. Two columns are constant in a group."""
    rng, groups = np.random.default_rng(seed), np.r_[np.repeat(np.arange(30), 20), 30:530]
    X = np.column_stack([rng.uniform(size=(530, 2))[groups], rng.uniform(size=1_100)])
    means = 10 + 2 * X[:, 0] + X[:, 2]
    return X, means + rng.normal(size=530)[groups] + rng.normal(size=1_100) / 2, means, groups


def test_a_column_that_is_constant_in_groups_is_not_taken_for_them():
    results = []
    for X, y, means, groups in map(grouped, range(3)):
        model = SoSRegressor().fit(X[:600], y[:600], groups=groups[:600])
        design = np.column_stack([X, np.ones(len(X))])
        lines = design[600:] @ np.linalg.lstsq(design[:600], y[:600])[0]
        errors = [np.mean((each - means[600:]) ** 2) for each in (model.predict(X[600:]), lines)]
        bands, ends = model.predict_band(X[600:]), model.predict_interval(X[600:])
        results.append([*errors, share(bands, means[600:]), share(ends, y[600:])])
    ours, least_squares, bands, intervals = np.mean(results, axis=0)
    assert ours < 2.5 * least_squares
    assert bands > 0.8
    assert 0.85 < intervals < 0.97


@pytest.mark.parametrize("options", [{}, {"kernel": RBF(1.0)}, {"monotonic_cst": [1]}])
def test_the_error_of_a_level_counts_groups(options):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    effects = rng.normal(size=40)
    X = rng.uniform(size=(1_000, 1))
    y = 10 + X[:, 0] + effects[groups] + rng.normal(size=1_000) / 10
    std = SoSRegressor(**options).fit(X, y, groups=groups).predict([[0.5]], return_std=True)[1]
    assert std[0] == pytest.approx(effects.std() / np.sqrt(40), rel=0.4)


def test_a_new_subject_grows_at_its_own_rate():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(340), 8)
    X = pd.DataFrame(
        {"age": np.tile(np.arange(8.0) ** 1.1, 340), "subject": pd.Categorical(subjects)}
    )
    y = 40 + X["age"].to_numpy() * rng.normal(10, 3, 340)[subjects] + rng.normal(size=len(X))
    model = SoSRegressor().fit(X[:320], y[:320], groups=subjects[:320])
    with pytest.warns(UserWarning, match="never saw"):
        assert 0.8 < share(model.predict_interval(X[320:]), y[320:]) < 0.98


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_new_gap_widens_the_interval_and_warns_once(estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(1_300, 2)), columns=["dose", "age"])
    y = (1 + X @ [10, 1] + 0.3 * rng.normal(size=1_300)).to_numpy()
    model = estimator().fit(X[:300], y[:300])
    with pytest.warns(UserWarning, match="'dose', which had none in fit") as caught:
        ends = interval(model, X[300:].assign(dose=np.nan))
    assert len(caught) == 1
    assert share(ends, y[300:]) > 0.84


@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {"x": 1}}])
def test_a_new_label_is_as_uncertain_as_labels_differ(options):
    rng = np.random.default_rng(0)
    codes, effects = np.r_[np.arange(400) % 20, 20:520], np.linspace(2, 20, 20)
    X = pd.DataFrame({"label": [f"k{code}" for code in codes], "x": rng.uniform(size=900)})
    y = np.append(effects, rng.uniform(2, 20, 500))[codes] + X["x"] + 0.3 * rng.normal(size=900)
    model = SoSRegressor(**options).fit(X[:400], y[:400])
    with pytest.warns(UserWarning, match="never saw"):
        ends, std = model.predict_interval(X[400:]), model.predict(X[400:], return_std=True)[1]
    assert share(ends, y[400:]) > 0.84
    assert_allclose(std, effects.std(), rtol=0.25)


def test_zeros_are_covered_at_every_level_of_the_mean():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(7_000, 3))
    means = np.exp(3 * X[:, 0] + X[:, 1] - 1.2)
    y = rng.gamma(rng.poisson(means**0.5), means**0.5)
    ends = SoSRegressor(loss="poisson").fit(X[:2_000], y[:2_000]).predict_interval(X[2_000:])
    for fifth in np.split(np.argsort(means[2_000:]), 5):
        assert 0.87 < share(ends[fifth], y[2_000:][fifth]) < 0.98
    assert_array_equal(ends[np.exp(-(means[2_000:] ** 0.5)) > 0.15, 0], 0)


@pytest.mark.parametrize("floor", [0.0, 3.5])
def test_a_quantile_inside_the_mass_at_the_floor_is_the_floor(floor):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(800, 2))
    y = floor + rng.lognormal(X[:, 0], 1.0) * (rng.random(800) > 0.25)
    quantiles = (
        SoSQuantileRegressor(lower_bound=floor).fit(X, y).predict(rng.uniform(size=(500, 2)))
    )
    assert_array_equal(quantiles[:, 0], floor)
    assert quantiles[:, 1].min() > floor


@pytest.mark.parametrize("seed", range(4))
def test_rare_amounts_make_no_spikes(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.uniform(size=(2_600, 3)), 100.0 * (rng.random(600) < 0.01)
    assert_array_equal(SoSQuantileRegressor().fit(X[:600], y).predict(X)[:, :2], 0)
    assert SoSRegressor().fit(X[:600], y).predict(X).max() < 3 * y.mean()


@pytest.mark.parametrize(
    ("truth", "options"),
    [
        (lambda X: 0.03 * np.exp(1.5 * X[:, 0]), {"loss": "poisson"}),
        (lambda X: 1 + 2.0 * (X[:, 0] > 0.5) + X[:, 1], {"monotonic_cst": {0: 1}}),
        (lambda X: 2 + np.sin(5 * X[:, 1]), {"monotonic_cst": {0: 1}}),
    ],
    ids=["rare counts", "a monotone step", "a monotone column with no effect"],
)
def test_bands_cover_the_mean(truth, options):
    shares = []
    for rng in map(np.random.default_rng, range(4)):
        means = truth(X := rng.uniform(size=(900, 3)))
        y = rng.poisson(means) if "loss" in options else rng.normal(means, 0.3)
        bands = SoSRegressor(**options).fit(X[:400], y[:400]).predict_band(X[400:])
        shares.append(share(bands, means[400:]))
    assert np.mean(shares) > 0.8


def test_a_band_holds_the_fit_and_stays_inside_the_bounds():
    rng = np.random.default_rng(0)
    X, far = rng.uniform(size=(150, 1)), np.linspace(-50, 50, 1_001)[:, None]
    model = SoSRegressor(lower_bound=2, upper_bound=3).fit(X, 2.0 + (rng.random(150) < X[:, 0]))
    narrow, wide = model.predict_band(far, 0.5), model.predict_band(far, coverage=0.99)
    ordered = [
        2 + 0 * far,
        wide[:, :1],
        narrow[:, :1],
        model.predict(far),
        narrow[:, 1:],
        wide[:, 1:],
        3 + 0 * far,
    ]
    assert np.diff(np.column_stack(ordered)).min() > -1e-12
    with pytest.raises(ValueError, match="coverage"):
        model.predict_band(far, 1.0)


@pytest.mark.parametrize("options", [{"monotonic_cst": [1, 0, 1]}, {"upper_bound": 40}])
def test_a_band_with_a_shape_counts_groups(options):
    shares = []
    for X, y, means, groups in map(grouped, range(3)):
        model = SoSRegressor(**options).fit(X[:600], y[:600], groups=groups[:600])
        shares.append(share(model.predict_band(X[600:]), means[600:]))
    assert np.mean(shares) > 0.8


def test_a_target_that_is_always_zero_has_no_width():
    X = np.random.default_rng(0).uniform(size=(50, 2))
    assert_array_equal(SoSRegressor().fit(X, np.zeros(50)).predict_interval(X), 0)
