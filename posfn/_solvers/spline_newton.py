"""The Newton equations of the spline problem, for the interior-point method.

Every iterate meets the inequalities, so a solve that is cut short still has its shape.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from posfn._base.linalg import cholesky, weighted_gram
from posfn._base.typing import FloatArray
from posfn._solvers.interior.method import Aim, Move, Step
from posfn._solvers.interior.pairs import Orthant
from posfn._solvers.losses import LogLoss
from posfn._solvers.spline_problem import SplineProblem

_SOFTENING = 1e-9  # of a kink, or a heavy row that sits on one would swamp the linear system


@dataclass(frozen=True)
class SplinePoint:
    """An iterate. Its pairs are multipliers and slacks.

    The first pair is the region's. A second has the slacks of u in its box, or the arguments of
    the logarithms. A logarithm's multiplier is its u.
    """

    problem: SplineProblem
    w: FloatArray
    u: FloatArray
    pairs: list[Orthant]

    @classmethod
    def start(cls, problem: SplineProblem) -> Self:
        region, loss, w = problem.region, problem.misfit.loss, problem.region.inside
        z, slacks = problem.misfit.values(region.points(w)), [region.slacks(w)]
        if isinstance(loss, LogLoss):
            size = loss.weights.sum() + np.sum(problem.misfit.linear * region.points(w))
            u = (loss.weights + size / len(z)) / (z - loss.targets)
            faces = Orthant(size / len(slacks[0]) / slacks[0], slacks[0])
            return cls(problem, w, u, [faces, Orthant(u, z - loss.targets, loss.weights)])
        u = loss.dual_at(z, np.zeros_like(z))
        if (box := loss.dual_box()) is not None:
            u = (box[0] + box[1]) / 2
            slacks.append(np.r_[u - box[0], box[1] - u])
        level = max(problem.objective(w), 1e-300) / sum(map(len, slacks))
        return cls(problem, w, u, [Orthant(level / each, each) for each in slacks])

    @cached_property
    def _rows(self) -> tuple[FloatArray, FloatArray]:
        """How fast each row's u falls with its value, and how far that value is from u's."""
        misfit, loss = self.problem.misfit, self.problem.misfit.loss
        if isinstance(loss, LogLoss):
            return self.pairs[1].ratios, np.zeros(0)
        slope, curvature = loss.conjugate_derivatives(self.u)
        if len(self.pairs) > 1:
            if not curvature.all():
                curvature = curvature + _SOFTENING * np.median(loss.typical_curvature())
            curvature = curvature + self.pairs[1].ratios.reshape(2, -1).sum(axis=0)
        return 1 / curvature, misfit.values(self.problem.region.points(self.w)) + slope

    @cached_property
    def _factor(self) -> FloatArray:
        design, region = self.problem.misfit.design, self.problem.region
        matrix = weighted_gram(region.faces, self.pairs[0].ratios)
        parts = region.root.reshape(-1, design.shape[1], len(self.w))
        for part, weights in zip(parts, self._rows[0].reshape(len(parts), -1), strict=True):
            matrix += part.T @ (weighted_gram(design, weights) @ part)
        matrix[np.diag_indices_from(matrix)] += 2 * self.problem.alpha
        return cholesky(matrix)

    def solve(self, aim: Aim) -> tuple[None, float]:
        return None, 0.0  # only the embedding needs the unknowns before the step

    def step(self, unknowns: None, aim: Aim) -> Step:
        problem, faces, (stiffness, miss) = self.problem, self.pairs[0], self._rows
        misfit, region, is_log = problem.misfit, problem.region, not len(miss)
        dm, *targets = (pair.target(aim, aim.error(k)) for k, pair in enumerate(self.pairs))
        if is_log:
            du = targets[0]
        elif targets:
            low, high = (targets[0] + self.pairs[1].u).reshape(2, -1)
            du = stiffness * (low - high - miss)
        else:
            du = -stiffness * miss
        dw = np.zeros_like(self.w)
        # The bound divides what is left of the gradient by alpha, so solve again for that.
        for _ in range(2 if aim.centre else 1):
            gradient = problem.slope(self.u + du, faces.u + dm) @ region.root
            gradient += 2 * problem.alpha * (self.w + dw)
            move = -lapack.dpotrs(self._factor, gradient, lower=True)[0]
            dw, du = dw + move, du - stiffness * misfit.values(region.root @ move)
            dm = dm + faces.ratios * (region.faces @ move)
        moves = [Move(dm, -region.faces @ dw)]
        if targets:
            change = misfit.values(region.root @ dw) if is_log else np.concatenate([du, -du])
            moves.append(self.pairs[1].respond(targets[0], change)[0])
        return Step(np.concatenate([dw, du]), moves)

    def moved(self, step: Step, length: float) -> Self:
        w, u = (
            self.w + length * step.free[: len(self.w)],
            self.u + length * step.free[len(self.w) :],
        )
        pairs = [
            pair.moved(move, length) for pair, move in zip(self.pairs, step.moves, strict=True)
        ]
        misfit = self.problem.misfit
        u = misfit.loss.dual_at(misfit.values(self.problem.region.points(w)), u)
        return type(self)(self.problem, w, u, pairs)
