"""Choose what the joint kernels see of each column, and a first guess at how much it matters."""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Coordinate, Cycle, Levels, evaluate
from posfn._latent import priors
from posfn._latent.every_row import settled, widened
from posfn._latent.evidence import Fit
from posfn._latent.rows import Rows
from posfn._latent.sizes import broad_rows
from posfn._latent.terms import by_block, combined


@dataclass(frozen=True)
class Inputs:
    """What the broad and the local kernel see."""

    coordinates: tuple[Coordinate, ...]
    relevance: FloatArray  #: a first guess at each coordinate's scale

    @property
    def groups(self) -> IntArray:
        widths = [coordinate.table.shape[1] for coordinate in self.coordinates]
        return np.repeat(np.arange(len(widths)), widths)


def relevance_of(sizes: FloatArray) -> FloatArray:
    return np.sqrt(sizes / sizes.sum() + 0.3 / len(sizes))


def choose_inputs(
    aspects: list[Aspect], blocks: tuple[Coordinate, ...], fit: Fit, rows: Rows, every: Rows
) -> tuple[Inputs, FloatArray]:
    """Return each aspect's place, and for labels their main effect too: like ones then lie near.

    Also return the size of each aspect's effect.
    """
    weights, features = fit.posterior.weights, fit.design.features[: broad_rows(len(every))]
    parts = iter(zip(blocks, by_block(blocks, np.arange(len(weights))), strict=True))
    effects = [[next(parts) for _ in (*each.blocks, *each.lines)] for each in aspects]
    lookups = _sparse_effects(blocks, fit, every)
    sizes = 1e-9 + np.array(
        [
            np.std(lookups[aspect.sparse.column](every.X))
            if aspect.sparse
            else np.std(sum(features[:, own] @ weights[own] for _, own in each))
            for aspect, each in zip(aspects, effects, strict=True)
        ]
    )
    coordinates = [aspect.inputs for aspect in aspects]
    relevance = list(relevance_of(np.hypot(sizes, _interaction_sizes(coordinates, fit, rows))))
    for index, (place, effect) in enumerate(zip(coordinates[:], effects, strict=True)):
        is_wide = place.table.shape[1] > (2 if isinstance(place, Levels) else 1)
        is_sparse = aspects[index].sparse is not None
        if (
            is_wide
            and sizes[index] > 0.01
            and _sources(place, every if is_sparse else rows) >= priors.LABEL_ROWS
        ):
            table = sum(block.table @ weights[own, None] for block, own in effect)
            table = lookups[place.column].table if is_sparse else table
            coordinates.append(replace(place, table=table / sizes[index]))
            relevance[index] *= 0.7
            relevance.append(relevance[index])
    return Inputs(tuple(coordinates), np.array(relevance)), sizes


def _interaction_sizes(places: list[Coordinate], fit: Fit, rows: Rows) -> FloatArray:
    """Return the size of each place's clear products with the others, in what the fit leaves.

    Two columns that act only together have no main effect, and a scale that starts small stays so.
    """
    scales, residuals = fit.posterior.scales, fit.posterior.residuals
    W, widths = evaluate(tuple(places), rows.X), [each.table.shape[1] for each in places]
    W = (W - np.average(W, axis=0, weights=scales**2)).astype(np.float32)
    pulled = W * (scales * residuals)[:, None].astype(np.float32)
    scores = (pulled.T @ W) ** 2 / ((pulled**2).T @ W**2 + 1e-30)
    owners = np.repeat(np.eye(len(places)), widths, axis=0)
    counts = np.outer(widths, widths)
    excess = owners.T @ scores @ owners - counts
    excess *= (excess > priors.PRODUCT_GAIN + priors.CLEAR_SCORE * np.sqrt(2 * counts)) & ~np.eye(
        len(places), dtype=bool
    )
    return np.sqrt(excess.sum(axis=1) * np.mean(residuals**2) / np.sum(scales**2))


def _sparse_effects(blocks: tuple[Coordinate, ...], fit: Fit, every: Rows) -> dict[int, Levels]:
    """Return the effects of each wide column's labels, from all the rows that have them."""
    if not any(each.source for each in fit.design.sparse):
        return {}
    if len(every) > len(fit.values):
        weights, held = fit.posterior.weights, np.zeros(len(every))
        for block in combined(blocks, weights[:, None]):
            held += block(every.X)[:, 0]
        held += np.mean(fit.design @ weights - held[: len(fit.values)])  # the level
        start = replace(fit, design=widened(fit.design, None, every), values=held)
        fit = settled(start, held, every)
    pairs = zip(fit.design.sparse, fit.posterior.effects, strict=True)
    return {e.source.column: e.lookup(own[:, None]) for e, own in pairs if e.source}


def _sources(place: Coordinate, rows: Rows) -> float:
    """Return how many rows or groups a label has on average, or how many turns a cycle."""
    x = rows.X[:, place.column]
    if isinstance(place, Levels):
        codes = place.positions(x)
        count = len(x) if rows.groups is None else np.unique([codes, rows.groups], axis=1).shape[1]
        return count / len(np.unique(codes))
    assert isinstance(place, Cycle)
    turns = float(np.nanmax(x) - np.nanmin(x)) / place.period
    return turns if turns > 1 else len(x) / len(place.table)
