"""A table gives the same fit however it is stored, or a message that names the column."""

import datetime
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSProgram, SoSQuantileRegressor, SoSRegressor
from posfn.plot import plot_band

N = 160
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(N) % 17 == 3, np.nan, RNG.lognormal(size=N)),
        "shop": RNG.choice(["north", "south", "east"], N).astype(object),
        "sale": RNG.uniform(size=N) < 0.4,
        "rooms": RNG.integers(1, 6, N),
        "day": np.datetime64("2020-01-01", "us")
        + RNG.integers(900, size=N) * np.timedelta64(1, "D"),
    }
)
TABLE.loc[[5, 50], "shop"] = None
SHOP = TABLE["shop"].map({"north": 1.0, "south": 3.0, "east": 2.0}).fillna(2.0).to_numpy()
SEASON = 1 + 0.5 * np.sin(2 * np.pi * TABLE["day"].dt.day_of_year.to_numpy() / 365)
TRUTH = (SHOP * SEASON + np.log1p(TABLE["size"].fillna(1)) * (1 + TABLE["sale"])).to_numpy()
Y = TRUTH * RNG.gamma(100, 0.01, N)


@cache
def fitted():
    return SoSRegressor().fit(TABLE, Y)


def in_polars(table):
    columns = {name: table[name].to_numpy() for name in ("size", "sale", "rooms", "day")}
    shops = [shop if isinstance(shop, str) else None for shop in table["shop"]]
    return pl.DataFrame({**columns, "shop": shops}).select(list(table))


FORMS = {
    "category": lambda t: t.astype(
        {"shop": pd.CategoricalDtype(["unused", "south", "north", "east"])}
    ),
    "nullable": lambda t: t.convert_dtypes(),
    "objects": lambda t: t.astype(object),
    "object array": lambda t: t.to_numpy(object),
    "lists": lambda t: t.to_numpy(object).tolist(),
    "nanoseconds": lambda t: t.astype({"day": "M8[ns]"}),
    "python dates": lambda t: t.assign(day=t["day"].dt.date),
    "time zone": lambda t: t.assign(day=t["day"].dt.tz_localize("America/Denver")),
    "other labels": lambda t: t.replace({"shop": {"north": "z", "south": "$a$"}}),
    "other units": lambda t: t.assign(size=t["size"] * 1e-9, rooms=t["rooms"] + 1e6),
    "polars": in_polars,
    "polars types": lambda t: in_polars(t).cast({"day": pl.Date, "shop": pl.Categorical}),
}


def test_a_mixed_table_is_fitted_and_certified():
    assert fitted().certificate_.converged
    assert np.sqrt(np.mean((fitted().predict(TABLE) - TRUTH) ** 2)) < 0.25
    assert list(fitted().feature_names_in_) == list(TABLE)


@pytest.mark.parametrize("form", FORMS)
def test_storage_does_not_change_the_fit(form):
    table = FORMS[form](TABLE)
    assert_allclose(SoSRegressor().fit(table, Y).predict(table), fitted().predict(TABLE), atol=2e-3)


@pytest.mark.parametrize("form", ["category", "nullable", "objects", "nanoseconds", "polars types"])
def test_storage_may_change_after_the_fit(form):
    assert_allclose(fitted().predict(FORMS[form](TABLE)), fitted().predict(TABLE), rtol=1e-9)


def test_row_order_does_not_change_the_fit():
    order = np.random.default_rng(1).permutation(N)
    shuffled = SoSRegressor().fit(TABLE.iloc[order], Y[order])
    assert_allclose(shuffled.predict(TABLE), fitted().predict(TABLE), atol=2e-3)


@pytest.mark.parametrize("named", [["shop"], [1], [False, True, False, False, False]])
def test_codes_are_labels_when_named(named):
    coded = TABLE.assign(shop=TABLE["shop"].map({"north": 7, "south": -1, "east": 0.5}))
    model = SoSRegressor(categorical_features=named).fit(coded, Y)
    assert_allclose(model.predict(coded), fitted().predict(TABLE), atol=2e-3)


def test_the_callers_table_is_left_alone():
    table = TABLE.copy()
    SoSQuantileRegressor().fit(table, Y).predict_interval(table)
    pd.testing.assert_frame_equal(table, TABLE)


def test_dates_are_read_on_the_clock_of_the_fit():
    times = pd.date_range("2021-03-10", periods=240, freq="h", tz="America/New_York")
    y = 5.0 * (times.hour == 9)  # the clocks change on the 14th
    model = SoSRegressor().fit(pd.DataFrame({"at": times}), y)
    assert_allclose(
        model.predict(pd.DataFrame({"at": times.tz_convert("Asia/Tokyo")})), y, atol=0.1
    )
    with pytest.raises(ValueError, match="'at' of X holds dates without a time zone"):
        model.predict(pd.DataFrame({"at": times.tz_localize(None)}))


