"""The default density: its convex problem, its closed forms, and the data that used to break it."""

from functools import cache
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDensity
from posfn._density.floors import CauchyTails
from posfn._density.member_problem import MemberProblem
from posfn._density.warps import AxisWarp, WarpedRBF

RNG = np.random.default_rng(0)
SIZES = RNG.uniform(size=80)
FRAME = pd.DataFrame({"size": SIZES, "cost": np.exp(3 * SIZES + 0.5 * RNG.normal(size=80))})
SUPPORTS = {"open": None, "strip": [(0, 1), (0, None)], "box": [(0, 1), (0, 200)]}


@cache
def fitted(name):
    if name == "rbf":
        return SoSDensity(SUPPORTS["strip"], kernel=RBF([0.4, 8.0]), alpha=1.0).fit(FRAME)
    return SoSDensity(SUPPORTS[name], n_components=20).fit(FRAME)


def rule(edges):
    nodes, weights = np.polynomial.legendre.leggauss(12)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


@pytest.mark.parametrize("high", [9.0, np.inf])
def test_solvers_match_a_literal_model(high):
    x, weights = np.array([0.1, 0.4, 0.9, 2.0, 4.0, 8.5]), np.array([3, 1, 2, 1, 0.5, 1])
    z, alpha = np.arcsinh(x / 0.2) / 0.6, 0.05

    def features(points):
        root = np.linalg.cholesky(np.exp(-((z[:, None] - z) ** 2) / 2))
        phi = np.linalg.solve(root, np.exp(-((z[:, None] - points) ** 2) / 2)).T
        return np.column_stack([phi, np.ones(len(phi))]) if np.isfinite(high) else phi

    nodes, sizes = rule(np.linspace(0, min(np.arcsinh(high / 0.2) / 0.6, 20), 30))
    F, integrals = features(z), (features(nodes).T * sizes) @ features(nodes)
    C = weights.sum() * integrals + alpha * np.eye(len(integrals))
    v, Q = cp.Variable(len(C)), cp.Variable(C.shape, PSD=True)
    cp.Problem(cp.Minimize(cp.quad_form(v, C) - 2 * weights @ cp.log(F @ v))).solve("CLARABEL")
    curved = 0.03 * alpha / (v.value @ v.value) * cp.sum_squares(cp.vec(Q, order="C"))
    loss = cp.trace(C @ Q) - weights @ cp.log(cp.diag(F @ Q @ F.T))
    expected = cp.Problem(cp.Minimize(loss + curved)).solve("CLARABEL")
    squares = np.diag(F @ Q.value @ F.T) / np.trace(integrals @ Q.value) / np.hypot(0.2, x) / 0.6
    kernel = WarpedRBF(0.6, (AxisWarp(0.0, width=0.2),))
    for solver in ("auto", "newton", "clarabel"):
        model = SoSDensity([(0, high)], kernel=kernel, alpha=alpha, solver=solver)
        model.fit(x[:, None], sample_weight=weights)
        assert model.certificate_.objective == pytest.approx(expected, rel=1e-5)
        assert_allclose(np.exp(model.score_samples(x[:, None])), squares, rtol=0.1)


def test_the_leave_one_out_formula_is_near_a_refit():
    X = np.sort(np.random.default_rng(1).normal(size=(30, 1)), axis=0)
    kernel = WarpedRBF(0.5, (AxisWarp(),))
    tails = CauchyTails.around(X, np.ones(30), np.array([[-np.inf, np.inf]]))

    def posed(points):
        return MemberProblem(kernel, points, np.ones(len(points)), tails, SoSDensity()._settings())

    whole = posed(X)
    square = whole.square(5.0)
    parts = (posed(np.delete(X, row, axis=0)) for row in range(30))
    exact = np.hstack([p.log_density(p.square(5.0), X[[row]]) for row, p in enumerate(parts)])
    optimism = np.median(whole.log_density(square, X) - exact)
    assert np.median(np.abs(whole.left_out_log_density(square, np.ones(30)) - exact)) < optimism / 5


def test_the_leading_member_can_be_refitted():
    model = fitted("strip")
    again = SoSDensity(model.support, kernel=model.kernel_, alpha=model.alpha_, n_components=20)
    assert again.fit(FRAME).certificate_.objective == pytest.approx(model.certificate_.objective)
    results = pd.DataFrame(model.tuning_results_)
    assert results.alpha[results.chosen].tolist() == [model.alpha_]
    assert "asinh" in " ".join(results.kernel)


