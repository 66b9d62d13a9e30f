"""The two ways to hold A and b: as given, or as factors whose product is never formed.

Both answer the same questions, and neither checks its arguments: `LinearProblem` does.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._stored import Part
from sparse_pe._matrices import Matrix, dense, squared_column_norms
from sparse_pe.selection._centered import Centered


class Summary(NamedTuple):
    """What a problem keeps for each atom. `LinearProblem` documents the fields."""

    b: FloatArray
    diagonal: FloatArray
    column_norms: FloatArray
    scales: FloatArray


def _positive(scales: FloatArray) -> FloatArray:
    return np.where(scales > 0, scales, scales.max() or 1.0)


def take_columns(matrix: Matrix, atoms: IntArray | slice) -> Matrix:
    """Return matrix[:, atoms]. On a row-major array, `take` does that in half the time."""
    row_major = isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous
    return (
        matrix.take(atoms, axis=1)
        if row_major and not isinstance(atoms, slice)
        else matrix[:, atoms]
    )


def padded_rows(n_rows: int) -> int:
    """Round up to a multiple of 8. OpenBLAS takes longer over 28 rows times a matrix than 32."""
    return n_rows + -n_rows % 8


@dataclass(frozen=True)
class Explicit(Part):
    """A dense or sparse A, and b."""

    matrix: Matrix
    b: FloatArray

    name = "explicit"
    is_gram = False

    @property
    def max_rank(self) -> int:
        return len(self.b)

    @property
    def pass_size(self) -> int:
        return len(self.b) ** 2

    @cached_property
    def _scales(self) -> FloatArray:
        return _positive(np.sqrt(np.abs(self.matrix.diagonal())))

    def summarize(self) -> Summary:
        return Summary(self.b, np.array(self.matrix.diagonal()), self._scales, self._scales)

    def apply(self, coef: FloatArray) -> FloatArray:
        return self.matrix @ coef

    def correlation(self, coef: FloatArray) -> FloatArray:
        return self.b - self.matrix @ coef

    def correlation_and_residual(self, coef: FloatArray) -> tuple[FloatArray, float]:
        correlation = self.correlation(coef)
        return correlation, float(np.linalg.norm(correlation / self._scales))

    def columns(self, atoms: IntArray | slice) -> FloatArray:
        return dense(self.matrix[:, atoms])

    def restrict(self, atoms: IntArray) -> "Explicit":
        return Explicit(self.matrix[:, atoms][atoms], self.b[atoms])

    def ridged(self, ridge: FloatArray) -> "Explicit":
        return Explicit(self.matrix + sparse.diags_array(ridge, format="csc"), self.b)

    def residual_norm(self, atoms: IntArray, values: FloatArray) -> float:
        """Return the norm of the scaled correlation, since there are no rows."""
        return float(np.linalg.norm((self.b - values @ self.columns(atoms).T) / self._scales))

    def sketch(self, n_rows: int) -> None:
        return None

    def sparse_product(self, max_products: float) -> None:
        return None


@dataclass(frozen=True)
class Block(Explicit):
    """A block of a factored A, formed for an engine. It keeps the scales of the whole."""

    scales: FloatArray
    is_gram: bool = False

    @cached_property
    def _scales(self) -> FloatArray:
        return self.scales


@dataclass(frozen=True)
class Factors(Part):
    """A = left' right + penalty' penalty and b = left' targets, with weights folded in.

    In a least-squares problem `right` is the same object as `left`, and may be `Centered`.
    """

    left: Matrix
    right: Matrix
    targets: FloatArray
    penalty: Matrix | None = None

    name = "factored"

    @property
    def is_gram(self) -> bool:
        """Whether A is a Gram matrix by construction, and not only up to round-off."""
        return self.right is self.left

    @property
    def smooths(self) -> bool:
        """Whether the penalty may join atoms to each other, which a ridge does not."""
        if not sparse.issparse(self.penalty):
            return self.penalty is not None
        return bool(np.bincount(sparse.csc_array(self.penalty).indices).max(initial=0) > 1)

    @property
    def max_rank(self) -> int:
        """A bound on the rank of A, and so on the number of active atoms."""
        return min(self.left.shape) if self.penalty is None else self.left.shape[1]

    @property
    def pass_size(self) -> int:
        """The number of entries that a pass over the dictionary reads."""
        return self.left.size

    def summarize(self) -> Summary:
        centered = isinstance(self.left, Centered)
        left = self.left.squared_column_norms() if centered else squared_column_norms(self.left)
        extra = 0.0 if self.penalty is None else squared_column_norms(self.penalty)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_gram:
                right, diagonal = left, left + extra
            else:
                right = squared_column_norms(self.right)
                diagonal = (self.left * self.right).sum(axis=0) + extra
            b = self.left.T @ self.targets
        if not all(np.all(np.isfinite(part)) for part in (b, left, right, extra)):
            raise ValueError("The products of the factors overflow. Rescale the data.")
        if np.max(left + extra) < np.finfo(float).tiny and b.any():
            raise ValueError("The products of the factors underflow. Rescale the data.")
        scales = _positive(np.sqrt(np.sqrt(left) * np.sqrt(right) + extra))
        return Summary(b, diagonal, np.sqrt(left), scales)

    def apply(self, coef: FloatArray) -> FloatArray:
        return self.left.T @ (self.right @ coef) + self._smoothing(coef)

    def correlation(self, coef: FloatArray) -> FloatArray:
        return self.correlation_and_residual(coef)[0]

    def correlation_and_residual(self, coef: FloatArray) -> tuple[FloatArray, float]:
        """Return the correlation and `residual_norm`, which share a pass over the dictionary."""
        # On the rows, fewer digits cancel than in b - Aw.
        residual = self.targets - self.right @ coef
        smoothing = self._smoothing(coef)
        squares = residual @ residual + max(np.sum(coef * smoothing), 0.0)
        return self.left.T @ residual - smoothing, float(np.sqrt(squares))

    def _smoothing(self, coef: FloatArray) -> FloatArray | float:
        return 0.0 if self.penalty is None else self.penalty.T @ (self.penalty @ coef)

    def columns(self, atoms: IntArray | slice) -> FloatArray:
        transposed = dense(take_columns(self.right, atoms).T @ self.left)  # contiguous columns
        if self.penalty is not None:
            transposed += dense(self.penalty[:, atoms].T @ self.penalty)
        return transposed.T

    def product(self, other: "Factors") -> FloatArray:
        """Return the block of A with these atoms as rows, and those of `other` as columns."""
        block = dense(self.left.T @ other.right)
        return block if self.penalty is None else block + dense(self.penalty.T @ other.penalty)

    def restrict(self, atoms: IntArray | slice) -> "Factors":
        left = take_columns(self.left, atoms)
        right = left if self.is_gram else take_columns(self.right, atoms)
        penalty = None if self.penalty is None else self.penalty[:, atoms]
        return Factors(left, right, self.targets, penalty)

    def ridged(self, ridge: FloatArray) -> "Factors":
        """Return the form with `ridge` added to the diagonal of A."""
        rows = sparse.diags_array(np.sqrt(ridge), format="csc")
        if self.penalty is not None:
            rows = sparse.vstack([sparse.csc_array(self.penalty), rows], "csc")
        return replace(self, penalty=rows)

    def residual_norm(self, atoms: IntArray, values: FloatArray) -> float:
        """Return the root of |targets - right w|^2 + |penalty w|^2."""
        n_atoms = self.left.shape[1]
        if len(atoms) > n_atoms / 32:  # then one pass is quicker than gathering columns
            fitted = self.right @ np.bincount(atoms, values, n_atoms)
        else:
            fitted = self.right[:, atoms] @ values
        norm = np.linalg.norm(self.targets - fitted)
        if self.penalty is not None:
            norm = np.hypot(norm, np.linalg.norm(self.penalty[:, atoms] @ values))
        return float(norm)

    def sketch(self, n_rows: int) -> FloatArray | None:
        """Return about `n_rows` rows of a dense dictionary, which tell which atoms are alike."""
        if not isinstance(self.left, np.ndarray):
            return None
        return self.left[:: max(len(self.left) // n_rows, 1)]

    def sparse_product(self, max_products: float) -> Matrix | None:
        """Return A as a sparse matrix, if a bound on the work to form it is within this."""
        parts = [part for part in (self.left, self.right, self.penalty) if part is not None]
        if not all(sparse.issparse(part) for part in parts):
            return None
        if sum(np.sum(np.bincount(p.indices).astype(float) ** 2) for p in parts) > max_products:
            return None
        A = self.left.T @ self.right
        return A if self.penalty is None else A + self.penalty.T @ self.penalty

    def freeze(self, coef: FloatArray) -> "Factors":
        """Return the regression of `left` on targets + (left - right) coef."""
        targets = self.targets + (self.left @ coef - self.right @ coef)
        return replace(self, right=self.left, targets=targets)


Form = Explicit | Factors
