"""One axis of a tensor of cubic B-splines, and the inequalities that give it a shape.

A spline is non-negative, bounded, monotone or convex wherever the polygon through its control
points is, so a few inequalities hold the shape at every input.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from posfn._base.typing import FloatArray
from posfn._columns.warp import straightening
from posfn._stored import Part

_DEGREE = 3
_MARGIN = 0.2  # of the bulk: how far beyond the data a spline with no curvature moves on
_BULK = (0.02, 0.98)
_LEAST_SPACING = 1e-3  # of the knots, beside the bulk


@dataclass(frozen=True, eq=False)
class Axis(Part):
    """Splines of a place t(x), which is linear in x if there is a curvature to keep.

    With a curvature the basis ends in two ramps, which are zero on the data and rise outwards.
    Otherwise t settles just beyond the data, and so does the spline.
    """

    origin: float
    scale: float
    knots: FloatArray  #: places, the outer two being the ends of the splines
    bulk: float  #: the range of asinh((x - origin) / scale), outliers apart
    trend: int = 0  #: +1 rises, and -1 falls
    curvature: int = 0  #: +1 is convex, and -1 concave

    @property
    def margin(self) -> float:
        """The room between the data and each end."""
        return 0.0 if self.curvature else _MARGIN * self.bulk

    @property
    def _padded(self) -> FloatArray:
        return np.pad(self.knots, _DEGREE, mode="edge")

    @property
    def size(self) -> int:
        """The number of control points."""
        return len(self.knots) + _DEGREE - 1

    @property
    def places(self) -> FloatArray:
        """Where the control points stand: Greville's abscissae."""
        return np.convolve(self._padded[1:-1], np.ones(_DEGREE) / _DEGREE, mode="valid")

    @property
    def inputs(self) -> FloatArray:
        """The x of each control point."""
        return self.origin + self.scale * (self.places if self.curvature else np.sinh(self.places))

    def __call__(self, x: FloatArray, derivative: bool = False) -> FloatArray:
        """Return the non-negative basis, one row an x, or its derivative."""
        with np.errstate(over="ignore"):
            ratio = np.clip((x - self.origin) / self.scale, -1e100, 1e100)
        low, high = self.knots[0] + self.margin, self.knots[-1] - self.margin
        splines = BSpline.construct_fast(self._padded, np.eye(self.size), _DEGREE)
        if self.curvature:
            inside = np.clip(ratio, low, high)
            if not derivative:
                ramps = np.maximum([low - ratio, ratio - high], 0).T
                return np.hstack([np.maximum(splines(inside), 0), ramps])
            slopes = splines(inside, 1) * (inside == ratio)[:, None]
            return np.column_stack([slopes, -1.0 * (ratio < low), ratio > high]) / self.scale
        place = np.arcsinh(ratio)
        beyond = np.tanh((place - np.clip(place, low, high)) / self.margin)
        place = np.clip(np.clip(place, low, high) + self.margin * beyond, *self.knots[[0, -1]])
        if not derivative:
            return np.maximum(splines(place), 0)
        return splines(place, 1) * ((1 - beyond**2) / self.scale / np.hypot(1, ratio))[:, None]

    def inequalities(self) -> FloatArray:
        """Return rows whose product with the control points must not be negative."""
        steps = np.diff(np.eye(self.size), axis=0)
        if not self.curvature:
            return self.trend * steps if self.trend else steps[:0]
        bends = self.curvature * np.diff(steps / np.diff(self.places)[:, None], axis=0)
        bends /= np.abs(bends).max(axis=1, keepdims=True)
        # The slope is monotone, so only its least end needs a sign.
        end = steps[[0 if self.trend == self.curvature else -1]]
        return np.vstack([bends, self.trend * end]) if self.trend else bends

    def example(self) -> FloatArray:
        """Return control points in [0.5, 1] that have the shape strictly."""
        slopes = self.trend + self.curvature * np.linspace(-0.5, 0.5, self.size - 1)
        points = np.cumsum(np.r_[0.0, slopes * np.diff(self.places)])
        return 1 - (points.max() - points) / (2 * np.ptp(points) or 1.0)

    def outward_slopes(self, points: FloatArray) -> FloatArray:
        """Return the tangent's slope for each ramp, from points whose first index is this axis."""
        if not self.curvature:
            return points[:0]
        return (points[[0, -1]] - points[[1, -2]]) / np.diff(self.places)[[0, -1], None]

    def continued(self, points: FloatArray) -> FloatArray:
        """Append the ramps' slopes to control points, whose first index is this axis.

        A tangent that heads down would pass zero, so there the function stays level. Slopes
        rise along the second index, as the control points do, in the way that keeps the curvature.
        """
        if not self.curvature:
            return points
        slopes = np.maximum(self.outward_slopes(points), 0)
        if self.trend:  # round-off must not tilt the level end
            slopes[int(self.trend < 0)] = 0.0
        if self.curvature > 0:
            return np.vstack([points, np.maximum.accumulate(slopes, axis=1)])
        return np.vstack([points, np.minimum.accumulate(slopes[:, ::-1], axis=1)[:, ::-1]])


class Square(Axis):
    """An axis of one function, x², so that the head only scales the latent mean."""

    size = 1

    def __call__(self, x: FloatArray, derivative: bool = False) -> FloatArray:
        return (2 * x if derivative else x**2)[:, None]

    def example(self) -> FloatArray:
        return np.ones(1)


def fit_axis(
    x: FloatArray, n_pieces: int, trend: int = 0, curvature: int = 0, *, straighten: bool = False
) -> Axis:
    """Return an axis with up to `n_pieces` between the ends of the finite values x."""
    distinct = np.unique(x)
    origin = float(np.median(distinct))
    span = float(np.ptp(np.quantile(distinct, _BULK, method="nearest")))
    scale = 3 * (span or abs(origin) or 1.0)  # so that the asinh is about straight on the bulk
    if straighten and len(distinct) > 2:
        origin, scale = straightening(x)
    ratios = (distinct - origin) / scale if len(distinct) > 1 else np.array([-0.1, 0.1])
    places = np.arcsinh(ratios)
    bulk = float(np.ptp(np.quantile(places, _BULK, method="nearest")) or np.ptp(places))
    knots = np.quantile(places, np.linspace(0, 1, min(n_pieces, 4 * len(places) - 4) + 1))
    inner = np.unique(np.round(knots[1:-1] / (spacing := _LEAST_SPACING * bulk))) * spacing
    inner = inner[(inner > knots[0] + spacing) & (inner < knots[-1] - spacing)]
    if curvature:
        knots = np.r_[ratios[0], np.sinh(inner), ratios[-1]]
        return Axis(origin, scale, knots, bulk, trend, curvature)
    if n_pieces > _DEGREE:  # or the first and the last piece would be the stiffest
        inner = np.r_[knots[0], inner, knots[-1]]
    knots = np.r_[knots[0] - _MARGIN * bulk, inner, knots[-1] + _MARGIN * bulk]
    return Axis(origin, scale, knots, bulk, trend)
