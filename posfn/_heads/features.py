"""A few features from the table kernel's space, for a sum of squares to be posed on.

The space has thousands of dimensions, but a square root of the answer lies near the pilot's fit
of the roots. So the features are that fit, some bends of it, and the leading principal components.
"""

from dataclasses import dataclass, replace

import numpy as np

from posfn._base.typing import FloatArray
from posfn._latent.model import Fit, Pilot
from posfn._latent.terms import Bends, TableFeatures

# At their full size the components would stand in for the pilot, and extrapolate at random.
_COMPONENT_SHARE = 0.3
_BENDS, _BEND_HEIGHT, _BEND_WIDTH = 6, 0.5, 0.15  # the width is beside the fit's spread
# Of the kernel's own constant. A larger one is free of the penalty, and rises as the slope shrinks:
# at 10, totals on rain were 12% high, and with the intercept alone 8% low.
_LEVEL = 1.0


@dataclass(frozen=True)
class Directions:
    """The features, and their values on the pilot's exact rows to about single precision."""

    features: TableFeatures
    linear: FloatArray  #: before the bends

    def basis(self, first: FloatArray | None = None) -> FloatArray:
        """Return the values, with those of the pilot's fit replaced if `first` is given."""
        return self.features.with_first(self.linear, self.linear[:, 0] if first is None else first)


def find_directions(
    pilot: Pilot,
    fit: Fit,
    count: int | None,
    *,
    intercept: bool,
    reach: float,
    extra: FloatArray | None = None,
) -> Directions:
    """Return up to `count` features beside the intercept.

    The fit has a coefficient near 1. The components are `reach` times as large as in the kernel,
    so with the fit's norm as their reach, one penalty shrinks them all as the kernel's norm would.
    `extra` holds the thin features' weights for a function that comes before the components.
    """
    room = pilot.thin.shape[1] + _BENDS + 2 if count is None else max(count, 2)
    n_bends = min(_BENDS, (room - 2) // 2)
    others = reach * _COMPONENT_SHARE * pilot.components
    if extra is not None:
        others = np.column_stack([extra, others])
    others = others[:, : room - 2 - n_bends]
    weights = np.column_stack([np.zeros(len(others)), others])
    linear = pilot.thin @ weights
    offsets = -linear.mean(axis=0)
    offsets[0] = _LEVEL
    spread = float(fit.values.std()) or 1.0
    knots = np.quantile(fit.values, (np.arange(n_bends) + 0.5) / max(n_bends, 1))
    bends = Bends(knots, _BEND_WIDTH * spread, _BEND_HEIGHT)
    features = replace(pilot.features(fit, weights, offsets), bends=bends, intercept=intercept)
    return Directions(features, np.column_stack([fit.values, linear + offsets]))
