"""A criterion's equations on all the atoms, formed once so that any ridge costs one solve."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from posfn._base.typing import FloatArray
from sparse_pe._bellman.basis import combine
from sparse_pe._bellman.criteria import SHARED_GAIN, Design
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, dense, scale_rows
from sparse_pe.selection._engines.linear import large_and_sparse

Solve = Callable[[FloatArray], FloatArray]

_SINGULAR = 1e-13  # the least pivot over the largest, once the atoms are of one size
_DENSE_ORDER = 500


def cross_moments(rows: BellmanRows, operator: Matrix, basis: Matrix) -> Matrix:
    """Return Phi' D times the atoms under `operator`. An equation fills one block of Phi."""
    if sparse.issparse(basis):
        moments = combine(scale_rows(rows.weights, rows.current), basis).T @ combine(
            operator, basis
        )
        return dense(moments) if moments.shape[0] <= _DENSE_ORDER else sparse.csc_array(moments)
    n_points, width = basis.shape
    actions, places = np.divmod(rows.current.indices, n_points)
    moments = np.zeros((rows.n_blocks, width, rows.n_blocks, width))
    for action in np.unique(actions):
        own = np.flatnonzero(actions == action)
        part = sparse.csr_array(operator)[own]
        for other in np.unique(part.indices // n_points):
            block = part[:, other * n_points : (other + 1) * n_points]
            live = np.flatnonzero(np.diff(block.indptr))
            right = scale_rows(rows.weights[own[live]], block[live]) @ basis
            moments[action, :, other] = basis[places[own[live]]].T @ right
    return moments.reshape(rows.n_blocks * width, -1)


def ridge_matrix(n_blocks: int, penalised: FloatArray, *, shared: bool) -> Matrix:
    """Return the R of w'Rw, which is the least |u|^2 + sum |w_a|^2 behind each action's weights."""
    blocks = np.eye(n_blocks)
    if shared:
        blocks = blocks - SHARED_GAIN**2 / (1 + n_blocks * SHARED_GAIN**2)
    return sparse.kron(blocks, sparse.diags_array(penalised), "csc")


@dataclass(frozen=True)
class Moments:
    """A w = b, and the Gram matrix Phi' D Phi."""

    matrix: Matrix
    b: FloatArray
    gram: Matrix

    @classmethod
    def of(cls, rows: BellmanRows, basis: Matrix, discount: float) -> "Moments":
        """Form those of the fixed point."""
        gram = cross_moments(rows, rows.current, basis)
        matrix = gram - discount * cross_moments(rows, rows.following, basis)
        totals = (rows.current.T @ (rows.weights * rows.rewards)).reshape(rows.n_blocks, -1)
        return cls(matrix, (totals @ basis).ravel(), gram)

    def factorize(self, penalty: Matrix) -> Solve | None:
        """Return the solver of A + penalty, unless that is singular. Untested atoms get zero."""
        sizes = self.gram.diagonal() + penalty.diagonal()
        scales = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))
        system = self.matrix + (penalty + sparse.diags_array((sizes == 0).astype(float)))
        if sparse.issparse(system):
            system = sparse.diags_array(scales) @ system @ sparse.diags_array(scales)
            try:
                lu = splu(sparse.csc_array(system), "MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
            except RuntimeError:  # a zero pivot
                return None
            pivots = np.abs(lu.U.diagonal())
            is_regular = pivots.min() > _SINGULAR * pivots.max()
            return (lambda b: scales * lu.solve(scales * b)) if is_regular else None
        system *= scales
        system *= scales[:, None]
        norm = np.linalg.norm(system, np.inf)
        factors, order, _ = linalg.lapack.dgetrf(system.T, overwrite_a=True)
        if not linalg.lapack.dgecon(factors, norm)[0] > _SINGULAR:
            return None
        return lambda b: scales * linalg.lapack.dgetrs(factors, order, scales * b, trans=1)[0]


@dataclass(frozen=True)
class Equations:
    """The settings of `ValueEstimator` that shape its equations, but for the ridge."""

    discount: float
    criterion: str = "fp"
    xi: float = 0.0
    smoothing: float = 0.0
    trace_decay: float = 0.0
    intercept: bool = False
    shared: bool = False

    def moments(self, rows: BellmanRows, basis: Matrix) -> Moments:
        if self.criterion == "fp" and not (self.smoothing or self.trace_decay):
            return Moments.of(rows, basis, self.discount)
        design = Design.build(
            rows, basis, self.discount, self.smoothing, trace_decay=self.trace_decay
        )
        problem = design.pose(self.criterion, self.xi).problem
        matrix = large_and_sparse(problem)
        gram = cross_moments(rows, rows.current, basis)
        return Moments(problem.matrix() if matrix is None else matrix, problem.b, gram)
