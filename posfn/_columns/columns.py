"""What each column held at `fit`, and how to turn any such table into a matrix of floats."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from posfn._columns.frames import RawColumn, raw_columns, trimmed
from posfn._columns.zones import Zone, on_clock
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part

UNSEEN = -1.0  #: the code of a label that `fit` never saw
_EPOCH = np.datetime64(0, "s")
_UNEVEN_UNITS = ("Y", "M")


@dataclass(frozen=True)
class Column(Part):
    """One column. NaN stands for a missing entry of any kind."""

    name: Any
    kind: Literal["numbers", "labels", "dates", "durations"]
    labels: tuple[Any, ...] = ()  #: a label's code is its position here
    unit: str = "D"  #: times count these, dates from 1970
    zone: Zone | None = None  #: dates are read on this zone's clock
    period: float | None = None
    is_blank: bool = False  #: all its values were missing in `fit`, so later ones count as missing

    def encode(self, raw: RawColumn, warns: Any = slice(None)) -> FloatArray:
        """Return a float for each entry, with a warning of any new label in the rows `warns`."""
        if self.is_blank or raw.is_missing.all():  # missing values have no kind of their own
            return np.full(len(raw.values), np.nan)
        if self.kind == "labels":
            return self._codes(raw, warns)
        return self._numbers(raw) if self.kind == "numbers" else self._times(raw)

    def decode(self, values: FloatArray) -> NDArray[Any]:
        """Return dates as times, to the millisecond, and anything else as it is."""
        if self.kind != "dates":
            return values
        return (values * (self._tick / np.timedelta64(1, "ms"))).astype("M8[ms]")

    @property
    def _tick(self) -> NDArray[Any]:
        return _evened(np.array(1, f"m8[{self.unit}]"))

    def _numbers(self, raw: RawColumn) -> FloatArray:
        values = as_numbers(raw) if raw.holds == "labels" else raw.values
        if values is None or raw.holds in ("dates", "durations"):
            raise self._changed(raw, raw.holds)
        if (infinite := np.isinf(values)).any():
            raise ValueError(
                f"{raw.title} contains infinity, first in row {infinite.argmax()}. Replace it, or "
                "drop those rows."
            )
        return values

    def _times(self, raw: RawColumn) -> FloatArray:
        if raw.holds != self.kind:
            raise self._changed(raw, raw.holds)
        spans = raw.values
        if self.kind == "dates":
            if (self.zone is None) != (raw.zone is None):
                raise self._changed(raw, f"dates with{'' if raw.zone else 'out'} a time zone")
            epoch = np.array(0, f"M8[{self.unit}]") if self.unit in _UNEVEN_UNITS else _EPOCH
            spans = (on_clock(raw.title, spans, self.zone) if self.zone else spans) - epoch
        return _evened(spans) / self._tick

    def _changed(self, raw: RawColumn, now: str) -> ValueError:
        then: str = self.kind
        if self.labels and isinstance(self.labels[0], str):
            then = "text"
        if self.kind == "dates" == raw.holds:
            then += f" in the time zone {self.zone}" if self.zone else " without one"
        return ValueError(
            f"{raw.title} holds {now}, but it held {then} in fit. Convert it, or fit again."
        )

    @cached_property
    def _known(self) -> tuple[dict[Any, float], dict[Any, float]]:
        """The code of each label as it is, and without the spaces round it."""
        exact: dict[Any, float] = {label: code for code, label in enumerate(self.labels)}
        exact[None] = np.nan
        return exact, {trimmed(label): code for label, code in exact.items()}

    def _codes(self, raw: RawColumn, warns: Any) -> FloatArray:
        items, (exact, bare) = labels_of(raw), self._known
        known = {item: exact.get(item, bare.get(trimmed(item), UNSEEN)) for item in set(items)}
        codes = np.array([known[item] for item in items], dtype=float)
        rows = np.arange(len(codes))[warns]
        if unseen := list(dict.fromkeys(items[row] for row in rows[codes[rows] == UNSEEN])):
            if self.labels and len({isinstance(each, str) for each in self.labels}) == 1:
                was_text = isinstance(self.labels[0], str)
                if all(isinstance(item, str) != was_text for item in items if item is not None):
                    raise self._changed(raw, raw.holds if was_text else "text")
            shown = ", ".join(map(repr, unseen[:5])) + (", ..." if len(unseen) > 5 else "")
            warn_caller(
                f"{raw.title} has {len(unseen):,} label(s) that fit never saw: {shown}. "
                "They are given the effect of an average label.",
                UserWarning,
            )
        return codes


def labels_of(raw: RawColumn) -> list[Any]:
    """Return each entry as something hashable, with None where it is missing."""
    if raw.holds == "labels":
        return raw.values.tolist()
    if raw.holds == "numbers":
        values = raw.values if raw.exact is None else raw.exact
    else:
        values = raw.values.astype(f"{raw.values.dtype.kind}8[us]")
    return np.where(raw.is_missing, None, values.astype(object)).tolist()  # type: ignore[call-overload]


def as_numbers(raw: RawColumn) -> FloatArray | None:
    """Return labels that all spell numbers as those numbers. Empty text is a missing value."""
    try:
        return np.where(raw.values == "", None, raw.values).astype(float)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        return None


def _evened(spans: NDArray[Any]) -> NDArray[Any]:
    """Give months and years their mean length, or NumPy would not compare them with days."""
    return spans.astype("m8[s]") if np.datetime_data(spans.dtype)[0] in _UNEVEN_UNITS else spans


@dataclass(frozen=True)
class Columns(Part):
    """The columns of a table, in order."""

    each: tuple[Column, ...]
    takes_missing: bool = True
    fills: tuple[float, ...] | None = None  #: for missing values, if the model takes none

    def encode(self, X: Any) -> FloatArray:
        """Return a row of floats for each row of X."""
        return self.encode_raw(raw_columns(X))

    def encode_raw(self, raw: list[RawColumn], warns: Any = slice(None)) -> FloatArray:
        """Encode columns, with a warning of any new label in the rows `warns`."""
        self._check_names([column.name for column in raw])
        if len(raw) != len(self.each):
            raise ValueError(f"X has {len(raw)} columns, but the function takes {len(self.each)}.")
        matrix = np.empty((len(raw[0].values), len(raw)))
        for position, (column, given) in enumerate(zip(self.each, raw, strict=True)):
            if not self.takes_missing and given.holds == "numbers":  # times as their own numbers
                column = Column(column.name, "numbers")
            matrix[:, position] = values = column.encode(given, warns)
            if (missing := np.isnan(values)).any():
                if not self.takes_missing:
                    raise ValueError(
                        f"{given.title} contains NaN or another missing value, first in row "
                        f"{missing.argmax()}. Fill them in or drop those rows, or use "
                        "kernel='auto' with cone='full', which takes missing values."
                    )
                if self.fills is not None:
                    matrix[missing, position] = self.fills[position]
        return matrix

    def _check_names(self, given: list[Any]) -> None:
        """Raise the error that an estimator's `predict` would, if both tables have names."""
        names = [column.name for column in self.each]
        is_named = all(isinstance(name, str) for name in (*given, *names))
        # Integer names are checked too, unless they may be an array's positions.
        is_moved = set(given) == set(names) and given != list(range(len(given)))
        if given != names and (is_named or is_moved):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit: "
                f"expected {names}, got {given}."
            )
