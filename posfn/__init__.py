"""Learn functions that cannot be negative, as sums of squares in a kernel's feature space."""

from posfn._density import SoSDensity
from posfn._estimators.distribution import SoSDistributionRegressor
from posfn._estimators.quantiles import SoSQuantileRegressor
from posfn._estimators.regressor import SoSRegressor
from posfn._estimators.variance import SoSMeanVariance
from posfn._function import SoSFunction
from posfn._intensity import SoSIntensity
from posfn._program import SoSProgram
from posfn._solvers.certificate import Certificate, SolverError

__version__ = "0.2.0"

__all__ = [
    "Certificate",
    "SoSDensity",
    "SoSDistributionRegressor",
    "SoSFunction",
    "SoSIntensity",
    "SoSMeanVariance",
    "SoSProgram",
    "SoSQuantileRegressor",
    "SoSRegressor",
    "SolverError",
]
