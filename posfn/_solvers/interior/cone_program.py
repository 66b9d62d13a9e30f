"""The problem that the method solves, and the check of any solver's answer to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.interior.terms import Terms

#: An optimum that is below this share of a typical term of the objective counts as zero.
NEAR_ZERO = 1e-3


@dataclass(frozen=True)
class Cones:
    """The rows, in order: equalities, inequalities, and the sizes of the cones that follow."""

    n_zero: int
    n_positive: int
    second_order: list[int]
    semidefinite: list[int]  #: each a packed matrix
    n_exponential: int
    power: list[int]

    @property
    def are_symmetric(self) -> bool:
        return not (self.n_exponential or self.power)

    @cached_property
    def of_rows(self) -> IntArray:
        """The cone that each row is in. A linear row, or an exponential cone's last, is alone."""
        sizes = [1] * (self.n_zero + self.n_positive)
        sizes += self.second_order + self.semidefinite + [2, 1] * self.n_exponential + self.power
        return np.repeat(np.arange(len(sizes)), sizes)

    def shortfall(self, s: FloatArray) -> FloatArray:
        """Return |s| on the rows that are not met, and 0 on the rest. A cone counts as not met."""
        is_inequality = np.isin(np.arange(len(s)), self.n_zero + np.arange(self.n_positive))
        return np.where(is_inequality & (s > 0), 0, np.abs(s))


@dataclass(frozen=True)
class Answer:
    x: FloatArray
    y: FloatArray  #: the rows' multipliers
    s: FloatArray
    #: The links' multipliers.
    links: FloatArray = field(default_factory=lambda: np.zeros(0))
    values: Sequence[FloatArray] = ()  #: of each block's terms
    penalty: float = 0.0  #: the sum of alpha |Q|²


@dataclass(frozen=True)
class ConeProgram:
    """Minimise x'Px / 2 + c'x + offset + sum alpha |Q|², with s = b - Ax in the cones and Q >= 0.

    The last entries of x are *links*: `mix` times the terms of every block Q.
    """

    P: sparse.csr_array
    c: FloatArray
    offset: float
    A: sparse.csr_array
    b: FloatArray
    cones: Cones
    blocks: list[tuple[Terms, float]]  #: each with its alpha
    mix: sparse.csr_array
    traces: IntArray  #: the link that is each block's trace

    @property
    def n_links(self) -> int:
        return self.mix.shape[0]

    @cached_property
    def typical_cost(self) -> float:
        """The median size of a term of the objective, where every unknown is 1."""
        sizes = np.r_[np.maximum(np.abs(self.c), self.P.diagonal()), [a for _, a in self.blocks]]
        return float(np.quantile(sizes[sizes > 0], 0.5, method="lower")) if sizes.any() else 1.0

    @cached_property
    def _sizes(self) -> sparse.csr_array:
        return abs(self.A)

    @cached_property
    def _transposes(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.A.T.tocsr(), self._sizes.T.tocsr()

    def objective(self, answer: Answer) -> float:
        """Return the objective, less its offset."""
        return float(answer.x @ (self.P @ answer.x / 2 + self.c) + answer.penalty)

    def pull(self, answer: Answer) -> FloatArray:
        """Return the constraints' part of the Lagrangian's slope."""
        pull = self._transposes[0] @ answer.y
        pull[len(pull) - self.n_links :] -= answer.links
        return pull

    def scale(self, answer: Answer, near_zero: float = NEAR_ZERO) -> float:
        """Return what an error in the objective is relative to. A constant cannot raise it."""
        value = self.objective(answer)
        # A logarithm's zero depends on the units, so each counts as a whole term.
        least = self.typical_cost * max(near_zero, self.cones.n_exponential)
        return max(min(abs(value), abs(value + self.offset)), least)

    def infeasibility(self, answer: Answer) -> float:
        """Return the worst residual of a row, over its unit or the size of its terms."""
        sizes = np.maximum(self._sizes @ np.abs(answer.x), 1)
        return float(np.max(np.abs(self.A @ answer.x + answer.s - self.b) / sizes, initial=0))

    def error(self, answer: Answer, near_zero: float = NEAR_ZERO) -> float:
        """Return the worst relative error in the optimality conditions, for data in its units."""
        x, y, scale = answer.x, answer.y, self.scale(answer, near_zero)
        curve = self.P @ x
        primal, dual = self.A @ x + answer.s - self.b, curve + self.c + self.pull(answer)
        products = y @ answer.s + answer.links @ x[len(x) - self.n_links :] + 2 * answer.penalty
        # The last two are how far the residuals can move the objective, to first order.
        doubt = abs(products) + abs(y @ primal) + abs(x @ dual)
        columns = np.maximum(
            np.abs(curve) + np.abs(self.c) + self._transposes[1] @ np.abs(y), scale
        )
        worst = np.max(np.abs(np.r_[self.infeasibility(answer), dual / columns, doubt / scale]))
        return float(np.nan_to_num(worst, nan=np.inf))

    def unheard_cost(self, answer: Answer) -> float:
        """Return the largest share of a linear cost that the multipliers do not yet balance."""
        slope = self.P @ answer.x + self.c + self.pull(answer)
        return float(np.max(np.abs(slope[self.c != 0] / self.c[self.c != 0]), initial=0))

    def verdict(self, answer: Answer, tol: float) -> str | None:
        """Return "infeasible" or "unbounded", if the answer proves that of data within `tol`."""
        x, y = answer.x, answer.y
        rows = self._sizes.sum(axis=1)
        # A block's multipliers leave its S semidefinite only with the help of 2 alpha Q.
        bend = 2 * np.sqrt(answer.penalty * max((alpha for _, alpha in self.blocks), default=0))
        missed = max(np.abs(self.pull(answer)).max(initial=0), bend)
        # An empty row's multiplier has no size to compare with.
        weight = np.max(np.abs(y) * np.where(rows > 0, rows, 1), initial=0)
        if missed < tol * min(-self.b @ y, weight):
            return "infeasible"
        size, curved = np.abs(x).max(), self.P.diagonal()
        least = min((alpha for _, alpha in self.blocks if alpha), default=1)
        drift = np.r_[
            (self.A @ x + answer.s)[rows > 0] / rows[rows > 0],
            (self.P @ x)[curved > 0] / curved[curved > 0],
            np.sqrt(answer.penalty / least),
        ]
        fall = -self.c @ x / (np.abs(self.c) @ np.abs(x) or 1)
        return "unbounded" if size * tol > 1 and np.abs(drift).max() < tol * size * fall else None
