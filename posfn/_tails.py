"""Where stored models of format 1 look for this class."""

from posfn._density.floors import CauchyTails

__all__ = ["CauchyTails"]
