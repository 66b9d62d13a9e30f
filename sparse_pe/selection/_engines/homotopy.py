"""LARS and the LASSO homotopy (Johns and Mahadevan's Algorithm 5), right on ties and drops.

As printed, that algorithm can break the conditions. This one departs from it as follows.

- Each sign is stored on entry, and a dropped weight is set to exactly zero. Round-off must not
  decide a sign, or leave an atom in the support.
- An entry step is taken only where its denominator is positive, and is clipped at zero. A tied atom
  enters after a step of zero, which a search for positive steps misses.
- Atoms enter one at a time, lowest index first, since tied ones may not all belong. One that
  depends on the active atoms is skipped, or it would make A[I, I] singular.
- A step that ends at the requested l1 leaves the active set alone.
- A factorisation of A[I, I] is updated, since the paper's updates of the inverse drift.
- Tolerances are relative, so that the path does not depend on the data's units.
- The conditions are checked at each breakpoint. Unless A is a P-matrix, the path may not exist.
- The level falls by at most a factor of 1,000 at once, or round-off would hide the breakpoints of
  much shorter columns.
"""

from dataclasses import dataclass, field

import numpy as np

from posfn._base.typing import IntArray
from posfn._solvers.certificate import SolverError
from sparse_pe.selection._engines.active import independent_atoms
from sparse_pe.selection._engines.linear import solve_on
from sparse_pe.selection._engines.pivoting import STRIDE, TIE, Homotopy, Point
from sparse_pe.selection._engines.stopping import ResidualRule, Rules
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem, scaled_matrix
from sparse_pe.selection._results import TOLERANCE

# The least relative ridge that lifts every least-squares pivot clear of its round-off. It moves
# correlations by at most half its square root, which is within the tolerance. Without
# symmetry a ridge may also cancel a pivot, so one on each side of it is tried next.
_RESCUE_RIDGES = (5e-14, 1e-14, 5e-13)


@dataclass
class Trace:
    """The breakpoints. Beside a selector's stop reasons there are "singular" and "fold"."""

    points: list[Point]
    stop_reason: str = "max_iter"
    n_iter: int = 0
    worst_violation: float = 0.0
    #: for each point, the state that set out towards it, and the steps taken by then
    origins: list[tuple[Point, int]] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.stop_reason in ("singular", "fold")

    def record(self, point: Point, origin: tuple[Point, int]) -> None:
        """Add a breakpoint. One at the same level as the last replaces it."""
        if self.points and point.level == self.points[-1].level:
            self.points[-1] = point
        else:
            self.points.append(point)
            self.origins.append(origin)


def first_point(problem: LinearProblem, penalty: Penalty, ridge: float = 0.0) -> Point:
    """Return the top of the path, where only unpenalised atoms have weight."""
    atoms: IntArray = penalty.unpenalized
    if not len(atoms):
        return Point(penalty.largest_l1(problem.b), atoms, np.empty(0), np.empty(0))
    if penalty.positive:
        inner = follow_path(problem.restrict(atoms), Penalty(positive=True), Rules())
        if inner.stop_reason != "l1":
            raise SolverError(
                "No non-negative weights were found for the atoms whose penalty_weights are "
                "zero. Penalise them, or add a ridge."
            )
        last = inner.points[-1]
        point = last._replace(atoms=atoms[last.atoms])
    elif ridge:
        part = problem.restrict(atoms)
        scaled = scaled_matrix(part) + ridge * np.eye(len(atoms))
        values = np.linalg.solve(scaled, part.b / part.scales) / part.scales
        point = Point(0.0, atoms, values, np.zeros(len(atoms)))
    else:
        atoms = independent_atoms(problem, atoms)
        point = Point(0.0, atoms, solve_on(problem, atoms)[0][atoms], np.zeros(len(atoms)))
    correlation = problem.form.correlation(point.coef(problem.n_atoms))
    return point._replace(level=penalty.largest_l1(correlation))


def follow_path(
    problem: LinearProblem, penalty: Penalty, rules: Rules, *, drops: bool = True
) -> Trace:
    """Lower the penalty from the top of the path, until a rule applies or the path fails."""
    start = first_point(problem, penalty)
    trace = descend(Homotopy(problem, penalty, start, drops=drops), rules)
    if trace.stop_reason != "singular":
        return trace
    # Atoms about 1e-6 apart are too close for their pivots to be trusted, and too far apart
    # for one to stand in for the other.
    for ridge in _RESCUE_RIDGES[: 1 if problem.form.is_gram else None]:
        start = first_point(problem, penalty, ridge)
        rescued = descend(Homotopy(problem, penalty, start, drops=drops, ridge=ridge), rules)
        if not rescued.failed:
            return rescued
    return trace


def descend(state: Homotopy, rules: Rules) -> Trace:
    """Pivot as the penalty falls, and record each breakpoint."""
    problem, trace, l1 = state.problem, Trace([]), rules.l1
    residual = ResidualRule(problem, rules.residual_tol)
    origin = state.point, 0
    trace.record(state.point._replace(level=max(state.level, l1)), origin)
    limit = rules.step_limit(problem.n_atoms)
    blocked = None  # where an atom that could not be added met its bound
    while state.level > l1:
        if trace.n_iter >= limit:
            return trace
        atom, step = state.next_event()
        if l1 < (stage := STRIDE * state.level) and abs(state.level - step) < stage:
            state.advance(state.level - stage, stage)
            state.aim()
            continue
        position = state.position(atom)
        last = step >= state.level - l1
        candidate = None
        if not last and position is None and (candidate := state.admit(atom)) is None:
            blocked = blocked or state.ahead(step)
            continue
        trace.n_iter += 1
        before, full = trace.points[-1].level, rules.is_full(len(state.active))
        if last:
            state.advance(state.level - l1, l1)
        else:
            state.advance(step, state.level - step, leaving=position)
        if not (violation := state.violation()) <= TOLERANCE:
            if blocked:
                trace.record(blocked, origin)
            trace.stop_reason = "fold" if state.indefinite else "singular"
            return trace
        trace.worst_violation, blocked = max(trace.worst_violation, violation), None
        moved = before - state.level > TIE * before
        if moved or last:
            trace.record(state.point, origin)
        if last:
            break
        if full and (moved or candidate is not None):
            trace.stop_reason = "n_nonzero_coefs"
            return trace
        if moved and residual.settled(state.active.atoms, state.values):
            trace.stop_reason = "residual_change"
            return trace
        state.pivot(position, candidate)
        origin = state.point, trace.n_iter
    trace.stop_reason = "l1"
    return trace
