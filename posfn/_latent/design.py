"""The terms on the rows: dense features, and indicators that are too many to be features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import Levels
from posfn._columns.trends import Days
from posfn._latent import priors


def precision_for(n_rows: int) -> type:
    return np.float32 if n_rows > 1_000 else np.float64


@dataclass(frozen=True)
class Indicators:
    """An effect for each of many labels, days or groups."""

    codes: IntArray  #: each row's
    variance: float
    spreads: FloatArray  #: each label's own multiple of that
    source: Levels | None = None  #: groups have none, and no prediction reads their effects

    @classmethod
    def of(cls, source: Levels, X: FloatArray) -> Self:
        """Read the rows. The table of `source` holds the prior's deviation."""
        spreads = np.append(np.ones(len(source.table) - 1), 1e-9)  # new labels stay average
        return cls(source.positions(X[:, source.column]), source.table.max() ** 2, spreads, source)

    def lookup(self, values: FloatArray) -> Levels:
        """Return a function of the column, from a row of values for each code."""
        assert self.source is not None
        return replace(self.source, table=values)

    @property
    def prior(self) -> Levels:
        return self.lookup(np.full((len(self.spreads), 1), self.variance**0.5))

    def updated(self, effects: FloatArray, strengths: FloatArray) -> Self:
        """Take MacKay's step. A few days are far from the rest, so theirs is Student's prior."""
        freedom = np.sum(strengths / (1 + strengths)) + 1e-300
        variance = float(np.clip(effects**2 @ (1 / self.spreads) / freedom, 1e-7, 100.0))
        if not isinstance(self.source, Days):
            return replace(self, variance=variance)
        moments = effects**2 / variance + self.spreads / (1 + strengths)
        spreads = (priors.DAY_FREEDOM + moments) / (priors.DAY_FREEDOM + 1)
        return replace(self, variance=variance, spreads=spreads)


@dataclass(frozen=True)
class Streamed:
    """Features that are too many to keep. Each use computes them anew, for some rows at a time."""

    compute: Callable[[Any], NDArray[Any]]  #: from the rows' positions
    times: Callable[[FloatArray], FloatArray]  #: their product with weights, which costs less
    is_shown: Any  #: for each of those features
    dtype = np.dtype(np.float32)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        features = self.compute(rows)
        return features if self.is_shown.all() else features[:, self.is_shown]

    def part(self, columns: Any) -> Self:
        is_shown = np.zeros_like(self.is_shown)
        is_shown[np.flatnonzero(self.is_shown)[columns]] = True
        return replace(self, is_shown=is_shown)

    def __matmul__(self, weights: FloatArray) -> FloatArray:
        every = np.zeros((len(self.is_shown), *weights.shape[1:]))
        every[self.is_shown] = weights
        return self.times(every)


@dataclass(frozen=True)
class Design:
    """Features on the rows, and the prior variances of their weights."""

    features: Any  #: an array, or `Streamed`
    variances: FloatArray
    owners: IntArray  #: features of one owner share a variance, which owner 0 never changes
    n_signed: int = 0  #: the weights of so many last features may not be negative
    most: float = np.inf  #: that the evidence may make of a variance
    thrift: float = 0.0  #: a variance v has the prior v^(-thrift / 2), which ends a weak block
    sparse: tuple[Indicators, ...] = ()

    @classmethod
    def of(cls, features: FloatArray, owners: Any, variances: Any) -> Self:
        features, size = (
            features.astype(precision_for(len(features)), copy=False),
            features.shape[1],
        )
        return cls(features, np.full(size, variances, float), np.full(size, owners, np.intp))

    def beside(self, other: Self | None) -> Self:
        """Append features with owners of their own."""
        if other is None or not len(other.owners):
            return self.with_sparse(*(other.sparse if other else ()))
        shift = (other.owners > 0) * self.owners.max(initial=0)
        return replace(
            self.with_sparse(*other.sparse),
            features=np.hstack([self.features, other.features], dtype=self.features.dtype),
            variances=np.append(self.variances, other.variances),
            owners=np.append(self.owners, other.owners + shift),
            n_signed=other.n_signed,
        )

    def with_sparse(self, *more: Indicators) -> Self:
        return replace(self, sparse=(*self.sparse, *more))

    def part(self, columns: Any) -> Self:
        """Return some features, with no signs."""
        whole = self.features
        return replace(
            self,
            features=whole.part(columns) if isinstance(whole, Streamed) else whole[:, columns],
            variances=self.variances[columns],
            owners=self.owners[columns],
            n_signed=0,
        )

    def on(self, rows: Any) -> Self:
        sparse = tuple(replace(each, codes=each.codes[rows]) for each in self.sparse)
        return replace(self, features=self.features[rows], sparse=sparse)

    def __matmul__(self, weights: FloatArray) -> FloatArray:
        return (self.features @ weights.astype(self.features.dtype)).astype(float)

    def times_each(self, weights: list[FloatArray]) -> list[FloatArray]:
        """Return the product with each vector. Streamed features are computed once for all."""
        if isinstance(self.features, Streamed):
            return list((self @ np.column_stack(weights)).T.copy())
        return [self @ each for each in weights]


def level_design(n_rows: int) -> Design:
    return Design.of(np.full((n_rows, 1), priors.LEVEL), 0, 1.0)
