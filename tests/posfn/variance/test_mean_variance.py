"""SoSMeanVariance against a literal model and known curves."""

import pickle
from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from posfn import SoSMeanVariance
from posfn._columns.columns import Column, Columns
from posfn._heads import alternation
from posfn._heads.standard import standardised
from posfn._heads.task import Sample

RNG = np.random.default_rng(0)
X, GRID = RNG.uniform(size=(300, 1)), np.linspace(0.05, 0.95, 50)[:, None]


def truth(X):
    return 3 * np.sin(6 * X[:, 0]), 0.03 * 50 ** X[:, 0]


Y = RNG.normal(*truth(X))


@cache
def fitted():
    return SoSMeanVariance().fit(X, Y)


def test_solvers_match_a_literal_model(monkeypatch):
    rounds, alternate = [], alternation.alternate

    def once(*arguments):  # every solver gets the same errors and features
        rounds[:] = rounds or list(alternate(*arguments))[-1:]
        return rounds

    monkeypatch.setattr(alternation, "alternate", once)
    fits = [
        SoSMeanVariance(alpha=0.5, cv=3, solver=solver).fit(X[:50], Y[:50], 1 + X[:50, 0])
        for solver in ("auto", "newton", "clarabel")
    ]
    F, squares, weights = rounds[0].basis, rounds[0].task.squares, rounds[0].task.weights
    Q = cp.Variable((F.shape[1],) * 2, PSD=True)
    precision = 0.1 / squares.max() + cp.diag(F @ Q @ F.T)
    loss = weights @ (cp.multiply(squares, precision) - cp.log(precision))
    penalty = cp.trace(Q) + 0.03 * cp.sum_squares(cp.vec(Q, order="C"))
    expected = cp.Problem(cp.Minimize(loss + 0.5 * penalty)).solve("CLARABEL")
    for fit in fits:
        assert fit.certificate_.objective == pytest.approx(expected, rel=1e-5)
        assert_allclose(fit.predict(GRID, True), fits[0].predict(GRID, True), rtol=0.01)


def test_it_follows_a_deviation_that_grows_fiftyfold():
    (mean, std), (true_mean, true_std) = fitted().predict(GRID, return_std=True), truth(GRID)
    assert fitted().certificate_.converged
    assert np.abs(np.log(std / true_std)).mean() < 0.15
    assert np.sqrt(np.mean(((mean - true_mean) / true_std) ** 2)) < 0.35
    assert_array_equal(fitted().predict(GRID), mean)


def test_the_variance_is_positive_and_finite_far_from_the_data():
    with pytest.warns(UserWarning, match="had none in fit"):
        mean, std = fitted().predict([[-1e300], [-5], [5], [1e9], [np.nan]], return_std=True)
    assert np.all(np.isfinite(mean) & np.isfinite(std) & (std > 0))


def test_the_score_is_the_mean_log_likelihood():
    logs = norm.logpdf(Y, *fitted().predict(X, return_std=True))
    restored = pickle.loads(pickle.dumps(fitted()))
    assert restored.score(X, Y, X[:, 0]) == pytest.approx(np.average(logs, weights=X[:, 0]))


def test_units_signs_offsets_and_row_order_change_nothing():
    mean, std = SoSMeanVariance().fit(X[::-1], 1e9 - 1e3 * Y[::-1]).predict(GRID, True)
    expected = fitted().predict(GRID, True)
    assert_allclose((1e9 - mean) / 1e3, expected[0], atol=0.02)
    assert_allclose(std / 1e3, expected[1], rtol=0.05)


def test_round_off_does_not_order_labels_whose_sums_tie():
    x = pd.DataFrame({"site": np.repeat(list("abcdefghij"), 4)})
    y = np.random.default_rng(0).poisson(3, 40)
    mean, std = SoSMeanVariance(alpha=10.0).fit(x, y).predict(x, True)
    other = SoSMeanVariance(alpha=10.0).fit(x[::-1], 0.3 - 0.1 * y[::-1]).predict(x, True)
    assert_allclose(other, [0.3 - 0.1 * mean, 0.1 * std], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("y", [Y, Y.argsort().argsort(), np.arange(300) % 2])
@pytest.mark.parametrize(("a", "b"), [(-1, 0), (3.7, -11.3), (-1e-3, 0.005)])
def test_skewed_and_symmetric_targets_have_one_standard_form(y, a, b):
    columns, weights = Columns((Column(0, "numbers"),)), np.ones(300)
    expected = standardised(Sample(X, y, weights, columns=columns))[0].y
    moved = a * y[::-1] + b
    sample, centre, scale = standardised(Sample(X[::-1], moved, weights, columns=columns))
    assert_array_equal(sample.y[::-1], expected)
    assert_allclose(centre + scale * sample.y, moved, atol=1e-9 * abs(scale))


def test_a_table_with_labels_dates_and_gaps():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "site": rng.choice(["calm", "rough"], 300),
            "day": pd.date_range("2020-01-01", periods=300),
            "load": np.where(np.arange(300) % 10, X[:, 0], np.nan),
        }
    )
    noise = np.where(table.site == "calm", 0.2, 2.0)
    model = SoSMeanVariance(alpha=10.0).fit(table, rng.normal(-table.load.fillna(0.5), noise))
    assert np.abs(np.log(model.predict(table, True)[1] / noise)).mean() < 0.2


def test_held_out_groups_count_their_own_level_as_noise():
    rng, groups = np.random.default_rng(2), np.arange(120) // 6
    x, y = rng.uniform(size=(20, 1))[groups], rng.normal(size=20)[groups] + rng.normal(0, 0.05, 120)
    assert np.median(SoSMeanVariance().fit(x, y, groups=groups).predict(GRID, True)[1]) > 0.5


@pytest.mark.parametrize("y", [np.zeros(20), np.full(20, 7.0), 2 * X[:20, 0]])
def test_targets_without_noise(y):
    mean, std = SoSMeanVariance(cv=3).fit(X[:20], y).predict(X[:20], return_std=True)
    assert_allclose(mean, y, atol=0.05)
    assert np.all((std > 0) & (std < 0.3))


def test_bad_input():
    for message, model, y in [
        ("alpha must", SoSMeanVariance(alpha=0), Y),
        ("solver", SoSMeanVariance(solver="none"), Y),
        ("y contains NaN", SoSMeanVariance(), Y * np.nan),
        ("at least 3 distinct rows", SoSMeanVariance(), Y[:2]),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X[: len(y)], y)
        with pytest.raises(NotFittedError):
            model.predict(X)
    with pytest.warns(ConvergenceWarning):
        SoSMeanVariance(max_iter=1, cv=2, tol=1e-12).fit(X[:30], Y[:30])
