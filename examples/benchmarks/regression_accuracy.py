"""Default `SoSRegressor` on seven real data sets, against the reference errors.

Also reports the largest prediction in a box twice the training range, over the largest
target, and predicted over observed totals on the held-out rows.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from protocol import doubled_box, out_of_fold
from real_data import SMALL_SETS
from scipy.stats import gmean

from posfn import SoSRegressor


def run_fold(X, y, X_test):
    model = SoSRegressor().fit(X, y)
    peak = model.predict(doubled_box(X)).max() / y.max()
    return model.predict(X_test), [peak], [model.certificate_.converged]


def main():
    reference = pd.read_csv(Path(__file__).with_name("baseline_rmse.csv"), index_col="dataset")
    rows = {}
    for name in SMALL_SETS:
        observed, predicted, peaks, converged = out_of_fold(name, run_fold)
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
