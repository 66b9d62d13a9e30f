"""Per-feature length scales, by the marginal likelihood of a Gaussian process.

`GaussianProcessRegressor` builds an n x n x d tensor for each gradient, and has no prior,
row weights or composite likelihood. This needs only n x n matrices.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray

_BLOCK_ROWS = 400
_MAX_BLOCKS = 3
_LOG_SCALE_BOUNDS = (np.log(2e-3), np.log(1e3))
_LOG_NOISE_BOUNDS = (np.log(1e-6), np.log(1e2))

_Block = tuple[FloatArray, FloatArray, FloatArray]  # inputs, targets, and relative noise


def feature_spreads(X: FloatArray) -> FloatArray:
    """Return each column's standard deviation, or its size where it is constant."""
    size = np.abs(X).max(axis=0)
    size[size == 0] = 1.0
    spread = (X / size).std(axis=0)
    return size * np.where(spread > 1e-14, spread, 1.0)


def learn_length_scales(
    X: FloatArray, y: FloatArray, weights: FloatArray, *, seed: int
) -> FloatArray:
    """Return length scales in the units of X, for a Matérn 5/2 kernel."""
    spreads = feature_spreads(X)
    n_rows, n_inputs = X.shape
    if n_rows < 3 or np.ptp(y) == 0:
        return spreads * np.sqrt(n_inputs)
    chosen = np.random.default_rng(seed).permutation(n_rows)[: _BLOCK_ROWS * _MAX_BLOCKS]
    Z = (X[chosen] - X[chosen].mean(axis=0)) / spreads
    target = (y[chosen] - y.mean()) / feature_spreads(y[:, None])
    noise = weights[chosen].mean() / np.maximum(weights[chosen], 1e-6 * weights[chosen].mean())
    # Independent blocks use more of the data than one block, at linear cost.
    parts = np.array_split(np.arange(len(chosen)), max(round(len(chosen) / _BLOCK_ROWS), 1))
    blocks = [(Z[part], target[part], noise[part]) for part in parts]

    def isotropic(scale: float, ratio: float) -> FloatArray:
        return np.log([*np.full(n_inputs, scale * np.sqrt(n_inputs)), ratio])

    with tuned_threads(0):
        # The likelihood often has a rough and a smooth optimum, so descend from both sides.
        grid = [isotropic(scale, ratio) for scale in (0.01, 0.03, 0.1) for ratio in (0.03, 1.0)]
        rough = min(grid, key=lambda theta: _evidence(theta, blocks[0], False)[0])
        starts = (rough, isotropic(0.4, 0.2), isotropic(1.5, 0.2))
        optima = [_descend(start, blocks[:1]) for start in starts]
        best = min(optima, key=lambda optimum: _objective(optimum, blocks)[0])
        if len(blocks) > 1:
            best = _descend(best, blocks)
    return spreads * np.exp(best[:-1])


def _descend(start: FloatArray, blocks: list[_Block]) -> FloatArray:
    return minimize(
        _objective,
        start,
        args=(blocks,),
        jac=True,
        method="L-BFGS-B",
        bounds=[_LOG_SCALE_BOUNDS] * (len(start) - 1) + [_LOG_NOISE_BOUNDS],
        options={"maxiter": 40, "ftol": 1e-5},
    ).x


def _objective(theta: FloatArray, blocks: list[_Block]) -> tuple[float, FloatArray]:
    """Negative log posterior. A Student prior asks for evidence before the scales differ."""
    deviation = theta[:-1] - theta[:-1].mean()
    pull = 4 * deviation / (1 + deviation**2)
    value, gradient = 2 * float(np.log1p(deviation**2).sum()), np.append(pull - pull.mean(), 0.0)
    for block in blocks:
        block_value, block_gradient = _evidence(theta, block, True)
        value, gradient = value + block_value, gradient + block_gradient
    # L-BFGS-B's first step is the gradient itself, so keep that of order one.
    size = sum(len(block[1]) for block in blocks) / 5
    return value / size, gradient / size


def _evidence(theta: FloatArray, block: _Block, with_gradient: bool) -> tuple[float, FloatArray]:
    """Negative log marginal likelihood, with the signal variance profiled out.

    `theta` holds the log length scales, then the log ratio of noise to signal.
    """
    Z, y, noise = block
    Z, noise = Z / np.exp(theta[:-1]), noise * np.exp(theta[-1])
    # d gram / d log(scale j) = 5/3 slope * (difference in input j)**2
    distance = np.minimum(cdist(Z, Z) * 5**0.5, 100)  # denormal numbers are slow
    decay = np.exp(-distance)
    slope = (1 + distance) * decay
    gram = slope + distance * distance * decay / 3
    gram[np.diag_indices_from(gram)] += noise + 1e-9
    factor, _ = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    coefficients = lapack.dpotrs(factor, y, lower=True)[0]
    variance = max(y @ coefficients / len(y), 1e-300)
    value = float(len(y) / 2 * np.log(variance) + np.log(np.diag(factor)).sum())
    if not with_gradient:
        return value, np.zeros_like(theta)
    inverse = lapack.dpotri(factor, lower=True)[0]
    inverse = inverse + np.tril(inverse, -1).T
    pull = inverse - np.outer(coefficients, coefficients / variance)
    noise_gradient = np.diag(pull) @ noise / 2
    pull *= slope
    scale_gradient = pull.sum(axis=1) @ Z**2 - np.einsum("ij,ij->j", Z, pull @ Z)
    return value, np.append(5 / 3 * scale_gradient, noise_gradient)
