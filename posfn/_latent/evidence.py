"""Raise the evidence, or marginal likelihood, of a Gaussian model.

Variances have MacKay's closed-form updates. A kernel's scales take steps along their gradient.
"""

from dataclasses import dataclass

import numpy as np

from posfn._base.linalg import inverse
from posfn._base.typing import FloatArray, IntArray

_LEAST_NOISE = 1e-5  # beside a target of unit variance; single precision resolves no less
_VARIANCES = (1e-7, 1e2)
_FIRST_STEP, _LARGEST_STEP = 0.4, 0.7  # in a logarithm


@dataclass(frozen=True)
class Posterior:
    """A linear model whose weights have one prior variance a block, and MacKay's next guess."""

    mean: FloatArray
    covariance: FloatArray
    hat_core: FloatArray  #: the covariance over the noise that it assumed
    variances: FloatArray
    noise: float


def gram_with(features: FloatArray, target: FloatArray) -> FloatArray:
    """Return the Gram matrix of the features with the target as a last column."""
    stacked = np.column_stack([features, target.astype(features.dtype)])
    return (stacked.T @ stacked).astype(float)


def update_variances(
    gram: FloatArray,
    n_rows: int,
    owners: IntArray,
    variances: FloatArray,
    noise: float,
    steps: int = 1,
) -> Posterior:
    """Take `steps` of MacKay's updates. `gram` is that of the features, then the target.

    `owners` gives each feature's block, as an index into `variances`.
    """
    features, moment, square = gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
    for _ in range(steps):
        prior = variances[owners]
        covariance = inverse(features / noise + np.diag(1 / prior))
        hat_core = covariance / noise
        mean = hat_core @ moment
        freedom = np.bincount(owners, 1 - np.diag(covariance) / prior, len(variances))
        sizes = np.bincount(owners, mean**2, len(variances))
        variances = np.clip(sizes / np.maximum(freedom, 1e-9), *_VARIANCES)
        misfit = square - mean @ (2 * moment - features @ mean)
        noise = max(misfit / max(n_rows - freedom.sum(), 1.0), _LEAST_NOISE)
    return Posterior(mean, covariance, hat_core, variances, noise)


class SignDescent:
    """Resilient steps (Rprop). They use only signs, so round-off and resampling do no harm."""

    def __init__(self, start: FloatArray) -> None:
        self.position = start.copy()
        self._steps, self._last = np.full(len(start), _FIRST_STEP), np.zeros(len(start))

    def step(self, gradient: FloatArray) -> None:
        agreement = np.sign(gradient) * self._last
        self._steps = np.minimum(
            self._steps * np.choose(agreement.astype(int) + 1, [0.5, 1.0, 1.2]), _LARGEST_STEP
        )
        self._last = np.where(agreement < 0, 0.0, np.sign(gradient))
        self.position -= self._last * self._steps


def joint_gradient(
    weighted: FloatArray, radii: FloatArray, left: FloatArray, right: FloatArray, softness: float
) -> tuple[FloatArray, float, float]:
    """Return a function's slopes in the logs of a joint kernel's scales, softness and variance.

    `weighted` is its gradient in the kernel's matrix times that matrix, and is overwritten.
    The matrices may be stacks.
    """
    total = float(weighted.sum(dtype=float))
    weighted /= radii
    pull = weighted.astype(float)
    rows, columns = pull.sum(axis=-1)[..., None], pull.sum(axis=-2)[..., None]
    axes = tuple(range(left.ndim - 1))
    scales = ((2 * (pull @ right) - rows * left) * left).sum(axes) - (columns * right**2).sum(axes)
    return scales, softness * (total - softness * float(rows.sum())), total
