"""The blocks of the additive kernel, and the inputs of the joint ones, before any learning.

A column's trend or cycle has a smooth block of features and a rough one. Its labels, or its
missing values, have one block of indicators. The joint kernels are the broad and the local one, on
all columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Column, Columns
from posfn._columns.coordinates import Coordinate, Cycle, Jump, Levels, Line, Missing, Trend
from posfn._columns.launches import launches
from posfn._columns.trends import YEARS, Path, is_time, time_blocks
from posfn._columns.warp import fit_warp

_SMOOTH_SCALE, _SMOOTH_FEATURES = 3.0, 6  # in standard deviations of the warped column
# Of a rough block, and of all of them. A column whose share is too few has only its lines.
KNOTS, _LEAST_KNOTS, _ALL_KNOTS = 32, 3, 900
_TIME_KNOTS = 200
_KNOT_SPACINGS = 2.5  # in the length scale of a rough block
_MARGIN = 3.0  # of the grid beyond the data, within which the rough block fades
_SETTLING = 0.1  # how far beyond the data the smooth block still moves
_PILE = 5  # beside a typical value's rows
CODE_SIZE = 16  # more levels than this get random codes, which are nearly as far apart
DENSE_LABELS = 500  # in all. Wider columns get no features
_RARE = 3  # rows: the joint kernels keep a label with about so few near the mean
_CALENDAR = ((365.2425, 1.25, 96), (7.0, 2.0, 7), (1.0, 2.0, 24))  # days, cycles needed, knots


@dataclass(frozen=True)
class Aspect:
    """One view of a column: its trend, a cycle, its labels or its missing values."""

    blocks: tuple[Coordinate, ...]  #: features of unit variance, each block with its own amplitude
    inputs: Coordinate  #: where the joint kernels place it
    beyond: Coordinate | None = None  #: the squared distance outside the data, of a trend
    lines: tuple[Line, ...] = ()  #: of a trend: straightened, as it is if that differs, and a jump
    sparse: Levels | None = None  #: labels too many for a block, with their effects' deviation

    @property
    def is_time(self) -> bool:
        return any(isinstance(block, Path) for block in self.blocks)


def find_aspects(
    columns: Columns, X: FloatArray, y: FloatArray, most_knots: int = KNOTS
) -> list[Aspect]:
    """Return the aspects that vary on X. `y` orders labels, so that their names do not."""
    n_numeric = sum(column.kind != "labels" for column in columns.each)
    n_knots = min(_ALL_KNOTS // max(n_numeric, 1), most_knots)
    n_knots = min(n_knots, max((2 * len(X) + 100) // max(n_numeric, 1), _SMOOTH_FEATURES))
    counts = np.array([len(column.labels) for column in columns.each])
    widest = np.sort(counts)[np.cumsum(np.sort(counts)) <= DENSE_LABELS].max(initial=0)
    widest -= np.sum(counts[counts <= widest]) > DENSE_LABELS  # a tie goes one way
    aspects = []
    for position, column in enumerate(columns.each):
        x = X[:, position]
        missing = np.isnan(x)
        if column.kind == "labels":
            blank = Levels.blank(position, len(column.labels))
            aspects += _levels(blank, x, y, is_sparse=len(column.labels) > max(widest, CODE_SIZE))
            continue
        aspects += _levels(Missing(position, np.empty((2, 0))), x, y)
        for aspect in _curves(position, column, x[~missing], y[~missing], n_knots):
            if not aspect.blocks:
                aspects.append(aspect)
                continue
            rows = X[~missing][:: max(len(X) // 1_000, 1)]
            values = [block(rows) for block in aspect.blocks]
            # Only the smooth block is centred: the rough one must fade to nothing.
            centres = values[0].mean(axis=0), 0.0
            blocks = tuple(
                replace(
                    block, table=(block.table - centre) / max(own.var(axis=0).sum(), 0.01) ** 0.5
                )
                for block, own, centre in zip(aspect.blocks, values, centres, strict=False)
            )
            aspects.append(replace(aspect, blocks=blocks))
    return aspects


def with_trends(
    aspects: list[Aspect], columns: Columns, X: FloatArray, y: FloatArray, *, interactions: bool
) -> list[Aspect]:
    """Give each column of time the blocks that go on past its end, in place of its curves."""
    labelled = [each for each in aspects if type(each.inputs) is Levels]
    codes, result = [X[:, each.inputs.column] for each in labelled], aspects[:]
    times = {
        index: each.inputs.column
        for index, each in enumerate(aspects)
        if each.beyond
        and is_time(columns.each[each.inputs.column], X[:, each.inputs.column], codes)
    }
    n_knots = min(_ALL_KNOTS // max(sum(bool(each.lines) for each in aspects), 1), _TIME_KNOTS)
    # In a panel the labels' slopes are along one column: the one that ends last, if dates do.
    main = max(
        times.values(),
        key=lambda j: (columns.each[j].kind == "dates", np.nanmedian(X[:, j])),
        default=-1,
    )
    for index, position in times.items():
        x, cycles = (
            X[:, position],
            [each.inputs for each in aspects if each.inputs.column == position],
        )
        periods = [cycle.period for cycle in cycles if isinstance(cycle, Cycle)]
        labels = [b for each in labelled for b in each.blocks if interactions and position == main]
        blocks = time_blocks(position, x[~np.isnan(x)], periods, labels, max(n_knots, KNOTS))
        for each in labelled if interactions and position == main else ():
            assert isinstance(each.inputs, Levels)
            blocks += tuple(launches(position, each.inputs, X, y))
        result[index] = replace(
            aspects[index], blocks=blocks, lines=(), inputs=_held(aspects[index])
        )
    return result


def _held(aspect: Aspect) -> Coordinate:
    """Return the place that stays at the data's end, so that the latest interactions last."""
    assert aspect.beyond is not None
    table = aspect.inputs.table
    return replace(aspect.inputs, table=table - np.sign(table) * np.sqrt(aspect.beyond.table))


