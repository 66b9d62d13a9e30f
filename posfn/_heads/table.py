"""Features and alpha for a table kernel, by held-out loss.

The pilot is a Gaussian process's fit to the roots of the targets, and is the first feature. So a
held-out row needs the value of a pilot that left it out, which is its crossed value.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from posfn._base.threads import table_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.features import Directions, find_directions
from posfn._heads.folds import FOLDS, enough_splits, has_default_folds, make_splits
from posfn._heads.path import Trial, choose_trial
from posfn._heads.search import Tuned
from posfn._heads.task import Plan, Sample, Settings, TablePlan, Task
from posfn._latent.evidence import gram_with, update_variances
from posfn._latent.learning import learn_table_kernel
from posfn._latent.model import EXACT_ROWS, Fit, Pilot
from posfn._latent.rows import capped, find_roots
from posfn._latent.terms import TableKernel
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_for_tuning
from posfn._solvers.penalty import heavy_alpha, penalised

# Of the alpha that the pilot's noise implies, in order of preference. On 21 real tables that
# alpha itself was best, so another must win by two standard errors.
_MULTIPLES, _MARGIN = (1.0, 5.0, 0.2), 2.0
_MOST_FOLDS = 2  # of the default ones, unless the plan needs held-out predictions
_FEWEST_FEATURES, _ROWS_A_FEATURE = 12, 10


def tune_table(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Learn the kernel unless it is given, find its features, and tune alpha unless it is given."""
    assert plan.table is not None
    assert sample.columns is not None
    seed, tail = settings.seed, plan.table.tail
    with table_threads(len(sample.rows)):
        roots = find_roots(
            sample.columns, sample.X, plan.table.targets, sample.weights, tail=tail, seed=seed
        )
        if isinstance(settings.kernel, TableKernel):
            kernel = clone(settings.kernel)
        else:
            kernel = learn_table_kernel(sample.columns, roots, seed, settings.report)
        settings.report(f"fitting a pilot with {kernel}")
        search = _TableSearch(task, plan, sample, settings, Pilot(kernel.terms, roots, seed))
        tuned = Tuned(kernel, settings.alpha or 0.0, features=search.directions.features)
        if plan.table.cross_fits:
            tuned = replace(tuned, crossed=(search.rows, search.crossed))
        else:
            tuned = replace(tuned, pilot=(search.pilot, search.whole))
        if settings.alpha is not None and not plan.needs_held_out:
            return tuned
        if len(roots.rows) > EXACT_ROWS and not search.has_default_folds:
            # The other rows would tell the pilot about the groups or times that are held out.
            search = replace(search, pilot=Pilot(kernel.terms, roots.head(EXACT_ROWS), seed))
        rows, trials = search.trials()
    trial = choose_trial(trials, _MARGIN)
    for alpha, score in trial.path:
        settings.report(f"alpha {alpha:.3g}, held-out loss {score:.6g}")
    return replace(tuned, alpha=trial.alpha, rows=rows, trial=trial, tried=((kernel, trial),))


