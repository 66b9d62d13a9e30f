"""A first, linear fit of the values, from which a sum of squares takes its default features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from posfn._stored import Part
from sparse_pe._bellman.all_atoms import solve_all
from sparse_pe._bellman.automatic import (
    FEW_STATES,
    StateTable,
    fit_on_landmarks,
    place_atoms,
    states_in_use,
)
from sparse_pe._bellman.criteria import Design
from sparse_pe._bellman.held_out import HeldOut, can_hold_out
from sparse_pe._bellman.moments import Equations
from sparse_pe._bellman.ranges import value_range
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, dense
from sparse_pe.dictionaries._landmarks import LEVEL, LandmarkAtoms

_KERNELS = ((300, 0.5), (150, 4.0))  # the landmarks and length scale of a fine and a smooth one
_ROUND_OFF = 1e-9
_QUADRATIC_COORDINATES = 20  # the widest directions, whose products number 210


@dataclass(frozen=True, eq=False)
class RivalAtoms(Part):
    """Several dictionaries side by side: two kernels, a plane, a quadratic, and a table."""

    kernels: list[LandmarkAtoms]
    table: StateTable | None

    @classmethod
    def of(cls, rows: BellmanRows) -> "RivalAtoms":
        kernels = [
            LandmarkAtoms(*each, rows.n_blocks).fit(states_in_use(rows)) for each in _KERNELS
        ]
        return cls(kernels, StateTable.of(rows) if rows.points.ndim == 1 else None)

    def transform(self, states: NDArray[Any]) -> FloatArray:
        coordinates, level = self.kernels[0].coordinates(states), np.full((len(states), 1), LEVEL)
        first, second = np.triu_indices(min(coordinates.shape[1], _QUADRATIC_COORDINATES))
        products = coordinates[:, first] * coordinates[:, second]
        parts = [kernel.transform(states) for kernel in self.kernels]
        parts += [coordinates, level, coordinates, products, level]
        if self.table is None:
            return np.hstack(parts)
        goes_on = ~np.isin(states, self.table.ends).reshape(-1, 1)
        return goes_on * np.hstack([*parts, dense(self.table.transform(states)), level])

    def split(self, basis: FloatArray) -> list[FloatArray]:
        widths = [kernel._count_atoms() for kernel in self.kernels]
        edges = np.cumsum([*widths, self.kernels[0].n_coordinates + 1]).tolist()
        if self.table is not None:
            edges.append(basis.shape[1] - len(self.table.states) - 1)
        return [np.ascontiguousarray(part) for part in np.hsplit(basis, edges)]


def place_pilot_atoms(rows: BellmanRows) -> RivalAtoms | StateTable | LandmarkAtoms:
    """Let held-out returns choose the atoms where they can, and where states have distances."""
    is_small = rows.points.ndim > 1 or len(rows.points) * rows.n_blocks <= FEW_STATES
    if can_hold_out(rows) and is_small and rows.labels.states is None:
        return RivalAtoms.of(rows)
    return place_atoms(rows)


@dataclass(frozen=True, eq=False)
class Pilot(Part):
    """The features sqrt(V - bound) of each action's first fit V, at unit size, and a constant."""

    weights: FloatArray
    bound: float
    size: float
    exact: Certificate | None  #: of a table, if that solves the equations and clears the bound

    @classmethod
    def of(
        cls, atoms: Any, rows: BellmanRows, basis: Matrix, discount: float, bound: float
    ) -> "Pilot":
        exact = None
        if isinstance(atoms, RivalAtoms):
            held_out = HeldOut.of(rows, atoms.split(basis), discount)
            shares = np.split(held_out.sound_mix(value_range(rows, discount)), len(held_out.coefs))
            pairs = zip(shares, held_out.coefs, strict=True)
            weights = np.hstack([np.tensordot(share, coefs, 1) for share, coefs in pairs])
        elif sparse.issparse(basis):
            posed = Design.build(rows, basis, discount, 0.0).pose("fp")
            table = solve_all(posed)
            weights = table.coef.reshape(rows.n_blocks, -1)
            clears = weights.min() >= bound - _ROUND_OFF * np.abs(weights).max()
            exact = table.certificate if clears and table.certificate.converged else None
        else:
            found = fit_on_landmarks(rows, basis, Equations(discount, shared=rows.n_blocks > 1))
            assert found is not None  # every atom has a ridge
            weights = found.weights
        size = float(np.maximum(basis @ weights.T - bound, 0).mean()) or 1.0
        return cls(weights, bound, size, exact)

    def factors(self) -> list[FloatArray]:
        """Return the factors of the sums of squares that equal the first fit."""
        count = len(self.weights)
        return list(np.sqrt(self.size) * np.eye(count, count + 1)[:, :, None])

    def anchored(
        self, rows: BellmanRows, basis: Matrix, discount: float
    ) -> tuple[BellmanRows, float]:
        """Return the equations and the discount of (1 + k) V = r + discount V' + k V_pilot.

        Left to itself, a fixed point on so few features would undo the pilot's ridge. On policy it
        may do half of that. Off policy it need not even contract, so it is held much closer.
        """
        pull = 1.0 if rows.has_target else rows.stopping_rate(discount)
        values = np.maximum(basis @ self.weights.T, self.bound).T.ravel()
        rewards = (rows.rewards + pull * (rows.current @ values)) / (1 + pull)
        return replace(rows, rewards=rewards), discount / (1 + pull)

    def values(self, features: FloatArray) -> FloatArray:
        """Return the first fit's stacked values, from its features."""
        return self.bound + self.size * features[:, :-1].T.ravel() ** 2

    def features(self, basis: Matrix) -> FloatArray:
        roots = np.sqrt(np.maximum(basis @ self.weights.T - self.bound, 0) / self.size)
        return np.column_stack([roots, np.ones(len(roots))])
