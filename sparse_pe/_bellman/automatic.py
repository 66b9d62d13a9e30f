"""The atoms of dictionary="auto": a table where the data can fill one, and else landmarks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import IntArray
from posfn._stored import Part
from sparse_pe._bellman.criteria import SHARED_GAIN
from sparse_pe._bellman.held_out import RIDGES, HeldOut, can_hold_out
from sparse_pe._bellman.moments import Equations
from sparse_pe._bellman.ranges import ValueRange, values_in_use
from sparse_pe._bellman.ridges import Ridged, search_ridge
from sparse_pe._bellman.rows import BellmanRows, picker
from sparse_pe._matrices import Matrix
from sparse_pe.dictionaries._landmarks import LandmarkAtoms

FEW_STATES = 1_000
_LEAST_RIDGE = 1e-3  # in steps, on a kernel of height 1: with less, it fits its own error
_GREEDY = 10  # times that. A greedy step seeks out errors, but is blind to a smooth bias
_WELL_LOGGED = 10  # steps for each value, with which a table of any size will do


@dataclass(frozen=True, eq=False)
class StateTable(Part):
    """An atom for each state that the data leave.

    A state in which episodes only end is worth nothing, and any other the mean of the rest.
    """

    states: IntArray
    ends: IntArray
    n_states: int | None  #: a model's; a log may have missed any state

    @classmethod
    def of(cls, rows: BellmanRows) -> "StateTable":
        left = rows.point_weights() > 0
        if rows.steps is None:
            return cls(rows.points[left], rows.points[:0], len(left))
        data = rows.steps.data
        ends = np.setdiff1d(data.next_states[data.terminated], data.next_states[~data.terminated])
        return cls(rows.points[left], np.setdiff1d(ends, rows.points[left]), None)

    def transform(self, states: NDArray[Any]) -> Matrix:
        states, size = np.ravel(states), len(self.states)
        if self.n_states is not None and states.max() >= self.n_states:
            raise ValueError(
                f"states are out of range: they run to {states.max()}, but the model has "
                f"{self.n_states} states."
            )
        places = np.searchsorted(self.states, states).clip(max=size - 1)
        known = self.states[places] == states
        unseen = sparse.csr_array((~known & ~np.isin(states, self.ends))[:, None] / size)
        return picker(places, size, known) + unseen @ sparse.csr_array(np.ones((1, size)))


def is_auto(dictionary: Any) -> bool:
    if isinstance(dictionary, str) and dictionary != "auto":
        raise ValueError(
            f"dictionary must be 'auto', a matrix or a transformer; got {dictionary!r}."
        )
    return isinstance(dictionary, str)


def suits_a_table(rows: BellmanRows) -> bool:
    """Whether the states are discrete, and few, or well known, or labels with no distances."""
    if rows.points.ndim != 1:
        return False
    if rows.steps is None or rows.labels.states is not None or len(rows.points) <= FEW_STATES:
        return True
    return len(rows.steps.data) >= _WELL_LOGGED * len(rows.points) * rows.n_blocks


def states_in_use(rows: BellmanRows) -> NDArray[Any]:
    """Return the points whose values matter: not those of rows with no weight, nor mere ends."""
    return rows.points[values_in_use(rows).reshape(rows.n_blocks, -1).any(axis=0)]


def place_atoms(rows: BellmanRows) -> StateTable | LandmarkAtoms:
    if suits_a_table(rows):
        return StateTable.of(rows)
    return LandmarkAtoms(n_actions=rows.n_blocks).fit(states_in_use(rows))


def fit_on_landmarks(
    rows: BellmanRows, basis: Matrix, equations: Equations, greedy_floor: float | None = None
) -> Ridged | None:
    """Search for a sound ridge from the least that suits a kernel, or that held-out returns ask.

    Policy iteration passes a `greedy_floor`, below which the search does not start.
    """
    start = _LEAST_RIDGE * (1 + SHARED_GAIN**2 * equations.shared)
    if greedy_floor is not None:
        start = max(_GREEDY * start, greedy_floor / rows.step_weight)
    elif can_hold_out(rows):
        shares = HeldOut.of(rows, [basis], equations.discount).sound_mix(ValueRange())
        start = float(np.exp(shares @ np.log(RIDGES)))
    return search_ridge(rows, basis, equations, start * rows.step_weight)
