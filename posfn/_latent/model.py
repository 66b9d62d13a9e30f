"""The latent model, from the rows to its members.

A member is the posterior under one likelihood. The members share the terms' features and scales,
and each has amplitudes of its own. The local term needs a whole matrix, so only the first
`EXACT_ROWS` take part in learning. The rest inform the weights of the other terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import find_aspects
from posfn._columns.columns import Columns
from posfn._columns.coordinates import evaluate
from posfn._kernels.landmarks import KernelFeatures, fit_features
from posfn._latent import priors
from posfn._latent.evidence import Fit
from posfn._latent.joint import fitting_count, neighbourhoods
from posfn._latent.learning import STATIONARY_LANDMARKS, learn_terms
from posfn._latent.likelihood import Likelihood
from posfn._latent.local import with_local
from posfn._latent.monotone import Monotone
from posfn._latent.posterior import Design, Near, Posterior, gram_with, precision_for
from posfn._latent.rows import Rows
from posfn._latent.steps import Products
from posfn._latent.terms import Basis, Expansion, Functions, TableKernel, Terms, is_plain
from posfn._latent.variance import FitVariance, Neighbours

EXACT_ROWS = 16_000  # the local term's matrix on these takes 1 GB
_MOST_ROWS = 10 * EXACT_ROWS  # enough for a thousand or so weights; the head takes all
_LOCAL_ROWS = 3 * EXACT_ROWS  # on more, the local term reaches too few of them to help
_NEIGHBOURHOOD, _MOST_LANDMARKS = 128, 600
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
class Latent:
    """The members on `rows`, the best first. A monotone model has one, and its `products`."""

    rows: Rows
    kernel: Kernel
    basis: Basis | KernelFeatures
    landmarks: FloatArray
    members: list[Member]
    local: Expansion | None  #: its variance is over the noise, and each member has a column
    products: Products | None
    interactions: bool

    def roots(self, values: FloatArray) -> FloatArray:
        """Return the root of each member's mean, from a column of values for each."""
        pairs = zip(self.members, values.T, strict=True)
        return np.column_stack([each.likelihood.link.root(own)[0] for each, own in pairs])

    def given(self, train: IntArray) -> FloatArray:
        return np.column_stack([each.given(train)[1] for each in self.members])

    def functions(self, more: FloatArray | None = None) -> Functions:
        """Return each member's free part, then the functions that have the weights `more`."""
        assert isinstance(self.basis, Basis)
        weights = np.column_stack([each.weights[: len(self.basis.owners)] for each in self.members])
        weights = weights if more is None else np.hstack([weights, more])
        return self.basis.functions(weights, self.landmarks, self.local)

    def _unshrunk(self, fit: Fit) -> Posterior:
        """Return the posterior with its lines and labels all but free.

        An effect that was shrunk away is not known to be zero, and a table of effects must say so.
        """
        assert isinstance(self.basis, Basis)
        whole, is_free = fit.posterior, np.zeros(len(fit.design.owners), bool)
        is_free[np.flatnonzero(is_plain(self.basis.terms.additive))] = True
        information = whole.scales**2 @ fit.design.features**2 + 1e-300
        floors = is_free * _FREE_STRENGTH * fit.noise / information
        design = replace(fit.design, variances=np.maximum(fit.design.variances, floors))
        return Posterior(design, whole.scales, whole.target, fit.noise)

    def variance(self, kept: Any = slice(None)) -> FitVariance:
        """Return the variance of the best member, through the features `kept`."""
        fit, neighbours = self.members[0].fit, None
        posterior = fit.posterior if self.interactions else self._unshrunk(fit)
        factor, noise = posterior.errors(**fit.likelihood.noise_options)
        if (local := self.local) is not None:
            assert isinstance(self.basis, Basis)
            inputs, assumed = self.basis.terms.inputs, 1 / fit.posterior.scales**2
            neighbours = Neighbours(inputs, local.joint, local.centres, assumed, noise)
        return FitVariance(factor[kept].astype(np.float32), neighbours)


