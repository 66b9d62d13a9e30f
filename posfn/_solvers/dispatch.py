"""Choose the solver for a sum-of-squares problem."""

from posfn._solvers.backend import check_solver
from posfn._solvers.cones import Cone
from posfn._solvers.conic import solve_conic
from posfn._solvers.newton import solve_newton
from posfn._solvers.nnls import check_nnls_size, is_least_squares, solve_nnls
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.total import solve_with_total


def check_sos_solver(solver: object, cone: str) -> str:
    """Validate `solver` for `cone`, and resolve "auto" on the full cone."""
    name = check_solver(solver, own=("auto", "newton"))
    if name == "newton" and cone != "full":
        raise ValueError(
            f"solver='newton' solves cone='full' only; got cone={cone!r}. Use solver='auto'."
        )
    return "newton" if name == "auto" and cone == "full" else name


def check_sos_size(
    cone: Cone, solver: str, *, n_rows: int, order: int, least_squares: bool = True
) -> None:
    """Refuse a job that would go to NNLS or CVXPY and not fit, before any tuning."""
    if solver == "auto" and cone.is_orthant and least_squares:
        assert cone.atoms is not None
        check_nnls_size(n_rows, len(cone.atoms))
    elif solver != "newton":
        cone.check_size(solver, n_rows=n_rows, order=order)


def solve_sos(
    problem: SoSProblem,
    cone: Cone,
    solver: str,
    *,
    tol: float,
    max_iter: int | None = None,
    start: SoSSolution | None = None,
) -> SoSSolution:
    """Solve `problem` on `cone`. The caller reports a certificate that did not converge."""
    name = check_sos_solver(solver, cone.name)
    if name == "newton":
        if problem.total is not None:
            return solve_with_total(problem, tol=tol, max_iter=max_iter)
        return solve_newton(problem, tol=tol, max_iter=max_iter, start=start)
    if name == "auto" and cone.is_orthant and is_least_squares(problem):
        return solve_nnls(problem, cone, tol=tol)
    return solve_conic(problem, cone, "scs" if name == "auto" else name, tol=tol, max_iter=max_iter)
