"""A constraint on the total, met by a search for its multiplier."""

from collections.abc import Callable

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from posfn._solvers.problem import SoSProblem, SoSSolution

_MAX_ROUNDS = 60


def solve_with_total(
    solve: Callable[..., SoSSolution],
    name: str,
    problem: SoSProblem,
    *,
    tol: float,
    max_iter: int | None,
) -> SoSSolution:
    """Solve a problem that has the constraint <T, Q> = t.

    A multiplier m turns it into the linear term mT, and <T, Q> falls as m rises. Each round
    bounds the optimum: from below by its dual, from above by its Q rescaled to meet t.
    """
    problem, constant = problem.without_constant()
    assert problem.total is not None
    total = problem.total[1]
    if total == 0:
        zero = problem.zero_factors()
        exact = Certificate(problem.objective(zero), 0.0, True, name, 0, kind="duality_gap")
        return SoSSolution(zero, exact, problem.alpha).plus(constant)
    multiplier, low, high, previous = 0.0, -np.inf, np.inf, None
    upper, lower, n_iter = np.inf, -np.inf, 0
    for _ in range(_MAX_ROUNDS):
        relaxed = problem.relaxed(multiplier)
        solution = solve(relaxed, tol=tol / 10, max_iter=max_iter)
        assert solution.dual is not None
        n_iter += solution.certificate.n_iter
        lower = max(lower, relaxed.lower_bound(solution.dual) - multiplier * total)
        excess = problem.total_of(solution.factors) - total
        scaled = [V * np.sqrt(problem.total_correction(solution.factors)) for V in solution.factors]
        objective = problem.objective(scaled) if excess > -total else np.inf
        if objective <= upper:
            upper, factors = objective, scaled
        gap = problem.relative_gap(upper, lower, problem.values(factors))
        if gap <= tol or (max_iter is not None and n_iter >= max_iter):
            break
        # A secant step, or bisection where that would leave the bracket.
        low, high = (multiplier, high) if excess > 0 else (low, multiplier)
        if previous is None:
            slope = _first_slope(problem, solution.factors)
        else:
            drop = previous[1] - excess
            secant = (multiplier - previous[0]) / drop if drop else 0.0
            slope = min(secant, 30 * slope) if secant > 0 else 4 * slope
        previous = multiplier, excess
        multiplier += slope * excess
        if not low < multiplier < high:
            multiplier = (low + high) / 2
        if not np.isfinite(multiplier):
            break
    certificate = Certificate(upper, gap, gap <= tol, name, n_iter, kind="duality_gap")
    return SoSSolution(factors, certificate, problem.alpha).plus(constant)


def _first_slope(problem: SoSProblem, factors: list[FloatArray]) -> float:
    """Return the multiplier that would lower the total by one, if Q only changed its size."""
    loss, reached = problem.loss, problem.total_of(factors)
    low, middle, high = (problem.objective([V * t**0.5 for V in factors]) for t in (0.9, 1, 1.1))
    if reached > 0 and (curvature := (low - 2 * middle + high) / 0.1**2) > 0:
        return curvature / reached**2
    return 2 * loss.size() / loss.unit() ** 2 / float(loss.weights.sum())
