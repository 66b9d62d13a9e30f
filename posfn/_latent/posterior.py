"""The one Gaussian posterior, of t = s (Φw + a local term) + noise, and its evidence.

Φ holds a few features a row, whose weights w have one prior variance a block. The local term is
taken as independent between neighbourhoods, and only `refined` joins them. A row whose scale s is
zero is held out.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import nnls

from posfn._base.linalg import cholesky, squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._latent import priors

_RESOLUTION = {np.float32: 1e-5, np.float64: 1e-8}  # the least noise, beside a unit variance
# Of the squared residual of conjugate gradients. Reaching the cap needs no warning: it gives
# rougher features, and the certificate is of the problem on whatever features there are.
_TOLERANCE, _MAX_ITER = 1e-6, 200
KNOWN_NOISE_ROWS = 15  # the weight of the belief that proportions have no more than their noise


def precision_for(n_rows: int) -> type:
    return np.float32 if n_rows > 1_000 else np.float64


@dataclass(frozen=True)
class Design:
    """Features on the rows, and the prior variances of their weights."""

    features: NDArray[Any]
    variances: FloatArray
    owners: IntArray  #: features of one owner share a variance, which owner 0 never changes
    n_signed: int = 0  #: the weights of so many last features may not be negative
    most: float = np.inf  #: that the evidence may make of a variance
    thrift: float = 0.0  #: a variance v has the prior v^(-thrift / 2), which ends a weak block

    @classmethod
    def of(cls, features: FloatArray, owners: Any, variances: Any) -> Self:
        features, size = (
            features.astype(precision_for(len(features)), copy=False),
            features.shape[1],
        )
        return cls(features, np.full(size, variances, float), np.full(size, owners, np.intp))

    def beside(self, other: Self | None) -> Self:
        """Append features with owners of their own."""
        if other is None or not len(other.owners):
            return self
        return type(self)(
            np.hstack([self.features, other.features], dtype=self.features.dtype),
            np.append(self.variances, other.variances),
            np.append(self.owners, other.owners + (other.owners > 0) * self.owners.max(initial=0)),
            other.n_signed,
            self.most,
            self.thrift,
        )

    def part(self, columns: Any, rows: Any = slice(None)) -> Self:
        """Return some features, with no signs."""
        features = self.features[rows][:, columns]
        return type(self)(
            features, self.variances[columns], self.owners[columns], 0, self.most, self.thrift
        )

    def on(self, rows: Any) -> Self:
        return replace(self, features=self.features[rows])

    def __matmul__(self, weights: FloatArray) -> FloatArray:
        return (self.features @ weights.astype(self.features.dtype)).astype(float)


def level_design(n_rows: int) -> Design:
    return Design.of(np.full((n_rows, 1), priors.LEVEL), 0, 1.0)


@dataclass(frozen=True)
class Near:
    """A local term on the rows. Its variance is a multiple of the noise."""

    matrix: NDArray[Any]
    groups: IntArray  #: a neighbourhood a row, the last one padded with -1

    @cached_property
    def blocks(self) -> FloatArray:
        return self.matrix[self.groups[:, :, None], self.groups[:, None, :]].astype(float)

    def blockwise(self, blocks: FloatArray, x: NDArray[Any]) -> NDArray[Any]:
        """Multiply x, a vector or a matrix, by a matrix for each neighbourhood."""
        parts = x.reshape(len(x), -1)[self.groups]
        parts[self.groups < 0] = 0
        product = np.empty((len(x) + 1, parts.shape[2]), x.dtype)
        product[self.groups] = blocks.astype(x.dtype, copy=False) @ parts
        return product[:-1].reshape(x.shape)


class Posterior:
    """The weights given the rows, and MacKay's next guess at the settings of greatest evidence.

    It takes `n_updates` such guesses, and uses all but the last. `others` is the Gram matrix of
    more rows and their count, and `misfit` what no weights can explain beside them. If the noise
    `is_known`, `least_noise` is also the likeliest.
    """

    weights: FloatArray

    def __init__(
        self,
        design: Design,
        scales: FloatArray,
        target: FloatArray,
        noise: float,
        *,
        n_updates: int = 0,
        least_noise: float = 0.0,
        is_known: bool = False,
        near: Near | None = None,
        others: tuple[FloatArray, int] | None = None,
        misfit: float = 0.0,
    ) -> None:
        self.design, self.scales, self.target, self.near = design, scales, target, near
        dtype = design.features.dtype
        if near is not None:
            own = np.append(scales, 0.0)[near.groups]
            covariances = near.blocks * own[:, :, None] * own[:, None, :] + np.eye(own.shape[1])
            factors = np.linalg.cholesky(covariances)
            self._whiteners = np.array([lapack.dtrtri(each, lower=1)[0] for each in factors])
            self._whiteners[np.abs(self._whiteners) < 1e-12] = 0.0  # denormal numbers are slow
        self._white = self._whiten(design.features * scales[:, None].astype(dtype))
        gram, count = gram_with(self._white, self._whiten(target)), int(np.count_nonzero(scales))
        gram[-1, -1] += misfit
        if others is not None:
            gram, count = gram + others[0], count + others[1]
        if is_known:
            gram[-1, -1] += KNOWN_NOISE_ROWS * least_noise
            count += KNOWN_NOISE_ROWS
        self.variances, self.noise = design.variances, max(noise, least_noise)
        for _ in range(max(n_updates, 1)):
            self.priors = self.variances / self.noise
            root, moment = self._condition(gram)
            if n_updates:
                self._update(gram, count, least_noise)
        self.strengths = np.diag(gram)[:-1] * self.priors  #: each feature's signal over noise
        if count := design.n_signed:
            # The free weights come first, so the rest of the root has them integrated out.
            signed = nnls(root[-count:, -count:].T, moment[-count:], maxiter=100 * len(root))[0]
            moment[-count:] = signed @ root[-count:, -count:]
            self.weights = np.append((self.factor @ moment)[:-count], signed)
        linear = design @ self.weights
        self.residuals = self._whiten(self._whiten(target - scales * linear), back=True)
        self.values = linear + self._within(self.residuals)

    def _condition(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        root = cholesky(gram[:-1, :-1] + np.diag(1 / self.priors))
        #: The weights' covariance is the noise times this times its transpose.
        self.factor: FloatArray = lapack.dtrtri(root, lower=True)[0].T
        moment = gram[:-1, -1] @ self.factor
        self.weights = self.factor @ moment
        return root, moment

    def _update(self, gram: FloatArray, count: int, least_noise: float) -> None:
        owners, weights = self.design.owners, self.weights
        least = _RESOLUTION[self.design.features.dtype.type]
        freedom = np.bincount(owners, 1 - squared_norms(self.factor) / self.priors)
        self.freedom = float(freedom.sum())  #: the weights that the rows decide
        variances = np.bincount(owners, weights**2) / np.maximum(freedom + self.design.thrift, 1e-9)
        self.variances = np.where(
            owners,
            np.clip(variances, least / 100, min(1e-3 / least, self.design.most))[owners],
            self.variances,
        )
        misfit = gram[-1, -1] - weights @ (2 * gram[:-1, -1] - gram[:-1, :-1] @ weights)
        self.noise = max(misfit / max(count - self.freedom, 1.0), least_noise, least)

    def _whiten(self, x: NDArray[Any], back: bool = False) -> NDArray[Any]:
        if self.near is None:
            return x
        return self.near.blockwise(self._whiteners.swapaxes(1, 2) if back else self._whiteners, x)

    def _within(self, residuals: FloatArray) -> FloatArray | float:
        """Return the local term that these residuals imply, within each neighbourhood."""
        if self.near is None:
            return 0.0
        return self.near.blockwise(self.near.blocks, self.scales * residuals)

    def refined(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weights, the local term's coefficients and the values, across neighbourhoods.

        This posterior preconditions conjugate gradients. Its own product with a direction is
        carried along, since single precision could not form it.
        """
        scales, near, weights, solution = self.scales, self.near, self.weights, self.residuals
        if near is None:
            return weights, np.zeros(0), self.values
        factor = self.factor[:, : len(weights) - self.design.n_signed]  # signed weights stay

        def images(x: FloatArray) -> tuple[FloatArray, FloatArray]:
            whole = (near.matrix @ (scales * x).astype(near.matrix.dtype)).astype(float)
            return whole, scales * (whole - self._within(x))

        local, across = images(solution)
        residual, least = -across, _TOLERANCE * (solution @ solution)
        direction, move, product, previous = 0 * residual, 0 * weights, 0 * residual, 1.0
        for _ in range(_MAX_ITER):
            white = self._whiten(residual)
            step = factor @ ((white.astype(self._white.dtype) @ self._white) @ factor)
            solved = self._whiten(white - self._white @ step.astype(self._white.dtype), back=True)
            if not (energy := residual @ solved) > least:
                break
            share, previous = energy / previous, energy
            direction, move = solved + share * direction, step + share * move
            product = residual + share * product
            whole, across = images(direction)
            length = energy / (direction @ (product + across))
            solution, weights = solution + length * direction, weights + length * move
            local, residual = local + length * whole, residual - length * (product + across)
        return weights, scales * solution, self.design @ weights + local

    def shared(self, own: slice) -> tuple[NDArray[Any], FloatArray]:
        """Return the slopes of minus the log evidence in some features, and their weights' moments.

        The moments are over the prior variance, so at the best one their trace is their count.
        """
        noise, dtype = self.design.variances[0] / self.priors[0], self._white.dtype
        covariance = self.factor @ self.factor[own].T
        pulls = np.outer(self.residuals / noise, self.weights[own]).astype(dtype)
        slopes = (self._white @ covariance.astype(dtype) - pulls) * self.scales[:, None].astype(
            dtype
        )
        moments = covariance[own] + np.outer(self.weights[own], self.weights[own]) / noise
        return slopes, moments / self.priors[own]

    def gain(self, own: Any) -> float:
        """Return the log evidence that these features add, by Savage and Dickey's ratio."""
        noise = self.design.variances[0] / self.priors[0]
        root = cholesky(self.factor[own] @ self.factor[own].T)
        scores = solve_triangular(root, self.weights[own], lower=True)
        return (
            float(scores @ scores / noise + np.log(np.diag(root) ** 2 / self.priors[own]).sum()) / 2
        )

    def unseen_deviations(self) -> FloatArray:
        """Return the deviation of each weight whose feature is zero on the rows, and else zero.

        A variance that rests on few weights is itself in doubt, and its mean is above its mode.
        """
        owners, variances = self.design.owners, self.design.variances
        freedom = np.bincount(owners, 1 - squared_norms(self.factor) / self.priors)[owners]
        return np.sqrt(variances * (1 + 2 / np.maximum(freedom, 1e-6))) * (self.strengths == 0)

    @property
    def log_prior(self) -> float:
        """What the log evidence has beside the log-likelihood, at a noise of 1."""
        shares = np.diag(self.factor) ** 2 / self.priors
        return float(np.sum(np.log(shares) - self.weights**2 / self.priors)) / 2

    @cached_property
    def influence(self) -> NDArray[Any]:
        """How each row's target moves the whitened weights."""
        return self._whiten(self._white @ self.factor.astype(self._white.dtype), back=True)

    @cached_property
    def leverages(self) -> FloatArray:
        local = np.zeros(len(self.scales) + 1)  # the last is the neighbourhoods' padding
        if self.near is not None:
            local[self.near.groups] = 1 - np.sum(self._whiteners**2, axis=1)
        most = 1 - 10 * _RESOLUTION[self.design.features.dtype.type]
        return np.clip(local[:-1] + squared_norms(self.influence), 0, most)

    def lighten(self) -> None:
        """Free `influence`, which is as large as the design, until it is asked for again."""
        vars(self).pop("influence", None)

    def doubts(self) -> FloatArray:
        """Return each value's variance given the other rows, over the noise."""
        return self.leverages / (1 - self.leverages) / np.maximum(self.scales**2, 1e-300)

    def left_out(
        self, shares: FloatArray | float = 1.0, *, keeps_level: bool = False
    ) -> FloatArray:
        """Return each row's value had that share of its weight been left out.

        Where the fit is flat, a level without the row would only tell that row's target.
        """
        level = keeps_level * self.scales**2 / (self.scales @ self.scales)
        pulls = shares * np.maximum(self.leverages - level, 0) / (1 - shares * self.leverages)
        return self.values - pulls * self.residuals / np.maximum(self.scales, 1e-150)


def gram_with(features: NDArray[Any], target: FloatArray) -> FloatArray:
    """Return the Gram matrix of the features with the target as a last column."""
    gram = np.empty((features.shape[1] + 1,) * 2)
    gram[:-1, :-1], gram[-1, -1] = features.T @ features, target @ target
    gram[-1, :-1] = gram[:-1, -1] = target.astype(features.dtype) @ features
    return gram
