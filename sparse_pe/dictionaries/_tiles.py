"""Tile coding."""

from itertools import count, islice
from math import gcd, prod
from typing import Any

import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray
from posfn._base.validation import check_count
from sparse_pe.dictionaries._box import BoxDictionary, check_atom_count, grid_shape
from sparse_pe.dictionaries._transformer import check_output_size

EDGE = 1e-9  # in tiles; a state on an edge takes the upper tile, however its units round


class TileCoding(BoxDictionary):
    r"""Tile coding: indicators :math:`\phi_k(s) = 1[s \in \text{tile } k]` on shifted grids.

    Each of the :math:`m` tilings cuts a box into equal tiles, so every state has exactly :math:`m`
    features of 1. Tiling :math:`t` is shifted along coordinate :math:`i` by the fractional part of
    :math:`t a_i / m` of a tile, where :math:`a_1, a_2, \dots` are the odd numbers that share no
    factor with :math:`m`. Each coordinate then meets every shift once, and the tilings do not line
    up along the diagonal. A shifted tiling needs one more tile along each coordinate.

    Atoms run tiling by tiling, with the last coordinate changing fastest. No two tiles share an
    atom. The atoms of each tiling sum to 1, so those of several are linearly dependent.

    Parameters
    ----------
    n_tiles : int or sequence of d ints, default=8
        The tiles that span the box along every coordinate, or along each.
    n_tilings : int, default=8
        The number of grids, :math:`m`. With 1, the atoms are the cells of a plain grid.
    bounds : array-like of shape (d, 2) or (2,), default=None
        The box: a (low, high) pair for each coordinate, or one for all. A side that is None or
        infinite comes from the states passed to `fit`, and by default they all do. A coordinate
        with no range is ignored.

    Attributes
    ----------
    bounds_ : ndarray of shape (d, 2)
        The box.
    n_atoms_ : int
        The number of atoms.

    Examples
    --------
    >>> from sparse_pe.dictionaries import TileCoding
    >>> tiles = TileCoding(2, n_tilings=2, bounds=[(0, 1)]).fit()
    >>> tiles.transform([[0.1], [0.4], [0.6]]).toarray()
    array([[1., 0., 1., 0., 0.],
           [1., 0., 0., 1., 0.],
           [0., 1., 0., 1., 0.]])
    """

    _is_sparse = True

    def __init__(self, n_tiles: Any = 8, *, n_tilings: int = 8, bounds: Any = None) -> None:
        self.n_tiles = n_tiles
        self.n_tilings = n_tilings
        self.bounds = bounds

    def _build(self, box: FloatArray) -> None:
        check_count("n_tilings", self.n_tilings)
        n_tilings, plain = int(self.n_tilings), grid_shape("n_tiles", self.n_tiles, box)
        varies = box[:, 0] < box[:, 1]
        shifted = [side + bool(extra) for side, extra in zip(plain, varies, strict=True)]
        n_atoms = prod(plain) + (n_tilings - 1) * prod(shifted)
        check_atom_count("n_tiles or n_tilings", n_atoms)
        steps = np.zeros(len(box), dtype=int)
        coprime = (odd for odd in count(1, 2) if gcd(odd, n_tilings) == 1)
        steps[varies] = list(islice(coprime, varies.sum()))
        self._shifts = np.outer(np.arange(n_tilings), steps) % n_tilings / n_tilings
        self._shapes = np.array([plain] + [shifted] * (n_tilings - 1))
        self.n_atoms_ = n_atoms

    def transform(self, states: Any) -> sparse.csr_array:
        """Return the value of every atom at each state.

        Parameters
        ----------
        states : array-like of shape (n, d)
            Any states. One outside the box counts as the nearest point of the box.

        Returns
        -------
        scipy.sparse.csr_array of shape (n, n_atoms)
            One row a state, with a 1 for each tiling.
        """
        points = np.clip(self._in_unit_box(states), 0, 1)
        n_states, n_tilings = len(points), len(self._shapes)
        check_output_size(n_states, n_tilings)
        tiles = np.zeros((n_states, n_tilings), dtype=np.int32)
        for coordinate, shifts, sides in zip(points.T, self._shifts.T, self._shapes.T, strict=True):
            along = (coordinate[:, None] * sides[0] + (shifts + EDGE)).astype(np.int32)
            tiles *= sides
            tiles += np.minimum(along, sides - 1)
        sizes = self._shapes.prod(axis=1)
        tiles += np.cumsum(sizes) - sizes
        starts = np.arange(0, tiles.size + 1, n_tilings, dtype=np.int32)
        return sparse.csr_array(
            (np.ones(tiles.size), tiles.ravel(), starts), shape=(n_states, self.n_atoms_)
        )
