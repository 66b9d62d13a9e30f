"""Speed and memory of `SoSRegressor`, each beside its peer in one run."""

import warnings

import cvxpy as cp
import numpy as np
from real_data import load
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import best_of, compare, peak_gib, run

from posfn import SoSRegressor


def truth(X):
    return np.maximum(0, np.sin(3 * X[:, 0]) + 0.5 * np.cos(3 * X[:, 1]))


def sample(n_rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n_rows, 2))
    return X, truth(X) + 0.1 * rng.normal(size=n_rows)


def fit(X, y):
    """Fit with alpha in proportion to the rows: 0.01 at 500, and 0.1 at 5,000."""
    model = SoSRegressor(RBF(0.5), alpha=2e-5 * len(y), n_components=100, tol=1e-6).fit(X, y)
    assert model.certificate_.converged
    return model


def scs():
    X, y = sample(500)
    ours, model = best_of(7, lambda: fit(X, y))
    F = model.function_.features(X)

    def solve():
        Q = cp.Variable((F.shape[1],) * 2, PSD=True)
        values = cp.sum(cp.multiply(F @ Q, F), axis=1)
        objective = cp.sum_squares(values - y) + model.alpha * cp.sum_squares(Q)
        return cp.Problem(cp.Minimize(objective)).solve("SCS", eps_abs=1e-6, eps_rel=1e-6)

    peer, optimum = best_of(1, solve)
    yield compare(ours, peer)
    yield f"the objectives differ by {abs(model.certificate_.objective / optimum - 1):.1e}"


def kernel_ridge():
    X, y = sample(5_000)
    ours, model = best_of(5, lambda: fit(X, y))
    peer, ridge = best_of(3, lambda: KernelRidge(0.1, kernel="rbf", gamma=2).fit(X, y))
    yield compare(ours, peer)
    grid = np.random.default_rng(1).uniform(-1, 1, (2_000, 2))
    errors = [rmse(truth(grid), each.predict(grid)) for each in (model, ridge)]
    yield "error against the true function: ours {:.4f}, peer {:.4f}".format(*errors)


def scaling():
    few, many = sample(20_000), sample(200_000)
    small, large = best_of(3, lambda: fit(*few))[0], best_of(2, lambda: fit(*many))[0]
    yield f"20,000 rows {small:.2f} s, 200,000 rows {large:.2f} s: {large / small:.1f} times"


def _fit_a_million():
    X, y = sample(1_000_000)
    return best_of(1, lambda: fit(X, y))[0]


def million():
    peak, seconds = peak_gib(_fit_a_million)
    yield f"{seconds:.0f} s, {peak:.2f} GiB at the peak"


def self_tuned():
    X, y = load("seattle_rain")
    rain, _ = best_of(1, lambda: SoSRegressor().fit(X, y))
    kernel = 1.0 * RBF(np.ones(X.shape[1])) + WhiteKernel()
    process = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield "seattle_rain, " + compare(rain, best_of(1, lambda: process.fit(X, y))[0])

    X, y = load("solar_large")
    solar, _ = best_of(1, lambda: SoSRegressor().fit(X, y))
    yield f"solar_large {solar:.3g} s: {solar / rain:.1f} times seattle_rain"

    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    model = SoSRegressor().fit(X, y)
    yield f"solar_large held-out RMSE {rmse(y_test, model.predict(X_test)):.2f}"
    for size in (len(model.function_.landmarks), 500):
        features = Nystroem(n_components=size, random_state=0)
        ridge = make_pipeline(StandardScaler(), features, RidgeCV(np.logspace(-7, 1, 9)))
        grid = {"nystroem__gamma": np.logspace(-1.5, 0.5, 5)}
        search = GridSearchCV(ridge, grid, cv=KFold(3, shuffle=True, random_state=0)).fit(X, y)
        error = rmse(y_test, np.maximum(search.predict(X_test), 0))
        yield f"clipped Nystroem ridge on {size} landmarks: {error:.2f}"


if __name__ == "__main__":
    run(__doc__, [scs, kernel_ridge, scaling, million, self_tuned])
