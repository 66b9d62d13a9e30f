"""The problem that a shape poses: control points of splines, under linear inequalities."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from posfn._base.typing import FloatArray
from posfn._solvers.losses import Loss
from posfn._solvers.problem import gap_over


@dataclass(frozen=True)
class Misfit:
    """loss(z) + linear . c + constant, where z stacks `design` times each block of c."""

    design: FloatArray
    loss: Loss
    linear: FloatArray | float = 0.0
    constant: float = 0.0

    def values(self, points: FloatArray) -> FloatArray:
        return (points.reshape(-1, self.design.shape[1]) @ self.design.T).ravel()

    def pull(self, u: FloatArray) -> FloatArray:
        """Apply the transpose of `values`."""
        return (u.reshape(-1, len(self.design)) @ self.design).ravel()


@dataclass(frozen=True, eq=False)
class Region:
    """The control points c = centre + root w that have rows c <= limits. Their penalty is |w|²."""

    centre: float | FloatArray  #: a constant in the region, perhaps on its edge, until a `section`
    root: FloatArray
    rows: sparse.csr_array
    limits: FloatArray
    inside: FloatArray  #: a w that meets every inequality strictly

    @cached_property
    def faces(self) -> FloatArray:
        """The rows, as they act on w."""
        return self.rows @ self.root

    def points(self, w: FloatArray) -> FloatArray:
        return self.centre + self.root @ w

    def slacks(self, w: FloatArray) -> FloatArray:
        return self.limits - self.rows @ self.points(w)

    def repaired(self, w: FloatArray) -> FloatArray:
        """Return w, moved towards `inside` until it meets every inequality."""
        if not (is_broken := (slacks := self.slacks(w)) < 0).any():
            return w
        room = self.slacks(self.inside)[is_broken]
        share = np.max(slacks[is_broken] / (slacks[is_broken] - room))
        return w + min(share * (1 + 1e-9), 1.0) * (self.inside - w)  # past the edge's round-off

    def section(self, shares: FloatArray, mean: float) -> tuple["Region", float]:
        """Return the part where shares . c = mean, and the penalty that all its points share.

        The constant `mean` must lie strictly between the bounds, and the shares add up to 1.
        """
        # A constant changes no shape, so a small enough copy of `inside` fits about the mean.
        shape = self.points(self.inside) - shares @ self.points(self.inside)
        room, used = self.limits - mean * self.rows.sum(axis=1), self.rows @ shape
        is_bound = (used > 0) & (room > 0)
        points = mean + np.min(room[is_bound] / used[is_bound] / 2, initial=1.0) * shape
        normal = shares @ self.root
        nearest = normal * (mean - np.sum(shares * self.centre)) / (normal @ normal)
        along = null_space(normal[None])
        inside = np.linalg.solve(self.root, points - self.centre) @ along
        section = replace(self, centre=self.points(nearest), root=self.root @ along, inside=inside)
        return section, float(nearest @ nearest)


@dataclass(frozen=True)
class SplineProblem:
    """Minimise misfit(c) + alpha |w|² over the region.

    For u in the domain of the loss's conjugate and multipliers m >= 0, let q be the slope in c of
    the Lagrangian. Its least value over w is a bound on the optimum, with -|root' q|² / (4 alpha).
    """

    misfit: Misfit
    region: Region
    alpha: float
    #: (a, t) adds a . c = t. With a = weights @ design, that is the fitted values' weighted total.
    total: tuple[FloatArray, float] | None = None

    def objective(self, w: FloatArray) -> float:
        """Return the objective, less the misfit's constant."""
        misfit, points = self.misfit, np.maximum(self.region.points(w), 0)
        value = misfit.loss.value(misfit.values(points)) + np.sum(misfit.linear * points)
        return float(value + self.alpha * (w @ w))

    def slope(self, u: FloatArray, multipliers: FloatArray) -> FloatArray:
        return self.misfit.linear - self.misfit.pull(u) + self.region.rows.T @ multipliers

    def lower_bound(self, u: FloatArray, multipliers: FloatArray) -> float:
        region, slope = self.region, self.slope(u, multipliers)
        pulled = slope @ region.root
        value = np.sum(region.centre * slope) - multipliers @ region.limits
        return float(value - self.misfit.loss.conjugate(u) - pulled @ (pulled / (4 * self.alpha)))

    def relative_gap(self, objective: float, lower_bound: float) -> float:
        return gap_over(self.misfit.loss.gap_scale(objective), objective, lower_bound)
