"""A log's own names for its coordinates, states and actions, and the numbers behind them."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import IntArray
from posfn._columns.frames import FLOAT_INTEGERS, Frame, as_table, column_names
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class Labels(Part):
    """Each field is None where the log has only positions or numbers."""

    columns: tuple[str, ...] | None = None
    states: NDArray[Any] | None = None
    actions: NDArray[Any] | None = None
    n_added: int = 0  #: how many of `actions`, at the end, a target policy added to the log's

    def name_states(self, states: NDArray[Any]) -> NDArray[Any]:
        return states if self.states is None else self.states[states]

    def name_actions(self, actions: IntArray) -> NDArray[Any]:
        return actions if self.actions is None else self.actions[actions]

    def actions_are_below(self, n_actions: int) -> bool:
        """Whether the actions' labels are themselves numbers of so many actions."""
        labels = [] if self.actions is None else self.actions.tolist()
        return bool(labels) and all(isinstance(a, int) and 0 <= a < n_actions for a in labels)


NO_LABELS = Labels()


def label_array(labels: NDArray[Any]) -> NDArray[Any]:
    """Return distinct labels in the plainest type that holds them all."""
    if labels.dtype == object and all(isinstance(label, Real | np.bool_) for label in labels):
        labels = np.array([int(e) if isinstance(e, float) and e % 1 == 0 else e for e in labels])
    # A gap on an episode's last row turns a column of integers into floats.
    if labels.dtype.kind == "f" and np.all(abs(labels) < FLOAT_INTEGERS) and not np.any(labels % 1):
        return labels.astype(np.int64)
    return labels


def to_microseconds(name: Any, labels: NDArray[Any]) -> NDArray[Any]:
    """Give times the unit of Python's own. In a finer one, `tolist` makes integers of them."""
    if labels.dtype.kind not in "Mm":
        return labels
    rounded = labels.astype(f"{labels.dtype.kind}8[us]")
    if len(np.unique(rounded)) < len(labels):
        raise ValueError(
            f"Column {name!r} holds labels that differ by less than a microsecond. Round them, or "
            "convert them to integers."
        )
    return rounded


def label_list(labels: NDArray[Any]) -> Any:
    """Return Python's own objects, with times as times whatever their unit."""
    kind = labels.dtype.kind
    return (labels.astype(f"{kind}8[us]") if kind in "Mm" else labels).tolist()


def label_key(label: Any) -> Any:
    """Return one hashable form for all the ways to write a time or a number."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        return label.astype(f"{label.dtype.kind}8[us]").item()
    if isinstance(label, datetime.datetime):  # pandas' may have nanoseconds
        return datetime.datetime.combine(label.date(), label.timetz())
    if isinstance(label, datetime.date):
        return datetime.datetime.combine(label, datetime.time())
    if isinstance(label, datetime.timedelta):
        return datetime.timedelta(label.days, label.seconds, label.microseconds)
    return float(label) if isinstance(label, Decimal) and label % 1 else label


def _entries(name: str, values: Any) -> NDArray[Any]:
    """Return an array of labels. NumPy alone would make times integers, or drop their zone."""
    if isinstance(values, np.ndarray):
        return values
    table = values if isinstance(values, list | tuple) else as_table(name, values)
    if (frame := Frame.of(name, table)) is None:
        return np.asarray(values, dtype=object)
    columns = [frame.labels(position) for position in range(len(frame.names))]
    entries = np.column_stack(
        [each.values if each.exact is None else each.exact for each in columns]
    )
    return entries if table is values else entries[:, 0]


def number_labels(name: str, values: Any, known: NDArray[Any]) -> IntArray:
    """Return the position of each value among the `known` labels."""
    array = _entries(name, values)
    positions = {label_key(label): position for position, label in enumerate(known)}
    try:
        items = label_list(array.ravel())
        # Most are found as they are, which is several times as quick.
        numbers = [positions[each if each in positions else label_key(each)] for each in items]
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{name} must hold labels of the log ({listed(known.tolist())}); got {error}."
        ) from error
    return np.array(numbers, dtype=np.intp).reshape(array.shape)


def first_seen_numbers(labels: NDArray[Any]) -> IntArray:
    """Return a number for labels of any kinds, sortable or not, by first appearance."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()], dtype=np.intp)


def listed(items: Sequence[Any], form: str = "{!r}", most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(form.format, items[:most])) + more


def text_names(table: Any, name: str = "states") -> tuple[str, ...] | None:
    """Return a data frame's column names if they are all text, as scikit-learn does."""
    names = tuple(column_names(name, table))
    return names if names and all(isinstance(each, str) for each in names) else None


def check_column_order(name: str, given: Sequence[str] | None, known: Sequence[str] | None) -> None:
    """Refuse a known coordinate in another's place. "next_x" counts as the coordinate "x"."""
    if given is None or known is None:
        return
    stems = [_stem(column) for column in known]
    for column, stem, expected in zip(given, stems, known, strict=False):
        misplaced = column in known or (_stem(column) != stem and _stem(column) in stems)
        if column != expected and misplaced:
            raise ValueError(
                f"The feature names of {name} should match those that were passed during fit, or "
                "as states. Feature names must be in the same order as they were in fit: "
                f"{list(known)}; got {list(given)}."
            )


def warn_of_other_columns(given: Sequence[str] | None, known: Sequence[str] | None) -> None:
    if (
        given
        and known
        and len(given) == len(known)
        and [*map(_stem, given)] != [*map(_stem, known)]
    ):
        warn_caller(
            f"states has the columns {list(given)}, which are read as the fit's {list(known)}.",
            UserWarning,
        )


def _stem(column: str) -> str:
    return re.sub(r"^next[_. ]?|[_. ]?next$|'$", "", column.lower())
