"""A few hundred atoms of a large dictionary, with their block of A."""

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from sparse_pe._matrices import Matrix, dense
from sparse_pe.selection._forms import Block, Factors, padded_rows
from sparse_pe.selection._problem import LinearProblem, pose

_FIRST_ROOM = 640  # columns; memory is not touched until they come


class _Columns:
    """A growing list of a factor's columns. Dense ones are slow to gather, so they are kept."""

    def __init__(self, factor: Matrix) -> None:
        self._factor, self._kept = factor, np.empty((factor.shape[0], 0))

    def extend(self, atoms: IntArray, n_old: int) -> Matrix:
        """Return the columns `atoms`, of which the first `n_old` were the last call's."""
        n_rows, n_atoms = self._factor.shape
        if n_old == 0 and len(atoms) == n_atoms:
            return self._factor
        if not isinstance(self._factor, np.ndarray):
            return self._factor[:, atoms]
        if len(atoms) > self._kept.shape[1]:
            grown = np.empty((n_rows, min(max(2 * len(atoms), _FIRST_ROOM), n_atoms)), order="F")
            grown[:, :n_old] = self._kept[:, :n_old]
            self._kept = grown
        self._kept[:, n_old : len(atoms)] = self._factor[:, atoms[n_old:]]
        return self._kept[:, : len(atoms)]


class WorkingSet:
    """Some atoms of a factored problem, with their block of A. It grows by a batch at a time."""

    def __init__(self, problem: LinearProblem) -> None:
        assert isinstance(problem.form, Factors)
        self._problem, self._form = problem, problem.form
        self._left, self._right = _Columns(self._form.left), _Columns(self._form.right)
        self.clear()

    def clear(self) -> None:
        self.atoms: IntArray = np.empty(0, dtype=np.intp)  #: in the order that they came
        self.places = np.full(self._problem.n_atoms, -1)  #: of each atom among those, or -1
        self.matrix = np.empty((0, 0), order="F")  #: A[atoms, atoms]

    def __len__(self) -> int:
        return len(self.atoms)

    def include(self, atoms: IntArray) -> None:
        new = np.unique(atoms[self.places[atoms] < 0])
        if not len(new):
            return
        form, old = self._form, len(self)
        self.atoms = np.concatenate((self.atoms, new))
        self.places[new] = np.arange(old, len(self))
        left = self._left.extend(self.atoms, old)
        right = left if form.is_gram else self._right.extend(self.atoms, old)
        penalty = None if form.penalty is None else form.penalty[:, self.atoms]
        self._part = whole = Factors(left, right, form.targets, penalty)

        added = whole.restrict(slice(old, None)) if old else whole
        matrix = np.empty((len(self), len(self)), order="F")
        matrix[:old, :old], matrix[:, old:] = self.matrix, whole.product(added)
        if form.is_gram:
            matrix[old:, :old] = matrix[:old, old:].T
        elif old:
            matrix[old:, :old] = added.product(whole.restrict(slice(old)))
        self.matrix = matrix

    def _submatrix(self, atoms: IntArray) -> FloatArray:
        places = self.places[atoms]
        return self.matrix.T[places].take(places, axis=1).T

    def problem(self, atoms: IntArray) -> LinearProblem:
        """Return the problem on `atoms` alone, which are in the set."""
        b, scales = self._problem.b[atoms], self._problem.scales[atoms]
        return pose(Block(self._submatrix(atoms), b, scales, self._form.is_gram))

    def correlations(self, atoms: IntArray, weights: FloatArray) -> FloatArray:
        """Return every atom's correlation for each row of `weights`, which are on `atoms`."""
        form = self._form
        padded = len(weights) > 2 and isinstance(form.left, np.ndarray)
        spread = np.zeros((padded_rows(len(weights)) if padded else len(weights), len(self)))
        spread[: len(weights), self.places[atoms]] = weights
        correlations = ((form.targets - spread @ self._part.right.T) @ form.left)[: len(weights)]
        if form.penalty is None:
            return correlations
        return correlations - (weights @ form.penalty[:, atoms].T) @ form.penalty

    def block(self, outside: IntArray, atoms: IntArray) -> FloatArray:
        """Return A[outside, atoms], for `atoms` in the set."""
        return self._form.restrict(outside).product(self._part)[:, self.places[atoms]]

    def right_gram(self, atoms: IntArray) -> FloatArray:
        """Return the Gram matrix of the right factor on `atoms`, or one that is no smaller."""
        if self._form.is_gram:
            return self._submatrix(atoms)
        columns = self._part.right[:, self.places[atoms]]
        return dense(columns.T @ columns)
