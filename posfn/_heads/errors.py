"""The variance of the fitted mean, from each kind of model, linearised at its answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.distribution.learning import SCATTER_ROWS
from posfn._heads.folds import even_rows, has_default_folds
from posfn._heads.losses import Regression
from posfn._heads.shapes.features import ShapeFeatures
from posfn._heads.shapes.spline import Spline
from posfn._heads.squares import Squares
from posfn._heads.task import Sample
from posfn._heads.uncertainty import HeldOut
from posfn._latent.design import Design
from posfn._latent.likelihood import Link
from posfn._latent.members import Members
from posfn._latent.model import Latent
from posfn._latent.monotone import Index, Indices
from posfn._latent.posterior import Posterior
from posfn._latent.sandwich import sandwich
from posfn._latent.variance import FitVariance
from posfn._stored import Part

_LEAST_VALUE = 0.01  # of the mean fit: a square at zero has no slope, yet its rows hold it there
_UPDATES = 6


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
        return slopes[:, None] * self.fit_variance.loadings(self.features(X), X)


@dataclass(frozen=True, eq=False)
class LatentVariance(Part):
    """Each draw's own variance, and how far the members' means lie from the fit."""

    draws: tuple[RootVariance, ...]
    members: Members

    @classmethod
    def of(cls, latent: Latent, members: Members) -> Self:
        rows, interactions = latent.rows, latent.interactions
        draws = (
            RootVariance(
                draw.basis,
                draw.variance(rows, interactions=interactions),
                rows.unit,
                draw.members[0].likelihood.link,
            )
            for draw in latent.draws
        )
        return cls(tuple(draws), members)

    def _means(self, X: FloatArray) -> FloatArray:
        return self.draws[0].unit * self.members.by_draw(X)[0] ** 2

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        means = self._means(X)
        centres = means.mean(axis=(0, 2))
        return np.mean([draw(X, centres) for draw in self.draws], axis=0) + means.var(axis=(0, 2))

    def loadings(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        means = np.hstack(list(self._means(X)))
        apart = (means - means.mean(axis=1)[:, None]) / np.sqrt(means.shape[1])
        own = (draw.loadings(X, fitted) / np.sqrt(len(self.draws)) for draw in self.draws)
        return np.hstack([apart, *own])


@dataclass(frozen=True, eq=False)
class SplineVariance(Part):
    """The variance that the control points leave, and what the index's own passes on."""

    features: ShapeFeatures
    factor: FloatArray
    fit_variance: FitVariance
    unit: float  #: of the latent mean, whose error stays even where the spline is flat

    def _passed_on(
        self, X: FloatArray, places: FloatArray
    ) -> Iterator[tuple[Index | Indices, FloatArray, FloatArray]]:
        """Yield the index if there is one, its deviation, and how far that moves f."""
        for axis, source in enumerate(self.features.sources):
            if isinstance(source, Index | Indices):
                step = np.zeros_like(places)
                step[axis] = np.sqrt(source.variance(X))
                low, high = (self.features.at(places + s * step) @ self.factor for s in (-1, 1))
                moves = (squared_norms(high) - squared_norms(low)) / 2
                if self.unit:
                    moves = np.maximum(moves, 2 * self.unit * places[axis] * step[axis])
                yield source, step[axis], moves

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
    head: Squares | Spline, task: Regression, factor: FloatArray, sample: Sample
) -> tuple[LatentVariance | RootVariance | SplineVariance, IntArray, FloatArray]:
    """Return the variance of the answer `factor`, and some rows' fits had each been left out.

    The rows are given by their positions among the head's.
    """
    if (latent := head.latent) is not None:
        some = np.searchsorted(head.rows, latent.rows.positions[: 2 * SCATTER_ROWS])
    else:
        some = even_rows(sample.X[head.rows], task.targets[head.rows], SCATTER_ROWS)
    fitted, share = squared_norms(head.basis[some] @ factor), len(some) / len(head.rows)
    if isinstance(head, Squares) and latent is not None:
        return LatentVariance.of(latent, head.features.members), some, fitted
    stiffness, residuals = task.linearised(head.rows[some], fitted)
    scales, groups = np.sqrt(stiffness), sample.codes(head.rows[some])
    noise: dict[str, Any] = {
        "least_noise": float(task.has_exact_noise),
        "is_known": task.has_exact_noise,
    }

    def errors(slopes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a factor for weights whose prior has a unit precision, and the left-out fits."""
        design = Design(slopes, np.ones(slopes.shape[1]), np.zeros(slopes.shape[1], np.intp))
        posterior = Posterior(design, scales, scales * residuals, 1.0)
        # The answer is the mode already, so its own residuals stand.
        posterior.values, posterior.residuals = fitted, scales * residuals
        return np.sqrt(share) * sandwich(posterior, groups, **noise)[0], posterior.left_out(share)

    if isinstance(head, Spline):  # the control points, as if they had no shape to keep
        root = head.region.root / np.sqrt(2 * head.tuned.alpha * share)
        spread, left_out = errors(slopes := head.design[some] @ root)
        if latent is not None:  # the index has the errors of the level and of the scale already
            pulls = np.array([stiffness, stiffness * fitted]) @ slopes @ spread
            shared = np.linalg.qr(pulls.T)[0]
            spread, left_out = spread - spread @ shared @ shared.T, fitted
        axis, covered = head.features.axes[0], root @ spread
        ramps = axis.outward_slopes(covered.reshape(axis.size, -1)).reshape(-1, len(root))
        variance = FitVariance(np.vstack([covered, ramps]))
        unit = latent.rows.unit if latent else 0.0
        return SplineVariance(head.features, factor, variance, unit), some, left_out

    # One root of the fit, whose prior has the amplitude of greatest evidence.
    unit = float(fitted.mean()) or task.loss(head.rows[some]).unit()
    slopes = head.basis[some] * np.sqrt(fitted / unit + _LEAST_VALUE)[:, None]
    size = np.sqrt(np.mean(squared_norms(slopes))) or 1.0
    design = Design(slopes / size, np.ones(slopes.shape[1]), np.ones(slopes.shape[1], np.intp))
    even = scales / np.sqrt(stiffness.mean())
    fit = Posterior(design, even, even * (2 * fitted + residuals) / unit, 0.1, n_updates=_UPDATES)
    deviation = np.sqrt(fit.variances[0] / fit.noise / stiffness.mean()) / size
    spread, left_out = errors(deviation * slopes)
    spread = (deviation / (2 * unit) * spread).astype(np.float32)
    return RootVariance(head.features, FitVariance(spread), unit, Link()), some, left_out


def held_out_of(
    head: Squares | Spline, sample: Sample, of_fit: Any, rows: IntArray, fitted: FloatArray
) -> HeldOut:
    """Return these left-out fits with their variances, or the fits of the user's own folds."""
    tuned, latent = head.tuned, head.latent
    # A row that is left out alone still has its group, or its future, to lean on.
    if not has_default_folds(sample, head.settings.cv) and tuned.trial is not None:
        assert tuned.rows is not None
        assert tuned.trial.predictions is not None
        rows, fitted = tuned.rows, tuned.trial.predictions.reshape(len(tuned.rows), -1).mean(axis=1)
    variances, fitted = np.zeros(len(sample.X)), np.maximum(fitted, 0)
    if latent is not None and latent.rows.groups is None:
        variances[latent.rows.positions] = latent.doubts()
    elif of_fit is not None:
        variances[rows] = of_fit(sample.X[rows], fitted)
    return HeldOut(rows, fitted, variances[rows])
