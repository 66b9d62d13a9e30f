"""Series whose level shifts: launches, stops, lockdowns and unfinished periods."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from posfn import SoSQuantileRegressor, SoSRegressor

STEPS = np.arange(460)
DAYS = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=460)})
USUAL = 50 * (1 + 0.25 * np.sin(2 * np.pi * STEPS / 7))
FACTORS = {
    "launch": 1.0 * (STEPS >= 340),
    "rise": np.where(STEPS >= 340, 2.0, 1.0),
    "lockdown": np.where((STEPS >= 330) & (STEPS < 370), 0.1, 1.0),
}


def noisy(means):
    return means * np.random.default_rng(0).lognormal(0, 0.06, len(means))


@pytest.mark.parametrize("kind", FACTORS)
def test_a_forecast_goes_on_from_the_new_level(kind):
    y = noisy(means := USUAL * FACTORS[kind])
    model = SoSRegressor().fit(DAYS[:400], y[:400])
    assert_allclose(model.predict(DAYS[400:]), means[400:], rtol=0.08)
    low, high = model.predict_interval(DAYS[400:]).T
    assert np.mean((low <= y[400:]) & (y[400:] <= high)) > 0.75
    # The noise alone needs 0.2.
    assert np.mean((high - low) / means[400:]) < 0.35


def test_quantiles_follow_a_launch():
    y = noisy(means := USUAL * FACTORS["launch"])
    model = SoSQuantileRegressor([0.1, 0.5, 0.9]).fit(DAYS[:400], y[:400])
    assert_allclose(model.predict(DAYS[400:])[:, 1], means[400:], rtol=0.1)


def test_a_few_months_after_a_launch():
    X = pd.date_range("2015-01-01", periods=72, freq="MS").to_frame()
    y = np.r_[np.zeros(54), np.random.default_rng(1).poisson(50, 6)]
    assert_allclose(SoSRegressor().fit(X[:60], y).predict(X[60:]), 50, rtol=0.15)


def test_a_spike_at_the_end_is_no_shift():
    y = noisy(USUAL) * np.where(STEPS == 398, 3.0, 1.0)
    model = SoSRegressor().fit(DAYS[:400], y[:400])
    assert_allclose(model.predict(DAYS[400:]), USUAL[400:], rtol=0.1)


SHOP, MONTH = np.divmod(np.arange(8 * 60), 60)
PANEL = pd.DataFrame(
    {"date": pd.date_range("2018-01-01", periods=60, freq="MS")[MONTH], "shop": SHOP.astype(str)}
)
PANEL["shop"] = "shop " + PANEL["shop"]
SHOP_MEANS = (60 + 20 * SHOP) * (1 + 0.2 * np.sin(MONTH * np.pi / 6))
IS_PAST = MONTH < 48
PANEL_FACTORS = {
    "launches": np.select([SHOP == 0, SHOP == 5], [36, 20]) <= MONTH,
    "unfinished month": np.where(MONTH == 47, 0.3, 1),
    "lockdown": np.where((MONTH >= 40) & (MONTH < 43), 0.05, 1),
}


def fitted_panel(kind):
    y = np.random.default_rng(0).poisson(SHOP_MEANS * PANEL_FACTORS[kind])
    return SoSRegressor().fit(PANEL[IS_PAST], y[IS_PAST])


@pytest.mark.parametrize("kind", PANEL_FACTORS)
def test_a_panel_goes_on_as_usual(kind):
    assert_allclose(fitted_panel(kind).predict(PANEL[~IS_PAST]), SHOP_MEANS[~IS_PAST], rtol=0.15)


def test_a_launch_is_stored_and_has_its_gradient():
    X = np.column_stack([1970 + MONTH, SHOP]).astype(float)
    y = np.random.default_rng(0).poisson((60 + 20 * SHOP) * PANEL_FACTORS["launches"])
    model = SoSRegressor(categorical_features=[1]).fit(X, y)
    points, step = np.array([[2000, 0], [2005.7, 0], [2005.7, 1], [1989.6, 5]]), np.array([1e-4, 0])
    assert model.predict(points)[0] < 1
    slopes = (model.predict(points + step) - model.predict(points - step)) / 2e-4
    assert_allclose(model.function_.gradient(points)[:, 0], slopes, rtol=1e-2, atol=0.05)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(points), model.predict(points))


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("factor", [0, 1.5])
def test_a_burst_of_three_days_at_the_end_is_no_shift(factor):
    y = np.random.default_rng(0).poisson(100 * np.where((STEPS >= 297) & (STEPS < 300), factor, 1))
    model = SoSRegressor().fit(DAYS[:300], y[:300])
    assert model.predict(DAYS[310:340]).mean() == pytest.approx(100, rel=0.2)
    assert covered(model, DAYS[310:340], y[310:340]) > 0.75


@pytest.mark.parametrize(("n_days", "off"), [(470, 0), (560, 0), (560, 20), (700, 20)])
def test_a_season_with_sharp_edges_comes_again(n_days, off):
    X, day = pd.date_range("2021-01-01", periods=n_days + 365).to_frame(), np.arange(n_days + 365)
    means = np.where((day % 365 >= 150) & (day % 365 < 270), 50, off)
    model = SoSRegressor().fit(X[:n_days], np.random.default_rng(0).poisson(means)[:n_days])
    assert np.mean(np.abs(model.predict(X[n_days:]) - means[n_days:])) < 4


def test_intervals_allow_that_an_odd_last_month_stays():
    y = np.random.default_rng(0).poisson(SHOP_MEANS * np.where(MONTH >= 47, 0.6, 1))
    model = SoSRegressor().fit(PANEL[IS_PAST], y[IS_PAST])
    assert covered(model, PANEL[~IS_PAST], y[~IS_PAST]) > 0.6
