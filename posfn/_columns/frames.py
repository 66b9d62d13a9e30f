"""Split a frame or an array into plain columns of numbers, times or labels."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_collected
from posfn._columns.zones import Zone, stored_zone

FLOAT_INTEGERS = 2**53  #: from here on, neighbouring integers round to the same float

_PLAIN_TIMES = (nw.Datetime, nw.Duration)

# By the name of the type, since pandas need not be installed.
_PLAIN_FORMS: dict[str, Callable[[Any], Any]] = {
    "Period": lambda period: period.start_time,
    "Interval": str,
    "time": lambda t: datetime.timedelta(hours=t.hour, minutes=t.minute, seconds=t.second),
}


@dataclass(frozen=True)
class RawColumn:
    """Floats with NaN, NumPy times with NaT, or labels with None for what is missing."""

    name: Any  #: the label in a frame, or the position in an array
    values: NDArray[Any]
    is_declared: bool = False  #: its dtype says that it is categorical
    zone: Zone | None = None  #: of times, which are then in UTC
    #: The numbers again, with large integers unrounded, if there are any. They may be labels.
    exact: NDArray[Any] | None = None
    stored_as: type = float  #: of numbers: bool, int or float

    def take(self, rows: Any) -> "RawColumn":
        exact = None if self.exact is None else self.exact[rows]
        return replace(self, values=self.values[rows], exact=exact)

    @property
    def title(self) -> str:
        return f"column {self.name!r} of X"

    @property
    def holds(self) -> str:
        return {"f": "numbers", "M": "dates", "m": "durations", "O": "labels"}[
            self.values.dtype.kind
        ]

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        if self.holds != "labels":
            return np.isnan(self.values)
        return np.array([item is None for item in self.values.tolist()], dtype=bool)


class Frame:
    """A pandas, polars or pyarrow table. Columns are read by position, since names may repeat."""

    def __init__(self, table: "nw.DataFrame[Any]", names: list[Any], index: Any = None) -> None:
        self._table, self._keys, self.names, self.index = table, table.columns, names, index

    @classmethod
    def of(cls, name: str, X: Any, *, with_index: bool = False) -> "Frame | None":
        """Return None if X is no frame. `with_index` adds a pandas index's named levels."""
        if isinstance(X, np.ndarray | list | tuple):  # which spares a step-by-step caller the rest
            return None
        check_collected(name, X)
        if not nw.dependencies.is_pandas_dataframe(X):
            table = nw.from_native(X, eager_only=True, pass_through=True)
            return cls(table, table.columns) if isinstance(table, nw.DataFrame) else None
        names, numbered = X.columns.tolist(), X.copy(deep=False)
        numbered.columns = range(len(names))
        for position, level in enumerate(X.index.names if with_index else ()):
            if level is not None and level not in X.columns:
                numbered[len(names)] = X.index.get_level_values(position)
                names.append(level)
        return cls(nw.from_native(numbered, eager_only=True), names, X.index)

    def __len__(self) -> int:
        return len(self._table)

    def _series(self, position: int) -> nw.Series:
        return self._table.get_column(self._keys[position])

    def column(self, position: int) -> RawColumn:
        """Return a column in its plainest form."""
        return _series_column(self.names[position], self._series(position))

    def labels(self, position: int) -> RawColumn:
        """Return a column in which periods, times in a zone and the like stay what they are."""
        column = self.column(position)
        dtype = self._series(position).dtype
        is_plain = dtype == nw.String or (dtype in _PLAIN_TIMES and column.zone is None)
        if column.holds == "numbers" or column.is_declared or is_plain:
            return column
        items = _items(self._series(position))
        return RawColumn(column.name, np.fromiter(items, object, len(items)))

    def is_ordered(self, position: int) -> bool:
        """Tell whether a column's type gives its labels an order that somebody chose."""
        series = self._series(position)
        if nw.dependencies.is_polars_series(series.to_native()):  # a Categorical's is of arrival
            return series.dtype == nw.Enum
        return nw.is_ordered_categorical(series)

    def categories(self, position: int) -> list[Any] | None:
        """Return a categorical column's labels in their declared order, if it has one."""
        series = self._series(position)
        is_listed = self.index is not None and series.dtype == nw.Categorical  # as pandas' all are
        is_declared = is_listed or self.is_ordered(position)
        return series.cat.get_categories().to_list() if is_declared else None

    def other_than_numbers(self) -> Iterator[RawColumn]:
        """Yield the columns whose type is not numeric, and leave the rest unread."""
        for position, dtype in enumerate(self._table.schema.values()):
            if not dtype.is_numeric():
                yield self.column(position)


