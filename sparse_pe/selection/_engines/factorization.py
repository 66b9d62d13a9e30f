"""Factorisations of a matrix that gains or loses one row and column at a time, at O(k^2)."""

import numpy as np
from scipy.linalg import blas, lapack, qr_delete, qr_insert

from posfn._base.typing import FloatArray

_TRANSPOSED = 1, 0, 0, 1  # incx, offx, lower, trans: a keyword costs as much as a small solve


class UpdatedQR:
    """For any matrix. Without symmetry there is no Cholesky factor, and updated inverses drift."""

    def __init__(self, matrix: FloatArray) -> None:
        self._Q, self._R = np.linalg.qr(matrix)

    def solve(self, rhs: FloatArray) -> FloatArray:
        return lapack.dtrtrs(self._R, rhs @ self._Q)[0]

    def append(self, column: FloatArray, row: FloatArray) -> None:
        """Border the matrix. `column` and `row` both end in the new diagonal entry."""
        size = len(row) - 1
        if size == 0:
            self._Q, self._R = np.ones((1, 1)), row[None]
            return
        widened = np.empty((size, size + 1), order="F")
        widened[:, :size] = self._R
        widened[:, size] = column[:size] @ self._Q
        self._Q, self._R = qr_insert(self._Q, widened, row, size, "row", check_finite=False)

    def remove(self, position: int) -> None:
        if len(self._R) > 1:
            Q, R = qr_delete(self._Q, self._R, position, 1, "col", check_finite=False)
            self._Q, self._R = qr_delete(Q, R, position, 1, "row", check_finite=False)


class UpdatedCholesky:
    """For a Gram matrix R'R. R is packed by columns, so a new one goes on the end."""

    def __init__(self, matrix: FloatArray) -> None:
        self._size = len(matrix)
        self._packed = np.linalg.cholesky(matrix)[np.tri(self._size, dtype=bool)]

    def _forward(self, rhs: FloatArray) -> FloatArray:
        return blas.dtpsv(self._size, self._packed, rhs, *_TRANSPOSED)

    def solve(self, rhs: FloatArray) -> FloatArray:
        return blas.dtpsv(self._size, self._packed, self._forward(rhs))

    def append(self, column: FloatArray, pivot: float) -> None:
        size = self._size
        above = self._forward(column[:-1]) if size else column[:0]
        start = size * (size + 1) // 2
        if start + size >= len(self._packed):
            self._packed = np.concatenate([self._packed, np.empty(start + size + 1)])
        self._packed[start : start + size] = above
        # Only a pivot from this very column keeps R'R equal to the matrix. `pivot` comes from a
        # full solve, whose error grows with the condition number, so it is the last resort.
        own = column[-1] - above.dot(above)
        self._packed[start + size] = (own if own > 0 else pivot) ** 0.5
        self._size += 1

    def remove(self, position: int) -> None:
        size, self._size = self._size, self._size - 1
        if size > 1:
            R = lapack.dtpttr(size, self._packed[: size * (size + 1) // 2])[0]
            R = qr_delete(
                np.eye(size, order="F"),
                R,
                position,
                1,
                "col",
                overwrite_qr=True,
                check_finite=False,
            )[1]
            self._packed[: size * (size - 1) // 2] = lapack.dtrttp(R[:-1])[0]
