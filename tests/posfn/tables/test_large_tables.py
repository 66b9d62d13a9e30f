"""Every row, label and day counts, and the local term keeps its promises."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from posfn import SoSQuantileRegressor, SoSRegressor
from posfn._columns.coordinates import Line
from posfn._latent import posterior, spans
from posfn._latent.design import Design, Indicators
from posfn._latent.joint import Joint
from posfn._latent.neighbours import Local
from posfn._latent.posterior import Posterior

MANY = 20_000  # more rows than learn the settings


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def ripples(n_rows, seed=0):
    """Draw a surface with some 200 bumps, which only the local term can hold."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    mean = 3 + np.sin(70 * X[:, 0] + 9 * X[:, 1]) * np.sin(55 * X[:, 1])
    return X, mean + rng.normal(0, 0.2, n_rows), mean


@cache
def rippled(n_rows):
    return SoSRegressor().fit(*ripples(n_rows)[:2])


def customers(n_rows, n_labels, seed=0):
    rng = np.random.default_rng(seed)
    codes, x = rng.integers(n_labels, size=n_rows), rng.uniform(size=n_rows)
    effects = np.random.default_rng(9).normal(0, 0.7, n_labels)
    mean = np.exp(effects[codes] + x)
    X = pd.DataFrame({"customer": pd.Categorical(codes), "x": x})
    return X, mean * rng.gamma(25, 0.04, n_rows), mean


def test_the_error_goes_on_falling_with_the_rows():
    X, y, mean = ripples(2_000, seed=1)
    few, many = (rms(rippled(count).predict(X) - mean) for count in (3_000, MANY))
    assert many < min(0.6 * few, 0.1)
    low, high = rippled(MANY).predict_interval(X, 0.9).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.03)


def test_a_large_fit_keeps_the_total_and_exactly_if_asked():
    X, y, _ = ripples(MANY)
    assert rippled(MANY).predict(X).sum() == pytest.approx(y.sum(), rel=1e-3)
    exact = SoSRegressor(rippled(MANY).kernel_, match_total=True).fit(X, y)
    assert exact.predict(X).sum() == pytest.approx(y.sum(), rel=1e-6)


def test_the_order_of_many_rows_does_not_matter():
    (X, y, _), new = ripples(MANY), ripples(200, seed=1)[0]
    assert_allclose(
        SoSRegressor().fit(X[::-1], y[::-1]).predict(new), rippled(MANY).predict(new), rtol=1e-4
    )


def test_a_prediction_is_continuous_and_has_its_gradient():
    model, line = rippled(3_000), np.linspace([0.3, 0.4], [0.4, 0.45], 2_001)
    assert "local=True" in repr(model.kernel_)
    moves = np.diff(model.predict(line))
    slopes = model.function_.gradient((line[1:] + line[:-1]) / 2) @ (line[1] - line[0])
    assert np.abs(moves - slopes).max() < 0.02 * np.abs(moves).max()
    assert np.median(np.abs(moves - slopes)) < 1e-5 * np.abs(moves).max()


def test_a_stored_model_grows_about_as_its_table():
    per_row = 2 * 8 + 20  # the table's own bytes, and five numbers in single precision
    assert len(pickle.dumps(rippled(MANY))) < per_row * MANY + 300_000
    X = ripples(50, seed=1)[0]
    assert_array_equal(
        pickle.loads(pickle.dumps(rippled(MANY))).predict(X), rippled(MANY).predict(X)
    )


@pytest.mark.parametrize("n_distinct", [40, 1_500])
def test_kriging_from_neighbours_is_close_to_the_exact_process(n_distinct):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(n_distinct, 2))[rng.integers(n_distinct, size=1_500)]
    inputs = tuple(Line(j, np.ones((1, 1)), 0.0, 1e3, 0.0, (-1.0, 1.0), 1.0) for j in range(2))
    new, scales, z = rng.uniform(size=(100, 2)), rng.uniform(0.5, 2, 1_500), rng.normal(size=1_500)

    def kernel(left):
        return 2 * np.exp(1 - np.sqrt(1 + 30**2 * np.sum((left[:, None] - X) ** 2, axis=2)))

    solved = np.linalg.solve(kernel(X) + np.diag(scales**-2), np.column_stack([z, kernel(new).T]))
    local = Local.of(
        inputs, Joint(np.full(2, 3e4), 1.0, 2.0), X, scales[:, None], (scales * z)[:, None]
    )
    exact = kernel(new) @ solved[:, 0]
    assert rms(local(new)[:, 0] - exact) < 0.02 * rms(exact)
    left = 1 - np.diag(kernel(new) @ solved[:, 1:]) / 2
    assert_allclose(local.doubts(new, np.zeros(n_distinct), 0.0)[:, 0], left, atol=0.001)


