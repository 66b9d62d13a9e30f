"""Groups as a random effect, which no prediction reads: a new group's is unknown."""

from typing import Any

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import DENSE_LABELS
from posfn._columns.columns import Columns
from posfn._latent.design import Design, Indicators
from posfn._latent.rows import Rows

_DENSE_ENTRIES = 100_000_000


def is_constant_in_groups(X: Any, groups: Any) -> Any:
    """Tell for each column whether it has one value in each group."""
    _, firsts, codes = np.unique(groups, return_index=True, return_inverse=True)
    X = np.nan_to_num(X, nan=np.inf)
    return np.all(X[firsts[codes]] == X, axis=0)


def names_groups(columns: Columns, X: FloatArray, groups: IntArray | None) -> Any:
    """Tell for each column whether it holds labels of which none lies in two groups."""
    return np.array(
        [
            groups is not None
            and column.kind == "labels"
            and bool(is_constant_in_groups(groups[:, None], x)[0])
            for column, x in zip(columns.each, X.T, strict=True)
        ]
    )


def group_design(columns: Columns, rows: Rows) -> Design:
    """Return an indicator for each group, unless a column's labels have them already."""
    none = Design.of(np.zeros((len(rows), 0)), 1, 0.1)
    if rows.groups is None:
        return none
    if is_constant_in_groups(
        rows.X[:, names_groups(columns, rows.X, rows.groups)], rows.groups
    ).any():
        return none
    sizes = np.bincount(rows.groups)
    chosen = np.argsort(-sizes, kind="stable")[: np.sum(sizes > 1)]
    if len(chosen) > DENSE_LABELS or len(chosen) * len(rows) > _DENSE_ENTRIES:
        return none.with_sparse(Indicators(rows.groups, 0.1, np.ones(len(sizes))))
    return Design.of(rows.groups[:, None] == chosen, 1, 0.1)
