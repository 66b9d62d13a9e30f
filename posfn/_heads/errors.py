"""The variance of the fitted mean, from each kind of model, linearised at its answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.folds import even_rows
from posfn._heads.losses import Regression
from posfn._heads.scatter import SCATTER_ROWS
from posfn._heads.shapes.features import ShapeFeatures
from posfn._heads.shapes.spline import Spline
from posfn._heads.squares import Squares
from posfn._latent.likelihood import Link
from posfn._latent.monotone import Index
from posfn._latent.posterior import Design, Posterior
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
_MOST_EXCESS = 2.0


@dataclass(frozen=True, eq=False)
class RootVariance(Part):
    """The variance of f = g², where g is the root of a link of a normal function."""

    features: Callable[[FloatArray], FloatArray]
    fit_variance: FitVariance
    unit: float  #: of f, in which `link` measures it
    link: Link

    def _slopes(self, fitted: FloatArray) -> FloatArray:
        return np.sqrt(self.unit) * self.link.root(self.link.inverse(fitted / self.unit))[1]

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        variance = self._slopes(fitted) ** 2 * self.fit_variance(self.features(X), X)
        return variance * (4 * fitted + 2 * variance)

    def loadings(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        """Return f's slopes in independent errors of unit variance, the local term's apart."""
        slopes = 2 * np.sqrt(fitted) * self._slopes(fitted)
        return slopes[:, None] * (self.features(X) @ self.fit_variance.factor)


@dataclass(frozen=True, eq=False)
class SplineVariance(Part):
    """The variance that the control points leave, and what the index's own passes on."""

    features: ShapeFeatures
    factor: FloatArray
    fit_variance: FitVariance

    def _passed_on(
        self, X: FloatArray, places: FloatArray
    ) -> Iterator[tuple[Index, FloatArray, FloatArray]]:
        """Yield the index if there is one, its deviation, and how far that moves f."""
        for axis, source in enumerate(self.features.sources):
            if isinstance(source, Index):
                step = np.zeros_like(places)
                step[axis] = np.sqrt(source.variance(X))
                low, high = (self.features.at(places + s * step) @ self.factor for s in (-1, 1))
                yield source, step[axis], (squared_norms(high) - squared_norms(low)) / 2

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        places = self.features.coordinates(X)
        variance = self.fit_variance(self.features.at(places) ** 2, X)
        return variance + sum(moves**2 for _, _, moves in self._passed_on(X, places))

    def loadings(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        places = self.features.coordinates(X)
        parts = [self.features.at(places) ** 2 @ self.fit_variance.factor]
        for index, deviations, moves in self._passed_on(X, places):
            parts.append((moves / np.maximum(deviations, 1e-300))[:, None] * index.loadings(X))
        return np.hstack(parts)


def linearise(
    head: Squares | Spline, task: Regression, factor: FloatArray, X: FloatArray
) -> tuple[RootVariance | SplineVariance, IntArray, FloatArray]:
    """Return the variance of the answer `factor`, and some rows' fits had each been left out.

    X holds every row of the data, and the rows are given by their positions among the head's.
    """
    if isinstance(head, Squares) and (latent := head.latent) is not None:
        likelihood, rows = latent.members[0].likelihood, latent.rows[:SCATTER_ROWS]
        some = np.searchsorted(head.rows, rows.positions)
        left_out = squared_norms(head.basis[some] @ factor)
        # The latent model tames wild rows, so it sees less noise than the head's loss may.
        seen = likelihood.residuals(rows, means := left_out / rows.unit)
        own = replace(rows, y=means + task.linearised(rows.positions, left_out)[1] / rows.unit)
        excess = np.sum(likelihood.residuals(own, means) ** 2) / (
            np.sum((likelihood.trust(seen) * seen) ** 2) or 1.0
        )
        variance = latent.variance()
        variance = replace(
            variance, factor=variance.factor * np.float32(np.clip(excess, 1, _MOST_EXCESS) ** 0.5)
        )
        return RootVariance(latent.basis, variance, rows.unit, likelihood.link), some, left_out
    some = even_rows(X[head.rows], task.targets[head.rows], SCATTER_ROWS)
    fitted, share = squared_norms(head.basis[some] @ factor), len(some) / len(head.rows)
    stiffness, residuals = task.linearised(head.rows[some], fitted)
    least_noise = float(task.has_exact_noise)

    def errors(slopes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a factor for weights whose prior has a unit precision, and the left-out fits."""
        design = Design(slopes, np.ones(slopes.shape[1]), np.zeros(slopes.shape[1], np.intp))
        posterior = Posterior(design, scales := np.sqrt(stiffness), scales * residuals, 1.0)
        # The answer is the mode already, so its own residuals stand.
        posterior.values, posterior.residuals = fitted, scales * residuals
        factor = np.sqrt(share) * posterior.errors(least_noise, is_known=task.has_exact_noise)[0]
        return factor, posterior.left_out(share)

    if isinstance(head, Spline):  # the control points, as if they had no shape to keep
        loosening, part = 1.0, _BESIDE_INDEX
        if not any(isinstance(source, Index) for source in head.features.sources):
            # Between a few rows it is the shape, ignored here, that holds.
            loosening, part = np.clip(len(some) / _ROWS_A_LOOSENING, 1, _COLUMN_LOOSENING), 1.0
        root = head.region.root / np.sqrt(2 * head.tuned.alpha * share / loosening)
        spread, left_out = errors(head.design[some] @ root)
        axis, covered = head.features.axes[0], np.sqrt(part) * root @ spread
        ramps = axis.outward_slopes(covered.reshape(axis.size, -1)).reshape(-1, len(root))
        return (
            SplineVariance(head.features, factor, FitVariance(np.vstack([covered, ramps]))),
            some,
            left_out,
        )

    # One root of the fit, whose prior is the penalty's curvature.
    unit = float(fitted.mean()) or task.loss(head.rows[some]).unit()
    penalty = head.settings.penalty_for(head.tuned.kernel)
    size = max(float(np.linalg.norm(factor.T @ factor / unit)), 1e-6) * unit
    curvature = penalty_curvature(head.tuned.alpha, penalty, size, unit)
    deviation = 1 / np.sqrt((curvature + 2 * task.trace_penalty) * share / _LOOSENING)
    slopes = 2 * deviation * np.sqrt(fitted + _LEAST_VALUE * unit)
    spread, left_out = errors(head.basis[some] * slopes[:, None])
    spread = (deviation / np.sqrt(unit) * spread).astype(np.float32)
    return RootVariance(head.features, FitVariance(spread), unit, Link()), some, left_out
