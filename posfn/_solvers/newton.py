"""Semismooth Newton on the dual of the sum-of-squares problem, for the full cone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.barrier import Barrier
from posfn._solvers.cones import Cone
from posfn._solvers.hessian import NewtonSystem
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.progress import Bounds
from posfn._solvers.solver import PATH_TOLERANCE, Solver
from posfn._solvers.spectrum import EPS, dual_spectra, entry_sizes
from posfn._solvers.total import solve_with_total

_MAX_ITER = 500
_ALPHA_RATIO = 30.0  # between stages of the continuation
_STAGE_DECREMENT = 0.3  # a stage ends on a full step that gains less than this, relatively
_BARRIER_RATIO = 10.0
_BARRIER_SHARE = 0.3  # of the tolerance, spent on the barrier
_CENTRED = 1.0  # with a barrier, a stage ends on a gain below this share of its gap
# A coarse solve pays from this many features, if it keeps at most this share of them.
_COARSE_ORDER, _COARSE_SHARE = 60, 0.6
_COARSE_TOLERANCE, _COARSE_STEPS = 1e-2, 40
_HEAVY_AIM = 1e-2  # of tol, since a heavy row may widen the scale a hundred times
_PENALTY_AIM = 1e-3  # of the term in the squared norm, which leaves Q within 3%
_FINEST_AIM = 1e-9
_CG_TOLERANCE = 0.1
_ROUND_OFF = 1e-13
_EIGENVALUE_ERROR = 100 * EPS
_PATIENCE = 8  # steps lost in round-off before giving up
# Tuning stops a barrier early. That is quicker, and the smoothed loss varies less with the data.
_BARRIER_TOLERANCE, _BARRIER_STEPS = 5e-2, 30


class Newton(Solver):
    name = "newton"

    def solve(
        self,
        problem: SoSProblem,
        cone: Cone,
        *,
        tol: float,
        max_iter: int | None = None,
        start: SoSSolution | None = None,
    ) -> SoSSolution:
        if problem.total is None:
            return solve_newton(problem, tol=tol, max_iter=max_iter, start=start)
        return solve_with_total(solve_newton, self.name, problem, tol=tol, max_iter=max_iter)

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone, start: SoSSolution | None
    ) -> SoSSolution:
        if problem.loss.dual_box() is None:
            return super().solve_roughly(problem, cone, start)
        return solve_newton(problem, tol=_BARRIER_TOLERANCE, max_iter=_BARRIER_STEPS, start=start)


@dataclass(frozen=True)
class _Point:
    """A dual point u, its matrices S_b and their eigendecompositions."""

    u: FloatArray
    matrices: FloatArray

    @cached_property
    def spectrum(self) -> tuple[FloatArray, FloatArray]:
        return dual_spectra(self.matrices)

    def factors(self, alpha: float) -> list[FloatArray]:
        return [
            vectors[:, values > 0] * np.sqrt(values[values > 0] / (2 * alpha))
            for values, vectors in zip(*self.spectrum, strict=True)
        ]


@dataclass(frozen=True)
class _Step:
    point: _Point
    expected: FloatArray  #: the Q that the step aimed for
    decrease: float  #: the Newton decrement, squared
    length: float


def solve_newton(
    problem: SoSProblem,
    *,
    tol: float,
    max_iter: int | None = None,
    start: SoSSolution | None = None,
) -> SoSSolution:
    """Solve `problem` to a relative duality gap of `tol`, from `start` if there is one.

    A smooth kernel's features fall off quickly in size. Most steps are then taken on the
    large ones alone, at a fraction of the cost, and the last few on them all.
    """
    limit, n_coarse = max_iter or _MAX_ITER, 0
    problem, constant = problem.without_constant()
    start = None if start is None else start.plus(-constant)
    with tuned_threads(problem.features.size):
        if start is None and (kept := _dominant_features(problem)) is not None:
            linear = None if problem.linear is None else problem.linear[:, kept][:, :, kept]
            coarse = replace(problem, features=problem.features.take(kept, axis=1), linear=linear)
            start = _solve(
                coarse, max(tol, _COARSE_TOLERANCE), min(limit // 2, _COARSE_STEPS), None
            )
            del coarse
            embedding = np.eye(problem.features.shape[1])[:, kept]
            start = replace(start, factors=[embedding @ V for V in start.factors])
            n_coarse = start.certificate.n_iter
            start = start if start.certificate.converged else None
        solution = _solve(problem, tol, limit - n_coarse, start)
    certificate = replace(solution.certificate, n_iter=solution.certificate.n_iter + n_coarse)
    return replace(solution, certificate=certificate).plus(constant)


def _dominant_features(problem: SoSProblem) -> IntArray | None:
    """Return the large features, if enough of the rest are negligible at this alpha."""
    if problem.features.shape[1] < _COARSE_ORDER or problem.loss.dual_box() is not None:
        return None
    sizes = squared_norms(problem.features.T)
    order = np.argsort(-sizes)
    tails = np.cumsum(sizes[order][::-1])[::-1]
    count = int(np.sum(tails > problem.alpha / problem.natural_alpha() * tails[0]))
    return order[:count] if 0 < count <= _COARSE_SHARE * len(order) else None


def _solve(
    problem: SoSProblem, tol: float, max_iter: int, start: SoSSolution | None
) -> SoSSolution:
    """Follow the path to `problem`.

    Alpha falls in stages from a value where the problem is easy, or from that of `start`,
    the solution of a nearby problem. A barrier, if the loss needs one, then falls too.
    """
    loss = problem.loss
    if start is None or start.dual is None:
        best, alpha, expected = Bounds(problem, loss.dual_start()), problem.natural_alpha(), None
        smoothing = loss.objective_size(best.upper)
    else:
        best, alpha = Bounds(problem, start.dual), start.alpha / _ALPHA_RATIO
        expected = _products(start.factors)
        smoothing = _BARRIER_SHARE * tol * loss.objective_size(start.certificate.objective)
    barrier = None if loss.dual_box() is None else Barrier(loss, best.u, smoothing)
    stage = replace(problem, alpha=max(alpha, problem.alpha))
    point = _Point(best.u, problem.dual_matrices(best.u))
    n_iter, n_stalled, stage_done, gap = 0, 0, False, np.inf
    while True:
        factors = point.factors(stage.alpha)
        values = problem.values(factors)
        best.offer_primal(*problem.pinned(factors, values))
        best.offer_dual(point.u, point.spectrum[0])
        gap, previous = best.gap(), gap
        if gap < previous / 2:
            n_stalled = 0
        aim = _aim(problem, tol, best.upper, best.factors)
        if gap <= aim or n_iter >= max_iter or n_stalled >= _PATIENCE:
            break
        scale = loss.objective_size(stage.lower_bound(point.u, point.spectrum[0]))
        if stage_done:
            last_stage = stage.alpha == problem.alpha
            if barrier is not None:
                wanted = aim * loss.gap_scale(best.upper, best.values)
                goal = wanted if last_stage else loss.objective_size(best.upper)
                barrier.lower_gap(max(barrier.gap / _BARRIER_RATIO, _BARRIER_SHARE * goal))
            ratio = _ALPHA_RATIO if barrier is None else _BARRIER_RATIO
            lowered = max(stage.alpha / ratio, problem.alpha)
            values = values * (stage.alpha / lowered)
            stage = replace(problem, alpha=lowered)
        step = _step(stage, point, values, expected, barrier)
        point, expected, n_iter = step.point, step.expected, n_iter + 1
        if barrier is None:
            stage_done = step.length == 1 and step.decrease < _STAGE_DECREMENT * scale
        else:
            stage_done = step.length >= 0.5 and step.decrease < _CENTRED * barrier.gap
        if step.length == 0 or step.decrease < _ROUND_OFF * scale:
            n_stalled += stage.alpha == problem.alpha or step.length == 0
            stage_done = True
    return best.solution("newton", tol, n_iter, problem.alpha)


def _aim(problem: SoSProblem, tol: float, objective: float, factors: list[FloatArray]) -> float:
    """Return the gap to aim for, where `tol` would leave the fit itself loose. `tol` still passes.

    A heavy row widens the gap's scale. And between two tied targets a loss with straight parts
    is flat, so that only the penalty places the fit.
    """
    if not _FINEST_AIM < tol < PATH_TOLERANCE:
        return tol
    aim = tol if problem.loss.pinned_row is None else _HEAVY_AIM * tol
    if problem.loss.dual_box() is not None:
        aim = min(aim, _PENALTY_AIM * problem.penalties(factors)[1] / problem.gap_scale(objective))
    return max(aim, _FINEST_AIM)


def _products(factors: list[FloatArray]) -> FloatArray:
    return np.stack([V @ V.T for V in factors])


def _step(
    problem: SoSProblem,
    point: _Point,
    values: FloatArray,
    expected: FloatArray | None,
    barrier: Barrier | None,
) -> _Step:
    """Take one damped Newton step."""
    eigenvalues, eigenvectors = point.spectrum
    if expected is not None:
        # A step overshoots the small positive eigenvalues at second order. Linearising at
        # the Q that it aimed for, as primal-dual methods do, saves a third of the steps.
        aimed = 2 * problem.alpha * np.einsum("bij,bij->bj", eigenvectors, expected @ eigenvectors)
        capped = np.minimum(np.maximum(aimed, eigenvalues / 100), eigenvalues)
        eigenvalues = np.where(eigenvalues > 0, capped, eigenvalues)
    gradient, curvature = problem.loss.conjugate_derivatives(point.u)
    gradient = gradient + values
    if barrier is not None:
        push, stiffness = barrier.derivatives(point.u)
        gradient, curvature = gradient + push, curvature + stiffness
    system = NewtonSystem(problem, eigenvalues, eigenvectors, curvature)
    direction = system.solve(-gradient, _CG_TOLERANCE)
    decrease = float(-gradient @ direction)
    trial, length = _line_search(problem, barrier, point, direction, decrease)
    if barrier is not None:
        barrier.follow(point.u, direction)
    change = system.primal_change(trial.matrices - point.matrices)
    return _Step(trial, _products(point.factors(problem.alpha)) + change, decrease, length)


def _line_search(
    problem: SoSProblem,
    barrier: Barrier | None,
    point: _Point,
    direction: FloatArray,
    decrease: float,
) -> tuple[_Point, float]:
    """Backtrack by quadratic interpolation, along the direction projected into the domain."""

    def merit(at: _Point) -> float:
        value = -problem.lower_bound(at.u, at.spectrum[0])
        return value if barrier is None else value + barrier.value(at.u)

    before, length = merit(point), 1.0
    # At a small alpha the last steps gain less than round-off in the dual, yet much in Q.
    parts = zip(point.matrices, point.factors(problem.alpha), strict=True)
    noise = _ROUND_OFF * problem.loss.objective_size(before)
    noise += _EIGENVALUE_ERROR * sum(entry_sizes(S, V).sum() for S, V in parts)
    for _ in range(30):
        u = point.u + (barrier or problem.loss).confine(point.u, length * direction)
        trial = _Point(u, problem.dual_matrices(u))
        rise = merit(trial) - before
        if rise <= noise - 1e-4 * length * decrease:
            return trial, length
        # A deep cut can stop short of the same kink at every step, so only a wild miss gets one.
        deepest = 0.1 if rise > 100 * length * decrease else 0.5
        length *= float(np.clip(length * decrease / (2 * (rise + length * decrease)), deepest, 0.5))
    return point, 0.0


def leverages(problem: SoSProblem, solution: SoSSolution) -> FloatArray:
    """Return how far each row's fitted value follows its own target, from 0 to below 1.

    Under squared loss, a residual over one minus its leverage is the leave-one-out residual
    to first order. With no active cone constraint that is kernel ridge's exact formula.
    """
    u = solution.dual
    assert u is not None
    with tuned_threads(problem.features.size):
        _, curvature = problem.loss.conjugate_derivatives(u)
        system = NewtonSystem(problem, *dual_spectra(problem.dual_matrices(u)), curvature)
        return np.clip(system.leverages(), 0, 1 - 1e-12)


def leave_one_out_values(problem: SoSProblem, solution: SoSSolution) -> FloatArray:
    """Approximate each row's value under squared loss, had the row been left out."""
    assert solution.dual is not None
    residuals = solution.dual / (2 * problem.loss.weights)
    return problem.loss.targets - residuals / (1 - leverages(problem, solution))
