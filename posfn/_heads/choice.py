"""The choice that `kernel="auto"` makes between the table kernel and a stationary one."""

from dataclasses import replace

import numpy as np

from posfn._base import limits
from posfn._base.typing import IntArray
from posfn._heads.folds import FOLDS, make_splits
from posfn._heads.path import Trial, first_good_enough
from posfn._heads.search import Tuned
from posfn._heads.stationary import tune_stationary
from posfn._heads.table import tune_table
from posfn._heads.task import Plan, Sample, Settings, Task
from posfn._kernels.landmarks import fit_features
from posfn._latent.terms import TableKernel
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_for_tuning
from posfn._solvers.penalty import penalised

_FEWEST_ROWS = 20  # below this there is too little to learn a table kernel from
# A stationary kernel costs several times as much to tune. In simulations it won only on few rows
# of a smooth function with little noise, and on columns with no skew, outlier or rare value.
_MOST_ROWS, _MOST_COLUMNS, _MOST_NOISE, _MOST_DEVIATIONS = 500, 4, 0.08, 4.0
_MOST_HELD_OUT = 0.4  # of a constant's loss; with groups, the noise alone may mislead
_MARGIN = 1.0  # standard errors by which the simpler model may be behind
_LEAST_FAR_SHARE = 0.3  # of the mean target, that a fit must keep far from the data


def _is_plain(sample: Sample) -> bool:
    """Tell whether the table is finite numbers alone, which a stationary kernel can take."""
    assert sample.columns is not None
    is_numeric = all(each.kind == "numbers" and not each.period for each in sample.columns.each)
    return is_numeric and not np.isnan(sample.X[sample.rows]).any()


def uses_table(plan: Plan, sample: Sample, settings: Settings) -> bool:
    """Tell whether to pose the task on features of a table kernel."""
    if plan.table is None or sample.columns is None or settings.cone != "full":
        return False
    if not sample.columns.takes_missing:
        return False
    if isinstance(settings.kernel, TableKernel) or not _is_plain(sample):
        return True
    if settings.n_components != "auto" or not plan.intercept:
        return False  # these ask for a count of landmarks, and a fit that fades to zero
    return len(sample.rows) >= _FEWEST_ROWS and sample.X.shape[1] <= limits.TABLE_COLUMNS


def tune_table_or_smooth(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Tune the table kernel. Where a stationary one may win, take that unless clearly worse."""
    if settings.alpha is None and hasattr(settings.cv, "split") and len(sample.rows) <= _MOST_ROWS:
        # A random splitter would hold out other rows for each kernel, so draw its splits once.
        splits = make_splits(sample, np.arange(len(sample.X)), settings.cv, FOLDS, settings.seed)
        settings = replace(settings, cv=splits)
    table = tune_table(task, plan, sample, settings)
    if table.trial is None or not _looks_smooth(table, task, plan, sample):
        return table
    smooth = tune_stationary(task, plan, sample, settings)
    shared = np.intersect1d(table.rows, smooth.rows)  # type: ignore[arg-type]
    wins = first_good_enough([_trial_on(shared, each) for each in (smooth, table)], _MARGIN) == 0
    chosen = smooth if wins and _keeps_its_level(smooth, task, plan, sample, settings) else table
    return replace(chosen, tried=table.tried + smooth.tried)


def _looks_smooth(table: Tuned, task: Task, plan: Plan, sample: Sample) -> bool:
    """Tell whether the table's fit shows few, plain rows with little noise."""
    assert plan.table is not None
    assert table.rows is not None
    assert table.trial is not None
    if plan.table.cross_fits:  # for quantiles the table kernel won on all seven small sets
        return False
    flat = np.full(len(table.rows), np.maximum(plan.table.targets[sample.rows], 0).mean())
    if table.trial.score > _MOST_HELD_OUT * task.losses(table.rows, flat).mean():
        return False
    X, terms = sample.X[sample.rows], table.kernel.terms
    if len(X) > _MOST_ROWS or X.shape[1] > _MOST_COLUMNS or not _is_plain(sample):
        return False
    X = X / np.maximum(np.abs(X).max(axis=0), 1e-300)
    scores = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12)
    if np.abs(scores).max() > _MOST_DEVIATIONS or np.abs(np.mean(scores**3, axis=0)).max() > 1:
        return False
    roots = np.sqrt(np.maximum(plan.table.targets[sample.rows], 0))
    unexplained = terms.noise + (terms.local.variance if terms.local else 0.0)
    return bool(unexplained * np.mean(roots**2) <= _MOST_NOISE * roots.var())


def _trial_on(rows: IntArray, tuned: Tuned) -> Trial:
    """Return the chosen trial's loss on each of `rows`."""
    assert tuned.rows is not None
    assert tuned.trial is not None
    return replace(
        tuned.trial, losses=np.bincount(tuned.rows, tuned.trial.losses)[rows].astype(float)
    )


def _keeps_its_level(
    smooth: Tuned, task: Task, plan: Plan, sample: Sample, settings: Settings
) -> bool:
    """Tell whether the fit stays off zero far from the data, which no held-out row can show.

    The root of a function that touches zero may change sign, and then fades to nothing.
    """
    assert plan.table is not None
    rows, X = sample.rows, sample.X[sample.rows]
    features, _ = fit_features(
        smooth.kernel,
        X,
        settings.n_components,
        intercept=True,
        seed=settings.seed,
        budget=plan.budget,
    )
    posed = replace(task.pose(features, features(X), rows), total=None)
    problem = penalised(posed, smooth.alpha, settings.penalty_for(smooth.kernel))
    solver, cone = choose_for_tuning(problem, Cone())
    far = sum(V[-1] @ V[-1] for V in solver.solve_roughly(problem, cone, None).factors)
    return bool(far >= _LEAST_FAR_SHARE * np.maximum(plan.table.targets[rows], 0).mean())
