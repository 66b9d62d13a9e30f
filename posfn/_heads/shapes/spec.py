"""Read the arguments that ask for a shape, and refuse what cannot be guaranteed."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from posfn._base.validation import ArgumentError, check_number
from posfn._columns.columns import Columns
from posfn._columns.schema import column_position
from posfn._heads.task import Settings
from posfn._stored import Part

_ROUNDING = 1e-13  # of the bounds: the ceiling is this much lower, so that no sum passes it


@dataclass(frozen=True)
class Shapes(Part):
    """What must hold at every input."""

    trends: dict[int, int]  #: the sign of each monotone column, by position
    curved: int | None  #: the column that has a curvature
    curvature: int
    ceiling: float | None  #: of the function less its floor


def asks_for_shape(monotonic_cst: Any, curvature_cst: Any, upper_bound: Any) -> bool:
    """Tell whether any of these may constrain the fit, before the columns are known."""

    def has_sign(signs: Any) -> bool:
        if isinstance(signs, str) or not np.iterable(signs):
            return signs is not None
        values = signs.values() if isinstance(signs, Mapping) else signs
        return any(not isinstance(value, Real) or value != 0 for value in values)

    return upper_bound is not None or has_sign(monotonic_cst) or has_sign(curvature_cst)


def read_shapes(
    columns: Columns, monotonic_cst: Any, curvature_cst: Any, lower: float, upper: Any
) -> Shapes | None:
    """Return the shapes, or None if there is none to keep."""
    trends = _signs("monotonic_cst", monotonic_cst, columns)
    curvatures = _signs("curvature_cst", curvature_cst, columns)
    check_number("upper_bound", upper, also=(None,))
    # In single precision, the ceiling would round by far more than its margin.
    ceiling = None if upper is None else _ceiling(lower, float(upper))
    if len(curvatures) > 1:
        names = [columns.each[position].name for position in curvatures]
        raise ValueError(f"curvature_cst can make only one column convex or concave; got {names}.")
    if curvatures and upper is not None:
        raise ValueError(
            "curvature_cst cannot be combined with upper_bound or loss='binomial': beyond the "
            "data, a convex or concave fit goes on in a straight line, which could cross the "
            "ceiling. Drop one of them."
        )
    if not (trends or curvatures or upper is not None):
        return None
    curved, curvature = next(iter(curvatures.items()), (None, 0))
    return Shapes(trends, curved, curvature, ceiling)


def _ceiling(lower: float, upper: float) -> float:
    ceiling = upper - lower - _ROUNDING * max(abs(upper), abs(lower))
    if ceiling <= 0:
        raise ValueError(f"upper_bound must be above lower_bound, {lower:g}; got {upper:g}.")
    return ceiling


def check_shaped_settings(settings: Settings, conflicts: dict[str, bool]) -> None:
    """Refuse the arguments that only a free matrix Q gives a meaning, and any in `conflicts`."""
    conflicts = conflicts | {
        f"cone={settings.cone!r}": settings.cone != "full",
        f"penalty={settings.penalty!r}": settings.penalty != "auto",
        "solver='factored'": settings.solver == "factored",
    }
    for name, is_set in conflicts.items():
        if is_set:
            raise ValueError(
                f"{name} cannot be combined with monotonic_cst, curvature_cst, upper_bound or "
                "loss='binomial'. Leave it at its default."
            )


def _signs(argument: str, given: Any, columns: Columns) -> dict[int, int]:
    if given is None:
        return {}
    if hasattr(given, "items"):  # a dict, or a series that is indexed by the columns' names
        pairs = [(column_position(argument, key, columns.each), s) for key, s in given.items()]
        if len(dict(pairs)) < len(pairs):
            raise ValueError(f"{argument} names a column twice, by name and by position. Keep one.")
    elif isinstance(given, str) or not np.iterable(given):
        raise ArgumentError(
            f"{argument} must be a dict of columns, or a list with an entry for each; got "
            f"{given!r}."
        )
    elif len(pairs := list(enumerate(given))) != len(columns.each):
        raise ValueError(
            f"{argument} has {len(pairs)} entries, but X has {len(columns.each)} column(s). "
            "Give one for each column, with 0 for no constraint, or use a dict."
        )
    for position, sign in pairs:
        column = columns.each[position]
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ArgumentError(
                f"{argument} must be -1, 0 or 1 for each column; got {sign!r} for column "
                f"{column.name!r}."
            )
        if sign and (column.kind == "labels" or column.period):
            kind = "periodic" if column.period else "categorical"
            way_out = "" if column.period else " Or, if its labels can be ranked, pass their ranks."
            raise ValueError(
                f"{argument} gives a shape to column {column.name!r}, which is {kind}, so its "
                f"values have no order. Leave it out of {argument}.{way_out}"
            )
    return {position: int(sign) for position, sign in sorted(pairs) if sign}
