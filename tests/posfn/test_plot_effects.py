import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from posfn import SoSQuantileRegressor, SoSRegressor
from posfn.plot import plot_band, plot_effects

RNG = np.random.default_rng(0)
X = pd.DataFrame({"cost ($) or $_": RNG.uniform(size=91), "kind": RNG.choice(["$a_$", "b"], 91)})
X["day"] = pd.date_range("2024-01-01", periods=91)
Y = (1 + X.iloc[:, 0] + (X["kind"] == "b") + 0.2 * RNG.uniform(size=91)).rename("$price_$")
TYPICAL = X.iloc[[45]].assign(**{X.columns[0]: X.iloc[:, 0].median(), "kind": X["kind"].mode()[0]})


@pytest.fixture(scope="module")
def model():
    return SoSRegressor().fit(X, Y)


def test_each_panel_is_the_prediction_at_the_typical_row_under_the_users_names(model):
    figure = Figure()
    axes = plot_effects(model, X, pair=("day", "kind"), ax=figure.subplots(2, 2))
    figure.draw_without_rendering()  # mathtext would fail on these names
    assert [ax.get_xlabel() for ax in axes] == [*X.columns, "day"]
    assert [ax.get_ylabel() for ax in axes] == [Y.name] * 3 + ["kind"]
    assert [text.get_text() for text in axes[1].get_xticklabels()] == ["$a_$", "b"]
    rows = pd.concat([TYPICAL] * 2).assign(kind=["$a_$", "b"])
    mean, std = model.predict(rows, return_std=True)
    assert_allclose(axes[1].lines[0].get_ydata(), mean)
    bars = np.array(axes[1].collections[0].get_segments())[:, :, 1]
    assert_allclose(bars, model.predict_band(rows))
    assert_allclose(bars, mean[:, None] + np.outer(std, [-1.64485, 1.64485]), rtol=1e-3)
    corners = axes[3].collections[0].get_array()[:, 0]
    assert_allclose(corners, model.predict(rows.assign(day=X["day"][0])))


def test_a_regressors_band_and_interval(model):
    ax = plot_band(model, X, Y, coverage=0.8, ax=Figure().subplots())
    assert ax.get_legend_handles_labels()[1] == ["80% band of the fit", "fit", "calibrated 80%"]
    first = TYPICAL.assign(**{X.columns[0]: X.iloc[:, 0].min()})
    expected = [*model.predict(first), *model.predict_interval(first, 0.8)[0]]
    assert_allclose([line.get_ydata()[0] for line in ax.lines], expected)


def test_quantiles_show_their_levels():
    model = SoSQuantileRegressor(monotonic_cst=[1, 0, 0], alpha=0.1).fit(X, Y)
    (ax,) = plot_effects(model, X, features=[0], ax=[Figure().subplots()])
    assert ax.get_legend_handles_labels()[1] == ["5% to 95%", "50%"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["size"]}, "each of features must be a position .* got 'size'"),
        ({"features": []}, "nothing to draw"),
        ({"pair": "day"}, "pair must name two different columns"),
        ({"pair": ("day", 2)}, "pair must name two different columns"),
        ({"coverage": 90}, "coverage must be"),
        ({"ax": [None]}, "ax must hold 3 axes"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(ValueError, match=message):
        plot_effects(model, X, **options)


def test_ordered_labels_keep_their_order_and_integer_names_work():
    grade = pd.Categorical(["lo", "mid", "hi"] * 10, ["lo", "mid", "hi"], ordered=True)
    frame = pd.DataFrame({10: grade, 20: np.arange(30.0)})
    model = SoSRegressor().fit(frame, grade.codes + 1.0)
    (ax,) = plot_effects(model, frame, features=[10], ax=[Figure().subplots()])
    assert ax.get_xlabel() == "10"
    assert [text.get_text() for text in ax.get_xticklabels()] == ["lo", "mid", "hi"]
    assert_allclose(ax.lines[0].get_ydata(), [1, 2, 3], atol=0.05)
