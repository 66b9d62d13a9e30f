"""Maximum likelihood with an RBF on the plain axes, as a task for the shared tuning."""

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._density.kernels import RANK_TOLERANCE, as_bumps, gaussian_parts, within_reach
from posfn._density.weighted import effective_count
from posfn._heads.path import first_good_enough
from posfn._heads.search import Tuned
from posfn._heads.task import Plan, Sample, Task
from posfn._kernels.basis import Features
from posfn._kernels.landmarks import Budget
from posfn._solvers.losses import LogLoss
from posfn._solvers.problem import SoSProblem

_SHARPEST = 100  # about how far a density rises above that of one squared bump
# Nats a column, beside a typical point. Beyond it, one gross outlier would choose the kernel.
_MOST_SURPRISE = 15.0
_RIVAL_MARGIN = 2.0  # standard errors by which a member of the average may be behind the best


class DensityTask(Task):
    """Minimise -sum w log f + (sum w) * integral of f, whose minimiser has a mass near 1."""

    def __init__(
        self,
        sample: Sample,
        support: FloatArray,
        spreads: FloatArray,
        floor_logs: FloatArray,
        floor_share: float,
    ) -> None:
        self.weights, self.support, self.spreads = sample.weights, support, spreads
        self.floor_logs, self.floor_share = floor_logs, floor_share
        widths = np.minimum(4 * np.where(spreads > 0, spreads, 1.0), np.diff(support).ravel())
        self.typical = float(np.exp(-np.log(widths).sum()))
        if not 1e-140 < self.typical < 1e140:
            raise ValueError("X spreads over a volume that floating point cannot hold. Rescale it.")

    def _integrals(self, features: Features) -> FloatArray:
        bumps, change = as_bumps(features)
        integrals = change.T @ bumps.integrals(self.support) @ change
        return (integrals + integrals.T) / 2

    def _reachable(self, features: Features) -> float:
        """Return a typical density. In many dimensions, wide bumps fall far short of the data's."""
        widths = np.minimum(
            np.pi**0.5 * gaussian_parts(features.kernel)[1], np.ptp(self.support, 1)
        )
        return float(np.clip(_SHARPEST * np.exp(-np.log(widths).sum()), 1e-140, self.typical))

    def pose(self, features: Features, basis: FloatArray, rows: IntArray) -> SoSProblem:
        kept = within_reach(basis)
        weights = self.weights[rows][kept]
        loss = LogLoss(np.zeros(len(weights)), weights, self._reachable(features))
        linear = weights.sum() * self._integrals(features)[None]
        return SoSProblem(basis if kept.all() else basis[kept], loss, 1.0, linear=linear)

    def predict(
        self, features: Features, basis: FloatArray, factors: list[FloatArray]
    ) -> FloatArray:
        mass = np.sum((self._integrals(features) @ factors[0]) * factors[0])
        return squared_norms(basis @ factors[0]) / (mass if mass > 0 else 1.0)

    def losses(self, rows: IntArray, predictions: FloatArray) -> FloatArray:
        share = self.floor_share
        with np.errstate(divide="ignore"):  # the sum stays finite where the squares underflow
            squares = np.log((1 - share) * predictions)
        logs = np.logaddexp(squares, np.log(share) + self.floor_logs[rows])
        surprise = np.log(self.typical) - logs
        return self.weights[rows] * np.minimum(surprise, _MOST_SURPRISE * len(self.spreads))

    def plan(self) -> Plan:
        return Plan(
            self._length_scales,
            intercept=bool(np.all(np.isfinite(self.support))),  # else a constant has no integral
            families=("rbf",),
            multipliers=(1.0, 2.0, 0.5, 0.25, 0.125),  # a rule of thumb sets the first
            budget=Budget(least=100, most=250, rank_tolerance=RANK_TOLERANCE),
        )

    def _length_scales(self, seed: int) -> FloatArray:
        n_rows = effective_count(self.weights)
        # Silverman's rule, widened: a square can be far sharper than its bumps.
        return 7 * self.spreads * n_rows ** (-1 / (len(self.spreads) + 4))


def close_rivals(tuned: Tuned) -> list[Tuned]:
    """Return the kernels that tie: held-out likelihoods are too noisy to name one length scale."""
    if tuned.trial is None:
        return []
    best = min([tuned.trial, *(trial for _, trial in tuned.rivals)], key=lambda trial: trial.score)
    return [
        Tuned(kernel, trial.alpha)
        for kernel, trial in tuned.rivals
        if first_good_enough([trial, best], _RIVAL_MARGIN) == 0
    ]
