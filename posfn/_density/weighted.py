"""Statistics of weighted points that outliers and ties cannot sway."""

import numpy as np
from scipy.spatial.distance import cdist

from posfn._base.typing import FloatArray, IntArray

_NEGLIGIBLE, _FEWEST_ROWS = 1e-5, 10  # of the whole weight
_CENTRES, _PROBES, _STEPS = 1_500, 400, 12  # of the kernel estimate that suggests length scales
_FIRST_BANDWIDTH, _NEAR_SHARE = 0.3, 0.95  # in spreads; the farthest probes may be outliers
_HALF_TRUST = 100  # points, at which the ratios of the columns' bandwidths count for half


def quantiles(x: FloatArray, weights: FloatArray, levels: FloatArray) -> FloatArray:
    """Return weighted quantiles, which under equal weights are those of `np.quantile`."""
    order = np.argsort(x, kind="stable")
    ranks = np.cumsum(weights[order]) - weights[order] / 2
    return np.interp(ranks[0] + levels * (ranks[-1] - ranks[0]), ranks, x[order])


def centres_and_spreads(X: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's median, and a spread that is 1 for a standard normal."""
    centres, spreads = np.zeros((2, X.shape[1]))
    starts = np.linspace(0, 0.75, 31)
    for axis, x in enumerate(X.T):
        # The median width of a quarter of the data ignores a far outlier and the gaps between
        # modes. Where it is 0, the untied points decide.
        found = quantiles(x, weights, np.r_[starts, starts + 0.25, 0.5])
        centres[axis], spreads[axis] = found[-1], np.median(found[31:-1] - found[:31]) / 0.75
        if spreads[axis] == 0 and (distances := np.abs(x - found[-1])).any():
            spreads[axis] = np.median(distances[distances > 0])
    return centres, spreads


def effective_count(weights: FloatArray) -> float:
    """Return how many rows of equal weight would say as much (Kish's formula)."""
    return float(1 / np.sum((weights / weights.sum()) ** 2))


def without_negligible(weights: FloatArray) -> FloatArray:
    """Zero the lightest weights. Their rows would take landmarks, and slow every solve."""
    rising = np.sort(weights)
    count = np.searchsorted(np.cumsum(rising), _NEGLIGIBLE * rising.sum())
    return np.where(weights < rising[max(min(count, len(rising) - _FEWEST_ROWS), 0)], 0.0, weights)


def thinned(weights: FloatArray, most: int, seed: int) -> tuple[IntArray, FloatArray]:
    """Draw `most` times in proportion to weight. Return the rows drawn, and what they stand for."""
    order = np.random.default_rng(seed).permutation(len(weights))
    mass = np.cumsum(weights[order])
    step = mass[-1] / most
    rows = np.unique(order[np.searchsorted(mass, step * (np.arange(most) + 0.5))])
    return rows, np.maximum(weights[rows], step)


def resolutions(X: FloatArray) -> FloatArray:
    """Return the usual step between a column's values, below which there is only rounding."""
    steps = (np.diff(np.unique(x)) for x in X.T)
    return np.array([np.quantile(each, 0.5, method="lower") if len(each) else 0 for each in steps])


def bandwidths(X: FloatArray, weights: FloatArray, spreads: FloatArray, seed: int) -> FloatArray:
    """Return a kernel estimate's bandwidth for each column, by EM on its held-out likelihood.

    Spreads alone mislead where the points lie on a thin ridge, or in tight clusters.
    """
    rows, sizes = thinned(weights, _CENTRES, seed)
    own, counts = thinned(sizes, _PROBES, seed)
    centres, least = X[rows] / spreads, resolutions(X) / spreads / 2
    least[least == 0] = _FIRST_BANDWIDTH  # a constant column
    widths = np.maximum(_FIRST_BANDWIDTH, least)
    for _ in range(_STEPS if len(rows) > 2 else 0):
        distances = cdist(centres[own] / widths, centres / widths, "sqeuclidean")
        distances[distances == 0] = np.inf  # the probe itself, and its copies
        nearest = distances.min(axis=1, keepdims=True)
        if not np.isfinite(nearest).all():
            break
        shares = sizes * np.exp(np.maximum(nearest - distances, -200) / 2) * (distances < 1e12)
        is_near = nearest[:, 0] <= np.quantile(nearest, _NEAR_SHARE, method="lower")
        shares *= (is_near * counts / np.maximum(shares.sum(axis=1), 1e-300))[:, None]
        squares = [np.vdot(shares, (x[own, None] - x) ** 2) for x in centres.T]
        widths = np.maximum(np.sqrt(np.array(squares) / counts[is_near].sum()), least)
    # On few points their ratios are mostly noise.
    common, trust = np.exp(np.log(widths).mean()), len(rows) / (len(rows) + _HALF_TRUST)
    return spreads * common * (widths / common) ** trust
