"""Raise the one objective: the evidence, or marginal likelihood, times the priors.

The likelihood is replaced by its quadratic model about the present fit. Variances then have
MacKay's closed-form updates, and a kernel's scales take steps along their gradient.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from posfn._base.typing import FloatArray
from posfn._latent.design import Design
from posfn._latent.likelihood import Likelihood
from posfn._latent.posterior import Posterior
from posfn._latent.rows import Rows

_SETTLED = 0.1  # of the noise's deviation: a smaller step ends the scoring
_RESTORING_STEPS = 4
_REVIVED = 0.01  # the variance from which a term that too much noise had hidden starts again
_FIRST_STEP, _LARGEST_STEP = 0.4, 0.7  # in a logarithm


@dataclass(frozen=True)
class Fit:
    """The latent function on the rows, with the settings for the next step."""

    likelihood: Likelihood
    design: Design
    noise: float
    values: FloatArray
    #: Each value's variance given the other rows, over the noise. It costs more than a step.
    doubts: Any = 0.0
    last: Posterior | None = None

    @classmethod
    def start(cls, likelihood: Likelihood, design: Design, noise: float, rows: Rows) -> Self:
        """Start at the targets themselves, but off the bounds."""
        means = rows.y
        if likelihood.link.name != "plain":
            share: Any = likelihood.shift if likelihood.declared else 0.1
            share = (
                share if likelihood.trials is None else 1 / (1 + likelihood.trials * rows.weights)
            )
            means = share + (1 - share) * np.clip(rows.y, 0, likelihood.link.top)
        return cls(likelihood, design, noise, likelihood.link.inverse(means))

    @property
    def posterior(self) -> Posterior:
        assert self.last is not None
        return self.last

    def under(self, likelihood: Likelihood) -> Self:
        """Return the same means, to go on under another likelihood."""
        means, slopes = self.likelihood.link(self.values)
        values = likelihood.link.inverse(means)
        doubts = self.doubts * (slopes / np.maximum(likelihood.link(values)[1], 1e-300)) ** 2
        return type(self)(likelihood, self.design, self.noise, values, doubts)

    def measured(self, rows: Rows) -> Self:
        doubts = self.posterior.doubts()
        return replace(self._unpulled(rows, doubts - self.doubts), doubts=doubts)

    def _unpulled(self, rows: Rows, doubts: Any) -> Self:
        """Move each noisy row's value towards the fit of the other rows.

        It has pulled its own fit, and about that it would seem less noisy than it is.
        """
        likelihood, pulls = (
            self.likelihood,
            doubts * self.posterior.scales * self.posterior.residuals,
        )
        if likelihood.link.name == "plain":
            return self
        moves = likelihood.noisiness(rows, self.values, self.noise) * pulls
        return replace(self, values=likelihood.within_reach(rows, self.values, self.values - moves))

    def log_evidence(self) -> float:
        """Return it up to a constant, for a fit with no local term."""
        last, variances = (
            self.posterior,
            self.likelihood.variances(self.likelihood.link(self.values)[0]),
        )
        noise = last.design.variances[0] / last.priors[0]
        squares = last.residuals @ last.residuals + last.weights**2 @ (1 / last.priors)
        volume = np.log(np.diag(last.factor) ** 2 / last.priors).sum()
        for blocks, effects in zip(last.labels, last.effects, strict=True):
            squares += effects**2 @ (1 / blocks.priors)
            volume -= np.log1p(blocks.strengths).sum()
        return float(volume - squares / noise - np.log(noise * variances).sum()) / 2

    def left_out_means(self, rows: Rows) -> FloatArray:
        return self.likelihood.link(self.posterior.left_out(rows.shares))[0]

    def with_foreseen(self, rows: Rows, **options: Any) -> tuple[Self, Rows]:
        """Go on with the tamed targets that the fit foresees, or a term would dig for them."""
        if (restored := rows.foreseen(self.left_out_means(rows))) is rows:
            return self, rows
        return self.improved(restored, _RESTORING_STEPS, **options).measured(restored), restored

    def without_grain(self, rows: Rows) -> Self:
        """Go on with no least noise if the fit foresees the zeros, as on a shop's closed days."""
        judge, design = self.likelihood, self.design
        if not (judge.grain and judge.foresees_zeros(rows, self.left_out_means(rows))):
            return self
        fit = self.measured(rows).under(replace(judge, grain=0.0))
        design = replace(design, variances=np.maximum(design.variances, _REVIVED))
        return (
            replace(fit, design=design).improved(rows, _RESTORING_STEPS, n_updates=3).measured(rows)
        )

    def improved(self, rows: Rows, most: int = 1, *, held: Any = 0.0, **options: Any) -> Self:
        """Take up to `most` steps of scoring. `held` is a part of the values that stays fixed."""
        fit, likelihood = self, self.likelihood
        options = {"n_updates": 1, **likelihood.noise_options} | options
        for _ in range(most):
            scales, target, options["misfit"] = likelihood.linearised(
                rows, fit.values, fit.doubts, fit.noise
            )
            options["n_silent"] = likelihood.n_silent(rows, fit.values, fit.noise)
            last = Posterior(fit.design, scales, target - scales * held, fit.noise, **options)
            old, design = (
                fit.values,
                replace(fit.design, variances=last.variances, sparse=last.sparse),
            )
            values = likelihood.within_reach(rows, old, last.values + held)
            fit = replace(fit, design=design, noise=last.noise, values=values, last=last)
            fit = fit._unpulled(rows, fit.doubts)
            if np.mean((scales * (fit.values - old)) ** 2) < _SETTLED**2 * last.noise:
                break
        return fit


class SignDescent:
    """Resilient steps (Rprop). They use only signs, so round-off and resampling do no harm."""

    def __init__(self, start: FloatArray) -> None:
        self.position = start.copy()
        self._steps, self._last = np.full(len(start), _FIRST_STEP), np.zeros(len(start))

    def step(self, gradient: FloatArray) -> None:
        agreement = np.sign(gradient) * self._last
        self._steps = np.minimum(
            self._steps * np.choose(agreement.astype(int) + 1, [0.5, 1.0, 1.2]), _LARGEST_STEP
        )
        self._last = np.where(agreement < 0, 0.0, np.sign(gradient))
        self.position -= self._last * self._steps


def joint_gradient(
    weighted: FloatArray, radii: FloatArray, left: FloatArray, right: FloatArray, softness: float
) -> tuple[FloatArray, float, float]:
    """Return a function's slopes in the logs of a joint kernel's scales, softness and variance.

    `weighted` is its gradient in the kernel's matrix times that matrix, and is overwritten.
    The matrices may be stacks.
    """
    total = float(weighted.sum(dtype=float))
    weighted /= radii
    pull = weighted.astype(float)
    rows, columns = pull.sum(axis=-1)[..., None], pull.sum(axis=-2)[..., None]
    axes = tuple(range(left.ndim - 1))
    scales = ((2 * (pull @ right) - rows * left) * left).sum(axes) - (columns * right**2).sum(axes)
    return scales, softness * (total - softness * float(rows.sum())), total
