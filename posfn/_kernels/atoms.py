"""The features and the cone together: the smaller cones put a cone atom on rows of X."""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._kernels.kernels import is_strictly_positive_definite
from posfn._kernels.landmarks import Budget, KernelFeatures, fit_features
from posfn._solvers.cones import Cone
from posfn._solvers.solver import Solver

_AUTO_ATOMS = 1_000
_PROBE_LANDMARKS = 400  # more than any CVXPY model can hold, with a row for each


def fit_cone(
    name: str,
    kernel: Kernel,
    X: FloatArray,
    n_components: int | str | None,
    *,
    intercept: bool,
    seed: int,
    solver: Solver | None = None,
    budget: Budget | None = None,
) -> tuple[KernelFeatures, Cone, IntArray]:
    """Return the features, the cone, and the rows of X that carry its cone atoms.

    The two smaller cones put a cone atom on every row, unless `n_components` asks for fewer. A
    full cone that is too large for `solver` is refused without finding every landmark.
    """
    if name == "full" and solver and solver.has_size_limit and not isinstance(n_components, str):
        count = min(n_components or len(X), _PROBE_LANDMARKS)
        probe, _ = fit_features(kernel, X, count, intercept=intercept, seed=seed, budget=budget)
        solver.check_size(Cone(), n_rows=len(X), order=probe.size)
    on_every_row = name != "full" and _uses_every_row(n_components, len(X))
    if on_every_row and len(X) > limits.CONE_ATOMS:
        raise ValueError(
            f"cone={name!r} with a cone atom on each of {len(X):,} rows is too large for memory "
            f"(limit {limits.CONE_ATOMS:,}). Use cone='full', or a smaller n_components."
        )
    features, rows = fit_features(
        kernel,
        X,
        None if on_every_row else n_components,
        intercept=intercept,
        seed=seed,
        budget=budget,
    )
    if name == "full":
        return features, Cone(), rows
    if on_every_row:
        rows = np.arange(len(X))
    return features, Cone(name, features(X[rows]), is_strictly_positive_definite(kernel)), rows


def _uses_every_row(n_components: int | str | None, n_rows: int) -> bool:
    if isinstance(n_components, str):
        return n_rows <= _AUTO_ATOMS
    return n_components is None or n_components >= n_rows
