"""Products of smooth steps, each of which is monotone in every shaped column."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import Coordinate, evaluate, slopes
from posfn._columns.warp import Warp
from posfn._stored import Part

DEPTH = 4  # the most steps in a product
_TRIMMED = 0.005  # of the rows at each end, where no step is centred


@dataclass(frozen=True, eq=False)
class Warped(Coordinate):
    """The warped column times the one entry of `table`, its sign. A missing value gives zero."""

    warp: Warp

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        missing = np.isnan(X[:, self.column])
        values = self.warp(np.where(missing, self.warp.origin, X[:, self.column]))[derivative]
        return np.where(missing, 0.0, values)[:, None] * self.table


def place_steps(w: FloatArray, count: int) -> FloatArray:
    """Return the centres and the widths of up to `count` steps that span w, as two rows."""
    distinct = np.unique(w)
    if len(distinct) - 1 <= count and (count > 1 or len(distinct) < 3):
        return np.array([(distinct[1:] + distinct[:-1]) / 2, np.diff(distinct) / 4])
    low, high = np.quantile(w, [_TRIMMED, 1 - _TRIMMED])
    low, high = (low, high) if low < high else distinct[[0, -1]]
    spacing = (high - low) / count
    # At 0.35 spacings equal steps sum to nearly a line. A lone one is wider, and nearly is one.
    width = spacing * (0.35 if count > 1 else 0.7)
    return np.array([low + spacing * (np.arange(count) + 0.5), np.full(count, width)])


@dataclass(frozen=True, eq=False)
class Steps(Part):
    """Logistic steps S of coordinates. Its table holds each S, then each 1 - S, then a 1."""

    coordinates: tuple[Coordinate, ...]
    outputs: IntArray  #: the output of the coordinates that each step takes
    centres: FloatArray
    widths: FloatArray
    n_shaped: int  #: the first steps, which move as the function must

    def __len__(self) -> int:
        return len(self.outputs)

    def table(self, X: FloatArray) -> FloatArray:
        rising = expit(
            (evaluate(self.coordinates, X)[:, self.outputs] - self.centres) / self.widths
        )
        return np.column_stack([rising, 1 - rising, np.ones(len(X))])

    def slopes(self, X: FloatArray, table: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the derivative of each entry of the table, and the column that it is in."""
        rates, owners = slopes(self.coordinates, X)
        rising = table[:, : len(self)] * table[:, len(self) : -1] * rates[:, self.outputs]
        rising, owners = rising / self.widths, owners[self.outputs]
        return np.column_stack([rising, -rising, np.zeros(len(X))]), np.r_[owners, owners, 0]


@dataclass(frozen=True, eq=False)
class Products(Part):
    """Functions scale * (A - centre) * B, for products A of shaped steps and B of free ones.

    A takes rising steps if the scale is positive, and their complements if it is negative.
    """

    steps: Steps
    factors: IntArray  #: of shape (terms, DEPTH): positions in the steps' table, -1 for its 1
    scales: FloatArray
    centres: FloatArray

    @property
    def _free_factors(self) -> IntArray:
        is_shaped = self.factors % max(len(self.steps), 1) < self.steps.n_shaped
        return np.where(is_shaped, -1, self.factors)

    def __call__(self, X: FloatArray) -> FloatArray:
        return self.on(self.steps.table(X))

    def on(self, table: FloatArray) -> FloatArray:
        whole, free = _product(table, self.factors), _product(table, self._free_factors)
        return self.scales.astype(table.dtype) * (whole - self.centres.astype(table.dtype) * free)

    def centred(self, table: FloatArray) -> Self:
        """Return the terms with a mean of zero, which keeps each B's own effect out of them."""
        whole, free = _product(table, self.factors), _product(table, self._free_factors)
        return replace(self, centres=whole.sum(0, float) / np.maximum(free.sum(0, float), 1e-30))

    def joined(self, other: Self) -> Self:
        factors = np.vstack([self.factors, other.factors])
        scales, centres = np.r_[self.scales, other.scales], np.r_[self.centres, other.centres]
        return type(self)(self.steps, factors, scales, centres)

    def subset(self, kept: IntArray) -> Self:
        return type(self)(self.steps, self.factors[kept], self.scales[kept], self.centres[kept])

    def gradient(self, X: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the gradient of the terms' weighted sum."""
        table = self.steps.table(X)
        rates, owners = self.steps.slopes(X, table)
        factors = np.vstack([self.factors, self._free_factors])
        weights = np.r_[weights * self.scales, -weights * self.scales * self.centres]
        gradient = np.zeros(X.shape)
        for slot, own in enumerate(factors.T):
            part = weights * rates[:, own] * _product(table, np.delete(factors, slot, axis=1))
            gradient += part @ (owners[own, None] == np.arange(X.shape[1]))
        return gradient


def _product(table: FloatArray, factors: IntArray) -> FloatArray:
    columns = np.ascontiguousarray(table.T)
    product = columns[factors[:, 0]]
    for own in factors.T[1:]:
        used = np.flatnonzero(own >= 0)
        product[used] *= columns[own[used]]
    return product.T
