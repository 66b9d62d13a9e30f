"""Read a density's points, and name the column that is not made of numbers."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_collected
from posfn._columns.columns import as_numbers
from posfn._columns.frames import RawColumn, raw_columns

_TIMES = "Convert it to a number of days, or fit the times of events with SoSIntensity."
_ADVICE = {
    "dates": _TIMES,
    "durations": _TIMES,
    "labels": "Drop it, or fit one density for each label.",
}


def read_points(density: BaseEstimator, X: Any, *, reset: bool) -> FloatArray:
    """Return X as finite floats, and record or check its columns as scikit-learn does."""
    check_collected("X", X)
    try:
        columns = raw_columns(X)
    except ArgumentError:
        with suppress(TypeError, ValueError):  # other objects may still convert to floats
            return validate_data(density, X, reset=reset, dtype=np.float64)
        raise
    for column in columns:
        if (is_missing := column.is_missing).any():
            raise ValueError(
                f"{column.title} contains NaN or another missing value, first in row "
                f"{is_missing.argmax()}. A density needs whole rows: drop or fill those."
            )
    odd = [column for column in columns if not _is_numeric(column)]
    try:
        points: FloatArray = validate_data(density, X, reset=reset, dtype=np.float64)
    except (TypeError, ValueError) as error:
        if not odd:
            raise
        raise ArgumentError(
            f"{odd[0].title} holds {odd[0].holds}, but a density needs numbers. "
            f"{_ADVICE[odd[0].holds]}"
        ) from error
    # NumPy casts times to their ticks, so the same dates in another unit are other points.
    if times := [column for column in odd if column.holds != "labels"]:
        warnings.warn(
            f"{times[0].title} holds {times[0].holds}, which are read as plain numbers in the "
            f"unit of {times[0].values.dtype}. {_TIMES}",
            stacklevel=3,
        )
    return points


def _is_numeric(column: RawColumn) -> bool:
    return as_numbers(column) is not None if column.holds == "labels" else column.holds == "numbers"
