"""Solve any CVXPY problem over sums of squares, and certify it in units of its own."""

from collections.abc import Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._solvers import backend
from posfn._solvers.backend import Outcome
from posfn._solvers.certificate import Certificate, TooLarge
from posfn._solvers.compiled import Compiled, Posed
from posfn._solvers.expressions import count_coefficients
from posfn._solvers.interior.cone_program import NEAR_ZERO, Answer
from posfn._solvers.interior.solve import Result, solve_cone_program

_ATTEMPTS = 4
_FAR = 1e3  # an answer that is this far from its unit, either way, shows that the unit was wrong


def solve_program(
    problem: cp.Problem,
    solver: str,
    models: Sequence[cp.Variable] = (),
    *,
    tol: float,
    max_iter: int | None = None,
) -> Outcome:
    """Solve `problem`, leave the answer in its variables and constraints, and check it.

    "auto" is the interior-point method, or a CVXPY solver for cones and sizes beyond it. The
    entries of each of the `models` share a unit, as those of a semidefinite variable do.
    """
    if solver != "auto":
        return _solve_with(problem, solver, models, tol, max_iter)
    refusal = None
    try:
        if (compiled := Compiled(problem, "interior", models)).cones.are_symmetric:
            return _solve(compiled, tol, max_iter)
    except TooLarge as error:
        refusal = error
    solver = "clarabel" if _largest_order(problem) <= limits.INTERIOR_POINT_ORDER else "scs"
    try:
        return _solve_with(problem, solver, models, tol, max_iter)
    except TooLarge as error:
        raise refusal or error from None


def _largest_order(problem: cp.Problem) -> int:
    return max(
        (c.args[0].shape[-1] for c in problem.constraints if isinstance(c, cp.PSD)), default=0
    )


def _solve_with(
    problem: cp.Problem,
    solver: str,
    models: Sequence[cp.Variable],
    tol: float,
    max_iter: int | None,
) -> Outcome:
    backend.check_model_size(solver, count_coefficients(problem), _largest_order(problem))
    if solver in ("scs", "clarabel"):
        return _solve(Compiled(problem, solver, models), tol, max_iter)
    # Other solvers' data have formats of their own, so they get the problem as it was written.
    outcome = backend.run_cvxpy(problem, solver, tol=tol, max_iter=max_iter)
    if problem.is_mixed_integer():
        return outcome
    compiled = Compiled(problem, "clarabel", models)
    posed, certificate = compiled.pose(), outcome.certificate
    scale = max(abs(certificate.objective), NEAR_ZERO * posed.cost)
    gap = max(
        certificate.gap, compiled.violation(posed), outcome.error_of(certificate.objective) / scale
    )
    certificate = replace(certificate, gap=gap, converged=certificate.converged and gap <= tol)
    return replace(outcome, certificate=certificate)


def _solve(compiled: Compiled, tol: float, max_iter: int | None) -> Outcome:
    """Solve, and again in better units if the answer shows that the first were far off."""
    kept: tuple[Outcome, Posed, Result] | None = None
    sizes, n_iter = None, 0
    for _ in range(_ATTEMPTS):
        posed, left = compiled.pose(sizes), max_iter and max_iter - n_iter
        if compiled.solver == "interior":
            result = solve_cone_program(posed.program, tol, left)
        else:
            result = _run_peer(compiled, posed, tol, left)
        n_iter, found = n_iter + result.n_iter, compiled.sizes(result.latest)
        outcome = _certify(compiled, posed, result, tol)
        # If the optimum is zero, a smaller unit only asks for digits that round-off has taken.
        is_zero = posed.program.error(result.answer, NEAR_ZERO / posed.program.typical_cost) <= tol
        if is_zero and kept and kept[0].certificate.converged > outcome.certificate.converged:
            break
        kept = outcome, posed, result
        is_far = (found > 0) & (found < 1 / _FAR) | (found > _FAR)
        if not is_far.any() or n_iter >= (max_iter or np.inf):
            break
        sizes = posed.units.models * np.where(is_far, np.maximum(found, _FAR**-3), 1)
    assert kept is not None
    if kept[0] is not outcome:
        outcome = _certify(compiled, *kept[1:], tol)
    return replace(outcome, certificate=replace(outcome.certificate, n_iter=n_iter))


def _certify(compiled: Compiled, posed: Posed, result: Result, tol: float) -> Outcome:
    """Put the answer in the problem's variables, and check the expressions as they were written."""
    claimed = compiled.unpack(posed, result.answer, result.blocks)
    scale = posed.cost * posed.program.scale(result.answer)
    # The compiled data cannot show an error in the compiler, and the expressions can.
    with np.errstate(all="ignore"):
        objective = float(np.asarray(compiled.problem.objective.value))
        gaps = [result.error, abs(objective - claimed) / scale, compiled.violation(posed)]
    gap = float(np.nan_to_num(np.max(gaps), nan=np.inf, posinf=np.inf))
    certificate = Certificate(objective, gap, gap <= tol, compiled.solver, 0, kind="residuals")
    return Outcome(certificate, claimed, result.error * scale)


def _run_peer(compiled: Compiled, posed: Posed, tol: float, max_iter: int | None) -> Result:
    program = posed.program
    data = compiled.data | {
        "A": sparse.csc_array(program.A),
        "b": program.b,
        "c": program.c,
        "P": sparse.csc_array(program.P),
    }
    x, y, s, n_iter = backend.run_conic(
        compiled.solver, compiled.copy, data, compiled.chain, tol, max_iter
    )
    answer = Answer(x, y, s)
    return Result(answer, answer, [], program.error(answer), n_iter)