def test_sparse_indicators_give_the_posterior_of_dense_ones():
    rng = np.random.default_rng(0)
    codes, scales, target = rng.integers(30, size=200), rng.uniform(1, 2, 200), rng.normal(size=200)
    design = Design.of(rng.normal(size=(200, 3)), 1, 0.5)
    dense = design.beside(Design.of(np.eye(30)[codes], 1, 0.3))
    sparse = design.with_sparse(Indicators(codes, 0.3, np.ones(30)))
    exact, found = (posterior.Posterior(each, scales, target, 0.7) for each in (dense, sparse))
    assert_allclose(np.append(found.weights, found.effects), exact.weights, atol=1e-10)
    assert_allclose(found.left_out(), exact.left_out(), atol=1e-10)


@pytest.mark.parametrize(("n_rows", "n_labels"), [(4_000, 800), (40_000, 8_000)])
def test_each_of_thousands_of_labels_has_its_own_effect(n_rows, n_labels):
    X, y, _ = customers(n_rows, n_labels)
    new, new_y, mean = customers(2_000, n_labels, seed=1)
    is_seen = new.customer.isin(X.customer).to_numpy()
    model = SoSRegressor().fit(X, y)
    # The mean of a Poisson number of rows, five on average, is off by about 0.2 / sqrt(4).
    assert rms(np.log(model.predict(new[is_seen]) / mean[is_seen])) < 0.125
    low, high = model.predict_interval(new[is_seen], 0.9).T
    assert np.mean((low <= new_y[is_seen]) & (new_y[is_seen] <= high)) == pytest.approx(
        0.9, abs=0.035
    )
    with pytest.warns(UserWarning, match="customer"):
        fitted, std = model.predict(new[:1].assign(customer=-1), return_std=True)
    assert std / fitted > 0.5


def test_two_columns_of_rare_labels_leave_rows_out_as_dense_indicators_do():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(250, size=(2, 600)), rng.normal(0, 0.5, (2, 250))
    target = effects[0, codes[0]] + effects[1, codes[1]] + rng.normal(0, 0.2, 600)
    level = Design.of(np.ones((600, 1)), 0, 1.0)
    dense = level.beside(Design.of(np.hstack(np.eye(250)[codes]), 1, 0.25))
    sparse = level.with_sparse(*(Indicators(own, 0.25, np.ones(250)) for own in codes))
    exact, found = (
        posterior.Posterior(each, np.ones(600), target, 0.04).left_out() for each in (dense, sparse)
    )
    assert rms(found - exact) < 0.1 * rms(exact - target)


def test_quantiles_beside_many_labels_hold_on_new_rows():
    (X, y, _), (new, new_y, _) = customers(4_000, 800), customers(3_000, 800, seed=1)
    is_seen = new.customer.isin(X.customer).to_numpy()
    quantiles = SoSQuantileRegressor([0.1, 0.9]).fit(X, y).predict(new[is_seen])
    assert_allclose(np.mean(new_y[is_seen, None] < quantiles, axis=0), [0.1, 0.9], atol=0.03)


def test_a_sorted_file_of_groups_is_not_calibrated_on_its_top():
    def draw(n_rows, seed):
        rng = np.random.default_rng(seed)
        x = np.sort(rng.uniform(size=n_rows))
        return x[:, None], 10 + x + rng.normal(size=n_rows) * (0.1 + 1.5 * x**2)

    model, (X, y) = (
        SoSRegressor().fit(*draw(40_000, 0), groups=np.arange(40_000) % 30),
        draw(4_000, 1),
    )
    low, high = model.predict_interval(X, 0.9).T
    assert_allclose(((low <= y) & (y <= high)).reshape(2, -1).mean(axis=1), 0.9, atol=0.035)


