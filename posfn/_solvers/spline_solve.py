"""Solve the spline problem by our own method or by its CVXPY model, and certify either."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._solvers.backend import solve_cvxpy
from posfn._solvers.certificate import Certificate
from posfn._solvers.interior.method import MAX_ITER, iterates
from posfn._solvers.programs import solve_program
from posfn._solvers.progress import Stall
from posfn._solvers.spline_newton import SplinePoint
from posfn._solvers.spline_problem import SplineProblem

_OWN_SOLVERS = ("auto", "newton")
_PATIENCE = 25  # steps in a row that fail to narrow the gap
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
        w, certificate = _solve_model(problem, solver, tol, max_iter)
    else:
        is_own = solver in _OWN_SOLVERS
        w, certificate, lower = _narrow_gap(
            problem, tol if is_own else tol / 100, (is_own and max_iter) or MAX_ITER
        )
        if not is_own:  # our dual point bounds the optimum, whatever found the answer
            w, certificate = _solve_model(problem, solver, tol, max_iter)
        gap = problem.relative_gap(certificate.objective, lower)
        certificate = replace(certificate, gap=gap, converged=gap <= tol, kind="duality_gap")
    certificate = replace(certificate, objective=certificate.objective + constant)
    return np.maximum(problem.region.points(w), 0), certificate


def _narrow_gap(
    problem: SplineProblem, tol: float, max_iter: int
) -> tuple[FloatArray, Certificate, float]:
    """Return the best point found, its objective in a certificate, and the best lower bound."""
    region, loss, stall = problem.region, problem.misfit.loss, Stall()
    best = region.repaired(np.zeros_like(region.inside))
    # An objective of zero leaves no scale for a gap, so the constant must meet it exactly.
    upper, lower = problem.objective(best), 0.0 if loss.degree else -np.inf
    with tuned_threads(max(problem.misfit.design.size // 4, region.root.size)):
        for n_iter, point in enumerate(iterates(SplinePoint.start(problem), is_solvable=True)):
            w = region.repaired(point.w)
            if (objective := problem.objective(w)) < upper:
                upper, best = objective, w
            bound = problem.lower_bound(loss.nearest_dual(point.u), point.pairs[0].u)
            lower = max(lower, bound)
            stall.observe(abs(objective - bound))
            is_over = n_iter >= max_iter or stall.count >= _PATIENCE
            if is_over or problem.relative_gap(upper, lower) <= tol:
                break
    return best, Certificate(upper, np.inf, False, "newton", n_iter), lower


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
    if len(weights) == 1 or not 0 < mean < ceiling * (1 - _AT_THE_CEILING):  # nothing is free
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
    if solver == "auto":
        certificate = solve_program(
            program, solver, [points], tol=tol, max_iter=max_iter
        ).certificate
    else:
        certificate = solve_cvxpy(program, solver, tol=tol / 100, max_iter=max_iter)
    answer = region.repaired(unit * np.asarray(w.value))
    value = problem.objective(answer)
    return answer, replace(certificate, objective=value, converged=certificate.gap <= tol)
