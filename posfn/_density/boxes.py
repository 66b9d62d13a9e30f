"""Boxes: one (low, high) row for each column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray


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


def check_support(support: Any, n_features: int) -> FloatArray:
    sides = check_box("support", support, n_features)
    if np.any(sides[:, 0] == sides[:, 1]):
        raise ValueError(f"support must have low below high; got {support!r}.")
    return sides


def inside(points: FloatArray, box: FloatArray) -> NDArray[np.bool_]:
    return np.all((box[:, 0] <= points) & (points <= box[:, 1]), axis=1)
