"""Finite features of a kernel, from landmarks chosen by pivoted Cholesky."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, solve_triangular
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.linalg import row_blocks, squared_norms
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_box
from posfn._kernels.basis import blank_features
from posfn._kernels.gaussian_squares import Bumps
from posfn._kernels.kernels import gaussian_form, kernel_gradient, kernel_hessian
from posfn._stored import Part

_POOL_ROWS = 3_000  # landmarks come from a sample of this size
_FEW_ROWS, _LEAST_ON_FEW_ROWS = 400, 220  # there, landmarks are cheap
_CANDIDATES = 8
_MILD_WEIGHT = 300.0  # of a bump in a feature; it leaves an integral ten digits


@dataclass(frozen=True)
class Budget:
    """Where the search for landmarks stops.

    n_components="auto" takes from `least` to `most`, until they explain all but `share` of
    the trace. Any search ends at a residual of `rank_tolerance`, relative to the diagonal.
    """

    least: int = 130
    most: int = 300
    share: float = 3e-3
    rank_tolerance: float = 1e-12


@dataclass(frozen=True, eq=False)
class KernelFeatures(Part):
    """phi(x) = inverse(L) k(Z, x) with LL' = k(Z, Z), then a constant 1 for an intercept."""

    kernel: Kernel
    landmarks: FloatArray  #: Z
    whitening: FloatArray  #: the transpose of inverse(L)
    intercept: bool

    @property
    def size(self) -> int:
        return len(self.landmarks) + self.intercept

    def __call__(self, X: FloatArray) -> FloatArray:
        features = blank_features(len(X), self.size)
        for rows in row_blocks(*features.shape):
            with np.errstate(over="ignore", invalid="ignore"):
                similarities = self.kernel(X[rows], self.landmarks)
            if not np.all(np.isfinite(similarities)):
                raise _kernel_error(self.kernel, "finite")
            features[rows, : len(self.landmarks)] = similarities @ self.whitening
        return features

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives of phi, of shape (rows, inputs, features)."""
        derivatives = np.zeros((*X.shape, self.size))
        slopes = kernel_gradient(self.kernel, X, self.landmarks).transpose(0, 2, 1)
        derivatives[:, :, : len(self.landmarks)] = slopes @ self.whitening
        return derivatives

    def second_derivatives(self, X: FloatArray) -> FloatArray:
        """Return the Hessians of phi, of shape (rows, inputs, inputs, features)."""
        bends = np.moveaxis(kernel_hessian(self.kernel, X, self.landmarks), 1, -1) @ self.whitening
        return np.pad(bends, [(0, 0)] * 3 + [(0, int(self.intercept))])

    def integrals(self, box: ArrayLike) -> FloatArray:
        """Return the integral of phi phi' over a box."""
        height, precisions = gaussian_form(self.kernel)
        if not precisions.all():
            raise NotImplementedError(f"Integrals need finite length scales; got {self.kernel}.")
        box = check_box("box", box, self.landmarks.shape[1])
        if self.intercept and np.isinf(box).any():
            raise ValueError("box must be finite under fit_intercept=True: 1 has no integral.")
        if np.any(box[:, 0] == box[:, 1]):
            return np.zeros((self.size, self.size))
        bumps = Bumps(self.landmarks, np.broadcast_to(precisions**-0.5, len(box)), self.intercept)
        weights = block_diag(height * self.whitening, np.eye(int(self.intercept)))
        # Round-off grows with the weights' square in the closed form, but not in the root.
        if np.abs(self.whitening).max() * np.sqrt(height) < _MILD_WEIGHT:
            return weights.T @ bumps.integrals(box) @ weights
        root = bumps.integral_root(box) @ weights
        return root.T @ root


