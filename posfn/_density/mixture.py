"""A fitted density: sums of Gaussian squares on warped axes, mixed with a floor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray, IntArray
from posfn._density.boxes import inside
from posfn._density.floors import Floor
from posfn._density.piles import labels
from posfn._density.warps import WarpedRBF
from posfn._kernels.gaussian_squares import GaussianSquares
from posfn._stored import Part

_BISECTIONS = 54  # the bits of a float


@dataclass(frozen=True, eq=False)
class Member(Part):
    """The density of x whose warp has the density `squares`."""

    warping: WarpedRBF
    squares: GaussianSquares

    def log_density(self, X: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.squares(self.warping.warp(X))) + self.warping.log_jacobian(X)

    def marginal(self, axes: IntArray) -> "Member":
        return Member(self.warping.take(axes), self.squares.marginal(axes))

    def conditional(
        self, fixed: IntArray, values: FloatArray, free: IntArray
    ) -> tuple["Member", float]:
        """Return the density of the `free` axes, and the log density of the `fixed` ones."""
        given = self.warping.take(fixed)
        cut = self.squares.section(fixed, given.warp(values[None])[0], free)
        if (mass := cut.mass(cut.support)) < 1e-250:
            return self, -np.inf
        member = Member(self.warping.take(free), replace(cut, factor=cut.factor / np.sqrt(mass)))
        return member, float(np.log(mass) + given.log_jacobian(values[None])[0])


@dataclass(frozen=True, eq=False)
class Mixture(Part):
    """(1 - floor_share) times the members, in their shares, plus floor_share times the floor."""

    members: tuple[Member, ...]
    shares: FloatArray
    floor: Floor
    floor_share: float

    @property
    def _masses(self) -> FloatArray:
        return np.append((1 - self.floor_share) * self.shares, self.floor_share)

    def log_density(self, X: FloatArray) -> FloatArray:
        logs = np.array([part.log_density(X) for part in (*self.members, self.floor)])
        with np.errstate(divide="ignore"):
            mixed = logsumexp(logs + np.log(self._masses)[:, None], axis=0)
        return np.where(inside(X, self.floor.support), mixed, -np.inf)

    def probability(self, box: FloatArray) -> float:
        low, high = self.floor.support.T
        box = np.column_stack([np.maximum(box[:, 0], low), np.minimum(box[:, 1], high)])
        at_pile = labels(box.T, self.floor.piles)[0] > 0
        if np.any(np.where(at_pile, box[:, 0] > box[:, 1], box[:, 0] >= box[:, 1])):
            return 0.0
        parts = [member.squares.share(member.warping.warp_box(box)) for member in self.members]
        masses = self._masses
        return min(float(np.sum(masses * [*parts, self.floor.mass(box)]) / masses.sum()), 1.0)

    def marginal(self, axes: IntArray) -> Self:
        members = tuple(member.marginal(axes) for member in self.members)
        return replace(self, members=members, floor=self.floor.marginal(axes))

    def conditional(self, fixed: IntArray, values: FloatArray, free: IntArray) -> Self:
        """Condition each part, and weigh it by its density at `values`."""
        parts = [member.conditional(fixed, values, free) for member in self.members]
        logs = [*(log for _, log in parts), self.floor.marginal(fixed).log_density(values[None])[0]]
        masses = self._masses * np.exp(logs - np.max(logs))
        kept = np.flatnonzero(masses[:-1])
        return type(self)(
            tuple(parts[index][0] for index in kept),
            masses[kept] / masses[kept].sum(),
            self.floor.marginal(free),
            float(masses[-1] / masses.sum()),
        )

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Bisect on the floor's own levels, which map any support to the unit interval."""
        cdfs = [(member.warping.warp, member.squares.cdf()) for member in self.members]
        low, high = np.zeros(len(levels)), np.ones(len(levels))
        for _ in range(_BISECTIONS):
            x = self.floor.at_levels((middle := (low + high) / 2)[:, None])
            below = [cdf(warp(x)[:, 0]) for warp, cdf in cdfs]
            is_below = self._masses @ [*below, middle] < levels
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        x = self.floor.at_levels(high[:, None])  # the upper end, which a pile's jump is at
        return np.select([levels == 0, levels == 1], self.floor.support[0], x[:, 0])

    def sample(self, n_samples: int, rng: np.random.RandomState) -> FloatArray:
        support, count = self.floor.support, len(self.members)
        points = self.floor.at_levels(rng.uniform(size=(n_samples, len(support))))
        from_squares = rng.uniform(size=n_samples) >= self.floor_share
        if len(set(self.shares)) > 1:
            sources = rng.choice(count, size=n_samples, p=self.shares)
        else:  # so that a stored model draws the same points from the same seed
            sources = rng.randint(count or 1, size=n_samples)
        for index, member in enumerate(self.members):
            rows = np.flatnonzero(from_squares & (sources == index))
            for block in row_blocks(len(rows), 8):
                draws = member.squares.sample(len(rows[block]), rng)
                points[rows[block]] = member.warping.unwarp(draws)
        return np.clip(points, support[:, 0], support[:, 1])
