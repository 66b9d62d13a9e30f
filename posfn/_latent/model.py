"""The pilot: a Gaussian process with the table kernel, fitted to the square roots of the targets.

Its thin features stand for every part of the kernel but the local one. That one needs a whole
matrix, so it reaches only the first `EXACT_ROWS`, the exact rows. The rest make a prior for them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from posfn._base.linalg import whitener
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import evaluate
from posfn._latent.joint import fitting_count, neighbourhoods
from posfn._latent.posterior import Process
from posfn._latent.rows import Roots
from posfn._latent.terms import Expansion, TableFeatures, TableKernel, TableTerms
from posfn._latent.variance import FitVariance, Neighbours
from posfn._stored import Part

EXACT_ROWS = 16_000  # the local kernel's matrix on these takes 1 GB
_PILOT_ROWS = 10 * EXACT_ROWS  # enough for its thousand or so weights; the final solve takes all
_LOCAL_SHARE = 3  # on more than this many times the exact rows, the local kernel is left out
_NEIGHBOURHOOD, _MOST_LANDMARKS = 128, 600
_SINGLE_PRECISION_ROWS = 1_000
_COMPONENT_ROWS = 2_000
_HUBER_STEPS, _HUBER_REACH = 6, 3.0  # in median residuals
# Of the posterior's allowance for bias. With all of it, 90% bands covered 94 to 97% in simulations.
_BIAS = 0.6


def takes_local(n_rows: int) -> bool:
    """Tell whether the exact rows are enough of these for a local kernel to help."""
    return n_rows <= _LOCAL_SHARE * EXACT_ROWS


def precision_for(n_rows: int) -> type:
    return np.float32 if n_rows > _SINGLE_PRECISION_ROWS else np.float64


def pulled_in(target: FloatArray, values: FloatArray, rows: Any = slice(None)) -> FloatArray:
    """Return the target within Huber's reach of a fit's values, as `rows` measure it."""
    reach = _HUBER_REACH * np.median(np.abs(target - values)[rows])
    return np.clip(target, values - reach, values + reach)


@dataclass(frozen=True, eq=False)
class ThinFeatures(Part):
    """The additive features, the broad kernel's, and a constant."""

    terms: TableTerms
    centres: FloatArray
    whitening: FloatArray

    def __call__(self, X: FloatArray, dtype: type = float) -> FloatArray:
        terms = self.terms
        scaled = evaluate(terms.inputs, X) * terms.broad.scales
        broad = terms.broad(scaled, self.centres, dtype) @ self.whitening.astype(dtype)
        level = np.full(len(X), np.sqrt(terms.noise))
        return np.column_stack([evaluate(terms.additive, X), broad, level])


@dataclass(frozen=True)
class Fit:
    """A function in the kernel's space."""

    weights: FloatArray  #: of the thin features
    coefficients: FloatArray  #: of the local kernel on the exact rows
    values: FloatArray  #: on the exact rows
    norm: float
    residuals: FloatArray  #: of the tamed roots, on the rows that were fitted


