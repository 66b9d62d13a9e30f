"""Maximum likelihood for a density, as a sum-of-squares problem."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Product

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError
from posfn._density.warps import WarpedRBF
from posfn._density.weighted import effective_count
from posfn._features.basis import Features
from posfn._features.gaussian_squares import Bumps
from posfn._features.landmarks import Budget, KernelFeatures
from posfn._solvers.losses import LogLoss
from posfn._solvers.problem import SoSProblem
from posfn._tuning.path import first_good_enough
from posfn._tuning.search import Tuned
from posfn._tuning.task import Plan, Sample, Task

RANK_TOLERANCE = 1e-7  # whitening squares the landmarks' condition number in the integrals
_OUT_OF_REACH = 1e-6  # of a point's features, beside the largest
_SHARPEST = 100  # about how far a density rises above that of one squared bump
# Nats a column, beside a typical point. Beyond it, one gross outlier would choose the kernel.
_MOST_SURPRISE = 15.0
_RIVAL_MARGIN = 2.0  # standard errors by which a member of the average may be behind the best


def split_kernel(kernel: Kernel) -> tuple[float, Kernel]:
    """Return the amplitude and the RBF, warped or not, of a kernel with or without a constant."""
    if type(kernel) in (RBF, WarpedRBF):
        return 1.0, kernel
    if type(kernel) is Product:
        for constant, other in ((kernel.k1, kernel.k2), (kernel.k2, kernel.k1)):
            if type(constant) is ConstantKernel and type(other) in (RBF, WarpedRBF):
                return float(constant.constant_value), other
    raise ArgumentError(
        f"kernel must be 'auto' or an RBF, whose integrals have closed forms; got {kernel!r}."
    )


def gaussian_parts(kernel: Kernel) -> tuple[float, FloatArray]:
    """Return the amplitude and the length scales."""
    amplitude, shape = split_kernel(kernel)
    return amplitude, np.atleast_1d(np.asarray(shape.length_scale, dtype=float))


def as_bumps(features: Features) -> tuple[Bumps, FloatArray]:
    """Return bumps g and a matrix W with phi(x) = W'g(x)."""
    assert isinstance(features, KernelFeatures)
    amplitude, scales = gaussian_parts(features.kernel)
    scales = np.broadcast_to(scales, features.landmarks.shape[1]).copy()
    change = block_diag(amplitude * features.whitening, np.eye(int(features.intercept)))
    return Bumps(features.landmarks, scales, features.intercept), change


def within_reach(basis: FloatArray) -> NDArray[np.bool_]:
    """Tell which rows a landmark reaches. The floor covers the other, outlying ones."""
    reach = squared_norms(basis)
    return reach >= _OUT_OF_REACH * reach.max()


def check_varies(X: FloatArray) -> None:
    if len(constant := np.flatnonzero(X.min(axis=0) == X.max(axis=0))):
        raise ValueError(
            f"X is constant in column {constant[0]} over its {len(X)} sample(s), so it has no "
            "density to learn a length scale from. Drop the column, or pass an RBF kernel."
        )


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
