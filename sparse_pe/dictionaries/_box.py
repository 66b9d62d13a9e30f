"""What dictionaries on a box of continuous states share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from posfn._base import limits
from posfn._base.atomic import atomic_fit
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_count
from sparse_pe.dictionaries._transformer import Dictionary
from sparse_pe.mdp._labels import check_column_order, text_names
from sparse_pe.mdp._states import check_states

FAR = 1e9  # in widths of the box; farther states are moved in, so that nothing overflows


class BoxDictionary(Dictionary):
    """A transformer whose atoms lie on regular grids over a box."""

    bounds: Any
    n_atoms_: int

    @abstractmethod
    def _build(self, box: FloatArray) -> None:
        """Check the arguments, and lay out the atoms on a box with one row a coordinate."""

    @atomic_fit
    def fit(self, states: Any = None, y: Any = None) -> Self:
        """Lay the atoms over the box.

        Parameters
        ----------
        states : array-like of shape (n, d), default=None
            Their range gives any side of the box that `bounds` leaves open.
        y : ignored
            Accepted for scikit-learn's sake.

        Returns
        -------
        self
            The fitted dictionary.
        """
        points = None if states is None else check_states("states", states, discrete=False)
        # A frame of bounds has a row for each coordinate.
        labels = text_names(getattr(self.bounds, "T", None))
        check_column_order("states", text_names(states), labels)
        box = _close_box(self.bounds, points)
        self._build(box)
        validate_data(self, states, skip_check_array=True, ensure_2d=False)
        self.bounds_, self.n_features_in_ = box, len(box)
        return self

    def _count_atoms(self) -> int:
        return self.n_atoms_

    def _in_unit_box(self, states: Any) -> FloatArray:
        """Return the states in coordinates that run from 0 to 1 across the box."""
        check_is_fitted(self, "bounds_")
        check_column_order("states", text_names(states), getattr(self, "feature_names_in_", None))
        points = check_states("states", states, discrete=False)
        if points.shape[1] != len(self.bounds_):
            raise ValueError(
                f"states have {points.shape[1]} coordinates, but the box has "
                f"{len(self.bounds_)}. Reshape your data to one row a state: X has "
                f"{points.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(self.bounds_)} features as input."
            )
        low, high = self.bounds_.T / 2
        with np.errstate(over="ignore"):
            return np.clip((points / 2 - low) / np.where(high > low, high - low, np.inf), -FAR, FAR)


def _close_box(bounds: Any, points: FloatArray | None) -> FloatArray:
    """Return one finite (low, high) a coordinate, with open sides taken from the points."""
    wanted = "bounds must hold one (low, high) pair for each coordinate"
    try:
        box = np.array((None, None) if bounds is None else bounds, dtype=float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{wanted}; got {bounds!r}.") from error
    if box.shape[1:] != (2,) or not len(box):
        raise ValueError(f"{wanted}; got shape {box.shape}.")
    if np.any(box[:, 0] >= box[:, 1]):
        raise ValueError(f"{wanted}, with low below high; got {box.tolist()}.")
    box[np.abs(box) == np.finfo(np.float32).max] = np.nan  # as Gymnasium may spell infinity
    if points is None:
        if not np.isfinite(box).all():
            raise ValueError("states are needed in fit, unless bounds gives every side of the box.")
        return box
    if len(box) not in (1, points.shape[1]):
        raise ValueError(f"{wanted}; got {len(box)} for states with {points.shape[1]}.")
    seen = np.column_stack([points.min(axis=0), points.max(axis=0)])
    # A coordinate that varies only by rounding must not be spread over a whole grid.
    is_flat = np.isclose(seen[:, 0] / 2, seen[:, 1] / 2, rtol=4 * np.finfo(float).eps, atol=0)
    seen[is_flat, 1] = seen[is_flat, 0]
    box = np.where(np.isfinite(box), box, seen)
    if np.any(box[:, 0] > box[:, 1]):
        raise ValueError(f"bounds leaves out all the states, which span {seen.tolist()}.")
    return box


def grid_shape(name: str, side: Any, box: FloatArray) -> tuple[int, ...]:
    """Return a count for each coordinate, from one or from a list. A flat coordinate gets 1."""
    counts = list(side) if np.iterable(side) and not isinstance(side, str) else [side] * len(box)
    for count in counts:
        check_count(name, count)
    if len(counts) != len(box):
        raise ValueError(f"{name} gives {len(counts)} counts, but the box has {len(box)} sides.")
    return tuple(int(n) if low < high else 1 for n, (low, high) in zip(counts, box, strict=True))


def check_atom_count(name: str, n_atoms: int) -> None:
    if n_atoms > limits.GRID_ATOMS:
        raise ValueError(
            f"{name} gives more than the limit of {limits.GRID_ATOMS:,} atoms, since a grid grows "
            f"as a power of the number of coordinates. Lower {name}, or use a NeighborGraph."
        )
