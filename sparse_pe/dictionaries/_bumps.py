"""Grids of Gaussian bumps."""

from math import prod
from typing import Any

import numpy as np

from posfn._base.typing import FloatArray
from posfn._base.validation import check_number
from sparse_pe.dictionaries._box import BoxDictionary, check_atom_count, grid_shape
from sparse_pe.dictionaries._transformer import check_output_size

TAIL = 1e-100  # products of smaller values soon become subnormal numbers, which are very slow
BLOCK_ENTRIES = 2**18  # 2 MiB, so that the work on a block stays in cache


class GaussianGrid(BoxDictionary):
    r"""Gaussian bumps :math:`\phi_c(s) = \exp(-d(s, c)^2 / w^2)` on grids of several scales.

    Each grid spreads its centres :math:`c` evenly over a box, from edge to edge, and measures the
    distance :math:`d` in its own spacings along each coordinate. So units do not matter. A grid of
    side 1 has no spacing, and is the constant 1.

    Atoms run grid by grid, with the last coordinate changing fastest.

    Parameters
    ----------
    sides : int or sequence, default=(1, 2, 4, 8)
        One entry a grid: its number of centres along every coordinate, or a list with a number
        for each. So ``[4, 8]`` is two grids, and ``[(4, 8)]`` is one.
    bounds : array-like of shape (d, 2) or (2,), default=None
        The box: a (low, high) pair for each coordinate, or one for all. A side that is None or
        infinite comes from the states passed to `fit`, and by default they all do. A coordinate
        with no range is ignored.
    width : float, default=1.0
        The width :math:`w` of each bump, in grid spacings.

    Attributes
    ----------
    bounds_ : ndarray of shape (d, 2)
        The box.
    n_atoms_ : int
        The number of atoms.
    centers_ : ndarray of shape (n_atoms, d)
        The centre of each atom.
    grids_ : ndarray of shape (n_atoms,)
        The grid of each atom, as an index into `sides`.

    Examples
    --------
    >>> from sparse_pe.dictionaries import GaussianGrid
    >>> GaussianGrid([1, 3], bounds=[(0, 10)]).fit().transform([[0.0], [5.0]]).round(3)
    array([[1.   , 1.   , 0.368, 0.018],
           [1.   , 0.368, 1.   , 0.368]])
    >>> GaussianGrid([2, 4, 8, 16, 32], bounds=[(-1.2, 0.6), (-0.07, 0.07)]).fit().n_atoms_
    1364
    """

    def __init__(
        self, sides: Any = (1, 2, 4, 8), *, bounds: Any = None, width: float = 1.0
    ) -> None:
        self.sides = sides
        self.bounds = bounds
        self.width = width

    def _build(self, box: FloatArray) -> None:
        check_number("width", self.width, 0, strict=True)
        is_list = np.iterable(self.sides) and not isinstance(self.sides, str)
        sides = self.sides if is_list else [self.sides]
        shapes = [grid_shape("sides", side, box) for side in sides]
        if not shapes:
            raise ValueError("sides must hold at least one grid.")
        sizes = [prod(shape) for shape in shapes]
        check_atom_count("sides", sum(sizes))
        fractions = np.vstack([_unit_centres(shape) for shape in shapes])
        self._shapes, self._width, self.n_atoms_ = shapes, float(self.width), sum(sizes)
        self.centers_ = (1 - fractions) * box[:, 0] + fractions * box[:, 1]
        self.grids_ = np.repeat(np.arange(len(sizes)), sizes)

    def transform(self, states: Any) -> FloatArray:
        """Return the value of every atom at each state.

        Parameters
        ----------
        states : array-like of shape (n, d)
            Any states. Outside the box the bumps fade to 0.

        Returns
        -------
        ndarray of shape (n, n_atoms)
            One row a state.
        """
        points = self._in_unit_box(states)
        check_output_size(len(points), self.n_atoms_)
        features = np.empty((len(points), self.n_atoms_))
        step = max(BLOCK_ENTRIES // self.n_atoms_, 1)
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            grids = [_bumps(points[rows], shape, self._width) for shape in self._shapes]
            np.concatenate(grids, axis=1, out=features[rows])
        return features


def _unit_centres(shape: tuple[int, ...]) -> FloatArray:
    centres, stride = np.full((prod(shape), len(shape)), 0.5), prod(shape)
    for axis, side in enumerate(shape):
        stride //= side
        if side > 1:
            centres[:, axis] = np.arange(len(centres)) // stride % side / (side - 1)
    return centres


def _bumps(points: FloatArray, shape: tuple[int, ...], width: float) -> FloatArray:
    """Return one grid's atoms, as products of one bump a coordinate."""
    values = np.ones((len(points), 1))
    for coordinate, side in zip(points.T, shape, strict=True):
        with np.errstate(over="ignore", under="ignore"):
            along = np.exp(-(((coordinate[:, None] * (side - 1) - np.arange(side)) / width) ** 2))
        along[along < TAIL] = 0.0
        values = (values[:, :, None] * along[:, None, :]).reshape(len(points), -1)
        values[values < TAIL] = 0.0
    return values
