"""Any solver of the CVXPY model, and a check of its answer that does not rest on CVXPY."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from posfn._solvers.backend import iteration_limit
from posfn._solvers.certificate import SolverError
from posfn._solvers.cones import CONES, Cone
from posfn._solvers.conic_model import Answer, row_size, solve_model
from posfn._solvers.losses import LogLoss
from posfn._solvers.newton import Newton
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.solver import PATH_TOLERANCE, Solver

# A retry takes its unit this far, in logarithms, from that of the data to that of the gap.
# On seeded problems with wild weights and near-exact fits, each rescues some that the other fails.
_RETRIES = (0.5, 1.0)
_RETRY_TOLERANCE = 1e-2  # of tol
_BEARABLE = 1e3  # times the median weight; on the same problems, 1e4 and 1e5 rescued fewer


class Conic(Solver):
    """Any solver that CVXPY knows, or "auto" for the interior-point method where it applies."""

    cones = CONES
    has_size_limit = True
    is_warm = False

    def __init__(self, name: str) -> None:
        self.name = name

    def lacks(self, problem: SoSProblem, cone: Cone) -> None:
        return None

    def check_size(self, cone: Cone, *, n_rows: int, order: int) -> None:
        cone.check_size(self.name, n_rows=n_rows, order=order)

    def solve(
        self,
        problem: SoSProblem,
        cone: Cone,
        *,
        tol: float,
        max_iter: int | None = None,
        start: SoSSolution | None = None,
    ) -> SoSSolution:
        """Solve, and while the answer fails its check and iterations are left, rescale."""
        problem, constant = problem.without_constant()
        attempt, check = partial(solve_model, problem, cone, self.name), _Check(problem, cone, tol)
        unit, limit = row_size(problem), max_iter or iteration_limit(self.name)
        best = check(attempt(loss_unit=unit, tol=tol, max_iter=max_iter))
        spent = best.certificate.n_iter
        if not best.certificate.converged and spent + 1 < limit and check.has_heavy_rows:
            with suppress(SolverError):
                eased = check(self._with_lighter_rows(problem, cone, tol, (limit - spent) // 2))
                spent += eased.certificate.n_iter
                best = min(best, eased, key=lambda solution: solution.certificate.gap)
        for power in _RETRIES:
            if best.certificate.converged or spent >= limit:
                break
            wanted = check.scale(best) / len(problem.loss.targets)
            try:
                answer = attempt(
                    loss_unit=unit * float(np.clip(wanted / unit, 1e-15, 1e15)) ** power,
                    tol=_RETRY_TOLERANCE * tol,
                    max_iter=limit - spent,
                )
            except SolverError:
                break
            spent += answer.solution.certificate.n_iter
            best = min(best, check(answer), key=lambda solution: solution.certificate.gap)
        return replace(best, certificate=replace(best.certificate, n_iter=spent)).plus(constant)

    def _with_lighter_rows(
        self, problem: SoSProblem, cone: Cone, tol: float, max_iter: int
    ) -> Answer:
        """Answer `problem` with its weights capped. A far smaller one pins a row about as well."""
        typical = float(np.median(problem.loss.weights))
        loss = replace(problem.loss, weights=np.minimum(problem.loss.weights, _BEARABLE * typical))
        answer = solve_model(
            replace(problem, loss=loss),
            cone,
            self.name,
            loss_unit=typical * loss.size(),
            tol=_RETRY_TOLERANCE * tol,
            max_iter=max_iter,
        )
        solution = answer.solution
        factors, values = problem.pinned(solution.factors, problem.values(solution.factors))
        certificate = replace(solution.certificate, objective=problem.objective(factors, values))
        return replace(answer, solution=replace(solution, factors=factors, certificate=certificate))

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone, start: SoSSolution | None
    ) -> SoSSolution:
        problem, constant = problem.without_constant()
        unit, tol = row_size(problem), 10 * PATH_TOLERANCE
        try:
            answer = solve_model(problem, cone, self.name, loss_unit=unit, tol=tol, max_iter=2_000)
        except SolverError:
            if start is None:
                raise
            return start  # no better than the last alpha, so it is not chosen
        return answer.solution.plus(constant)


@dataclass(frozen=True)
class _Check:
    """The certificate of an answer: its duality gap, wherever the dual is known."""

    problem: SoSProblem
    cone: Cone
    tol: float

    @property
    def has_dual(self) -> bool:
        return self.cone.name == "full" and self.problem.loss.has_conjugate

    @property
    def has_heavy_rows(self) -> bool:
        """Whether weights are worth capping. Only a duality gap could judge the answer."""
        loss = self.problem.loss
        is_heavy = loss.weights.max() > 10 * _BEARABLE * np.median(loss.weights)
        # A logarithm's weights are counts, which balance a linear term.
        return self.has_dual and not isinstance(loss, LogLoss) and bool(is_heavy)

    def __call__(self, answer: Answer) -> SoSSolution:
        certificate = answer.solution.certificate
        if self.has_dual:
            values = self.problem.values(answer.solution.factors)
            gap_to = partial(self.problem.relative_gap, certificate.objective, values=values)
            if (gap := gap_to(self._own_bound(answer))) > self.tol:
                gap = min(gap, gap_to(self._newton_bound))
            certificate = replace(certificate, converged=gap <= self.tol, kind="duality_gap")
        else:
            gap = max(certificate.gap, answer.error / self.scale(answer.solution))
            certificate = replace(certificate, converged=certificate.converged and gap <= self.tol)
        return replace(answer.solution, certificate=replace(certificate, gap=gap))

    def scale(self, solution: SoSSolution) -> float:
        """Return the scale of the gap, or a row's where the objective offers none."""
        objective = solution.certificate.objective
        if objective == 0 or not np.isfinite(objective):
            return row_size(self.problem)
        return self.problem.gap_scale(objective, self.problem.values(solution.factors))

    def _own_bound(self, answer: Answer) -> float:
        """Return the bound on the optimum that the answer's dual point proves."""
        problem, u = self.problem, self.problem.loss.nearest_dual(answer.dual)
        if problem.total is None:
            return problem.lower_bound(u)
        multiplier = answer.multiplier
        return problem.relaxed(multiplier).lower_bound(u) - multiplier * problem.total[1]

    @cached_property
    def _newton_bound(self) -> float:
        """A better bound. The dual divides the error in u by alpha, so a right Q can need it."""
        try:
            best = Newton().solve(self.problem, self.cone, tol=self.tol / 10)
        except SolverError:
            return -np.inf
        return best.certificate.objective - best.certificate.gap * self.scale(best)
