"""The variance of a linear model's fit, at any point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.coordinates import Levels, evaluate
from posfn._latent.joint import Joint
from posfn._latent.neighbours import Local
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class LocalVariance(Part):
    local: Local
    excess: NDArray[Any]  #: the noise that each row's residual suggests, over the assumed one

    @property
    def joint(self) -> Joint:
        return self.local.joint

    @cached_property
    def _marks(self) -> tuple[FloatArray, float]:
        counts = self.local.summed(np.ones(len(self.excess)))
        return self.local.summed(self.excess) / counts, float(self.excess.mean())

    def __call__(self, X: FloatArray) -> FloatArray:
        """Return the share of the kernel's variance that is left at X, and the excess there."""
        return self.local.doubts(X, *self._marks).T


@dataclass(frozen=True, eq=False)
class FitVariance(Part):
    """A factor of the covariance of a fit's weights, and what a local kernel adds."""

    factor: NDArray[Any]  #: if large, in single precision, which halves a stored model
    neighbours: LocalVariance | None = None
    missed: float = 0.0  #: the variance of terms too faint to have been found
    ahead: Any = 0.0  #: the deviations of weights that no row could show, such as the future's
    lookups: tuple[Levels, ...] = ()  #: the deviation of each sparse label's or day's effect

    def __call__(self, basis: FloatArray, X: FloatArray) -> FloatArray:
        """Return the variance at the rows X, whose features are `basis`."""
        variances = squared_norms(basis @ self.factor) + self.missed
        if self.neighbours is not None:
            # Where the local kernel has rows, it makes up for the errors of the weights.
            left, excess = self.neighbours(X)
            variances = left * (variances + excess * self.neighbours.joint.variance)
        return (
            variances + squared_norms(basis * self.ahead) + squared_norms(evaluate(self.lookups, X))
        )

    def loadings(self, basis: FloatArray, X: FloatArray) -> FloatArray:
        """Return slopes in independent errors, which are right for contrasts with the first row."""
        parts = [basis @ self.factor]
        for each in self.lookups:
            codes = each.positions(X[:, [each.column]])
            parts.append(each(X) * ((codes == codes[0]) == [True, False]))
        return np.hstack(parts)
