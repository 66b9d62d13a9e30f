"""Choose alpha along a path of held-out losses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray, IntArray

_ALPHA_STEP, _COARSE_STEP = 10**0.5, 10**0.75
_MAX_ALPHAS = 24
# Alphas in a row with no gain that end a path: once it has gained, and on its first plateau.
_PATIENCE, _PLATEAU_PATIENCE = 2, 5
# The least held-out loss is optimistic, so a larger alpha wins when it is this many standard
# errors of the paired differences behind, or fewer.
_ALPHA_MARGIN = 0.25
_RUNAWAY_GAIN = 0.03
_RUNAWAY_HANDICAP = 1.5  # on the loss of a fit that balloons outside the data


@dataclass(frozen=True)
class Trial:
    """One alpha, and the weighted loss of each held-out row."""

    alpha: float
    losses: FloatArray
    predictions: FloatArray | None = None
    runs_away: bool = False
    path: tuple[tuple[float, float], ...] = ()  #: each alpha that was tried, and its score

    def handicapped(self) -> "Trial":
        return replace(self, losses=_RUNAWAY_HANDICAP * self.losses) if self.runs_away else self

    @property
    def score(self) -> float:
        return float(np.nan_to_num(self.losses.mean(), nan=np.inf, posinf=np.inf))


@dataclass(frozen=True)
class Tuned:
    """A kernel and alpha, with what the search learned on the way."""

    kernel: Kernel
    alpha: float
    rows: IntArray | None = None  #: the rows that were held out
    trial: Trial | None = None  #: their losses and predictions
    tried: tuple[tuple[Kernel, Trial], ...] = ()  #: every kernel, with its best alpha

    def results(self) -> dict[str, list[Any]]:
        """Return an entry for each kernel and alpha that was tried."""
        entries = [(kernel, *step) for kernel, trial in self.tried for step in trial.path]
        chosen = [kernel is self.kernel and alpha == self.alpha for kernel, alpha, _ in entries]
        return {
            "kernel": [str(kernel) for kernel, _, _ in entries],
            "alpha": [float(alpha) for _, alpha, _ in entries],
            "loss": [score for _, _, score in entries],
            "chosen": chosen,
        }


def first_good_enough(trials: list[Trial], margin: float) -> int:
    """Return the index of the first trial within `margin` standard errors of the best."""
    best = min(trials, key=lambda trial: trial.score)

    def is_close(trial: Trial) -> bool:
        if trial is best or not np.isfinite(trial.score):
            return trial is best
        excess = (trial.losses - best.losses) / (np.abs(trial.losses).max() or 1.0)
        return excess.mean() <= margin * excess.std() / np.sqrt(len(excess))

    return next(index for index, trial in enumerate(trials) if is_close(trial))


def choose_trial(trials: list[Trial], margin: float) -> Trial:
    """Return the first trial that is good enough, with the scores of them all as its path."""
    path = tuple(sorted(((each.alpha, each.score) for each in trials), reverse=True))
    return replace(trials[first_good_enough(trials, margin)], path=path)


def falling_alphas(start: float, coarse: bool = False) -> Iterator[float]:
    if coarse:
        return (start / _COARSE_STEP**step for step in range(2, _MAX_ALPHAS * 2 // 3))
    return (start / _ALPHA_STEP**step for step in range(-1, _MAX_ALPHAS))


def choose_alpha(path: Iterable[Trial], coarse: bool = False) -> Trial:
    """Follow a path of falling alphas until it stops gaining, and choose among them."""
    trials: list[Trial] = []
    record, since_gain = np.inf, 0
    least_gain, patience = (3e-3, 1) if coarse else (3e-4, _PATIENCE)
    for trial in path:
        trials.append(trial)
        # A fit that runs away is worth following only while it gains fast.
        needed = _RUNAWAY_GAIN if trial.runs_away else least_gain
        if not np.isfinite(record) or trial.score < record - needed * abs(record):
            record, since_gain = trial.score, 0
            continue
        since_gain += 1
        has_gained = first_good_enough(trials, 2.0) > 1
        if since_gain >= (patience if has_gained else _PLATEAU_PATIENCE):
            break
    return choose_trial([trial.handicapped() for trial in trials], _ALPHA_MARGIN)
