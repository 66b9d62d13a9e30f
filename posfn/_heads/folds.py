"""Which rows tuning fits on, and which it holds out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import GroupKFold, KFold, check_cv

from posfn._base.progress import report
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.path import Trial, Tuned, choose_trial
from posfn._heads.task import Sample, Settings
from posfn._latent.model import FOLDS
from posfn._latent.rows import distinct_groups
from posfn._latent.sizes import ALL_ROWS

Split = tuple[IntArray, IntArray]

# Of the likeliest alpha, in order of preference. Another must win by this many standard errors.
_MULTIPLES, _MARGIN = (1.0, 10.0, 0.1), 1.5
_ENOUGH_HELD_OUT = 1_200  # rows; folds beyond these are no better a guide to alpha


def held_out(
    path: Callable[[IntArray, IntArray], Iterable[FloatArray]],
    splits: Sequence[Split],
    n_jobs: int | None = None,
) -> Iterator[FloatArray]:
    """Yield each setting's answers on the held-out rows of all the splits, when it is asked for.

    `path(train, test)` gives one split's answers, a setting at a time, so it can start each fit
    from the last.
    """
    paths = [iter(path(train, test)) for train, test in splits]
    threads = Parallel(n_jobs, backend="threading")  # a path cannot be sent to a process
    while (parts := threads(delayed(next)(each, None) for each in paths))[0] is not None:
        yield np.concatenate(parts)


def some_rows(rows: IntArray, most: int, seed: int) -> IntArray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def even_rows(X: FloatArray, y: FloatArray, count: int) -> IntArray:
    """Return up to `count` rows that spread over the data, whatever order it came in."""
    keys = np.nan_to_num(np.column_stack([X, y]))
    keys = keys / np.maximum(np.abs(keys).max(axis=0), 1e-300)
    order = np.argsort(np.sum(keys * np.cos(np.arange(1, keys.shape[1] + 1)), axis=1))
    return order[np.linspace(0, len(order) - 1, min(count, len(order))).astype(np.intp)]


def has_default_folds(sample: Sample, cv: Any) -> bool:
    """Tell whether any row may be held out alone: the user gave neither `cv` nor groups."""
    return cv is None and sample.groups is None


def make_splits(sample: Sample, rows: IntArray, cv: Any, n_folds: int, seed: int) -> list[Split]:
    """Return positions in `rows` to fit on and to hold out: the user's, or shuffled folds."""
    if len(rows) == 1:  # nothing can be held out, so fit the row
        return [(np.arange(1), np.arange(1))]
    if has_default_folds(sample, cv):
        return list(KFold(min(n_folds, len(rows)), shuffle=True, random_state=seed).split(rows))
    return _user_splits(sample, rows, FOLDS if cv is None else cv)


def enough_splits(
    sample: Sample, rows: IntArray, settings: Settings, most: int = FOLDS
) -> list[Split]:
    """Return all of the user's splits, or up to `most` default folds: fewer on many rows."""
    splits = make_splits(sample, rows, settings.cv, FOLDS, settings.seed)
    if not has_default_folds(sample, settings.cv):
        return splits
    return splits[: min(-(-_ENOUGH_HELD_OUT // len(splits[0][1])), most)]


def _user_splits(sample: Sample, rows: IntArray, cv: Any) -> list[Split]:
    """Split all the data as `cv` says, and keep the positions of `rows` in each part."""
    n_groups = len(distinct_groups(sample.groups)[0])
    if isinstance(cv, int | np.integer):
        if sample.groups is None:
            return _runs(rows, int(cv), len(sample.X))
        if n_groups < 2:
            raise ValueError("groups must hold at least two groups, so that one is held out.")
        cv = GroupKFold(min(cv, n_groups))
    position = np.full(len(sample.X), -1)
    position[rows] = np.arange(len(rows))
    splits = []
    for parts in check_cv(cv).split(sample.X, sample.y, sample.groups):
        try:
            train, test = (kept[kept >= 0] for kept in (position[part, ...] for part in parts))
        except IndexError as error:
            raise ValueError(
                f"cv must give positions among the {len(position):,} rows of X: {error}"
            ) from error
        if len(train) and len(test):
            splits.append((train, test))
    if not splits:
        raise ValueError(
            "cv gave no split with weighted rows on both sides. If it is a generator, an earlier "
            "fit may have used it up: pass a list."
        )
    return splits


def _runs(rows: IntArray, n_folds: int, n_rows: int) -> list[Split]:
    """Hold out runs of `rows`, in the order of the user's `n_rows`."""
    if n_folds > n_rows:
        raise ValueError(f"cv={n_folds} asks for more folds than there are rows, {n_rows}.")
    order = np.argsort(rows)
    return [(order[a], order[b]) for a, b in KFold(min(n_folds, len(rows))).split(order)]


def sampled(positions: IntArray, most: int = ALL_ROWS) -> IntArray:
    """Return a sample of some of the latent model's rows, which are shuffled."""
    return positions if len(positions) <= most else np.sort(positions)[:most]


def tune_near(
    likeliest: float,
    path: Callable[[list[float], IntArray, IntArray], Iterable[FloatArray]],
    losses: Callable[[IntArray, FloatArray], FloatArray],
    rows: IntArray,
    splits: list[Split],
    kernel: Kernel,
    settings: Settings,
) -> Tuned:
    """Keep the likeliest alpha unless a neighbour clearly predicts better, or try the given one.

    `path(alphas, train, test)` predicts the positions `test` of `rows` at each falling alpha.
    """
    alphas = [likeliest * each for each in _MULTIPLES]
    alphas = alphas if settings.alpha is None else [settings.alpha]
    report(f"tuning alpha on {len(splits)} split(s) of {len(rows):,} rows")
    if len(rows) > ALL_ROWS:
        splits = [(train, sampled(test, ALL_ROWS // len(splits))) for train, test in splits]
    falling, rows = sorted(alphas, reverse=True), rows[np.concatenate([s[1] for s in splits])]
    answers = dict(
        zip(falling, held_out(partial(path, falling), splits, settings.n_jobs), strict=True)
    )
    trial = choose_trial([Trial(a, losses(rows, answers[a]), answers[a]) for a in alphas], _MARGIN)
    for alpha, score in trial.path:
        report(f"alpha {alpha:.3g}, held-out loss {score:.6g}")
    return Tuned(kernel, trial.alpha, rows, trial, ((kernel, trial),))
