"""Choose the axes of a shaped model, and the prior and the region of its control points.

An axis reads a column, the index or the scatter. A column has its own axis if it is the only one,
or has a curvature. The index stands for all the others. Quantiles may also follow the scatter.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.distribution.learning import SCATTER_ROWS, fit_base
from posfn._heads.distribution.outcomes import Outcomes, Support
from posfn._heads.folds import even_rows
from posfn._heads.on_landmarks import kernel_of, length_scales
from posfn._heads.on_latent import latent_for, rows_for
from posfn._heads.path import Tuned
from posfn._heads.shapes.axis import Axis, Square, fit_axis
from posfn._heads.shapes.features import PlainColumn, ShapeFeatures, Source
from posfn._heads.shapes.region import prior_root, shape_region, smooth_covariance
from posfn._heads.shapes.spec import Shapes
from posfn._heads.shapes.spline import Spline
from posfn._heads.shapes.tuning import tune_spline
from posfn._heads.task import Plan, Sample, Settings, ValueTask
from posfn._kernels.basis import check_feature_size
from posfn._latent.model import Latent
from posfn._latent.monotone import Indices, Monotone, indices_of
from posfn._latent.rows import capped
from posfn._latent.terms import TableKernel, Terms

# Pieces of a column's axis and of the index's: alone, and beside each other.
_COLUMN_PIECES, _INDEX_PIECES = 36, 10
_PAIRED_COLUMN_PIECES, _PAIRED_INDEX_PIECES = 12, 2
_ROWS_A_PIECE, _MOST_PIECES, _QUANTILE_PIECES = 5, 90, 18
_LEAST_SCATTER = 0.05  # in its logarithm, before the columns' scatter gets an axis
_ROOM = 1.5  # in the root of the mean
_SQUARE = 1e4  # beside the variance of the index's kernel


@dataclass(frozen=True)
class _Part:
    """An axis, and what it reads."""

    source: Source
    values: FloatArray  #: on the rows that count
    axis: Axis
    covariance: FloatArray  #: of its control points
    held_out: FloatArray | None = None  #: the values from fits that did not see their rows


def build_spline(
    task: ValueTask,
    plan: Plan,
    sample: Sample,
    settings: Settings,
    shapes: Shapes,
    levels: FloatArray | None,
) -> Spline:
    """Return the tuned head of a mean, or of the quantiles at `levels`."""
    _check_size(sample, levels)
    if isinstance(settings.kernel, str) and settings.kernel != "auto":
        scales = length_scales(plan, sample, settings.seed)
        settings = replace(settings, kernel=kernel_of(settings.kernel, scales))
    rows, X, (column, has_index) = sample.rows, sample.X[sample.rows], _own_column(sample, shapes)
    kernel, latent, parts = _kernel_without_index(sample, settings), None, []
    if has_index and column and not plan.interactions:
        raise ValueError(
            "interactions=False cannot be combined with curvature_cst beside other columns. Drop "
            "one of them."
        )
    if has_index:
        latent, index = _fit_index(plan, sample, settings, shapes)
        kernel = latent.kernel
        count = _PAIRED_INDEX_PIECES if column else _INDEX_PIECES
        parts = [_index_part(latent, index, sample, count)]
        if levels is None:
            parts = [_with_square(parts[0], (shapes.ceiling or np.inf) / latent.rows.unit)]
        if not plan.interactions and shapes.ceiling is None:
            parts = [
                replace(
                    parts[0], axis=Square(0.0, 1.0, np.zeros(0), 1.0), covariance=np.ones((1, 1))
                )
            ]
        parts += [] if levels is None else _scatter_parts(latent, index, sample)
    if column is not None:
        count = _PAIRED_COLUMN_PIECES if has_index else _lone_column_pieces(len(rows), levels)
        parts.insert(0, _column_part(column, X, count, shapes, kernel))

    axes, covariances = tuple(p.axis for p in parts), [p.covariance for p in parts]
    landmarks = latent.landmarks if latent else X[:0]
    features = ShapeFeatures(kernel, landmarks, axes, tuple(p.source for p in parts))
    centre, spread = _centre_and_spread(plan.targets[rows], sample.weights[rows])
    region = shape_region(axes, prior_root(covariances, levels), centre, spread, shapes.ceiling)
    own = np.array([p.values for p in parts])
    coordinates = np.array([p.values if p.held_out is None else p.held_out for p in parts])
    tuned = Tuned(kernel, settings.alpha or 0.0)
    spline = Spline(features, rows, coordinates, own, region, tuned, settings, latent)
    if settings.alpha is not None and not plan.needs_held_out:
        return spline
    if latent is None:
        some = even_rows(X, task.targets[rows], SCATTER_ROWS)
    else:
        some = np.searchsorted(rows, latent.rows.positions[:SCATTER_ROWS])

    def unseen(train: IntArray, test: IntArray) -> FloatArray:
        places = coordinates[:, some[test]]
        if latent is not None and settings.cv is not None:
            places[int(column is not None)] = latent.given(train)[test, 0]
        return places

    return replace(
        spline, tuned=tune_spline(task, spline, sample, some, prior_root(covariances), unseen)
    )


def _check_size(sample: Sample, levels: FloatArray | None) -> None:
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


def _fit_index(
    plan: Plan, sample: Sample, settings: Settings, shapes: Shapes
) -> tuple[Latent, Indices]:
    assert sample.columns is not None
    rows = rows_for(plan, sample, settings.seed)
    monotone = Monotone(sample.columns, rows, shapes.trends, shapes.curved)
    latent = latent_for(plan, sample, settings, rows, monotone, shapes.ceiling)
    return latent, indices_of(latent.draws, rows, monotone.frozen, interactions=plan.interactions)


def _kernel_without_index(sample: Sample, settings: Settings) -> Kernel:
    """Return the user's kernel, or a table kernel that has no free column to learn of."""
    if isinstance(settings.kernel, str):
        return TableKernel(Terms((), (), (), None, 1.0), sample.columns)
    return clone(settings.kernel)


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


