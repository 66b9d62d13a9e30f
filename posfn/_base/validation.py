"""Checks of arguments, with errors that name the argument and the cause."""

import datetime
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
from sklearn.utils import check_array

from posfn._base.typing import FloatArray


class ArgumentError(ValueError, TypeError):
    """An argument of the wrong kind. Like scikit-learn's, either handler catches it."""


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise ArgumentError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_number(
    name: str,
    value: Any,
    low: float = -np.inf,
    high: float = np.inf,
    *,
    strict: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number from `low` (excluded if `strict`) to `high`, or one of `also`."""
    if isinstance(value, str | None) and value in also:
        return
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if np.isfinite(number) and low <= number <= high and not (strict and number == low):
            return
    if np.isfinite(high):
        wanted = f"a number in {'(' if strict else '['}{low:g}, {high:g}]"
    elif low == 0:
        wanted = f"a finite {'positive' if strict else 'non-negative'} number"
    else:
        wanted = "a finite number"
    raise ArgumentError(f"{name} must be {wanted}{_alternatives(also)}; got {value!r}.")


def check_count(name: str, value: Any, low: int = 1, *, also: Collection[str | None] = ()) -> None:
    if isinstance(value, str | None) and value in also:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ArgumentError(
            f"{name} must be an integer of at least {low}{_alternatives(also)}; got {value!r}."
        )


def _alternatives(also: Collection[str | None]) -> str:
    return "".join(f", or {option!r}" for option in also)


def check_collected(name: str, values: Any) -> None:
    if nw.dependencies.is_polars_lazyframe(values) or nw.dependencies.is_dask_dataframe(values):
        raise ArgumentError(
            f"{name} must hold its values, but it is a lazy frame: collect it first, with "
            ".collect() in polars or .compute() in Dask."
        )


def check_untimed(name: str, values: Any) -> None:
    """Refuse dates and durations, which NumPy would read as ticks of whatever unit they have."""
    array = np.asarray(values)
    first = array.flat[0] if array.size else None
    if isinstance(first, np.timedelta64 | datetime.timedelta):
        raise ArgumentError(
            f"{name} must hold numbers, but it holds durations. Convert it to a unit of your "
            "choice, as by dividing by np.timedelta64(1, 'h')."
        )
    if isinstance(first, np.datetime64 | datetime.date):
        raise ArgumentError(
            f"{name} must hold numbers, but it holds dates. Convert it to a number of days, or "
            "of another unit, from a date of your choice."
        )


def check_vector(name: str, values: Any, length: int | None = None) -> FloatArray:
    """Return a finite one-dimensional array of floats."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop or fill them.")
    check_collected(name, values)
    try:
        shape = np.shape(array := np.asarray(values))
        check_untimed(name, array)
        if len(shape) == 1 and shape[0] > 0 and length in (None, shape[0]):
            return check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    except ArgumentError:
        raise
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must hold finite real numbers: {error}") from error
    wanted = "be one-dimensional and not empty" if length is None else f"have shape ({length},)"
    raise ValueError(f"{name} must {wanted}; got shape {shape}.")


def check_levels(quantiles: Any) -> FloatArray:
    levels = check_vector("quantiles", np.atleast_1d(quantiles))
    if levels.min() <= 0 or levels.max() >= 1:
        raise ValueError(f"quantiles must lie strictly between 0 and 1; got {levels}.")
    return levels


def check_squarable(name: str, values: FloatArray) -> None:
    """Refuse values whose squared errors would overflow, or underflow and pass for a fit."""
    peak = np.abs(values).max()
    if peak and not 1e-140 <= peak <= 1e140:
        raise ValueError(
            f"{name} peaks at {peak:.1e}, which cannot be squared in floating point. Rescale it."
        )


def check_weights(name: str, weights: Any, length: int) -> FloatArray:
    """Return non-negative weights, all 1 by default."""
    if weights is None:
        return np.ones(length)
    checked = check_vector(name, [weights] * length if np.isscalar(weights) else weights, length)
    if np.any(checked < 0):
        raise ValueError(f"{name} must not be negative; its least value is {checked.min():g}.")
    if not np.any(checked > 0):
        raise ValueError(f"{name} must not be all zero: at least one weight must be positive.")
    return checked


def check_sample_weight(weights: Any, length: int) -> FloatArray:
    """Return weights that a solver can divide by. Those that vanish beside the rest are zero."""
    checked = check_weights("sample_weight", weights, length)
    check_squarable("sample_weight", checked)
    return np.where(checked < 1e-200, 0.0, checked)


def check_box(name: str, box: Any, n_features: int) -> FloatArray:
    """Return rows (low, high), with None as an infinite side."""
    wanted = f"{name} must hold one (low, high) pair for each of the {n_features} columns"
    try:
        pairs = np.atleast_2d(np.array([(None, None)] * n_features if box is None else box, object))
        sides = np.where(np.equal(pairs, None), [-np.inf, np.inf], pairs).astype(float)  # type: ignore[call-overload]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}; got {box!r}.") from error
    if pairs.shape != (n_features, 2) or not np.all(sides[:, 0] <= sides[:, 1]):
        raise ValueError(f"{wanted}, with low below high; got {box!r}.")
    return sides
