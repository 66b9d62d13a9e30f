"""Descent on V, with Q = VV', for the full cone. It is quick where Q has a low rank.

The problem in V is not convex, but the one in Q is. So the loss's slope gives a dual point and
the true duality gap, and where that is open the dual matrix shows which columns V lacks.
"""

import numpy as np

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._solvers.cones import Cone
from posfn._solvers.descent import Objective, Preconditioner, Stacked, descend
from posfn._solvers.envelope import Envelope
from posfn._solvers.penalty import stiffened
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.progress import Bounds, Stall
from posfn._solvers.solver import Solver
from posfn._solvers.spectrum import dual_spectra
from posfn._solvers.total import solve_with_total

_MAX_ITER, _RESCUE_STEPS = 5_000, 200
_ROUND_STEPS = (6, 40)  # between two certificates, at least and at most
_PATIENCE = 30  # rounds that fail to narrow the gap before giving up
_STALLED_STEPS, _USUAL_STALL = 4, 6  # steps for each round that failed, once more than a few have
_FEW_COLUMNS = 3  # that a round may add to a block; more if it has more already
_NEGLIGIBLE = 1e-13  # of the largest eigenvalue of any Q
_FIRST_WIDTH, _NARROWING = 0.5, 3.0  # of the rounding of a kink, beside the mean residual
_ROUGH_TOLERANCE, _ROUGH_STEPS = 1e-2, 40  # in tuning
_EASY_PENALTY, _EASING = 1e-3, 10.0  # beside the loss at zero; between stages
_STAGE_PROMISE = 1e-3  # a stage ends on a step that promises less than this share of its penalty


class Factored(Solver):
    name = "factored"

    def __init__(self, rescue: Solver | None = None) -> None:
        self._rescue = rescue  # for where descent stalls, as it may under wild weights

    def is_quick(self, problem: SoSProblem) -> bool:
        return problem.trace > 0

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
            solution = solve_factored(problem, tol=tol, max_iter=max_iter, start=start)
        else:
            solution = solve_with_total(
                solve_factored, self.name, problem, tol=tol, max_iter=max_iter
            )
        if solution.certificate.converged or self._rescue is None or max_iter is not None:
            return solution
        second = self._rescue.solve(problem, cone, tol=tol, max_iter=_RESCUE_STEPS)
        return min(solution, second, key=lambda each: each.certificate.gap)

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone, start: SoSSolution | None
    ) -> SoSSolution:
        return solve_factored(problem, tol=_ROUGH_TOLERANCE, max_iter=_ROUGH_STEPS, start=start)


def solve_factored(
    problem: SoSProblem,
    *,
    tol: float,
    max_iter: int | None = None,
    start: SoSSolution | None = None,
) -> SoSSolution:
    """Solve `problem` to a relative duality gap of `tol`, from `start` if there is one."""
    problem, constant = problem.without_constant()
    with tuned_threads(problem.features.size):
        return _solve(problem, tol, max_iter or _MAX_ITER, start).plus(constant)


def _solve(
    problem: SoSProblem, tol: float, max_iter: int, start: SoSSolution | None
) -> SoSSolution:
    """Alternate certificates with rounds of descent.

    A light penalty leaves a narrow curved valley, so it falls in stages from an easy weight.
    """
    loss, unit = problem.loss, problem.loss.unit()
    best = Bounds(problem, loss.dual_start(), problem.lower_bound(loss.dual_start()))
    factors, stiffening = _first_stage(problem, start)
    envelope, promise, stall, n_iter = Envelope(loss), np.inf, Stall(), 0
    while True:
        z = problem.values(factors)
        if loss.dual_box() is not None and not envelope.width:
            spread = np.average(np.abs(loss.targets - z), weights=loss.weights)
            envelope = Envelope(loss, _FIRST_WIDTH * max(spread, 1e-6 * unit))
        u = envelope(z)[1]
        matrices = problem.dual_matrices(u)
        spectra = dual_spectra(matrices)[0]
        own_gap = best.offer_primal(factors, z) - best.offer_dual(u, spectra)
        stall.observe(own_gap)
        if best.gap() <= tol or n_iter >= max_iter or stall.count >= _PATIENCE:
            break
        stage, enough = problem, 1e-6 * (best.upper - best.lower)
        if stiffening > 1:
            penalty = sum(
                problem.trace * np.sum(V**2) + problem.alpha * np.sum((V.T @ V) ** 2)
                for V in factors
            )
            enough = _STAGE_PROMISE * stiffening * penalty
            if promise < enough:
                stiffening, stall.record = max(stiffening / _EASING, 1.0), np.inf
            stage = stiffened(problem, stiffening)
            shift = stage.trace - problem.trace
            matrices = matrices - shift * np.eye(matrices.shape[1])
            own_gap = stage.objective(factors, z) - stage.lower_bound(u, spectra - shift)
        # With kinks the gap has two parts: what rounding them costs, and what descent has left.
        if envelope.width and own_gap < 2 * (loss.value(z) + loss.conjugate(u) + u @ z):
            envelope = envelope.recentred(u, envelope.width / _NARROWING)
        else:
            factors = _regrown(stage, envelope, factors, matrices, z)
        # Short rounds forget the curvature that a crawl along a valley needs.
        crawl = _STALLED_STEPS * stall.count * (stall.count > _USUAL_STALL)
        steps = max(_ROUND_STEPS[0], crawl), max_iter - n_iter
        factors, taken, promise = _round(stage, envelope, factors, matrices, u, steps, enough)
        n_iter += taken
    return best.solution("factored", tol, n_iter, max(stiffening, 1.0) * problem.alpha)


