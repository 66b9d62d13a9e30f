"""Find the times at which the level shifts for good, such as a launch or a new law.

A Gaussian walk could follow a shift only by growing so rough that no forecast would hold.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Jump
from posfn._columns.trends import Days
from posfn._latent import priors
from posfn._latent.posterior import Posterior

_FEWEST_TIMES = 3  # on each side: fewer may be a passing spike
_ROUND_OFF = 1e-5


def with_shift(aspects: list[Aspect], posterior: Posterior, X: FloatArray) -> list[Aspect] | None:
    """Return the aspects with one more shift, if what the fit leaves clearly calls for one."""
    for index, aspect in enumerate(aspects):
        n_found = sum(isinstance(block, Jump | Days) for block in aspect.blocks)
        if not aspect.is_time or n_found >= priors.SHIFTS:
            continue
        if block := _clearest(posterior, aspect.inputs.column, X[:, aspect.inputs.column]):
            shifted = replace(aspect, blocks=(*aspect.blocks, block))
            return [*aspects[:index], shifted, *aspects[index + 1 :]]
    return None


def _clearest(posterior: Posterior, column: int, x: FloatArray) -> Jump | Days | None:
    """Return the step of the highest z-score, if that is clear.

    A step at the last time alone is more often an unfinished period, so it does not last. Where
    that time has a single row, the row is merely wild.
    """
    order = np.argsort(x)[: np.count_nonzero(~np.isnan(x))]
    times, starts = np.unique(x[order], return_index=True)
    if len(times) < 2 * _FEWEST_TIMES:
        return None

    def summed(values: Any) -> Any:
        """Row k belongs to the step that ends after the kth time."""
        sums = np.add.reduceat(values[order], starts)
        return np.cumsum(sums, axis=0, out=sums)

    scales, influence = posterior.scales, posterior.influence
    noise = max(float(np.mean(posterior.residuals * posterior.target)), 1e-300)
    pulls = summed(scales * posterior.residuals) / noise**0.5
    sizes = summed(scales**2) * (1 + _ROUND_OFF)
    explained = summed(influence * scales[:, None].astype(influence.dtype))
    variances = np.maximum(sizes - squared_norms(explained), _ROUND_OFF * sizes)
    cuts, last = np.arange(_FEWEST_TIMES - 1, len(times) - _FEWEST_TIMES), len(times) - 2
    if len(order) - starts[-1] > 1 and times[-1] - times[-2] >= 1:
        cuts = np.append(cuts, last)
    best = int(cuts[np.argmax((pulls**2 / variances)[cuts])])
    score, near = abs(pulls[best]) / variances[best] ** 0.5, slice(best - 1, best + 2)
    covariances = np.minimum.outer(sizes, sizes[near]) - explained @ explained[near].T

    # The shift itself has raised the noise. But the rows of one time may share more than the noise.
    others = (pulls - covariances[:, 1] * pulls[best] / variances[best]) / np.sqrt(variances)
    spread = max(
        max(1 - score**2 / len(times), _ROUND_OFF) ** 0.5, np.median(np.abs(others)) / ndtri(0.75)
    )
    if score <= priors.CLEAR_SCORE * spread:
        return None
    if best == last:
        return replace(Days.of(column, times[-1:]), table=priors.SHIFT * np.eye(3, 1))
    # A spike is two opposite steps in a row, so the three steps round the gap must add up.
    total = np.linalg.lstsq(covariances[near], np.ones(3))[0]
    lasting = abs(total @ pulls[near]) / max(total.sum(), 1e-300) ** 0.5
    is_lasting = 2 * lasting > priors.CLEAR_SCORE * spread
    return Jump.between(column, times[best], times[best + 1], priors.SHIFT) if is_lasting else None
