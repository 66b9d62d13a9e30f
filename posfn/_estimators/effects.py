"""Each column's effect beside a typical row, with its standard error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.columns import Column, Columns
from posfn._function import SoSFunction
from posfn._stored import Part

_ALL_VALUES, _QUANTILES = 50, 21  # a column with more values is shown at its quantiles


def typical_row(columns: tuple[Column, ...], X: FloatArray) -> FloatArray:
    """Return each column's commonest label, or its median."""
    row = np.full(len(columns), np.nan)
    for position, (column, x) in enumerate(zip(columns, X.T, strict=True)):
        if len(x := x[x >= 0 if column.kind == "labels" else ~np.isnan(x)]):
            distinct, counts = np.unique(x, return_counts=True)
            row[position] = distinct[counts.argmax()] if column.kind == "labels" else np.median(x)
    return row


@dataclass(frozen=True, eq=False)
class Tariff(Part):
    """The values at which effects are listed, and the scale on which they are measured."""

    link: str
    typical: FloatArray
    values: tuple[FloatArray, ...]  #: of each column, ending in NaN if it had gaps

    @classmethod
    def of(cls, link: str, columns: Columns, X: FloatArray) -> Self:
        values, typical = [], typical_row(columns.each, X)
        for position, (column, x) in enumerate(zip(columns.each, X.T, strict=True)):
            distinct = np.unique(present := x[~np.isnan(x)])
            if column.kind != "labels" and len(distinct) > _ALL_VALUES:
                distinct = np.unique(np.quantile(present, np.linspace(0, 1, _QUANTILES)))
            elif len(distinct):  # so that the base is among the values listed
                typical[position] = distinct[distinct <= typical[position]][-1]
            values.append(np.append(distinct, [np.nan] * (len(present) < len(x))))
        return cls(link, typical, tuple(values))

    def along(
        self,
        function: SoSFunction,
        loadings: Callable[[FloatArray, FloatArray], FloatArray],
        position: int,
        values: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the effects of one column's values, and their standard errors."""
        points = np.tile(self.typical, (len(values) + 1, 1))
        points[1:, position] = values
        fitted = np.maximum(function._at(points) - function.offset, 1e-300)
        moves = loadings(points, fitted)
        if self.link == "log":
            moves, factors = moves / fitted[:, None], fitted[1:] / fitted[0]
            return factors, factors * np.sqrt(squared_norms(moves[1:] - moves[0]))
        if self.link == "sqrt":
            moves = moves / (2 * (fitted := np.sqrt(fitted)))[:, None]
        return fitted[1:] - fitted[0], np.sqrt(squared_norms(moves[1:] - moves[0]))

    def table(
        self,
        function: SoSFunction,
        loadings: Callable[[FloatArray, FloatArray], FloatArray],
        columns: Columns,
    ) -> dict[str, list[Any]]:
        base = np.maximum(function._at(row := self.typical[None]) - function.offset, 1e-300)
        std = np.sqrt(squared_norms(loadings(row, base)))
        if self.link == "sqrt":
            base, std = np.sqrt(base), std / (2 * np.sqrt(base))
        table: dict[str, list[Any]] = {
            "column": ["(base)"],
            "value": [None],
            "effect": base.tolist(),
            "std": std.tolist(),
        }
        for position, (column, values) in enumerate(zip(columns.each, self.values, strict=True)):
            effects, errors = self.along(function, loadings, position, values)
            table["column"] += [column.name] * len(values)
            table["value"] += [None if np.isnan(v) else _decoded(column, v) for v in values]
            table["effect"] += effects.tolist()
            table["std"] += errors.tolist()
        return table


def _decoded(column: Column, value: float) -> Any:
    if column.kind == "labels":
        return column.labels[int(value)]
    return column.decode(np.array(value)).item()
