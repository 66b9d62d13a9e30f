"""Times in any kind of zone give the fit of the same times on that zone's clock."""

import datetime
import pickle
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytz
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSIntensity, SoSRegressor

HOUR = datetime.timedelta(hours=1)
# The clocks of New York change on the 14th, and those of Paris on the 28th.
INSTANTS = pd.Series(pd.date_range("2021-03-10", periods=100, freq="5h", tz="UTC"), name="at")
ZONES = {
    "name": "America/New_York",
    "zoneinfo": ZoneInfo("Europe/Paris"),
    "pytz": pytz.timezone("America/New_York"),
    "pytz offset": pytz.FixedOffset(-480),
    "dateutil": "dateutil/America/New_York",
    "dateutil offset": dateutil.tz.tzoffset("IST", 19_800),
    "dateutil utc": dateutil.tz.tzutc(),
    "local": dateutil.tz.tzlocal(),
    "named offset": datetime.timezone(-8 * HOUR, "PST"),
    "offset with a zone's name": datetime.timezone(HOUR, "CET"),
    "text offset": "+05:45",
}


def in_zone(zone):
    """Return the instants in a zone, and the same on its clock with no zone."""
    try:
        times = INSTANTS.dt.tz_convert(zone)
        return times, times.dt.tz_localize(None)
    except AttributeError:
        pytest.skip("pandas 2 cannot use the files of dateutil 4")


@pytest.mark.parametrize("as_objects", [False, True])
@pytest.mark.parametrize("zone", ZONES)
def test_a_regressor_reads_the_zones_clock(zone, as_objects):
    times, clock = in_zone(ZONES[zone])
    y = 2 + np.sin(2 * np.pi * clock.dt.hour / 24)
    additive = SoSRegressor(interactions=False, link="log")
    expected = additive.fit(clock.to_frame(), y).predict(clock.to_frame())
    table = (times.astype(object) if as_objects else times).to_frame()
    model = pickle.loads(pickle.dumps(additive.fit(table, y)))
    assert_allclose(model.predict(table), expected)
    assert_allclose(model.predict(INSTANTS.to_frame()), expected)


EVENTS = {
    **{zone: lambda times: times for zone in ZONES},
    "index": pd.DatetimeIndex,
    "arrow array": pa.array,
    "arrow table": lambda times: pa.table({"at": times}),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("form", EVENTS)
def test_a_window_is_on_the_zones_clock(form):
    times, clock = in_zone(ZONES.get(form, "America/New_York"))
    rate = SoSIntensity([("2021-03-09", "2021-04-02")], kernel=RBF(2.0), alpha=0.1)
    box = [("2021-03-30 09:00", "2021-03-30 17:00")]
    expected = rate.fit(clock).expected_count(box)
    assert rate.fit(EVENTS[form](times)).expected_count(box) == pytest.approx(expected)


def test_dates_with_and_without_a_zone_do_not_mix():
    times = pd.Series([*INSTANTS[1:], pd.Timestamp("2021-01-01")], name="at")
    with pytest.raises(ValueError, match="'at' mixes dates that have a time zone"):
        SoSRegressor().fit(times.to_frame(), np.ones(len(times)))
