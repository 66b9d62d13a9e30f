"""The losses of the regressor, against literal CVXPY models."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from sklearn.utils.estimator_checks import parametrize_with_checks

from posfn import SoSRegressor

RNG = np.random.default_rng(0)
X = np.linspace(0, 1, 14)[:, None]
Y = np.array([2.0, 4, 7, 5, 9, 3, 1, 0, 0, 0, 1, 0, 0, 3])
W = RNG.uniform(0.5, 3, len(X))
GRID = np.linspace(-3, 4, 701)[:, None]
KERNEL, ALPHA, DELTA = RBF(0.15), 0.02, 0.7
LOSSES = ["poisson", "huber", "absolute"]


def fixed(loss, **options):
    return SoSRegressor(
        KERNEL, **{"alpha": ALPHA, "n_components": None, **options}, loss=loss, delta=DELTA
    )


def cubic(y, f):
    return cp.power(cp.abs(y - f), 3)


def literal_loss(loss, y, f, w):
    if loss == "poisson":
        seen = np.flatnonzero(y)
        return w @ f - ((w * y)[seen] @ cp.log(f[seen]) if len(seen) else 0)
    if loss == "huber":
        return w @ cp.huber(y - f, DELTA)
    return w @ (cp.abs(y - f) if loss == "absolute" else loss(y, f))


def literal(loss, y, w, lower_bound=0.0, trace_penalty=0.0, match_total=False, cone="full"):
    """Return the optimum and its values on X."""
    gram = KERNEL(X) + 1
    if cone == "full":
        root = np.linalg.cholesky(KERNEL(X))
        F = np.column_stack([root, np.ones(len(X))])
        Q = cp.Variable((F.shape[1],) * 2, PSD=True)
        f, size, trace = (
            cp.sum(cp.multiply(F @ Q, F), axis=1),
            cp.sum_squares(cp.vec(Q, order="C")),
            cp.trace(Q),
        )
    else:
        a = cp.Variable(len(X), nonneg=True)
        f, size, trace = gram**2 @ a, cp.quad_form(a, gram**2), np.diag(gram) @ a
    f = f + lower_bound
    objective = literal_loss(loss, y, f, w) + ALPHA * size + trace_penalty * trace
    problem = cp.Problem(cp.Minimize(objective), [w @ f == w @ y] if match_total else [])
    # Clarabel may stall by round-off short of its default 1e-8. The tests compare to 1e-5.
    problem.solve("CLARABEL", tol_gap_abs=1e-7, tol_gap_rel=1e-7, tol_feas=1e-7)
    return problem.value, f.value


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options",
    [{}, {"lower_bound": 0.6}, {"trace_penalty": 0.5}, {"match_total": True, "lower_bound": 0.2}],
    ids=["plain", "floor", "trace", "total"],
)
def test_solvers_reach_the_literal_optimum(loss, options):
    optimum, values = literal(loss, Y, W, **options)
    for solver in ("newton", "clarabel"):
        model = fixed(loss, solver=solver, **options).fit(X, Y, sample_weight=W)
        assert model.certificate_.objective == pytest.approx(optimum, rel=1e-5)
        assert_allclose(model.predict(X), values, atol=0.03)
        assert model.predict(GRID).min() >= options.get("lower_bound", 0)
        if "match_total" in options:
            assert W @ model.predict(X) == pytest.approx(W @ Y, rel=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_scs_reaches_the_literal_optimum(loss):
    model = fixed(loss, solver="scs").fit(X, Y, sample_weight=W)
    assert model.certificate_.objective == pytest.approx(literal(loss, Y, W)[0], rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_diagonal_cone(loss):
    model = fixed(loss, cone="diagonal").fit(X, Y, sample_weight=W)
    optimum, _ = literal(loss, Y, W, cone="diagonal")
    assert model.certificate_.objective == pytest.approx(optimum, rel=1e-5)
    assert_allclose((KERNEL(X) + 1) ** 2 @ model.dual_coef_, model.predict(X), atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_cones_are_nested(loss):
    objectives = [
        SoSRegressor(RBF(0.05), alpha=ALPHA, loss=loss, cone=cone, fit_intercept=False)
        .fit(X, Y)
        .certificate_.objective
        for cone in ("full", "diagonal", "symmetrized")
    ]
    assert np.all(np.diff(objectives) >= -1e-5)


@pytest.mark.parametrize("solver", ["newton", "clarabel"])
@pytest.mark.parametrize("floor", [0.0, 0.5])
def test_poisson_with_no_counts_sits_on_the_floor(solver, floor):
    model = fixed("poisson", solver=solver, lower_bound=floor).fit(X, 0 * Y, sample_weight=W)
    # Away from the rows only the penalty holds f down, so a conic solver's error is its root.
    assert_allclose(model.predict(GRID), floor, atol=0 if solver == "newton" else 1e-4)
    assert model.certificate_.objective == pytest.approx(floor * W.sum(), abs=1e-7)


def test_exposure_pools_counts():
    counts = RNG.poisson(Y + 0.5, (3, len(X)))
    apart = fixed("poisson").fit(np.tile(X, (3, 1)), counts.ravel())
    pooled = fixed("poisson").fit(X, counts.mean(axis=0), sample_weight=np.full(len(X), 3))
    assert_allclose(pooled.predict(X), apart.predict(X), atol=0.01)


@pytest.mark.parametrize("options", [{}, {"lower_bound": 0.6}, {"match_total": True}])
def test_custom_loss_reaches_the_literal_optimum(options):
    model = fixed(cubic, **options).fit(X, Y, sample_weight=W)
    optimum, _ = literal(cubic, Y, W, **options)
    assert model.certificate_.objective == pytest.approx(optimum, rel=1e-5)


def test_custom_loss_is_tuned():
    truth = 4 * np.sin(3 * X[:, 0]) ** 2
    y = truth + np.random.default_rng(1).normal(0, 0.2, len(X))
    model = SoSRegressor(loss=lambda y, f: cp.square(y - f), n_components=4, cv=2).fit(X, y)
    assert np.abs(model.predict(X) - truth).mean() < 0.3


def test_negative_floor():
    shifted = fixed("absolute", lower_bound=-5).fit(X, Y - 5)
    assert_allclose(shifted.predict(GRID) + 5, fixed("absolute").fit(X, Y).predict(GRID), atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_trace_penalty_lowers_the_rank(loss):
    y = 3 + np.random.default_rng(2).uniform(-1, 1, len(X))
    ranks = []
    for penalty in (0.0, 1.0):
        factor = fixed(loss, alpha=0.1, trace_penalty=penalty).fit(X, y).function_.factor
        ranks.append(np.sum(np.linalg.svd(factor, compute_uv=False) ** 2 > 1e-4))
    assert 0 < ranks[1] < ranks[0]


@pytest.mark.parametrize("loss", LOSSES)
def test_units_of_y(loss):
    def predictions(unit):
        model = SoSRegressor(RBF(0.3), loss=loss, lower_bound=0.1 * unit, cv=2)
        return model.fit(X, Y * unit).predict(X) / unit

    plain = predictions(1.0)
    for unit in (1e-9, 1e9):
        assert_allclose(predictions(unit), plain, atol=0.02)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("value", [0.0, 3e-9, 3.0])
@pytest.mark.parametrize("n_rows", [1, 4])
def test_constant_targets(loss, value, n_rows):
    model = SoSRegressor(RBF(1.0), loss=loss).fit(X[:n_rows], np.full(n_rows, value))
    assert_allclose(model.predict(X[:n_rows]), value, rtol=0.02)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
@pytest.mark.parametrize("outlier", [1e3, 1e12])
@pytest.mark.parametrize("alpha", [0.01, "auto"])
def test_gross_outlier(loss, outlier, alpha):
    x = np.linspace(0, 1, 50)[:, None]
    truth = 1 + np.sin(6 * x[:, 0])
    y = truth + np.random.default_rng(3).normal(0, 0.1, len(x))
    y[20] = outlier
    model = SoSRegressor(RBF(0.4), alpha=alpha, loss=loss).fit(x, y)
    assert np.abs(model.predict(x) - truth).mean() < 0.08


@pytest.mark.parametrize("loss", ["huber", "absolute"])
@pytest.mark.parametrize(("weight", "match_total"), [(1, False), (1e3, False), (1, True)])
def test_far_targets_count_in_full(loss, weight, match_total):
    y, w = Y.copy(), W.copy()
    y[3], y[9], w[3] = 900, -100, weight  # the heavy weight draws the fit all the way out
    model = fixed(loss, match_total=match_total).fit(X, y, sample_weight=w)
    optimum, values = literal(loss, y, w, match_total=match_total)
    assert model.certificate_.objective == pytest.approx(optimum, rel=1e-5)
    assert_allclose(model.predict(X), values, atol=0.05, rtol=0.01)


@pytest.mark.parametrize("loss", [*LOSSES, cubic])
def test_pickling(loss):
    model = fixed(loss, n_components=4, lower_bound=0.1).fit(X, Y)
    if callable(loss):
        model.set_params(loss=cp.kl_div)  # this module cannot be imported by name
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(GRID), model.predict(GRID))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "cauchy"}, Y, "loss must be one of"),
        ({"loss": "poisson"}, Y - 1, "y must not be negative"),
        ({"loss": "poisson", "lower_bound": -1}, Y, "lower_bound must not be negative"),
        ({"loss": "huber", "delta": 0}, Y, "delta"),
        ({"lower_bound": np.nan}, Y, "lower_bound"),
        ({"trace_penalty": -1}, Y, "trace_penalty"),
        ({"match_total": True, "lower_bound": 9}, Y, "match_total"),
        ({"loss": lambda y, f: cp.sqrt(f) - y}, Y, "not convex"),
        ({"loss": lambda y, f: 1.0}, Y, "CVXPY expression"),
        ({"loss": lambda y, f: cp.square(f[:2])}, Y, "one entry a row"),
        ({"loss": lambda y, f: np.abs(y - f)}, Y, "CVXPY"),
        ({"loss": lambda y, f: cp.abs(y - f - cp.Variable())}, Y, "variable"),
        ({"loss": lambda y, f: cp.square(Y - f)}, Y, "any subset"),
        ({"loss": cubic, "solver": "newton"}, Y, "built-in loss"),
    ],
)
def test_bad_input(options, y, message):
    with pytest.raises(ValueError, match=message):
        SoSRegressor(KERNEL, **options).fit(X, y)


def test_summed_custom_loss_takes_no_weights():
    model = fixed(lambda y, f: cp.norm1(y - f))
    optimum, _ = literal("absolute", Y, np.ones(len(X)))
    assert model.fit(X, Y).certificate_.objective == pytest.approx(optimum, rel=1e-5)
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, Y, sample_weight=W)


@parametrize_with_checks(
    [SoSRegressor(RBF(8.0), alpha=0.01, loss=loss, delta=1.0, n_components=16) for loss in LOSSES]
)
def test_estimator_checks(estimator, check):
    check(estimator)
