import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from posfn.datasets import load_seattle_rain, load_sunspots

each_loader = pytest.mark.parametrize("load", [load_sunspots, load_seattle_rain])


def test_sunspots_cover_every_year():
    sunspots = load_sunspots()
    assert_array_equal(sunspots.data, np.arange(1700, 2009)[:, None])
    assert_array_equal(sunspots.target[[0, 1, -1]], [5, 11, 2.9])
    assert (sunspots.feature_names, sunspots.target_name) == (["year"], "sunspots")


def test_seattle_rain_covers_every_day():
    rain = load_seattle_rain()
    assert_array_equal(rain.data[:, 0], pd.date_range("2012-01-01", "2015-12-31").day_of_year)
    assert_array_equal([*rain.data[1], rain.target[1]], [2, 10.6, 2.8, 4.5, 10.9])
    assert rain.target_name == "precipitation"


@each_loader
def test_data_is_complete_non_negative_and_credited(load):
    bunch = load()
    assert np.isfinite(bunch.data).all()
    assert bunch.target.min() == 0
    assert bunch.frame is None
    assert "NOAA" in bunch.DESCR


@each_loader
@pytest.mark.parametrize("as_frame", [False, True])
def test_every_form_holds_the_same_numbers(load, as_frame):
    X, y = load(return_X_y=True, as_frame=as_frame)
    assert_array_equal(X, load().data)
    assert_array_equal(y, load().target)


@each_loader
def test_frames_are_labelled(load):
    bunch = load(as_frame=True)
    assert list(bunch.data.columns) == bunch.feature_names
    assert bunch.target.name == bunch.target_name
    assert list(bunch.frame.columns) == [*bunch.feature_names, bunch.target_name]


def test_only_frames_need_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    load_sunspots()
    with pytest.raises(ImportError, match="as_frame=True needs pandas"):
        load_sunspots(as_frame=True)
