"""A sparse design with its column means taken out, which is never made dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posfn._base.typing import FloatArray
from posfn._stored import Part
from sparse_pe._matrices import Matrix, dense


@dataclass(frozen=True)
class Centered(Part):
    """The matrix `entries` - outer(`rows`, `means`), with the operations that `Factors` uses."""

    entries: Matrix
    rows: FloatArray
    means: FloatArray

    __array_ufunc__ = None  # so that an array on the left of @ defers to this class

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    @property
    def size(self) -> int:
        return self.entries.size

    @property
    def T(self) -> "Centered":
        return Centered(self.entries.T, self.means, self.rows)

    def __getitem__(self, key: tuple[slice, Any]) -> "Centered":
        return Centered(self.entries[key], self.rows[key[0]], self.means[key[1]])

    def __matmul__(self, other: Any) -> FloatArray:
        if isinstance(other, Centered):
            return self @ other.entries - np.outer(self @ other.rows, other.means)
        return dense(self.entries @ other) - np.multiply.outer(self.rows, self.means @ other)

    def __rmatmul__(self, other: Any) -> FloatArray:
        return (self.T @ other.T).T

    def __array__(self, dtype: Any = None, copy: Any = None) -> FloatArray:
        return dense(self.entries) - np.outer(self.rows, self.means)

    def squared_column_norms(self) -> FloatArray:
        # The means are weighted by the squares of `rows`, so the cross term is twice the last.
        squares = (self.entries * self.entries).sum(axis=0)
        return squares - (self.rows @ self.rows) * self.means**2
