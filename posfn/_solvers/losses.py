"""Separable convex losses: their value, their conjugate and their CVXPY expression.

The dual variable u is minus the loss's slope, so `conjugate(u)` is the sum of l*(-u).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from scipy.special import exprel

from posfn._base.typing import FloatArray

# A gap is relative to at most this multiple of the loss under the median weight, so that a few
# heavy rows cannot hide the rest. Ordinary weights stay below it.
_HEAVY = 100.0
_OUTLYING = 10.0  # times the median target; a larger one counts only as far as the fit follows it


@dataclass(frozen=True)
class Loss(ABC):
    """The sum over rows of weights * l(targets, z). Every weight is positive."""

    targets: FloatArray
    weights: FloatArray

    #: Scaling targets and z by s scales the loss by s**degree, up to a constant.
    degree: ClassVar[int]
    has_conjugate: ClassVar[bool] = True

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

    def dual_at(self, z: FloatArray, u: FloatArray) -> FloatArray:
        """Return u, or minus the slope at z if a step in u could leave the conjugate's domain."""
        return u

    def dual_box(self) -> tuple[FloatArray, FloatArray] | None:
        """Return the bounds on u, if the loss's slope is bounded."""
        return None

    def nearest_dual(self, u: FloatArray) -> FloatArray:
        """Move `u` into the conjugate's domain, outside which it would bound nothing."""
        box = self.dual_box()
        return u if box is None else np.clip(u, *box)

    def confine(self, u: FloatArray, move: FloatArray) -> FloatArray:
        """Cut `move` short where it would leave the conjugate's domain, its box apart."""
        return move

    def typical_curvature(self) -> FloatArray:
        """Return the conjugate's curvature at the scale of the data."""
        return 0.5 * self.unit() ** 2 / self.size() / self.weights

    def objective_size(self, objective: float) -> float:
        """Return the size of an objective that has this loss. It is never zero."""
        return max(abs(objective), self._exact_fit, 1e-300)

    def gap_scale(self, objective: float, z: FloatArray | None = None) -> float:
        """Return what a duality gap is relative to, if the objective holds no constant.

        Given the fit `z`, it also leaves out the loss of outliers that the fit does not follow.
        """
        size = self._typical_size if z is None else self._followed_size(z)
        return min(self.objective_size(objective), _HEAVY * size or np.inf)

    def _followed_size(self, z: FloatArray) -> float:
        return self._typical_size

    @cached_property
    def _typical_size(self) -> float:
        """The loss at z = 0, had every row the median weight."""
        return float(np.median(self.weights) * self.terms(np.zeros_like(self.targets)).sum())

    @cached_property
    def _exact_fit(self) -> float:
        """A loss that counts as none, so that a fit whose error is round-off can converge."""
        zeros = np.zeros_like(self.targets)
        whole = min(self.value(zeros), _HEAVY * self._typical_size)
        if np.ptp(self.targets) <= 1e-12 * np.abs(self.targets).max():
            return 1e-9 * whole
        # A large offset must not hide how the targets vary about it.
        spread = np.median(self.weights) * self.terms(zeros + np.median(self.targets)).sum()
        return float(min(1e-9 * whole, spread))

    @cached_property
    def pinned_row(self) -> int | None:
        """A row so heavy that the fit is likely to meet its target exactly."""
        row = int(np.argmax(self.weights))
        return row if self.weights[row] > _HEAVY * np.median(self.weights) else None

    def pinning_multiple(self, z: FloatArray, pull: float) -> float:
        """Return the multiple of z that suits the pinned row. `pull` is the penalties' slope."""
        row = self.pinned_row
        return float(self.targets[row] / z[row]) if z[row] else 1.0

    def without_constant(self) -> tuple[Self, float]:
        """Return this loss less the part that no z >= 0 can remove, and that part."""
        is_below, lifted = self.targets < 0, self._lifted()
        if lifted is None or not is_below.any():
            return self, 0.0
        # With nothing to fit above zero the answer is zero, and that part is its only scale.
        if self.targets.max() <= 1e-9 * np.median(np.abs(self.targets)):
            return self, 0.0
        least = self.terms(np.zeros_like(self.targets))[is_below]
        return lifted, float(self.weights[is_below] @ least)

    def _lifted(self) -> Self | None:
        """Return a loss with no negative target that differs by a constant for z >= 0, if known."""
        return None

    def unit(self) -> float:
        """Return the typical size of z."""
        peak = np.max(np.abs(self.targets), initial=0.0)
        if peak == 0:
            return 1.0
        return float(peak * np.sqrt(np.average((self.targets / peak) ** 2, weights=self.weights)))

    def size(self) -> float:
        """Return how much a row's loss changes when z changes by its typical size."""
        return self.unit() ** self.degree

    def normalized(self) -> Self:
        """Return the loss of z / unit, over size and the mean weight, up to a constant."""
        weights = self.weights / self.weights.mean()
        return replace(self, targets=self.targets / self.unit(), weights=weights)


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """l(y, z) = (y - z)**2."""

    #: How far below its target each row aims. That adds 2 * depth * z to l, which is the loss
    #: of the lower target without the square of the depth, whose round-off would drown the rest.
    depths: FloatArray | float = field(default=0.0, kw_only=True)

    degree = 2

    def terms(self, z: FloatArray) -> FloatArray:
        return (self.targets - z) ** 2 + 2 * self.depths * z

    def expression(self, z: cp.Expression) -> cp.Expression:
        squares = cp.sum_squares(cp.multiply(np.sqrt(self.weights), z - self.targets))
        return squares + 2 * (self.weights * self.depths) @ z if np.any(self.depths) else squares

    def conjugate(self, u: FloatArray) -> float:
        u = u + 2 * self.weights * self.depths
        return float(u @ (u / (4 * self.weights) - self.targets))

    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        curvature = 0.5 / self.weights
        return curvature * u + self.depths - self.targets, curvature

    def _followed_size(self, z: FloatArray) -> float:
        # A heavier row nearby can hold the fit away from an outlier, whose loss is then a constant.
        weights, ordinary = self._ordinary_rows
        followed = np.minimum(np.abs(self.targets), np.maximum(np.abs(z), ordinary))
        return min(float(weights @ followed**2) or np.inf, self._typical_size)

    @cached_property
    def _ordinary_rows(self) -> tuple[FloatArray, float]:
        """The weights, capped at their median, and the largest target that is no outlier."""
        sizes = np.abs(self.targets[self.targets != 0])
        ordinary = _OUTLYING * float(np.median(sizes)) if len(sizes) else 0.0
        return np.minimum(self.weights, np.median(self.weights)), ordinary

    def _lifted(self) -> Self:
        targets = np.maximum(self.targets, 0)
        return replace(self, targets=targets, depths=targets - self.targets)

    def normalized(self) -> Self:
        return replace(super().normalized(), depths=self.depths / self.unit())


