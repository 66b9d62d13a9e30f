"""Split a frame or an array into plain columns of numbers, times or labels."""

import datetime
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
from posfn._base.validation import ArgumentError

FLOAT_INTEGERS = 2**53  #: from here on, neighbouring integers round to the same float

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
    zone: str | None = None  #: of times, which are then in UTC
    #: The numbers again, with large integers unrounded, if there are any. They may be labels.
    exact: NDArray[Any] | None = None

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
        return np.equal(self.values, None) if self.holds == "labels" else np.isnan(self.values)  # type: ignore[call-overload]


def raw_columns(X: Any) -> list[RawColumn]:
    """Return the columns of X, which is left as it is."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return list(_array_columns(X))
    if 0 in frame.shape:
        raise ValueError(f"X needs at least one row and one column; got shape {frame.shape}.")
    return [_series_column(frame.get_column(name)) for name in frame.columns]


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


def _series_column(series: nw.Series) -> RawColumn:
    name, dtype = series.name, series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        # Arrow refuses a cast that would round, so NumPy converts the widest integers.
        numbers = series if dtype in (nw.Int64, nw.UInt64) else series.cast(nw.Float64)
        return _number_column(name, np.asarray(numbers.to_numpy(), dtype=float), series.to_list)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return RawColumn(name, utc.to_numpy(), zone=dtype.time_zone)
    if dtype in (nw.Datetime, nw.Duration):
        return RawColumn(name, series.to_numpy())
    entries = zip(series.to_list(), series.is_null().to_list(), strict=True)
    items = [None if is_null else item for item, is_null in entries]
    if dtype in (nw.Categorical, nw.Enum):
        return RawColumn(name, np.fromiter(items, object, len(items)), is_declared=True)
    return _object_column(name, items)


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
        return _number_column(name, np.array(items, dtype=float), items.copy)
    if all_are(datetime.date | np.datetime64):
        zones = {str(item.tzinfo) for item in items if getattr(item, "tzinfo", None)}
        if zones:
            items = [item and item.astimezone(datetime.UTC).replace(tzinfo=None) for item in items]
        return RawColumn(name, np.array(items, dtype="M8[us]"), zone="UTC" if zones else None)
    if odd := [kind for kind in kinds if not issubclass(kind, str | bytes | Real | np.bool_)]:
        raise ArgumentError(
            f"column {name!r} of X holds a {odd[0].__name__}. Each entry of that argument must be "
            "a string or a real number, or all must be dates or durations."
        )
    return RawColumn(name, np.fromiter(items, object, len(items)))


def _is_missing(item: Any) -> bool:
    try:
        return item is None or bool(item != item)  # NaN and NaT differ from themselves
    except TypeError:  # and pandas' NA cannot say
        return True
    except ValueError:  # an array, which is refused by name later
        return False
