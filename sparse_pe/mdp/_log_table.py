"""The columns of a log, by the part that each plays: as numbers, or as codes for labels."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError
from posfn._columns.frames import Frame, RawColumn
from sparse_pe.mdp._labels import label_array, listed

Mask = NDArray[np.bool_]


class LogTable:
    """Some rows of a frame. A `role` is the argument that names a column."""

    def __init__(self, frame: Any) -> None:
        if (read := Frame.of("frame", frame, with_index=True)) is None:
            raise ArgumentError(
                f"frame must be a pandas, polars or pyarrow table; got {type(frame).__name__}."
            )
        if not len(read):
            raise ValueError("frame must not be empty.")
        self._frame, self._rows = read, np.arange(len(read))

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: IntArray) -> Self:
        table = copy(self)
        table._rows = self._rows[rows]
        return table

    def _position(self, role: str, name: Any) -> int:
        if (names := self._frame.names).count(name) != 1:
            raise ValueError(
                f"{role} must name one column of frame ({listed(names)}); got {name!r}."
            )
        return names.index(name)

    def column(self, role: str, name: Any, needed: Mask | bool = True) -> RawColumn:
        """Return a column that has a value on every `needed` row."""
        read = self._frame.column if role == "time" else self._frame.labels
        column = read(self._position(role, name)).take(self._rows)
        if len(missing := self._rows[column.is_missing & needed]):
            index = self._frame.index
            raise ValueError(
                f"Column {name!r} is missing on {len(missing):,} row(s) that need it, such as the "
                f"one at index {(missing if index is None else index[missing]).tolist()[0]!r}."
            )
        return column

    def numbers(self, role: str, name: Any, needed: Mask | bool = True) -> FloatArray:
        column = self.column(role, name, needed)
        if column.holds != "numbers":
            raise ArgumentError(f"Column {name!r} must hold numbers; it holds {column.holds}.")
        if np.isinf(column.values).any():
            raise ValueError(f"Column {name!r} must be finite, but it contains infinity.")
        return column.values

    def is_ordered(self, role: str, name: Any) -> bool:
        return self._frame.is_ordered(self._position(role, name))

    def coded(
        self, role: str, column: RawColumn, among: Mask | bool = True
    ) -> tuple[IntArray, NDArray[Any]]:
        """Return each row's position among the sorted labels of some rows, or -1; and those."""
        values = column.values if column.exact is None else column.exact
        among = among & ~column.is_missing
        if values.dtype != object:
            labels = np.unique(values[among])
            codes = np.where(np.isin(values, labels), np.searchsorted(labels, values), -1)
            return codes, labels.astype(bool) if column.stored_as is bool else label_array(labels)
        try:
            used = set(values[among])
            declared = self._frame.categories(self._position(role, column.name))
            order = declared or sorted(used, key=lambda label: (isinstance(label, str), label))
            known = {label: code for code, label in enumerate(e for e in order if e in used)}
            codes = np.array([known.get(value, -1) for value in values.tolist()], dtype=np.intp)
        except TypeError as error:
            raise ArgumentError(f"Column {column.name!r} must hold labels: {error}.") from error
        return codes, label_array(np.fromiter(known, object, len(known)))
