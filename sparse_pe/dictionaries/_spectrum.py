"""The smallest eigenpairs of the Laplacian of a connected graph."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from posfn import SolverError
from posfn._base.typing import FloatArray
from sparse_pe.dictionaries._fill import factorize, separator_size

SHIFT = 1e-10  # relative to the mean of the diagonal
MAX_DENSE_SIZE = 10_000
RESOLVED = 1e-6  # of the largest eigenvalue; plain Lanczos leaves too few digits in a smaller one
REPEATED = 1e-9  # eigenvalues that differ by a smaller share of themselves count as one
ROUND_OFF = 1e-14  # of the largest eigenvalue; so do those that differ by less
LEAST_STEPS = 1500  # about what a grid's repeated eigenvalues take, with the search for them
PLAIN_WIDTH = 40  # Lanczos vectors; with ARPACK's 20, clustered eigenvalues took twice as long


class _Method(NamedTuple):
    """An operator whose largest eigenvalues are the wanted ones, and how to run Lanczos on it."""

    operator: Callable[[FloatArray], FloatArray]
    tol: float
    least_width: int
    max_restarts: int
    # From the least eigenvalue kept: the tolerance of a search for a missed one, and its bar.
    search: Callable[[float], tuple[float, float]]


def solves_densely(size: int, count: int) -> bool:
    return size <= 300 or (8 * count > size and size <= MAX_DENSE_SIZE)


def smallest_eigenpairs(
    L: sparse.csr_array, null: FloatArray, count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the `count` smallest eigenpairs after that of `null`, the unit null vector."""
    size, scale = L.shape[0], L.diagonal().max()
    if count == 0:
        return np.empty(0), np.empty((size, 0))
    L = L.copy()
    L.data /= scale
    if solves_densely(size, count):
        # The spectrum lies in [0, 2]. Lifting the null vector past it keeps that vector apart
        # from the nearly null ones of a weak bridge.
        lifted = L.toarray() + np.outer(3 * null, null)
        values, vectors = linalg.eigh(lifted, driver="evd", overwrite_a=True)
    else:
        found = plain_lanczos(L, null[:, None], count)
        vectors = _shift_invert(L, null[:, None], count) if found is None else found
        values = np.einsum("ij,ij->j", vectors, L @ vectors)
        order = np.argsort(values, kind="stable")
        values, vectors = values[order], vectors[:, order]
    return scale * np.maximum(values[:count], 0), _fixed_basis(values, vectors, count)


def _fixed_basis(values: FloatArray, vectors: FloatArray, count: int) -> FloatArray:
    """Return the first `count` eigenvectors, in a basis that each eigenspace alone decides.

    A solver leaves the basis of a repeated eigenvalue to round-off, which can differ between two
    calls on one machine. Here it comes from projecting fixed random vectors.
    """
    basis = vectors[:, :count].copy()
    starts = np.flatnonzero(np.diff(values) > REPEATED * values[1:] + ROUND_OFF) + 1
    for start, stop in pairwise([0, *starts, len(values)]):
        if start < count and stop - start > 1:
            space, kept = vectors[:, start:stop], basis[:, start:stop]
            probes = np.random.default_rng(0).standard_normal(kept.T.shape)
            kept[:] = space @ np.linalg.qr((probes @ space).T).Q
    return basis


def lanczos_budget(L: sparse.csr_array, count: int) -> int:
    """Return the steps of plain Lanczos that cost as much as a factorisation; 0 if too few to try.

    The constants fit timings on grids in 2 to 4 dimensions and neighbour graphs in 2 to 25. In a
    plane, the factor's dense block stayed smaller than twice the matrix at every size.
    """
    size, block, width = L.shape[0], separator_size(L) ** 2, max(2 * count + 1, PLAIN_WIDTH)
    steps = size * block // (2 * (L.nnz + size * width))
    return steps if block > 2 * L.nnz and steps > LEAST_STEPS + 4 * width else 0


def plain_lanczos(L: sparse.csr_array, known: FloatArray, count: int) -> FloatArray | None:
    """Return the lowest eigenvectors orthogonal to `known`, or None where factorising is better.

    The spectrum must lie in [0, 2]. Giving up at the budget at most doubles the forecast cost.
    """
    steps = lanczos_budget(L, count)
    if not steps:
        return None

    def reflected(x: FloatArray) -> FloatArray:
        nonlocal steps
        steps -= 1
        if steps < 0:
            raise SolverError("Plain Lanczos ran past its budget.")
        return 3 * x - L @ x  # positive definite, so that what is projected away comes last

    def search(least: float) -> tuple[float, float]:
        if 3 - least < RESOLVED:
            raise SolverError("Plain Lanczos cannot resolve these eigenvalues.")
        return 1e-4 * (3 - least) / 3, least + 1e-13

    with suppress(SolverError):
        return _largest(_Method(reflected, 1e-13, PLAIN_WIDTH, steps, search), known, count)
    return None


def _shift_invert(L: sparse.csr_array, known: FloatArray, count: int) -> FloatArray:
    inverse = factorize(L, SHIFT * L.diagonal().mean()).solve
    method = _Method(inverse, 1e-12, 20, 500, lambda least: (1e-4, least * (1 + 1e-9)))
    return _largest(method, known, count)


def _largest(method: _Method, known: FloatArray, count: int) -> FloatArray:
    """Return the operator's top eigenvectors orthogonal to `known`, with every repeated one."""
    rng = np.random.default_rng(0)
    values, vectors = _lanczos(method, known, count, method.tol, rng)
    # Lanczos sees the copies of a repeated eigenvalue only through rounding. So search the
    # complement of what it found, until nothing there beats the last eigenvalue kept.
    for _ in range(count + 1):
        found, (loose, bar) = np.hstack([known, vectors]), method.search(values.min())
        if _lanczos(method, found, 1, loose, rng)[0][0] <= bar:
            return vectors
        more_values, more = _lanczos(method, found, min(count, 8), method.tol, rng)
        values, vectors = np.append(values, more_values), np.hstack([vectors, more])
        best = np.argsort(-values, kind="stable")[:count]
        values, vectors = values[best], vectors[:, best]
    raise SolverError("The eigenvalues of graph did not settle. Narrow the range of its weights.")


def _lanczos(
    method: _Method, known: FloatArray, count: int, tol: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the largest eigenpairs of the operator, orthogonal to `known`."""
    size = len(known)

    def project(x: FloatArray) -> FloatArray:
        return x - np.dot(known, np.dot(x, known))

    rest = LinearOperator((size, size), lambda x: project(method.operator(project(x))), dtype=float)
    options = {"which": "LA", "tol": tol, "maxiter": method.max_restarts}
    # From SciPy 1.17, restarts draw from an unseeded generator unless they are given one.
    seed = {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {}
    width = min(max(2 * count + 1, method.least_width), size)
    for ncv in (width, min(3 * width, size)):  # few distinct eigenvalues can stall ARPACK
        try:
            return eigsh(
                rest, count, v0=project(rng.standard_normal(size)), ncv=ncv, **options, **seed
            )
        except ArpackError as error:
            failure = error
    raise SolverError(f"The eigensolver failed on graph; try another n_components. {failure}")
