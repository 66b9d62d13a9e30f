"""The head that is a hazard: the factor g on the base model's, over its clock and its height.

Its control points are the diagonal of Q, as a shape's are. The likelihood is convex in them, for
exact, rounded and censored outcomes alike.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import exprel
from sklearn.gaussian_process.kernels import Matern

from posfn._base.linalg import psd_factor
from posfn._base.typing import FloatArray
from posfn._heads.distribution.base import FAR, Base, Height
from posfn._heads.distribution.laws import KNOTS, Clock, Factors, Laws
from posfn._heads.distribution.outcomes import Outcomes, Support
from posfn._heads.shapes.features import tensor
from posfn._latent.design import Design
from posfn._latent.posterior import Posterior
from posfn._solvers.losses import SpellLoss
from posfn._solvers.spline_problem import Misfit, Region, SplineProblem
from posfn._stored import Part

PRIOR_ALPHA = 0.5  #: at which the penalty is the prior of greatest evidence
_HEIGHTS = np.linspace(-2, 2, 5)
_LEAST_FACTOR = 0.02  # so that every outcome comes at last
_ALONG, _ACROSS = Matern(2.0, nu=1.5), Matern(2.5, nu=1.5)  # the clock's knots, and the heights


def _hats(height: Height, fitted: FloatArray) -> FloatArray:
    heights = np.clip(height(fitted), _HEIGHTS[0], _HEIGHTS[-1])
    return np.maximum(1 - np.abs(heights[:, None] - _HEIGHTS), 0)


@dataclass(frozen=True, eq=False)
class Distribution(Part):
    """From a prediction and its variance to the law of an observation. All count from the floor."""

    support: Support
    base: Base
    points: FloatArray  #: g at each height's knots

    def __call__(self, X: FloatArray, fitted: FloatArray, variances: FloatArray) -> Laws:
        clock = Clock(self.base.scale, *self.base(X, fitted, variances))
        heights = _hats(self.base.height, fitted) @ self.points.reshape(len(_HEIGHTS), -1)
        return Laws(self.support, clock, Factors(heights))

    def interval(
        self, X: FloatArray, fitted: FloatArray, variances: FloatArray, coverage: float
    ) -> FloatArray:
        return self(X, fitted, variances).interval(coverage)


def hazard_problem(
    base: Base, X: FloatArray, fitted: FloatArray, variances: FloatArray, seen: Outcomes
) -> SplineProblem:
    """Return minus the log-likelihood, beside the base model's, plus the prior on g - 1."""
    clock = Clock(base.scale, *replace(base, stretch=1.0)(X, fitted, variances))
    places = np.column_stack([np.full(len(X), seen.support.start), seen.low, seen.high])
    start, low, high = clock(places).T
    start = np.minimum(start, FAR)
    is_closed, low = np.isfinite(seen.high) & (low <= max(FAR, low.min())), low.clip(start, FAR)
    spans = is_closed * np.clip(high - low, 0, 2 * FAR)
    high = low + spans
    ramps, hats = Factors(np.eye(len(KNOTS))), _hats(base.height, fitted)
    (before, _), (lived, rates), (through, _) = (
        ramps.at(each[None]) for each in (start, low, high)
    )
    # Over a very short span, round-off would swamp the mean of g.
    rates = np.where(spans > 1e-6 * high, (through - lived) / np.maximum(spans, 1e-300), rates)
    lived, rates = tensor([hats, (lived - before).T]), tensor([hats, rates.T])

    along, across = _ALONG(np.arcsinh(KNOTS[:, None] / 4) * 4), _ACROSS(_HEIGHTS[:, None])
    shared, varying = (psd_factor(np.kron(each, along)) for each in (across**0, across))
    scores = rates * (is_closed / exprel(spans))[:, None] - lived
    variances = _amplitudes(scores, seen.weights, [shared, varying])
    root = psd_factor(variances[0] * shared @ shared.T + variances[1] * varying @ varying.T)
    rows, limits = -sparse.eye_array(len(root), format="csr"), np.full(len(root), -_LEAST_FACTOR)
    loss = SpellLoss(spans[is_closed], seen.weights[is_closed])
    return SplineProblem(
        Misfit(rates[is_closed], loss, seen.weights @ lived),
        Region(1.0, root, rows, limits, np.zeros(root.shape[1])),
        PRIOR_ALPHA,
    )


def _amplitudes(scores: FloatArray, weights: FloatArray, roots: list[FloatArray]) -> FloatArray:
    """Return each root's variance of greatest evidence, for the likelihood's model about g = 1."""
    owners = np.repeat([1, 2], [root.shape[1] for root in roots])
    design = Design(scores @ np.hstack(roots), np.full(len(owners), 0.05), owners, most=1.0)
    # Regressing 1 on the scores is a step of Fisher's scoring.
    fit = Posterior(design, np.sqrt(weights), np.sqrt(weights), 1.0, n_updates=6, least_noise=1.0)
    return np.maximum(fit.variances[[0, -1]], 1e-3)
