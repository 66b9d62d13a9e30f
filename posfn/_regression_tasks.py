"""The problem that each loss of `SoSRegressor` poses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.neighbors import NearestNeighbors

from posfn._estimator import Sample
from posfn._features import Budget, KernelFeatures
from posfn._length_scales import feature_spreads, learn_length_scales
from posfn._solvers.certificate import SolverError
from posfn._solvers.cones import Cone
from posfn._solvers.conic import solve_conic
from posfn._solvers.custom_loss import CustomLoss
from posfn._solvers.losses import HuberLoss, LogLoss, Loss, PinballLoss, SquaredLoss
from posfn._solvers.problem import SoSProblem, SoSSolution, weighted_gram
from posfn._task import Task
from posfn._tuning import PATH_TOLERANCE
from posfn._typing import FloatArray, IntArray

_NEIGHBOURS, _NOISE_ROWS = 7, 3_000
_TAIL_SHARE, _FENCE = 0.1, 10.0  # the fence stands this many spreads beyond the two tails
_EXACT_FIT = 1e-3  # a held-out error on a constant that is not worth lowering, relatively


@dataclass(frozen=True)
class Options:
    loss: Any = None
    delta: float | str = "auto"
    bound: float = 0.0
    trace_penalty: float = 0.0
    intercept: bool = True
    match_total: bool = False


class Regression(Task):
    """Squared loss, and what the other losses share with it. It fits y less the lower bound."""

    families: tuple[str, ...] = ("matern", "rbf")
    n_folds: int | None = None

    def __init__(self, sample: Sample, options: Options) -> None:
        assert sample.y is not None
        self.options, self.intercept = options, options.intercept
        self.y, self.weights = sample.y, sample.weights
        self.targets = sample.y - options.bound
        if options.match_total and self.weights @ self.targets < 0:
            raise ValueError(
                "match_total=True needs a total of y that is not negative, less lower_bound."
            )

    def loss(self, rows: IntArray) -> Loss:
        return SquaredLoss(self.targets[rows], self.weights[rows])

    def pose(self, features: KernelFeatures, basis: FloatArray, rows: IntArray) -> SoSProblem:
        linear = self._trace_term(basis) if self.options.trace_penalty else None
        return SoSProblem(basis, self.loss(rows), alpha=1.0, linear=linear)

    def _trace_term(self, basis: FloatArray) -> FloatArray:
        return self.options.trace_penalty * np.eye(basis.shape[1])[None]

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        return self.weights[rows] * self.loss(rows).terms(predictions)

    def length_scales(self, X: FloatArray, rows: IntArray, seed: int) -> FloatArray:
        return learn_length_scales(X, self.y[rows], self.weights[rows], seed=seed)

    def largest_target(self, rows: IntArray) -> float | None:
        return float(np.abs(self.targets[rows]).max())

    def constrain(self, problem: SoSProblem, rows: IntArray) -> SoSProblem:
        if not self.options.match_total:
            return problem
        total = float(self.weights @ (self.y - self.options.bound))
        return replace(problem, total=(self._moments(problem, rows), total))

    def _moments(self, problem: SoSProblem, rows: IntArray) -> FloatArray:
        """Return T such that <T, Q> is the weighted total of the fit."""
        return weighted_gram(problem.features, self.weights[rows])[None]


class CrossValidatedRegression(Regression):
    """A loss with no leave-one-out formula. Folds cost more, so it tries less."""

    families = ("matern",)
    n_folds = 5
    budget = Budget(least=60, most=200)


class PoissonRegression(CrossValidatedRegression):
    """The sum of w (f - y log f): a log loss on the rows with y > 0, and a linear term."""

    def __init__(self, sample: Sample, options: Options) -> None:
        super().__init__(sample, options)
        if self.y.min() < 0:
            raise ValueError(
                f"y must not be negative under loss='poisson'; its least value is {self.y.min():g}."
            )
        if options.bound < 0:
            raise ValueError("lower_bound must not be negative under loss='poisson'.")
        self.mean = float(np.average(self.y, weights=self.weights))

    def pose(self, features: KernelFeatures, basis: FloatArray, rows: IntArray) -> SoSProblem:
        counts = self.weights[rows] * self.y[rows]
        linear = weighted_gram(basis, self.weights[rows]) + self._trace_term(basis)
        constant = self.options.bound * float(self.weights[rows].sum())
        if not (seen := counts > 0).any():  # only the linear term is left, so Q = 0
            nothing = SquaredLoss(np.zeros(len(rows)), self.weights[rows])
            return SoSProblem(basis, nothing, 1.0, linear=linear, constant=constant)
        loss = LogLoss(np.full(seen.sum(), -self.options.bound), counts[seen], self.mean)
        return SoSProblem(basis[seen], loss, 1.0, linear=linear, constant=constant)

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        # A fold that saw no counts predicts zero for every setting, and must not hide the rest.
        y, f = (
            self.y[rows],
            np.maximum(self.options.bound + predictions, 1e-12 * self.mean + 1e-300),
        )
        return 2 * self.weights[rows] * (xlogy(y, y / f) - y + f)

    def _moments(self, problem: SoSProblem, rows: IntArray) -> FloatArray:
        assert problem.linear is not None
        return problem.linear - self._trace_term(problem.features)


class RobustRegression(CrossValidatedRegression):
    """A loss that is linear far from the fit, so that outliers should not sway it.

    Tolerances are relative to the objective, which one gross outlier can swamp. So `targets`
    are pulled in to a fence. While the fit stays inside it, that changes only a constant.
    """

    delta = 0.0  #: the loss is linear in residuals beyond this

    def __init__(self, sample: Sample, options: Options, share: float = 1.0) -> None:
        super().__init__(sample, options)
        share = min(share, _TAIL_SHARE)  # an extreme level needs more of its tail
        self.exact_targets = self.targets
        _, local, self.noise = self._local_medians(sample.X[sample.rows], sample.rows, 0)
        targets, local = self.targets[sample.rows], local - options.bound
        above = targets[targets > 0] if targets.max() > 0 else np.zeros(1)
        # The neighbours' medians keep a narrow peak or trough of the signal inside.
        self._low = min(float(np.quantile(targets, share, method="higher")), local.min())
        self._high = max(float(np.quantile(above, 1 - share, method="lower")), local.max())
        self._is_constant = np.ptp(targets) == 0
        self._fence(_FENCE * (max(self._high - self._low, 0) or abs(self._high) or self.noise))

    def _fence(self, reach: float) -> None:
        self._reach = reach
        self.targets = np.clip(self.exact_targets, self._low - reach, self._high + reach)

    def row_losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        return super().losses(rows, predictions)

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        # On a constant, a falling alpha would otherwise gain until only round-off is left.
        losses = self.row_losses(rows, predictions)
        if not self._is_constant:
            return losses
        close = np.full_like(predictions, (1 - _EXACT_FIT) * self.targets[rows[0]])
        return np.maximum(losses, self.row_losses(rows, close))

    def finish(
        self,
        solve: Callable[[], SoSSolution],
        features: KernelFeatures,
        basis: FloatArray,
        rows: IntArray,
    ) -> SoSSolution:
        """Solve, and move the fence out for as long as the fit comes near a target on it."""
        while True:
            solution = solve()
            pulled = self.exact_targets[rows] - self.targets[rows]
            if not (moved := pulled != 0).any():
                return solution
            far, fitted = rows[moved], self.predict(features, basis[moved], solution.factors)
            room = np.sign(pulled[moved]) * (self.targets[far] - fitted.T)
            if room.min() > self.delta + self._reach / 10:
                break
            self._fence(_FENCE * self._reach)
        fenced = self.row_losses(far, fitted)
        self.targets = self.exact_targets
        constant = self.n_blocks * float(np.sum(self.row_losses(far, fitted) - fenced))
        objective = solution.certificate.objective + constant
        return replace(solution, certificate=replace(solution.certificate, objective=objective))

    def length_scales(self, X: FloatArray, rows: IntArray, seed: int) -> FloatArray:
        kept, local, noise = self._local_medians(X, rows, seed)
        tamed = np.clip(self.y[rows[kept]], local - 4 * noise, local + 4 * noise)
        return learn_length_scales(X[kept], tamed, self.weights[rows[kept]], seed=seed)

    def _local_medians(
        self, X: FloatArray, rows: IntArray, seed: int
    ) -> tuple[IntArray, FloatArray, float]:
        """Return a sample of positions, their neighbours' median y, and the noise about it."""
        kept = np.sort(np.random.default_rng(seed).permutation(len(rows))[:_NOISE_ROWS])
        y = self.y[rows[kept]]
        if len(kept) == 1:
            return kept, y, abs(float(y[0])) or 1.0
        points = (X[kept] - X[kept].mean(axis=0)) / feature_spreads(X)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(kept) - 1)).fit(points)
        local = np.median(y[search.kneighbors(return_distance=False)], axis=1)
        errors = np.abs(y - local)
        errors = errors[errors > 0]  # a mass of exact zeros says nothing of the noise elsewhere
        return kept, local, 1.4826 * float(np.median(errors)) if len(errors) else 1.0


