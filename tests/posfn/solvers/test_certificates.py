"""A fit that does not warn is right, by programs and bounds written out here."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSProgram, SoSQuantileRegressor, SoSRegressor
from posfn._solvers import cones, conic

SOLVERS = ["newton", "scs", "clarabel"]


def sine(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 1))
    return X, 1 + np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=n)


def fit(X, y, weights=None, **options):
    """Return a model that has warned if, and only if, its certificate failed."""
    model = SoSRegressor(RBF(0.3), **{"n_components": 5, "max_iter": 1_500} | options)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y, weights)
    assert bool(seen) != model.certificate_.converged
    return model


def optimum(model, X, loss, pinned=None):
    """Return the best values at X on the model's features, and the least objective."""
    F = model.function_.features(X)
    Q = cp.Variable((F.shape[1],) * 2, PSD=True)
    f = cp.sum(cp.multiply(F @ Q, F), axis=1)
    objective = loss(f) + model.alpha_ * cp.sum_squares(cp.vec(Q, order="C"))
    problem = cp.Problem(cp.Minimize(objective), [] if pinned is None else [f[0] == pinned])
    problem.solve(solver="CLARABEL")
    return f.value, problem.value


def optimum_with_a_hole(model, X, y):
    """As y[0] falls without end, Q must vanish on that row's features."""
    F = model.function_.features(X)
    F = F[1:] @ np.linalg.svd(F[:1])[2][1:].T
    Q = cp.Variable((F.shape[1],) * 2, PSD=True)
    f = cp.sum(cp.multiply(F @ Q, F), axis=1)
    objective = cp.sum_squares(f - y[1:]) + model.alpha_ * cp.sum_squares(cp.vec(Q, order="C"))
    cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    return np.append(0, f.value)


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_huge_weight_gives_the_optimum_or_a_warning(solver):
    X, y = sine(50)
    weights = np.append(1e8, np.ones(49))
    model = fit(X, y, weights, loss="absolute", alpha=0.01, n_components=8, solver=solver)
    _, best = optimum(model, X, lambda f: cp.norm1(f[1:] - y[1:]), pinned=y[0])
    certificate = model.certificate_
    assert certificate.kind == "duality_gap"
    assert certificate.objective * (1 - certificate.gap) <= best * (1 + 1e-6)
    assert certificate.converged or solver == "scs"


@pytest.mark.parametrize("seed", range(4))
def test_a_heavy_row_at_a_kink_is_met_exactly(seed):
    X, y = sine(20, seed)
    y[0] = 1.0
    model = fit(X, y, np.append(1e8, np.ones(19)), loss="absolute", alpha=0.01)
    _, best = optimum(model, X, lambda f: cp.norm1(f[1:] - y[1:]), pinned=1.0)
    assert model.certificate_.objective == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_offset_gives_the_optimum_or_a_warning(solver):
    X, y = sine(50)
    model = fit(X, y + 1e4, alpha=1e-8, n_components=8, solver=solver)
    # So far above zero the cone is idle, and the problem is a ridge regression.
    F = model.function_.features(X)
    design = np.vstack([np.einsum("ij,ik->ijk", F, F).reshape(50, -1), 1e-4 * np.eye(81)])
    target = np.append(y + 1e4, np.zeros(81))
    ridge = np.linalg.lstsq(design, target)[0]
    relaxed = np.sum((design @ ridge - target) ** 2)
    newton = fit(X, y + 1e4, alpha=1e-8, n_components=8).certificate_
    assert newton.converged
    assert relaxed <= newton.objective <= 1.5 * relaxed
    certificate = model.certificate_
    assert certificate.objective <= newton.objective * (1 + 1e-4) or not certificate.converged


@pytest.mark.parametrize("options", [{}, {"loss": "huber", "delta": 1e7}])
def test_a_target_far_below_zero_is_a_constant(options):
    X, y = sine(50)
    y[0] = -1e6
    model = fit(X, y, alpha=1e-3, **options)
    assert model.certificate_.converged
    assert_allclose(model.predict(X), optimum_with_a_hole(model, X, y), atol=2e-3)
    V = model.function_.factor
    rest = np.sum((model.predict(X) - y)[1:] ** 2) + 1e-3 * np.sum((V @ V.T) ** 2)
    assert model.certificate_.objective - 1e12 == pytest.approx(rest, rel=1e-3)


def test_a_code_for_missing_does_not_choose_the_model():
    X, y = sine(60)
    y[0] = -9999
    model, latent = SoSRegressor("rbf", n_components=8).fit(X, y), SoSRegressor().fit(X, y)
    assert_allclose(model.predict(X), optimum_with_a_hole(model, X, y), atol=1e-2)
    y[0] = -y.max()
    assert model.alpha_ == SoSRegressor("rbf", n_components=8).fit(X, y).alpha_
    assert_allclose(latent.predict(X), SoSRegressor().fit(X, y).predict(X))


def test_many_targets_far_below_zero_leave_the_quantiles_alone():
    X, y = sine(30)
    near, far = (
        SoSQuantileRegressor([0.5, 0.9], kernel=RBF(0.3), alpha=0.1, n_components=4, cv=2).fit(
            X, np.where(np.arange(30) % 4, np.abs(y), low)
        )
        for low in (0.0, -1e8)
    )
    assert_allclose(far.predict(X), near.predict(X), atol=1e-2)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(6))
