"""Maps from one column of a table to a vector: a spline for numbers, a look-up for labels.

Each is linear in its `table`, so a linear map of its output is another of its kind.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.warp import Warp
from posfn._stored import Part

_JUMP_WIDTH = 0.1  # beside the gap in which it lies


@dataclass(frozen=True, eq=False)
class Coordinate(Part, ABC):
    column: int
    table: FloatArray  #: one row a grid point or level

    @abstractmethod
    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        """Return a row for each row of X, or its derivative in this column."""

    def times(self, weights: FloatArray) -> Self:
        """Return the outputs times a matrix."""
        product = replace(self, table=self.table @ weights)
        if (spline := getattr(self, "_spline", None)) is not None:  # which is slow to fit again
            vars(product)["_spline"] = PPoly.construct_fast(spline.c @ weights, spline.x)
        return product


@dataclass(frozen=True, eq=False)
class Trend(Coordinate):
    """A spline of the warped column, constant beyond its grid. A missing value gives zero."""

    warp: Warp
    grid: FloatArray

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.grid, self.table, bc_type="clamped")

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        missing = np.isnan(X[:, self.column])
        w, slope = self.warp(np.where(missing, self.warp.origin, X[:, self.column]))
        spline = self._spline
        inside = np.clip(w, self.grid[0], self.grid[-1])
        values = (
            spline(inside, 1) * (slope * (w == inside))[:, None] if derivative else spline(inside)
        )
        values[missing] = 0.0
        return values


@dataclass(frozen=True, eq=False)
class Line(Coordinate):
    """asinh((x - origin) / scale) less its centre, which settles just beyond its two ends.

    Unlike a warp it has every derivative on the data. A missing value gives zero.
    """

    origin: float
    scale: float
    centre: float
    ends: tuple[float, float]
    margin: float

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        with np.errstate(over="ignore"):
            ratio = np.clip((X[:, self.column] - self.origin) / self.scale, -1e300, 1e300)
        inside = np.clip(place := np.arcsinh(ratio), *self.ends)
        beyond = np.tanh((place - inside) / self.margin)
        values = inside + self.margin * beyond - self.centre
        if derivative:
            values = (1 - beyond**2) / self.scale / np.hypot(1, ratio)
        return np.where(np.isnan(values), 0.0, values)[:, None] * self.table


class Jump(Line):
    """A line of no length, which is a smooth step."""

    @classmethod
    def between(cls, column: int, low: float, high: float, height: float = 1.0) -> Self:
        table, gap = np.array([[height / 2 / _JUMP_WIDTH]]), high - low
        return cls(column, table, low + gap / 2, gap, _JUMP_WIDTH, (0, 0), _JUMP_WIDTH)


@dataclass(frozen=True, eq=False)
class Cycle(Coordinate):
    """A periodic spline, on an even grid over one period. A missing value gives zero."""

    period: float

    @cached_property
    def _spline(self) -> CubicSpline:
        grid = np.linspace(0, 1, len(self.table) + 1)
        return CubicSpline(grid, np.vstack([self.table, self.table[0]]), bc_type="periodic")

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        missing = np.isnan(X[:, self.column])
        spline = self._spline
        phase = np.where(missing, 0.0, X[:, self.column]) % self.period / self.period
        values = spline(phase, 1) / self.period if derivative else spline(phase)
        values[missing] = 0.0
        return values


@dataclass(frozen=True, eq=False)
class Levels(Coordinate):
    """A row for each label's code, then one for a missing value, then one for an unseen label."""

    @classmethod
    def blank(cls, column: int, n_labels: int) -> Self:
        """Return the levels of a column with no outputs yet."""
        return cls(column, np.empty((n_labels + 2, 0)))

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        return (not derivative) * self.table[self.positions(X[:, self.column])]

    def positions(self, codes: FloatArray) -> IntArray:
        """Return the row of `table` for each code."""
        return np.where(np.isnan(codes), -2, codes).astype(np.intp) % len(self.table)


@dataclass(frozen=True, eq=False)
class Missing(Levels):
    """A row for a present entry, and one for a missing one."""

    def positions(self, codes: FloatArray) -> IntArray:
        return np.isnan(codes).astype(np.intp)


def smooth_step(t: FloatArray, derivative: bool) -> FloatArray:
    """Return the cubic that rises from 0 to 1 as t does, and is level at both ends."""
    return 6 * t * (1 - t) if derivative else t * t * (3 - 2 * t)


def evaluate(coordinates: tuple[Coordinate, ...], X: FloatArray) -> FloatArray:
    return np.hstack([np.empty((len(X), 0)), *(coordinate(X) for coordinate in coordinates)])


def slopes(coordinates: tuple[Coordinate, ...], X: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the derivative of each output of `evaluate`, and the column that it is in."""
    parts = [coordinate(X, derivative=True) for coordinate in coordinates]
    owners = np.repeat([c.column for c in coordinates], [part.shape[1] for part in parts])
    return np.hstack([np.empty((len(X), 0)), *parts]), owners.astype(np.intp)
