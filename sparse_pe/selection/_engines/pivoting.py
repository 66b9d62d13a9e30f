"""One point of a piecewise linear curve of LASSO solutions, and the pivots that move it on."""

from typing import NamedTuple

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from sparse_pe.selection._engines.active import ActiveSet, Candidate, appended
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem

TIE = 1e-13  # steps this close, relative to the level, are one breakpoint
STRIDE = 1e-3  # the level falls at most to this share of itself at once, or it would lose digits
RUNAWAY = 1e6  # a level that rises by this factor is on its way to infinity
_REFRESH = 8  # steps between correlations computed afresh, so that round-off cannot build up
_NEGLIGIBLE = 1e-13  # correlations this small, relative to the first, are round-off


class Point(NamedTuple):
    """A solution at one level, with the weights of the active atoms only."""

    level: float
    atoms: IntArray
    values: FloatArray
    signs: FloatArray

    def coef(self, n_atoms: int) -> FloatArray:
        coef = np.zeros(n_atoms)
        coef[self.atoms] = self.values
        return coef

    def renumbered(self, atoms: IntArray) -> "Point":
        """Return the point in a larger problem, where this one's atoms are `atoms`."""
        return Point(self.level, atoms[self.atoms], self.values, self.signs)


class Gauge(NamedTuple):
    """For each atom, the unit of an error in its correlation, and what is only round-off."""

    units: FloatArray
    floor: FloatArray

    @classmethod
    def of(cls, problem: LinearProblem, penalty: Penalty) -> "Gauge":
        size = np.abs(problem.b / problem.scales).max()
        return cls(penalty.units(problem), _NEGLIGIBLE * size * problem.scales)

    def restrict(self, atoms: IntArray) -> "Gauge":
        return Gauge(self.units[atoms], self.floor[atoms])


