"""The one place that runs a CVXPY solver."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import cvxpy as cp
import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError
from posfn._solvers.certificate import Certificate, NoAnswer, SolverError, TooLarge
from posfn._solvers.interrupts import raise_if_interrupted, run_clarabel

# A solver's residuals understate the error in the answer, so ask it for more digits.
_TOLERANCE_MARGIN = 1e-2
_ITERATIONS = {"scs": 50_000, "osqp": 100_000, "clarabel": 200, "auto": 200}


@cache
def _installed() -> tuple[str, ...]:
    return tuple(name.lower() for name in cp.installed_solvers())


def check_solver(solver: object, own: tuple[str, ...] = ()) -> str:
    """Return `solver` in lower case if it is in `own` or is an installed CVXPY solver."""
    if isinstance(solver, str) and (solver.lower() in own or solver.lower() in _installed()):
        return solver.lower()
    raise ArgumentError(f"solver must be one of {[*own, *_installed()]}; got {solver!r}.")


def check_model_size(solver: str, coefficients: int, order: int) -> None:
    """Refuse a CVXPY model that would not fit in memory, before any of it is built."""
    limit = limits.SCS_ORDER if solver in ("scs", "auto") else limits.INTERIOR_POINT_ORDER
    if coefficients > limits.CONIC_COEFFICIENTS or order > limit:
        raise TooLarge(
            f"The CVXPY model is too large for memory: it needs {coefficients:,} coefficients "
            f"(limit {limits.CONIC_COEFFICIENTS:,}) and a semidefinite block of order {order} "
            f"(limit {limit} for solver={solver!r}). Use a smaller n_components, fewer rows, "
            "or cone='full' with solver='auto', or 'newton' in an estimator."
        )


@dataclass(frozen=True)
class Outcome:
    """A solve, as the solver saw it: all but the objective come from CVXPY's compiled data."""

    certificate: Certificate
    claimed: float  #: the solver's own optimal value
    doubt: float  #: how far its residuals can move that value, to first order

    def error_of(self, objective: float) -> float:
        """Estimate how far `objective`, computed from the answer itself, is from the optimum."""
        error = abs(objective - self.claimed) + self.doubt
        return error if np.isfinite(error) else np.inf


def solve_cvxpy(
    problem: cp.Problem, solver: str, *, tol: float, max_iter: int | None = None
) -> Certificate:
    """Return the certificate of `run_cvxpy`, for a caller that checks the answer itself."""
    return run_cvxpy(problem, solver, tol=tol, max_iter=max_iter).certificate


def run_cvxpy(
    problem: cp.Problem, solver: str, *, tol: float, max_iter: int | None = None
) -> Outcome:
    """Solve `problem`, leave the answer in its variables, and check it.

    The problem should have data of order one. The status can fail an answer but never
    pass it: that takes small residuals, recomputed here. They cannot show an error in
    CVXPY's compiler, so every caller adds a check of its own.
    """
    name = check_solver(solver)
    options = _options(name, tol * _TOLERANCE_MARGIN, max_iter)
    try:
        data, chain, inverse = problem.get_problem_data(name.upper(), solver_opts=dict(options))
        raw = _run(name, problem, data, chain, options)
    except cp.SolverError as error:
        raise SolverError(f"solver {name!r} failed on this problem: {error}") from error
    # `unpack_results` would warn of what the certificate reports, and a filter against that
    # would be shared with every other thread.
    solution = chain.invert(raw, inverse)
    if solution.status in cp.settings.ERROR:
        raise SolverError(f"solver {name!r} failed on this problem. Try another solver.")
    problem.unpack(solution)
    values = [variable.value for variable in problem.variables()]
    if any(value is None or not np.isfinite(_largest(value)) for value in values):
        raise SolverError(f"solver {name!r} found no solution: its status is {problem.status!r}.")

    if name == "scs":
        gap, doubt = _conic_residuals(data, raw["x"], raw["y"], raw["s"])
    elif name == "clarabel":
        gap, doubt = _conic_residuals(data, *(np.asarray(part) for part in (raw.x, raw.z, raw.s)))
    else:
        gap, doubt = constraint_residual(problem.constraints), 0.0
    checked_in_full = name in ("scs", "clarabel")
    certificate = Certificate(
        objective=float(cast(float, problem.value)),
        gap=gap,
        converged=gap <= tol and (checked_in_full or problem.status == cp.OPTIMAL),
        solver=name,
        n_iter=int(solution.attr.get(cp.settings.NUM_ITERS) or 0),
        kind="residuals" if checked_in_full else "feasibility",
    )
    return Outcome(certificate, float(solution.opt_val), doubt)


