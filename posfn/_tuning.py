"""Choose alpha, the kernel's family and a multiplier of its length scales, by held-out loss."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from joblib import Parallel, delayed
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern

from posfn._features import KernelFeatures, fit_features
from posfn._solvers.cones import Cone
from posfn._solvers.newton import leave_one_out_values, solve_newton
from posfn._solvers.nnls import is_least_squares, solve_nnls
from posfn._solvers.problem import SoSProblem, SoSSolution, squared_norms
from posfn._typing import FloatArray, IntArray

Split = tuple[IntArray, IntArray]
_Path = Iterator[tuple["Trial", list[FloatArray]]]  # with the factors of one of its fits

_ALPHA_STEP = 10**0.5
_MAX_ALPHAS = 24
# Alphas in a row with no gain that end a path: once it has gained, and on its first plateau.
_PATIENCE, _PLATEAU_PATIENCE = 2, 5
PATH_TOLERANCE = 1e-3  # ranking settings needs fewer digits than the final fit
_MULTIPLIERS = (1.0, 0.5, 2.0)  # in order of preference
_MAX_MULTIPLIER = 64
_AMPLITUDE = 0.2  # of the kernel beside the intercept's 1, so that a constant is cheap
# The least held-out loss is optimistic, so a safer setting wins when it is this many
# standard errors of the paired differences behind, or fewer.
_ALPHA_MARGIN, _MULTIPLIER_MARGIN = 0.25, 1.0
# Held-out rows say nothing of a square that balloons outside them. A fit that passes this
# multiple of the largest target, near the data, must make up for a handicap on its loss.
_CEILING, _RUNAWAY_HANDICAP = 1.8, 1.5
_PROBES = 1_500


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
    runs_away: bool = False

    def handicapped(self) -> "Trial":
        return replace(self, losses=_RUNAWAY_HANDICAP * self.losses) if self.runs_away else self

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
            continue
        since_gain += 1
        has_gained = first_good_enough(trials, 2.0) > 1
        if since_gain >= (_PATIENCE if has_gained else _PLATEAU_PATIENCE):
            break
    trials = [trial.handicapped() for trial in trials]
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
    largest_target: float | None = None  #: None lets a fit grow freely outside the data

    def best_trial(self, kernel: Kernel) -> Trial:
        """Return the chosen alpha for `kernel`."""
        features, landmarks = fit_features(
            kernel, self.X, self.n_components, intercept=self.intercept, seed=self.seed
        )
        basis = features(self.X)
        whole = self.task.pose(features, basis, self.rows)
        alphas = falling_alphas(whole.natural_alpha()) if self.alpha is None else [self.alpha]
        if self.splits is None:
            path = _leave_one_out_path(whole, alphas)
        else:
            cone = Cone("diagonal", basis[landmarks]) if self.on_atoms else None
            path = self._cross_validated_path(features, basis, cone, alphas)
        if self.largest_target is None:
            return choose_alpha(trial for trial, _ in path)
        probes, ceiling = features(_probes(self.X, self.seed)), _CEILING * self.largest_target
        return choose_alpha(
            replace(trial, runs_away=squared_norms(probes @ np.hstack(factors)).max() > ceiling)
            for trial, factors in path
        )

    def _cross_validated_path(
        self,
        features: KernelFeatures,
        basis: FloatArray,
        cone: Cone | None,
        alphas: Iterable[float],
    ) -> _Path:
        assert self.splits is not None
        solutions: list[SoSSolution | None] = [None] * len(self.splits)
        for alpha in alphas:
            losses = []
            for fold, (train, test) in enumerate(self.splits):
                posed = self.task.pose(features, basis[train], self.rows[train])
                problem = replace(posed, alpha=alpha)
                if cone is not None and is_least_squares(problem):
                    solution = solve_nnls(problem, cone, tol=PATH_TOLERANCE)
                else:
                    solution = solve_newton(problem, tol=PATH_TOLERANCE, start=solutions[fold])
                solutions[fold] = solution
                held_out = (features, basis[test], self.rows[test], solution.factors)
                losses.append(self.task.held_out_losses(*held_out))
            yield Trial(alpha, np.concatenate(losses)), solution.factors


def _probes(X: FloatArray, seed: int) -> FloatArray:
    """Return points in a box of twice the range of X, many of them on its faces and corners."""
    unit = np.random.default_rng(seed).uniform(-0.8, 1.8, (_PROBES, X.shape[1]))
    return X.min(axis=0) + np.ptp(X, axis=0) * np.clip(unit, -0.5, 1.5)


def _leave_one_out_path(problem: SoSProblem, alphas: Iterable[float]) -> _Path:
    solution = None
    for alpha in alphas:
        problem = replace(problem, alpha=alpha)
        solution = solve_newton(problem, tol=PATH_TOLERANCE, start=solution)
        values = np.maximum(leave_one_out_values(problem, solution), 0)
        yield Trial(alpha, problem.loss.weights * problem.loss.terms(values)), solution.factors


def _kernel(family: str, scales: FloatArray) -> Kernel:
    # The scales describe f. Its kernel k is squared, which shortens it, so k's are longer.
    if family == "rbf":
        return ConstantKernel(_AMPLITUDE, "fixed") * RBF(1.17 * scales, "fixed")
    return ConstantKernel(_AMPLITUDE, "fixed") * Matern(2.6 * scales, "fixed", nu=2.5)


def choose_kernel(
    search: Search,
    name: str,
    scales: FloatArray,
    *,
    n_jobs: int | None,
    report: Callable[[str], None],
) -> tuple[Kernel, Trial]:
    """Search each family's multiplier of `scales`, doubling or halving while that gains."""
    families = ("matern", "rbf") if name == "auto" else (name,)
    trials: dict[str, dict[float, Trial]] = {family: {} for family in families}
    pending = [(family, multiplier) for family in families for multiplier in _MULTIPLIERS]
    chosen: dict[str, float] = {}
    while pending:
        results = Parallel(n_jobs, return_as="generator")(
            delayed(search.best_trial)(_kernel(family, multiplier * scales))
            for family, multiplier in pending
        )
        for (family, multiplier), trial in zip(pending, results, strict=True):
            trials[family][multiplier] = trial
            report(
                f"{family}, length scales x {multiplier:g}: alpha {trial.alpha:.3g}, "
                f"held-out loss {trial.score:.6g}"
            )
        pending = []
        for family, tried in trials.items():
            best = list(tried)[first_good_enough(list(tried.values()), _MULTIPLIER_MARGIN)]
            chosen[family] = best
            shortest = min(tried)
            if best == shortest > 1 / _MAX_MULTIPLIER or (
                tried[best].runs_away and shortest > 0.25
            ):
                pending.append((family, shortest / 2))
            elif best == max(tried) < _MAX_MULTIPLIER:
                pending.append((family, best * 2))
    family = min(families, key=lambda family: trials[family][chosen[family]].score)
    return _kernel(family, chosen[family] * scales), trials[family][chosen[family]]
