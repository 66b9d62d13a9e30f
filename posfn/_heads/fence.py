"""The fence that tames gross outliers, for any loss that is linear far from the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._heads.losses import Regression
from posfn._heads.medians import LocalMedians
from posfn._heads.shapes.spline import Spline
from posfn._heads.squares import Squares, Total
from posfn._heads.task import ValueTask
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.spline_problem import Misfit

_TAIL_SHARE, _FENCE = 0.1, 10.0  # the fence stands this many spreads beyond the two tails
_EXACT_FIT = 1e-3  # a held-out error on a constant that is not worth lowering, relatively


@dataclass(frozen=True)
class Fenced(ValueTask):
    """A task whose targets are pulled in to a fence.

    Tolerances are relative to the objective, which one gross outlier can swamp. While the fit
    stays inside the fence, pulling a target in changes only a constant.
    """

    exact: Regression
    low: float
    high: float
    reach: float  #: of the fence, beyond `low` and `high`
    delta: float  #: the loss is linear in residuals beyond this
    is_constant: bool  #: every target is the same

    @classmethod
    def around(
        cls, task: Regression, local: LocalMedians, *, delta: float = 0.0, share: float = 1.0
    ) -> Self:
        """Fence `task`, leaving inside all but `share` of each tail, at least."""
        share = min(share, _TAIL_SHARE)
        targets, medians = task.targets[task.weights > 0], local.medians - task.bound
        above = targets[targets > 0] if targets.max() > 0 else np.zeros(1)
        # The neighbours' medians keep a narrow peak or trough of the signal inside.
        low = min(float(np.quantile(targets, share, method="higher")), medians.min())
        high = max(float(np.quantile(above, 1 - share, method="lower")), medians.max())
        reach = _FENCE * (max(high - low, 0) or abs(high) or local.noise) + 2 * delta
        return cls(task, low, high, reach, delta, np.ptp(targets) == 0)

    @cached_property
    def inner(self) -> Regression:
        """The task with its targets pulled in."""
        targets = np.clip(self.exact.targets, self.low - self.reach, self.high + self.reach)
        return replace(self.exact, targets=targets)

    @property
    def targets(self) -> FloatArray:  # type: ignore[override]
        return self.inner.targets

    def misfit(self, design: FloatArray, rows: IntArray) -> Misfit:
        return self.inner.misfit(design, rows)

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.inner.linearised(rows, fitted)

    def pose(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        return self.inner.pose(basis, rows)

    def predict(self, basis: FloatArray, factors: list[FloatArray]) -> FloatArray:
        return self.inner.predict(basis, factors)

    def of_levels(self, values: FloatArray) -> FloatArray:
        return self.inner.of_levels(values)

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        losses = self.inner.losses(rows, predictions)
        if not self.is_constant:
            return losses
        # On a constant, a falling alpha would otherwise gain until only round-off is left.
        close = np.full_like(predictions, (1 - _EXACT_FIT) * self.inner.targets[rows[0]])
        return np.maximum(losses, self.inner.losses(rows, close))


def solve_unfenced(model: Squares | Spline, task: Fenced, total: Total | None) -> SoSSolution:
    """Solve the exact task. A fence moves out for as long as the fit comes near a target on it."""
    solution = model.solve(task, total)
    pulled = (task.exact.targets - task.inner.targets)[model.rows]
    if not (moved := pulled != 0).any():
        return solution
    far = model.rows[moved]
    fitted = task.predict(model.basis[moved], solution.factors)
    room = np.sign(pulled[moved]) * (task.inner.targets[far] - fitted.T)
    if room.min() <= task.delta + task.reach / 10:
        return solve_unfenced(model, replace(task, reach=_FENCE * task.reach), total)
    excess = task.exact.losses(far, fitted) - task.inner.losses(far, fitted)
    objective = solution.certificate.objective + len(solution.factors) * float(excess.sum())
    return replace(solution, certificate=replace(solution.certificate, objective=objective))
