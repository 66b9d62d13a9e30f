"""A smooth rising map that evens out a numeric column, whatever its skew and outliers."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator, PPoly

from posfn._base.typing import FloatArray, IntArray
from posfn._stored import Part

_LEVELS = np.linspace(0, 1, 101)
_CLEAR_GAIN = 0.03  # in correlation with the ranks, before a logarithm replaces the values
_EVEN = 0.995  # values so correlated with their ranks need none
_FENCE = 1.0  # values count up to this many central ranges beyond the central 90%
_ROWS_A_KNOT, _MAX_KNOTS = 60, 24  # ranks from fewer rows would make a smooth function bumpy


@dataclass(frozen=True, eq=False)
class Warp(Part):
    """w(x) = p(asinh((x - origin) / scale)), for a monotone cubic p that ends in straight lines.

    On the data it is about standardised. It is the mean of the ranks and the values.
    """

    origin: float
    scale: float
    knots: FloatArray
    coefficients: FloatArray  #: of the cubic's pieces

    def __call__(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return w and its slope."""
        with np.errstate(over="ignore"):
            ratio = np.clip((x - self.origin) / self.scale, -1e300, 1e300)
        z = np.arcsinh(ratio)
        cubic = PPoly.construct_fast(self.coefficients, self.knots)
        inside = np.clip(z, self.knots[0], self.knots[-1])
        slope = cubic(inside, 1)
        return cubic(inside) + slope * (z - inside), slope / self.scale / np.hypot(1, ratio)


def fit_warp(x: FloatArray) -> Warp:
    """Return the warp of finite values, of which at least two differ."""
    distinct, counts, ranks = _ranked(x)
    origin, scale = _straightening(distinct, ranks)
    z = np.arcsinh((distinct - origin) / scale)
    count = int(np.clip(len(x) // _ROWS_A_KNOT, 2, _MAX_KNOTS))
    chosen = np.searchsorted(ranks, [0.01, *np.linspace(0, 1, count + 1), 0.99]).clip(0, len(z) - 1)
    if np.corrcoef(z, ranks)[0, 1] > _EVEN:
        chosen = chosen[[1, -2]]
    knots, first = np.unique(z[chosen], return_index=True)
    low, high = np.interp([0.05, 0.95], ranks, z)
    values = np.clip(knots, low - _FENCE * (high - low), high + _FENCE * (high - low))
    heights = ranks[chosen[first]] + (values - values[0]) / (np.ptp(values) or 1.0)
    # Knots beyond each end make the lines go on at the pace of the bulk, not of an outlier.
    reach = np.array([1.0, 2.0]) / 4
    knots = np.r_[knots[0] - reach[::-1] * (high - low), knots, knots[-1] + reach * (high - low)]
    heights = np.r_[heights[0] - 2 * reach[::-1], heights, heights[-1] + 2 * reach]
    w = PchipInterpolator(knots, heights)(z)
    mean = np.average(w, weights=counts)
    # A column that is nearly all one value must not send the rest far out.
    spread = max(np.sqrt(np.average((w - mean) ** 2, weights=counts)), np.ptp(w) / 5)
    return Warp(origin, scale, knots, PchipInterpolator(knots, (heights - mean) / spread).c)


def straightening(x: FloatArray) -> tuple[float, float]:
    """Return the warp's origin and scale alone, whose asinh has every derivative."""
    distinct, _, ranks = _ranked(x)
    return _straightening(distinct, ranks)


def _ranked(x: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
    distinct, counts = np.unique(x, return_counts=True)
    return distinct, counts, (np.cumsum(counts) - counts / 2) / len(x)


def _straightening(distinct: FloatArray, ranks: FloatArray) -> tuple[float, float]:
    """Return the origin and scale whose asinh is nearest to a straight line in the ranks."""
    centre = float(distinct[np.searchsorted(ranks, 0.5).clip(0, len(ranks) - 1)])
    sample = distinct[np.searchsorted(ranks, _LEVELS).clip(0, len(ranks) - 1)][1:-1]
    span = float(np.ptp(sample)) or float(np.ptp(distinct))
    straight = centre, 3 * span
    if np.ptp(sample) == 0:
        return straight

    choices = [straight, (0.0, max(float(np.abs(sample[sample != 0]).min()) / 10, 1e-300))]
    for origin in (float(sample[0]), centre, float(sample[-1])):
        offsets = np.abs(sample - origin)
        choices += [
            (origin, float(each)) for each in np.quantile(offsets[offsets > 0], [0, 0.1, 0.4])
        ]
    origins, scales = np.transpose(choices)[..., None]
    fits = np.corrcoef(_LEVELS[1:-1], np.arcsinh((sample - origins) / scales))[0, 1:]
    fits[:2] += _CLEAR_GAIN, _CLEAR_GAIN / 2  # prefer the values, and then their logarithm
    return choices[int(fits.argmax())]
