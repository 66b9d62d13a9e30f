"""Choose a spline's alpha: by the evidence, unless held-out rows say otherwise."""

from collections.abc import Callable, Iterator

import numpy as np

from posfn._base.linalg import weighted_gram
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.folds import enough_splits, tune_near
from posfn._heads.path import Tuned
from posfn._heads.shapes.spline import Spline
from posfn._heads.task import Sample, ValueTask
from posfn._latent.design import Design
from posfn._latent.posterior import Posterior
from posfn._solvers.solver import PATH_TOLERANCE
from posfn._solvers.spline_problem import SplineProblem
from posfn._solvers.spline_solve import solve_spline

_FREE = 2  # the level and the slope, whose evidence is left out as in REML
_STIFFEST = 1.0  # beside what the rows say of the first bend; more would shrink the slope too
_FIRST_NOISE, _EXACT_FIT = 1e-3, 1e-7  # with less, round-off would stall the solve
_REWEIGHTINGS, _UPDATES = 3, 12


def tune_spline(
    task: ValueTask,
    spline: Spline,
    sample: Sample,
    some: IntArray,
    prior_root: FloatArray,
    unseen: Callable[[IntArray, IntArray], FloatArray],
) -> Tuned:
    """Tune on the positions `some`. `unseen(train, test)` gives held-out rows' coordinates."""
    rows, design, settings = spline.rows[some], spline.design[some], spline.settings

    def path(alphas: list[float], train: IntArray, test: IntArray) -> Iterator[FloatArray]:
        misfit = task.misfit(design[train], rows[train])
        splines = spline.features.splines(unseen(train, test))
        for alpha in alphas:
            problem = SplineProblem(misfit, spline.region, alpha)
            points = solve_spline(problem, "auto", tol=PATH_TOLERANCE)[0]
            yield task.of_levels(splines @ points.reshape(-1, design.shape[1]).T)

    alpha = _likeliest_alpha(task, rows, design @ prior_root, float(np.mean(spline.region.centre)))
    splits = enough_splits(sample, rows, settings)
    return tune_near(alpha, path, task.losses, rows, splits, spline.tuned.kernel, settings)


def _likeliest_alpha(task: ValueTask, rows: IntArray, features: FloatArray, centre: float) -> float:
    """Return the alpha of greatest evidence, for the loss's quadratic model and no shape."""
    if features.shape[1] <= _FREE:  # a level alone
        return _EXACT_FIT * float(task.linearised(rows, np.full(len(rows), centre))[0].mean())
    values, vectors = np.linalg.eigh(weighted_gram(features, np.full(len(rows), 1 / len(rows))))
    size = max(values[-1 - _FREE], 1e-9 * values[-1])
    is_bend = np.arange(len(values)) < len(values) - _FREE
    variances = np.where(is_bend, 1.0, 1e4 * size / np.maximum(values, size))
    design = Design(features @ vectors / np.sqrt(size), variances, is_bend.astype(np.intp))
    fitted = np.full(len(rows), centre)
    spread = float(np.sqrt(np.mean(task.linearised(rows, fitted)[1] ** 2))) or centre or 1.0
    for _ in range(_REWEIGHTINGS):
        stiffness, residuals = task.linearised(rows, fitted)
        scales, unit = np.sqrt(stiffness / stiffness.mean()), stiffness.mean()
        least = task.has_exact_noise / (unit * spread**2)
        target = scales * (fitted - centre + residuals) / spread
        fit = Posterior(
            design,
            scales,
            target,
            _FIRST_NOISE,
            n_updates=_UPDATES,
            least_noise=least,
            is_known=bool(least),
        )
        fitted = centre + spread * fit.values
    ridge = min(max(fit.noise, _EXACT_FIT) / fit.variances[0], _STIFFEST * len(rows))
    return float(unit * size * ridge / 2)
