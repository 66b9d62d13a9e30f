"""Fixed points at several ridges, and how they do on returns that they were not fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from posfn._base.typing import FloatArray, IntArray
from sparse_pe._bellman.moments import Moments, ridge_matrix
from sparse_pe._bellman.ranges import SLACK, ValueRange, values_in_use
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, dense, scale_rows

RIDGES = np.logspace(-4, 1, 6)  # for steps of weight 1, on a kernel of height 1
_FOLDS, _RUNS = 5, 25
# A return gives way to the fit at this rate. Shorter ones favour fits that are too flat.
_DECAY, _LONGEST = 0.95, 100
_PASSES = 3


def can_hold_out(rows: BellmanRows) -> bool:
    """Whether a log's returns are those of the policy, and there are steps for every fold."""
    if rows.counts is None or rows.has_target:
        return False
    return bool(rows.counts.sum() >= _RUNS)


@dataclass(frozen=True)
class HeldOut:
    """The equations of every fold, with a column of values for each fit to the other folds."""

    rewards: FloatArray
    weights: FloatArray
    values: FloatArray
    onward: FloatArray  #: the discounted values of the next states
    follows: Matrix  #: the discounted chance that one equation follows another in its fold
    coefs: list[FloatArray]  #: each basis's mean fit over the folds: (ridges, actions, atoms)
    fitted: FloatArray  #: the values of those, a column each, wherever an equation holds one

    @classmethod
    def of(cls, rows: BellmanRows, bases: list[FloatArray], discount: float) -> "HeldOut":
        """Fit each basis at each of `RIDGES`."""
        folds = _folds(rows)
        parts = [rows.reweighted((folds == fold).astype(float)) for fold in range(_FOLDS)]
        ridges = RIDGES * rows.step_weight
        fits = [_fit(parts, basis, discount, ridges) for basis in bases]
        values, onward, follows = [], [], []
        for fold, part in enumerate(parts):
            stacked = _stacked(bases, [fit[fold] for fit in fits])
            values.append(part.current @ stacked)
            onward.append(discount * (part.following @ stacked))
            shares = part.weights / (part.current @ (part.current.T @ part.weights))
            follows.append(discount * part.following @ scale_rows(shares, part.current).T)
        coefs = [fit.mean(axis=0) for fit in fits]
        return cls(
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.vstack(values),
            np.vstack(onward),
            sparse.block_diag(follows, "csr"),
            coefs,
            _stacked(bases, coefs)[values_in_use(rows)],
        )

    def sound_mix(self, allowed: ValueRange) -> FloatArray:
        """Return the best mix, less its wildest fits while it leaves the `allowed` range."""
        excesses = np.array([allowed.excess(column) for column in self.fitted.T])
        kept = np.ones(len(excesses), dtype=bool)
        while True:
            mix = np.zeros(len(kept))
            mix[kept] = self._best_mix(self.values[:, kept], self.onward[:, kept])
            wildest = np.where(mix > 0, excesses, 0).max()
            kept &= excesses < wildest
            if allowed.excess(self.fitted @ mix) <= SLACK or not kept.any():
                return mix

    def _best_mix(self, values: FloatArray, onward: FloatArray) -> FloatArray:
        """Return the shares of the fits, summing to 1, that best predict the held-out returns.

        The returns are completed by the mix itself, so that no fit is judged by its own values.
        """
        mix = np.full(values.shape[1], 1 / values.shape[1])
        for _ in range(_PASSES):
            errors = self.rewards + (onward - values) @ mix
            gains = errors
            for _ in range(_LONGEST):
                gains = errors + _DECAY * (self.follows @ gains)
            misses = values - (values @ mix + gains)[:, None]
            misses = np.linalg.qr(scale_rows(np.sqrt(self.weights), misses), mode="r")
            sizes = np.linalg.norm(misses, axis=0)
            if not (least := sizes.min()):
                return np.eye(len(mix))[sizes.argmin()]
            # Any multiple of the best shares minimises this, so the last row only sets their sum.
            system = np.vstack([misses / least, np.ones(len(mix))])
            mix = optimize.nnls(system, np.eye(len(system))[-1], maxiter=100 * len(mix))[0]
            mix /= mix.sum()
        return mix


def _stacked(bases: list[FloatArray], coefs: list[FloatArray]) -> FloatArray:
    """Return the stacked values of each basis at each ridge, as columns."""
    pairs = zip(bases, coefs, strict=True)
    return np.hstack([np.vstack([*(basis @ each.transpose(1, 2, 0))]) for basis, each in pairs])


def _fit(
    parts: list[BellmanRows], basis: FloatArray, discount: float, ridges: FloatArray
) -> FloatArray:
    """Return the weights without each fold, of shape (folds, ridges, actions, atoms)."""
    moments = [Moments.of(part, basis, discount) for part in parts]
    matrices, bs = np.array([m.matrix for m in moments]), np.array([m.b for m in moments])
    matrices, bs = matrices.sum(axis=0) - matrices, bs.sum(axis=0) - bs
    n_blocks = parts[0].n_blocks
    shape = dense(ridge_matrix(n_blocks, np.ones(basis.shape[1]), shared=n_blocks > 1))
    fits = [np.linalg.solve(matrices + ridge * shape, bs[..., None]) for ridge in ridges]
    return np.stack(fits, axis=1).reshape(len(bs), len(ridges), n_blocks, -1)


def _folds(rows: BellmanRows) -> IntArray:
    """Deal runs of consecutive steps to the folds, in a way that the log's order does not change.

    Steps are consecutive if no other meets them in their state. The rest are independent.
    """
    assert rows.members is not None
    steps, equations = rows.members.nonzero()
    steps, equations = steps[order := np.argsort(equations, kind="stable")], equations[order]
    leaving, arriving = rows.current[equations], rows.following[equations]
    private = (leaving.sum(axis=0) == 1) & (arriving.sum(axis=0) == 1)
    links = arriving[:, private] @ leaving[:, private].T
    count, runs = connected_components(links, directed=False)
    places = np.argsort(reverse_cuthill_mckee(sparse.csr_matrix(links)))
    order = np.lexsort((places, np.random.default_rng(0).permutation(count)[runs]))
    folds = np.full(rows.members.shape[0], -1)
    folds[steps[order]] = np.arange(len(steps)) * _RUNS // len(steps) % _FOLDS
    return folds
