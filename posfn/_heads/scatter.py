"""How widely observations scatter about a fit, as a function of the fit and the columns."""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._columns.aspects import find_aspects
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Coordinate, evaluate, slopes
from posfn._latent.posterior import Design, Posterior
from posfn._stored import Part

SCATTER_ROWS = 4_000
_FEWEST_ROWS = 40  # on fewer, only the fit's own level can show
_MOST_BLOCKS, _MOST_LABELS = 10, 30
_KNOTS, _WAVES = 17, 6
_STEPS, _LARGEST_RATIO = 7, 5.0  # a residual counts up to this many times its expected size
_NARROWEST = 1e-3  # of the mean residual


@dataclass(frozen=True, eq=False)
class Effects(Part):
    """A sum of one function a column."""

    parts: tuple[Coordinate, ...]

    def __call__(self, X: FloatArray) -> FloatArray:
        return evaluate(self.parts, X).sum(axis=1)

    def gradient(self, X: FloatArray) -> FloatArray:
        rates, owners = slopes(self.parts, X)
        return rates @ (owners[:, None] == np.arange(X.shape[1]))


@dataclass(frozen=True, eq=False)
class Scatter(Part):
    """A residual's mean size, whose logarithm is a curve of the fit plus the columns' effects."""

    knots: FloatArray  #: values of the fit
    heights: FloatArray
    effects: Effects
    least: float

    def __call__(self, X: FloatArray, fitted: FloatArray) -> FloatArray:
        return self.least + np.exp(np.interp(fitted, self.knots, self.heights) + self.effects(X))


def fit_scatter(
    columns: Columns,
    X: FloatArray,
    fitted: FloatArray,
    residuals: FloatArray,
    n_components: int | str | None = None,
) -> Scatter:
    """Fit a Gamma regression to the sizes of held-out residuals, with amplitudes by evidence."""
    knots = np.unique(np.quantile(fitted, np.linspace(0, 1, _KNOTS)))
    sizes = np.abs(residuals)
    if not (unit := float(np.mean(np.minimum(sizes, np.quantile(sizes, 0.99))))):
        return Scatter(knots, np.full(len(knots), -700.0), Effects(()), 1e-300)
    sizes, ranks = sizes / unit, np.linspace(0, 1, len(knots))
    orders = np.arange(1, _WAVES + 1)
    # Noise is often a power of the mean, which is a line in this logarithm.
    logs = np.log(np.maximum(knots, 0) + 0.01 * np.abs(knots).mean() + 1e-300)
    curves = np.column_stack(
        [logs - logs.mean(), np.cos(np.pi * np.outer(ranks, orders)) / orders**2, ranks**0]
    )
    levels = np.column_stack([np.interp(fitted, knots, curve) for curve in curves.T])
    blocks = [levels[:, :1], levels[:, 1:-1], levels[:, -1:]]
    weights, predicted = _fit_sizes(blocks, sizes, np.zeros(len(X)))
    # Few landmarks ask for a small, quick model, and a column's block is as large as a dozen.
    most = _MOST_BLOCKS if isinstance(n_components, str | None) else n_components // 12
    parts = _telling_blocks(columns, X, _surprises(sizes, predicted), min(most, _MOST_BLOCKS))
    if parts:
        weights, _ = _fit_sizes([*blocks, *(part(X) for part in parts)], sizes, predicted)
    effects = tuple(
        replace(part, table=part.table @ own[:, None])
        for part, own in zip(parts, weights[3:], strict=True)
    )
    heights = curves @ np.concatenate(weights[:3]) + np.log(unit)
    return Scatter(knots, heights, Effects(effects), _NARROWEST * unit)


def _surprises(sizes: FloatArray, predicted: FloatArray) -> FloatArray:
    """Return the relative excess of each size over the one whose logarithm is `predicted`."""
    return np.minimum(sizes * np.exp(-predicted), _LARGEST_RATIO) - 1


def _telling_blocks(
    columns: Columns, X: FloatArray, surprises: FloatArray, most: int
) -> list[Coordinate]:
    """Return the columns' smooth blocks that explain more of the surprises than chance would."""
    if not most or len(X) < _FEWEST_ROWS or X.shape[1] > limits.TABLE_COLUMNS:
        return []
    surprises = (surprises - surprises.mean()) / (surprises.std() or 1.0)
    scored = []
    for aspect in find_aspects(columns, X, surprises, _WAVES):
        block = (*aspect.blocks, *aspect.lines)[0]
        block = replace(block, table=block.table[:, :_MOST_LABELS])
        basis = block(X)
        gram, moment = basis.T @ basis + np.eye(basis.shape[1]), surprises @ basis
        explained = moment @ np.linalg.solve(gram, moment)
        scored.append(((explained - len(gram)) / np.sqrt(2 * len(gram)), block))
    scored.sort(key=lambda pair: -pair[0])
    return [block for score, block in scored[:most] if score > 1]


def _fit_sizes(
    blocks: list[FloatArray], sizes: FloatArray, predicted: FloatArray
) -> tuple[list[FloatArray], FloatArray]:
    """Return each block's weights and the logarithm that they predict, by Fisher's scoring."""
    widths = [block.shape[1] for block in blocks]
    design = Design(
        np.hstack(blocks), np.full(sum(widths), 0.3), np.repeat(range(1, len(blocks) + 1), widths)
    )
    noise = 0.6
    for _ in range(_STEPS):
        target = predicted + _surprises(sizes, predicted)
        fit = Posterior(design, np.ones(len(sizes)), target, noise, n_updates=1)
        # A normal residual's size has a relative variance of 0.57, and few rows may show less.
        design = replace(design, variances=np.maximum(fit.variances, 1e-3))
        noise, predicted = max(fit.noise, 0.3), fit.values
    return np.split(fit.weights, np.cumsum(widths)[:-1]), predicted
