"""The held-out losses of one kernel, along a path of alphas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.folds import Split
from posfn._heads.path import Trial, choose_alpha, falling_alphas
from posfn._heads.task import Plan, Task
from posfn._kernels.landmarks import KernelFeatures, fit_features
from posfn._latent.model import Fit, Pilot
from posfn._latent.terms import TableFeatures
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_for_tuning
from posfn._solvers.newton import leave_one_out_values, solve_newton
from posfn._solvers.penalty import heavy_alpha, penalised
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.solver import PATH_TOLERANCE

_Path = Iterator[tuple[Trial, list[FloatArray]]]  # with the factors of one of its fits

# Held-out rows say nothing of a square that balloons outside them. A fit that passes this
# multiple of the largest target, near the data, runs away.
_CEILING = 1.8
_PROBES, _PROBE_ENTRIES = 1_500, 5_000_000


@dataclass(frozen=True)
class Tuned:
    """A kernel and alpha, with what the search learned on the way."""

    kernel: Kernel
    alpha: float
    rows: IntArray | None = None  #: the rows that were held out
    trial: Trial | None = None  #: their losses and predictions
    rivals: tuple[tuple[Kernel, Trial], ...] = ()  #: kernels of the same family that lost
    tried: tuple[tuple[Kernel, Trial], ...] = ()  #: every kernel, with its best alpha
    features: TableFeatures | None = None  #: of a table kernel, whose search finds them
    crossed: tuple[IntArray, FloatArray] | None = None  #: rows, and the first feature held out
    pilot: tuple[Pilot, Fit] | None = None  #: that the features follow

    def results(self) -> dict[str, list[Any]]:
        """Return an entry for each kernel and alpha that was tried."""
        entries = [(kernel, *step) for kernel, trial in self.tried for step in trial.path]
        chosen = [kernel is self.kernel and alpha == self.alpha for kernel, alpha, _ in entries]
        return {
            "kernel": [str(kernel) for kernel, _, _ in entries],
            "alpha": [float(alpha) for _, alpha, _ in entries],
            "loss": [score for _, _, score in entries],
            "chosen": chosen,
        }


@dataclass(frozen=True)
class Search:
    """Held-out losses of a task on some of its rows."""

    task: Task
    plan: Plan
    X: FloatArray  #: the points of `rows`
    rows: IntArray
    splits: list[Split] | None  #: positions in `rows`; None is approximate leave-one-out
    alpha: float | None  #: None is tuned
    on_atoms: bool  #: stand in for the paper's cones with a >= 0 on the landmarks
    n_components: int | str | None
    seed: int
    penalty: str

    def best_trial(self, kernel: Kernel, near: float | None = None) -> Trial:
        """Return the chosen alpha for `kernel`, on a path from just above `near` if given."""
        features, landmarks = fit_features(
            kernel,
            self.X,
            self.n_components,
            intercept=self.plan.intercept,
            seed=self.seed,
            budget=self.plan.budget,
        )
        basis = features(self.X)
        whole = self._pose(features, basis, self.rows)
        # Solves with a barrier are slow and rough, so their path is coarser and ends sooner.
        coarse = whole.loss.dual_box() is not None
        first = heavy_alpha(whole, self.penalty) if near is None else near
        alphas = falling_alphas(first, coarse) if self.alpha is None else [self.alpha]
        if self.splits is None:
            path = _leave_one_out_path(whole, alphas, self.penalty)
        else:
            cone = Cone("diagonal", basis[landmarks]) if self.on_atoms else Cone()
            path = self._cross_validated_path(features, basis, cone, alphas)
        if self.plan.largest_target is None:
            return choose_alpha((trial for trial, _ in path), coarse)
        probes, ceiling = features(_probes(self.X, self.seed)), _CEILING * self.plan.largest_target
        checked = (
            replace(trial, runs_away=squared_norms(probes @ np.hstack(factors)).max() > ceiling)
            for trial, factors in path
        )
        return choose_alpha(checked, coarse)

    def _pose(self, features: KernelFeatures, basis: FloatArray, rows: IntArray) -> SoSProblem:
        """Pose the task without a constraint on its total, which costs much and moves little."""
        return replace(self.task.pose(features, basis, rows), total=None)

    def _cross_validated_path(
        self,
        features: KernelFeatures,
        basis: FloatArray,
        cone: Cone,
        alphas: Iterable[float],
    ) -> _Path:
        assert self.splits is not None
        problems = [self._pose(features, basis[rows], self.rows[rows]) for rows, _ in self.splits]
        solutions: list[SoSSolution | None] = [None] * len(problems)
        for alpha in alphas:
            parts = []
            for fold, (_, test) in enumerate(self.splits):
                problem = penalised(problems[fold], alpha, self.penalty)
                solver, used = choose_for_tuning(problem, cone)
                solutions[fold] = solution = solver.solve_roughly(problem, used, solutions[fold])
                parts.append(self.task.predict(features, basis[test], solution.factors))
            predictions = np.concatenate(parts)
            losses = self.task.losses(self.held_out_rows, predictions)
            yield Trial(alpha, losses, predictions), solution.factors

    @property
    def held_out_rows(self) -> IntArray:
        """The rows that a trial's losses and predictions belong to."""
        if self.splits is None:
            return self.rows
        return self.rows[np.concatenate([test for _, test in self.splits])]


def _probes(X: FloatArray, seed: int) -> FloatArray:
    """Return points in a box of twice the range of X, many of them on its faces and corners."""
    count = min(_PROBES, max(_PROBE_ENTRIES // X.shape[1], len(X)))
    unit = np.random.default_rng(seed).uniform(-0.8, 1.8, (count, X.shape[1]))
    return X.min(axis=0) + np.ptp(X, axis=0) * np.clip(unit, -0.5, 1.5)


def _leave_one_out_path(posed: SoSProblem, alphas: Iterable[float], penalty: str) -> _Path:
    solution = None
    for alpha in alphas:
        problem = penalised(posed, alpha, penalty)
        solution = solve_newton(problem, tol=PATH_TOLERANCE, start=solution)
        values = np.maximum(leave_one_out_values(problem, solution), 0)
        yield Trial(alpha, problem.loss.weights * problem.loss.terms(values)), solution.factors
