"""The blocks of a column of time, which go on past its last value.

Time has a line, a random walk, an integrated one, and swings about them. Its cycles may grow and
drift, and labels may have slopes of their own. Each block ends in a feature that is zero on the
data and grows beyond them. No row tells its weight, so it holds the variance of what is to come.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicSpline
from sklearn.gaussian_process.kernels import Matern

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Column, Columns
from posfn._columns.coordinates import Coordinate, Cycle, Levels, smooth_step
from posfn._solvers.certificate import warn_caller

YEARS = 1500, 2200  #: a column of numbers within these, on a regular grid, holds years
_FEWEST_TIMES = 8
_STRAY = 6.0  # beside the longest other gap
# In spans of the data, how far a slope carries the fit: the line's, and a recent change in it.
_DAMPING, _RECENT_DAMPING = 1.0, 0.05
_FARTHEST = 100.0  # likewise: beyond this the doubt stops growing
_ONSET = 0.002  # likewise: a random walk's deviation is rounded off within this
_BENDS, _DRIFTS, _HARMONICS = 24, 10, 6
# Swings start small, or they would take a random walk's place and hide its doubt.
_SWING, _SWING_SIZE, _SWINGS = Matern(0.02, nu=2.5), 0.15, 100
_ALL_SLOPES = 400


@dataclass(frozen=True, eq=False)
class Path(Coordinate):
    """A spline on `knots`, which run from 0 to 1 over the data. A missing value gives zero.

    Six more rows of the table weigh what lies beyond: the damped slope at each end, and four shapes
    of the distance d. Those grow as d^0.5, as d^1.5, as what the damping takes off d, and up to 1.
    """

    start: float
    span: float
    knots: FloatArray
    damping: float

    @cached_property
    def _spline(self) -> CubicSpline:
        ends = (1, self.table[-6]), (1, self.table[-5])
        return CubicSpline(self.knots, self.table[:-6], bc_type=ends)

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        with np.errstate(over="ignore"):
            places = np.nan_to_num((X[:, self.column] - self.start) / self.span, nan=0.5)
        inside = np.clip(places, 0, 1)
        d, is_after = np.minimum(np.abs(places - inside), _FARTHEST), places > 1
        kept = np.exp(-d / self.damping)
        if derivative:
            roots = np.sqrt(d + _ONSET)
            shapes = [-kept * ~is_after, kept * is_after, (1 - d / 2 / roots**2) / roots]
            shapes += [1.5 * np.sqrt(d), 1 - kept, kept / self.damping]
            outward = np.sign(places - inside) * (d < _FARTHEST)
            values = self._spline(inside, 1) * (d == 0)[:, None]
            values = (values + np.transpose(shapes * outward) @ self.table[-6:]) / self.span
        else:
            moved = self.damping * (1 - kept)
            shapes = [-moved * ~is_after, moved * is_after, d / np.sqrt(d + _ONSET)]
            values = (
                self._spline(inside)
                + np.transpose([*shapes, d**1.5, d - moved, 1 - kept]) @ self.table[-6:]
            )
        return values * ~np.isnan(X[:, [self.column]])


@dataclass(frozen=True, eq=False)
class Varying(Coordinate):
    """Every product of a feature of `time` and one of `other`, a cycle of it or some labels."""

    time: Path
    other: Coordinate

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        products = self.time(X, derivative)[:, :, None] * self.other(X)[:, None]
        if derivative:
            products += self.time(X)[:, :, None] * self.other(X, derivative)[:, None]
        return products.reshape(len(X), -1) @ self.table


@dataclass(frozen=True, eq=False)
class Days(Levels):
    """A row for each day that occurred. Its effect fades out where no row lies, around midnight."""

    days: FloatArray
    edge: float  #: the time of day at which one day ends
    margin: float

    @classmethod
    def of(cls, column: int, x: FloatArray) -> Self:
        days, hours = np.divmod(x[~np.isnan(x)], 1)
        days, margin = np.unique(days), float(1 - np.ptp(hours)) / 2
        return cls(column, np.empty((len(days) + 2, 0)), days, hours.min() - margin, margin)

    def positions(self, codes: FloatArray) -> IntArray:
        days = np.floor(codes - self.edge)
        places = np.minimum(np.searchsorted(self.days, days), len(self.days) - 1)
        return super().positions(np.where(self.days[places] == days, places, 0 * codes - 1))

    def __call__(self, X: FloatArray, derivative: bool = False) -> FloatArray:
        hours = np.nan_to_num((X[:, self.column] - self.edge) % 1, nan=0.5)
        t = np.minimum(np.minimum(hours, 1 - hours) / self.margin, 1)
        shape = smooth_step(t, derivative)
        if derivative:
            shape = shape * np.sign(0.5 - hours) / self.margin
        return shape[:, None] * super().__call__(X)


def is_time(column: Column, x: FloatArray, labels: list[FloatArray]) -> bool:
    """Tell whether a column holds dates, years, or a count that numbers each series' rows."""
    distinct = np.unique(x[~np.isnan(x)])
    if column.kind == "labels" or column.period or len(distinct) < _FEWEST_TIMES:
        return False
    if column.kind == "dates":
        return True
    steps = np.diff(distinct)
    if np.mean(np.abs(steps / np.median(steps) - 1) < 0.1) < 0.6:
        return False
    if YEARS[0] <= distinct[0] and distinct[-1] <= YEARS[1]:
        return True
    series = np.nan_to_num([x, *labels], nan=np.inf)
    return not (distinct % 1).any() and np.unique(series, axis=1).shape[1] == len(x)