def fit_features(
    kernel: Kernel,
    X: FloatArray,
    n_components: int | str | None,
    *,
    intercept: bool,
    seed: int,
    budget: Budget | None = None,
) -> tuple[KernelFeatures, IntArray]:
    """Return the features and the rows of X that are their landmarks."""
    rng = np.random.default_rng(seed)
    if budget is None:
        budget = Budget(least=_LEAST_ON_FEW_ROWS) if len(X) < _FEW_ROWS else Budget()
    pool = np.arange(len(X))
    if len(X) > _POOL_ROWS:
        pool = np.sort(rng.choice(len(X), _POOL_ROWS, replace=False))
    limit = min(limits.LANDMARKS, limits.FEATURE_ENTRIES // len(X) - 1)
    if isinstance(n_components, str):
        budget = replace(budget, most=min(budget.most, limit // 2))
    else:
        count = min(n_components or limit + 1, limit + 1)
        budget = replace(budget, least=count, most=count)
    with tuned_threads(0):
        _check_positive_semidefinite(kernel, X[rng.permutation(pool)[:60]])
        for _ in range(20):
            pivots, L = _pivoted_cholesky(kernel, X[pool], budget, rng)
            if len(pivots) > limit:
                raise ValueError(
                    f"n_components={n_components} needs more than {limit:,} landmarks on "
                    f"{len(X):,} rows, which is too large for memory. Use a smaller n_components."
                )
            rows = pool[pivots]
            whitening = solve_triangular(L, np.eye(len(L)), lower=True).T
            features = KernelFeatures(kernel, X[rows], whitening, intercept)
            if len(X) <= _POOL_ROWS or n_components is not None:
                break
            missed = _unexplained_rows(features, X, budget.rank_tolerance)
            if not len(missed):
                break
            pool = np.union1d(rows, missed[:_POOL_ROWS])
    return features, rows


def _pivoted_cholesky(
    kernel: Kernel, X: FloatArray, budget: Budget, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    residual = np.array(kernel.diag(X), dtype=float)
    if not np.all(np.isfinite(residual)):
        raise _kernel_error(kernel, "finite")
    peak, trace = residual.max(), residual.sum()
    if peak == 0:  # the zero kernel: one landmark, whose feature vanishes
        return np.zeros(1, dtype=np.intp), np.ones((1, 1))
    columns = np.empty((min(budget.most, len(X)), len(X)))
    pivots: list[int] = []
    draws = rng.random((len(columns), _CANDIDATES))
    for step, draw in enumerate(draws):
        if residual.min() < -1e-6 * peak:
            raise _kernel_error(kernel, "positive semidefinite")
        cumulative = np.cumsum(np.maximum(residual, 0))
        pivot = int(residual.argmax())
        if residual[pivot] <= budget.rank_tolerance * peak:
            break
        if step >= budget.least and cumulative[-1] <= budget.share * trace:
            break
        # The largest residual is often an outlier; the best of a few draws follows the data.
        candidates = np.searchsorted(cumulative, draw * cumulative[-1])
        drawn = int(candidates[residual[candidates].argmax()])
        if residual[drawn] > max(0.05 * residual[pivot], 1e-8 * peak):
            pivot = drawn
        column = kernel(X[pivot : pivot + 1], X)[0] - columns[:step, pivot] @ columns[:step]
        columns[step] = column / np.sqrt(residual[pivot])
        residual -= columns[step] ** 2
        residual[pivot] = 0
        pivots.append(pivot)
    return np.array(pivots, dtype=np.intp), np.tril(columns[: len(pivots), pivots].T)


def _unexplained_rows(features: KernelFeatures, X: FloatArray, tolerance: float) -> IntArray:
    """Return the rows outside the landmarks' span, the farthest first."""
    diagonal = features.kernel.diag(X)
    residual = diagonal + features.intercept
    for rows in row_blocks(len(X), features.size):
        residual[rows] -= squared_norms(features(X[rows]))
    missed = np.flatnonzero(residual > 1e3 * tolerance * diagonal.max())
    return missed[np.argsort(-residual[missed])]


def _check_positive_semidefinite(kernel: Kernel, X: FloatArray) -> None:
    with np.errstate(all="ignore"):
        gram = kernel(X, X)
    if not np.all(np.isfinite(gram)):
        raise _kernel_error(kernel, "finite")
    slack = 1e-8 * len(X) * np.abs(gram).max()
    if np.abs(gram - gram.T).max() > slack or np.linalg.eigvalsh(gram)[0] < -slack:
        raise _kernel_error(kernel, "positive semidefinite")


def _kernel_error(kernel: Kernel, lacking: str) -> ValueError:
    with np.errstate(invalid="ignore"):  # a ConstantKernel prints its square root
        return ValueError(
            f"kernel {kernel} is not {lacking} on X. Check its parameters and the scale of X, or "
            "use kernel='auto'."
        )
