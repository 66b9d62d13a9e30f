"""Rounded values are intervals and piles are mass, against the shares in the data."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDensity
from posfn.datasets import load_seattle_rain
from posfn.plot import plot_density

RNG = np.random.default_rng(0)
POSITIVE, FREE = (0, None), (None, None)
DRY = RNG.uniform(size=500) < 0.6
ZEROS = np.where(DRY, 0, RNG.exponential(5, 500))
COUNTS = RNG.poisson(1, 500).astype(float)
VALUES, TOTALS = np.unique(COUNTS, return_counts=True)
HALVES = np.arange(6) + 0.5
# The values, the support, where the distribution function is checked, and the piles.
CASES = {
    "zeros": (ZEROS, POSITIVE, [1, 5], [0]),
    "rain": (load_seattle_rain().target, POSITIVE, [0.4, 1.05, 10.05], [0]),
    "counts": (COUNTS, POSITIVE, HALVES, [0]),
    "long tail": (RNG.zipf(1.7, 800).astype(float), (0.5, None), HALVES + 1, []),
    "upper edge": (3 - 1e-6 * ZEROS, (None, 3), [3 - 1e-6], [3]),
    "both edges": (RNG.normal(0.5, 0.7, 500).clip(0, 1), (0, 1), [0.5], [0, 1]),
    "inside": (ZEROS * RNG.choice([-1, 1], 500), FREE, [-1, 1], [0]),
    "other step": (20 + 0.37 * COUNTS, FREE, 20 + 0.37 * HALVES, []),
    "logarithms": (np.log1p(COUNTS), FREE, np.log1p([HALVES - 0.5, HALVES + 0.5]).mean(0), []),
    "a fair die": (np.repeat(np.arange(6.0), 80), FREE, HALVES, []),
    "one other": (np.r_[np.zeros(200), 3], POSITIVE, [1], [0]),
    "two values": (1.0 * DRY, (0, 1), [0.5], [0, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_probabilities_are_the_shares_in_the_data(name):
    x, sides, cuts, piles = CASES[name]
    model = SoSDensity([sides], n_components=30).fit(x[:, None])
    assert model.certificate_.converged
    for cut in cuts:
        assert model.probability([(None, cut)]) == pytest.approx(np.mean(x < cut), abs=0.03)
    for value in np.unique(x)[[0, 1, -1]].tolist() + piles:
        share = np.mean(x == value) * (value in piles)
        assert model.probability([(value, value)]) == pytest.approx(share, abs=0.003)


@pytest.mark.parametrize(
    ("unit", "options"), [(1, {}), (1e-3, {}), (np.pi, {"cv": 3}), (1, {"kernel": RBF(1.0)})]
)
def test_a_table_of_counts_is_its_rows(unit, options):
    model = SoSDensity([POSITIVE], n_components=15, **options)
    model.fit(VALUES[:, None], sample_weight=unit * TOTALS)
    found = [model.probability([(0, cut)]) for cut in HALVES]
    assert_allclose(found, np.mean(COUNTS[:, None] < HALVES, axis=0), atol=0.03)


@pytest.mark.parametrize("weights", [[600, 100, 300], [0.45, 0.2, 0.35]])
def test_a_table_of_shares_is_taken_at_its_word(weights):
    model = SoSDensity(n_components=20).fit([[1], [2], [3]], sample_weight=weights)
    assert model.probability([(1.5, 2.5)]) == pytest.approx(weights[1] / sum(weights), abs=0.03)


def test_weights_set_the_mass_and_row_order_does_not():
    weights, X = np.where(DRY, 0.3, 1.7) * np.linspace(1, 2, 500), np.c_[ZEROS, COUNTS]
    first, second = (
        SoSDensity([POSITIVE, FREE], n_components=15).fit(X[::k], sample_weight=weights[::k])
        for k in (1, -1)
    )
    share = np.average(DRY, weights=weights)
    assert first.probability([(0, 0), FREE]) == pytest.approx(share, abs=0.003)
    assert_allclose(first.score_samples(X), second.score_samples(X), atol=1e-3)


def test_heavy_rows_are_not_piles():
    x = np.random.default_rng(2).normal(size=(60, 1))
    sizes = 1_000.0 + np.arange(60) + 50_000 * (np.arange(60) == 30)
    for weights in (sizes, np.pi * sizes):
        model = SoSDensity().fit(x, sample_weight=weights)
        assert model.probability([(x[30, 0], x[30, 0])]) == 0


@cache
def joint():
    """Rain, and a temperature that is 4 degrees higher on wet days and is cut off at 5."""
    X = np.c_[ZEROS, np.minimum(np.random.default_rng(1).normal(4 * ~DRY), 5)]
    return SoSDensity([POSITIVE, (None, 5)], n_components=40).fit(X), X


def test_boxes_and_draws_hold_the_piles():
    model, X = joint()
    draws, tiny = model.sample(4_000, random_state=0), np.nextafter(0, 1)
    for rain in [(0, 0), (tiny, 3), (3, np.inf), (-2, -1)]:
        for heat in [(-np.inf, 2), (2, 4.5), (5, 5), (6, 7)]:
            low, high = np.transpose([rain, heat])
            seen, drawn = (np.all((low <= P) & (high >= P), axis=1).mean() for P in (X, draws))
            assert_allclose(model.probability([rain, heat]), [seen, drawn], atol=0.03)
    assert_array_equal(pickle.loads(pickle.dumps(model)).sample(4_000, random_state=0), draws)


@pytest.mark.parametrize("heat", [1.0, 3.0, 5.0])
def test_scores_conditionals_and_quantiles_hold_the_piles(heat):
    model, rain = joint()[0], np.r_[0, np.geomspace(1e-9, 1e7, 4_000)]
    part = model.conditional({1: heat})
    logs = model.score_samples(np.c_[rain, np.full(len(rain), heat)])
    logs -= model.marginal(1).score_samples([[heat]])
    assert_allclose(part.score_samples(rain[:, None]), logs, atol=1e-4)
    mass = part.probability([(0, 0)])
    assert np.exp(logs[0]) == pytest.approx(mass)
    assert np.trapezoid(np.exp(logs[1:]), rain[1:]) == pytest.approx(1 - mass, abs=1e-3)
    within, beyond = part.quantile([0.9 * mass, (1 + mass) / 2])
    assert within == 0
    assert part.probability([(0, beyond)]) == pytest.approx((1 + mass) / 2)


def test_a_conditional_at_a_pile_is_that_of_its_rows():
    model = joint()[0]
    assert model.conditional({0: 0}).quantile(0.5) == pytest.approx(0, abs=0.2)
    wet = model.conditional({0: 4.0})
    assert wet.probability([(5, 5)]) == pytest.approx(stats.norm.sf(1), abs=0.1)
    assert wet.quantile(0.99) == 5


@pytest.mark.parametrize("log_scale", [False, True])
def test_a_picture_shows_the_pile_apart(log_scale):
    model, X = joint()
    ax = plot_density(model.marginal(0), X[:, :1], log_scale=log_scale)
    x, heights = ax.lines[0].get_data()
    area = np.trapezoid(heights, np.log10(x) if log_scale else x)
    assert area == pytest.approx(1 - DRY.mean(), abs=0.02)
    assert ax.texts[0].get_text() == f"{100 * model.probability([(0, 0), FREE]):.3g}% at 0"
