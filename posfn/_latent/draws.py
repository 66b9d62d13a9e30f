"""One draw of the latent model: settings learned on some rows, and its members given all of them.

A member is the posterior under one likelihood. The members share the terms' features and scales,
and each has amplitudes of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._kernels.landmarks import KernelFeatures
from posfn._latent import priors
from posfn._latent.evidence import Fit
from posfn._latent.likelihood import Likelihood
from posfn._latent.neighbours import Local
from posfn._latent.posterior import Posterior
from posfn._latent.rows import Rows
from posfn._latent.sandwich import sandwich
from posfn._latent.steps import Products
from posfn._latent.terms import PLAIN, Basis, Functions, Terms, is_of
from posfn._latent.variance import FitVariance, LocalVariance

_FREE_STRENGTH = 10.0  # a feature's signal over noise, at which it is hardly shrunk
_PROBES = 128  # random directions that stand for a large factor, to about 6% in a standard error


@dataclass(frozen=True)
class Member:
    """The latent function under one likelihood."""

    fit: Fit
    values: FloatArray  #: that a prediction has on the rows
    left_out: FloatArray  #: the same, each from a fit without its row

    @property
    def likelihood(self) -> Likelihood:
        return self.fit.likelihood

    @property
    def weights(self) -> FloatArray:
        return self.fit.posterior.weights

    def given(self, train: IntArray) -> tuple[Posterior, FloatArray]:
        """Return the posterior from the rows `train` alone, and its values on every row."""
        whole, is_kept = self.fit.posterior, np.isin(np.arange(len(self.values)), train)
        scales, target = is_kept * whole.scales, is_kept * whole.target
        posterior = Posterior(self.fit.design, scales, target, self.fit.noise, near=whole.near)
        return posterior, posterior.values


@dataclass(frozen=True)
class Draw:
    """The members, the best first. A monotone model has one, and its `products`."""

    terms: Terms
    basis: Basis | KernelFeatures
    landmarks: FloatArray
    members: list[Member]
    local: Local | None
    products: Products | None
    hidden: slice  #: the features of groups and of a curved column, which no prediction reads

    def roots(self, answer: Callable[[Member], tuple[Posterior, FloatArray]]) -> FloatArray:
        """Return the root of each member's mean, given a posterior of it and values on the rows."""
        columns = []
        for member in self.members:
            posterior, values = answer(member)
            if len(weights := posterior.weights[self.hidden]):
                values = values - posterior.design.part(self.hidden) @ weights
            for each, effects in zip(posterior.design.sparse, posterior.effects, strict=True):
                values = values if each.source else values - effects[each.codes]
            columns.append(member.likelihood.link.root(values)[0])
        return np.column_stack(columns)

    def functions(self, more: FloatArray | None = None) -> Functions:
        """Return each member's free part, then the functions that have the weights `more`."""
        assert isinstance(self.basis, Basis)
        weights = np.column_stack([each.weights[: self.hidden.start] for each in self.members])
        weights = weights if more is None else np.hstack([weights, more])
        effects = zip(*(member.fit.posterior.effects for member in self.members), strict=True)
        pairs = zip(self.members[0].fit.design.sparse, effects, strict=True)
        lookups = tuple(each.lookup(np.column_stack(own)) for each, own in pairs if each.source)
        return replace(
            self.basis.functions(weights, self.landmarks), lookups=lookups, local=self.local
        )

    def variance(self, rows: Rows, *, interactions: bool) -> FitVariance:
        """Return the variance of the best member."""
        fit, neighbours = self.members[0].fit, None
        posterior = self._unshrunk(fit, interactions)
        factor, noise = sandwich(
            posterior, rows.groups, is_learned=True, **fit.likelihood.noise_options
        )
        if self.local is not None:
            neighbours = LocalVariance(self.local, noise.astype(self.local.scales.dtype))
        lookups = tuple(
            each.lookup(np.sqrt(each.variance * each.spreads / (1 + strengths))[:, None])
            for each, strengths in zip(
                posterior.design.sparse, posterior.label_strengths, strict=True
            )
            if each.source
        )
        missed = priors.GAIN * float(noise.mean() / np.sum(posterior.scales**2))
        if interactions and not posterior.is_whole and len(factor) > 2 * _PROBES:
            factor = posterior.probed(_PROBES) * np.sqrt(noise.mean())
        ahead = posterior.unseen_deviations()
        factor[ahead > 0] = 0.0
        factor, ahead = (np.delete(each, self.hidden, axis=0) for each in (factor, ahead))
        return FitVariance(factor.astype(np.float32), neighbours, missed, ahead, lookups)

    def _unshrunk(self, fit: Fit, interactions: bool) -> Posterior:
        """Return the posterior with its lines and labels all but free.

        An effect that was shrunk away is not known to be zero, and a table of effects must say so.
        """
        if interactions:
            return fit.posterior
        whole, is_free = fit.posterior, np.zeros(len(fit.design.owners), bool)
        is_free[np.flatnonzero(is_of(self.terms.additive, *PLAIN))] = True
        information = whole.strengths / whole.priors + 1e-300
        floors = (is_free & (whole.strengths > 0)) * _FREE_STRENGTH * fit.noise / information
        design = replace(fit.design, variances=np.maximum(fit.design.variances, floors))
        return Posterior(design, whole.scales, whole.target, fit.noise)
