"""The floor of a density, `CauchyTails`, and that of a rate, `Flat`."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import cauchy

from posfn._base.typing import FloatArray, IntArray
from posfn._density.weighted import centres_and_spreads
from posfn._stored import Part

# Of the unweighted spread, so that a few heavy rows cannot make the tails a spike.
_NARROWEST = 0.01


@dataclass(frozen=True, eq=False)
class CauchyTails(Part):
    """Independent Cauchy distributions, truncated to a box."""

    centres: FloatArray
    scales: FloatArray
    support: FloatArray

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
        return logs.sum(axis=1)

    def mass(self, box: FloatArray) -> float:
        return float(
            np.prod(np.diff(self._cdf(box), axis=0) / np.diff(self._cdf(self.support), axis=0))
        )

    def marginal(self, axes: IntArray) -> "CauchyTails":
        return CauchyTails(self.centres[axes], self.scales[axes], self.support[axes])

    def at_levels(self, levels: FloatArray) -> FloatArray:
        """Return the points that have these shares of each axis's mass below them."""
        low, high = self._cdf(self.support)
        points = cauchy.ppf(low + (high - low) * levels, self.centres, self.scales)
        return np.clip(points, *self.support.T)


@dataclass(frozen=True, eq=False)
class Flat(Part):
    """The uniform distribution on a bounded box."""

    support: FloatArray
    fills_gaps: bool = False  #: it alone covers the long gaps in a line of independent events

    def log_density(self, X: FloatArray) -> FloatArray:
        return np.full(len(X), -np.log(np.diff(self.support)).sum())

    def mass(self, box: FloatArray) -> float:
        return float(np.prod(np.diff(box) / np.diff(self.support)))

    def marginal(self, axes: IntArray) -> "Flat":
        return Flat(self.support[axes])

    def at_levels(self, levels: FloatArray) -> FloatArray:
        return self.support[:, 0] + np.ptp(self.support, axis=1) * levels


Floor = CauchyTails | Flat
