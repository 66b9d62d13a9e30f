"""The correlation c(w) = b - Aw that every selector works on."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_number, check_vector, check_weights
from posfn._stored import Part
from sparse_pe._matrices import as_matrix, check_matrix, scale_rows
from sparse_pe.selection._forms import Explicit, Factors, Form
from sparse_pe.selection._tables import check_table, column_labels


class LinearProblem(Part):
    r"""A linear system :math:`Aw = b`, for which a selector finds sparse weights :math:`w`.

    Each weight belongs to an atom, a candidate column of the model. Selectors work on the atoms'
    correlations :math:`c(w) = b - Aw`. :math:`A` need not be symmetric.

    Regression has :math:`A = X^\top X` and :math:`b = X^\top y`: see `from_regression`. For the
    systems of temporal-difference learning, see `from_factors`. Neither forms :math:`A`. Large
    arrays are not copied, so do not change them while the problem is in use.

    Parameters
    ----------
    A : array-like or sparse matrix of shape (n_atoms, n_atoms)
        The square matrix of the system.
    b : array-like of shape (n_atoms,)
        The right-hand side, which is the correlation at :math:`w = 0`.
    column_norms : array-like of shape (n_atoms,), default=None
        What greedy selectors divide :math:`|c_j|` by. None is :math:`\sqrt{|A_{jj}|}`.

    Attributes
    ----------
    b : ndarray of shape (n_atoms,)
        The right-hand side.
    column_norms : ndarray of shape (n_atoms,)
        The size of each atom, as given or computed.
    n_atoms : int
        The number of atoms.
    scales : ndarray of shape (n_atoms,)
        Positive :math:`s` for which the entries :math:`A_{ij} / s_i s_j` are of order one.

    Examples
    --------
    >>> from sparse_pe.selection import LinearProblem
    >>> problem = LinearProblem([[2.0, 1.0], [0.0, 1.0]], [3.0, 1.0])
    >>> problem.correlation([1.0, 1.0]), problem.is_least_squares
    (array([0., 0.]), False)
    >>> problem.columns([1]).T, problem.restrict([1]).matrix()
    (array([[1., 1.]]), array([[1.]]))
    """

    n_atoms: int
    form: Form  # for the library's own engines; no part of the public interface
    # For labelled arguments and reports: a frame's column names, and the roots of the row weights.
    _names: tuple[str, ...] | None = None
    _row_scales: FloatArray | None = None

    def __init__(self, A: Any, b: ArrayLike, column_norms: ArrayLike | None = None) -> None:
        matrix = check_matrix("A", A)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A must be square; got shape {matrix.shape}.")
        self._hold(Explicit(matrix, check_vector("b", b, matrix.shape[0]).copy()))
        if column_norms is not None:
            self.column_norms = check_vector("column_norms", column_norms, self.n_atoms).copy()
            if np.any(self.column_norms < 0):
                raise ValueError("column_norms must not be negative.")

    @classmethod
    def _from(cls, form: Form) -> Self:
        self = cls.__new__(cls)
        self._hold(form)
        return self

    def _hold(self, form: Form) -> None:
        self.form = form
        self.b, self._diagonal, self.column_norms, self.scales = form.summarize()
        self.n_atoms = len(self.b)

    @classmethod
    def from_regression(cls, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        r"""Build the least-squares problem :math:`\tfrac12 \sum_i d_i (y_i - x_i^\top w)^2`.

        :math:`x_i` is row i of X, which may be dense or sparse, and :math:`d_i` is its
        `sample_weight`, 1 by default. There is no intercept.
        """
        check_table(X, y, sample_weight)
        design = as_matrix("X", X)
        targets = check_vector("y", y, design.shape[0])
        root = None
        if sample_weight is not None:
            root = np.sqrt(check_weights("sample_weight", sample_weight, len(targets)))
            design, targets = scale_rows(root, check_matrix("X", design)), root * targets
        try:
            self = cls._from(Factors(design, design, targets.copy()))
        except ValueError:  # the column norms are not finite, which saves a pass to look for NaN
            check_matrix("X", design)
            raise
        self._names, self._row_scales = column_labels(X), root
        return self

    @classmethod
    def from_factors(
        cls,
        left: Any,
        right: Any,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        penalty: Any = None,
        ridge: float = 0.0,
    ) -> Self:
        r"""Build a problem from the factors of :math:`A`, as temporal-difference learning has them.

        The system has :math:`A = Z^\top D\Delta + G^\top G + \text{ridge}\,I` and
        :math:`b = Z^\top Dr`. In LSTD, :math:`Z` holds the atoms' values at the states, and
        :math:`\Delta` is that minus their discounted values at the next states.

        Parameters
        ----------
        left, right : array-like or sparse matrix of shape (n_samples, n_atoms)
            :math:`Z` and :math:`\Delta`. If they are equal, the problem is least squares.
        targets : array-like of shape (n_samples,)
            The rewards or regression targets :math:`r`.
        weights : array-like of shape (n_samples,), default=None
            The diagonal of :math:`D`, 1 by default.
        penalty : array-like or sparse matrix of shape (n_rows, n_atoms), default=None
            The matrix :math:`G` of a penalty :math:`\tfrac12\|Gw\|^2`, not weighted by :math:`D`.
            The `smoothing` of `ValueEstimator` is :math:`G = \sqrt{\beta_m}\,D^{1/2} L \Phi`.
        ridge : float, default=0
            Added to the diagonal of :math:`A`.

        Returns
        -------
        LinearProblem
        """
        check_number("ridge", ridge, 0)
        Z = check_matrix("left", left)
        Delta = Z if right is left else check_matrix("right", right)
        if Delta.shape != Z.shape:
            raise ValueError(f"right must have the shape of left, {Z.shape}; got {Delta.shape}.")
        equal = Delta is Z or not (Delta != Z).sum()
        r = check_vector("targets", targets, Z.shape[0]).copy()
        if weights is not None and np.any((D := check_weights("weights", weights, len(r))) != 1):
            root = np.sqrt(D)
            Z, Delta, r = scale_rows(root, Z), None if equal else scale_rows(root, Delta), root * r
        G = None if penalty is None else check_matrix("penalty", penalty)
        if G is not None and G.shape[1] != Z.shape[1]:
            raise ValueError(f"penalty must have {Z.shape[1]} columns; got shape {G.shape}.")
        form = Factors(Z, Z if equal else Delta, r, G)
        return cls._from(form.ridged(np.full(Z.shape[1], float(ridge))) if ridge else form)

    def __repr__(self) -> str:
        return f"LinearProblem({self.n_atoms} atoms, {self.form.name})"

    @property
    def is_least_squares(self) -> bool:
        """Whether :math:`A` is symmetric and positive semidefinite, as in regression."""
        return self.form.is_gram if isinstance(self.form, Factors) else self._is_gram_matrix

    @cached_property
    def _is_gram_matrix(self) -> bool:
        scaled = scaled_matrix(self)
        if np.abs(scaled - scaled.T).max() > 1e-10:
            return False
        try:
            np.linalg.cholesky(scaled + 1e-10 * np.eye(self.n_atoms))
        except np.linalg.LinAlgError:
            return False
        return True

    def correlation(self, coef: ArrayLike) -> FloatArray:
        """Return the correlations :math:`b - Aw` at the weights `coef`."""
        return self.form.correlation(check_vector("coef", coef, self.n_atoms))

    def apply(self, coef: ArrayLike) -> FloatArray:
        """Return the product :math:`Aw` for the weights `coef`."""
        return self.form.apply(check_vector("coef", coef, self.n_atoms))

    def diagonal(self) -> FloatArray:
        """Return the diagonal of :math:`A`."""
        return self._diagonal.copy()

    def columns(self, atoms: ArrayLike) -> FloatArray:
        """Return ``A[:, atoms]`` as a dense array, without forming the rest of :math:`A`."""
        indices = self._check_atoms(atoms)
        if len(indices) * self.n_atoms > limits.ACTIVE_COLUMN_ENTRIES:
            raise ValueError(
                f"{len(indices):,} columns of {self.n_atoms:,} atoms are too large for memory "
                f"(limit {limits.ACTIVE_COLUMN_ENTRIES:,} entries). Ask for fewer atoms at a time."
            )
        return self.form.columns(indices)

    def restrict(self, atoms: ArrayLike) -> "LinearProblem":
        """Return the problem on `atoms`, in their order, with every other weight held at zero."""
        indices = self._check_atoms(atoms)
        if not len(indices):
            raise ValueError("atoms must not be empty.")
        part = pose(self.form.restrict(indices))
        part.column_norms, part._row_scales = self.column_norms[indices], self._row_scales
        if self._names is not None:
            part._names = tuple(self._names[atom] for atom in indices)
        return part

    def _check_atoms(self, atoms: ArrayLike) -> IntArray:
        indices = np.asarray(atoms)
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise ArgumentError(
                "atoms must be a sequence of integers; "
                f"got {indices.dtype} of shape {indices.shape}."
            )
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.n_atoms:
            raise ValueError(
                f"atoms must lie from 0 to {self.n_atoms - 1}; "
                f"got {indices.min()} to {indices.max()}."
            )
        return indices.astype(np.intp, copy=False)

    def matrix(self) -> FloatArray:
        """Form :math:`A` as a dense array. This is refused above 10,000 atoms."""
        if self.n_atoms > limits.DENSE_ORDER:
            raise ValueError(
                f"A dense matrix on {self.n_atoms:,} atoms is too large for memory (limit "
                f"{limits.DENSE_ORDER:,}). Use OMP, LARS or Lasso(solver='homotopy') with "
                "n_nonzero_coefs, on a problem built from factors."
            )
        return np.array(self.form.columns(slice(None)), order="C")


def pose(form: Form) -> LinearProblem:
    """Return the problem of a form whose arrays are already checked."""
    return LinearProblem._from(form)


def scaled_matrix(problem: LinearProblem, atoms: IntArray | None = None) -> FloatArray:
    """Return A, or its block on `atoms`, with rows and columns divided by the problem's scales."""
    part = problem if atoms is None else problem.restrict(atoms)
    scales = problem.scales if atoms is None else problem.scales[atoms]
    return part.matrix() / np.outer(scales, scales)


def check_problem(problem: object) -> None:
    if not isinstance(problem, LinearProblem):
        raise ArgumentError(
            f"problem must be a LinearProblem; got {type(problem).__name__}. "
            "For a design matrix use LinearProblem.from_regression(X, y)."
        )
