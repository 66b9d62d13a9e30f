"""Operations that treat dense and sparse matrices alike."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_collected

Matrix: TypeAlias = Any  # a two-dimensional ndarray, or a scipy.sparse array

_BALANCING_PASSES = 30  # one undoes any scaling of a dense matrix; a banded one needs more


def check_matrix(name: str, matrix: Any, sparse_format: str = "csc") -> Matrix:
    """Return a finite two-dimensional array of floats, sparse if `matrix` is."""
    checked = as_matrix(name, matrix, sparse_format)
    values = checked.data if sparse.issparse(checked) else checked
    # A finite sum, by BLAS, clears every entry at once. One that is not may only have overflowed.
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(np.sum(values @ np.ones(values.shape[-1]))) and not np.all(
            np.isfinite(values)
        ):
            raise ValueError(f"{name} must be finite, but it has missing values (NaN) or infinity.")
    return checked


def as_matrix(name: str, matrix: Any, sparse_format: str = "csc") -> Matrix:
    """Act as `check_matrix`, without its pass over the entries."""
    if type(matrix) is np.ndarray and matrix.dtype == float and matrix.ndim == 2 and matrix.size:
        return matrix  # check_array would take as long as several steps of a small path
    check_collected(name, matrix)
    try:
        checked = check_array(
            np.asarray(matrix) if isinstance(matrix, np.matrix) else matrix,
            accept_sparse=sparse_format,
            dtype=np.float64,
            ensure_all_finite=False,
        )
    except (TypeError, ValueError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ArgumentError(f"{name} must be a matrix of real numbers: {reason}") from error
    if not sparse.issparse(checked):
        return checked
    array = sparse.csc_array(checked) if sparse_format == "csc" else sparse.csr_array(checked)
    # SciPy sorts and merges entries in place, which would change the caller's matrix.
    return array if array.has_canonical_format else array.copy()


def dense(matrix: Matrix) -> FloatArray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def scale_rows(factors: FloatArray, matrix: Matrix) -> Matrix:
    if sparse.issparse(matrix):
        return (sparse.diags_array(factors) @ matrix).asformat(matrix.format)
    return factors[:, None] * matrix


def squared_column_norms(matrix: Matrix) -> FloatArray:
    if sparse.issparse(matrix):
        return (matrix * matrix).sum(axis=0)
    return np.einsum("ij,ij->j", matrix, matrix)


def scale_columns(matrix: Matrix, factors: NDArray[Any]) -> Matrix:
    return scale_rows(factors.astype(float), matrix.T).T


def is_cheap_to_factor(n_rows: int, n_columns: int) -> bool:
    """Whether a dense factorisation takes a fraction of a second, and so can serve as a check."""
    entries = n_rows * n_columns
    return entries <= 1e7 and entries * min(n_rows, n_columns) <= 1e9


def balance(sizes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return divisors that even out the row and column sums of a non-negative matrix."""
    heights = np.ones(len(sizes))
    for _ in range(_BALANCING_PASSES):
        widths = (1 / heights) @ sizes / len(sizes)
        widths[widths == 0] = 1
        heights = sizes @ (1 / widths) / sizes.shape[1]
        heights = np.where(heights == 0, 1, np.maximum(heights, np.finfo(float).tiny))
    return heights[:, None], widths


def has_full_column_rank(matrix: FloatArray) -> bool:
    """Judge by the balanced matrix, so that neither units nor weights hide the rank."""
    heights, widths = balance(np.abs(matrix))
    return bool(np.linalg.matrix_rank(matrix / heights / widths, rtol=1e-12) == matrix.shape[1])
