"""The peers on tables. Each takes the raw frame, and encodes it as it needs.

Only LightGBM is tuned. The others keep their defaults.
"""

from itertools import product

import lightgbm
import numpy as np
import pandas as pd
from peers import catboost
from protocol import LEVELS
from quantile_forest import RandomForestQuantileRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

CALENDAR = ("year", "month", "dayofyear", "dayofweek")


def encode(frame, gap="missing"):
    """Turn a date into a running day and calendar numbers, and text into categories."""
    columns = {}
    for name, column in frame.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            columns[name] = (column - pd.Timestamp(0)).dt.days
            columns |= {f"{name} {part}": getattr(column.dt, part) for part in CALENDAR}
        elif pd.api.types.is_numeric_dtype(column):
            columns[name] = column.astype(float)
        else:
            columns[name] = column.astype(object).fillna(gap).astype("category")
    return pd.DataFrame(columns)


class CatBoost:
    def __init__(self, loss):
        self.loss = loss

    def fit(self, X, y):
        X = encode(X)
        # Its Poisson fit starts from a mean of 1, and diverges on counts far above that.
        self.unit = np.mean(y) if self.loss == "Poisson" else 1.0
        self.booster = catboost(self.loss, one_hot_max_size=50)
        self.booster.fit(X, y / self.unit, cat_features=list(X.select_dtypes("category")))
        return self

    def predict(self, X):
        return self.unit * self.booster.predict(encode(X))


class TunedLightGBM:
    """The mean of the best two of a few boosters, each stopped early on a fifth of the rows."""

    def fit(self, X, y):
        self.unit = np.mean(y)
        X, y, is_large = encode(X), y / self.unit, len(y) > 20_000
        held = np.random.default_rng(1).random(len(y)) < 0.2
        # Without the filter, one binned copy serves every leaf size.
        binning = {"feature_pre_filter": False, "verbose": -1}
        train = lightgbm.Dataset(X[~held], y[~held], params=binning, free_raw_data=False)
        trials = []
        for options in self._grid(is_large):
            booster = lightgbm.train(
                options,
                train,
                num_boost_round=1_000 if is_large else 1_500,
                valid_sets=[lightgbm.Dataset(X[held], y[held], reference=train, params=binning)],
                callbacks=[lightgbm.early_stopping(40, verbose=False)],
            )
            rounds = int(1.1 * booster.best_iteration) + 1  # the refit has more rows
            trials.append((booster.best_score["valid_0"]["l2"], rounds, options))
        trials.sort(key=lambda trial: trial[0])
        self.boosters = [
            lightgbm.train(options, lightgbm.Dataset(X, y, params={"verbose": -1}), rounds)
            for _, rounds, options in trials[:2]
        ]
        return self

    def predict(self, X):
        X = encode(X)
        return self.unit * np.mean([booster.predict(X) for booster in self.boosters], axis=0)

    @staticmethod
    def _grid(is_large):
        trees = [(31, 20), (255, 20)] if is_large else [(6, 10), (31, 10), (63, 40)]
        for objective, (leaves, leaf_size) in product(["l2", "tweedie"], trees):
            yield {
                "objective": objective,
                "tweedie_variance_power": 1.2,
                "metric": "l2",
                "num_leaves": leaves,
                "min_data_in_leaf": leaf_size,
                "min_data_per_group": 10,
                "learning_rate": 0.1 if is_large else 0.05,
                "feature_fraction": 0.7,
                "bagging_fraction": 0.8,
                "bagging_freq": 1,
                "seed": 0,
                "verbose": -1,
            }


def hist_boosting(loss):
    booster = HistGradientBoostingRegressor(loss=loss, random_state=0)
    return make_pipeline(FunctionTransformer(encode), booster)


def quantile_forest():
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_exclude="category")),
        (one_hot, make_column_selector(dtype_include="category")),
    )
    forest = RandomForestQuantileRegressor(
        min_samples_leaf=5,
        max_samples_leaf=None,
        max_features=0.5,
        default_quantiles=list(LEVELS),
        n_jobs=-1,
        random_state=0,
    )
    return make_pipeline(FunctionTransformer(encode), numbers, forest)
