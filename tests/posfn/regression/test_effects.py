"""The table of effects, against predictions and against a Poisson model's closed forms."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from posfn import SoSRegressor
from posfn.plot import plot_effects

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "zone": RNG.choice(["town", "city", "farm"], 900, p=[0.5, 0.3, 0.2]),
        "age": np.where(RNG.uniform(size=900) < 0.1, np.nan, RNG.integers(18, 60, 900)),
        "power": RNG.integers(1, 8, 900),
    }
)
YEARS = RNG.uniform(0.5, 2, 900)
RATES = 3 * X["zone"].map({"town": 1, "city": 2, "farm": 0.5}) * 1.1 ** X["power"]
CLAIMS = RNG.poisson(YEARS * RATES * (1 + np.exp(-(X["age"].fillna(30) - 18) / 8)))


@cache
def fitted(link, is_monotone=False):
    signs = {"power": 1} if is_monotone else None
    model = SoSRegressor(loss="poisson", link=link, interactions=False, monotonic_cst=signs)
    return model.fit(X, CLAIMS / YEARS, sample_weight=YEARS)


def looked_up(model):
    """Return the base, and each row's effect in each column."""
    table = model.effects()
    effects = dict(
        zip(zip(table["column"], table["value"], strict=True), table["effect"], strict=True)
    )
    rows = X.astype(object).where(X.notna(), None)
    return table["effect"][0], np.array([[effects[name, v] for v in rows[name]] for name in X])


@pytest.mark.parametrize("is_monotone", [False, True])
def test_the_prediction_is_the_base_times_the_factors(is_monotone):
    model = fitted("log", is_monotone)
    base, factors = looked_up(model)
    assert_allclose(base * factors.prod(axis=0), model.predict(X), rtol=1e-9)
    assert YEARS @ model.predict(X) == pytest.approx(CLAIMS.sum(), rel=1e-6)


@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 2)])
def test_effects_add_on_the_named_scale(link, power):
    base, effects = looked_up(fitted(link))
    assert_allclose((base + effects.sum(axis=0)) ** power, fitted(link).predict(X), rtol=5e-3)


@pytest.mark.parametrize("is_monotone", [False, True])
def test_a_factor_has_the_error_of_a_ratio_of_counts(is_monotone):
    table = pd.DataFrame(fitted("log", is_monotone).effects()).set_index("value")
    counts = pd.Series(CLAIMS).groupby(X["zone"]).sum()
    assert table.loc["town", ["effect", "std"]].tolist() == pytest.approx([1, 0])
    for zone, truth in {"city": 2, "farm": 0.5}.items():
        factor, std = table.loc[zone, ["effect", "std"]]
        assert std / factor == pytest.approx(
            np.sqrt(1 / counts[zone] + 1 / counts["town"]), rel=0.2
        )
        assert abs(factor - truth) < 3 * std


def test_an_effect_that_is_shrunk_away_keeps_its_error():
    rng = np.random.default_rng(0)
    labels, y = (
        pd.DataFrame({"coin": np.tile(["heads", "tails"], 200)}),
        rng.gamma(2, 1, 200).repeat(2),
    )
    table = SoSRegressor(loss="gamma", link="log", interactions=False).fit(labels, y).effects()
    assert table["effect"][2] == pytest.approx(1, abs=1e-6)
    assert table["std"][2] == pytest.approx(np.sqrt(2 / 200) * y.std() / y.mean(), rel=0.2)


def test_the_plot_draws_the_same_numbers():
    model = pickle.loads(pickle.dumps(fitted("log")))
    (ax,) = plot_effects(model, X, features=["zone"], ax=[Figure().subplots()])
    table = pd.DataFrame(model.effects()).query("column == 'zone'")
    assert [text.get_text() for text in ax.get_xticklabels()] == table["value"].tolist()
    assert_allclose(ax.lines[0].get_ydata(), table["effect"])
    assert ax.get_ylabel() == "factor on y"


def test_a_learned_link_sets_the_scale_of_an_additive_model():
    assert "log link" in fitted("auto").summary()
    base, factors = looked_up(fitted("auto"))
    assert_allclose(base * factors.prod(axis=0), fitted("auto").predict(X), rtol=1e-9)


def test_a_default_model_lists_changes_in_its_prediction():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=101)})
    model = SoSRegressor().fit(days, 5 + np.sin(np.arange(101) / 20))
    table = pd.DataFrame(model.effects())
    assert len(table) == 22
    listed = model.predict(pd.DataFrame({"day": pd.to_datetime(table["value"][1:])}))
    assert_allclose(table["effect"][0] + table["effect"][1:], listed)
