"""Updated factorisations and prefetched columns, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import orthogonal_mp
from sklearn.preprocessing import normalize

from sparse_pe.selection import OMP, Lasso, LinearProblem
from sparse_pe.selection._engines import active, lookahead
from sparse_pe.selection._engines.factorization import UpdatedCholesky, UpdatedQR


@pytest.mark.parametrize("kind", [UpdatedCholesky, UpdatedQR])
@pytest.mark.parametrize("size", [2, 5, 30])
def test_appends_and_removals_match_a_dense_solve(kind, size):
    rng = np.random.default_rng(size)
    X, skew = rng.normal(size=(size + 3, size)), rng.normal(size=(size, size))
    A = X.T @ X + (skew - skew.T) * (kind is UpdatedQR)
    factor, atoms = kind(np.empty((0, 0))), []
    for _ in range(400):
        if rng.uniform() < len(atoms) / size:
            position = int(rng.integers(len(atoms)))
            factor.remove(position)
            del atoms[position]
        else:
            new = rng.choice(np.setdiff1d(np.arange(size), atoms))
            atoms.append(new)
            pivot = 1 / np.linalg.inv(A[np.ix_(atoms, atoms)])[-1, -1]
            factor.append(A[atoms, new], A[new, atoms] if kind is UpdatedQR else pivot)
        if atoms:
            rhs = rng.normal(size=len(atoms))
            found = factor.solve(rhs)  # first, so that overwriting rhs would show
            assert_allclose(found, np.linalg.solve(A[np.ix_(atoms, atoms)], rhs), atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 1), (40, 9), (12, 23), (99, 25), (60, 130)])
def test_small_dense_paths_meet_the_conditions(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + rng.normal(size=(shape[0], 1)), rng.normal(size=shape[0])
    path = Lasso().path(LinearProblem.from_regression(X, y))
    correlations, l1s = (y - path.coefs @ X.T) @ X, path.l1s[:, None]
    on_active = np.abs(correlations - l1s * np.sign(path.coefs))
    errors = np.where(path.coefs != 0, on_active, np.abs(correlations) - l1s)
    assert errors.max() < 1e-10 * np.abs(X.T @ y).max()
    assert_allclose(X @ path.coefs[-1], X @ np.linalg.lstsq(X, y, rcond=None)[0], atol=1e-9)


@pytest.mark.parametrize("n_atoms", [1, 5, 120])
@pytest.mark.parametrize("evicts", [False, True])
def test_prefetched_columns_are_those_of_the_matrix(n_atoms, evicts, monkeypatch):
    if evicts:
        monkeypatch.setattr(active, "_CACHED_ENTRIES", 30 * n_atoms)
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 30, n_atoms))
    cache = active.ColumnCache(LinearProblem.from_factors(left, right, np.ones(30)))
    for atom in rng.integers(n_atoms, size=200).tolist():
        promise = np.where(rng.uniform(size=n_atoms) < 0.3, -np.inf, rng.normal(size=n_atoms))
        assert_allclose(cache.get(atom, promise), left.T @ right[:, atom], atol=1e-12)


def test_a_path_through_near_copies_reaches_its_end():
    # A Cholesky pivot taken from a full solve loses this path near its end.
    rng = np.random.default_rng(86)
    n_rows, n_atoms = rng.integers(5, 31, size=2)
    X, y = rng.normal(size=(n_rows, n_atoms)), rng.normal(size=n_rows)
    copies = X[:, rng.integers(n_atoms, size=n_atoms)]
    X = np.hstack([X, copies + 1e-5 * rng.normal(size=copies.shape)])
    path = Lasso().path(LinearProblem.from_regression(X, y))
    excess = np.abs((y - path.coefs @ X.T) @ X) - path.l1s[:, None]
    assert path.l1s[-1] == 0
    assert excess.max() < 1e-6 * np.abs(X.T @ y).max()


@pytest.mark.parametrize("n_rows", [40, 1_100], ids=["all rows", "sampled rows"])
def test_omp_that_looks_ahead_chooses_as_scikit_learn_does(n_rows, monkeypatch):
    monkeypatch.setattr(lookahead, "_LEAST_ENTRIES", 0)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n_rows, 250)), rng.normal(size=n_rows)
    X = normalize(X + np.roll(X, 1, axis=1), axis=0)
    coef = OMP(35).solve(LinearProblem.from_regression(X, y)).coef
    assert_allclose(coef, orthogonal_mp(X, y, n_nonzero_coefs=35), atol=1e-9)
