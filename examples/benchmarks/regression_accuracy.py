"""Default `SoSRegressor` on seven real data sets, against the reference errors.

Also reports the largest prediction in a box twice the training range, over the largest
target, and predicted over observed totals on the held-out rows.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_data import SMALL_SETS, load
from scipy.stats import gmean, qmc
from sklearn.model_selection import KFold

from posfn import SoSRegressor


def doubled_box(X):
    """Return points that fill a box of twice the range of X, its corners included."""
    low, high = X.min(axis=0), X.max(axis=0)
    corners = np.indices([2] * X.shape[1]).reshape(X.shape[1], -1).T
    unit = np.vstack([qmc.Halton(X.shape[1], seed=0).random(20_000), corners])
    return low + (2 * unit - 0.5) * (high - low)


def run_fold(X, y, train, test):
    model = SoSRegressor().fit(X[train], y[train])
    peak = model.predict(doubled_box(X[train])).max() / y[train].max()
    return y[test], model.predict(X[test]), peak, model.certificate_.converged


def main():
    reference = pd.read_csv(Path(__file__).with_name("baseline_rmse.csv"), index_col="dataset")
    rows = {}
    for name in SMALL_SETS:
        X, y = load(name)
        folds = KFold(5, shuffle=True, random_state=0).split(X)
        results = Parallel(n_jobs=-1)(delayed(run_fold)(X, y, *fold) for fold in folds)
        observed, predicted, peaks, converged = zip(*results, strict=True)
        observed, predicted = np.concatenate(observed), np.concatenate(predicted)
        rmse = np.sqrt(np.mean((predicted - observed) ** 2))
        rows[name] = {
            "rmse": rmse,
            "/ridge": rmse / reference.kernel_ridge[name],
            "/gp": rmse / reference.gaussian_process[name],
            "peak": max(peaks),
            "total": predicted.sum() / observed.sum(),
            "converged": all(converged),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(3))
    print(f"Geometric mean over kernel ridge: {gmean(table['/ridge']):.3f}")
    print(f"Geometric mean over the Gaussian process: {gmean(table['/gp']):.3f}")


if __name__ == "__main__":
    main()
