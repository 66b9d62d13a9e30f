"""Forecasts: trends that go on, and doubt that grows with the distance."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from posfn import SoSDistributionRegressor, SoSMeanVariance, SoSQuantileRegressor, SoSRegressor

STEPS = np.arange(144)
MONTHS = pd.DataFrame({"date": pd.date_range("2010-01-01", periods=144, freq="MS")})
MEANS = 100 * np.exp(0.01 * STEPS + 0.2 * np.sin(2 * np.pi * STEPS / 12))
SALES = MEANS * np.random.default_rng(0).lognormal(0, 0.03, 144)


@cache
def fitted(estimator=SoSRegressor):
    return estimator().fit(MONTHS[:120], SALES[:120])


def share(ends, values):
    return np.mean((ends[:, 0] <= values) & (values <= ends[:, 1]))


@pytest.mark.parametrize(
    "times",
    [MONTHS, MONTHS["date"].dt.tz_localize("UTC").to_frame(), 2010 + STEPS[:, None] / 12],
    ids=["dates", "zoned", "decimal years"],
)
def test_growth_and_its_season_go_on(times):
    model = SoSRegressor().fit(times[:120], SALES[:120])
    assert_allclose(model.predict(times[120:]), MEANS[120:], rtol=0.1)
    assert share(model.predict_interval(times[120:]), SALES[120:]) > 0.75


@pytest.mark.parametrize("start", [1980, 0])
def test_a_year_or_a_count_of_periods_goes_on(start):
    X = start + np.arange(45.0)[:, None]
    means = 50 + 2 * np.arange(45)
    y = np.random.default_rng(0).normal(means, 1.0)
    assert_allclose(SoSRegressor().fit(X[:40], y[:40]).predict(X[40:]), means[40:], atol=2.5)


def test_no_trend_is_made_up():
    y = np.random.default_rng(0).normal(100, 5, 120)
    assert_allclose(SoSRegressor().fit(MONTHS[:120], y).predict(MONTHS[120:]), 100, atol=3)


@pytest.mark.parametrize("is_walk", [False, True])
def test_intervals_cover_the_next_ninety_days(is_walk):
    X, days, shares = pd.date_range("2020-01-01", periods=820).to_frame(), np.arange(820), []
    for rng in map(np.random.default_rng, range(5 if is_walk else 1)):
        trend = 0.7 * np.cumsum(rng.normal(size=820)) if is_walk else days / 20
        y = rng.normal(100 + 10 * np.sin(2 * np.pi * days / 365.25) + trend, 2)
        ends = SoSRegressor().fit(X[:730], y[:730]).predict_interval(X[730:])
        shares.append(share(ends, y[730:]))
        if is_walk:  # whose variance grows from about 5 to 49
            assert 2 < np.ptp(ends[-1]) / np.ptp(ends[0]) < 5
    assert np.mean(shares) > (0.7 if is_walk else 0.8)  # one walk's errors hang together


def test_each_label_of_a_panel_has_its_own_slope():
    rng = np.random.default_rng(0)
    shops, years = np.divmod(np.arange(12 * 24), 24)
    X = pd.DataFrame({"shop": [f"shop {k}" for k in shops], "year": 2000 + years})
    means = rng.uniform(80, 120, 12)[shops] + np.linspace(-2, 3, 12)[shops] * years
    model = SoSRegressor().fit(X[years < 20], rng.normal(means, 1.5)[years < 20])
    assert np.std(model.predict(X[years == 23]) - means[years == 23]) < 2  # level lines miss by 6


@pytest.mark.parametrize(
    "estimator", [SoSRegressor, SoSQuantileRegressor, SoSMeanVariance, SoSDistributionRegressor]
)
def test_a_forecast_stays_finite_however_far_it_goes(estimator):
    far = pd.DataFrame({"date": np.array(["0001", "1900", "2030", "2200", "9999"], "M8[s]")})
    model = fitted(estimator)
    if estimator is SoSMeanVariance:
        answers = np.column_stack(model.predict(far, return_std=True))
    else:
        answers = np.column_stack([model.predict(far), model.predict_interval(far)])
        assert answers.min() >= 0
    assert np.isfinite(answers).all()
    if estimator is SoSRegressor:
        assert model.predict(far).max() < 10 * SALES.max()


def test_quantiles_move_apart_with_the_distance():
    later = pd.DataFrame({"date": pd.to_datetime(["2020-01-01", "2025-01-01", "2035-01-01"])})
    low, middle, high = fitted(SoSQuantileRegressor).predict(later).T
    assert np.all(np.diff((high - low) / middle) > 0.05)


def test_gaps_order_and_repeats_among_the_dates():
    rng = np.random.default_rng(1)
    rows = np.r_[rng.choice(np.r_[:40, 60:118], 150), 119]
    y = MEANS[rows] * rng.lognormal(0, 0.03, len(rows))
    forecast = SoSRegressor().fit(MONTHS.iloc[rows], y).predict(MONTHS[120:])
    assert_allclose(forecast, MEANS[120:], rtol=0.12)
    assert_allclose(
        SoSRegressor().fit(MONTHS.iloc[rows[::-1]], y[::-1]).predict(MONTHS[120:]), forecast
    )


def test_the_gradient_holds_on_both_sides_of_the_data():
    dates = pd.DataFrame(
        {"date": pd.to_datetime(["2005-03-09", "2015-06-20", "2020-02-10", "2031-09-01"])}
    )
    model, hour = pickle.loads(pickle.dumps(fitted())), pd.Timedelta(hours=1)
    slopes = 12 * (model.predict(dates + hour) - model.predict(dates - hour))
    assert_allclose(model.function_.gradient(dates)[:, 0], slopes, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {0: 1}}, {"kernel": "rbf"}])
def test_errors_grow_beyond_the_data_in_any_column(options):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 2))
    model = SoSRegressor(**options).fit(X, 10 + X @ [10, 1] + 0.3 * rng.normal(size=300))
    beyond = np.column_stack([[1.05, 1.2, 1.5, 3.0], np.full(4, 0.5)])
    mean, std = model.predict(beyond, return_std=True)
    assert np.all(np.abs(mean - 10 - beyond @ [10, 1]) < 3 * std)
    assert np.all(np.diff(std) > 0)
    assert np.all(np.diff(np.ptp(model.predict_interval(beyond), axis=1)) > 0)


@pytest.mark.parametrize("options", [{"monotonic_cst": {"price": -1}}, {"upper_bound": 1e4}])
def test_a_trend_goes_on_beside_a_shape(options):
    X = MONTHS.assign(price=np.random.default_rng(1).uniform(1, 2, 144))
    model = SoSRegressor(**options).fit(X[:120], (SALES / X["price"] ** 0.5)[:120])
    assert_allclose(model.predict(X[120:]), (MEANS / X["price"] ** 0.5)[120:], rtol=0.15)


@pytest.mark.parametrize(
    "model",
    [SoSQuantileRegressor([0.5]), SoSRegressor(loss="huber"), SoSRegressor(upper_bound=1e3)],
    ids=str,
)
def test_a_falling_series_does_not_rebound(model):
    y = 300 - 2 * STEPS + 2 * np.random.default_rng(0).normal(size=144)
    model.fit(MONTHS[:96], y[:96])
    assert_allclose(model.predict(MONTHS[96:120]).ravel(), y[96:120], atol=25)
    assert np.all(np.diff(model.predict(MONTHS[96::12]).ravel()) < 0)
    assert share(model.predict_interval(MONTHS[96:120], 0.9), y[96:120]) > 0.75


def test_an_interval_far_from_the_data_reaches_down_to_the_floor():
    y = 300 - 2 * STEPS[:96] + 2 * np.random.default_rng(0).normal(size=96)
    far = pd.DataFrame({"date": pd.to_datetime(["2030-01-01", "2100-01-01"])})
    low, high = SoSRegressor().fit(MONTHS[:96], y).predict_interval(far).T
    assert_array_equal(low, 0)
    assert high.max() < 30 * y.max()


def test_a_stray_date_is_named():
    X = MONTHS[:96].copy()
    X.iloc[40, 0] = pd.Timestamp("2021-05-01")
    with pytest.warns(UserWarning, match="'date' of X has the date 2021-05-01 in row 40"):
        SoSRegressor().fit(X, SALES[:96])


def test_the_gradient_holds_where_the_features_are_held():
    dates, hour = MONTHS.iloc[[60, 130, 143]] + pd.Timedelta(days=3), pd.Timedelta(hours=1)
    for f in fitted(SoSQuantileRegressor).functions_:
        assert_allclose(
            f.gradient(dates)[:, 0], 12 * (f(dates + hour) - f(dates - hour)), rtol=1e-3
        )
