"""The head that is a sum of squares of some features."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from posfn._base.linalg import weighted_gram
from posfn._base.progress import report
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.path import Tuned
from posfn._heads.task import Sample, Settings, Task
from posfn._latent.model import Latent
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_for_tuning, choose_solver
from posfn._solvers.penalty import penalised
from posfn._solvers.problem import SoSProblem, SoSSolution

Total = tuple[FloatArray, float]  #: each row's weight, and the total that the fit must have


@dataclass(frozen=True)
class Squares:
    """Features and a cone on the rows that count, ready for the final solve."""

    features: Any  #: of the rows' inputs
    rows: IntArray
    basis: FloatArray  #: on a latent model, at values that did not see their rows
    own_basis: FloatArray  #: what `features` gives there
    tuned: Tuned
    settings: Settings
    cone: Cone = field(default_factory=Cone)
    atoms: IntArray | None = None  #: the rows that carry the paper's coefficients
    latent: Latent | None = None

    def solve(self, task: Task, total: Total | None = None) -> SoSSolution:
        settings, tuned = self.settings, self.tuned
        report(f"solving on {len(self.rows):,} rows and {self.basis.shape[1]} features")
        posed = task.pose(self.basis, self.rows)
        if total is not None:
            posed = replace(posed, total=(weighted_gram(self.own_basis, total[0])[None], total[1]))
        problem = penalised(posed, tuned.alpha, settings.penalty_for(tuned.kernel))
        solver = choose_solver(settings.solver, problem, self.cone)
        return solver.solve(problem, self.cone, tol=settings.tol, max_iter=settings.max_iter)


def outline(task: Task, sample: Sample) -> SoSProblem:
    """Pose the task on one row, which shows the solvers what kind of problem it is."""
    return task.pose(np.ones((1, 2)), sample.rows[:1])


def rough_path(
    task: Task, basis: FloatArray, rows: IntArray, alphas: Iterable[float], penalty: str, cone: Cone
) -> Iterator[list[FloatArray]]:
    """Yield the factors at each falling alpha, well enough to rank them."""
    posed, solution = task.pose(basis, rows), None
    for alpha in alphas:
        solver, used = choose_for_tuning(problem := penalised(posed, alpha, penalty), cone)
        solution = solver.solve_roughly(problem, used, solution)
        yield solution.factors
