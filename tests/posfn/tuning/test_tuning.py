"""Self-tuning: what it chooses, on which folds, and what it prints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    TimeSeriesSplit,
)

from posfn import SoSRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(36, 1))
TRUTH = np.maximum(0, np.sin(2 * np.pi * X[:, 0]))
Y = TRUTH + 0.05 * RNG.normal(size=36)
GROUPS = np.arange(36) % 3
SMOOTH = 1.2 + np.sin(4 * X[:, 0]) + 0.02 * RNG.normal(size=36)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (3, None),
        (TimeSeriesSplit(3), None),
        (list(KFold(2).split(X)), None),
        (None, GROUPS),
        (2, np.array(list("abc"))[GROUPS]),
        (GroupKFold(3), GROUPS),
        (LeaveOneGroupOut(), list(GROUPS)),
    ],
)
def test_splitters(cv, groups):
    model = SoSRegressor(RBF(0.25), cv=cv).fit(X, Y, groups=groups)
    assert np.sqrt(np.mean((model.predict(X) - TRUTH) ** 2)) < 0.08


def test_a_generator_of_splits_serves_only_one_fit():
    listed = SoSRegressor(cv=list(KFold(3).split(X))).fit(X, SMOOTH)
    model = SoSRegressor(cv=KFold(3).split(X)).fit(X, SMOOTH)
    assert model.tuning_results_ == listed.tuning_results_
    with pytest.raises(ValueError, match="generator"):
        model.fit(X, SMOOTH)


def test_splits_may_be_tuples_and_must_lie_in_the_data():
    def alpha(train, test):
        return SoSRegressor(RBF(0.25), cv=[(train, test)]).fit(X, Y).alpha_

    assert alpha(tuple(range(30)), (30, 31, 32)) == alpha(np.arange(30), np.arange(30, 33))
    with pytest.raises(ValueError, match="cv must give positions among the 36 rows"):
        alpha(range(30), range(30, 40))


def test_groups_keep_copies_of_a_row_from_leaking():
    inputs = np.repeat(np.linspace(0, 1, 15), 4)[:, None]
    noise = np.repeat(np.random.default_rng(0).uniform(1, 2, 15), 4)
    leaky = SoSRegressor(RBF(0.1)).fit(inputs, noise)
    grouped = SoSRegressor(RBF(0.1)).fit(inputs, noise, groups=np.arange(60) // 4)
    assert grouped.alpha_ > 100 * leaky.alpha_


def test_splits_index_the_rows_as_given():
    weights = np.append(np.zeros(6), np.ones(30))
    train, test = np.arange(20), np.arange(20, 36)
    weighted = SoSRegressor(RBF(0.25), cv=[(train, test)])
    weighted.fit(X, np.where(weights > 0, Y, 1e3), weights)
    dropped = SoSRegressor(RBF(0.25), cv=[(train[6:] - 6, test - 6)]).fit(X[6:], Y[6:])
    assert_allclose(weighted.predict(X), dropped.predict(X), atol=1e-9)


def test_irrelevant_feature_gets_a_long_scale():
    inputs = np.c_[X, np.random.default_rng(1).uniform(size=36)]
    relevant, irrelevant = SoSRegressor("matern").fit(inputs, Y).kernel_.k2.length_scale
    assert irrelevant > 5 * relevant


def test_tuned_values_reproduce_the_fit():
    tuned = SoSRegressor().fit(X, Y)
    fixed = SoSRegressor(tuned.kernel_, alpha=tuned.alpha_).fit(X, Y)
    assert_array_equal(fixed.predict(X), tuned.predict(X))


def test_verbose(capsys):
    SoSRegressor().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    SoSRegressor(verbose=1).fit(X, Y)
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("length scales", "alpha", "converged=True"))