class Pilot:
    """The table kernel on the rows of `roots`. Its local part reaches the first of them only."""

    def __init__(self, terms: TableTerms, roots: Roots, seed: int) -> None:
        self.terms, self.exact = terms, roots.head(EXACT_ROWS)
        self.local = terms.local if takes_local(len(roots.X)) else None
        X, broad = self.exact.X, terms.broad
        inputs = evaluate(terms.inputs, X)
        count = max(
            fitting_count(np.count_nonzero(broad.scales)),
            min(int(4 * np.sqrt(len(roots.X))), _MOST_LANDMARKS),
        )
        self.landmarks = broad.landmarks(inputs * broad.scales, count, np.random.default_rng(seed))
        centres = inputs[self.landmarks] * broad.scales
        self.thin_features = ThinFeatures(terms, centres, broad.whitening(centres))
        self.thin = self.thin_features(X, precision_for(len(X)))
        self.level = np.average(roots.values, weights=roots.weights)
        self._matrix, self._groups = None, [np.arange(len(X))]
        if self.local is not None:
            self._points = inputs * self.local.scales
            self._matrix = self.local(self._points, self._points, precision_for(len(X)))
            self._groups = neighbourhoods(self._points, _NEIGHBOURHOOD)
        self._loose_noise = terms.noise + (terms.local.variance if terms.local else 0.0)
        self._noise = (terms.noise if self.local else self._loose_noise) / self.exact.weights
        self._prior = self._prior_from(roots)

    def _prior_from(self, roots: Roots) -> tuple[FloatArray, FloatArray] | None:
        """Return the weights' mean and a factor of their covariance, given the other rows."""
        if len(roots.X) <= EXACT_ROWS:
            return None
        gram, moment = np.eye(self.thin.shape[1]), np.zeros(self.thin.shape[1])
        for start in range(EXACT_ROWS, min(len(roots.X), _PILOT_ROWS), EXACT_ROWS):
            rows = slice(start, start + EXACT_ROWS)
            scale = np.sqrt(roots.weights[rows] / self._loose_noise)
            part = self.thin_features(roots.X[rows], np.float32) * scale[:, None]
            gram += part.T @ part
            moment += (scale * (roots.values[rows] - self.level)) @ part
        factor = whitener(gram)
        return factor @ (moment @ factor), factor

    def expect_noise(self, variance: float) -> None:
        """Scale the noise and the local kernel together, so that their variances sum to this."""
        factor, self._loose_noise = variance / self._loose_noise, variance
        self._noise = factor * self._noise
        if self.local is not None and self._matrix is not None:
            self.local = replace(self.local, variance=factor * self.local.variance)
            self._matrix *= factor

    def _process(self, train: IntArray | None, extra: FloatArray | None = None) -> Process:
        kept = np.zeros(len(self.thin), bool)
        kept[slice(None) if train is None else train] = True
        groups = [group[kept[group]] for group in self._groups if kept[group].any()]
        thin = self.thin if self._prior is None else self.thin @ self._prior[1]
        thin = thin if extra is None else np.hstack([thin, extra])
        return Process(thin, self._noise, self._matrix, groups)

    def fit(
        self,
        train: IntArray | None = None,
        *,
        is_robust: bool = False,
        less: FloatArray | float = 0.0,
    ) -> Fit:
        """Return the posterior mean of the centred roots, given the exact rows `train` or all."""
        process, target = self._process(train), self.exact.values - self.level - less
        start = 0.0 if self._prior is None else self.thin @ self._prior[0]
        rows, tamed = slice(None) if train is None else train, target
        for _ in range(_HUBER_STEPS if is_robust else 1):
            weights, coefficients, near = process.solve(tamed - start)
            if self._prior is not None:
                weights = self._prior[0] + self._prior[1] @ weights
            values = self.thin @ weights + near
            residuals, tamed = tamed - values, pulled_in(target, values, rows)
        norm = np.sqrt(weights @ weights + max(float(coefficients @ near), 0.0))
        if self.local is not None:  # the same but for what conjugate gradients leave
            residuals = self._noise * coefficients
        return Fit(weights, coefficients, values, float(norm), residuals)

    def variance_of(
        self, fit: Fit, extra: FloatArray | None = None
    ) -> tuple[FitVariance, FloatArray]:
        """Return the fit's variance, and about its value on each row had that been left out.

        `extra` are further features that were fitted, with weights of unit variance.
        """
        errors = self._process(None, extra).errors(fit.residuals, bias=_BIAS)
        factor = errors.factor if self._prior is None else self._prior[1] @ errors.factor
        neighbours = None
        if self.local is not None:
            excess = _BIAS * errors.excess
            neighbours = Neighbours(
                self.terms.inputs, self.local, self._points, self._noise, excess
            )
        left_out = errors.left_out(fit.values, fit.residuals)
        return FitVariance(factor.astype(np.float32), neighbours), left_out

    @cached_property
    def components(self) -> FloatArray:
        """The thin features' principal directions, the largest first."""
        rows = self.thin[:_COMPONENT_ROWS]
        centred = (rows - rows.mean(axis=0)).astype(precision_for(len(rows)))
        if len(centred) < centred.shape[1]:
            return np.linalg.svd(centred, full_matrices=False)[2].T.astype(float)
        return np.linalg.eigh(centred.T @ centred)[1][:, ::-1].astype(float)

    def features(self, fit: Fit, weights: FloatArray, offsets: FloatArray) -> TableFeatures:
        """Return the fit, then the functions that have these weights on the thin features."""
        weights, terms = np.column_stack([fit.weights, weights]), self.terms
        centres, whitening = self.thin_features.centres, self.thin_features.whitening
        first = len(weights) - 1 - len(centres)
        parts = [Expansion(terms.broad, centres, whitening @ weights[first:-1])]
        if self.local is not None:
            parts.append(Expansion(self.local, self._points, fit.coefficients[:, None]))
        offsets = np.append(0.0, offsets) + np.sqrt(terms.noise) * weights[-1]
        landmarks = self.exact.X[self.landmarks]
        return TableFeatures(TableKernel(terms), landmarks, weights[:first], tuple(parts), offsets)
