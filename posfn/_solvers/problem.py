"""The sum-of-squares problem that every estimator poses, and its dual."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from posfn._base.linalg import row_blocks, squared_norms, weighted_gram
from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from posfn._solvers.losses import Loss
from posfn._solvers.spectrum import EPS, dual_spectra


def gap_over(scale: float, objective: float, lower_bound: float) -> float:
    """Return the duality gap over its scale. It is never below its own round-off."""
    if not np.isfinite(objective - lower_bound):
        return np.inf
    return max(abs(objective - lower_bound), EPS * abs(objective)) / scale


@dataclass(frozen=True)
class SoSProblem:
    """Minimise loss(M f) + sum_b <C_b, Q_b> + alpha * sum_b |Q_b|^2 over all Q_b >= 0.

    f stacks diag(F Q_b F') over the blocks. With S_b = F' diag((M'u)_b) F - C_b, the dual
    is to minimise conjugate(u) + sum_b |[S_b]_+|^2 / (4 alpha), and Q_b = [S_b]_+ / (2 alpha).
    """

    features: FloatArray  #: F, one row a point
    loss: Loss
    alpha: float
    n_blocks: int = 1
    link: Any = None  #: M, a sparse or dense matrix; None is the identity
    linear: FloatArray | None = None  #: C, of shape (n_blocks, r, r); None is zero
    total: tuple[FloatArray, float] | None = None  #: (T, t) adds sum_b <T_b, Q_b> = t
    constant: float = 0.0  #: added to the objective
    trace: float = 0.0  #: the multiple of I in C that is the main penalty, and keeps the rank low
    is_chain: bool = False  #: M sums the blocks up to each level, and the loss is the pinball loss

    def apply_link(self, values: Any) -> Any:
        return values if self.link is None else self.link @ values

    def point_weights(self, u: FloatArray) -> FloatArray:
        """Return M'u, one row a block."""
        return (u if self.link is None else self.link.T @ u).reshape(self.n_blocks, -1)

    def dual_matrices(self, u: FloatArray) -> FloatArray:
        """Return the S_b."""
        grams = np.stack([weighted_gram(self.features, row) for row in self.point_weights(u)])
        return grams if self.linear is None else grams - self.linear

    def zero_factors(self) -> list[FloatArray]:
        """Return the factors of Q = 0."""
        return [np.zeros((self.features.shape[1], 0))] * self.n_blocks

    def values(self, factors: list[FloatArray]) -> FloatArray:
        """Return M f for Q_b = V_b V_b'."""
        chunks = [self.features[rows] for rows in row_blocks(*self.features.shape)]
        parts = [squared_norms(chunk @ V) for V in factors for chunk in chunks]
        return self.apply_link(np.concatenate(parts))

    def objective(self, factors: list[FloatArray], values: FloatArray | None = None) -> float:
        loss = self.loss.value(self.values(factors) if values is None else values)
        return self.constant + loss + sum(self.penalties(factors))

    def penalties(self, factors: list[FloatArray]) -> tuple[float, float]:
        """Return the terms that are linear and quadratic in Q."""
        square = self.alpha * float(sum(np.sum((V.T @ V) ** 2) for V in factors))
        if self.linear is None:
            return 0.0, square
        pairs = zip(self.linear, factors, strict=True)
        return float(sum(np.sum((C @ V) * V) for C, V in pairs)), square

    def lower_bound(self, u: FloatArray, eigenvalues: FloatArray | None = None) -> float:
        """Return the bound on the optimum that u proves, given the spectra of its S_b."""
        spectra = dual_spectra(self.dual_matrices(u))[0] if eigenvalues is None else eigenvalues
        penalty = np.sum(np.maximum(spectra, 0) ** 2) / (4 * self.alpha)
        return self.constant - self.loss.conjugate(u) - float(penalty)

    def natural_alpha(self) -> float:
        """Return an alpha so large that the fit is heavily shrunk, and easy to find."""
        softness = 1 / self.loss.typical_curvature()
        if self.link is not None:
            softness = (self.link * self.link).T @ softness
        sizes = squared_norms(self.features) ** 2
        return float(0.015 * np.max(softness.reshape(self.n_blocks, -1) @ sizes)) or 1.0

    def relaxed(self, multiplier: float) -> "SoSProblem":
        """Return the problem with the term multiplier * <T, Q> in place of its constraint."""
        assert self.total is not None
        linear = multiplier * self.total[0] + (0.0 if self.linear is None else self.linear)
        return replace(self, linear=linear, total=None)

    def total_of(self, factors: list[FloatArray]) -> float:
        assert self.total is not None
        return float(sum(np.sum((T @ V) * V) for T, V in zip(self.total[0], factors, strict=True)))

    def total_correction(self, factors: list[FloatArray]) -> float:
        """Return the multiple of Q that meets the constraint on the total exactly."""
        if self.total is None or (reached := self.total_of(factors)) <= 0:
            return 1.0
        return self.total[1] / reached

    def pin_correction(self, factors: list[FloatArray], values: FloatArray) -> float:
        """Return the multiple of Q that meets the target of a very heavy row, if that is better.

        That row's weight multiplies any error in Q, while the rest barely feel the change.
        """
        if self.total is not None or self.loss.pinned_row is None:
            return 1.0
        linear, square = self.penalties(factors)
        multiple = self.loss.pinning_multiple(values, linear + 2 * square)
        if not 0.5 < multiple < 2:
            return 1.0
        rise = (multiple - 1) * (linear + (multiple + 1) * square)
        return (
            multiple if self.loss.value(multiple * values) + rise < self.loss.value(values) else 1.0
        )

    def pinned(
        self, factors: list[FloatArray], values: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return the factors and their values after `pin_correction`."""
        if (multiple := self.pin_correction(factors, values)) == 1:
            return factors, values
        factors = [V * np.sqrt(multiple) for V in factors]
        return factors, self.values(factors)

    @cached_property
    def _net_loss(self) -> tuple[Loss, float]:
        can_be_negative = self.link is not None and self.link.min() < 0
        loss, constant = (self.loss, 0.0) if can_be_negative else self.loss.without_constant()
        return loss, constant + self.constant

    def without_constant(self) -> tuple["SoSProblem", float]:
        """Return the problem less the part of its objective that no Q changes, and that part.

        Solve this one: the constant's round-off can be larger than all that a fit gains.
        """
        loss, constant = self._net_loss
        return replace(self, loss=loss, constant=0.0), constant

    def gap_scale(self, objective: float, values: FloatArray | None = None) -> float:
        """Return what a gap is relative to: the part of the objective that a fit can change.

        The answer's `values` show which outliers are out of its reach.
        """
        loss, constant = self._net_loss
        return loss.gap_scale(objective - constant, values)

    def relative_gap(
        self, objective: float, lower_bound: float, values: FloatArray | None = None
    ) -> float:
        return gap_over(self.gap_scale(objective, values), objective, lower_bound)


@dataclass(frozen=True)
class SoSSolution:
    """An answer that lies in the cone exactly, whether or not the solve converged."""

    factors: list[FloatArray]  #: the V_b, with Q_b = V_b V_b'
    certificate: Certificate
    alpha: float
    dual: FloatArray | None = None  #: u, on the full cone
    coefficients: FloatArray | None = None  #: a for each block, on the paper's cones

    def plus(self, constant: float) -> "SoSSolution":
        """Return the solution of the problem that has `constant` added to its objective."""
        objective = self.certificate.objective + constant
        return replace(self, certificate=replace(self.certificate, objective=objective))
