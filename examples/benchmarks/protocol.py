"""The folds and probe points that the accuracy benchmarks share."""

import numpy as np
from joblib import Parallel, delayed
from real_data import load
from scipy.stats import qmc
from sklearn.model_selection import KFold


def out_of_fold(name, run_fold):
    """Return the held-out targets, then each result of `run_fold(X, y, X_test)`, pooled."""
    X, y = load(name)
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    results = Parallel(n_jobs=-1)(
        delayed(run_fold)(X[train], y[train], X[test]) for train, test in folds
    )
    observed = np.concatenate([y[test] for _, test in folds])
    return observed, *map(np.concatenate, zip(*results, strict=True))


def doubled_box(X):
    """Return points that fill a box of twice the range of X, its corners included."""
    low, high = X.min(axis=0), X.max(axis=0)
    corners = np.indices([2] * X.shape[1]).reshape(X.shape[1], -1).T
    unit = np.vstack([qmc.Halton(X.shape[1], seed=0).random(20_000), corners])
    return low + (2 * unit - 0.5) * (high - low)
