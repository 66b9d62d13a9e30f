"""Integer codes too large for a float, such as 64-bit identifiers, stay distinct."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneGroupOut

from posfn import SoSRegressor
from posfn._columns.frames import raw_columns
from posfn._columns.schema import table_schema
from posfn._estimators.base import check_groups

CODES = [2**62 + step for step in range(4)]
WITH_MISSING = [*CODES, None]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"id": CODES}),
        pd.DataFrame({"id": np.array(CODES, np.uint64) + 2**63}),
        pd.DataFrame({"id": pd.array(WITH_MISSING, "Int64")}),
        pd.DataFrame({"id": pd.Categorical(WITH_MISSING, categories=CODES)}),
        pl.DataFrame({"id": WITH_MISSING}),
        -np.array(CODES)[:, None],
        np.array(WITH_MISSING, object)[:, None],
        np.ma.masked_equal([*CODES, 0], 0)[:, None],
        [[code, 0.5] for code in CODES],
        [[Decimal(code)] for code in CODES],
    ],
)
def test_each_code_is_a_label(X):
    columns = table_schema(raw_columns(X), [0], None, np.ones(len(X), bool))
    assert_array_equal(columns.encode(X)[:, 0], [0, 1, 2, 3, np.nan][: len(X)])


def test_neighbouring_codes_get_their_own_predictions():
    X, y = pd.DataFrame({"id": CODES * 10}), np.tile([1.0, 9.0, 4.0, 6.0], 10)
    model = SoSRegressor(categorical_features=["id"]).fit(X, y, groups=X["id"].astype("Int64"))
    assert len(np.unique(model.predict(X))) == 4
    model.fit(X, y)
    assert_allclose(model.predict(pl.DataFrame({"id": CODES})), y[:4], atol=0.3)
    with pytest.warns(UserWarning, match=f"never saw: {2**62 + 4}"):
        model.predict(pd.DataFrame({"id": [2**62 + 4]}))


def test_codes_that_are_already_floats_warn():
    with pytest.warns(UserWarning, match="rounding may have merged"):
        table_schema(raw_columns(np.array(CODES, float)[:, None]), [0], None, slice(None))


@pytest.mark.parametrize(
    "groups",
    [pd.Series(CODES, dtype="Int64"), pl.Series(CODES), np.array(CODES), [-1, 0, 2**63, 2**63 + 1]],
)
def test_each_code_is_a_group(groups):
    assert LeaveOneGroupOut().get_n_splits(groups=check_groups(groups, 4)) == 4
