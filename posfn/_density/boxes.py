"""Boxes: one (low, high) row for each column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from posfn._base.validation import check_box


def check_support(support: Any, n_features: int) -> FloatArray:
    sides = check_box("support", support, n_features)
    if np.any(sides[:, 0] == sides[:, 1]):
        raise ValueError(f"support must have low below high; got {support!r}.")
    return sides


def inside(points: FloatArray, box: FloatArray) -> NDArray[np.bool_]:
    return np.all((box[:, 0] <= points) & (points <= box[:, 1]), axis=1)
