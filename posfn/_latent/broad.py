"""Learn the additive kernel's amplitudes and the broad kernel's scales, on a linear model.

The additive kernel is a sum of blocks of features, each of one column. The broad one is a smooth
kernel on all the columns. W holds its inputs, U the same times their scales, and Z the landmarks'.
"""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import Coordinate, Levels, evaluate
from posfn._latent.evidence import (
    Posterior,
    SignDescent,
    gram_with,
    joint_gradient,
    update_variances,
)
from posfn._latent.joint import Joint, landmark_count

# These were chosen on 21 real tables and seven small sets; the error is flat around each.
_ROWS, _STEPS, _RIVAL_FEATURES = 3_000, 12, 300
_FIRST_SCALE, _FIRST_SOFTNESS, _PRIOR_PRECISION = 1.5, 1.0, 2.0
SOFTNESS = (0.03, 5.0)
_FAINT = 0.05  # a feature whose signal over noise is less, on all the rows, is dropped
_REVIVED = 1e-4  # the variance from which a block that seemed idle gets a second hearing


@dataclass(frozen=True)
class Additive:
    """The additive model of a standardised target, with a constant last."""

    blocks: tuple[Coordinate, ...]
    features: FloatArray  #: on the rows, times the roots of their weights
    owners: IntArray  #: the block of each feature
    mean: FloatArray
    variances: FloatArray
    noise: float
    strengths: FloatArray  #: each feature's signal over noise


@dataclass(frozen=True)
class Inputs:
    """What the joint kernels see."""

    coordinates: tuple[Coordinate, ...]
    groups: IntArray  #: of each input; a group shares a scale
    relevance: FloatArray  #: a first guess at each group's scale


def fit_additive(
    aspects: list[Aspect], X: FloatArray, target: FloatArray, root_weights: FloatArray, dtype: type
) -> Additive:
    """Return the model with its faint features dropped."""
    blocks = tuple(block for aspect in aspects for block in aspect.blocks)
    widths = [block.table.shape[1] for block in blocks]
    owners = np.repeat(np.arange(len(blocks) + 1), [*widths, 1])
    features: FloatArray = np.column_stack([evaluate(blocks, X), np.ones(len(X))]).astype(dtype)
    features *= root_weights[:, None].astype(dtype)
    gram = gram_with(features, root_weights * target)
    fit = update_variances(gram, len(X), owners, np.full(len(blocks) + 1, 0.1), 0.3, steps=6)
    variances = np.maximum(fit.variances, _REVIVED)
    strengths = np.diag(gram)[:-1] * variances[owners] / fit.noise
    kept = (strengths > _FAINT) | (owners == len(blocks))
    blocks = tuple(
        replace(block, table=block.table[:, kept[owners == index]])
        for index, block in enumerate(blocks)
    )
    return Additive(
        blocks,
        features[:, kept],
        owners[kept],
        fit.mean[kept],
        variances,
        fit.noise,
        strengths[kept],
    )


def choose_inputs(aspects: list[Aspect], additive: Additive, X: FloatArray) -> Inputs:
    """Return each aspect's place, and for labels their main effect too: like ones then lie near."""
    effects, first = [], 0
    for aspect in aspects:
        own = range(first, first := first + len(aspect.blocks))
        table = sum(additive.blocks[i].table @ additive.mean[additive.owners == i] for i in own)
        effects.append(replace(aspect.inputs, table=np.asarray(table)[:, None]))
    sizes = evaluate(tuple(effects), X).std(axis=0) + 1e-9
    relevance = list(np.sqrt(sizes / sizes.sum() + 0.3 / len(sizes)))
    coordinates = [aspect.inputs for aspect in aspects]
    for index, (aspect, effect) in enumerate(zip(aspects, effects, strict=True)):
        wanted = aspect.inputs.table.shape[1] > (2 if isinstance(effect, Levels) else 1)
        if wanted and sizes[index] > 0.01:
            coordinates.append(replace(effect, table=effect.table / sizes[index]))
            relevance[index] *= 0.7
            relevance.append(relevance[index])
    widths = [coordinate.table.shape[1] for coordinate in coordinates]
    return Inputs(
        tuple(coordinates), np.repeat(np.arange(len(widths)), widths), np.array(relevance)
    )


