"""What a pickle records, and what it does not."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from posfn import (
    SoSDensity,
    SoSDistributionRegressor,
    SoSMeanVariance,
    SoSQuantileRegressor,
    SoSRegressor,
)

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(size=80), "z": RNG.uniform(size=80)})
Y = 1 + X["x"] + RNG.exponential(0.2, 80)


class Mine(SoSRegressor):
    pass


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


@pytest.mark.parametrize(
    "model",
    [
        SoSRegressor(),
        SoSRegressor(monotonic_cst={"x": 1}),
        SoSRegressor("rbf"),
        SoSQuantileRegressor(),
        SoSMeanVariance(),
        SoSDistributionRegressor(),
        SoSDensity(),
    ],
    ids=str,
)
def test_a_pickle_names_one_module_of_the_library(model):
    reader = Recorder(io.BytesIO(pickle.dumps(model.fit(X, Y))))
    reader.modules = set()
    assert reader.load().score(X, Y) == model.score(X, Y)
    assert len([name for name in reader.modules if name.startswith("posfn")]) == 1


def test_a_format_from_the_future_is_refused():
    load, (number, kind), _ = SoSRegressor().__reduce__()
    with pytest.raises(ValueError, match=f"format {number + 1} by a newer posfn"):
        load(number + 1, kind)


def test_a_users_subclass_stays_their_own():
    load, arguments, state = Mine().fit(X, Y).__reduce__()
    restored = load(*arguments)
    restored.__setstate__(state)
    assert type(restored) is Mine
    assert_array_equal(restored.predict(X), SoSRegressor().fit(X, Y).predict(X))


def test_an_additive_model_holds_hardly_any_value_of_its_rows():
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(900, 2))
    stored = pickle.dumps(SoSRegressor(interactions=False).fit(rows, 1 + rows.sum(axis=1)))
    is_held = np.array([[value.tobytes() in stored for value in row] for row in rows])
    assert is_held.sum() < 30  # the ends and a few quantiles of each column
    assert not is_held.all(axis=1).any()
