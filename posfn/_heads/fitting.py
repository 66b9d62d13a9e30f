"""From a task to its certified answer: choose the head, tune it, and solve."""

from dataclasses import replace

import numpy as np

from posfn._base import limits
from posfn._base.threads import table_threads
from posfn._base.typing import FloatArray
from posfn._columns.schema import check_table_size
from posfn._heads.fence import Fenced, solve_unfenced
from posfn._heads.losses import TweedieRegression
from posfn._heads.on_landmarks import squares_on_landmarks
from posfn._heads.on_latent import squares_on_latent
from posfn._heads.shapes.build import build_spline
from posfn._heads.shapes.spec import Shapes
from posfn._heads.shapes.spline import Spline
from posfn._heads.squares import Squares, Total, outline
from posfn._heads.task import Plan, Sample, Settings, ValueTask
from posfn._kernels.basis import check_feature_size
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_solver
from posfn._solvers.problem import SoSSolution

Head = Squares | Spline

_MOST_REWEIGHTINGS, _SETTLED = 30, 1e-3


def tune_head(
    task: ValueTask,
    plan: Plan,
    sample: Sample,
    settings: Settings,
    shapes: Shapes | None,
    levels: FloatArray | None = None,
) -> Head:
    """Return the head of a mean, or of the quantiles at `levels`, with nothing left to choose."""
    if shapes is None and not settings.is_latent:
        return squares_on_landmarks(task, plan, sample, settings)
    assert sample.columns is not None
    check_table_size(sample.columns, len(sample.X))
    with table_threads(len(sample.rows)):
        if shapes is not None:
            return build_spline(task, plan, sample, settings, shapes, levels)
        _check_size(task, plan, sample, settings)
        return squares_on_latent(task, plan, sample, settings)


def _check_size(task: ValueTask, plan: Plan, sample: Sample, settings: Settings) -> None:
    count, n_rows, problem = settings.n_components, len(sample.rows), outline(task, sample)
    order = plan.n_features if isinstance(count, str) else count or limits.LANDMARKS
    check_feature_size(n_rows, order := min(order, n_rows + 8) + 1)
    solver = choose_solver(settings.solver, problem, Cone())
    solver.check_size(Cone(), n_rows=n_rows * problem.n_blocks, order=order)


def solve_head(head: Head, task: ValueTask, total: Total | None = None) -> SoSSolution:
    if isinstance(task, Fenced):
        return solve_unfenced(head, task, total)
    solution = head.solve(task, total)
    if not isinstance(task, TweedieRegression) or task.power == 1:
        return solution
    # The deviance is not convex. But where the weights stop moving, its equations hold.
    for _ in range(_MOST_REWEIGHTINGS):
        moved = task.about(head.rows, task.predict(head.basis, solution.factors))
        change = np.abs(np.log(moved.means / task.means)[head.rows])
        if np.average(change, weights=moved.means[head.rows] ** (2 - task.power)) < _SETTLED:
            return solution
        solution = head.solve(task := moved, total)
    return replace(solution, certificate=replace(solution.certificate, converged=False))
