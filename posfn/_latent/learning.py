"""Learn the terms: the columns' own, then the scale on which they add, then the joint ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from posfn._base.typing import FloatArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Coordinate, Line, Trend, evaluate
from posfn._columns.trends import Path, Varying
from posfn._latent import priors
from posfn._latent.broad import Candidate, learn_joints
from posfn._latent.design import Design, Indicators, level_design
from posfn._latent.evidence import Fit
from posfn._latent.idle_time import without_idle_time
from posfn._latent.inputs import choose_inputs, relevance_of
from posfn._latent.joint import Joint, landmark_count
from posfn._latent.likelihood import Likelihood
from posfn._latent.rows import Rows
from posfn._latent.shifts import with_shift
from posfn._latent.sizes import ALL_ROWS, broad_rows
from posfn._latent.terms import PLAIN, Terms, by_block, is_of, owners_of

STATIONARY_LANDMARKS = 200  # in the fit; so smooth a kernel needs few
_TREND_UPDATES = 6
_FAINT = 0.05  # a feature whose signal over noise is less, on all the rows, is dropped
_REVIVED = 1e-4  # the variance from which a block that seemed idle gets a second hearing


def learn_terms(
    aspects: list[Aspect],
    rows: Rows,
    every: Rows,
    likelihoods: tuple[Likelihood, ...],
    extra: Design,
    rng: np.random.Generator,
    *,
    interactions: bool,
) -> tuple[Terms, Joint | None]:
    """Return every term but the local one, and the broad kernel even if it was not kept.

    `rows` are among `every`. The features `extra` are fitted beside them.
    """
    n_rows = len(every) if len(every) > ALL_ROWS else len(rows)
    aspects, blocks, fit = first_fit(
        aspects, rows, likelihoods[0], extra, is_sample=n_rows > len(rows)
    )
    n_wide = sum(bool(aspect.sparse) for aspect in aspects)
    # A term that one wild row decides fits that row well, so only the other rows can tell.
    trust = fit.likelihood.trust(fit.likelihood.residuals(rows, fit.left_out_means(rows)))
    fit = fit.improved(rows := replace(rows, weights=rows.weights * trust**2), n_updates=3)

    variances = np.maximum(fit.design.variances, _REVIVED)
    is_kept = (
        fit.posterior.strengths * variances / fit.design.variances
        > _FAINT * (len(rows) / n_rows) ** 0.5
    )
    is_kept |= (
        np.ptp(fit.design.features, axis=0) == 0
    )  # such as a label of the held-out rows alone
    if not interactions:  # a table of effects lists their errors
        is_kept[np.flatnonzero(is_of(blocks, *PLAIN))] = True
    blocks, fit = _keeping(
        is_kept, blocks, replace(fit, design=replace(fit.design, variances=variances))
    )
    fit, likelihoods = _best_scale(fit, likelihoods, rows, blocks)
    fit, rows = fit.with_foreseen(rows)
    is_curve = is_of(blocks, Trend)
    if (
        n_rows == len(rows)
        and is_curve.any()
        and fit.posterior.gain(np.flatnonzero(is_curve)) < priors.GAIN
    ):
        blocks, fit = _keeping(~is_curve, blocks, fit)
        fit, likelihoods = _best_scale(fit, likelihoods, rows, blocks)

    def terms(variances: FloatArray, noise: float, inputs: Any = (), joints: Any = ()) -> Terms:
        variances = np.maximum(variances, _REVIVED * (n_rows > len(rows)))
        sparse = tuple(each.prior for each in fit.design.sparse[:n_wide])
        return Terms(_scaled(blocks, variances), inputs, joints, None, noise, likelihoods, sparse)

    if not (aspects and interactions):
        return terms(fit.design.variances, fit.noise), None

    some = rows.X[: broad_rows(n_rows)]
    inputs, sizes = choose_inputs(aspects, blocks, fit, rows, every if n_rows > len(rows) else rows)
    W = evaluate(inputs.coordinates, some)
    scales = priors.BROAD_SCALE * inputs.relevance
    candidates = [Candidate(W, inputs.groups, scales, priors.SOFTNESS, landmark_count(W.shape[1]))]
    if _is_lone_series(aspects):
        fit = fit.improved(rows, n_updates=5)
        return terms(fit.design.variances, fit.noise, inputs.coordinates), candidates[0].unit
    # The stationary term sees the numeric columns with no warp, which would roughen it.
    lines = tuple(aspect.lines[0] for aspect in aspects if aspect.lines)
    softness, own = priors.STATIONARY_SOFTNESS, [bool(aspect.lines) for aspect in aspects]
    if lines and sizes[own].sum() >= priors.STATIONARY_SHARE * sizes.sum():
        scales = priors.STATIONARY_SCALE * softness**0.5 * relevance_of(sizes[own])
        W, count = (
            evaluate(lines, some),
            min(landmark_count(len(lines)), STATIONARY_LANDMARKS // 2),
        )
        candidates.append(
            Candidate(
                W, np.arange(len(lines)), scales, (softness,) * 2, count, priors.STATIONARY_VARIANCE
            )
        )
    owners = fit.design.owners[np.flatnonzero(is_of(blocks, Line, Path, Varying))]
    variances, noise = learn_joints(
        kept := candidates[:], fit, rows, rng, n_rows=n_rows, lines=owners
    )

    broad = replace(candidates[0].unit, first=len(lines))
    joints = tuple(
        replace(broad if each is candidates[0] else each.unit, variance=each.variance)
        for each in kept
    )
    return terms(variances, noise, (*lines, *inputs.coordinates), joints), broad


def first_fit(
    aspects: list[Aspect], rows: Rows, likelihood: Likelihood, extra: Design, *, is_sample: bool
) -> tuple[list[Aspect], tuple[Coordinate, ...], Fit]:
    """Return the aspects with any shifts in time, their blocks, and a rough fit of those."""
    while True:
        blocks = tuple(block for aspect in aspects for block in (*aspect.blocks, *aspect.lines))
        design = Design.of(evaluate(blocks, rows.X), owners_of(blocks), 1 / max(len(blocks), 10))
        # The more blocks compete for each row, beyond one column's, the more
        # evidence each must bring.
        design = replace(design, thrift=float(np.clip((len(blocks) - 4) / len(rows), 0, 1)))
        wide = sorted((a.sparse for a in aspects if a.sparse), key=lambda each: -len(each.table))
        design = design.with_sparse(*(Indicators.of(each, rows.X) for each in wide))
        design = replace(design.beside(level_design(len(rows))).beside(extra), n_signed=0)
        fit = Fit.start(likelihood, design, 0.3, rows)
        if not (is_sample or (is_kept := without_idle_time(fit, blocks, rows)).all()):
            blocks, fit = _keeping(is_kept, blocks, fit)
        fit = fit.improved(rows, n_updates=3).measured(rows).without_grain(rows)
        if not (shifted := with_shift(aspects, fit.posterior, rows)):
            return aspects, blocks, fit
        aspects = shifted


def _is_lone_series(aspects: list[Aspect]) -> bool:
    """Tell whether there is only time and one cycle of it, whose drift is their interaction."""
    first, last = aspects[0], aspects[-1]
    return first.is_time and len(aspects) <= 2 and last.inputs.column == first.inputs.column


def _keeping(
    is_kept: Any, blocks: tuple[Coordinate, ...], fit: Fit
) -> tuple[tuple[Coordinate, ...], Fit]:
    """Drop some of the blocks' features, which come first in the design."""
    parts = by_block(blocks, is_kept)
    is_kept = np.concatenate([*parts, np.ones(len(fit.design.owners) - sum(map(len, parts)), bool)])
    kept = tuple(replace(b, table=b.table[:, own]) for b, own in zip(blocks, parts, strict=True))
    return kept, replace(fit, design=fit.design.part(is_kept))


