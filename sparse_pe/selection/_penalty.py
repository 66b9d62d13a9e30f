"""The penalty, and the conditions that it puts on a correlation."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_number, check_option, check_vector
from sparse_pe.selection._problem import LinearProblem, pose, scaled_matrix
from sparse_pe.selection._tables import in_column_order

_ALL = slice(None)
# The least unit, as a share of what the unpenalised atoms explain. Times the tolerance, it is
# still a few hundred round-offs.
_LEAST_UNEXPLAINED = 1e-7
_MOST_EXPLAINING = 500  # unpenalised atoms; more would make the units cost more than a solve


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum of v (l1 |w| + l2 w^2 / 2) over the atoms, with w >= 0 if `positive`.

    Its conditions are |c| <= l1 v, with c = l1 v sign(w) wherever w is not zero. If `positive`,
    c has no lower bound. The homotopy, the convex programs, the certificates and the validator
    all take the conditions from here. `l1` is an argument, because a path varies it. `l2` acts
    through `ridged` alone: everything else is given the problem that it returns.
    """

    weights: FloatArray | None = None  #: v; None is 1 for every atom
    positive: bool = False
    l2: float = 0.0

    @classmethod
    def checked(
        cls, problem: LinearProblem, positive: Any, l2: Any, penalty_weights: Any
    ) -> "Penalty":
        """Return the penalty that a user's arguments describe."""
        check_option("positive", positive, (True, False))
        check_number("l2", l2, 0)
        weights = None
        if penalty_weights is not None:
            ordered = in_column_order("penalty_weights", penalty_weights, problem._names)
            weights = check_vector("penalty_weights", ordered, problem.n_atoms).copy()
            if weights.min() < 0:
                raise ValueError(
                    f"penalty_weights must not be negative; the least is {weights.min():g}."
                )
        return cls(weights, bool(positive), float(l2))

    @property
    def arguments(self) -> tuple[bool, float, FloatArray | None]:
        """What `checked` takes, as plain data that a pickle can hold."""
        return self.positive, self.l2, self.weights

    def ridged(self, problem: LinearProblem) -> LinearProblem:
        """Return the problem with l2 v added to the diagonal of A."""
        if not self.l2:
            return problem
        return pose(problem.form.ridged(np.full(problem.n_atoms, self.bounds(self.l2))))

    def rescaled(self, scales: FloatArray) -> "Penalty":
        """Return the same penalty, on the weights x = scales w."""
        return replace(self, weights=self.bounds(1.0) / scales)

    def restrict(self, atoms: IntArray) -> "Penalty":
        return self if self.weights is None else replace(self, weights=self.weights[atoms])

    @property
    def unpenalized(self) -> IntArray:
        return np.flatnonzero(() if self.weights is None else self.weights == 0)

    def bounds(self, l1: float, atoms: IntArray | slice = _ALL) -> FloatArray | float:
        """Return each atom's penalty, which is also the bound on its correlation."""
        return l1 if self.weights is None else l1 * self.weights[atoms]

    def active_correlations(self, signs: FloatArray, atoms: IntArray) -> FloatArray:
        """Return the correlations of active `atoms` at l1 = 1."""
        return signs if self.weights is None else signs * self.weights[atoms]

    def value(self, coef: FloatArray, l1: float) -> float:
        return float(np.sum(self.bounds(l1) * np.abs(coef)))

    def pull(self, correlation: FloatArray) -> FloatArray:
        """Return the size of each correlation on the sides where it is bounded."""
        return correlation if self.positive else np.abs(correlation)

    def largest_l1(self, correlation: FloatArray) -> float:
        """Return the least l1 whose bounds hold the correlations of all penalised atoms."""
        pull = self.pull(correlation)
        if self.weights is not None:
            pull = pull[self.weights > 0] / self.weights[self.weights > 0]
        return float(pull.max(initial=0.0))

    def admits_zero(self, b: FloatArray, l1: float) -> bool:
        """Whether zero weights meet the conditions."""
        return bool(self.excess(b, l1).max() <= 0)

    def units(self, problem: LinearProblem) -> FloatArray:
        """Return what an error in each atom's correlation is measured against.

        That is the largest normalised correlation, in the atom's own units, and at most max|b|.
        What the unpenalised atoms explain, such as an offset, is taken out first.
        """
        scales, free = problem.scales, self.unpenalized
        size = np.abs(problem.b / scales).max()
        if size and 0 < len(free) <= _MOST_EXPLAINING:
            block = scaled_matrix(problem, free)
            coef = np.zeros(problem.n_atoms)
            coef[free] = np.linalg.lstsq(block, (problem.b / scales)[free])[0] / scales[free]
            left = np.abs(problem.form.correlation(coef) / scales).max()
            explained = max(size, np.abs(coef) @ scales)
            size = min(max(left, _LEAST_UNEXPLAINED * explained), size)
        return np.minimum(scales * size, np.abs(problem.b).max()) if size else np.ones_like(scales)

    def excess(self, correlation: FloatArray, l1: float) -> FloatArray:
        """Return how far each correlation lies outside its bound; inside, this is negative."""
        return self.pull(correlation) - self.bounds(l1)

    def miss(
        self, correlation: FloatArray, signs: FloatArray, l1: float, atoms: IntArray | slice = _ALL
    ) -> FloatArray:
        """Return the distance of the correlations of `atoms` from the bound on their side."""
        distance = np.abs(correlation - self.bounds(l1, atoms) * signs)
        return np.where(signs < 0, np.inf, distance) if self.positive else distance

    def nearest_signs(self, correlation: FloatArray) -> FloatArray:
        """Return the side whose bound is nearer. LARS holds an active atom on either."""
        return np.ones_like(correlation) if self.positive else np.copysign(1.0, correlation)

    def held_signs(self, signs: FloatArray, atoms: IntArray | slice = _ALL) -> FloatArray:
        """Return `signs`, with 0 for the atoms whose weights may pass freely through zero."""
        if self.weights is None or self.positive:
            return signs
        return signs * (self.weights[atoms] > 0)

    def outside_signs(self, correlation: FloatArray, l1: float) -> FloatArray:
        """Return the side on which each correlation breaks its bound, or 0."""
        return self.nearest_signs(correlation) * (self.excess(correlation, l1) > 0)

    def violations(self, correlation: FloatArray, coef: FloatArray, l1: float) -> FloatArray:
        """Return each atom's distance from the conditions."""
        outside = np.maximum(self.excess(correlation, l1), 0)
        return np.where(coef == 0, outside, self.miss(correlation, np.sign(coef), l1))

    def entries(
        self,
        correlation: FloatArray,
        slope: FloatArray,
        l1: float,
        fall: float,
        length: float,
        floor: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the step at which each atom reaches a bound, and on which side.

        In a unit step each correlation falls by `slope`, and l1 by `fall`. One that would end a
        step of `length` within `floor` of its bound never enters, which holds for every atom in
        the span of the active ones.
        """
        end = correlation - length * slope
        signs = self.nearest_signs(end)
        closing = self.bounds(fall) - signs * slope
        room = np.maximum(self.bounds(l1) - signs * correlation, 0.0)
        if last := l1 - length * fall:
            floor = floor + self.bounds(last)
        enters = (self.pull(end) > floor) & (closing > 0.0)
        return np.divide(room, closing, out=room + np.inf, where=enters), signs

    def exits(self, values: FloatArray, signs: FloatArray, direction: FloatArray) -> FloatArray:
        """Return how far each weight can move along `direction` before it loses its sign."""
        distance = np.maximum(signs * values, 0.0)
        return np.divide(
            distance, np.abs(direction), out=distance + np.inf, where=signs * direction < 0.0
        )

    def variable(self, n_atoms: int) -> cp.Variable:
        return cp.Variable(n_atoms, nonneg=self.positive)

    def expression(self, x: cp.Expression, bounds: cp.Expression) -> cp.Expression:
        """Return the penalty for CVXPY, where `bounds` is a parameter."""
        return bounds @ (x if self.positive else cp.abs(x))

    def constraints(
        self, correlation: cp.Expression, bounds: cp.Expression | FloatArray
    ) -> list[cp.Constraint]:
        upper = correlation <= bounds
        return [upper] if self.positive else [upper, -correlation <= bounds]


PLAIN = Penalty()