def test_a_kernel_object_keeps_the_unit_of_its_dates():
    days = TABLE[["day"]]
    model = SoSRegressor(RBF(60 * 86_400e6), alpha=0.1).fit(days, SEASON)
    assert_allclose(model.predict(days.astype("M8[ns]")), model.predict(days))
    assert_allclose(model.function_(days.to_numpy().astype(float)), model.predict(days))
    assert model.score(days, SEASON) > 0.9


@pytest.mark.parametrize("kind", ["M8[M]", "M8[Y]", "m8[M]"])
def test_months_and_years_are_counted(kind):
    counts, y = np.arange(30)[:, None], 2 + np.sin(np.arange(30) / 5)
    model = SoSRegressor(RBF(6.0), alpha=0.1)
    expected = model.fit(counts, y).predict(counts)
    assert_allclose(model.fit(counts.astype(kind), y).predict(counts.astype(kind)), expected)
    assert SoSRegressor().fit(counts.astype(kind), y).score(counts.astype(kind), y) > 0.99


@pytest.mark.parametrize("curvature", [None, {"note": 1}])
def test_a_column_that_was_empty_in_fit_is_ignored_whatever_it_holds_later(curvature):
    table = TABLE[["rooms", "sale"]][:40].assign(note=None)
    model = SoSRegressor(curvature_cst=curvature).fit(table, Y[:40])
    for later in ("late", 5.0, pd.Timestamp("2020-01-01", tz="UTC")):
        assert_array_equal(model.predict(table.assign(note=later)), model.predict(table))


def test_gaps_that_fit_never_saw_get_a_middling_answer():
    rows = TABLE.iloc[:20].assign(day=pd.NaT, rooms=None)
    with pytest.warns(UserWarning, match="'rooms', 'day', which had none in fit"):
        answers = fitted().predict(rows)
    assert_allclose(answers, TRUTH[:20] - (SHOP * (SEASON - 1))[:20], atol=0.8)


def test_a_gap_can_carry_information():
    x = np.where(np.arange(N) % 4 == 0, np.nan, np.linspace(0, 1, N))
    model = SoSRegressor().fit(x[:, None], np.nan_to_num(x, nan=5.0))
    assert_allclose(model.predict([[np.nan], [0.5]]), [5.0, 0.5], atol=0.03)


@pytest.mark.parametrize("label", ["west", "North"])
def test_a_new_label_gets_the_average_level_and_a_warning(label):
    with pytest.warns(UserWarning, match=f"'shop' of X has 1 label.*'{label}'"):
        predicted = fitted().predict(TABLE.assign(shop=label))
    assert predicted.mean() == pytest.approx(Y.mean(), rel=0.1)


def test_numbers_stored_as_text_are_read_with_a_warning():
    with pytest.warns(UserWarning, match="'rooms' of X holds numbers stored as text"):
        model = SoSRegressor().fit(TABLE.assign(rooms=TABLE["rooms"].map("{:.1f}".format)), Y)
    assert_allclose(model.predict(TABLE), fitted().predict(TABLE))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"order-{row}" for row in range(N)], "looks like identifiers"),
        ([f"{row * 37:,}" for row in range(N)], "numbers stored as text, such as '1,036'"),
        (["n/a", *map(str, range(N - 1))], "numbers stored as text, such as 'n/a'"),
        ([f"2021-03-{1 + row % 9:02}" for row in range(N)], "dates stored as text"),
        ([f"{1 + row % 9} March 2021" for row in range(N)], "dates stored as text"),
        ([np.inf, *range(N - 1)], "contains infinity, first in row 0"),
        ([[1]] * N, "holds a list"),
        ([datetime.date(2020, 1, 1), *["soon"] * (N - 1)], "holds a date"),
    ],
)
def test_a_misleading_column_is_named(values, cause):
    with pytest.raises(ValueError, match=f"column 'odd' of X.*{cause}"):
        SoSRegressor().fit(TABLE.assign(odd=values), Y)


@pytest.mark.parametrize(
    ("name", "values"), [("rooms", "many"), ("shop", 1.0), ("day", 3.0), ("day", "2020-02-01")]
)
def test_a_column_that_changed_its_kind_is_named(name, values):
    with pytest.raises(ValueError, match=f"column '{name}' of X holds .* but it held"):
        fitted().predict(TABLE.assign(**{name: values}))


