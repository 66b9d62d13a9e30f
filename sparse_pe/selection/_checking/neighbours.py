"""Find the nearby problem that a failing path does solve.

A *neighbour* differs by a common slip: centring, scaling, the sign constraint or the units of l1.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from sparse_pe._matrices import scale_rows
from sparse_pe.selection._centered import Centered
from sparse_pe.selection._checking.conditions import Conditions
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._regression import Regression
from sparse_pe.selection._results import SolutionPath

_SAMPLE = 8  # points that a neighbour must fit before the whole path is checked
_CLOSER = 1e-2  # a neighbour that fails too is named if it cuts the error to this share


def _problems(problem: LinearProblem) -> Iterator[tuple[str, LinearProblem]]:
    yield "", problem
    form = problem.form
    if not isinstance(form, Factors) or not form.is_gram or form.penalty is not None:
        return
    if isinstance(form.left, Centered):
        return
    roots = np.ones(len(form.targets)) if problem._row_scales is None else problem._row_scales
    undo = np.divide(1.0, roots, out=np.zeros(len(roots)), where=roots > 0)
    X, y, weights = scale_rows(undo, form.left), undo * form.targets, roots**2
    yield "X and y centred, as by an intercept", Regression.of(X, y, weights, center=True).problem
    centred = y - np.average(y, weights=weights)
    yield "y centred", Regression.of(X, centred, weights, center=False).problem
    standard = Regression.of(X, y, weights, center=True, standardize=True)
    yield "X standardised and y centred", standard.problem


def _scalings(problem: LinearProblem) -> dict[str, float]:
    factors = {"": 1.0, "its penalties halved, as for a loss without the 1/2": 0.5}
    if isinstance(problem.form, Factors):
        roots = problem._row_scales
        n = len(problem.form.targets) if roots is None else float(roots @ roots)
        factors[f"its penalties multiplied by n = {n:g}, as scikit-learn's alphas must be"] = n
        factors[f"its penalties divided by n = {n:g}"] = 1 / n
    return factors


def neighbour_note(
    problem: LinearProblem, penalty: Penalty, path: SolutionPath, tol: float, midpoints: bool
) -> list[str]:
    """Return a note on the fewest changes that make the path's points right, if any do."""
    rows = np.unique(np.linspace(0, max(len(path.l1s) - 2, 0), _SAMPLE).astype(int))
    sample = SolutionPath(path.l1s[rows], path.coefs[rows])
    sample._l2s = None if path._l2s is None else path._l2s[rows]
    signs = {
        "": penalty,
        f"positive={not penalty.positive}": replace(penalty, positive=not penalty.positive),
    }

    def errors(
        conditions: Conditions, penalty: Penalty, factor: float, between: bool = False
    ) -> list[float]:
        return [check.error for check in conditions.check(penalty, path.kind, between, factor)]

    own = errors(Conditions(problem, penalty, path, tol), penalty, 1.0)
    if max(own) <= tol:
        return []
    enough, found = max(tol, _CLOSER * min(max(own), 1.0)), []
    for data, other in _problems(problem):
        sampled = Conditions(other, penalty, sample, tol)
        for (sign, rule), (scaling, factor) in product(signs.items(), _scalings(problem).items()):
            changes = [change for change in (data, sign, scaling) if change]
            if not changes or max(errors(sampled, rule, factor)) > enough:
                continue
            theirs = errors(whole := Conditions(other, penalty, path, tol), rule, factor)
            if max(theirs) <= tol:
                if midpoints and max(errors(whole, rule, factor, True)) > tol:
                    changes.append("midpoints=False")
                found.append((0, len(changes), "It would pass", changes))
            elif max(theirs[:-1], default=np.inf) <= tol < max(own[:-1]):
                found.append((1, len(changes), "All but its last point would pass", changes))
            elif max(theirs) <= enough:
                found.append(
                    (2, len(changes), f"Its error would fall to {max(theirs):.1e}", changes)
                )
    return [
        f"{outcome} with {', and '.join(changes)}." for *_, outcome, changes in sorted(found)[:1]
    ]
