"""Means of skewed targets, against the generalised linear models that made them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance
from sklearn.preprocessing import SplineTransformer

from posfn import SoSRegressor


def glm(X, y, power, weights=None):
    model = TweedieRegressor(power=power, alpha=1e-9, solver="newton-cholesky", max_iter=300)
    return model.fit(X, y, weights)


def costs(seed, n_rows):
    """Draw costs with a long tail, a quarter of them zero, and return their means too."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    means = 180 * np.exp(X @ [0.5, -0.3, 0.2, 0])
    return X, means * (rng.uniform(size=n_rows) > 0.25) * rng.lognormal(-0.83, 1.5, n_rows), means


@pytest.mark.parametrize("loss", ["squared", "poisson", "tweedie"])
def test_long_tails_keep_the_total_and_no_prediction_collapses(loss):
    X, y, means = costs(0, 900)
    weights = np.random.default_rng(1).uniform(0.5, 2, 900)
    predicted = SoSRegressor(loss=loss).fit(X, y, weights).predict(X)
    assert weights @ predicted == pytest.approx(weights @ y, rel=1e-6)
    assert np.min(predicted / means) > 0.2
    flat = mean_tweedie_deviance(means, np.full(900, y.mean()), power=1.5)
    assert mean_tweedie_deviance(means, predicted, power=1.5) < 0.3 * flat


def test_the_seed_hardly_moves_the_prediction():
    X, y, _ = costs(2, 900)
    first, second = (SoSRegressor(random_state=seed).fit(X, y).predict(X) for seed in (0, 1))
    assert np.median(np.abs(first / second - 1)) < 0.05


@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", 1.5)])
def test_a_log_link_model_is_nearly_matched(loss, power):
    ours = theirs = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1_600, 4))
        means = 100 * np.exp(X @ [0.5, -0.3, 0.2, 0])
        counts = np.full(1_600, 2.0) if power == 2 else rng.poisson(np.sqrt(means) / 10)
        y = rng.gamma(counts, means / 2 if power == 2 else 10 * np.sqrt(means))[:800]
        fits = SoSRegressor(loss=loss).fit(X[:800], y), glm(X[:800], y, power)
        errors = [mean_tweedie_deviance(means[800:], f.predict(X[800:]), power=power) for f in fits]
        ours, theirs = ours + errors[0], theirs + errors[1]
    assert ours < 3 * theirs


@pytest.mark.parametrize("power", [1.3, 2.0])
def test_a_given_kernel_minimises_the_deviance_itself(power):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(-1, 1, (60, 1)), rng.uniform(0.5, 2, 60)
    y = (1 + 0.5 * x[:, 0] + 2 * x[:, 0] ** 2) * rng.gamma(5, 0.2, 60)
    model = SoSRegressor(DotProduct(), alpha=1e-6, loss="tweedie", power=power).fit(x, y, weights)
    powers = np.vander(x[:, 0], 3)

    def deviance(c):
        return mean_tweedie_deviance(y, np.abs(powers @ c), sample_weight=weights, power=power)

    assert_allclose(model.predict(x), powers @ minimize(deviance, [2, 0.5, 1]).x, rtol=5e-3)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_the_new_losses_take_shapes(loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 2))
    means = np.exp(2 * X[:, 0] - X[:, 1])
    y = means * rng.gamma(4, 0.25, 300)
    model = SoSRegressor(loss=loss, monotonic_cst=[1, -1], upper_bound=9).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-6)
    assert np.all(model.function_.gradient(X) * [1, -1] >= -1e-9)
    assert np.mean(np.abs(model.predict(X) / means - 1)) < 0.1


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        ("gamma", 0, "be positive.*row 3 has 0"),
        ("tweedie", -1, "not be negative.*row 3 has -1"),
        ("poisson", -1, "not be negative.*row 3 has -1"),
    ],
)
def test_a_target_outside_the_range_is_named(loss, value, message):
    with pytest.raises(ValueError, match=message):
        SoSRegressor(loss=loss).fit(np.c_[0:6], [1, 2, 3, value, 2, value])


@pytest.mark.parametrize("seed", [1, 3])  # the second has one flow far above the rest
def test_flows_between_regions(seed):
    rng = np.random.default_rng(seed)
    places, (a, b) = rng.uniform(0, 600, (22, 2)), rng.normal(size=(2, 22))
    i, j = np.divmod(np.arange(484), 22)
    km = np.hypot(*(places[i] - places[j]).T)
    y = rng.poisson(300 * np.exp(a[i] + b[j]) * ((km + 20) / 250) ** -1.5 * (i != j))
    X = pd.DataFrame({"from": pd.Categorical(i), "to": pd.Categorical(j), "km": km})
    design, new = (
        np.c_[np.eye(22)[i], np.eye(22)[j], np.log(km + 20), i == j],
        rng.permutation(484) < 97,
    )
    exact = PoissonRegressor(alpha=1e-6, solver="newton-cholesky").fit(design[~new], y[~new])
    ours = SoSRegressor(loss="poisson").fit(X[~new], y[~new]).predict(X[new])
    bound = 2 * mean_poisson_deviance(y[new], exact.predict(design[new]))
    assert mean_poisson_deviance(y[new], ours) < bound


def test_counts_over_orders_of_magnitude():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1_150, 2))
    y, splines = (
        rng.poisson(np.exp(2 + 7 * X[:, 0] + 1.2 * np.sin(5 * X[:, 1]))),
        SplineTransformer(6),
    )
    peer = glm(splines.fit_transform(X[:150]), y[:150], 1).predict(splines.transform(X[150:]))
    ours = SoSRegressor(loss="poisson").fit(X[:150], y[:150]).predict(X[150:])
    assert mean_poisson_deviance(y[150:], ours) < 1.5 * mean_poisson_deviance(y[150:], peer)


def test_proportions_are_nearly_as_good_as_logistic_regression():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1_000, 3))
        y = rng.binomial(1, chances := expit(X @ [1.2, 0.7, -0.5]))
        wide = 1e3 * X  # which leaves no penalty, whose argument scikit-learn has renamed
        peer = LogisticRegression(solver="newton-cholesky").fit(wide, y).predict_proba(wide)[:, 1]
        ours = SoSRegressor(loss="binomial").fit(X, y).predict(X)
        ratios.append(np.linalg.norm(peer - chances) / np.linalg.norm(ours - chances))
    assert np.mean(ratios) > 0.85


def test_one_wild_row_does_not_decide_a_rare_label():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=500), "pool": ["yes"] * 3 + ["no"] * 497})
    means = np.exp(5 + 0.4 * X["size"])
    y = means * rng.lognormal(0, 0.1, 500) * np.r_[0.2, np.ones(499)]
    assert_allclose(
        SoSRegressor().fit(X, y).predict(X[:3]), means[:3], rtol=0.2
    )  # their own mean is 27% low


@pytest.mark.parametrize("options", [{}, {"link": "log", "interactions": False}], ids=str)
@pytest.mark.parametrize("n_events", [1, 3, 14])
def test_rare_events_that_mean_nothing_leave_the_fit_nearly_flat(n_events, options):
    X, y = np.random.default_rng(0).uniform(size=(300, 3)), np.arange(300) < n_events
    ratios = SoSRegressor(loss="poisson", **options).fit(X, y).predict(X) / y.mean()
    assert 0.02 < ratios.min() <= ratios.max() < 10