def test_units_and_wild_weights_hide_no_row(seed, solver):
    rng = np.random.default_rng(seed)
    X, y = sine(16, seed)
    y, unit = np.abs(y) + rng.choice([0, 30]), 10.0 ** rng.integers(-12, 13)
    weights = np.append(1e9, 10 ** rng.uniform(-1, 1, 15))
    loss, power = [("squared", 0), ("poisson", 1)][seed % 2]
    model = fit(X, y * unit, weights, loss=loss, alpha=0.01 / unit**power, solver=solver)
    model.alpha_, w = 0.01, weights[1:]
    rest = {
        "squared": lambda f: w @ cp.square(f[1:] - y[1:]),
        "poisson": lambda f: w @ cp.kl_div(y[1:], f[1:]),
    }[loss]
    expected, _ = optimum(model, X, rest, pinned=y[0])
    is_right = np.allclose(model.predict(X) / unit, expected, atol=0.02 * y.mean())
    assert is_right or (solver != "newton" and not model.certificate_.converged)


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_heavy_count_does_not_hide_the_rows_without_any(solver):
    X, y = sine(12)[0], np.eye(12)[0]
    model = fit(X, y, 1 + 1e10 * y, loss="poisson", alpha=0.01, solver=solver)
    expected, _ = optimum(model, X, lambda f: cp.sum(f[1:]), pinned=1.0)
    is_right = np.allclose(model.predict(X), expected, atol=0.02)
    assert is_right or (solver != "newton" and not model.certificate_.converged)


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "poisson"])
@pytest.mark.parametrize("match_total", [False, True])
def test_a_solvers_own_dual_point_proves_its_answer(loss, match_total, monkeypatch):
    monkeypatch.setattr(conic._Check, "_newton_bound", -np.inf)
    X, y = sine(12)
    y = 40 * (np.abs(y) if loss == "poisson" else y - 0.4)
    options = {"loss": loss, "alpha": 0.1, "match_total": match_total, "tol": 1e-5}
    certificate = fit(X, y, solver="clarabel", **options).certificate_
    assert (certificate.converged, certificate.kind) == (True, "duality_gap")
    assert certificate.objective == pytest.approx(
        fit(X, y, **options).certificate_.objective, rel=1e-4
    )


@pytest.fixture
def lost_penalty(monkeypatch):
    """Make the penalty compile to zero and still evaluate rightly, as CVXPY 1.9.2 did."""
    build = cones._FullModel.__init__

    def faulty(self, order):
        build(self, order)
        self.penalty = cp.sum(0 * self.variable)
        self.penalty.numeric = lambda _: np.sum(self.variable.value**2)

    monkeypatch.setattr(cones._FullModel, "__init__", faulty)


@pytest.mark.usefixtures("lost_penalty")
@pytest.mark.parametrize("solver", ["scs", "clarabel"])
class TestAnErrorInTheCompiler:
    @pytest.mark.parametrize("loss", ["squared", lambda y, f: cp.square(y - f)])
    def test_fails_a_fit(self, solver, loss):
        model = fit(*sine(20), alpha=0.1, n_components=2, solver=solver, loss=loss)
        assert model.certificate_.gap > 1e-3

    def test_fails_a_program(self, solver):
        X, y = sine(20)
        program = SoSProgram(RBF(0.3), X, n_components=2)
        with pytest.warns(ConvergenceWarning):
            program.solve(program.objective(y, 0.1), solver=solver)
        with pytest.warns(ConvergenceWarning):
            program.solve(
                cp.sum_squares(program.values - y), [program.penalty <= 0.1], solver=solver
            )


@pytest.mark.parametrize("solver", ["scs", "clarabel"])
def test_a_program_on_tiny_data_is_right_or_warns(solver):
    X, y = sine(20)
    program = SoSProgram(RBF(0.3), X, n_components=5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        f = program.solve(program.objective(1e-8 * y, 0.01), solver=solver)
    is_right = np.allclose(1e8 * f(X), fit(X, y, alpha=0.01).predict(X), atol=1e-2)
    assert is_right or not program.certificate_.converged


@pytest.mark.parametrize("solver", [*SOLVERS, "factored"])
def test_an_outlier_that_a_heavy_twin_holds_down_is_a_constant(solver):
    X, y = sine(16)
    X[1], y[0], y[1] = X[0], 1.0, 1e5
    model = fit(X, y, np.append(1e10, np.ones(15)), alpha=1e-3, solver=solver, max_iter=300)
    expected, _ = optimum(model, X, lambda f: cp.sum_squares(f[2:] - y[2:]), pinned=1.0)
    is_right = np.allclose(model.predict(X), expected, atol=0.02)
    assert is_right or (solver != "newton" and not model.certificate_.converged)


def test_the_penalty_places_the_fit_where_the_loss_is_flat():
    X = np.repeat(np.linspace(0, 1, 4), 2)[:, None]
    low = np.repeat([1.0, 0.5, 1.2, 0.3], 2)
    y = low + [0, 3] * 4
    model = fit(X, y, loss="absolute", alpha=1e-6)
    # Any fit between each pair has the same loss, so the answer is the one of least norm.
    model.alpha_ = 1.0
    expected, _ = optimum(model, X, lambda f: 1e3 * cp.norm1(f - y))
    assert model.certificate_.converged
    assert_allclose(model.predict(X), expected, atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_heavy_count_is_met_exactly(seed):
    X, y = sine(12, seed)
    y = np.abs(y)
    model = fit(X, y, np.append(1e10, np.ones(11)), loss="poisson", alpha=1e-4)
    expected, _ = optimum(model, X, lambda f: cp.sum(cp.kl_div(y[1:], f[1:])), pinned=y[0])
    assert model.certificate_.converged
    assert_allclose(model.predict(X), expected, atol=0.02)