def test_a_learned_kernel_is_a_constant_times_an_rbf_in_the_units_of_x():
    model = fitted("strip")
    kernel, middle = model.kernel_, FRAME.median().to_numpy()
    scales = kernel.get_params()["k2__length_scale"]
    assert isinstance(kernel.k2, RBF)
    assert not kernel.is_stationary()
    near, plain = middle + 1e-3 * np.diag(scales), kernel.k1.constant_value * RBF(scales)
    assert_allclose(np.log(kernel(near, [middle])), np.log(plain(near, [middle])), rtol=0.05)
    assert model.marginal("cost").kernel_.k2.length_scale == scales[1]

    again = SoSDensity(model.support, kernel=clone(kernel), alpha=4 * model.alpha_, n_components=20)
    again.set_params(kernel__k1__constant_value=4.0).fit(FRAME)
    assert again.certificate_.objective == pytest.approx(model.certificate_.objective)
    assert (again.kernel_, again.alpha_) == (again.kernel, again.alpha)
    before = again.score(FRAME)
    assert again.set_params(kernel__k2__length_scale=9 * scales).fit(FRAME).score(FRAME) < before


@pytest.mark.parametrize("name", [*SUPPORTS, "rbf"])
@pytest.mark.parametrize(("given", "other"), [("size", "cost"), ("cost", "size")])
def test_a_conditional_is_the_joint_over_the_marginal(name, given, other):
    model, rows = fitted(name), FRAME[:9].assign(**{given: FRAME[given][3]})
    part = model.conditional({given: FRAME[given][3]})
    ratio = model.score_samples(rows) - model.marginal(given).score_samples(rows[[given]])
    assert_allclose(part.score_samples(rows[[other]]), ratio, atol=1e-6)
    assert part.probability(None) == pytest.approx(1)
    by_position = model.conditional({list(FRAME).index(given): FRAME[given][3]})
    assert by_position.quantile(0.3) == part.quantile(0.3)


def test_conditionals_can_be_taken_one_at_a_time():
    X = np.random.default_rng(2).lognormal(size=(50, 3))
    model = SoSDensity(n_components=10).fit(X)
    both, chained = model.conditional({2: 1.5, 0: 0.7}), model.conditional({0: 0.7})
    assert_allclose(
        both.score_samples(X[:, [1]]), chained.conditional({1: 1.5}).score_samples(X[:, [1]])
    )


def test_far_from_the_data_a_conditional_is_still_a_density():
    part = fitted("open").conditional({"size": 1e200})
    assert part.probability([(None, part.quantile(0.5))]) == pytest.approx(0.5)
    assert np.isfinite(part.sample(5, random_state=0)).all()


@pytest.mark.parametrize("name", [*SUPPORTS, "rbf"])
def test_quantiles_probabilities_and_draws_agree_with_the_density(name):
    part, levels = fitted(name).conditional({"size": 0.6}), np.linspace(0.01, 0.99, 15)
    ends = part.quantile(levels)
    assert_allclose([part.probability([(None, end)]) for end in ends], levels, atol=1e-7)
    for low, high in pairwise(ends):
        nodes, sizes = rule(np.linspace(low, high, 20))
        mass = sizes @ np.exp(part.score_samples(pd.DataFrame({"cost": nodes})))
        assert mass == pytest.approx(0.07, abs=1e-6)
    counts = np.bincount(np.searchsorted(ends, part.sample(4_000, random_state=0)[:, 0]))
    assert stats.chisquare(counts, 4_000 * np.diff(levels, prepend=0, append=1)).pvalue > 1e-3
    assert_array_equal(part.quantile([[0, 1]]), part.support_)


def test_skewed_costs_are_as_good_as_a_log_normal():
    truth = stats.lognorm(1.5, scale=60)  # about the medical costs of the RAND experiment
    X, X_test = np.split(truth.rvs((6_000, 1), random_state=0), [1_500])
    for support in ([(0, None)], None):
        model = SoSDensity(support).fit(X)
        assert model.certificate_.converged
        assert model.score(X_test) / 4_500 > truth.logpdf(X_test).mean() - 0.02
        assert 0.4 < model.probability([(5_000, None)]) / truth.sf(5_000) < 2.5


@pytest.mark.parametrize("columns", [1, 2])
def test_a_number_for_alpha_keeps_the_model(columns):
    X, X_test = np.split(np.random.default_rng(0).lognormal(0, 1.5, (2_300, columns)), [300])
    tuned = SoSDensity().fit(X)
    fixed = SoSDensity(alpha=tuned.alpha_).fit(X)
    assert fixed.alpha_ == tuned.alpha_
    assert not fixed.kernel_.is_stationary()
    assert fixed.score(X_test) / 2_000 > tuned.score(X_test) / 2_000 - 0.03


def test_rbf_is_the_default_without_warps():
    assert SoSDensity(kernel="rbf").fit(FRAME[["cost"]]).kernel_.is_stationary()
    X = stats.norm.ppf((np.arange(100)[:, None] + 0.5) / 100)  # which no warp makes more normal
    plain, default = (SoSDensity(kernel=kernel).fit(X) for kernel in ("rbf", "auto"))
    assert_allclose(plain.score_samples(X), default.score_samples(X))


