"""Check a stretch of path, traced on a working set, against every other atom.

All correlations are computed at a few breakpoints, the *knots*. In between, each differs from its
*chord*, the straight line from knot to knot, by at most its column's norm times the residual's
distance from its own chord. Only the *suspects*, which this bound cannot clear, are computed at
every breakpoint.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from sparse_pe.selection._engines.pivoting import Point
from sparse_pe.selection._engines.working_set import WorkingSet
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem

# Knots are added until that bound is this share of the penalty. Each costs a twentieth of a pass
# over a dense dictionary, and a looser bound leaves hundreds of atoms to compute.
_REACH = 0.1
_PASS = 10  # knots that cost as much as the start of another pass
_SUSPECTS_AT_ONCE = 2_000  # which bounds the memory
_ROUND_OFF = 1e-15


class Audit(NamedTuple):
    """How much of a stretch stands, and which atoms the next one needs."""

    n_valid: int  #: how many points, from the first, are known to hold for every atom
    intruders: IntArray  #: atoms that break their bounds soon after those
    pressure: FloatArray  #: each atom's largest share of its bound at the knots from there on


class _Stretch:
    """Breakpoints, as chords between knots plus the bends away from those."""

    def __init__(self, points: list[Point]) -> None:
        self.levels = np.array([point.level for point in points])
        self.atoms = np.unique(np.concatenate([point.atoms for point in points]))
        self.weights = np.zeros((len(points), len(self.atoms)))
        for row, point in zip(self.weights, points, strict=True):
            row[self.atoms.searchsorted(point.atoms)] = point.values
        self.knots = np.arange(len(points))
        self.distances = np.zeros(len(points))  #: of the residual from its chord

    def _between(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return which knots lie on each side of every point, and its share of the way."""
        place = np.interp(-self.levels, -self.levels[self.knots], np.arange(len(self.knots)))
        before = place.astype(int)
        return before, np.minimum(before + 1, len(self.knots) - 1), place - before

    def chords(self, at_knots: FloatArray) -> FloatArray:
        """Interpolate rows at the knots to every point."""
        before, after, share = self._between()
        return (1 - share[:, None]) * at_knots[before] + share[:, None] * at_knots[after]

    def bends(self) -> FloatArray:
        """Return the weights less their chords."""
        return self.weights - self.chords(self.weights[self.knots])

    def thin(self, gram: FloatArray, allowed: FloatArray) -> None:
        """Keep few knots, with no distance above `allowed`. `gram` is that of the right factor."""
        moves = self.weights - self.weights[-1]  # small where `allowed` is, so few digits cancel
        inner, sizes = moves @ gram @ moves.T, np.abs(moves) @ np.sqrt(gram.diagonal())
        points, self.knots = self.knots, np.unique(self.knots[[0, -1]])
        while True:
            before, after, share = self._between()
            trio = np.array([points, self.knots[before], self.knots[after]])
            mix = np.array([np.ones(len(points)), share - 1, -share])
            squares = np.einsum("ip,ijp,jp->p", mix, inner[trio[:, None], trio], mix)
            noise = _ROUND_OFF * sizes[trio].sum(axis=0) ** 2
            self.distances = np.sqrt(np.abs(squares) + noise)
            self.distances[self.knots] = 0.0
            ends = np.unique(self.knots.searchsorted(np.flatnonzero(self.distances > allowed)))
            if not len(ends):
                return
            self.knots = np.union1d(self.knots, (self.knots[ends - 1] + self.knots[ends]) // 2)

    def doubts(self, excess: FloatArray, norms: FloatArray) -> NDArray[np.bool_]:
        """Mark the atoms that may break their bounds between each two of the first knots."""
        farthest = np.maximum.reduceat(self.distances, self.knots)[: len(excess) - 1]
        return np.maximum(excess[:-1], excess[1:]) + np.outer(farthest, norms) > 0

    def add_knots(self, costs: FloatArray) -> IntArray:
        """Fill the first gaps with knots, where that takes fewer than `costs`. Return those."""
        gaps = zip(self.knots, self.knots[1:], costs, strict=False)
        filled = [range(start + 1, end) for start, end, cost in gaps if cost > end - start + _PASS]
        extra = np.array([point for gap in filled for point in gap], dtype=np.intp)
        self.knots, self.distances[extra] = np.union1d(self.knots, extra), 0.0
        return extra


def audit(
    problem: LinearProblem,
    penalty: Penalty,
    working: WorkingSet,
    points: list[Point],
    slack: FloatArray,
) -> Audit:
    """Find where an outside atom first passes its bound by `slack`. The first point is valid."""
    assert isinstance(problem.form, Factors)
    stretch, norms = _Stretch(points), problem.column_norms
    typical = (
        np.median(penalty.bounds(1.0, stretch.atoms) / problem.scales[stretch.atoms])
        if len(stretch.atoms)
        else 0.0
    )
    if not problem.form.smooths:  # which the bound would not cover, so every point stays a knot
        stretch.thin(working.right_gram(stretch.atoms), _REACH * typical * stretch.levels)
    levels = stretch.levels
    at_knots = working.correlations(stretch.atoms, stretch.weights[stretch.knots])
    while True:
        knots, pulls = stretch.knots, penalty.pull(at_knots)
        bounds = levels[knots, None] * penalty.bounds(1.0) + slack
        excess = pulls - bounds
        excess[:, working.atoms] = -np.inf
        n_sound = next((row for row in range(1, len(knots)) if excess[row].max() > 0), len(knots))
        doubts = stretch.doubts(excess[:n_sound], norms)
        if not len(extra := stretch.add_knots(doubts.mean(axis=1) * len(working))):
            break
        more = working.correlations(stretch.atoms, stretch.weights[extra])
        at_knots = np.vstack([at_knots, more])[np.argsort(np.concatenate([knots, extra]))]

    n_valid = int(knots[n_sound - 1]) + 1
    intruders = excess[n_sound : n_sound + 1].argmax(axis=1)
    suspects, checked = np.flatnonzero(doubts.any(axis=0)), slice(1, n_valid)
    for first in range(0, len(suspects), _SUSPECTS_AT_ONCE):
        atoms = suspects[first : first + _SUSPECTS_AT_ONCE]
        exact = stretch.chords(at_knots[:, atoms])[checked]
        exact -= stretch.bends()[checked] @ working.block(atoms, stretch.atoms).T
        broken = (
            penalty.pull(exact) > levels[checked, None] * penalty.bounds(1.0, atoms) + slack[atoms]
        )
        if broken.any():
            n_valid = min(n_valid, 1 + int(broken.any(axis=1).argmax()))
            intruders = np.union1d(intruders, atoms[broken.any(axis=0)])
    ahead = slice(int(knots.searchsorted(n_valid)) - 1, None)
    return Audit(n_valid, intruders, (pulls[ahead] / bounds[ahead]).max(axis=0))
