"""The kernel on all columns together, and landmarks for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from posfn._base.linalg import whitener
from posfn._base.threads import in_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._stored import Part

_CHUNK_ENTRIES = 2**17  # so that the passes over a chunk stay in cache
_FAR = 25.0  # beyond this the kernel is negligible, and denormal numbers would be slow
_JITTER = 1e-5  # single precision resolves no more of a Gram matrix
_EXPLAINED = 1e-4  # of the variance: a row with less than this left needs no landmark
_AXIS_ROWS = 100  # that find a group's principal axis
_ROUNDS = 6  # of the search for landmarks


def landmark_count(n_inputs: int | np.intp) -> int:
    """Return how many landmarks show a kernel's scales."""
    return int(np.clip(25 * n_inputs, 50, 200))


def fitting_count(n_inputs: int | np.intp) -> int:
    """Return how many landmarks a fit takes, once the scales are known."""
    return 5 * landmark_count(n_inputs) // 2


@dataclass(frozen=True, eq=False)
class Joint(Part):
    """k = variance * exp(c - sqrt(c² + r²)), where r is a distance between scaled inputs.

    A small softness c gives the rough exponential kernel and a large one the Gaussian, but it
    has every derivative for any c.
    """

    scales: FloatArray
    softness: float
    variance: float = 1.0
    first: int = 0  #: of the model's inputs, the first that has one of these scales

    def scaled(self, inputs: FloatArray) -> FloatArray:
        return inputs[..., self.first : self.first + len(self.scales)] * self.scales

    def radii(self, left: FloatArray, right: FloatArray, dtype: Any = float) -> NDArray[Any]:
        """Return sqrt(c² + r²) between scaled inputs, or between stacks of them."""
        return self._radii(self._as_left(left), self._as_right(right), dtype)

    def _as_left(self, U: FloatArray) -> FloatArray:
        squares = np.sum(U * U, axis=-1, keepdims=True)
        return np.concatenate([U, squares + self.softness**2, np.ones_like(squares)], axis=-1)

    def _as_right(self, U: FloatArray) -> FloatArray:
        squares = np.sum(U * U, axis=-1, keepdims=True)
        stacked = np.concatenate([-2 * U, np.ones_like(squares), squares], axis=-1)
        return np.ascontiguousarray(stacked.swapaxes(-1, -2))

    def _radii(self, left: FloatArray, right: FloatArray, dtype: Any) -> NDArray[Any]:
        # The product cancels heavily at short scales, so it is always in double precision.
        radii = (left @ right).astype(dtype, copy=False)
        np.clip(radii, self.softness**2, (self.softness + _FAR) ** 2, out=radii)
        return np.sqrt(radii, out=radii)

    def profile(self, radii: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        exponents = np.subtract(float(self.softness + np.log(self.variance)), radii, out=out)
        return np.exp(exponents, out=exponents)

    def __call__(
        self, left: FloatArray, right: FloatArray, dtype: Any = float, times: Any = None
    ) -> NDArray[Any]:
        """Return the kernel between scaled inputs, or its product with `times`."""
        left, right = self._as_left(left), self._as_right(right)
        result = np.empty((len(left), right.shape[1] if times is None else times.shape[1]), dtype)
        step = max(_CHUNK_ENTRIES // right.shape[1], 16)

        def fill(start: int) -> None:
            rows = slice(start, start + step)
            radii = self._radii(left[rows], right, dtype)
            if times is None:
                self.profile(radii, out=result[rows])
            else:
                result[rows] = self.profile(radii, out=radii) @ times

        in_threads(fill, range(0, len(left), step))
        return result

    def whitening(self, centres: FloatArray) -> FloatArray:
        """Return W such that k(x, centres) W are orthonormal features."""
        return whitener(self(centres, centres) + _JITTER * self.variance * np.eye(len(centres)))

    def landmarks(self, U: FloatArray, most: int, rng: np.random.Generator) -> IntArray:
        """Return rows whose kernel functions span the rest, by randomly pivoted Cholesky."""
        pool = rng.permutation(len(U))[: max(3 * most, 1_500)]
        points, batch = U[pool], -(-most // _ROUNDS)
        residual = np.full(len(pool), self.variance)
        columns, found = np.empty((len(pool), most), np.float32), np.empty(0, np.intp)
        floor = _EXPLAINED * self.variance
        while len(found) < most and (chances := np.maximum(residual - floor, 0)).any():
            count = min(batch * 3 // 2, int(np.count_nonzero(chances)))
            drawn = rng.choice(len(pool), count, replace=False, p=chances / chances.sum())
            known = columns[:, : len(found)]
            block = self(points, points[drawn], np.float32) - known @ known[drawn].T
            factor, pivots, rank, _ = lapack.dpstrf(block[drawn].astype(float), lower=1, tol=floor)
            if not (rank := min(rank, batch, most - len(found))):
                break
            pivots, root = pivots[:rank] - 1, np.tril(factor[:rank, :rank])
            fresh = block[:, pivots] @ lapack.dtrtri(root, lower=1)[0].T.astype(np.float32)
            columns[:, len(found) : len(found) + rank] = fresh
            residual -= np.einsum("ij,ij->i", fresh, fresh)
            found = np.append(found, drawn[pivots])
        return pool[found]


def neighbourhoods(U: FloatArray, size: int) -> list[IntArray]:
    """Split rows into compact groups of `size`, and one of the rest, along principal axes."""
    groups, pending = [], [np.arange(len(U))]
    while pending:
        if len(rows := pending.pop()) <= size:
            groups.append(rows)
            continue
        points = U.take(rows, axis=0)
        some = points[:: len(rows) // _AXIS_ROWS + 1]
        some = some - some.sum(axis=0) / len(some)
        scatter = some.T @ some
        axis = scatter @ (scatter @ (some[len(some) // 3] + 1e-6))  # two power iterations
        order = np.argsort(points @ axis, kind="stable")
        half = size * ((len(rows) // size + 1) // 2)
        pending += [rows[order[half:]], rows[order[:half]]]
    return groups
