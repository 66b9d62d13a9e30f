"""The three cones for Q, as CVXPY variables and constraints."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import cvxpy as cp
import numpy as np
from scipy.linalg import lapack

from posfn._base.linalg import psd_factor, weighted_gram
from posfn._base.typing import FloatArray
from posfn._solvers.backend import check_model_size
from posfn._solvers.interior.layout import check_block_size
from posfn._stored import Part

CONES = ("full", "diagonal", "symmetrized")


class ConeModel(Protocol):
    """One block Q in CVXPY."""

    variable: cp.Variable
    constraints: list[cp.Constraint]
    penalty: cp.Expression  #: the squared Frobenius norm of Q

    def bilinear(self, left: FloatArray, right: FloatArray) -> cp.Expression:
        """Return diag(left Q right')."""

    def inner(self, matrix: FloatArray) -> cp.Expression:
        """Return <matrix, Q>."""

    def project(self) -> tuple[FloatArray, FloatArray | None]:
        """Return a factor of the solved Q, projected on the cone, and its coefficients a."""


class _FullModel(Part):
    """Its expressions have the forms that `expressions.py` recognises."""

    def __init__(self, order: int) -> None:
        self.variable = cp.Variable((order, order), symmetric=True, name="Q")
        self.constraints: list[cp.Constraint] = [cp.PSD(self.variable)]
        # Before 1.9.3, CVXPY compiles sum_squares of a symmetric variable itself to zero.
        self.penalty = cp.sum_squares(cp.vec(self.variable, order="C"))

    def bilinear(self, left: FloatArray, right: FloatArray) -> cp.Expression:
        return cp.sum(cp.multiply(left @ self.variable, right), axis=1)

    def inner(self, matrix: FloatArray) -> cp.Expression:
        return cp.sum(cp.multiply(matrix, self.variable))

    def project(self) -> tuple[FloatArray, None]:
        Q = np.asarray(self.variable.value)
        factor, is_singular = lapack.dpotrf(Q, lower=True)
        return psd_factor(Q) if is_singular else factor, None


class _AtomModel(Part):
    def __init__(self, cone: "Cone") -> None:
        assert cone.atoms is not None
        self._cone, self._atoms = cone, cone.atoms
        self.variable = a = cp.Variable(len(cone.atoms), name="a")
        self.penalty = cp.sum_squares(cone.penalty_factor @ a)
        self.constraints: list[cp.Constraint]
        if cone.name == "symmetrized":
            product = cp.multiply(cone.atoms @ cone.atoms.T, cp.reshape(a, (1, -1), order="C"))
            self.constraints = [product + product.T >> 0]
        elif cone.is_orthant:
            self.constraints = [a >= 0]  # U is the identity, so the inequality is diagonal
        else:
            U = _range_basis(cone.atoms)
            products = (U[:, :, None] * U[:, None, :]).reshape(len(U), -1)
            self.constraints = [cp.reshape(products.T @ a, (U.shape[1],) * 2, order="C") >> 0]

    def bilinear(self, left: FloatArray, right: FloatArray) -> cp.Expression:
        return ((left @ self._atoms.T) * (right @ self._atoms.T)) @ self.variable

    def inner(self, matrix: FloatArray) -> cp.Expression:
        return np.sum((self._atoms @ matrix) * self._atoms, axis=1) @ self.variable

    def project(self) -> tuple[FloatArray, FloatArray]:
        a = np.asarray(self.variable.value)
        if self._cone.is_orthant or self._cone.name == "symmetrized":  # both imply a >= 0
            a = np.maximum(a, 0)
        return psd_factor(weighted_gram(self._atoms, a)), a


def _range_basis(atoms: FloatArray) -> FloatArray:
    U, singular_values, _ = np.linalg.svd(atoms, full_matrices=False)
    return U[:, : max(int(np.sum(singular_values > 1e-7 * singular_values[0])), 1)]


@dataclass(frozen=True)
class Cone(Part):
    """Where Q lives.

    "full" is every Q >= 0. The other two have Q = sum_j a_j phi_j phi_j' over the rows of
    `atoms`, whose Gram matrix is G: "diagonal" asks for Q >= 0, and "symmetrized" for
    G diag(a) + diag(a) G >= 0.
    """

    name: str = "full"
    atoms: FloatArray | None = None
    independent: bool = False  #: G is nonsingular in exact arithmetic

    @cached_property
    def is_orthant(self) -> bool:
        """Whether the cone is exactly a >= 0, by Sylvester's law of inertia."""
        if self.name != "diagonal" or self.atoms is None:
            return False
        return self.independent or _range_basis(self.atoms).shape[1] == len(self.atoms)

    @cached_property
    def penalty_factor(self) -> FloatArray:
        """R such that |Ra| is the Frobenius norm of Q."""
        assert self.atoms is not None
        root = psd_factor((self.atoms @ self.atoms.T) ** 2).T
        return root if len(root) else np.zeros((1, len(self.atoms)))

    def model(self, order: int) -> ConeModel:
        return _FullModel(order) if self.name == "full" else _AtomModel(self)

    def check_size(self, solver: str, *, n_rows: int, order: int) -> None:
        """Refuse a model that would not fit in memory, before any of it is built."""
        if self.atoms is None and solver == "auto":
            check_block_size(n_rows, order * (order + 1) // 2)
            return
        if self.atoms is None:
            coefficients = n_rows * order**2
        elif self.name == "symmetrized":
            order = len(self.atoms)
            coefficients = (n_rows + 3 * order) * order
        else:
            order = 0 if self.is_orthant else order
            coefficients = (n_rows + len(self.atoms) + order**2) * len(self.atoms)
        check_model_size(solver, coefficients, order)
