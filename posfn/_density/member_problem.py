"""The problem of one member: Gaussian bumps on a kernel's axes, under its penalty.

A learned kernel has unit bumps on warped axes, a trace penalty and a few features. A plain RBF
keeps the units of X, and has the Frobenius penalty and all its features.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.gaussian_process.kernels import RBF, Kernel

from posfn._base import limits
from posfn._base.linalg import squared_norms, whitener
from posfn._base.typing import FloatArray
from posfn._density.dead_zones import MaskedSquares, dead_zone_mask
from posfn._density.floors import Flat, Floor
from posfn._density.kernels import as_bumps, bump_volume, is_plain_rbf, length_scales
from posfn._density.mixture import Member
from posfn._density.piles import PiledAxes, PiledBumps, PiledSquares, labels, room_beside
from posfn._density.square import Square, best_square
from posfn._density.warps import shifted
from posfn._density.weighted import centres_and_spreads, thinned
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
_RANK_TOLERANCE = 1e-7  # whitening squares the landmarks' condition number in the integrals
_BUDGET = Budget(20, 400, 1e-4, _RANK_TOLERANCE)
_PLAIN_BUDGET = Budget(100, 250, rank_tolerance=_RANK_TOLERANCE)  # each is in the final solve
_OUT_OF_REACH = 1e-6  # of a point's features, beside the largest
_APART = 40  # length scales, at which two bumps have no overlap that a float holds
VAST = 1e8  # bumps' volumes; in a larger box a constant is of no use, or has no integral
_DIRECTIONS = 16  # all 400 took four times as long to solve, and predicted about as well


def _held(alpha: float) -> float:
    """Refuse a weight of |Q|² that has overflowed or vanished."""
    if not 0 < alpha < np.inf:
        raise ValueError(
            "Floating point cannot hold alpha beside the square of the volume of the kernel's "
            "bumps. Rescale X and the length scales, or leave kernel and alpha at 'auto'."
        )
    return alpha


class MemberProblem:
    """A kernel's features on some points, and their integrals over the support."""

    def __init__(
        self,
        kernel: Kernel,
        X: FloatArray,
        weights: FloatArray,
        floor: Floor,
        settings: Settings,
    ) -> None:
        bump_volume(kernel, floor.support)  # refuses one that a float cannot hold
        self._is_plain = is_plain_rbf(kernel)
        # An RBF divides by its scales before it subtracts, so an offset would cost it digits.
        self._axes = shifted(centres_and_spreads(X, weights)[0]) if self._is_plain else kernel
        if floor.piles:
            self._axes = PiledAxes(self._axes.scales, self._axes.warps, floor.piles)
        Z, self._box, self._mask = self._axes.warp(X), self._axes.warp_box(floor.support), None
        if self._is_plain:
            pool, budget = np.arange(len(X)), _PLAIN_BUDGET
            intercept = np.isfinite(self._box).all()
        else:
            if isinstance(floor, Flat) and floor.fills_gaps:
                mask = dead_zone_mask(X[:, 0], floor.support[0])
                self._mask = mask and mask.warped(kernel)
            kernel, pool = RBF(1.0), thinned(weights, _POOL, settings.seed)[0]
            most = min(_BUDGET.most, limits.FEATURE_ENTRIES // (2 * len(X)))
            budget = replace(_BUDGET, most=most)
            intercept = np.log(np.diff(self._box) / np.sqrt(np.pi)).sum() < np.log(VAST)
        apart = Z
        if floor.piles:
            # Landmarks are drawn by row, and one row may hold a whole pile.
            copies = np.ceil(len(pool) * weights[pool] / weights[pool].sum())
            pool, found = np.repeat(pool, copies.astype(np.intp)), labels(X, floor.piles)
            far = 2 * np.abs(Z).max(axis=0) + _APART * length_scales(kernel, X.shape[1])
            apart = np.where(found, found * far, Z)
        features, chosen = fit_features(
            kernel,
            apart[pool],
            settings.n_components,
            intercept=bool(intercept),
            seed=settings.seed,
            budget=budget,
        )
        self._bumps, self._change = as_bumps(features)
        self._features: Callable[[FloatArray], FloatArray] = features
        if floor.piles:
            piles, plain = self._axes.images, replace(self._bumps, centres=Z[pool[chosen]])
            room = room_beside(Z, piles, self._box)
            self._bumps = PiledBumps(**vars(plain), piles=piles, room=room)
            self._features = lambda Z: self._bumps(Z) @ self._change
        if self._mask is None:
            integrals = self._bumps.integrals(self._box)
        else:
            integrals = self._mask.integrals(self._bumps, self._box)
        integrals = self._change.T @ integrals @ self._change
        self._integrals = (integrals + integrals.T) / 2
        basis = self._features(Z)
        reach = squared_norms(basis)
        self._reached = reach >= _OUT_OF_REACH * reach.max()  # the floor covers the other rows
        self._basis, self._weights = basis[self._reached], weights[self._reached]
        self._owners = (np.cumsum(self._reached) - 1)[pool[chosen]]
        self._X, self._settings = X, settings

    def _linear(self, alpha: float) -> FloatArray:
        return self._weights.sum() * self._integrals + alpha * np.eye(len(self._integrals))

    def square(self, alpha: float, start: Square | None = None) -> Square:
        v = self._positive_root() if start is None else start.v
        return best_square(self._basis, self._weights, self._linear(alpha), v)

    def frobenius_weights(self, alphas: FloatArray) -> FloatArray:
        """Return the weights of |Q|² under which the best squares are those of these traces.

        At Q = vv', a trace weight t has the gradient in v of a Frobenius weight t / (2 |v|²).
        """
        square, sizes = None, []
        for alpha in alphas:
            square = self.square(alpha, square)
            sizes.append(float(square.v @ square.v))
        pairs = zip(alphas.tolist(), sizes, strict=True)
        return np.array([_held(alpha / (2 * size)) for alpha, size in pairs])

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
            return np.log(roots**2 / self._mass(square.v)) + self._axes.log_jacobian(X)

    def log_density(self, square: Square, X: FloatArray) -> FloatArray:
        roots = self._features(Z := self._axes.warp(X)) @ square.v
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
        # LAPACK's search for only a few can fail where they tie, as they do in many columns.
        best = np.linalg.eigh(white.T @ gains @ white)[1][:, -_DIRECTIONS:]
        # The root is an eigenvector itself, but for its last Newton step.
        others = np.delete(best, np.abs(solve_triangular(white, square.v) @ best).argmax(), axis=1)
        return np.linalg.qr(np.column_stack([square.v, white @ others]))[0]

    def solve(self, alpha: float) -> tuple[Member, Certificate]:
        """Solve over every sum of squares of the features, or of the best few."""
        weights, settings = self._weights, self._settings
        if self._is_plain:
            v, directions, trace = self._positive_root(), np.eye(len(self._change)), 0.0
            v /= np.sqrt(self._mass(v))
            roots = self._basis @ v
        else:
            square, trace = self.square(alpha), alpha
            v, roots, directions = square.v, square.roots, self._directions(square, alpha)
        # Solve for Q in units of a typical density, whose square a float may not hold.
        unit = float(np.exp(np.average(2 * np.log(roots), weights=weights)))
        problem = SoSProblem(
            self._basis @ directions,
            LogLoss(np.zeros(len(weights)), weights, 1.0),
            _held(alpha * unit * (unit if self._is_plain else CURVED_SHARE * unit / float(v @ v))),
            linear=unit * (directions.T @ self._linear(trace) @ directions)[None],
            trace=unit * trace,
        )
        solver = choose_solver(settings.solver, problem, Cone())
        solver.check_size(Cone(), n_rows=len(weights), order=directions.shape[1])
        factors, start = [directions.T @ v[:, None] / np.sqrt(unit)], None
        if trace:  # under which the answer is close to the square
            unproven = Certificate(problem.objective(factors), np.inf, False, solver.name, 0)
            start = SoSSolution(factors, unproven, problem.alpha)
        solution = solver.solve(
            problem, Cone(), tol=settings.tol, max_iter=settings.max_iter, start=start
        ).plus(-float(weights.sum() * np.log(unit)))
        # A solve that was cut short may have nothing yet.
        V = np.sqrt(unit) * (solution.factors[0] if solution.factors[0].any() else factors[0])
        squares = GaussianSquares(self._bumps, self._change @ (directions @ V), self._box)
        if self._mask is not None:
            squares = MaskedSquares(squares.bumps, squares.factor, self._box, self._mask)
        if isinstance(self._bumps, PiledBumps):
            squares = PiledSquares(self._bumps, squares.factor, self._box)
            squares = squares.matched(self._axes.warp(self._X[self._reached]), weights)
        factor = squares.factor / np.sqrt(squares.mass(self._box))
        return Member(self._axes, replace(squares, factor=factor)), solution.certificate
