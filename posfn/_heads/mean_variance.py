"""The fitted mean and variance, as an estimator stores them."""

from collections.abc import Callable
from dataclasses import dataclass

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._heads.precision import precision_features
from posfn._stored import Part


@dataclass(frozen=True)
class MeanVariance(Part):
    """mean = centre + scale * m(x), and variance = unit / (floor + |factor' phi(x)|²)."""

    mean_features: Callable[[FloatArray], FloatArray]
    centre: float
    scale: float  #: of either sign
    variance_features: Callable[[FloatArray], FloatArray]
    factor: FloatArray
    floor: float
    unit: float

    def mean(self, X: FloatArray) -> FloatArray:
        return self.centre + self.scale * self.mean_features(X)[:, 0]

    def variance(self, X: FloatArray) -> FloatArray:
        basis = precision_features(self.variance_features(X))
        return self.unit / (self.floor + squared_norms(basis @ self.factor))
