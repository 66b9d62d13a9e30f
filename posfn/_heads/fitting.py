"""From a task to its certified answer: refuse what is too large, tune, and solve."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Columns
from posfn._columns.schema import check_table_size
from posfn._heads.choice import tune_table_or_smooth, uses_table
from posfn._heads.scales import feature_spreads
from posfn._heads.search import Tuned
from posfn._heads.stationary import kernel_of, tune_alpha, tune_stationary
from posfn._heads.table import tune_table
from posfn._heads.task import Plan, Sample, Settings, Task
from posfn._kernels.atoms import fit_cone
from posfn._kernels.basis import Features, check_feature_size
from posfn._kernels.landmarks import KernelFeatures
from posfn._latent.terms import TableKernel, on_codes
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_solver
from posfn._solvers.penalty import penalised
from posfn._solvers.problem import SoSProblem, SoSSolution


@dataclass(frozen=True)
class Model:
    """Features and a cone on the rows that count, ready for the final solve."""

    features: Features
    cone: Cone
    atoms: IntArray  #: the rows that carry the landmarks, or the paper's coefficients
    X: FloatArray
    rows: IntArray
    tuned: Tuned
    settings: Settings

    @cached_property
    def basis(self) -> FloatArray:
        basis = self.features(self.X)
        if self.tuned.crossed is not None and self.tuned.features is not None:
            rows, first = self.tuned.crossed
            positions = np.searchsorted(self.rows, rows)
            basis[positions] = self.tuned.features.with_first(basis[positions], first)
        return basis

    def solve(self, task: Task) -> SoSSolution:
        settings, tuned = self.settings, self.tuned
        settings.report(f"solving on {len(self.X):,} rows and {self.features.size} features")
        posed = task.pose(self.features, self.basis, self.rows)
        problem = penalised(posed, tuned.alpha, settings.penalty_for(tuned.kernel))
        solver = choose_solver(settings.solver, problem, self.cone)
        return solver.solve(problem, self.cone, tol=settings.tol, max_iter=settings.max_iter)


def tune(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Choose whatever `settings` leave open."""
    kernel, named = settings.kernel, isinstance(settings.kernel, str)
    if uses_table(plan, sample, settings):
        _check_table_job(task, plan, sample, settings)
        return (tune_table_or_smooth if named else tune_table)(task, plan, sample, settings)
    if not (named or settings.alpha is None or plan.needs_held_out):
        return Tuned(clone(kernel), settings.alpha)
    solver = choose_solver(settings.solver, _outline(task, plan, sample), Cone(settings.cone))
    if solver.has_size_limit or settings.n_components != "auto":
        # Refuse a job that is too large now, not after the search.
        if named:
            kernel = kernel_of(plan.families[0], feature_spreads(sample.X[sample.rows]))
        build_model(task, plan, sample, settings, Tuned(kernel, 1.0))
    return (tune_stationary if named else tune_alpha)(task, plan, sample, settings)


def build_model(task: Task, plan: Plan, sample: Sample, settings: Settings, tuned: Tuned) -> Model:
    """Find the features of the tuned kernel, unless its solver could not hold them."""
    rows = sample.rows
    X = sample.X if len(rows) == len(sample.X) else sample.X[rows]
    if tuned.features is not None:
        return Model(tuned.features, Cone(), rows[:0], X, rows, tuned, settings)
    outline = _outline(task, plan, sample)
    features, cone, atoms = fit_cone(
        settings.cone,
        on_codes(tuned.kernel),
        X,
        settings.n_components,
        intercept=plan.intercept,
        seed=settings.seed,
        solver=choose_solver(settings.solver, outline, Cone(settings.cone)),
        budget=plan.budget,
    )
    solver = choose_solver(settings.solver, outline, cone)
    solver.check_size(cone, n_rows=len(X) * outline.n_blocks, order=features.size)
    return Model(features, cone, rows[atoms], X, rows, tuned, settings)


def columns_for(sample: Sample, tuned: Tuned) -> Columns | None:
    """Return how the fitted function reads a table. A stationary kernel has no place for gaps."""
    if sample.columns is None or isinstance(tuned.kernel, TableKernel):
        return sample.columns
    return replace(sample.columns, fills=tuple(np.median(sample.X[sample.rows], axis=0).tolist()))


def _check_table_job(task: Task, plan: Plan, sample: Sample, settings: Settings) -> None:
    assert plan.table is not None
    assert sample.columns is not None
    check_table_size(sample.columns)
    count, n_rows = settings.n_components, len(sample.rows)
    order = plan.table.n_features if isinstance(count, str) else count or limits.LANDMARKS
    order, outline = min(order, n_rows + 8) + 1, _outline(task, plan, sample)
    check_feature_size(n_rows, order)
    solver = choose_solver(settings.solver, outline, Cone())
    solver.check_size(Cone(), n_rows=n_rows * outline.n_blocks, order=order)


def _outline(task: Task, plan: Plan, sample: Sample) -> SoSProblem:
    """Pose the task on one row, which shows the solvers what kind of problem it is."""
    point = np.nan_to_num(sample.X[row := sample.rows[:1]])
    features = KernelFeatures(RBF(1.0), point, np.ones((1, 1)), plan.intercept)
    return task.pose(features, np.ones((1, features.size)), row)
