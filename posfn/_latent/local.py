"""Learn a short-range kernel for what the rest left, from the likelihood of neighbourhoods.

It finds what a few hundred landmarks cannot hold: repeated subjects, the days of a time series,
and sharp interactions. Each neighbourhood is an exact Gaussian process of its own. W and U are as
in `broad.py`, and a metric is a scale for each input.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.neighbors import NearestNeighbors

from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect
from posfn._columns.coordinates import evaluate
from posfn._latent import priors
from posfn._latent.blocks import LabelBlocks
from posfn._latent.evidence import Fit, SignDescent, joint_gradient
from posfn._latent.joint import Joint, neighbourhoods
from posfn._latent.sizes import ALL_ROWS
from posfn._latent.terms import Terms

# These were chosen on 21 real tables and seven small sets.
_ROWS, _SIZE, _STARTS, _ROUNDS = 4_000, 64, 3, 3
_STEPS = 5  # on one set of neighbourhoods
_SCREENING_SIZE = 32
_FEWEST_TELLING = 16  # if fewer residuals outweigh the rest, it would only put a spike on each
_STRETCH, _MANY_VALUES, _MAX_STRETCHED = 60.0, 100, 12
_FINE = 3.0  # a scale, in reciprocal deviations of its column
_FIRST_SOFTNESS, _LEAST_NOISE_SHARE = 0.5, 0.007


@dataclass(frozen=True)
class Leftover:
    """What a linear model leaves, on rows scaled by the roots of their weights, in its noise."""

    residuals: FloatArray
    influence: FloatArray  #: its hat matrix is this times the transpose
    root_weights: FloatArray
    labels: LabelBlocks | None  #: the first sparse ones, which add to that matrix

    def held_out(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return each neighbourhood's errors had it been left out, and the fit's covariance there.

        Plain residuals would hide a local pattern, since the fit has bent towards it.
        """
        influence, eye = self.influence[rows], np.eye(rows.shape[1])
        hat = influence @ influence.swapaxes(1, 2)
        if self.labels is not None:
            codes, own = self.labels.codes[rows][:, None], self.labels.influence[rows][:, None]
            hat = hat + (codes == codes.swapaxes(1, 2)) * own * own.swapaxes(1, 2)
        spread = np.linalg.inv(1.0001 * eye - hat)
        return spread @ self.residuals[rows][..., None], spread - eye


class _Climb:
    """The search for a local kernel from one metric."""

    def __init__(
        self, W: FloatArray, groups: IntArray, leftover: Leftover, scales: FloatArray
    ) -> None:
        self._W, self._groups, self._leftover = W, groups, leftover
        firsts = np.unique(groups, return_index=True)[1]
        # In logarithms: each group's scale, then the softness, the variance and the noise.
        self._guess = np.log([*scales[firsts], _FIRST_SOFTNESS, 0.4, 0.6])
        self._descent = SignDescent(self._guess)
        self.gain = 0.0  #: in log-likelihood over no local kernel, scaled to all the rows

    @property
    def kernel(self) -> Joint:
        values = np.exp(self._descent.position)
        return Joint(values[self._groups], float(np.clip(values[-3], *priors.SOFTNESS)), values[-2])

    @property
    def noise(self) -> float:
        return max(float(np.exp(self._descent.position[-1])), _LEAST_NOISE_SHARE)

    def advance(self, size: int, most_rows: int, rng: np.random.Generator) -> None:
        """Draw neighbourhoods in the present metric, and take a few steps on them."""
        rows = _some_neighbourhoods(self._W * self.kernel.scales, size, most_rows, rng)
        errors, doubt = self._leftover.held_out(rows)
        root_weights, eye = self._leftover.root_weights[rows][..., None], np.eye(rows.shape[1])
        W, weighting = self._W[rows], root_weights * root_weights.swapaxes(1, 2)
        for _ in range(_STEPS):
            joint, noise = self.kernel, self.noise
            U = W * joint.scales
            radii = joint.radii(U, U, np.float32)
            similarities = joint.profile(radii) * weighting
            covariance = similarities + doubt + noise * eye
            precision = np.linalg.inv(covariance)
            solved = precision @ errors
            pull = (precision - solved * solved.swapaxes(1, 2)) / 2
            by_scale, *rest = joint_gradient(pull * similarities, radii, U, U, joint.softness)
            slopes = [*np.bincount(self._groups, by_scale), *rest, noise * np.einsum("bii->", pull)]
            # A normal prior asks for evidence before the scales part from their first guess.
            departure = self._descent.position - self._guess
            departure[:-3] -= departure[:-3].mean()
            departure[-2:] = 0.0
            self._descent.step(slopes + priors.LOCAL_PRECISION * departure)
        alone = np.mean(errors[..., 0] * self._leftover.residuals[rows])
        before = np.linalg.slogdet(doubt + eye)[1].sum() + rows.size * (np.log(alone) + 1)
        # Its diagonal alone is uneven noise, and no reason to keep it.
        apart = covariance - similarities * (1 - eye)
        before = min(before, _misfit(apart, errors, np.linalg.solve(apart, errors)))
        after = _misfit(covariance, errors, solved)
        self.gain = float(before - after) / 2 * min(len(self._W), ALL_ROWS) / rows.size


