"""Frames and masked arrays, in which a plain conversion would hide a fault or its place."""

from typing import Any

import numpy as np

from posfn._base.validation import ArgumentError, check_collected, check_untimed
from posfn._columns.columns import as_numbers
from posfn._columns.frames import Frame, column_names


def column_labels(X: Any) -> tuple[str, ...] | None:
    """Return a frame's column labels as text, whatever their type."""
    return tuple(map(str, column_names("X", X))) or None


def check_table(X: Any, y: Any, sample_weight: Any) -> None:
    """Refuse masked entries, and name any column of a frame that does not hold numbers."""
    for name, values in (("X", X), ("y", y), ("sample_weight", sample_weight)):
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Drop their rows, or fill them in.")
        check_collected(name, values)
    check_untimed("y", y)
    for column in frame.other_than_numbers() if (frame := Frame.of("X", X)) else ():
        if column.holds != "numbers" and (column.holds != "labels" or as_numbers(column) is None):
            raise ArgumentError(
                f"X must hold numbers, but its column {column.name!r} holds {column.holds}. "
                "Encode it first, as with OneHotEncoder, or drop it."
            )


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
