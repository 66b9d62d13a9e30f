"""What every dictionary shares as a scikit-learn transformer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from posfn._base import limits
from posfn._stored import Stored


def _taking_states(method: Callable[..., Any]) -> Callable[..., Any]:
    """Undo the wrapper behind `set_output`, which renames a method's first argument to X."""

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "states" in kwargs and "X" not in kwargs:
            kwargs["X"] = kwargs.pop("states")
        # No frame holds sparse atoms, so a global wish for frames cannot apply to them.
        with config_context(transform_output="default" if self._is_sparse else None):
            return method(self, *args, **kwargs)

    return wrapper


class Dictionary(TransformerMixin, Stored, ABC):
    """A transformer from states to the values of its atoms."""

    _is_sparse = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.fit_transform = _taking_states(cls.fit_transform)
        if "transform" in vars(cls):
            cls.transform = _taking_states(cls.transform)

    @abstractmethod
    def _count_atoms(self) -> int:
        """Return the number of atoms, once fitted."""

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return a name for each atom.

        Parameters
        ----------
        input_features : ignored
            Accepted for scikit-learn's sake.

        Returns
        -------
        ndarray of shape (n_atoms,)
            The class's name in lower case, then the atom's index.
        """
        check_is_fitted(self)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._count_atoms())], dtype=object)


def check_output_size(n_states: int, n_atoms: int) -> None:
    if n_states * n_atoms > limits.TRANSFORM_ENTRIES:
        raise ValueError(
            f"{n_states:,} states with {n_atoms:,} atoms are too large for memory (limit "
            f"{limits.TRANSFORM_ENTRIES:,} entries). Use fewer atoms, or transform states in "
            "batches."
        )