def fit_latent(
    columns: Columns,
    rows: Rows,
    likelihoods: tuple[Likelihood, ...],
    kernel: Kernel | None,
    monotone: Monotone | None = None,
    *,
    interactions: bool,
    n_landmarks: int | str | None,
    seed: int,
    report: Callable[[str], None],
) -> Latent:
    """Learn the terms unless a `kernel` gives them, and then fit the members.

    With `monotone`, the other terms read only the free columns.
    """
    exact = rows[:EXACT_ROWS] if monotone is None else monotone.free_rows
    extra, rng, broad = monotone.design if monotone else None, np.random.default_rng(seed), None
    terms = Terms((), (), (), None, 0.1)
    if kernel is None:
        report("learning the terms' amplitudes and length scales")
        aspects = find_aspects(columns, exact.X, exact.y)
        terms, broad = learn_terms(
            aspects, exact, likelihoods, extra, rng, interactions=interactions
        )
    elif isinstance(kernel, TableKernel):
        terms = kernel.terms if interactions else replace(kernel.terms, joints=(), local=None)
    # From here on a learned kernel is treated as a given one, so that it repeats its own fit.
    likelihoods = _as_learned(likelihoods, terms.likelihoods)
    if kernel is None or isinstance(kernel, TableKernel):
        basis, landmarks, design = _span(terms, exact.X, len(rows), np.random.default_rng(seed))
    else:
        basis, landmarks, design = _span_given(kernel, exact.X, n_landmarks, seed)

    report("fitting the latent model")
    fit = Fit.start(likelihoods[0], design.beside(extra), terms.noise, exact)
    fit, products = fit.improved(exact, n_updates=0).measured(exact).improved(exact, _STEPS), None
    if monotone is not None:
        products, fit = monotone.growth.grown(fit, exact, with_products=interactions)
        likelihoods = likelihoods[:1]
    if len(rows) > _LOCAL_ROWS:
        terms = replace(terms, local=None)
    elif broad is not None and likelihoods[0].trials is None:
        # Among proportions it would take each rare event for a feature of its place.
        report("looking for a local term")
        terms = with_local(terms, broad, aspects, exact.X, fit, rng)
    local, near = _near(terms, exact.X)
    # Effects that add on two scales would not add in the members' mixture.
    fits = _fit_members(fit, likelihoods if interactions else likelihoods[:1], exact, near)
    if fits[0].posterior.near is None:
        terms, local = replace(terms, local=None), None
    if isinstance(basis, Basis):
        basis = replace(basis, terms=terms)
        if monotone is None and len(rows) > EXACT_ROWS:
            fits = _with_others(fits, basis, rows[:_MOST_ROWS], local)
    members = [
        Member(
            fit, *fit.posterior.refined(), fit.posterior.left_out(exact.shares, keeps_level=True)
        )
        for fit in fits
    ]
    if local is not None:
        local = replace(local, coefficients=np.column_stack([m.coefficients for m in members]))
    kernel = TableKernel(terms, columns) if kernel is None else clone(kernel)
    return Latent(
        rows[:EXACT_ROWS], kernel, basis, landmarks, members, local, products, interactions
    )


def _as_learned(
    wanted: tuple[Likelihood, ...], learned: tuple[Likelihood, ...]
) -> tuple[Likelihood, ...]:
    """Return the likelihoods in the order, and with the variance, that the terms learned."""
    named = {each.link.name: each for each in wanted}
    known = [named[e.link.name].like(e) for e in learned if e.link.name in named]
    others = [each for each in wanted if each.link.name not in [e.link.name for e in known]]
    return (*known, *others)


def _span(
    terms: Terms, X: FloatArray, n_rows: int, rng: np.random.Generator
) -> tuple[Any, FloatArray, Design]:
    """Return the terms' basis, its landmarks and its design."""
    inputs, parts, chosen = evaluate(terms.inputs, X), [], []
    for joint in terms.joints:
        count = max(fitting_count(len(joint.scales)), min(int(4 * n_rows**0.5), _MOST_LANDMARKS))
        count = STATIONARY_LANDMARKS if joint.softness > priors.SOFTNESS[1] else count
        chosen.append(rows := joint.landmarks(U := joint.scaled(inputs), count, rng))
        parts.append(Expansion(joint, U[rows], joint.whitening(U[rows])))
    basis = Basis(terms, tuple(parts), priors.LEVEL)
    design = Design.of(basis(X, precision_for(len(X))), basis.owners, 1.0)
    design = replace(design, most=priors.REGROWTH)
    return basis, X[np.unique(np.concatenate([np.zeros(0, int), *chosen]))], design


def _span_given(
    kernel: Kernel, X: FloatArray, count: int | str | None, seed: int
) -> tuple[Any, FloatArray, Design]:
    """Do the same for a scikit-learn kernel, which is one term."""
    basis = fit_features(kernel, X, count, intercept=True, seed=seed)[0]
    features, is_level = basis(X), np.arange(basis.size) == basis.size - 1
    size = float(np.sum(features[:, :-1] ** 2)) / len(X) or 1.0
    variances = np.where(is_level, priors.LEVEL**2, 1 / size)
    return basis, basis.landmarks, Design.of(features, ~is_level, variances)


def _near(terms: Terms, X: FloatArray) -> tuple[Expansion | None, Near | None]:
    if terms.local is None:
        return None, None
    joint = replace(terms.local, variance=terms.local.variance / terms.noise)
    points, size = joint.scaled(evaluate(terms.inputs, X)), min(_NEIGHBOURHOOD, len(X))
    groups = [
        np.pad(g, (0, size - len(g)), constant_values=-1) for g in neighbourhoods(points, size)
    ]
    near = Near(joint(points, points, precision_for(len(X))), np.array(groups))
    return Expansion(joint, points, np.zeros((len(X), 0))), near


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
        design = Design.of(basis(part.X, np.float32), 0, 1.0)
        for index, fit in enumerate(fits):
            scales, target = fit.likelihood.linearised(part, design @ fit.posterior.weights)
            loose = 1 / np.sqrt(1 + (local.joint.variance if local else 0.0) * scales**2)
            scaled = design.features * (loose * scales)[:, None].astype(np.float32)
            grams[index] += gram_with(scaled, loose * target)
    exact, count = rows[:EXACT_ROWS], len(rows) - EXACT_ROWS
    return [
        fit.improved(exact, near=fit.posterior.near, others=(gram, count), n_updates=3)
        for fit, gram in zip(fits, grams, strict=True)
    ]
