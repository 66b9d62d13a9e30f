"""Hessians, integrals and matrix values, against differences, quadrature and closed forms."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic

from posfn import SoSProgram, SoSRegressor

X, POINTS = np.split(np.random.default_rng(0).uniform(size=(13, 2)), [10])
BOX = [(-0.2, 0.7), (0.1, 1.5)]


def any_function(program):
    """Give the program some Q, and return its function."""
    size = program.variable.shape[0]
    root = np.random.default_rng(1).normal(size=(size, size))
    program.variable.value = root @ root.T if program.variable.ndim == 2 else np.abs(root[0])
    return program.function()


def differences(function, points, step=1e-5):
    shifts = step * np.eye(points.shape[1])
    return np.stack([function(points + s) - function(points - s) for s in shifts], -1) / (2 * step)


def quadrature(function, box, count=60):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    axes = [low + (high - low) * (nodes + 1) / 2 for low, high in box]
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(box))
    shares = np.prod(np.meshgrid(*[weights / 2] * len(box)), axis=0).ravel()
    return np.prod(np.diff(box)) * np.tensordot(shares, function(grid), 1)


@pytest.mark.parametrize(
    "kernel",
    [
        RBF([0.3, 0.6]),
        *(Matern([0.5, 0.8], nu=nu) for nu in (1.5, 2.2, 2.5, 3.5, np.inf)),
        2.0 * RBF(0.5) * DotProduct() + Matern(0.4, nu=2.5),
        DotProduct() ** 2,
        DotProduct() ** 1,
        RBF(0.3) ** 0.5,
    ],
    ids=str,
)
def test_hessians_match_differences_of_the_gradient(kernel):
    program, points = SoSProgram(kernel, X), np.vstack([POINTS, X[:1]])
    f = any_function(program)
    expected = differences(f.gradient, points, 1e-6)
    assert_allclose(f.hessian(points), expected, atol=1e-4 * np.abs(expected).max())
    assert_allclose(program.hessian_at(points).value, f.hessian(points), atol=1e-8)


@pytest.mark.parametrize("cone", ["full", "diagonal"])
@pytest.mark.parametrize("kernel", [RBF([0.2, 0.4]), 3.0 * RBF(0.5) * RBF(0.7) ** 2], ids=str)
def test_integrals_match_quadrature(kernel, cone):
    program = SoSProgram(kernel, X, cone)
    f = any_function(program)
    assert f.integral(BOX) == pytest.approx(quadrature(f, BOX), rel=1e-9)
    assert program.integral(BOX).value == pytest.approx(f.integral(BOX), rel=1e-9)
    assert program.trace.value == pytest.approx(np.sum(f.factor**2))
    assert_allclose(program.features(POINTS), f.features(POINTS))


@pytest.mark.parametrize("n_columns", [1, 2])
def test_integrals_survive_a_kernel_matrix_that_is_nearly_singular(n_columns):
    inputs = np.random.default_rng(0).uniform(size=(200, n_columns))
    f, box = any_function(SoSProgram(RBF(0.5), inputs, n_components=None)), [(0, 1)] * n_columns
    assert f.integral(box) == pytest.approx(quadrature(f, box), rel=1e-8)


def test_an_integral_over_the_whole_line():
    f = any_function(SoSProgram(RBF(0.2), X[:, :1], fit_intercept=False))
    assert f.integral([(None, np.inf)]) == pytest.approx(quadrature(f, [(-2, 3)], 300), rel=1e-8)


def test_a_fitted_function_integrates_its_floor_too():
    f = SoSRegressor(RBF(0.5), alpha=0.1, lower_bound=-2.0).fit(X, X[:, 0] - 1).function_
    assert f.integral(BOX) == pytest.approx(quadrature(f, BOX), rel=1e-9)


def test_a_convex_fit_with_a_given_integral():
    program, y = SoSProgram(RBF(0.7), X), np.sin(4 * X[:, 0]) ** 2
    constraints = [program.integral(BOX) == 1, *(H >> 0 for H in program.hessian_at(X))]
    f = program.solve(program.objective(y, 0.01), constraints)
    assert quadrature(f, BOX) == pytest.approx(1, rel=1e-6)
    assert np.linalg.eigvalsh(differences(f.gradient, X)).min() > -1e-5


def test_matrix_values_and_their_calculus():
    program = SoSProgram(RBF(0.5), X, n_components=4, order=3)
    f = pickle.loads(pickle.dumps(any_function(program)))
    lifted = [np.kron(np.eye(3), phi[:, None]) for phi in program.features(POINTS)]
    assert_allclose(f(POINTS), [each.T @ program.variable.value @ each for each in lifted])
    assert_allclose(f.gradient(POINTS), differences(f, POINTS), atol=1e-5)
    assert_allclose(f.hessian(POINTS), differences(f.gradient, POINTS), atol=1e-4)
    assert_allclose(f.integral(BOX), quadrature(f, BOX))
    assert_allclose(program.values_at(POINTS).value, f(POINTS))
    assert_allclose(program.gradient_at(POINTS).value, f.gradient(POINTS))
    assert_allclose(program.hessian_at(POINTS).value, f.hessian(POINTS))
    assert_allclose(program.integral(BOX).value, f.integral(BOX))


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_constant_matrix_is_fitted_by_its_positive_part(solver):
    program, target = SoSProgram(DotProduct(), X, order=2), np.array([[1.0, 2.0], [2.0, 1.0]])
    f = program.solve(program.objective(np.tile(target, (10, 1, 1)), 1e-9), solver=solver)
    assert_allclose(f(X), np.full((10, 2, 2), 1.5), atol=2e-3)


def test_a_bound_on_every_matrix():
    program = SoSProgram(RBF(0.5), X, n_components=3, order=2)
    total = cp.sum(program.values[:, 0, 0] + program.values[:, 1, 1])
    program.solve(cp.Maximize(total), [F << np.diag([1, 2]) for F in program.values])
    assert program.certificate_.objective == pytest.approx(30)


def test_what_has_no_exact_calculus_says_so():
    with pytest.raises(NotImplementedError, match="exact only for Gaussian kernels"):
        SoSProgram(Matern(0.5), X).integral(BOX)
    with pytest.raises(NotImplementedError, match="No Hessian"):
        SoSProgram(RationalQuadratic(), X).hessian_at(X)
    rows = np.random.default_rng(0).uniform(size=(40, 5))
    learned = SoSRegressor().fit(rows, rows[:, 0])
    with pytest.raises(NotImplementedError, match=r"hessian .* table kernel"):
        learned.function_.hessian(rows)
    with pytest.raises(NotImplementedError, match=r"integral .* table kernel"):
        learned.function_.integral([(0, 1)] * 5)
    with pytest.raises(NotImplementedError, match="No Hessian"):
        SoSProgram(learned.kernel_, rows, n_components=3).hessian_at(rows)


def test_bad_arguments():
    program = SoSProgram(RBF(0.5), X)
    with pytest.raises(ValueError, match="box must hold one"):
        program.integral([(0, 1)])
    with pytest.raises(ValueError, match="box must be finite"):
        program.integral([(0, 1), (0, np.inf)])
    with pytest.raises(ValueError, match="order must be an integer"):
        SoSProgram(RBF(0.5), X, order=0)
    with pytest.raises(ValueError, match="order needs cone='full'"):
        SoSProgram(RBF(0.5), X, "diagonal", order=2)
    with pytest.raises(ValueError, match=r"order=500 .* too large"):
        SoSProgram(RBF(0.5), X, order=500)
    with pytest.raises(ValueError, match=r"y must have shape \(10, 2, 2\)"):
        SoSProgram(RBF(0.5), X, order=2).objective(np.ones(10), 1.0)
