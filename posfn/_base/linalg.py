"""Products over many rows, and factors of matrices that are positive definite but for round-off."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from posfn._base.typing import FloatArray

_BLOCK_ENTRIES = 2**18
_PANEL = 192  # columns; BLAS is slower on fewer


def row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Split rows so that a block's temporaries stay in cache."""
    step = max(_BLOCK_ENTRIES // max(n_columns, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def weighted_gram(features: FloatArray, weights: FloatArray) -> FloatArray:
    """Return F' diag(weights) F."""
    gram = np.zeros((features.shape[1],) * 2)
    for rows in row_blocks(*features.shape):
        gram += (features[rows].T * weights[rows]) @ features[rows]
    return gram


def times_upper(rows: FloatArray, upper: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Return rows @ upper, and skip most of the zeros below the diagonal."""
    product, upper = (
        np.empty_like(rows, order="C") if out is None else out,
        upper.astype(rows.dtype),
    )
    for start in range(0, len(upper), _PANEL):
        end = start + _PANEL
        np.matmul(rows[:, :end], upper[:end, start:end], out=product[:, start:end])
    return product


def squared_norms(rows: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->i", rows, rows)


def psd_factor(matrix: FloatArray) -> FloatArray:
    """Return V such that VV' is the positive semidefinite matrix nearest to `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh((matrix + matrix.T) / 2)
    positive = eigenvalues > 0
    return eigenvectors[:, positive] * np.sqrt(eigenvalues[positive])


def cholesky(matrix: FloatArray) -> FloatArray:
    """Return the lower factor, after the least rise of the diagonal that allows one."""
    for jitter in (0.0, *np.logspace(-14, 0, 8)):
        shifted = matrix + np.diag(jitter * np.diag(matrix)) if jitter else matrix
        factor, info = lapack.dpotrf(shifted.T, lower=True, clean=True)
        if info == 0:
            return factor
    raise np.linalg.LinAlgError("A linear system is not finite. Rescale X and y.")


def inverse(matrix: FloatArray) -> FloatArray:
    lower = lapack.dpotri(cholesky(matrix), lower=True, overwrite_c=True)[0]
    return lower + np.tril(lower, -1).T


def whitener(matrix: FloatArray) -> FloatArray:
    """Return the upper triangular W with W' matrix W = I."""
    return lapack.dtrtri(cholesky(matrix), lower=True)[0].T


def spreads_of(X: FloatArray) -> FloatArray:
    """Return each column's standard deviation, or its size where it is constant."""
    size = np.abs(X).max(axis=0)
    size[size == 0] = 1.0
    spread = (X / size).std(axis=0)
    return size * np.where(spread > 1e-14, spread, 1.0)
