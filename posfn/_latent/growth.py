"""Fit monotone terms beside free features: each column's own, then products that gain.

The weights come in blocks, each with a prior variance that the evidence sets. A term's weight may
not be negative, which keeps the sum monotone. A free feature does not read a shaped column.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from posfn._base.linalg import cholesky
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import Coordinate, evaluate
from posfn._latent.evidence import gram_with, update_variances
from posfn._latent.model import precision_for, pulled_in
from posfn._latent.steps import DEPTH, Steps, Terms, Warped, place_steps

# These were chosen on seven real tables; the error is flat around each.
_COARSE, _FINE, _ALL_FINE = (1, 3), 10, 280  # steps of a shaped column, and of all of them
_FREE, _ALL_FREE = 8, 400  # likewise of the free columns
_FREE_OUTPUTS = 8  # of a free column's coordinate, such as its labels' code, that get steps
_ROUNDS, _FRESH, _LEAST_SCORE = 6, 80, 2.25  # products that a round adds, and their z-score
_FIRST_VARIANCE, _FIRST_NOISE = 0.02, 0.2


@dataclass(frozen=True)
class Growth:
    """A linear model of a standardised target, in which only the terms' weights have a sign."""

    table: FloatArray  #: of the steps, on the rows
    free: FloatArray
    target: FloatArray
    root_weights: FloatArray
    terms: Terms
    owners: IntArray  #: the block of each free feature, then of each term; products come last
    variances: FloatArray
    noise: float
    weights: FloatArray  #: of the free features, then of the terms
    fitted: FloatArray
    is_robust: bool

    @property
    def term_weights(self) -> FloatArray:
        return self.weights[self.free.shape[1] :]

    @property
    def deviations(self) -> FloatArray:
        """Each weight's prior standard deviation."""
        return np.sqrt(self.variances[self.owners])

    @property
    def tamed(self) -> FloatArray:
        """The target, with outliers pulled in if the fit is robust and has been solved."""
        is_tamed = self.is_robust and self.weights.any()
        return pulled_in(self.target, self.fitted) if is_tamed else self.target

    def solved(self, n_updates: int) -> Self:
        """Update the blocks' variances as if no weight had a sign, then solve with the signs."""
        features = np.hstack([self.free, self.terms.on(self.table)], dtype=self.table.dtype)
        scaled = features * self.root_weights[:, None].astype(features.dtype)
        gram, count = gram_with(scaled, self.root_weights * self.tamed), self.free.shape[1]
        fit = update_variances(
            gram, len(scaled), self.owners, self.variances, self.noise, n_updates
        )
        root = cholesky(gram[:-1, :-1] + np.diag(fit.noise / fit.variances[self.owners]))
        moment = solve_triangular(root, gram[:-1, -1], lower=True)
        signed = np.zeros(0)
        if count < len(root):  # the free weights come first, so the rest of the root omits them
            signed = nnls(root[count:, count:].T, moment[count:], maxiter=100 * len(root))[0]
        rest = moment[:count] - signed @ root[count:, :count]
        weights = np.r_[solve_triangular(root[:count, :count].T, rest), signed]
        fitted = (features @ weights.astype(features.dtype)).astype(float)
        return replace(
            self, variances=fit.variances, noise=fit.noise, weights=weights, fitted=fitted
        )

    def grown(self) -> Self:
        """Add products in rounds, and after each drop those that got no weight."""
        growth = self
        for _ in range(_ROUNDS):
            if not len((fresh := growth._candidates()).scales):
                break
            terms = growth.terms.joined(fresh)
            owners = np.r_[growth.owners, np.full(len(fresh.scales), len(self.variances) - 1)]
            growth = replace(growth, terms=terms, owners=owners).solved(2)
            is_single = np.sum(terms.factors >= 0, axis=1) == 1
            growth = growth._keeping(is_single | (growth.term_weights > 0))
        return growth

    def _keeping(self, is_kept: Any) -> Self:
        every = np.r_[np.ones(self.free.shape[1], bool), is_kept]
        terms = self.terms.subset(np.flatnonzero(is_kept))
        return replace(self, terms=terms, owners=self.owners[every], weights=self.weights[every])

    def _candidates(self) -> Terms:
        """Return the products of a term and a step that the residuals most call for."""
        terms, table, steps = self.terms, self.table, self.terms.steps
        count, n_shaped = len(steps), steps.n_shaped
        # A step is also minus its complement. Times another complement, that lowers the slope.
        is_parent = np.r_[np.ones(n_shaped, bool), terms.factors[:, -1] < 0]
        factors = np.vstack([_single(count + np.arange(n_shaped)), terms.factors])[is_parent]
        signs = np.r_[-np.ones(n_shaped), terms.scales][is_parent]
        parents = Terms(steps, factors, signs, 0 * signs).centred(table).on(table)
        scores = _interaction_scores(
            parents, table[:, :count], self.tamed - self.fitted, self.root_weights**2
        )
        takes_complement = scores < 0
        takes_complement[:, :n_shaped] = signs[:, None] < 0
        scores[:, :n_shaped] *= signs[:, None]
        scores[:, n_shaped:] = np.abs(scores[:, n_shaped:])
        scores[:n_shaped, n_shaped:] = 0.0  # with a free step, both forms give one product
        best = np.argsort(-scores.ravel(), kind="stable")[:_FRESH]
        parent, step = np.unravel_index(best[scores.ravel()[best] > _LEAST_SCORE], scores.shape)
        fresh = factors[parent]
        slots = np.arange(len(fresh)), np.sum(fresh >= 0, axis=1)
        fresh[slots] = step + count * takes_complement[parent, step]
        return Terms(steps, fresh, signs[parent], np.zeros(len(fresh))).centred(table)


