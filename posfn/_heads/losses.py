"""The problems that the regressor's losses pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy

from posfn._base.linalg import weighted_gram
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.task import Task
from posfn._kernels.basis import Features
from posfn._solvers.custom_loss import CustomLoss
from posfn._solvers.losses import HuberLoss, LogLoss, Loss, PinballLoss, SquaredLoss
from posfn._solvers.problem import SoSProblem
from posfn._solvers.spline_problem import Misfit

_LEAST_VARIANCE = 0.02  # of a count or a proportion, beside that at the mean


@dataclass(frozen=True)
class Regression(Task):
    """Squared loss, and what the other losses share with it."""

    y: FloatArray
    targets: FloatArray  #: what the sum of squares should fit: y less the bound, perhaps fenced
    weights: FloatArray
    bound: float = 0.0
    trace_penalty: float = 0.0
    match_total: bool = False

    weighs_rows: ClassVar[bool] = True  #: a weight repeats a row, and is not its trials
    has_exact_noise: ClassVar[bool] = False  #: the loss knows the noise's least size

    def loss(self, rows: IntArray) -> Loss:
        return SquaredLoss(self.targets[rows], self.weights[rows])

    def pose(self, features: Features, basis: FloatArray, rows: IntArray) -> SoSProblem:
        problem = self._unpenalised(basis, rows)
        if self.trace_penalty:
            trace = self.trace_penalty * np.eye(basis.shape[1])[None]
            linear = trace if problem.linear is None else problem.linear + trace
            problem = replace(problem, linear=linear)
        if self.match_total:
            total = float(self.weights[rows] @ (self.y[rows] - self.bound))
            problem = replace(
                problem, total=(weighted_gram(basis, self.weights[rows])[None], total)
            )
        return problem

    def tamed(self) -> Self:
        """Return the task to tune on: no target is further below the bound than any is above.

        No fit can follow a code such as -9999, yet its loss would choose the kernel and alpha.
        """
        if (top := self.targets[self.weights > 0].max()) <= 0:
            return self
        y = np.maximum(self.y, self.bound - top)
        return replace(self, y=y, targets=np.maximum(self.targets, -top))

    def _unpenalised(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        return SoSProblem(basis, self.loss(rows), alpha=1.0)

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        return self.weights[rows] * self.loss(rows).terms(predictions)

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        """Return the loss on `rows` of a function that is linear in its coefficients."""
        return Misfit(design, self.loss(rows))

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's expected curvature, and the residual that gives its slope."""
        loss = self.loss(rows)
        stiffness = 2 * self.weights[rows] * (loss.size() / loss.unit() / loss.unit())
        return stiffness, self.targets[rows] - fitted


class PoissonRegression(Regression):
    """The sum of w (f - y log f): a log loss on the rows with y > 0, and a linear term."""

    weighs_rows = False

    @cached_property
    def _mean(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    def _unpenalised(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        part, linear = self.misfit(basis, rows), weighted_gram(basis, self.weights[rows])[None]
        return SoSProblem(part.design, part.loss, 1.0, linear=linear, constant=part.constant)

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        counts, linear = self.weights[rows] * self.y[rows], self.weights[rows] @ design
        constant = self.bound * float(self.weights[rows].sum())
        if not (seen := counts > 0).any():  # only the linear term is left, so the fit is zero
            nothing = SquaredLoss(np.zeros(len(rows)), self.weights[rows])
            return Misfit(design, nothing, linear, constant)
        floors = np.full(seen.sum(), -self.bound)
        total = float(np.median(self.weights[rows]) * self.y[rows].sum())
        loss = LogLoss(floors, counts[seen], self._mean, typical_total=total)
        return Misfit(design[seen], loss, linear, constant)

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        variances = np.maximum(self.bound + fitted, _LEAST_VARIANCE * self._mean or 1.0)
        return self.weights[rows] / variances, self.targets[rows] - fitted

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        # A fold that saw no counts predicts zero for every setting, and must not hide the rest.
        y, f = self.y[rows], np.maximum(self.bound + predictions, 1e-12 * self._mean + 1e-300)
        return 2 * self.weights[rows] * (xlogy(y, y / f) - y + f)


class BinomialRegression(Regression):
    """The sum of -w (y log f + (1 - y) log(1 - f)). Only a bounded spline can take it."""

    weighs_rows, has_exact_noise = False, True

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        counts = np.tile(self.weights[rows], 2) * np.r_[self.y[rows], 1 - self.y[rows]]
        floors, seen = np.repeat([-self.bound, self.bound - 1], len(rows)), counts > 0
        return Misfit(np.vstack([design, -design])[seen], LogLoss(floors[seen], counts[seen], 1.0))

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        weights, f = self.weights[rows], self.bound + fitted
        mean = np.average(self.y[rows], weights=weights)
        least = max(_LEAST_VARIANCE * mean * (1 - mean), 0.5 / (2 + weights.sum()))
        return weights / np.maximum(f * (1 - f), least), self.y[rows] - f

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        y, f = self.y[rows], np.clip(self.bound + predictions, 1e-12, 1 - 1e-12)
        return 2 * self.weights[rows] * (xlogy(y, y / f) + xlogy(1 - y, (1 - y) / (1 - f)))


@dataclass(frozen=True, kw_only=True)
class HuberRegression(Regression):
    delta: float

    def loss(self, rows: IntArray) -> Loss:
        return HuberLoss(self.targets[rows], self.weights[rows], self.delta)

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        residuals = self.targets[rows] - fitted
        # A threshold far below the noise is the absolute loss, whose pull the median sets.
        reach = max(self.delta, float(np.median(np.abs(residuals))))
        inside = np.mean(np.abs(residuals) <= reach)
        stiffness = 2 * self.weights[rows] * inside * self.delta / reach
        return stiffness, np.clip(residuals, -reach, reach) / inside


class AbsoluteRegression(Regression):
    def loss(self, rows: IntArray) -> Loss:
        return PinballLoss(self.targets[rows], 2 * self.weights[rows], np.full(len(rows), 0.5))

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        return self.weights[rows] * np.abs(self.targets[rows] - predictions)

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        density, residuals = density_at_fit(self.targets[rows], fitted)
        return 2 * density * self.weights[rows], residuals


def density_at_fit(targets: FloatArray, fitted: FloatArray) -> tuple[float, FloatArray]:
    """Return the residuals' density at zero, were they normal, and residuals as a median feels."""
    sizes = np.abs(residuals := targets - fitted)
    noise = max(1.4826 * np.median(sizes), 0.1 * sizes.mean(), 1e-9 * np.abs(targets).max()) or 1.0
    return float(0.4 / noise), 1.25 * np.clip(residuals, -3 * noise, 3 * noise)


@dataclass(frozen=True, kw_only=True)
class CustomRegression(Regression):
    """A CVXPY expression."""

    function: Callable[[Any, Any], Any]

    def loss(self, rows: IntArray) -> CustomLoss:
        return CustomLoss(self.y[rows], self.weights[rows], self.function, self.bound)
