"""The monotone term: steps of each shaped column, and the products of steps that gain.

A product's weight may not be negative, which keeps the sum monotone. The other terms do not read a
shaped column.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import Coordinate, evaluate
from posfn._latent import priors
from posfn._latent.design import Design, precision_for
from posfn._latent.evidence import Fit
from posfn._latent.posterior import Posterior
from posfn._latent.rows import Rows
from posfn._latent.steps import DEPTH, Products, Steps, Warped, place_steps

# These were chosen on seven real tables; the error is flat around each.
_COARSE, _FINE, _ALL_FINE = (1, 3), 10, 280  # steps of a shaped column, and of all of them
_SHARP, _ALL_SHARP = 50, 100  # likewise of narrow steps, for a jump
_FREE, _ALL_FREE = 8, 400  # likewise of the free columns
_FREE_OUTPUTS = 8  # of a free column's coordinate, such as its labels' code, that get steps
_ROUNDS, _FRESH, _LEAST_SCORE = 6, 80, 2.25  # products that a round adds, and their z-score
_FIRST_VARIANCE = 0.02


@dataclass(frozen=True)
class Growth:
    """Products of steps, with the steps' table on the rows."""

    table: FloatArray
    products: Products
    owners: IntArray

    @classmethod
    def start(cls, shaped: list[Warped], free: list[Coordinate], X: FloatArray) -> Self:
        """Return each shaped column's own steps."""
        steps, groups = _find_steps(shaped, free, X)
        table: FloatArray = steps.table(X).astype(precision_for(len(X)))
        ones = np.ones(steps.n_shaped)
        singles = Products(steps, _single(np.arange(steps.n_shaped)), ones, 0 * ones)
        return cls(table, singles.centred(table), groups + 1)

    @property
    def design(self) -> Design:
        design = Design.of(self.products.on(self.table), self.owners, _FIRST_VARIANCE)
        return replace(design, n_signed=len(self.owners))

    def grown(self, fit: Fit, rows: Rows, *, with_products: bool) -> tuple[Products, Fit]:
        """Add products in rounds, and after each drop those that got no weight.

        The design of `fit` ends in this one.
        """
        is_idle, fit = self._without_idle_steps(fit, rows)
        products = self.products.subset(np.flatnonzero(~is_idle))
        first, owner = len(fit.design.owners), fit.design.owners.max() + 1
        n_singles, variance, posterior = len(products.scales), _FIRST_VARIANCE, fit.posterior
        for _ in range(_ROUNDS if n_singles and with_products else 0):
            fresh = replace(self, products=products)._candidates(posterior, np.flatnonzero(is_idle))
            if not len(fresh.scales):
                break
            products = products.joined(fresh)
            design = fit.design.beside(Design.of(fresh.on(self.table), 1, variance))
            design.owners[first:] = owner
            fit = replace(fit, design=replace(design, n_signed=len(products.scales)))
            fit = fit.improved(rows, n_updates=2)
            variance, posterior = fit.design.variances[-1], fit.posterior
            is_kept = (np.arange(len(posterior.weights)) < first) | (posterior.weights > 0)
            products = products.subset(np.flatnonzero(is_kept[first - n_singles :]))
            design = replace(fit.design.part(is_kept), n_signed=len(products.scales))
            fit = replace(fit, design=design)
        return products, fit.improved(rows)

    def _without_idle_steps(self, fit: Fit, rows: Rows) -> tuple[Any, Fit]:
        """Drop each column's narrow steps unless they gain. With signs, noise could only add up."""
        is_idle, first = np.zeros(len(self.owners), bool), len(fit.design.owners) - len(self.owners)
        if not len(narrow := np.unique(self.owners[self.owners % 3 == 0])):
            return is_idle, fit
        unsigned = replace(fit, design=replace(fit.design, n_signed=0)).improved(rows).posterior
        for own in self.owners == narrow[:, None]:
            is_idle[own] = unsigned.gain(first + np.flatnonzero(own)) < priors.GAIN
        design = fit.design.part(np.append(np.ones(first, bool), ~is_idle))
        fit = replace(fit, design=replace(design, n_signed=int(np.sum(~is_idle))))
        return is_idle, fit.improved(rows)

    def _candidates(self, posterior: Posterior, idle: IntArray) -> Products:
        """Return the products of a term and a step that the residuals most call for."""
        terms, table, steps = self.products, self.table, self.products.steps
        count, n_shaped = len(steps), steps.n_shaped
        # A step is also minus its complement. Times another complement, that lowers the slope.
        is_parent = np.r_[np.ones(n_shaped, bool), terms.factors[:, -1] < 0]
        factors = np.vstack([_single(count + np.arange(n_shaped)), terms.factors])[is_parent]
        signs = np.r_[-np.ones(n_shaped), terms.scales][is_parent]
        parents = Products(steps, factors, signs, 0 * signs).centred(table).on(table)
        residuals, weights = posterior.residuals / posterior.scales, posterior.scales**2
        scores = _interaction_scores(parents, table[:, :count], residuals, weights)
        takes_complement = scores < 0
        takes_complement[:, :n_shaped] = signs[:, None] < 0
        scores[:, :n_shaped] *= signs[:, None]
        scores[:, n_shaped:] = np.abs(scores[:, n_shaped:])
        scores[:n_shaped, n_shaped:] = 0.0  # with a free step, both forms give one product
        scores[:, idle] = scores[idle] = 0.0
        best = np.argsort(-scores.ravel(), kind="stable")[:_FRESH]
        parent, step = np.unravel_index(best[scores.ravel()[best] > _LEAST_SCORE], scores.shape)
        fresh = factors[parent]
        slots = np.arange(len(fresh)), np.sum(fresh >= 0, axis=1)
        fresh[slots] = step + count * takes_complement[parent, step]
        return Products(steps, fresh, signs[parent], np.zeros(len(fresh))).centred(table)


def _find_steps(
    shaped: list[Warped], free: list[Coordinate], X: FloatArray
) -> tuple[Steps, IntArray]:
    """Return steps of these coordinates, and for the shaped ones which share a variance."""
    free = [replace(each, table=each.table[:, :_FREE_OUTPUTS]) for each in free if shaped]
    values = evaluate(coordinates := (*shaped, *free), X).T
    fine = int(np.clip(_ALL_FINE // max(len(shaped), 1), 4, _FINE))
    sharp = min(_ALL_SHARP // max(len(shaped), 1), _SHARP, len(X) // 4)
    many = int(np.clip(_ALL_FREE // max(len(values), 1), 2, _FREE))
    is_curve = [len(each.table.T) <= 2 for each in coordinates for _ in each.table.T]
    parts, outputs, groups = [np.empty((2, 0))], [], []
    for output, w in enumerate(values):
        is_shaped, is_binary = output < len(shaped), len(np.unique(w)) <= 2
        counts = (
            (*_COARSE, fine, sharp)[: 3 + (sharp > 2 * fine)]
            if is_shaped
            else (1, many)
            if is_curve[output]
            else (1,)
        )
        for count in counts[: 1 if is_binary else None]:
            parts.append(part := place_steps(w, count))
            outputs += [output] * part.shape[1]
            groups += [3 * output + (count > _COARSE[-1]) + (count > fine)] * (
                part.shape[1] * is_shaped
            )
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
