"""The held-out losses of one kernel, along a path of alphas."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.folds import Split, held_out
from posfn._heads.path import Trial, choose_alpha, falling_alphas
from posfn._heads.squares import rough_path
from posfn._heads.task import Plan, Task
from posfn._kernels.landmarks import fit_features
from posfn._solvers.cones import Cone
from posfn._solvers.newton import leave_one_out_values, solve_newton
from posfn._solvers.penalty import heavy_alpha, penalised
from posfn._solvers.problem import SoSProblem
from posfn._solvers.solver import PATH_TOLERANCE

_Path = Iterator[tuple[Trial, list[FloatArray]]]  # with the factors of one of its fits

# Held-out rows say nothing of a square that balloons outside them. A fit that passes this
# multiple of the largest target, near the data, runs away.
_CEILING = 1.8
_PROBES, _PROBE_ENTRIES = 1_500, 5_000_000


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
        whole = self.task.pose(basis, self.rows)
        # Solves with a barrier are slow and rough, so their path is coarser and ends sooner.
        coarse = whole.loss.dual_box() is not None
        first = heavy_alpha(whole, self.penalty) if near is None else near
        alphas = list(falling_alphas(first, coarse)) if self.alpha is None else [self.alpha]
        if self.splits is None:
            path = _leave_one_out_path(whole, alphas, self.penalty)
        else:
            cone = Cone("diagonal", basis[landmarks]) if self.on_atoms else Cone()
            path = self._cross_validated_path(basis, cone, alphas)
        if self.plan.largest_target is None:
            return choose_alpha((trial for trial, _ in path), coarse)
        probes, ceiling = features(_probes(self.X, self.seed)), _CEILING * self.plan.largest_target
        checked = (
            replace(trial, runs_away=squared_norms(probes @ np.hstack(factors)).max() > ceiling)
            for trial, factors in path
        )
        return choose_alpha(checked, coarse)

    def _cross_validated_path(self, basis: FloatArray, cone: Cone, alphas: list[float]) -> _Path:
        assert self.splits is not None
        task = self.task
        latest: list[FloatArray] = []

        def path(train: IntArray, test: IntArray) -> Iterator[FloatArray]:
            for factors in rough_path(
                task, basis[train], self.rows[train], alphas, self.penalty, cone
            ):
                latest[:] = factors
                yield task.predict(basis[test], factors)

        for alpha, predictions in zip(alphas, held_out(path, self.splits), strict=True):
            yield Trial(alpha, task.losses(self.held_out_rows, predictions), predictions), latest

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
