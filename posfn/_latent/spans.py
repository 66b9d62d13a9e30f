"""From terms to their features on some rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.typing import FloatArray
from posfn._columns.coordinates import evaluate
from posfn._kernels.landmarks import fit_features
from posfn._latent import priors
from posfn._latent.blocks import Near
from posfn._latent.design import Design, Indicators, precision_for
from posfn._latent.joint import Joint, fitting_count
from posfn._latent.learning import STATIONARY_LANDMARKS
from posfn._latent.neighbours import points_of
from posfn._latent.sizes import most_landmarks
from posfn._latent.terms import Basis, Orthonormal, Terms


def span_terms(
    terms: Terms, X: FloatArray, n_rows: int, rng: np.random.Generator
) -> tuple[Any, FloatArray, Design]:
    """Return the terms' basis, its landmarks and its design."""
    inputs, parts, chosen = evaluate(terms.inputs, X), [], []
    for joint in terms.joints:
        count = max(fitting_count(len(joint.scales)), most_landmarks(n_rows))
        count = STATIONARY_LANDMARKS if joint.softness > priors.SOFTNESS[1] else count
        chosen.append(rows := joint.landmarks(U := joint.scaled(inputs), count, rng))
        parts.append(Orthonormal(joint, U[rows]))
    basis = Basis(terms, tuple(parts), priors.LEVEL)
    design = Design.of(basis(X, precision_for(len(X))), basis.owners, 1.0)
    design = replace(
        design, most=priors.REGROWTH, sparse=tuple(Indicators.of(each, X) for each in terms.sparse)
    )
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


def local_kernel(terms: Terms) -> Joint:
    """Return the local kernel, with its variance over the noise."""
    assert terms.local is not None
    return replace(terms.local, variance=terms.local.variance / terms.noise)


def span_local(terms: Terms, X: FloatArray) -> Near | None:
    if terms.local is None:
        return None
    return Near.of(joint := local_kernel(terms), points_of(terms.inputs, joint, X))
