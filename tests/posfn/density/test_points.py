"""A column that a density cannot read is named."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDensity

X = np.random.default_rng(0).normal(size=20)
DAYS = pd.date_range("2024-01-01", periods=20)


def density():
    return SoSDensity(kernel=RBF(1.0), alpha=0.1)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (DAYS, "column 'odd' of X holds dates.*SoSIntensity"),
        (DAYS - DAYS[0], "column 'odd' of X holds durations"),
        (["a", "b"] * 10, "column 'odd' of X holds labels"),
        (np.where(np.arange(20) == 3, np.nan, X), "column 'odd' of X contains NaN.*row 3"),
    ],
)
def test_fit_and_score_name_the_column(column, message):
    frame = pd.DataFrame({"x": X, "odd": column})
    with pytest.raises(ValueError, match=message):
        density().fit(frame)
    with pytest.raises(ValueError, match=message):
        density().fit(frame.assign(odd=X**2)).score(frame)


def test_a_masked_entry_is_missing():
    with pytest.raises(ValueError, match=r"column 0 of X contains NaN.*row 2"):
        density().fit(np.ma.array(X, mask=np.arange(20) == 2)[:, None])
    with pytest.raises(ValueError, match="sample_weight has masked entries"):
        density().fit(X[:, None], sample_weight=np.ma.array(np.ones(20), mask=X > 1))


def test_times_alone_are_read_as_numbers_with_a_warning():
    seconds = np.arange(20)[:, None]
    with pytest.warns(UserWarning, match=r"durations, which are read .* timedelta64\[s\]"):
        fitted = density().fit(seconds.astype("m8[s]"))
    np.testing.assert_allclose(fitted.score(seconds), density().fit(seconds).score(seconds))


def test_objects_that_convert_to_floats_are_numbers():
    boxed = pd.DataFrame({"x": pd.Series([np.array(x) for x in X], dtype=object)})
    plain = pd.DataFrame({"x": X})
    assert density().fit(boxed).score(boxed) == density().fit(plain).score(plain)


def test_numbers_stored_as_text_are_not_blamed():
    with pytest.raises(ValueError, match="column 'odd' of X holds labels"):
        density().fit(pd.DataFrame({"x": X.astype(str), "odd": ["a", "b"] * 10}))
