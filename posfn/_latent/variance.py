"""The variance of a linear model's fit, at any point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.coordinates import Coordinate, evaluate
from posfn._latent.joint import Joint
from posfn._stored import Part

_NEIGHBOURS = 24


@dataclass(frozen=True, eq=False)
class Neighbours(Part):
    """The rows of a local kernel. The nearest few tell nearly all that it knows of a point."""

    inputs: tuple[Coordinate, ...]
    joint: Joint
    points: FloatArray  #: scaled inputs
    noise: FloatArray  #: each row's variance, as the fit assumed it
    excess: FloatArray  #: what each row's residual suggests, over that

    def __call__(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the share of the kernel's variance that is left at X, and the excess there."""
        joint, scaled = self.joint, self.joint.scaled(evaluate(self.inputs, X))
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(self.points)), algorithm="brute")
        near = search.fit(self.points).kneighbors(scaled, return_distance=False)
        points = self.points[near]
        links = joint.profile(joint.radii(points, scaled[:, None]))
        gram = joint.profile(joint.radii(points, points))
        gram += self.noise[near, None] * np.eye(near.shape[1])
        explained = np.sum(links * np.linalg.solve(gram, links), axis=(1, 2))
        return np.maximum(1 - explained / joint.variance, 0), self.excess[near].mean(axis=1)


@dataclass(frozen=True, eq=False)
class FitVariance(Part):
    """A factor of the covariance of a fit's weights, and what a local kernel adds."""

    factor: NDArray[Any]  #: if large, in single precision, which halves a stored model
    neighbours: Neighbours | None = None
    missed: float = 0.0  #: the variance of terms too faint to have been found
    ahead: Any = 0.0  #: the deviations of weights that no row could show, such as the future's

    def __call__(self, basis: FloatArray, X: FloatArray) -> FloatArray:
        """Return the variance at the rows X, whose features are `basis`."""
        variances = squared_norms(basis @ self.factor) + self.missed
        if self.neighbours is not None:
            # Where the local kernel has rows, it makes up for the errors of the weights.
            left, excess = self.neighbours(X)
            variances = left * (variances + excess * self.neighbours.joint.variance)
        return variances + squared_norms(basis * self.ahead)
