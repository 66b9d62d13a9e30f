"""A unit for every row and column of a cone program, which changes as the data's units do.

A row that zero does not satisfy shows how large the model must be. From the model, sizes spread
through the rows to the other unknowns. Loose bounds and tiny entries then mislead neither.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.interior.cone_program import Cones

_DEPTH = 30  # rounds of spreading; a longer chain of rows says little about a size
_FORCED = 0.8  # the quantile of the sizes that rows demand: above their zeros, below their outliers


@dataclass(frozen=True)
class Units:
    """x = columns * x', and the new rows are those of A, through each of `steps` in turn."""

    columns: FloatArray
    rows: FloatArray
    steps: list[sparse.csr_array]
    models: FloatArray  #: the unit of each group of columns that is a model

    def forward(self, rows: FloatArray) -> FloatArray:
        for step in self.steps:
            rows = step @ rows
        return rows

    def backward(self, y: FloatArray) -> FloatArray:
        """Return the multipliers of the old rows."""
        for step in reversed(self.steps):
            y = step.T @ y
        return y


def find_units(
    A: sparse.csr_array,
    b: FloatArray,
    cones: Cones,
    models: list[IntArray],
    known: FloatArray | None,
) -> Units:
    """Find the units. The columns of each of the `models` share one, which may be `known`."""
    groups = np.arange(A.shape[1]) + len(models)
    for index, columns in enumerate(models):
        groups[columns] = index
    heads, signs = _rotated_cones(A, b, cones)
    is_plain = np.ones(len(b))
    is_plain[np.r_[heads, heads + 1]] = 0
    graph = _Graph(A * is_plain[:, None], b * is_plain, cones, groups)
    sizes = np.zeros(A.shape[1] + len(models))
    sizes[: len(models)] = (
        graph.spread(sizes, _FORCED)[0][: len(models)] if known is None else known
    )
    steps = []
    if len(heads):
        # CVXPY writes x² <= t as (1 + t)² >= (1 - t)² + 4x². Give that 1 the size of x.
        tails = graph.spread(sizes, 0)[1][cones.of_rows[heads]]
        boost, half = tails / (b[heads] + signs * b[heads + 1]), np.full(len(heads), 0.5)
        steps.append(_on_pairs(len(b), heads, [2 * half, signs, 2 * half, -signs]))
        steps.append(_on_pairs(len(b), heads, [boost / 2, half / boost, boost / 2, -half / boost]))
        graph = _Graph(steps[1] @ (steps[0] @ A), steps[1] @ (steps[0] @ b), cones, groups)
    sizes, rows = graph.spread(sizes, 0)
    rows = rows[cones.of_rows]
    if cones.n_exponential:
        # y exp(x / y) <= z holds still if z is divided by k and x is lowered by y log k.
        x = len(b) - sum(cones.power) - 3 * np.arange(1, cones.n_exponential + 1)
        one, shift = np.ones(len(x)), np.log(rows[x] / rows[x + 2])
        steps.append(_on_pairs(len(b), x, [one, shift, 0 * one, one]))
    steps.append(sparse.diags_array(1 / rows, format="csr"))
    return Units(sizes[groups], rows, steps, sizes[: len(models)])


def _rotated_cones(A: sparse.csr_array, b: FloatArray, cones: Cones) -> tuple[IntArray, FloatArray]:
    """Return the cones' first rows i where row i + sign * row (i + 1) is a positive constant."""
    sizes = np.array(cones.second_order, dtype=np.intp)
    heads = (cones.n_zero + cones.n_positive + np.cumsum(sizes) - sizes)[sizes > 2]
    if not len(heads):
        return heads, np.zeros(0)
    signs = -np.sign((A[heads] * A[heads + 1]).sum(axis=1))
    is_constant = abs(A[heads] + A[heads + 1] * signs[:, None]).sum(axis=1) == 0
    is_rotated = is_constant & (signs != 0) & (b[heads] + signs * b[heads + 1] > 0)
    return heads[is_rotated], signs[is_rotated]


def _on_pairs(size: int, heads: IntArray, entries: list[FloatArray]) -> sparse.csr_array:
    """Return the identity, but for a 2 by 2 block at each head."""
    rest = np.setdiff1d(np.arange(size), np.r_[heads, heads + 1])
    places = (
        np.r_[heads, heads, heads + 1, heads + 1, rest],
        np.r_[heads, heads + 1, heads, heads + 1, rest],
    )
    return sparse.csr_array((np.concatenate([*entries, np.ones(len(rest))]), places))


def _largest(keys: IntArray, values: FloatArray, size: int) -> FloatArray:
    largest = np.zeros(size)
    np.maximum.at(largest, keys, values)
    return largest


class _Graph:
    """The largest entry of A that joins each cone to each group of columns."""

    def __init__(self, A: sparse.csr_array, b: FloatArray, cones: Cones, groups: IntArray) -> None:
        entries, of_rows, width = A.tocoo(), cones.of_rows, groups.max() + 1
        entries.eliminate_zeros()
        keys, which = np.unique(
            of_rows[entries.row] * width + groups[entries.col], return_inverse=True
        )
        self._cones, self._groups = np.divmod(keys, width)
        self._entries = _largest(which, np.abs(entries.data), len(keys))
        self._constants = _largest(of_rows, np.abs(b), of_rows.max(initial=-1) + 1)
        self._demands = _largest(of_rows, cones.shortfall(b), len(self._constants))

    def spread(self, sizes: FloatArray, quantile: float) -> tuple[FloatArray, FloatArray]:
        """Fill in the sizes that are zero, and return them with the cones'."""
        sizes, cones, groups = sizes.copy(), self._cones, self._groups

        def of_cones() -> FloatArray:
            reach = _largest(cones, self._entries * sizes[groups], len(self._constants))
            return np.where(reach > 0, np.maximum(reach, self._constants), 0)

        for _ in range(_DEPTH):
            sources = (of_cones(), self._demands, self._constants)
            rows = next((r for r in sources if np.any(r[cones[sizes[groups] == 0]])), None)
            if rows is None:
                break
            is_new = (sizes[groups] == 0) & (rows[cones] > 0)
            with np.errstate(over="ignore"):
                ratios = np.minimum(rows[cones[is_new]] / self._entries[is_new], 1e150)
            order = np.lexsort((ratios, groups[is_new]))
            new, first, count = np.unique(
                groups[is_new][order], return_index=True, return_counts=True
            )
            sizes[new] = ratios[order][first + np.round(quantile * (count - 1)).astype(int)]
        sizes[sizes == 0] = 1.0
        rows = np.maximum(of_cones(), self._constants)
        return sizes, np.where(rows > 0, rows, 1.0)
