"""Sums of squares of Gaussian bumps: their integrals, marginals, sections and samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import PPoly
from scipy.linalg import khatri_rao, qr
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from posfn._base.linalg import psd_factor, row_blocks, squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._stored import Part

_REACH, _CELLS_PER_SCALE = 7, 8  # a bump is negligible beyond this many length scales
_FULL_REACH = 10  # and beyond this many, even times the largest weight that a feature gives it
# Within a cell this rule is exact to round-off, and far cheaper than the closed form of each pair.
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)


@dataclass(frozen=True, eq=False)
class Bumps(Part):
    """The functions exp(-|(x - centre) / scales|^2 / 2), then a constant 1 if `constant`."""

    centres: FloatArray
    scales: FloatArray
    constant: bool

    def __call__(self, X: FloatArray) -> FloatArray:
        values = np.ones((len(X), len(self.centres) + self.constant))
        origin = np.median(self.centres, axis=0)
        with np.errstate(over="ignore"):
            points, centres = (X - origin) / self.scales, (self.centres - origin) / self.scales
        values[:, : len(centres)] = np.exp(cdist(points, centres, "sqeuclidean") / -2)
        return values

    def take(self, axes: IntArray | list[int]) -> "Bumps":
        return Bumps(self.centres[:, axes], self.scales[axes], self.constant)

    def integrals(self, box: FloatArray, axes: IntArray | range | None = None) -> FloatArray:
        """Return the integral of each product of two bumps over `box`, along `axes`."""
        result = np.ones((len(self.centres) + self.constant,) * 2)
        for axis in range(len(box)) if axes is None else axes:
            result *= self.axis_integrals(axis, *box[axis])
        return result

    def axis_integrals(self, axis: int, low: float, high: float) -> FloatArray:
        centres, scale = self.centres[:, axis], self.scales[axis]
        # A product of two bumps is a narrower bump at their midpoint.
        with np.errstate(over="ignore"):
            heights = np.exp(-(((centres[:, None] - centres) / (2 * scale)) ** 2))
        # Subtract before averaging: the midpoint of two Unix times has too few digits left.
        start, stop = (low - centres) / scale, (high - centres) / scale
        sides = ((side[:, None] + side) / 2**0.5 for side in (start, stop))
        pairs = heights * scale / 2**0.5 * _unit_bump_integral(*sides)
        if not self.constant:
            return pairs
        singles = scale * _unit_bump_integral(start, stop)[:, None]
        return np.block([[pairs, singles], [singles.T, np.array([[high - low]])]])

    def integral_root(self, box: FloatArray) -> FloatArray:
        """Return R with R'R = `integrals`. It keeps digits that sums of bumps would cancel."""
        root = np.ones((1, len(self.centres) + self.constant))
        for axis, (low, high) in enumerate(box):
            edges = self.edges(axis, low, high, _FULL_REACH)
            nodes, weights = (part.reshape(-1, 1) for part in _rule(edges[:-1], edges[1:]))
            _, sizes, rows = np.linalg.svd(self.take([axis])(nodes) * np.sqrt(weights), False)
            rows, product = (sizes[:, None] * rows)[sizes > 1e-15 * sizes.max(initial=0)], root[:0]
            for some in row_blocks(len(rows), root.size // 16):
                product = qr(np.vstack([product, khatri_rao(rows[some], root)]), mode="raw")[1]
            root = product
        return root

    def edges(self, axis: int, low: float, high: float, reach: int = _REACH) -> FloatArray:
        """Return cells that are narrow wherever a bump is not negligible."""
        centres, scale = self.centres[:, axis], self.scales[axis]
        low = low if np.isfinite(low) else min(centres.min(), high) - reach * scale
        high = high if np.isfinite(high) else max(centres.max(), low) + reach * scale
        step, origin = min(scale, high - low) / _CELLS_PER_SCALE, np.median(centres)
        offsets = np.arange(-reach * _CELLS_PER_SCALE, reach * _CELLS_PER_SCALE + 1)
        edges = origin + step * (np.round((centres - origin) / step)[:, None] + offsets)
        return np.unique(np.clip(np.append(edges, [low, high]), low, high))


def _unit_bump_integral(start: FloatArray, stop: FloatArray) -> FloatArray:
    flip = np.where(start > 0, -1.0, 1.0)  # the upper tail loses its digits to the 1 in the CDF
    return np.sqrt(2 * np.pi) * flip * (ndtr(flip * stop) - ndtr(flip * start))


def _rule(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a row of quadrature nodes for each cell, and their weights."""
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (1 + _NODES), half * _NODE_WEIGHTS


@dataclass(frozen=True, eq=False)
class GaussianSquares(Part):
    """The density |factor' bumps(x)|^2 on a box."""

    bumps: Bumps
    factor: FloatArray
    support: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        blocks = row_blocks(len(X), len(self.factor))
        return np.concatenate([squared_norms(self.bumps(X[rows]) @ self.factor) for rows in blocks])

    def mass(self, box: FloatArray) -> float:
        return max(float(np.sum((self.bumps.integrals(box) @ self.factor) * self.factor)), 0.0)

    def share(self, box: FloatArray) -> float:
        """Return the mass in `box` over the whole, which round-off can move off 1."""
        return self.mass(box) / (self.mass(self.support) or 1.0)

    def marginal(self, axes: IntArray) -> Self:
        """Integrate the other axes out. By the Schur product theorem squares remain."""
        others = np.setdiff1d(np.arange(len(self.support)), axes)
        matrix = (self.factor @ self.factor.T) * self.bumps.integrals(self.support, others)
        return type(self)(self.bumps.take(axes), psd_factor(matrix), self.support[axes])

    def section(self, fixed: IntArray, values: FloatArray, free: IntArray) -> Self:
        """Hold the `fixed` axes at `values`. That only changes the height of each bump."""
        heights = self.bumps.take(fixed)(values[None])[0]
        return type(self)(self.bumps.take(free), heights[:, None] * self.factor, self.support[free])

    def cdf(self) -> Callable[[FloatArray], FloatArray]:
        """Return the distribution function of a density on one axis, for many points at once."""
        edges, powers = self._edges(0), np.arange(len(_NODES))[::-1, None]
        nodes = _rule(edges[:-1], edges[1:])[0]
        values = self(nodes.reshape(-1, 1)).reshape(nodes.shape)
        # The polynomial through each cell's nodes, whose integral is the quadrature's.
        pieces = np.linalg.solve(np.vander((1 + _NODES) / 2), values.T) / np.diff(edges) ** powers
        below = PPoly(pieces, edges).antiderivative()
        return lambda x: below(np.clip(x, edges[0], edges[-1])) / below(edges[-1])

    def sample(self, n_samples: int, rng: np.random.RandomState) -> FloatArray:
        """Draw each coordinate given those before it."""
        n_axes = len(self.support)
        points, reached = np.empty((n_samples, n_axes)), np.ones((n_samples, len(self.factor)))
        for axis in range(n_axes):
            later = self.bumps.integrals(self.support, range(axis + 1, n_axes))
            matrix = (self.factor @ self.factor.T) * later
            points[:, axis] = self._sample_axis(axis, matrix, reached, rng)
            reached *= self.bumps.take([axis])(points[:, [axis]])
        return points

    def _sample_axis(
        self, axis: int, matrix: FloatArray, reached: FloatArray, rng: np.random.RandomState
    ) -> FloatArray:
        """Find each draw's narrow cell by bisection on the CDF, then reject within it."""
        edges, bumps = self._edges(axis), self.bumps.take([axis])

        def form(weights: FloatArray, vectors: FloatArray) -> FloatArray:
            return np.einsum("ij,ij->i", vectors @ weights, vectors)

        def mass(first: int, last: int, rows: IntArray) -> FloatArray:
            nodes, weights = _rule(edges[first:last], edges[first + 1 : last + 1])
            values = bumps(nodes.reshape(-1, 1))
            values[values < 1e-30] = 0  # their products would be subnormal, and slow
            near = np.flatnonzero(values.any(axis=0))
            values = values[:, near] * np.sqrt(weights.reshape(-1, 1))
            products = matrix[np.ix_(near, near)] * (values.T @ values)
            return form(products, reached[np.ix_(rows, near)])

        def density(x: FloatArray, rows: IntArray) -> FloatArray:
            return form(matrix, reached[rows] * bumps(x[:, None]))

        rows = np.arange(len(reached))
        levels, cells = rng.uniform(size=len(rows)) * mass(0, len(edges) - 1, rows), rows.copy()
        pending = [(rows, 0, len(edges) - 1)]
        while pending:
            members, first, last = pending.pop()
            if last - first == 1:
                cells[members] = first
            elif len(members):
                middle = (first + last) // 2
                below = mass(first, middle, members)
                left = levels[members] < below
                levels[members[~left]] -= below[~left]
                pending += [(members[left], first, middle), (members[~left], middle, last)]

        low, high = edges[cells], edges[cells + 1]
        # A square can be far sharper than its bumps, so its peak may lie anywhere in a cell.
        ceiling = 1.05 * np.max([density(x, rows) for x in np.linspace(low, high, 9)], axis=0)
        draws = np.empty(len(rows))
        for _ in range(200):
            draws[rows] = rng.uniform(low[rows], high[rows])
            rows = rows[rng.uniform(size=len(rows)) * ceiling[rows] > density(draws[rows], rows)]
            if not len(rows):
                break
        return draws

    def _edges(self, axis: int) -> FloatArray:
        return self.bumps.edges(axis, *self.support[axis])