@pytest.mark.parametrize("dtype", [float, "Float64", object])
def test_a_missing_target_is_named(dtype):
    with pytest.raises(ValueError, match=r"column 'price'.*missing value.*row 3"):
        SoSRegressor().fit(TABLE, pd.Series(Y, name="price").mask(TABLE.index == 3).astype(dtype))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical_features": ["shoe"]}, "categorical_features names 'shoe'"),
        ({"categorical_features": "shop"}, "categorical_features must be"),
        ({"periodic_features": {9: 24}}, "periodic_features names 9"),
        ({"periodic_features": {"rooms": 0}}, "period of 'rooms'"),
        ({"periodic_features": {"shop": 3}}, "column 'shop' of X, which holds labels"),
        ({"periodic_features": {"day": 7}}, "cycles of dates are found"),
        ({"periodic_features": ["rooms"]}, "periodic_features must map"),
        ({"kernel": "rbf", "periodic_features": {"rooms": 5}}, "need kernel='auto'"),
        ({"kernel": RBF()}, "column 'shop' of X holds labels"),
        ({"penalty": "l1"}, "penalty must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        SoSRegressor(**options).fit(TABLE, Y)


@pytest.mark.parametrize("kernel", ["auto", RBF()])
def test_swapped_columns_are_refused_everywhere(kernel):
    table = TABLE[["rooms", "sale"]]
    model = SoSRegressor(kernel).fit(table, Y)
    for call in (
        model.predict,
        model.function_,
        model.function_.gradient,
        model.function_.features,
    ):
        with pytest.raises(ValueError, match="Feature names must be in the same order"):
            call(table[["sale", "rooms"]])


def test_a_stored_table_model_predicts_the_same_and_holds_no_spline_of_scipy():
    expected = fitted().predict(TABLE)
    stored = pickle.dumps(fitted())
    assert b"scipy" not in stored
    assert b"pandas" not in stored
    assert_array_equal(pickle.loads(stored).predict(TABLE), expected)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 8])
@pytest.mark.parametrize("estimator", [SoSRegressor, SoSQuantileRegressor])
def test_tiny_tables(estimator, n_rows):
    predicted = estimator().fit(TABLE[:n_rows], Y[:n_rows]).predict(TABLE[:n_rows])
    assert 0 <= predicted.min() <= predicted.max() < 2 * Y[:n_rows].max()
    assert predicted.max() > Y[:n_rows].min() / 2


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_constant_target_and_empty_columns(level):
    table = TABLE.assign(blank=np.nan, same="a")
    assert_allclose(SoSRegressor().fit(table, np.full(N, level)).predict(table), level, rtol=1e-4)


def test_periods_and_times_of_day():
    months = pd.period_range("2018-01", periods=60, freq="M")
    y = 1.0 + 4 * (months.month == 12)
    model = SoSRegressor().fit(pd.DataFrame({"month": months}), y)
    assert_allclose(model.predict(pd.DataFrame({"month": months + 12})), y, atol=0.3)
    times = pd.DataFrame(
        {"at": [datetime.time(minutes // 60, minutes % 60) for minutes in range(0, 1200, 20)]}
    )
    assert SoSRegressor().fit(times, np.arange(60.0)).score(times, np.arange(60.0)) > 0.999


def test_identifiers_of_a_categorical_type_are_warned_of():
    with pytest.warns(UserWarning, match="'id' of X looks like identifiers"):
        SoSRegressor().fit(TABLE.assign(id=pd.Categorical(range(N))), Y)


def test_integer_names_are_not_taken_for_positions():
    table = TABLE[["rooms", "size"]].set_axis([1, 0], axis=1)
    with pytest.raises(ValueError, match="one column's name and another's position"):
        SoSRegressor(categorical_features=[1]).fit(table, Y)
    named = table.set_axis([7, 5], axis=1)
    with pytest.raises(ValueError, match="same order"):
        SoSRegressor(categorical_features=[7]).fit(named, Y).predict(named[[5, 7]])


def test_a_given_alpha_keeps_a_date_beside_a_number_in_the_table_kernel():
    model = SoSRegressor(alpha=1.0).fit(TABLE[["day", "rooms"]], SEASON)
    assert "TableKernel" in str(model.kernel_)


def test_a_program_and_a_picture_take_the_table():
    program = SoSProgram(fitted().kernel_, TABLE, n_components=4)
    f = program.solve(program.objective(Y, 0.01), solver="clarabel")
    assert_allclose(f(TABLE), program.values.value, rtol=1e-4)
    model = SoSQuantileRegressor(kernel=fitted().kernel_, alpha=0.1).fit(TABLE, Y)
    days, medians = (
        plot_band(model, TABLE, feature="day", ax=Figure().subplots()).lines[0].get_data()
    )
    row = TABLE[:1].assign(
        size=TABLE["size"].median(),
        shop=TABLE["shop"].mode()[0],
        sale=False,
        rooms=TABLE["rooms"].median(),
        day=days[0],
    )
    assert days[0] == TABLE["day"].min()
    assert medians[0] == pytest.approx(model.predict(row)[0, 1])
