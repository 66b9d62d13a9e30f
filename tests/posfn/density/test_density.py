"""SoSDensity against literal models and quadrature."""

import pickle
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.utils.estimator_checks import parametrize_with_checks

from posfn import SoSDensity

INF = np.inf
SUPPORTS = {
    "bounded": [(0, 6)],
    "half": [(0, INF)],
    "line": [(-INF, INF)],
    "box": [(0, 6), (0, 9)],
    "strip": [(0, 6), (0, INF)],
    "plane": [(-INF, INF), (-INF, INF)],
}
PLANAR = ["box", "strip", "plane"]
DATA = np.random.default_rng(0).beta(1.2, 3, (60, 2)) @ [[6, 4], [0, 4]]
LINE = DATA[:, :1]


@cache
def fitted(name):
    support = SUPPORTS[name]
    return SoSDensity(support, n_components=25, cv=2).fit(DATA[:, : len(support)])


def rule(low, high, panels=30):
    """Gauss-Legendre panels in t, where x = 2 + 2 tan t, so that infinite sides are covered."""
    edges = np.linspace(*np.arctan((np.array([low, high]) - 2) / 2), panels + 1)
    nodes, weights = np.polynomial.legendre.leggauss(10)
    half = (edges[1] - edges[0]) / 2
    t = (edges[:-1, None] + half * (1 + nodes)).ravel()
    return 2 + 2 * np.tan(t), np.tile(weights, panels) * 2 * half / np.cos(t) ** 2


def on_grid(model, *axes):
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.exp(model.score_samples(points.reshape(-1, len(axes)))).reshape(points.shape[:-1])


def quadrature(model, box):
    rules = [rule(*sides, panels=3_000 if len(box) == 1 else 30) for sides in box]
    values = on_grid(model, *(nodes for nodes, _ in rules))
    for _, weights in rules:
        values = weights @ values
    return values


@pytest.mark.parametrize("name", ["bounded", "half", "line"])
def test_solvers_match_a_literal_model(name):
    x, weights = np.array([0.1, 0.9, 1.7, 2.6, 4.0, 5.5]), np.array([3, 1, 2, 1, 0.5, 1])

    def features(points):
        root = np.linalg.cholesky(np.exp(-((x[:, None] - x) ** 2) / 2))
        phi = np.linalg.solve(root, np.exp(-((x[:, None] - points) ** 2) / 2)).T
        return np.column_stack([phi, np.ones(len(phi))]) if name == "bounded" else phi

    nodes, sizes = rule(*SUPPORTS[name][0], panels=300)
    F, integrals = features(x), (features(nodes).T * sizes) @ features(nodes)
    Q = cp.Variable(integrals.shape, PSD=True)
    loss = weights.sum() * cp.trace(integrals @ Q) - weights @ cp.log(cp.diag(F @ Q @ F.T))
    expected = cp.Problem(cp.Minimize(loss + 0.5 * cp.sum_squares(cp.vec(Q, order="C")))).solve(
        "CLARABEL"
    )
    squares = np.diag(F @ Q.value @ F.T) / np.trace(integrals @ Q.value)
    for solver in ("newton", "clarabel"):
        model = SoSDensity(SUPPORTS[name], kernel=RBF(1.0), alpha=0.5, solver=solver)
        model.fit(x[:, None], sample_weight=weights)
        assert model.certificate_.objective == pytest.approx(expected, rel=1e-5)
        tails = (on_grid(model, x) - (1 - 0.5 / 7) * squares) / (0.5 / 7)
        assert np.all((tails > 0) & (tails < 0.4))


@pytest.mark.parametrize("name", SUPPORTS)
def test_mass_and_probabilities(name):
    model, support = fitted(name), SUPPORTS[name]
    assert model.certificate_.converged
    assert quadrature(model, support) == pytest.approx(1, abs=1e-6)
    assert model.probability(None) == pytest.approx(1, abs=1e-6)
    box = [(0.5, 2.0), (1.0, support[-1][1])][: len(support)]
    assert model.probability(box) == pytest.approx(quadrature(model, box), abs=1e-6)
    assert model.probability([(1, 1)] * len(support)) == 0


@pytest.mark.parametrize("name", PLANAR)
def test_marginals(name):
    model, x = fitted(name), np.linspace(0, 6, 7)
    for axis in (0, 1):
        nodes, weights = rule(*SUPPORTS[name][1 - axis], panels=100)
        joint = on_grid(model, nodes, x) if axis else on_grid(model, x, nodes).T
        assert_allclose(on_grid(model.marginal(axis), x), weights @ joint, atol=1e-6)
    assert_allclose(on_grid(model.marginal([1, 0]), x, x), on_grid(model, x, x).T, atol=1e-6)


@pytest.mark.parametrize("name", SUPPORTS)
def test_samples_fit(name):
    model, support = fitted(name), SUPPORTS[name]
    draws = model.sample(10_000, random_state=0)
    assert np.all(np.isfinite(model.score_samples(draws)))
    cuts = np.linspace(0.2, 5, 25) if len(support) == 1 else [0.7, 1.5, 2.5, 3.5]
    edges = [[low, *cuts, high] for low, high in support]
    counts = np.histogramdd(draws, edges)[0]
    cells = (
        [e[i : i + 2] for e, i in zip(edges, at, strict=True)] for at in np.ndindex(counts.shape)
    )
    expected = len(draws) * np.array([model.probability(cell) for cell in cells])
    statistic = np.sum((counts.ravel() - expected) ** 2 / expected)
    assert stats.chi2.sf(statistic, len(expected) - 1) > 0.01


