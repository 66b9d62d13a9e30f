"""A first look at the targets that outliers cannot sway: their neighbours' medians."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from posfn._base.linalg import spreads_of
from posfn._base.typing import FloatArray
from posfn._columns.aspects import find_aspects
from posfn._columns.coordinates import evaluate
from posfn._heads.task import Sample

_NEIGHBOURS, _NOISE_ROWS = 7, 3_000


@dataclass(frozen=True)
class LocalMedians:
    medians: FloatArray  #: of the neighbours' y, on a sample of the rows
    noise: float  #: the spread of y about them


def local_medians(sample: Sample) -> LocalMedians:
    """Return the median of each row's neighbours, without the row itself."""
    assert sample.y is not None
    rows = sample.rows
    kept = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:_NOISE_ROWS])]
    X, y = sample.X[kept], sample.y[kept]
    if len(kept) == 1:
        return LocalMedians(y, abs(float(y[0])) or 1.0)
    if sample.columns is not None and sample.columns.takes_missing:
        aspects = find_aspects(sample.columns, X, y)
        points = np.column_stack([evaluate(tuple(a.inputs for a in aspects), X), np.zeros(len(X))])
    else:
        points = (X - X.mean(axis=0)) / spreads_of(sample.X[rows])
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(kept) - 1)).fit(points)
    local = np.median(y[search.kneighbors(return_distance=False)], axis=1)
    errors = np.abs(y - local)
    errors = errors[errors > 0]  # a mass of exact zeros says nothing of the noise elsewhere
    return LocalMedians(local, 1.4826 * float(np.median(errors)) if len(errors) else 1.0)
