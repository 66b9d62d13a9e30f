"""The task that each loss poses, and how it is tuned."""

from dataclasses import replace
from typing import Any

import numpy as np

from posfn._base.typing import FloatArray
from posfn._base.validation import check_number
from posfn._heads.fence import Fenced
from posfn._heads.losses import (
    AbsoluteRegression,
    BinomialRegression,
    CustomRegression,
    HuberRegression,
    PoissonRegression,
    Regression,
)
from posfn._heads.medians import local_medians
from posfn._heads.scales import learn_length_scales
from posfn._heads.task import Plan, Sample, TablePlan
from posfn._kernels.landmarks import Budget

LOSSES = ("squared", "poisson", "huber", "absolute", "binomial")
_FEW_ROWS, _MANY_ROWS = 100, 3_000
_HUBER_THRESHOLD = 1.35  # noise deviations: 95% efficient on normal noise


def plan_regression(
    loss: Any, delta: float | str, squared: Regression, sample: Sample, solver: str = "auto"
) -> tuple[Regression | Fenced, Plan]:
    """Return the task that has `loss` on the data of `squared`, and its plan."""
    rows, fields = sample.rows, vars(squared)
    if squared.match_total and squared.weights @ squared.targets < 0:
        raise ValueError(
            "match_total=True cannot be met: the mean of y is below lower_bound, "
            f"{squared.bound:g}, and no prediction can be. Reduce lower_bound, or set "
            "match_total=False."
        )

    def scales(seed: int) -> FloatArray:
        return learn_length_scales(sample.X[rows], squared.y[rows], sample.weights[rows], seed=seed)

    def robust_scales(seed: int) -> FloatArray:
        local = local_medians(sample, seed)
        X, weights = sample.X[local.rows], sample.weights[local.rows]
        return learn_length_scales(X, local.tame(squared.y), weights, seed=seed)

    if callable(loss):
        custom = CustomRegression(**fields, function=loss)
        custom.loss(rows).check()
        # It has no largest target: the handicap on a runaway fit needs a loss that can be zero.
        plan = Plan(scales, n_folds=3, table=TablePlan(squared.targets))
        if solver == "auto" and custom.loss(rows[:_FEW_ROWS]).has_symmetric_cones():
            # A step's system has an unknown for each row, or else for each entry of Q.
            most = 200 if len(rows) <= _MANY_ROWS else max(int((2e7 / len(rows)) ** 0.5), 25)
            return custom, replace(plan, budget=Budget(least=min(60, most), most=most))
        table = TablePlan(squared.targets, n_features=12)  # CVXPY writes out rows times Q
        return custom, replace(plan, budget=Budget(least=12, most=25), table=table)
    largest = float(np.abs(squared.targets[rows]).max())
    plan = Plan(scales, largest_target=largest, table=TablePlan(squared.targets))
    if loss == "squared":
        return squared, replace(plan, families=("matern", "rbf"), n_folds=None)
    # The other losses have no leave-one-out formula. Folds cost more, so they try less.
    plan = replace(plan, budget=Budget(least=60, most=200))
    if loss == "poisson":
        _check_counts(squared)
        return PoissonRegression(**fields), plan
    if loss == "binomial":
        _check_proportions(squared.y)
        table = TablePlan(squared.targets, are_proportions=True)
        return BinomialRegression(**fields), replace(plan, table=table)
    local = local_medians(sample, 0)
    if loss == "huber":
        threshold = _HUBER_THRESHOLD * local.noise if isinstance(delta, str) else float(delta)
        task = Fenced.around(HuberRegression(**fields, delta=threshold), local, delta=threshold)
    else:
        task = Fenced.around(AbsoluteRegression(**fields), local)
    largest = float(np.abs(task.inner.targets[rows]).max())
    table = TablePlan(task.inner.targets, tail=0.1, is_robust=True)
    return task, replace(plan, length_scales=robust_scales, largest_target=largest, table=table)


def _check_counts(task: Regression) -> None:
    if task.y.min() < 0:
        raise ValueError(
            f"y must not be negative under loss='poisson'; its least value is {task.y.min():g}. "
            "Correct those rows, or use loss='squared'."
        )
    if task.bound < 0:
        raise ValueError(
            "lower_bound must not be negative under loss='poisson', which takes the logarithm "
            f"of the prediction; got {task.bound:g}."
        )


def binomial_ceiling(lower: float, upper: Any) -> float:
    """Return the upper bound of a proportion."""
    check_number("upper_bound", upper, also=(None,))
    if not 0 <= lower < 1 or (upper is not None and upper > 1):
        raise ValueError(
            "lower_bound and upper_bound must lie from 0 to 1 under loss='binomial'; got "
            f"{lower:g} and {upper}."
        )
    return 1.0 if upper is None else upper


def _check_proportions(y: FloatArray) -> None:
    if (outside := (y < 0) | (y > 1)).any():
        raise ValueError(
            f"y must be proportions from 0 to 1 under loss='binomial'; row {outside.argmax()} "
            f"has {y[outside.argmax()]:g}. Pass successes over trials, with the trials as "
            "sample_weight."
        )
