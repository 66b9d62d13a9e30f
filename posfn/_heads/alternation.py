"""Fit the mean under the precision's weights, and the precision to the mean's held-out errors."""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._heads.folds import FOLDS, Split, make_splits
from posfn._heads.mean_variance import MeanVariance
from posfn._heads.path import Trial, choose_trial
from posfn._heads.precision import PrecisionTask, precision_features
from posfn._heads.search import Tuned
from posfn._heads.smoother import Smoothed, smooth
from posfn._heads.standard import standardised
from posfn._heads.task import Sample, Settings
from posfn._latent.model import EXACT_ROWS
from posfn._latent.rows import Roots, capped, find_roots
from posfn._solvers.certificate import Certificate
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_for_tuning, choose_solver
from posfn._solvers.penalty import penalised

_FEW_ROWS = 1_000  # up to here rounds and folds are cheap, and a fold's rows are missed
_COMPONENTS = 6
# In order of preference. At 1 the penalty is the pilot's own prior, which it has spent already.
_ALPHAS, _MARGIN = (100.0, 10.0, 1.0), 1.0
# Of the last variance, added to a squared residual before its logarithm. Without it the
# smallest residuals would steer the fit. On simulated curves 0.5 was closer and smoother than 0.15.
_OFFSET = 0.5
_LEAST_SQUARE = 1e-16  # beside the variance of y


@dataclass(frozen=True)
class Round:
    """A mean, and the precision's problem on its errors, which are in units of `unit`."""

    mean: Smoothed
    pilot: Smoothed  #: of the log variance
    task: PrecisionTask
    unit: float
    trial: Trial  #: the chosen alpha

    @property
    def loss(self) -> float:
        """The held-out loss, with `unit` taken out so that rounds compare."""
        return self.trial.score / self.task.weights.mean() + np.log(self.unit)


def fit_mean_variance(
    sample: Sample, settings: Settings
) -> tuple[MeanVariance, Tuned, Certificate]:
    sample, centre, scale = standardised(sample)
    rounds = alternate(sample, settings)
    best = min(rounds, key=lambda each: each.loss)
    task, features, alpha = best.task, best.pilot.features, best.trial.alpha
    basis = precision_features(best.pilot.crossed)
    problem = penalised(task.pose(features, basis, np.arange(len(basis))), alpha, "trace")
    solver = choose_solver(settings.solver, problem, Cone())
    solution = solver.solve(problem, Cone(), tol=settings.tol, max_iter=settings.max_iter)
    fitted = MeanVariance(
        best.mean.features,
        centre + scale * best.mean.level,
        scale,
        features,
        solution.factors[0],
        task.floor,
        best.unit * scale**2,
    )
    tried = tuple((each.pilot.features.kernel, each.trial) for each in rounds)
    return fitted, Tuned(features.kernel, alpha, tried=tried), solution.certificate


def alternate(sample: Sample, settings: Settings) -> list[Round]:
    """Return each round, for targets of about unit size."""
    assert sample.y is not None
    assert sample.columns is not None
    y, columns, seed = sample.y, sample.columns, settings.seed
    # The regressor's order and weights of the rows, with the targets in place of their roots.
    data = find_roots(columns, sample.X, y, sample.weights, tail=0.0, seed=seed)
    data = replace(data, values=y[data.rows])
    exact = data.head(EXACT_ROWS)
    is_small = len(exact.X) <= _FEW_ROWS
    splits = make_splits(sample, exact.rows, settings.cv, FOLDS * (1 + is_small), seed)
    rounds: list[Round] = []
    weighted, variances = data, None
    with tuned_threads(0 if is_small else np.inf):
        for count in range(3 if is_small else 2):
            settings.report(f"round {count + 1}: the mean, then the variance")
            mean = smooth(columns, weighted, splits, settings)
            squares = (exact.values - mean.level - mean.crossed[:, 0]) ** 2 + _LEAST_SQUARE
            last = np.median(squares) if variances is None else variances[: len(squares)]
            logs = replace(exact, values=np.log(squares + _OFFSET * last))
            pilot = smooth(columns, logs, splits, settings, _COMPONENTS)
            relative = np.exp(pilot.crossed[:, 0])
            unit = float(np.average(squares / relative, weights=exact.weights))
            task = PrecisionTask(squares / unit, exact.weights)
            rounds.append(Round(mean, pilot, task, unit, _tune(task, pilot, splits, settings)))
            rest = data.X[len(squares) :]
            variances = unit * np.append(relative, np.exp(pilot.features(rest)[:, 0]))
            weighted = _reweighted(data, variances)
    return rounds


def _reweighted(data: Roots, variances: FloatArray) -> Roots:
    weights = capped(data.weights / variances)
    return replace(data, weights=weights / weights.mean())


def _tune(task: PrecisionTask, pilot: Smoothed, splits: list[Split], settings: Settings) -> Trial:
    basis = precision_features(pilot.crossed)
    alphas = _ALPHAS if settings.alpha is None else (settings.alpha,)
    held_out: dict[float, list[FloatArray]] = {alpha: [] for alpha in alphas}
    for train, test in splits:
        posed, solution = task.pose(pilot.features, basis[train], train), None
        for alpha, losses in held_out.items():
            problem = penalised(posed, alpha, "trace")
            solver, cone = choose_for_tuning(problem, Cone())
            solution = solver.solve(problem, cone, tol=1e-4, max_iter=100, start=solution)
            losses.append(
                task.losses(test, task.predict(pilot.features, basis[test], solution.factors))
            )
    trials = [Trial(alpha, np.concatenate(losses)) for alpha, losses in held_out.items()]
    return choose_trial(trials, _MARGIN)
