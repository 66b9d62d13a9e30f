"""Tune a stationary kernel: its family, a multiplier of its length scales, and alpha."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern

from posfn._base.typing import FloatArray
from posfn._heads.folds import FOLDS, has_default_folds, make_splits, some_rows
from posfn._heads.path import Trial, first_good_enough
from posfn._heads.search import Search, Tuned
from posfn._heads.task import Plan, Sample, Settings, Task
from posfn._latent.terms import on_codes

# The most rows that tuning uses: in folds, and by leave-one-out for the kernel and for alpha.
_FOLD_ROWS, _KERNEL_ROWS, _ALPHA_ROWS = 3_000, 1_500, 10_000
_TUNING_ATOMS = 200
_MAX_MULTIPLIER = 64
_MULTIPLIER_MARGIN = 1.0  # standard errors by which a preferred multiplier may be behind
_AMPLITUDE = 0.2  # of the kernel beside the intercept's 1, so that a constant is cheap


def tune_alpha(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Tune alpha for the user's kernel, which may grow outside the data as it likes."""
    settings.report("tuning alpha")
    search = _search(task, replace(plan, largest_target=None), sample, settings, _ALPHA_ROWS)
    kernel = clone(settings.kernel)
    trial = search.best_trial(on_codes(kernel))
    return Tuned(kernel, trial.alpha, search.held_out_rows, trial, tried=((kernel, trial),))


def tune_stationary(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Learn length scales for the named kernel, and alpha unless it is given."""
    settings.report("learning length scales")
    # A kernel can be chosen on few rows, but the best alpha depends on how many there are.
    search = _search(task, plan, sample, settings, _ALPHA_ROWS)
    has_more = search.splits is None and len(sample.rows) > _KERNEL_ROWS
    tuned = _choose_kernel(
        _search(task, plan, sample, settings, _KERNEL_ROWS) if has_more else search,
        plan.families if settings.kernel == "auto" else (settings.kernel,),
        plan.length_scales(settings.seed),
        # The rest of the rows favour shorter scales.
        tuple(sorted(plan.multipliers)) if has_more else plan.multipliers,
        n_jobs=settings.n_jobs,
        report=settings.report,
    )
    if not has_more or settings.alpha is not None:
        return tuned
    settings.report(f"tuning alpha on {len(search.rows):,} rows")
    trial = search.best_trial(tuned.kernel, near=tuned.alpha)
    tried = [(kernel, trial if kernel is tuned.kernel else first) for kernel, first in tuned.tried]
    return Tuned(tuned.kernel, trial.alpha, search.held_out_rows, trial, tried=tuple(tried))


def _search(task: Task, plan: Plan, sample: Sample, settings: Settings, most: int) -> Search:
    """Return a search by leave-one-out on `most` rows where that applies, or else by folds."""
    by_default = has_default_folds(sample, settings.cv) and len(sample.rows) > 1
    on_atoms, n_components, seed = settings.cone != "full", settings.n_components, settings.seed
    if by_default and plan.n_folds is None and not on_atoms:
        rows, splits = some_rows(sample.rows, most, seed), None
    else:
        rows = some_rows(sample.rows, _FOLD_ROWS, seed)
        splits = make_splits(sample, rows, settings.cv, plan.n_folds or FOLDS, seed)
    if on_atoms and not isinstance(n_components, int | np.integer) and plan.budget is None:
        n_components = _TUNING_ATOMS
    X, penalty = sample.X[rows], settings.penalty_for(settings.kernel)
    return Search(
        task, plan, X, rows, splits, settings.alpha, on_atoms, n_components, seed, penalty
    )


def kernel_of(family: str, scales: FloatArray) -> Kernel:
    # The scales describe f. Its kernel k is squared, which shortens it, so k's are longer.
    if family == "rbf":
        return ConstantKernel(_AMPLITUDE, "fixed") * RBF(1.17 * scales, "fixed")
    return ConstantKernel(_AMPLITUDE, "fixed") * Matern(2.6 * scales, "fixed", nu=2.5)


def _choose_kernel(
    search: Search,
    families: tuple[str, ...],
    scales: FloatArray,
    multipliers: tuple[float, ...],
    *,
    n_jobs: int | None,
    report: Callable[[str], None],
) -> Tuned:
    """Search each family's multiplier of `scales`, doubling or halving while that gains."""
    trials: dict[str, dict[float, Trial]] = {family: {} for family in families}
    pending = [(family, multiplier) for family in families for multiplier in multipliers]
    chosen: dict[str, float] = {}
    while pending:
        results = Parallel(n_jobs)(
            delayed(search.best_trial)(kernel_of(family, multiplier * scales))
            for family, multiplier in pending
        )
        for (family, multiplier), trial in zip(pending, results, strict=True):
            trials[family][multiplier] = trial
            report(
                f"{family}, length scales x {multiplier:g}: alpha {trial.alpha:.3g}, "
                f"held-out loss {trial.score:.6g}"
            )
        pending = []
        for family, tried in trials.items():
            best = list(tried)[first_good_enough(list(tried.values()), _MULTIPLIER_MARGIN)]
            chosen[family] = best
            if (further := _next_multiplier(tried, best)) is not None:
                pending.append((family, further))
    family = min(families, key=lambda family: trials[family][chosen[family]].score)
    every = {
        (name, each): (kernel_of(name, each * scales), trial)
        for name in families
        for each, trial in trials[name].items()
    }
    kernel, winner = every[family, chosen[family]]
    rivals = tuple(every[family, each] for each in trials[family] if each != chosen[family])
    return Tuned(kernel, winner.alpha, search.held_out_rows, winner, rivals, tuple(every.values()))


def _next_multiplier(tried: dict[float, Trial], best: float) -> float | None:
    """Step past an end of the range, if `best` is there and clearly beats its neighbour."""
    if tried[best].runs_away and min(tried) > 0.25:
        return min(tried) / 2
    for further, neighbour in ((best / 2, best * 2), (best * 2, best / 2)):
        is_new = further not in tried and 1 / _MAX_MULTIPLIER <= further <= _MAX_MULTIPLIER
        if is_new and first_good_enough([tried[neighbour], tried[best]], _MULTIPLIER_MARGIN):
            return further
    return None
