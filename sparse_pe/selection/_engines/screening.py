"""Trace a path on a working set, and check each stretch of it against all the atoms.

A *stretch* is the part of the path between two audits. What the audit finds valid is kept, and
the next stretch starts from there, its *origin*, with a larger working set.

All the atoms are used at each step with an explicit A, with `residual_tol`, on a path that folds,
or among nearly dependent atoms.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from posfn._base import limits
from posfn._base.threads import tuned_threads
from sparse_pe.selection._engines.audit import Audit, audit
from sparse_pe.selection._engines.homotopy import Trace, descend, first_point, follow_path
from sparse_pe.selection._engines.pivoting import Gauge, Homotopy, Point
from sparse_pe.selection._engines.scouting import MOST_ATOMS, Scout
from sparse_pe.selection._engines.stopping import Rules
from sparse_pe.selection._engines.working_set import WorkingSet
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._problem import LinearProblem

# Tuned on the designs of examples/benchmarks/selection_speed.py.
_STRETCH = 200  # atoms that enter between audits
_SPARE = 5  # atoms scouted beyond those
_WHOLE = 1.6  # times the atoms that will be active: a dictionary this small is taken whole
_MOST_IDLE = 600  # atoms beyond twice those active, before the set is built afresh
_SLACK = 1e-10  # in each atom's units: far above round-off, and far below the tolerance
_MOST_SETBACKS = 8  # audits in a row that keep nothing, as on a huge tie


def trace_path(problem: LinearProblem, penalty: Penalty, rules: Rules, *, drops: bool) -> Trace:
    """Return what `follow_path` would, without touching every atom in every step."""
    trace = None
    if isinstance(problem.form, Factors) and rules.residual_tol is None:
        entries = len(problem.form.targets) * _STRETCH  # the residuals that an audit holds
        if entries <= limits.ACTIVE_COLUMN_ENTRIES:
            trace = _Screen(problem, penalty, rules, drops).trace()
    return trace or follow_path(problem, penalty, rules, drops=drops)


class _Screen:
    """The loop of tracing a stretch, auditing it, and enlarging the working set."""

    def __init__(self, problem: LinearProblem, penalty: Penalty, rules: Rules, drops: bool) -> None:
        self.problem, self.penalty, self.rules, self.drops = problem, penalty, rules, drops
        self.working, self.gauge = WorkingSet(problem), Gauge.of(problem, penalty)
        self.slack = _SLACK * self.gauge.units
        self.scout = Scout(problem, penalty, self.working, self.slack, l1=rules.l1, drops=drops)

    def trace(self) -> Trace | None:
        """Return the path, or None if it is better traced on all the atoms."""
        origin = first_point(self.problem, self.penalty)
        if origin.level <= self.rules.l1:
            return Trace([origin._replace(level=self.rules.l1)], "l1")
        if self._needs_all(origin):
            self.working.include(np.arange(self.problem.n_atoms))
            trace = self._stretch(origin, self.rules.step_limit(self.problem.n_atoms))
            return None if trace is None or trace.stop_reason == "singular" else trace
        whole, setbacks = Trace([origin]), 0
        correlation = self.problem.b
        if len(origin.atoms):
            correlation = self.problem.form.correlation(origin.coef(self.problem.n_atoms))
        pressure = self.scout.pressure(correlation[None], np.array([origin.level]))
        found = Audit(1, origin.atoms, pressure)
        while setbacks < _MOST_SETBACKS and self._enlarge(origin, found, may_shrink=not setbacks):
            left = self.rules.step_limit(self.problem.n_atoms) - whole.n_iter
            complete = len(self.working) == self.problem.n_atoms
            part = self._stretch(origin, left if complete else min(left, self._n_steps(origin)))
            if part is None:
                return None
            found = found._replace(n_valid=len(part.points))
            if not complete:
                found = audit(self.problem, self.penalty, self.working, part.points, self.slack)
            whole.worst_violation = max(whole.worst_violation, part.worst_violation)
            ended = part.stop_reason != "max_iter" or part.n_iter >= left
            if ended and found.n_valid == len(part.points):
                whole.points += part.points[1:]
                whole.stop_reason, whole.n_iter = part.stop_reason, whole.n_iter + part.n_iter
                return None if part.stop_reason == "singular" else whole
            # Go on from the start of a segment, where no pivot is pending.
            kept = min(found.n_valid, len(part.points) - 1)
            origin, n_iter = part.origins[kept]
            whole.points += part.points[1:kept]
            whole.n_iter += n_iter
            setbacks = 0 if kept > 1 else setbacks + 1
        return None

    def _n_wanted(self, origin: Point) -> int:
        """Return the atoms that a stretch adds. They must repay the factorisation at its start."""
        count = max(_STRETCH, len(origin.atoms) // 2)
        budget = self.rules.n_nonzero_coefs or len(origin.atoms) + count
        return max(min(count, budget - len(origin.atoms)), 0)

    def _n_steps(self, origin: Point) -> int:
        """Return the most steps in a stretch. The last has room for drops, to save an audit."""
        count = self._n_wanted(origin)
        if self.scout.lost:
            return max(count, _STRETCH) // 2
        return 2 * count + _STRETCH // 4 if self.rules.is_full(len(origin.atoms) + count) else count

    def _needs_all(self, origin: Point) -> bool:
        active = min(len(origin.atoms) + self._n_wanted(origin), self.problem.form.max_rank)
        return self.problem.n_atoms <= _WHOLE * (active + _SPARE)

    def _enlarge(self, origin: Point, found: Audit, *, may_shrink: bool) -> bool:
        """Take in the atoms most likely to enter soon. Return False if they might not fit."""
        count = self._n_wanted(origin) + _SPARE
        if may_shrink and len(self.working) > _MOST_IDLE + 2 * len(origin.atoms):
            self.working.clear()
        if max(len(self.working), len(origin.atoms)) + count > MOST_ATOMS:
            return False
        if self._needs_all(origin):
            self.working.include(np.arange(self.problem.n_atoms))
            return True
        certain = origin.atoms, self.penalty.unpenalized, found.intruders[:count]
        self.working.include(np.concatenate(certain))
        with suppress(np.linalg.LinAlgError):  # it is only a guess
            self.scout.explore(origin, found.pressure, count)
        return True

    def _stretch(self, origin: Point, n_steps: int) -> Trace | None:
        """Trace from `origin` on the working set. The points name the whole problem's atoms."""
        atoms = np.sort(self.working.atoms)  # so that ties go to the lowest, as on all the atoms
        try:
            state = Homotopy(
                self.working.problem(atoms),
                self.penalty.restrict(atoms),
                origin._replace(atoms=atoms.searchsorted(origin.atoms)),
                drops=self.drops,
                gauge=self.gauge.restrict(atoms),
            )
        except np.linalg.LinAlgError:  # active atoms so alike that only updates could factor them
            return None
        with tuned_threads(len(atoms) * (len(origin.atoms) + _STRETCH)):
            part = descend(state, replace(self.rules, max_iter=n_steps))
        if len(atoms) < self.problem.n_atoms:
            part.points = [point.renumbered(atoms) for point in part.points]
            part.origins = [(point.renumbered(atoms), n_iter) for point, n_iter in part.origins]
        return part
