"""Terms whose covariance is in blocks of rows, so that a posterior can integrate them out.

Each is a part of t = s (the other terms + this one) + noise, and has its variance over the noise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray, IntArray
from posfn._latent.design import precision_for
from posfn._latent.joint import Joint, neighbourhoods
from posfn._latent.sizes import neighbourhood_rows

_SWEEPS, _SETTLED = 30, 1e-5  # of backfitting, and the squared change at which it ends
_MESSAGES = 6  # rounds of belief propagation


@dataclass(frozen=True)
class Near:
    """A local term on the rows, taken as independent between neighbourhoods."""

    groups: IntArray  #: a neighbourhood a row, the last one padded with -1
    kernels: NDArray[Any]

    @classmethod
    def of(cls, joint: Joint, points: FloatArray) -> Self:
        size, dtype = neighbourhood_rows(len(points)), precision_for(len(points))
        parts = neighbourhoods(points, size)
        groups = np.array([np.pad(g, (0, size - len(g)), constant_values=-1) for g in parts])
        kernels: NDArray[Any] = np.empty((*groups.shape, size), dtype)
        for some in row_blocks(len(groups), size**2):
            own = points[groups[some]]
            joint.profile(joint.radii(own, own, dtype), out=kernels[some])
        return cls(groups, kernels)


@dataclass(frozen=True)
class NearBlocks:
    """A local term, given the rows' scales."""

    near: Near
    scales: FloatArray
    whiteners: NDArray[Any]

    @classmethod
    def of(cls, near: Near, scales: FloatArray) -> Self:
        own, whiteners = np.append(scales, 0.0)[near.groups], np.empty_like(near.kernels)
        for some in row_blocks(len(own), own.shape[1] ** 2):
            covariances = near.kernels[some] * own[some, :, None] * own[some, None, :]
            factors = np.linalg.cholesky(covariances + np.eye(own.shape[1]))
            inverses = np.array([lapack.dtrtri(each, lower=1)[0] for each in factors])
            whiteners[some] = inverses * (np.abs(inverses) > 1e-12)  # denormal numbers are slow
        return cls(near, scales, whiteners)

    def _times(self, matrices: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
        columns = x.reshape(len(x), -1)
        product = np.empty((len(x) + 1, columns.shape[1]), x.dtype)
        for some in row_blocks(len(matrices), matrices.shape[1] * columns.shape[1]):
            parts = columns[groups := self.near.groups[some]].astype(matrices.dtype, copy=False)
            parts[groups < 0] = 0
            product[groups] = matrices[some] @ parts
        return product[:-1].reshape(x.shape)

    def whiten(self, x: NDArray[Any], back: bool) -> NDArray[Any]:
        return self._times(self.whiteners.swapaxes(1, 2) if back else self.whiteners, x)

    def fitted(self, target: FloatArray) -> FloatArray:
        residuals = self.whiten(self.whiten(target, back=False), back=True)
        return self._times(self.near.kernels, self.scales * residuals)

    @property
    def kept(self) -> FloatArray:
        """The share of each row's target that stays in its residual."""
        shares = np.zeros(len(self.scales) + 1)  # the last is the padding
        shares[self.near.groups] = np.einsum("gij,gij->gj", self.whiteners, self.whiteners)
        return shares[:-1]

    @property
    def order(self) -> IntArray:
        return self.near.groups[self.near.groups >= 0]

    def on(self, rows: IntArray) -> Self:
        """Return the term on a run of whole neighbourhoods, in their order."""
        found = np.flatnonzero(np.isin(self.near.groups[:, 0], rows))
        own = slice(found[0], found[-1] + 1)
        is_row = self.near.groups[own] >= 0
        groups = np.where(is_row, np.cumsum(is_row).reshape(is_row.shape) - 1, -1)
        near = Near(groups, self.near.kernels[own])
        return type(self)(near, self.scales[rows], self.whiteners[own])


@dataclass(frozen=True)
class LabelBlocks:
    """Indicators, given the rows' scales."""

    codes: IntArray
    scales: FloatArray
    priors: FloatArray  #: one a label

    def summed(self, values: FloatArray) -> NDArray[Any]:
        return np.bincount(self.codes, values, len(self.priors))

    @cached_property
    def strengths(self) -> FloatArray:
        """Each label's signal over noise."""
        return self.priors * self.summed(self.scales**2)

    @cached_property
    def _matrix(self) -> Any:
        count, roots = len(self.codes), np.sqrt(1 + self.strengths)
        entries = self.scales * np.sqrt(self.priors / roots / (1 + roots))[self.codes]
        return csr_array((entries, self.codes, np.arange(count + 1)), (count, len(roots)))

    def whiten(self, x: NDArray[Any], back: bool) -> NDArray[Any]:
        matrix = self._matrix.astype(x.dtype)
        return x - matrix @ (matrix.T @ x)

    def fitted(self, target: FloatArray) -> FloatArray:
        pulls = self.summed(self.scales * target)
        return (self.priors * pulls / (1 + self.strengths))[self.codes]

    @cached_property
    def influence(self) -> FloatArray:
        """The hat matrix has the product of these, for each pair of rows that share a label."""
        return self.scales * np.sqrt(self.priors / (1 + self.strengths))[self.codes]

    @property
    def order(self) -> IntArray:
        # By each label's first row, or the order would depend on the labels' names.
        _, firsts, codes = np.unique(self.codes, return_index=True, return_inverse=True)
        return np.argsort(firsts[codes], kind="stable")

    def on(self, rows: IntArray) -> Self:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return type(self)(codes, self.scales[rows], self.priors[kept])


Blocks = NearBlocks | LabelBlocks


def whitened(terms: list[Blocks], x: NDArray[Any], back: bool = False) -> NDArray[Any]:
    """Whiten by each term in turn, which is exact for one term and for terms that cross evenly."""
    for term in terms[:: -1 if back else 1]:
        x = term.whiten(x, back)
    return x


def backfitted(terms: list[Blocks], target: FloatArray) -> tuple[list[FloatArray], FloatArray]:
    """Return each term's values on the rows, and what they leave of the target."""
    values = [0 * target for _ in terms]
    for _ in range(_SWEEPS if len(terms) > 1 else 1):
        before = target
        for index, term in enumerate(terms):
            target = target + term.scales * values[index]
            values[index] = term.fitted(target)
            target = target - term.scales * values[index]
        if np.sum((target - before) ** 2) <= _SETTLED * (target @ target):
            break
    return values, target


def label_doubts(labels: list[LabelBlocks]) -> tuple[Any, list[FloatArray]]:
    """Return the effects' variance on each row given the others, over that row's noise.

    Also return each label's signal over noise. To one term, the others' doubts are more noise, and
    they settle on that by belief propagation. It is exact unless labels cross in loops.
    """
    doubts, strengths = [0 * term.scales for term in labels], [term.strengths for term in labels]
    for _ in range(_MESSAGES if len(labels) > 1 else 1):
        for index, term in enumerate(labels):
            signals = term.priors[term.codes] * term.scales**2
            own = signals / (1 + sum(doubts) - doubts[index])
            strengths[index] = term.summed(own)
            doubts[index] = signals / (1 + strengths[index][term.codes] - own)
    return sum(doubts), strengths