class HuberRegression(RobustRegression):
    def __init__(self, sample: Sample, options: Options) -> None:
        super().__init__(sample, options)
        self.delta = 1.35 * self.noise if isinstance(options.delta, str) else float(options.delta)
        self._fence(self._reach + 2 * self.delta)

    def loss(self, rows: IntArray) -> Loss:
        return HuberLoss(self.targets[rows], self.weights[rows], self.delta)


class AbsoluteRegression(RobustRegression):
    def loss(self, rows: IntArray) -> Loss:
        return PinballLoss(self.targets[rows], 2 * self.weights[rows], np.full(len(rows), 0.5))

    def row_losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        return self.weights[rows] * np.abs(self.targets[rows] - predictions)


class CustomRegression(CrossValidatedRegression):
    """A CVXPY expression. Every fold is a conic solve, so the model is kept small."""

    n_folds = 3
    budget = Budget(least=12, most=25)

    def __init__(self, sample: Sample, options: Options) -> None:
        super().__init__(sample, options)
        self.loss(sample.rows).check()

    def loss(self, rows: IntArray) -> CustomLoss:
        return CustomLoss(self.y[rows], self.weights[rows], self.options.loss, self.options.bound)

    def largest_target(self, rows: IntArray) -> None:
        return None  # the handicap needs a loss that is zero at a perfect fit

    def solver_for(self, solver: str) -> str:
        if solver.lower() == "newton":
            raise ValueError("solver='newton' needs a built-in loss. Use solver='auto'.")
        return "clarabel" if solver.lower() == "auto" else solver

    def solve_roughly(
        self, problem: SoSProblem, cone: Cone | None, start: SoSSolution | None
    ) -> SoSSolution:
        try:
            return solve_conic(
                problem, cone or Cone(), "scs", tol=10 * PATH_TOLERANCE, max_iter=2_000
            )
        except SolverError:
            if start is None:
                raise
            return start  # no better than the last alpha, so it is not chosen


TASKS: dict[str, type[Regression]] = {
    "squared": Regression,
    "poisson": PoissonRegression,
    "huber": HuberRegression,
    "absolute": AbsoluteRegression,
}
