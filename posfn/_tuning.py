"""Choose alpha, and a multiplier of the length scales, by held-out loss."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from joblib import Parallel, delayed
from sklearn.gaussian_process.kernels import Kernel

from posfn._features import KernelFeatures, fit_features
from posfn._solvers.cones import Cone
from posfn._solvers.newton import leave_one_out_values, solve_newton
from posfn._solvers.nnls import is_least_squares, solve_nnls
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._typing import FloatArray, IntArray

Split = tuple[IntArray, IntArray]

_ALPHA_STEP = 10**0.5
_MAX_ALPHAS = 24
_PATIENCE = 2  # alphas in a row that bring no gain
_PATH_TOLERANCE = 1e-3  # ranking settings needs fewer digits than the final fit
_MULTIPLIERS = (2.0, 1.0, 4.0)  # the first is preferred: squaring shortens a length scale
_MULTIPLIER_RANGE = (1 / 32, 32)
# The least held-out loss is optimistic, so a safer setting wins when it is this many
# standard errors of the paired differences behind, or fewer.
_ALPHA_MARGIN, _MULTIPLIER_MARGIN = 0.5, 1.0


class Task(Protocol):
    """What an estimator fits. `rows` index its data, and `basis` holds their features."""

    def pose(self, features: KernelFeatures, basis: FloatArray, rows: IntArray) -> SoSProblem:
        """Return the problem on `rows`, with any alpha."""

    def held_out_losses(
        self, features: KernelFeatures, basis: FloatArray, rows: IntArray, factors: list[FloatArray]
    ) -> FloatArray:
        """Return each row's weighted loss under a fit that did not see it."""


@dataclass(frozen=True)
class Trial:
    """One alpha, and the weighted loss of each held-out row."""

    alpha: float
    losses: FloatArray

    @property
    def score(self) -> float:
        return float(np.nan_to_num(self.losses.mean(), nan=np.inf, posinf=np.inf))


def first_good_enough(trials: list[Trial], margin: float) -> int:
    """Return the first trial within `margin` standard errors of the best."""
    best = min(trials, key=lambda trial: trial.score)

    def is_close(trial: Trial) -> bool:
        if trial is best or not np.isfinite(trial.score):
            return trial is best
        excess = (trial.losses - best.losses) / (np.abs(trial.losses).max() or 1.0)
        return excess.mean() <= margin * excess.std() / np.sqrt(len(excess))

    return next(index for index, trial in enumerate(trials) if is_close(trial))


def falling_alphas(start: float) -> Iterator[float]:
    return (start / _ALPHA_STEP**step for step in range(-1, _MAX_ALPHAS))


def choose_alpha(path: Iterable[Trial]) -> Trial:
    """Follow a path of falling alphas until it stops gaining, and choose among them."""
    trials: list[Trial] = []
    record, since_gain = np.inf, 0
    for trial in path:
        trials.append(trial)
        if not np.isfinite(record) or trial.score < record - 1e-4 * abs(record):
            record, since_gain = trial.score, 0
        elif (since_gain := since_gain + 1) >= _PATIENCE:
            break
    return trials[first_good_enough(trials, _ALPHA_MARGIN)]


@dataclass(frozen=True)
class Search:
    """Held-out losses of a task on some of its rows."""

    task: Task
    X: FloatArray  #: the points of `rows`
    rows: IntArray
    splits: list[Split] | None  #: positions in `rows`; None is approximate leave-one-out
    alpha: float | None  #: None is tuned
    on_atoms: bool  #: stand in for the paper's cones with a >= 0 on the landmarks
    n_components: int | str | None
    intercept: bool
    seed: int

    def best_trial(self, kernel: Kernel) -> Trial:
        """Return the chosen alpha for `kernel`."""
        features, landmarks = fit_features(
            kernel, self.X, self.n_components, intercept=self.intercept, seed=self.seed
        )
        basis = features(self.X)
        whole = self.task.pose(features, basis, self.rows)
        alphas = falling_alphas(whole.natural_alpha()) if self.alpha is None else [self.alpha]
        if self.splits is None:
            return choose_alpha(_leave_one_out_path(whole, alphas))
        cone = Cone("diagonal", basis[landmarks]) if self.on_atoms else None
        return choose_alpha(self._cross_validated_path(features, basis, cone, alphas))

    def _cross_validated_path(
        self,
        features: KernelFeatures,
        basis: FloatArray,
        cone: Cone | None,
        alphas: Iterable[float],
    ) -> Iterator[Trial]:
        assert self.splits is not None
        solutions: list[SoSSolution | None] = [None] * len(self.splits)
        for alpha in alphas:
            losses = []
            for fold, (train, test) in enumerate(self.splits):
                posed = self.task.pose(features, basis[train], self.rows[train])
                problem = replace(posed, alpha=alpha)
                if cone is not None and is_least_squares(problem):
                    solution = solve_nnls(problem, cone, tol=_PATH_TOLERANCE)
                else:
                    solution = solve_newton(problem, tol=_PATH_TOLERANCE, start=solutions[fold])
                solutions[fold] = solution
                held_out = (features, basis[test], self.rows[test], solution.factors)
                losses.append(self.task.held_out_losses(*held_out))
            yield Trial(alpha, np.concatenate(losses))


def _leave_one_out_path(problem: SoSProblem, alphas: Iterable[float]) -> Iterator[Trial]:
    solution = None
    for alpha in alphas:
        problem = replace(problem, alpha=alpha)
        solution = solve_newton(problem, tol=_PATH_TOLERANCE, start=solution)
        values = np.maximum(leave_one_out_values(problem, solution), 0)
        yield Trial(alpha, problem.loss.weights * problem.loss.terms(values))


def choose_kernel(
    search: Search, kernel_at: Callable[[float], Kernel], *, n_jobs: int | None, report: Callable[[str], None]
) -> tuple[Kernel, Trial]:
    """Search a multiplier of the length scales, doubling or halving while that gains."""
    multipliers: list[float] = []
    trials: list[Trial] = []
    pending = list(_MULTIPLIERS)
    while True:
        results = Parallel(n_jobs, return_as="generator")(
            delayed(search.best_trial)(kernel_at(multiplier)) for multiplier in pending
        )
        for multiplier, trial in zip(pending, results, strict=True):
            multipliers.append(multiplier)
            trials.append(trial)
            report(
                f"length scales x {multiplier:g}: alpha {trial.alpha:.3g}, "
                f"held-out loss {trial.score:.6g}"
            )
        chosen = first_good_enough(trials, _MULTIPLIER_MARGIN)
        best = multipliers[chosen]
        if best == min(multipliers) > _MULTIPLIER_RANGE[0]:
            pending = [best / 2]
        elif best == max(multipliers) < _MULTIPLIER_RANGE[1]:
            pending = [best * 2]
        else:
            return kernel_at(best), trials[chosen]
