"""How much a prediction depends on each column."""

from collections.abc import Callable

import numpy as np

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray


def importances(
    predict: Callable[[FloatArray], FloatArray], rows: FloatArray, least: int
) -> FloatArray:
    """Return each column's share of the mean squared change when it is shuffled alone.

    The rows are repeated until there are at `least` so many.
    """
    rng, changes = np.random.default_rng(0), np.zeros(rows.shape[1])
    count = -(-least // len(rows))
    donors = np.concatenate([rng.permutation(len(rows)) for _ in range(count)])
    repeated = np.tile(rows, (count, 1))
    for positions in row_blocks(rows.shape[1], repeated.size // 8):
        own = np.arange(rows.shape[1])[positions]
        shuffled = np.tile(repeated, (len(own) + 1, 1, 1))
        shuffled[np.arange(len(own)), :, own] = rows[donors][:, own].T
        after = predict(shuffled.reshape(-1, rows.shape[1])).reshape(len(own) + 1, -1)
        unit = np.abs(after[-1]).max() or 1.0
        changes[own] = np.mean(((after[:-1] - after[-1]) / unit) ** 2, axis=1)
    return changes / changes.sum() if changes.sum() > 1e-24 else 0 * changes
