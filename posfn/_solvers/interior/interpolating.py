"""A quicker block, for one that is seen at no more points than it has features: a global minimum.

Let A be square, and begin with the points' features. X = AQA' then has the values on its diagonal,
and the dual is S = diag(y) + rho C, where <C, X> is the trace. Under the scaling of Helmberg,
Kojima and Monteiro, a step takes one matrix product and no eigenvectors.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from posfn._base.typing import FloatArray
from posfn._solvers.interior.method import Aim, Move
from posfn._solvers.interior.terms import Terms

_LEAST_ORDER = 100  # below it the general block is as quick
_CONDITION = 1e6  # of C; X and S lose that many times the round-off
_LANCZOS_STEPS, _SETTLED = 40, 0.02


class InterpolatingBlock:
    """It offers what `Block` does. A move holds the changes in X, and in y and rho."""

    alpha = 0.0

    def __init__(
        self, terms: Terms, inverse: FloatArray, C: FloatArray, X: FloatArray, y: FloatArray
    ) -> None:
        self.terms, self._inverse, self._C, self._X, self._y = terms, inverse, C, X, y
        S = y[-1] * C
        self._n = n = len(y) - 1
        S[range(n), range(n)] += y[:-1]
        self._roots = _cholesky(X.copy()), _cholesky(S)
        self.values = self._terms_of(X)
        self.degree, self.gap = len(X), float(y @ self.values)

    @classmethod
    def start(cls, terms: Terms, alpha: float) -> Self | None:
        """Return the block at Q = I, if it has this form."""
        A, n = terms.left, len(terms) - 1
        if alpha or terms.order < max(n, _LEAST_ORDER) or not 0 < n == terms.n_squares:
            return None
        if n < terms.order:
            A = np.vstack([A, np.linalg.qr(A.T, "complete").Q.T[n:]])
        factor, pivots, _ = lapack.dgetrf(A)
        inverse = lapack.dgetrs(factor, pivots, np.eye(len(A)).T, overwrite_b=True)[0]
        if not np.abs(inverse).max() < np.sqrt(_CONDITION):
            return None
        return cls(terms, inverse, inverse.T @ inverse, A @ A.T, np.r_[np.zeros(n), 1.0])

    @cached_property
    def Q(self) -> FloatArray:
        root = blas.dtrmm(1.0, self._roots[0], self._inverse, side=1, lower=1)
        return root @ root.T

    @cached_property
    def _Z(self) -> FloatArray:
        """The inverse of S."""
        lower = lapack.dpotri(self._roots[1], lower=True)[0]
        lower[np.diag_indices_from(lower)] /= 2
        return np.add(lower, lower.T, order="C")

    def _terms_of(self, X: FloatArray) -> FloatArray:
        return np.append(np.diag(X)[: self._n], np.vdot(self._C, X))

    def _with_trace(self, diagonal: FloatArray, with_S: float) -> FloatArray:
        """Return the terms of a matrix, from its diagonal and its inner product with S."""
        diagonal = diagonal[: self._n]
        return np.append(diagonal, (with_S - self._y[:-1] @ diagonal) / self._y[-1])

    def _split(self, dy: FloatArray) -> tuple[FloatArray, float]:
        """Write the change in S as diag(v) + g S."""
        g = dy[-1] / self._y[-1]
        return np.append(dy[:-1] - g * self._y[:-1], np.zeros(self.degree - self._n)), g

    def schur(self) -> FloatArray:
        n, M = self._n, np.empty((len(self._y),) * 2)
        np.multiply(self._X[:n, :n], self._Z[:n, :n], out=M[:-1, :-1])
        column = (self.values[:-1] - M[:-1, :-1] @ self._y[:-1]) / self._y[-1]
        M[-1] = M[:, -1] = self._with_trace(column, self.values[-1])
        return M

    def target(self, aim: Aim, error: Move | None) -> tuple[Aim, Move | None]:
        return aim, error  # to form it would take another product

    def push(self, target: tuple[Aim, Move | None]) -> FloatArray:
        aim, error = target
        diagonal = aim.centre * np.diag(self._Z) - aim.shrink * np.diag(self._X)
        with_S = aim.centre * self.degree - aim.shrink * self.gap
        if error is not None:
            v, g = self._split(error.dw)
            diagonal -= g * np.diag(error.du) + (error.du * self._Z) @ v
            with_S -= self.product(error)
        return self._with_trace(diagonal, with_S)

    def respond(
        self, target: tuple[Aim, Move | None] | None, dy: FloatArray, entries: FloatArray
    ) -> tuple[Move, FloatArray, FloatArray]:
        (aim, error), (v, g) = target or (Aim(0, 0), None), self._split(dy)
        left, parts = self._X * (v / -2), [(aim.centre, self._Z), (-aim.shrink - g, self._X)]
        if error is not None:
            v, g = self._split(error.dw)
            left -= error.du * (v / 2)
            parts.append((-g, error.du))
        half = left @ self._Z
        for weight, matrix in parts:
            blas.daxpy(matrix.ravel(), half.ravel(), a=weight / 2)
        dX = np.add(half, half.T, out=left)
        return Move(dX, dy), self._terms_of(dX), entries

    def product(self, move: Move) -> float:
        return float(move.dw @ self._terms_of(move.du))

    def rate(self, move: Move) -> float:
        v, g = self._split(move.dw)
        own = _least_eigenvalue(self._roots[0], lambda x: blas.dsymv(1.0, move.du.T, x))
        return -min(own, _least_eigenvalue(self._roots[1], lambda x: v * x) + g)

    def moved(self, move: Move, length: float) -> Self:
        X, y = self._X + length * move.du, self._y + length * move.dw
        return type(self)(self.terms, self._inverse, self._C, X, y)


def _cholesky(matrix: FloatArray) -> FloatArray:
    factor, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError("The step left the cone.")
    return factor


def _least_eigenvalue(root: FloatArray, apply: Callable[[FloatArray], FloatArray]) -> float:
    """Estimate that of inverse(L) D inverse(L'), by Lanczos's method."""
    basis, (diagonal, beside) = np.empty((_LANCZOS_STEPS, len(root))), np.zeros((2, _LANCZOS_STEPS))
    x = np.sin(np.arange(len(root)) ** 2 + 1.0)
    for k in range(_LANCZOS_STEPS):
        basis[k] = x / np.sqrt(x @ x)
        x = blas.dtrsv(root, apply(blas.dtrsv(root, basis[k], lower=1, trans=1)), lower=1)
        diagonal[k] = x @ basis[k]
        for _ in range(2):  # one pass is unstable where the eigenvalues cluster
            x -= basis[: k + 1] @ x @ basis[: k + 1]
        beside[k] = np.sqrt(x @ x)
        # A cluster looks settled at once, before the few eigenvalues beyond it have shown.
        if (k % 4 == 3 and k > 8) or not beside[k]:
            values, vectors, _ = lapack.dstev(diagonal[: k + 1], beside[: max(k, 1)])
            doubt = beside[k] * abs(vectors[-1, 0])  # an eigenvalue is this near
            if doubt < _SETTLED * max(abs(values[0]), 1):
                break
    return float(values[0] - doubt)
