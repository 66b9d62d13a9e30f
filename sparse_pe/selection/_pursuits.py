"""The greedy selectors."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_count, check_number, check_option
from posfn._solvers.certificate import warn_caller, warn_unless_converged
from sparse_pe.selection._base import Selector
from sparse_pe.selection._engines.active import check_capacity
from sparse_pe.selection._engines.greedy import Pursuit, matching_pursuit, orthogonal_pursuit
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection, certify, check_path_size
from sparse_pe.selection._tables import in_column_order


class _Greedy(Selector):
    @abstractmethod
    def _pursue(self, problem: LinearProblem) -> Pursuit: ...

    def _certified(self, problem: LinearProblem, pursuit: Pursuit, solver: str) -> Selection:
        coef = np.bincount(pursuit.atoms, pursuit.values, problem.n_atoms).astype(float)
        # To have solved it is a claim about every atom.
        conditions = "lasso" if pursuit.stop_reason == "solved" else "support"
        certificate = certify(problem, coef, 0.0, solver, pursuit.n_iter, conditions=conditions)
        return Selection(coef, np.sort(pursuit.atoms), certificate, pursuit.stop_reason)

    def _weights_by_budget(self, problem: LinearProblem) -> FloatArray:
        """Return the weights for each budget from zero up to the selector's own, from one run."""
        pursuit = self._pursue(problem)
        fits = [*pursuit.earlier, (pursuit.atoms, pursuit.values)]
        check_path_size(len(fits), problem.n_atoms)
        return np.array([np.bincount(*fit, problem.n_atoms) for fit in fits], dtype=float)