def test_many_labels_have_factors_with_standard_errors():
    X, y, _ = customers(6_000, 600)
    table = pd.DataFrame(SoSRegressor(link="log", interactions=False).fit(X, y).effects())
    table = table[table.column == "customer"]
    effects = np.random.default_rng(9).normal(0, 0.7, 600)[table.value.to_numpy(int)]
    errors = np.log(table.effect) - effects
    assert errors.std() < 0.09
    assert 0.06 < np.median(table["std"] / table.effect) < 0.13  # about 0.2 sqrt(1/10 + 1/20)


@pytest.mark.parametrize("factor", [3.0, 0.25])
def test_a_single_day_has_its_own_effect(factor):
    rng, (store, day) = np.random.default_rng(0), np.divmod(np.arange(12 * 330), 330)
    mean = (10 + store) * np.where(day == 100, factor, 1)
    X = pd.DataFrame({"store": pd.Categorical(store), "date": np.datetime64("2024-01-01") + day})
    ratios = SoSRegressor().fit(X, mean * rng.gamma(50, 0.02, len(X))).predict(X) / mean
    assert_allclose([ratios[day == each].mean() for each in (99, 100, 101)], 1, atol=0.15)
    assert rms(ratios - 1) < 0.03


def test_a_mistyped_input_cannot_send_a_prediction_far_past_every_target():
    rng = np.random.default_rng(0)
    size, gaps = rng.uniform(size=MANY), rng.normal(0, 0.01, MANY)
    X = np.column_stack([size, size + gaps])  # two measures of one thing, whose gap matters
    y = 5 + size + 40 * gaps + rng.normal(0, 0.05, MANY)
    model = SoSRegressor().fit(X, y)
    assert y.max() < model.predict([[0.0, 1.0]])[0] < 2.2 * y.max()
    assert rms(model.predict(X) - y) < 0.055


def test_many_groups_on_many_rows_get_intervals_for_a_new_group():
    X, y, _ = customers(MANY, 2_000)
    model = SoSQuantileRegressor([0.1, 0.9]).fit(X[["x"]], y, groups=X.customer)
    new, new_y, _ = customers(3_000, 50_000, seed=1)
    assert_allclose(
        np.mean(new_y[:, None] < model.predict(new[["x"]]), axis=0), [0.1, 0.9], atol=0.03
    )


@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {"x": 1}}])
def test_features_that_are_computed_in_runs_give_the_same_fit(options, monkeypatch):
    X, y, _ = customers(MANY, 1_000)
    whole = SoSRegressor(**options).fit(X, y)
    monkeypatch.setattr(spans, "_KEPT_ENTRIES", 0)
    monkeypatch.setattr(posterior, "_WHOLE_ENTRIES", 0)
    streamed = SoSRegressor(whole.kernel_, **options).fit(X, y)
    assert_allclose(streamed.predict(X[:500]), whole.predict(X[:500]), rtol=0.02)


def test_verbose_shows_stages_and_times_and_an_interrupt_leaves_the_old_fit(capsys, monkeypatch):
    X, y, _ = ripples(MANY)
    model = SoSRegressor(verbose=1).fit(X[:20], y[:20])
    before = model.predict(X[:5])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(spans.Near, "of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert re.search(r"\d\.\d s  fitting the weights on 20,000 rows", capsys.readouterr().out)
    assert_array_equal(model.predict(X[:5]), before)


def test_a_posterior_that_was_summed_in_runs_still_has_its_hat_matrix():
    rng = np.random.default_rng(0)
    features, target = rng.standard_normal((17_000, 1_200), np.float32), rng.normal(size=17_000)
    posterior = Posterior(Design.of(features, 0, 1.0), np.ones(17_000), target, 1.0)
    assert not posterior.is_whole
    influence = posterior.influence
    assert_allclose(influence @ (target @ influence), posterior.values, atol=1e-3)
