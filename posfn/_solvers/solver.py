"""What a solver of the sum-of-squares problem declares."""

from abc import ABC, abstractmethod

from posfn._solvers.cones import Cone
from posfn._solvers.problem import SoSProblem, SoSSolution

PATH_TOLERANCE = 1e-3  # ranking settings needs fewer digits than the final fit


class Solver(ABC):
    """A method, with what it can solve and how large.

    The defaults describe one that works with the dual on the full cone.
    """

    name: str
    cones: tuple[str, ...] = ("full",)
    has_size_limit = False  #: beyond that on the features
    is_warm = True  #: it starts from `start`, counts cheap steps, and reports a duality gap

    def lacks(self, problem: SoSProblem, cone: Cone) -> str | None:
        """Return what the problem would need for this solver to take it, if anything."""
        return None if problem.loss.has_conjugate else "a built-in loss"

    def is_quick(self, problem: SoSProblem) -> bool:
        """Tell whether solver="auto" should prefer it to those after it."""
        return True

    def check_size(self, cone: Cone, *, n_rows: int, order: int) -> None:  # noqa: B027
        """Refuse a job that would not fit in memory, before any of it is built."""

    @abstractmethod
    def solve(
        self,
        problem: SoSProblem,
        cone: Cone,
        *,
        tol: float,
        max_iter: int | None = None,
        start: SoSSolution | None = None,
    ) -> SoSSolution:
        """Solve and certify. The caller reports a certificate that did not converge."""

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone, start: SoSSolution | None
    ) -> SoSSolution:
        """Solve well enough to rank settings."""
        return self.solve(problem, cone, tol=PATH_TOLERANCE, start=start)
