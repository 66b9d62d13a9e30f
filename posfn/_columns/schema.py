"""Decide at `fit` what kind each column is, and refuse what would mislead."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from posfn._base import limits
from posfn._base.validation import ArgumentError, check_number
from posfn._columns import misreads
from posfn._columns.aspects import CODE_SIZE
from posfn._columns.columns import Column, Columns, as_numbers, labels_of
from posfn._columns.frames import RawColumn, is_large, trimmed
from posfn._columns.misreads import FEW_LABELS, MOSTLY
from posfn._solvers.certificate import warn_caller

_IF_LABELS = "If it does hold labels, name it in categorical_features."

_ROW_ENTRIES = 60  # that a row counts for in a fit's memory, beside its columns


def numeric_schema(raw: list[RawColumn], categorical: Any) -> Columns:
    """Read every column as numbers, as a kernel object needs. Times keep their own unit."""
    columns, said = [], _said_to_be_labels(categorical, raw)
    for position, column in enumerate(raw):
        if column.holds == "labels" and as_numbers(column) is None:
            raise ValueError(
                f"{column.title} holds labels, and this kernel could not convert them to numbers. "
                "Encode them as numbers, or use kernel='auto' with cone='full', which takes labels."
            )
        if position not in said:
            _check_values(column, finds_cycles=False)
        if column.holds in ("labels", "numbers"):
            columns.append(Column(column.name, "numbers"))
        else:
            unit = np.datetime_data(column.values.dtype)[0]
            timed = _timed(column)
            columns.append(replace(timed, unit=unit, zone=timed.zone and "UTC"))
    return Columns(tuple(columns), takes_missing=False)


def table_schema(raw: list[RawColumn], categorical: Any, periodic: Any, counted: Any) -> Columns:
    """Read each column as what it is. Labels come from the rows `counted`."""
    said, periods = _said_to_be_labels(categorical, raw), _periods(periodic, raw)
    counted_raw = [column.take(counted) for column in raw]
    return Columns(
        tuple(
            _read_column(column, periods.get(position), said.get(position))
            for position, column in enumerate(counted_raw)
        )
    )


def _read_column(column: RawColumn, period: float | None, said: bool | None) -> Column:
    """Decide one column's kind. `said` is whether `categorical_features` calls it labels."""
    is_named, is_text = bool(said), column.holds == "labels"
    if period is not None:
        _check_periodic(column, is_named=is_named)
    elif said is False:
        if is_text and as_numbers(column) is None:
            raise ValueError(
                f"categorical_features says that {column.title} holds no labels, but not all of "
                "its entries are numbers. Convert them."
            )
    elif is_named or column.is_declared or (is_text and _is_category(column)):
        labels = _labels(column)
        _warn_of_rounded_codes(column)
        if not is_named and _are_identifiers(len(labels), len(column.values)):
            warn_caller(
                f"{column.title} looks like identifiers: it has {len(labels):,} distinct "
                f"labels in {len(column.values):,} rows. Drop it, or name it in "
                "categorical_features.",
                UserWarning,
            )
        return Column(column.name, "labels", labels)
    else:
        _check_values(column)
    is_timed = column.holds in ("dates", "durations")
    read = _timed(column) if is_timed else Column(column.name, "numbers")
    return replace(read, period=period, is_blank=bool(column.is_missing.all()))


def _check_values(column: RawColumn, *, finds_cycles: bool = True) -> None:
    way_out = f"To read it as it is, pass categorical_features={{{column.name!r}: False}}."
    if column.holds == "labels" and (numbers := as_numbers(column)) is not None:
        column = replace(column, values=numbers)
    if column.holds == "dates":
        misreads.check_converted_dates(column, way_out)
    elif column.holds == "numbers":
        misreads.check_row_counter(column, way_out)
        misreads.check_packed_dates(column, way_out)
        if finds_cycles:
            misreads.check_counted_dates(column, way_out)


def _warn_of_rounded_codes(column: RawColumn) -> None:
    if column.holds == "numbers" and column.exact is None and is_large(column.values).any():
        warn_caller(
            f"categorical_features names {column.title}, whose codes are floats of 2**53 or more, "
            "so rounding may have merged some. Load that column as integers or as text.",
            UserWarning,
        )


def _check_periodic(column: RawColumn, *, is_named: bool) -> None:
    if is_named or column.holds == "dates":
        raise ValueError(
            f"periodic_features names {column.title}, which is categorical or holds dates. "
            "Remove it from periodic_features: a period is for numbers, and the cycles of dates "
            "are found automatically."
        )
    if column.holds == "labels" and as_numbers(column) is None:
        raise ValueError(
            f"periodic_features names {column.title}, which holds labels. Convert them to "
            "numbers, or remove it from periodic_features."
        )


