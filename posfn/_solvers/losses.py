"""Separable convex losses: their value, their conjugate and their CVXPY expression.

The dual variable u is minus the loss's slope, so `conjugate(u)` is the sum of l*(-u).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np

from posfn._typing import FloatArray, IntArray


@dataclass(frozen=True)
class Loss(ABC):
    """The sum over rows of weights * l(targets, z). Every weight is positive."""

    targets: FloatArray
    weights: FloatArray

    #: Scaling targets and z by s scales the loss by s**degree, up to a constant.
    degree: ClassVar[int]

    @abstractmethod
    def terms(self, z: FloatArray) -> FloatArray:
        """Return each row's loss, before its weight."""

    @abstractmethod
    def expression(self, z: cp.Expression) -> cp.Expression:
        """Return the loss as a CVXPY expression."""

    @abstractmethod
    def conjugate(self, u: FloatArray) -> float:
        """Return the loss's term of the dual objective."""

    @abstractmethod
    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the diagonal Hessian of `conjugate`."""

    def value(self, z: FloatArray) -> float:
        return float(self.weights @ self.terms(z))

    def dual_start(self) -> FloatArray:
        """Return a point inside the conjugate's domain."""
        return np.zeros_like(self.targets)

    def typical_curvature(self) -> FloatArray:
        """Return the conjugate's curvature at the scale of the data."""
        return 0.5 * self.unit() ** (2 - self.degree) / self.weights

    def gap_scale(self, objective: float) -> float:
        """Return what a duality gap is relative to."""
        # The floor lets an exact fit, whose objective is round-off, converge.
        return max(abs(objective), 1e-9 * self.value(np.zeros_like(self.targets)), 1e-300)

    def unit(self) -> float:
        """Return the typical size of z."""
        peak = np.max(np.abs(self.targets), initial=0.0)
        if peak == 0:
            return 1.0
        return float(peak * np.sqrt(np.average((self.targets / peak) ** 2, weights=self.weights)))

    def rescaled(self, unit: float, weight: float) -> Self:
        """Return the loss of z / unit, with the weights divided by `weight`."""
        return replace(self, targets=self.targets / unit, weights=self.weights / weight)

    def take(self, rows: IntArray) -> Self:
        return replace(self, targets=self.targets[rows], weights=self.weights[rows])


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """l(y, z) = (y - z)**2."""

    degree = 2

    def terms(self, z: FloatArray) -> FloatArray:
        return (self.targets - z) ** 2

    def expression(self, z: cp.Expression) -> cp.Expression:
        return cp.sum_squares(cp.multiply(np.sqrt(self.weights), z - self.targets))

    def conjugate(self, u: FloatArray) -> float:
        return float(u @ (u / (4 * self.weights) - self.targets))

    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        curvature = 0.5 / self.weights
        return curvature * u - self.targets, curvature
