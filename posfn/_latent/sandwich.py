"""The covariance of a posterior's weights, from the noise that the rows or the groups show."""

from typing import Any

import numpy as np

from posfn._base.linalg import cholesky
from posfn._base.typing import FloatArray, IntArray
from posfn._latent.posterior import KNOWN_NOISE_ROWS, Posterior

_POOLED = 0.15  # of a row's noise is taken from all the rows, and more as its leverage grows
_MOST_LEVERAGE = 0.9999


def sandwich(
    posterior: Posterior,
    groups: IntArray | None,
    least_noise: float = 0.0,
    *,
    is_known: bool = False,
    is_learned: bool = False,
) -> tuple[FloatArray, FloatArray]:
    """Return a factor of the weights' covariance, and the noise that each row shows.

    It is a sandwich around that noise, whose prior part stands for the bias. The residuals may
    only raise a known `least_noise`, and by one factor. They raise the prior with the noise,
    but one that `is_learned` at most twofold.
    """
    kept, squares = 1 - posterior.leverages, posterior.residuals**2
    known = KNOWN_NOISE_ROWS * is_known
    noise = float(squares.sum() + known * least_noise) / max(float(kept.sum() + known), 1.0)
    noise = max(noise, least_noise, 1e-300)
    pooled = 1.0 if is_known else np.minimum(_POOLED + 2 * posterior.leverages, 1.0)
    ratios = pooled + (1 - pooled) * squares / kept / noise
    if not posterior.is_whole:  # so many rows tell their variance function and their groups well
        return np.sqrt(noise) * posterior.factor, noise * ratios
    influence, dtype = posterior.influence, posterior.influence.dtype
    if groups is None:
        excess = (influence.T * (ratios - 1).astype(dtype)) @ influence
    else:
        excess = _excess_by_group(influence, posterior.residuals / np.sqrt(noise), groups)
    middle = excess + np.eye(len(posterior.factor))
    if is_learned and posterior.noise < noise / 2:
        middle -= (1 - 2 * posterior.noise / noise) * (
            np.eye(len(middle)) - influence.T @ influence
        )
    factor = posterior.factor.astype(dtype) @ cholesky(middle).astype(dtype)
    return np.sqrt(noise) * factor, noise * ratios


def _excess_by_group(influence: Any, residuals: FloatArray, groups: IntArray) -> FloatArray:
    """Return the covariance of the groups' pulls, less what independent rows would give.

    Each group's residuals are first stretched by what its own fit took (Bell and McCaffrey).
    """
    order, pulls = np.argsort(groups, kind="stable"), []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        left, sizes, right = np.linalg.svd(influence[rows], full_matrices=False)
        stretch = sizes / np.sqrt(1 - np.minimum(sizes**2, _MOST_LEVERAGE))
        pulls.append(stretch * (residuals[rows] @ left) @ right)
    return (1 - _POOLED) * (np.transpose(pulls) @ pulls - influence.T @ influence)
