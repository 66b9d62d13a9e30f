"""SoSIntensity against a literal model, quadrature and known rates."""

import pickle
from functools import cache
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSIntensity
from posfn._density.dead_zones import dead_zone_mask

RNG = np.random.default_rng(0)
TIMES = np.sort(np.r_[RNG.uniform(0, 30, 120), RNG.uniform(70, 100, 60)])
GRID = np.linspace(0, 100, 4_001)
START = pd.Timestamp("2020-01-01")


@cache
def fitted():
    return SoSIntensity([(0, 100)]).fit(TIMES)


def test_solvers_match_a_literal_model():
    x, counts = np.array([0.3, 1.1, 2.0, 2.9, 5.5]), np.array([3, 1, 2, 1, 1])

    def features(points):
        root = np.linalg.cholesky(np.exp(-((x[:, None] - x) ** 2) / 2))
        phi = np.linalg.solve(root, np.exp(-((x[:, None] - points) ** 2) / 2)).T
        return np.column_stack([phi, np.ones(len(phi))])

    nodes, sizes = np.polynomial.legendre.leggauss(60)
    F, G = features(x), features(3 + 3 * nodes)
    Q, integrals = cp.Variable((6, 6), PSD=True), 3 * (G.T * sizes) @ G
    loss = 8 * cp.trace(integrals @ Q) - counts @ cp.log(cp.diag(F @ Q @ F.T))
    objective = cp.Minimize(loss + 0.5 * cp.sum_squares(cp.vec(Q, order="C")))
    expected = cp.Problem(objective).solve("CLARABEL")
    squares = np.diag(F @ Q.value @ F.T) / np.trace(integrals @ Q.value)
    for solver in ("auto", "clarabel"):
        model = SoSIntensity([(0, 6)], kernel=RBF(1.0), alpha=0.5, solver=solver)
        model.fit(x, sample_weight=counts)
        assert model.certificate_.objective == pytest.approx(expected, rel=1e-5)
        assert_allclose(model.predict(x), 8 * (11 / 12 * squares + 1 / 12 / 6), rtol=5e-3)


def test_a_tuned_fit_matches_its_conic_form():
    ours, conic = (SoSIntensity([(0, 100)], solver=s).fit(TIMES[::6]) for s in ("auto", "clarabel"))
    assert ours.certificate_.objective == pytest.approx(conic.certificate_.objective, rel=1e-5)
    assert_allclose(ours.predict(TIMES), conic.predict(TIMES), rtol=0.01)


def test_counts_are_integrals_of_the_rate():
    model, rates = fitted(), fitted().predict(GRID)
    assert model.certificate_.converged
    assert model.expected_count() == model.expected_count([(-5, None)]) == pytest.approx(180)
    # The mask has steps, which the rule blurs.
    assert np.trapezoid(rates, GRID) == pytest.approx(180, rel=3e-4)
    for stop, tolerance in ((1_000, 1e-5), (1_220, 3e-4), (2_790, 3e-4)):
        expected = np.trapezoid(rates[: stop + 1], GRID[: stop + 1])
        assert model.expected_count([(0, GRID[stop])]) == pytest.approx(expected, rel=tolerance)
    assert model.score(TIMES) == pytest.approx(np.log(model.predict(TIMES)).sum() - 180)
    assert model.score([]) == -180
    assert_array_equal(model.predict([-1, 101]), 0)


@pytest.mark.parametrize("cv", [None, 3])
def test_the_rate_rests_in_a_dead_zone_and_holds_up_at_the_edges(cv):
    # Evenly spaced events, so that the error at an edge is bias and not the luck of a draw.
    times = np.r_[np.arange(0.125, 30, 0.25), np.arange(70.25, 100, 0.5)]
    model = SoSIntensity([(0, 100)], cv=cv).fit(times)
    assert 0 < model.expected_count([(34, 64)]) < 0.4
    assert_allclose(model.predict([0, 15, 29, 71, 85, 100]), [4, 4, 4, 2, 2, 2], rtol=0.3)


