"""pandas, polars and pyarrow give one result, in both packages."""

import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LassoLars

from posfn import SoSDensity, SoSIntensity, SoSProgram, SoSRegressor
from sparse_pe import LSPI, Transitions, ValueEstimator, domains
from sparse_pe.dictionaries import GaussianGrid, NeighborGraph, ProtoValueFunctions, TileCoding
from sparse_pe.linear_model import SparseRegressor
from sparse_pe.selection import OMP, Lasso, LinearProblem, validate_estimator


def arrow_backed(columns):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas on arrow": arrow_backed,
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)

N = 60
RNG = np.random.default_rng(0)
A, B = RNG.uniform(size=(2, N)).round(3)
POINTS, Y = np.column_stack([A, B]), 1 + 2 * A + RNG.normal(0, 0.05, N)
START = datetime.datetime(2021, 3, 1)
DAY = datetime.timedelta(days=1)


def decimals(numbers):
    return [Decimal(f"{number:.3f}") for number in numbers]


KINDS = {
    "integers": lambda k: k,
    "flags": lambda k: k > 4,
    "decimals": lambda k: Decimal(k) / 4 + Decimal("0.00"),
    "text": lambda k: "abcdefghij"[k],
    "dates": lambda k: (START + k * DAY).date(),
    "moments": lambda k: START + k * DAY / 3,
    "zoned": lambda k: (START + k * DAY / 3).replace(tzinfo=ZoneInfo("Asia/Tokyo")),
    "durations": lambda k: k * DAY / 8,
    "times": lambda k: datetime.time(k, 30),
}


@each_library
@pytest.mark.parametrize("kind", KINDS)
def test_a_regressor_reads_each_kind_of_column_as_it_reads_a_list(make, kind):
    items = [None, *(KINDS[kind](int(10 * a)) for a in A[1:])]
    rows, table = list(zip(items, B, strict=True)), make({"a": items, "b": B})
    model = SoSRegressor(interactions=False, link="log")
    expected = model.fit(rows, Y).predict(rows)
    assert_allclose(model.fit(table, Y).predict(table), expected, rtol=1e-6)


def values(dictionary):
    def fit(X):
        log = Transitions(states=X, rewards=Y, next_states=X)
        return ValueEstimator(dictionary, discount=0.5, ridge=1e-3).fit(log).predict

    return fit


def events(X):
    return SoSIntensity([(0, 1)] * 2, kernel=RBF(0.5), alpha=1.0).fit(X).predict


FITS = {
    "regressor": lambda X: SoSRegressor(RBF(0.5), alpha=0.1).fit(X, Y).predict,
    "density": lambda X: SoSDensity(kernel=RBF(0.5), alpha=1.0).fit(X).score_samples,
    "intensity": events,
    "sparse regressor": lambda X: SparseRegressor(OMP(2)).fit(X, Y).predict,
    "values": values(GaussianGrid(3)),
    "bumps": lambda X: GaussianGrid(3).fit(X).transform,
    "tiles": lambda X: lambda Z: TileCoding().fit(X).transform(Z).toarray(),
    "graph": lambda X: ProtoValueFunctions(NeighborGraph(X), 3).fit().transform,
}


@each_library
@pytest.mark.parametrize("model", FITS)
def test_numbers_give_the_arrays_answer_and_swapped_columns_are_refused(make, model):
    expected = FITS[model](POINTS)(POINTS)
    for a in (A, decimals(A)):
        predict = FITS[model](table := make({"a": a, "b": B}))
        assert_allclose(predict(table), expected, rtol=1e-6, atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        predict(make({"b": B, "a": A}))


@each_library
def test_selection_knows_columns_by_name(make):
    table = make({"a": A, "b": B})
    problem = LinearProblem.from_regression(table, Y)
    assert Lasso(1.0, penalty_weights={"b": 0, "a": 1e6}).solve(problem).support.tolist() == [1]
    fitted = LassoLars(alpha=0.01).fit(pd.DataFrame({"a": A, "b": B}), Y)
    assert validate_estimator(fitted, table, Y).ok
    with pytest.raises(ValueError, match="columns that were fitted, in order"):
        validate_estimator(fitted, make({"b": B, "a": A}), Y)
    for odd, holds in (("Ayr", "labels"), (START, "dates"), (DAY, "durations")):
        with pytest.raises(ValueError, match=f"column 'odd' holds {holds}"):
            SparseRegressor(OMP(1)).fit(make({"a": A, "odd": [odd] * N}), Y)


def test_a_repeated_name_is_refused():
    table = pd.DataFrame(POINTS, columns=["a", "a"])
    with pytest.raises(ValueError, match="several columns named 'a'"):
        SoSRegressor().fit(table, Y)


LOG = domains.chain(4, reward_states=[3]).sample(400, episode_length=20)
AGE = np.arange(400) % 20
SHUFFLED = RNG.permutation(400)
TABULAR = ValueEstimator(np.eye(4), discount=0.9, action_values=True)
POLICY = [1, 0, 1, 1]
EXPECTED = TABULAR.fit(LOG[AGE < 19], policy=POLICY).predict(range(4))
NAMES = {"states": "s", "action": "a", "reward": "r", "episode": "e", "time": "t"}


def log_columns(label):
    return {
        "s": [label(int(state)) for state in LOG.states[SHUFFLED]],
        "a": [label(int(action)) for action in LOG.actions[SHUFFLED]],
        "r": decimals(LOG.rewards[SHUFFLED]),
        "e": [f"v{episode}" for episode in LOG.episodes[SHUFFLED]],
        "t": [KINDS["zoned"](int(age)) for age in AGE[SHUFFLED]],
    }


@each_library
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"flags", "decimals"}))
def test_a_log_gives_the_values_of_its_arrays(make, kind):
    label = KINDS[kind]
    log = Transitions.from_frame(make(log_columns(label)), **NAMES)
    states = [label(state) for state in range(4)]
    policy = dict(zip(states, map(label, POLICY), strict=True))
    fit = TABULAR.fit(log, policy=policy)
    for given in (states, make({"s": states}), make({"s": states})["s"]):
        assert_allclose(fit.predict(given), EXPECTED)
    assert list(LSPI(TABULAR).fit(log).predict(states)) == [label(1)] * 4


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[s]", "m8[ns]"])
def test_times_are_labels_in_any_unit(dtype):
    times = (np.arange(4) * 10**9 + 7).astype(dtype)
    frame = pd.DataFrame(log_columns(int)).assign(
        s=times[LOG.states[SHUFFLED]], a=times[LOG.actions[SHUFFLED]]
    )
    log, series = Transitions.from_frame(frame, **NAMES), pd.Series(times, name="s")
    for policy in (times[POLICY], pd.Series(times[POLICY], times)[::-1]):
        fit = TABULAR.fit(log, policy=policy)
        for given in (times, list(times), series, series.tolist(), series.to_frame()):
            assert_allclose(fit.predict(given), EXPECTED)


