"""Fit the mean under the precision's weights, and the precision to the mean's held-out errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from posfn._base.progress import report
from posfn._base.threads import table_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.features import centred_members, components
from posfn._heads.folds import FOLDS, Split, held_out, make_splits, sampled, tune_near
from posfn._heads.mean_variance import MeanVariance
from posfn._heads.on_latent import latent_for, rows_of
from posfn._heads.path import Tuned
from posfn._heads.precision import PrecisionTask, precision_features
from posfn._heads.squares import Squares, rough_path
from posfn._heads.standard import standardised
from posfn._heads.task import Plan, Sample, Settings
from posfn._latent.members import Members
from posfn._latent.model import Latent
from posfn._latent.rows import capped
from posfn._solvers.certificate import Certificate
from posfn._solvers.cones import Cone

_ROUNDS, _EVEN = 2, 0.25  # a log variance that varies less would hardly change the next mean
_COMPONENTS = 6
_ALPHA = 100.0  # at 1 the penalty is the latent model's own prior, which it has spent already
# Of the last variance, added to a squared residual before its logarithm. Without it the
# smallest residuals would steer the fit. On simulated curves 0.5 was closer and smoother than 0.15.
_OFFSET = 0.5
_LEAST_SQUARE = 1e-16  # beside the variance of y


@dataclass(frozen=True)
class Round:
    """A mean, and the precision's problem on its errors, which are in units of `unit`."""

    mean: Latent
    logs: Members  #: the log variance, then other functions of its terms
    basis: FloatArray
    task: PrecisionTask
    unit: float
    tuned: Tuned

    @property
    def loss(self) -> float:
        """The held-out loss, with `unit` taken out so that rounds compare."""
        assert self.tuned.trial is not None
        return self.tuned.trial.score / self.task.weights.mean() + np.log(self.unit)


def fit_mean_variance(
    sample: Sample, settings: Settings
) -> tuple[MeanVariance, Tuned, Certificate]:
    sample, centre, scale = standardised(sample)
    with table_threads(len(sample.rows)):
        rounds = list(alternate(sample, settings))
    best = min(rounds, key=lambda each: each.loss)
    rows = np.arange(len(best.basis))
    solution = Squares(best.logs, rows, best.basis, best.basis, best.tuned, settings).solve(
        best.task
    )
    fitted = MeanVariance(
        best.mean.members(),
        centre,
        scale,
        best.logs,
        solution.factors[0],
        best.task.floor,
        best.unit * scale**2,
    )
    tried = tuple(pair for each in rounds for pair in each.tuned.tried)
    return fitted, replace(best.tuned, tried=tried), solution.certificate


def alternate(sample: Sample, settings: Settings) -> Iterator[Round]:
    """Yield each round, for targets of about unit size."""
    assert sample.y is not None
    assert sample.columns is not None
    plan = Plan(sample.y, links=("plain",))
    weighted = data = rows_of(sample, sample.y, settings.seed)
    variances = None
    splits = make_splits(sample, data.positions, settings.cv, FOLDS, settings.seed)
    own_splits = [] if settings.cv is None else splits
    for count in range(_ROUNDS):
        report(f"round {count + 1}: the mean, then the variance")
        mean = latent_for(plan, sample, settings, weighted)
        means = _crossed(mean, own_splits, settings.n_jobs)[:, 0]
        squares = (data.y - means) ** 2 + _LEAST_SQUARE
        last = np.median(squares) if variances is None else variances
        sizes = np.log(squares + _OFFSET * last)
        latent = latent_for(plan, sample, settings, replace(data, y=sizes - sizes.mean()))
        weights = latent.likelihood.link.spread * components(latent.draws[0], _COMPONENTS)
        logs, others = centred_members(latent, weights)
        linear = np.hstack([_crossed(latent, own_splits, settings.n_jobs), others])
        unit = float(np.average(squares * np.exp(-linear[:, 0]), weights=data.weights))
        task, basis = PrecisionTask(squares / unit, data.weights), precision_features(linear)
        tuned = _tune(task, basis, splits, latent, settings)
        yield Round(mean, logs, basis, task, unit, tuned)
        if linear[:, 0].std() < _EVEN:
            return
        variances = unit * np.exp(linear[:, 0])
        weights = capped(data.weights / variances)
        weighted = replace(data, weights=weights / weights.mean())


def _crossed(latent: Latent, splits: list[Split], n_jobs: int | None) -> FloatArray:
    """Return the held-out values, which the user's own splits decide where they reach."""
    values = latent.held_out.copy()
    if splits:
        parts = held_out(lambda train, test: [latent.given(train)[test]], splits, n_jobs)
        values[np.concatenate([test for _, test in splits])] = next(parts)
    return values


def _tune(
    task: PrecisionTask, basis: FloatArray, splits: list[Split], latent: Latent, settings: Settings
) -> Tuned:
    def path(alphas: list[float], train: IntArray, test: IntArray) -> Iterator[FloatArray]:
        train = sampled(train)
        for factors in rough_path(task, basis[train], train, alphas, "trace", Cone()):
            yield task.predict(basis[test], factors)

    rows = np.arange(len(basis))
    return tune_near(_ALPHA, path, task.losses, rows, splits, latent.kernel, settings)
