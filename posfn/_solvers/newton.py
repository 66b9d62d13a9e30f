"""Semismooth Newton on the dual of the sum-of-squares problem, for the full cone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posfn._solvers.certificate import Certificate
from posfn._solvers.hessian import NewtonSystem
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.threads import tuned_threads
from posfn._typing import FloatArray

MAX_ITER = 500
_ALPHA_RATIO = 30.0  # between stages of the continuation
_STAGE_DECREMENT = 0.3  # a stage ends on a full step that gains less than this, relatively
_CG_TOLERANCE = 0.1
_ROUND_OFF = 1e-13
_PATIENCE = 8  # steps lost in round-off before giving up


@dataclass(frozen=True)
class _Point:
    """A dual point u, its matrices S_b and their eigendecompositions."""

    u: FloatArray
    matrices: FloatArray

    @cached_property
    def spectrum(self) -> tuple[FloatArray, FloatArray]:
        return np.linalg.eigh(self.matrices)

    def factors(self, alpha: float) -> list[FloatArray]:
        return [
            vectors[:, values > 0] * np.sqrt(values[values > 0] / (2 * alpha))
            for values, vectors in zip(*self.spectrum, strict=True)
        ]


def solve_newton(
    problem: SoSProblem,
    *,
    tol: float,
    max_iter: int | None = None,
    start: SoSSolution | None = None,
) -> SoSSolution:
    """Solve `problem` to a relative duality gap of `tol`.

    Alpha falls in stages from a value where the problem is easy, or from that of `start`,
    the solution of a nearby problem. Any Q bounds the optimum from above and any u from
    below, so the certificate pairs the best of each.
    """
    with tuned_threads(problem.features.size):
        if start is None or start.dual is None:
            u, alpha, expected = problem.loss.dual_start(), problem.natural_alpha(), None
        else:
            u, alpha, expected = start.dual, start.alpha / _ALPHA_RATIO, _products(start.factors)
        stage = replace(problem, alpha=max(alpha, problem.alpha))
        point = _Point(u, problem.dual_matrices(u))
        best_factors = [np.zeros((problem.features.shape[1], 0))] * problem.n_blocks
        upper, lower, best_u = problem.objective(best_factors), -np.inf, u
        n_iter, n_stalled, stage_done = 0, 0, False
        while True:
            factors = point.factors(stage.alpha)
            values = problem.values(factors)
            if (objective := problem.objective(factors, values)) < upper:
                upper, best_factors = objective, factors
            if (bound := problem.lower_bound(point.u, point.spectrum[0])) > lower:
                lower, best_u = bound, point.u
            gap = problem.relative_gap(upper, lower)
            if gap <= tol or n_iter >= (max_iter or MAX_ITER) or n_stalled >= _PATIENCE:
                break
            if stage_done and stage.alpha > problem.alpha:
                lowered = max(stage.alpha / _ALPHA_RATIO, problem.alpha)
                values = values * (stage.alpha / lowered)
                stage = replace(problem, alpha=lowered)
            point, expected, decrement, length = _step(stage, point, values, expected)
            stage_done = (length == 1 and decrement < _STAGE_DECREMENT) or decrement < _ROUND_OFF
            stalled = length == 0 or decrement < _ROUND_OFF
            n_stalled += stalled and (stage.alpha == problem.alpha or length == 0)
            n_iter += 1
    certificate = Certificate(upper, gap, bool(gap <= tol), "newton", n_iter)
    return SoSSolution(best_factors, certificate, problem.alpha, dual=best_u)


def _products(factors: list[FloatArray]) -> FloatArray:
    return np.stack([V @ V.T for V in factors])


def _step(
    problem: SoSProblem, point: _Point, values: FloatArray, expected: FloatArray | None
) -> tuple[_Point, FloatArray, float, float]:
    """Take one damped Newton step.

    Returns the new point, the Q that the step expects there, the relative Newton
    decrement and the step length.
    """
    eigenvalues, eigenvectors = point.spectrum
    if expected is not None:
        # A step overshoots the small positive eigenvalues at second order. Linearising at
        # the Q that it aimed for, as primal-dual methods do, saves a third of the steps.
        aimed = 2 * problem.alpha * np.einsum("bij,bij->bj", eigenvectors, expected @ eigenvectors)
        capped = np.minimum(np.maximum(aimed, eigenvalues / 100), eigenvalues)
        eigenvalues = np.where(eigenvalues > 0, capped, eigenvalues)
    gradient, curvature = problem.loss.conjugate_derivatives(point.u)
    gradient = gradient + values
    system = NewtonSystem(problem, eigenvalues, eigenvectors, curvature)
    direction = system.solve(-gradient, _CG_TOLERANCE)
    change = problem.dual_matrices(direction)
    if problem.linear is not None:
        change += problem.linear

    before = -problem.lower_bound(point.u, point.spectrum[0])
    decrease, scale = float(-gradient @ direction), problem.loss.gap_scale(before)
    length, trial = 1.0, point
    for _ in range(30):
        u = point.u + length * direction
        # Updating S is cheaper, but cancels digits when u shrinks towards an exact fit.
        shrank = np.abs(u).max() < 0.25 * np.abs(point.u).max()
        trial = _Point(u, problem.dual_matrices(u) if shrank else point.matrices + length * change)
        rise = -problem.lower_bound(trial.u, trial.spectrum[0]) - before
        if rise <= -1e-4 * length * decrease + _ROUND_OFF * scale:
            break
        length *= np.clip(length * decrease / (2 * (rise + length * decrease)), 0.1, 0.5)
    else:
        length, trial = 0.0, point
    expected = _products(point.factors(problem.alpha)) + length * system.primal_change(change)
    return trial, expected, decrease / scale, length


def leverages(problem: SoSProblem, solution: SoSSolution) -> FloatArray:
    """Return how far each row's fitted value follows its own target, from 0 to below 1.

    Under squared loss, a residual over one minus its leverage is the leave-one-out residual
    to first order. With no active cone constraint that is kernel ridge's exact formula.
    """
    u = solution.dual
    assert u is not None
    with tuned_threads(problem.features.size):
        _, curvature = problem.loss.conjugate_derivatives(u)
        system = NewtonSystem(problem, *np.linalg.eigh(problem.dual_matrices(u)), curvature)
        return np.clip(1 - curvature * system.inverse_diagonal(), 0, 1 - 1e-12)


def leave_one_out_values(problem: SoSProblem, solution: SoSSolution) -> FloatArray:
    """Approximate each row's value under squared loss, had the row been left out."""
    assert solution.dual is not None
    residuals = solution.dual / (2 * problem.loss.weights)
    return problem.loss.targets - residuals / (1 - leverages(problem, solution))
