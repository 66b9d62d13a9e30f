"""The distributions of some rows: their hazard is the base model's times a factor g ≥ 0.

The clock is the base's cumulative hazard. g is linear between knots of the clock, so its integral
has a closed form, and so has that integral's inverse.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from posfn._base.typing import FloatArray
from posfn._heads.distribution.base import FAR, Ranks, Scale
from posfn._heads.distribution.outcomes import Support
from posfn._solvers.losses import pinball

#: In spreads from the centre. The first knot stands for all that lie below the second.
KNOTS = np.array([-5.5, -4, -3, -2.2, -1.4, -0.6, 0.2, 1, 1.8, 2.7, 3.8, 5.2, 7.5, FAR])
_TIMES = np.append(0.0, np.logaddexp(0, KNOTS[1:]))
# A quadrature over the levels, which reaches far into the tails.
_LEVELS = expit(np.linspace(-9, 15, 300))
_SHARES = _LEVELS * (1 - _LEVELS) / np.sum(_LEVELS * (1 - _LEVELS))
_COUNTED = 32  # the least values of a lattice, which a mean adds one by one
WIDTH = len(_LEVELS)  #: of the arrays that a row needs


@dataclass(frozen=True)
class Factors:
    """g at the knots, a row for each distribution. Every argument has a row for each too."""

    heights: FloatArray

    @cached_property
    def _pieces(self) -> FloatArray:
        """At each knot: the integral so far, the height, and the slope from there on."""
        heights, pieces = self.heights, np.zeros((3, *self.heights.shape))
        areas = (heights[:, 1:] + heights[:, :-1]) / 2 * np.diff(_TIMES)
        pieces[0, :, 1:], pieces[1] = np.cumsum(areas, axis=1), heights
        pieces[2, :, :-1] = np.diff(heights, axis=1) / np.diff(_TIMES)
        return pieces

    def _from(self, knots: Any) -> Any:
        places = knots + len(KNOTS) * np.arange(len(self.heights))[:, None]
        return (each.take(places) for each in self._pieces)

    def at(self, times: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the integral up to each time, and g there."""
        knots = np.searchsorted(_TIMES, times, side="right") - 1
        (before, heights, slopes), spans = self._from(knots), times - _TIMES[knots]
        return before + spans * (heights + slopes * spans / 2), heights + slopes * spans

    def times(self, integrals: FloatArray) -> FloatArray:
        knots = np.zeros(integrals.shape, np.int8)
        for reached in self._pieces[0].T[1:]:
            knots += integrals >= reached[:, None]
        before, heights, slopes = self._from(knots)
        rest = integrals - before
        ends = np.sqrt(np.maximum(heights**2 + 2 * slopes * rest, 0))
        return _TIMES[knots] + 2 * rest / (heights + ends)


@dataclass(frozen=True)
class Clock:
    """The base model on some rows."""

    scale: Scale | Ranks
    centres: FloatArray
    spreads: FloatArray
    shares: FloatArray  #: 1, or less where doubt about the centre far outweighs the noise

    def scores(self, places: Any) -> FloatArray:
        return (self.scale(places) - self.centres[:, None]) / self.spreads[:, None]

    def __call__(self, places: Any) -> FloatArray:
        return np.logaddexp(0, np.minimum(self.scores(places), 1e100))

    def places(self, times: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            scores = times + np.log(-np.expm1(-times))
        return self.scale.inverse(self.centres[:, None] + self.spreads[:, None] * scores)


@dataclass(frozen=True)
class Laws:
    """Each method takes values or levels that the rows share, or a row of them for each."""

    support: Support
    clock: Clock
    factors: Factors

    def __len__(self) -> int:
        return len(self.clock.centres)

    def __getitem__(self, rows: slice) -> "Laws":
        scale, *arrays = vars(self.clock).values()
        clock = Clock(scale, *(each[rows] for each in arrays))
        return Laws(self.support, clock, Factors(self.factors.heights[rows]))

    @cached_property
    def _before(self) -> FloatArray:
        """The hazard below the start. What doubt puts there is mass at the floor, and stays."""
        return self.factors.at(self.clock(self.support.start))[0] * self.clock.shares[:, None]

    def _spent(self, values: FloatArray) -> FloatArray:
        """Return minus the logarithm of the chance to exceed each value."""
        support = self.support
        spent = np.maximum(self.factors.at(self.clock(support.reach(values)))[0] - self._before, 0)
        return np.where(values < support.most, spent * (values >= support.least), np.inf)

    def cdf(self, values: FloatArray) -> FloatArray:
        return -np.expm1(-self._spent(values))

    def hazard(self, values: FloatArray) -> FloatArray:
        """Return the rate, or on a lattice each value's chance once it is reached, a step."""
        clock, support = self.clock, self.support
        if support.step:
            values = np.minimum(values, min(support.most, support.origin + 1e12 * support.step))
            spent = self._spent(values) - self._spent(values - support.step)
            return -np.expm1(-spent) / support.step
        rates = expit(clock.scores(values)) * clock.scale.slopes(values) / clock.spreads[:, None]
        return self.factors.at(clock(values))[1] * rates * (values >= support.least)

    def quantiles(self, levels: Any) -> FloatArray:
        times = self.factors.times(self._before - np.log1p(-np.asarray(levels)))
        return self.support.recorded(self.clock.places(times))

    def interval(self, coverage: float) -> FloatArray:
        """Return the ends of equal tails.

        On a lattice the quantiles would cover too much. So an end stays only if half of its mass
        is inside, or if it is the least value.
        """
        levels, step = np.array([1 - coverage, 1 + coverage]) / 2, self.support.step
        ends = self.quantiles(levels)
        if step:
            middles, inwards = (self.cdf(ends) + self.cdf(ends - step)) / 2, np.array([1, -1])
            is_out = (inwards * (levels - middles) > 0) & (ends > self.support.least)
            moved = ends + step * inwards * is_out
            ends = np.where(moved[:, :1] <= moved[:, 1:], moved, ends)
        return self.support.widened(ends)

    def mean(self) -> FloatArray:
        least, step, quantiles = self.support.least, self.support.step, self.quantiles(_LEVELS)
        if not step or np.isinf(least):
            return quantiles @ _SHARES
        counted = np.exp(-self._spent(least + step * np.arange(_COUNTED))).sum(axis=1)
        return least + step * counted + np.maximum(quantiles - least - step * _COUNTED, 0) @ _SHARES

    def crps(self, y: FloatArray) -> FloatArray:
        return 2 * pinball(y[:, None] - self.quantiles(_LEVELS), _LEVELS) @ _SHARES
