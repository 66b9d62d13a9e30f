"""`SoSProgram.solve` against `newton-sos`, SCS and Clarabel. Run it on one thread.

Times are CPU seconds, and include finding the features and building the program.
"""

import argparse
import resource
import time
import warnings

import cvxpy as cp
import numpy as np
from sklearn.gaussian_process.kernels import RBF, Matern

from posfn import SoSProgram


def timed(*jobs, repeats=1):
    """Return each job's least time and its answer. The jobs take turns."""
    best = [(np.inf, None)] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            start, answer = time.process_time(), job()
            best[index] = min(best[index][0], time.process_time() - start), answer
    return best


def minimum(n, weight=1e-3, scale=0.7, tol=1e-6):
    import newton_sos

    X = np.random.default_rng(0).uniform(-1, 1, (n, 2))
    h = np.sum((X - 0.3) ** 2 - 0.3 * np.cos(7 * (X - 0.3)), axis=1)

    def ours():
        program = SoSProgram(Matern(scale, nu=0.5), X, fit_intercept=False, n_components=None)
        level = cp.Variable()
        fit = program.values + level == h
        program.solve(cp.Maximize(level - weight * program.trace), [fit], tol=tol)
        assert program.certificate_.converged
        return program.certificate_.objective, fit.dual_value @ X

    def theirs():
        # Its barrier leaves a duality gap of n times its second argument. The optimum is near -0.6.
        problem = newton_sos.Problem(weight, 0.6 * tol / n, X, h[:, None].copy())
        problem.initialize_native_kernel("laplacian", scale)
        result = newton_sos.solve(problem, max_iter=300)
        assert result.converged
        return result

    (own, (value, point)), (other, result) = timed(ours, theirs, repeats=5 if n < 500 else 2)
    alpha = np.ravel(result.alpha)
    bound = alpha @ h  # the dual objective
    print(
        f"minimum, {n} points: {own:.2f} s, newton-sos {other:.2f} s, ratio {own / other:.2f}; "
        f"optima {value:.7f} and {bound:.7f}, at {point.round(4)} and {(alpha @ X).round(4)}"
    )


def slopes(n, n_components, penalty, solver):
    rng = np.random.default_rng(0)
    X, probes = np.split(rng.uniform(-1, 1, (n + n // 4, 2)), [n])
    y = np.maximum(0, X[:, 0] + 0.5 * np.cos(3 * X[:, 1])) + 0.1 * rng.standard_t(3, n)
    program = SoSProgram(Matern(1.0, nu=1.5), X, n_components=n_components)
    objective = cp.norm1(y - program.values) + 0.1 * getattr(program, penalty)
    # SCS is stopped early, so its time is a lower bound unless it converged.
    limit = 2_000 if solver == "scs" else None
    program.solve(
        objective, [program.gradient_at(probes)[:, 0] >= 0], solver=solver, max_iter=limit
    )
    return program.certificate_


def paper(n, kernel, solver):
    X = np.linspace(0, 1, n)[:, None]
    y = np.maximum(0, np.sin(8 * X[:, 0])) + 0.1 * np.random.default_rng(0).normal(size=n)
    program = SoSProgram(kernel, X, "symmetrized", fit_intercept=False, n_components=None)
    program.solve(program.objective(y, alpha=0.01), solver=solver)
    return program.certificate_


def race(name, job, *arguments, solvers):
    for solver in solvers:
        [(seconds, certificate)] = timed(lambda solver=solver: job(*arguments, solver))
        print(f"{name} {arguments}: {seconds:.2f} s, {certificate}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["minimum", "slopes", "large", "paper"])
    case = parser.parse_args().case
    warnings.simplefilter("ignore")
    if case == "minimum":
        minimum(400)
        minimum(1_000)
    for penalty in ("trace", "penalty"):
        if case == "slopes":
            race(case, slopes, 600, 80, penalty, solvers=("auto", "scs"))
        if case == "large":
            race(case, slopes, 2_000, 300, penalty, solvers=("auto",))
            print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")
    if case == "paper":
        for kernel in (Matern(0.1, nu=1.5), RBF(0.05)):
            race(case, paper, 40, kernel, solvers=("auto", "clarabel", "scs"))
        race(case, paper, 100, Matern(0.05, nu=1.5), solvers=("auto",))