@dataclass(frozen=True)
class HuberLoss(SquaredLoss):
    """l(y, z) = r**2 for |r| = |y - z| up to delta, and 2 delta |r| - delta**2 beyond."""

    delta: float

    def terms(self, z: FloatArray) -> FloatArray:
        size = np.abs(self.targets - z)
        inner = np.minimum(size, self.delta - self.depths)
        return inner * (2 * size - inner) + 2 * self.depths * z

    def expression(self, z: cp.Expression) -> cp.Expression:
        threshold: Any = self.delta  # CVXPY takes a float, but annotates an int
        terms = cp.huber(z + self.depths - self.targets, threshold) - self.depths**2
        return self.weights @ terms

    def _lifted(self) -> Self:
        return replace(super()._lifted(), depths=np.clip(-self.targets, 0, self.delta))

    def dual_box(self) -> tuple[FloatArray, FloatArray]:
        return -2 * self.delta * self.weights, 2 * self.delta * self.weights

    def size(self) -> float:
        return self.unit() * min(self.unit(), 2 * self.delta)

    def normalized(self) -> Self:
        # Its degree is 2, whatever its size.
        unit, plain = self.unit(), super().normalized()
        return replace(
            plain, delta=self.delta / unit, weights=plain.weights * unit**2 / self.size()
        )


