"""Choose the axes of a shaped model, and the prior and the region of its control points.

An axis reads a column, the index or the scatter. A column has its own axis if it is the only one,
or has a curvature. The index stands for all the others. Quantiles may also follow the scatter.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.threads import table_threads
from posfn._base.typing import FloatArray
from posfn._columns.schema import check_table_size
from posfn._heads.scatter import SCATTER_ROWS, fit_scatter
from posfn._heads.shapes.axis import Axis, fit_axis
from posfn._heads.shapes.features import PlainColumn, ShapeFeatures, Source
from posfn._heads.shapes.index import IndexFit
from posfn._heads.shapes.logits import working_logits
from posfn._heads.shapes.model import ShapedModel
from posfn._heads.shapes.region import prior_root, shape_region, smooth_covariance
from posfn._heads.shapes.spec import Shapes
from posfn._heads.stationary import kernel_of
from posfn._heads.task import Plan, Sample, Settings, TablePlan
from posfn._kernels.basis import check_feature_size
from posfn._latent.learning import learn_table_kernel
from posfn._latent.model import EXACT_ROWS
from posfn._latent.rows import Roots, capped, find_roots
from posfn._latent.terms import TableKernel

# Pieces of a column's axis and of the index's: alone, and beside each other.
_COLUMN_PIECES, _INDEX_PIECES = 36, 10
_PAIRED_COLUMN_PIECES, _PAIRED_INDEX_PIECES = 12, 2
_ROWS_A_PIECE, _MOST_PIECES, _QUANTILE_PIECES = 5, 90, 18
_LEAST_SCATTER = 0.05  # in its logarithm, before the columns' scatter gets an axis
_LOGISTIC = 100.0  # beside the variance of the index's kernel


@dataclass(frozen=True)
class _Part:
    """An axis, and what it reads."""

    source: Source
    values: FloatArray  #: on the rows that count
    axis: Axis
    covariance: FloatArray  #: of its control points


def build_shaped(
    plan: Plan, sample: Sample, settings: Settings, shapes: Shapes, levels: FloatArray | None
) -> ShapedModel:
    """Return the model of a mean, or of the quantiles at `levels`."""
    assert plan.table is not None
    _check_size(sample, levels)
    if isinstance(settings.kernel, str) and settings.kernel != "auto":
        scales = plan.length_scales(settings.seed)
        settings = replace(settings, kernel=kernel_of(settings.kernel, scales))
    table, rows, X = plan.table, sample.rows, sample.X[sample.rows]
    column, has_index = _own_column(sample, shapes)
    parts = []
    with table_threads(len(rows)):
        roots = _roots(table, sample, shapes, settings.seed)
        index = _fit_index(table, sample, roots, shapes, settings) if has_index else None
        kernel = index.kernel if index else _kernel_without_index(sample, roots, settings)
        if column is not None:
            count = _PAIRED_COLUMN_PIECES if index else _lone_column_pieces(len(rows), levels)
            parts.append(_column_part(column, X, count, shapes, kernel))
        if index is not None:
            count = _PAIRED_INDEX_PIECES if column else _INDEX_PIECES
            parts.append(_index_part(index, sample, count, table))
        if index is not None and levels is not None:
            parts += _scatter_parts(index, sample)

    axes, covariances = tuple(p.axis for p in parts), [p.covariance for p in parts]
    landmarks = index.function.free.landmarks if index else X[:0]
    features = ShapeFeatures(kernel, landmarks, axes, tuple(p.source for p in parts))
    centre, spread = _centre_and_spread(table.targets[rows], sample.weights[rows])
    region = shape_region(axes, prior_root(covariances, levels), centre, spread, shapes.ceiling)
    coordinates = np.array([p.values for p in parts])
    return ShapedModel(features, rows, coordinates, covariances, region, settings, index)


def _check_size(sample: Sample, levels: FloatArray | None) -> None:
    assert sample.columns is not None
    check_table_size(sample.columns)
    if levels is not None and len(levels) > limits.SHAPED_QUANTILES:
        raise ValueError(
            f"{len(levels):,} quantiles are too many with monotonic_cst or upper_bound (limit "
            f"{limits.SHAPED_QUANTILES:,}). Use fewer quantiles."
        )
    check_feature_size(len(sample.rows), _MOST_PIECES + 5)


def _own_column(sample: Sample, shapes: Shapes) -> tuple[PlainColumn | None, bool]:
    """Return the column that has an axis of its own, and whether anything else varies."""
    assert sample.columns is not None
    X = sample.X[sample.rows]
    missing = np.isnan(X)
    varying = np.flatnonzero((X[0] != X).any(axis=0) & ~missing.all(axis=0))
    position = shapes.curved
    if position is None and len(varying) == 1 and not missing[:, varying].any():
        column = sample.columns.each[varying[0]]
        is_trend = column.kind == "numbers" or varying[0] in shapes.trends
        position = int(varying[0]) if is_trend and not column.period else None
    if position is None:
        return None, True
    present = X[~missing[:, position], position]
    is_alone = set(varying) <= {position} and len(present) in (0, len(X))
    return PlainColumn(position, float(np.median(present)) if len(present) else 0.0), not is_alone


def _roots(table: TablePlan, sample: Sample, shapes: Shapes, seed: int) -> Roots:
    assert sample.columns is not None
    targets = table.targets
    if shapes.ceiling is not None:  # their roots are then angles, which steady a proportion's noise
        targets = np.arcsin(np.sqrt(np.clip(targets, 0, shapes.ceiling) / shapes.ceiling)) ** 2
    roots = find_roots(
        sample.columns, sample.X, targets, sample.weights, tail=table.tail, seed=seed
    )
    return roots.head(EXACT_ROWS)


def _fit_index(
    table: TablePlan, sample: Sample, roots: Roots, shapes: Shapes, settings: Settings
) -> IndexFit:
    """Fit the index to the roots, or for proportions to their logits."""
    assert sample.columns is not None
    if table.are_proportions and shapes.ceiling is not None:
        shares = np.clip(table.targets[roots.rows] / shapes.ceiling, 0, 1)
        roots = working_logits(sample.columns, roots, shares, capped(sample.weights[roots.rows]))
    return IndexFit(sample.columns, roots, shapes, settings, table)


def _kernel_without_index(sample: Sample, roots: Roots, settings: Settings) -> Kernel:
    """Return the user's kernel, or a table kernel that has no free column to learn of."""
    assert sample.columns is not None
    if not isinstance(settings.kernel, str):
        return clone(settings.kernel)
    still = replace(roots, X=np.zeros_like(roots.X))
    return learn_table_kernel(sample.columns, still, settings.seed, settings.report)