def _scaled(blocks: tuple[Coordinate, ...], variances: FloatArray) -> tuple[Coordinate, ...]:
    """Return the blocks that have features, each at its amplitude."""
    pairs = zip(blocks, by_block(blocks, variances), strict=True)
    return tuple(replace(b, table=b.table * np.sqrt(own)) for b, own in pairs if b.table.size)


def is_trending(blocks: tuple[Coordinate, ...], fit: Fit) -> bool:
    """Tell whether a trend is much of the fit.

    A walk then mimics any link between the rows. Only the evidence tells which will go on.
    """
    own = np.flatnonzero(is_of(blocks, Path))
    return bool(np.var(fit.design.part(own) @ fit.posterior.weights[own]) > np.var(fit.values) / 2)


def _best_scale(
    fit: Fit, likelihoods: tuple[Likelihood, ...], rows: Rows, blocks: tuple[Coordinate, ...]
) -> tuple[Fit, tuple[Likelihood, ...]]:
    """Return the additive fit that predicts best, and the likelihoods in that order."""
    fit = fit.improved(rows).measured(rows)
    judge = fit.likelihood.with_noise_of(rows, fit.left_out_means(rows))
    if len(likelihoods) > 1:
        # The mean of an uncertain hinge is rounded, about as widely as it is uncertain.
        doubt = judge.link.spread * np.sqrt(fit.noise * np.median(fit.doubts))
        judge = replace(
            judge, link=replace(judge.link, corner=float(np.clip(doubt, *priors.CORNERS)))
        )

    def cost(each: Fit) -> float:
        """Curves can mimic another link, so of two that predict alike the simpler wins."""
        deviance = judge.deviance(rows, each.left_out_means(rows))
        each.posterior.lighten()
        return float(deviance * (1 + each.posterior.leverages.mean()))

    fit.posterior.lighten()
    fits = [fit.under(each.like(judge)).improved(rows, 2) for each in likelihoods]
    if is_trending(blocks, fit):
        fits = [each.improved(rows, n_updates=_TREND_UPDATES).improved(rows) for each in fits]
        fits.sort(key=lambda each: -each.log_evidence())
    else:
        fits.sort(key=cost)
    return fits[0].measured(rows), tuple(each.likelihood for each in fits)
