"""The Bellman criteria as sum-of-squares problems."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._heads.path import Trial, choose_alpha, falling_alphas
from posfn._solvers.certificate import Certificate
from posfn._solvers.cones import Cone
from posfn._solvers.losses import SquaredLoss
from posfn._solvers.newton import Newton, leverages, solve_newton
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.solver import PATH_TOLERANCE, Solver
from sparse_pe._bellman.basis import spans_every_function
from sparse_pe._bellman.certificate import ACCURACY
from sparse_pe._bellman.fixed_point import find_fixed_point
from sparse_pe._bellman.pooled import PooledChain
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, scale_rows

_PILOT_ALPHA, _PILOT_TOLERANCE, _PILOT_STEPS = 1e-6, 1e-3, 40
_LEAST_GAIN = 0.003  # in squared error, for each step down in alpha on a model
_LEVEL_BIAS = 0.003  # well inside the 1% that counts as right, and still within Newton's reach
_LEAST_ALPHA = 1e-9  # over the natural alpha; Newton's Q is a difference divided by alpha


@dataclass(frozen=True)
class SoSBellman:
    """The equations for f = V - bound, a sum of squares of `features` on each block."""

    rows: BellmanRows
    features: FloatArray
    discount: float
    smoothing: float
    bound: float

    def values(self, solution: SoSSolution) -> FloatArray:
        """Return V at the points, stacked."""
        parts = [squared_norms(self.features @ V) for V in solution.factors]
        return self.bound + np.concatenate(parts)

    def regression(self, link: Matrix, targets: FloatArray, weights: FloatArray) -> SoSProblem:
        """Pose the fit of link @ V to `targets`, with the Laplacian's rows stacked below."""
        if (roughness := self.rows.roughness) is not None:
            link = sparse.vstack([link, roughness], format="csr")
            targets = np.append(targets, np.zeros(roughness.shape[0]))
            weights = np.append(weights, self.smoothing * self.rows.weights)
        loss = SquaredLoss(targets - self.bound * link.sum(axis=1), weights)
        return SoSProblem(self.features, loss, 1.0, self.rows.n_blocks, sparse.csc_array(link))

    def residual_problem(self) -> SoSProblem:
        rows = self.rows
        return self.regression(
            rows.current - self.discount * rows.following, rows.rewards, rows.weights
        )

    def interpolation(
        self, solver: Solver, *, tol: float, max_iter: int | None
    ) -> tuple[float, SoSSolution] | None:
        """Fit the exact values, if the features can take them, and return alpha too.

        As alpha falls, both criteria tend to these under any weights. But the penalty's bias grows
        with the horizon and the spread of the weights, past what any usable alpha can offset.
        """
        if self.smoothing or not spans_every_function(self.features):
            return None
        chain = PooledChain.of(self.rows)
        exact = chain.exact(self.discount) if chain.known.all() else None
        if exact is None:
            return None
        problem = self.regression(sparse.eye_array(len(exact)), exact, np.ones(len(exact)))
        alpha = _LEAST_ALPHA * problem.natural_alpha()
        slack = ACCURACY * np.abs(exact).max()
        if exact.min() < self.bound - slack:
            return None
        solution = solver.solve(replace(problem, alpha=alpha), Cone(), tol=tol, max_iter=max_iter)
        fits = (
            solution.certificate.converged and np.abs(self.values(solution) - exact).max() <= slack
        )
        return (alpha, solution) if fits else None

    def fixed_point(
        self,
        alpha: float,
        cone: Cone,
        solver: Solver,
        *,
        tol: float,
        max_iter: int,
        guess: FloatArray | None = None,
    ) -> SoSSolution:
        """Project one backup after another from `guess`, each solve starting from the last."""
        # Equations at one state and action share a value, so only their mean backup matters.
        rows = self.rows
        mass = rows.current.T @ rows.weights
        visited = np.flatnonzero(mass)
        root = np.sqrt(mass[visited])
        pool = scale_rows(1 / root, scale_rows(rows.weights, rows.current).T.tocsr()[visited])
        rewards, following = pool @ rows.rewards, self.discount * (pool @ rows.following)
        link = sparse.eye_array(len(mass), format="csr")[visited]
        zero = replace(self.regression(link, np.zeros(len(root)), mass[visited]), alpha=alpha)
        last: SoSSolution | None = None

        def step(
            targets: FloatArray, accuracy: float
        ) -> tuple[SoSSolution, Certificate, FloatArray]:
            nonlocal last
            shifted = zero.loss.targets.copy()
            shifted[: len(root)] += targets / root
            problem = replace(zero, loss=replace(zero.loss, targets=shifted))
            inner = tol / 100
            if solver.is_warm:  # the duality gap bounds the squared error of the values
                scale = 1.0 if last is None else problem.loss.gap_scale(last.certificate.objective)
                inner = float(np.clip(accuracy**2 / scale, 1e-14, tol))
            last = solver.solve(problem, cone, tol=inner, start=last)
            return last, last.certificate, rewards + following @ self.values(last)

        if guess is None:
            guess = np.full(len(mass), self.bound)
            if solver.is_warm:  # the BR solution always exists, and costs a few backups
                residual = replace(self.residual_problem(), alpha=alpha * self._shrinkage)
                guess = self.values(solve_newton(residual, tol=PATH_TOLERANCE))
        start = rewards + following @ guess
        solution, certificate = find_fixed_point(
            step, start, discount=self.discount, tol=tol, max_iter=max_iter
        )
        return replace(solution, certificate=certificate)

    @property
    def _shrinkage(self) -> float:
        """Bootstrapping divides the penalty's bias by about this."""
        return max(1 - self.discount, 0.01)

    def tuned_alpha(self, criterion: str) -> tuple[float, FloatArray | None]:
        """Choose alpha by leave-one-out error over samples, or by the error itself on a model.

        Held-out temporal-difference error would reward a shrunken V, whose backups are less
        noisy. So the fixed point is tuned on the backups of a lightly penalised fit, held fixed.
        That fit's values come back too, as a guess at the fixed point.
        """
        rows, guess = self.rows, None
        if criterion == "br":
            problem = self.residual_problem()
        else:
            plain = self.regression(rows.current, rows.rewards, rows.weights)
            pilot = _PILOT_ALPHA * plain.natural_alpha()
            fit = self.fixed_point(
                pilot, Cone(), Newton(), tol=_PILOT_TOLERANCE, max_iter=_PILOT_STEPS
            )
            guess = self.values(fit)
            backups = rows.rewards + self.discount * (rows.following @ guess)
            problem = self.regression(rows.current, backups, rows.weights)
        if rows.counts is not None:
            return choose_alpha(self._trials(problem)).alpha, guess
        # A model has no noise to hold back, and bootstrapping multiplies the penalty's bias.
        trials = self._trials(problem)
        if criterion == "fp":  # BR's path rests on a long plateau before it fits the mean of V
            trials = _while_gaining(trials)
        alpha = choose_alpha(trials).alpha * self._shrinkage
        alpha = max(alpha, _LEAST_ALPHA * problem.natural_alpha())
        return min(alpha, self._alpha_sparing_the_level()) if criterion == "br" else alpha, guess

    def _alpha_sparing_the_level(self) -> float:
        """Return the alpha that shrinks the mean of V by `_LEVEL_BIAS` under BR.

        A constant leaves a residual of only 1 - discount, so the path's gains do not show it.
        """
        rows = self.rows
        root = np.linalg.lstsq(self.features, np.ones(len(self.features)))[0]
        level = np.tile((self.features @ root) ** 2, rows.n_blocks)
        residuals = rows.current @ level - self.discount * (rows.following @ level)
        curvature = rows.weights @ residuals**2
        if curvature <= np.finfo(float).eps * rows.weights.sum():  # no residual fixes the level
            return np.inf
        return _LEVEL_BIAS * curvature / (rows.n_blocks * (root @ root) ** 2)

    def _trials(self, problem: SoSProblem) -> Iterator[Trial]:
        solution, counts, n_rows = None, self.rows.counts, len(self.rows.rewards)
        for alpha in falling_alphas(problem.natural_alpha()):
            problem = replace(problem, alpha=alpha)
            solution = solve_newton(problem, tol=PATH_TOLERANCE, start=solution)
            errors = (problem.loss.targets - problem.values(solution.factors))[:n_rows]
            if counts is not None:
                errors = errors / (1 - leverages(problem, solution)[:n_rows] / counts)
            # One total, not a loss a row: rows stand for unequal numbers of samples.
            yield Trial(alpha, np.array([self.rows.weights @ errors**2]))


def _while_gaining(trials: Iterator[Trial]) -> Iterator[Trial]:
    """End a path once it has left its first plateau and its gains are too small to matter."""
    last, falling = np.nan, False
    for trial in trials:
        yield trial
        gained = trial.score < (1 - _LEAST_GAIN) * last
        if falling and not gained:
            return
        last, falling = trial.score, gained
