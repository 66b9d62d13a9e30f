"""Groups as a random effect, which no prediction reads: a new group's is unknown."""

from typing import Any

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Columns
from posfn._latent.posterior import Design
from posfn._latent.rows import Rows

_MOST_GROUPS = 1_000  # the largest get an effect. Standard errors and folds count them all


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
    if rows.groups is None:
        return Design.of(np.zeros((len(rows), 0)), 1, 0.1)
    sizes = np.bincount(rows.groups)
    chosen = np.argsort(-sizes, kind="stable")[: min(np.sum(sizes > 1), _MOST_GROUPS)]
    is_named = names_groups(columns, rows.X, rows.groups)
    if is_constant_in_groups(rows.X[:, is_named], rows.groups).any():
        chosen = chosen[:0]
    return Design.of(rows.groups[:, None] == chosen, 1, 0.1)
