"""A primal-dual interior-point method for the spline problem, with Mehrotra's corrector.

Every iterate meets the inequalities, so a solve that is cut short still has its shape.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from posfn._base.linalg import cholesky, weighted_gram
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._solvers.losses import LogLoss
from posfn._solvers.progress import Stall
from posfn._solvers.spline_problem import SplineProblem

_MAX_ITER, _PATIENCE = 200, 25  # the second counts steps that fail to narrow the gap
_TO_THE_EDGE = 0.99
_SOFTENING = 1e-9  # of a kink, or a heavy row that sits on one would swamp the linear system


@dataclass(frozen=True)
class Bracket:
    """The best point found, its objective, and the best bound on the optimum."""

    w: FloatArray
    upper: float
    lower: float
    n_iter: int


@dataclass(frozen=True)
class _Point:
    """An iterate, or a step. Each slack pairs with a multiplier.

    The slacks are those of the region, then those of u in its box, or the arguments of the
    logarithms. A logarithm's multiplier is its u.
    """

    w: FloatArray
    u: FloatArray
    slacks: FloatArray
    multipliers: FloatArray

    def moved(self, step: "_Point", length: float) -> "_Point":
        pairs = zip(vars(self).values(), vars(step).values(), strict=True)
        return _Point(*(own + length * change for own, change in pairs))

    def reach(self, step: "_Point") -> float:
        """Return the length at which a slack or a multiplier would reach zero."""
        rate = min(np.min(step.slacks / self.slacks), np.min(step.multipliers / self.multipliers))
        return -1 / rate if rate < 0 else np.inf


def solve_interior(problem: SplineProblem, *, tol: float, max_iter: int | None = None) -> Bracket:
    """Narrow the duality gap to `tol`. The objective leaves out the misfit's constant."""
    region, loss = problem.region, problem.misfit.loss
    n_faces, is_log = len(region.limits), isinstance(loss, LogLoss)
    best = region.repaired(np.zeros_like(region.inside))
    # An objective of zero leaves no scale for a gap, so the constant must meet it exactly.
    upper, lower = problem.objective(best), -np.inf if is_log else 0.0
    n_iter, stall = 0, Stall()
    with tuned_threads(max(problem.misfit.design.size // 4, region.root.size)):
        point = _start(problem)
        while True:
            w = region.repaired(point.w)
            if (objective := problem.objective(w)) < upper:
                upper, best = objective, w
            bound = problem.lower_bound(loss.nearest_dual(point.u), point.multipliers[:n_faces])
            lower = max(lower, bound)
            stall.observe(abs(objective - bound))
            is_over = n_iter >= (max_iter or _MAX_ITER) or stall.count >= _PATIENCE
            is_over |= bool(np.min(point.slacks * point.multipliers) < 1e-60 * abs(upper))
            if is_over or problem.relative_gap(upper, lower) <= tol:
                return Bracket(best, upper, lower, n_iter)
            point, n_iter = _advance(problem, point), n_iter + 1


def _start(problem: SplineProblem) -> _Point:
    region, loss = problem.region, problem.misfit.loss
    z, slacks = problem.misfit.values(region.points(region.inside)), region.slacks(region.inside)
    if isinstance(loss, LogLoss):
        room = z - loss.targets
        size = loss.weights.sum() + np.sum(problem.misfit.linear * region.points(region.inside))
        level, u = size / len(slacks), (loss.weights + size / len(room)) / room
        return _Point(region.inside, u, np.r_[slacks, room], np.r_[level / slacks, u])
    u, level = np.zeros_like(z), max(problem.objective(region.inside), 1e-300)
    if (box := loss.dual_box()) is not None:
        u = (box[0] + box[1]) / 2
        slacks = np.r_[slacks, u - box[0], box[1] - u]
    return _Point(region.inside, u, slacks, level / len(slacks) / slacks)


def _advance(problem: SplineProblem, point: _Point) -> _Point:
    newton = _Newton(problem, point)
    aims = np.zeros_like(point.slacks)
    loss, free = problem.misfit.loss, slice(None)
    if isinstance(loss, LogLoss):  # these products tend to the weights, and the rest to zero
        free = slice(len(problem.region.limits))
        aims[free.stop :] = loss.weights
    step = newton.step(aims)
    ahead = point.moved(step, min(point.reach(step), 1.0))
    now, then = (np.mean((each.slacks * each.multipliers)[free]) for each in (point, ahead))
    aims += now * np.clip(then / now, 0.03, 1.0) ** 3
    # The corrector predicts the error of a whole step, and misleads where that is far off.
    steps = newton.step(aims - step.slacks * step.multipliers), newton.step(aims)
    lengths = [min(_TO_THE_EDGE * point.reach(each), 1.0) for each in steps]
    chosen = int(lengths[0] < min(lengths[1], 0.5))
    return point.moved(steps[chosen], lengths[chosen])


class _Newton:
    """The optimality conditions, linearised at a point and reduced to a system in w."""

    def __init__(self, problem: SplineProblem, point: _Point) -> None:
        self.problem, self.point = problem, point
        misfit, region, loss = problem.misfit, problem.region, problem.misfit.loss
        self._n_faces = n_faces = len(region.limits)
        self._ratios = ratios = point.multipliers / point.slacks
        if isinstance(loss, LogLoss):
            self._stiffness, self._miss = ratios[n_faces:], point.slacks[n_faces:]
        else:
            slope, curvature = loss.conjugate_derivatives(point.u)
            softened = _SOFTENING * np.median(loss.typical_curvature())
            curvature = np.where(curvature == 0, softened, curvature)
            self._stiffness = 1 / (curvature + ratios[n_faces:].reshape(-1, len(point.u)).sum(0))
            self._miss = misfit.values(region.points(point.w)) + slope
        matrix = weighted_gram(region.faces, ratios[:n_faces])
        parts = region.root.reshape(-1, misfit.design.shape[1], len(point.w))
        for part, weights in zip(parts, self._stiffness.reshape(len(parts), -1), strict=True):
            matrix += part.T @ (weighted_gram(misfit.design, weights) @ part)
        matrix[np.diag_indices_from(matrix)] += 2 * problem.alpha
        self._factor = cholesky(matrix)

    def step(self, aims: FloatArray) -> _Point:
        """Return the step that takes each product of a slack and its multiplier to its aim."""
        problem, point, n_faces = self.problem, self.point, self._n_faces
        misfit, region, wanted = problem.misfit, problem.region, aims / point.slacks
        is_log = isinstance(misfit.loss, LogLoss)
        if is_log:
            pull = wanted[n_faces:] - point.u
        else:
            sides = wanted[n_faces:].reshape(-1, len(point.u))
            pull = self._stiffness * ((sides[0] - sides[1] if len(sides) else 0) - self._miss)
        u, multipliers, w = pull, wanted[:n_faces], np.zeros_like(point.w)
        # The bound divides what is left of the gradient by alpha, so solve again for that.
        for _ in range(2):
            gradient = problem.slope(point.u + u, multipliers) @ region.root
            gradient += 2 * problem.alpha * (point.w + w)
            move = -lapack.dpotrs(self._factor, gradient, lower=True)[0]
            w, u = w + move, u - self._stiffness * misfit.values(region.root @ move)
            multipliers = multipliers + self._ratios[:n_faces] * (region.faces @ move)
        rest = misfit.values(region.root @ w) if is_log else np.r_[u, -u][: len(aims) - n_faces]
        multipliers = np.r_[multipliers, wanted[n_faces:] - self._ratios[n_faces:] * rest]
        return _Point(w, u, np.r_[-region.faces @ w, rest], multipliers - point.multipliers)
