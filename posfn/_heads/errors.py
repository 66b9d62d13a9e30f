"""The variance of the fitted mean, from each kind of model, linearised at its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.fitting import Model
from posfn._heads.folds import even_rows
from posfn._heads.losses import Regression
from posfn._heads.scatter import SCATTER_ROWS
from posfn._heads.shapes.features import ShapeFeatures
from posfn._heads.shapes.index import Index
from posfn._heads.shapes.model import ShapedModel
from posfn._latent.posterior import Errors, Process
from posfn._latent.variance import FitVariance
from posfn._solvers.penalty import penalty_curvature
from posfn._stored import Part

_LEAST_VALUE = 0.01  # of the mean fit: a square at zero has no slope, yet its rows hold it there
# A Q of higher rank bends more ways than its one root does. Without this division of the penalty,
# 1.645 standard errors covered about 80% of simulated sines and sums.
_LOOSENING = 15.0
# A lone column's alpha is itself uncertain, so its penalty is divided too. Beside an index, which
# has its own level and slope, only part of the control points' variance is new.
_COLUMN_LOOSENING, _BESIDE_INDEX = 8.0, 0.5
_ROWS_A_LOOSENING = 12
_MOST_EXCESS = 2.0  # of the residuals' variance, over what those of the roots imply


@dataclass(frozen=True, eq=False)
class RootVariance(Part):
    """The variance of f = g², where g is normal and linear in some features."""

    features: Callable[[FloatArray], FloatArray]
    fit_variance: FitVariance
    unit: float  #: of f, in which `fit_variance` measures g

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        variance = self.unit * self.fit_variance(self.features(X), X)
        return variance * (4 * fitted + 2 * variance)


@dataclass(frozen=True, eq=False)
class SplineVariance(Part):
    """The variance that the control points leave, and what the index's own passes on."""

    features: ShapeFeatures
    factor: FloatArray
    fit_variance: FitVariance

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        features, coordinates = self.features, self.features.coordinates(X)
        variance = self.fit_variance(features.at(coordinates) ** 2, X)
        for axis, source in enumerate(features.sources):
            if isinstance(source, Index):
                step = np.zeros_like(coordinates)
                step[axis] = np.sqrt(source.variance(X))
                ends = [features.at(coordinates + s * step) @ self.factor for s in (-1, 1)]
                variance += (squared_norms(ends[1]) - squared_norms(ends[0])) ** 2 / 4
        return variance


@dataclass(frozen=True)
class Linearised:
    """A fit's variance, and on some rows about what it would predict had it left each out."""

    variance: RootVariance | SplineVariance
    rows: IntArray
    left_out: FloatArray


def linearise(
    model: Model | ShapedModel, task: Regression, factor: FloatArray, X: FloatArray
) -> Linearised:
    """Linearise the answer `factor`. X holds every row of the data."""
    if isinstance(model, ShapedModel):
        return _through_splines(model, factor, _Subsample.of(model, task, factor, X))
    if model.tuned.pilot is not None:
        return _through_pilot(model, task, factor)
    return _through_landmarks(model, factor, _Subsample.of(model, task, factor, X))


@dataclass(frozen=True)
class _Subsample:
    """The loss's quadratic model at the answer, on rows that spread over the data."""

    task: Regression
    positions: IntArray  #: among the model's rows
    rows: IntArray
    share: float  #: of the model's rows
    fitted: FloatArray
    stiffness: FloatArray
    residuals: FloatArray

    @classmethod
    def of(
        cls, model: Model | ShapedModel, task: Regression, factor: FloatArray, X: FloatArray
    ) -> Self:
        positions = even_rows(X[model.rows], task.targets[model.rows], SCATTER_ROWS)
        rows, share = model.rows[positions], len(positions) / len(model.rows)
        fitted = squared_norms(model.basis[positions] @ factor)
        return cls(task, positions, rows, share, fitted, *task.linearised(rows, fitted))

    def errors(self, slopes: FloatArray) -> Errors:
        """Return the errors of weights that have a prior of unit precision, in the loss's units."""
        process = Process(slopes, 1 / self.stiffness)
        return process.errors(self.residuals, is_exact=self.task.has_exact_noise)

    def left_out(self, errors: Errors) -> FloatArray:
        return errors.left_out(self.fitted, self.residuals, self.share)


def _through_splines(model: ShapedModel, factor: FloatArray, some: _Subsample) -> Linearised:
    """Take the errors of the control points, as if they had no shape to keep."""
    loosening, part = 1.0, _BESIDE_INDEX
    if model.index is None:  # between a few rows it is the shape, ignored here, that holds
        loosening, part = np.clip(len(some.rows) / _ROWS_A_LOOSENING, 1, _COLUMN_LOOSENING), 1.0
    root = model.region.root / np.sqrt(2 * model.alpha * some.share / loosening)
    errors = some.errors(model.design[some.positions] @ root)
    axis, covered = model.features.axes[0], np.sqrt(part * some.share) * root @ errors.factor
    ramps = axis.outward_slopes(covered.reshape(axis.size, -1)).reshape(-1, len(root))
    variance = SplineVariance(model.features, factor, FitVariance(np.vstack([covered, ramps])))
    return Linearised(variance, some.rows, some.left_out(errors))


def _through_landmarks(model: Model, factor: FloatArray, some: _Subsample) -> Linearised:
    """Take the errors of one root of the fit, whose prior is the penalty's curvature."""
    unit = float(some.fitted.mean()) or some.task.loss(some.rows).unit()
    penalty = model.settings.penalty_for(model.tuned.kernel)
    size = max(float(np.linalg.norm(factor.T @ factor / unit)), 1e-6) * unit
    curvature = penalty_curvature(model.tuned.alpha, penalty, size, unit)
    deviation = 1 / np.sqrt((curvature + 2 * some.task.trace_penalty) * some.share / _LOOSENING)
    slopes = 2 * np.sqrt(some.fitted + _LEAST_VALUE * unit)
    errors = some.errors(model.basis[some.positions] * (deviation * slopes)[:, None])
    spread = (deviation * np.sqrt(some.share / unit) * errors.factor).astype(np.float32)
    variance = RootVariance(model.features, FitVariance(spread), unit)
    return Linearised(variance, some.rows, some.left_out(errors))


def _through_pilot(model: Model, task: Regression, factor: FloatArray) -> Linearised:
    """Take the errors of the pilot, whose fit of the roots the features follow."""
    assert model.tuned.pilot is not None
    assert model.tuned.features is not None
    (pilot, fit), features = model.tuned.pilot, model.tuned.features
    fit_variance, first = pilot.variance_of(fit)
    roots, first = pilot.exact.head(SCATTER_ROWS), first[:SCATTER_ROWS]
    basis = features.with_first(model.basis[np.searchsorted(model.rows, roots.rows)], first)
    left_out = squared_norms(basis @ factor)
    # Roots hide part of a long tail, and a median is noisier than their mean.
    unit, residuals = roots.size**2, task.linearised(roots.rows, left_out)[1]
    seen = roots.weights @ (4 * left_out / unit * (roots.values - pilot.level - first) ** 2)
    excess = np.clip(roots.weights @ (residuals / unit) ** 2 / (seen or 1.0), 1.0, _MOST_EXCESS)
    return Linearised(
        RootVariance(pilot.thin_features, fit_variance, unit * float(excess)), roots.rows, left_out
    )
