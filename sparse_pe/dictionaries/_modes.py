"""The eigenvectors of a diffusion that outlive a high power of it.

These *slow modes* have 1 - |eigenvalue| below a *cut*. On a graph too large for the whole wavelet
tree, they stand in for the fine levels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from posfn._base.typing import FloatArray
from sparse_pe.dictionaries._counting import Inertia, Quadrature, spectral_density
from sparse_pe.dictionaries._graphs import components
from sparse_pe.dictionaries._spectrum import lanczos_budget, plain_lanczos, solves_densely
from sparse_pe.dictionaries._subspace import eigenvectors_below, rayleigh_ritz

ROUNDING = 1e-13  # what an eigenvalue or a residual of a matrix of norm 1 can be trusted to
SPARE = 8  # eigenvectors past an estimated count


@dataclass(frozen=True)
class Power:
    """A power of the diffusion, the highest that will follow, and the precision of both."""

    exponent: int
    highest: int
    precision: float

    @property
    def cut(self) -> float:
        """The 1 - |eigenvalue| whose power is the precision."""
        return max(-np.expm1(np.log(self.precision) / self.exponent), 10 * ROUNDING)

    def tolerance(self, gaps: FloatArray) -> FloatArray:
        """Return the residual that each eigenvector may have, given 1 - |eigenvalue|.

        A residual r turns the vector by r / cut, which the power's weight on it scales. It also
        moves the eigenvalue by r**2 / cut, which each power multiplies while the vector lasts.
        """
        weights = np.maximum(np.clip(1 - gaps, 0, 1) ** self.exponent, self.precision)
        turning = self.precision * self.cut / weights
        moving = np.sqrt(self.precision * self.cut * np.maximum(gaps, 1 / self.highest) / weights)
        return np.maximum(np.minimum(turning, moving), ROUNDING)


class SlowModes:
    """The eigenpairs of T near 1 and near -1, one connected component at a time."""

    def __init__(self, T: sparse.csr_array) -> None:
        self._T, self._members = T, components(T)
        self.n_pieces = len(self._members)  # each has the eigenvalue 1

    @cached_property
    def _components(self) -> list["_Component"]:
        return [_Component(self._T[members][:, members]) for members in self._members]

    @cached_property
    def _quadrature(self) -> Quadrature:
        return Quadrature(self._T)

    def bracket(self, power: Power) -> tuple[float, float]:
        """Return quick bounds on their number."""
        return self._quadrature.bracket(power.cut)

    def count(self, power: Power) -> int:
        """Return their number, which is an estimate where a component is hard to factorise."""
        return sum(component.count(power.cut) for component in self._components)

    def find(self, power: Power) -> tuple[FloatArray, FloatArray]:
        """Return their eigenvalues and orthonormal eigenvectors."""
        found = [component.find(power) for component in self._components]
        values = np.concatenate([each for each, _ in found])
        vectors, start = np.zeros((self._T.shape[0], len(values)), order="F"), 0
        for members, (each, part) in zip(self._members, found, strict=True):
            vectors[members, start : start + len(each)] = part
            start += len(each)
        return values, vectors


class _Component:
    """One connected component: solved densely if it is small, and else from both ends."""

    def __init__(self, T: sparse.csr_array) -> None:
        self.T = T
        self.is_small = solves_densely(T.shape[0], 0)

    @cached_property
    def _moduli(self) -> FloatArray:
        return np.abs(linalg.eigvalsh(self.T.toarray()))

    @cached_property
    def _ends(self) -> list["_End"]:
        identity = sparse.eye_array(self.T.shape[0], format="csr")
        # Gershgorin's discs of the walk, to which T is similar, show that self-edges keep -1 off.
        return [_End(identity - self.T, 0.0), _End(identity + self.T, 2 * self.T.diagonal().min())]

    def count(self, cut: float) -> int:
        if self.is_small:
            return int(np.count_nonzero(self._moduli > 1 - cut))
        return max(sum(end.count(cut) for end in self._ends), 1)

    def find(self, power: Power) -> tuple[FloatArray, FloatArray]:
        if solves_densely(self.T.shape[0], self.count(power.cut)):
            values, vectors = linalg.eigh(self.T.toarray(), driver="evd", overwrite_a=True)
        else:
            vectors, oscillating = (end.find(power) for end in self._ends)
            if oscillating.size:  # the two ends are orthogonal only to their tolerance
                values, vectors = rayleigh_ritz(self.T, np.hstack([vectors, oscillating]))
            else:
                values = np.einsum("ij,ij->j", vectors, self.T @ vectors)
        kept = np.abs(values) > 1 - power.cut
        return values[kept], vectors[:, kept]


class _End:
    """One end of T's spectrum, as the low eigenvalues of L = I - T or I + T."""

    def __init__(self, L: sparse.csr_array, floor: float) -> None:
        self.L, self.floor = L, floor  # no eigenvalue lies below the floor
        self._inertia = Inertia(L)

    @cached_property
    def _density(self) -> tuple[FloatArray, FloatArray] | None:
        return spectral_density(self.L) if lanczos_budget(self.L, SPARE) else None

    def count(self, cut: float) -> int:
        if cut <= self.floor:
            return 0
        if self._density is None:
            return self._inertia.count_below(cut)
        nodes, counts = self._density
        return round(counts[nodes < cut].sum())

    def find(self, power: Power) -> FloatArray:
        """Return this end's eigenvectors."""
        cut, nothing = power.cut, np.empty((self.L.shape[0], 0))
        if cut <= self.floor:
            return nothing
        if self._density is not None:
            if self._density[0].min() > cut + 0.01:  # the quadrature's extreme nodes settle first
                return nothing
            count = self.count(cut) * 9 // 8 + SPARE
            while (vectors := plain_lanczos(self.L, nothing, count)) is not None:
                is_below = np.einsum("ij,ij->j", vectors, self.L @ vectors) < cut
                if not is_below.all():
                    return vectors[:, is_below]
                count += count // 2
        count = self._inertia.count_below(cut)
        return eigenvectors_below(self.L, cut, count, power.tolerance) if count else nothing
