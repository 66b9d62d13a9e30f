"""What a shape adds to the latent model, and the index that a shaped head reads from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray
from posfn._columns.aspects import find_aspects
from posfn._columns.columns import Columns
from posfn._columns.coordinates import evaluate
from posfn._columns.warp import fit_warp
from posfn._latent.design import Design
from posfn._latent.draws import Draw
from posfn._latent.growth import Growth
from posfn._latent.likelihood import Link
from posfn._latent.rows import Rows
from posfn._latent.sizes import sample_rows
from posfn._latent.steps import Products, Warped
from posfn._latent.terms import Basis, owners_of
from posfn._latent.variance import FitVariance
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class Frozen(Part):
    """Holds the shaped columns at one value each, so that a kernel cannot move with them."""

    positions: list[int]
    values: FloatArray

    def __call__(self, X: FloatArray) -> FloatArray:
        frozen = X.copy()
        frozen[:, self.positions] = np.where(np.isnan(X[:, self.positions]), np.nan, self.values)
        return frozen


class Monotone:
    """The features that read shaped columns: the curved one's, and then the monotone steps.

    The curved column has an axis of its own in the head. Here its effect is fitted, to be left out.
    """

    def __init__(
        self, columns: Columns, rows: Rows, trends: dict[int, int], curved: int | None
    ) -> None:
        X, positions = rows.X, sorted({*trends, *([] if curved is None else [curved])})
        present = {j: X[~np.isnan(X[:, j]), j] for j in positions}
        medians = {j: float(np.median(x)) if len(x) else 0.0 for j, x in present.items()}
        self.frozen = Frozen(positions, np.array(list(medians.values())))
        self.free_rows = replace(rows, X=self.frozen(X))
        shaped = [
            Warped(j, np.array([[sign]]), fit_warp(present[j]))
            for j, sign in trends.items()
            if j != curved and len(np.unique(present[j])) > 1
        ]
        free = find_aspects(columns, self.free_rows.X, rows.y) if shaped else []
        self.growth = Growth.start(
            shaped, [aspect.inputs for aspect in free], X[: sample_rows(len(X))]
        )
        alone = np.zeros_like(X)
        if curved is not None:
            alone[:, curved] = np.nan_to_num(X[:, curved], nan=medians[curved])
        trend = find_aspects(columns, alone, rows.y)[:1]
        blocks = tuple(block for aspect in trend for block in aspect.blocks)
        self.curved = Design.of(evaluate(blocks, alone), owners_of(blocks), 0.1)


@dataclass(frozen=True, eq=False)
class Index(Part):
    """The root of the latent mean: the link of h(free columns) + a sum of monotone products."""

    frozen: Frozen
    free: Any  #: features, with their `derivatives`
    free_weights: FloatArray
    products: Products
    weights: FloatArray  #: none is negative
    basis: Callable[[FloatArray], FloatArray]  #: the features of h that `fit_variance` is about
    fit_variance: FitVariance
    link: Link

    def _root(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        values = self.free(self.frozen(X)) @ self.free_weights
        for rows in row_blocks(len(X), len(self.products.steps)):
            values[rows] += self.products(X[rows]) @ self.weights
        return self.link.root(values)

    def __call__(self, X: FloatArray) -> FloatArray:
        return self._root(X)[0]

    def gradient(self, X: FloatArray) -> FloatArray:
        gradient = self.free.derivatives(self.frozen(X)) @ self.free_weights
        gradient[:, self.frozen.positions] = 0.0
        return (gradient + self.products.gradient(X, self.weights)) * self._root(X)[1][:, None]

    def _features(self, X: FloatArray) -> FloatArray:
        return np.hstack([self.basis(self.frozen(X)), self.products(X)])

    def loadings(self, X: FloatArray) -> FloatArray:
        """Return the index's slopes in independent errors of unit variance."""
        return self._root(X)[1][:, None] * self.fit_variance.loadings(
            self._features(X), self.frozen(X)
        )

    def variance(self, X: FloatArray) -> FloatArray:
        return self._root(X)[1] ** 2 * self.fit_variance(self._features(X), self.frozen(X))


@dataclass(frozen=True, eq=False)
class Indices(Part):
    """The average of the draws' indices. Their spread is part of its variance."""

    each: tuple[Index, ...]

    def __call__(self, X: FloatArray) -> FloatArray:
        return np.mean([index(X) for index in self.each], axis=0)

    def gradient(self, X: FloatArray) -> FloatArray:
        return np.mean([index.gradient(X) for index in self.each], axis=0)

    def loadings(self, X: FloatArray) -> FloatArray:
        values = np.column_stack([index(X) for index in self.each])
        parts = [values - values.mean(axis=1)[:, None], *(index.loadings(X) for index in self.each)]
        return np.hstack(parts) / np.sqrt(len(self.each))

    def variance(self, X: FloatArray) -> FloatArray:
        within = np.mean([index.variance(X) for index in self.each], axis=0)
        return within + np.var([index(X) for index in self.each], axis=0)


def indices_of(draws: list[Draw], rows: Rows, frozen: Frozen, *, interactions: bool) -> Indices:
    """Return the index as a function, without the effect of the curved column."""
    indices = []
    for draw in draws:
        (member,), is_table = draw.members, isinstance(draw.basis, Basis)
        assert draw.products is not None
        indices.append(
            Index(
                frozen,
                draw.functions() if is_table else draw.basis,
                np.ones(1) if is_table else member.weights[: draw.hidden.start],
                draw.products,
                member.weights[draw.hidden.stop :],
                draw.basis,
                draw.variance(rows, interactions=interactions),
                member.likelihood.link,
            )
        )
    return Indices(tuple(indices))
