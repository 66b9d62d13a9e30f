"""Frames and masked arrays, in which a plain conversion would hide a fault or its place."""

from typing import Any

import numpy as np

from posfn._base.validation import ArgumentError


def column_labels(X: Any) -> tuple[str, ...] | None:
    """Return a frame's column labels as text, whatever their type."""
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def check_table(X: Any, y: Any, sample_weight: Any) -> None:
    """Refuse masked entries, and name any column of a frame that does not hold numbers."""
    for name, values in (("X", X), ("y", y), ("sample_weight", sample_weight)):
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Drop their rows, or fill them in.")
    if not hasattr(X, "columns"):
        return
    for name, dtype in zip(X.columns, getattr(X, "dtypes", ()), strict=False):
        if getattr(dtype, "kind", "O") not in "biuf" and not _is_numeric(np.asarray(X[name])):
            raise ArgumentError(
                f"X must hold numbers, but its column {name!r} has the type {dtype}. Encode it "
                "first, as with OneHotEncoder, or drop it."
            )


def _is_numeric(values: np.ndarray) -> bool:
    try:
        values.astype(float)
    except (TypeError, ValueError):
        return False
    return values.dtype.kind not in "mM"


def in_column_order(name: str, values: Any, names: tuple[str, ...] | None) -> Any:
    """Match a series or a dict to the columns by its labels, if those are text."""
    labels = list(values.keys()) if hasattr(values, "keys") else []
    if names is None or not any(isinstance(label, str) for label in labels):
        if isinstance(values, dict):
            raise ValueError(
                f"{name} may be a dict only if X is a frame, and the keys are its columns' names "
                "as text. Otherwise pass one value for each column, in order."
            )
        return values
    pairs = [(str(label), value) for label, value in values.items()]
    if tuple(label for label, _ in pairs) == names:  # which also serves where names repeat
        return [value for _, value in pairs]
    by_name = dict(pairs)
    if odd := sorted(set(by_name) ^ set(names)):
        raise ValueError(f"{name} must have the labels of the columns of X, but differs in {odd}.")
    return [by_name[each] for each in names]
