"""The doubt about what `fit` never saw: a new label, a new gap, or a value beyond the data.

Any value that the column did hold might stand in for it. So its variance is that of the prediction
over those values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import UNSEEN, Columns
from posfn._latent.groups import names_groups
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part

_STAND_INS = 12
_FEW_GAPS = 10  # that say too little of their own noise
_FARTHEST = 1e3  # in ranges of the data


@dataclass(frozen=True, eq=False)
class Novelty(Part):
    """What each column held. The stand-ins are quantiles, or labels from across the targets."""

    stand_ins: FloatArray  #: each column in an order of its own
    ends: FloatArray  #: the least and the largest, or infinite if nothing lies beyond
    n_labels: IntArray
    n_gaps: IntArray
    is_group: Any  #: held-out errors are those of this column's new labels already
    is_time: Any  #: the model goes on past its ends, with a variance of its own

    @classmethod
    def of(
        cls,
        columns: Columns,
        X: FloatArray,
        y: FloatArray,
        groups: IntArray | None,
        times: list[int],
    ) -> Self:
        count, rng = X.shape[1], np.random.default_rng(0)
        stand_ins, n_labels = np.full((_STAND_INS, count), np.nan), np.zeros(count, np.intp)
        ends = np.outer([-np.inf, np.inf], np.ones(count))
        for position, column in enumerate(columns.each):
            if not (is_present := ~np.isnan(X[:, position])).any():
                continue
            values = np.sort(x := X[is_present, position])
            if column.kind == "labels":
                values, codes = np.unique(x, return_inverse=True)
                values = values[np.argsort(np.bincount(codes, y[is_present]) / np.bincount(codes))]
                n_labels[position] = len(values)
            elif column.period is None and values[0] < values[-1]:
                ends[:, position] = values[[0, -1]]
            places = (rng.permutation(_STAND_INS) + 0.5) / _STAND_INS * len(values)
            stand_ins[:, position] = values[places.astype(np.intp)]
        is_group = names_groups(columns, X, groups)
        return cls(
            stand_ins,
            ends,
            n_labels,
            np.isnan(X).sum(axis=0),
            is_group,
            np.isin(np.arange(count), times),
        )

    def warn_of_gaps(self, columns: Columns, X: FloatArray) -> None:
        if (is_new := np.isnan(X).any(axis=0) & (self.n_gaps == 0)).any():
            names = ", ".join(repr(columns.each[k].name) for k in np.flatnonzero(is_new))
            warn_caller(
                f"X has missing values in column(s) {names}, which had none in fit. Those rows "
                "are given the column's average effect, with wider errors.",
                UserWarning,
            )

    def unknown(self, X: FloatArray) -> Any:
        """Tell for each entry whether it is a new label or a new gap."""
        is_new = (np.isnan(X) & (self.n_gaps < _FEW_GAPS)) | ((X == UNSEEN) & (self.n_labels > 0))
        return is_new & ~np.isnan(self.stand_ins[0])

    def nearest_known(self, X: FloatArray) -> FloatArray:
        return np.where(self.unknown(X), self.stand_ins[0], np.clip(X, *self.ends))

    def rows(self, X: FloatArray) -> Any:
        """Tell for each row whether it holds anything new."""
        return np.any(self.unknown(X) | (self.ends[0] > X) | (self.ends[1] < X), axis=1)

    def variance(
        self, predict: Callable[[FloatArray], FloatArray], X: FloatArray, is_unknown: Any
    ) -> FloatArray:
        """Return the variance that these unknown entries add, and any beyond the data."""
        variances = np.zeros(len(X))
        if (rows := is_unknown.any(axis=1)).any():
            counts = np.where((X == UNSEEN) & (self.n_labels > 1), self.n_labels, np.inf).min(
                axis=1
            )
            moves = self._across(predict, X[rows], is_unknown[rows]) - predict(X[rows])
            # A new label is not one of the few that were seen.
            variances[rows] = np.mean(moves**2, axis=0) * (1 + 2 / (counts[rows] - 1))
        inside = np.where(self.is_time, X, np.clip(X, *self.ends))
        rows, positions = np.nonzero(np.abs(X - inside) > 0)
        for some in row_blocks(len(rows), _STAND_INS * X.shape[1] // 8):
            own = rows[some], positions[some]
            beyond = np.abs(X[own] - inside[own]) / np.ptp(self.ends[:, own[1]], axis=0)
            is_own = np.arange(X.shape[1]) == own[1][:, None]
            # The effect may go on changing as fast as it did: a line's variance is a twelfth.
            spreads = self._across(predict, inside[own[0]], is_own).var(axis=0)
            np.add.at(variances, own[0], 12 * spreads * np.minimum(beyond, _FARTHEST) ** 2)
        return variances

    def _across(
        self, predict: Callable[[FloatArray], FloatArray], X: FloatArray, is_replaced: Any
    ) -> FloatArray:
        points = np.where(is_replaced, self.stand_ins[:, None], X)
        return predict(points.reshape(-1, X.shape[1])).reshape(len(points), -1)
