"""Events and boxes as users keep them: a vector or a table, of numbers, dates or durations."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from posfn._columns.columns import Column, Columns
from posfn._columns.frames import RawColumn, raw_columns
from posfn._columns.misreads import check_packed_dates


def event_columns(raw: list[RawColumn]) -> Columns:
    for column in raw:
        if column.holds == "labels":
            raise ValueError(
                f"{column.title} holds labels or text. Events need numbers, dates or durations."
            )
        if column.holds == "numbers":
            check_packed_dates(column, "If they are plain numbers, subtract the least from them.")
    return Columns(tuple(Column(each.name, each.holds, zone=each.zone) for each in raw))  # type: ignore[arg-type]


def _clock_for(column: Column, raw: RawColumn) -> Column:
    """Read a date without a time zone on the column's own clock, as simulated ones are."""
    return column if raw.zone else replace(column, zone=None)


def encode_events(columns: Columns, raw: list[RawColumn]) -> FloatArray:
    each = tuple(_clock_for(*pair) for pair in zip(columns.each, raw, strict=True))
    points = replace(columns, each=each).encode_raw(raw)
    if (missing := np.isnan(points)).any():
        row, position = np.argwhere(missing)[0]
        raise ValueError(
            f"{raw[position].title} contains NaN or another missing value, first in row {row}."
        )
    return points


def decode_events(columns: Columns, points: FloatArray) -> NDArray[Any]:
    """Return floats, times, or objects if the columns are of several kinds."""
    parts = [
        (x * 86_400_000).astype("m8[ms]") if column.kind == "durations" else column.decode(x)
        for column, x in zip(columns.each, points.T, strict=True)
    ]
    is_mixed = len({part.dtype for part in parts}) > 1
    return np.column_stack([part.astype(object) for part in parts] if is_mixed else parts)


def encode_box(name: str, box: Any, columns: Columns) -> Any:
    """Return `box` with its times as days. Its form is left for `check_box` to judge."""
    if box is None or all(column.kind == "numbers" for column in columns.each):
        return box
    try:
        pairs = [box] if np.ndim(box[0]) == 0 else box
        return [
            [None if side is None else _side(column, side) for side in pair]
            for column, pair in zip(columns.each, pairs, strict=True)
        ]
    except (TypeError, ValueError, LookupError) as error:
        kinds = ", ".join(column.kind for column in columns.each)
        raise ValueError(
            f"{name} must hold one (low, high) pair for each column of X, of its kind ({kinds}); "
            f"got {box!r}."
        ) from error


def _side(column: Column, side: Any) -> Any:
    if column.kind == "numbers":
        return side
    if isinstance(side, str):  # NumPy reads a bare year or month too, but drops an offset
        side = datetime.fromisoformat(side) if ":" in side else np.datetime64(side)
    [raw] = raw_columns(np.array([[side]], object))
    return float(_clock_for(column, raw).encode(raw)[0])
