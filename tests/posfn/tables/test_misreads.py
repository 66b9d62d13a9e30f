"""A column or a target whose type hides what it holds is refused, and true labels are not."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from posfn import SoSIntensity, SoSMeanVariance, SoSQuantileRegressor, SoSRegressor
from sparse_pe import Transitions
from sparse_pe.linear_model import SparseRegressor
from sparse_pe.selection import OMP, LinearProblem

N = 120
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(size=N)})
Y = 1 + X["x"].to_numpy() + RNG.normal(0, 0.1, N)
LEVELS = np.arange(N) % 40  # each thrice, so that no text passes for identifiers
TIMES = pd.Series(pd.Timestamp("2020-01-01") + LEVELS * pd.Timedelta("41 days 01:17:00"))


def spelt(form):
    return [form.format(a=7 + 13 * level, b=level % 12, c=level - 20) for level in LEVELS]


def kind_of(model, name):
    return model.kernel_.columns.each[list(model.feature_names_in_).index(name)].kind


AMOUNTS = {
    "numbers": ["{a}%", "{a},5 %", "−{a}", "({a})", "{a}-", "₹{a}", "R$ {a},00", "USD {a}", "<{a}"],
    "quantities": [
        *("{a} kg", "{a}kg", "{a}\u00a0m²", "{c} °C", "{a} km/h", "${a}.5M", "{a} sq. ft."),
        *("{a}h {b}m", "{a}'{b}\"", "{a}/80", "{a} 円"),
    ],
    "times": ["{a}:0{b}", "{a} days 04:00:00", "PT{a}H{b}M"],
}
CLOCKS = ["%H:%M", "%I:%M %p", "%H:%M:%S.%f"]
DATES = [
    *("%A, %B %d, %Y", "%dth of %B %Y", "%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S +0000"),
    *("%B %Y", "%b-%y", "%d%b%Y", "%d-%b", "%b %d", "%Y-%m", "%m/%Y", "%Y-W%W", "%Y%m%dT%H%M"),
    *("%d. März %Y", "%d de junio de %Y", "%Y年%m月%d日", "%Y Q%w", "%Y %b"),
]
DISGUISED = {
    **{form: (kind, spelt(form)) for kind, forms in AMOUNTS.items() for form in forms},
    **{form: ("times", TIMES.dt.strftime(form)) for form in CLOCKS},
    **{form: ("dates", TIMES.dt.strftime(form)) for form in DATES},
    "two units": ("quantities", [f"{level} {'kg' if level % 2 else 'lb'}" for level in LEVELS]),
    "gaps": ("quantities", ["unknown", None, *spelt("{a} kg")[2:]]),
}


@pytest.mark.parametrize("form", DISGUISED)
def test_text_that_is_an_amount_a_time_or_a_date_is_refused(form):
    kind, texts = DISGUISED[form]
    kind = "(numbers|quantities)" if kind == "quantities" else kind
    with pytest.raises(ValueError, match=f"'odd' of X holds {kind} stored as text.*Convert it"):
        SoSRegressor().fit(X.assign(odd=texts), Y)


def test_a_short_table_has_few_values_of_anything():
    with pytest.raises(ValueError, match="quantities stored as text, such as '7 kg'"):
        SoSRegressor().fit(X.assign(odd=spelt("{a} kg"))[:12], Y[:12])


LABELS = {
    "terms": [("36 months", "60 months")[level % 2] for level in LEVELS],
    "tenures": [f"{level % 11} years" for level in LEVELS],
    "slots": [f"{8 + level % 10}:00" for level in LEVELS],
    "bands": [f"{5 * level}-{5 * level + 4} years" for level in LEVELS],
    "seats": [f"{level}{'ABCDEF'[level % 6]}" for level in LEVELS],
    "shops": spelt("store {a}"),
    "markets": spelt("Market {a}"),
    "parts": spelt("P-{a}"),
    "diagnoses": spelt("E{a}.{b}"),
    "cars": [
        f"{1990 + level} {('Ford', 'Fiat')[level % 2]}{'abcdefgh'[level % 8]}" for level in LEVELS
    ],
    "codes": [str(level % 17) for level in LEVELS],
    "declared": pd.Categorical(spelt("{a} kg")),
}


@pytest.mark.parametrize("form", LABELS)
def test_labels_with_digits_stay_labels(form):
    assert kind_of(SoSRegressor().fit(X.assign(odd=LABELS[form]), Y), "odd") == "labels"


@pytest.mark.parametrize("named", [["odd"], {"odd": True}])
def test_named_text_is_labels_whatever_it_looks_like(named):
    model = SoSRegressor(categorical_features=named).fit(X.assign(odd=spelt("{a} kg")), Y)
    assert kind_of(model, "odd") == "labels"


@pytest.mark.parametrize("texts", [spelt("{a}"), spelt(" {b}"), spelt("{b}.5")], ids=lambda t: t[0])
def test_other_text_that_spells_numbers_is_numbers(texts):
    table = X.assign(odd=texts)
    with pytest.warns(UserWarning, match="'odd' of X holds numbers stored as text"):
        assert kind_of(SoSRegressor().fit(table, Y), "odd") == "numbers"
    assert kind_of(SoSRegressor(categorical_features={1: False}).fit(table, Y), "odd") == "numbers"


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m", "%Y%m%d%H", "%Y%m%d%H%M%S", "%d%m%Y", "%m%d%Y"])
def test_whole_numbers_that_are_dates_are_refused(form):
    texts = TIMES.dt.strftime(form)
    numbers = texts.astype("int64")
    message = "of X holds dates stored as whole numbers.*Convert it to dates"
    for values in (numbers, numbers.mask(LEVELS == 3), numbers.mask(LEVELS == 3, 0), texts):
        for kernel in ("auto", "rbf"):
            with pytest.raises(ValueError, match=f"'odd' {message}"):
                SoSRegressor(kernel).fit(X.assign(odd=values), Y)
    with pytest.raises(ValueError, match=f"column 0 {message}"):
        SoSIntensity([(0, 1e14)]).fit(numbers.to_numpy())


SECONDS = (TIMES - pd.Timestamp("1970")) // pd.Timedelta("1s")


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("OrderDate", SECONDS // 86_400 + 25_569, "a spreadsheet's days, such as 43831"),
        ("timestamp", SECONDS, "seconds from 1970"),
        ("created_at", 1000 * SECONDS, "milliseconds from 1970"),
        (
            "a",
            pd.to_datetime(TIMES.dt.strftime("%Y%m%d").astype(int)),
            "20200101 were read as nano",
        ),
    ],
    ids=["days", "seconds", "milliseconds", "converted"],
)
def test_dates_that_are_counts_or_were_taken_for_counts_are_refused(name, values, cause):
    with pytest.raises(ValueError, match=f"'{name}' of X holds .*{cause}"):
        SoSRegressor().fit(X.assign(**{name: values}), Y)


def test_spaces_round_a_label_make_no_new_one():
    clean = X.assign(shop=np.array(["north", "south"])[LEVELS % 2])
    padded = clean.assign(shop=clean["shop"].mask(LEVELS < 9, " " + clean["shop"] + "\u00a0"))
    y = Y + LEVELS % 2
    model = SoSRegressor().fit(clean, y)
    assert_allclose(model.predict(padded), model.predict(clean))
    assert_allclose(SoSRegressor().fit(padded, y).predict(clean), model.predict(clean))


def saved(table):
    return io.BytesIO(table.to_csv().encode())


@pytest.mark.parametrize(
    "table",
    [
        pd.read_csv(saved(X)),
        pd.read_csv(saved(X.set_axis(RNG.choice(10**6, N)))),
        pl.read_csv(saved(X)),
        X.reset_index().sample(frac=0.7, random_state=0),
        X.assign(Id=np.arange(N) + 1001.0),
        pl.DataFrame({"x": X["x"].to_numpy()}).with_row_index(),
    ],
    ids=["pandas", "filtered", "polars", "split", "id", "polars index"],
)
@pytest.mark.parametrize("estimator", [SoSRegressor, SoSQuantileRegressor, SoSMeanVariance])
def test_a_saved_row_counter_is_refused(estimator, table):
    with pytest.raises(ValueError, match=r"looks like a row counter.*Drop it"):
        estimator().fit(table, Y[: len(table)])


def test_numbers_that_only_resemble_those_are_read():
    table = X.assign(
        step=range(N),
        id=LEVELS,
        index=RNG.choice(10**4, N, replace=False),
        price=RNG.integers(190_000, 210_000, N),
        visits_per_day=RNG.integers(30_000, 50_000, N),
        time=LEVELS * 1e8,
        revenue=1_690_000_000 + 3600 * LEVELS,
    )
    assert SoSRegressor().fit(table, Y).score(table, Y) > 0.8


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_a_user_can_say_that_numbers_are_meant(kernel):
    table = X.assign(index=range(N), day=TIMES.dt.strftime("%Y%m%d").astype(int))
    model = SoSRegressor(kernel, categorical_features={"index": False, "day": False}).fit(table, Y)
    plain = table.assign(day=table["day"] - 20_000_000).set_axis(["x", "step", "day"], axis=1)
    assert_allclose(model.predict(table), SoSRegressor(kernel).fit(plain, Y).predict(plain), 1e-2)


@pytest.mark.parametrize(
    ("said", "cause"),
    [({"odd": False}, "not all of its entries"), ({"odd": 0}, "dict of Booleans")],
)
def test_what_a_user_says_is_checked(said, cause):
    with pytest.raises(ValueError, match=cause):
        SoSRegressor(categorical_features=said).fit(X.assign(odd=spelt("{a} kg")), Y)


WAITS = pd.Series(pd.to_timedelta(Y, "h"))


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (WAITS, "durations"),
        (WAITS.to_numpy("m8[s]"), "durations"),
        (WAITS.tolist(), "durations"),
        (pl.Series(WAITS.to_numpy("m8[us]")), "durations"),
        (TIMES, "dates"),
        (TIMES.dt.tz_localize("UTC"), "dates"),
    ],
    ids=["pandas", "numpy", "list", "polars", "dates", "zoned"],
)
def test_times_are_no_target(y, kind):
    for fit in (
        SoSRegressor().fit,
        SoSQuantileRegressor().fit,
        SoSMeanVariance().fit,
        SparseRegressor(OMP(1)).fit,
        LinearProblem.from_regression,
        lambda X, weights: SoSRegressor().fit(X, Y, sample_weight=weights),
        lambda X, rewards: Transitions(states=X, rewards=rewards, next_states=X),
    ):
        with pytest.raises(ValueError, match=f"holds {kind}. Convert it"):
            fit(X, y)


@pytest.mark.parametrize(
    "estimator",
    [SoSRegressor(), SoSRegressor("rbf", loss="huber"), SoSQuantileRegressor()],
    ids=str,
)
def test_a_target_that_is_mostly_below_the_floor_is_refused(estimator):
    with pytest.raises(ValueError, match="85% of y is below lower_bound=0"):
        estimator.fit(X, Y - np.quantile(Y, 0.85))
    with pytest.raises(ValueError, match="100% of y is below lower_bound=5"):
        type(estimator)(lower_bound=5).fit(X, Y)


def test_targets_below_the_floor_that_a_model_explains_are_fitted():
    rng = np.random.default_rng(1)
    noise = rng.normal(size=N)
    assert SoSRegressor().fit(X, noise).predict(X).mean() < 0.2
    counts = rng.poisson(0.2, N)
    rates = SoSRegressor(loss="poisson", lower_bound=0.01).fit(X, counts).predict(X)
    assert rates.mean() == pytest.approx(counts.mean(), rel=0.01)
    tail = SoSQuantileRegressor(0.95).fit(X, noise - 1).predict(X)
    assert tail.mean() == pytest.approx(np.quantile(noise - 1, 0.95), abs=0.3)
    ignored = np.arange(N) >= 20
    SoSRegressor().fit(X, np.where(ignored, -1, Y), sample_weight=~ignored)