@pytest.mark.parametrize(("columns", "seed"), [(150, 0), (200, 1), (300, 2), (600, 3)])
def test_many_columns_keep_the_model(columns, seed):
    X, X_test = np.split(np.random.default_rng(seed).uniform(size=(60, columns)), [30])
    assert SoSDensity([(0, 1)] * columns, kernel="rbf").fit(X).score(X_test) / 30 > -1
    model = SoSDensity(kernel="rbf").fit(X)
    assert model.certificate_.converged
    assert model.probability([(None, 0.5)] + [(None, None)] * (columns - 1)) == pytest.approx(
        0.5, abs=0.25
    )


def test_what_a_float_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="fewer columns"):
        SoSDensity(kernel="rbf").fit(np.random.default_rng(0).normal(size=(10, 700)))
    for alpha in ("auto", 1.0):
        with pytest.raises(ValueError, match="cannot hold alpha"):
            SoSDensity(kernel=RBF(1e200), alpha=alpha).fit(1e200 * SIZES[:, None])


def mass_near_50(x):
    """Return the fit's mass from 47 to 53, and that of the likeliest normal distribution."""
    weights = stats.norm.pdf(x, 50)
    normal = stats.norm(np.average(x, weights=weights), np.cov(x, aweights=weights, ddof=0) ** 0.5)
    model = SoSDensity().fit(x[:, None], sample_weight=weights)
    return model.probability([(47, 53)]), normal.cdf(53) - normal.cdf(47)


def test_weights_set_the_spread_and_the_tails():
    assert mass_near_50(np.linspace(0, 100, 401))[0] > 0.98
    # About five points carry the weight, so on one draw in ten even the normal fit misses 0.98.
    draws = np.random.default_rng(0).uniform(0, 100, (12, 150))
    ours, normal = np.transpose([mass_near_50(x) for x in draws])
    assert np.median(ours) > 0.98
    assert np.all(ours > normal - 0.1)


@pytest.mark.parametrize("options", [{}, {"kernel": RBF(1.0), "alpha": 1.0}, {"alpha": 1.0}])
def test_an_offset_changes_nothing(options):
    X = np.random.default_rng(0).normal(size=(150, 1))
    near, far = (SoSDensity(**options).fit(X + c).probability([(c - 1, c + 1)]) for c in (0, 1e12))
    assert far == pytest.approx(near, abs=0.005)
    assert near == pytest.approx(0.68, abs=0.07)


def test_copies_row_order_and_the_unit_of_weight_change_nothing():
    X, counts = FRAME[["cost"]].to_numpy(), 1 + np.arange(80) % 3
    weighted = SoSDensity().fit(X, sample_weight=1e-9 * counts)
    copied = SoSDensity().fit(np.repeat(X, counts, axis=0)[::-1])
    assert_allclose(copied.score_samples(X), weighted.score_samples(X), atol=0.01)


@pytest.mark.parametrize(("unit", "side"), [(1e-200, None), (1e200, None), (1, 1e30)])
def test_extreme_units_and_a_vast_box_fit_as_well(unit, side):
    X = FRAME[["cost"]].to_numpy()
    model = SoSDensity(side and [(-side, side)]).fit(X * unit)
    expected = SoSDensity().fit(X).score(X) / 80
    assert model.score(X * unit) / 80 + np.log(unit) == pytest.approx(expected, abs=0.03)


def test_heavy_rows_in_one_spot_do_not_make_the_tails_a_spike():
    X, weights = np.r_[1e-12 * SIZES[:5], SIZES[5:]][:, None], np.r_[np.full(5, 1e6), np.ones(75)]
    model = SoSDensity(kernel=RBF(0.3), alpha=1.0, n_components=8).fit(X, sample_weight=weights)
    assert model.probability([(-1e-9, 1e-9)]) < 1e-6


def test_rounded_values_do_not_become_spikes():
    X = np.random.default_rng(0).normal(0, 2, size=(400, 2))
    model = SoSDensity(n_components=40).fit(np.column_stack([X[:, 0].round(), X[:, 1]]))
    on, between = model.marginal(0).score_samples([[0.0], [0.5]])
    assert abs(on - between) < 0.3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.conditional({"size": 0.5, "cost": 1}), "fixes every column"),
        (lambda m: m.conditional({"size": 1.5}), r"values\['size'\] is 1.5, outside the support"),
        (lambda m: m.conditional({"cost": np.nan}), r"values\['cost'\] must be a finite number"),
        (lambda m: m.conditional({"price": 1}), "keys of values must .* names among"),
        (lambda m: m.conditional({"size": 0.5, 0: 0.5}), "distinct"),
        (lambda m: m.conditional({}), "keys of values"),
        (lambda m: m.conditional([0.5]), "values must be a dict"),
        (lambda m: m.quantile(0.5), "one column"),
        (lambda m: m.marginal("cost").quantile(50), "q must lie between"),
        (lambda m: m.marginal("cost").quantile(np.nan), "q must"),
        (lambda m: SoSDensity(kernel=m.kernel_).fit(FRAME[["cost"]]), "kernel has 2 columns"),
    ],
)
def test_bad_queries(call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted("strip"))
