"""What a model of a table says of itself: its columns, their shapes and importance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from posfn._base import limits
from posfn._base.importance import importances
from posfn._base.typing import FloatArray
from posfn._columns.columns import Column, Columns
from posfn._heads.folds import even_rows
from posfn._heads.shapes.spec import Shapes
from posfn._heads.task import Sample
from posfn._solvers.certificate import Certificate
from posfn._stored import Part

_PREDICTIONS, _SHUFFLED_ROWS = 2_400, (8, 1_024)  # for all the columns, and for each
_KINDS = {"numbers": "numeric", "labels": "categorical", "dates": "date", "durations": "duration"}


class Summary(str):
    """Text that a console or a notebook shows as it would print."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False)
class Outline(Part):
    """What a summary needs of the fit."""

    shares: FloatArray | None  #: of the importance, whose cost is the square of the columns
    shapes: Shapes | None = None
    span: tuple[float, float] = (0.0, 0.0)  #: of the curved column
    ceiling: float = np.inf

    @classmethod
    def of(
        cls,
        sample: Sample,
        predict: Callable[[FloatArray], FloatArray],
        shapes: Shapes | None,
        ceiling: float | None,
    ) -> "Outline":
        assert sample.y is not None
        X, span = sample.X[sample.rows], (0.0, 0.0)
        if shapes is not None and shapes.curved is not None:
            x = X[:, shapes.curved]
            span = (float(np.fmin.reduce(x)), float(np.fmax.reduce(x)))
        count = int(np.clip(min(2 * len(X), _PREDICTIONS // X.shape[1]), *_SHUFFLED_ROWS))
        shares = None
        if X.shape[1] <= limits.TABLE_COLUMNS:
            shares = importances(predict, X[even_rows(X, sample.y[sample.rows], count)], count)
        return cls(shares, shapes, span, np.inf if ceiling is None else float(ceiling))

    def shape_of(self, position: int, column: Column) -> str:
        if (shapes := self.shapes) is None:
            return "free"
        trend = shapes.trends.get(position, 0)
        words = [("rising", "falling")[trend < 0]] if trend else []
        if position == shapes.curved and shapes.curvature > 0:
            words.append("convex")
        elif position == shapes.curved:
            low, high = (_as_text(column, end) for end in self.span)
            where = {0: f"from {low} to {high}", 1: f"from {low} up", -1: f"up to {high}"}
            words.append(f"concave {where[trend]}")
        return ", ".join(words) or "free"


def summarise(
    heading: list[str],
    columns: Columns,
    outline: Outline,
    certificate: Certificate,
) -> Summary:
    """Return the heading, a row for each column with the most important first, and the proof."""
    if (shares := outline.shares) is None:
        raise ValueError(f"summary lists at most {limits.TABLE_COLUMNS:,} columns.")
    table = [("column", "kind", "shape", "importance")]
    for position in np.argsort(-shares.round(6), kind="stable").tolist():
        column = columns.each[position]
        name = column.name if isinstance(column.name, str) else f"x{column.name}"
        shape = outline.shape_of(position, column)
        table.append((name, _kind(column), shape, f"{shares[position]:.1%}"))
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = [
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in table
    ]
    proof = (
        f"Certificate: {'converged' if certificate.converged else 'NOT converged'}, with a "
        f"relative gap of {certificate.gap:.2g} ({certificate.kind.replace('_', ' ')}) after "
        f"{certificate.n_iter} iterations of {certificate.solver}. Objective "
        f"{certificate.objective:.6g}."
    )
    return Summary("\n".join([*heading, "", *lines, "", proof]))


def _kind(column: Column) -> str:
    if column.kind == "labels":
        return f"categorical, {len(column.labels):,} labels"
    return f"periodic, period {column.period:g}" if column.period else _KINDS[column.kind]


def _as_text(column: Column, value: float) -> str:
    if column.kind == "dates":
        return str(np.datetime_as_string(column.decode(np.array([value])), unit="auto")[0])
    return f"{value:g}"