@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"alpha": 1.0}])
def test_every_learned_kernel_rests_in_a_dead_zone(options):
    rates = SoSIntensity([(0, 100)], **options).fit(TIMES).predict([40, 50, 60])
    assert_allclose(rates, 180 * 0.5 / 181 / 100)  # half an event, spread over the window


def test_events_rounded_to_days_keep_their_rate():
    days = np.floor(np.random.default_rng(0).exponential(4, 800)) + 0.5
    distinct, counts = np.unique(days, return_counts=True)
    listed = SoSIntensity([(0, 50)]).fit(days)
    counted = SoSIntensity([(0, 50)]).fit(distinct, sample_weight=counts)
    assert_allclose(counted.predict(distinct), listed.predict(distinct), rtol=1e-6)
    for low, high in pairwise([0, 1, 2, 5, 10, 20, 30, 50]):
        seen = np.sum((low < days) & (days < high))
        assert abs(listed.expected_count([(low, high)]) - seen) < 2 * np.sqrt(seen + 1)


@pytest.mark.parametrize("window", [(0, 30), (-1, 29), (0, 29)])
def test_a_day_on_the_edge_of_the_window_makes_no_spike(window):
    days, counts = np.arange(30.0), np.random.default_rng(0).poisson(200, 30)
    model = SoSIntensity([window]).fit(days, sample_weight=counts)
    assert_allclose(model.predict(days), 200, rtol=0.25)


def test_a_steep_fall_in_daily_counts_makes_no_spikes():
    days = np.arange(200) + 0.5
    counts = np.random.default_rng(0).poisson(500 / (days + 1))
    model = SoSIntensity([(0, 200)]).fit(days, sample_weight=counts)
    times = np.linspace(0.5, 10, 96)
    assert np.abs(np.log(model.predict(times) * (times + 1) / 500)).max() < np.log(2)


def test_a_few_events_off_the_grid_make_no_spikes():
    rng = np.random.default_rng(0)
    days = np.r_[rng.integers(20, size=600) + 0.5, 2.3, 7.6, 11.1]
    assert_allclose(SoSIntensity([(0, 20)]).fit(days).predict(np.linspace(0, 20, 81)), 30, rtol=0.2)


def test_a_burst_at_the_edge_stays_a_rate():
    model = SoSIntensity([(0, 100)]).fit(np.r_[np.zeros(60), TIMES])
    assert model.expected_count([(0, 0)]) == 0


def test_draws_follow_a_masked_rate():
    model = SoSIntensity([(0, 100)], kernel=fitted().kernel_, alpha=100 * fitted().alpha_)
    model.fit(TIMES, sample_weight=np.full(180, 100))
    edges = [0, 15, 30, 30.5, 31.5, 50, 68, 69.5, 70, 100]
    counts = np.histogram(model.sample(random_state=0), edges)[0]
    expected = np.array([model.expected_count([pair]) for pair in pairwise(edges)])
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected))


def test_only_gaps_that_chance_cannot_explain_are_masked():
    rng, sides = np.random.default_rng(0), np.array([0.0, 1.0])
    assert sum(dead_zone_mask(rng.uniform(size=100), sides) is not None for _ in range(300)) < 8
    for _ in range(50):
        bursts = rng.choice(rng.uniform(0, 0.99, 3), 90) + rng.uniform(0, 0.01, 90)
        mask = dead_zone_mask(x := np.r_[bursts, rng.choice(sides, 2)], sides)
        assert_array_equal(mask(x), 1)
        assert 0 == mask(GRID / 100).min() < mask(GRID / 100).max() == 1


