"""Fit one draw: learn its settings on some rows, and then condition its members on all of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import row_blocks
from posfn._base.progress import report
from posfn._base.typing import FloatArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Levels
from posfn._kernels.landmarks import KernelFeatures
from posfn._latent.blocks import Near
from posfn._latent.days import with_days
from posfn._latent.design import Design, precision_for
from posfn._latent.draws import Draw, Member
from posfn._latent.every_row import features_on, on_every_row, refined, widened
from posfn._latent.evidence import Fit
from posfn._latent.growth import Growth
from posfn._latent.learning import is_trending, learn_terms
from posfn._latent.likelihood import Likelihood
from posfn._latent.links import MEMBERS, STEPS, as_learned, fit_members
from posfn._latent.local import with_local
from posfn._latent.neighbours import Local
from posfn._latent.rows import Rows
from posfn._latent.sizes import ALL_ROWS, sample_rows
from posfn._latent.spans import local_kernel, span_kernel, span_local, span_terms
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
    likelihoods = likelihoods[: MEMBERS if is_trending(terms.additive, fit) else None]

    def with_fine_terms(fit: Fit, rows: Rows) -> tuple[Terms, Fit]:
        """Look for the terms that only the rows' true density shows."""
        found = terms
        if (dated := with_days(fit, terms.additive, rows, every)) is not fit:
            found = replace(terms, sparse=tuple(e.prior for e in dated.design.sparse if e.source))
            fit = refined(dated, rows)
        # Among proportions a local term would take each rare event for a feature of its place.
        if broad is not None and likelihoods[0].trials is None:
            report(f"looking for a local term, among {len(rows):,} rows")
            found = with_local(found, broad, recipe.aspects, rows.X, fit, rng)
        fit.posterior.lighten()
        return found, fit

    if len(sample) == len(every):
        terms, fit = with_fine_terms(fit, rows)
        fits = fit_members(fit, likelihoods, rows, span_local(terms, rows.X))
        if len(rows) < len(every):
            near = fits[0].posterior.near and span_local(terms, every.X)
            fits = [_with_held_out(fit, design, train, every, near) for fit in fits]
    else:
        fit, *others = fit_members(fit, likelihoods, rows, None)
        report(f"fitting the weights on {len(every):,} rows")
        features = _features(recipe, basis, products, len(fit.design.owners))
        labels = [each for each in terms.additive if type(each) is Levels]
        fit = on_every_row(fit, widened(fit.design, features, every), every, labels)
        terms, fit = with_fine_terms(fit, every)
        if near := span_local(terms, every.X):
            report("fitting the local term")
            fit = refined(fit, every, near)
        fits = [fit]
        for other in others:
            report(f"fitting the member with the {other.likelihood.link.name} link")
            design = replace(other.design, features=features, sparse=fit.design.sparse)
            fits.append(on_every_row(other, design, every, labels, fit.posterior.near))
    terms = terms if fits[0].posterior.near else replace(terms, local=None)
    basis = replace(basis, terms=terms) if isinstance(basis, Basis) else basis
    members, local = _members(fits, terms, every, recipe.is_exact or len(every) <= ALL_ROWS)
    return Draw(terms, basis, landmarks, members, local, products, hidden)


def _features(
    recipe: Recipe, basis: Basis | KernelFeatures, products: Products | None, size: int
) -> Any:
    """Return a design's features on every row."""
    X, hidden = recipe.rows.X, recipe.hidden.features

    def extra(rows: Any) -> FloatArray:
        return np.hstack([hidden[rows], *([products(recipe.X[rows])] if products else [])])

    def compute(rows: Any) -> FloatArray:
        shown = basis(X[rows], np.float32) if isinstance(basis, Basis) else basis(X[rows])
        return (
            np.hstack([shown, extra(rows)], dtype=np.float32)
            if shown.shape[1] < size
            else shown.astype(np.float32, copy=False)
        )

    def times(weights: FloatArray) -> FloatArray:
        shaped = weights.reshape(size, -1)
        count, values = (
            size - extra(slice(1)).shape[1],
            np.empty((len(X), shaped.shape[1]), np.float32),
        )
        functions = isinstance(basis, Basis) and basis.functions(shaped[:count], X[:0])
        for rows in row_blocks(len(X), 32):
            shown = functions(X[rows]) if functions else basis(X[rows]) @ shaped[:count]
            values[rows] = shown + extra(rows) @ shaped[count:]
        return values.reshape(len(X), *weights.shape[1:])

    return features_on(len(X), size, compute, times)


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
        arrays = (each.astype(precision_for(len(rows))) for each in (scales, targets))
        local = Local.of(terms.inputs, local_kernel(terms), rows.X, *arrays)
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
