"""The rows as the table kernel learns from them: in a fixed order, with tamed root targets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import find_aspects, label_ranks
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Levels, evaluate

_LIGHTEST, _HEAVIEST = 1e-2, 1e2  # they shape the features and alpha, but not the final loss
_NEIGHBOURS, _REFERENCE_ROWS = 5, 16_000
_REACH = 1.0  # ranges of the bulk, beyond which a root is suspect


@dataclass(frozen=True)
class Roots:
    """Rows in a shuffled order that depends on what they hold, not on how they were given."""

    rows: IntArray  #: in the user's data
    X: FloatArray
    values: FloatArray  #: the roots of the targets, with a mean square of about 1
    weights: FloatArray  #: with a mean of 1
    size: float  #: of the roots, before they were divided by it

    def head(self, count: int) -> Self:
        own = slice(count)
        return type(self)(
            self.rows[own], self.X[own], self.values[own], self.weights[own], self.size
        )


def capped(weights: FloatArray) -> FloatArray:
    """Return the weights, capped so that a few rows cannot take over."""
    return np.minimum(weights, _HEAVIEST * np.median(weights))


def find_roots(
    columns: Columns,
    X: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    *,
    tail: float,
    seed: int,
) -> Roots:
    """Return the rows that weigh enough. The bulk of the roots is all but `tail` at each end."""
    # Very light rows say little of the fit, yet would count in full towards the noise.
    rows = np.flatnonzero(
        weights >= _LIGHTEST * np.quantile(weights[weights > 0], 0.75, method="lower")
    )
    keys = [weights[rows], targets[rows]]
    for position, column in enumerate(columns.each):
        x = X[rows, position]
        if column.kind == "labels":
            keys.append(label_ranks(Levels.blank(position, len(column.labels)), x, targets[rows]))
        else:
            keys.append(x)
    rows = rows[np.lexsort(keys[::-1])][np.random.default_rng(seed).permutation(len(rows))]
    X, weights = X[rows], capped(weights[rows])
    values = _tamed(columns, X, np.sqrt(np.maximum(targets[rows], 0)), tail)
    size = np.sqrt(np.average(values**2, weights=weights)) or 1.0
    return Roots(rows, X, values / size, weights / weights.mean(), float(size))


def _tamed(columns: Columns, X: FloatArray, values: FloatArray, tail: float) -> FloatArray:
    """Pull in each value that lies far beyond the bulk, and as far beyond its neighbours."""
    positive = values[values > 0]
    if len(X) <= _NEIGHBOURS or not len(positive):
        return values
    low = np.quantile(values, tail, method="higher")
    high = np.quantile(positive, 1 - tail, method="lower")
    reach = _REACH * (high - low or high)
    if not len(suspects := np.flatnonzero((values > high + reach) | (values < low - reach))):
        return values
    known, tamed = slice(_REFERENCE_ROWS), values.copy()
    centres = np.full(len(suspects), high)
    if inputs := tuple(aspect.inputs for aspect in find_aspects(columns, X[known], values[known])):
        search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute")
        search.fit(evaluate(inputs, X[known]))
        near = search.kneighbors(evaluate(inputs, X[suspects]), return_distance=False)
        centres = np.median(values[near], axis=1)
    # A narrow peak keeps its height, since the neighbours share it.
    room = np.abs(centres - np.clip(centres, low, high)) + (high - low or high) / 2
    tamed[suspects] = np.clip(values[suspects], centres - room, centres + room)
    return tamed
