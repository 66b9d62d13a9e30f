"""The task that each loss poses, and how it is tuned."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import wrap_non_picklable_objects

from posfn._base.typing import FloatArray
from posfn._base.validation import check_number
from posfn._heads.fence import Fenced
from posfn._heads.losses import (
    AbsoluteRegression,
    BinomialRegression,
    CustomRegression,
    HuberRegression,
    Regression,
    TweedieRegression,
)
from posfn._heads.medians import local_medians
from posfn._heads.shapes.spec import Shapes
from posfn._heads.squares import Total
from posfn._heads.task import Plan, Sample, Settings
from posfn._kernels.landmarks import Budget

_POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": None}
LOSSES = ("squared", *_POWERS, "huber", "absolute", "binomial")
_FEW_ROWS, _MANY_ROWS = 100, 3_000
_HUBER_THRESHOLD = 1.35  # noise deviations: 95% efficient on normal noise


def plan_regression(
    loss: Any,
    delta: float | str,
    power: float,
    squared: Regression,
    sample: Sample,
    solver: str = "auto",
) -> tuple[Regression | Fenced, Plan]:
    """Return the task that has `loss` on the data of `squared`, and its plan."""
    rows, fields = sample.rows, vars(squared)
    if callable(loss):
        # So that any joblib backend can send a lambda. An atom is a class, which it would subclass.
        custom = CustomRegression(**fields, function=wrap_non_picklable_objects(partial(loss)))
        custom.loss(rows).check()
        # It has no largest target: the handicap on a runaway fit needs a loss that can be zero.
        budget = Budget(least=12, most=25)  # CVXPY writes out rows times Q
        if solver == "auto" and custom.loss(rows[:_FEW_ROWS]).has_symmetric_cones():
            # A step's system has an unknown for each row, or else for each entry of Q.
            most = 200 if len(rows) <= _MANY_ROWS else max(int((2e7 / len(rows)) ** 0.5), 25)
            budget = Budget(least=min(60, most), most=most)
        return custom, Plan(squared.targets, n_folds=3, budget=budget)
    largest = float(np.abs(squared.targets[rows]).max())
    plan = Plan(squared.targets, is_mean=True, largest_target=largest)
    if loss == "squared":
        return squared, replace(plan, families=("matern", "rbf"), n_folds=None)
    # The other losses have no leave-one-out formula. Folds cost more, so they try less.
    plan = replace(plan, budget=Budget(least=60, most=200))
    if loss in _POWERS:
        _check_amounts(squared, loss, power := _POWERS[loss] or float(power))
        means = np.full(len(squared.y), np.average(squared.y, weights=squared.weights) or 1.0)
        return TweedieRegression(**fields, power=power, means=means), replace(plan, power=power)
    if loss == "binomial":
        _check_proportions(squared.y)
        return BinomialRegression(**fields), replace(plan, links=("logit",))
    local = local_medians(sample)
    if loss == "huber":
        threshold = _HUBER_THRESHOLD * local.noise if isinstance(delta, str) else float(delta)
        task = Fenced.around(HuberRegression(**fields, delta=threshold), local, delta=threshold)
    else:
        task = Fenced.around(AbsoluteRegression(**fields), local)
    largest = float(np.abs(task.targets[rows]).max())
    return task, replace(
        plan, targets=task.targets, tail=0.1, is_robust=True, is_mean=False, largest_target=largest
    )


def _check_amounts(task: Regression, loss: str, power: float) -> None:
    if (outside := (task.y < 0) | ((task.y == 0) & (task.weights > 0) & (power == 2))).any():
        rule = "be positive, at a power of 2," if power == 2 else "not be negative"
        other = "'tweedie' with a power below 2" if task.y.min() == 0 else "'squared'"
        raise ValueError(
            f"y must {rule} under loss={loss!r}; row {outside.argmax()} has "
            f"{task.y[outside.argmax()]:g}. Correct such rows, or use loss={other}."
        )
    if task.bound < 0:
        raise ValueError(
            f"lower_bound must not be negative under loss={loss!r}, which takes the logarithm "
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


def total_to_keep(
    task: Regression, plan: Plan, settings: Settings, shapes: Shapes | None, *, is_asked: bool
) -> Total | None:
    """Return the total that the user asked for, or that a mean on the latent model keeps anyway."""
    weights, ceiling = task.weights[task.weights > 0], (shapes and shapes.ceiling) or np.inf
    total = float(task.weights @ (task.targets if is_asked else plan.targets))
    if not is_asked:
        is_kept = plan.is_mean and settings.is_latent and 0 < total < ceiling * weights.sum()
        return (weights, total) if is_kept else None
    if total < 0:
        raise ValueError(
            "match_total=True cannot be met: the mean of y is below lower_bound, "
            f"{task.bound:g}, and no prediction can be. Reduce lower_bound, or set "
            "match_total=False."
        )
    return weights, total
