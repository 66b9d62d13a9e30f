"""A Gaussian process with a learned table kernel, and its values on rows that it did not see."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from posfn._base.typing import FloatArray
from posfn._columns.columns import Columns
from posfn._heads.folds import Split
from posfn._heads.task import Settings
from posfn._latent.learning import learn_table_kernel
from posfn._latent.model import Pilot
from posfn._latent.rows import Roots
from posfn._latent.terms import TableFeatures


@dataclass(frozen=True)
class Smoothed:
    """A fit as features: for new rows, and cross-fitted on the rows that it learned from."""

    features: TableFeatures  #: the fit less its level, then the kernel's principal components
    level: float
    crossed: FloatArray  #: the features on the rows, the first from fits that held each out


def smooth(
    columns: Columns, data: Roots, splits: list[Split], settings: Settings, n_components: int = 0
) -> Smoothed:
    """Fit `data.values`, which may have any sign. A row that no split tests keeps its own fit."""
    kernel = learn_table_kernel(columns, data, settings.seed, settings.report)
    pilot = Pilot(kernel.terms, data, settings.seed)
    whole = pilot.fit()
    # Threads share the pilot's matrix, which is too large to send to a process.
    fits = Parallel(settings.n_jobs, require="sharedmem")(
        delayed(pilot.fit)(train) for train, _ in splits
    )
    values = whole.values.copy()
    for fit, (_, test) in zip(fits, splits, strict=True):
        values[test] = fit.values[test]
    weights = (
        pilot.components[:, :n_components] if n_components else np.zeros((len(whole.weights), 0))
    )
    others = pilot.thin @ weights
    features = pilot.features(whole, weights, -others.mean(axis=0))
    crossed = np.column_stack([values, others - others.mean(axis=0)])
    return Smoothed(features, float(pilot.level), crossed)
