"""Choose a density's members and their shares, by held-out likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy.special import logsumexp
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import KFold

from posfn._base.progress import report
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._density.floors import Flat, Floor
from posfn._density.kernels import bump_volume, is_plain_rbf
from posfn._density.member_problem import VAST, MemberProblem
from posfn._density.ties import Untied, without_piles
from posfn._density.warps import WarpedRBF, evening_warp, shifted
from posfn._density.weighted import (
    bandwidths,
    centres_and_spreads,
    effective_count,
    resolutions,
    thinned,
)
from posfn._heads.folds import FOLDS, Split, has_default_folds, held_out, make_splits
from posfn._heads.path import Trial, Tuned
from posfn._heads.task import Settings

_TUNING_ROWS = 5_000
# Length scales halve from the widest, in spreads, to this many bandwidths of a kernel estimate,
# and on while they gain. These and the alphas span what won on 16 real and simulated sets.
_WIDEST, _BANDWIDTHS, _MOST_SCALES = 4.0, 2.0, 12
_ALPHAS = np.logspace(0.5, -4.5, 9)  # beside the whole weight times the volume of a bump
_LEAST_GAIN = 1e-3  # nats a point
_CLEAR_GAIN = 4.0  # nats in all; in simulations smaller gains were noise
_STACKING_STEPS = 200  # EM stops early, which leaves members that tie with equal shares
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Candidate:
    """A kernel, with the log density of each held-out row under each alpha, floor included."""

    kernel: Kernel
    alphas: FloatArray
    logs: FloatArray
    weights: FloatArray  #: of those rows, with a sum of 1

    @property
    def losses(self) -> FloatArray:
        return -self.logs @ self.weights

    def trial(self, position: int) -> Trial:
        path = tuple(zip(self.alphas.tolist(), self.losses.tolist(), strict=True))
        return Trial(float(self.alphas[position]), self.losses[[position]], path=path)


@dataclass(frozen=True)
class _Search:
    X: FloatArray
    weights: FloatArray
    splits: list[Split]
    #: The share of each row's weight to leave out in turn, within one split of all the rows.
    removed: FloatArray | None
    floor: Floor
    floor_share: float
    settings: Settings

    def ladder(self, base: WarpedRBF) -> list[Candidate]:
        """Try the axes of `base` at falling length scales."""
        X, weights = without_piles(self.X, self.weights, self.floor.piles)
        Z = base.warp(X)
        spreads = centres_and_spreads(Z, weights)[1]
        spreads = np.where(spreads > 0, spreads, np.ptp(base.warp_box(self.floor.support), axis=1))
        widths, least = bandwidths(Z, weights, spreads, self.settings.seed), resolutions(Z)
        multiple = _widest(Z, weights, spreads) * np.exp(np.mean(np.log(spreads / widths)))
        found: list[Candidate] = []
        for _ in range(_MOST_SCALES):
            found.append(self.candidate(base.widened(np.maximum(multiple * widths, least))))
            best = [each.losses.min() for each in found]
            gains = best[-1] < min(best[:-1], default=np.inf) - _LEAST_GAIN
            multiple /= 2
            if np.all(multiple * widths < least) or (multiple < _BANDWIDTHS and not gains):
                break
        return found

    def _alphas(self, kernel: Kernel) -> FloatArray:
        """Return falling weights of the trace."""
        if self.settings.alpha is not None:
            return np.array([self.settings.alpha])
        volume, alphas = bump_volume(kernel, self.floor.support), _ALPHAS
        room = np.log(np.diff(self.floor.support)).sum() - np.log(volume)
        if is_plain_rbf(kernel) and np.isfinite(room):
            # No wider kernel is tried, so begin where the constant is cheaper than narrow bumps.
            step = _ALPHAS[0] / _ALPHAS[1]
            count = int(min(room, np.log(VAST)) / np.log(step))
            alphas = np.r_[_ALPHAS[0] * step ** np.arange(count, 0, -1), _ALPHAS]
        return alphas * self.weights.sum() * volume

    def candidate(self, kernel: Kernel) -> Candidate:
        """Lower alpha while that gains. A plain RBF may begin on a plateau, so it tries all."""
        alphas, is_plain = self._alphas(kernel), is_plain_rbf(kernel)
        rows = np.concatenate([test for _, test in self.splits])
        weights = self.weights[rows] / self.weights[rows].sum()
        floor = np.log(self.floor_share) + self.floor.log_density(self.X[rows])
        logs: list[FloatArray] = []
        for squares in held_out(partial(self._path, kernel, alphas), self.splits):
            logs.append(np.logaddexp(squares + np.log1p(-self.floor_share), floor))
            if not is_plain and len(logs) > 1 and (logs[-1] - logs[-2]) @ weights < _LEAST_GAIN:
                break
        alphas = alphas[: len(logs)]
        if is_plain:
            whole = MemberProblem(kernel, self.X, self.weights, self.floor, self.settings)
            alphas = whole.frobenius_weights(alphas)
        found = Candidate(kernel, alphas, np.array(logs), weights)
        report(f"{kernel}: held-out loss {found.losses.min():.6g}")
        return found

    def _path(
        self, kernel: Kernel, alphas: FloatArray, train: IntArray, test: IntArray
    ) -> Iterator[FloatArray]:
        problem = MemberProblem(
            kernel, self.X[train], self.weights[train], self.floor, self.settings
        )
        square = None
        for alpha in alphas:
            square = problem.square(alpha, square)
            if self.removed is None:
                yield problem.log_density(square, self.X[test])
            else:
                yield problem.left_out_log_density(square, self.removed)


def _widest(Z: FloatArray, weights: FloatArray, spreads: FloatArray) -> float:
    """Return the first length scale, in spreads. Wide bumps would only smear a few points."""
    # The quantiles of a few points are far apart, so a spread may overstate their deviation.
    scaled = (Z - np.average(Z, axis=0, weights=weights)) / spreads
    deviations = np.sqrt(np.average(np.clip(scaled, -1e3, 1e3) ** 2, 0, weights))
    deviation = np.exp(np.log(np.clip(deviations, 0.5, 1)).mean())
    return min(_WIDEST, deviation * effective_count(weights) ** 0.5 / 2)


def find_candidates(
    untied: Untied, floor: Floor, floor_share: float, settings: Settings
) -> list[Candidate]:
    """Try the given kernel, or length scales on the plain axes and, for "auto", on warped ones."""
    is_default = has_default_folds(untied.rows, settings.cv)
    # To hold out a row of a table of counts would leave a hole, so folds split its count.
    is_table = len(untied.points.rows) > len(untied.rows.rows) and untied.rows.groups is None
    on_points = is_default or (is_table and isinstance(settings.cv, int | np.integer | KFold))
    sample = untied.points if on_points else untied.rows
    rows, weights = sample.rows, sample.weights[sample.rows]
    if len(rows) > _TUNING_ROWS:
        drawn, weights = thinned(weights, _TUNING_ROWS, settings.seed)
        # Alpha weighs a prior, so it carries over if each row keeps about its own weight.
        rows = rows[drawn]
        weights = weights * sample.weights[rows].sum() / weights.sum()
    X, everything = sample.X[rows], np.arange(len(rows))
    if is_default:
        splits = [(everything, everything)]
        removed = 1 / untied.counts[rows]
    else:
        splits, removed = make_splits(sample, rows, settings.cv, FOLDS, settings.seed), None
    search = _Search(X, weights, splits, removed, floor, floor_share, settings)
    with tuned_threads(0):
        if not isinstance(settings.kernel, str):
            return [search.candidate(settings.kernel)]
        X, weights = without_piles(X, weights, floor.piles)
        bases = [plain := shifted(centres_and_spreads(X, weights)[0])]
        if settings.kernel == "auto":
            columns = zip(X.T, floor.support, plain.warps, strict=True)
            warps = tuple(evening_warp(x, weights, box) or line for x, box, line in columns)
            if any(warp.width is not None for warp in warps):
                bases.append(WarpedRBF(1.0, warps))
        ladders = Parallel(settings.n_jobs)(delayed(search.ladder)(base) for base in bases)
    found = [candidate for ladder in ladders for candidate in ladder]
    # In a bounded window a warp has no tail to mend, and is often chosen by chance.
    if isinstance(floor, Flat) and _best_nats(found) < _best_nats(ladders[0]) + _CLEAR_GAIN:
        return list(ladders[0])
    return found


def _best_nats(candidates: list[Candidate]) -> float:
    logs = np.array([each.logs[each.losses.argmin()] for each in candidates])
    return _mixed_nats(logs, candidates[0].weights)


def _mixed_nats(logs: FloatArray, weights: FloatArray) -> float:
    """Return the held-out log-likelihood of the best mixture, over all the points."""
    mixed = logsumexp(logs, axis=0, b=_shares(logs, weights)[:, None])
    return float(mixed @ weights) * effective_count(weights)


def choose_members(candidates: list[Candidate]) -> tuple[list[Tuned], FloatArray]:
    """Return the kernel and alpha of each member, the largest share first, and the shares."""
    positions, shares = _stack(candidates)
    pairs = zip(candidates, positions, strict=True)
    tried = tuple((each.kernel, each.trial(position)) for each, position in pairs)
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    return [Tuned(tried[i][0], tried[i][1].alpha, tried=tried) for i in order], shares[order]


def _stack(candidates: list[Candidate]) -> tuple[list[int], FloatArray]:
    """Return the position of each candidate's alpha, and its share, which may be zero.

    Each takes its own best alpha, unless those that serve the mixture best gain clearly. Alone, a
    narrow kernel must also cover the stray points that a wide one will.
    """
    weights = candidates[0].weights

    def logs_at(positions: list[int]) -> FloatArray:
        return np.array([each.logs[at] for each, at in zip(candidates, positions, strict=True)])

    shares = _shares(np.vstack([each.logs for each in candidates]), weights)
    ends = np.cumsum([len(each.alphas) for each in candidates])
    jointly = [int(part.argmax()) for part in np.split(shares, ends[:-1])]
    alone = [int(each.losses.argmin()) for each in candidates]
    gain = _mixed_nats(logs_at(jointly), weights) - _best_nats(candidates)
    positions = jointly if gain > _CLEAR_GAIN else alone
    shares = _shares(logs := logs_at(positions), weights)
    kept = shares >= min(_LEAST_SHARE, shares.max())
    shares[~kept], shares[kept] = 0, _shares(logs[kept], weights)
    return positions, shares


def _shares(logs: FloatArray, weights: FloatArray) -> FloatArray:
    """Raise the mixture's likelihood by EM."""
    densities, shares = np.exp(logs - logs.max(axis=0)), np.full(len(logs), 1 / len(logs))
    for _ in range(_STACKING_STEPS):
        shares = shares * (densities @ (weights / (shares @ densities)))
    return shares / shares.sum()
