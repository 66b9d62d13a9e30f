"""The range in which the rewards hold every value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from sparse_pe._bellman.rows import BellmanRows

#: Any approximation overshoots a value at the edge of the range. This share of it is let pass.
SLACK = 0.05


@dataclass(frozen=True)
class ValueRange:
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

    def excess(self, values: FloatArray) -> float:
        """Return how far `values` go outside, over the size of the range, or else their own."""
        if not np.isfinite(values).all():
            return np.inf
        beyond = max(self.low - values.min(), values.max() - self.high)
        if beyond <= 0:
            return 0.0
        size = max(self.high, 0) - min(self.low, 0)
        return float(beyond / (size if 0 < size < np.inf else np.abs(values).max()))

    def clip(self, values: FloatArray) -> FloatArray:
        return np.clip(values, self.low, self.high)


def value_range(rows: BellmanRows, discount: float) -> ValueRange:
    """Return the range of a log's or a model's values. A model may hide rewards by zero weights."""
    if rows.steps is None and len(rows.rewards) < rows.current.shape[1]:
        return ValueRange()
    return ValueRange.of(rows.rewards, rows.termination, discount)


def values_in_use(rows: BellmanRows) -> NDArray[np.bool_]:
    """Return whether some equation holds each of the stacked values, on either side."""
    return (rows.current + rows.following).T @ np.ones(len(rows.rewards)) > 0
