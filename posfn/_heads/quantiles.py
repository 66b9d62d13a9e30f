"""Several quantiles as one sum-of-squares problem, with a block for each level."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from posfn._base import limits
from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.fence import Fenced
from posfn._heads.losses import Regression, density_at_fit
from posfn._heads.medians import local_medians
from posfn._heads.task import Plan, Sample
from posfn._kernels.landmarks import Budget
from posfn._solvers.losses import PinballLoss, pinball
from posfn._solvers.problem import SoSProblem

_MANY_ROWS = 100  # from here three folds are as good a guide as five
_GUIDES = 5
_BUDGET = Budget(least=25, most=120)


def stack_levels(basis: FloatArray, factors: list[FloatArray]) -> FloatArray:
    """Add up the blocks. Adding a non-negative float never lowers a sum, so levels stay ordered."""
    return np.cumsum(np.column_stack([squared_norms(basis @ V) for V in factors]), axis=1)


@dataclass(frozen=True, kw_only=True)
class QuantileTask(Regression):
    """The pinball loss of every level. Each block is the rise above the level below."""

    levels: FloatArray

    def loss(self, rows: IntArray) -> PinballLoss:
        n_levels = len(self.levels)
        targets, weights = (np.tile(part[rows], n_levels) for part in (self.targets, self.weights))
        return PinballLoss(targets, weights, np.repeat(self.levels, len(rows)))

    def linearised(self, rows: IntArray, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the curvature as every level moves with the median."""
        density, residuals = density_at_fit(self.targets[rows], fitted)
        heights = np.exp(-(ndtri(self.levels) ** 2) / 2)  # of a normal density, over its peak
        return density * heights.sum() * self.weights[rows], residuals

    def pose(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        n_levels = len(self.levels)
        running_sum = sparse.kron(sparse.csc_array(np.tri(n_levels)), sparse.eye_array(len(rows)))
        link = sparse.csc_array(running_sum)
        return SoSProblem(basis, self.loss(rows), 1.0, n_levels, link, is_chain=True)

    def predict(self, basis: FloatArray, factors: list[FloatArray]) -> FloatArray:
        return stack_levels(basis, factors)

    def of_levels(self, values: FloatArray) -> FloatArray:
        return values

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        residuals = self.targets[rows, None] - predictions
        return self.weights[rows] * pinball(residuals, self.levels).mean(axis=1)


def guiding_levels(count: int, *, is_all: bool) -> IntArray:
    """Return the positions of the few levels that stand for the rest in tuning."""
    return np.linspace(0, count - 1, count if is_all else min(count, _GUIDES)).round().astype(int)


def floor_reaches(task: QuantileTask, rows: IntArray, held_out: FloatArray) -> FloatArray:
    """Return for each level the value up to which over that share of the rows lie on the floor.

    A square only nears zero, so without this a target on the floor would be covered by chance.
    """
    weights, reaches = (
        task.weights[rows] / task.weights[rows].mean(),
        np.full(len(task.levels), -1.0),
    )
    for index, (level, values) in enumerate(zip(task.levels, held_out.T, strict=True)):
        order = np.argsort(values)
        surplus = np.cumsum((weights * ((task.targets[rows] <= 0) - level))[order])
        # The last few rows may lack a zero by chance, so one row's worth is forgiven.
        if len(kept := np.flatnonzero(surplus > max(surplus.max() - 1, 0))):
            reaches[index] = np.append(values[order], np.inf)[kept[-1] : kept[-1] + 2].mean()
    return reaches


def plan_quantiles(exact: QuantileTask, sample: Sample) -> tuple[Fenced, Plan]:
    """Return the task behind its fence, and how it is tuned."""
    share = min(exact.levels[0], 1 - exact.levels[-1])  # an extreme level needs more of its tail
    task, rows = Fenced.around(exact, local_medians(sample), share=share), sample.rows
    return task, Plan(
        task.targets,
        needs_held_out=True,
        tail=0.05,
        n_features=20,
        multipliers=(0.5, 1.0),  # a pinball fit is noisier, and bears long scales less well
        budget=_BUDGET,
        n_folds=3 if len(rows) >= _MANY_ROWS else 5,
        largest_target=float(np.abs(task.targets[rows]).max()),
    )


def check_size(n_rows: int, n_levels: int, n_components: int | str | None) -> None:
    """Refuse too many levels. Each sums the blocks below it, and rotates the features anew."""
    most = _BUDGET.most if isinstance(n_components, str) else n_components
    order = min(int(most or limits.LANDMARKS), n_rows) + 1
    if n_rows * n_levels * (n_levels + 1) // 2 > limits.QUANTILE_SUM_ENTRIES:
        raise ValueError(
            f"{n_levels:,} quantiles on {n_rows:,} rows are too large for memory (limit "
            f"{limits.QUANTILE_SUM_ENTRIES:,} entries in their sums). Use fewer quantiles, or "
            "fewer rows."
        )
    if n_rows * n_levels * order > limits.QUANTILE_FEATURE_ENTRIES:
        raise ValueError(
            f"{n_levels:,} quantiles on {n_rows:,} rows with up to {order:,} features are too "
            f"large for memory (limit {limits.QUANTILE_FEATURE_ENTRIES:,} entries). Use fewer "
            "quantiles, a smaller n_components, or fewer rows."
        )