def warn_of_stray_dates(columns: Columns, X: FloatArray, is_counted: Any) -> None:
    """Warn of a lone date far beyond the rest, which would set where a forecast goes."""
    for column, x in zip(columns.each, X.T, strict=True):
        if column.kind != "dates" or not columns.takes_missing:
            continue
        distinct, counts = np.unique(x[is_counted & ~np.isnan(x)], return_counts=True)
        gaps = np.diff(distinct)
        for end in (0, -1) if len(distinct) > 2 * _FEWEST_TIMES else ():
            if gaps[end] > _STRAY * gaps[1:-1].max() and counts[end] <= 2:
                date = np.datetime_as_string(column.decode(distinct[[end]]), unit="auto")[0]
                warn_caller(
                    f"Column {column.name!r} of X has the date {date} in row "
                    f"{np.argmax(x == distinct[end])}, far from all the others. The trend will run "
                    "through it. If it is a mistake, correct it or drop that row.",
                    UserWarning,
                )


def time_blocks(
    position: int, x: FloatArray, periods: list[float], labels: list[Coordinate], n_knots: int
) -> tuple[Coordinate, ...]:
    """Return blocks of about unit variance, for the finite times x."""
    distinct = np.unique(x)
    low, high = np.quantile(distinct, [0.05, 0.95])
    start, end = np.clip(distinct[[0, -1]], 2 * low - high, 2 * high - low)  # a stray date apart
    span = float(end - start)
    step = float(np.median(np.diff(distinct))) / span
    count = int(np.clip(round(1 / step), 2, n_knots))
    # A forecast starts from the last level, so the knots crowd towards the end.
    last = np.geomspace(1 / count, step, max(int(-2 * np.log2(step * count)), 0) + 1)[1:]
    knots = np.union1d(np.linspace(0, 1, count + 1), 1 - last)

    def path(
        values: FloatArray, slopes: FloatArray, future: int, size: float, damping: float = _DAMPING
    ) -> Path:
        table = np.pad(np.vstack([values - values.mean(axis=0), slopes]), [(0, 4), (0, 1)])
        table[future - 4, -1] = 1.0
        return Path(position, size * table, float(start), span, knots, damping)

    line = path(knots[:, None], np.ones((2, 1)), 2, 12**0.5)
    steps = _features(np.minimum.outer(knots, knots))
    walk = path(steps, np.zeros((2, steps.shape[1])), 0, 6**0.5)
    near, far = np.minimum.outer(knots, knots), np.maximum.outer(knots, knots)
    straight = np.linalg.qr(np.vander(knots, 2))[0]
    off = np.eye(len(knots)) - straight @ straight.T
    bends = _features(off @ (near**2 * (3 * far - near) / 2) @ off)[:, :_BENDS]
    ends = (bends[[1, -1]] - bends[[0, -2]]) / np.diff(knots)[[0, -1], None]
    bent = path(bends, ends, 1, 10.0, _RECENT_DAMPING)

    # Swings die away beyond the data, and their doubt comes to their whole size.
    swings = _features(_SWING(knots[:, None]))[:, :_SWINGS]
    reach = max(_SWING.length_scale, step)
    swinging = path(swings, swings[[0, -1]] * [[1 / reach], [-1 / reach]], 3, _SWING_SIZE, reach)

    def varying(time: Path, kept: list[int], other: Coordinate) -> Varying:
        time = replace(time, table=time.table[:, kept])
        return Varying(position, np.eye(len(kept) * other.table.shape[1]), time, other)

    blocks: list[Coordinate] = [line, walk, bent, swinging]
    for period in periods:
        if (turns := int(span / period)) >= 3:
            waves = _waves(position, period, period / (step * span))
            drifts = [*range(min(turns - 1, _DRIFTS, steps.shape[1])), -1]
            blocks += [varying(line, [0], waves), varying(walk, drifts, waves)]
    room = _ALL_SLOPES
    for levels in sorted(labels, key=lambda levels: -levels.table.shape[1]):
        if levels.table.shape[1] <= room:
            room -= levels.table.shape[1]
            blocks.append(varying(line, [0], levels))
    return tuple(blocks)


def _features(covariance: FloatArray) -> FloatArray:
    """Return the features of a process less its mean, the largest first."""
    centred = covariance - covariance.mean(axis=0)
    values, vectors = np.linalg.eigh(centred - centred.mean(axis=1)[:, None])
    return (vectors * np.sqrt(np.abs(values)))[:, :0:-1]


def _waves(position: int, period: float, n_phases: float) -> Cycle:
    """Return the first harmonics of a cycle, which has about so many distinct phases."""
    orders = np.arange(1, np.clip(round(n_phases) // 2, 1, _HARMONICS) + 1)
    angles = 2 * np.pi * np.outer(np.arange(12 * _HARMONICS) / (12 * _HARMONICS), orders)
    table = np.hstack([np.cos(angles), np.sin(angles)]) / np.tile(np.sqrt(orders), 2)
    return Cycle(position, table / np.sqrt(np.sum(1 / orders)), period)
