"""The pictures of a distribution show the model's own numbers."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from posfn import SoSDistributionRegressor, SoSRegressor
from posfn.plot import plot_calibration, plot_distribution

RNG = np.random.default_rng(0)
X, ROWS = RNG.uniform(size=(2_000, 1)), [[0.2], [0.8]]
TARGETS = {
    "counts": RNG.poisson(1 + 4 * X[:, 0]),
    "amounts": RNG.gamma(2 + 3 * X[:, 0]) * (RNG.random(2_000) < 0.7),
}


@cache
def fitted(name):
    return SoSDistributionRegressor().fit(X[:1_000], pd.Series(TARGETS[name][:1_000], name="$y_$"))


@pytest.mark.parametrize("name", TARGETS)
def test_each_kind_is_the_models_own(name):
    model, figure = fitted(name), Figure()
    axes = dict(zip(("density", "cdf", "survival", "hazard"), figure.subplots(4), strict=True))
    for kind, ax in axes.items():
        plot_distribution(model, ROWS, kind=kind, labels=["$a_$", "_b"], ax=ax)
    figure.draw_without_rendering()  # mathtext would fail on these names
    (x, density), (values, cdf), (_, alive), (_, rates) = (
        ax.lines[1].get_data() for ax in axes.values()
    )
    assert_allclose([cdf, 1 - alive], [model.cdf(ROWS, values)[1]] * 2)
    assert_allclose(rates, model.hazard(ROWS, values)[1])
    at_floor = cdf[0] * (name == "amounts")
    assert at_floor + density.sum() * (x[1] - x[0]) == pytest.approx(cdf[-1])
    assert [text.get_text() for text in axes["cdf"].get_legend().get_texts()] == ["$a_$", "_b"]


@pytest.mark.parametrize("name", TARGETS)
def test_calibration_tells_right_rows_from_wrong_ones(name):
    def miss(y, **options):
        ax = plot_calibration(fitted(name), X[1_000:], y, ax=Figure().subplots(), **options)
        return np.abs(np.diff(ax.lines[0].get_xydata())).max()

    y, ends = TARGETS[name][1_000:], np.arange(1_000) % 7
    assert miss(y) < 0.06
    assert miss(np.minimum(y, ends), censored=y > ends) < 0.06
    assert miss(np.minimum(y, ends)) > 0.12


def test_bad_input():
    for options, message in [
        ({"X": X}, "at most 10 rows"),
        ({"kind": "pdf"}, "kind"),
        ({"labels": ["a"]}, "labels"),
        ({"model": SoSRegressor()}, "model must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_distribution(**{"model": fitted("counts"), "X": ROWS} | options)
