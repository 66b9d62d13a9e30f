"""Held-out Poisson deviance of `SoSRegressor` on seven real data sets, beside two log-link peers.

The peers are a `PoissonRegressor` on 100 Nystroem features, with gamma and alpha from a grid
search, and gradient boosting with its defaults.
"""

import warnings

import numpy as np
import pandas as pd
from protocol import out_of_fold
from real_data import SMALL_SETS
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from posfn import SoSRegressor


def tuned_nystroem(X, y):
    pipeline = make_pipeline(
        StandardScaler(), Nystroem(random_state=0), PoissonRegressor(solver="newton-cholesky")
    )
    grid = {
        "nystroem__gamma": np.logspace(-1.5, 2.5, 5),
        "poissonregressor__alpha": np.logspace(-5, -1, 3),
    }
    folds = KFold(3, shuffle=True, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the grid's poor corners overflow or do not converge
        return GridSearchCV(pipeline, grid, scoring="neg_mean_poisson_deviance", cv=folds).fit(X, y)


def run_fold(X, y, X_test):
    model = SoSRegressor(loss="poisson").fit(X, y)
    peers = tuned_nystroem(X, y), HistGradientBoostingRegressor(loss="poisson").fit(X, y)
    return *(fit.predict(X_test) for fit in (model, *peers)), [model.certificate_.converged]


def main():
    rows = {}
    for name in SMALL_SETS:
        y, *predictions, converged = out_of_fold(name, run_fold)
        ours, nystroem, boosting = (mean_poisson_deviance(y, each) for each in predictions)
        rows[name] = {
            "deviance": ours,
            "/nystroem": ours / nystroem,
            "/boosting": ours / boosting,
            "converged": converged.all(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(3))
    for peer in ("nystroem", "boosting"):
        print(f"Geometric mean over {peer}: {gmean(table[f'/{peer}']):.3f}")


if __name__ == "__main__":
    main()
