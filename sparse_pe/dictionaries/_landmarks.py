"""The default atoms on coordinates: a Matérn kernel at states spread over the log."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from posfn._base.linalg import row_blocks, squared_norms
from posfn._base.typing import FloatArray
from sparse_pe.dictionaries._box import FAR
from sparse_pe.dictionaries._transformer import Dictionary
from sparse_pe.mdp._states import check_states

_ALL_ACTIONS = 1_800  # the most landmarks, if each action has a copy of them
_POOL = 20_000  # evenly spaced states, from which the landmarks come
_LEAST_VARIANCE = 0.02  # added in each direction, so that one that only noise fills stays short
_FLAT = 1e-12  # a coordinate whose deviation is this share of its size varies by round-off
_RANK = 1e-10  # of the largest eigenvalue
LEVEL = 100.0  # the constant atom is this large, so that a ridge hardly moves the values' level


class LandmarkAtoms(Dictionary):
    """An atom at each landmark, then a constant. The squared weights sum to the kernel's norm.

    The states are decorrelated, and scaled to a total variance of 1. So neither their units nor
    their number matter, and `length_scale` is in the spread of the whole log.
    """

    def __init__(
        self, n_landmarks: int = 200, length_scale: float = 1.0, n_actions: int = 1
    ) -> None:
        self.n_landmarks = n_landmarks
        self.length_scale = length_scale
        self.n_actions = n_actions

    def fit(self, states: Any, y: Any = None) -> Self:
        points = check_states("states", states, discrete=False)
        sizes = np.abs(points).max(axis=0)
        self._sizes = np.where(sizes > 0, sizes, 1.0)
        points = points[:: -(-len(points) // _POOL)] / self._sizes
        self._mean = points.mean(axis=0)
        self._whitening = _whitening(points - self._mean)
        count = min(self.n_landmarks, _ALL_ACTIONS // self.n_actions)
        self._landmarks = _spread_over((points - self._mean) @ self._whitening, count)
        eigenvalues, vectors = np.linalg.eigh(self._kernel(self._landmarks))
        kept = eigenvalues > _RANK * eigenvalues[-1]
        self.mixing_ = vectors[:, kept] / np.sqrt(eigenvalues[kept]) @ vectors[:, kept].T
        return self

    @property
    def n_coordinates(self) -> int:
        return self._landmarks.shape[1]

    def coordinates(self, states: Any) -> FloatArray:
        """Return the decorrelated states."""
        points = check_states("states", states, discrete=False)
        with np.errstate(over="ignore"):
            return np.clip(points / self._sizes - self._mean, -FAR, FAR) @ self._whitening

    def transform(self, states: Any) -> FloatArray:
        return self._at(self.coordinates(states))

    def at_landmarks(self) -> FloatArray:
        return self._at(self._landmarks)

    def _at(self, points: FloatArray) -> FloatArray:
        features = np.full((len(points), self._count_atoms()), LEVEL)
        for rows in row_blocks(*features.shape):
            features[rows, :-1] = self._kernel(points[rows]) @ self.mixing_
        return features

    def _kernel(self, points: FloatArray) -> FloatArray:
        distances = np.sqrt(3) / self.length_scale * cdist(points, self._landmarks)
        return (1 + distances) * np.exp(-distances)

    def _count_atoms(self) -> int:
        return len(self._landmarks) + 1


def _whitening(centred: FloatArray) -> FloatArray:
    spreads = centred.std(axis=0)
    scales = np.divide(1.0, spreads, out=np.zeros(len(spreads)), where=spreads > _FLAT)
    _, singular, directions = np.linalg.svd(centred * scales, full_matrices=False)
    variances = singular**2 / len(centred)
    total = np.sum(variances / (variances + _LEAST_VARIANCE)) or 1.0
    return scales[:, None] * directions.T / np.sqrt(total * (variances + _LEAST_VARIANCE))


def _spread_over(points: FloatArray, count: int) -> FloatArray:
    """Draw each landmark far from those before. The very farthest are mostly outliers."""
    chosen = [int(squared_norms(points).argmin())]
    gaps = squared_norms(points - points[chosen[0]])
    for draw in np.random.default_rng(0).random(max(count - 1, 0)):
        if not (odds := np.cumsum(gaps**2))[-1]:
            break
        chosen.append(int(np.searchsorted(odds, draw * odds[-1])))
        gaps = np.minimum(gaps, squared_norms(points - points[chosen[-1]]))
    return points[chosen]
