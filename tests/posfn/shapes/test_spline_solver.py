"""The interior-point method, against CVXPY and against closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, xlogy

from posfn import SoSQuantileRegressor, SoSRegressor
from posfn._solvers.losses import HuberLoss, LogLoss, PinballLoss, SquaredLoss
from posfn._solvers.spline_problem import Misfit, Region, SplineProblem
from posfn._solvers.spline_solve import solve_spline

SHAPES = {
    "rising": {"monotonic_cst": [1, 0]},
    "both": {"monotonic_cst": [1, -1], "loss": "poisson"},
    "convex": {"curvature_cst": [1, 0], "loss": "huber"},
    "concave and rising": {"curvature_cst": [-1, 0], "monotonic_cst": [1, -1]},
    "bounded": {"upper_bound": 0.6, "loss": "absolute"},
    "proportion": {"loss": "binomial", "monotonic_cst": [1, 0]},
    "quantiles": {"quantiles": (0.2, 0.8), "monotonic_cst": [1, 0], "upper_bound": 0.8},
}


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("name", SHAPES)
def test_cvxpy_gives_the_same_fit(name, n_columns):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(60, 2))
    y = np.clip(expit(6 * X[:, 0] - 2 * X[:, 1] - 2) + 0.1 * rng.normal(size=60), 0, 1)
    options = {k: v[:n_columns] if k.endswith("cst") else v for k, v in SHAPES[name].items()}
    kind, X = SoSQuantileRegressor if name == "quantiles" else SoSRegressor, X[:, :n_columns]
    own, other = (
        kind(alpha=0.01, solver=s, tol=1e-7, **options).fit(X, y) for s in ("auto", "clarabel")
    )
    assert (own.certificate_.solver, other.certificate_.solver) == ("newton", "clarabel")
    assert own.certificate_.kind == other.certificate_.kind == "duality_gap"
    assert own.certificate_.objective == pytest.approx(other.certificate_.objective, rel=1e-5)
    assert_allclose(own.predict(X), other.predict(X), atol=1e-4)


def rising_region():
    rows = np.vstack([-np.diff(np.eye(6), axis=0, prepend=0), np.eye(6)[-1:]])
    inside = np.linalg.solve(np.tri(6), np.linspace(-0.5, 0.5, 6))
    return Region(1.0, np.tri(6), sparse.csr_array(rows), np.r_[np.zeros(6), 2.0], inside)


@pytest.mark.parametrize("mean", [None, 0.1, 1.9])
@pytest.mark.parametrize("seed", range(12))
def test_the_optimum_of_a_model_written_out(seed, mean):
    """Rising points from 0 to 2, under weights that span 1e6."""
    rng, alpha = np.random.default_rng(seed), 10.0 ** (seed % 3 * -3)
    design, y = rng.dirichlet(np.ones(6) / 3, 30), rng.exponential(size=30)
    weights, root = 10 ** rng.uniform(-3, 3, 30), np.tri(6)
    w = cp.Variable(6)
    c = 1 + root @ w
    z, rest = design @ c, y - design @ c
    loss, expression = [
        (SquaredLoss(y, weights), cp.square(rest)),
        (HuberLoss(y, weights, 0.3), cp.huber(rest, 0.3)),
        (PinballLoss(y, weights, np.full(30, 0.8)), cp.maximum(0.8 * rest, -0.2 * rest)),
        (LogLoss(np.zeros(30), weights, 1.0), -cp.log(z)),
    ][seed % 4]
    linear = weights @ design if seed % 4 == 3 else np.zeros(6)
    objective = weights @ expression + linear @ c + alpha * cp.sum_squares(w)
    constraints, total = [cp.diff(c) >= 0, c >= 0, c <= 2], None
    if mean is not None:
        total = weights @ design, mean * weights.sum()
        constraints.append(weights / weights.sum() @ z == mean)
    model = cp.Problem(cp.Minimize(objective / weights.sum()), constraints)
    optimum = weights.sum() * model.solve("CLARABEL")

    problem = SplineProblem(Misfit(design, loss, linear), rising_region(), alpha, total)
    certificate = solve_spline(problem, "auto", tol=1e-7)[1]
    assert certificate.converged
    assert certificate.objective == pytest.approx(optimum, rel=1e-5)
    points, early = solve_spline(problem, "auto", tol=1e-7, max_iter=2)
    assert np.diff(points, prepend=0, append=2).min() >= 0
    assert total is None or total[0] @ points == pytest.approx(total[1], rel=1e-12)
    bound = early.objective - early.gap * loss.gap_scale(early.objective)
    assert bound <= certificate.objective <= early.objective


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_total_from_bound_to_bound(solver):
    def points(mean):
        misfit = Misfit(np.eye(6), SquaredLoss(np.linspace(0.5, 1.5, 6), np.ones(6)))
        problem = SplineProblem(misfit, rising_region(), 1e-9, (np.ones(6), 6 * mean))
        return solve_spline(problem, solver, tol=1e-8)[0]

    assert_allclose(points(0), 0)
    assert_allclose(points(1.25), np.linspace(0.75, 1.75, 6), atol=1e-4)
    assert_allclose(points(2), 2)
    with pytest.raises(ValueError, match="match_total=True cannot be met"):
        points(2.1)


def test_binomial_loss_pools_doses_that_are_out_of_order():
    dose, dead, trials = (
        np.arange(4.0)[:, None],
        np.array([1, 12, 4, 19]),
        np.array([10, 20, 10, 20]),
    )
    model = SoSRegressor(loss="binomial", monotonic_cst=[1], alpha=1e-9)
    f = model.fit(dose, dead / trials, sample_weight=trials).predict(dose)
    assert_allclose(f, [0.1, 16 / 30, 16 / 30, 0.95], atol=2e-3)
    likelihood = np.sum(xlogy(dead, f) + xlogy(trials - dead, 1 - f))
    assert model.certificate_.objective == pytest.approx(-likelihood, rel=1e-3)


def test_trials_as_weights_equal_a_row_for_each_trial():
    dose, dead = np.arange(5.0), np.array([1, 2, 5, 7, 7])
    outcomes = np.concatenate([np.arange(8) < count for count in dead]).astype(float)
    model = SoSRegressor(loss="binomial", monotonic_cst=[1], alpha=0.01)
    grouped = model.fit(dose[:, None], dead / 8, sample_weight=np.full(5, 8)).predict(dose[:, None])
    single = model.fit(np.repeat(dose, 8)[:, None], outcomes).predict(dose[:, None])
    assert_allclose(single, grouped, atol=1e-3)


def test_a_callable_loss_takes_a_shape():
    x = np.linspace(0, 1, 30)[:, None]
    y = 1 + np.sin(5 * x[:, 0])
    named, custom = (
        SoSRegressor(loss=loss, alpha=1e-3, monotonic_cst=[-1], match_total=True).fit(x, y)
        for loss in ("squared", lambda y, f: cp.square(y - f))
    )
    assert_allclose(custom.predict(x), named.predict(x), atol=1e-3)


def test_newton_refuses_a_callable_loss_with_a_shape():
    model = SoSRegressor(loss=lambda y, f: cp.square(y - f), monotonic_cst=[1], solver="newton")
    with pytest.raises(ValueError, match="solver='newton' needs a built-in loss"):
        model.fit(np.arange(30.0)[:, None], np.arange(30.0))
