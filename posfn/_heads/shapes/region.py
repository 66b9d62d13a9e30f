"""The control points that have every shape, and the penalty on them."""

from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.special import ndtri
from sklearn.gaussian_process.kernels import Matern

from posfn._base.linalg import cholesky
from posfn._base.typing import FloatArray
from posfn._heads.shapes.axis import Axis
from posfn._solvers.spline_problem import Region

# Length scales, in ranges of the data. They are long, so the penalty is nearly a smoothing
# spline's. Chosen on 28 real curves and seven tables.
_COLUMN, _INDEX = Matern(5.0, nu=1.5), Matern(2.0, nu=2.5)
_LEVELS = Matern(12.0, nu=1.5)  # in normal scores: quantiles are nearly a location and a scale
_CONSTANT, _SLOPE, _JITTER = 1e3, 3.0, 1e-10  # beside the kernel's variance


def _kron(parts: list[FloatArray]) -> FloatArray:
    return reduce(lambda a, b: np.asarray(np.kron(a, b), float), parts)


def smooth_covariance(axis: Axis, *, is_column: bool) -> FloatArray:
    """Return the prior covariance of an axis's control points."""
    places = np.arcsinh(axis.places) if axis.curvature else axis.places
    places = (places - np.median(places))[:, None] / axis.bulk
    return _COLUMN(places) + _SLOPE * places * places.T if is_column else _INDEX(places)


def prior_root(covariances: list[FloatArray], levels: FloatArray | None = None) -> FloatArray:
    """Return a root of the covariance of all the control points. Each level's height is free."""
    covariance = _kron(covariances)
    size, across = float(np.mean(np.diag(covariance))) or 1.0, np.ones((1, 1))
    if levels is not None:
        across = _LEVELS(ndtri(levels)[:, None])
    heights = np.kron(np.eye(len(across)), np.full_like(covariance, _CONSTANT * size))
    return cholesky(np.kron(across, covariance) + heights + _JITTER * size * np.eye(len(heights)))


def shape_region(
    axes: tuple[Axis, ...], root: FloatArray, centre: float, spread: float, ceiling: float | None
) -> Region:
    """Return the region of ordered levels, each with the axes' shapes, from 0 to `ceiling`.

    `centre` and `spread` describe the targets, so that the start is of their size.
    """
    sizes = [axis.size for axis in axes]
    sizes.insert(0, n_levels := len(root) // int(np.prod(sizes)))

    def along(position: int, rows: FloatArray) -> sparse.csr_array:
        parts = [rows if k == position else np.eye(size) for k, size in enumerate(sizes)]
        return reduce(sparse.kron, map(sparse.csr_array, parts))

    rows = [-along(0, np.diff(np.eye(n_levels), axis=0, prepend=0))]
    rows += [-along(k + 1, axis.inequalities()) for k, axis in enumerate(axes)]
    limits = np.zeros(sum(part.shape[0] for part in rows))
    top = np.inf if ceiling is None else ceiling
    if ceiling is not None:
        rows.append(along(0, np.eye(n_levels)[-1:]))
        limits = np.r_[limits, np.full(rows[-1].shape[0], ceiling)]
    centre = float(np.clip(centre, 0, top))
    low, high = max(centre - spread, centre / 2), min(centre + spread, (centre + top) / 2)
    examples = [np.linspace(1, 0.5, n_levels)[::-1], *(axis.example() for axis in axes)]
    start = low + 0.9 * (high - low) * _kron(examples)
    inside = solve_triangular(root, start - centre, lower=True)
    return Region(centre, root, sparse.csr_array(sparse.vstack(rows)), limits, inside)
