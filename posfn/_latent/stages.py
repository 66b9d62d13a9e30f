"""Fit one draw: learn its settings on some rows, and then condition its members on all of them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.progress import report
from posfn._base.typing import FloatArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Levels
from posfn._latent.blocks import Near
from posfn._latent.days import with_days
from posfn._latent.design import Design
from posfn._latent.draws import Draw, Member
from posfn._latent.every_row import on_every_row, refined, widened
from posfn._latent.evidence import Fit
from posfn._latent.growth import Growth
from posfn._latent.joint import Joint
from posfn._latent.learning import is_trending, learn_terms
from posfn._latent.likelihood import Likelihood
from posfn._latent.links import MEMBERS, STEPS, as_learned, fit_members
from posfn._latent.local import with_local
from posfn._latent.neighbours import Local
from posfn._latent.rows import Rows
from posfn._latent.sizes import ALL_ROWS, sample_rows
from posfn._latent.spans import local_kernel, span_every_row, span_kernel, span_local, span_terms
from posfn._latent.steps import Products
from posfn._latent.terms import Basis, Terms


@dataclass(frozen=True)
class Recipe:
    """What every draw starts from."""

    rows: Rows  #: with `monotone`, as the other terms read them
    X: FloatArray  #: as the monotone term reads them
    aspects: list[Aspect]
    likelihoods: tuple[Likelihood, ...]
    hidden: Design
    growth: Growth | None
    interactions: bool
    is_exact: bool  #: predict every row, however many there are
    n_landmarks: int | str | None

    def extra(self, rows: Any, products: Products | None) -> FloatArray:
        """Return the features that follow the terms' own, on some rows."""
        hidden = self.hidden.features[rows]
        return np.hstack([hidden, products(self.X[rows])]) if products else hidden


def fit_draw(recipe: Recipe, train: Any, given: Terms | Kernel | None, seed: int) -> Draw:
    """Learn the terms on the rows `train` unless they are `given`, and then fit the members."""
    every, growth, interactions = recipe.rows, recipe.growth, recipe.interactions
    sample = every[: sample_rows(len(every))]
    extra = recipe.hidden.on(slice(len(sample))).beside(growth.design if growth else None)
    rows, rng, broad = sample[train], np.random.default_rng(seed), None
    terms = Terms((), (), (), None, 0.1)
    if given is None:
        report(f"learning the terms' amplitudes and length scales, on {len(rows):,} rows")
        terms, broad = learn_terms(
            recipe.aspects,
            rows,
            every,
            recipe.likelihoods,
            extra.on(train),
            rng,
            interactions=interactions,
        )
    elif isinstance(given, Terms):
        terms = replace(given, sparse=tuple(each for each in given.sparse if type(each) is Levels))
        terms = terms if interactions else replace(terms, joints=(), local=None)
    # From here on a learned kernel is treated as a given one, so that it repeats its own fit.
    likelihoods = as_learned(recipe.likelihoods, terms.likelihoods)
    if isinstance(given, Kernel):
        basis, landmarks, design = span_kernel(given, sample.X, recipe.n_landmarks, seed)
    else:
        spanning = np.random.default_rng(seed)
        basis, landmarks, design = span_terms(terms, sample.X, len(every), spanning)
    hidden = slice(len(design.owners), len(design.owners) + len(recipe.hidden.owners))

    report("fitting the latent model")
    design = design.beside(extra)
    fit = Fit.start(likelihoods[0], design.on(train), terms.noise, rows)
    # The terms come with their amplitudes, but the extra features start afresh.
    fit = fit.improved(rows, n_updates=2 * bool(len(extra.owners))).measured(rows)
    (fit, rows), products = fit.improved(rows, STEPS).with_foreseen(rows), None
    if growth is not None:
        own = replace(growth, table=growth.table[train])
        products, fit = own.grown(fit, rows, with_products=interactions)
        design = design.part(slice(hidden.stop)).beside(Design.of(products.on(growth.table), 0, 0))
    # Effects that add on two scales would not add in the members' mixture.
    likelihoods = likelihoods if interactions and growth is None else likelihoods[:1]
    # A walk can mimic any link, and so can a kernel on many labels' own effects.
    if terms.sparse or is_trending(terms.additive, fit):
        likelihoods = likelihoods[:MEMBERS]

    if len(sample) < len(every):
        features = span_every_row(basis, every.X, partial(recipe.extra, products=products))
        fits = fit_members(fit, likelihoods, rows, None)
        terms, fits = _on_large_table(recipe, terms, broad, fits, features, rng)
    else:
        terms, fit = _with_fine_terms(recipe, terms, broad, fit, rows, rng)
        fits = fit_members(fit, likelihoods, rows, span_local(terms, rows.X))
        if len(rows) < len(every):
            near = fits[0].posterior.near and span_local(terms, every.X)
            fits = [_with_held_out(fit, design, train, every, near) for fit in fits]
    terms = terms if fits[0].posterior.near else replace(terms, local=None)
    basis = replace(basis, terms=terms) if isinstance(basis, Basis) else basis
    members, local = _members(fits, terms, every, recipe.is_exact or len(every) <= ALL_ROWS)
    return Draw(terms, basis, landmarks, members, local, products, hidden)


