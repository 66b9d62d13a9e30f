"""The orthonormal basis of a wavelet tree that best suits a function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_count, check_option
from sparse_pe.dictionaries._base import GraphDictionary
from sparse_pe.dictionaries._wavelets import DiffusionWavelets
from sparse_pe.mdp._states import real_array

COSTS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "l1": np.abs,
    "entropy": lambda coefficients: special.entr(coefficients**2),
}
TIE = 1e-12  # a split must gain more than this, so that rounding does not choose the basis


class BestBasis(GraphDictionary):
    r"""The orthonormal wavelet basis in which a given function :math:`f` is sparsest.

    Among the bases in `tree`, it minimises :math:`\sum_k c(B_k^\top f)`, where :math:`B_k` is
    atom k of the basis.

    The function :math:`f` is scaled to unit norm, and the cost :math:`c` is low when few
    coefficients hold most of it. The candidates are the scaling functions of any one level with
    the wavelets up to that level, where any packet may give way to its halves. With
    ``min_level=1`` the vertices' indicators are a candidate too, as level 0. The cost is a sum,
    so one pass up the tree finds the exact minimum.

    Atoms run from the largest coefficient to the smallest. So the first :math:`k` give the best
    :math:`k`-term approximation of :math:`f` in that basis.

    Parameters
    ----------
    tree : DiffusionWavelets or DiffusionWaveletPackets
        It is cloned and fitted, and its `orthonormal` has no effect. To reuse a fitted tree for
        many functions, wrap it in scikit-learn's ``FrozenEstimator``.
    function : array-like of shape (n,) or (n, m)
        The values of :math:`f` at the vertices, in their order, such as a reward or a Bellman
        backup. Several columns are each scaled to unit norm, and their costs add.
    cost : {"l1", "entropy"} or callable, default="l1"
        The cost :math:`c(x)` of a coefficient :math:`x`.

        - "l1": :math:`|x|`.
        - "entropy": :math:`-x^2 \log x^2`.
        - A callable maps an array of coefficients to the cost of each.
    n_components : int, default=None
        The number of atoms to keep; None is the whole basis.

    Attributes
    ----------
    atoms_ : ndarray of shape (n, n_atoms)
        The atoms at the vertices.
    coef_ : ndarray of shape (n_atoms,) or (n_atoms, m)
        The coefficients of `function`, in its own units.
    levels_ : ndarray of shape (n_atoms,)
        The level of each atom.
    cost_ : float
        The cost of the whole basis.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe.dictionaries import BestBasis, DiffusionWaveletPackets
    >>> path = np.eye(50) + np.eye(50, k=1) + np.eye(50, k=-1)
    >>> wave = np.cos(0.9 * np.arange(50))
    >>> basis = BestBasis(DiffusionWaveletPackets(path), wave, n_components=8).fit()
    >>> bool(np.linalg.norm(basis.atoms_ @ basis.coef_ - wave) < 0.2 * np.linalg.norm(wave))
    True
    """

    def __init__(
        self, tree: Any, function: Any, *, cost: Any = "l1", n_components: int | None = None
    ) -> None:
        self.tree = tree
        self.function = function
        self.cost = cost
        self.n_components = n_components

    @property
    def graph(self) -> Any:
        """The graph of `tree`."""
        tree = self.tree.estimator if isinstance(self.tree, FrozenEstimator) else self.tree
        if not isinstance(tree, DiffusionWavelets):
            raise ArgumentError(
                "tree must be a DiffusionWavelets or a DiffusionWaveletPackets; got "
                f"{type(tree).__name__}."
            )
        return tree.graph

    def _build(self, W: sparse.csr_array) -> FloatArray:
        check_count("n_components", self.n_components, also=[None])
        if not callable(self.cost):
            check_option("cost", self.cost, COSTS)
        cost = self.cost if callable(self.cost) else COSTS[self.cost]
        function = _check_function(self.function, W.shape[0])
        unit = _unit_columns(function.reshape(len(function), -1))
        best = _search(clone(self.tree).fit(None, None), unit, cost)

        atoms = np.hstack([group for _, group in best.groups])
        levels = np.concatenate([np.full(group.shape[1], level) for level, group in best.groups])
        if self.n_components is not None and self.n_components > len(levels):
            raise ValueError(
                f"n_components is {self.n_components}, but the basis has only {len(levels)} atoms."
            )
        # Rounding keeps equal coefficients, such as zeros, in the tree's order: coarsest first.
        sizes = np.linalg.norm(atoms.T @ unit, axis=1).round(12)
        order = np.argsort(-sizes, kind="stable")[: self.n_components]
        atoms = atoms.take(order, axis=1)
        self.coef_, self.levels_, self.cost_ = atoms.T @ function, levels[order], best.cost
        return atoms


class _Basis(NamedTuple):
    cost: float
    groups: list[tuple[int, FloatArray]]  # each with its level


def _join(first: _Basis, second: _Basis) -> _Basis:
    return _Basis(first.cost + second.cost, first.groups + second.groups)


def _cheaper(whole: _Basis, split: _Basis) -> _Basis:
    return split if split.cost < whole.cost - TIE * max(abs(whole.cost), 1) else whole


def _search(tree: Any, unit: FloatArray, cost: Callable[[FloatArray], FloatArray]) -> _Basis:
    packets = getattr(tree, "packets_", {})

    def priced(level: int, atoms: FloatArray) -> _Basis:
        coefficients = atoms.T @ unit
        costs = np.asarray(cost(coefficients) if coefficients.size else coefficients)
        if costs.shape != coefficients.shape or not np.isfinite(costs).all():
            raise ValueError("cost must return one finite number for each coefficient.")
        return _Basis(float(costs.sum()), [(level, atoms)])

    def best_packet(level: int, path: str, atoms: FloatArray) -> _Basis:
        if (level, path + "0") not in packets:
            return priced(level, atoms)
        halves = (best_packet(level, path + side, packets[level, path + side]) for side in "01")
        return _cheaper(priced(level, atoms), _join(*halves))

    finest, indicators = np.hsplit(
        tree.wavelets_[0], [tree.wavelets_[0].shape[1] - tree._n_indicators]
    )
    wavelets, depth = [finest, *tree.wavelets_[1:]], len(tree.wavelets_)
    best = priced(depth, tree.scaling_functions_[-1])
    for level in range(depth, tree.min_level - 1, -1):
        best = _join(best, best_packet(level, "", wavelets[level - 1]))
        if level > tree.min_level:
            best = _cheaper(priced(level - 1, tree.scaling_functions_[level - 2]), best)
    if tree.min_level == 1:
        best = _cheaper(priced(0, np.eye(len(unit))[:, ~indicators.any(axis=1)]), best)
    return _join(best, priced(1, indicators))


def _check_function(function: Any, size: int) -> FloatArray:
    values = real_array("function", function).astype(np.float64)
    if values.ndim not in (1, 2) or len(values) != size or not values.size:
        raise ValueError(
            f"function must have one row for each of the graph's {size} vertices; got shape "
            f"{values.shape}."
        )
    if not values.any():
        raise ValueError("function must not be zero everywhere, since every basis then ties.")
    return values


def _unit_columns(columns: FloatArray) -> FloatArray:
    columns = columns[:, columns.any(axis=0)]
    columns = columns / np.abs(columns).max(axis=0)  # so that squares stay finite
    return columns / np.linalg.norm(columns, axis=0)
