"""What an estimator hands to tuning: its data, its problem, and how to search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Columns
from posfn._kernels.basis import Features
from posfn._kernels.landmarks import Budget
from posfn._latent.terms import TableKernel
from posfn._solvers.problem import SoSProblem


@dataclass(frozen=True)
class Sample:
    """Validated training data, with rows of zero weight still in it."""

    X: FloatArray
    y: FloatArray | None
    weights: FloatArray
    groups: Any = None
    columns: Columns | None = None  #: how X was encoded

    @property
    def rows(self) -> IntArray:
        """The rows that count."""
        return np.flatnonzero(self.weights > 0)


class Task(ABC):
    """One estimator's problem on its data. `rows` index that data; `basis` is their features."""

    @abstractmethod
    def pose(self, features: Features, basis: FloatArray, rows: IntArray) -> SoSProblem:
        """Return the problem on `rows`, with any alpha."""

    def predict(
        self, features: Features, basis: FloatArray, factors: list[FloatArray]
    ) -> FloatArray:
        return squared_norms(basis @ np.hstack(factors))

    @abstractmethod
    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        """Return the weighted loss of each held-out row."""


@dataclass(frozen=True)
class TablePlan:
    """How a task uses the table kernel."""

    targets: FloatArray  #: the pilot fits their roots
    n_features: int = 32  #: under n_components="auto"
    tail: float = 0.01  #: the share at each end that may be gross outliers
    is_robust: bool = False  #: the pilot resists outliers of any size
    cross_fits: bool = False  #: each training row gets the value of a pilot that left it out
    are_proportions: bool = False  #: of as many trials as their weights


@dataclass(frozen=True)
class Plan:
    """How to build features for a task, and how widely to search."""

    #: From a seed, the scales in the units of X that the search for a kernel starts from.
    length_scales: Callable[[int], FloatArray]
    intercept: bool = True
    families: tuple[str, ...] = ("matern",)  #: what kernel="auto" tries
    multipliers: tuple[float, ...] = (1.0, 0.5)  #: of the scales, in order of preference
    budget: Budget | None = None
    n_folds: int | None = 5  #: None is approximate leave-one-out, for squared loss
    largest_target: float | None = None  #: what a fit should not far exceed outside the data
    needs_held_out: bool = False  #: cross-validate even when nothing is left to tune
    table: TablePlan | None = None


@dataclass(frozen=True)
class Settings:
    """The arguments that the kernel estimators share, checked."""

    kernel: Any
    alpha: float | None  #: None is tuned
    cone: str
    n_components: int | str | None
    solver: str
    tol: float
    max_iter: int | None
    cv: Any
    n_jobs: int | None
    seed: int
    verbose: int
    penalty: str = "frobenius"

    def penalty_for(self, kernel: Kernel) -> str:
        if self.penalty != "auto":
            return self.penalty
        return "trace" if isinstance(kernel, TableKernel) else "frobenius"

    def report(self, message: str) -> None:
        if self.verbose:
            print(f"[posfn] {message}", flush=True)