def _with_fine_terms(
    recipe: Recipe,
    terms: Terms,
    broad: Joint | None,
    fit: Fit,
    rows: Rows,
    rng: np.random.Generator,
) -> tuple[Terms, Fit]:
    """Look for the terms that only the rows' true density shows: single days, and a local one."""
    if (dated := with_days(fit, terms.additive, rows, recipe.rows)) is not fit:
        days = dated.design.sparse[len(fit.design.sparse) :]
        terms = replace(terms, sparse=(*terms.sparse, *(each.prior for each in days)))
        fit = refined(dated, rows)
    # Among proportions a local term would take each rare event for a feature of its place.
    if broad is not None and fit.likelihood.trials is None:
        report(f"looking for a local term, among {len(rows):,} rows")
        terms = with_local(terms, broad, recipe.aspects, rows.X, fit, rng)
    fit.posterior.lighten()
    return terms, fit


def _on_large_table(
    recipe: Recipe,
    terms: Terms,
    broad: Joint | None,
    fits: list[Fit],
    features: Any,
    rng: np.random.Generator,
) -> tuple[Terms, list[Fit]]:
    """Take the sample's members to every row. The first finds the fine terms for them all."""
    rows, labels = recipe.rows, [each for each in terms.additive if type(each) is Levels]
    report(f"fitting the weights on {len(rows):,} rows")
    design = widened(fits[0].design, features, rows)
    values = design.times_each([fit.posterior.weights for fit in fits])
    first = on_every_row(fits[0], design, values[0], rows, labels)
    terms, first = _with_fine_terms(recipe, terms, broad, first, rows, rng)
    if near := span_local(terms, rows.X):
        report("fitting the local term")
        first = refined(first, rows, near)
    others = []
    for fit, held in zip(fits[1:], values[1:], strict=True):
        report(f"fitting the member with the {fit.likelihood.link.name} link")
        design = replace(fit.design, features=features, sparse=first.design.sparse)
        others.append(on_every_row(fit, design, held, rows, labels, first.posterior.near))
    return terms, [first, *others]


def _members(
    fits: list[Fit], terms: Terms, rows: Rows, is_exact: bool
) -> tuple[list[Member], Local | None]:
    """Return the members, and their local term as a prediction has it."""
    posteriors, local = [fit.posterior for fit in fits], None
    values = np.column_stack([each.values for each in posteriors])
    if terms.local is not None:
        scales = np.transpose([each.scales for each in posteriors])
        parts = np.transpose([each.local for each in posteriors])
        targets = np.transpose([each.residuals for each in posteriors]) + scales * parts
        local = Local.of(terms.inputs, local_kernel(terms), rows.X, scales, targets)
        if is_exact:  # or else the neighbourhoods' values stand in, which have nearly the same sum
            values += local(rows.X) - parts
    left_out = (each.left_out(rows.shares, keeps_level=True) for each in posteriors)
    return list(map(Member, fits, values.T, left_out)), local


def _with_held_out(fit: Fit, whole: Design, train: Any, rows: Rows, near: Near | None) -> Fit:
    """Condition on the fold that took no part in learning too, with the settings as they are."""
    design = widened(fit.design, whole.features, rows)
    values = design @ fit.posterior.weights
    values[train] = fit.values
    fit = Fit(fit.likelihood, design, fit.noise, values).improved(rows, near=near, n_updates=0)
    fit = fit.measured(rows).improved(rows, STEPS, near=near, n_updates=0)
    return fit.with_foreseen(rows, near=near, n_updates=0)[0]
