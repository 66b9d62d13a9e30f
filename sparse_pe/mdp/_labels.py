"""A log's own names for its coordinates, states and actions, and the numbers behind them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import IntArray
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


def number_labels(name: str, values: Any, known: NDArray[Any]) -> IntArray:
    """Return the position of each value among the `known` labels."""
    array = np.asarray(values, dtype=object)
    positions = {label: position for position, label in enumerate(known.tolist())}
    try:
        numbers = [positions[value] for value in array.ravel().tolist()]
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


def column_names(table: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names if they are all text, as scikit-learn does."""
    names = tuple(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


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