def label_ranks(blank: Levels, x: FloatArray, y: FloatArray) -> FloatArray:
    """Return a number for each row's label, which does not depend on the labels' names."""
    codes, ranks = blank.positions(x), np.zeros(len(blank.table))
    order = _label_order(codes, y, len(ranks))
    ranks[order] = np.arange(len(order))
    return ranks[codes]


def _label_order(codes: IntArray, y: FloatArray, n_levels: int) -> IntArray:
    """Return the levels that occur, in an order that depends on their rows and not their names."""
    counts = np.bincount(codes, minlength=n_levels)
    by_size = np.argsort(y)  # so that the sums do not depend on the order of the rows
    sums = np.bincount(codes[by_size], y[by_size], n_levels) / (np.abs(y).max() or 1.0)
    # Counts often tie in their sums, and then round-off, and so y's units, must not decide.
    ranks = np.unique(y, return_inverse=True)[1]
    order = np.lexsort((np.bincount(codes, ranks**2, n_levels), sums.round(9), -counts))
    return order[counts[order] > 0]


def _levels(
    blank: Levels, x: FloatArray, y: FloatArray, *, is_sparse: bool = False
) -> list[Aspect]:
    """Give each level an indicator. One that never occurred sits at their mean, which is zero."""
    codes = blank.positions(x)
    order = _label_order(codes, y, len(blank.table))
    if len(order) < 2:
        return []
    shares = np.bincount(codes)[order] / len(codes)

    def centred(rows: FloatArray, trust: Any = 1.0) -> Levels:
        table = np.zeros((len(blank.table), rows.shape[1]))
        table[order] = trust * (rows - shares @ rows)
        return replace(blank, table=table)

    def indicators() -> FloatArray:
        return np.eye(len(order)) if len(order) > 2 else np.array([[0.0], [2**0.5]])

    if len(order) <= CODE_SIZE:
        places = indicators()
        apart = np.full(places.shape[1], (len(order) > 2) / len(order) ** 0.5)
    else:
        apart = np.eye(CODE_SIZE)[0]
        places = np.random.default_rng(0).normal(size=(len(order), CODE_SIZE)) * (1 - apart)
        places /= np.linalg.norm(places, axis=1, keepdims=True)
    trust = _trust(shares * len(x))
    inputs = centred(2**0.5 * places, trust[:, None])
    # A new label lies as far out as a rare one, in a direction of its own. At the mean of them all,
    # a kernel would take it for an extreme.
    is_new = ~np.isin(np.arange(len(blank.table)), order)
    inputs.table[is_new] = 2**0.5 * np.quantile(trust, 0.1) * apart
    if is_sparse:
        return [
            Aspect((), inputs, sparse=replace(blank, table=np.full((len(blank.table), 1), 0.3)))
        ]
    return [Aspect((centred(indicators()),), inputs)]


def _trust(n_rows: Any) -> Any:
    """Return how far apart a joint kernel may set so few rows. Alone, they would learn nothing."""
    return (n_rows - 1) / (n_rows + _RARE)


def _curves(
    position: int, column: Column, x: FloatArray, y: FloatArray, n_knots: int
) -> Iterator[Aspect]:
    if len(x) == 0 or np.ptp(x) == 0:
        return
    if column.period is not None:
        yield from _cycle(position, x, column.period, max(n_knots, _SMOOTH_FEATURES))
        return
    yield _trend(position, x, n_knots)
    step, is_years = np.median(np.diff(np.unique(x))), YEARS[0] <= x.min() and x.max() <= YEARS[1]
    if column.kind == "dates":
        first, last = (x[y != 0].min(), x[y != 0].max()) if y.any() else (x.min(), x.min())
        for period, needed, knots in _CALENDAR:
            # Monthly dates fall on every weekday, but say nothing of the week.
            is_seen = step < period / 2 or period > 7
            # A cycle would take the zeros before a recent launch for a season.
            is_launch = last - first < period and x.max() - last < period / 12
            if np.ptp(x) >= needed * period and is_seen and not is_launch:
                yield from _cycle(position, x, period, knots)
    elif is_years and step < 0.4 and np.ptp(x) >= 2 and is_time(column, x, []):
        yield from _cycle(position, x, 1.0, _CALENDAR[0][2])


