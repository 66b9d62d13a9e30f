"""Rows that are unlike the rest and yet true: closed days, holidays, villages and tiny means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from posfn import SoSRegressor

TARIFF = {"loss": "poisson", "link": "log", "interactions": False}


@pytest.mark.parametrize("closed", [0.003, 0.15, 0.6])
def test_closed_days_hide_no_effect_on_the_open_ones(closed):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(900), "b": rng.random(900)})
    X["open"] = rng.permutation(900) >= 900 * closed
    means = (100 * X["open"] * np.exp(0.1 * np.sin(5 * X["a"]) + 0.1 * X["b"])).to_numpy()
    y, is_open = means * rng.lognormal(0, 0.03, 900), X["open"].to_numpy()
    model = SoSRegressor().fit(X, y)
    # The noise is 3, and the effects are 7.
    assert np.std((model.predict(X) - means)[is_open]) < 1
    assert model.predict_interval(X[~is_open]).max() < 15


def test_a_label_of_zeros_leaves_no_doubt():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"state": np.where(np.arange(400) < 30, "on", "off"), "u": rng.random(400)})
    model = SoSRegressor().fit(X, rng.poisson(50 * (X["state"] == "on")))
    assert model.predict(X[30:], return_std=True)[1].max() < 0.5
    assert model.predict_interval(X[30:]).max() <= 1


@pytest.mark.parametrize("options", [{}, TARIFF], ids=["default", "tariff"])
@pytest.mark.parametrize("factor", [0, 8])
def test_a_holiday_that_was_seen_three_times(factor, options):
    weeks = np.arange(208)
    X = pd.DataFrame({"date": pd.date_range("2012-01-01", periods=208, freq="W")})
    X["holiday"] = np.isin(weeks, [14, 65, 120, 170])
    y = np.random.default_rng(0).poisson(100 * np.where(X["holiday"], factor, 1))
    predicted = SoSRegressor(**options).fit(X[:156], y[:156]).predict(X[169:171])
    assert_allclose(predicted, [100, 100 * factor], rtol=0.1, atol=10)


def test_a_flag_that_varies_on_copies_alone_overflows_nothing():
    X = pd.DataFrame({"closed": np.arange(3_000) < 50})
    y = np.random.default_rng(0).gamma(100, 1, 3_000) * ~X["closed"]
    assert_allclose(SoSRegressor(**TARIFF).fit(X, y).predict(X[49:51]), [0, 100], atol=5)


def test_rows_of_small_exposure_have_their_own_rate():
    rng = np.random.default_rng(0)
    size = rng.integers(3, size=600)
    people = np.array([5e5, 3e4, 2e3])[size] * rng.uniform(0.5, 1.5, 600)
    X, rates = pd.DataFrame({"kind": np.array(["city", "town", "village"])[size]}), size // 2 + 1
    y = rng.poisson(people * rates / 100) / people
    model = SoSRegressor(loss="poisson").fit(X, y, sample_weight=people)
    assert_allclose(model.predict(X), rates / 100, rtol=0.04)


def test_muted_rows_do_not_hide_the_noise():
    rng = np.random.default_rng(0)
    X = rng.random((600, 3))
    y, weights = 10 + np.sin(4 * X[:, 0]) + rng.normal(size=600), np.resize([1, 2e-3], 600)
    muted, alone = (
        SoSRegressor().fit(X, y, sample_weight=weights),
        SoSRegressor().fit(X[::2], y[::2]),
    )
    assert np.std(muted.predict(X) - alone.predict(X)) < 0.12


@pytest.mark.parametrize(("loss", "most"), [("gamma", 1.1), ("squared", 2.5)])
def test_means_a_hundred_thousand_times_apart(loss, most):
    X, means = pd.DataFrame({"label": np.repeat(list("abcdef"), 50)}), 10.0 ** np.arange(6)
    y = np.repeat(means, 50) * np.random.default_rng(0).gamma(5, 0.2, 300)
    ratios = SoSRegressor(loss=loss).fit(X, y).predict(X[::50]) / y.reshape(6, 50).mean(axis=1)
    assert np.abs(np.log(ratios)).max() < np.log(most)


def test_the_error_of_a_mean_counts_its_rare_large_claims():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"label": rng.choice(list("abcd"), 2_000)})
    y = rng.gamma(2, 500, 2_000) + (np.arange(2_000) < 15) * rng.gamma(4, 5e4, 2_000)
    errors = SoSRegressor(loss="gamma").fit(X, y).predict(X[:9], return_std=True)[1]
    assert_allclose(errors, y.std() / 2_000**0.5, rtol=0.3)


def test_one_wild_target_leaves_the_intervals_right():
    rng = np.random.default_rng(0)
    X = rng.random((2_000, 2))
    y = rng.normal(3 + 2 * X[:, 0], 0.3)
    low, high = SoSRegressor().fit(X[:800], np.r_[9999, y[1:800]]).predict_interval(X[800:]).T
    assert 0.83 < np.mean((low <= y[800:]) & (y[800:] <= high)) < 0.96


def test_weights_for_recency_do_not_make_the_heavy_rows_exact():
    rng = np.random.default_rng(0)
    X = rng.random((2_000, 3))
    y = rng.normal(means := 10 + 2 * np.sin(4 * X[:, 0]) + X[:, 1], 1)
    model = SoSRegressor().fit(X[:1_000], y[:1_000], sample_weight=0.99 ** np.arange(1_000))
    # The weights leave about 200 rows, for about five parameters.
    assert np.std(model.predict(X[1_000:]) - means[1_000:]) < 2 * (5 / 200) ** 0.5
    low, high = model.predict_interval(X[1_000:]).T
    assert 0.83 < np.mean((low <= y[1_000:]) & (y[1_000:] <= high)) < 0.96
