"""A rising map of each axis. It keeps boxes as boxes, so probabilities stay in closed form."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process.kernels import RBF

from posfn._base.typing import FloatArray, IntArray
from posfn._density.weighted import effective_count, quantiles
from posfn._stored import Part

_ORIGINS = np.array([0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1])
_WIDTHS, _POINTS = 8, 500
_LEAST_GAIN = 0.03  # nats a point; less is within what a fit on the plain axis finds for itself
_CHANCE_GAIN = 4.0  # nats in all, which two free parameters may find in a normal sample


@dataclass(frozen=True)
class AxisWarp(Part):
    """z = (x - origin) / scale, or with a width z = asinh((x - origin) / width) / scale.

    The second is straight within the width of the origin, and a logarithm beyond.
    """

    origin: float = 0.0
    scale: float = 1.0
    width: float | None = None

    def __call__(self, x: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            moved = x - self.origin
            return (moved if self.width is None else np.arcsinh(moved / self.width)) / self.scale

    def log_slope(self, x: FloatArray) -> FloatArray:
        reach = np.ones(len(x)) if self.width is None else np.hypot(self.width, x - self.origin)
        return -np.log(reach) - np.log(self.scale)

    def inverse(self, z: FloatArray) -> FloatArray:
        z = z * self.scale
        return self.origin + (z if self.width is None else self.width * np.sinh(z))


class WarpedRBF(Part, RBF):
    """The RBF kernel of z(x), for a rising map z of each column.

    A learned map has a slope of 1 at its column's median, so there `length_scale` is in the units
    of X, as it is everywhere on a straight axis.
    """

    length_scale_bounds = "fixed"

    def __init__(self, length_scale: Any, warps: tuple[AxisWarp, ...]) -> None:
        self.length_scale = length_scale
        self.warps = warps

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        right = None if Y is None else self.warp(Y)
        return RBF(1.0, "fixed")(self.warp(X), right, eval_gradient)

    def gradient(self, X: FloatArray, Z: FloatArray) -> FloatArray:
        """Return the gradient of k(x, z) in x, of shape (len(X), len(Z), n_features)."""
        slopes = np.exp(self.log_slopes(X))
        return self(X, Z)[..., None] * (self.warp(Z) - self.warp(X)[:, None]) * slopes[:, None]

    def is_stationary(self) -> bool:
        return all(warp.width is None for warp in self.warps)

    @property
    def scales(self) -> FloatArray:
        return np.broadcast_to(np.asarray(self.length_scale, dtype=float), len(self.warps))

    def warp(self, X: Any) -> FloatArray:
        """Return z(x), in length scales."""
        columns = np.asarray(X, dtype=float).T
        if len(columns) != len(self.warps):
            raise ValueError(f"kernel has {len(self.warps)} columns, but X has {len(columns)}.")
        with np.errstate(over="ignore"):
            moved = [warp(x) for warp, x in zip(self.warps, columns, strict=True)]
            return np.column_stack(moved) / self.scales

    def warp_box(self, box: FloatArray) -> FloatArray:
        return self.warp(box.T).T

    def unwarp(self, Z: FloatArray) -> FloatArray:
        pairs = zip(self.warps, (Z * self.scales).T, strict=True)
        return np.column_stack([warp.inverse(z) for warp, z in pairs])

    def log_slopes(self, X: FloatArray) -> FloatArray:
        slopes = [warp.log_slope(x) for warp, x in zip(self.warps, X.T, strict=True)]
        return np.column_stack(slopes) - np.log(self.scales)

    def log_jacobian(self, X: FloatArray) -> FloatArray:
        return self.log_slopes(X).sum(axis=1)

    def take(self, axes: IntArray) -> Self:
        return type(self)(self.scales[axes], tuple(self.warps[axis] for axis in axes))

    def widened(self, factors: FloatArray) -> Self:
        return type(self)(self.scales * factors, self.warps)

    def __repr__(self) -> str:
        pairs = zip(self.scales, self.warps, strict=True)
        scales = (f"{each:.3g}{'' if warp.width is None else ' in asinh'}" for each, warp in pairs)
        return f"WarpedRBF(length_scale=[{', '.join(scales)}])"


def shifted(origins: FloatArray) -> WarpedRBF:
    return WarpedRBF(1.0, tuple(AxisWarp(origin) for origin in origins.tolist()))


def evening_warp(x: FloatArray, weights: FloatArray, sides: FloatArray) -> AxisWarp | None:
    """Return the warp under which x is likeliest as a normal sample, if it gains clearly."""
    points = quantiles(x, weights, (np.arange(_POINTS) + 0.5) / _POINTS)
    if (span := np.ptp(points)) == 0:
        return None
    needed = _LEAST_GAIN + _CHANCE_GAIN / effective_count(weights)
    best, record = None, needed - np.log(span * np.std((points - points[0]) / span))
    for origin in [*sides[np.isfinite(sides)].tolist(), *np.quantile(points, _ORIGINS).tolist()]:
        # Distances to the data themselves: a width below their step would make a spike of a tie.
        distances = np.abs(x - origin)
        away = distances > 1e-9 * np.median(distances)
        ends = quantiles(distances[away], weights[away], np.array([0.01, 0.9]))
        for width in np.geomspace(ends[0], ends[1], _WIDTHS).tolist():
            warp = AxisWarp(origin, width=width)
            if (spread := warp(points).std()) < 1e-3:  # straight, but for round-off
                continue
            if (likelihood := warp.log_slope(points).mean() - np.log(spread)) > record:
                best, record = warp, likelihood
    if best is None:
        return None
    return replace(best, scale=float(np.exp(best.log_slope(np.quantile(points, [0.5]))[0])))
