"""Solve for the unpenalised weights in terms of the rest, so that no selector sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.linalg import blas

from posfn._base import limits
from posfn._base.typing import FloatArray
from sparse_pe._matrices import Matrix, dense, scale_columns, squared_column_norms
from sparse_pe.selection._forms import take_columns

# An atom is constant if centring leaves this share of its squared norm. A difference of squared
# norms, which is all that a sparse dictionary affords, has half the digits.
_CONSTANT, _SPARSE_CONSTANT = 1e-24, 1e-12


@dataclass(frozen=True)
class Reduced:
    """Factors whose equations hold for the atoms once the intercepts are offset - slopes @ w."""

    left: Matrix
    right: Matrix
    targets: FloatArray
    offset: FloatArray
    slopes: FloatArray
    norms: FloatArray  #: of the centred columns of the left factor
    varies: NDArray[np.bool_]  #: False for the atoms that the intercepts stand in for


def remove_intercepts(
    left: Matrix, right: Matrix, targets: FloatArray, is_intercept: NDArray[np.bool_]
) -> Reduced:
    """Take the Schur complement of left'(targets - right w) = 0 on the intercepts' columns."""
    is_gram = right is left
    tests, constants = dense(left[:, is_intercept]), dense(right[:, is_intercept])
    left = take_columns(left, np.flatnonzero(~is_intercept))
    right = left if is_gram else take_columns(right, np.flatnonzero(~is_intercept))
    sizes = np.linalg.norm(tests, axis=0)
    span = linalg.orth(tests / np.where(sizes > 0, sizes, 1.0))
    inverse = _inverse(span.T @ constants, sizes > 0)
    means, moved = (left.T @ span).T, (right.T @ span).T
    offset, slopes = inverse @ (span.T @ targets), inverse @ moved
    before, entries = squared_column_norms(left), np.prod(left.shape, dtype=float)
    # Only a dense form is plainly least squares, or has a span to project on.
    most = limits.TRANSITION_FEATURE_ENTRIES if is_gram else limits.PROJECTED_LASSO_ENTRIES
    if sparse.issparse(left) and entries > most:
        # A few more rows subtract the same matrix, and keep the factors sparse.
        after = np.maximum(before - squared_column_norms(means), 0)
        varies = after > _SPARSE_CONSTANT * before
        left = sparse.vstack([left, sparse.csc_array(-(left.T @ constants).T)], "csc")
        right = sparse.vstack([right, sparse.csc_array(slopes)], "csc")
        targets = np.append(targets, offset)
    else:
        left = _less(dense(left), span, means)
        right = left if is_gram else _less(dense(right), constants, slopes)
        targets, after = targets - constants @ offset, squared_column_norms(left)
        varies = after > _CONSTANT * before
    is_gram, varies = right is left, varies | (before == 0)
    if not varies.all():  # what is left of them is round-off, which a solve would invert
        left = scale_columns(left, varies)
        right = left if is_gram else scale_columns(right, varies)
    return Reduced(left, right, targets, offset, slopes, np.sqrt(after) * varies, varies)


def _less(matrix: FloatArray, columns: FloatArray, rows: FloatArray) -> FloatArray:
    """Return matrix - columns @ rows, in the memory of `matrix` if that is row-major."""
    return blas.dgemm(-1.0, rows.T, columns.T, 1.0, matrix.T, overwrite_c=True).T


def _inverse(system: FloatArray, tested: NDArray[np.bool_]) -> FloatArray:
    """Invert on the intercepts that some equation tests. The others stay zero."""
    sizes = np.linalg.norm(system, axis=0)
    scales = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=tested & (sizes > 0))
    return scales[:, None] * np.linalg.pinv(system * scales)
