"""Bilinear forms of Q as CVXPY arrays, for a function whose values are numbers or matrices."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.cones import ConeModel


@dataclass(frozen=True)
class Forms:
    """With an `order` d, Q has d by d blocks, and a form is the symmetric part of [a'Q_ij b]."""

    model: ConeModel
    order: int | None

    def bilinear(self, left: FloatArray, right: FloatArray, index: IntArray) -> cp.Expression:
        """Return the forms of the rows at `index`. A matrix's two axes follow its first."""
        if self.order is None:
            return _gathered(self.model.bilinear(left, right), index)
        d = self.order
        # The form of a row with itself is symmetric already, so half its entries are enough.
        i, j = np.triu_indices(d) if left is right else np.indices((d, d)).reshape(2, -1)
        entries = self.model.bilinear(_kron(np.eye(d)[i], left), _kron(np.eye(d)[j], right))
        place = np.empty((d, d), dtype=np.intp)
        place[j, i] = np.arange(len(i))
        place[i, j] = np.arange(len(i))
        index = np.moveaxis(np.add.outer(index, len(left) * place), (-2, -1), (1, 2))
        forms = _gathered(entries, index)
        return forms if left is right else (forms + _gathered(entries, index.swapaxes(1, 2))) / 2

    def inner(self, matrix: FloatArray) -> cp.Expression:
        """Return <matrix, Q_ij>, for a symmetric matrix."""
        if self.order is None:
            return self.model.inner(matrix)
        eye = np.eye(self.order)
        return cp.bmat(
            [[self.model.inner(_kron(np.outer(a, b), matrix)) for b in eye] for a in eye]
        )


def _kron(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.kron(left, right), dtype=np.float64)


def _gathered(vector: cp.Expression, index: IntArray) -> cp.Expression:
    if not np.array_equal(index.ravel(), np.arange(vector.size)):
        vector = vector[index.ravel()]
    return vector if index.ndim == 1 else cp.reshape(vector, index.shape, order="C")
