"""A tensor of splines, as the features of a sum of squares whose Q is diagonal."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray
from posfn._heads.shapes.axis import Axis
from posfn._stored import Part

_TINY = 1e-200  # under each root, so that a spline that is zero keeps its slope


class Source(Protocol):
    """What an axis reads from a row."""

    def __call__(self, X: FloatArray) -> FloatArray: ...

    def gradient(self, X: FloatArray) -> FloatArray: ...


@dataclass(frozen=True)
class PlainColumn(Part):
    """A column as it is."""

    position: int
    fill: float  #: for a missing value

    def __call__(self, X: FloatArray) -> FloatArray:
        return np.where(np.isnan(X[:, self.position]), self.fill, X[:, self.position])

    def gradient(self, X: FloatArray) -> FloatArray:
        return (np.arange(X.shape[1]) == self.position) * ~np.isnan(X[:, [self.position]]) * 1.0


def tensor(bases: list[FloatArray]) -> FloatArray:
    """Return each row's products of one function an axis. The last axis varies fastest."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), bases)


@dataclass(frozen=True, eq=False)
class ShapeFeatures(Part):
    """The square roots of the products of splines, so that Q's diagonal is the control points."""

    kernel: Kernel
    landmarks: FloatArray
    axes: tuple[Axis, ...]
    sources: tuple[Source, ...]
    intercept = False

    @property
    def size(self) -> int:
        return int(np.prod([axis.size + 2 * bool(axis.curvature) for axis in self.axes]))

    def coordinates(self, X: FloatArray) -> FloatArray:
        """Return what each axis reads, one row an axis."""
        return np.array([source(X) for source in self.sources])

    def splines(self, coordinates: FloatArray) -> FloatArray:
        """Return the products on the data's range, which is all that a fit sees."""
        pairs = zip(self.axes, coordinates, strict=True)
        return tensor([axis(x)[:, : axis.size] for axis, x in pairs])

    def at(self, coordinates: FloatArray) -> FloatArray:
        pairs = zip(self.axes, coordinates, strict=True)
        return np.sqrt(tensor([axis(x) for axis, x in pairs]) + _TINY)

    def __call__(self, X: FloatArray) -> FloatArray:
        return self.at(self.coordinates(X))

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives of phi, of shape (rows, inputs, features)."""
        coordinates, total = self.coordinates(X), np.zeros((*X.shape, self.size))
        pairs = list(zip(self.axes, coordinates, strict=True))
        for moved, source in enumerate(self.sources):
            slopes = tensor([axis(x, derivative=k == moved) for k, (axis, x) in enumerate(pairs)])
            total += source.gradient(X)[:, :, None] * slopes[:, None, :]
        return total / (2 * self.at(coordinates)[:, None, :])

    def factors(self, points: FloatArray) -> list[FloatArray]:
        """Return the factor of each level's rise over the last, from a row of points a level."""
        first = self.axes[0]
        levels = [first.continued(row.reshape(first.size, -1)).ravel() for row in points]
        return [np.diag(np.sqrt(rise.clip(0))) for rise in np.diff(levels, axis=0, prepend=0.0)]
