"""Checks of states, and of other arrays that index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import IntArray
from posfn._base.validation import ArgumentError, check_collected


def real_array(name: str, values: Any) -> NDArray[Any]:
    """Return a finite array of real numbers, in its own dtype. It may share memory."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must have no missing values, but some are masked.")
    if sparse.issparse(values):
        raise ArgumentError(f"{name} must be dense, not sparse. Convert it with .toarray().")
    check_collected(name, values)
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
        if array.dtype == object:  # still, as with Decimals
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        note = " Complex data not supported." if array.dtype.kind == "c" else ""
        raise ArgumentError(f"{name} must hold real numbers; got dtype {array.dtype}.{note}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but it has missing values (NaN) or infinity.")
    return array


def check_indices(name: str, values: Any) -> IntArray:
    """Return a copy of a vector or column of non-negative whole numbers, as a vector."""
    array = real_array(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be one-dimensional and not empty; got shape {array.shape}.")
    if array.dtype.kind == "f" and np.any(array % 1):
        raise ArgumentError(f"{name} must be integers; got {array[array % 1 != 0][0]}.")
    if array.min() < 0:
        raise ValueError(f"{name} must not be negative; {array.min()} is out of range.")
    if int(array.max()) > np.iinfo(np.intp).max:
        raise ValueError(f"{name} must fit an index; {array.max()} is out of range.")
    return array.astype(np.intp)


def check_states(name: str, states: Any, *, discrete: bool | None = None) -> NDArray[Any]:
    """Return a copy of discrete states as integers (n,), or of continuous ones as floats (n, d).

    With `discrete=None`, a vector or single column of an integer dtype is discrete.
    """
    array = real_array(name, states)
    if array.ndim == 2 and not array.shape[1]:
        raise ValueError(
            f"{name} must not be empty: it has 0 feature(s) (shape={array.shape}) while a minimum "
            "of 1 is required."
        )
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{name} must have shape (n,) or (n, d) and not be empty; got shape {array.shape}."
        )
    if discrete is None:
        discrete = array.dtype.kind in "iu" and array.size == len(array)
    if discrete:
        return check_indices(name, array)
    return array.reshape(len(array), -1).astype(np.float64)
