"""Matching pursuit and its orthogonal forms (Johns and Mahadevan's Algorithms 2 to 4)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import SolverError
from sparse_pe.selection._engines.active import ActiveSet, Candidate, ColumnCache
from sparse_pe.selection._engines.lookahead import Lookahead
from sparse_pe.selection._engines.stopping import ResidualRule
from sparse_pe.selection._problem import LinearProblem

_NEGLIGIBLE = 1e-12  # correlations this small, relative to the first, are round-off
_TIE = 1e-12
# Outside least squares a small pivot can blow the weights up. Below this relative size, an
# atom is passed over if it would multiply the first residual by more than this growth.
_SUSPECT_PIVOT, _MAX_GROWTH = 0.1, 10.0


@dataclass(frozen=True)
class Pursuit:
    """Where a greedy run ended."""

    atoms: IntArray
    values: FloatArray
    stop_reason: str
    n_iter: int
    earlier: list[tuple[IntArray, FloatArray]]  #: the fits at which each smaller budget stops


def _best(scores: FloatArray) -> int | None:
    """Return the highest score's atom, the lowest on a tie, so that round-off never decides."""
    highest = float(scores[scores.argmax()])
    return int((scores >= highest * (1 - _TIE)).argmax()) if highest > -np.inf else None


def _floor(problem: LinearProblem) -> FloatArray:
    """Return the correlation of each atom that is only round-off."""
    return _NEGLIGIBLE * np.abs(problem.b / problem.scales).max() * problem.scales


def _divisors(problem: LinearProblem, normalize: bool) -> FloatArray | float:
    if not normalize:
        return 1.0
    return np.where(problem.column_norms > 0, problem.column_norms, problem.scales)


def _within_budget(groups: IntArray, atoms: IntArray, budget: int) -> NDArray[np.bool_]:
    """Mark the atoms whose group has room. What does not divide evenly goes to the first."""
    counts = np.bincount(groups[atoms], minlength=groups.max() + 1)
    share, spare = divmod(budget, len(counts))
    return (counts < share + (np.sum(counts > share) < spare))[groups]


def orthogonal_pursuit(
    problem: LinearProblem,
    *,
    order_recursive: bool,
    n_nonzero_coefs: int | None,
    normalize: bool,
    groups: IntArray | None,
    residual_tol: float | None,
    min_pivot: float,
) -> Pursuit:
    """Add one atom at a time, and keep the correlation zero on the active ones."""
    active = ActiveSet(problem, room=min(n_nonzero_coefs or 0, problem.form.max_rank))
    residual = ResidualRule(problem, residual_tol)
    values, correlation = np.empty(0), problem.b
    divisors, pivots = _divisors(problem, normalize), problem.diagonal()
    available, floor = np.ones(problem.n_atoms, dtype=bool), _floor(problem)
    guarded, earlier = not problem.form.is_gram, list[tuple[IntArray, FloatArray]]()
    looks_ahead = not order_recursive and Lookahead.pays(problem)
    lookahead = Lookahead(problem, active) if looks_ahead else None

    def blows_up(candidate: Candidate) -> bool:
        if not guarded or candidate.relative_pivot > _SUSPECT_PIVOT:
            return False
        weight = correlation[candidate.atom] / candidate.pivot
        trial = np.append(values - weight * candidate.overlap, weight)
        norm = problem.form.residual_norm(np.append(active.atoms, candidate.atom), trial)
        return norm > _MAX_GROWTH * residual.first

    while len(active) != n_nonzero_coefs:
        if order_recursive:  # c**2 / pivot is the fall in the squared residual
            divisors = np.sqrt(np.maximum(pivots, min_pivot * problem.scales**2 + 1e-300))
        sizes = np.abs(correlation)
        wanted = allowed = sizes > floor
        if groups is not None and n_nonzero_coefs is not None:
            allowed = wanted & _within_budget(groups, active.atoms, n_nonzero_coefs)
        scores = sizes / divisors
        scores[~(allowed & available)] = -np.inf
        while (atom := _best(scores)) is not None:
            if lookahead and active.cache.peek(atom) is None:
                n_left = (n_nonzero_coefs or problem.n_atoms) - len(active)
                lookahead.fetch(atom, correlation, scores, n_left)
            candidate = active.examine(atom, scores)
            if abs(candidate.relative_pivot) <= max(min_pivot, candidate.noise):
                available[candidate.atom] = guarded  # in least squares a pivot never grows back
            elif not blows_up(candidate):
                break
            scores[candidate.atom] = -np.inf
        else:
            reason = (
                "small_pivot" if allowed.any() else "n_nonzero_coefs" if wanted.any() else "solved"
            )
            return Pursuit(active.atoms, values, reason, len(active), earlier)
        if order_recursive:
            pivots -= (candidate.column - active.apply(candidate.overlap)) ** 2 / candidate.pivot
        earlier.append((active.atoms, values))
        active.add(candidate)
        floor[candidate.atom] = np.inf
        values = active.solve(problem.b[active.atoms])
        correlation = problem.b - active.apply(values)
        if residual.settled(active.atoms, values):
            return Pursuit(active.atoms, values, "residual_change", len(active), earlier)
    return Pursuit(active.atoms, values, "n_nonzero_coefs", len(active), earlier)


def matching_pursuit(
    problem: LinearProblem,
    *,
    n_nonzero_coefs: int | None,
    normalize: bool,
    residual_tol: float | None,
    min_pivot: float,
    max_iter: int,
) -> Pursuit:
    """Zero one atom's correlation at a time. An atom may be chosen again."""
    cache, residual = ColumnCache(problem), ResidualRule(problem, residual_tol)
    coef, correlation = np.zeros(problem.n_atoms), problem.b.copy()
    divisors, diagonal = _divisors(problem, normalize), problem.diagonal()
    usable, floor = diagonal > min_pivot * problem.scales**2, _floor(problem)
    ceiling = 1e6 * np.abs(problem.b / problem.scales).max()
    reason, n_iter, earlier = "max_iter", 0, []
    while n_iter < max_iter:
        wanted = np.abs(correlation) > floor
        scores = np.where(wanted & usable, np.abs(correlation) / divisors, -np.inf)
        if (atom := _best(scores)) is None:
            reason = "small_pivot" if wanted.any() else "solved"
            break
        if coef[atom] == 0 and np.count_nonzero(coef) == n_nonzero_coefs:
            reason = "n_nonzero_coefs"
            break
        if coef[atom] == 0:
            earlier.append((np.flatnonzero(coef), coef[coef != 0]))
        step = correlation[atom] / diagonal[atom]
        coef[atom] += step
        correlation -= step * cache.get(atom, scores)
        n_iter += 1
        if np.abs(correlation / problem.scales).max() > ceiling:
            raise SolverError(
                "Matching pursuit diverges on this problem, which is not least squares. Use OMP."
            )
        atoms = np.flatnonzero(coef)
        if residual.settled(atoms, coef[atoms]):
            reason = "residual_change"
            break
    atoms = np.flatnonzero(coef)
    return Pursuit(atoms, coef[atoms], reason, n_iter, earlier)
