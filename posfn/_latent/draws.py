"""One draw of the latent model: settings learned on some rows, and its members given all of them.

A member is the posterior under one likelihood. The members share the terms' features and scales,
and each has amplitudes of its own. The local term needs a whole matrix, so only the first
`EXACT_ROWS` take part in learning. The rest inform the weights of the other terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect
from posfn._kernels.landmarks import KernelFeatures
from posfn._latent import priors
from posfn._latent.evidence import Fit
from posfn._latent.growth import Growth
from posfn._latent.learning import is_trending, learn_terms
from posfn._latent.likelihood import Likelihood
from posfn._latent.local import with_local
from posfn._latent.posterior import Design, Near, Posterior, gram_with
from posfn._latent.rows import Rows
from posfn._latent.sandwich import sandwich
from posfn._latent.spans import span_kernel, span_local, span_terms
from posfn._latent.steps import Products
from posfn._latent.terms import PLAIN, Basis, Expansion, Functions, Terms, is_of
from posfn._latent.variance import FitVariance, Neighbours

EXACT_ROWS = 16_000  # the local term's matrix on these takes 1 GB
_MOST_ROWS = 10 * EXACT_ROWS  # enough for a thousand or so weights; the head takes all
_LOCAL_ROWS = 3 * EXACT_ROWS  # on more, the local term reaches too few of them to help
_FREE_STRENGTH = 10.0  # a feature's signal over noise, at which it is hardly shrunk
_MEMBERS, _STEPS = 2, 8  # a third member added little but time


@dataclass(frozen=True)
class Member:
    """The latent function under one likelihood."""

    fit: Fit
    weights: FloatArray
    coefficients: FloatArray  #: of the local term
    values: FloatArray  #: on the rows
    left_out: FloatArray  #: the same, each from a fit without its row

    @property
    def likelihood(self) -> Likelihood:
        return self.fit.likelihood

    def given(self, train: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the weights and the values on every row, from the rows `train` alone."""
        whole, is_kept = self.fit.posterior, np.isin(np.arange(len(self.values)), train)
        scales, target = is_kept * whole.scales, is_kept * whole.target
        posterior = Posterior(self.fit.design, scales, target, self.fit.noise, near=whole.near)
        weights, _, values = posterior.refined()
        return weights, values


@dataclass(frozen=True)
class Draw:
    """The members, the best first. A monotone model has one, and its `products`."""

    terms: Terms
    basis: Basis | KernelFeatures
    landmarks: FloatArray
    members: list[Member]
    local: Expansion | None  #: its variance is over the noise, and each member has a column
    products: Products | None
    hidden: slice  #: the features of groups and of a curved column, which no prediction reads

    def roots(self, answer: Callable[[Member], tuple[FloatArray, FloatArray]]) -> FloatArray:
        """Return the root of each member's mean, given its weights and its values on the rows."""
        columns = []
        for member in self.members:
            weights, values = answer(member)
            shown = values - member.fit.design.part(self.hidden) @ weights[self.hidden]
            columns.append(member.likelihood.link.root(shown)[0])
        return np.column_stack(columns)

    def functions(self, more: FloatArray | None = None) -> Functions:
        """Return each member's free part, then the functions that have the weights `more`."""
        assert isinstance(self.basis, Basis)
        weights = np.column_stack([each.weights[: self.hidden.start] for each in self.members])
        weights = weights if more is None else np.hstack([weights, more])
        return self.basis.functions(weights, self.landmarks, self.local)

    def variance(self, rows: Rows, *, interactions: bool) -> FitVariance:
        """Return the variance of the best member."""
        fit, neighbours = self.members[0].fit, None
        posterior = self._unshrunk(fit, interactions)
        factor, noise = sandwich(
            posterior, rows.groups, is_learned=True, **fit.likelihood.noise_options
        )
        if (local := self.local) is not None:
            assumed = 1 / fit.posterior.scales**2
            neighbours = Neighbours(self.terms.inputs, local.joint, local.centres, assumed, noise)
        missed = priors.GAIN * float(noise.mean() / np.sum(posterior.scales**2))
        ahead = posterior.unseen_deviations()
        factor[ahead > 0] = 0.0
        factor, ahead = (np.delete(each, self.hidden, axis=0) for each in (factor, ahead))
        return FitVariance(factor.astype(np.float32), neighbours, missed, ahead)

    def _unshrunk(self, fit: Fit, interactions: bool) -> Posterior:
        """Return the posterior with its lines and labels all but free.

        An effect that was shrunk away is not known to be zero, and a table of effects must say so.
        """
        if interactions:
            return fit.posterior
        whole, is_free = fit.posterior, np.zeros(len(fit.design.owners), bool)
        is_free[np.flatnonzero(is_of(self.terms.additive, *PLAIN))] = True
        information = whole.scales**2 @ fit.design.features**2 + 1e-300
        floors = is_free * _FREE_STRENGTH * fit.noise / information
        design = replace(fit.design, variances=np.maximum(fit.design.variances, floors))
        return Posterior(design, whole.scales, whole.target, fit.noise)


