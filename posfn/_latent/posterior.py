"""The one Gaussian posterior, of t = s (Φw + terms in blocks) + noise, and its evidence.

Φ holds a few features a row, whose weights w have one prior variance an owner. The indicators and
the local term are integrated out by whitening. A row whose scale s is zero is held out.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import nnls

from posfn._base.linalg import cholesky, squared_norms, times_upper
from posfn._base.progress import counted
from posfn._base.typing import FloatArray
from posfn._latent.blocks import (
    Blocks,
    LabelBlocks,
    Near,
    NearBlocks,
    backfitted,
    label_doubts,
    whitened,
)
from posfn._latent.design import Design
from posfn._latent.sizes import ALL_ROWS

_RESOLUTION = {np.float32: 1e-5, np.float64: 1e-8}  # the least noise, beside a unit variance
KNOWN_NOISE_ROWS = 15  # the weight of the belief that proportions have no more than their noise
_WHOLE_ENTRIES, _RUN = 20_000_000, 2**13  # more features are taken in runs of whole neighbourhoods
_PROBES, _MOST_PROBED = 32, 0.9  # random directions that then estimate the leverages


class Posterior:
    """The weights given the rows, and MacKay's next guess at the settings of greatest evidence.

    It takes `n_updates` such guesses, and uses all but the last. `misfit` is what no weights can
    explain beside the rows, and `n_silent` rows say nothing of the noise. If that `is_known`,
    `least_noise` is also the likeliest.
    """

    weights: FloatArray

    def __init__(
        self,
        design: Design,
        scales: FloatArray,
        target: FloatArray,
        noise: float,
        *,
        n_updates: int = 0,
        least_noise: float = 0.0,
        is_known: bool = False,
        near: Near | None = None,
        misfit: float = 0.0,
        n_silent: float = 0.0,
    ) -> None:
        self.design, self.scales, self.target, self.near = design, scales, target, near
        self.variances, self.noise = design.variances, max(noise, least_noise)
        self.labels = [
            LabelBlocks(e.codes, scales, e.variance / self.noise * e.spreads) for e in design.sparse
        ]
        self._local = NearBlocks.of(near, scales) if near else None
        self._blocks: list[Blocks] = [*self.labels, *([self._local] if self._local else [])]
        self._label_doubts, self.label_strengths = label_doubts(self.labels)
        n_rows = len(scales)
        #: Whether the whitened features are formed at once. If not, `influence` is costly.
        self.is_whole = n_rows <= ALL_ROWS or n_rows * len(design.owners) <= _WHOLE_ENTRIES
        if self.is_whole:
            gram = _gram_with(self._white, self._whiten(target))
        else:
            gram = reduce(np.add, self._grams())
        gram[-1, -1] += misfit
        count = np.count_nonzero(scales) - n_silent
        if is_known:
            gram[-1, -1] += KNOWN_NOISE_ROWS * least_noise
            count += KNOWN_NOISE_ROWS
        for _ in range(max(n_updates, 1)):
            self.priors = self.variances / self.noise
            root, moment = self._condition(gram)
            if n_updates:
                self._update(gram, count, least_noise)
        self.strengths = np.diag(gram)[:-1] * self.priors  #: each feature's signal over noise
        if last := design.n_signed:
            # The free weights come first, so the rest of the root has them integrated out.
            signed = nnls(root[-last:, -last:].T, moment[-last:], maxiter=100 * len(root))[0]
            moment[-last:] = signed @ root[-last:, -last:]
            self.weights = np.append((self.factor @ moment)[:-last], signed)
        self._explain(bool(n_updates))

    @cached_property
    def _white(self) -> NDArray[Any]:
        features = self.design.features[:]
        return self._whiten(features * self.scales[:, None].astype(features.dtype))

    def _grams(self) -> Iterator[FloatArray]:
        """Yield a Gram matrix for each run of rows. The blocks are taken to end with the run."""
        blocks, design = self._blocks, self.design
        order = blocks[-1 if self.near else 0].order if blocks else np.arange(len(self.scales))
        for rows in counted(np.split(order, range(_RUN, len(order), _RUN))):
            own, features = [each.on(rows) for each in blocks], design.features[rows]
            features *= self.scales[rows, None].astype(features.dtype)
            yield _gram_with(whitened(own, features), whitened(own, self.target[rows]))

    def _explain(self, updates: bool) -> None:
        """Fit the terms in blocks to what the weights leave."""
        if self.is_whole:
            linear = self.design @ self.weights
        else:
            directions = np.column_stack([self.weights, self.probed(_PROBES)])
            images = self.design.features @ directions.astype(np.float32)
            linear, probes = images[:, 0].astype(float), images[:, 1:]
            probes *= self.scales[:, None]
            self._probed = squared_norms(self._whiten(self._whiten(probes), back=True))
        parts, self.residuals = backfitted(self._blocks, left := self.target - self.scales * linear)
        if updates and len(self.labels) > 1:  # whitening by each in turn has hidden some misfit
            self.noise *= max(self.residuals @ left / (np.sum(self._whiten(left) ** 2) + 1e-300), 1)
        self.values = linear + sum(parts)
        self.local = parts[-1] if self.near else 0.0  #: that term's values
        self.effects, sparse = [], []
        for each, strengths, values in zip(
            self.design.sparse, self.label_strengths, parts, strict=False
        ):
            self.effects.append(effects := np.zeros(len(strengths)))
            effects[each.codes] = values
            sparse.append(each.updated(effects, strengths) if updates else each)
        self.sparse = tuple(sparse)

    def probed(self, count: int) -> FloatArray:
        """Return a narrow matrix whose square is `factor`'s on average."""
        signs = np.random.default_rng(0).choice([-1, 1], (count, len(self.factor)))
        return self.factor @ signs.T / count**0.5

    def _condition(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        root = cholesky(gram[:-1, :-1] + np.diag(1 / self.priors))
        #: The weights' covariance is the noise times this times its transpose.
        self.factor: FloatArray = lapack.dtrtri(root, lower=True)[0].T
        moment = gram[:-1, -1] @ self.factor
        self.weights = self.factor @ moment
        return root, moment

    def _update(self, gram: FloatArray, count: float, least_noise: float) -> None:
        owners, weights = self.design.owners, self.weights
        least = _RESOLUTION[self.design.features.dtype.type]
        freedom = np.bincount(owners, 1 - squared_norms(self.factor) / self.priors)
        self.freedom = float(freedom.sum())  #: the weights that the rows decide
        variances = np.bincount(owners, weights**2) / np.maximum(freedom + self.design.thrift, 1e-9)
        self.variances = np.where(
            owners,
            np.clip(variances, least / 100, min(1e-3 / least, self.design.most))[owners],
            self.variances,
        )
        misfit = gram[-1, -1] - weights @ (2 * gram[:-1, -1] - gram[:-1, :-1] @ weights)
        self.noise = max(misfit / max(count - self.freedom, 1.0), least_noise, least)

    def _whiten(self, x: NDArray[Any], back: bool = False) -> NDArray[Any]:
        return whitened(self._blocks, x, back)

    def shared(self, own: slice) -> tuple[NDArray[Any], FloatArray]:
        """Return the slopes of minus the log evidence in some features, and their weights' moments.

        The moments are over the prior variance, so at the best one their trace is their count.
        """
        noise, dtype = self.design.variances[0] / self.priors[0], self._white.dtype
        covariance = self.factor @ self.factor[own].T
        pulls = np.outer(self.residuals / noise, self.weights[own]).astype(dtype)
        slopes = self._whiten(self._white @ covariance.astype(dtype), back=True) - pulls
        slopes *= self.scales[:, None].astype(dtype)
        moments = covariance[own] + np.outer(self.weights[own], self.weights[own]) / noise
        return slopes, moments / self.priors[own]

    def gain(self, own: Any) -> float:
        """Return the log evidence that these features add, by Savage and Dickey's ratio."""
        noise = self.design.variances[0] / self.priors[0]
        root = cholesky(self.factor[own] @ self.factor[own].T)
        scores = solve_triangular(root, self.weights[own], lower=True)
        return (
            float(scores @ scores / noise + np.log(np.diag(root) ** 2 / self.priors[own]).sum()) / 2
        )

    def unseen_deviations(self) -> FloatArray:
        """Return the deviation of each weight whose feature is zero on the rows, and else zero.

        A variance that rests on few weights is itself in doubt, and its mean is above its mode.
        """
        owners, variances = self.design.owners, self.design.variances
        freedom = np.bincount(owners, 1 - squared_norms(self.factor) / self.priors)[owners]
        return np.sqrt(variances * (1 + 2 / np.maximum(freedom, 1e-6))) * (self.strengths == 0)

    @property
    def log_prior(self) -> float:
        """What the log evidence has beside the log-likelihood, at a noise of 1."""
        shares = np.diag(self.factor) ** 2 / self.priors
        return float(np.sum(np.log(shares) - self.weights**2 / self.priors)) / 2

    @cached_property
    def influence(self) -> NDArray[Any]:
        """How each row's target moves the whitened weights."""
        return self._whiten(times_upper(self._white, self.factor), back=True)

    @cached_property
    def leverages(self) -> FloatArray:
        local = 1 / self._local.kept if self._local else np.ones(len(self.scales))
        kept = 1 / (local + self._label_doubts)
        if self.is_whole:
            dense = squared_norms(self.influence)
        else:
            dense = np.minimum(self._probed, _MOST_PROBED * kept)
        return np.clip(1 - kept + dense, 0, 1 - 10 * _RESOLUTION[self.design.features.dtype.type])

    def lighten(self) -> None:
        """Free `influence`, which is as large as the design, until it is asked for again."""
        vars(self).pop("influence", None)

    def doubts(self) -> FloatArray:
        """Return each value's variance given the other rows, over the noise."""
        return self.leverages / (1 - self.leverages) / np.maximum(self.scales**2, 1e-300)

    def left_out(
        self, shares: FloatArray | float = 1.0, *, keeps_level: bool = False
    ) -> FloatArray:
        """Return each row's value had that share of its weight been left out.

        Where the fit is flat, a level without the row would only tell that row's target.
        """
        level = keeps_level * self.scales**2 / (self.scales @ self.scales)
        pulls = shares * np.maximum(self.leverages - level, 0) / (1 - shares * self.leverages)
        return self.values - pulls * self.residuals / np.maximum(self.scales, 1e-150)


def _gram_with(features: NDArray[Any], target: FloatArray) -> FloatArray:
    """Return the Gram matrix of the features with the target as a last column."""
    gram = np.empty((features.shape[1] + 1,) * 2)
    gram[:-1, :-1], gram[-1, -1] = features.T @ features, target @ target
    gram[-1, :-1] = gram[:-1, -1] = target.astype(features.dtype) @ features
    return gram
