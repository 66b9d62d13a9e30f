"""A Gaussian process's linear algebra: solve (PP' + K + D) a = t, and measure the errors.

P is thin, with a few features a row. K is a local, short-range kernel's matrix, and D the noise.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.linalg import cholesky, inverse, whitener
from posfn._base.typing import FloatArray, IntArray

_TOLERANCE = 1e-4  # of the squared residual, in standard deviations
# Four real tables of up to 9,000 rows took under 10 steps. Reaching the cap needs no warning: it
# gives rougher features, and the certificate is of the problem on whatever features there are.
_MAX_ITER = 100
EXACT_NOISE_ROWS = 15  # the weight of the belief that proportions have no more than their noise
_MOST_LEVERAGE = 0.99
_POOLED = 0.15  # of a row's noise is taken from all the rows, and more as its leverage grows


@dataclass(frozen=True)
class Errors:
    """What the residuals of a fit say of its errors."""

    factor: FloatArray  #: of the weights' covariance
    leverages: FloatArray
    excess: FloatArray  #: each row's variance over the one that the fit assumed

    def left_out(self, fitted: FloatArray, residuals: FloatArray, share: float = 1.0) -> FloatArray:
        """Return about each row's fit had it been left out. These rows are `share` of the fit's."""
        leverages = share * self.leverages
        return fitted - residuals * leverages / (1 - leverages)


class Process:
    """A Gaussian process conditioned on some rows, by preconditioned conjugate gradients.

    The preconditioner keeps K within neighbourhoods only, and is inverted by Woodbury's identity.
    """

    def __init__(
        self,
        thin: FloatArray,
        noise: FloatArray,
        local: NDArray[Any] | None = None,
        groups: list[IntArray] | None = None,
    ) -> None:
        """Condition on the rows in `groups`, which are their neighbourhoods, or on every row."""
        groups = [np.arange(len(thin))] if groups is None else groups
        self._local, self._n_rows = local, len(thin)
        self._rows = np.concatenate(groups)
        self._noise, self._thin = noise[self._rows], thin[self._rows]
        ends = np.cumsum([0, *map(len, groups)])
        self._parts = [slice(*pair) for pair in pairwise(ends)]
        self._whiteners = [
            whitener(local[np.ix_(group, group)] + np.diag(noise[group]))
            for group in groups
            if local is not None
        ]
        self._white = self._whiten(self._thin)
        self._covariance = inverse(self._white.T @ self._white + np.eye(thin.shape[1]))

    def _whiten(self, x: FloatArray, back: bool = False) -> FloatArray:
        if self._local is None:
            return (x.T / np.sqrt(self._noise)).T
        white = np.empty_like(x)
        for W, part in zip(self._whiteners, self._parts, strict=True):
            np.matmul(W if back else W.T, x[part], out=white[part])
        return white

    def _precondition(self, residual: FloatArray) -> FloatArray:
        white = self._whiten(residual)
        return self._whiten(white - self._white @ (self._covariance @ (white @ self._white)), True)

    def _padded(self, x: FloatArray) -> FloatArray:
        padded = np.zeros(self._n_rows)
        padded[self._rows] = x
        return padded

    def solve(self, target: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weights P'a, the coefficients a, and Ka on every row."""
        residual, image = target[self._rows], np.zeros(self._n_rows)
        if self._local is None:
            return self._covariance @ (self._whiten(residual) @ self._white), image, image
        solution, direction = np.zeros(len(residual)), self._precondition(residual)
        first = energy = residual @ direction
        for _ in range(_MAX_ITER):
            if not energy > _TOLERANCE * first:
                break
            near = self._local @ self._padded(direction).astype(self._local.dtype)
            product = (
                near[self._rows] + self._noise * direction + self._thin @ (direction @ self._thin)
            )
            length = energy / (direction @ product)
            solution, image = solution + length * direction, image + length * near
            residual = residual - length * product
            preconditioned = self._precondition(residual)
            energy, previous = residual @ preconditioned, energy
            direction = preconditioned + energy / previous * direction
        # P'a magnifies what is left of the residual, so fit that by the thin part directly.
        weights = solution @ self._thin + self._covariance @ (self._whiten(residual) @ self._white)
        return weights, self._padded(solution), image

    def errors(self, residuals: FloatArray, *, bias: float = 1.0, is_exact: bool = False) -> Errors:
        """Return the posterior covariance, as a sandwich around the noise that each row shows.

        The prior's part of it stands for the bias, and counts `bias` times. If the noise
        `is_exact`, as that of a proportion is, the residuals may only raise it, and by one factor.
        """
        pulls = self._whiten(self._white, back=True)
        moves, own = pulls @ self._covariance, 1 / self._noise
        if self._local is not None:
            own = np.concatenate([np.sum(W * W, axis=1) for W in self._whiteners])
        kept = self._noise * (own - np.einsum("ij,ij->i", moves, pulls))
        kept = np.clip(kept, 1 - _MOST_LEVERAGE, 1.0)
        squares = residuals[self._rows] ** 2 / self._noise
        prior = EXACT_NOISE_ROWS if is_exact else 0
        dispersion = float(squares.sum() + prior) / max(float(kept.sum() + prior), 1.0)
        dispersion = max(dispersion, 1.0 if is_exact else 1e-300)
        pooled = 1.0 if is_exact else np.minimum(_POOLED + 2 * (1 - kept), 1.0)
        ratios = pooled + (1 - pooled) * squares / kept / dispersion
        covariance = self._covariance + (moves.T * ((ratios - 1) * self._noise)) @ moves
        covariance -= (1 - bias) * self._covariance @ self._covariance
        return Errors(
            np.sqrt(dispersion) * cholesky(covariance),
            self._padded(1 - kept),
            dispersion * self._padded(ratios),
        )