@dataclass(frozen=True)
class Recipe:
    """What every draw starts from."""

    rows: Rows  #: with `monotone`, as the other terms read them
    aspects: list[Aspect]
    likelihoods: tuple[Likelihood, ...]
    hidden: Design
    growth: Growth | None
    interactions: bool
    n_landmarks: int | str | None
    report: Callable[[str], None]


def fit_draw(recipe: Recipe, train: Any, given: Terms | Kernel | None, seed: int) -> Draw:
    """Learn the terms on the rows `train` unless they are `given`, and then fit the members."""
    exact, growth, interactions = recipe.rows[:EXACT_ROWS], recipe.growth, recipe.interactions
    extra = recipe.hidden.beside(growth.design if growth else None)
    rows, rng, broad = exact[train], np.random.default_rng(seed), None
    terms = Terms((), (), (), None, 0.1)
    if given is None:
        recipe.report("learning the terms' amplitudes and length scales")
        terms, broad = learn_terms(
            recipe.aspects,
            rows,
            recipe.likelihoods,
            extra.on(train),
            rng,
            interactions=interactions,
        )
    elif isinstance(given, Terms):
        terms = given if interactions else replace(given, joints=(), local=None)
    # From here on a learned kernel is treated as a given one, so that it repeats its own fit.
    likelihoods = _as_learned(recipe.likelihoods, terms.likelihoods)
    if isinstance(given, Kernel):
        basis, landmarks, design = span_kernel(given, exact.X, recipe.n_landmarks, seed)
    else:
        spanning = np.random.default_rng(seed)
        basis, landmarks, design = span_terms(terms, exact.X, len(recipe.rows), spanning)
    hidden = slice(len(design.owners), len(design.owners) + len(recipe.hidden.owners))

    recipe.report("fitting the latent model")
    design = design.beside(extra)
    fit = Fit.start(likelihoods[0], design.on(train), terms.noise, rows)
    # The terms come with their amplitudes, but the extra features start afresh.
    fit = fit.improved(rows, n_updates=2 * bool(len(extra.owners))).measured(rows)
    (fit, rows), products = fit.improved(rows, _STEPS).with_foreseen(rows), None
    if growth is not None:
        own = replace(growth, table=growth.table[train])
        products, fit = own.grown(fit, rows, with_products=interactions)
        design = design.part(slice(hidden.stop)).beside(Design.of(products.on(growth.table), 0, 0))
        likelihoods = likelihoods[:1]
    if len(recipe.rows) > _LOCAL_ROWS:
        terms = replace(terms, local=None)
    elif broad is not None and likelihoods[0].trials is None:
        # Among proportions it would take each rare event for a feature of its place.
        recipe.report("looking for a local term")
        terms = with_local(terms, broad, recipe.aspects, rows.X, fit, rng)
    fit.posterior.lighten()
    local, near = span_local(terms, rows.X)
    # Effects that add on two scales would not add in the members' mixture.
    likelihoods = likelihoods if interactions else likelihoods[:1]
    fits = _fit_members(
        fit, likelihoods[: _MEMBERS if is_trending(terms.additive, fit) else None], rows, near
    )
    if fits[0].posterior.near is None:
        terms, local = replace(terms, local=None), None
    if len(rows) < len(exact):
        local, near = span_local(terms, exact.X)
        fits = [_on_every_row(fit, design, train, exact, near) for fit in fits]
    if isinstance(basis, Basis):
        basis = replace(basis, terms=terms)
        if len(recipe.rows) > EXACT_ROWS:
            fits = _with_others(fits, basis, recipe.rows[:_MOST_ROWS], local)
    members = [
        Member(
            fit, *fit.posterior.refined(), fit.posterior.left_out(exact.shares, keeps_level=True)
        )
        for fit in fits
    ]
    if local is not None:
        local = replace(local, coefficients=np.column_stack([m.coefficients for m in members]))
    return Draw(terms, basis, landmarks, members, local, products, hidden)


