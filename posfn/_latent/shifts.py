"""Find the times at which the level shifts for good, such as a launch or a new law.

A Gaussian walk could follow a shift only by growing so rough that no forecast would hold. But a
step that may well be undone is left to the walk, whose doubt then covers that.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Cycle, Jump
from posfn._columns.trends import YEARS, Days
from posfn._latent import priors
from posfn._latent.posterior import Posterior
from posfn._latent.rows import Rows

_FEWEST_TIMES = 3  # on each side: fewer may be a passing spike
_SEASON_SLACK = 0.03  # of a period
_ROUND_OFF = 1e-5


def with_shift(aspects: list[Aspect], posterior: Posterior, rows: Rows) -> list[Aspect] | None:
    """Return the aspects with one more shift, if what the fit leaves clearly calls for one."""
    for index, aspect in enumerate(aspects):
        n_found = sum(isinstance(block, Jump | Days) for block in aspect.blocks)
        if not aspect.is_time or n_found >= priors.SHIFTS:
            continue
        column, places = aspect.inputs.column, [each.inputs for each in aspects]
        periods = [p.period for p in places if isinstance(p, Cycle) and p.column == column]
        if block := _clearest(posterior, rows, column, periods):
            shifted = replace(aspect, blocks=(*aspect.blocks, block))
            return [*aspects[:index], shifted, *aspects[index + 1 :]]
    return None


class _Scores:
    """The score tests of a step after each distinct time, beside a posterior's terms."""

    def __init__(self, posterior: Posterior, x: FloatArray) -> None:
        order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
        starts = np.unique(x[order], return_index=True)[1]

        def summed(values: Any) -> Any:
            sums = np.add.reduceat(values[order], starts)
            return np.cumsum(sums, axis=0, out=sums)

        scales, influence = posterior.scales, posterior.influence
        noise = max(float(np.mean(posterior.residuals * posterior.target)), 1e-300)
        self._pulls = summed(scales * posterior.residuals) / noise**0.5
        self._sizes = summed(scales**2) * (1 + _ROUND_OFF)
        self._explained = summed(influence * scales[:, None].astype(influence.dtype))
        self._variances = self._floored(self._sizes - squared_norms(self._explained))
        self.z = self._pulls / np.sqrt(self._variances)

    def _floored(self, variances: FloatArray) -> FloatArray:
        return np.maximum(variances, _ROUND_OFF * self._sizes)

    def _covariances(self, own: Any) -> FloatArray:
        return (
            np.minimum.outer(self._sizes, self._sizes[own])
            - self._explained @ self._explained[own].T
        )

    def given(self, step: int) -> FloatArray:
        """Return the other steps' z-scores, once this one is in the model."""
        shares = self._covariances(step) / self._variances[step]
        left = self._floored(self._variances - shares**2 * self._variances[step])
        return (self._pulls - shares * self._pulls[step]) / np.sqrt(left)

    def lasting(self, step: int) -> float:
        """Return the z-score of three steps' sum round this one. A spike's two would cancel."""
        near = slice(step - 1, step + 2)
        total = np.linalg.lstsq(self._covariances(near)[near], np.ones(3))[0]
        return float(abs(total @ self._pulls[near]) / max(total.sum(), 1e-300) ** 0.5)


def _clearest(
    posterior: Posterior, rows: Rows, column: int, periods: list[float]
) -> Jump | Days | None:
    """Return the step of the highest score, if that is clear and likely to stay."""
    x = rows.X[:, column]
    times, active = np.unique(x[~np.isnan(x)]), x[(rows.y != 0) & ~np.isnan(x)]
    count, settled = len(times), max(int(priors.SETTLED * len(times)), _FEWEST_TIMES)
    if count < 2 * _FEWEST_TIMES or not np.any(active >= times[-settled]):
        return None  # what has stopped may be out of season
    launch, last = np.searchsorted(times, active.min()) - 1, _before_last_day(x, times)
    steps = np.arange(_FEWEST_TIMES - 1, count - _FEWEST_TIMES)
    steps = np.r_[steps[(steps < count - settled) | (steps == launch)], last].astype(np.intp)
    scores = _Scores(posterior, x)
    best = int(steps[np.argmax(np.abs(scores.z[steps]))])
    score, others = abs(scores.z[best]), scores.given(best) * np.sign(scores.z[best])
    # The shift itself has raised the noise. But the rows of one time may share more than the noise.
    spread = max(
        max(1 - score**2 / count, _ROUND_OFF) ** 0.5, np.median(np.abs(others)) / ndtri(0.75)
    )
    if score <= (clear := priors.CLEAR_SCORE * spread):
        return None
    if best in last:
        return _passing(column, x)
    is_like = np.abs(others) > max(score, clear) / 2
    is_habit = np.count_nonzero(is_like[1:] > is_like[:-1]) > priors.SHIFTS
    apart, gap = np.abs(times[is_like & (others > 0)] - times[best]), times[best + 1] - times[best]
    is_season = any(np.any(np.abs(apart - p) <= max(_SEASON_SLACK * p, gap / 2)) for p in periods)
    if is_habit or is_season or 2 * scores.lasting(best) <= clear:
        return None
    return Jump.between(column, times[best], times[best + 1], priors.SHIFT)


def _before_last_day(x: FloatArray, times: FloatArray) -> list[int]:
    """Return the step into the last date, if that has several rows. One alone is merely wild."""
    is_decimal_year = YEARS[0] <= times[0] and times[-1] <= YEARS[1] and (times % 1).any()
    start = np.floor(times[-1])
    if is_decimal_year or np.ptp(times) < 2 * _FEWEST_TIMES or np.count_nonzero(x >= start) < 2:
        return []
    return [int(np.searchsorted(times, start)) - 1]


def _passing(column: int, x: FloatArray) -> Days:
    """Return the last date's own effect, which is most often that of an unfinished period.

    It may be a shift after all, so new dates have a feature that holds as much doubt.
    """
    days = Days.of(column, x)
    table = np.zeros((len(days.table), 2))
    table[len(days.days) - 1, 0], table[-1, 1] = 1.0, priors.PASSING_DOUBT
    return replace(days, table=priors.SHIFT * table)
