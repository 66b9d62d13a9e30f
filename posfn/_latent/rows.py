"""The rows as the latent model learns from them: in a fixed order, with gross outliers tamed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import DENSE_LABELS, find_aspects, label_ranks
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Levels, evaluate
from posfn._latent.sizes import ALL_ROWS

_LIGHTEST, _ONE_ROW, _HEAVIEST = 1e-3, 4.0, 1e2  # weights, beside a typical one
_RUN = 8
_NEIGHBOURS, _REFERENCE_ROWS = 5, 16_000


@dataclass(frozen=True)
class Rows:
    """Rows in a shuffled order that depends on what they hold, not on how they were given."""

    positions: IntArray  #: in the user's data
    X: FloatArray
    y: FloatArray  #: the targets over `unit`
    weights: FloatArray  #: with a mean of 1
    unit: float = 1.0
    groups: IntArray | None = None  #: codes, in the order in which they first occur
    is_censored: Any = None  #: the target is only known to lie beyond y
    untamed: Any = None  #: y before gross outliers were pulled in

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, own: Any) -> Self:
        arrays = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(self, **{name: a[own] for name, a in arrays.items() if np.ndim(a)})

    @cached_property
    def shares(self) -> FloatArray:
        """How much of each row is held out at a time. A very heavy one stands for many rows."""
        return np.minimum(
            _ONE_ROW * np.quantile(self.weights, 0.9, method="lower") / self.weights, 1
        )

    def above_zero(self, columns: Columns, tail: float) -> Self:
        """Return the rows with targets of mean 1. Their bulk is all but `tail` at each end."""
        roots = np.sqrt(np.maximum(self.y, 0))
        tamed = _tamed(columns, self.X, roots, tail)
        y = np.where((tamed == roots) | (self.shares < 1), self.y, tamed**2)
        # No fit can follow a code such as -9999, yet it would choose the terms.
        y = np.maximum(y, -max(y.max(), 0))
        unit = float(np.average(np.maximum(y, 0), weights=self.weights)) or 1.0
        return replace(self, y=y / unit, unit=unit, untamed=self.y / unit)

    def foreseen(self, means: FloatArray) -> Self:
        """Give back each large target that the other rows' `means` bear out."""
        if self.untamed is None:
            return self
        is_borne_out = (self.untamed > self.y) & (means**2 > self.untamed * self.y)
        return (
            replace(self, y=np.where(is_borne_out, self.untamed, self.y))
            if is_borne_out.any()
            else self
        )


def capped(weights: FloatArray) -> FloatArray:
    """Return the weights, capped so that a few rows cannot take over."""
    return np.minimum(weights, _HEAVIEST * np.median(weights))


def ordered_rows(columns: Columns, given: Rows, seed: int) -> Rows:
    """Return the rows that weigh enough, from all of the user's with their own group labels."""
    X, y, weights = given.X, given.y, given.weights
    # The lightest rows say nothing of the fit, yet would shape the warps and the ranges.
    rows = np.flatnonzero(
        weights > _LIGHTEST * np.quantile(weights[weights > 0], 0.75, method="lower")
    )
    keys = [weights[rows], y[rows]]
    for position, column in enumerate(columns.each):
        x = X[rows, position]
        if column.kind == "labels":
            keys.append(label_ranks(Levels.blank(position, len(column.labels)), x, y[rows]))
        else:
            keys.append(x)
    keys += [] if given.is_censored is None else [given.is_censored[rows]]
    rng = np.random.default_rng(seed)
    rows = rows[np.lexsort(keys[::-1])][rng.permutation(len(rows))]
    widest = int(np.argmax(counts := [len(column.labels) for column in columns.each]))
    if len(rows) > ALL_ROWS and counts[widest] > DENSE_LABELS:
        rows = rows[_in_runs(X[rows, widest], rng)]
    kept, weights = given[rows], capped(weights[rows])
    codes = None if kept.groups is None else group_codes(kept.groups)
    return replace(kept, weights=weights / weights.mean(), groups=codes)


def _in_runs(labels: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return an order in which a few rows of a label come together.

    In a plain sample of many labels each would occur once, and its effect would pass for noise.
    """
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(keys := firsts[codes], kind="stable")
    places = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    runs = np.cumsum(places % _RUN == 0) - 1
    return order[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]


def distinct_groups(groups: Any) -> tuple[IntArray, IntArray]:
    """Return each group's first row, and each row's group."""
    try:
        return np.unique(groups, return_index=True, return_inverse=True)[1:]
    except TypeError as error:
        raise ValueError(
            f"groups must hold labels of one kind, with none missing: {error}"
        ) from error


def group_codes(groups: Any) -> IntArray | None:
    """Return codes in the order in which the groups first occur, or None if they say nothing."""
    firsts, codes = distinct_groups(groups)
    return np.argsort(np.argsort(firsts))[codes] if 1 < len(firsts) < len(codes) else None


def _tamed(columns: Columns, X: FloatArray, values: FloatArray, tail: float) -> FloatArray:
    """Pull in each value that lies far beyond the bulk, and as far beyond its neighbours."""
    positive = values[values > 0]
    if len(X) <= _NEIGHBOURS or not len(positive):
        return values
    low = np.quantile(values, tail, method="higher")
    high = np.quantile(positive, 1 - tail, method="lower")
    reach = high - low or high
    if not len(suspects := np.flatnonzero((values > high + reach) | (values < low - reach))):
        return values
    known, tamed = slice(_REFERENCE_ROWS), values.copy()
    centres = np.full(len(suspects), high)
    aspects = (
        find_aspects(columns, X[known], values[known]) if X.shape[1] <= limits.TABLE_COLUMNS else []
    )
    if inputs := tuple(aspect.inputs for aspect in aspects):
        search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute")
        search.fit(evaluate(inputs, X[known]))
        near = search.kneighbors(evaluate(inputs, X[suspects]), return_distance=False)
        centres = np.median(values[near], axis=1)
    for x in X.T:
        centres = _borne_out(x, values, suspects, centres)
    # A narrow peak keeps its height, since the neighbours share it.
    room = np.abs(centres - np.clip(centres, low, high)) + reach / 2
    tamed[suspects] = np.clip(values[suspects], centres - room, centres + room)
    return tamed


def _borne_out(
    x: FloatArray, values: FloatArray, suspects: IntArray, centres: FloatArray
) -> FloatArray:
    """Move each centre to the median of the rows with the same x, if most are suspects too.

    They are the days of a rare holiday, say, which need not be each other's neighbours.
    """
    keys, counts = np.unique(x[suspects], return_counts=True, equal_nan=False)
    if not (counts > 1).any():
        return centres
    ordered, centres, own = np.sort(x), centres.copy(), values[suspects]
    sizes = np.searchsorted(ordered, keys, "right") - np.searchsorted(ordered, keys)
    for key in keys[(counts > 1) & (2 * counts > sizes)]:
        median = np.median(values[x == key])
        centres[(x[suspects] == key) & (np.abs(own - median) < np.abs(own - centres))] = median
    return centres
