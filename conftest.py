"""Import the packages first, or pytest may load a module twice, and its classes do not pickle."""

import posfn  # noqa: F401
import sparse_pe  # noqa: F401