def _index_part(latent: Latent, index: Indices, sample: Sample, n_pieces: int) -> _Part:
    """Return a rising axis of the index."""
    rows, values = latent.rows.positions, np.zeros(len(sample.X))
    if len(others := np.setdiff1d(sample.rows, rows)):
        values[others] = index(sample.X[others])
    unseen = values.copy()
    values[rows], unseen[rows] = latent.own[:, 0], latent.held_out[:, 0]
    reached = np.append(values[sample.rows], unseen[sample.rows])
    if latent.times:  # leave a trend room to go on
        reached = np.append(reached, [reached.min() / _ROOM, reached.max() * _ROOM])
    axis = fit_axis(reached, n_pieces, trend=1)
    covariance = smooth_covariance(axis, is_column=False)
    return _Part(index, values[sample.rows], axis, covariance, unseen[sample.rows])


def _with_square(part: _Part, top: float) -> _Part:
    """Leave the index's square nearly free, since that is the latent mean."""
    axis, square = part.axis, part.axis.inputs * np.abs(part.axis.inputs)
    splines = axis(grid := np.linspace(axis.inputs[1], axis.inputs[-2], 10 * axis.size))
    square += np.linalg.lstsq(splines, grid * np.abs(grid) - splines @ square, rcond=0.05)[0]
    square = np.clip(square, 0, top)  # the outer control points must keep the bounds
    square = (square - square.mean()) / (np.ptp(square) or 1.0)
    return replace(part, covariance=part.covariance + _SQUARE * np.outer(square, square))


def _scatter_parts(latent: Latent, index: Indices, sample: Sample) -> list[_Part]:
    """Return an axis for what the free columns say of the scatter, or none if they say little."""
    assert sample.columns is not None
    rows, roots = latent.rows[:SCATTER_ROWS], latent.held_out[:SCATTER_ROWS, 0]
    seen = Outcomes.of(Support.of(rows.y), rows.y, np.ones(len(rows)), rows.groups)
    base, _ = fit_base(sample.columns, index.each[0].frozen(rows.X), roots**2, 0 * roots, seen)
    effects = base.widths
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