class Homotopy:
    """The solution as the level, which is l1, moves: c = l1 v signs on the active atoms.

    The level falls while `heading` is 1. With `folds`, a negative pivot turns it round, as in
    Lemke's method. Without, such an atom is set aside and soon breaks the conditions. `reach`
    is how high the level is meant to go, if that is above its start.
    """

    fall = 1.0  #: of l1, as the level falls by one

    def __init__(
        self,
        problem: LinearProblem,
        penalty: Penalty,
        start: Point,
        *,
        drops: bool = True,
        folds: bool = False,
        ridge: float = 0.0,
        heading: float = 1.0,
        reach: float = 0.0,
        gauge: Gauge | None = None,
    ) -> None:
        self.problem, self.penalty, self.drops, self.folds = problem, penalty, drops, folds
        self.active = ActiveSet(problem, ridge, start.atoms)
        self.level, self.values, self.signs = start.level, start.values, start.signs
        self.heading, self._horizon = heading, RUNAWAY * max(start.level, reach)
        self.correlation = self._b() - self.active.apply(self.values)
        self.units, self.floor = gauge or Gauge.of(problem, penalty)
        self.set_aside: list[int] = []
        self.indefinite, self.n_steps = False, 0
        # The signed active set, as the bits changed since the start, and those already met at
        # this breakpoint. To refuse a repeat keeps a tie from cycling.
        self.membership, self.seen = 0, set[int]()
        self.aim()

    @property
    def l1(self) -> float:
        return self.level

    @property
    def point(self) -> Point:
        return Point(self.level, self.active.atoms, self.values, self.signs)

    def _b(self) -> FloatArray:
        return self.problem.b

    def _rates(self) -> tuple[FloatArray, FloatArray]:
        """Return how the weights rise, and the correlations fall, as the level falls by one."""
        direction = self.active.solve(
            self.penalty.active_correlations(self.signs, self.active.atoms)
        )
        return direction, self.active.apply(direction)

    def aim(self) -> None:
        """Find the direction, and the step at which each atom enters or leaves."""
        self.direction, self.slope = self._rates()
        length = self.level
        if self.heading < 0:
            self.direction, self.slope, length = -self.direction, -self.slope, self._horizon
        self.steps, self.entry_signs = self.penalty.entries(
            self.correlation, self.slope, self.l1, self.heading * self.fall, length, self.floor
        )
        if self.set_aside:
            self.steps[self.set_aside] = np.inf
        self.steps[self.active.atoms] = (
            self.penalty.exits(self.values, self.signs, self.direction) if self.drops else np.inf
        )

    def next_event(self) -> tuple[int, float]:
        """Return the atom that changes first, the lowest on a tie, and the step to there."""
        first = int(self.steps.argmin())
        step, margin = float(self.steps[first]), TIE * self.level
        if (self.steps <= step + margin).argmax() == first:
            return first, step
        # Among nearly dependent atoms the weights move fast, which narrows what is a tie.
        speed = float(np.abs(self.direction) @ self.active.scales**2)
        return int((self.steps <= step + margin / max(1e-4 * speed, 1.0)).argmax()), step

    def position(self, atom: int) -> int | None:
        """Return the atom's place among the active ones, if it has one."""
        found = (self.active.atoms == atom).nonzero()[0]
        return int(found[0]) if len(found) else None

    def ahead(self, step: float) -> Point:
        """Return the point one `step` on, without moving there."""
        values = self.values + step * self.direction
        return Point(self.level - step, self.active.atoms, values, self.signs)

    def advance(self, step: float, level: float, leaving: int | None = None) -> None:
        """Move one `step` on, to `level`. The weight at position `leaving` ends at zero."""
        if step > TIE * self.level:
            self.seen.clear()
        before, self.values = self.values, self.values + step * self.direction
        if self.drops:  # a weight that ends on a tie is left with round-off of either sign
            self.values[self.signs * (self.values - TIE * before) < 0] = 0.0
        if leaving is not None:
            self.values[leaving] = 0.0
        self.level = level
        self.n_steps += 1
        if self.n_steps % _REFRESH:
            self.correlation = self.correlation - step * self.slope
        else:
            self.correlation = self._b() - self.active.apply(self.values)

    def violation(self) -> float:
        """Return the relative distance from the conditions as posed, with no ridge."""
        atoms = self.active.atoms
        on_active = self.correlation[atoms]
        if self.active.ridge:
            on_active += self.active.ridge * self.active.scales**2 * self.values
        errors = self.penalty.excess(self.correlation, self.l1)
        errors[atoms] = self.penalty.miss(on_active, self.signs, self.l1, atoms)
        errors /= self.units
        return float(errors[errors.argmax()])  # a third of the time of max, and NaN still wins

    def admit(self, atom: int) -> Candidate | None:
        """Return the atom as a candidate, or set it aside if it cannot be added."""
        candidate = self.active.examine(atom, -self.steps)
        pivot = abs(candidate.relative_pivot) if self.folds else candidate.relative_pivot
        tied = self.steps[atom] <= TIE * self.level
        repeats = tied and self.membership ^ _bit(atom, self.entry_signs[atom]) in self.seen
        if pivot > candidate.noise and not repeats:
            return candidate
        self.set_aside.append(atom)
        self.steps[atom] = np.inf
        self.indefinite |= candidate.relative_pivot < -1e3 * candidate.noise
        return None

    def pivot(self, leaving: int | None, entering: Candidate | None) -> None:
        """Drop the atom at position `leaving`, or add `entering`, and aim again."""
        if entering is not None:
            self._add(entering)
        elif leaving is not None:
            self._drop(leaving)
        self.aim()

    def _drop(self, position: int) -> None:
        if self.folds and self.active.solve(np.eye(1, len(self.active), position)[0])[position] < 0:
            self.heading = -self.heading  # that entry of the inverse is one over the atom's pivot
        self.membership ^= _bit(int(self.active.atoms[position]), self.signs[position])
        self.active.remove(position)
        self.values, self.signs = np.delete(self.values, position), np.delete(self.signs, position)
        self.set_aside = []  # they may have depended on this atom

    def _add(self, candidate: Candidate) -> None:
        sign = self.entry_signs[candidate.atom]
        self.membership ^= _bit(candidate.atom, sign)
        self.seen.add(self.membership)
        self.active.add(candidate)
        self.values = appended(self.values, 0.0)
        self.signs = self.penalty.held_signs(appended(self.signs, sign), self.active.atoms)
        if candidate.pivot < 0:
            self.heading = -self.heading
        if self.indefinite or self.folds:  # a pivot may become usable with one more atom
            self.set_aside = []


def _bit(atom: int, sign: float) -> int:
    """Return the bit that stands for an atom with this sign in a signed active set."""
    return (2 if sign > 0 else 1) << 2 * atom


class Shift(Homotopy):
    """The solution at a fixed l1, as b moves to its own value from one that `start` solves.

    At a level t, the right-hand side is b + t shift.
    """

    fall = 0.0
    _INSIDE = 0.9  # atoms that break their bounds start within them, so that they do not tie

    def __init__(self, problem: LinearProblem, penalty: Penalty, start: Point, l1: float) -> None:
        correlation = problem.form.correlation(start.coef(problem.n_atoms))
        bounds = penalty.nearest_signs(correlation) * penalty.bounds(l1)
        solved = np.where(penalty.excess(correlation, l1) > 0, self._INSIDE * bounds, correlation)
        solved[start.atoms] = penalty.bounds(l1, start.atoms) * start.signs
        self._l1, self._shift = l1, solved - correlation
        super().__init__(
            problem, penalty, start._replace(level=1.0), folds=not problem.form.is_gram
        )

    @property
    def l1(self) -> float:
        return self._l1

    def _b(self) -> FloatArray:
        return self.problem.b + self.level * self._shift

    def _rates(self) -> tuple[FloatArray, FloatArray]:
        direction = -self.active.solve(self._shift[self.active.atoms])
        return direction, self.active.apply(direction) + self._shift
