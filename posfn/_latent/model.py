"""The latent model: its draws, and its values on rows that it did not see.

Settings that were learned from a row have seen it, even if the weights leave it out. So where the
settings are many beside the rows, each of five draws learns them without a fold, and the model is
their average.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import GroupKFold

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import KNOTS, find_aspects, with_trends
from posfn._columns.columns import Columns
from posfn._columns.trends import Path
from posfn._latent import priors
from posfn._latent.draws import Draw
from posfn._latent.groups import group_design, is_constant_in_groups
from posfn._latent.learning import first_fit
from posfn._latent.likelihood import Likelihood
from posfn._latent.members import Members
from posfn._latent.monotone import Monotone
from posfn._latent.rows import Rows
from posfn._latent.sizes import ALL_ROWS, growth
from posfn._latent.stages import Recipe, fit_draw
from posfn._latent.terms import TableKernel

FOLDS = 5


@dataclass(frozen=True)
class Latent:
    """Its values are the roots of the members' means, a column each, averaged over the draws."""

    rows: Rows
    kernel: Kernel
    draws: list[Draw]
    folds: list[tuple[IntArray, IntArray]]  #: if there are several draws, each has its own
    interactions: bool

    @property
    def likelihood(self) -> Likelihood:
        return self.draws[0].members[0].likelihood

    @property
    def landmarks(self) -> FloatArray:
        return self.draws[0].landmarks

    @property
    def times(self) -> list[int]:
        """The columns whose trend goes on beyond the data."""
        return [block.column for block in self.draws[0].terms.additive if isinstance(block, Path)]

    @cached_property
    def own(self) -> FloatArray:
        """The values that a prediction has on the rows."""
        return self._own_by_draw.mean(axis=0)

    @cached_property
    def _own_by_draw(self) -> FloatArray:
        return np.array([draw.roots(lambda m: (m.fit.posterior, m.values)) for draw in self.draws])

    @cached_property
    def held_out(self) -> FloatArray:
        """Each row's values without that row, or without its group."""
        if self.rows.groups is None:
            return self.unseen(lambda draw: draw.roots(lambda m: (m.fit.posterior, m.left_out)))
        values = np.empty_like(self.own)
        for index, (train, test) in enumerate(self.folds):
            values[test] = self._given(self.draws[index % len(self.draws)], train)[test]
        return values

    def given(self, train: IntArray) -> FloatArray:
        """Return the values on every row, from the rows `train` alone."""
        return self.unseen(lambda draw: self._given(draw, train))

    def _given(self, draw: Draw, train: IntArray) -> FloatArray:
        return draw.roots(lambda member: member.given(train))

    def unseen(self, answer: Callable[[Draw], FloatArray]) -> FloatArray:
        """Return each row's answer from the draw whose settings did not see it."""
        answers = answer(self.draws[0]).copy()
        for draw, (_, test) in zip(self.draws[1:], self.folds[1:], strict=False):
            answers[test] = answer(draw)[test]
        return answers

    def doubts(self) -> FloatArray:
        """Return the variance of each row's mean, given the other rows."""

        def of(draw: Draw) -> FloatArray:
            fit, left_out = draw.members[0].fit, draw.members[0].left_out
            return fit.noise * fit.posterior.doubts() * fit.likelihood.link(left_out)[1] ** 2

        return self.rows.unit**2 * self.unseen(of)

    @cached_property
    def level_doubt(self) -> float:
        """The relative variance of the total, from the part of wild rows that no term followed."""
        rows, likelihood, means = self.rows, self.likelihood, self.own[:, 0] ** 2
        if likelihood.is_robust or rows.untamed is None or not rows.weights @ rows.untamed > 0:
            return 0.0
        followed = means + likelihood.trust(likelihood.residuals(rows, means)) * (rows.y - means)
        shares = rows.weights * (rows.untamed - followed) / (rows.weights @ np.abs(rows.untamed))
        return float(shares @ shares)

    def members(self, more: FloatArray | None = None) -> Members:
        """Return the values as functions, then the first draw's functions of the weights `more`."""
        functions = self.draws[0].functions(more), *(draw.functions() for draw in self.draws[1:])
        links = (tuple(member.likelihood.link for member in draw.members) for draw in self.draws)
        return Members(functions, tuple(links), self._limit())

    def _limit(self) -> tuple[float, float] | None:
        """Return the roots of the largest mean that was seen, and of the largest that may come.

        Among many rows a new record is rare, and small unless the tail is long. A far larger value
        comes from effects that cancel on the data, and not at a mistyped input.
        """
        if self.times or not np.isfinite(self.likelihood.link.top) or self.likelihood.trials:
            return None
        largest = np.sort(self.rows.y)[-priors.TAIL_ROWS :]
        top = max(largest[-1], self._own_by_draw.max() ** 2, 1.0)
        room = max(priors.ROOM, (priors.ROOM_ROWS / len(self.rows)) ** 0.5)
        return top**0.5, (top * (1 + room) + priors.TAIL_ROWS * np.ptp(largest)) ** 0.5


