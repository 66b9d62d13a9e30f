"""What a model of a table says of itself: its columns, their shapes and importance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from posfn._base.typing import FloatArray
from posfn._columns.columns import Column, Columns
from posfn._heads.folds import even_rows
from posfn._heads.shapes.spec import Shapes
from posfn._heads.task import Sample
from posfn._solvers.certificate import Certificate
from posfn._stored import Part

_ROWS, _SHUFFLED_ROWS = 256, 1_024
_KINDS = {"numbers": "numeric", "labels": "categorical", "dates": "date", "durations": "duration"}


class Summary(str):
    """Text that a console or a notebook shows as it would print."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False)
class Outline(Part):
    """What a summary needs of the fit."""

    rows: FloatArray  #: a few encoded rows, on which importance is measured
    shapes: Shapes | None = None
    span: tuple[float, float] = (0.0, 0.0)  #: of the curved column

    @classmethod
    def of(cls, sample: Sample, shapes: Shapes | None, n_components: int | str | None) -> "Outline":
        assert sample.y is not None
        X, span = sample.X[sample.rows], (0.0, 0.0)
        if shapes is not None and shapes.curved is not None:
            x = X[:, shapes.curved]
            span = (float(np.fmin.reduce(x)), float(np.fmax.reduce(x)))
        # Few landmarks ask for a small model.
        most = _ROWS if isinstance(n_components, str | None) else n_components
        count = int(np.clip(most, 8, _ROWS))
        return cls(X[even_rows(X, sample.y[sample.rows], count)], shapes, span)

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


def importances(predict: Callable[[FloatArray], FloatArray], rows: FloatArray) -> FloatArray:
    """Return each column's share of the mean squared change when it is shuffled alone."""
    rng, changes = np.random.default_rng(0), np.zeros(rows.shape[1])
    count = -(-_SHUFFLED_ROWS // len(rows))
    donors = np.concatenate([rng.permutation(len(rows)) for _ in range(count)])
    repeated = np.tile(rows, (count, 1))
    before = predict(repeated)
    unit = np.abs(before).max() or 1.0
    for position in range(rows.shape[1]):
        shuffled = repeated.copy()
        shuffled[:, position] = rows[donors, position]
        changes[position] = np.mean(((predict(shuffled) - before) / unit) ** 2)
    return changes / changes.sum() if changes.sum() > 1e-24 else 0 * changes


def summarise(
    heading: list[str],
    columns: Columns,
    outline: Outline,
    shares: FloatArray,
    certificate: Certificate,
) -> Summary:
    """Return the heading, a row for each column with the most important first, and the proof."""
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
