"""Refuse a fit on all the atoms that would not end in reasonable time."""

import numpy as np
from scipy import sparse

from posfn._base import limits
from sparse_pe._bellman.basis import check_dense_size, combine
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix
from sparse_pe.dictionaries._fill import largest_piece, separator_size

_WAYS_OUT = "Use dictionary='auto', fewer atoms, or a selector with n_nonzero_coefs."
_PRODUCTS = 50_000_000  # beyond this, to form a sparse system is itself too much


def check_unselected_size(rows: BellmanRows, basis: Matrix) -> None:
    n_atoms = rows.n_blocks * basis.shape[1]
    if n_atoms > limits.UNSELECTED_ATOMS and basis.shape[1] > basis.shape[0]:
        raise ValueError(
            f"{n_atoms:,} atoms, over all actions, are too many for {basis.shape[0]:,} states "
            f"(limit {limits.UNSELECTED_ATOMS:,}). {_WAYS_OUT}"
        )
    if not sparse.issparse(basis):
        check_dense_size(len(rows.rewards), basis.shape[1])
    order = n_atoms
    if order > limits.UNSELECTED_ORDER and sparse.issparse(basis):
        order = _dense_order(rows, basis)
    if order > limits.UNSELECTED_ORDER:
        raise ValueError(
            f"{n_atoms:,} atoms, over all actions, need a dense system of order {order:,}, which "
            f"is too large (limit {limits.UNSELECTED_ORDER:,}). {_WAYS_OUT}"
        )


def _dense_order(rows: BellmanRows, basis: Matrix) -> int:
    """Estimate the largest dense block that factorising the sparse system makes."""
    left = sparse.csr_array(abs(combine(rows.current, basis)))
    tested = np.unique(left.indices)
    if len(tested) <= limits.UNSELECTED_ORDER:
        return len(tested)
    right = sparse.csr_array(left + abs(combine(rows.following, basis)))
    if np.diff(left.indptr).astype(float) @ np.diff(right.indptr) > _PRODUCTS:
        return len(tested)
    links = left[:, tested].T @ right[:, tested]
    return separator_size(largest_piece(sparse.csr_array(links + links.T)))
