"""The regressor inside scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from sklearn.inspection import PartialDependenceDisplay
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from posfn import SoSRegressor

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
Y = X[:, 0] ** 2 + np.maximum(X[:, 1], 0)


def expected_failures(estimator):
    if estimator.alpha != "auto":
        return {}
    reason = "The check passes its own splits, under which each copy of a row is an observation."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [SoSRegressor(), SoSRegressor(RBF(3.0), alpha=0.1)],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check, one_draw):
    check(estimator)


def test_targets_are_tagged_positive():
    assert get_tags(SoSRegressor()).target_tags.positive_only


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SoSRegressor(RBF(1.0)))
    grid = {"sosregressor__alpha": [1e-3, 1e3], "sosregressor__kernel__length_scale": [0.05, 2.0]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, Y)
    assert search.best_estimator_[-1].alpha_ == 1e-3
    assert search.best_estimator_[-1].kernel_.length_scale == 2.0
    assert search.best_score_ > 0.9


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(X, columns=["a", "b"])


@pytest.fixture(scope="module")
def model(frame):
    return SoSRegressor().fit(frame, pd.Series(Y))


def test_data_frames(model, frame):
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_allclose(model.predict(frame), SoSRegressor().fit(X, Y).predict(X), atol=1e-4)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a"]])


def test_pickling(model, frame):
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict(frame), model.predict(frame))
    assert copy.certificate_ == model.certificate_


def test_partial_dependence(model, frame):
    display = PartialDependenceDisplay.from_estimator(
        model, frame, ["a"], grid_resolution=9, ax=Figure().subplots()
    )
    result = display.pd_results[0]
    expected = result["grid_values"][0] ** 2 + np.maximum(X[:, 1], 0).mean()
    assert_allclose(result["average"][0], expected, atol=0.05)
