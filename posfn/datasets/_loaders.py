"""Read the bundled CSV files."""

from importlib.resources import files
from typing import Any

import numpy as np
from sklearn.utils import Bunch

_SUNSPOTS = """\
Yearly sunspot activity, 1700 to 2008 (309 rows).

Feature: year.
Target: sunspots, the year's mean sunspot number.

Credit: NOAA National Geophysical Data Center, as distributed with statsmodels. Public domain.
"""

_SEATTLE_RAIN = """\
Daily weather in Seattle, 2012 to 2015, in date order (1,461 rows).

Features: day_of_year (from 1), temp_max and temp_min (degrees Celsius), wind (m/s).
Target: precipitation (mm), which is zero on most days.

Credit: NOAA, as distributed with vega-datasets (seattle-weather). Public domain.
"""


def load_sunspots(*, return_X_y: bool = False, as_frame: bool = False) -> Bunch | tuple[Any, Any]:
    """Load yearly sunspot numbers, 1700 to 2008, from NOAA.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a `Bunch`.
    as_frame : bool, default=False
        Give `data` as a pandas DataFrame and `target` as a Series. Needs pandas.

    Returns
    -------
    Bunch or tuple
        `data` of shape (309, 1), `target` of shape (309,), `feature_names`, `target_name`,
        `DESCR`, and `frame`, which holds every column if `as_frame` and is None otherwise.

    Examples
    --------
    >>> from posfn.datasets import load_sunspots
    >>> X, y = load_sunspots(return_X_y=True)
    >>> print(X[y.argmax()], y.max())
    [1957.] 190.2
    """
    return _load("sunspots.csv", _SUNSPOTS, return_X_y=return_X_y, as_frame=as_frame)


def load_seattle_rain(
    *, return_X_y: bool = False, as_frame: bool = False
) -> Bunch | tuple[Any, Any]:
    """Load Seattle's daily precipitation in millimetres, 2012 to 2015, from NOAA.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a `Bunch`.
    as_frame : bool, default=False
        Give `data` as a pandas DataFrame and `target` as a Series. Needs pandas.

    Returns
    -------
    Bunch or tuple
        `data` of shape (1461, 4), `target` of shape (1461,), `feature_names`, `target_name`,
        `DESCR`, and `frame`, which holds every column if `as_frame` and is None otherwise.

    Examples
    --------
    >>> from posfn.datasets import load_seattle_rain
    >>> rain = load_seattle_rain()
    >>> rain.feature_names
    ['day_of_year', 'temp_max', 'temp_min', 'wind']
    >>> print(f"{(rain.target == 0).mean():.0%} of days are dry")
    57% of days are dry
    """
    return _load("seattle_rain.csv", _SEATTLE_RAIN, return_X_y=return_X_y, as_frame=as_frame)


def _load(
    filename: str, description: str, *, return_X_y: bool, as_frame: bool
) -> Bunch | tuple[Any, Any]:
    header, *rows = files("posfn.datasets").joinpath(filename).read_text("utf-8").splitlines()
    *feature_names, target_name = header.split(",")
    table = np.loadtxt(rows, delimiter=",")
    if as_frame:
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("as_frame=True needs pandas: pip install pandas") from error
        frame = pd.DataFrame(table, columns=[*feature_names, target_name])
        data, target = frame[feature_names], frame[target_name]
    else:
        frame, data, target = None, table[:, :-1].copy(), table[:, -1].copy()
    if return_X_y:
        return data, target
    return Bunch(
        data=data,
        target=target,
        frame=frame,
        feature_names=feature_names,
        target_name=target_name,
        DESCR=description,
    )
