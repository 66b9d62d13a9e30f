"""Speed and memory of the selectors, each beside its peer in one run."""

from functools import partial

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn.linear_model import lars_path, orthogonal_mp
from timing import best_of, compare, peak_gib, run

from sparse_pe import Transitions, ValueEstimator
from sparse_pe.selection import LARS, OMP, Lasso, LinearProblem

STEPS = 200


def designs():
    """Yield 5,000 x 2,000 designs of unit columns, with 100 true atoms."""
    for name, correlation in (("independent", 0.0), ("correlated", 0.9)):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(5_000, 2_000))
        for column in range(1, X.shape[1]):
            fresh = np.sqrt(1 - correlation**2) * X[:, column]
            X[:, column] = correlation * X[:, column - 1] + fresh
        X /= np.linalg.norm(X, axis=0)
        true = rng.choice(X.shape[1], 100, replace=False)
        yield name, X, X[:, true] @ rng.normal(size=100) + 0.02 * rng.normal(size=len(X))


def _race(ours, peers):
    """Time `ours` and the fastest of `peers`. Each returns weights, from X and y alone."""
    seconds, coef = best_of(7, ours)
    peer, reference = min((best_of(5, mode) for mode in peers), key=lambda result: result[0])
    error = np.abs(coef - reference).max() / np.abs(reference).max()
    return f"{compare(seconds, peer)}; weights differ by {error:.0e}", coef, reference


def _unequal_correlations(X, y, coef):
    """Return how far the active correlations are from the largest. LARS keeps that at 0."""
    sizes = np.abs(X.T @ (y - X @ coef))
    return 1 - sizes[coef != 0].min() / sizes.max()


def _solve(selector, X, y):
    return selector.solve(LinearProblem.from_regression(X, y)).coef


def _sklearn_lars(X, y, gram):
    return lars_path(X, y, Gram="auto" if gram else None, max_iter=STEPS, return_path=False)[2]


def lars():
    for name, X, y in designs():
        modes = [partial(_sklearn_lars, X, y, gram) for gram in (False, True)]
        line, *coefs = _race(partial(_solve, LARS(STEPS), X, y), modes)
        ours, peer = (_unequal_correlations(X, y, coef) for coef in coefs)
        yield f"{name}, {line}; error in the conditions: ours {ours:.0e}, peer {peer:.0e}"


def omp():
    for name, X, y in designs():
        peer = partial(orthogonal_mp, X, y, n_nonzero_coefs=STEPS)
        modes = [partial(peer, precompute=gram) for gram in (False, True)]
        yield f"{name}, {_race(partial(_solve, OMP(STEPS), X, y), modes)[0]}"


def _sweep(A, b, l1s, solver):
    """Solve the complementarity program at each penalty, compiled once and warm-started."""
    w, l1 = cp.Variable(len(b)), cp.Parameter(nonneg=True)
    objective = cp.quad_form(w, cp.psd_wrap((A + A.T) / 2)) - b @ w + l1 * cp.norm1(w)
    program = cp.Problem(cp.Minimize(objective), [cp.abs(b - A @ w) <= l1])
    coefs = []
    for l1.value in l1s:
        program.solve(solver, warm_start=True)
        coefs.append(w.value)
    return np.array(coefs)


def lasso_td():
    """Race on a cycle of 2,000 transitions, whose weights are on-policy, with 500 atoms."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2_000, 500)) / np.sqrt(2_000)
    differences = features - 0.9 * np.roll(features, -1, axis=0)
    rewards = differences[:, :25] @ rng.normal(size=25) + 0.05 * rng.normal(size=2_000)
    A, b = features.T @ differences, features.T @ rewards
    assert np.linalg.eigvalsh(A + A.T)[0] > 0
    l1s = np.abs(b).max() * np.geomspace(0.99, 0.01, 50)

    def homotopy():
        path = Lasso(l1s[-1]).path(LinearProblem(A, b))
        return np.array([path.at(l1) for l1 in l1s])

    ours, coefs = best_of(5, homotopy)
    for solver in ("OSQP", "SCS"):  # Clarabel has no warm start, and takes minutes
        peer, reference = best_of(1, partial(_sweep, A, b, l1s, solver))
        error = np.abs(coefs - reference).max() / np.abs(coefs).max()
        yield f"{solver}, {compare(ours, peer)}; weights differ by {error:.0e}"


def _large_sparse_fit():
    rng, size = np.random.default_rng(0), 100_000
    dictionary = sparse.random_array(
        (size, size), density=20 / size, format="csr", random_state=rng
    )
    states = rng.integers(size, size=size)
    data = Transitions(
        states=states,
        rewards=rng.normal(size=size),
        next_states=(states + rng.choice([-1, 1], size)) % size,
    )
    estimator = ValueEstimator(dictionary, discount=0.9, selector=OMP(STEPS))
    seconds, _ = best_of(1, lambda: estimator.fit(data))
    return seconds, len(estimator.support_)


def sparse_omp():
    peak, (seconds, n_atoms) = peak_gib(_large_sparse_fit)
    yield f"{n_atoms} atoms in {seconds:.1f} s, {peak:.2f} GiB at the peak"


if __name__ == "__main__":
    run(__doc__, [lars, omp, lasso_td, sparse_omp])