def _run(solver: str, problem: cp.Problem, data: Any, chain: Any, options: dict[str, Any]) -> Any:
    if solver == "clarabel":
        return run_clarabel(data, options)
    raw = chain.solve_via_data(problem, data, solver_opts=dict(options))
    raise_if_interrupted(solver, raw)
    return raw


def run_conic(
    solver: str, problem: cp.Problem, data: Any, chain: Any, tol: float, max_iter: int | None
) -> tuple[FloatArray, FloatArray, FloatArray, int]:
    """Run SCS or Clarabel on compiled `data`. Return x, y, s and the count of iterations."""
    raw = _run(solver, problem, data, chain, _options(solver, tol * _TOLERANCE_MARGIN, max_iter))
    if solver == "scs":
        code, parts, n_iter = (
            raw["info"]["status_val"],
            [raw[key] for key in "xys"],
            raw["info"]["iter"],
        )
    else:
        code, parts, n_iter = str(raw.status), [raw.x, raw.z, raw.s], raw.iterations
    status = chain.solver.STATUS_MAP.get(code, "")
    if status in cp.settings.INF_OR_UNB:
        raise NoAnswer(status.removesuffix("_inaccurate"))
    x, y, s = map(np.asarray, parts)
    if not np.all(np.isfinite(np.r_[x, y, s])):
        raise SolverError(f"solver {solver!r} failed on this problem. Try another solver.")
    return x, y, s, n_iter


def iteration_limit(solver: str) -> int:
    """Return the default cap on a solver's iterations, or 0 if it keeps its own."""
    return _ITERATIONS.get(solver, 0)


def _options(solver: str, eps: float, max_iter: int | None) -> dict[str, Any]:
    eps, limit = max(eps, 1e-13), max_iter or iteration_limit(solver)
    options: dict[str, Any]
    if solver == "scs":
        return {"eps_abs": eps, "eps_rel": eps, "max_iters": limit}
    if solver == "osqp":
        return {"eps_abs": eps, "eps_rel": eps, "max_iter": limit}
    if solver == "clarabel":
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), eps / 100)
        return options | {"max_iter": limit, "accept_unknown": True}
    return {}


def _largest(*arrays: Any) -> float:
    dense = (array.data if sparse.issparse(array) else array for array in arrays)
    return max(float(np.max(np.abs(array), initial=0.0)) for array in dense)


def _conic_residuals(data: dict[str, Any], x: Any, y: Any, s: Any) -> tuple[float, float]:
    """Check the KKT conditions of: minimise x'Px/2 + c'x, with Ax + s = b and s in a cone.

    Return their worst relative residual, and the sum of their effects on the objective.
    """
    A, b, c = data["A"], data["b"], data["c"]
    Px = np.zeros_like(x)
    if data.get("P") is not None:
        upper = sparse.triu(data["P"], format="csr")
        Px = upper @ x + upper.T @ x - upper.diagonal() * x
    Ax, Aty = A @ x, A.T @ y
    primal, dual = Ax + s - b, Px + Aty + c
    worst = max(
        _largest(primal) / _largest(1.0, Ax, s, b),
        _largest(dual) / _largest(1.0, Px, Aty, c),
        _largest(x @ Px + c @ x + b @ y) / _largest(1.0, x @ Px, c @ x, b @ y),
    )
    return worst, float(abs(y @ primal) + abs(x @ dual) + abs(y @ s))


def constraint_residual(constraints: Iterable[cp.Constraint]) -> float:
    """Return the worst relative violation, from the expressions and not their compiled form."""
    residuals = [
        _largest(constraint.violation()) / _largest(1.0, *(arg.value for arg in constraint.args))
        for constraint in constraints
    ]
    return max(residuals, default=0.0)
