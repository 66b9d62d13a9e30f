"""The interior-point method on a user's program, against Clarabel, SCS and closed forms."""

import runpy
import signal
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from posfn import SolverError, SoSProgram, SoSRegressor

SEEDED = runpy.run_path(
    str(Path(__file__).parents[3] / "examples/benchmarks/program_robustness.py")
)
KERNEL = Matern(0.4, nu=2.5)


def sample(n, p=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, p))
    return X, np.sin(5 * X.sum(axis=1)) ** 2 + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("seed", range(16))
def test_seeded_programs_in_any_units_agree_with_clarabel(seed):
    theirs, ours = SEEDED["compare"](seed)
    assert theirs == "unsure" or ours == {"optimal": "agrees"}.get(theirs, theirs)


@pytest.mark.parametrize("peer", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("n_rows", [12, 60])  # fewer and more than the entries of Q
def test_variables_and_dual_values_are_cvxpys(n_rows, peer):
    X, y = sample(n_rows)
    program, level, pair = SoSProgram(KERNEL, X, n_components=6), cp.Variable(), cp.Variable(2)
    objective = cp.sum_squares(program.values + level - y) + cp.norm2(pair - 1) + level**2
    objective += 0.01 * program.penalty + 0.01 * program.trace
    constraints = [
        program.values_at([[0.5]]) == 0.9,
        program.gradient_at([[0.1], [0.9]]) <= 0.5,
        cp.norm2(pair) <= program.values_at([[0.0]])[0],
        cp.diag(pair) << 0.2 * np.eye(2) + 0.01,
    ]

    def answers():
        duals = [constraint.dual_value for constraint in constraints + program.constraints]
        return np.hstack([*map(np.ravel, duals), level.value, pair.value, program.values.value])

    program.solve(objective, constraints, tol=1e-9)
    ours, problem = answers(), cp.Problem(cp.Minimize(objective), constraints + program.constraints)
    problem.solve(peer, **({"eps": 1e-9} if peer == "SCS" else {}))
    assert program.certificate_.solver == "interior"
    assert program.certificate_.objective == pytest.approx(problem.value, rel=1e-6)
    assert_allclose(ours, answers(), atol=2e-3)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_global_minimum_meets_its_optimality_conditions(intercept):
    X = np.random.default_rng(0).uniform(-1, 1, (120, 2))
    h, level, kernel = np.sum((X - 0.3) ** 2, axis=1), cp.Variable(), Matern(0.7, nu=0.5)
    program = SoSProgram(kernel, X, fit_intercept=intercept, n_components=None)
    fit = program.values + level == h
    f = program.solve(cp.Maximize(level - 1e-3 * program.trace), [fit])
    weights, features = fit.dual_value, program.features(X)
    assert_allclose(f(X) + level.value, h, atol=1e-6)
    assert weights.sum() == pytest.approx(1)
    assert np.linalg.eigvalsh((features.T * weights) @ features)[0] > -1e-3 - 1e-7
    assert weights @ h == pytest.approx(program.certificate_.objective, abs=1e-7)
    assert_allclose(weights @ X, 0.3, atol=0.05)


def test_the_frobenius_penalty_on_many_features_is_the_regressors():
    X, y = sample(150, 2)
    program = SoSProgram(KERNEL, X, n_components=40)
    f = program.solve(cp.norm1(program.values - y) + 0.01 * program.penalty)
    model = SoSRegressor(KERNEL, alpha=0.01, loss="absolute", n_components=40).fit(X, y)
    assert program.certificate_.objective == pytest.approx(model.certificate_.objective, rel=2e-6)
    assert_allclose(f(X), model.predict(X), atol=1e-2)


def test_two_programs_in_different_units():
    X, y = sample(20)
    first, second = (SoSProgram(k, X, n_components=5) for k in (KERNEL, RBF(0.2)))

    def objective(unit):
        fit = cp.sum_squares(first.values - second.values / unit - (y - 0.5))
        return fit + 0.1 * first.trace + 0.1 * second.penalty / unit**2

    expected = cp.Problem(cp.Minimize(objective(1)), first.constraints + second.constraints)
    expected.solve("CLARABEL")
    values = second.function()(X)
    first.solve(objective(1e8))  # the second's cone goes without saying
    assert first.certificate_.objective == pytest.approx(expected.value, rel=1e-6)
    assert_allclose(second.function()(X) / 1e8, values, atol=1e-3)


def test_expressions_in_the_variable_itself():
    X, y = sample(15)
    program = SoSProgram(KERNEL, X, n_components=4)
    Q, features = program.variable, program.features(X)
    objective = cp.sum_squares(cp.diag(features @ Q @ features.T) - y) + cp.lambda_max(Q)
    constraints = [Q[0, 1] == 0.1, cp.trace(Q) <= 1]
    program.solve(objective, constraints)
    expected = cp.Problem(cp.Minimize(objective), constraints + program.constraints)
    assert program.certificate_.solver == "interior"
    assert program.certificate_.objective == pytest.approx(expected.solve("CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("discount", [0.0, 0.9])  # the second is a Bellman inequality at rest
def test_a_value_of_zero_is_met_exactly(discount):
    X = np.linspace(-1, 1, 9)[:, None]
    program = SoSProgram(DotProduct(), X)
    y = (X[:, 0] - 0.5) ** 2
    zero = program.values[4] <= discount * program.values_at([[0.0]])[0]
    f = program.solve(cp.sum_squares(program.values - y), [zero])
    squares = X[:, 0] ** 2  # the only such function is a multiple of x²
    assert_allclose(f(X), squares * (squares @ y) / (squares @ squares), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_an_exponential_cone_goes_to_clarabel(unit):
    X, y = sample(15)
    program, counts = SoSProgram(RBF(1e9), 1e9 * X, n_components=1), np.abs(y)
    values = program.values / unit
    f = program.solve(cp.sum(values) - counts @ cp.log(values), [cp.diff(program.values) == 0])
    assert (program.certificate_.solver, program.certificate_.converged) == ("clarabel", True)
    assert_allclose(f(1e9 * X) / unit, counts.mean(), rtol=1e-3)


@pytest.mark.parametrize("solver", ["auto", "scs", "clarabel"])
@pytest.mark.parametrize("span", [1e-9, 1e9])
def test_a_slope_constraint_holds_in_any_units(span, solver):
    u = np.linspace(0, 1, 30)
    program = SoSProgram(RBF(0.3 * span), span * u[:, None], n_components=8)
    slopes = program.gradient_at(span * u[:, None])
    f = program.solve(program.objective(np.sin(5 * u) ** 2, 0.01), [slopes >= 0], solver=solver)
    assert span * f.gradient(span * u[:, None]).min() > -1e-5
    assert np.diff(f(span * u[:, None])).min() > -1e-3


def test_another_solver_cannot_pass_a_broken_slope():
    u = np.linspace(0, 1, 30)
    program = SoSProgram(RBF(3e11), 1e12 * u[:, None], "diagonal", n_components=8)
    rising = program.gradient_at(1e12 * u[:, None]) >= 0
    with pytest.warns(ConvergenceWarning):
        program.solve(program.objective(np.sin(5 * u) ** 2, 0.01), [rising], solver="osqp")


@pytest.mark.parametrize("bound", [1e12, 1e20, np.inf])
def test_loose_bounds_do_not_set_the_unit(bound):
    X, _ = sample(10)
    program = SoSProgram(KERNEL, X)
    objective = program.penalty - cp.sum(program.values)
    f = program.solve(objective, [program.values <= bound])
    features = program.features(X)
    assert_allclose(f.factor @ f.factor.T, features.T @ features / 2, atol=1e-2)


def test_an_optimum_of_zero_at_the_zero_function():
    program, free = SoSProgram(KERNEL, sample(5)[0]), cp.Variable()
    program.solve(program.trace + cp.abs(free - 0.3))
    assert program.certificate_.objective == pytest.approx(0, abs=1e-8)


def test_a_tiny_margin_does_not_set_the_unit():
    program, other = SoSProgram(KERNEL, sample(10)[0]), cp.Variable()
    bounds = [program.values >= 1e-12, program.values <= 1, other >= 1]
    program.solve(other - cp.sum(program.values), bounds)
    assert program.certificate_.objective == pytest.approx(-9)


def test_a_divergence_of_large_numbers():
    X, y = sample(12)
    program, objectives = SoSProgram(KERNEL, X, n_components=4), []
    for unit in (1.0, 1e8):
        program.solve((cp.sum(cp.kl_div(unit * y**2, program.values)) + program.trace) / unit)
        objectives.append(program.certificate_.objective)
    assert objectives[1] == pytest.approx(objectives[0], rel=1e-5)


@pytest.mark.parametrize("solver", ["auto", "scs", "osqp"])
def test_a_diagonal_variable(solver):
    X, y = sample(10)
    program, D = SoSProgram(KERNEL, X, "diagonal"), cp.Variable((2, 2), diag=True)
    program.solve(program.objective(y, 0.1) + cp.sum_squares(D - 1), [D <= 2], solver=solver)
    assert_allclose(D.value.toarray(), np.eye(2), atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "scs", "clarabel"])
def test_too_few_landmarks_are_named_only_where_they_are_the_cause(solver):
    X, y = sample(30)
    program = SoSProgram(KERNEL, X, n_components=4)
    with pytest.raises(SolverError, match=r"infeasible.*too few landmarks.*n_components"):
        program.solve(program.trace, [program.values == np.abs(y)], solver=solver)
    with pytest.raises(SolverError, match=r"infeasible\. No sum of squares"):
        program.solve(program.trace, [program.values <= -1], solver=solver)


def test_a_way_down_with_no_place_to_start_is_infeasible():
    program, free = SoSProgram(KERNEL, sample(5)[0]), cp.Variable()
    with pytest.raises(SolverError, match="infeasible"):
        program.solve(free, [program.values <= -1e-3])


def test_the_papers_program_converges_on_40_points():
    X = np.linspace(0, 1, 40)[:, None]
    y, kernel = np.maximum(0, np.sin(8 * X[:, 0])), Matern(0.1, nu=1.5)
    model = SoSRegressor(kernel, alpha=0.01, cone="symmetrized", fit_intercept=False).fit(X, y)
    G, a = kernel(X), cp.Variable(40)
    cost = cp.sum_squares(y - G**2 @ a) + 0.01 * cp.quad_form(a, G**2)
    expected = cp.Problem(cp.Minimize(cost), [G @ cp.diag(a) + cp.diag(a) @ G >> 0]).solve(
        "CLARABEL"
    )
    assert model.certificate_.solver == "interior"
    assert model.certificate_.objective == pytest.approx(expected, rel=1e-5)


def test_a_callable_loss_gets_the_built_in_losses_model():
    X, y = sample(200, 3)
    named, own = (
        SoSRegressor(KERNEL, alpha=0.1, loss=loss).fit(X, y)
        for loss in ("absolute", lambda y, f: cp.abs(y - f))
    )
    assert own.certificate_.solver == "interior"
    assert own.certificate_.objective == pytest.approx(named.certificate_.objective, rel=1e-5)


def test_a_program_that_is_too_large_in_sum_is_refused():
    X, _ = sample(3_000, 3)
    program = SoSProgram(KERNEL, X, n_components=130)
    parts = [program.values_at(X + shift) <= 1 for shift in (0.1, 0.2)]
    with pytest.raises(ValueError, match=r"too large.*fewer rows"):
        program.solve(cp.norm1(program.values - 1), parts)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_an_interrupt_stops_a_solve():
    X, y = sample(1_500, 2)
    program = SoSProgram(KERNEL, X, n_components=100)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            program.solve(cp.norm1(program.values - y) + program.penalty)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert not hasattr(program, "certificate_")
