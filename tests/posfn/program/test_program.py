"""The open CVXPY model."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from posfn import SolverError, SoSProgram, SoSRegressor

X = np.linspace(0, 1, 10)[:, None]
Y = np.maximum(0, np.sin(2 * np.pi * X[:, 0]))
GRID = np.linspace(-5, 5, 1001)[:, None]
KERNEL = Matern(0.2, nu=2.5)
CONES = ["full", "diagonal", "symmetrized"]


@pytest.mark.parametrize("cone", CONES)
def test_plain_objective_is_the_regressors(cone):
    weights = np.linspace(0, 2, 10) + 0.5
    program = SoSProgram(KERNEL, X, cone)
    f = program.solve(program.objective(Y, 1e-2, weights))
    model = SoSRegressor(KERNEL, alpha=1e-2, cone=cone).fit(X, Y, weights)
    assert program.certificate_.objective == pytest.approx(model.certificate_.objective, rel=1e-5)
    assert_allclose(f(GRID), model.predict(GRID), atol=1e-3)
    assert_allclose(program.values.value, f(X), atol=1e-6)
    assert program.penalty.value == pytest.approx(np.sum((f.factor.T @ f.factor) ** 2), rel=1e-5)


@pytest.mark.parametrize("cone", CONES)
@pytest.mark.parametrize("solver", ["scs", "clarabel"])
def test_own_constraint(cone, solver):
    program = SoSProgram(KERNEL, X, cone)
    f = program.solve(program.objective(Y, 1e-2), [program.values_at([[0.7]]) >= 2], solver=solver)
    assert f([[0.7]])[0] == pytest.approx(2, abs=1e-5)
    assert f(GRID).min() >= 0


@pytest.mark.parametrize("cone", CONES)
@pytest.mark.parametrize("solver", ["scs", "clarabel"])
def test_parameter_for_alpha_matches_fresh_programs(cone, solver):
    program, alpha = SoSProgram(KERNEL, X, cone), cp.Parameter(nonneg=True)
    objective = program.objective(Y, alpha)
    for value in (1.0, 1e-2):
        alpha.value = value
        f = program.solve(objective, solver=solver)
        fresh = SoSProgram(KERNEL, X, cone)
        expected = fresh.solve(fresh.objective(Y, value), solver=solver)
        assert_allclose(f(GRID), expected(GRID), atol=1e-4)

        by_hand = np.sum((Y - f(X)) ** 2) + value * np.sum((f.factor.T @ f.factor) ** 2)
        assert program.certificate_.converged
        assert program.certificate_.objective == pytest.approx(by_hand, rel=1e-5)
        assert program.certificate_.objective == pytest.approx(fresh.certificate_.objective)


def test_parameter_for_alpha_lets_cvxpy_compile_once():
    objective = SoSProgram(KERNEL, X).objective(Y, cp.Parameter(nonneg=True))
    assert objective.is_dcp(dpp=True)


def test_bad_parameter_for_alpha():
    program = SoSProgram(KERNEL, X)
    with pytest.raises(ValueError, match=r"alpha must .*nonneg=True.*may be negative"):
        program.objective(Y, cp.Parameter(value=1.0))
    with pytest.raises(ValueError, match="alpha must be a scalar"):
        program.objective(Y, cp.Parameter(2, nonneg=True))
    with pytest.raises(ValueError, match="parameter weight has no value"):
        program.solve(program.objective(Y, cp.Parameter(nonneg=True, name="weight")))


def test_own_loss_ignores_an_outlier():
    y = X[:, 0] ** 2
    program = SoSProgram(DotProduct(), X)
    f = program.solve(cp.norm1(program.values - (y + 9 * np.eye(10)[4])) + 1e-4 * program.penalty)
    assert_allclose(f(X), y, atol=1e-4)


def test_own_problem():
    program = SoSProgram(KERNEL, X)
    with pytest.raises(ValueError, match="no value"):
        program.function()
    cp.Problem(cp.Minimize(program.objective(Y, 1e-4)), program.constraints).solve("CLARABEL")
    assert_allclose(program.function()(X), Y, atol=1e-2)
    assert program.function()(GRID).min() >= 0


@pytest.mark.parametrize("cone", CONES)
def test_gradient_at_matches_finite_differences(cone):
    inputs, points = np.split(np.random.default_rng(0).uniform(size=(11, 2)), [8])
    program = SoSProgram(Matern([0.3, 0.5], nu=2.5), inputs, cone)
    f = program.solve(program.objective(inputs.sum(axis=1), 1e-2))
    expected = [(f(points + step) - f(points - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_allclose(program.gradient_at(points).value, np.transpose(expected), atol=1e-5)


def test_gradient_constraint_makes_the_fit_rise():
    program, knots = SoSProgram(RBF(0.3), X), np.linspace(0, 1, 40)[:, None]
    f = program.solve(program.objective(Y, 1e-2), [program.gradient_at(knots) >= 0])
    assert f.gradient(knots).min() > -1e-5


@pytest.mark.parametrize("solver", ["scs", "clarabel"])
def test_programs_with_no_answer(solver):
    program = SoSProgram(KERNEL, X)
    with pytest.raises(SolverError, match="infeasible"):
        program.solve(program.penalty, [program.values[0] <= -1], solver=solver)
    with pytest.raises(SolverError, match="unbounded"):
        program.solve(cp.Maximize(cp.sum(program.values)), solver=solver)


def test_failed_solve_drops_the_last_certificate():
    program = SoSProgram(KERNEL, X)
    program.solve(program.objective(Y, 1e-2))
    with pytest.raises(SolverError):
        program.solve(program.penalty, [program.values[0] <= -1])
    assert not hasattr(program, "certificate_")


def test_solve_cut_short_warns_and_stays_non_negative():
    program = SoSProgram(KERNEL, X)
    with pytest.warns(ConvergenceWarning):
        f = program.solve(program.objective(Y, 1e-4), max_iter=5)
    assert f(GRID).min() >= 0


def test_bad_arguments():
    program = SoSProgram(KERNEL, X)
    with pytest.raises(ValueError, match="objective is not convex"):
        program.solve(-program.penalty)
    with pytest.raises(ValueError, match="constraint is not convex"):
        program.solve(program.penalty, [program.penalty >= 1])
    with pytest.raises(ValueError, match="holds NaN"):
        program.solve(cp.norm1(program.values - np.nan * Y))
    with pytest.raises(ValueError, match="solver must be"):
        program.solve(program.penalty, solver="newton")
    with pytest.raises(ValueError, match="y must have shape"):
        program.objective(Y[1:], 1.0)
    with pytest.raises(ValueError, match="2 columns"):
        program.values_at([[0.0, 1.0]])
    with pytest.raises(ValueError, match="kernel must be"):
        SoSProgram("rbf", X)
