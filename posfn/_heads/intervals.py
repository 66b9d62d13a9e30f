"""Intervals for a new observation, calibrated on held-out residuals over their expected size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_number
from posfn._heads.scatter import Scatter, fit_scatter
from posfn._heads.task import Sample
from posfn._latent.rows import capped
from posfn._solvers.certificate import warn_caller
from posfn._stored import Part

_LEVELS = 33  # kept of the residuals, so that a stored model does not grow with its rows


def check_coverage(coverage: float, n_rows: float = np.inf) -> None:
    """Refuse a share that no interval has, and warn if `n_rows` are too few to calibrate it."""
    check_number("coverage", coverage, 0, 1, strict=True)
    if coverage == 1:
        raise ValueError("coverage must be below 1: no finite interval covers everything.")
    if n_rows < (needed := np.ceil(coverage / (1 - coverage) * (1 - 1e-9))):
        warn_caller(
            f"coverage={coverage:g} needs at least {needed:,.0f} held-out rows; the fit had "
            f"{n_rows:,}. Expect to cover about {n_rows / (n_rows + 1):.1%}. Lower coverage, or "
            "fit more rows.",
            UserWarning,
        )


@dataclass(frozen=True, eq=False)
class Intervals(Part):
    """A regressor's scatter, and the quantiles of its held-out residuals in that unit."""

    scatter: Scatter
    scores: NDArray[np.float32]  #: at `_logits(n_rows)`
    n_rows: int
    bounds: tuple[float, float]  #: infinite where a target passed the model's own

    def __call__(
        self, X: FloatArray, fitted: FloatArray, offset: float, coverage: float
    ) -> FloatArray:
        check_coverage(coverage, self.n_rows)
        tails = logit([(1 - coverage) / 2, (1 + coverage) / 2])
        scores = np.interp(tails, _logits(self.n_rows), self.scores)
        ends = np.outer(self.scatter(X, fitted), scores)
        return np.clip(offset + fitted[:, None] + ends, *self.bounds)


def _logits(n_rows: int) -> FloatArray:
    """Return levels that reach the outermost rows, and crowd in the tails."""
    return np.log(n_rows + 1) * np.linspace(-1, 1, _LEVELS)


def calibrate(
    sample: Sample,
    rows: IntArray,
    fitted: FloatArray,
    left_out: FloatArray,
    bounds: tuple[float, float],
    *,
    weighs_rows: bool,
    n_components: int | str | None,
) -> Intervals:
    """Learn the scatter from the predictions `left_out`, which did not see their `rows`.

    It is a curve of `fitted`. Where the fit is level, a leave-one-out prediction would only tell
    its row's own residual. Both are less the floor.
    """
    assert sample.columns is not None
    assert sample.y is not None
    X, residuals = sample.X[rows], sample.y[rows] - bounds[0] - left_out
    scatter = fit_scatter(sample.columns, X, fitted, residuals, n_components)
    order = np.argsort(scores := residuals / scatter(X, fitted))
    weights = capped(sample.weights[rows]) if weighs_rows else np.ones(len(rows))
    # A new row falls below the k-th of n with probability k / (n + 1).
    mass = np.cumsum(weights[order]) - weights[order] / 2 + weights.mean() / 2
    shares, levels = mass / (weights.sum() + weights.mean()), expit(_logits(len(rows)))
    sketch = np.clip(np.interp(levels, shares, scores[order]), -1e30, 1e30).astype(np.float32)
    seen = sample.y[sample.rows]
    floor = bounds[0] if seen.min() >= bounds[0] else -np.inf
    ceiling = bounds[1] if seen.max() <= bounds[1] else np.inf
    return Intervals(scatter, sketch, len(rows), (floor, ceiling))