def start_growth(
    steps: tuple[Steps, IntArray],
    X: FloatArray,
    blocks: list[FloatArray],
    target: FloatArray,
    weights: FloatArray,
    *,
    variance: float,
    is_robust: bool,
) -> Growth:
    """Fit each shaped column's own steps, beside blocks of free features of about `variance`."""
    every, groups = steps
    table: FloatArray = every.table(X).astype(precision_for(len(X)))
    ones = np.ones(every.n_shaped)
    terms = Terms(every, _single(np.arange(every.n_shaped)), ones, 0 * ones).centred(table)
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    n_groups = groups.max(initial=-1) + 2  # the last is for the products
    variances = np.r_[np.full(len(blocks), variance), np.full(n_groups, _FIRST_VARIANCE)]
    growth = Growth(
        table,
        np.hstack(blocks),
        target,
        np.sqrt(weights),
        terms,
        np.r_[owners, groups + len(blocks)],
        variances,
        _FIRST_NOISE,
        np.zeros(0),
        np.zeros(len(X)),
        is_robust,
    )
    for n_updates in (2, 1, 1, 1, 1, 1) if is_robust else (6,):
        growth = growth.solved(n_updates)
    return replace(growth, variances=np.r_[growth.variances[:-1], _FIRST_VARIANCE])


def find_steps(
    shaped: list[Warped], free: list[Coordinate], X: FloatArray
) -> tuple[Steps, IntArray]:
    """Return steps of these coordinates, and for the shaped ones which share a variance."""
    free = [replace(each, table=each.table[:, :_FREE_OUTPUTS]) for each in free if shaped]
    values = evaluate(coordinates := (*shaped, *free), X).T
    fine = int(np.clip(_ALL_FINE // max(len(shaped), 1), 4, _FINE))
    many = int(np.clip(_ALL_FREE // max(len(values), 1), 2, _FREE))
    is_curve = [len(each.table.T) <= 2 for each in coordinates for _ in each.table.T]
    parts, outputs, groups = [np.empty((2, 0))], [], []
    for output, w in enumerate(values):
        is_shaped, is_binary = output < len(shaped), len(np.unique(w)) <= 2
        counts = (*_COARSE, fine) if is_shaped else (1, many) if is_curve[output] else (1,)
        for count in counts[: 1 if is_binary else None]:
            parts.append(part := place_steps(w, count))
            outputs += [output] * part.shape[1]
            groups += [2 * output + (count > _COARSE[-1])] * (part.shape[1] * is_shaped)
    centres, widths = np.hstack(parts)
    steps = Steps(coordinates, np.array(outputs, np.intp), centres, widths, len(groups))
    return steps, np.array(groups, np.intp)


def _single(positions: IntArray) -> IntArray:
    """Return the factors of terms that are one step each."""
    return np.column_stack([positions, np.full((len(positions), DEPTH - 1), -1)])


def _interaction_scores(
    parents: FloatArray, steps: FloatArray, residuals: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the z-score of each parent times each step, less the step's mean under that parent.

    Its standard error is halfway to the sandwich one, so that heavy tails add few products.
    """
    dtype, pulls = parents.dtype, weights * residuals
    steps, squares = steps - steps.mean(axis=0), parents**2
    means = squares.T @ steps / np.maximum(squares.sum(axis=0), 1e-30)[:, None]
    pulled = parents * pulls[:, None].astype(dtype)
    squares *= ((pulls**2 + weights * np.mean(pulls * residuals)) / 2)[:, None].astype(dtype)
    whole = squares.T @ steps**2
    variances = whole - means * (2 * squares.T @ steps - means * squares.sum(axis=0)[:, None])
    moments = pulled.T @ steps - means * pulled.sum(axis=0)[:, None]
    return moments / np.sqrt(np.maximum(variances, 1e-4 * whole + 1e-30))
