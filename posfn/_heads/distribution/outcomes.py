"""Which values a target can take, and what each row tells of its own. All count from the floor."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._latent.rows import capped
from posfn._stored import Part

_ROUND_OFF, _MOST_STEPS = 1e-3, 1e6
_ON_LATTICE = 0.95  # of the rows off the commonest value. The rest may have been filled in
_PILE = 10


def _lattice(y: FloatArray) -> tuple[float, float] | None:
    """Return the step of tied targets, and one value on their lattice."""
    distinct, counts = np.unique(y, return_counts=True)
    if not 1 < len(distinct) < len(y):
        return None
    order = np.argsort(-counts, kind="stable")
    offsets, counts = distinct[order[1:]] - distinct[order[0]], counts[order[1:]]
    common = np.diff(np.sort(distinct[order[:9]]))
    for gap in np.diff(distinct).min(), np.quantile(common, 0.5, method="lower"):
        if np.ptp(distinct) < _MOST_STEPS * gap:
            steps = np.round(offsets / gap)
            step = float(np.median(offsets[steps != 0] / steps[steps != 0]))
            is_on = np.abs(offsets / step - steps) < _ROUND_OFF
            if counts @ is_on >= _ON_LATTICE * counts.sum() and (
                counts.max() > 1 or len(counts) > 2
            ):
                return step, float(distinct[order[0]])
    return None


@dataclass(frozen=True)
class Support(Part):
    """The values from `least` to `most`. With a `step`, only `origin` plus its multiples."""

    least: float
    most: float
    has_mass: bool  #: at `least`, which then stands for all that would lie below it
    step: float
    origin: float

    @classmethod
    def of(
        cls, y: FloatArray, ceiling: float = np.inf, step: float = 0.0, is_censored: Any = None
    ) -> Self:
        """Keep each bound that no target passed. Ties show a `step`, and a pile on top is a cap."""
        low, high = float(y.min()), float(y.max())
        step, origin = _lattice(y) or (step, low)
        least, most = 0.0 if low >= 0 else -np.inf, ceiling if high <= ceiling else np.inf
        if step and least == 0:  # counts may start from 1
            least = low if low <= step else origin % step
        on_top = y == high
        if is_censored is None or not (on_top & is_censored).any():
            most = high if on_top.sum() >= min(max(_PILE, len(y) / 50), len(y)) else most
        least = low if low == most else least
        return cls(least, most, low == least, step, origin)

    @property
    def _fuzz(self) -> float:
        """The round-off of a lattice that is not whole, in steps. It may be single precision's."""
        return _ROUND_OFF * bool(self.step % 1 or self.origin % 1)

    @property
    def start(self) -> float:
        """The place below which there is no hazard."""
        return -np.inf if self.has_mass else self.least - self.step / 2

    def reach(self, values: FloatArray) -> FloatArray:
        """Return the place up to which an outcome is recorded as at most each value."""
        if not self.step:
            return values
        steps = np.floor((values - self.origin) / self.step + self._fuzz)
        return self.origin + self.step * (steps + 0.5)

    def widened(self, ends: FloatArray) -> FloatArray:
        """Move an interval's ends out by the round-off of a lattice that is not whole."""
        fuzz = self._fuzz * self.step
        return np.clip(ends + np.array([-fuzz, fuzz]) * (ends > self.least), self.least, self.most)

    def recorded(self, places: FloatArray) -> FloatArray:
        if self.step:
            places = self.origin + self.step * np.ceil((places - self.origin) / self.step - 0.5)
        return np.clip(places, self.least, self.most)


@dataclass(frozen=True)
class Outcomes:
    """Each row's place is `low`, or lies above that and at most at `high`."""

    support: Support
    y: FloatArray
    low: FloatArray
    high: FloatArray
    weights: FloatArray  #: they sum to the rows' worth, which uneven ones and groups lessen
    groups: IntArray | None

    @classmethod
    def of(
        cls,
        support: Support,
        y: FloatArray,
        weights: FloatArray,
        groups: IntArray | None = None,
        is_censored: Any = None,
    ) -> Self:
        low, high, weights = (
            y - support.step / 2,
            y + support.step / 2,
            capped(weights / weights.max()),
        )
        low[y <= support.least], high[(y >= support.most) & (y > y.min())] = -np.inf, np.inf
        if is_censored is not None:
            low[is_censored], high[is_censored] = (y + support.step / 2)[is_censored], np.inf
        return cls(support, y, low, high, weights * weights.sum() / (weights @ weights), groups)

    def counting_groups(self, scores: FloatArray) -> Self:
        """Lighten the rows by as much as their scores agree within groups."""
        if self.groups is None or not np.any(pulls := self.weights * scores):
            return self
        repeats = float(np.sum(np.bincount(self.groups, pulls) ** 2) / (pulls @ pulls))
        return replace(self, weights=self.weights / max(repeats, 1.0))
