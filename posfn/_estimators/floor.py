"""Refuse a target that a model with a floor cannot follow."""

import numpy as np

from posfn._heads.task import Sample

_MOSTLY = 2 / 3
_DEVIATIONS = 2.9  # noise round a mean that is on the floor puts half of the rows below it


def check_floor(sample: Sample, floor: float, level: float = 0.0) -> None:
    """Raise if y is mostly below the floor, and so is its quantile at the lowest fitted `level`."""
    assert sample.y is not None
    y, shares = sample.y[sample.rows], sample.weights[sample.rows] / sample.weights.sum()
    below = shares @ ((y < floor) & (y != 0))  # rare counts are mostly 0, whatever their mean
    by_chance = (1 + _DEVIATIONS * np.linalg.norm(shares)) / 2
    if below > max(_MOSTLY, by_chance, level):
        raise ValueError(
            f"{below:.0%} of y is below lower_bound={floor:g}, and no prediction can be. Set "
            f"lower_bound to a value that y does not fall below, such as {y.min():g}, or change "
            "the sign of y."
        )
