"""Diffusion wavelets."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._base.validation import check_count, check_number, check_option
from sparse_pe.dictionaries._base import GraphDictionary, fix_signs
from sparse_pe.dictionaries._graphs import is_linked, isolated_vertices, normalize
from sparse_pe.dictionaries._modes import Power, SlowModes
from sparse_pe.dictionaries._tree import coarse_start, wavelet_tree

WORK_MATRICES = 6  # held while the tree is built, beside one for each level


class DiffusionWavelets(GraphDictionary):
    r"""Multiscale atoms from the powers of the diffusion :math:`T = D^{-1/2} W D^{-1/2}`.

    :math:`T` spreads a function one step along a graph with edge weights :math:`W`, whose row sums
    are on the diagonal of :math:`D`. Each level has *scaling functions*, smooth bumps that widen
    from level to level, and *wavelets*, which hold the detail lost since the level before.

    Level :math:`j` factorises :math:`T^{2^{j-1}} \approx QR`, written in the basis
    :math:`\phi_{j-1}` of the level before, by pivoted QR. Its scaling functions are
    :math:`\phi_j = \phi_{j-1} Q`, its wavelets :math:`\psi_{j-1}` are an orthonormal basis of what
    they leave out, and :math:`R R^\top` is the next power. This is Algorithm 1 of Johns and
    Mahadevan (2009). On a graph with symmetries the pivots tie, so single atoms may differ between
    machines.

    Atoms have unit norm and run from the coarsest level to the finest. Within a level, scaling
    functions come before wavelets, and each group has its smoothest atom first. Isolated vertices
    stay out of the tree. Their indicators end every dictionary, as wavelets of level 1.

    A graph too large for the whole tree, past 5,000 vertices at 10 levels, needs a high
    `min_level`. The tree then starts from eigenvectors of :math:`T`, and nothing below that level
    is built, not even the indicators. A `min_level` too low is refused with the lowest that fits.

    Parameters
    ----------
    graph : matrix of shape (n, n), or NeighborGraph
        Symmetric, non-negative weights :math:`W`, dense or sparse.
    n_levels : int, default=10
        The depth :math:`J` of the tree, at most 40.
    precision : float, default=1e-4
        Each factorisation stops when no column has a larger residual norm. Below 1e-6 the
        construction is slower.
    min_level : int, default=1
        Leave out the levels below this one, which hold the most localised atoms.
    orthonormal : bool, default=False
        Keep the scaling functions of level :math:`J` only. With ``min_level=1`` they and the
        wavelets are an orthonormal basis of all functions on the graph. Otherwise the dictionary
        is overcomplete.

    Attributes
    ----------
    atoms_ : ndarray of shape (n, n_atoms)
        The atoms at the vertices.
    levels_ : ndarray of shape (n_atoms,)
        The level of each atom, from `n_levels` down.
    scaling_functions_ : list of n_levels ndarrays with n rows
        :math:`\phi_1, \dots, \phi_J`, one function a column, whichever dictionary is chosen.
    wavelets_ : list of n_levels ndarrays with n rows
        :math:`\psi_0, \dots, \psi_{J-1}`. In both lists, level :math:`j` has index :math:`j - 1`.
        A level that was not built has no columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe.dictionaries import DiffusionWavelets
    >>> path = np.eye(50) + np.eye(50, k=1) + np.eye(50, k=-1)
    >>> dictionary = DiffusionWavelets(path, orthonormal=True).fit()
    >>> [phi.shape[1] for phi in dictionary.scaling_functions_]
    [49, 49, 45, 29, 20, 15, 11, 8, 6, 4]
    >>> dictionary.transform([0, 1, 2]).shape
    (3, 50)
    """

    _n_indicators = 0

    def __init__(
        self,
        graph: Any,
        *,
        n_levels: int = 10,
        precision: float = 1e-4,
        min_level: int = 1,
        orthonormal: bool = False,
    ) -> None:
        self.graph = graph
        self.n_levels = n_levels
        self.precision = precision
        self.min_level = min_level
        self.orthonormal = orthonormal

    def _build(self, W: sparse.csr_array) -> FloatArray:
        self._check_parameters()
        size, linked = W.shape[0], np.flatnonzero(is_linked(W))
        T = normalize(W, W.sum(axis=1))
        operator = T[linked][:, linked]
        if size <= self._room(size, 1):
            first, isolated = 1, isolated_vertices(W)
            basis = sparse.eye_array(len(linked), format="csr")
        else:
            first, isolated = int(self.min_level), linked[:0]
            basis, operator = self._start_coarse(SlowModes(operator), size)
        tree = wavelet_tree(basis, operator, self.n_levels - first + 1, self.precision)

        def spread(functions: FloatArray) -> FloatArray:
            everywhere = np.zeros((size, functions.shape[1]))
            everywhere[linked] = functions
            return arrange(everywhere, T)

        scaling = [np.empty((size, 0))] * self.n_levels
        wavelets = scaling.copy()
        if len(linked):
            for j, (phi, psi) in enumerate(tree, first - 1):
                scaling[j], wavelets[j] = spread(phi), spread(psi)
        indicators = np.zeros((size, len(isolated)))
        indicators[isolated, np.arange(len(isolated))] = 1.0

        groups, details = [], self._details(wavelets, T)
        for level in range(self.n_levels, self.min_level - 1, -1):
            if level == self.n_levels or not self.orthonormal:
                groups.append((level, scaling[level - 1]))
            groups.extend((level, atoms) for atoms in details[level - 1])
        groups.append((1, indicators))
        self.scaling_functions_ = scaling
        self.wavelets_ = [np.hstack([wavelets[0], indicators]), *wavelets[1:]]
        self.levels_ = np.concatenate([np.full(atoms.shape[1], level) for level, atoms in groups])
        self._n_indicators = len(isolated)
        return np.hstack([atoms for _, atoms in groups])

    def _details(self, wavelets: list[FloatArray], T: sparse.csr_array) -> list[list[FloatArray]]:
        """Return the groups of atoms that each level's wavelets add to the dictionary."""
        return [[each] for each in wavelets]

    def _n_matrices(self, first: int) -> int:
        return max(int(self.n_levels) - first, 0) + 1 + WORK_MATRICES

    def _room(self, size: int, first: int) -> int:
        """Return the most functions from which the levels from `first` up may be built."""
        return limits.WAVELET_ENTRIES // (self._n_matrices(first) * size)

    def _power_before(self, level: int) -> Power:
        return Power(2 ** (level - 2), 2 ** (int(self.n_levels) - 1), float(self.precision))

    def _start_coarse(self, modes: SlowModes, size: int) -> tuple[FloatArray, FloatArray]:
        """Return the scaling functions of the level below `min_level`, and the next power."""

        def may_fit(level: int) -> bool:
            room = self._room(size, level)
            is_possible = level > 1 and 0 < modes.n_pieces <= room
            return is_possible and modes.bracket(self._power_before(level))[0] <= room

        def fits(level: int) -> bool:
            room, power = self._room(size, level), self._power_before(level)
            return modes.bracket(power)[1] <= room or modes.count(power) <= room

        levels = list(filter(may_fit, range(self.min_level, limits.WAVELET_LEVELS + 1)))
        if (lowest := _first_that(fits, levels)) != self.min_level:
            raise self._too_large(size, modes.n_pieces, lowest)
        power = self._power_before(int(self.min_level))
        values, vectors = modes.find(power)
        return coarse_start(values**power.exponent, vectors)

    def _too_large(self, size: int, n_pieces: int, lowest: int | None) -> ValueError:
        if not n_pieces:
            advice = "No min_level would fit, since it has no edges."
        elif n_pieces > self._room(size, limits.WAVELET_LEVELS):
            advice = f"No min_level would fit, since its edges form {n_pieces:,} pieces."
        elif lowest is None:
            advice = (
                "No min_level would fit, since too many edges are so weak beside their vertices' "
                "other weights that no level diffuses across them. Narrow the range of the weights."
            )
        else:
            deeper = ", with n_levels raised to match" if lowest > self.n_levels else ""
            advice = f"The lowest that would fit is min_level={lowest}{deeper}."
        return ValueError(
            f"graph has {size:,} vertices, and levels {self.min_level} to {self.n_levels} on them "
            f"are too large for memory (limit {limits.WAVELET_ENTRIES:,} entries). {advice} "
            "Otherwise use a smaller graph, or ProtoValueFunctions with n_components."
        )

    def _check_parameters(self) -> None:
        check_count("n_levels", self.n_levels)
        check_count("min_level", self.min_level)
        check_number("precision", self.precision, 0, 1, strict=True)
        check_option("orthonormal", self.orthonormal, [True, False])
        if self.n_levels > limits.WAVELET_LEVELS:
            raise ValueError(
                f"n_levels must be at most {limits.WAVELET_LEVELS}, since higher powers of the "
                f"diffusion are lost in rounding; got {self.n_levels}."
            )
        if self.min_level > self.n_levels:
            raise ValueError(
                f"min_level must be at most n_levels, {self.n_levels}; got {self.min_level}."
            )


def arrange(functions: FloatArray, T: sparse.csr_array) -> FloatArray:
    """Put the smoothest function first, and fix the signs."""
    # Rounding keeps mirror images, which are equally smooth, in their pivots' order.
    smoothness = np.einsum("ij,ij->j", functions, T @ functions).round(12)
    return fix_signs(functions.take(np.argsort(-smoothness, kind="stable"), axis=1))


def _first_that(fits: Callable[[int], bool], levels: list[int]) -> int | None:
    """Return the first level that fits. A test may be slow, and the answer is usually early."""
    low, high = 0, 1
    while high <= len(levels) and not fits(levels[high - 1]):
        low, high = high, 2 * high
    found = bisect_left(levels, True, low, min(high - 1, len(levels)), key=fits)
    return levels[found] if found < len(levels) else None
