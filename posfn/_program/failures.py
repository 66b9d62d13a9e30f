"""Why a program cannot be solved, in words."""

import cvxpy as cp

from posfn._solvers.certificate import NoAnswer, SolverError
from posfn._solvers.compiled import stand_ins_for
from posfn._solvers.expressions import swapped
from posfn._solvers.programs import solve_program


def check_problem(problem: cp.Problem) -> None:
    if not problem.is_dcp():
        culprit = "a constraint" if problem.objective.is_dcp() else "objective"
        raise ValueError(f"{culprit} is not convex under CVXPY's rules.")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"The parameter {parameter.name()} has no value: set it first.")


def explained(error: NoAnswer, problem: cp.Problem, n_landmarks: int, n_rows: int) -> SolverError:
    """Add the likely cause to the error. `n_rows` counts the user's own constraints."""
    if error.args[0] == "unbounded":
        cause = (
            "Its objective improves without limit. Add a penalty, or a constraint that stops it."
        )
    elif n_rows > n_landmarks and _suits_some_function(problem):
        cause = (
            f"The likely cause is too few landmarks: {n_landmarks:,} must meet {n_rows:,} "
            "constraints. Raise n_components, add rows to X, or use a shorter length scale or a "
            "rougher kernel. Or put those constraints in the objective, as a loss."
        )
    else:
        cause = "No sum of squares of these features meets every constraint."
    return SolverError(f"{error} {cause}")


def _suits_some_function(problem: cp.Problem) -> bool:
    """Tell whether the constraints could hold if every value and slope were free of the others."""
    blocks = stand_ins_for(problem, keeps_rank=True)
    own = [c for c in problem.constraints if all(c is not block.constraint for block in blocks)]
    constraints = swapped(cp.Problem(cp.Minimize(0), own), blocks).constraints
    constraints += [z >= 0 for block in blocks for z, terms in block.parts if terms.n_squares]
    try:
        solve_program(cp.Problem(cp.Minimize(0), constraints), "auto", tol=1e-4)
    except NoAnswer:
        return False
    return True