def test_uniform_density_holds_up_at_the_boundary():
    samples = (np.random.default_rng(seed).uniform(size=(10_000, 1)) for seed in range(5))
    values = np.array([on_grid(SoSDensity([(0, 1)]).fit(X), [0, 1, -1e-9, 1.1]) for X in samples])
    assert_allclose(np.median(values[:, :2], axis=0), 1, atol=0.1)
    assert_array_equal(values[:, 2:], 0)


def test_degenerate_samples():
    with pytest.raises(ValueError, match="constant in column 0"):
        SoSDensity().fit(np.ones((3, 1)))
    assert quadrature(
        SoSDensity(kernel=RBF()).fit(np.ones((3, 1))), [(-INF, INF)]
    ) == pytest.approx(1)
    model = SoSDensity().fit([[0], [0], [0], [1]])
    x = np.linspace(-1, 2, 60_001)
    inner = np.trapezoid(on_grid(model, x), x)
    outer = quadrature(model, [(-INF, -1)]) + quadrature(model, [(2, INF)])
    assert inner + outer == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("support", [None, [(0, 2e9)]])
def test_far_outlier_in_training(support):
    model = SoSDensity(support, n_components=25, cv=2).fit(np.vstack([LINE, [[1e9]]]))
    assert model.score(LINE) / 60 > fitted("line").score(LINE) / 60 - 0.1
    assert np.mean(model.sample(500, random_state=0) < 10) > 0.9


def test_far_held_out_points_have_positive_density():
    assert np.all(np.isfinite(fitted("line").score_samples([[1e3], [-1e9], [1e300]])))


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (10, 1.7e9)])
def test_units_and_unix_times(scale, shift):
    scale, shift = np.array([scale, 1]), np.array([shift, 0])
    support = (np.transpose(SUPPORTS["box"]) * scale + shift).T
    model = SoSDensity(support, n_components=25, cv=2).fit(DATA * scale + shift)
    scores = model.score_samples(DATA * scale + shift) + np.log(scale[0])
    assert_allclose(scores, fitted("box").score_samples(DATA), atol=1e-2)
    (x, dx), (y, dy) = rule(0, 6), rule(0, 9)
    mass = dx @ on_grid(model, x * scale[0] + shift[0], y) @ dy * scale[0]
    assert mass == pytest.approx(1, abs=1e-6)


def test_weights():
    counts = np.arange(60) % 3 + (LINE[:, 0] > 2)
    model = SoSDensity(kernel=RBF(1.0), alpha=1.0)
    repeated = model.fit(np.repeat(LINE, counts, axis=0)).certificate_.objective
    assert model.fit(LINE, sample_weight=counts).certificate_.objective == pytest.approx(
        repeated, rel=1e-4
    )
    tuned = SoSDensity(n_components=25, cv=2)
    tuned.fit(np.vstack([LINE, [[50], [60]]]), sample_weight=[1] * 60 + [0, 0])
    assert tuned.probability([(40, 70)]) < 1e-3


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize(
    ("support", "kernel"), [(None, 3 * RBF(0.7)), ([(0, 6)], RBF(1.5)), ([(0, 6)], RBF(1e-3))]
)
def test_the_tuned_alpha_of_an_rbf_is_near_the_best_and_refits(support, kernel, cv):
    X, X_test = np.split(6 * np.random.default_rng(0).beta(1.2, 3, (2_100, 1)), [100])
    tuned = SoSDensity(support, kernel=kernel, n_components=20, cv=cv).fit(X)
    assert tuned.kernel_ == kernel

    def score(alpha):
        model = SoSDensity(support, kernel=kernel, alpha=alpha, n_components=20, tol=1e-5)
        return model.fit(X).score(X_test) / 2_000

    assert score(tuned.alpha_) == pytest.approx(tuned.score(X_test) / 2_000, abs=1e-3)
    assert score(tuned.alpha_) > max(map(score, np.logspace(-2, 5, 8))) - 0.03


def test_pickle():
    model = fitted("strip")
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.score_samples(DATA), model.score_samples(DATA))
    assert_array_equal(restored.sample(5, random_state=1), model.sample(5, random_state=1))


def test_unconverged_fit_warns():
    with pytest.warns(ConvergenceWarning):
        model = SoSDensity(max_iter=1, cv=2).fit(LINE)
    assert not model.certificate_.converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": [(1, 9)]}, "outside the support"),
        ({"support": [(9, 0)]}, "low below high"),
        ({"support": [(1, 1)]}, "low below high"),
        ({"support": [(0, np.nan)]}, "support must"),
        ({"support": [(0, 9), (0, 9)]}, "support must"),
        ({"support": "positive"}, "support must"),
        ({"kernel": Matern()}, "RBF"),
        ({"kernel": "matern"}, "kernel"),
        ({"kernel": RBF([1.0, 2.0])}, "kernel"),
        ({"alpha": 0}, "alpha"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        SoSDensity(**options).fit(LINE)


def test_bad_queries():
    model = fitted("box")
    for features in (2, -1, [0, 0], [], 0.5):
        with pytest.raises(ValueError, match="features must"):
            model.marginal(features)
    with pytest.raises(ValueError, match="box must"):
        model.probability([(0, 1)])
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(0)
    with pytest.raises(NotFittedError):
        SoSDensity().sample()


@parametrize_with_checks([SoSDensity(n_components=5, cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(4))
def test_the_whole_support_has_probability_one_though_large_factors_cancel(seed):
    X = np.random.default_rng(seed).beta(2, 3, (40, 1))
    model = SoSDensity([(0, 1)], kernel=RBF(1.0), alpha=1e-8, tol=1e-3).fit(X)
    assert model.probability([(None, None)]) == pytest.approx(1, abs=1e-12)