def _trend(position: int, x: FloatArray, n_knots: int) -> Aspect:
    warp = fit_warp(x)
    lines: tuple[Line, ...] = (_line(position, x, warp.origin, warp.scale),)
    if n_knots < _LEAST_KNOTS:
        return Aspect((), lines[0], lines=lines)
    if warp.scale < (span := float(np.ptp(np.quantile(x, [0.01, 0.99])))):
        lines += (_line(position, x, warp.origin, 30 * span),)
    w = warp(x)[0]
    knots = np.unique(w)
    if len(knots) > n_knots:
        knots = np.unique(np.quantile(w, np.linspace(0, 1, n_knots)))
    low, high, scale = knots[0], knots[-1], _KNOT_SPACINGS * 3.6 / min(n_knots, KNOTS)
    grid = np.linspace(low - _MARGIN, high + _MARGIN, 10 * n_knots)
    inside = np.clip(grid, low, high)
    settled = inside + _SETTLING * np.tanh((grid - inside) / _SETTLING)
    tables = [_matern(settled[:, None], knots[:, None], _SMOOTH_SCALE)[:, :_SMOOTH_FEATURES]]
    if len(knots) > 2:
        fading = np.exp(-(((grid - inside) * 2 * _KNOT_SPACINGS / scale) ** 2))
        tables.append(fading[:, None] * _matern(grid[:, None], knots[:, None], scale))
    blocks = tuple(Trend(position, table, warp, grid) for table in tables)
    trust = _trust(max(len(x) - np.unique(x, return_counts=True)[1].max(), 1))
    tables = [trust * grid, (trust * (grid - inside)) ** 2]
    inputs, beyond = (Trend(position, table[:, None], warp, grid) for table in tables)
    lines = tuple(replace(line, table=trust * line.table) for line in lines)
    return Aspect(blocks, inputs, beyond, lines + _jumps(position, x))


def _jumps(position: int, x: FloatArray) -> tuple[Jump, ...]:
    """Return a step off the least value, if so many rows share it that it may mean "none"."""
    distinct, counts = np.unique(x, return_counts=True)
    if len(distinct) <= KNOTS or counts[0] < _PILE * np.median(counts):
        return ()
    return (Jump.between(position, *distinct[:2]),)


def _line(position: int, x: FloatArray, origin: float, scale: float) -> Line:
    """Return a line of about unit variance, which ends before any outlier."""
    z = np.arcsinh(np.clip((x - origin) / scale, -1e300, 1e300))
    low, high = np.quantile(z, [0.05, 0.95])
    z = np.clip(z, 2 * low - high, 2 * high - low) if low < high else z
    # The ends of a sample fall short of the column's by about its spacing.
    spread, room = max(float(z.std()), float(np.ptp(z)) / 5), 3 * float(np.ptp(z)) / len(z)
    ends = float(z.min()) - room, float(z.max()) + room
    table = np.array([[1 / spread]])
    return Line(position, table, origin, scale, float(z.mean()), ends, _SETTLING * spread)


def _cycle(position: int, x: FloatArray, period: float, n_knots: int) -> Iterator[Aspect]:
    if np.ptp(np.round(x / period % 1, 6) % 1) == 0:
        return

    def circle(count: int) -> FloatArray:
        angles = 2 * np.pi * np.arange(count) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])

    grid, knots = circle(max(4 * n_knots, 56)), circle(n_knots)
    smooth = _matern(grid, knots, 2.0)[:, : _SMOOTH_FEATURES + 1]
    tables = smooth, _matern(grid, knots, 12 / n_knots)
    blocks = tuple(Cycle(position, table, period) for table in tables)
    yield Aspect(blocks, Cycle(position, grid, period))


def _matern(points: FloatArray, knots: FloatArray, scale: float) -> FloatArray:
    """Return the Matérn 3/2 kernel's features on `knots`, the largest first."""

    def kernel(rows: FloatArray) -> FloatArray:
        distances = 3**0.5 / scale * cdist(rows, knots)
        return (1 + distances) * np.exp(-distances)

    values, vectors = np.linalg.eigh(kernel(knots))
    kept = np.flatnonzero(values > 1e-7 * values[-1])[::-1]
    return kernel(points) @ (vectors[:, kept] / np.sqrt(values[kept]))
