"""Fit the latent model for a task, and pose a sum of squares on its held-out values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._heads.features import LEADING, latent_features
from posfn._heads.folds import FOLDS, enough_splits, sampled, tune_near
from posfn._heads.path import Tuned
from posfn._heads.squares import Squares, rough_path
from posfn._heads.task import Plan, Sample, Settings, ValueTask
from posfn._latent import priors
from posfn._latent.censored import censored_likelihoods
from posfn._latent.likelihood import likelihoods_for, logit_likelihood
from posfn._latent.model import Latent, fit_latent
from posfn._latent.monotone import Monotone
from posfn._latent.rows import Rows, capped, ordered_rows
from posfn._solvers.cones import Cone

_LEAST_NOISE, _LEAST_MEAN_NOISE, _LEVEL_SHRINKAGE = 1e-4, 1e-3, 0.1
_FEWEST_FEATURES, _ROWS_A_FEATURE = 12, 10


def rows_of(sample: Sample, targets: FloatArray, seed: int) -> Rows:
    assert sample.columns is not None
    groups = None if sample.groups is None else np.asarray(sample.groups)
    given = Rows(np.arange(len(targets)), sample.X, targets, sample.weights)
    return ordered_rows(
        sample.columns, replace(given, groups=groups, is_censored=sample.is_censored), seed
    )


def rows_for(plan: Plan, sample: Sample, seed: int) -> Rows:
    assert sample.columns is not None
    return rows_of(sample, plan.targets, seed).above_zero(sample.columns, plan.tail)


def latent_for(
    plan: Plan,
    sample: Sample,
    settings: Settings,
    rows: Rows,
    monotone: Monotone | None = None,
    ceiling: float | None = None,
) -> Latent:
    """Return the latent model of `rows`. Proportions are shares of `ceiling`."""
    assert sample.columns is not None
    likelihoods = likelihoods_for(
        plan.links,
        rows,
        power=plan.power,
        is_robust=plan.is_robust,
        is_exact=len(plan.links) == 1 or not plan.interactions,
    )
    if plan.links == ("logit",) and ceiling is not None:
        likelihoods = (logit_likelihood(rows, ceiling, capped(sample.weights[rows.positions])),)
    if rows.is_censored is not None:
        likelihoods = censored_likelihoods(likelihoods)
    return fit_latent(
        sample.columns,
        rows,
        likelihoods,
        None if isinstance(settings.kernel, str) else settings.kernel,
        monotone,
        interactions=plan.interactions,
        is_exact=plan.match_total,
        n_landmarks=settings.n_components,
        seed=settings.seed,
    )


def squares_on_latent(task: ValueTask, plan: Plan, sample: Sample, settings: Settings) -> Squares:
    """Fit the latent model, find its features, and tune alpha unless it is given."""
    latent = latent_for(plan, sample, settings, rows_for(plan, sample, settings.seed))
    rows, count = latent.rows.positions, settings.n_components
    if isinstance(count, str):
        count = min(plan.n_features, _FEWEST_FEATURES + len(rows) // _ROWS_A_FEATURE)
        count = latent.own.shape[1] if plan.is_mean else count
    features, own_others, others = latent_features(
        latent,
        (count or len(rows)) if plan.interactions else 1,
        intercept=plan.intercept and plan.interactions,
        # It is fitted on every row, and would learn the errors of a held-out group.
        follows_noise=not (plan.is_mean or sample.groups is not None or settings.cv),
    )
    basis = features.at(np.hstack([latent.held_out, others]))
    fitted = latent.rows.unit * (basis[:, 0] / LEADING) ** 2

    def path(alphas: list[float], train: IntArray, test: IntArray) -> Iterator[FloatArray]:
        unseen = basis[test]
        if settings.cv is not None:  # a row that is left out alone still has its future to lean on
            unseen = features.at(np.hstack([latent.given(train)[test], others[test]]))
        penalty, train = settings.penalty_for(latent.kernel), sampled(train)
        for factors in rough_path(task, basis[train], rows[train], alphas, penalty, Cone()):
            yield task.predict(unseen, factors)

    tuned = Tuned(latent.kernel, settings.alpha or 0.0)
    if settings.alpha is None or plan.needs_held_out:
        alpha = _likeliest_alpha(task, plan, rows, fitted, latent.rows.unit)
        alpha /= latent.rows.unit if settings.penalty == "frobenius" else 1.0
        splits = enough_splits(
            sample, rows, settings, FOLDS if plan.needs_held_out else 2 - plan.is_mean
        )
        tuned = tune_near(alpha, path, task.losses, rows, splits, latent.kernel, settings)

    every, places = sample.rows, np.searchsorted(sample.rows, rows)
    own = np.empty((len(every), features.size))
    own[places] = features.at(np.hstack([latent.own, own_others]))
    if len(rest := np.setdiff1d(np.arange(len(every)), places)):
        own[rest] = features(sample.X[every[rest]])
    whole = own.copy()
    whole[places] = basis
    return Squares(features, every, whole, own, tuned, settings, latent=latent)


def _likeliest_alpha(
    task: ValueTask, plan: Plan, rows: IntArray, fitted: FloatArray, unit: float
) -> float:
    """Return the alpha at which the penalty is the prior on the head's departure from `fitted`."""
    stiffness, residuals = task.linearised(rows, fitted)
    stiffness, sizes = capped(stiffness), fitted + 1e-3 * unit
    # With no noise at all, round-off would stall the solve.
    least = _LEAST_MEAN_NOISE if plan.is_mean else _LEAST_NOISE
    squares = residuals**2 + least * (fitted.var() or unit**2)
    dispersion = np.average(stiffness * squares, weights=stiffness * sizes)
    departure = priors.MEAN_DEPARTURE if plan.is_mean else priors.DEPARTURE
    # Rows that hardly tell the level must not leave even that to the penalty.
    most = _LEVEL_SHRINKAGE * LEADING**2 * (stiffness @ sizes**2)
    return min(float(dispersion) / (2 * departure**2), float(most)) / unit
