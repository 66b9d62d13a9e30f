"""Spread rounded values over their cells, so that they have a density, and set piles apart."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from posfn._base.typing import FloatArray, IntArray
from posfn._density.cells import OUTSTANDING, Chosen, find_grid, find_piles, grid_cells, tilts
from posfn._density.piles import Piles, labels
from posfn._density.weighted import quantiles
from posfn._heads.task import Sample

_POINTS = 2_000  # that the copies of all rows share; there are too few bumps to give each a spike
_FEW = 100  # observations, which nobody would give as a table


@dataclass(frozen=True)
class Untied:
    """A sample as it is fitted."""

    rows: Sample  #: for the user's folds; the given sample itself, if no value moved
    points: Sample  #: distinct, so that one left out has no twin in the fit
    counts: FloatArray  #: how many separate observations each point stands for
    piles: Piles


@dataclass(frozen=True)
class _Column:
    ranks: IntArray  #: of each row's value among the distinct ones
    cells: FloatArray  #: the interval of each distinct value
    tilts: FloatArray
    is_pile: Chosen

    def spread(self, rows: IntArray, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Lay the points of each value side by side in its interval, in a random order."""
        ranks, levels = self.ranks[rows], np.empty(len(rows))
        order = np.lexsort((rng.random(len(rows)), ranks))
        shares = (weights / np.bincount(ranks, weights)[ranks])[order]
        levels[order] = np.cumsum(shares) - shares / 2 - ranks[order]
        low, high = self.cells[ranks].T
        rises = self.tilts[ranks] + 1e-12  # so that a flat cell does not divide by zero
        return low + np.log1p(np.clip(levels, 0, 1) * np.expm1(rises)) / rises * (high - low)


def untie(sample: Sample, support: FloatArray, seed: int, *, is_rate: bool) -> Untied:
    """Turn copies into weights, and spread the values that are rounded or, for a density, piled."""
    rows, rng = sample.rows, np.random.default_rng(seed)
    X, owners = np.unique(sample.X[rows], axis=0, return_inverse=True)
    owners = owners.ravel()
    weights = np.bincount(owners, sample.weights[rows]).astype(float)
    counts = _counts(weights, np.bincount(owners))
    pairs = zip(X.T, support, strict=True)
    columns = [_column(x, weights, counts, sides, is_rate) for x, sides in pairs]
    piles = tuple(each.cells[each.is_pile, 0] for each in columns)
    piles = piles if any(map(len, piles)) else ()
    is_wide = np.column_stack([np.ptp(each.cells, axis=1)[each.ranks] > 0 for each in columns])
    if not (piles or is_wide.any()):
        return Untied(sample, replace(sample, X=X, weights=weights), np.ones(len(X)), piles)
    sizes = np.ceil(_POINTS * weights / weights.sum() - 1e-9)
    # Fractions, or round figures such as 6, 3 and 1, are the shares of an unknown number.
    if len(X) == len(rows) and np.ptp(weights) > 0 and (counts.max() == 1 or counts.sum() < _FEW):
        counts = np.ceil(weights) if is_rate else sizes
    is_tied = np.all(is_wide | (labels(X, piles) > 0), axis=1)
    counts = np.where(_are_separate(columns, weights, is_tied), counts.clip(1), 1)
    sizes = np.where(is_wide.any(axis=1), sizes.clip(1, counts), 1).astype(np.intp)
    sources = np.repeat(np.arange(len(X)), sizes)
    weights, moved = (weights / sizes)[sources], sample.X.copy()
    points = np.column_stack([each.spread(sources, weights, rng) for each in columns])
    order = rng.permutation(len(points))  # a number of folds takes runs of them
    moved[rows] = points[np.cumsum(sizes)[owners] - 1 - rng.integers(sizes[owners])]
    distinct = Sample(points[order], None, weights[order])
    return Untied(replace(sample, X=moved), distinct, (counts / sizes)[sources[order]], piles)


def _counts(weights: FloatArray, copies: IntArray) -> FloatArray:
    """Return how often each row was seen: by its weight, if the weights count in some unit."""
    for multiples in (weights / weights.min(), weights):
        whole = np.round(multiples)
        if whole.max() < 2**53 and np.allclose(multiples, whole, rtol=1e-9, atol=0):
            return np.maximum(whole / np.gcd.reduce(whole.astype(np.int64)), copies)
    return copies.astype(float)


def _column(
    x: FloatArray, weights: FloatArray, counts: FloatArray, sides: FloatArray, is_rate: bool
) -> _Column:
    values, ranks = np.unique(x, return_inverse=True)
    shares = np.bincount(ranks, weights) / weights.sum()
    seen = np.bincount(ranks, counts).astype(float)
    if len(values) == 1 or (seen.max() == 1 and np.ptp(weights) == 0):
        return _Column(ranks, np.c_[values, values], 0 * values, np.zeros(len(values), bool))
    at_edge = np.isin(values, sides) & (not is_rate)
    cells = grid_cells(values, grid := find_grid(values, shares, seen, at_edge))
    if is_rate:
        cells = _moved_into(sides, cells, grid & (seen > 1))
    # Whole weights that are never 1 may be sizes, such as populations, and no sign of a pile.
    seen = np.where(at_edge, np.maximum(seen, shares * len(x)), seen * (counts.min() == 1))
    is_pile = find_piles(shares, seen, at_edge, grid) & (not is_rate)
    cells = np.where(is_pile[:, None], values[:, None], np.clip(cells, *sides))
    return _Column(ranks, cells, tilts(cells, shares), is_pile)


def _moved_into(window: FloatArray, cells: FloatArray, is_tied: Chosen) -> FloatArray:
    """Move the cells as little as brings the tied ones inside: a day's stamp may be its start."""
    if not is_tied.any():
        return cells
    first, span = cells[is_tied].min(), np.ptp(cells[is_tied])
    scale = min(np.ptp(window) / span, 1)
    return np.clip(first, window[0], window[1] - scale * span) + scale * (cells - first)


def _are_separate(columns: list[_Column], weights: FloatArray, is_tied: Chosen) -> Chosen:
    """Tell which rows' copies are separate observations, which fell in one cell.

    They are if most rows have a neighbour in the next cell, or if a row is far heavier than most.
    Other copies are repeated records, which would predict each other.
    """
    if not is_tied.any():
        return is_tied
    ranks = np.column_stack([each.ranks for each in columns])
    nearest = KDTree(ranks).query(ranks, [2], p=np.inf, distance_upper_bound=1.5)[0]
    is_crowded = np.isfinite(nearest).mean() > 0.5
    return is_tied & (is_crowded | (weights > OUTSTANDING * np.median(weights)))


def without_piles(
    X: FloatArray, weights: FloatArray, piles: Piles
) -> tuple[FloatArray, FloatArray]:
    """Return points to measure the columns on: an entry at a pile becomes one like the others."""
    is_free = labels(X, piles) == 0
    if is_free.all() or not (rows := is_free.any(axis=1)).any():
        return X, weights
    filled, kept, rng = X[rows], weights[rows], np.random.default_rng(0)
    for x, free in zip(filled.T, is_free[rows].T, strict=True):
        if free.any():
            x[~free] = quantiles(x[free], kept[free], rng.random(np.sum(~free)))
    return (filled, kept) if np.ptp(filled, axis=0).all() else (X, weights)
