"""Piles: values of a column that hold mass of their own.

A density is then a mass along the columns that are at a pile. The rows that are at the same piles
form a face. Each bump lies on one face, so nothing blurs from one to another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._density.warps import AxisWarp, WarpedRBF
from posfn._kernels.gaussian_squares import Bumps, GaussianSquares

Piles = tuple[FloatArray, ...]  #: the rising values of each column, or () if no column has any

_SPARE = 10  # the room reaches beyond the outermost point as far as this many lie within it


def labels(X: FloatArray, piles: Piles) -> IntArray:
    """Return which pile of its column each entry is at, counted from 1, or 0 for none."""
    found = np.zeros(X.shape, np.intp)
    for axis, values in enumerate(piles):
        found[:, axis] = (np.searchsorted(values, X[:, axis]) + 1) * np.isin(X[:, axis], values)
    return found


def room_beside(X: FloatArray, piles: Piles, box: FloatArray) -> FloatArray:
    """Return the box, less any empty stretch beside a pile on its side, as from 0 to a count of 1.

    A smooth density would blur into it.
    """
    room = box.copy()
    for x, values, sides in zip(X.T, piles, room, strict=True):
        if len(x := np.unique(x[~np.isin(x, values)])) > _SPARE:
            ends = 2 * x[[0, -1]] - x[[_SPARE, -1 - _SPARE]]
            sides[:] = np.where(np.isin(sides, values), ends.clip(*sides), sides)
    return room


class PiledAxes(WarpedRBF):
    """Warps under which round-off never moves a value onto a pile, or off one."""

    def __init__(self, length_scale: Any, warps: tuple[AxisWarp, ...], piles: Piles) -> None:
        super().__init__(length_scale, warps)
        self.piles = piles
        columns = zip(warps, piles, self.scales, strict=True)
        self.images = tuple(warp(values) / scale for warp, values, scale in columns)

    def warp(self, X: Any) -> FloatArray:
        return _in_order(X, super().warp(X), self.piles, self.images)

    def unwarp(self, Z: FloatArray) -> FloatArray:
        return _in_order(Z, super().unwarp(Z), self.images, self.piles)

    def log_slopes(self, X: FloatArray) -> FloatArray:
        return super().log_slopes(X) * (labels(X, self.piles) == 0)

    def take(self, axes: IntArray) -> Self:
        warps, piles = tuple(self.warps[i] for i in axes), tuple(self.piles[i] for i in axes)
        return type(self)(self.scales[axes], warps, piles)


def _in_order(X: FloatArray, Z: FloatArray, piles: Piles, images: Piles) -> FloatArray:
    """Put each entry of Z on the side of each image that X's is on of its pile."""
    for x, z, values, goals in zip(X.T, Z.T, piles, images, strict=True):
        for value, goal in zip(values, goals, strict=True):
            below, above = np.nextafter(goal, [-np.inf, np.inf])
            z[:] = np.select([x < value, x > value], [z.clip(max=below), z.clip(above)], goal)
    return Z


@dataclass(frozen=True, eq=False)
class PiledBumps(Bumps):
    """Bumps that vanish off the face of their centre. The constant's face is at no pile."""

    piles: Piles
    room: FloatArray  #: the box that holds the entries at no pile

    @property
    def labels(self) -> IntArray:
        return np.pad(labels(self.centres, self.piles), [(0, int(self.constant)), (0, 0)])

    def __call__(self, X: FloatArray) -> FloatArray:
        points, own = self.faces(X)
        is_held = (labels(X, self.piles) > 0) | (X.clip(*self.room.T) == X)
        return super().__call__(X) * (points[:, None] == own) * is_held.all(axis=1)[:, None]

    def faces(self, X: FloatArray) -> list[IntArray]:
        """Return a number for the face of each row, and for that of each bump."""
        found = np.r_[labels(X, self.piles), self.labels]
        return np.split(np.unique(found, axis=0, return_inverse=True)[1].ravel(), [len(X)])

    def take(self, axes: IntArray | list[int]) -> "PiledBumps":
        piles = tuple(self.piles[axis] for axis in axes)
        return PiledBumps(**vars(super().take(axes)), piles=piles, room=self.room[axes])

    def axis_integrals(self, axis: int, low: float, high: float) -> FloatArray:
        own, values = self.labels[:, axis], np.r_[np.nan, self.piles[axis]]
        is_inside = ((low <= values) & (values <= high))[own]
        smooth = super().axis_integrals(axis, *np.clip([low, high], *self.room[axis]))
        return np.where(own, is_inside, smooth) * (own[:, None] == own)


@dataclass(frozen=True, eq=False)
class PiledSquares(GaussianSquares):
    """A sum of squares of such bumps, which is one of plain bumps on each face."""

    bumps: PiledBumps

    def _masses(self) -> FloatArray:
        """Return the part of the mass that each bump brings to its face."""
        return np.sum((self.bumps.integrals(self.support) @ self.factor) * self.factor, axis=1)

    def _on_face(self, is_own: NDArray[np.bool_], free: IntArray) -> GaussianSquares:
        factor = self.factor * is_own[:, None]
        return GaussianSquares(Bumps.take(self.bumps, free), factor, self.bumps.room[free])

    def matched(self, Z: FloatArray, weights: FloatArray) -> Self:
        """Give each face the weight of its points, from which the penalty moves it."""
        points, own = self.bumps.faces(Z)
        wanted = np.bincount(points, weights / weights.sum(), own.max() + 1)[own]
        masses = np.bincount(own, self._masses())[own]
        ratios = np.divide(wanted, masses, out=np.zeros(len(own)), where=masses > 0)
        return replace(self, factor=self.factor * np.sqrt(ratios)[:, None])

    def cdf(self) -> Callable[[FloatArray], FloatArray]:
        own, piles = self.bumps.labels[:, 0], self.bumps.piles[0]
        masses = np.bincount(own, self._masses(), len(piles) + 1).clip(0)
        masses /= masses.sum()
        smooth = self._on_face(own == 0, np.arange(1)).cdf() if masses[0] else np.zeros_like
        return lambda z: masses[0] * smooth(z) + (z[:, None] >= piles) @ masses[1:]

    def sample(self, n_samples: int, rng: np.random.RandomState) -> FloatArray:
        found, own = np.unique(self.bumps.labels, axis=0, return_inverse=True)
        masses = np.bincount(own := own.ravel(), self._masses()).clip(0)
        faces = rng.choice(len(masses), n_samples, p=masses / masses.sum())
        points = np.empty((n_samples, len(self.support)))
        for face in np.unique(faces):
            rows = np.flatnonzero(faces == face)
            columns = zip(self.bumps.piles, found[face], strict=True)
            points[rows] = [np.r_[0, values][label] for values, label in columns]
            if len(free := np.flatnonzero(found[face] == 0)):
                points[np.ix_(rows, free)] = self._on_face(own == face, free).sample(len(rows), rng)
        return points
