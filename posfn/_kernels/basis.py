"""What every kind of features offers."""

from typing import Protocol

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.typing import FloatArray


class Features(Protocol):
    """A map phi from encoded rows to vectors."""

    @property
    def kernel(self) -> Kernel: ...

    @property
    def landmarks(self) -> FloatArray: ...

    @property
    def size(self) -> int: ...

    @property
    def intercept(self) -> bool: ...

    def __call__(self, X: FloatArray) -> FloatArray: ...

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives of phi, of shape (rows, inputs, features)."""


def check_feature_size(n_rows: int, size: int) -> None:
    if n_rows * size > limits.FEATURE_ENTRIES:
        raise ValueError(
            f"{n_rows:,} rows with {size:,} features are too large for memory (limit "
            f"{limits.FEATURE_ENTRIES:,} entries). Use a smaller n_components, or fewer rows."
        )


def blank_features(n_rows: int, size: int) -> FloatArray:
    """Return ones to overwrite, so that an intercept is already in place."""
    check_feature_size(n_rows, size)
    return np.ones((n_rows, size))
