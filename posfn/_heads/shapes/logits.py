"""Proportions on the scale of their logits, where columns tend to add."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from posfn._base.typing import FloatArray
from posfn._columns.aspects import find_aspects
from posfn._columns.columns import Columns
from posfn._latent.evidence import gram_with, update_variances
from posfn._latent.rows import Roots

_STEPS = 8
_LEAST_VARIANCE = 0.25  # beside that at the mean; it also holds back a perfect separation


def working_logits(columns: Columns, roots: Roots, shares: FloatArray, trials: FloatArray) -> Roots:
    """Return the targets and weights of a Newton step from a smooth additive logistic fit."""
    blocks = [aspect.blocks[0](roots.X) for aspect in find_aspects(columns, roots.X, shares)]
    blocks.append(np.ones((len(shares), 1)))
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    features, variances = np.hstack(blocks), np.ones(len(blocks))
    trials = trials / min(np.median(trials), 1.0)
    mean = (trials @ shares + 0.5) / (trials.sum() + 1)
    fitted = np.zeros(len(shares))
    for _ in range(_STEPS):
        chances = expit(logit(mean) + fitted)
        slopes = np.maximum(chances * (1 - chances), _LEAST_VARIANCE * mean * (1 - mean))
        values, weights = fitted + (shares - chances) / slopes, trials * slopes
        gram = gram_with(features * np.sqrt(weights)[:, None], np.sqrt(weights) * values)
        fit = update_variances(gram, len(shares), owners, variances, 1.0)
        fitted, variances = features @ fit.mean, np.maximum(fit.variances, 1e-3)
    return replace(roots, values=logit(mean) + values, weights=weights / weights.mean(), size=1.0)
