"""The solvers of the sum-of-squares problem, and the one place that picks among them."""

from posfn._solvers.backend import check_solver
from posfn._solvers.chain import Chain
from posfn._solvers.cones import Cone
from posfn._solvers.conic import Conic
from posfn._solvers.factored import Factored
from posfn._solvers.newton import Newton
from posfn._solvers.nnls import NNLS
from posfn._solvers.problem import SoSProblem
from posfn._solvers.solver import Solver

_OWN: dict[str, Solver] = {solver.name: solver for solver in (Factored(), Newton())}
_PREFERRED = (NNLS(), Chain(), Factored(rescue=Newton()), Newton())


def check_sos_solver(solver: object, cone: str) -> str:
    """Return the name of `solver` in lower case, if it can serve this cone."""
    name = check_solver(solver, own=("auto", *_OWN))
    if name in _OWN and cone not in _OWN[name].cones:
        raise ValueError(
            f"solver={name!r} solves cone='full' only; got cone={cone!r}. Use solver='auto'."
        )
    return name


def choose_solver(solver: object, problem: SoSProblem, cone: Cone) -> Solver:
    """Return the solver that the user named, or under "auto" the quickest that applies."""
    name = check_sos_solver(solver, cone.name)
    if name == "auto":
        return _quickest(problem, cone) or Conic("auto")
    chosen = _OWN.get(name) or Conic(name)
    if need := chosen.lacks(problem, cone):
        raise ValueError(f"solver={name!r} needs {need}. Use solver='auto'.")
    return chosen


def choose_for_tuning(problem: SoSProblem, cone: Cone) -> tuple[Solver, Cone]:
    """Return a quick solver and its cone. The full one stands in where that avoids CVXPY."""
    for candidate in (cone, Cone()):
        if solver := _quickest(problem, candidate):
            return solver, candidate
    return Conic("auto"), cone


def _quickest(problem: SoSProblem, cone: Cone) -> Solver | None:
    """Return the first of our own solvers that suits the problem, if any does."""
    for solver in _PREFERRED:
        applies = cone.name in solver.cones and not solver.lacks(problem, cone)
        if applies and solver.is_quick(problem):
            return solver
    return None
