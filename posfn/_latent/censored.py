"""Targets that may lie beyond y. On the link's own scale they are normal about η: Tobit's model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import erfcx

from posfn._base.typing import FloatArray
from posfn._latent.likelihood import Likelihood
from posfn._latent.rows import Rows

_LEAST_TARGET = 0.05  # of the mean: a logarithm would make an outlier of a smaller one
_LEAST_INFORMATION = 1e-3


@dataclass(frozen=True)
class Censored(Likelihood):
    """Its "mean" is the median."""

    def _targets(self, rows: Rows) -> FloatArray:
        return self.link.inverse(np.maximum(rows.y, _LEAST_TARGET))

    def linearised(
        self, rows: Rows, values: FloatArray, doubts: FloatArray | float, noise: float
    ) -> tuple[FloatArray, FloatArray, float]:
        roots, deviation = np.sqrt(rows.weights), np.sqrt(noise)
        places = np.clip(roots * (self._targets(rows) - values) / deviation, -20, 1e3)
        pulls = np.sqrt(2 / np.pi) / erfcx(places / np.sqrt(2))  # the mean of a normal beyond that
        information = np.clip(pulls * (pulls - places), _LEAST_INFORMATION, 1)
        scales = roots * np.where(rows.is_censored, np.sqrt(information), 1)
        lifted = scales * values + deviation * pulls / np.sqrt(information)
        # Its expected squared residual, less what the quadratic model will find of that.
        rest = noise * (1 + places * pulls - pulls**2 / information) @ rows.is_censored
        return scales, np.where(rows.is_censored, lifted, roots * self._targets(rows)), rest

    def residuals(self, rows: Rows, means: FloatArray) -> FloatArray:
        residuals = np.sqrt(rows.weights) * (self._targets(rows) - self.link.inverse(means))
        return np.where(rows.is_censored, np.maximum(residuals, 0), residuals)

    def deviance(self, rows: Rows, means: FloatArray) -> float:
        return float(np.sum(self.residuals(rows, means) ** 2))

    def trust(self, residuals: FloatArray) -> FloatArray:
        return np.ones(len(residuals))

    def noisiness(self, rows: Rows, values: FloatArray, noise: float) -> FloatArray:
        return np.zeros(len(rows))

    def with_noise_of(self, rows: Rows, means: FloatArray) -> Self:
        return self


def censored_likelihoods(likelihoods: tuple[Likelihood, ...]) -> tuple[Likelihood, ...]:
    return tuple(Censored(each.link) for each in likelihoods if each.link.name != "identity")
