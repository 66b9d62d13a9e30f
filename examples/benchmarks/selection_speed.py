"""Speed and memory of the selectors, each beside its peer in one run.

adelie's package asks for NumPy 1, but runs on 2 if it is installed with `--no-deps`. Among
correlated neighbours it is hard to guess which atoms will enter, so our working set is twice as
large there.
"""

import warnings
from functools import cache, partial

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path, orthogonal_mp
from sklearn.preprocessing import PolynomialFeatures
from timing import best_of, compare, peak_gib, run

from sparse_pe import Transitions, ValueEstimator
from sparse_pe.selection import LARS, OMP, Lasso, LinearProblem

STEPS = 200
SYNTHETIC = ("independent", "common factor", "neighbours", "wide")


@cache
def design(name):
    """Return unit columns and a target. A synthetic one has 100 true atoms."""
    rng = np.random.default_rng(0)
    if name == "diabetes":
        X, y = load_diabetes(return_X_y=True)
        X = PolynomialFeatures(2, include_bias=False).fit_transform(X)
        X = np.delete(X, 20, axis=1)  # the square of a binary column
        X -= X.mean(axis=0)
        return X / np.linalg.norm(X, axis=0), y - y.mean()
    X = rng.normal(size=(500, 20_000) if name == "wide" else (5_000, 2_000))
    if name == "common factor":
        X += rng.normal(size=(len(X), 1))
    if name == "neighbours":
        for column in range(1, X.shape[1]):
            X[:, column] = 0.9 * X[:, column - 1] + np.sqrt(1 - 0.9**2) * X[:, column]
    X /= np.linalg.norm(X, axis=0)
    true = rng.choice(X.shape[1], 100, replace=False)
    return X, X[:, true] @ rng.normal(size=100) + 0.02 * rng.normal(size=len(X))


def _race(name, ours, peer):
    """Time `ours` and the faster mode of `peer`. Each returns weights, from X and y alone."""
    X, y = design(name)
    steps, repeats = min(STEPS, X.shape[1]), 15 if name == "diabetes" else 5
    seconds, coef = best_of(
        repeats, lambda: ours(steps).solve(LinearProblem.from_regression(X, y)).coef
    )
    # The Gram matrix of the wide design would take 3 GiB, and longer than the other mode.
    modes = [partial(peer, X, y, steps, gram) for gram in (False, True)[: 1 + (name != "wide")]]
    theirs, reference = min((best_of(repeats, mode) for mode in modes), key=lambda pair: pair[0])
    error = np.abs(coef - reference).max() / np.abs(reference).max()
    return f"{name}, {compare(seconds, theirs)}; weights differ by {error:.0e}", coef, reference


def _unequal_correlations(X, y, coef):
    """Return how far the active correlations are from the largest. LARS keeps that at 0."""
    sizes = np.abs(X.T @ (y - X @ coef))
    return (sizes.max() - sizes[coef != 0].min()) / np.abs(X.T @ y).max()


def _sklearn_lars(X, y, steps, gram):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # its error is reported
        return lars_path(X, y, Gram="auto" if gram else None, max_iter=steps, return_path=False)[2]


def _sklearn_omp(X, y, steps, gram):
    return orthogonal_mp(X, y, n_nonzero_coefs=steps, precompute=gram)


def lars():
    for name in (*SYNTHETIC, "diabetes"):
        line, *coefs = _race(name, LARS, _sklearn_lars)
        ours, peer = (_unequal_correlations(*design(name), coef) for coef in coefs)
        yield f"{line}; error in the conditions: ours {ours:.0e}, peer {peer:.0e}"


def omp():
    for name in (*SYNTHETIC, "diabetes"):
        yield _race(name, OMP, _sklearn_omp)[0]


def _homotopy_grid(X, y, l1s):
    return Lasso().path(LinearProblem.from_regression(X, y), l1s).coefs


def _celer_grid(X, y, l1s, tol):
    from celer import celer_path

    return celer_path(X, y, "lasso", alphas=l1s / len(y), tol=tol, max_iter=200)[1].T


def _adelie_grid(X, y, l1s, tol):
    import adelie

    options = {"intercept": False, "early_exit": False, "progress_bar": False, "tol": tol}
    return adelie.grpnet(
        X, adelie.glm.gaussian(y), lmda_path=l1s / len(y), **options
    ).betas.toarray()


def lasso_grid():
    """Race on 100 penalties. A peer gets the loosest tol that brings its weights within 1e-4."""
    for name in ("independent", "neighbours"):
        X, y = design(name)
        l1s = np.abs(X.T @ y).max() * np.geomspace(1, 0.01, 100)
        ours, exact = best_of(3, partial(_homotopy_grid, X, y, l1s))
        columns = np.asfortranarray(X)  # the layout that both peers want, made outside their time
        for peer, grid in (("adelie", _adelie_grid), ("celer", _celer_grid)):
            for tol in 10.0 ** -np.arange(4, 17):
                seconds, coefs = best_of(1, partial(grid, columns, y, l1s, tol))
                if (error := np.abs(coefs - exact).max() / np.abs(exact).max()) <= 1e-4:
                    break
            seconds = min(seconds, best_of(2, partial(grid, columns, y, l1s, tol))[0])
            line = f"{name}, {peer} at tol {tol:.0e}, {compare(ours, seconds)}"
            yield f"{line}; weights differ by {error:.0e}"


def _sweep(A, b, l1s):
    """Solve the complementarity program at each penalty, compiled once and warm-started."""
    w, l1 = cp.Variable(len(b)), cp.Parameter(nonneg=True)
    objective = cp.quad_form(w, cp.psd_wrap((A + A.T) / 2)) - b @ w + l1 * cp.norm1(w)
    program = cp.Problem(cp.Minimize(objective), [cp.abs(b - A @ w) <= l1])
    coefs = []
    for l1.value in l1s:
        program.solve("OSQP", warm_start=True)  # SCS takes four times as long, Clarabel minutes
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
    peer, reference = best_of(1, partial(_sweep, A, b, l1s))
    error = np.abs(coefs - reference).max() / np.abs(coefs).max()
    yield f"OSQP, {compare(ours, peer)}; weights differ by {error:.0e}"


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
    run(__doc__, [lars, omp, lasso_grid, lasso_td, sparse_omp])
