"""A first, linear fit of the values, from which a sum of squares takes its default features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import FloatArray
from sparse_pe._bellman.all_atoms import solve_all
from sparse_pe._bellman.automatic import (
    FEW_STATES,
    StateTable,
    fit_on_landmarks,
    place_atoms,
)
from sparse_pe._bellman.criteria import Design
from sparse_pe._bellman.held_out import HeldOut, can_hold_out
from sparse_pe._bellman.moments import Equations
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, dense
from sparse_pe.dictionaries._landmarks import LEVEL, LandmarkAtoms

_LENGTH_SCALES = (0.4, 1.0, 4.0)
_QUADRATIC_COORDINATES = 20  # the widest directions, whose products number 210


@dataclass(frozen=True, eq=False)
class RivalAtoms:
    """Several dictionaries side by side: kernels from rough to smooth, quadratics, and a table."""

    kernels: list[LandmarkAtoms]
    table: StateTable | None

    @classmethod
    def of(cls, rows: BellmanRows) -> "RivalAtoms":
        kernels = [LandmarkAtoms(rows.n_blocks, scale).fit(rows.points) for scale in _LENGTH_SCALES]
        return cls(kernels, StateTable.of(rows) if rows.points.ndim == 1 else None)

    def transform(self, states: NDArray[Any]) -> FloatArray:
        coordinates, level = self.kernels[0].coordinates(states), np.full((len(states), 1), LEVEL)
        first, second = np.triu_indices(min(coordinates.shape[1], _QUADRATIC_COORDINATES))
        products = coordinates[:, first] * coordinates[:, second]
        parts = [kernel.transform(states) for kernel in self.kernels]
        parts += [coordinates, products, level]
        if self.table is None:
            return np.hstack(parts)
        goes_on = ~np.isin(states, self.table.ends).reshape(-1, 1)
        return goes_on * np.hstack([*parts, dense(self.table.transform(states)), level])

    def split(self, basis: FloatArray) -> list[FloatArray]:
        edges = np.cumsum([kernel._count_atoms() for kernel in self.kernels]).tolist()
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
class Pilot:
    """The features sqrt(V - bound) of each action's first fit V, at unit size, and a constant."""

    weights: FloatArray
    bound: float
    size: float

    @classmethod
    def of(
        cls, atoms: Any, rows: BellmanRows, basis: Matrix, discount: float, bound: float
    ) -> "Pilot":
        if isinstance(atoms, RivalAtoms):
            held_out = HeldOut.of(rows, atoms.split(basis), discount)
            shares = np.split(held_out.best_mix(), len(held_out.coefs))
            pairs = zip(shares, held_out.coefs, strict=True)
            weights = np.hstack([np.tensordot(share, coefs, 1) for share, coefs in pairs])
        elif sparse.issparse(basis):
            posed = Design.build(rows, basis, discount, 0.0).pose("fp")
            weights = solve_all(posed).coef.reshape(rows.n_blocks, -1)
        else:
            found = fit_on_landmarks(rows, basis, Equations(discount, shared=rows.n_blocks > 1))
            assert found is not None  # every atom has a ridge
            weights = found.weights
        return cls(weights, bound, float(np.maximum(basis @ weights.T - bound, 0).mean()) or 1.0)

    def features(self, basis: Matrix) -> FloatArray:
        roots = np.sqrt(np.maximum(basis @ self.weights.T - self.bound, 0) / self.size)
        return np.column_stack([roots, np.ones(len(roots))])