def fit_latent(
    columns: Columns,
    rows: Rows,
    likelihoods: tuple[Likelihood, ...],
    kernel: Kernel | None,
    monotone: Monotone | None = None,
    *,
    interactions: bool,
    is_exact: bool,
    n_landmarks: int | str | None,
    seed: int,
) -> Latent:
    """Learn the terms unless a `kernel` gives them, and then fit the members.

    With `monotone`, the other terms read only the free columns.
    """
    free, n_knots = monotone.free_rows if monotone else rows, int(KNOTS * growth(len(rows), 1 / 6))
    aspects = [] if kernel else find_aspects(columns, free.X, rows.y, n_knots)
    aspects = with_trends(aspects, columns, free.X, rows.y, interactions=interactions)
    hidden = group_design(columns, rows).beside(monotone.curved if monotone else None)
    steps = monotone.growth if monotone else None
    is_few = len(rows) <= ALL_ROWS and _has_few_rows(rows)
    if is_few and any(aspect.is_time for aspect in aspects):
        # A draw that lacked the rows beside a shift would misplace it.
        extra = hidden.beside(steps.design if steps else None)
        aspects = first_fit(aspects, free, likelihoods[0], extra, is_sample=False)[0]
    recipe = Recipe(
        free, rows.X, aspects, likelihoods, hidden, steps, interactions, is_exact, n_landmarks
    )

    folds = _folds(rows) if is_few or rows.groups is not None else []
    trains: list[Any] = [train for train, _ in folds] if is_few else []
    given = kernel.draws if isinstance(kernel, TableKernel) else (kernel,)
    draws = [
        fit_draw(recipe, train, given[index % len(given)], seed + index)
        for index, train in enumerate(trains or [slice(None)])
    ]
    count = max(len(draw.members) for draw in draws)  # a lone member stands for them all
    draws = [replace(draw, members=(draw.members * count)[:count]) for draw in draws]
    learned = TableKernel(draws[0].terms, columns, tuple(draw.terms for draw in draws[1:]))
    return Latent(rows, learned if kernel is None else clone(kernel), draws, folds, interactions)


def _folds(rows: Rows) -> list[tuple[IntArray, IntArray]]:
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    if (count := min(len(np.unique(groups)), FOLDS)) < 2:
        return []
    return list(GroupKFold(count).split(groups, groups=groups))


def _has_few_rows(rows: Rows) -> bool:
    """Tell whether the settings could fit the noise. A column may have only its groups to go by."""
    counts = np.full(rows.X.shape[1], len(rows))
    if rows.groups is not None:
        counts[is_constant_in_groups(rows.X, rows.groups)] = len(np.unique(rows.groups))
    needed = priors.SHARED_ROWS / len(rows) + np.sum(priors.COLUMN_ROWS / counts)
    return len(rows) >= 2 * FOLDS and bool(needed > 1)  # on fewer, a fold could learn nothing
