"""From terms to their features on some rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import row_blocks
from posfn._base.progress import counted
from posfn._base.typing import FloatArray
from posfn._columns.coordinates import evaluate
from posfn._kernels.landmarks import KernelFeatures, fit_features
from posfn._latent import priors
from posfn._latent.blocks import Near
from posfn._latent.design import Design, Indicators, Streamed, precision_for
from posfn._latent.joint import Joint, fitting_count
from posfn._latent.learning import STATIONARY_LANDMARKS
from posfn._latent.neighbours import points_of
from posfn._latent.sizes import most_landmarks
from posfn._latent.terms import Basis, Orthonormal, Terms

_KEPT_ENTRIES = 200_000_000  # in single precision; more features are computed anew for each pass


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


def span_every_row(
    basis: Basis | KernelFeatures, X: FloatArray, extra: Callable[[Any], FloatArray]
) -> Any:
    """Return the features of `basis` and then the `extra` ones, or a stream of them."""

    def compute(rows: Any) -> Any:
        own = basis(X[rows], np.float32) if isinstance(basis, Basis) else basis(X[rows])
        more = extra(rows)
        return (
            np.hstack([own, more], dtype=np.float32) if more.size else np.asarray(own, np.float32)
        )

    def times(weights: FloatArray) -> Any:
        own, more = np.split(weights.reshape(size, -1), [size - extra(slice(1)).shape[1]])
        values = np.empty((len(X), own.shape[1]), np.float32)
        functions = basis.functions(own, X[:0]) if isinstance(basis, Basis) else None
        for rows in counted(list(row_blocks(len(X), 32)) if weights.size else []):
            shown = functions(X[rows]) if functions else basis(X[rows]) @ own
            values[rows] = shown + extra(rows) @ more
        return values.reshape(len(X), *weights.shape[1:])

    if len(X) * (size := compute(slice(1)).shape[1]) > _KEPT_ENTRIES:
        return Streamed(compute, times, np.ones(size, bool))
    features = np.empty((len(X), size), np.float32)
    for rows in row_blocks(len(X), size // 16):
        features[rows] = compute(rows)
    return features


def local_kernel(terms: Terms) -> Joint:
    """Return the local kernel, with its variance over the noise."""
    assert terms.local is not None
    return replace(terms.local, variance=terms.local.variance / terms.noise)


def span_local(terms: Terms, X: FloatArray) -> Near | None:
    if terms.local is None:
        return None
    return Near.of(joint := local_kernel(terms), points_of(terms.inputs, joint, X))
