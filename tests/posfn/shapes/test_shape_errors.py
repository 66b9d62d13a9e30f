"""What cannot be guaranteed is refused by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSQuantileRegressor, SoSRegressor

X = pd.DataFrame({"dose": np.arange(12.0), "hour": np.arange(12) * 2, "site": list("ab") * 6})
Y = np.linspace(0, 1, 12)
RISING = {"monotonic_cst": {"dose": 1}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": {"site": 1}}, "monotonic_cst .* 'site', which is categorical"),
        ({"curvature_cst": [0, 0, -1]}, "curvature_cst .* 'site', which is categorical"),
        ({"monotonic_cst": [0, 1, 0], "categorical_features": [1]}, "'hour', which is categorical"),
        ({"monotonic_cst": {"hour": 1}, "periodic_features": {"hour": 24}}, "which is periodic"),
        ({"monotonic_cst": {"Dose": 1}}, "monotonic_cst names 'Dose', which is neither"),
        ({"monotonic_cst": {"Dose": 0}}, "monotonic_cst names 'Dose', which is neither"),
        ({"curvature_cst": {3: 1}}, "curvature_cst names 3"),
        ({"monotonic_cst": {"dose": 1, 0: -1}}, "names a column twice"),
        ({"monotonic_cst": [1, 0]}, "has 2 entries, but X has 3"),
        ({"monotonic_cst": [2, 0, 0]}, "-1, 0 or 1 .* got 2 for column 'dose'"),
        ({"monotonic_cst": {"dose": "up"}}, "-1, 0 or 1"),
        ({"monotonic_cst": 1}, "must be a dict of columns, or a list"),
        ({"curvature_cst": [1, 1, 0]}, r"one column convex or concave; got \['dose', 'hour'\]"),
        ({"upper_bound": 1.0, "lower_bound": 1.0}, "upper_bound must be above lower_bound"),
        ({"upper_bound": np.nan}, "upper_bound must be a finite number"),
        ({"upper_bound": 2.0, "loss": "binomial"}, "from 0 to 1 under loss='binomial'"),
        ({"lower_bound": -1.0, "loss": "binomial"}, "from 0 to 1 under loss='binomial'"),
        ({"curvature_cst": [1, 0, 0], "upper_bound": 2}, "curvature_cst cannot be combined"),
        ({"curvature_cst": [-1, 0, 0], "loss": "binomial"}, "curvature_cst cannot be combined"),
        (RISING | {"cone": "diagonal"}, "cone='diagonal' cannot be combined"),
        (RISING | {"fit_intercept": False}, "fit_intercept=False cannot be combined"),
        (RISING | {"trace_penalty": 1.0}, "trace_penalty cannot be combined"),
        (RISING | {"penalty": "trace"}, "penalty='trace' cannot be combined"),
        (RISING | {"solver": "factored"}, "solver='factored' cannot be combined"),
    ],
)
def test_the_error_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        SoSRegressor(**options).fit(X, Y)


def test_quantiles_are_checked_alike():
    with pytest.raises(ValueError, match="'site', which is categorical"):
        SoSQuantileRegressor(monotonic_cst={"site": 1}).fit(X, Y)
    with pytest.raises(ValueError, match="upper_bound must be above lower_bound"):
        SoSQuantileRegressor(upper_bound=-1).fit(X, Y)


@pytest.mark.parametrize("stray", [-0.1, 30])
def test_a_proportion_outside_the_unit_interval(stray):
    with pytest.raises(ValueError, match=f"y must be proportions .* row 3 has {stray}"):
        SoSRegressor(loss="binomial").fit(X, np.where(np.arange(12) == 3, stray, Y))


def test_signs_of_zero_are_no_shape():
    x = X[["dose"]].to_numpy()
    plain = SoSRegressor(RBF(3.0), alpha=0.1, match_total=True).fit(x, Y).predict(x)
    zeros = SoSRegressor(RBF(3.0), alpha=0.1, match_total=True, monotonic_cst=[0])
    assert_array_equal(zeros.fit(x, Y).predict(x), plain)