@dataclass(frozen=True)
class _TableSearch:
    """The features that follow a pilot, and their held-out losses on its exact rows."""

    task: Task
    plan: Plan
    sample: Sample
    settings: Settings
    pilot: Pilot

    @property
    def _table(self) -> TablePlan:
        assert self.plan.table is not None
        return self.plan.table

    @property
    def rows(self) -> IntArray:
        return self.pilot.exact.rows

    @property
    def has_default_folds(self) -> bool:
        return has_default_folds(self.sample, self.settings.cv)

    def _fit(self, train: IntArray | None = None) -> Fit:
        return self.pilot.fit(train, is_robust=self._table.is_robust)

    @cached_property
    def whole(self) -> Fit:
        return self._fit()

    @cached_property
    def crossed(self) -> FloatArray:
        """The pilot's value on each row, from a fit that held the row out.

        A pilot is closer to its own rows than to new ones, and quantiles would be as narrow.
        """
        values = self.whole.values.copy()
        for train, test in make_splits(self.sample, self.rows, None, FOLDS, self.settings.seed):
            values[test] = self._fit(train).values[test]
        return values

    @cached_property
    def directions(self) -> Directions:
        table, count = self._table, self.settings.n_components
        if isinstance(count, str):
            count = min(table.n_features, _FEWEST_FEATURES + len(self.rows) // _ROWS_A_FEATURE)
        return find_directions(
            self.pilot,
            self.whole,
            count,
            intercept=self.plan.intercept,
            reach=self._reach,
            # It is fitted on every row, and would learn the errors of a held-out group.
            extra=self._spread() if table.cross_fits and self.has_default_folds else None,
        )

    @property
    def _reach(self) -> float:
        return 1.0 if self._table.cross_fits else max(self.whole.norm, 1.0)

    def _spread(self) -> FloatArray:
        """Return weights of the thin features that follow the size of the pilot's errors."""
        pilot, thin = self.pilot, self.pilot.thin
        sizes = np.sqrt(np.abs(pilot.exact.values - pilot.level - self.crossed))
        if np.ptp(sizes) == 0:
            return np.zeros(thin.shape[1])
        scale = np.sqrt(np.mean(np.var(thin, axis=0)) * thin.shape[1]) or 1.0
        gram = gram_with((thin - thin.mean(axis=0)) / scale, (sizes - sizes.mean()) / sizes.std())
        is_broad = np.arange(thin.shape[1]) >= thin.shape[1] - 1 - len(pilot.landmarks)
        fit = update_variances(
            gram, len(thin), is_broad.astype(np.intp), np.full(2, 0.1), 0.9, steps=5
        )
        return fit.mean / scale * sizes.std() / sizes.mean()

    def trials(self) -> tuple[IntArray, list[Trial]]:
        """Return the held-out rows, and a trial for each alpha, the likeliest first."""
        settings = self.settings
        most = FOLDS if self.plan.needs_held_out else _MOST_FOLDS
        splits = enough_splits(self.sample, self.rows, settings, most)
        alphas = self._alphas() if settings.alpha is None else [settings.alpha]
        settings.report(f"tuning alpha on {len(splits)} split(s) of {len(self.rows):,} rows")
        # Threads share the pilot's matrix, which is too large to send to a process.
        parts = Parallel(settings.n_jobs, require="sharedmem")(
            delayed(self._held_out)(train, test, alphas) for train, test in splits
        )
        rows = self.rows[np.concatenate([test for _, test in splits])]
        joined = (np.concatenate([part[alpha] for part in parts]) for alpha in alphas)
        return rows, [
            Trial(a, self.task.losses(rows, p), p) for a, p in zip(alphas, joined, strict=True)
        ]

    def _alphas(self) -> list[float]:
        """Return alphas about the one at which the penalty is the pilot's prior."""
        problem = self.task.pose(self.directions.features, self.directions.basis(), self.rows)
        loss, noise = problem.loss, self.pilot.terms.noise
        if self.settings.penalty == "frobenius":
            return list(heavy_alpha(problem, "frobenius") * np.logspace(-6, -14, 7))
        # The noise was estimated under capped weights, and so must the loss's curvature be.
        loss = replace(loss, weights=capped(loss.weights))
        curvature = loss.size() / loss.unit() * loss.weights.sum() / len(self.rows)
        alpha = 4 * noise * self._reach**2 * curvature
        if loss.dual_box() is not None:  # a kink is the sharper, the less the noise
            alpha /= 16 * np.sqrt(noise)
        return [float(alpha * multiple) for multiple in _MULTIPLES]

    def _held_out(
        self, train: IntArray, test: IntArray, alphas: list[float]
    ) -> dict[float, FloatArray]:
        """Return each alpha's predictions on the rows `test`, given the rows `train`."""
        if not self._table.cross_fits:
            first = self._fit(train).values
        else:
            first = self.crossed.copy()
            if self.settings.cv is not None:
                first[test] = self._fit(train).values[test]
        features, basis = self.directions.features, self.directions.basis(first)
        posed = replace(self.task.pose(features, basis[train], self.rows[train]), total=None)
        solution, predictions = None, {}
        for alpha in sorted(alphas, reverse=True):
            problem = penalised(posed, alpha, self.settings.penalty_for(features.kernel))
            solver, cone = choose_for_tuning(problem, Cone())
            solution = solver.solve_roughly(problem, cone, solution)
            predictions[alpha] = self.task.predict(features, basis[test], solution.factors)
        return predictions