def learn_broad(
    additive: Additive,
    inputs: Inputs,
    W: FloatArray,
    target: FloatArray,
    root_weights: FloatArray,
    rng: np.random.Generator,
) -> tuple[Joint, FloatArray, float]:
    """Return the broad kernel, the blocks' variances and the noise, from the first rows.

    The kernel is replaced by its projection on a few landmarks, so a step is linear in the rows.
    """
    rows, dtype = slice(_ROWS), additive.features.dtype
    W, features = W[rows], additive.features[rows]
    root_weights = root_weights[rows, None].astype(dtype)
    # Only the strongest additive features compete with the kernel. The rest keep their fit.
    held = np.argsort(-additive.strengths)[_RIVAL_FEATURES:]
    held_fit = features[:, held] @ additive.mean[held]
    target = (root_weights[:, 0] * target[rows] - held_fit).astype(dtype)
    features, owners = np.delete(features, held, axis=1), np.delete(additive.owners, held)
    fixed = np.column_stack([features, target])
    fixed_gram = gram_with(features, target)
    variances, noise = np.append(additive.variances, 0.3), 0.7 * additive.noise
    guess = np.log(np.append(_FIRST_SCALE * inputs.relevance, _FIRST_SOFTNESS))
    descent = SignDescent(guess)

    def kernel() -> Joint:
        softness = np.clip(np.exp(descent.position[-1]), *SOFTNESS)
        return Joint(np.exp(descent.position[inputs.groups]), float(softness))

    for step in range(_STEPS):
        joint = kernel()
        U = W * joint.scales
        if step % 4 == 0:
            landmarks = joint.landmarks(U, landmark_count(W.shape[1]), rng)
        Z = U[landmarks]
        whitening, radii = joint.whitening(Z), joint.radii(U, Z, dtype)
        similarities = joint.profile(radii) * root_weights
        basis = similarities @ whitening.astype(dtype)
        cross = basis.T @ fixed
        gram = np.block([[basis.T @ basis, cross], [cross.T, fixed_gram]])
        blocks = np.append(np.full(len(Z), len(variances) - 1), owners)
        fit = update_variances(gram, len(U), blocks, variances, noise)
        outer, inner = _kernel_gradients(fit, basis, fixed, whitening, variances[-1], noise)
        inner_radii = joint.radii(Z, Z)
        parts = (
            joint_gradient(outer * similarities, radii, U, Z, joint.softness),
            joint_gradient(inner * joint.profile(inner_radii), inner_radii, Z, Z, joint.softness),
        )
        by_scale, by_softness = parts[0][0] + parts[1][0], parts[0][1] + parts[1][1]
        slopes = np.append(np.bincount(inputs.groups, by_scale), by_softness)
        # A normal prior asks for evidence before the scales part from their first guess.
        departure = descent.position - guess
        departure[:-1] -= departure[:-1].mean() * 0.9
        descent.step(slopes + _PRIOR_PRECISION * departure)
        variances, noise = fit.variances, fit.noise
    # A block's held features were not counted, so it keeps a quarter of its first variance.
    thinned = np.unique(additive.owners[held])
    variances[thinned] = np.maximum(variances[thinned], additive.variances[thinned] / 4)
    return replace(kernel(), variance=variances[-1]), variances[:-1], noise


def _kernel_gradients(
    fit: Posterior,
    basis: FloatArray,
    fixed: FloatArray,
    whitening: FloatArray,
    variance: float,
    noise: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the gradients of minus the log evidence in the matrices k(U, Z) and k(Z, Z).

    `basis` is the kernel's features, and `fixed` the additive ones and the target. With the target
    among them, the residuals' term is one more row of a product.
    """
    count = len(whitening)
    mean = fit.mean[:count]
    moments = fit.covariance[:, :count] + np.outer(fit.mean, mean)
    pull = (np.vstack([moments, -mean]) @ whitening.T / noise).astype(basis.dtype)
    outer = basis @ pull[:count] + fixed @ pull[count:]
    return outer, whitening @ (moments[:count] / variance - np.eye(count)) @ whitening.T / 2
