"""A few features of the latent model, for a sum of squares to be posed on.

The terms span thousands of functions, but a square root of the answer lies near the roots of the
members' means. So the features are their average, how they differ, some bends of the average, and
then further functions of the terms.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.extmath import randomized_svd

from posfn._base.typing import FloatArray
from posfn._kernels.basis import blank_features
from posfn._latent import priors
from posfn._latent.design import Design
from posfn._latent.draws import Draw
from posfn._latent.members import Members
from posfn._latent.model import Latent
from posfn._latent.posterior import Posterior
from posfn._latent.terms import TableKernel, owners_of
from posfn._stored import Part

LEADING = 30.0  # the first feature is so large that the penalty leaves the level alone
# At their full size the components would stand in for the members, and extrapolate at random.
_COMPONENT_SHARE, _COMPONENT_ROWS = 0.3, 2_000
_DIFFERENCE = 5.0  # a move between members is that much safer than any other
_BENDS, _BEND_HEIGHT, _BEND_WIDTH = 6, 0.5, 0.15  # the width is beside the fit's spread


@dataclass(frozen=True, eq=False)
class Bends(Part):
    """Smooth hinges of one function, so that a square can follow it and still rest at zero."""

    knots: FloatArray
    width: float
    height: float

    def __call__(self, values: FloatArray) -> FloatArray:
        places = (self.knots - values[:, None]) / self.width
        return self.height * self.width * np.logaddexp(0, places)

    def slopes(self, values: FloatArray) -> FloatArray:
        return -self.height * expit((self.knots - values[:, None]) / self.width)


@dataclass(frozen=True, eq=False)
class LatentFeatures(Part):
    """Mixtures of the members' roots, the other functions, bends of the first, and perhaps a 1."""

    members: Members
    mixing: FloatArray
    bends: Bends
    intercept: bool
    #: The range of the mixtures and the other functions on the rows. A square of many features may
    #: rebound beyond it, so there they are held, and all scale with the first.
    ends: FloatArray | None = None

    @property
    def kernel(self) -> Kernel:
        return TableKernel(self.members.functions[0].terms)

    @property
    def landmarks(self) -> FloatArray:
        return self.members.functions[0].landmarks

    @property
    def size(self) -> int:
        others = self.members.size - len(self.mixing)
        return self.mixing.shape[1] + others + len(self.bends.knots) + self.intercept

    def __call__(self, X: FloatArray) -> FloatArray:
        return self.at(self.members(X))

    def _mixed(self, values: FloatArray) -> FloatArray:
        count = len(self.mixing)
        return np.concatenate([values[..., :count] @ self.mixing, values[..., count:]], axis=-1)

    def _held(self, mixed: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the functions within their ends, the features there, and the factor on those."""
        held = mixed if self.ends is None else np.clip(mixed, *self.ends)
        features = blank_features(len(mixed), self.size)
        parts = [held, self.bends(held[:, 0])]
        np.concatenate(parts, axis=1, out=features[:, : self.size - self.intercept])
        first, kept = mixed[:, :1], held[:, :1]
        return held, features, np.divide(first, kept, out=first**0, where=first != kept)

    def at(self, values: FloatArray) -> FloatArray:
        """Return the features where the members and the other functions have these values."""
        _, features, factors = self._held(self._mixed(values))
        return features * factors

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives of phi, of shape (rows, inputs, features)."""
        mixed, moves = self._mixed(self.members(X)), self._mixed(self.members.derivatives(X))
        held, features, factors = self._held(mixed)
        inner = moves * (held == mixed)[:, None]
        bent = inner[..., :1] * self.bends.slopes(held[:, 0])[:, None]
        level = np.zeros((*X.shape, int(self.intercept)))
        growth = (moves - inner)[..., :1] / np.maximum(held[:, None, :1], 1e-300)
        inside = np.concatenate([inner, bent, level], axis=2)
        return inside * factors[:, None] + growth * features[:, None]


def latent_features(
    latent: Latent, count: int, *, intercept: bool, follows_noise: bool
) -> tuple[LatentFeatures, FloatArray, FloatArray]:
    """Return up to `count` features beside the intercept.

    Also return the other functions on the rows: as they are, and had each row been left out.
    """
    roots, draw = latent.held_out, latent.draws[0]
    shares = member_shares(latent, roots**2)
    differences = _DIFFERENCE * (np.eye(len(shares))[:, 1:] - shares[:, None])
    mixing = np.column_stack([LEADING * shares, differences])[:, :count]
    average, room = roots @ shares, count - mixing.shape[1]
    n_bends = min(_BENDS, room // 2 if follows_noise else room)
    knots = np.quantile(average, (np.arange(n_bends) + 0.5) / max(n_bends, 1))
    width = _BEND_WIDTH * (float(average.std()) or 1.0)
    bends = Bends(LEADING * knots, LEADING * width, _BEND_HEIGHT / LEADING)

    slope = latent.likelihood.link.spread / 2  # of a root, at the mean
    weights = slope * _COMPONENT_SHARE * components(draw, room - n_bends)
    pulls = np.zeros((len(roots), weights.shape[1]))
    if follows_noise and weights.size:
        errors = np.sqrt(np.maximum(latent.rows.y, 0)) - average
        noise, pulls[:, 0] = _noise_weights(draw, errors)
        weights = np.column_stack([noise, weights[:, :-1]])
    members, others = centred_members(latent, weights)
    features = LatentFeatures(members, mixing, bends, intercept)
    if room > 0:
        seen = np.block([[latent.own @ mixing, others], [roots @ mixing, others - pulls]])
        features = replace(features, ends=np.array([seen.min(axis=0), seen.max(axis=0)]))
    return features, others, others - pulls


def member_shares(latent: Latent, means: FloatArray) -> FloatArray:
    """Return the shares in which held-out means predict best, drawn a little towards equal ones."""
    rows, likelihood, count = latent.rows, latent.likelihood, means.shape[1]
    if count == 1 or rows.is_censored is not None:
        return np.full(count, 1 / count)
    likelihood, average = replace(likelihood, power=min(likelihood.power, 1.0)), means.mean(axis=1)
    sizes = np.sqrt(rows.weights / likelihood.variances(average))
    errors = sizes * (rows.y - average)
    errors *= likelihood.trust(errors) ** np.where(errors > 0, 1.0, 0.5)  # an overshoot counts more
    pull = np.eye(count) * (errors.std() or 1.0) / priors.SHARE_DEVIATION
    design = np.vstack([means * sizes[:, None], pull])
    shares = nnls(design, np.append(sizes * average + errors, pull.sum(axis=1) / count))[0]
    return shares / shares.sum() if shares.any() else np.full(count, 1 / count)


def _shown(draw: Draw) -> Design:
    return replace(draw.members[0].fit.design.part(slice(draw.hidden.start)), sparse=())


def components(draw: Draw, count: int) -> FloatArray:
    """Return the weights of the best member's leading principal components."""
    design = _shown(draw)
    deviations, some = np.sqrt(design.variances), design.features[:_COMPONENT_ROWS]
    if not (count := min(count, *some.shape)):
        return np.zeros((len(deviations), 0))
    centred = (some - some.mean(axis=0)) * deviations.astype(some.dtype)
    axes = randomized_svd(centred, count, n_iter=3, random_state=0)[2]
    return deviations[:, None] * axes.T


def centred_members(latent: Latent, weights: FloatArray) -> tuple[Members, FloatArray]:
    """Return the members and the centred functions of these weights, and the latter's values."""
    members, values = latent.members(weights), _shown(latent.draws[0]) @ weights
    first, *rest = members.functions
    offsets = first.offsets - np.append(np.zeros(len(members.links[0])), values.mean(axis=0))
    functions = replace(first, offsets=offsets), *rest
    return replace(members, functions=functions), values - values.mean(axis=0)


def _noise_weights(draw: Draw, errors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return weights that follow the size of the errors, and each row's pull on its own value."""
    design, sizes = _shown(draw), np.sqrt(np.abs(errors))
    if np.ptp(sizes) == 0:
        return np.zeros(len(design.owners)), 0 * sizes
    # One amplitude for the columns' own terms, and one for the joint ones.
    n_additive = len(owners_of(draw.terms.additive))
    owners = np.where(design.owners, 1 + (np.arange(len(design.owners)) >= n_additive), 0)
    design = replace(design, owners=owners, variances=np.where(owners, 0.1 * design.variances, 1))
    target = (sizes - sizes.mean()) / sizes.std()
    fit = Posterior(design, np.ones(len(sizes)), target, 0.9, n_updates=5)
    size = sizes.std() / sizes.mean()
    return size * fit.weights, size * (fit.values - fit.left_out(keeps_level=True))
