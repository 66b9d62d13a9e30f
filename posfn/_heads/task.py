"""What an estimator hands to tuning: its data, its problem, and how to search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Columns
from posfn._kernels.landmarks import Budget
from posfn._latent.likelihood import LINKS
from posfn._latent.rows import group_codes
from posfn._latent.terms import TableKernel
from posfn._solvers.problem import SoSProblem
from posfn._solvers.spline_problem import Misfit


@dataclass(frozen=True)
class Sample:
    """Validated training data, with rows of zero weight still in it."""

    X: FloatArray
    y: FloatArray | None
    weights: FloatArray
    groups: Any = None
    columns: Columns | None = None  #: how X was encoded
    is_censored: Any = None  #: the target is only known to lie beyond y

    @property
    def rows(self) -> IntArray:
        """The rows that count."""
        return np.flatnonzero(self.weights > 0)

    def codes(self, rows: IntArray) -> IntArray | None:
        """Return a number for each of these rows' groups, unless groups say nothing."""
        return None if self.groups is None else group_codes(np.asarray(self.groups)[rows])


class Task(ABC):
    """One estimator's problem on its data. `rows` index that data; `basis` is their features."""

    @abstractmethod
    def pose(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        """Return the problem on `rows`, with any alpha."""

    def predict(self, basis: FloatArray, factors: list[FloatArray]) -> FloatArray:
        return squared_norms(basis @ np.hstack(factors))

    @abstractmethod
    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        """Return the weighted loss of each held-out row."""


class ValueTask(Task):
    """A task whose loss is a function of the fit's values and the targets."""

    targets: FloatArray  #: what the head should fit: y less the floor, perhaps fenced
    has_exact_noise: ClassVar[bool] = False  #: the loss knows the noise's least size

    def of_levels(self, values: FloatArray) -> FloatArray:
        """Return predictions, from a column of values for each level."""
        return values[:, 0]

    @abstractmethod
    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        """Return the loss on `rows` of a function that is linear in its coefficients."""

    @abstractmethod
    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's expected curvature, and the residual that gives its slope."""


@dataclass(frozen=True)
class Plan:
    """How to build features for a task, and how widely to search."""

    targets: FloatArray  #: that the latent model, or a search for length scales, fits
    intercept: bool = True
    needs_held_out: bool = False  #: cross-validate even when nothing is left to tune

    # On the latent model.
    links: tuple[str, ...] = LINKS
    power: float = 1.0  #: of the mean, in the variance that the loss assumes
    interactions: bool = True
    tail: float = 0.01  #: the share at each end that may be gross outliers
    is_robust: bool = False  #: it follows about the median
    is_mean: bool = False  #: the head estimates what the latent model does, and keeps the total
    match_total: bool = False  #: the user asked for that, so it must be exact
    n_features: int = 12  #: under n_components="auto"

    # On landmarks.
    families: tuple[str, ...] = ("matern",)  #: what kernel="auto" tries on a smaller cone
    multipliers: tuple[float, ...] = (1.0, 0.5)  #: of the length scales, in order of preference
    budget: Budget | None = None
    n_folds: int | None = 5  #: None is approximate leave-one-out, for squared loss
    largest_target: float | None = None  #: what a fit should not far exceed outside the data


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
    penalty: str = "frobenius"

    @property
    def is_latent(self) -> bool:
        """Whether the head stands on the latent model, and not on a kernel's landmarks."""
        is_learned = isinstance(self.kernel, TableKernel) or self.kernel == "auto"
        return is_learned and self.cone == "full"

    def penalty_for(self, kernel: Kernel) -> str:
        if self.penalty != "auto":
            return self.penalty
        return "trace" if isinstance(kernel, TableKernel) else "frobenius"
