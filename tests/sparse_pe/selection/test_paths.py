"""LARS and LASSO paths, against the optimality conditions, enumeration and scikit-learn."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path

from sparse_pe.selection import LARS, Lasso, LinearProblem, SolutionPath

regression = LinearProblem.from_regression


def gaussian(seed, shape=(40, 12)):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape), rng.normal(size=shape[0])


def assert_optimal(path, A, b, tolerance=1e-6):
    """Check every breakpoint and midpoint, and that the path is whole."""
    assert path.l1s[-1] == 0
    assert path.certificate.converged
    l1s = np.append(path.l1s, (path.l1s[1:] + path.l1s[:-1]) / 2)[:, None]
    W = np.vstack([path.coefs, (path.coefs[1:] + path.coefs[:-1]) / 2])
    C = b - W @ A.T
    errors = np.where(W == 0, abs(C) - l1s, abs(C - l1s * np.sign(W)))
    assert errors.max() <= tolerance * abs(b).max()


def assert_regression_optimal(X, y):
    assert_optimal(Lasso().path(regression(X, y)), X.T @ X, X.T @ y)


@pytest.mark.parametrize(
    ("X", "y", "l1", "expected"),
    [
        (np.eye(2), [1, 1], 0.25, [0.75, 0.75]),
        ([[0, 0, 0, -1, 0], [0, -1, 0, 0, 0]], [-2.5, -2.5], 0.002, [0, 2.498, 0, 2.498, 0]),
        (np.eye(2), [2e-7, 1e-7], 0, [2e-7, 1e-7]),
        (np.eye(2), [0, 0], 0, [0, 0]),
        (np.zeros((2, 2)), [1, 1], 0, [0, 0]),
        (np.eye(2), [1, 1], 3, [0, 0]),
    ],
)
@pytest.mark.parametrize("selector", [Lasso, LARS])
def test_known_answers(selector, X, y, l1, expected):
    assert_allclose(selector(l1=l1).solve(regression(X, y)).coef, expected, rtol=1e-12)


def test_tie_in_td():
    problem = LinearProblem.from_factors(np.eye(2), np.eye(2) - 0.5 * np.eye(2), [1, 1])
    assert_allclose(Lasso(0.5).solve(problem).coef, [1, 1])


@pytest.mark.parametrize(("a", "b"), list(product([1e-8, 1, 1e8], repeat=2)))
def test_units_rescale_the_answer(a, b):
    X, y = gaussian(0)
    expected = Lasso(2.0).solve(regression(X, y)).coef
    assert_allclose(Lasso(2 * a * b).solve(regression(a * X, b * y)).coef * a / b, expected)


@pytest.mark.parametrize("distance", [0, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8, 1e-10])
def test_duplicates_and_near_duplicates(distance):
    for seed in range(10):
        X, y = gaussian(seed, (16, 8))
        noise, _ = gaussian(seed + 100, X.shape)
        assert_regression_optimal(np.hstack([X, X + distance * noise]), y)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: np.hstack([X, (X[:, :3] + X[:, 3:6]) / 2, -2 * X[:, :1]]),
        lambda X: (X > 0) * 1.0,
        np.ones_like,
        lambda X: X.reshape(1, -1)[:, :100].reshape(2, 50),
        lambda X: X * np.logspace(-8, 8, X.shape[1]),
    ],
    ids=["collinear", "binary", "ones", "wide", "unequal"],
)
def test_dependent_and_unequal_columns(change):
    for seed in range(10):
        X, y = gaussian(seed, (10, 12))
        X = change(X)
        assert_regression_optimal(X, y[: len(X)])


def test_drop_and_reentry_ends_at_least_squares():
    drops = 0
    for seed in range(10):
        X, y = gaussian(seed, (20, 18))
        X += 2 * gaussian(seed + 100, (20, 1))[0]
        path = Lasso().path(regression(X, y))
        assert_optimal(path, X.T @ X, X.T @ y, 1e-10)
        assert_allclose(path.coefs[-1], np.linalg.lstsq(X, y)[0], atol=1e-8)
        drops += np.sum((path.coefs[:-1] != 0) & (path.coefs[1:] == 0))
    assert drops > 0


def test_a_path_that_does_not_exist_raises():
    with pytest.raises(RuntimeError, match="P-matrix"):
        Lasso(0.5).path(LinearProblem([[-0.2]], [1.0]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("selector", "method"), [(Lasso, "lasso"), (LARS, "lar")])
def test_matches_scikit_learn(selector, method, seed):
    X, y = gaussian(seed, (200, 10))
    alphas, _, coefs = lars_path(X, y, method=method)
    path, expected = (
        selector().path(regression(X, y)),
        SolutionPath.from_sklearn(alphas, coefs, 200),
    )
    assert_allclose(path.l1s, expected.l1s, rtol=0, atol=1e-9)
    assert_allclose(path.coefs, expected.coefs, rtol=0, atol=1e-9)


def test_lars_keeps_atoms_whose_weights_change_sign():
    X, y = gaussian(0, (20, 18))
    X += 2 * gaussian(100, (20, 1))[0]
    path = LARS().path(regression(X, y))
    C, active = (y - path.coefs @ X.T) @ X, path.coefs != 0
    assert_array_equal(active.sum(axis=1), np.arange(19))
    assert_allclose((abs(C) - path.l1s[:, None])[active], 0, atol=1e-9)
    assert (C * path.coefs).min() < -1e-6


@pytest.mark.parametrize("seed", range(10))
def test_p_matrix_matches_enumeration_of_signs(seed):
    M, b = gaussian(seed, (4, 4))
    A = np.eye(4) + 3 * np.triu(M, 1)  # every principal minor is 1
    path, l1 = Lasso().path(LinearProblem(A, b)), 0.2 * abs(b).max()
    assert_optimal(path, A, b, 1e-10)
    found = []
    for signs in map(np.array, product([-1, 0, 1], repeat=4)):
        on, w = signs != 0, np.zeros(4)
        w[on] = np.linalg.solve(A[np.ix_(on, on)], (b - l1 * signs)[on])
        if np.all(np.sign(w) == signs) and abs(b - A @ w).max() <= l1 + 1e-10:
            found.append(w)
    assert_allclose([path.at(l1)], found, atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_atoms", [8, 40])
def test_on_policy_td(seed, n_atoms):
    P = np.random.default_rng(seed).dirichlet(np.full(15, 0.2), size=15)
    weights = np.linalg.matrix_power(P, 1_000)[0]
    Phi, r = gaussian(seed, (15, n_atoms))
    Delta, Z = Phi - 0.95 * P @ Phi, weights[:, None] * Phi
    path = Lasso().path(LinearProblem.from_factors(Phi, Delta, r, weights))
    assert_optimal(path, Z.T @ Delta, Z.T @ r, 1e-9)


def test_stop_reasons():
    problem = LinearProblem(np.eye(3), [3, 2, 1])
    for selector, reason, l1 in [
        (Lasso(0.5), "l1", 0.5),
        (Lasso(n_nonzero_coefs=2), "n_nonzero_coefs", 1),
        (LARS(1), "n_nonzero_coefs", 2),
        (Lasso(residual_tol=0.5), "residual_change", 2),
    ]:
        result = selector.solve(problem)
        assert (result.stop_reason, result.l1) == (reason, l1)
        assert_allclose(result.coef, np.maximum(problem.b - l1, 0))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert Lasso(max_iter=2).solve(problem).stop_reason == "max_iter"


def test_refit_is_least_squares_on_the_support():
    X, y = gaussian(0)
    plain, result = (Lasso(4, refit=refit).solve(regression(X, y)) for refit in (False, True))
    assert 0 < len(plain.support) < 12
    assert_array_equal(np.flatnonzero(result.coef), plain.support)
    assert_allclose(result.coef[plain.support], np.linalg.lstsq(X[:, plain.support], y)[0])


def test_path_at_given_penalties():
    problem = LinearProblem(np.eye(2), [3, 1])
    assert_allclose(Lasso().path(problem, [0.5, 4, 2]).coefs, [[0, 0], [1, 0], [2.5, 0.5]])
    with pytest.raises(ValueError, match="n_nonzero_coefs stops the path"):
        Lasso(n_nonzero_coefs=1).path(problem, [0.5])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(arrays(int, st.tuples(st.integers(1, 6), st.integers(2, 9)), elements=st.integers(-2, 2)))
def test_small_integer_problems(data):
    assert_regression_optimal(data[:, 1:], data[:, 0])


def test_a_weight_that_ends_as_another_atom_enters_is_exactly_zero():
    X, y = np.ones((6, 8)), np.array([0.0, 1, 1, 1, 1, 1])
    X[[0, 2, 2, 3, 4], [0, 0, 1, 1, 2]] = 0, 0, 2, 0, 0
    assert_regression_optimal(X, y)
