"""The coarse start, leverages and two-stage tuning, against the slow way to each answer."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

from posfn import SoSRegressor
from posfn._heads import on_landmarks
from posfn._solvers import newton
from posfn._solvers.losses import LogLoss, SquaredLoss
from posfn._solvers.problem import SoSProblem

LOSSES = ["squared", "poisson", "density"]


def features_of(kernel, X, count):
    """Leading eigenfeatures of the Gram matrix on `count` rows, in no particular order."""
    values, vectors = np.linalg.eigh(kernel(X[:count]) + 1e-10 * np.eye(count))
    F = kernel(X, X[:count]) @ (vectors / np.sqrt(values))
    return F[:, np.random.default_rng(0).permutation(count)]


def truth(X):
    return np.maximum(0, np.sin(3 * X[:, 0]) + X[:, -1])


def smooth_problem(name):
    """Return a problem, and its objective as a function of Q."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 2))
    F, w = features_of(RBF(0.8), X, 64), rng.uniform(0.5, 2, 300)
    C = np.zeros((64, 64))
    if name == "squared":
        y = truth(X) + 0.1 * rng.normal(size=300)
        loss, terms = SquaredLoss(y, w), lambda f: (y - f) ** 2
    elif name == "poisson":
        y = rng.poisson(3 * truth(X))
        C, F, w = F.T @ (F * w[:, None]), F[y > 0], (w * y)[y > 0]
        loss, terms = LogLoss(np.zeros(len(w)), w, y.mean()), lambda f: -np.log(f)
    else:
        C = F.T @ (F * rng.uniform(0.5, 2, (300, 1)) * np.exp(X[:, :1]))
        loss, terms = LogLoss(np.zeros(300), w, 1.0), lambda f: -np.log(f)

    def objective(V):
        Q = V @ V.T
        return w @ terms(np.sum((F @ V) ** 2, axis=1)) + np.sum(C * Q) + 0.01 * np.sum(Q**2)

    return SoSProblem(F, loss, 0.01, linear=None if name == "squared" else C[None]), objective


@pytest.mark.parametrize("name", LOSSES)
def test_the_coarse_start_reaches_the_cold_optimum(name, monkeypatch):
    problem, objective = smooth_problem(name)
    solve, warm = newton._solve, []

    def spy(problem, tol, max_iter, start):
        warm.append(start is not None)
        return solve(problem, tol, max_iter, start)

    monkeypatch.setattr(newton, "_solve", spy)
    quick = newton.solve_newton(problem, tol=1e-7)
    monkeypatch.setattr(newton, "_COARSE_ORDER", np.inf)
    cold = newton.solve_newton(problem, tol=1e-7)
    assert warm == [False, True, False]
    assert quick.certificate.converged
    assert cold.certificate.converged
    assert objective(quick.factors[0]) == pytest.approx(objective(cold.factors[0]), rel=1e-6)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("max_iter", [1, 2, 7, 30])
def test_both_stages_share_max_iter(name, max_iter, monkeypatch):
    step, steps = newton._step, []
    monkeypatch.setattr(newton, "_step", lambda *args: steps.append(1) or step(*args))
    certificate = newton.solve_newton(
        smooth_problem(name)[0], tol=1e-7, max_iter=max_iter
    ).certificate
    assert certificate.n_iter == len(steps) <= max_iter
    assert certificate.converged or len(steps) == max_iter


def exact_leverages(F, u, weights, alpha):
    """Return the diagonal of H / (H + 1 / 2w), where H is the derivative of f in u."""
    values, vectors = np.linalg.eigh(F.T @ (F * u[:, None]))
    G, roots = F @ vectors, []
    for i in np.flatnonzero(values > 0):
        omega = np.where(values > 0, 1, 2 * values[i] / (values[i] - np.minimum(values, 0)))
        roots.append(G[:, [i]] * G * np.sqrt(omega / (2 * alpha)))
    root = np.hstack(roots)
    H = root @ root.T
    return np.diag(np.linalg.solve(H + np.diag(0.5 / weights), H))


@cache
def found_and_exact(n_rows, n_columns, alpha):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1, 1, (n_rows, n_columns)), rng.uniform(0.5, 2, n_rows)
    F = features_of(Matern(1.5, nu=2.5), X, 70)
    problem = SoSProblem(F, SquaredLoss(truth(X) + 0.2 * rng.normal(size=n_rows), weights), alpha)
    solution = newton.solve_newton(problem, tol=1e-5)
    exact = exact_leverages(F, solution.dual, weights, alpha)
    return newton.leverages(problem, solution), exact


CASES = [(300, 2, 0.1), (300, 2, 1e-5), (500, 2, 0.1), (1_000, 4, 0.1), (1_000, 4, 1e-5)]
CASES += [(500, 2, 1e-5), (800, 3, 1e-6)]  # more products matter than the preconditioner keeps


@pytest.mark.parametrize("case", CASES)
def test_leverages_sum_to_the_exact_trace(case):
    found, exact = found_and_exact(*case)
    assert found.sum() == pytest.approx(exact.sum(), rel=0.05)


@pytest.mark.parametrize("case", CASES)
def test_each_leverage_is_near_the_exact_one(case):
    found, exact = found_and_exact(*case)
    assert_allclose(1 - found, 1 - exact, rtol=0.1)


def test_two_stage_tuning_is_as_good_as_one(monkeypatch, capsys):
    rng = np.random.default_rng(0)
    X, grid = rng.uniform(-1, 1, (500, 1)), np.linspace(-1, 1, 200)[:, None]
    y, weights = truth(X) + 0.2 * rng.normal(size=500), np.arange(500) % 5 > 0
    y[~weights] = 1e3  # neither stage may see these rows

    def error():
        model = SoSRegressor("rbf", random_state=0, verbose=1).fit(X, y, weights * 1.0)
        return np.mean((model.predict(grid) - truth(grid)) ** 2)

    whole = error()
    assert "tuning alpha on" not in capsys.readouterr().out
    monkeypatch.setattr(on_landmarks, "_KERNEL_ROWS", 150)
    for alpha_rows in (300, 10_000):
        monkeypatch.setattr(on_landmarks, "_ALPHA_ROWS", alpha_rows)
        assert error() < min(2 * whole, 0.1 * 0.2**2)
        assert f"tuning alpha on {min(alpha_rows, 400)} rows" in capsys.readouterr().out


def test_two_stage_tuning_keeps_a_given_alpha(monkeypatch):
    monkeypatch.setattr(on_landmarks, "_KERNEL_ROWS", 50)
    X = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    assert SoSRegressor("rbf", alpha=0.01, random_state=0).fit(X, truth(X)).alpha_ == 0.01
