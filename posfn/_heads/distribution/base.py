"""The base model: on some scale, an outcome is logistic about the prediction.

Its shift and its spread are each a curve of the prediction plus the effects of a few columns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from posfn._base.typing import FloatArray
from posfn._columns.coordinates import Coordinate, evaluate, slopes
from posfn._stored import Part

FAR = 12.0  #: in spreads. A row that lies further out counts as if it lay here
_BUMPS = np.linspace(-2, 2, 6)
_LOGISTIC_VARIANCE = np.pi**2 / 3


@dataclass(frozen=True, eq=False)
class Effects(Part):
    """A sum of one function a column."""

    parts: tuple[Coordinate, ...]

    def __call__(self, X: FloatArray) -> FloatArray:
        return evaluate(self.parts, X).sum(axis=1)

    def gradient(self, X: FloatArray) -> FloatArray:
        rates, owners = slopes(self.parts, X)
        return rates @ (owners[:, None] == np.arange(X.shape[1]))


@dataclass(frozen=True)
class Scale(Part):
    """asinh(y / knee), which goes on as a line beyond `top`, so that every mean is finite."""

    knee: float
    top: float

    def __call__(self, y: Any) -> FloatArray:
        inside = np.clip(y, -self.top, self.top)
        return np.arcsinh(inside / self.knee) + (y - inside) * self.slopes(self.top)

    def slopes(self, y: Any) -> FloatArray:
        return 1 / np.hypot(self.knee, np.minimum(np.abs(y), self.top))

    def inverse(self, values: FloatArray) -> FloatArray:
        inside = np.clip(values, -self(self.top), self(self.top))
        return self.knee * np.sinh(inside) + (values - inside) / self.slopes(self.top)


@dataclass(frozen=True, eq=False)
class Ranks(Part):
    """The logit of the targets' own CDF, linear between its knots and beyond them."""

    knots: FloatArray
    heights: FloatArray
    top: float

    @classmethod
    def of(cls, places: FloatArray, count: int, top: float) -> "Ranks | None":
        """Return it with about `count` knots, and more past piles and round the widest gap."""
        distinct, counts = np.unique(places, return_counts=True)
        shares = np.cumsum(counts) / (len(places) + 1)
        chosen = np.searchsorted(shares, expit(np.linspace(-1, 1, count) * np.log(len(places) / 8)))
        piles = np.flatnonzero(counts > len(places) / count)
        gap = chosen[0] + np.diff(distinct[chosen[0] : chosen[-1] + 1], append=-np.inf).argmax()
        chosen = np.unique(np.r_[chosen, piles + 1, gap, gap + 1])
        chosen = chosen[chosen < len(distinct)]
        return cls(distinct[chosen], logit(shares[chosen]), top) if len(chosen) > 1 else None

    def __call__(self, y: Any) -> FloatArray:
        return _joined(y, self.knots, self.heights)

    def slopes(self, y: Any) -> FloatArray:
        pieces = np.searchsorted(self.knots[1:-1], y)
        return (np.diff(self.heights) / np.diff(self.knots))[pieces]

    def inverse(self, values: FloatArray) -> FloatArray:
        return _joined(values, self.heights, self.knots)


def _joined(x: Any, xs: FloatArray, ys: FloatArray) -> FloatArray:
    pieces = np.searchsorted(xs[1:-1], x)
    return ys[pieces] + (x - xs[pieces]) * (np.diff(ys) / np.diff(xs))[pieces]


@dataclass(frozen=True)
class Height(Part):
    """The prediction's logarithm, about standardised."""

    pad: float
    centre: float
    spread: float
    ends: tuple[float, float] = (-np.inf, np.inf)

    def __call__(self, fitted: FloatArray) -> FloatArray:
        return np.clip((np.log(fitted + self.pad) - self.centre) / self.spread, *self.ends)

    def curves(self, fitted: FloatArray) -> list[FloatArray]:
        heights = self(fitted)[:, None]
        return [heights**0, heights, np.exp(-((np.clip(heights, -2.5, 2.5) - _BUMPS) ** 2))]


@dataclass(frozen=True, eq=False)
class Base(Part):
    """(scale(y) - scale(prediction)) / spread - shift is logistic.

    The squared spread is the noise's, plus what the prediction's own variance has beyond the usual.
    """

    scale: Scale | Ranks
    height: Height
    usual: FloatArray  #: the log variance of a held-out prediction, as a line in its height
    curves: FloatArray  #: weights for the shift, and for the logarithm of the noise's spread
    shifts: Effects
    widths: Effects
    stretch: float = 1.0  #: for the doubt about all of these

    def excess(self, fitted: FloatArray, variances: FloatArray) -> FloatArray:
        usual = np.exp(np.polyval(self.usual, self.height(fitted)))
        stds, centres = np.sqrt(np.maximum(variances - usual, 0)), self.scale(fitted)
        stds = self.scale.top * np.tanh(stds / self.scale.top)
        below = centres - self.scale(np.maximum(fitted - stds, fitted / 2))
        reach = np.maximum(self.scale(fitted + stds) - centres, below)
        return reach**2 / _LOGISTIC_VARIANCE

    def __call__(
        self, X: FloatArray, fitted: FloatArray, variances: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each row's centre and spread on the scale, and how far noise accounts for them."""
        shifts, logs = (np.hstack(self.height.curves(fitted)) @ self.curves).T
        noise = np.exp(logs + self.widths(X))
        squares = noise**2 + self.excess(fitted, variances)
        spreads = self.stretch * np.sqrt(squares)
        # The shift is the noise's skew, which a large doubt about the prediction does not share.
        moves = np.minimum(spreads, 2 * noise) * (shifts + self.shifts(X))
        return self.scale(fitted) + moves, spreads, np.minimum(4 * noise**2 / squares, 1)
