"""Solve a sparse symmetric system that has a dense part.

The dense part and the few crowded unknowns form a *core*. The rest falls into pieces, most of
them tiny, which one sparse factorisation eliminates. A *port* is an unknown that joins the two.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from posfn._base.typing import FloatArray, IntArray

Solver = Callable[[FloatArray], FloatArray]
SHIFT = 1e-14  #: on the diagonal, so that a singular system has a solution; refinement removes it
_CROWDED = 32  # neighbours outside the core


class Elimination:
    """An order of elimination, for every matrix with the pattern of `matrix`.

    The last `n_links` unknowns carry the dense part: a block of their own, or if `n_border` is
    positive, that many further unknowns, each joined to them all.
    """

    def __init__(self, matrix: sparse.csr_array, n_links: int, n_border: int) -> None:
        size, self._n_links = matrix.shape[0], n_links
        pattern = sparse.csr_array(
            (np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        )
        is_link = np.arange(size) >= size - n_links
        is_core = is_link & (not n_border)
        while (degrees := pattern @ ~is_core * ~is_core).max() > _CROWDED:
            is_core |= degrees > max(0.9 * degrees.max(), _CROWDED)
        while True:
            self._rest, self._core = np.flatnonzero(~is_core), np.flatnonzero(is_core)
            is_port = ((pattern @ is_core > 0) | is_link)[self._rest]
            # A piece that is singular by itself would swamp the core, so its ports join it.
            probe = is_port * np.random.default_rng(0).uniform(1, 2, len(is_port))
            is_loose = is_port & (np.abs(self._factor_rest(matrix)(probe)) > 1e-3 / SHIFT)
            if not is_loose.any():
                break
            is_core[self._rest[is_loose]] = True
        self._ports = np.flatnonzero(is_port)
        pieces = connected_components(pattern[self._rest][:, self._rest], directed=False)[1]
        self._pieces = pieces[self._ports]
        self.order = len(self._core) + n_border  #: of the dense system
        width = min(np.bincount(self._pieces).max(initial=0), self.order)
        #: The size of the largest array besides that system.
        self.entries = max(len(self._rest) * width, len(self._ports) * n_border)

    def _factor_rest(self, matrix: sparse.csr_array) -> Solver:
        try:
            return splu(matrix[self._rest][:, self._rest].T).solve
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from error

    def reduce(
        self, matrix: sparse.csr_array, border: FloatArray | None = None
    ) -> Callable[[FloatArray], Solver]:
        """Eliminate the rest, and return what factors the core, given its dense part.

        That is taken off the links' block, or with a `border` is the diagonal of its unknowns.
        """
        rest, core, ports, size = self._rest, self._core, self._ports, matrix.shape[0]
        solve_rest, first = self._factor_rest(matrix), size - self._n_links
        joins, n = matrix[rest[ports]][:, core], len(core)
        if border is not None or joins.nnz > 0.1 * np.prod(joins.shape):
            joins = np.hstack([joins.toarray(), np.zeros((len(ports), self.order - n))])
        if border is not None:
            outer = rest[rest >= first] - first
            joins[len(ports) - len(outer) :, n:] = border[outer]
        back, own = joins.T, matrix[core][:, core].tocoo()
        taken: Any = back @ self._inverse_on_ports(solve_rest, joins)
        kept = np.r_[core, size : size + self.order - n]
        inner = core[core >= first] - first
        links = slice(n - len(inner), n)

        def factor(dense: FloatArray) -> Solver:
            schur = (-taken).toarray(order="C") if sparse.issparse(taken) else -taken
            schur[own.row, own.col] += own.data
            if border is None:
                schur[links, links] -= dense
            else:
                schur[links, n:] += border[inner]
                schur[n:, links] += border[inner].T
                schur[range(n, self.order), range(n, self.order)] += dense
            return partial(solve, _factor_dense(schur))

        def solve(solve_core: Solver, right: FloatArray) -> FloatArray:
            pulled, answer = right[rest], np.empty_like(right)
            answer[kept] = solve_core(right[kept] - back @ solve_rest(pulled)[ports])
            pulled[ports] -= joins @ answer[kept]
            answer[rest] = solve_rest(pulled)
            return answer

        return factor

    def _inverse_on_ports(
        self, solve: Solver, joins: FloatArray | sparse.csr_array
    ) -> FloatArray | sparse.csr_array:
        """Return inverse(rest) joins, on the ports."""
        ports, pieces = self._ports, self._pieces
        ranks = ranks_within(pieces)
        width = ranks.max(initial=0) + 1
        right = np.zeros((len(self._rest), min(width, self.order)), order="F")
        if width >= self.order:
            right[ports] = joins if isinstance(joins, np.ndarray) else joins.toarray()
            return solve(right)[ports]
        # Pieces do not interact, so one right-hand side serves a port of each.
        right[ports, ranks] = 1
        members = sparse.csr_array(
            (np.ones(len(ports)), (np.arange(len(ports)), pieces)), (len(ports), len(self._rest))
        )
        i, j = (members @ members.T).tocoo().coords
        return (
            sparse.csr_array((solve(right)[ports[i], ranks[j]], (i, j)), (len(ports),) * 2) @ joins
        )


def ranks_within(groups: IntArray) -> IntArray:
    """Return how many earlier entries are in each entry's group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), dtype=np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _factor_dense(matrix: FloatArray) -> Solver:
    if not len(matrix):
        return np.copy
    scales = 1 / np.sqrt(np.maximum(np.abs(np.diag(matrix)), SHIFT))
    matrix *= scales
    matrix *= scales[:, None]
    matrix[np.diag_indices_from(matrix)] *= 1 + 1e-14  # equal rows must not cancel exactly
    factor, pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
    return lambda right: scales * lapack.dgetrs(factor, pivots, scales * right, trans=1)[0]
