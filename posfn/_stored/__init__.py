"""The stored format, and the loaders of older ones."""

from posfn._stored import older  # noqa: F401  (registers its loaders)
from posfn._stored.format import Part, Stored

__all__ = ["Part", "Stored"]