class MP(_Greedy):
    r"""Matching pursuit: :math:`w_j \leftarrow w_j + c_j / A_{jj}` for the largest :math:`|c_j|`.

    Each step updates the weight :math:`w_j` of the one atom whose correlation :math:`c_j` in the
    `LinearProblem` is largest, and leaves the other weights alone.

    An atom may be chosen again, and the correlation on the support is not zero in general.
    The certificate's gap says how far it is from zero. Unless no correlation is left, its
    kind is "stopping_rule", and it counts as converged if `max_iter` did not end the run.

    Parameters
    ----------
    n_nonzero_coefs : int, default=None
        Stop before one more atom than this would enter.
    normalize, residual_tol, min_pivot
        As in `OMP`.
    refit : bool, default=False
        Finish by solving :math:`A_{II} w_I = b_I` on the selected atoms :math:`I`.
    max_iter : int, default=10000
        The most updates. Reaching it warns.

    Examples
    --------
    >>> from sparse_pe.selection import MP, LinearProblem
    >>> MP(2).solve(LinearProblem([[2.0, 1.0], [1.0, 2.0]], [3.0, 3.0])).coef.round(6)
    array([1., 1.])
    """

    def __init__(
        self,
        n_nonzero_coefs: int | None = None,
        *,
        normalize: bool = True,
        residual_tol: float | None = None,
        min_pivot: float = 1e-12,
        refit: bool = False,
        max_iter: int = 10_000,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.normalize = normalize
        self.residual_tol = residual_tol
        self.min_pivot = min_pivot
        self.refit = refit
        self.max_iter = max_iter

    def _pursue(self, problem: LinearProblem) -> Pursuit:
        check_option("normalize", self.normalize, (True, False))
        check_number("min_pivot", self.min_pivot, 0, 1)
        check_count("max_iter", self.max_iter)
        return matching_pursuit(
            problem,
            n_nonzero_coefs=self.n_nonzero_coefs,
            normalize=self.normalize,
            residual_tol=self.residual_tol,
            min_pivot=self.min_pivot,
            max_iter=self.max_iter,
        )

    def select(self, problem: LinearProblem) -> Selection:
        pursuit = self._pursue(problem)
        selection = self._certified(problem, pursuit, "mp")
        certificate = selection.certificate
        if pursuit.stop_reason != "solved":
            certificate = replace(certificate, converged=pursuit.stop_reason != "max_iter")
        warn_unless_converged(certificate, "Raise max_iter, or use OMP.")
        return replace(selection, certificate=certificate)


class _OrthogonalPursuit(_Greedy):
    _solver: ClassVar[str]
    n_nonzero_coefs: int | None
    groups: ArrayLike | None
    residual_tol: float | None
    min_pivot: float

    def _run(self, problem: LinearProblem, *, order_recursive: bool, normalize: bool) -> Pursuit:
        check_number("min_pivot", self.min_pivot, 0, 1)
        check_capacity(problem, self.n_nonzero_coefs)
        with tuned_threads(problem.form.pass_size):
            return orthogonal_pursuit(
                problem,
                order_recursive=order_recursive,
                n_nonzero_coefs=self.n_nonzero_coefs,
                normalize=normalize,
                groups=self._group_numbers(problem),
                residual_tol=self.residual_tol,
                min_pivot=self.min_pivot,
            )

    def select(self, problem: LinearProblem) -> Selection:
        selection = self._certified(problem, self._pursue(problem), self._solver)
        warn_unless_converged(selection.certificate, "Raise min_pivot, or add a ridge.")
        return selection

    def _group_numbers(self, problem: LinearProblem) -> IntArray | None:
        if self.groups is None:
            return None
        labels = _group_labels(self.groups, problem._names)
        if labels.shape != (problem.n_atoms,):
            raise ValueError(f"groups must have shape ({problem.n_atoms},); got {labels.shape}.")
        if self.n_nonzero_coefs is None:
            raise ValueError(
                "groups share n_nonzero_coefs equally, so n_nonzero_coefs must be set."
            )
        return np.unique(labels, return_inverse=True)[1]


def _group_labels(groups: Any, names: tuple[str, ...] | None) -> NDArray[Any]:
    """Return each atom's group. A series that is not keyed by the columns goes by position."""
    try:
        ordered = in_column_order("groups", groups, names)
    except ValueError as error:
        if isinstance(groups, dict) or names is None:
            raise
        pairs = zip(map(str, groups.keys()), names, strict=False)
        if any(key != name and key in names for key, name in pairs):
            warn_caller(f"{error} It is read by position, not by its labels.", UserWarning)
        return np.asarray(groups)
    if ordered is not groups and any(isinstance(label, tuple) for label in ordered):
        return np.fromiter(ordered, dtype=object)  # a tuple is one label, not a row
    return np.asarray(ordered)


class OMP(_OrthogonalPursuit):
    r"""Orthogonal matching pursuit: add the atom of largest correlation :math:`|c_j|`, and refit.

    The correlations are :math:`c = b - Aw`, from a `LinearProblem`. After each addition, the
    weights :math:`w` solve :math:`A_{II} w_I = b_I` on the atoms :math:`I` selected so far.

    Parameters
    ----------
    n_nonzero_coefs : int, default=None
        The most atoms. None goes on until no correlation is left.
    normalize : bool, default=True
        Divide each :math:`|c_j|` by the problem's `column_norms`. False is Johns and
        Mahadevan's rule, which fails where those norms differ, as under ``criterion="br"``.
    groups : array-like of shape (n_atoms,), default=None
        A label for each atom. The groups get equal shares of `n_nonzero_coefs`. If the problem
        came from a frame, a series or dict keyed by all its columns' names, as text, is matched to
        them by name. Any other series is read by position.
    residual_tol : float, default=None
        Stop once a step changes the residual's norm by at most this share of its first
        value. The residual is not monotone outside least squares, so this is off by default.
    min_pivot : float, default=1e-12
        Guards against nearly dependent atoms. An atom's pivot is what is left of :math:`A_{jj}`
        once the selected atoms are eliminated. Skip an atom whose pivot, relative to its squared
        norm, is this small, or whose small pivot would multiply the first residual by ten.

    Examples
    --------
    >>> from sparse_pe.selection import OMP, LinearProblem
    >>> problem = LinearProblem.from_regression([[1, 0, 1], [0, 1, 1]], [2.0, 2.0])
    >>> OMP(1).solve(problem).coef.round(6)
    array([0., 0., 2.])
    """

    _solver = "omp"

    def __init__(
        self,
        n_nonzero_coefs: int | None = None,
        *,
        normalize: bool = True,
        groups: ArrayLike | None = None,
        residual_tol: float | None = None,
        min_pivot: float = 1e-12,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.normalize = normalize
        self.groups = groups
        self.residual_tol = residual_tol
        self.min_pivot = min_pivot

    def _pursue(self, problem: LinearProblem) -> Pursuit:
        check_option("normalize", self.normalize, (True, False))
        return self._run(problem, order_recursive=False, normalize=self.normalize)


class ORMP(_OrthogonalPursuit):
    r"""Order-recursive matching pursuit: add the atom that maximises :math:`b_I^\top w_I`.

    Here :math:`I` is the selected atoms, and their weights solve :math:`A_{II} w_I = b_I` in the
    `LinearProblem`. This is forward selection: each atom is the one that lowers the squared
    residual most. It is valid for least-squares problems only.

    Parameters
    ----------
    n_nonzero_coefs, groups, residual_tol, min_pivot
        As in `OMP`.

    Examples
    --------
    >>> from sparse_pe.selection import ORMP, LinearProblem
    >>> problem = LinearProblem.from_regression([[1, 0, 1], [0, 1, 1]], [2.0, 2.0])
    >>> ORMP(2).solve(problem).stop_reason
    'solved'
    """

    _solver = "ormp"

    def __init__(
        self,
        n_nonzero_coefs: int | None = None,
        *,
        groups: ArrayLike | None = None,
        residual_tol: float | None = None,
        min_pivot: float = 1e-12,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.groups = groups
        self.residual_tol = residual_tol
        self.min_pivot = min_pivot

    def _pursue(self, problem: LinearProblem) -> Pursuit:
        if not problem.is_least_squares:
            raise ValueError(
                "ORMP needs a least-squares problem, but A is not symmetric and positive "
                "semidefinite, as under criterion='fp' or 'h2', or 'br' with second_next_states. "
                "Use OMP, or scheme='indirect'."
            )
        return self._run(problem, order_recursive=True, normalize=True)
