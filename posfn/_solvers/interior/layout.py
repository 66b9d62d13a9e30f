"""The shape of a cone program's Newton equations, which every iterate shares."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import TooLarge
from posfn._solvers.interior.cone_program import ConeProgram
from posfn._solvers.interior.elimination import SHIFT, Elimination, Solver, ranks_within
from posfn._solvers.interior.pairs import Orthant, SecondOrder, Semidefinite

RowPair = Orthant | SecondOrder | Semidefinite
_LONG_CONE = 16  # a longer second-order cone is kept sparse, at the price of one more unknown


def check_entries(count: int, order: int = 0) -> None:
    if count > limits.INTERIOR_ENTRIES or order > limits.INTERIOR_ORDER:
        raise TooLarge(
            f"The program is too large for memory: it needs a dense system of order {order:,} "
            f"(limit {limits.INTERIOR_ORDER:,}) and {count:,} more entries (limit "
            f"{limits.INTERIOR_ENTRIES:,}). Use a smaller n_components, or fewer rows."
        )


def check_block_size(n_terms: int, n_entries: int) -> None:
    """Refuse blocks whose terms and whose entries are both too many to be the unknowns."""
    check_entries(n_terms * n_entries if n_entries < n_terms else 0, min(n_terms, n_entries))


class Rows:
    """The rows of A that belong to the cones of one kind and size, one cone a row of `index`."""

    def __init__(self, A: sparse.csr_array, index: IntArray, kind: type[RowPair]) -> None:
        self.index, self._kind, self._part = index, kind, A[index.ravel()]
        self._is_long = kind is SecondOrder and index.shape[1] > _LONG_CONE
        if kind is not Orthant and not self._is_long:
            # W mixes a cone's rows, so hold them densely, on the columns that any of them uses.
            part = self._part.tocoo()
            cones, rows = np.divmod(part.row.astype(np.intp), index.shape[1])
            used, which = np.unique(cones * A.shape[1] + part.col, return_inverse=True)
            self._cones, self._columns = np.divmod(used, A.shape[1])
            self._ranks = ranks_within(self._cones)
            # Each of these entries is copied about ten times into the sparse system.
            check_entries(10 * (self._ranks.max(initial=0) + 1) * index.size)
            self._dense = np.zeros((self._ranks.max(initial=0) + 1, *index.shape))
            self._dense[self._ranks[which], cones, rows] = part.data

    def start(self, tilt: float = 0.0) -> RowPair:
        if self._kind is Orthant:
            return Orthant(*np.ones((2, len(self.index))))
        count, size = self.index.shape
        if self._kind is SecondOrder:
            centre = np.tile(np.eye(1, size), (count, 1))
            return SecondOrder(centre + tilt * np.sin(np.arange(size)) / size, centre)
        order = int(np.sqrt(2 * size))
        return Semidefinite(np.tile(np.eye(order), (count, 1, 1)), np.ones((count, order)))

    def root(self, pair: RowPair) -> tuple[sparse.csr_array, FloatArray]:
        """Return B and signs with B' diag(signs) B = A'WW'A."""
        if isinstance(pair, Orthant):
            return self._part * np.sqrt(pair.ratios)[:, None], np.ones(len(self.index))
        (count, size), total = self.index.shape, self.index.size
        if isinstance(pair, SecondOrder) and self._is_long:  # WW' is diagonal, plus rank one
            along = np.sqrt(2) * pair.stretch * pair.axis
            sums = sparse.csr_array(
                (along.ravel(), np.arange(total), np.arange(0, total + 1, size))
            )
            rows = [self._part * np.repeat(pair.stretch, size)[:, None], sums @ self._part]
            return sparse.vstack(rows), np.r_[np.where(np.arange(total) % size, 1, -1), [1] * count]
        entries = pair.scaled(self._dense)[self._ranks, self._cones].ravel()
        places = (
            (self._cones[:, None] * size + np.arange(size)).ravel(),
            np.repeat(self._columns, size),
        )
        return sparse.csr_array((entries, places), self._part.shape), np.ones(total)


