"""Which values of a column are rounded, to what cells, and which are piles."""

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray

Chosen = NDArray[np.bool_]

_MANY = 5  # copies of a value; a bootstrap seldom makes as many
_EXACT, _UNEVEN = 1.001, 1.75  # ratios of two gaps in a row; at 2, a cell was skipped
_HEAVY = 0.05  # of the whole weight, on one value
OUTSTANDING = 10  # times the weight of its like, which chance does not explain


def find_grid(values: FloatArray, shares: FloatArray, seen: FloatArray, at_edge: Chosen) -> Chosen:
    """Return which values lie on the grid that the column was rounded to, if it was."""
    is_even = _unevenness(values) < _EXACT
    for start in (0, 1):  # inches that are written as millimetres take two steps in turn
        is_even[start::2] |= _unevenness(values[start::2]) < _EXACT
    grid, inner = is_even | (seen > 1), shares * ~at_edge
    # Chance never gives so many equal steps, and a long tail may be too sparse to show more.
    if is_even.sum() >= _MANY and inner @ is_even > inner.sum() / 4:
        return grid
    # Months and the logarithms of counts have uneven steps, and a few heavy levels may have any.
    is_close = (_unevenness(values[grid]) < _UNEVEN) | (shares[grid] > 2 * _HEAVY)
    is_even[grid] |= is_close & (seen[grid] >= _MANY)
    votes = np.sqrt(inner)  # the root, so that no one value decides
    return grid & (grid.sum() > 1 and votes @ is_even > 2 * votes @ ~is_even)


def _unevenness(values: FloatArray) -> FloatArray:
    """Return the ratio of the gaps beside each value. An end has that of its neighbour."""
    if len(values) < 3:
        return np.full(len(values), 1.5)  # unknown: close to even, but no proof of a grid
    gaps = np.diff(values)
    return np.pad(np.maximum(gaps[1:], gaps[:-1]) / np.minimum(gaps[1:], gaps[:-1]), 1, "edge")


def _beside(x: FloatArray, outside: float) -> FloatArray:
    padded = np.r_[outside, x, outside]
    return np.array([padded[:-2], padded[2:]])


def grid_cells(values: FloatArray, grid: Chosen) -> FloatArray:
    """Let each cell reach halfway to the next, or half a step where cells were skipped."""
    cells = np.column_stack([values, values])
    if grid.any():
        gaps = np.diff(values[grid])
        shorter = _beside(gaps, np.inf).min(axis=0)
        steps = np.pad(np.where(gaps < _UNEVEN * shorter, gaps, shorter), 1, "edge")
        cells[grid] += np.column_stack([-steps[:-1], steps[1:]]) / 2
    return cells


def tilts(cells: FloatArray, shares: FloatArray) -> FloatArray:
    """Return the rise of the log density across each cell, so that it meets its neighbours'."""
    grid = cells[:, 0] < cells[:, 1]
    rises, widths = np.zeros(len(cells)), np.ptp(cells[grid], axis=1)
    if len(widths) > 1:
        rises[grid] = widths * np.gradient(np.log(shares[grid] / widths), cells[grid].mean(axis=1))
    return rises


def find_piles(shares: FloatArray, seen: FloatArray, at_edge: Chosen, grid: Chosen) -> Chosen:
    """Return which values hold clearly more than rounding would give them."""
    beside = _beside(shares, 0).max(axis=0) * ~at_edge.all()
    beside[grid] = _beside(shares[grid], 0).max(axis=0)
    # Rounding gives an edge half a cell. To smooth a light pile inside moves half its mass at most.
    least = np.where(at_edge, 0.75 * beside, np.maximum(OUTSTANDING * beside, _HEAVY))
    is_tied = (seen >= _MANY) | (grid & (shares > _HEAVY))
    return is_tied & (shares > least * (1 + 1e-9))  # round-off must not break a tie
