"""The paper's program on a kernel's landmarks. A named kernel has its length scales tuned too."""

from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern

from posfn._base.linalg import spreads_of
from posfn._base.progress import report
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._heads.folds import FOLDS, has_default_folds, make_splits, some_rows
from posfn._heads.on_latent import rows_for
from posfn._heads.path import Trial, Tuned, first_good_enough
from posfn._heads.search import Search
from posfn._heads.squares import Squares, outline
from posfn._heads.task import Plan, Sample, Settings, Task
from posfn._kernels.atoms import fit_cone
from posfn._latent.broad import stationary_scales
from posfn._latent.likelihood import likelihoods_for
from posfn._latent.terms import on_codes
from posfn._solvers.cones import Cone
from posfn._solvers.dispatch import choose_solver

# The most rows that tuning uses: in folds, and by leave-one-out for the kernel and for alpha.
_FOLD_ROWS, _KERNEL_ROWS, _ALPHA_ROWS = 3_000, 1_500, 10_000
_TUNING_ATOMS = 200
_MAX_MULTIPLIER = 64
_MULTIPLIER_MARGIN = 1.0  # standard errors by which a preferred multiplier may be behind
_AMPLITUDE = 0.2  # of the kernel beside the intercept's 1, so that a constant is cheap


def squares_on_landmarks(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Squares:
    """Choose whatever `settings` leave open, and find the kernel's features."""
    kernel, is_named = settings.kernel, isinstance(settings.kernel, str)
    if not (is_named or settings.alpha is None or plan.needs_held_out):
        return _squares(task, plan, sample, settings, Tuned(clone(kernel), settings.alpha))
    solver = choose_solver(settings.solver, outline(task, sample), Cone(settings.cone))
    if solver.has_size_limit or settings.n_components != "auto":
        # Refuse a job that is too large now, not after the search.
        if is_named:
            kernel = kernel_of(plan.families[0], spreads_of(sample.X[sample.rows]))
        _squares(task, plan, sample, settings, Tuned(kernel, 1.0))
    tuned = (_tune_stationary if is_named else _tune_alpha)(task, plan, sample, settings)
    return _squares(task, plan, sample, settings, tuned)


def _squares(task: Task, plan: Plan, sample: Sample, settings: Settings, tuned: Tuned) -> Squares:
    """Find the features of the tuned kernel, unless its solver could not hold them."""
    rows, problem = sample.rows, outline(task, sample)
    X = sample.X if len(rows) == len(sample.X) else sample.X[rows]
    features, cone, atoms = fit_cone(
        settings.cone,
        on_codes(tuned.kernel),
        X,
        settings.n_components,
        intercept=plan.intercept,
        seed=settings.seed,
        solver=choose_solver(settings.solver, problem, Cone(settings.cone)),
        budget=plan.budget,
    )
    solver = choose_solver(settings.solver, problem, cone)
    solver.check_size(cone, n_rows=len(X) * problem.n_blocks, order=features.size)
    basis = features(X)
    return Squares(features, rows, basis, basis, tuned, settings, cone, rows[atoms])


def length_scales(plan: Plan, sample: Sample, seed: int) -> FloatArray:
    rows = rows_for(plan, sample, seed)
    (likelihood,) = likelihoods_for(("plain",), rows, is_robust=plan.is_robust)
    with tuned_threads(0):
        return stationary_scales(rows, likelihood, seed)


def _tune_alpha(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Tune alpha for the user's kernel, which may grow outside the data as it likes."""
    report("tuning alpha")
    search = _search(task, replace(plan, largest_target=None), sample, settings, _ALPHA_ROWS)
    kernel = clone(settings.kernel)
    trial = search.best_trial(on_codes(kernel))
    return Tuned(kernel, trial.alpha, search.held_out_rows, trial, tried=((kernel, trial),))


def _tune_stationary(task: Task, plan: Plan, sample: Sample, settings: Settings) -> Tuned:
    """Learn length scales for the named kernel, and alpha unless it is given."""
    report("learning length scales")
    # A kernel can be chosen on few rows, but the best alpha depends on how many there are.
    search = _search(task, plan, sample, settings, _ALPHA_ROWS)
    has_more = search.splits is None and len(sample.rows) > _KERNEL_ROWS
    tuned = _choose_kernel(
        _search(task, plan, sample, settings, _KERNEL_ROWS) if has_more else search,
        plan.families if settings.kernel == "auto" else (settings.kernel,),
        length_scales(plan, sample, settings.seed),
        # The rest of the rows favour shorter scales.
        tuple(sorted(plan.multipliers)) if has_more else plan.multipliers,
        n_jobs=settings.n_jobs,
    )
    if not has_more or settings.alpha is not None:
        return tuned
    report(f"tuning alpha on {len(search.rows):,} rows")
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
    return Tuned(kernel, winner.alpha, search.held_out_rows, winner, tuple(every.values()))


def _next_multiplier(tried: dict[float, Trial], best: float) -> float | None:
    """Step past an end of the range, if `best` is there and clearly beats its neighbour."""
    if tried[best].runs_away and min(tried) > 0.25:
        return min(tried) / 2
    for further, neighbour in ((best / 2, best * 2), (best * 2, best / 2)):
        is_new = further not in tried and 1 / _MAX_MULTIPLIER <= further <= _MAX_MULTIPLIER
        if is_new and first_good_enough([tried[neighbour], tried[best]], _MULTIPLIER_MARGIN):
            return further
    return None