def check_table_entries(n_rows: int, n_columns: int) -> None:
    if n_rows > (most := limits.TABLE_ENTRIES // (n_columns + _ROW_ENTRIES)):
        raise ValueError(
            f"X has {n_rows:,} rows, too many for memory (limit {most:,} at its "
            "width). Fit a sample, or merge equal rows and pass their counts as sample_weight."
        )


def check_table_size(columns: Columns, n_rows: int) -> None:
    if len(columns.each) > limits.TABLE_COLUMNS:
        raise ValueError(
            f"X has {len(columns.each):,} columns, too many for the table kernel (limit "
            f"{limits.TABLE_COLUMNS:,}). Drop some. Or, for numbers and no shape, use "
            "kernel='rbf'."
        )
    if (total := sum(len(column.labels) for column in columns.each)) > limits.TABLE_LABELS:
        largest = max(columns.each, key=lambda column: len(column.labels))
        raise ValueError(
            f"X has {total:,} distinct labels, too many for the table kernel (limit "
            f"{limits.TABLE_LABELS:,}). Column {largest.name!r} has {len(largest.labels):,}: "
            "merge its rare ones, or drop it."
        )
    if (
        codes := sum(min(len(each.labels), CODE_SIZE) for each in columns.each)
    ) > limits.TABLE_CODES:
        raise ValueError(
            f"X has too many columns of labels: counting up to {CODE_SIZE} labels of each gives "
            f"{codes:,} (limit {limits.TABLE_CODES:,}). Drop some."
        )
    check_table_entries(n_rows, len(columns.each) + codes)


def _timed(column: RawColumn) -> Column:
    return Column(
        column.name, "dates" if column.holds == "dates" else "durations", zone=column.zone
    )


def _labels(column: RawColumn) -> tuple[Any, ...]:
    distinct = set(labels_of(column)) - {None}
    if len(distinct) > limits.TABLE_LABELS:  # refused later, so spare the sort
        return tuple(distinct)
    # Of spellings that differ only in the spaces round them, the shortest stands for all.
    longest_first = sorted(distinct, key=lambda label: (-len(str(label)), str(label)))
    merged = {trimmed(label): label for label in longest_first}.values()
    return tuple(sorted(merged, key=lambda label: (type(label).__name__, str(label))))


def _are_identifiers(n_labels: int, n_rows: int) -> bool:
    return n_labels > max(FEW_LABELS, MOSTLY * n_rows)


def _is_category(column: RawColumn) -> bool:
    """Tell whether text is labels. If it spells numbers, warn; if it would mislead, raise."""
    if not len(present := column.values[~column.is_missing]):
        return False
    distinct = [str(label) for label in dict.fromkeys(present.tolist())]
    if as_numbers(column) is not None:
        # A file's reader makes numbers of bare digits, so these were made text to mark codes.
        is_coded = all(isinstance(label, str) and label.isdigit() for label in set(present))
        if is_coded and misreads.are_few(len(distinct), len(present)):
            return True
        _check_values(column)  # an error spares the warning
        warn_caller(
            f"{column.title} holds numbers stored as text, and is read as numbers. {_IF_LABELS}",
            UserWarning,
        )
        return False
    misreads.check_text(column.title, distinct, len(present), _IF_LABELS)
    if _are_identifiers(len(distinct), len(present)):
        raise ValueError(
            f"{column.title} looks like identifiers: it has {len(distinct):,} distinct labels in "
            f"{len(present):,} rows. Drop it. {_IF_LABELS}"
        )
    return True


def column_position(argument: str, key: Any, table: Sequence[RawColumn | Column]) -> int:
    """Return the position of the column that `key` names, by label or by position."""
    names = [column.name for column in table]
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(names):
        if key in names and names.index(key) != key:
            raise ArgumentError(
                f"{argument} names {key!r}, which is one column's name and another's position. "
                "Give the columns text names."
            )
        return int(key)
    if isinstance(key, str | Integral) and not isinstance(key, bool) and key in names:
        return names.index(key)
    raise ArgumentError(
        f"{argument} names {key!r}, which is neither a column of X nor a position from 0 to "
        f"{len(names) - 1}."
    )


def is_from_dtype(categorical: Any) -> bool:
    """Tell whether `categorical_features` leaves it to the dtypes which columns hold labels."""
    return categorical is None or (isinstance(categorical, str) and categorical == "from_dtype")


def _said_to_be_labels(categorical: Any, raw: list[RawColumn]) -> dict[int, bool]:
    """Return whether it holds labels, for each position that `categorical_features` decides."""
    if is_from_dtype(categorical):
        return {}
    if isinstance(categorical, Mapping) and _are_flags(categorical.values()):
        said = dict(categorical)
    elif isinstance(categorical, str | Mapping) or not np.iterable(categorical):
        raise ArgumentError(
            "categorical_features must be 'from_dtype', a list of names, positions or Booleans, "
            f"or a dict of Booleans; got {categorical!r}."
        )
    elif len(keys := list(categorical)) == len(raw) and _are_flags(keys):
        return dict.fromkeys(np.flatnonzero(keys).tolist(), True)
    else:
        return {column_position("categorical_features", key, raw): True for key in keys}
    return {column_position("categorical_features", key, raw): bool(said[key]) for key in said}


def _are_flags(items: Iterable[Any]) -> bool:
    return all(isinstance(item, bool | np.bool_) for item in items)


def _periods(periodic: Any, raw: list[RawColumn]) -> dict[int, float]:
    if periodic is None:
        return {}
    if not isinstance(periodic, Mapping):
        raise ArgumentError(
            f"periodic_features must map columns to periods, as {{'hour': 24}}; got {periodic!r}."
        )
    for key, period in periodic.items():
        check_number(f"The period of {key!r} in periodic_features", period, 0, strict=True)
    return {column_position("periodic_features", key, raw): float(p) for key, p in periodic.items()}