class Layout:
    """What all the iterates of a program share.

    The unknowns of a step are x, the equalities' multipliers, and the links'. Where the links
    outnumber the entries of the blocks, those entries are unknowns too.
    """

    def __init__(self, program: ConeProgram) -> None:
        self.program, cones, A = program, program.cones, program.A
        start = cones.n_zero + cones.n_positive
        self.rows = [Rows(A, np.arange(cones.n_zero, start), Orthant)] if cones.n_positive else []
        for kind, sizes in ((SecondOrder, cones.second_order), (Semidefinite, cones.semidefinite)):
            firsts = start + np.cumsum([0, *sizes])
            for size in np.unique(sizes):
                index = firsts[:-1][np.equal(sizes, size), None] + np.arange(size)
                self.rows.append(Rows(A, index, kind))
            start = firsts[-1]
        counts = [len(terms) for terms, _ in program.blocks]
        self.mixes = [
            program.mix[:, end - n : end] for n, end in zip(counts, np.cumsum(counts), strict=True)
        ]
        self.n_entries = [terms.order * (terms.order + 1) // 2 for terms, _ in program.blocks]
        check_block_size(sum(counts), sum(self.n_entries))
        self.mixes = [
            mix.toarray() if mix.nnz > 0.1 * np.prod(mix.shape) else mix for mix in self.mixes
        ]
        self.has_entries = sum(self.n_entries) < sum(counts)
        n, n_links = len(program.c), program.n_links
        self._ties = sparse.vstack(
            [A[: cones.n_zero], -sparse.eye_array(n_links, n, k=n - n_links)]
        )
        # At a cone's centre, entries vanish that later iterates have.
        matrix = self._matrix([rows.start(tilt=0.5) for rows in self.rows])
        self._padding = np.zeros(matrix.shape[0] - n - self._ties.shape[0])  # for the cones' rows
        self.elimination = Elimination(matrix, n_links, self.has_entries * sum(self.n_entries))
        check_entries(self.elimination.entries, self.elimination.order)

    def _matrix(self, pairs: list[RowPair]) -> sparse.csr_array:
        """Return the sparse part of the equations. The cones' rows come first, as unknowns."""
        roots = [rows.root(pair) for rows, pair in zip(self.rows, pairs, strict=True)]
        P = self.program.P.tocoo()
        signs = np.concatenate([[], *(signs for _, signs in roots)])
        first, n = len(signs), P.shape[0]
        B = sparse.vstack([*(root for root, _ in roots), self._ties], format="coo")
        rows, columns = B.row + n * (B.row >= first), B.col + first
        shifts = np.full(self._ties.shape[0], -SHIFT)
        diagonal = np.r_[-signs, np.full(n, SHIFT), shifts]
        every = np.arange(len(diagonal))
        places = (
            np.r_[rows, columns, P.row + first, every],
            np.r_[columns, rows, P.col + first, every],
        )
        return sparse.csr_array((np.r_[B.data, B.data, P.data, diagonal], places))

    def split(self, free: FloatArray) -> list[FloatArray]:
        """Return x, and the multipliers of the equalities and of the links."""
        n, n_zero = len(self.program.c), self.program.cones.n_zero
        return [
            free[:n],
            free[n : n + n_zero],
            free[n + n_zero : n + n_zero + self.program.n_links],
        ]

    def mixed(self, values: list[FloatArray]) -> FloatArray:
        return self.program.mix @ np.concatenate([[], *values])

    def factor(self, pairs: list[RowPair], blocks: list[Any]) -> Solver:
        """Return a solver of the equations at an iterate."""
        if self.has_entries:
            columns, stiffness = zip(*(block.columns() for block in blocks), strict=True)
            border = np.hstack([mix @ each for mix, each in zip(self.mixes, columns, strict=True)])
            solve = self.elimination.reduce(self._matrix(pairs), border)(np.concatenate(stiffness))
        else:
            factor = self.elimination.reduce(self._matrix(pairs)) if pairs else self._without_cones
            solve = factor(self._on_links([block.schur() for block in blocks]))
        return lambda right: solve(np.concatenate([self._padding, right]))[len(self._padding) :]

    @cached_property
    def _without_cones(self) -> Callable[[FloatArray], Solver]:
        return self.elimination.reduce(self._matrix([]))

    def _on_links(self, grams: list[FloatArray]) -> FloatArray:
        if [self.program.n_links] == [len(gram) for gram in grams]:  # the terms are the links
            return grams[0]
        parts = (mix @ (mix @ gram).T for mix, gram in zip(self.mixes, grams, strict=True))
        return sum(parts, np.zeros((self.program.n_links,) * 2))
