"""The zeros of a panel's series before each one starts, which say nothing of its trend."""

from dataclasses import dataclass

import numpy as np

from posfn._base.typing import FloatArray
from posfn._columns.coordinates import Coordinate, Levels, smooth_step

_CHANCE = 1e-3  # that a series' first zeros would come in such a run anyway
_SIZE = 3.0  # the drop before a launch is at first taken to be large


@dataclass(frozen=True, eq=False)
class Unlaunched(Coordinate):
    """1 until a label's last leading zero, and 0 from its first other target on."""

    gaps: Levels  #: those two times

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        before, after = self.gaps(X).T
        t = np.nan_to_num(np.clip((after - X[:, self.column]) / (after - before), 0, 1))
        shape = smooth_step(t, derivative)
        if derivative:
            shape = np.nan_to_num(shape / (before - after))
        return shape[:, None] * self.table


def launches(position: int, labels: Levels, X: FloatArray, y: FloatArray) -> list[Unlaunched]:
    """Return a block if some labels' targets are zero at first, along the column `position`."""
    is_dated, size = ~np.isnan(X[:, position]), len(labels.table)
    x, y, codes = X[is_dated, position], y[is_dated], labels.positions(X[is_dated, labels.column])
    before, after = np.full(size, -np.inf), np.full(size, np.inf)
    np.minimum.at(after, codes[y != 0], x[y != 0])
    is_early = x < after[codes]
    np.maximum.at(before, codes[is_early], x[is_early])
    n_early, n_late, n_zeros = (
        np.bincount(codes, each, size) for each in (is_early, ~is_early, ~is_early & (y == 0))
    )
    # The first target is not zero by its choice, so it counts as one that is.
    is_clear = ((n_zeros + 1) / (n_late + 1)) ** n_early < _CHANCE / size
    if not is_clear.any():
        return []
    gaps = np.where(is_clear[:, None], np.column_stack([before, after]), np.nan)
    return [Unlaunched(position, np.array([[_SIZE]]), Levels(labels.column, gaps))]
