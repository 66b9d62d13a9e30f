"""Default `SoSQuantileRegressor` on seven real data sets, against gradient boosting.

Boosting runs with its defaults, one model a level, and is then sorted and clipped at zero.
"""

import numpy as np
import pandas as pd
from protocol import doubled_box, out_of_fold
from real_data import SMALL_SETS
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss

from posfn import SoSQuantileRegressor

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def run_fold(X, y, X_test):
    model = SoSQuantileRegressor(LEVELS).fit(X, y)
    boosters = [HistGradientBoostingRegressor(loss="quantile", quantile=level) for level in LEVELS]
    boosted = np.column_stack([booster.fit(X, y).predict(X_test) for booster in boosters])
    crossings = np.sum(np.diff(model.predict(doubled_box(X)), prepend=0) < 0)
    checks = [crossings], [model.certificate_.converged]
    return model.predict(X_test), model.predict_interval(X_test), boosted, *checks


def pinball(y, quantiles):
    pairs = zip(LEVELS, quantiles.T, strict=True)
    return np.mean([mean_pinball_loss(y, column, alpha=level) for level, column in pairs])


def main():
    rows = {}
    for name in SMALL_SETS:
        y, ours, interval, boosted, crossings, converged = out_of_fold(name, run_fold)
        rows[name] = {
            "pinball": pinball(y, ours),
            "/boosting": pinball(y, ours) / pinball(y, np.maximum(np.sort(boosted), 0)),
            "coverage": np.mean((interval[:, 0] <= y) & (y <= interval[:, 1])),
            "crossings": crossings.sum(),
            "boosting crosses": np.mean(np.any(np.diff(boosted) < 0, axis=1)),
            "converged": converged.all(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(3).to_string())
    print(f"Geometric mean over boosting: {gmean(table['/boosting']):.3f}")
    print(f"Mean coverage of the 90% interval: {table.coverage.mean():.3f}")


if __name__ == "__main__":
    main()