def test_times_that_would_merge_are_refused():
    frame = pd.DataFrame(log_columns(int)).astype({"s": "M8[ns]"})
    with pytest.raises(ValueError, match="'s' holds labels that differ by less than a microsecond"):
        Transitions.from_frame(frame, **NAMES)


@each_library
def test_a_logs_gaps_arrays_and_flags(make):
    columns = {"s": [[0.0, 1.0], [2.0, 3.0], None], "n": [4, 5, None], "a": [True, False, None]}
    table = make(columns | {"r": [1.0, 2.0, None], "done": [False, None, True]})
    names = {"action": "a", "reward": "r", "terminated": True}
    assert_array_equal(Transitions.from_frame(table, states="s", **names).states, [[0, 1], [2, 3]])
    log = Transitions.from_frame(table, states="n", **names)
    assert repr(log.states.tolist()) == "[4, 5]"
    assert repr(log.action_labels[log.actions].tolist()) == "[True, False]"
    with pytest.raises(ValueError, match=r"'done' is missing on 1 row.*index 1"):
        Transitions.from_frame(table, states="n", reward="r", terminated="done")


def test_a_declared_order_numbers_the_actions_and_an_order_of_arrival_does_not():
    columns, order = log_columns(KINDS["text"]), ["b", "z", "a"]
    pandas = pd.DataFrame(columns).astype({"a": pd.CategoricalDtype(order, ordered=True)})
    for frame in (pandas, pa.table(pandas), pl.DataFrame(columns).cast({"a": pl.Enum(order)})):
        assert Transitions.from_frame(frame, **NAMES).action_labels.tolist() == ["b", "a"]
    polars = pl.DataFrame(columns).sort("a", descending=True).cast({"a": pl.Categorical})
    for frame in (polars, polars.to_arrow()):
        assert Transitions.from_frame(frame, **NAMES).action_labels.tolist() == ["a", "b"]


@each_library
def test_a_policys_columns_name_its_actions(make):
    frame = pd.DataFrame(log_columns(KINDS["text"])).assign(s=LOG.states[SHUFFLED])
    log = Transitions.from_frame(frame, **NAMES)
    policy = make({"b": POLICY, "a": [1 - action for action in POLICY]})
    assert_allclose(TABULAR.fit(log, policy=policy).predict(range(4)), EXPECTED)


LAZY = pl.LazyFrame({"a": A, "b": B})
USES = {
    **{name: lambda fit=fit: fit(LAZY)(POINTS) for name, fit in FITS.items()},
    **{f"fitted {name}": lambda fit=fit: fit(POINTS)(LAZY) for name, fit in FITS.items()},
    "target": lambda: SoSRegressor().fit(POINTS, LAZY),
    "weights": lambda: SoSRegressor().fit(POINTS, Y, sample_weight=LAZY),
    "program": lambda: SoSProgram(RBF(), LAZY),
    "problem": lambda: LinearProblem.from_regression(LAZY, Y),
    "log": lambda: Transitions.from_frame(LAZY, states="a", reward="b"),
    "dictionary": lambda: ValueEstimator(LAZY, discount=0.5).fit(LOG),
    "policy": lambda: TABULAR.fit(LOG, policy=LAZY),
}


@pytest.mark.parametrize("use", USES)
def test_a_lazy_frame_must_be_collected(use):
    with pytest.raises(ValueError, match="lazy frame: collect it"):
        USES[use]()
