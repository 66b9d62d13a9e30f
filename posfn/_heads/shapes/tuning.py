"""Choose alpha for a shaped model: by marginal likelihood, unless held-out rows say otherwise."""

from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from posfn._base.linalg import weighted_gram
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.folds import enough_splits, even_rows, has_default_folds
from posfn._heads.path import Trial, choose_trial
from posfn._heads.search import Tuned
from posfn._heads.shapes.build import build_shaped
from posfn._heads.shapes.model import ShapedModel, ValueTask
from posfn._heads.shapes.region import prior_root
from posfn._heads.shapes.spec import Shapes
from posfn._heads.task import Plan, Sample, Settings
from posfn._latent.posterior import EXACT_NOISE_ROWS
from posfn._solvers.solver import PATH_TOLERANCE
from posfn._solvers.spline_problem import SplineProblem
from posfn._solvers.spline_solve import solve_spline

# Of the likeliest alpha, in order of preference. Another must win by this many standard errors.
_MULTIPLES, _MARGIN = (1.0, 20.0, 0.05), 1.5
_ROWS = 4_000  # on which alpha is tuned
_RIDGES = np.logspace(-11, 1.5, 51)  # of the largest eigenvalue that is penalised
_FREE = 2  # the level and the slope, whose evidence is left out as in REML
_CAUTION = 0.05  # where a few rows cannot tell, the smoother fit wins
_EXACT_FIT = 1e-7  # of the targets' variance: with less noise, round-off would stall the solve
_REWEIGHTINGS = 4


def tune_shaped(
    task: ValueTask,
    plan: Plan,
    sample: Sample,
    settings: Settings,
    shapes: Shapes,
    levels: FloatArray | None = None,
) -> tuple[Tuned, ShapedModel]:
    """Build the model, and choose whatever `settings` leave open."""
    model = build_shaped(plan, sample, settings, shapes, levels)
    kernel = model.features.kernel
    if settings.alpha is not None and not plan.needs_held_out:
        return Tuned(kernel, settings.alpha), replace(model, alpha=settings.alpha)
    if model.index is None:
        some = even_rows(model.coordinates.T, task.targets[model.rows], _ROWS)
    else:
        some = np.searchsorted(model.rows, model.index.roots.rows[:_ROWS])
    if settings.alpha is not None:
        alphas = [settings.alpha]
    else:
        likeliest = _likeliest_alpha(task, model, some)
        alphas = [likeliest * multiple for multiple in _MULTIPLES]
    rows = model.rows[some]
    splits = enough_splits(sample, rows, settings)
    refits = not has_default_folds(sample, settings.cv)
    settings.report(f"tuning alpha on {len(splits)} split(s) of {len(rows):,} rows")
    parts = Parallel(settings.n_jobs, require="sharedmem")(
        delayed(_held_out)(task, model, some, train, test, alphas, refits=refits)
        for train, test in splits
    )
    rows = rows[np.concatenate([test for _, test in splits])]
    trials = []
    for alpha, own in zip(alphas, zip(*parts, strict=True), strict=True):
        predictions = np.concatenate(own)[:, 0 if levels is None else slice(None)]
        trials.append(Trial(alpha, task.losses(rows, predictions), predictions))
    trial = choose_trial(trials, _MARGIN)
    tuned = Tuned(kernel, trial.alpha, rows, trial, tried=((kernel, trial),))
    return tuned, replace(model, alpha=trial.alpha)


def _held_out(
    task: ValueTask,
    model: ShapedModel,
    some: IntArray,
    train: IntArray,
    test: IntArray,
    alphas: list[float],
    *,
    refits: bool,
) -> list[FloatArray]:
    """Return, for each alpha, the levels on the rows `test` of `some`, given the rows `train`."""
    coordinates = model.coordinates[:, some]
    if refits and model.index is not None:  # leaving one row out would leave its group in
        axis = model.features.sources.index(model.index.function)
        coordinates[axis, test] = model.index.refitted(train)[test]
    design = model.features.splines(coordinates)
    misfit, predictions = task.misfit(design[train], model.rows[some[train]]), []
    for alpha in alphas:
        problem = SplineProblem(misfit, model.region, alpha)
        points = solve_spline(problem, "auto", tol=PATH_TOLERANCE)[0]
        predictions.append(design[test] @ points.reshape(-1, design.shape[1]).T)
    return predictions


def _likeliest_alpha(task: ValueTask, model: ShapedModel, some: IntArray) -> float:
    """Return the alpha of greatest evidence, for the loss's quadratic model and no shape."""
    rows, centre = model.rows[some], model.region.centre
    features = model.features.splines(model.coordinates[:, some]) @ prior_root(model.covariances)
    fitted = np.full(len(rows), centre)
    for _ in range(_REWEIGHTINGS):
        stiffness, residuals = task.linearised(rows, fitted)
        target, unit = fitted - centre + residuals, stiffness.mean()
        stiffness = stiffness / unit
        values, vectors = np.linalg.eigh(weighted_gram(features, stiffness))
        values, rotated = np.maximum(values, 0), features @ vectors
        ridges = max(values[-1 - _FREE], 1e-9 * values[-1]) * _RIDGES[:, None]
        weights = (stiffness * target) @ rotated / (values + ridges)
        misfits = (target - weights @ rotated.T) ** 2 @ stiffness + np.sum(ridges * weights**2, 1)
        # A few doses of many trials are a curve, and not a line with far more noise than theirs.
        prior = EXACT_NOISE_ROWS if task.has_exact_noise else 0
        freedom, misfits = max(len(rows) - _FREE, 1) + prior, misfits + prior / unit
        least = 1 / unit if prior else _EXACT_FIT * np.mean(target**2) + 1e-300
        noise = np.maximum(misfits / freedom, least)
        deviances = misfits / noise + freedom * np.log(noise)
        deviances += np.log1p(values[:-_FREE] / ridges).sum(axis=1) - _CAUTION * np.log(_RIDGES)
        best = int(deviances.argmin())
        fitted = centre + rotated @ weights[best]
    return float(unit * ridges[best, 0] / 2)
