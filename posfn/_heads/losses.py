"""The problems that the regressor's losses pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import boxcox, xlogy

from posfn._base.linalg import weighted_gram
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.task import ValueTask
from posfn._solvers.custom_loss import CustomLoss
from posfn._solvers.losses import HuberLoss, LogLoss, Loss, PinballLoss, SquaredLoss
from posfn._solvers.problem import SoSProblem
from posfn._solvers.spline_problem import Misfit

_LEAST_VARIANCE = 0.02  # of a count or a proportion, beside that at the mean


@dataclass(frozen=True)
class Regression(ValueTask):
    """Squared loss, and what the other losses share with it."""

    y: FloatArray
    targets: FloatArray
    weights: FloatArray
    bound: float = 0.0
    trace_penalty: float = 0.0

    weighs_rows: ClassVar[bool] = True  #: a weight repeats a row, and is not its trials

    def loss(self, rows: IntArray) -> Loss:
        return SquaredLoss(self.targets[rows], self.weights[rows])

    def pose(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        problem = self._unpenalised(basis, rows)
        if self.trace_penalty:
            trace = self.trace_penalty * np.eye(basis.shape[1])[None]
            linear = trace if problem.linear is None else problem.linear + trace
            problem = replace(problem, linear=linear)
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
        return Misfit(design, self.loss(rows))

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        loss = self.loss(rows)
        stiffness = 2 * self.weights[rows] * (loss.size() / loss.unit() / loss.unit())
        return stiffness, self.targets[rows] - fitted


@dataclass(frozen=True, kw_only=True)
class TweedieRegression(Regression):
    """The sum of w m^(1 - power) (f - y log f): a log loss where y > 0, and a linear term.

    Where f is the mean m, that has the slope of Tweedie's deviance. Power 1 is Poisson's.
    """

    power: float
    means: FloatArray

    weighs_rows = False

    @cached_property
    def _mean(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    @cached_property
    def _weights(self) -> FloatArray:
        return self.weights * self.means ** (1 - self.power)

    def about(self, rows: IntArray, fitted: FloatArray) -> Self:
        """Return the task whose means on `rows` are these fitted ones."""
        means, positive = self.means.copy(), self.y[self.y > 0]
        least = min(_LEAST_VARIANCE * self._mean, positive.min()) if len(positive) else 1.0
        means[rows] = np.maximum(self.bound + fitted, least)
        return replace(self, means=means)

    def _unpenalised(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        part, linear = self.misfit(basis, rows), weighted_gram(basis, self._weights[rows])[None]
        return SoSProblem(part.design, part.loss, 1.0, linear=linear, constant=part.constant)

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        weights = self._weights[rows]
        counts, linear = weights * self.y[rows], weights @ design
        constant = self.bound * float(weights.sum())
        if not (seen := counts > 0).any():  # only the linear term is left, so the fit is zero
            return Misfit(design, SquaredLoss(np.zeros(len(rows)), weights), linear, constant)
        floors = np.full(seen.sum(), -self.bound)
        total = float(np.median(self.weights[rows]) * (counts / self.weights[rows]).sum())
        loss = LogLoss(floors, counts[seen], self._mean, typical_total=total)
        return Misfit(design[seen], loss, linear, constant)

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        means = np.maximum(self.bound + fitted, _LEAST_VARIANCE * self._mean or 1.0)
        return self.weights[rows] / means**self.power, self.targets[rows] - fitted

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        # A fold that saw no counts predicts zero for every setting, and must not hide the rest.
        y, f = self.y[rows], np.maximum(self.bound + predictions, 1e-12 * self._mean + 1e-300)
        ratios, lower = y / f, 2 - self.power
        if self.power == 1:
            halves = xlogy(ratios, ratios) - ratios + 1
        else:  # the Box-Cox transform is the logarithm at Gamma's power
            halves = (ratios - 1 - boxcox(ratios, lower)) / (self.power - 1)
        return 2 * self.weights[rows] * f**lower * halves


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
