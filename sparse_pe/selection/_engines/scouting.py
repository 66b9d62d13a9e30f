"""Guess the atoms that a stretch of path needs, by a rough path that takes many at each step.

Each such step is a *leap*. An atom's *pressure* is its correlation as a share of its bound, so it
enters at 1. A wrong guess costs only time, since the exact path is audited.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posfn._base import limits
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from sparse_pe.selection._engines.active import SKETCH_ROWS, likely_atoms
from sparse_pe.selection._engines.pivoting import Point
from sparse_pe.selection._engines.working_set import WorkingSet
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem

# Tuned on independent, factor, block and autoregressive designs, with 20 to 400 true atoms.
_BATCH, _LEAP = 0.42, 0.2  # atoms taken in after a pass, and at one leap, as shares of those wanted
_LEAST_BATCH = 30
_FILL = 0.87  # with more of the set active, the rough path would be making do with poor atoms
_NEAR = 0.94  # of its bound, an atom may well enter the exact path
_FEW = 0.45  # of a batch: with no more atoms missed or still to come, the rough path stands
_MOST_PASSES = 8
_CLOSE = 2  # atoms by which the rough path may fall short of the count that it aimed at
_PATIENCE = 3  # leaps in a row that gain no atoms, after which the rough path is lost
_BLIND_BATCH = 0.8  # the share of those wanted that is taken in at once from then on
_CHURN, _LOOKS = 0.6, 8  # if this share of the atoms left again, a pass looks at several points
MOST_ATOMS = limits.DENSE_ORDER // 2  #: in a working set
_RIDGE = 1e-9  # relative, so that copies can enter together


class _Leap(NamedTuple):
    """A rough solution. Its atoms are places in the working set."""

    point: Point
    stays: NDArray[np.bool_]  #: which of its atoms have not lost their signs


class Scout:
    """Fills a working set with the atoms that are likely to enter below a point of the path."""

    def __init__(
        self,
        problem: LinearProblem,
        penalty: Penalty,
        working: WorkingSet,
        slack: FloatArray,
        *,
        l1: float,
        drops: bool,
    ) -> None:
        self.problem, self.penalty, self.working, self.slack = problem, penalty, working, slack
        self.l1, self.drops = l1, drops
        self.sketch = problem.form.sketch(SKETCH_ROWS)
        #: Among very alike atoms, or near full rank, those that enter together push each other out.
        self.lost = False

    def pressure(self, correlations: FloatArray, levels: FloatArray) -> FloatArray:
        """Return each atom's largest share of its bound, over a row for each level."""
        bounds = levels[:, None] * self.penalty.bounds(1.0) + self.slack
        return (self.penalty.pull(correlations) / bounds).max(axis=0)

    def explore(self, origin: Point, pressure: FloatArray, n_wanted: int) -> None:
        """Take in the atoms for `n_wanted` more to be active, first those under `pressure`."""
        if not self.lost:
            with np.errstate(all="ignore"):
                self._follow_rough_path(origin, pressure, n_wanted)
        if self.lost:
            count = max(int(_BLIND_BATCH * n_wanted), _LEAST_BATCH)
            self._take(pressure, count, count)

    def _follow_rough_path(self, origin: Point, pressure: FloatArray, n_wanted: int) -> None:
        working, n_active = self.working, len(origin.atoms)
        batch, goal = max(int(_BATCH * n_wanted), _LEAST_BATCH), n_active + n_wanted
        self._take(pressure, batch, batch if len(working) < goal else 0)
        start = origin._replace(atoms=working.places[origin.atoms])
        leaps = [_Leap(start, np.ones(n_active, dtype=bool))]
        for _ in range(_MOST_PASSES):
            most = min(goal, n_active + int(_FILL * (len(working) - n_active)))
            with tuned_threads(most**2):
                leaps += self._leap(leaps[-1], most, max(int(_LEAP * n_wanted), _LEAST_BATCH // 2))
            if self.lost:
                return
            known, levels = len(working), np.array([leap.point.level for leap in leaps])
            weights = np.array([leap.point.coef(known) for leap in leaps])
            arrived = most == goal or levels[-1] <= self.l1
            churns = sum(np.sum(~leap.stays) for leap in leaps) > _CHURN * n_wanted
            n_looks = _LOOKS if arrived and churns else 1
            looks = np.unique(np.linspace(len(leaps) - 1, 1, n_looks, dtype=int))
            correlations = working.correlations(working.atoms, weights[looks])
            pressure = self.pressure(correlations, levels[looks])
            n_short = int(np.sum(pressure[working.places < 0] > 1)) + (not arrived) * (goal - most)
            settled = n_short <= _FEW * batch
            self._take(pressure, batch, 0 if arrived else 2 * n_short if settled else batch // 2)
            if settled or len(working) == known:
                return
            # Go back to before the new atoms would have made a difference.
            spoilt = self._n_missed(levels, weights) > _FEW * batch
            del leaps[max(int(np.append(spoilt, True).argmax()), 1) :]

    def _n_missed(self, levels: FloatArray, weights: FloatArray) -> IntArray:
        """Count, at each level, the atoms that break their bounds and came after `weights`."""
        known = weights.shape[1]
        new = self.working.atoms[known:]
        correlations = self.problem.b[new] - weights @ self.working.matrix[known:, :known].T
        bounds = levels[:, None] * self.penalty.bounds(1.0, new)
        return np.sum(self.penalty.pull(correlations) > bounds, axis=1)

    def _take(self, pressure: FloatArray, most: int, least: int) -> None:
        """Include the outside atoms that are near their bounds, within these counts."""
        outside = np.where(self.working.places < 0, pressure, -np.inf)
        count = min(max(int(np.sum(outside > _NEAR)), least), most, MOST_ATOMS - len(self.working))
        if count > 0:
            self.working.include(likely_atoms(outside, count, self.sketch))

    def _leap(self, start: _Leap, most: int, size: int) -> list[_Leap]:
        """Go down from `start`, `size` atoms at a time, to `l1` or until `most` are active."""
        members = self.working.atoms
        scales, penalty = self.problem.scales[members], self.penalty.restrict(members)
        columns = self.working.matrix.T / scales / scales[:, None]
        columns[np.diag_indices(len(members))] += _RIDGE
        b, bounds = self.problem.b[members] / scales, penalty.bounds(1.0) / scales
        floor = self.slack[members] / scales
        level, atoms, _, signs = start.point
        atoms, signs, leaps = atoms[start.stays], signs[start.stays], list[_Leap]()
        n_old, counts = len(atoms), list[int]()
        while True:
            rows = columns[atoms]
            targets = np.array([b[atoms], signs * bounds[atoms]])
            lines = np.linalg.solve(rows[:, atoms].T, targets.T).T  # weights at 0, and their rates
            values = lines[0] - level * lines[1]
            stays = signs * values >= 0
            stays[:n_old] |= not self.drops
            leaps.append(_Leap(Point(level, atoms, values / scales[atoms], signs), stays))

            # The level at which each other atom would enter, if it were the first.
            fitted, slope = lines @ rows
            sides = penalty.nearest_signs(end := b - fitted)
            closing = np.maximum(bounds - sides * slope, 1e-3 * bounds)
            entries = np.maximum(penalty.pull(end) - floor, 0.0) / closing
            entries[atoms] = 0.0
            counts.append(int(stays.sum()))
            if len(leaps) > 1 and counts[-1] > n_old + 0.9 * size:
                size += size // 2
            order = np.argsort(-entries)[: max(min(size, most - counts[-1]), 0) + 1]
            entering = order[:-1][entries[order[:-1]] > self.l1]
            if counts[-1] >= most - _CLOSE or (level <= self.l1 and len(entering) <= _CLOSE):
                return leaps
            if len(counts) - np.argmax(counts) > _PATIENCE:
                self.lost = counts[-1] < most - size // 4
                return leaps
            level, n_old = max(min(0.99 * level, entries[order[-1]]), self.l1), counts[-1]
            atoms = np.concatenate((atoms[stays], entering))
            signs = np.concatenate((signs[stays], sides[entering]))
