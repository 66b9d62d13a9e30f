"""One standard form for y and every a * y + b.

The rows are sorted by their targets before they are shuffled into folds, and other folds give
another fit. So the standard form must have the same sign, and the same ties, in any units.
"""

from dataclasses import replace

import numpy as np

from posfn._base.typing import FloatArray
from posfn._heads.task import Sample

_STEP = 2.0**-32  # in deviations of y: far above round-off, and below the least fitted noise
_CLEAR_SKEW = 1e-6


def standardised(sample: Sample) -> tuple[Sample, float, float]:
    """Return the sample with (y - centre) / scale as its targets, the centre and a signed scale."""
    assert sample.y is not None
    y = sample.y[sample.rows]
    centre = float(np.median(y))
    scale = float(np.std(y - centre)) or abs(centre) or 1.0
    # Labels with equal sums of y would otherwise be ordered by round-off.
    standard = np.zeros(len(sample.y))
    standard[sample.rows] = np.round((y - centre) / scale / _STEP) * _STEP
    sign = _sign_of_skew(sample, standard[sample.rows])
    return replace(sample, y=sign * standard), centre, sign * scale


def _sign_of_skew(sample: Sample, y: FloatArray) -> float:
    """Return the side of the longer tail. Ranks have none, so then the first skewed input says."""
    assert sample.columns is not None
    weights = sample.weights[sample.rows]
    cubes = weights * y**3
    # Numbers come first, since the order of labels depends on their names.
    order = np.argsort([column.kind == "labels" for column in sample.columns.each], kind="stable")
    inputs = np.nan_to_num(sample.X[np.ix_(sample.rows, order)], nan=np.inf)
    owners = np.unique(inputs, axis=0, return_inverse=True)[1].ravel()
    by_input = np.bincount(owners, cubes) / np.bincount(owners, weights)
    skews = np.append(cubes.sum() / weights.sum(), by_input)
    return -1.0 if skews[np.argmax(np.abs(skews) > _CLEAR_SKEW)] < 0 else 1.0
