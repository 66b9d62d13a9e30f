"""The Newton system of the dual: diag(curvature) + M H M', applied and preconditioned.

In the eigenbasis of S, with G = FU, projection on the cone has the derivative
X -> Omega * X, where Omega is 1 between two positive eigenvalues, p / (p - q) between a
positive p and a non-positive q, and 0 otherwise. So H is the Gram matrix of the products
G_i * G_j in which i is positive, and applying it costs O(n r rank(Q)).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from posfn._base.linalg import cholesky, row_blocks, squared_norms
from posfn._base.typing import FloatArray
from posfn._solvers.certificate import SolverError
from posfn._solvers.problem import SoSProblem

_DENSE_ROWS = 350  # up to here, factorising the whole system beats a low-rank update
_FEW_PRODUCTS, _MAX_PRODUCTS = (80, 300), 700
_MAX_PRODUCT_ENTRIES = 120_000_000
_TRACE_PROBES = 2
_DOUBT = 0.1  # the relative error in one minus a leverage that is worth removing
_DENSE_LEVERAGE_ROWS = 1_200  # up to here the whole system costs about what the probes do
_SOLVED_ROWS = 8  # beyond, this many leverages are solved for, at half a Newton step each
_SAMPLED_ROWS = 2_000
# Products smaller than these, relative to the curvature, are kept as a diagonal only.
_NEGLIGIBLE_IN_STEP = 3.0
_NEGLIGIBLE_IN_INVERSE = 0.01


class _Block:
    """H for one block, from eigenvalues whose positive ones come last."""

    def __init__(
        self, features: FloatArray, eigenvalues: FloatArray, eigenvectors: FloatArray, alpha: float
    ) -> None:
        self.rank = rank = int(np.sum(eigenvalues > 0))
        self.eigenvalues = falling = eigenvalues[::-1]
        self.eigenvectors = np.ascontiguousarray(eigenvectors[:, ::-1])
        # Rows are contiguous, because products of whole rows are the hot path.
        self.basis = self.eigenvectors.T @ features.T
        positive = falling[:rank, None]
        # Each unordered pair stands once, so those off the diagonal count double.
        self.pair_weights = np.triu(2 * positive / (positive - np.minimum(falling, 0)))
        self.pair_weights[np.diag_indices(rank)] = 1.0
        self.pair_weights /= 2 * alpha

    def apply(self, v: FloatArray) -> FloatArray:
        chunks, rank = list(row_blocks(*self.basis.T.shape)), self.rank
        mixed = self.pair_weights * sum(
            (self.basis[:rank, points] * v[points]) @ self.basis[:, points].T for points in chunks
        )
        parts = (self.basis[:, points] for points in chunks)
        return np.concatenate([np.einsum("ij,ij->j", mixed @ part, part[:rank]) for part in parts])

    def primal_change(self, dual_change: FloatArray) -> FloatArray:
        """Return the first-order change in Q when S changes by `dual_change`."""
        U, positive = self.eigenvectors, self.eigenvectors[:, : self.rank]
        half = positive @ ((self.pair_weights * (positive.T @ dual_change @ U)) @ U.T)
        return (half + half.T) / 2

    def diagonal(self) -> FloatArray:
        diagonal = np.empty(self.basis.shape[1])
        for points in row_blocks(*self.basis.T.shape):
            squares = self.basis[:, points] ** 2
            diagonal[points] = np.einsum(
                "ij,ij->j", self.pair_weights @ squares, squares[: self.rank]
            )
        return diagonal

    def product_sizes(self, point_weights: FloatArray) -> FloatArray:
        """Estimate each product's share of the trace of diag(point_weights) H."""
        stride = max(len(point_weights) // _SAMPLED_ROWS, 1)
        squares = self.basis[:, ::stride] ** 2
        moments = (squares[: self.rank] * point_weights[::stride]) @ squares.T
        return stride * self.pair_weights * moments

    def write_products(self, chosen: NDArray[np.bool_], out: FloatArray) -> None:
        """Write the products that the mask `chosen` marks into the rows of `out`."""
        for row, i, j in zip(out, *np.nonzero(chosen), strict=True):
            np.multiply(self.basis[i], self.basis[j], out=row)
            row *= np.sqrt(self.pair_weights[i, j])

    def dense(self) -> FloatArray:
        """Return H to within a factor of two, letting close eigenvalues share Omega."""
        positive, rest = self.basis[: self.rank], self.basis[self.rank :]
        if self.rank == 0:
            return np.zeros((rest.shape[1],) * 2)
        matrix = self.pair_weights[0, 0] * (positive.T @ positive) ** 2
        bins = np.floor(np.log(self.eigenvalues.max() / self.eigenvalues[: self.rank]) / np.log(4))
        for level in np.unique(np.minimum(bins, 6)):
            members = np.minimum(bins, 6) == level
            shared = self.pair_weights[members, self.rank :].mean(axis=0)
            left, right = positive[members], rest * np.sqrt(shared)[:, None]
            matrix += (left.T @ left) * (right.T @ right)
        return matrix


class NewtonSystem:
    """The generalised Hessian of the dual objective at one point."""

    def __init__(
        self,
        problem: SoSProblem,
        eigenvalues: FloatArray,
        eigenvectors: FloatArray,
        curvature: FloatArray,
    ) -> None:
        self._problem = problem
        self._curvature = curvature
        self._blocks = [
            _Block(problem.features, values, vectors, problem.alpha)
            for values, vectors in zip(eigenvalues, eigenvectors, strict=True)
        ]

    def apply(self, v: FloatArray) -> FloatArray:
        parts = zip(self._blocks, self._problem.point_weights(v), strict=True)
        stacked = np.concatenate([block.apply(part) for block, part in parts])
        return self._curvature * v + self._problem.apply_link(stacked)

    def primal_change(self, dual_change: FloatArray) -> FloatArray:
        parts = zip(self._blocks, dual_change, strict=True)
        return np.stack([block.primal_change(part) for block, part in parts])

    def solve(self, rhs: FloatArray, rtol: float) -> FloatArray:
        """Solve to a relative accuracy of `rtol`. The result is always a descent direction.

        Most systems need only a small preconditioner, so the costly one is built on demand.
        """
        few = int(np.clip(len(rhs) // 4, *_FEW_PRODUCTS))
        first = self._approximation(_NEGLIGIBLE_IN_STEP, few, dense=len(self._blocks) == 1)
        solution, done = self._conjugate_gradients(rhs, np.zeros_like(rhs), first.solve, rtol, 15)
        if not done:
            del first  # before its successor takes the memory
            second = self._approximation(_NEGLIGIBLE_IN_STEP / 10, _MAX_PRODUCTS, dense=True)
            solution, _ = self._conjugate_gradients(rhs, solution, second.solve, rtol, 200)
        return solution

    def _conjugate_gradients(
        self,
        rhs: FloatArray,
        solution: FloatArray,
        precondition: Callable[[FloatArray], FloatArray],
        rtol: float,
        max_iter: int,
    ) -> tuple[FloatArray, bool]:
        """Improve `solution` in place.

        SciPy's `cg` stops on the Euclidean residual, which the stiffest rows dominate; this
        stops on the preconditioned one, which measures the decrease still to be had.
        """
        residual = rhs - self.apply(solution) if solution.any() else rhs.copy()
        direction = precondition(residual)
        energy, gained = residual @ direction, float(rhs @ solution)
        for _ in range(max_iter):
            image = self.apply(direction)
            stiffness = direction @ image
            if not (energy > 0 and stiffness > 0):
                break
            step = float(energy / stiffness)
            solution += step * direction
            residual -= step * image
            gained += step * float(energy)
            preconditioned = precondition(residual)
            energy, previous = residual @ preconditioned, energy
            if energy <= rtol**2 * gained:
                break
            direction = preconditioned + (energy / previous) * direction
        else:
            return solution, False
        return solution, True

    def leverages(self) -> FloatArray:
        """Approximate the diagonal of H times the inverse of the system."""
        rough = self._inverse_for_leverages()
        inverse = rough.inverse_diagonal()
        free = self._curvature * inverse
        if isinstance(rough, _Dense):
            return 1 - free
        # The products kept as a diagonal count here as if each row had them to itself. On many
        # rows they are mostly shared, so measure the trace, and give back what was overcounted.
        claimed = rough.diagonal * inverse - free
        if claimed.sum() < 0.005 * free.sum():
            return 1 - free
        excess = 0.0
        for signs in np.random.default_rng(0).choice([-1.0, 1.0], (_TRACE_PROBES, len(free))):
            probe = signs * np.sqrt(self._curvature)
            guess = rough.solve(probe)
            solution, _ = self._conjugate_gradients(probe, 0 * probe, rough.solve, 0.03, 25)
            excess += probe @ (solution - guess) / _TRACE_PROBES
        shared = free + np.clip(excess / claimed.sum(), 0, 1) * claimed
        # An isolated row does have its products to itself, so the highest in doubt are solved for.
        doubtful = np.flatnonzero((1 - free) * (shared / free - 1) > _DOUBT)
        for row in doubtful[np.argsort(shared[doubtful])[:_SOLVED_ROWS]]:
            probe = np.zeros(len(free))
            probe[row] = np.sqrt(self._curvature[row])
            solution, _ = self._conjugate_gradients(probe, 0 * probe, rough.solve, 0.1, 25)
            shared[row] = probe @ solution
        return 1 - shared

    def _inverse_for_leverages(self) -> "_Dense | _LowRank":
        """Factorise the whole system where that is cheap, or where too many products matter."""
        size = max(len(self._curvature), len(self._problem.features) // 2)
        if size > _DENSE_ROWS:
            diagonal, products = self._heaviest_products(_NEGLIGIBLE_IN_INVERSE, _MAX_PRODUCTS)
            if size > _DENSE_LEVERAGE_ROWS or np.all(diagonal < (1 + _DOUBT) * self._curvature):
                return _LowRank(diagonal, products)
        return _Dense(self._dense_matrix())

    def _approximation(self, negligible: float, most: int, *, dense: bool) -> "_Dense | _LowRank":
        n_rows, n_points = len(self._curvature), len(self._problem.features)
        if dense and n_rows <= _DENSE_ROWS and n_points <= 2 * _DENSE_ROWS:
            return _Dense(self._dense_matrix())
        return _LowRank(*self._heaviest_products(negligible, most))

    def _link_columns(self, block: int) -> FloatArray:
        n_points = len(self._problem.features)
        return self._problem.link[:, block * n_points : (block + 1) * n_points]

    def _dense_matrix(self) -> FloatArray:
        matrix = np.diag(self._curvature)
        for index, block in enumerate(self._blocks):
            if self._problem.link is None:
                n_points = len(self._problem.features)
                rows = slice(index * n_points, (index + 1) * n_points)
                matrix[rows, rows] += block.dense()
            else:
                link = self._link_columns(index)
                matrix += link @ (link @ block.dense()).T
        return matrix

    def _heaviest_products(self, negligible: float, most: int) -> tuple[FloatArray, FloatArray]:
        """Return a diagonal d and products P, one a row, with diag(d) + P'P near the system."""
        link, n_rows = self._problem.link, len(self._curvature)
        squared_link = None if link is None else link * link
        softness = 1 / self._curvature
        if squared_link is not None:
            softness = squared_link.T @ softness
        sizes = [
            block.product_sizes(weights)
            for block, weights in zip(
                self._blocks, softness.reshape(len(self._blocks), -1), strict=True
            )
        ]
        ranked = np.sort(np.concatenate([size.ravel() for size in sizes]))[::-1]
        limit = min(most, _MAX_PRODUCT_ENTRIES // n_rows)
        cutoff = max(negligible, ranked[limit]) if len(ranked) > limit else negligible
        masks = [size > cutoff for size in sizes]

        n_points = len(self._problem.features)
        products = np.zeros((sum(int(mask.sum()) for mask in masks), n_rows))
        left_out, start = [], 0
        for index, (block, mask) in enumerate(zip(self._blocks, masks, strict=True)):
            own = products[start : (start := start + int(mask.sum()))]
            if link is None:
                local = own[:, index * n_points : (index + 1) * n_points]
            else:
                local = np.empty((len(own), n_points))
            block.write_products(mask, local)
            left_out.append(np.maximum(block.diagonal() - squared_norms(local.T), 0))
            if link is not None:
                own[:] = (self._link_columns(index) @ local.T).T
        remainder = np.concatenate(left_out)
        return self._curvature + (remainder if link is None else squared_link @ remainder), products


def _cholesky(matrix: FloatArray) -> FloatArray:
    try:
        return cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise SolverError(f"solver 'newton' failed. {error}") from error


class _Dense:
    def __init__(self, matrix: FloatArray) -> None:
        self._factor = _cholesky(matrix)

    def solve(self, v: FloatArray) -> FloatArray:
        return lapack.dpotrs(self._factor, v, lower=True)[0]

    def inverse_diagonal(self) -> FloatArray:
        return squared_norms(lapack.dtrtri(self._factor, lower=True)[0].T)


class _LowRank:
    """The inverse of diag(d) + P'P, by the Woodbury identity. Overwrites P."""

    def __init__(self, diagonal: FloatArray, products: FloatArray) -> None:
        self.diagonal, self._scale = diagonal, 1 / np.sqrt(diagonal)
        products *= self._scale
        self._products = products if len(products) else np.zeros((1, len(diagonal)))
        core = self._products @ self._products.T
        core[np.diag_indices_from(core)] += 1
        self._factor = _cholesky(core)

    def solve(self, v: FloatArray) -> FloatArray:
        scaled = self._scale * v
        weights = lapack.dpotrs(self._factor, self._products @ scaled, lower=True)[0]
        return self._scale * (scaled - weights @ self._products)

    def inverse_diagonal(self) -> FloatArray:
        whitened = lapack.dtrtri(self._factor, lower=True)[0] @ self._products
        return self._scale**2 * np.maximum(1 - squared_norms(whitened.T), 1e-12)
