"""What the table kernel learns, and what may be done with it afterwards."""

from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import TimeSeriesSplit

from posfn import SoSProgram, SoSQuantileRegressor, SoSRegressor
from posfn.datasets import load_seattle_weather

LEVELS = np.array([0.1, 0.5, 0.9])


def make(n_rows, seed):
    """Draw a table with an interaction, a cycle, and a short-lived effect of the date."""
    rng = np.random.default_rng(seed)
    days = rng.integers(500, size=n_rows)
    X = pd.DataFrame(
        {
            "price": rng.lognormal(size=n_rows),
            "kind": rng.choice(list("abc"), n_rows),
            "angle": rng.uniform(0, 360, n_rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    spell = np.convolve(np.random.default_rng(0).normal(size=510), np.hanning(11), "valid")[days]
    slope = X["kind"].map({"a": 1.0, "b": 0.0, "c": -1.0}).to_numpy()
    truth = (
        4 + slope * np.tanh(np.log(X["price"])) + np.cos(np.radians(X["angle"])) / 2 + spell / 4
    ) ** 2
    return X, truth.to_numpy() * rng.gamma(200, 1 / 200, n_rows), truth.to_numpy()


X, Y, _ = make(500, 0)
NEW, NEW_Y, NEW_TRUTH = make(1_500, 1)
PERIODS = {"angle": 360}


@cache
def fitted():
    return SoSRegressor(periodic_features=PERIODS).fit(X, Y)


def error(model):
    return np.sqrt(np.mean((model.predict(NEW) - NEW_TRUTH) ** 2)) / NEW_TRUTH.std()


def test_it_finds_the_interaction_the_cycle_and_the_spells():
    assert error(fitted()) < 0.3
    assert_allclose(fitted().predict(NEW.assign(angle=NEW["angle"] - 720)), fitted().predict(NEW))


@pytest.mark.parametrize("solver", ["newton", "clarabel"])
def test_other_solvers_reach_the_certified_objective(solver):
    other = SoSRegressor(fitted().kernel_, alpha=fitted().alpha_, solver=solver).fit(X, Y)
    assert other.certificate_.objective == pytest.approx(fitted().certificate_.objective, rel=1e-5)
    assert_allclose(other.predict(NEW), fitted().predict(NEW), rtol=2e-3)


def test_the_gradient_is_in_the_users_units():
    f, rows = fitted().function_, NEW[:40]
    steps = {"price": 1e-6, "angle": 1e-4, "day": pd.Timedelta(10, "s")}
    for name, step in steps.items():
        rise = f(rows.assign(**{name: rows[name] + step})) - f(
            rows.assign(**{name: rows[name] - step})
        )
        run = 2 * (step / pd.Timedelta(1, "D") if name == "day" else step)
        assert_allclose(f.gradient(rows)[:, list(X).index(name)], rise / run, rtol=1e-3, atol=1e-4)
    assert_array_equal(f.gradient(rows)[:, 1], 0)


def test_far_rows_get_finite_answers_of_the_usual_size():
    far = NEW[:6].assign(price=[-1e308, -1, 0, 1e3, 1e100, 1e308], day=pd.Timestamp("2200-01-01"))
    assert 0 <= fitted().predict(far).min() <= fitted().predict(far).max() < 2 * Y.max()
    assert np.isfinite(fitted().function_.gradient(far)).all()


def test_the_kernel_is_a_kernel_on_frames():
    kernel = fitted().kernel_
    gram = kernel(X[:80])
    assert isinstance(kernel, Kernel)
    assert clone(kernel) == kernel
    assert_allclose(np.diag(gram), kernel.diag(X[:80]))
    assert_allclose(gram[:5], kernel(X[:5], X[:80]), atol=1e-10)
    assert np.linalg.eigvalsh(gram)[0] > -1e-9


def test_the_tuned_values_reproduce_the_fit():
    refit = SoSRegressor(fitted().kernel_, alpha=fitted().alpha_).fit(X, Y)
    assert_array_equal(refit.predict(NEW), fitted().predict(NEW))


def test_the_kernel_holds_no_targets():
    other = np.random.default_rng(0).permutation(Y)
    predicted = SoSRegressor(fitted().kernel_).fit(X, other).predict(NEW)
    assert abs(np.corrcoef(predicted, NEW_TRUTH)[0, 1]) < 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"match_total": True},
        {"loss": lambda y, f: cp.abs(y - f), "alpha": 1.0},
        {"loss": "poisson"},
        {"loss": "huber"},
        {"loss": "absolute"},
        {"solver": "newton"},
        {"penalty": "frobenius", "n_components": 8},
        {"n_components": 4},
        {"lower_bound": 2.0, "trace_penalty": 1.0},
        {"cv": TimeSeriesSplit(2), "n_jobs": 2},
    ],
    ids=lambda options: " ".join(options),
)
def test_the_kernel_works_with_the_other_options(options):
    model = SoSRegressor(fitted().kernel_, **options).fit(X, Y)
    assert model.certificate_.converged
    assert error(model) < 0.35
    if model.match_total:
        assert model.predict(X).sum() == pytest.approx(Y.sum(), rel=1e-9)


