"""The terms that `kernel="auto"` learns for a table, and the functions that they span."""

from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import row_blocks, times_upper
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Coordinate, Jump, Levels, Line, Missing, evaluate, slopes
from posfn._latent.joint import Joint
from posfn._latent.likelihood import Likelihood
from posfn._latent.neighbours import Local
from posfn._stored import Part

LINES = 1  #: the owner of every column's lines
PLAIN = Line, Jump, Levels, Missing  #: the blocks that a linear model would have


@dataclass(frozen=True, eq=False)
class Terms(Part):
    """k(x, z) = a(x)'a(z) + joint kernels of the inputs w(x) and w(z), with their settings."""

    additive: tuple[Coordinate, ...]  #: a
    inputs: tuple[Coordinate, ...]  #: w
    joints: tuple[Joint, ...]  #: those that a few landmarks can hold
    local: Joint | None
    noise: float
    likelihoods: tuple[Likelihood, ...] = ()  #: that suited the targets, the best first
    sparse: tuple[Levels, ...] = ()  #: labels and days with an effect each, and its deviation

    @property
    def every_joint(self) -> tuple[Joint, ...]:
        return self.joints if self.local is None else (*self.joints, self.local)


def owners_of(blocks: tuple[Coordinate, ...]) -> IntArray:
    """Return an owner for each feature: one for all the lines, and one for each other block."""
    owners = [LINES + (type(block) is not Line) * (1 + k) for k, block in enumerate(blocks)]
    return np.repeat(owners, [block.table.shape[1] for block in blocks]).astype(np.intp)


def is_of(blocks: tuple[Coordinate, ...], *classes: type) -> Any:
    """Tell for each feature whether its block is of exactly one of these classes."""
    kinds = np.array([type(block) in classes for block in blocks], bool)
    return np.repeat(kinds, [block.table.shape[1] for block in blocks])


def by_block(blocks: tuple[Coordinate, ...], values: Any) -> list[Any]:
    """Split values, which begin with one for each of the blocks' features."""
    return np.split(values, np.cumsum([block.table.shape[1] for block in blocks], dtype=int))[:-1]


def combined(blocks: tuple[Coordinate, ...], weights: FloatArray) -> tuple[Coordinate, ...]:
    """Return each block's share of the functions that have these weights, one column each."""
    pairs = zip(blocks, by_block(blocks, weights), strict=True)
    return tuple(block.times(own) for block, own in pairs)


class TableKernel(Part, Kernel):
    """A sum of kernels on the columns of a table, and a few on all of them together.

    It holds what was learned of the columns, and no targets. It takes the tables that the
    estimator takes. With no `columns` it takes their encoding.
    """

    def __init__(
        self, terms: Terms, columns: Columns | None = None, others: tuple[Terms, ...] = ()
    ) -> None:
        self.terms = terms
        self.columns = columns
        self.others = others

    @property
    def draws(self) -> tuple[Terms, ...]:
        """The terms of each draw of the latent model. The kernel is their average."""
        return self.terms, *self.others

    def _encoded(self, X: Any) -> FloatArray:
        return np.asarray(X, dtype=float) if self.columns is None else self.columns.encode(X)

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        left = self._encoded(X)
        right = left if Y is None else self._encoded(Y)
        gram = np.zeros((len(left), len(right)))
        for terms in self.draws:
            gram += evaluate(terms.additive, left) @ evaluate(terms.additive, right).T
            inputs = evaluate(terms.inputs, left), evaluate(terms.inputs, right)
            for joint in terms.every_joint:
                gram += joint(*map(joint.scaled, inputs))
            for each in terms.sparse:
                codes = [each.positions(own[:, each.column]) for own in (left, right)]
                gram += np.equal.outer(*codes) * (each(left) @ each(right).T)
        gram /= len(self.draws)
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: Any) -> FloatArray:
        additive = evaluate(
            sum(((*t.additive, *t.sparse) for t in self.draws), ()), self._encoded(X)
        )
        joint = sum(each.variance for terms in self.draws for each in terms.every_joint)
        return (np.sum(additive**2, axis=1) + joint) / len(self.draws)

    def gradient(self, X: Any, Z: Any) -> FloatArray:
        """Return the gradient of k(x, z) in x, of shape (len(X), len(Z), n_features)."""
        X, Z = self._encoded(X), self._encoded(Z)
        total, eye = np.zeros((*X.shape, len(Z))), np.eye(len(Z))
        for terms in self.draws:
            inputs, additive = evaluate(terms.inputs, Z), evaluate(terms.additive, Z)
            parts = tuple(Expansion(each, each.scaled(inputs), eye) for each in terms.every_joint)
            total += Functions(terms, Z, additive.T, parts, np.zeros(len(Z))).derivatives(X)
            for each in terms.sparse:
                codes = [each.positions(own[:, each.column]) for own in (X, Z)]
                total[:, each.column] += np.equal.outer(*codes) * (each(X, True) @ each(Z).T)
        return total.transpose(0, 2, 1) / len(self.draws)

    def is_stationary(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TableKernel):
            return False
        return self.columns == other.columns and _as_lists(self.draws) == _as_lists(other.draws)

    def __repr__(self) -> str:
        used = {
            coordinate.column
            for coordinate in (*self.terms.additive, *self.terms.inputs, *self.terms.sparse)
        }
        return f"TableKernel({len(used)} columns, local={self.terms.local is not None})"