def _first_stage(problem: SoSProblem, start: SoSSolution | None) -> tuple[list[FloatArray], float]:
    """Return the factors to start from, and the multiple of the penalty that is easy from there."""
    if start is not None and np.isfinite(problem.objective(start.factors)):
        return start.factors, start.alpha / problem.alpha / _EASING
    loss, unit = problem.loss, problem.loss.unit()
    weight = (problem.trace + problem.alpha * unit) * unit
    return _flat_start(problem), _EASY_PENALTY * loss.size() * loss.weights.sum() / weight


def _round(
    problem: SoSProblem,
    envelope: Envelope,
    factors: list[FloatArray],
    matrices: FloatArray,
    u: FloatArray,
    steps: tuple[int, int],
    enough: float,
) -> tuple[list[FloatArray], int, float]:
    """Descend for about as long as a new preconditioner would take, within `steps`."""
    stacked = Stacked.stack(factors)
    if not len(stacked.rows):
        return factors, 1, 0.0
    excesses = (S - 2 * problem.alpha * V @ V.T for V, S in zip(factors, matrices, strict=True))
    slacks = np.stack([_absolute(excess) for excess in excesses])
    precondition = Preconditioner(problem, stacked, envelope.curvature(u), slacks)
    n_steps = min(max(int(min(precondition.cost, _ROUND_STEPS[1])), steps[0]), steps[1])
    smooth = Objective(problem, envelope, stacked.blocks)
    rows, taken, promise = descend(smooth, stacked.rows, precondition, n_steps, enough)
    return _trimmed(Stacked(rows, stacked.blocks).split(problem.n_blocks)), taken, promise


def _flat_start(problem: SoSProblem) -> list[FloatArray]:
    """Return factors of a function that is about constant, and nowhere zero."""
    features = problem.features[:: max(len(problem.features) // 2_000, 1)]
    level = np.sqrt(problem.loss.unit() / problem.n_blocks)
    gram = features.T @ features
    size = np.trace(gram) or 1.0
    flat = np.linalg.solve(gram + 1e-4 * size * np.eye(len(gram)), features.sum(axis=0))
    # A logarithm's wall at a zero of one column would trap it. With two there is a way round.
    spare = np.random.default_rng(0).normal(size=len(gram)) * 0.1 * np.sqrt(len(features) / size)
    return [level * np.column_stack([flat, spare])] * problem.n_blocks


def _absolute(matrix: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.abs(values)) @ vectors.T


def _trimmed(factors: list[FloatArray]) -> list[FloatArray]:
    """Make each block's columns orthogonal, and drop those that have died away."""
    parts = [np.linalg.svd(V, full_matrices=False)[:2] for V in factors]
    floor = _NEGLIGIBLE * max(sizes.max(initial=0.0) for _, sizes in parts) ** 2
    return [(U * sizes)[:, sizes**2 > floor] for U, sizes in parts]


def _regrown(
    problem: SoSProblem,
    envelope: Envelope,
    factors: list[FloatArray],
    matrices: FloatArray,
    z: FloatArray,
) -> list[FloatArray]:
    """Add the directions outside each V along which the objective falls, at a helpful size."""
    value, u = envelope(z)
    fresh, gain = [], 0.0
    for V, S in zip(factors, matrices, strict=True):
        outside = np.linalg.qr(V, mode="complete")[0][:, V.shape[1] :]
        values, vectors = np.linalg.eigh(outside.T @ S @ outside)
        count = min(int(np.sum(values > 0)), max(_FEW_COLUMNS, V.shape[1] // 2))
        values, vectors = values[len(values) - count :], vectors[:, len(values) - count :]
        fresh.append(outside @ vectors * np.sqrt(values))
        gain += float(values @ values)
    if not gain > 0:
        return factors
    change = problem.values(fresh)
    stiffness = envelope.curvature(u) @ change**2 + 2 * problem.alpha * gain
    length, penalty_slope = gain / stiffness, u @ change - gain
    for _ in range(30):
        penalty = length * (penalty_slope + length * problem.alpha * gain)
        if envelope(z + length * change)[0] + penalty <= value + 1e-14 * abs(value):
            break
        length /= 4
    return [np.hstack([V, np.sqrt(length) * W]) for V, W in zip(factors, fresh, strict=True)]