def test_a_learned_kernel_serves_the_papers_cones_and_programs():
    x = np.random.default_rng(0).lognormal(0, 2, (60, 1))
    y = 2 + np.tanh(np.log(x[:, 0])) + np.random.default_rng(1).normal(0, 0.1, 60)
    kernel = SoSRegressor().fit(x, y).kernel_
    assert "TableKernel" in str(kernel)
    paper = SoSRegressor(kernel, cone="diagonal", alpha=1e-3, n_components=5).fit(x, y)
    assert_allclose(paper.predict(x), (kernel(x) + 1) ** 2 @ paper.dual_coef_, rtol=1e-4)
    program = SoSProgram(kernel, x, n_components=6)
    f = program.solve(program.objective(y, 1e-3), solver="clarabel")
    assert_allclose(
        f.gradient(x)[:, 0],
        (f(x * 1.00001) - f(x / 1.00001)) / (2e-5 * x[:, 0]),
        rtol=1e-3,
        atol=1e-4,
    )


def test_the_results_hold_what_was_tried():
    results = pd.DataFrame(fitted().tuning_results_)
    assert len(results) > 1
    assert results.loc[results["chosen"], "alpha"].tolist() == [fitted().alpha_]


def test_weights_count():
    noisy, weights = Y.copy(), np.ones(len(Y))
    noisy[::2], weights[::2] = np.random.default_rng(0).uniform(0, 40, 250), 1e-3
    model = SoSRegressor(periodic_features=PERIODS)
    dropped = error(model.fit(X[1::2], Y[1::2]))
    assert error(model.fit(X, noisy, weights)) < 1.25 * dropped


def test_quantiles_hold_on_new_rows_though_the_latent_model_is_close_to_its_own():
    model = SoSQuantileRegressor(LEVELS, periodic_features=PERIODS).fit(X, Y)
    quantiles, ends = model.predict(NEW), model.predict_interval(NEW)
    assert_allclose(np.mean(NEW_Y[:, None] < quantiles, axis=0), LEVELS, atol=0.05)
    assert np.mean((ends[:, 0] < NEW_Y) & (ends[:, 1] > NEW_Y)) == pytest.approx(0.8, abs=0.07)
    assert np.diff(quantiles).min() >= 0
    assert_allclose(model.functions_[1](X), model.predict(X)[:, 1])
    refit = SoSQuantileRegressor(LEVELS, kernel=model.kernel_, alpha=model.alpha_).fit(X, Y)
    assert_array_equal(refit.predict(NEW), quantiles)


def test_groups_calibrate_intervals_for_new_groups():
    def subjects(seed):
        rng = np.random.default_rng(seed)
        traits, level = (
            np.repeat(rng.uniform(size=(80, 2)), 5, axis=0),
            np.repeat(rng.uniform(2, 6, 80), 5),
        )
        return traits, level + rng.normal(0, 0.1, 400)

    model = SoSQuantileRegressor(LEVELS).fit(*subjects(0), groups=np.arange(400) // 5)
    traits, y = subjects(1)
    low, high = model.predict_interval(traits).T
    assert np.mean((low < y) & (y < high)) > 0.65


def test_the_seattle_frame():
    weather = load_seattle_weather()
    assert weather.frame.iloc[1].tolist() == [
        pd.Timestamp("2012-01-02"),
        "rain",
        10.6,
        2.8,
        4.5,
        10.9,
    ]
    assert weather.data["date"].iloc[-1] == pd.Timestamp("2015-12-31")


def test_labels_whose_counts_tie_do_not_make_the_fit_depend_on_the_units_of_y():
    rng = np.random.default_rng(5)
    shops = rng.integers(0, 166, 500)
    frame = pd.DataFrame({"shop": [f"k{shop}" for shop in shops], "x": rng.integers(0, 5, 500)})
    counts = rng.poisson((1 + frame.x / 2) * (1 + shops % 3))
    plain, scaled = (SoSRegressor().fit(frame, unit * counts) for unit in (1, 0.3))
    assert_allclose(scaled.predict(frame) / 0.3, plain.predict(frame), atol=1e-3)
