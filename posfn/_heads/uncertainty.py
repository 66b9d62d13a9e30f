"""All that a fitted model knows of its own errors: of the fit, of new inputs, and of a new row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_number
from posfn._heads.distribution.hazard import Distribution, hazard_problem
from posfn._heads.distribution.learning import fit_base
from posfn._heads.distribution.outcomes import Outcomes, Support
from posfn._heads.novelty import Novelty
from posfn._heads.task import Sample
from posfn._latent.model import Latent
from posfn._solvers.certificate import warn_caller, warn_unless_converged
from posfn._solvers.spline_solve import solve_spline
from posfn._stored import Part

Predict = Callable[[FloatArray], FloatArray]  #: from encoded rows to the fit, less the floor

_TOLERANCE = 1e-5


def check_coverage(coverage: float, n_rows: float = np.inf) -> None:
    """Refuse a share that no interval has, and warn if `n_rows` are too few to calibrate it."""
    check_number("coverage", coverage, 0, 1, strict=True)
    if coverage == 1:
        raise ValueError("coverage must be below 1: no finite interval covers everything.")
    if n_rows < (needed := np.ceil(coverage / (1 - coverage) * (1 - 1e-9))):
        warn_caller(
            f"coverage={coverage:g} needs at least {needed:,.0f} held-out rows; the fit had "
            f"{n_rows:,}. The ends rest on an assumed tail. Lower coverage, or fit more rows.",
            UserWarning,
        )


@dataclass(frozen=True, eq=False)
class Doubt(Part):
    """The variance of a fit. A model may lack either part."""

    of_fit: Any  #: called with rows and their fit
    novelty: Novelty | None
    level: float = 0.0  #: the relative variance of a factor on the whole fit

    def __call__(
        self, predict: Predict, X: FloatArray, fitted: FloatArray, *, with_groups: bool = True
    ) -> FloatArray:
        """Return it, but unless `with_groups` not the parts that held-out errors have already."""
        variances = with_groups * self.level * fitted**2
        for rows in row_blocks(len(X), 256):
            points = X[rows]
            if (novelty := self.novelty) is not None:
                is_unknown = novelty.unknown(points) & (with_groups | ~novelty.is_group)
                variances[rows] += novelty.variance(predict, points, is_unknown)
                # An unknown entry has an effect's error too, as any known one has.
                points = np.where(is_unknown, novelty.stand_ins[0], points)
            if self.of_fit is not None:
                variances[rows] += self.of_fit(points, fitted[rows])
        return variances

    def added(self, predict: Predict, X: FloatArray, fitted: FloatArray) -> FloatArray:
        """Return only what new entries add, which for most rows is nothing and costs nothing."""
        variances = np.zeros(len(X))
        if self.novelty is not None and (new := self.novelty.rows(X)).any():
            near, far = (
                self(predict, points, fitted[new], with_groups=False)
                for points in (self.novelty.nearest_known(X[new]), X[new])
            )
            variances[new] = np.maximum(far - near, 0)
        return variances


@dataclass(frozen=True)
class HeldOut:
    """Predictions that did not see their rows, less the floor."""

    rows: IntArray
    fitted: FloatArray
    variances: FloatArray


def doubt_of(sample: Sample, of_fit: Any, latent: Latent | None = None) -> Doubt:
    """Return the doubt. Beyond the data in time, that of a `latent` model is its own."""
    assert sample.columns is not None
    assert sample.y is not None
    X, y, groups = sample.X[sample.rows], sample.y[sample.rows], sample.codes(sample.rows)
    times, level = (latent.times, latent.level_doubt) if latent else ([], 0.0)
    return Doubt(of_fit, Novelty.of(sample.columns, X, y, groups, times), level)


@dataclass(frozen=True, eq=False)
class Intervals(Part):
    """The distribution about a regressor's fit."""

    distribution: Any  #: or an older format's calibration
    n_rows: int

    def __call__(
        self, doubt: Doubt, predict: Predict, X: FloatArray, fitted: FloatArray, coverage: float
    ) -> FloatArray:
        check_coverage(coverage, self.n_rows)
        variances = doubt(predict, X, fitted, with_groups=False)
        return self.distribution.interval(X, fitted, variances, coverage)


def fit_intervals(
    sample: Sample,
    targets: FloatArray,
    held: HeldOut,
    ceiling: float,
    *,
    weighs_rows: bool,
    n_components: int | str | None,
) -> Intervals:
    """Learn the distribution of `targets`, which like `ceiling` count from the floor."""
    assert sample.columns is not None
    rows, support = held.rows, Support.of(targets[sample.rows], ceiling)
    weights = sample.weights[rows] if weighs_rows else np.ones(len(rows))
    seen = Outcomes.of(support, targets[rows], weights, sample.codes(rows))
    known = sample.X[rows], held.fitted, held.variances
    base, seen = fit_base(sample.columns, *known, seen, n_components)
    points, certificate = solve_spline(hazard_problem(base, *known, seen), "auto", tol=_TOLERANCE)
    warn_unless_converged(certificate, "That solve is for intervals alone.")
    return Intervals(Distribution(support, base, points), len(rows))
