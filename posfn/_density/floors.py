"""The floor of a density, `CauchyTails`, and that of a rate, `Flat`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.stats import cauchy

from posfn._base.typing import FloatArray, IntArray
from posfn._density.piles import Piles, labels
from posfn._density.weighted import centres_and_spreads
from posfn._stored import Part

# Of the unweighted spread, so that a few heavy rows cannot make the tails a spike.
_NARROWEST = 0.01


@dataclass(frozen=True, eq=False)
class CauchyTails(Part):
    """Independent Cauchy distributions, truncated to a box, each mixed equally with its piles."""

    centres: FloatArray
    scales: FloatArray
    support: FloatArray
    piles: Piles = ()

    @classmethod
    def around(cls, X: FloatArray, weights: FloatArray, support: FloatArray) -> "CauchyTails":
        centres, spreads = centres_and_spreads(X, weights)
        spreads = np.maximum(spreads, _NARROWEST * centres_and_spreads(X, np.ones(len(X)))[1])
        return cls(centres, np.where(spreads > 0, spreads, 1.0), support)

    def _cdf(self, box: FloatArray) -> FloatArray:
        return cauchy.cdf(box.T, self.centres, self.scales)

    def log_density(self, X: FloatArray) -> FloatArray:
        low, high = self._cdf(self.support)
        # hypot does not overflow, however far out X is.
        logs = np.log(self.scales / np.pi / (high - low)) - 2 * np.log(
            np.hypot(self.scales, X - self.centres)
        )
        parts = sum(np.log1p(len(values)) for values in self.piles)
        return logs.sum(axis=1, where=labels(X, self.piles) == 0) - parts

    def mass(self, box: FloatArray) -> float:
        shares = (np.diff(self._cdf(box), axis=0) / np.diff(self._cdf(self.support), axis=0))[0]
        for axis, values in enumerate(self.piles):
            count = np.sum((box[axis, 0] <= values) & (values <= box[axis, 1]))
            shares[axis] = (shares[axis] + count) / (1 + len(values))
        return float(np.prod(shares))

    def marginal(self, axes: IntArray) -> "CauchyTails":
        piles = self.piles and tuple(self.piles[axis] for axis in axes)
        return CauchyTails(self.centres[axes], self.scales[axes], self.support[axes], piles)

    def at_levels(self, levels: FloatArray) -> FloatArray:
        """Return the points that have these shares of each axis's mass below them."""
        low, high = self._cdf(self.support)
        levels, piled = levels.copy(), np.full(levels.shape, np.nan)
        for axis, values in enumerate(self.piles):
            below = cauchy.cdf(values, self.centres[axis], self.scales[axis]) - low[axis]
            starts = below / (high - low)[axis] + np.arange(len(values))
            # Each pile takes one unit of these stretched levels.
            into = (1 + len(values)) * levels[:, [axis]] - starts
            levels[:, axis] = (1 + len(values)) * levels[:, axis] - into.clip(0, 1).sum(axis=1)
            rows, which = np.nonzero((into >= 0) & (into <= 1))
            piled[rows, axis] = values[which]
        points = cauchy.ppf(low + (high - low) * levels, self.centres, self.scales)
        return np.where(np.isnan(piled), np.clip(points, *self.support.T), piled)


@dataclass(frozen=True, eq=False)
class Flat(Part):
    """The uniform distribution on a bounded box."""

    support: FloatArray
    fills_gaps: bool = False  #: it alone covers the long gaps in a line of independent events
    piles: ClassVar[Piles] = ()

    def log_density(self, X: FloatArray) -> FloatArray:
        return np.full(len(X), -np.log(np.diff(self.support)).sum())

    def mass(self, box: FloatArray) -> float:
        return float(np.prod(np.diff(box) / np.diff(self.support)))

    def marginal(self, axes: IntArray) -> "Flat":
        return Flat(self.support[axes])

    def at_levels(self, levels: FloatArray) -> FloatArray:
        return self.support[:, 0] + np.ptp(self.support, axis=1) * levels


Floor = CauchyTails | Flat
