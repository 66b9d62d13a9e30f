"""Pictures of fitted models. They need matplotlib."""

from posfn.plot._bands import plot_band
from posfn.plot._density import plot_density
from posfn.plot._distribution import plot_calibration, plot_distribution
from posfn.plot._effects import plot_effects

__all__ = ["plot_band", "plot_calibration", "plot_density", "plot_distribution", "plot_effects"]