def test_simulations_have_poisson_counts():
    model = SoSIntensity([(0, 100)], kernel=RBF(30.0), alpha=10.0, n_components=3).fit(TIMES[::9])
    runs = [model.sample(random_state=seed)[:, 0] for seed in range(150)]
    early, expected = [np.sum(run < 30) for run in runs], model.expected_count([(0, 30)])
    assert np.mean(early) == pytest.approx(expected, rel=0.1)
    assert np.var(early) == pytest.approx(expected, rel=0.4)
    assert all(np.all(np.diff(np.r_[0, run, 100]) >= 0) for run in runs)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_give_a_rate_a_day(zone):
    dates = pd.Series(START + pd.to_timedelta(TIMES, "D"), name="when").dt.tz_localize(zone)
    end = (START + pd.Timedelta(days=100)).tz_localize(zone)
    model = SoSIntensity([("2020-01-01", end)]).fit(dates)
    assert_allclose(model.predict(dates), fitted().predict(TIMES), rtol=0.02)
    assert model.expected_count((None, "2020-01-31")) == pytest.approx(
        fitted().expected_count([(0, 30)]), rel=0.01
    )
    draws = model.sample(random_state=0)
    assert START <= draws.min() < draws.max() <= end.tz_localize(None)
    assert_allclose(model.predict(dates.dt.tz_localize(None).to_numpy()), model.predict(dates))


def test_an_index_of_dates_and_a_string_keep_their_time_zones():
    dates = (START + pd.to_timedelta(TIMES[::9], "h")).tz_localize("Asia/Tokyo")
    model = SoSIntensity([("2020-01-01", "2020-01-06")]).fit(dates)
    expected = model.expected_count([(None, "2020-01-01T12:00")])
    for noon in ("2020-01-01T12:00+09:00", "2020-01-01T03:00Z"):
        assert model.expected_count([(None, noon)]) == expected
    assert np.isfinite(model.score(model.sample(random_state=0)[:, 0]))


def test_a_table_may_mix_places_and_durations():
    events = pd.DataFrame({"km": TIMES[::-6], "age": pd.to_timedelta(TIMES[::6], "h")})
    model = SoSIntensity([(0, 100), (pd.Timedelta(0), pd.Timedelta(days=5))], n_components=8)
    draws = pd.DataFrame(model.fit(events).sample(random_state=0), columns=["km", "age"])
    assert_array_equal(model.support_, [[0, 100], [0, 5]])
    assert np.isfinite(pickle.loads(pickle.dumps(model)).score(draws))
    assert clone(model).fit(events).score(events) == model.score(events)


@pytest.mark.parametrize("events", [[4.0], [4.0, 4.0], [[4.0, 1.0], [5.0, 1.0]]])
def test_too_few_places_still_give_a_rate(events):
    model = SoSIntensity([(0, 10)] * np.ndim(events)).fit(events)
    assert model.expected_count() == pytest.approx(len(events))
    assert np.all(model.predict(events) > 0)


@pytest.mark.parametrize(
    ("support", "events", "message"),
    [
        ([(0, 50)], TIMES, r"60 event\(s\) outside the window .* row 120"),
        ([(0, None)], TIMES, "bounded window"),
        (None, TIMES, "bounded window"),
        ([(0, 100)] * 2, TIMES, "support must hold one"),
        ([(5, 5)], [5.0], "low below high"),
        ([(0, 100)], [1.0, np.nan], "missing value, first in row 1"),
        ([(0, 100)], ["a", "b"], "labels or text"),
        ([(0, 100)], [], "0 sample"),
        ([(0, 100)], pd.Series([START]), r"of its kind \(dates\)"),
    ],
)
def test_bad_input(support, events, message):
    with pytest.raises(ValueError, match=message):
        SoSIntensity(support).fit(events)


def test_bad_queries():
    with pytest.raises(ValueError, match="outside the window"):
        fitted().score([101.0])
    with pytest.raises(ValueError, match="box must"):
        fitted().expected_count([(3, 1)])
    with pytest.raises(NotFittedError):
        SoSIntensity([(0, 1)]).predict([0.5])
