"""A user's convex loss, known only as a CVXPY expression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn, Self

import cvxpy as cp
import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.compiled import Compiled
from posfn._solvers.losses import Loss


@dataclass(frozen=True)
class CustomLoss(Loss):
    """l(y, z) = function(y, offset + stretch * z), one entry a row or already summed."""

    function: Callable[[FloatArray, cp.Expression], cp.Expression]
    offset: float = 0.0
    stretch: float = 1.0

    has_conjugate = False

    def _apply(self, z: cp.Expression) -> cp.Expression:
        try:
            result = self.function(self.targets.copy(), self.offset + self.stretch * z)
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                "loss(y, f) must build a CVXPY expression from any subset of the rows, with "
                f"CVXPY's functions and not NumPy's. It raised: {error}"
            ) from error
        if not isinstance(result, cp.Expression) or result.shape not in ((), z.shape):
            raise ValueError(
                "loss(y, f) must return a CVXPY expression with one entry a row, or their sum; "
                f"got {type(result).__name__} of shape {getattr(result, 'shape', None)}."
            )
        return result

    def check(self) -> None:
        f = cp.Variable(len(self.targets))
        result = self._apply(f)
        if any(variable is not f for variable in result.variables()):
            raise ValueError("loss(y, f) must have no CVXPY variable but f.")
        if not result.is_convex():
            raise ValueError("loss(y, f) is not convex in f under CVXPY's rules.")
        if result.shape == () and np.ptp(self.weights) > 0:
            raise ValueError(
                "sample_weight needs a loss(y, f) with one entry a row, not their sum."
            )

    def has_symmetric_cones(self) -> bool:
        """Tell whether the interior-point method takes it, as it does no exponential cone."""
        objective = cp.Minimize(self.expression(cp.Variable(len(self.targets))))
        return Compiled(cp.Problem(objective), "interior", ()).cones.are_symmetric

    def terms(self, z: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            values = np.asarray(self._apply(cp.Constant(z)).value, dtype=float)
        return values if values.ndim else np.full(len(z), values / len(z))

    def expression(self, z: cp.Expression) -> cp.Expression:
        result = self._apply(z)
        return self.weights @ result if result.ndim else self.weights[0] * result

    def conjugate(self, u: FloatArray) -> NoReturn:
        raise TypeError("a loss given as a CVXPY expression has no known conjugate")

    conjugate_derivatives = conjugate

    def gap_scale(self, objective: float, z: FloatArray | None = None) -> float:
        return max(abs(objective), 1e-300)

    def unit(self) -> float:
        return (float(np.sqrt(np.mean((self.targets - self.offset) ** 2))) or 1.0) / self.stretch

    def size(self) -> float:
        """Measure the loss by how much it changes when z doubles from its typical size."""
        near, far = (self.terms(np.full(len(self.targets), k * self.unit())) for k in (1, 2))
        with np.errstate(invalid="ignore"):
            change = float(np.mean(np.abs(far - near)))
        return change if 0 < change < np.inf else 1.0

    def normalized(self) -> Self:
        weights = self.weights / (self.weights.mean() * self.size())
        return replace(self, weights=weights, stretch=self.stretch * self.unit())
