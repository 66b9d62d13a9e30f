"""The selectors as regressors, against scikit-learn's and against a plain search."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparse_pe.linear_model import SparseRegressor, SparseRegressorCV
from sparse_pe.selection import (
    LARS,
    MP,
    OMP,
    ORMP,
    DantzigLSTD,
    Lasso,
    LinearProblem,
    ProjectedResidualLasso,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(60, 8)) * (RNG.uniform(size=(60, 8)) < np.linspace(0.2, 1, 8))
Y = X @ [4, 0, -3, 0, 0, 2, 0, 0] + 5 + 0.3 * RNG.normal(size=60)
WEIGHTS = RNG.integers(0, 4, size=60) * 1.0
SELECTORS = [
    Lasso(0.5),
    Lasso(0.5, l2=1.0, positive=True, refit=True),
    Lasso(0.5, solver="clarabel"),
    LARS(3),
    OMP(3),
    ORMP(3),
    MP(3),
    DantzigLSTD(0.5),
    ProjectedResidualLasso(0.5),
]


@parametrize_with_checks([SparseRegressor(Lasso(0.1)), SparseRegressorCV(Lasso(), cv=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_is_scikit_learns_elastic_net(fit_intercept):
    n = WEIGHTS.sum()
    ours = SparseRegressor(Lasso(0.007 * n, l2=0.003 * n), fit_intercept=fit_intercept)
    peer = lm.ElasticNet(0.01, l1_ratio=0.7, fit_intercept=fit_intercept, tol=1e-13)
    assert_allclose(
        ours.fit(X, Y, WEIGHTS).predict(X), peer.fit(X, Y, WEIGHTS).predict(X), atol=1e-8
    )


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_and_weighted_data_fit_as_dense_repeated_rows(selector, standardize):
    model, rows = (
        SparseRegressor(selector, standardize=standardize),
        np.repeat(np.arange(60), WEIGHTS.astype(int)),
    )
    expected = clone(model).fit(X[rows], Y[rows])
    model.fit(sparse.csr_matrix(X), Y, WEIGHTS)
    assert expected.coef_.any()
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert_allclose(model.predict(sparse.csr_matrix(X)), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("selector", [Lasso(2.0), OMP()])
def test_units_offsets_and_constants_change_nothing_once_standardised(wrap, selector):
    odd = wrap(np.c_[X * np.logspace(-9, 3, 8) + np.eye(8)[7] * 1e9, np.full(60, 0.1)])
    model = SparseRegressor(selector, standardize=True)
    assert_allclose(clone(model).fit(odd, Y).predict(odd), model.fit(X, Y).predict(X), atol=1e-7)


def test_a_wide_sparse_design_is_centred_as_a_dense_one():
    rng = np.random.default_rng(1)
    wide = rng.uniform(size=(80, 600)) * (rng.uniform(size=(80, 600)) < 0.2)
    y, model = rng.normal(size=80), SparseRegressor(Lasso(0.2))
    assert_allclose(
        clone(model).fit(sparse.csr_array(wide), y).coef_, model.fit(wide, y).coef_, atol=1e-9
    )


def test_cross_validation_matches_lasso_cv_on_the_same_penalties():
    ours = SparseRegressorCV(Lasso()).fit(X, Y)
    peer = lm.LassoCV(alphas=ours.cv_results_["l1"] / 60, tol=1e-12).fit(X, Y)
    assert_allclose(ours.cv_results_["mean_squared_error"], peer.mse_path_.mean(axis=1), rtol=1e-7)
    assert ours.selector_.l1 == pytest.approx(60 * peer.alpha_)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-8)


@pytest.mark.parametrize(
    "selector", [OMP(4), ORMP(4), MP(4), MP(4, refit=True), OMP(4, groups=[0, 1] * 4)]
)
def test_one_run_a_fold_scores_as_a_fit_for_each_budget(selector):
    model = SparseRegressorCV(selector, cv=3).fit(X, Y)
    for budget, error in zip(*model.cv_results_.values(), strict=True):
        single = SparseRegressor(clone(selector).set_params(n_nonzero_coefs=budget))
        assert error == pytest.approx(
            np.mean((cross_val_predict(single, X, Y, cv=KFold(3)) - Y) ** 2)
        )


@pytest.mark.parametrize(
    "selector", [LARS(5), Lasso(refit=True), Lasso(l2=0.1), DantzigLSTD()], ids=repr
)
def test_every_kind_of_sweep_finds_the_true_columns(selector):
    model = SparseRegressorCV(selector, cv=GroupKFold(2)).fit(X, Y, groups=np.arange(60) % 6)
    assert {0, 2, 5} <= set(model.support_)
    assert model.score(X, Y) > 0.9


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", [SparseRegressor, partial(SparseRegressorCV, cv=2)])
@pytest.mark.parametrize("selector", [Lasso(), OMP()], ids=repr)
def test_a_column_that_varies_only_by_rounding_is_a_constant(wrap, standardize, kind, selector):
    total = 1 + np.finfo(float).eps * np.random.default_rng(2).integers(-1, 2, size=60)
    model = kind(selector, standardize=standardize)
    expected = [*clone(model).fit(X, Y).coef_, 0.0]
    assert_allclose(model.fit(wrap(np.c_[X, total]), Y).coef_, expected, atol=1e-8)


FRAME = pd.DataFrame(X, columns=list("abcdefgh"))


@pytest.mark.parametrize(("start", "tick"), [(1.7e9, 2.0**-10), (1.7e18, 1024.0)])
def test_a_timestamp_is_no_constant(start, tick):
    ticks = np.arange(60.0)
    fit = SparseRegressor(OMP(1)).fit(np.c_[X, start + tick * ticks], ticks)
    assert fit.coef_[-1] == pytest.approx(1 / tick)


def test_labelled_groups_follow_the_columns():
    def support(groups):
        return SparseRegressor(OMP(2, groups=groups)).fit(FRAME, Y).support_.tolist()

    groups = pd.Series([0, 1, 0, 0, 0, 0, 0, 0], index=FRAME.columns)
    assert 1 in support(groups.to_numpy())
    assert support(groups[::-1]) == support(dict(groups)) == support(groups.to_numpy())
    assert support(groups.rename(str.upper)) == support(groups)
    assert support(groups.map(lambda group: ("site", group))[::-1]) == support(groups)
    with pytest.warns(UserWarning, match=r"differs in \['H', 'h'\].*by position"):
        support(groups[::-1].rename({"h": "H"}))
    with pytest.raises(ValueError, match=r"groups must have the labels.*\['h'\]"):
        support(dict(groups[:-1]))


def test_a_restricted_problem_keeps_its_labels():
    lasso = Lasso(1e6, penalty_weights=pd.Series({"a": 0.0, "c": 1.0}))
    assert lasso.solve(LinearProblem.from_regression(FRAME, Y).restrict([2, 0])).support == [1]


def test_a_dict_of_penalty_weights_needs_a_frame():
    with pytest.raises(ValueError, match="dict only if X is a frame"):
        SparseRegressor(Lasso(penalty_weights={"a": 1.0})).fit(X, Y)


@pytest.mark.parametrize("wrap", [dict, pd.Series])
@pytest.mark.parametrize("kind", [SparseRegressor, partial(SparseRegressorCV, cv=2)])
def test_labelled_penalty_weights_follow_the_columns(kind, wrap):
    labelled = wrap(dict(zip("hgfedcba", range(7, -1, -1), strict=True)))
    model = kind(Lasso(0.5, penalty_weights=labelled))
    expected = kind(Lasso(0.5, penalty_weights=range(8))).fit(X, Y)
    assert_allclose(model.fit(FRAME, Y).coef_, expected.coef_, atol=1e-9)
    with pytest.raises(ValueError, match=r"differs in \['a', 'z'\]"):
        model.fit(FRAME.rename(columns={"a": "z"}), Y)


@pytest.mark.parametrize("read", [SparseRegressor(OMP(2)).fit, LinearProblem.from_regression])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((FRAME.assign(town="Ayr"), Y), "column 'town'"),
        ((FRAME.assign(day=pd.date_range("2020", periods=60)), Y), "column 'day'"),
        ((np.ma.masked_greater(X, 0.9), Y), "X has masked"),
        ((X, np.ma.masked_greater(Y, 7)), "y has masked"),
        ((np.where(X > 0.9, np.nan, X), Y), "NaN"),
    ],
)
def test_data_that_is_not_numbers_is_named(read, data, cause):
    with pytest.raises(ValueError, match=cause):
        read(*data)


def test_a_column_in_large_units_does_not_end_the_sweep_early():
    odd = X * [1, 1, 1, 1, 1, 1e6, 1, 1]
    assert SparseRegressorCV(Lasso()).fit(odd, Y).score(odd, Y) > 0.9


@pytest.mark.parametrize("kind", [SparseRegressor, SparseRegressorCV])
@pytest.mark.parametrize(
    ("name", "value"), [("selector", lm.Lasso()), ("selector__l1", -1), ("standardize", 2)]
)
def test_a_bad_argument_is_named_and_leaves_the_old_fit(kind, name, value):
    model = kind(Lasso(0.5)).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=name.split("__")[-1]):
        model.set_params(**{name: value}).fit(X[:, :2], Y)
    assert_allclose(model.predict(X), before)


def test_the_penalties_go_on_while_the_least_is_the_best():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 40)
    amounts, peaks = rng.uniform(size=(60, 4)), np.exp(-(((grid - grid[5::10, None]) / 0.05) ** 2))
    spectra = amounts @ peaks + 100 * rng.normal(size=(60, 1)) + 0.01 * rng.normal(size=(60, 40))
    fit = SparseRegressorCV(Lasso()).fit(spectra, amounts[:, 0])
    assert fit.cv_results_["l1"][-1] < fit.selector_.l1 < fit.cv_results_["l1"][99]
    assert fit.score(spectra, amounts[:, 0]) > 0.99
    least = fit.cv_results_["l1"][105]
    assert SparseRegressorCV(Lasso(least)).fit(spectra, amounts[:, 0]).selector_.l1 == least
