"""The intervals of formats 1 and 2, which scaled held-out residuals from the floor up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.neighbors import NearestNeighbors

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._stored.format import Part


@dataclass(frozen=True, eq=False)
class Scatter(Part):
    """A residual's mean size, whose logarithm is a curve of the fit plus the columns' effects."""

    knots: FloatArray
    heights: FloatArray
    effects: Any
    least: float

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        return self.least + np.exp(np.interp(fitted, self.knots, self.heights) + self.effects(X))


@dataclass(frozen=True, eq=False)
class ScaledResiduals(Part):
    """A regressor's: the residuals' quantiles, at evenly spaced logits."""

    scatter: Scatter
    scores: FloatArray
    n_rows: int
    bounds: tuple[float, float]

    def interval(self, X: FloatArray, fitted: FloatArray, _: Any, coverage: float) -> FloatArray:
        logits = np.log(self.n_rows + 1) * np.linspace(-1, 1, len(self.scores))
        scores = np.interp(logit([(1 - coverage) / 2, (1 + coverage) / 2]), logits, self.scores)
        return np.clip(fitted[:, None] + np.outer(self.scatter(X, fitted), scores), *self.bounds)


@dataclass(frozen=True, eq=False)
class MovedLevels(Part):
    """A quantile regressor's: the levels nearest to the two tails, moved by a conformal margin."""

    features: Any
    factors: list[FloatArray]
    levels: FloatArray
    scatter: Scatter
    residuals: FloatArray
    weights: FloatArray
    near_floor: float
    ceiling: float

    def interval(self, X: FloatArray, fitted: FloatArray, _: Any, coverage: float) -> FloatArray:
        pair = [int(np.abs(self.levels - (1 + side * coverage) / 2).argmin()) for side in (-1, 1)]
        pair = [0, -1] if coverage == self.levels[-1] - self.levels[0] else pair
        misses = np.max(self.residuals[:, pair] * [-1, 1], axis=1)
        mass = np.cumsum(self.weights[np.argsort(misses)])
        rank = np.searchsorted(mass, coverage * mass[-1] * (1 + 1 / len(mass)))
        margin = self.scatter(X, fitted) * np.sort(misses)[min(rank, len(mass) - 1)]
        basis = self.features(X)
        low, high = np.cumsum([squared_norms(basis @ V) for V in self.factors], axis=0)[pair]
        lower = np.minimum(low - margin, middle := (low + high) / 2)
        upper = np.minimum(np.maximum(high + margin, middle), self.ceiling)
        return np.column_stack([np.where(lower > self.near_floor, lower, 0.0), upper])


@dataclass(frozen=True, eq=False)
class Neighbours(Part):
    """The rows of a dense local term. The nearest few tell its variance."""

    inputs: tuple[Any, ...]
    joint: Any
    points: FloatArray  #: scaled inputs
    noise: FloatArray  #: each row's variance, as the fit assumed it
    excess: FloatArray  #: what each row's residual suggests, over that

    def __call__(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the share of the kernel's variance that is left at X, and the excess there."""
        joint, scaled = self.joint, self.joint.scaled(np.hstack([each(X) for each in self.inputs]))
        search = NearestNeighbors(n_neighbors=min(24, len(self.points)), algorithm="brute")
        near = search.fit(self.points).kneighbors(scaled, return_distance=False)
        points = self.points[near]
        links = joint.profile(joint.radii(points, scaled[:, None]))
        gram = joint.profile(joint.radii(points, points))
        gram += self.noise[near, None] * np.eye(near.shape[1])
        explained = np.sum(links * np.linalg.solve(gram, links), axis=(1, 2))
        return np.maximum(1 - explained / joint.variance, 0), self.excess[near].mean(axis=1)