def _on_every_row(fit: Fit, whole: Design, train: Any, rows: Rows, near: Near | None) -> Fit:
    """Condition on the rows that took no part in learning too, with the settings as they are."""
    design = replace(fit.design, features=whole.features)
    values = design @ fit.posterior.weights
    values[train] = fit.values
    fit = Fit(fit.likelihood, design, fit.noise, values).improved(rows, near=near, n_updates=0)
    fit = fit.measured(rows).improved(rows, _STEPS, near=near, n_updates=0)
    return fit.with_foreseen(rows, near=near, n_updates=0)[0]


def _as_learned(
    wanted: tuple[Likelihood, ...], learned: tuple[Likelihood, ...]
) -> tuple[Likelihood, ...]:
    """Return the likelihoods in the order, and with the variance, that the terms learned."""
    named = {each.link.name: each for each in wanted}
    known = [named[e.link.name].like(e) for e in learned if e.link.name in named]
    others = [each for each in wanted if each.link.name not in [e.link.name for e in known]]
    return (*known, *others)


def _fit_members(
    fit: Fit, likelihoods: tuple[Likelihood, ...], rows: Rows, near: Near | None
) -> list[Fit]:
    """Go on from `fit` under the best likelihoods, with the local term if that predicts better."""
    judge = fit.likelihood

    def error(fit: Fit) -> float:
        return judge.deviance(rows, fit.left_out_means(rows))

    def refitted(fit: Fit, likelihood: Likelihood) -> Fit:
        return fit.measured(rows).under(likelihood).improved(rows, near=near, n_updates=2)

    if judge.grain and error(fit) < priors.FORESEEN * judge.deviance(rows, np.ones(len(rows))):
        fit = fit.measured(rows).under(judge := replace(judge, grain=0.0)).improved(rows, _STEPS)
    if near is not None:  # uneven noise can pass for a local term, but then it predicts no better
        fit = min(fit, fit.measured(rows).improved(rows, near=near), key=error)
    judge, near = judge.with_noise_of(rows, fit.left_out_means(rows)), fit.posterior.near
    if near is not None or fit.likelihood.like(judge) != fit.likelihood:
        fit = refitted(fit, fit.likelihood.like(judge))
    fits = [fit]
    for each in likelihoods[1:]:
        if len(fits) > 1 and fits[0].likelihood.link.name != "sqrt":
            break  # it lies between the other two links, so the last is further off
        rival = refitted(fit, replace(each.like(judge), grain=judge.grain))
        if error(rival) < error(fits[0]):
            fits.insert(0, rival.measured(rows).improved(rows, _STEPS, near=near))
        else:
            fits.append(rival)
    return sorted(fits, key=error)[:_MEMBERS]


def _with_others(fits: list[Fit], basis: Basis, rows: Rows, local: Expansion | None) -> list[Fit]:
    """Take one more step of scoring, with the rows that the local term does not reach."""
    grams: list[Any] = [0.0] * len(fits)
    for start in range(EXACT_ROWS, len(rows), EXACT_ROWS):
        part = rows[start : start + EXACT_ROWS]
        features = basis(part.X, np.float32)
        width = len(fits[0].design.owners) - features.shape[1]  # their groups get no effect
        design = Design.of(np.pad(features, [(0, 0), (0, width)]), 0, 1.0)
        for index, fit in enumerate(fits):
            values = design @ fit.posterior.weights
            scales, target, rest = fit.likelihood.linearised(part, values, 0.0, fit.noise)
            loose = 1 / np.sqrt(1 + (local.joint.variance if local else 0.0) * scales**2)
            scaled = design.features * (loose * scales)[:, None].astype(np.float32)
            grams[index] += gram_with(scaled, loose * target)
            grams[index][-1, -1] += rest
    exact, count = rows[:EXACT_ROWS], len(rows) - EXACT_ROWS
    return [
        fit.improved(exact, near=fit.posterior.near, others=(gram, count), n_updates=3)
        for fit, gram in zip(fits, grams, strict=True)
    ]
