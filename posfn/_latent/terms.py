"""The kernel that `kernel="auto"` learns for a table, and features in its space."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.gaussian_process.kernels import Kernel

from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray
from posfn._columns.columns import Columns
from posfn._columns.coordinates import Coordinate, evaluate, slopes
from posfn._kernels.basis import blank_features
from posfn._latent.joint import Joint
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class TableTerms(Part):
    """k(x, z) = a(x)'a(z) + a broad and a local kernel of the inputs w(x) and w(z)."""

    additive: tuple[Coordinate, ...]  #: a
    inputs: tuple[Coordinate, ...]  #: w
    broad: Joint
    local: Joint | None
    noise: float  #: the variance of a target's root about the fit, in the kernel's units

    @property
    def joints(self) -> list[Joint]:
        return [self.broad] if self.local is None else [self.broad, self.local]

    def sections(self, Z: FloatArray) -> "TableFeatures":
        """Return the functions k(., z), one a row of Z."""
        inputs, eye = evaluate(self.inputs, Z), np.eye(len(Z))
        parts = tuple(Expansion(joint, inputs * joint.scales, eye) for joint in self.joints)
        return TableFeatures(
            TableKernel(self), Z, evaluate(self.additive, Z).T, parts, np.zeros(len(Z))
        )


class TableKernel(Part, Kernel):
    """A sum of kernels on the columns of a table, and two on all of them together.

    It holds what was learned of the columns, and no targets. It takes the tables that the
    estimator takes. With no `columns` it takes their encoding.
    """

    def __init__(self, terms: TableTerms, columns: Columns | None = None) -> None:
        self.terms = terms
        self.columns = columns

    def _encoded(self, X: Any) -> FloatArray:
        return np.asarray(X, dtype=float) if self.columns is None else self.columns.encode(X)

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        left = self._encoded(X)
        right, terms = left if Y is None else self._encoded(Y), self.terms
        gram = evaluate(terms.additive, left) @ evaluate(terms.additive, right).T
        inputs = evaluate(terms.inputs, left), evaluate(terms.inputs, right)
        for joint in terms.joints:
            gram += joint(inputs[0] * joint.scales, inputs[1] * joint.scales)
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: Any) -> FloatArray:
        additive = evaluate(self.terms.additive, self._encoded(X))
        return np.sum(additive**2, axis=1) + sum(joint.variance for joint in self.terms.joints)

    def gradient(self, X: Any, Z: Any) -> FloatArray:
        """Return the gradient of k(x, z) in x, of shape (len(X), len(Z), n_features)."""
        sections = self.terms.sections(self._encoded(Z))
        return sections.derivatives(self._encoded(X)).transpose(0, 2, 1)

    def is_stationary(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TableKernel):
            return False
        return self.columns == other.columns and _as_lists(self.terms) == _as_lists(other.terms)

    def __repr__(self) -> str:
        used = {coordinate.column for coordinate in self.terms.inputs}
        return f"TableKernel({len(used)} columns, local={self.terms.local is not None})"


def on_codes(kernel: Kernel) -> Kernel:
    """Return the same kernel, for rows that are encoded already."""
    return TableKernel(kernel.terms) if isinstance(kernel, TableKernel) else kernel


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
class Bends(Part):
    """Smooth hinges of one function, so that a square can follow it and still rest at zero."""

    knots: FloatArray
    width: float
    height: float

    def __call__(self, values: FloatArray) -> FloatArray:
        return (
            self.height * self.width * np.logaddexp(0, (self.knots - values[:, None]) / self.width)
        )

    def slopes(self, values: FloatArray) -> FloatArray:
        return -self.height * expit((self.knots - values[:, None]) / self.width)


@dataclass(frozen=True, eq=False)
class TableFeatures(Part):
    """Functions in the table kernel's space, then bends of the first, then an intercept's 1."""

    kernel: TableKernel
    landmarks: FloatArray  #: the encoded rows that centre the broad kernel
    additive: FloatArray  #: coefficients of the additive features, one column a function
    expansions: tuple[Expansion, ...]
    offsets: FloatArray
    bends: Bends = Bends(np.empty(0), 1.0, 1.0)
    intercept: bool = False

    @property
    def size(self) -> int:
        return len(self.offsets) + len(self.bends.knots) + self.intercept

    def __call__(self, X: FloatArray) -> FloatArray:
        terms, features = self.kernel.terms, blank_features(len(X), self.size)
        for rows in row_blocks(len(X), max(self.size, len(self.additive) // 8)):
            linear = evaluate(terms.additive, X[rows]) @ self.additive + self.offsets
            inputs = evaluate(terms.inputs, X[rows])
            for part in self.expansions:
                scaled, count = inputs * part.joint.scales, part.coefficients.shape[1]
                linear[:, :count] += part.joint(scaled, part.centres, times=part.coefficients)
            features[rows] = self.completed(linear)
        return features

    def completed(self, linear: FloatArray) -> FloatArray:
        """Append the bends and the intercept to the values of the kernel's functions."""
        return np.hstack(
            [linear, self.bends(linear[:, 0]), np.ones((len(linear), int(self.intercept)))]
        )

    def with_first(self, basis: FloatArray, first: FloatArray) -> FloatArray:
        """Return the features `basis`, had the first function these values."""
        return self.completed(np.column_stack([first, basis[:, 1 : len(self.offsets)]]))

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives of phi, of shape (rows, inputs, features)."""
        terms, derivatives = self.kernel.terms, np.zeros((*X.shape, self.size))
        additive, owners = slopes(terms.additive, X)
        for column in np.unique(owners):
            own = owners == column
            derivatives[:, column, : self.additive.shape[1]] = additive[:, own] @ self.additive[own]
        inputs, (rates, owners) = evaluate(terms.inputs, X), slopes(terms.inputs, X)
        for part in self.expansions:
            joint, count = part.joint, part.coefficients.shape[1]
            for rows in row_blocks(len(X), len(part.centres)):
                scaled, moves = inputs[rows] * joint.scales, rates[rows] * joint.scales
                radii = joint.radii(scaled, part.centres)
                decay = joint.profile(radii) / radii
                for column in np.unique(owners[moves.any(axis=0)]):
                    own = owners == column
                    toward = moves[:, own] @ part.centres[:, own].T
                    toward -= np.sum(moves[:, own] * scaled[:, own], axis=1, keepdims=True)
                    derivatives[rows, column, :count] += (decay * toward) @ part.coefficients
        if count := len(self.bends.knots):
            bent = slice(len(self.offsets), len(self.offsets) + count)
            derivatives[:, :, bent] = (
                derivatives[:, :, :1] * self.bends.slopes(self(X)[:, 0])[:, None]
            )
        return derivatives
