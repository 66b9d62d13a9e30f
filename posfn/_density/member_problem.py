"""The problem of one member: unit Gaussian bumps on warped axes, under a trace penalty."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh, solve_triangular
from sklearn.gaussian_process.kernels import RBF

from posfn._base import limits
from posfn._base.linalg import whitener
from posfn._base.typing import FloatArray
from posfn._density.dead_zones import MaskedSquares, dead_zone_mask
from posfn._density.floors import Flat, Floor
from posfn._density.kernels import RANK_TOLERANCE, as_bumps, within_reach
from posfn._density.mixture import Member
from posfn._density.square import Square, best_square
from posfn._density.warps import WarpedRBF
from posfn._density.weighted import thinned
from posfn._heads.task import Settings
from posfn._kernels.gaussian_squares import GaussianSquares
from posfn._kernels.landmarks import Budget, fit_features
from posfn._solvers.certificate import Certificate
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_solver
from posfn._solvers.losses import LogLoss
from posfn._solvers.penalty import CURVED_SHARE
from posfn._solvers.problem import SoSProblem, SoSSolution

_POOL = 3_000  # draws by weight, among which the landmarks are sought
_LANDMARKS, _UNEXPLAINED = 400, 1e-4
_VAST = 1e8  # bumps' volumes; in a larger box a constant is of no use, or has no integral
_DIRECTIONS = 16  # all 400 took four times as long to solve, and predicted about as well


class MemberProblem:
    """A kernel's features on some points, and their integrals over the support."""

    def __init__(
        self,
        kernel: WarpedRBF,
        X: FloatArray,
        weights: FloatArray,
        floor: Floor,
        settings: Settings,
    ) -> None:
        self._kernel, self._box, self._settings = kernel, kernel.warp_box(floor.support), settings
        is_timeline = isinstance(floor, Flat) and floor.fills_gaps
        mask = dead_zone_mask(X[:, 0], floor.support[0]) if is_timeline else None
        self._mask = mask and mask.warped(kernel)
        Z, pool = kernel.warp(X), thinned(weights, _POOL, settings.seed)[0]
        most = min(_LANDMARKS, limits.FEATURE_ENTRIES // (2 * len(X)))
        self._features, chosen = fit_features(
            RBF(1.0),
            Z[pool],
            settings.n_components,
            intercept=bool(np.log(np.diff(self._box) / np.sqrt(np.pi)).sum() < np.log(_VAST)),
            seed=settings.seed,
            budget=Budget(20, most, _UNEXPLAINED, RANK_TOLERANCE),
        )
        self._bumps, self._change = as_bumps(self._features)
        if self._mask is None:
            integrals = self._bumps.integrals(self._box)
        else:
            integrals = self._mask.integrals(self._bumps, self._box)
        integrals = self._change.T @ integrals @ self._change
        self._integrals = (integrals + integrals.T) / 2
        basis = self._features(Z)
        self._reached = within_reach(basis)
        self._basis, self._weights = basis[self._reached], weights[self._reached]
        self._owners = (np.cumsum(self._reached) - 1)[pool[chosen]]
        self._X = X

    def _linear(self, alpha: float) -> FloatArray:
        return self._weights.sum() * self._integrals + alpha * np.eye(len(self._integrals))

    def square(self, alpha: float, start: Square | None = None) -> Square:
        v = self._positive_root() if start is None else start.v
        return best_square(self._basis, self._weights, self._linear(alpha), v)

    def _positive_root(self) -> FloatArray:
        """Return the sum of the bumps, with a constant that has a tenth of their mass."""
        v = solve_triangular(self._change, np.ones(len(self._change)))
        if self._bumps.constant:
            v[-1] = 0
            v[-1] = np.sqrt(0.1 * self._mass(v) / self._integrals[-1, -1])
        return v

    def _mass(self, v: FloatArray) -> float:
        return max(float(v @ self._integrals @ v), 1e-300)

    def _log_density(self, square: Square, roots: FloatArray, X: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(roots**2 / self._mass(square.v)) + self._kernel.log_jacobian(X)

    def log_density(self, square: Square, X: FloatArray) -> FloatArray:
        roots = self._features(Z := self._kernel.warp(X)) @ square.v
        if self._mask is not None:
            roots *= np.sqrt(self._mask(Z[:, 0]))
        return self._log_density(square, roots, X)

    def left_out_log_density(self, square: Square, removed: FloatArray) -> FloatArray:
        """Return each row's log density, had the share `removed` of its weight been left out."""
        roots, removed = np.zeros(len(self._X)), removed[self._reached]
        heights = self._change[: len(self._owners)]
        roots[self._reached] = square.left_out(self._owners, heights, removed)
        # The row takes its share of the mass with it.
        lost = removed * self._weights / self._weights.sum()
        roots[self._reached] /= np.sqrt(np.maximum(1 - lost, 0.5))
        return self._log_density(square, roots, self._X)

    def _directions(self, square: Square, alpha: float) -> FloatArray:
        """Return orthonormal columns: the square's root, then those that would add most to it."""
        gains, size = square.slopes.T @ square.slopes, len(square.v)
        if size <= _DIRECTIONS:
            return np.eye(size)
        white = whitener(self._linear(alpha))
        best = eigh(white.T @ gains @ white, subset_by_index=(size - _DIRECTIONS, size - 1))[1]
        # The root is an eigenvector itself, but for its last Newton step.
        others = np.delete(best, np.abs(solve_triangular(white, square.v) @ best).argmax(), axis=1)
        return np.linalg.qr(np.column_stack([square.v, white @ others]))[0]

    def solve(self, alpha: float) -> tuple[Member, Certificate]:
        """Solve over every sum of squares of a few features, from the best single square."""
        square, weights, settings = self.square(alpha), self._weights, self._settings
        directions = self._directions(square, alpha)
        typical = float(np.exp(np.average(2 * np.log(square.roots), weights=weights)))
        problem = SoSProblem(
            self._basis @ directions,
            LogLoss(np.zeros(len(weights)), weights, typical),
            alpha * CURVED_SHARE / float(square.v @ square.v),
            linear=(directions.T @ self._linear(alpha) @ directions)[None],
            trace=alpha,
        )
        solver = choose_solver(settings.solver, problem, Cone())
        solver.check_size(Cone(), n_rows=len(weights), order=directions.shape[1])
        factors = [directions.T @ square.v[:, None]]
        unproven = Certificate(problem.objective(factors), np.inf, False, solver.name, 0)
        start = SoSSolution(factors, unproven, problem.alpha)
        solution = solver.solve(
            problem, Cone(), tol=settings.tol, max_iter=settings.max_iter, start=start
        )
        # A solve that was cut short may have nothing yet.
        V = solution.factors[0] if solution.factors[0].any() else factors[0]
        squares = GaussianSquares(self._bumps, self._change @ (directions @ V), self._box)
        if self._mask is not None:
            squares = MaskedSquares(squares.bumps, squares.factor, self._box, self._mask)
        factor = squares.factor / np.sqrt(squares.mass(self._box))
        return Member(self._kernel, replace(squares, factor=factor)), solution.certificate
