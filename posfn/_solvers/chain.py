"""An interior-point method for many quantiles on a few features, in time linear in the levels.

Each level's loss sees only the sum of the blocks up to it, so the Newton equations form a chain.
One pass down it eliminates the blocks, and one pass up recovers them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from posfn._base.linalg import cholesky, row_blocks
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._solvers.cones import Cone
from posfn._solvers.interior.method import MAX_ITER, Aim, Move, Step, iterates
from posfn._solvers.interior.pairs import Orthant, Semidefinite, packed, triangle, unpacked
from posfn._solvers.losses import PinballLoss
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.progress import Bounds, Stall
from posfn._solvers.solver import Solver
from posfn._solvers.spectrum import dual_spectra

_FEWEST_LEVELS, _LARGEST_ORDER = 10, 32  # otherwise descent on factors is quicker
_ROUGH_TOLERANCE, _PATIENCE = 3e-3, 15


class Chain(Solver):
    name, is_warm = "newton", False

    def lacks(self, problem: SoSProblem, cone: Cone) -> str | None:
        return None if problem.is_chain and problem.linear is not None else "quantiles and a trace"

    def is_quick(self, problem: SoSProblem) -> bool:
        return problem.n_blocks >= _FEWEST_LEVELS and problem.features.shape[1] <= _LARGEST_ORDER

    def solve(
        self,
        problem: SoSProblem,
        cone: Cone,
        *,
        tol: float,
        max_iter: int | None = None,
        start: SoSSolution | None = None,
    ) -> SoSSolution:
        problem, constant = problem.without_constant()
        best, stall = Bounds(problem, problem.loss.dual_start()), Stall()
        with tuned_threads(problem.features.size):
            for n_iter, point in enumerate(iterates(_Point.start(problem), is_solvable=True)):
                u = problem.loss.nearest_dual(point.u)
                spectra = dual_spectra(problem.dual_matrices(u))[0]
                best.offer_primal(point.factors, point.values)
                best.offer_dual(u, spectra)
                stall.observe(point.pairs[0].gap + point.pairs[1].gap)
                if best.gap() <= tol or n_iter >= (max_iter or MAX_ITER) or stall.count > _PATIENCE:
                    break
        return best.solution(self.name, tol, n_iter, problem.alpha).plus(constant)

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone, start: SoSSolution | None
    ) -> SoSSolution:
        return self.solve(problem, cone, tol=_ROUGH_TOLERANCE)


@dataclass(frozen=True)
class _Point:
    """The blocks with their dual matrices, and u's slacks in its box with their multipliers."""

    problem: SoSProblem
    u: FloatArray
    pairs: tuple[Semidefinite, Orthant]

    @classmethod
    def start(cls, problem: SoSProblem) -> Self:
        loss, sizes = problem.loss, np.mean(problem.features**2, axis=0)
        assert problem.linear is not None
        assert isinstance(loss, PinballLoss)
        low, high = loss.dual_box()
        costs = np.einsum("bjj->bj", problem.linear)
        level = loss.unit() * np.mean(high - low) / 2
        heights = 1 / (costs.size * sizes / loss.unit() + costs / level)
        blocks = Semidefinite(
            (heights / level**0.5)[:, None] ** 0.5 * np.eye(len(sizes)), 0 * heights + level**0.5
        )
        misses = problem.values(list(blocks.R * level**0.25)) - loss.targets
        multipliers = np.maximum(np.r_[misses, -misses], 0) + loss.unit() / 2
        return cls(problem, 0 * misses, (blocks, Orthant(multipliers, np.r_[-low, high])))

    @cached_property
    def factors(self) -> list[FloatArray]:
        return list(self.pairs[0].R * np.sqrt(self.pairs[0].v)[:, None])

    @cached_property
    def values(self) -> FloatArray:
        return self.problem.values(self.factors)

    @cached_property
    def _stiffness(self) -> FloatArray:
        return 1 / self.pairs[1].ratios.reshape(2, -1).sum(axis=0)

    @cached_property
    def _links(self) -> list[tuple[FloatArray, FloatArray, FloatArray]]:
        """For each block from the top: its scaling, its system's root, and its pull on the rest."""
        problem, (i, j, weights) = self.problem, triangle(self.problem.features.shape[1])
        curvatures = np.zeros((problem.n_blocks, len(i), len(i)))
        roots = np.sqrt(self._stiffness).reshape(problem.n_blocks, -1)
        for rows in row_blocks(len(problem.features), len(i)):
            products = problem.features[rows][:, i] * problem.features[rows][:, j] * weights
            for curvature, own in zip(curvatures, roots, strict=True):
                scaled = products * own[rows, None]
                curvature += scaled.T @ scaled
        links, above, eye = [], np.zeros(curvatures.shape[1:]), np.eye(len(i))
        for R, curvature in zip(self.pairs[0].R[::-1], curvatures[::-1], strict=True):
            scaling = packed(R @ unpacked(eye) @ R.T).T
            pulled = scaling.T @ (above := above + curvature)
            root = cholesky(eye + (pulled + 2 * problem.alpha * scaling.T) @ scaling)
            links.append((scaling, root, pulled := solve_triangular(root, pulled, lower=True)))
            above = above - pulled.T @ pulled
        return links

    def _solved(self, sides: FloatArray) -> FloatArray:
        """Solve for the blocks' scaled changes, given the scaled right-hand sides."""
        halves, passed = [], np.zeros(sides.shape[1])
        for (scaling, root, pulled), side in zip(self._links, sides[::-1], strict=True):
            halves.append(solve_triangular(root, side - passed @ scaling, lower=True))
            passed = passed + halves[-1] @ pulled
        changes, below = [], np.zeros(sides.shape[1])
        for (scaling, root, pulled), half in zip(self._links[::-1], halves[::-1], strict=True):
            changes.append(solve_triangular(root.T, half - pulled @ below))
            below = below + scaling @ changes[-1]
        return unpacked(np.array(changes))

    def solve(self, aim: Aim) -> tuple[None, float]:
        return None, 0.0  # only the embedding needs the unknowns before the step

    def step(self, unknowns: None, aim: Aim) -> Step:
        problem, (blocks, box), features = self.problem, self.pairs, self.problem.features
        target, wanted = blocks.target(aim, aim.error(0)), box.target(aim, aim.error(1))
        low, high = (wanted + box.u).reshape(2, -1)
        du = self._stiffness * (low - high - self.values + problem.loss.targets)
        R, Q, change = blocks.R, unpacked(blocks.u), np.zeros_like(target)
        # The bound divides what is left of the dual matrices by alpha, so solve again for that.
        for _ in range(2 if aim.centre else 1):
            slacks = 2 * problem.alpha * Q - problem.dual_matrices(self.u + du)
            aimed = blocks.v[:, None] * np.eye(R.shape[1]) + target - change
            move = self._solved(packed(aimed - R.mT @ slacks @ R))
            change, Q = change + move, Q + (dQ := R @ move @ R.mT)
            rises = [np.einsum("ij,ij->i", features @ each, features) for each in np.cumsum(dQ, 0)]
            du = du - self._stiffness * np.concatenate(rises)
        return Step(du, [Move(change, target - change), box.respond(wanted, np.r_[du, -du])[0]])

    def moved(self, step: Step, length: float) -> Self:
        pairs = (
            self.pairs[0].moved(step.moves[0], length),
            self.pairs[1].moved(step.moves[1], length),
        )
        return replace(self, u=self.u + length * step.free, pairs=pairs)
