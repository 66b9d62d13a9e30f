"""The active atoms, their columns of A, and a factorisation that follows them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from sparse_pe._matrices import squared_column_norms
from sparse_pe.selection._engines.factorization import UpdatedCholesky, UpdatedQR
from sparse_pe.selection._forms import Block, take_columns
from sparse_pe.selection._problem import LinearProblem, scaled_matrix

_CACHED_ENTRIES = limits.ACTIVE_COLUMN_ENTRIES // 10
_PREFETCH = 24  # columns fetched on a miss
SKETCH_ROWS = 100
_SHORTLIST = 4  # times the atoms wanted: those among which likeness is looked for
# Each better atom that is this correlated with one moves it down by this share of the list.
_ALIKE, _SETBACK = 0.7, 0.2
_ROUND_OFF = 2e-14
_DEPENDENT = 1e-12  # a hundred times the round-off, so that the rest can be factorised
_NONE = np.empty(0, dtype=np.intp)


def check_capacity(problem: LinearProblem, n_active: int | None) -> None:
    """Refuse a run that may reach `n_active` atoms, or all, if their columns would not fit."""
    most = problem.n_atoms if n_active is None else n_active
    _check_columns(min(problem.form.max_rank, most), problem.n_atoms)


def _check_columns(n_active: int, n_atoms: int) -> None:
    if n_active * n_atoms > limits.ACTIVE_COLUMN_ENTRIES:
        raise ValueError(
            f"Up to {n_active:,} active atoms among {n_atoms:,} are too large for memory. "
            f"Set n_nonzero_coefs to at most {limits.ACTIVE_COLUMN_ENTRIES // n_atoms:,}."
        )


def appended(values: NDArray[Any], last: float) -> NDArray[Any]:
    """Act as `np.append`, in a fifth of its time."""
    longer = np.empty(len(values) + 1, values.dtype)
    longer[:-1], longer[-1] = values, last
    return longer


def independent_atoms(problem: LinearProblem, atoms: IntArray) -> IntArray:
    """Return a largest subset of `atoms` whose columns of A[atoms, atoms] are independent."""
    if not len(atoms):
        return atoms
    R, order = linalg.qr(scaled_matrix(problem, atoms), mode="r", pivoting=True)
    return np.sort(atoms[order[np.abs(R.diagonal()) > _DEPENDENT]])


def likely_atoms(promise: FloatArray, count: int, sketch: FloatArray | None) -> IntArray:
    """Return up to `count` promising atoms. Of those that are alike, one is likely to enter."""
    listed = min(count * (1 if sketch is None else _SHORTLIST), len(promise))
    atoms = np.argpartition(-promise, listed - 1)[:listed]
    atoms = atoms[promise[atoms] > -np.inf]
    if sketch is None or len(atoms) <= count:
        return atoms
    atoms = atoms[np.argsort(-promise[atoms])]
    if not _rivals(sketch, atoms[:count]).any():
        return atoms[:count]
    rivals = _rivals(sketch, atoms)
    ranks = np.arange(len(atoms)) + _SETBACK * listed * rivals
    return atoms[np.argsort(ranks, kind="stable")[:count]]


def _rivals(sketch: FloatArray, atoms: IntArray) -> IntArray:
    """Count, for each atom, those before it that are like it."""
    rows = unit_columns(take_columns(sketch, atoms))
    # What all the atoms share is fitted by the first few, and does not make two of them rivals.
    rows -= rows.mean(axis=1, keepdims=True)
    rows = unit_columns(rows)
    later, earlier = np.divmod(np.flatnonzero(np.abs(rows.T @ rows) > _ALIKE), len(atoms))
    return np.bincount(later[earlier < later], minlength=len(atoms))


def unit_columns(matrix: NDArray[Any]) -> NDArray[np.float32]:
    """Return columns of length one or zero, in single precision, which is enough for a guess."""
    norms = np.sqrt(squared_column_norms(matrix))
    units = np.empty_like(matrix, dtype=np.float32)
    return np.multiply(matrix, 1 / np.where(norms > 0, norms, 1), out=units, casting="same_kind")


class ColumnCache:
    """Columns of A, fetched in batches.

    One pass over a dense dictionary costs about the same for one column as for dozens, so a
    miss also fetches the atoms most likely to be wanted next.
    """

    def __init__(self, problem: LinearProblem) -> None:
        self._problem = problem
        self._columns: dict[int, FloatArray] = {}
        self._fetched, self._room = np.zeros(problem.n_atoms, dtype=bool), np.empty((0, 0))
        self._sketch = problem.form.sketch(SKETCH_ROWS)
        self._whole = problem.form.matrix if isinstance(problem.form, Block) else None
        if self._sketch is not None and problem.n_atoms <= _SHORTLIST * _PREFETCH:
            self._whole = problem.form.columns(slice(None))  # quicker than to choose among so few

    def get(self, atom: int, promise: FloatArray) -> FloatArray:
        """Return column `atom`. A higher `promise` marks an atom as more likely to follow."""
        if self._whole is not None:
            return self._whole[:, atom]
        if atom not in self._columns:
            self.fetch(np.array([atom]), promise, 1 if self._sketch is None else _PREFETCH)
        return self._columns[atom]

    def peek(self, atom: int) -> FloatArray | None:
        """Return column `atom` only if it is already fetched."""
        return self._columns.get(atom)

    def fetch(self, atoms: IntArray, promise: FloatArray, count: int) -> None:
        """Fetch `atoms`, and as many promising others as make `count`."""
        if count > len(atoms):
            ranking = np.where(self._fetched, -np.inf, promise)
            ranking[atoms] = -np.inf
            atoms = np.union1d(atoms, likely_atoms(ranking, count - len(atoms), self._sketch))
        if len(atoms) > len(self._room):
            # One large array takes far fewer page faults to fill than many small ones.
            n_atoms = len(self._fetched)
            self._room = np.empty(
                (max(min(_CACHED_ENTRIES // n_atoms, 2 * n_atoms), len(atoms)), n_atoms)
            )
            self._columns.clear()
            self._fetched[:] = False
        rows, self._room = np.split(self._room, [len(atoms)])
        rows[:], self._fetched[atoms] = self._problem.form.columns(atoms).T, True
        self._columns.update(zip(atoms.tolist(), rows, strict=True))


class Candidate(NamedTuple):
    """An atom j, against the active set I."""

    atom: int
    column: FloatArray  #: A[:, j]
    overlap: FloatArray  #: inverse(A[I, I]) A[I, j]
    pivot: float  #: the Schur complement A[j, j] - A[j, I] overlap
    relative_pivot: float  #: over the atom's squared scale
    noise: float  #: the round-off in relative_pivot


class ActiveSet:
    """The active atoms I, with A[:, I] and a factorisation of A[I, I].

    For a QR, rows and columns are scaled first, so that atoms of very different norms lose no
    digits. Cholesky's errors do not depend on the scales. A `ridge` times the squared scale is
    added to the diagonal. The `atoms` that it starts with must be independent. If it starts
    empty, it sets memory aside for `room` columns.
    """

    def __init__(
        self, problem: LinearProblem, ridge: float = 0.0, atoms: IntArray = _NONE, room: int = 0
    ) -> None:
        self.ridge, self.atoms = ridge, atoms
        self.scales = problem.scales[atoms]  #: of the active atoms
        self._all_scales, self.cache = problem.scales, ColumnCache(problem)
        self._columns, block = np.empty((room, problem.n_atoms)), np.empty((0, 0))
        if len(atoms):
            self._columns = np.array(problem.columns(atoms).T, order="C")
            self._columns[np.arange(len(atoms)), atoms] += ridge * self.scales**2
            block = self._columns[:, atoms].T
        self._factor = (
            UpdatedCholesky(block)
            if problem.form.is_gram
            else UpdatedQR(block / np.outer(self.scales, self.scales))
        )

    def __len__(self) -> int:
        return len(self.atoms)

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Return inverse(A[I, I]) rhs."""
        if not rhs.size:
            return rhs
        if isinstance(self._factor, UpdatedCholesky):
            return self._factor.solve(rhs)
        return self._factor.solve(rhs / self.scales) / self.scales

    def apply(self, values: FloatArray) -> FloatArray:
        """Return A[:, I] values."""
        return values.dot(self._columns[: len(values)])

    def rows(self, atoms: IntArray) -> FloatArray:
        """Return the transpose of A[atoms, I]."""
        return self._columns[: len(self)].take(atoms, axis=1)

    def examine(self, atom: int, promise: FloatArray) -> Candidate:
        """Return what adding `atom` would take. `promise` guides the cache."""
        column, square = self.cache.get(atom, promise), float(self._all_scales[atom]) ** 2
        if self.ridge:
            column = column.copy()
            column[atom] += self.ridge * square
        overlap = self.solve(column[self.atoms])
        pivot = float(column[atom] - self._columns[: len(overlap), atom].dot(overlap))
        scaled = overlap * self.scales
        noise = _ROUND_OFF * (1 + float(scaled.dot(scaled)) / square)
        return Candidate(atom, column, overlap, pivot, pivot / square, noise)

    def add(self, candidate: Candidate) -> None:
        size, atom, width = len(self.atoms), candidate.atom, len(candidate.column)
        if size == len(self._columns):
            _check_columns(size + 1, width)
            grown = np.empty((size + max(size // 2, 16), width))
            grown[:size] = self._columns
            self._columns = grown
        self._columns[size] = candidate.column
        self.atoms = appended(self.atoms, atom)
        self.scales = self._all_scales[self.atoms]
        column = candidate.column[self.atoms]
        if isinstance(self._factor, UpdatedCholesky):
            self._factor.append(column, candidate.pivot)
        else:
            scales = self.scales * self.scales[size]
            self._factor.append(column / scales, self._columns[: size + 1, atom] / scales)

    def remove(self, position: int) -> None:
        size = len(self)
        self.atoms = np.delete(self.atoms, position)
        self.scales = self._all_scales[self.atoms]
        self._columns[position : size - 1] = self._columns[position + 1 : size]
        self._factor.remove(position)
