"""The range in which the rewards hold every value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from posfn._stored import Part
from sparse_pe._bellman.rows import BellmanRows

# Any approximation overshoots a value at the edge of the range. These are shares of the range.
SLACK = 0.1  #: beyond this, a fit is wrong
CLOSE = 0.05  #: within this, it needs neither a ridge nor clipping
_GROSS = 0.5
_FEW = 0.05  # of the values


@dataclass(frozen=True)
class ValueRange(Part):
    """The least and greatest value that the rewards allow. Either may be infinite."""

    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def of(cls, rewards: FloatArray, termination: FloatArray, discount: float) -> "ValueRange":
        """Bound the values by those of repeating one step until it terminates, and by an end's."""
        stopping = 1 - discount * (1 - termination)
        with np.errstate(divide="ignore", over="ignore"):
            worth = np.divide(rewards, stopping, out=np.zeros(len(rewards)), where=rewards != 0)
        worth = np.append(worth, 0.0) if termination.any() else worth
        low, high = worth.min(), worth.max()
        return cls(0.0 if low == np.inf else float(low), 0.0 if high == -np.inf else float(high))

    def size(self, values: FloatArray) -> float:
        """Return the width of the range with zero in it, or if it has none the size of `values`."""
        width = max(self.high, 0) - min(self.low, 0)
        return float(width if 0 < width < np.inf else np.abs(values).max()) or 1.0

    def excess(self, values: FloatArray) -> float:
        """Return how far `values` go outside, as a share of the size."""
        if not np.isfinite(values).all():
            return np.inf
        return float(max(self.low - values.min(), values.max() - self.high, 0) / self.size(values))

    def above(self, floor: float) -> "ValueRange":
        return ValueRange(max(self.low, floor), max(self.high, floor))

    def clip(self, values: FloatArray) -> FloatArray:
        return np.clip(values, self.low, self.high)


def value_range(rows: BellmanRows, discount: float) -> ValueRange:
    """Return the range of a log's or a model's values. A model may hide rewards by zero weights."""
    if rows.steps is None and len(rows.rewards) < rows.current.shape[1]:
        return ValueRange()
    return ValueRange.of(rows.rewards, rows.termination, discount)


def ruled_out(
    rows: BellmanRows, values: FloatArray, discount: float, *, clipped: bool
) -> tuple[float, str]:
    """Return how far stacked values are beyond the range, or 0, and any warning that is due.

    A few atoms on a model are coarse by design, and have an error bound. So that warns only of a
    gross excess. Values that will be `clipped` are wrong only if many of them need it.
    """
    allowed, used = value_range(rows, discount), values_in_use(rows)
    # No atom covers a zero without an equation. It acts as an end, and has a warning of its own.
    if not values[used & (rows.current.T @ rows.weights == 0)].all():
        allowed = ValueRange(min(allowed.low, 0.0), max(allowed.high, 0.0))
    ends = np.quantile(values[used], [_FEW, 1 - _FEW]) if clipped else values[used]
    if (excess := allowed.excess(ends)) <= SLACK:
        return 0.0, ""
    if rows.steps is None and excess <= _GROSS:
        return excess, ""
    return excess, (
        f"The fitted values run from {values[used].min():.4g} to {values[used].max():.4g}, but the "
        f"rewards allow only {allowed.low:.4g} to {allowed.high:.4g}. If they are too wild, "
        "regularise more. If they are too near zero, regularise less, or add a constant atom."
    )


def values_in_use(rows: BellmanRows) -> NDArray[np.bool_]:
    """Return whether some equation holds each of the stacked values, on either side."""
    return (rows.current + rows.following).T @ np.ones(len(rows.rewards)) > 0