def column_names(name: str, X: Any) -> list[Any]:
    """Return the names of a frame's columns, and none for anything else."""
    frame = Frame.of(name, X)
    return [] if frame is None else frame.names


def as_table(name: str, X: Any) -> Any:
    """Return a vector as one column, and a table as it is."""
    # NumPy would lose the time zone of a pandas index, or of an Arrow array.
    if nw.dependencies.is_pandas_index(X) and X.nlevels == 1:
        X = X.to_series()
    elif (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.Array):
        X = arrow.chunked_array([X])
    elif Frame.of(name, X) is not None:
        return X
    series = nw.from_native(X, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_frame().to_native()
    array = np.asanyarray(X)
    return array[:, None] if array.ndim == 1 else X


def raw_columns(X: Any) -> list[RawColumn]:
    """Return the columns of X, which is left as it is."""
    if (frame := Frame.of("X", X)) is None:
        return [_checked(column) for column in _array_columns(X)]
    if 0 in (shape := (len(frame), len(frame.names))):
        raise ValueError(f"X needs at least one row and one column; got shape {shape}.")
    if repeated := [name for name, count in Counter(frame.names).items() if count > 1]:
        raise ValueError(f"X has several columns named {repeated[0]!r}. Rename or drop them.")
    return [_checked(frame.column(position)) for position in range(shape[1])]


def _checked(column: RawColumn) -> RawColumn:
    if column.holds != "labels" or column.is_declared:
        return column
    kinds = dict.fromkeys(map(type, column.values))
    if odd := [
        kind for kind in kinds if not issubclass(kind, str | bytes | Real | np.bool_ | None)
    ]:
        raise ArgumentError(
            f"{column.title} holds a {odd[0].__name__}. Each entry of that argument must be "
            "a string or a real number, or all must be dates or durations."
        )
    return column


def _array_columns(X: Any) -> Iterator[RawColumn]:
    if isinstance(X, list | tuple):
        common = np.asarray(X)
        if common.dtype.kind == "U" or (common.dtype.kind == "f" and is_large(common).any()):
            X = np.array(X, dtype=object)  # or its numbers would become text, or be rounded
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    for position, values in enumerate(array.T):
        if np.ma.isMaskedArray(X) and (hidden := np.ma.getmaskarray(X)[:, position]).any():
            values = np.where(hidden, None, values)  # type: ignore[call-overload]
        if values.dtype.kind in "biuf":
            yield _number_column(position, values.astype(float, copy=False), values.tolist)
        elif values.dtype.kind in "Mm":
            yield RawColumn(position, values)
        else:
            yield _object_column(position, values.tolist())


def _series_column(name: Any, series: nw.Series) -> RawColumn:
    dtype, native = series.dtype, series.to_native()
    if (dtype.is_numeric() and dtype != nw.Decimal) or dtype == nw.Boolean:
        # Arrow refuses a cast that would round, so NumPy converts the widest integers.
        numbers = series if dtype in (nw.Int64, nw.UInt64) else series.cast(nw.Float64)
        column = _number_column(name, np.asarray(numbers.to_numpy(), dtype=float), series.to_list)
        kind = bool if dtype == nw.Boolean else int if dtype.is_integer() else float
        return replace(column, stored_as=kind)
    # narwhals knows a zone by its text alone, which for pandas' may be wrong or no name at all.
    if clock := getattr(getattr(native, "dtype", None), "tz", None):
        return RawColumn(name, native.dt.tz_convert(None).to_numpy(), zone=stored_zone(clock))
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return RawColumn(name, utc.to_numpy(), zone=dtype.time_zone)
    if dtype in _PLAIN_TIMES:
        return RawColumn(name, series.to_numpy())
    items = _items(series)
    if dtype in (nw.Categorical, nw.Enum):
        return RawColumn(name, np.fromiter(items, object, len(items)), is_declared=True)
    return _object_column(name, items)


def _items(series: nw.Series) -> list[Any]:
    entries = zip(series.to_list(), series.is_null().to_list(), strict=True)
    return [None if is_null else item for item, is_null in entries]


def trimmed(label: Any) -> Any:
    """Return text without the spaces round it, which a file's layout may have added."""
    return label.strip() if isinstance(label, str) else label


def is_large(values: FloatArray) -> NDArray[np.bool_]:
    """Tell which floats are too large to stand for one integer only."""
    return np.isfinite(values) & (np.abs(values) >= np.float64(FLOAT_INTEGERS))


def _number_column(name: Any, values: FloatArray, read_items: Callable[[], list[Any]]) -> RawColumn:
    """Keep, beside the floats, any integers that they round, such as 64-bit identifiers."""
    if not len(large := np.flatnonzero(is_large(values))):
        return RawColumn(name, values)
    items, exact = read_items(), values.astype(object)
    rows = [row for row in large if isinstance(items[row], Integral | Decimal)]
    for row in rows:
        exact[row] = int(items[row])
    return RawColumn(name, values, exact=exact if rows else None)


def _object_column(name: Any, items: list[Any]) -> RawColumn:
    """Tell from the items themselves what a column holds."""
    items = [None if _is_missing(item) else item for item in items]
    kinds = {type(item) for item in items} - {type(None)}
    if len(kinds) == 1 and (plain := _PLAIN_FORMS.get(next(iter(kinds)).__name__)):
        return _object_column(name, [item if item is None else plain(item) for item in items])

    def all_are(wanted: Any) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if kinds and all_are(datetime.timedelta | np.timedelta64):
        return RawColumn(name, np.array(items, dtype="m8[us]"))
    if all_are(Real | Decimal | np.bool_):
        column = _number_column(name, np.array(items, dtype=float), items.copy)
        is_whole = all(_is_integer(item) for item in items if item is not None)
        return replace(
            column, stored_as=bool if all_are(bool | np.bool_) else int if is_whole else float
        )
    if all_are(datetime.date | np.datetime64):
        return _date_column(name, items)
    return RawColumn(name, np.fromiter(items, object, len(items)))


def _is_integer(number: Any) -> bool:
    """Tell whether a number's type is whole, as that of a database's keys may be a Decimal."""
    return isinstance(number, Integral) or (isinstance(number, Decimal) and number.same_quantum(1))


def _date_column(name: Any, items: list[Any]) -> RawColumn:
    """Read dates on the clock that they share, or on UTC's if they have several."""
    # By identity, since dateutil's zones have no hash.
    each = (getattr(item, "tzinfo", None) for item in items if item is not None)
    clocks = list({id(clock): clock for clock in each}.values())
    if not any(clocks):
        return RawColumn(name, np.array(items, dtype="M8[us]"))
    if None in clocks:
        raise ValueError(
            f"column {name!r} mixes dates that have a time zone with dates that have none. Give "
            "them all one."
        )
    first, *others = map(stored_zone, filter(None, clocks))
    utc = [item and item.astimezone(datetime.UTC).replace(tzinfo=None) for item in items]
    zone = first if all(other == first for other in others) else "UTC"
    return RawColumn(name, np.array(utc, dtype="M8[us]"), zone=zone)


def _is_missing(item: Any) -> bool:
    try:
        return item is None or bool(item != item)  # NaN and NaT differ from themselves
    except TypeError:  # and pandas' NA cannot say
        return True
    except ValueError:  # an array, which is refused by name later
        return False
