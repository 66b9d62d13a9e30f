"""Solve the spline problem by our own method or by its CVXPY model, and certify either."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.backend import solve_cvxpy
from posfn._solvers.certificate import Certificate
from posfn._solvers.interior import solve_interior
from posfn._solvers.spline_problem import SplineProblem

_OWN_SOLVERS = ("auto", "newton")
_AT_THE_CEILING = 1e-12  # relatively; the region's ceiling is a little under upper_bound


def solve_spline(
    problem: SplineProblem, solver: str, *, tol: float, max_iter: int | None = None
) -> tuple[FloatArray, Certificate]:
    """Return control points that lie in the region, whether or not the solve converged."""
    if problem.total is not None:
        return _solve_with_total(problem, solver, tol, max_iter)
    loss, constant = problem.misfit.loss.without_constant()
    constant += problem.misfit.constant
    problem = replace(problem, misfit=replace(problem.misfit, loss=loss))
    if not loss.has_conjugate:
        w, certificate = _solve_model(problem, solver.replace("auto", "clarabel"), tol, max_iter)
    else:
        is_own = solver in _OWN_SOLVERS
        own = solve_interior(
            problem, tol=tol if is_own else tol / 100, max_iter=max_iter if is_own else None
        )
        w, certificate = own.w, Certificate(own.upper, np.inf, False, "newton", own.n_iter)
        if not is_own:  # our dual point bounds the optimum, whatever found the answer
            w, certificate = _solve_model(problem, solver, tol, max_iter)
        gap = problem.relative_gap(certificate.objective, own.lower)
        certificate = replace(certificate, gap=gap, converged=gap <= tol, kind="duality_gap")
    certificate = replace(certificate, objective=certificate.objective + constant)
    return np.maximum(problem.region.points(w), 0), certificate


def _solve_with_total(
    problem: SplineProblem, solver: str, tol: float, max_iter: int | None
) -> tuple[FloatArray, Certificate]:
    """Solve on the section of the region that has the total, so that every iterate has it."""
    assert problem.total is not None
    (weights, total), region = problem.total, problem.region
    mean, slopes = total / weights.sum(), region.rows.sum(axis=1)
    ceiling = np.min(region.limits[slopes > 0.5], initial=np.inf)
    if not 0 <= mean <= ceiling * (1 + _AT_THE_CEILING):
        raise ValueError(
            "match_total=True cannot be met: the mean of y is not between lower_bound and "
            "upper_bound. Widen them, or set match_total=False."
        )
    if not 0 < mean < ceiling * (1 - _AT_THE_CEILING):  # only a constant has that mean
        points = np.full(len(weights), min(mean, ceiling))
        objective = problem.objective(np.linalg.solve(region.root, points - region.centre))
        objective += problem.misfit.constant
        return points, Certificate(objective, 0.0, True, "newton", 0, kind="duality_gap")
    section, penalty = region.section(weights / weights.sum(), mean)
    misfit = replace(problem.misfit, constant=problem.misfit.constant + problem.alpha * penalty)
    problem = SplineProblem(misfit, section, problem.alpha)
    return solve_spline(problem, solver, tol=tol, max_iter=max_iter)


def _solve_model(
    problem: SplineProblem, solver: str, tol: float, max_iter: int | None
) -> tuple[FloatArray, Certificate]:
    """Solve the CVXPY model, in units that make the values and the loss of order one."""
    misfit, region = problem.misfit, problem.region
    unit, size = misfit.loss.unit(), misfit.loss.size() * misfit.loss.weights.mean()
    w, points = cp.Variable(len(region.inside)), cp.Variable(len(region.root))
    blocks = cp.reshape(points, (misfit.design.shape[1], -1), order="F")
    objective = (
        misfit.loss.normalized().expression(cp.vec(misfit.design @ blocks, order="F"))
        + cp.sum(cp.multiply(misfit.linear * unit / size, points))
        + problem.alpha * unit**2 / size * cp.sum_squares(w)
    )
    constraints = [
        points == region.centre / unit + region.root @ w,
        region.rows @ points <= region.limits / unit,
    ]
    program = cp.Problem(cp.Minimize(objective), constraints)
    certificate = solve_cvxpy(program, solver, tol=tol / 100, max_iter=max_iter)
    answer = region.repaired(unit * np.asarray(w.value))
    value = problem.objective(answer)
    return answer, replace(certificate, objective=value, converged=certificate.gap <= tol)