def _lone_column_pieces(n_rows: int, levels: FloatArray | None) -> int:
    if levels is not None:
        return _QUANTILE_PIECES
    # Many rows can show a sharp step.
    return int(np.clip(n_rows // _ROWS_A_PIECE, _COLUMN_PIECES, _MOST_PIECES))


def _column_part(
    column: PlainColumn, X: FloatArray, n_pieces: int, shapes: Shapes, kernel: Kernel
) -> _Part:
    values, trend = column(X), shapes.trends.get(column.position, 0)
    axis = fit_axis(values, n_pieces, trend, shapes.curvature, straighten=True)
    if isinstance(kernel, TableKernel):
        return _Part(column, values, axis, smooth_covariance(axis, is_column=True))
    points = np.tile(np.median(X, axis=0), (axis.size, 1))
    points[:, column.position] = axis.inputs
    return _Part(column, values, axis, kernel(points, points))


def _index_part(index: IndexFit, sample: Sample, n_pieces: int, table: TablePlan) -> _Part:
    """Return a rising axis of the index, at values that did not see their own rows."""
    roots, values = index.roots, np.zeros(len(sample.X))
    if len(others := np.setdiff1d(sample.rows, roots.rows)):
        values[others] = index.function(sample.X[others])
    values[roots.rows] = index.left_out
    values = values[sample.rows]
    axis = fit_axis(values, n_pieces, trend=1)
    covariance = smooth_covariance(axis, is_column=False)
    if table.are_proportions:  # the logistic curve itself is then nearly free
        curve = expit(axis.inputs + np.average(roots.values, weights=roots.weights))
        covariance += _LOGISTIC * np.outer(curve, curve) / curve.max() ** 2
    return _Part(index.function, values, axis, covariance)


def _scatter_parts(index: IndexFit, sample: Sample) -> list[_Part]:
    """Return an axis for what the free columns say of the scatter, or none if they say little."""
    assert sample.columns is not None
    roots = index.roots.head(SCATTER_ROWS)
    residuals = roots.values - index.left_out[:SCATTER_ROWS]
    frozen, fitted = index.function.frozen(roots.X), index.function(roots.X)
    effects = fit_scatter(sample.columns, frozen, fitted, residuals - np.median(residuals)).effects
    values = effects(sample.X[sample.rows])
    if not values.std() > _LEAST_SCATTER:
        return []
    axis = fit_axis(values, n_pieces=1)
    return [_Part(effects, values, axis, smooth_covariance(axis, is_column=False))]


def _centre_and_spread(targets: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the mean of the targets above the floor, and a mean deviation that is not zero."""
    targets, weights = np.maximum(targets, 0), capped(weights)
    centre = float(np.average(targets, weights=weights))
    spread = float(np.average(np.abs(targets - centre), weights=weights))
    return centre, max(spread, 1e-4 * centre) or 1.0
