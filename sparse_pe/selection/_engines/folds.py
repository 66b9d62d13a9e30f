"""Reach a LASSO-TD fixed point along a curve whose penalty does not only fall.

Where A is not a P-matrix, the path can *fold*: the penalty must rise for a while to go on.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linprog

from posfn._base.typing import FloatArray, IntArray
from sparse_pe.selection._engines.active import independent_atoms
from sparse_pe.selection._engines.homotopy import Trace, first_point
from sparse_pe.selection._engines.linear import solve_on
from sparse_pe.selection._engines.pivoting import RUNAWAY, Homotopy, Point, Shift
from sparse_pe.selection._engines.stopping import ResidualRule, Rules
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem, scaled_matrix
from sparse_pe.selection._results import TOLERANCE

# Steps without getting nearer, after which a curve is given up. Folds can be exponentially long.
_PATIENCE = 1_500
_DENSE_START_ATOMS = 500  # the curve from l1 = 0 drops most atoms, at O(K^2) each
_PROGRAM_ATOMS = 200  # a dense linear program of this order takes a fraction of a second


def through_folds(problem: LinearProblem, penalty: Penalty, rules: Rules) -> Trace:
    """Follow the path from its top. If it runs off, follow those that start at l1 = 0.

    Only the point nearest to `rules.l1` is kept.
    """
    state = Homotopy(problem, penalty, first_point(problem, penalty), folds=True)
    trace = _follow_curve(state, rules.l1, rules)
    if trace.failed and rules.stops_at_l1 and not penalty.positive:
        for other in _from_below(problem, penalty, rules):
            if not other.failed:
                other.n_iter += trace.n_iter
                return other
    return trace


def _from_below(problem: LinearProblem, penalty: Penalty, rules: Rules) -> Iterator[Trace]:
    """Yield curves that set out from a solution of Aw = b, which is where a path ends at l1 = 0.

    A nonsingular A has just one. Its curve cannot come back to zero, and its weights are bounded
    while l1 is, so it passes every l1. Dependent atoms, as on Baird's star, give many, and the
    one of least penalty is the likeliest to be near the answer.
    """
    n_atoms, atoms = problem.n_atoms, np.empty(0, dtype=np.intp)
    if n_atoms <= min(_DENSE_START_ATOMS, problem.form.max_rank):
        atoms = independent_atoms(problem, np.arange(n_atoms))
    is_small_and_singular = len(atoms) < n_atoms <= _PROGRAM_ATOMS
    if is_small_and_singular and (coef := _least_solution(problem, penalty)) is not None:
        if rules.l1:
            yield from_nearby(problem, penalty, rules, coef)
        yield _rise(problem, penalty, rules, independent_atoms(problem, np.flatnonzero(coef)))
    if len(atoms):
        yield _rise(problem, penalty, rules, atoms)


def _rise(problem: LinearProblem, penalty: Penalty, rules: Rules, atoms: IntArray) -> Trace:
    """Raise the penalty from zero, and from the solution on these independent atoms."""
    values = solve_on(problem, atoms)[0][atoms]
    start = Point(0.0, atoms, values, penalty.held_signs(np.copysign(1.0, values), atoms))
    state = Homotopy(problem, penalty, start, folds=True, heading=-1.0, reach=rules.l1)
    return _follow_curve(state, rules.l1, rules)


def _least_solution(problem: LinearProblem, penalty: Penalty) -> FloatArray | None:
    """Return the solution of Aw = b with the least penalty, if there is any."""
    scales, b = problem.scales, problem.b / problem.scales
    A, unit = scaled_matrix(problem), np.abs(b).max()
    costs = penalty.bounds(scales.min()) / scales
    result = linprog(np.tile(costs, 2), A_eq=np.hstack([A, -A]), b_eq=b / unit)
    return np.subtract(*np.split(result.x, 2)) * unit / scales if result.success else None


def from_nearby(problem: LinearProblem, penalty: Penalty, rules: Rules, coef: FloatArray) -> Trace:
    """Move b to its own value, from one at which `coef` is a solution for `rules.l1`."""
    wanted = penalty.pull(coef) > 0
    wanted[penalty.unpenalized] |= not penalty.positive
    atoms = independent_atoms(problem, np.flatnonzero(wanted))
    start = Point(1.0, atoms, coef[atoms], penalty.held_signs(np.sign(coef[atoms]), atoms))
    # On mountain car a cold start takes two or three steps an atom, and a longer warm one is lost.
    patience = min(2 * len(atoms) + 50, rules.step_limit(problem.n_atoms))
    trace = _follow_curve(Shift(problem, penalty, start, rules.l1), 0.0, Rules(max_iter=patience))
    trace.points = [trace.points[-1]._replace(level=rules.l1)]
    return trace


def _follow_curve(state: Homotopy, goal: float, rules: Rules) -> Trace:
    """Pivot until the level reaches `goal`, whichever way it has to go meanwhile."""
    trace = Trace([state.point], "fold")
    residual = ResidualRule(state.problem, rules.residual_tol)
    limit, ceiling = rules.step_limit(state.problem.n_atoms), RUNAWAY * max(state.level, goal)
    nearest, improved = abs(state.level - goal), 0
    while trace.n_iter < min(limit, improved + _PATIENCE):
        atom, step = state.next_event()
        left = state.heading * (state.level - goal)
        if last := 0 <= left <= step:
            step = left
        elif state.level + step > ceiling:
            break
        position = state.position(atom)
        candidate = None
        if not last and position is None and (candidate := state.admit(atom)) is None:
            continue
        trace.n_iter += 1
        if last:
            state.advance(step, goal)
        else:
            state.advance(step, state.level - state.heading * step, leaving=position)
        if not state.violation() <= TOLERANCE:
            break
        if gained := abs(state.level - goal) < nearest:
            trace.points, nearest, improved = [state.point], abs(state.level - goal), trace.n_iter
        if last:
            trace.stop_reason = "l1"
            break
        if rules.is_full(len(state.active)) and (gained or candidate is not None):
            trace.stop_reason = "n_nonzero_coefs" if improved == trace.n_iter else "fold"
            break
        if gained and residual.settled(state.active.atoms, state.values):
            trace.stop_reason = "residual_change"
            break
        state.pivot(position, candidate)
    return trace