def _misfit(covariance: FloatArray, errors: FloatArray, solved: FloatArray) -> float:
    return np.linalg.slogdet(covariance)[1].sum() + np.sum(errors * solved)


def with_local(
    terms: Terms,
    broad: Joint,
    aspects: list[Aspect],
    X: FloatArray,
    fit: Fit,
    rng: np.random.Generator,
) -> Terms:
    """Return the terms with a local one, if neighbours share enough of what `fit` leaves."""
    posterior = fit.posterior
    coordinates = terms.inputs[broad.first :]  # each line before them is one input
    groups = np.repeat(np.arange(len(coordinates)), [each.table.shape[1] for each in coordinates])
    size = np.sqrt(np.mean(posterior.scales**2))
    # On very many rows, the dense terms hardly bend towards any few.
    influence = posterior.influence if posterior.is_whole else np.zeros((len(X), 0))
    residuals, labels = posterior.residuals / np.sqrt(fit.noise), next(iter(posterior.labels), None)
    leftover = Leftover(residuals, influence, posterior.scales / size, labels)
    if not (found := _learn(evaluate(coordinates, X), groups, broad, leftover, rng)):
        return terms
    # Cut its tail outside the data, or a forecast would keep the last wiggle.
    scales = found.kernel.scales[np.unique(groups, return_index=True)[1]]
    fine = [(a.beyond, s) for a, s in zip(aspects, scales, strict=False) if a.beyond and s > _FINE]
    local = Joint(
        np.append(found.kernel.scales, [2 * s**2 for _, s in fine]),
        found.kernel.softness,
        found.kernel.variance * terms.noise / found.noise / size**2,
        broad.first,
    )
    return replace(terms, inputs=(*terms.inputs, *(beyond for beyond, _ in fine)), local=local)


def _learn(
    W: FloatArray, groups: IntArray, broad: Joint, leftover: Leftover, rng: np.random.Generator
) -> _Climb | None:
    if len(W) < 2 * _SCREENING_SIZE or not leftover.residuals.std() > 0:
        return None
    residuals = leftover.residuals / leftover.residuals.std()
    if np.sum(residuals**2) ** 2 < _FEWEST_TELLING * np.sum(residuals**4):
        return None
    first, *others = (_screen(W, start, residuals, rng) for start in _starts(W, groups, broad))
    chosen = [first, *sorted(others, key=lambda screened: -screened[0])[: _STARTS - 1]]
    climbs = [_Climb(W, groups, leftover, scales) for _, scales in chosen]
    for climb in climbs:
        climb.advance(_SCREENING_SIZE, _ROWS, rng)
    best = max(climbs, key=lambda climb: climb.gain)
    for _ in range(_ROUNDS):
        if best.gain > 0:
            best.advance(min(_SIZE, len(W) // 4), _ROWS, rng)
    needed = np.dot(priors.LOCAL_GAIN, [1, groups.max() + 1])
    return best if best.gain > needed else None


def _starts(W: FloatArray, groups: IntArray, broad: Joint) -> list[FloatArray]:
    """Return metrics to try. The likelihood has an optimum near each that the others miss."""
    alone = np.flatnonzero(np.bincount(groups)[groups] == 1)
    fine = [index for index in alone if len(np.unique(W[:2_000, index])) > _MANY_VALUES]
    fine = sorted(fine, key=lambda index: -broad.scales[index])[:_MAX_STRETCHED]
    stretched = [np.where(np.arange(len(groups)) == index, _STRETCH, 1.0) for index in fine]
    return [broad.scales, np.ones(len(groups)), *stretched]


def _screen(
    W: FloatArray, scales: FloatArray, residuals: FloatArray, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """Return the score test's z for a kernel in this metric, at its best of three reaches."""
    rows = _some_neighbourhoods(W * scales, _SCREENING_SIZE, _ROWS, rng)
    U, r = W[rows] * scales, np.clip(residuals[rows], -3, 3).astype(np.float32)
    own = np.float32(1e3) * np.eye(U.shape[1], dtype=np.float32)  # a row is not its own neighbour
    distances = Joint(scales, 1e-3).radii(U, U, np.float32) + own
    third = np.partition(distances, 2, axis=2)[..., 2]
    spacing = float(np.median(third[third > 2e-3])) if (third > 2e-3).any() else 1.0
    scores = {}
    for reach in (0.3 * spacing, spacing, 3 * spacing):
        similarities = np.exp(-np.minimum(distances / np.float32(reach), 30))
        agreement = np.sum((similarities @ r[..., None])[..., 0] * r)
        scores[reach] = float(agreement / np.sqrt(2 * np.vdot(similarities, similarities) + 1e-9))
    best = max(scores, key=lambda reach: scores[reach])
    return scores[best], scales / best


def _some_neighbourhoods(
    U: FloatArray, size: int, most_rows: int, rng: np.random.Generator
) -> IntArray:
    """Return a sample of equal neighbourhoods, one a row."""
    if len(U) > ALL_ROWS:  # those round a few of the rows seldom overlap, and cost far less to find
        search = NearestNeighbors(n_neighbors=size, algorithm="brute").fit(U)
        return search.kneighbors(U[rng.choice(len(U), most_rows // size)], return_distance=False)
    size = len(U) // -(-len(U) // size)
    whole = np.array([rows for rows in neighbourhoods(U, size) if len(rows) == size])
    return whole[rng.permutation(len(whole))[: most_rows // size]]
