"""A matrix or a scikit-learn transformer, as a map from states to features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone

from posfn._base import limits
from posfn._base.typing import FloatArray
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import (
    Matrix,
    check_matrix,
    dense,
    has_full_column_rank,
    is_cheap_to_factor,
    scale_columns,
)
from sparse_pe.dictionaries._base import GraphDictionary
from sparse_pe.dictionaries._box import BoxDictionary

_FEW_STATES = 100  # not worth a trial transform
_FAINT, _FEW_VISITS = 0.1, 3
_PROBES, _CODES = 2_000, 20
_CONSTANT = 1e-12  # an atom whose deviation is this share of its size varies by round-off


def fit_dictionary(dictionary: Any, points: NDArray[Any]) -> Any:
    """Return a fitted copy of a transformer, or a checked copy of a matrix."""
    if hasattr(dictionary, "transform") and hasattr(dictionary, "fit"):
        with config_context(transform_output="default"):
            return clone(dictionary).fit(points.reshape(len(points), -1), None)
    if points.ndim != 1:
        raise ValueError(
            "dictionary is a matrix, which needs integer states. For continuous states pass a "
            "scikit-learn transformer."
        )
    return check_matrix("dictionary", dictionary, "csr").copy()


def evaluate_dictionary(dictionary: Any, states: NDArray[Any]) -> Matrix:
    """Return the features of checked states, one row each."""
    if len(states) > _FEW_STATES:
        # Only its output tells how wide a transformer is, and whether it is dense.
        first = evaluate_dictionary(dictionary, states[:1])
        if (
            not sparse.issparse(first)
            and len(states) * first.shape[1] > limits.STATE_FEATURE_ENTRIES
        ):
            raise ValueError(
                f"{len(states):,} states with {first.shape[1]:,} dense atoms are too large for "
                f"memory (limit {limits.STATE_FEATURE_ENTRIES:,} entries). Use a sparse "
                "dictionary, fewer atoms, or fewer states at a time."
            )
    if hasattr(dictionary, "transform"):
        with config_context(transform_output="default"):  # a frame cannot hold sparse atoms
            features = dictionary.transform(states.reshape(len(states), -1))
        return check_matrix("the output of dictionary", features, "csr")
    if states.max() >= dictionary.shape[0]:
        raise ValueError(
            f"states are out of range: they run to {states.max()}, but dictionary has "
            f"{dictionary.shape[0]} rows."
        )
    return dictionary[states]


def atom_scales(
    dictionary: Any, rows: BellmanRows, basis: Matrix, *, centred: bool, selects: bool
) -> FloatArray:
    """Return what `standardize` divides each atom by.

    That is its spread on the data. But a log may meet a bump only in its tail, where the spread
    says nothing of its height. So an atom that adds up to only a few visits at its peak is divided
    by much of that peak. A greedy selector would undo that, so it gets none of the faintest.
    """
    spreads = _spreads(basis, rows.point_weights(), centred)
    if rows.counts is None:
        return spreads
    peaks = np.maximum(_heights(basis), _peaks(dictionary, rows.points))
    counts = (rows.current.T @ rows.counts).reshape(rows.n_blocks, -1).sum(axis=0)
    relative = scale_columns(basis, 1 / np.where(peaks > 0, peaks, 1.0))
    visits = (relative * relative).T @ counts
    scales = np.maximum(spreads, peaks * (1 - visits / _FEW_VISITS))
    return np.where(selects & (visits < _FAINT), np.inf, scales)


def _heights(atoms: Matrix) -> FloatArray:
    return np.ravel(dense(abs(atoms).max(axis=0)))


def _peaks(dictionary: Any, points: NDArray[Any]) -> FloatArray | float:
    """Return each atom's largest size at any state, or else at probes among the `points`."""
    if isinstance(dictionary, BoxDictionary):
        return 1.0
    if isinstance(dictionary, GraphDictionary):
        return _heights(dictionary.atoms_)
    if not hasattr(dictionary, "transform"):
        return _heights(dictionary)
    if points.ndim == 1:
        return 0.0
    rng, columns = np.random.default_rng(0), []
    for values in map(np.unique, points.T):
        are_codes = len(values) <= _CODES or not np.any(values % 1)  # an encoder takes no others
        spread = rng.uniform(values[0], values[-1], _PROBES)
        columns.append(rng.choice(values, _PROBES) if are_codes else spread)
    return _heights(evaluate_dictionary(dictionary, np.column_stack(columns)))


def _spreads(basis: Matrix, weights: FloatArray, centred: bool) -> FloatArray:
    """Return each atom's weighted root mean square, about its mean if `centred`, or else 1."""
    shares = weights / weights.sum()
    sizes = scales = np.sqrt((basis * basis).T @ shares)
    if centred:
        means = basis.T @ shares
        if sparse.issparse(basis):  # the zeros deviate too, and stay unstored
            stored, present = basis.copy(), basis.copy()
            stored.data, present.data = (basis.data - means[basis.indices]) ** 2, np.ones(basis.nnz)
            absent = 1 - present.T @ shares
            scales = np.sqrt(stored.T @ shares + np.where(absent > _CONSTANT, absent, 0) * means**2)
        else:
            scales = np.sqrt(shares @ (basis - means) ** 2)
    return np.where(scales > _CONSTANT * sizes, scales, 1.0)


def is_tabular(rows: BellmanRows, basis: Matrix) -> bool:
    """Whether each discrete state with an equation has one atom, and any other a part of one."""
    if rows.points.ndim != 1:
        return False
    left, sizes = rows.point_weights() > 0, abs(basis).sum(axis=1)
    has_one = ((basis != 0).sum(axis=1) == 1) & (sizes == 1)
    return bool(has_one[left].all() and sizes.max() <= 1 + _CONSTANT)


def spans_every_function(basis: Matrix) -> bool:
    """Whether the atoms can take any values at the points, where that is cheap to tell."""
    if basis.shape[0] > basis.shape[1] or not is_cheap_to_factor(*basis.shape):
        return False
    present = basis != 0
    has_own_atom = present @ (present.sum(axis=0) == 1)  # as in a table, which needs no SVD
    return bool(has_own_atom.all()) or has_full_column_rank(dense(basis).T)


def check_dense_size(n_rows: int, n_atoms: int) -> None:
    if n_rows * n_atoms > limits.TRANSITION_FEATURE_ENTRIES:
        raise ValueError(
            f"{n_rows:,} distinct transitions with {n_atoms:,} dense atoms are too large for "
            f"memory (limit {limits.TRANSITION_FEATURE_ENTRIES:,} entries). Use a sparse "
            "dictionary, fewer atoms or fewer transitions."
        )


def combine(operator: Matrix, basis: Matrix) -> Matrix:
    """Return operator @ diag(basis, ..., basis), with one block of columns an action."""
    n_points, n_atoms = basis.shape
    n_blocks = operator.shape[1] // n_points
    is_sparse = sparse.issparse(basis)
    if not is_sparse:
        check_dense_size(operator.shape[0], n_blocks * n_atoms)
    if n_blocks == 1:
        return (operator @ basis).tocsc() if is_sparse else operator @ basis
    blocks = [operator[:, b * n_points : (b + 1) * n_points] @ basis for b in range(n_blocks)]
    return sparse.hstack(blocks, format="csc") if is_sparse else np.hstack(blocks)
