"""From terms to their features on some rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray
from posfn._columns.coordinates import evaluate
from posfn._kernels.landmarks import fit_features
from posfn._latent import priors
from posfn._latent.joint import fitting_count, neighbourhoods
from posfn._latent.learning import STATIONARY_LANDMARKS
from posfn._latent.posterior import Design, Near, precision_for
from posfn._latent.terms import Basis, Expansion, Terms

_NEIGHBOURHOOD, _MOST_LANDMARKS = 128, 600


def span_terms(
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


def span_kernel(
    kernel: Kernel, X: FloatArray, count: int | str | None, seed: int
) -> tuple[Any, FloatArray, Design]:
    """Do the same for a scikit-learn kernel, which is one term."""
    basis = fit_features(kernel, X, count, intercept=True, seed=seed)[0]
    features, is_level = basis(X), np.arange(basis.size) == basis.size - 1
    size = float(np.sum(features[:, :-1] ** 2)) / len(X) or 1.0
    variances = np.where(is_level, priors.LEVEL**2, 1 / size)
    return basis, basis.landmarks, Design.of(features, ~is_level, variances)


def span_local(terms: Terms, X: FloatArray) -> tuple[Expansion | None, Near | None]:
    if terms.local is None:
        return None, None
    joint = replace(terms.local, variance=terms.local.variance / terms.noise)
    points, size = joint.scaled(evaluate(terms.inputs, X)), min(_NEIGHBOURHOOD, len(X))
    groups = [
        np.pad(g, (0, size - len(g)), constant_values=-1) for g in neighbourhoods(points, size)
    ]
    near = Near(joint(points, points, precision_for(len(X))), np.array(groups))
    return Expansion(joint, points, np.zeros((len(X), 0))), near
