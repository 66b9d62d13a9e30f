"""Dead zones in a line of events. A smooth rate would blur their edges, so a mask closes them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from posfn._base.typing import FloatArray
from posfn._density.warps import WarpedRBF
from posfn._kernels.gaussian_squares import Bumps, GaussianSquares
from posfn._stored import Part

_NEIGHBOURS = 10  # the steps between events that give the rate beside a gap
_FALSE_ALARMS = 0.01  # at most this share of patterns with a steady rate show a dead zone
_MOST_GAPS = 32  # each adds integrals to every fit
_FAR = 9.0  # length scales, beyond which a bump is below round-off
# How far each layer of the mask reaches into a gap, in the steps beside it. On seven simulated
# rates, shorter reaches lost where the rate fades out, and longer ones where it stops dead.
_REACHES = np.array([0.5, 1, 2, 3.5, 6, 12])


@dataclass(frozen=True, eq=False)
class Mask(Part):
    """The share of its layers that cover a point. A layer is some disjoint intervals."""

    intervals: FloatArray  #: rows (low, high), of all the layers
    n_layers: int

    def __call__(self, x: FloatArray) -> FloatArray:
        lows, highs = np.sort(self.intervals, axis=0).T
        return (np.searchsorted(lows, x, "right") - np.searchsorted(highs, x)) / self.n_layers

    def warped(self, kernel: WarpedRBF) -> Self:
        return replace(self, intervals=kernel.warp(self.intervals.reshape(-1, 1)).reshape(-1, 2))

    def integrals(self, bumps: Bumps, box: FloatArray) -> FloatArray:
        total = np.zeros((len(bumps.centres) + bumps.constant,) * 2)
        for low, high in np.clip(self.intervals, *box[0]):
            near = (low - _FAR < bumps.centres[:, 0]) & (bumps.centres[:, 0] < high + _FAR)
            if low < high:
                part = replace(bumps, centres=bumps.centres[near]).axis_integrals(0, low, high)
                kept = np.flatnonzero(np.append(near, bumps.constant))
                total[np.ix_(kept, kept)] += part
        return total / self.n_layers


@dataclass(frozen=True, eq=False)
class MaskedSquares(GaussianSquares):
    """A sum of squares on one axis, times a mask. It answers what a rate is asked."""

    mask: Mask

    def __call__(self, X: FloatArray) -> FloatArray:
        return super().__call__(X) * self.mask(X[:, 0])

    def mass(self, box: FloatArray) -> float:
        integrals = self.mask.integrals(self.bumps, box)
        return max(float(np.sum((integrals @ self.factor) * self.factor)), 0.0)

    def sample(self, n_samples: int, rng: np.random.RandomState) -> FloatArray:
        parts = [GaussianSquares(self.bumps, self.factor, row[None]) for row in self.mask.intervals]
        masses = np.array([part.mass(part.support) for part in parts])
        counts = rng.multinomial(n_samples, masses / masses.sum())
        draws = [part.sample(n, rng) for part, n in zip(parts, counts, strict=True) if n]
        return rng.permutation(np.vstack(draws))


def dead_zone_mask(x: FloatArray, sides: FloatArray) -> Mask | None:
    """Return a mask that is 1 but in the gaps too long for the rate on either side, if any are."""
    x = np.unique(x)
    if len(x) < 2 * _NEIGHBOURS:
        return None
    # Gap i ends at x[i]. Where a side has too few events, the window's edge stands in for them.
    ends = np.r_[np.full(_NEIGHBOURS + 1, sides[0]), x, np.full(_NEIGHBOURS + 1, sides[1])]
    starts, stops = np.r_[sides[0], x], np.r_[x, sides[1]]
    counts = np.clip(np.arange(len(starts)), 1, _NEIGHBOURS)
    before = (starts - ends[: len(starts)]) / counts
    after = (ends[-len(stops) :] - stops) / counts[::-1]
    ratios = (stops - starts) / np.maximum(before, after)
    # Under a steady rate, a gap is r times the mean of k others with probability (1 + r/k)^-k.
    least = _NEIGHBOURS * ((len(x) / _FALSE_ALARMS) ** (1 / _NEIGHBOURS) - 1)
    longest = np.argsort(-ratios)[:_MOST_GAPS]
    if not len(gaps := np.sort(longest[ratios[longest] > least])):
        return None
    # A side with a few events says little of its own rate.
    slower = np.maximum(before, after)
    before[1:_NEIGHBOURS], after[-_NEIGHBOURS:-1] = slower[1:_NEIGHBOURS], slower[-_NEIGHBOURS:-1]
    meeting = (stops - starts)[gaps] / (before + after)[gaps]
    reaches = np.minimum(_REACHES[:, None], 0.999 * meeting)  # so that the two sides never touch
    lows = np.insert(stops[gaps] - reaches * after[gaps], 0, sides[0], axis=1)
    highs = np.insert(starts[gaps] + reaches * before[gaps], len(gaps), sides[1], axis=1)
    intervals = np.clip(np.column_stack([lows.ravel(), highs.ravel()]), *sides)
    return Mask(intervals[intervals[:, 0] < intervals[:, 1]], len(_REACHES))