def on_codes(kernel: Kernel) -> Kernel:
    """Return the same kernel, for rows that are encoded already."""
    return (
        TableKernel(kernel.terms, None, kernel.others)
        if isinstance(kernel, TableKernel)
        else kernel
    )


def _as_lists(part: Any) -> Any:
    """Return nested lists, which compare as arrays do not."""
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    if isinstance(part, tuple):
        return [_as_lists(each) for each in part]
    return np.asarray(part).tolist()


@dataclass(frozen=True, eq=False)
class Expansion(Part):
    """Functions sum_j k(., centre j) * coefficient j. They add to the first of the features."""

    joint: Joint
    centres: FloatArray  #: scaled inputs
    coefficients: FloatArray  #: one column a function


@dataclass(frozen=True, eq=False)
class Orthonormal(Part):
    """The expansion of a joint kernel's orthonormal functions, which need not be stored."""

    joint: Joint
    centres: FloatArray

    @cached_property
    def coefficients(self) -> FloatArray:
        return self.joint.whitening(self.centres)


@dataclass(frozen=True, eq=False)
class Functions(Part):
    """Functions that the terms span."""

    terms: Terms
    landmarks: FloatArray  #: the encoded rows that centre the joint kernels
    additive: FloatArray  #: coefficients of the additive features, one column a function
    expansions: tuple[Expansion, ...]
    offsets: FloatArray
    lookups: tuple[Levels, ...] = ()  #: these and the next add to the first few functions
    local: Local | None = None

    @cached_property
    def _blocks(self) -> tuple[Coordinate, ...]:
        """Each additive block, with an output for each function."""
        return combined(self.terms.additive, self.additive)

    def __call__(self, X: FloatArray) -> FloatArray:
        terms, values = self.terms, np.empty((len(X), len(self.offsets)))
        for rows in row_blocks(len(X), max(len(self.offsets), 32)):
            values[rows] = sum((block(X[rows]) for block in self._blocks), self.offsets)
            inputs = evaluate(terms.inputs, X[rows])
            for part in self.expansions:
                joint, count = part.joint, part.coefficients.shape[1]
                scaled = joint.scaled(inputs)
                values[rows, :count] += joint(scaled, part.centres, times=part.coefficients)
        for each in self.lookups:
            values[:, : each.table.shape[1]] += each(X)
        if self.local is not None:
            values[:, : self.local.size] += self.local(X)
        return values

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives, of shape (rows, columns, functions)."""
        terms, derivatives = self.terms, np.zeros((*X.shape, len(self.offsets)))
        for block in self._blocks:
            derivatives[:, block.column] += block(X, derivative=True)
        inputs, (rates, readers) = evaluate(terms.inputs, X), slopes(terms.inputs, X)
        for part in self.expansions:
            joint, count = part.joint, part.coefficients.shape[1]
            owners = readers[joint.first :][: len(joint.scales)]
            for rows in row_blocks(len(X), len(part.centres)):
                scaled, moves = joint.scaled(inputs[rows]), joint.scaled(rates[rows])
                radii = joint.radii(scaled, part.centres)
                decay = joint.profile(radii) / radii
                for column in np.unique(owners[moves.any(axis=0)]):
                    own = owners == column
                    toward = moves[:, own] @ part.centres[:, own].T
                    toward -= np.sum(moves[:, own] * scaled[:, own], axis=1, keepdims=True)
                    derivatives[rows, column, :count] += (decay * toward) @ part.coefficients
        for each in self.lookups:
            derivatives[:, each.column, : each.table.shape[1]] += each(X, derivative=True)
        if self.local is not None:
            derivatives[..., : self.local.size] += self.local.derivatives(X)
        return derivatives


@dataclass(frozen=True, eq=False)
class Basis(Part):
    """Features for every term but the local one: the additive ones, the joint ones and a level."""

    terms: Terms
    whitened: tuple[Orthonormal, ...]
    level: float

    def __call__(self, X: FloatArray, dtype: type = float) -> FloatArray:
        features: FloatArray = np.full((len(X), len(self.owners)), self.level, dtype)
        blocks, inputs = self.terms.additive, evaluate(self.terms.inputs, X)
        for block, own in zip(blocks, by_block(blocks, features.T), strict=True):
            own.T[:] = block(X)
        start = sum(block.table.shape[1] for block in blocks)
        for part in self.whitened:
            similarities = part.joint(part.joint.scaled(inputs), part.centres, dtype)
            own = features[:, start : (start := start + len(part.centres))]
            times_upper(similarities, part.coefficients, out=own)
        return features

    @cached_property
    def owners(self) -> IntArray:
        additive, counts = owners_of(self.terms.additive), [len(e.centres) for e in self.whitened]
        joint = np.repeat(additive.max(initial=0) + 1 + np.arange(len(counts)), counts)
        return np.r_[additive, joint, 0]

    def functions(self, weights: FloatArray, landmarks: FloatArray) -> Functions:
        """Return the functions that have these weights, one column each."""
        counts = [len(part.centres) for part in self.whitened]
        additive, *own, level = np.split(
            weights, len(weights) - 1 - np.cumsum([0, *counts[::-1]])[::-1]
        )
        parts = tuple(
            Expansion(part.joint, part.centres, part.coefficients @ each)
            for part, each in zip(self.whitened, own, strict=True)
        )
        return Functions(self.terms, landmarks, additive, parts, self.level * level[0])
