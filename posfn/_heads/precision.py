"""The reciprocal of the variance, as a floor plus a sum of squares."""

from dataclasses import dataclass

import numpy as np

from posfn._base.linalg import weighted_gram
from posfn._base.typing import FloatArray, IntArray
from posfn._heads.features import LEADING
from posfn._heads.task import Task
from posfn._solvers.losses import LogLoss
from posfn._solvers.problem import SoSProblem

_ROOM = 10.0  # the variance never passes this multiple of the largest squared residual


def precision_features(linear: FloatArray) -> FloatArray:
    """Turn a latent fit h of the log variance, and other functions g, into exp(-h/2) (1, h, g).

    The first is the root of that fit's precision, which a sum of bumps could not follow over
    several orders of magnitude. The others bend it.
    """
    leading = np.full(len(linear), LEADING)
    return np.exp(-linear[:, :1] / 2) * np.column_stack([leading, linear / 2])


@dataclass(frozen=True)
class PrecisionTask(Task):
    """Minimise sum w (t r² - log t), with t = floor + f: twice the Gaussian loss, and convex."""

    squares: FloatArray  #: r²
    weights: FloatArray

    @property
    def floor(self) -> float:
        return 1 / (_ROOM * float(self.squares.max()))

    def pose(self, basis: FloatArray, rows: IntArray) -> SoSProblem:
        weights, costs = self.weights[rows], self.weights[rows] * self.squares[rows]
        return SoSProblem(
            basis,
            LogLoss(np.full(len(rows), -self.floor), weights, 1.0),
            1.0,
            linear=weighted_gram(basis, costs)[None],
            constant=self.floor * float(costs.sum()),
        )

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        precisions = self.floor + predictions
        return self.weights[rows] * (precisions * self.squares[rows] - np.log(precisions))