@dataclass(frozen=True)
class PinballLoss(Loss):
    """l(y, z) = max(level * (y - z), (level - 1) * (y - z)), with a level for each row."""

    levels: FloatArray

    degree = 1

    def terms(self, z: FloatArray) -> FloatArray:
        return pinball(self.targets - z, self.levels)

    def expression(self, z: cp.Expression) -> cp.Expression:
        residuals = self.targets - z
        return self.weights @ cp.pos(residuals) + (self.weights * (self.levels - 1)) @ residuals

    def conjugate(self, u: FloatArray) -> float:
        return float(-u @ self.targets)

    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        return -self.targets, np.zeros_like(u)

    def dual_box(self) -> tuple[FloatArray, FloatArray]:
        return self.weights * (self.levels - 1), self.weights * self.levels

    def _lifted(self) -> Self:
        return replace(self, targets=np.maximum(self.targets, 0))


def pinball(residuals: FloatArray, levels: FloatArray) -> FloatArray:
    return np.maximum(levels * residuals, (levels - 1) * residuals)


@dataclass(frozen=True)
class LogLoss(Loss):
    """l(y, z) = -log(z - y). The targets are zero, or minus a floor that is added to z."""

    typical: float  #: the size of z
    #: The weights' sum, had every row of the data the median weight. Rows of no count are not here.
    typical_total: float = field(default=np.inf, kw_only=True)

    degree = 0

    def terms(self, z: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return -np.log(z - self.targets)

    def expression(self, z: cp.Expression) -> cp.Expression:
        return -self.weights @ cp.log(z - self.targets)

    def conjugate(self, u: FloatArray) -> float:
        return float(self.weights @ (np.log(self.weights / u) - 1) - u @ self.targets)

    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        return -self.weights / u - self.targets, self.weights / u / u

    def dual_start(self) -> FloatArray:
        # Twice the stationary value, so that S has a positive part and Q starts above zero.
        return 2 * self.weights / self.typical

    def nearest_dual(self, u: FloatArray) -> FloatArray:
        return np.where(u > 0, u, self.dual_start())

    def confine(self, u: FloatArray, move: FloatArray) -> FloatArray:
        return np.maximum(move, -0.9 * u)

    def pinning_multiple(self, z: FloatArray, pull: float) -> float:
        # A count's target is where the logarithm balances the linear term.
        if pull <= 0 or np.any(z <= self.targets):
            return 1.0
        return float(self.weights @ (z / (z - self.targets))) / pull

    def objective_size(self, objective: float) -> float:
        return float(self.weights.sum())  # the objective's zero depends on the units

    @cached_property
    def _typical_size(self) -> float:
        return min(float(np.median(self.weights) * len(self.weights)), self.typical_total)

    def unit(self) -> float:
        return self.typical

    def normalized(self) -> Self:
        return replace(super().normalized(), typical=1.0)


class SpellLoss(Loss):
    """l(d, z) = -log((1 - exp(-d z)) / d): an event came within a span d, at the mean rate z.

    The targets are the spans. At d = 0 it is -log z, for an event at a known time.
    """

    degree = 0

    def terms(self, z: FloatArray) -> FloatArray:
        return -np.log(z * exprel(-self.targets * z))

    def expression(self, z: cp.Expression) -> cp.Expression:
        is_exact = self.targets < 1e-4  # a conic solver cannot resolve a shorter span
        spans, total = self.targets[~is_exact], cp.Constant(0.0)
        if is_exact.any():
            total -= self.weights[is_exact] @ cp.log(z[is_exact])
        if len(spans):
            chances = 1 - cp.exp(-cp.multiply(spans, z[~is_exact]))
            total -= self.weights[~is_exact] @ (cp.log(chances) - np.log(spans))
        return total

    def _rates(self, u: FloatArray) -> FloatArray:
        return self.weights / u / exprel(np.log1p(self.targets * self.weights / u))

    def conjugate(self, u: FloatArray) -> float:
        return float(-u @ self._rates(u) - self.weights @ np.log(u / self.weights + self.targets))

    def conjugate_derivatives(self, u: FloatArray) -> tuple[FloatArray, FloatArray]:
        return -self._rates(u), 1 / (u * (u / self.weights + self.targets))

    def dual_at(self, z: FloatArray, u: FloatArray) -> FloatArray:
        return self.weights / (z * exprel(np.minimum(self.targets * z, 100)))

    def gap_scale(self, objective: float, z: FloatArray | None = None) -> float:
        return max(float(self.weights.sum()), 1.0)

    def unit(self) -> float:
        return 1.0
