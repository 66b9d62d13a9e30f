"""The LARS and LASSO selectors."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_vector
from posfn._solvers.backend import check_solver
from posfn._solvers.certificate import Certificate, SolverError, warn_unless_converged
from sparse_pe.selection._base import Selector
from sparse_pe.selection._convex.lasso import LassoProgram
from sparse_pe.selection._engines.active import check_capacity
from sparse_pe.selection._engines.folds import from_nearby, through_folds
from sparse_pe.selection._engines.homotopy import Trace, first_point
from sparse_pe.selection._engines.screening import trace_path
from sparse_pe.selection._engines.stopping import Rules
from sparse_pe.selection._penalty import PLAIN, Penalty
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection, SolutionPath, certify, check_path_size

_Solutions = tuple[list[FloatArray], Certificate]
_OTHER_SOLVER = "Use solver='homotopy', or another CVXPY solver."


class PathStalled(SolverError):
    """No solution was found. `selection` is the certified one at `l1`, the lowest reached."""

    def __init__(self, message: str, selection: Selection) -> None:
        super().__init__(message)
        self.selection, self.l1 = selection, selection.l1

    def __reduce__(self) -> tuple[type, tuple[str, Selection]]:
        return type(self), (str(self), self.selection)  # so that it can leave a worker process


def _why_stalled(trace: Trace, followed_folds: bool) -> str:
    l1 = trace.points[-1].level
    if trace.stop_reason == "singular":
        return (
            f"The path cannot be followed below l1={l1:.6g}: A is singular to working precision "
            "on the atoms that it needs. Stop at a larger l1, or add a ridge."
        )
    cause = (
        f"No solution was found below l1={l1:.6g}: A is not a P-matrix, and the path folds "
        f"back and did not return in {trace.n_iter:,} steps."
        if followed_folds
        else f"The path does not exist below l1={l1:.6g}: A is not a P-matrix, and the penalty "
        "would have to rise. Lasso.solve follows such folds, to one solution."
    )
    ways_out = "Stop at a larger l1, add a ridge, or use on-policy weights or the indirect scheme."
    return f"{cause} {ways_out}"


class _PathSelector(Selector):
    _kind: ClassVar[str]
    l1: float
    n_nonzero_coefs: int | None
    residual_tol: float | None
    max_iter: int | None

    def _penalty(self, problem: LinearProblem) -> Penalty:
        return PLAIN

    @property
    def _rules(self) -> Rules:
        return Rules(float(self.l1), self.n_nonzero_coefs, self.residual_tol, self.max_iter)

    def _check_capacity(self, problem: LinearProblem, penalty: Penalty) -> None:
        # Few atoms enter that start within their bounds. If more do, the engine refuses then.
        outside = np.count_nonzero(penalty.excess(problem.b, self.l1) > 0)
        check_capacity(problem, self.n_nonzero_coefs or (int(outside) if self.l1 else None))

    def _trace(self, problem: LinearProblem, *, folds: bool) -> tuple[Trace, Selection]:
        """Follow the path, through `folds` if asked. Raise if it stalls, and warn if cut short."""
        penalty = self._penalty(problem)
        problem = penalty.ridged(problem)
        self._check_capacity(problem, penalty)
        with tuned_threads(problem.form.pass_size):
            trace = trace_path(problem, penalty, self._rules, drops=self._kind == "lasso")
            follows_folds = folds and trace.stop_reason == "fold"
            if follows_folds:
                further = through_folds(problem, penalty, self._rules)
                if not further.failed or further.points[-1].level <= trace.points[-1].level:
                    trace = further
        selection = self._selection(problem, penalty, trace)
        if trace.failed:
            message = _why_stalled(trace, follows_folds)
            raise PathStalled(message, replace(selection, stop_reason="l1"))
        if trace.stop_reason == "max_iter":
            selection = replace(
                selection, certificate=replace(selection.certificate, converged=False)
            )
        warn_unless_converged(
            selection.certificate,
            f"The path stopped at l1={selection.l1:.6g}. Raise max_iter or l1.",
        )
        return trace, selection

    def _selection(self, problem: LinearProblem, penalty: Penalty, trace: Trace) -> Selection:
        coef, l1 = trace.points[-1].coef(problem.n_atoms), trace.points[-1].level
        certificate = certify(
            problem, coef, l1, "homotopy", trace.n_iter, conditions=self._kind, penalty=penalty
        )
        return Selection(coef, np.flatnonzero(coef), certificate, trace.stop_reason, l1)

    def select(self, problem: LinearProblem) -> Selection:
        return self._trace(problem, folds=self._kind == "lasso")[1]

    def _homotopy_path(self, problem: LinearProblem) -> SolutionPath:
        trace, selection = self._trace(problem, folds=False)
        check_path_size(len(trace.points), problem.n_atoms)
        coefs = np.array([point.coef(problem.n_atoms) for point in trace.points])
        path = SolutionPath([point.level for point in trace.points], coefs, kind=self._kind)
        path.stop_reason, path._starts_at_top = trace.stop_reason, True
        path._traced_with = self._penalty(problem).arguments
        gap = max(selection.certificate.gap, trace.worst_violation)
        path.certificate = replace(selection.certificate, gap=gap)
        return path


class LARS(_PathSelector):
    r"""Least-angle regression: lower a penalty :math:`\beta`, with active :math:`|c_j| = \beta`.

    :math:`c_j` is atom j's correlation in a `LinearProblem`. An atom becomes active when the size
    of its correlation reaches the falling penalty.

    Unlike `Lasso` it never drops an atom, so a weight may take the sign opposite to its
    correlation. From there on the path is not the LASSO's.

    Parameters
    ----------
    n_nonzero_coefs, l1, residual_tol, refit, max_iter
        As in `Lasso`.

    Examples
    --------
    >>> from sparse_pe.selection import LARS, LinearProblem
    >>> LARS().path(LinearProblem([[1.0, 0.0], [0.0, 1.0]], [3.0, 1.0])).l1s
    array([3., 1., 0.])
    """

    _kind = "lars"

    def __init__(
        self,
        n_nonzero_coefs: int | None = None,
        *,
        l1: float = 0.0,
        residual_tol: float | None = None,
        refit: bool = False,
        max_iter: int | None = None,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.l1 = l1
        self.residual_tol = residual_tol
        self.refit = refit
        self.max_iter = max_iter

    def path(self, problem: LinearProblem) -> SolutionPath:
        """Return every breakpoint down to where `solve` stops, without a refit."""
        self._check(problem)
        return self._homotopy_path(problem)


class Lasso(_PathSelector):
    r"""The LASSO: sparse weights :math:`w` that keep every correlation :math:`|c_j| \le \beta`.

    The correlations are :math:`c = b - Aw`, from a `LinearProblem`, and :math:`\beta` is the
    penalty `l1`. Wherever :math:`w_j \ne 0`, they meet :math:`c_j = \beta\,\text{sign}\,w_j`. In
    regression such weights minimise :math:`\tfrac12\|y - Xw\|^2 + \beta\|w\|_1`.

    Where :math:`A` is not symmetric, as in temporal-difference learning, this is LASSO-TD, a fixed
    point and not a minimum. Its path may *fold*: the penalty must rise again for the path to go
    on. `solve` follows folds, and raises `SolverError` if it finds no solution. `path` raises at
    the first fold. If the curve runs off to infinity, `solve` also tries one that starts at a
    penalty of 0, on up to 500 atoms, without `positive` or `n_nonzero_coefs`.

    Parameters
    ----------
    l1 : float, default=0
        The penalty :math:`\beta`, on a sum over rows: scikit-learn's alpha times their number.
    n_nonzero_coefs : int, default=None
        Stop before `l1` once this many atoms are active, at the path's next breakpoint.
    solver : str, default="homotopy"
        The algorithm.

        - "homotopy": follow the exact path from one breakpoint to the next.
        - Any installed CVXPY solver, such as "scs" or "clarabel": solve a convex program at `l1`.
          These take neither `n_nonzero_coefs` nor `residual_tol`.
    residual_tol : float, default=None
        As in `OMP`.
    refit : bool, default=False
        Finish by solving :math:`A_{II} w_I = b_I` on the active atoms :math:`I`, which undoes the
        shrinkage. The weights stay non-negative if `positive`.
    max_iter : int, default=None
        A cap on the steps, or on the CVXPY solver's iterations. An unfinished solve warns.
    positive : bool, default=False
        Keep every weight non-negative. A correlation then has no lower bound.
    l2 : float, default=0
        Add :math:`\tfrac12 l_2 \|w\|^2`, which makes it the elastic net. scikit-learn's
        `ElasticNet` on n rows has `l1` :math:`= n\alpha\rho` and `l2` :math:`= n\alpha(1 - \rho)`,
        where :math:`\rho` is its `l1_ratio`.
    penalty_weights : array-like of shape (n_atoms,), default=None
        Multiply each atom's `l1` and `l2`. Zero leaves an atom unpenalised. If the problem came
        from a frame, a series or dict with text labels is matched to its columns by name.

    Examples
    --------
    >>> from sparse_pe.selection import Lasso, LinearProblem
    >>> problem = LinearProblem.from_regression([[1, 0], [0, 1]], [1.0, 1.0])
    >>> Lasso(0.25).solve(problem).coef, Lasso(0.25, solver="scs").solve(problem).coef
    (array([0.75, 0.75]), array([0.75, 0.75]))
    """

    _kind = "lasso"

    def __init__(
        self,
        l1: float = 0.0,
        *,
        n_nonzero_coefs: int | None = None,
        solver: str = "homotopy",
        residual_tol: float | None = None,
        refit: bool = False,
        max_iter: int | None = None,
        positive: bool = False,
        l2: float = 0.0,
        penalty_weights: ArrayLike | None = None,
    ) -> None:
        self.l1 = l1
        self.n_nonzero_coefs = n_nonzero_coefs
        self.solver = solver
        self.residual_tol = residual_tol
        self.refit = refit
        self.max_iter = max_iter
        self.positive = positive
        self.l2 = l2
        self.penalty_weights = penalty_weights

    def _penalty(self, problem: LinearProblem) -> Penalty:
        return Penalty.checked(problem, self.positive, self.l2, self.penalty_weights)

    def _program(self, problem: LinearProblem) -> LassoProgram:
        penalty = self._penalty(problem)
        return LassoProgram(
            penalty.ridged(problem), self.solver, penalty=penalty, max_iter=self.max_iter
        )

    def _solve_from(self, problem: LinearProblem, coef: ArrayLike) -> Selection:
        """Act as `solve`, but first try to get there from the weights of a nearby problem.

        Where there are several fixed points, the two may find different ones.
        """
        self._check(problem)
        start, penalty = check_vector("coef", coef, problem.n_atoms), self._penalty(problem)
        if self._uses_homotopy() and self._rules.stops_at_l1 and self.l1 and start.any():
            ridged = penalty.ridged(problem)
            self._check_capacity(ridged, penalty)
            with tuned_threads(problem.form.pass_size):
                trace = from_nearby(ridged, penalty, self._rules, start)
            selection = self._selection(ridged, penalty, trace)
            if not trace.failed and selection.certificate.converged:
                return self._refit(problem, selection) if self.refit else selection
        return self.solve(problem)

    def _refit_on(self, problem: LinearProblem, support: IntArray) -> tuple[FloatArray, bool]:
        if self.positive and len(support):
            support = support[Lasso(positive=True).solve(problem.restrict(support)).support]
        return super()._refit_on(problem, support)

    def path(self, problem: LinearProblem, l1s: ArrayLike | None = None) -> SolutionPath:
        """Return every breakpoint down to where `solve` stops, without a refit.

        With `l1s`, return the solutions at those penalties instead; `at` is then exact only
        there. A CVXPY solver compiles once for them all, and takes 20 by default.
        """
        self._check(problem)
        if l1s is None and self._uses_homotopy():
            return self._homotopy_path(problem)
        if l1s is None:
            top = first_point(problem, self._penalty(problem)).level
            l1s = np.linspace(max(top, self.l1), self.l1, 20)
        penalties = np.sort(check_vector("l1s", l1s))[::-1]
        check_path_size(len(penalties), problem.n_atoms)
        if penalties[-1] < 0:
            raise ValueError(f"l1s must not be negative; the least is {penalties[-1]:g}.")
        solve = self._read_off_path if self._uses_homotopy() else self._solve_each
        coefs, certificate = solve(problem, penalties)
        path = SolutionPath(penalties, coefs)
        path.stop_reason, path.certificate = "l1", certificate
        path._traced_with = self._penalty(problem).arguments
        return path

    def _read_off_path(self, problem: LinearProblem, l1s: FloatArray) -> _Solutions:
        exact = clone(self).set_params(l1=l1s[-1]).path(problem)
        if exact.l1s[-1] > l1s[-1]:
            raise ValueError(
                f"l1s goes down to {l1s[-1]:g}, but {exact.stop_reason} stops the path "
                f"at {exact.l1s[-1]:g}. Drop the smaller l1s, or loosen that stopping rule."
            )
        return [exact.at(l1) for l1 in l1s], exact.certificate

    def _solve_each(self, problem: LinearProblem, l1s: FloatArray) -> _Solutions:
        coefs, certificates = zip(*map(self._program(problem).solve, l1s), strict=True)
        worst = max(certificates, key=lambda certificate: certificate.gap)
        certificate = replace(certificates[-1], gap=worst.gap, converged=worst.converged)
        warn_unless_converged(certificate, _OTHER_SOLVER)
        return list(coefs), certificate

    def _uses_homotopy(self) -> bool:
        if check_solver(self.solver, own=("homotopy",)) == "homotopy":
            return True
        if self.n_nonzero_coefs is not None or self.residual_tol is not None:
            raise ValueError("n_nonzero_coefs and residual_tol need solver='homotopy'.")
        return False

    def select(self, problem: LinearProblem) -> Selection:
        if self._uses_homotopy():
            return super().select(problem)
        coef, certificate = self._program(problem).solve(self.l1)
        warn_unless_converged(certificate, _OTHER_SOLVER)
        return Selection(coef, np.flatnonzero(coef), certificate, "l1", float(self.l1))
