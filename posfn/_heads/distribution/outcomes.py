"""Which values a target can take, and what each row tells of its own. All count from the floor."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._latent.rows import capped
from posfn._stored import Part

_ROUND_OFF = 1e-6  # in steps


@dataclass(frozen=True)
class Support(Part):
    """The values from `least` to `most`. With a `step`, only `origin` plus its multiples."""

    least: float
    most: float
    has_mass: bool  #: at `least`, which then stands for all that would lie below it
    step: float
    origin: float

    @classmethod
    def of(cls, y: FloatArray, ceiling: float = np.inf, step: float = 0.0) -> Self:
        """Keep each bound that no target passed. Tied targets show their own `step`."""
        distinct, least = np.unique(y), 0.0 if y.min() >= 0 else -np.inf
        if 1 < len(distinct) < len(y):
            counts = (distinct - distinct[0]) / np.diff(distinct).min()
            if np.abs(counts - counts.round()).max() < _ROUND_OFF and counts[-1] < 1 / _ROUND_OFF:
                step = float(np.ptp(distinct) / counts[-1].round())
        if step and least == 0:  # counts may start from 1
            least = distinct[0] if distinct[0] <= step else distinct[0] % step
        most = ceiling if y.max() <= ceiling else np.inf
        return cls(float(least), most, bool(distinct[0] == least), step, float(distinct[0]))

    @property
    def start(self) -> float:
        """The place below which there is no hazard."""
        return -np.inf if self.has_mass else self.least - self.step / 2

    def reach(self, values: FloatArray) -> FloatArray:
        """Return the place up to which an outcome is recorded as at most each value."""
        if not self.step:
            return values
        steps = np.floor((values - self.origin) / self.step + _ROUND_OFF)
        return self.origin + self.step * (steps + 0.5)

    def widened(self, ends: FloatArray) -> FloatArray:
        """Move an interval's ends out by the round-off of a lattice that is not whole."""
        fuzz = _ROUND_OFF * self.step * bool(self.step % 1 or self.origin % 1)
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
    weights: FloatArray  #: with a mean of 1, or less where rows repeat each other's news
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
        low, high, weights = y - support.step / 2, y + support.step / 2, capped(weights)
        low[y <= support.least], high[(y >= support.most) & (y > y.min())] = -np.inf, np.inf
        if is_censored is not None:
            low[is_censored], high[is_censored] = (y + support.step / 2)[is_censored], np.inf
        return cls(support, y, low, high, weights / weights.mean(), groups)

    def counting_groups(self, scores: FloatArray) -> Self:
        """Lighten the rows by as much as their scores agree within groups."""
        if self.groups is None or not np.any(pulls := self.weights * scores):
            return self
        repeats = float(np.sum(np.bincount(self.groups, pulls) ** 2) / (pulls @ pulls))
        return replace(self, weights=self.weights / max(repeats, 1.0))
