"""Validation of a path against its optimality conditions and convex solves."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from posfn._base.validation import ArgumentError, check_count, check_number, check_option
from posfn._solvers.backend import check_solver
from posfn._solvers.certificate import warn_caller
from sparse_pe.selection._checking import causes
from sparse_pe.selection._checking.conditions import Conditions
from sparse_pe.selection._checking.neighbours import neighbour_note
from sparse_pe.selection._checking.reference import Reference
from sparse_pe.selection._convex.lasso import NoConvexProgram
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem, check_problem
from sparse_pe.selection._report import Check, PathReport, atom_name
from sparse_pe.selection._results import SolutionPath


def validate_path(
    problem: LinearProblem,
    path: SolutionPath,
    *,
    solver: str = "clarabel",
    tol: float = 1e-6,
    max_solves: int | None = 25,
    midpoints: bool = True,
    positive: bool | None = None,
    l2: float | None = None,
    penalty_weights: ArrayLike | None = None,
    feature_names: ArrayLike | None = None,
) -> PathReport:
    r"""Check that a path of weights solves the LASSO, which needs :math:`|c_j| \le \beta`.

    :math:`c_j` is atom j's correlation, and :math:`\beta` is the penalty. Wherever the weight
    :math:`w_j` is not zero, the LASSO also needs :math:`c_j = \beta\,\text{sign}\,w_j`.

    The conditions are checked at every breakpoint and midpoint. Some of those points are also
    compared with a convex program that is valid for the problem: in the weights where they are
    unique and well conditioned, and otherwise in what all solutions share, such as :math:`Aw`.

    A path of kind "lars" must instead keep :math:`|c_j| = \beta` on every atom that has
    entered. It is compared with convex solves only until it leaves the LASSO.

    Parameters
    ----------
    problem : LinearProblem
        The correlation :math:`c(w) = b - Aw`.
    path : SolutionPath
        From `Lasso.path`, `LARS.path` or another program.
    solver : str, default="clarabel"
        Any installed CVXPY solver. A solve that fails warns, and counts neither way.
    tol : float, default=1e-6
        The largest error that passes. Each correlation is in its own column's units, and
        weights, times their columns' norms, are relative to the largest on the path.
    max_solves : int or None, default=25
        The most convex solves. They are spread over the path, and include the first point that
        breaks the conditions. None solves at every point, and 0 at none.
    midpoints : bool, default=True
        Also check halfway between breakpoints. Pass False for solutions on a grid of penalties,
        which are not linear in between. An elastic net from `SolutionPath.from_sklearn` has none.
    positive, l2, penalty_weights : default=None
        As in `Lasso`. None is what `Lasso.path` traced the path with, and the plain LASSO for
        a path from another program.
    feature_names : array-like of shape (n_atoms,), default=None
        For the report and its plot. None takes them from a frame given to `from_regression`.

    Returns
    -------
    PathReport

    Examples
    --------
    >>> from sparse_pe.selection import Lasso, LinearProblem, validate_path
    >>> problem = LinearProblem.from_regression([[1, 0], [1, 1]], [1.0, 3.0])
    >>> report = validate_path(problem, Lasso().path(problem))
    >>> report.ok, report.method
    (True, 'qp')
    """
    _check_pair(problem, path)
    solver = check_solver(solver)
    check_number("tol", tol, 0, 1, strict=True)
    check_count("max_solves", max_solves, 0, also=(None,))
    check_option("midpoints", midpoints, (True, False))

    given = zip((positive, l2, penalty_weights), path._traced_with, strict=True)
    penalty = Penalty.checked(problem, *(own if it is None else it for it, own in given))
    names, midpoints = _check_names(problem, feature_names), midpoints and path._l2s is None

    conditions = Conditions(problem, penalty, path, tol)
    lasso, lars = (conditions.check(penalty, kind, midpoints) for kind in ("lasso", "lars"))
    checks = lars if path.kind == "lars" else lasso
    first_bad = next((row for row, check in enumerate(lasso) if check.error > tol), len(lasso))
    notes, leaves_at, is_explained = [], None, False
    is_lars = path.kind == "lars" or not causes.drops_an_atom(path)
    if first_bad < len(lasso) and is_lars and all(check.error <= tol for check in lars):
        leaves_at, atom = conditions.departure(penalty, lasso[first_bad].index)
        subject = "LARS" if path.kind == "lars" else "This is a plain LARS path, not a LASSO. It"
        notes.append(
            f"{subject} leaves the LASSO at l1={leaves_at:.6g}, where the weight of "
            f"{atom_name(names, atom)} takes the sign opposite to its correlation."
        )
    elif any(check.error > tol for check in checks):
        notes += neighbour_note(problem, penalty, path, tol, midpoints)
        if not notes and path._l2s is None:
            notes += causes.ridge_note(path, conditions.correlations)
        is_explained = bool(notes)
        notes = notes or causes.bend_note(conditions, penalty, checks, tol)
    elif path.kind == "lars":
        notes.append("This path meets the LASSO's conditions throughout.")
    notes += _fail_rises(path, checks, tol)

    n_points = first_bad if path.kind == "lars" else len(checks)
    rows = _spread(n_points, max_solves, first_bad)
    method, more_notes = _compare(problem, penalty, path, checks, rows, solver, tol)
    if leaves_at is None and not is_explained:
        notes += causes.tolerance_note(checks, tol)
    if method != "conditions" and len(rows) < n_points:
        notes.append(f"max_solves allowed a convex solve at {len(rows)} of {n_points} points.")
    notes += more_notes
    return PathReport(path, tol, method, leaves_at, tuple(notes), tuple(checks), _names=names)


def _check_pair(problem: LinearProblem, path: SolutionPath) -> None:
    check_problem(problem)
    if not isinstance(path, SolutionPath):
        raise ArgumentError(
            f"path must be a SolutionPath; got {type(path).__name__}. Wrap another program's "
            "output in SolutionPath or SolutionPath.from_sklearn."
        )
    if path.coefs.shape[1] != problem.n_atoms:
        raise ValueError(
            f"path has {path.coefs.shape[1]} atoms, but problem has {problem.n_atoms}."
        )
    if not (np.isfinite(path.coefs).all() and np.isfinite(path.l1s).all()):
        raise ValueError("path must be finite, but it has missing values (NaN) or infinity.")


def _check_names(problem: LinearProblem, feature_names: Any) -> tuple[str, ...] | None:
    if feature_names is None:
        return problem._names
    if np.shape(feature_names) != (problem.n_atoms,):
        raise ValueError(
            f"feature_names must have shape ({problem.n_atoms},); got {np.shape(feature_names)}."
        )
    return tuple(map(str, feature_names))


def _fail_rises(path: SolutionPath, checks: list[Check], tol: float) -> list[str]:
    """Count each rise of the penalty, over the largest, as an error in `checks`. Return a note."""
    rises = np.diff(path.l1s, prepend=path.l1s[0]) / (path.l1s.max() or 1.0)
    for row, check in enumerate(checks):
        if not check.midpoint and rises[check.index] > max(check.conditions, tol):
            checks[row] = replace(check, conditions=float(rises[check.index]), atom=None)
    if rises.max() <= tol:
        return []
    if rises.min() >= 0:
        return ["The penalties rise throughout, but a path's must fall. Reverse l1s and coefs."]
    first = int(np.argmax(rises > tol))
    return [
        f"The penalty rises at breakpoint {first}, from {path.l1s[first - 1]:.6g} to "
        f"{path.l1s[first]:.6g}, but a path's must fall."
    ]


def _spread(n_points: int, max_solves: int | None, first_bad: int) -> list[int]:
    """Choose the points to solve at, starting from the end, where most atoms are active."""
    count = n_points if max_solves is None else min(max_solves, n_points)
    rows = np.linspace(n_points - 1, 0, count).round().astype(int)
    if count and first_bad < n_points:
        rows[np.abs(rows - first_bad).argmin()] = first_bad
    return sorted(rows.tolist())


def _compare(
    problem: LinearProblem,
    penalty: Penalty,
    path: SolutionPath,
    checks: list[Check],
    rows: list[int],
    solver: str,
    tol: float,
) -> tuple[str, list[str]]:
    """Add convex solves to `checks` at `rows`. Return the method, and notes for the report."""
    rows = [row for row in rows if np.isfinite(checks[row].conditions)]
    if not rows:
        return "conditions", []
    reference = None
    for row in rows:
        check = checks[row]
        if reference is None or path._l2s is not None:
            l2 = penalty.l2 + (0.0 if path._l2s is None else path._l2s[check.index])
            ridged = replace(penalty, l2=l2).ridged(problem)
            try:
                reference = Reference(ridged, penalty, solver, path.coefs, tol)
            except (NoConvexProgram, ValueError) as error:
                return "conditions", [f"No convex solve was run. {error}"]
        coef = path.coefs[check.index - check.midpoint : check.index + 1].mean(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):  # on a path that has blown up
            checks[row] = reference.compare(check, coef)
    assert reference is not None

    notes, compared = [], [checks[row].compared for row in rows]
    if reference.method == "frozen_target":
        notes.append(
            "No convex program was found for this fixed point. The frozen target checks whether "
            "a point is one, but there may be others."
        )
    if set(compared) - {"weights", "failed"}:
        notes.append("Where the weights may not be unique, only what solutions share is compared.")
    if n_failed := compared.count("failed"):
        notes.append(
            f"{n_failed} of {len(rows)} reference solves with {solver!r} failed or were too "
            "inexact. Those points rest on the conditions alone; try another solver."
        )
        warn_caller(notes[-1], ConvergenceWarning)
    return ("conditions" if n_failed == len(rows) else reference.method), notes
