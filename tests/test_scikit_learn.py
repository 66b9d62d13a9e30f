"""The estimators keep scikit-learn's conventions, whatever its settings and joblib's are."""

from functools import cache

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone, is_regressor
from sklearn.ensemble import StackingRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks as checks

from posfn import (
    SoSDensity,
    SoSDistributionRegressor,
    SoSIntensity,
    SoSMeanVariance,
    SoSQuantileRegressor,
    SoSRegressor,
)
from sparse_pe import (
    LSPI,
    EpisodeKFold,
    NonNegativeValueEstimator,
    SoSValueEstimator,
    Transitions,
    ValueEstimator,
    dictionaries,
    domains,
    selection,
)
from sparse_pe.dictionaries import GaussianGrid, TileCoding
from sparse_pe.linear_model import SparseRegressor, SparseRegressorCV
from sparse_pe.selection import OMP

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(60, 2))
Y = 1 + 3 * X[:, 0] + RNG.normal(0, 0.1, 60)
GROUPS = np.arange(60) % 6
LOG = Transitions(states=X, rewards=Y, next_states=X[::-1], actions=GROUPS % 2, episodes=GROUPS)


class AnyWindow(SoSIntensity):
    """The checks draw tables of many widths, and a window has one."""

    def fit(self, X, y=None, sample_weight=None, groups=None):
        given, shape = self.support, X.shape if hasattr(X, "shape") else np.asarray(X).shape
        self.support = given * (shape[1] if len(shape) == 2 else 1)
        try:
            return super().fit(X, y, sample_weight, groups)
        finally:
            self.support = given


def expected_failures(estimator):
    if not is_regressor(estimator):
        return {"check_fit1d": "A vector is taken as one column."}
    reason = "The check passes its own splits, under which each copy of a row is an observation."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


# The other estimators of tables are checked beside their own tests.
@checks.parametrize_with_checks(
    [
        SoSMeanVariance(alpha=1.0),
        SoSDistributionRegressor(),
        AnyWindow([(-200, 200)], kernel=RBF(50.0), alpha=1.0, n_components=5),
        GaussianGrid(2),
        TileCoding(2, n_tilings=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check, one_draw):
    check(estimator)


GRAPH = dictionaries.graph_from_model(domains.chain(6))
# These fit logs, graphs or problems, so only the checks that need no table apply.
WITHOUT_TABLES = [
    ValueEstimator(discount=0.9),
    SoSValueEstimator(RBF(), discount=0.9),
    NonNegativeValueEstimator(GaussianGrid(), discount=0.9),
    LSPI(ValueEstimator(discount=0.9)),
    dictionaries.ProtoValueFunctions(GRAPH, 2),
    dictionaries.DiffusionWavelets(GRAPH),
    dictionaries.DiffusionWaveletPackets(GRAPH),
    dictionaries.BestBasis(dictionaries.DiffusionWaveletPackets(GRAPH), np.ones(6)),
    *(getattr(selection, name)(1) for name in ("OMP", "ORMP", "MP", "LARS", "Lasso")),
    selection.DantzigLSTD(1.0),
    selection.ProjectedResidualLasso(1.0),
]


@pytest.mark.parametrize("estimator", WITHOUT_TABLES, ids=lambda each: type(each).__name__)
def test_the_checks_that_need_no_table(estimator):
    for check in (
        checks.check_estimator_cloneable,
        checks.check_estimator_repr,
        checks.check_no_attributes_set_in_init,
        checks.check_do_not_raise_errors_in_init_or_set_params,
        checks.check_mixin_order,
        checks.check_valid_tag_types,
    ):
        check(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        SoSRegressor(),
        SoSMeanVariance(),
        SoSDistributionRegressor(),
        SparseRegressor(OMP(1)),
        SparseRegressorCV(OMP()),
    ],
    ids=str,
)
def test_a_model_of_a_mean_serves_as_a_regressor(estimator):
    assert is_regressor(estimator)
    result = partial_dependence(clone(estimator).fit(X, Y), X, [0], grid_resolution=5)
    assert_allclose(result["average"][0], 1 + 3 * result["grid_values"][0], atol=0.15)
    stack = StackingRegressor([("ours", estimator)], LinearRegression(), cv=2)
    assert stack.fit(X, Y).score(X, Y) > 0.95


def values(dictionary, kind=ValueEstimator):
    return lambda: kind(dictionary, discount=0.5).fit(LOG).predict(X)


PARALLEL = {
    "regressor": lambda: SoSRegressor(cv=2).fit(X, Y).predict(X),
    "own loss": lambda: (
        SoSRegressor("rbf", loss=lambda y, f: (y - f) ** 2, alpha=0.1, n_components=4, cv=2)
        .fit(X, Y)
        .predict(X)
    ),
    "quantiles": lambda: SoSQuantileRegressor(cv=2).fit(X, Y).predict(X),
    "variance": lambda: SoSMeanVariance(cv=2).fit(X, Y).predict(X),
    "density": lambda: SoSDensity(n_components=5).fit(X).score_samples(X),
    "intensity": lambda: SoSIntensity([(0, 1)]).fit(X[:, 0]).predict(X[:, 0]),
}
FITS = PARALLEL | {
    "sparse regressor": lambda: SparseRegressorCV(OMP()).fit(X, Y).predict(X),
    "default atoms": values("auto"),
    "tiles": values(TileCoding()),
    "tiles alone": lambda: TileCoding().fit_transform(X).toarray(),
    "pipeline": values(make_pipeline(StandardScaler(), TileCoding())),
    "sparse transformer": values(make_pipeline(Binarizer(threshold=0.5), OneHotEncoder())),
    "polynomials": values(PolynomialFeatures(2), SoSValueEstimator),
    "kernel": values(RBF(), SoSValueEstimator),
    "lspi": lambda: LSPI(ValueEstimator(discount=0.5)).fit(LOG).predict(X),
}


@cache
def plain(name):
    return FITS[name]()


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("name", FITS)
def test_scikit_learns_settings_change_no_fit(name, output):
    expected = plain(name)
    others = {"assume_finite": True, "working_memory": 1, "enable_metadata_routing": True}
    with config_context(transform_output=output, **others):
        assert_allclose(FITS[name](), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"prefer": "processes"},
        {"require": "sharedmem", "n_jobs": 2},
        {"backend": "loky", "n_jobs": 2, "max_nbytes": 0},  # every array is then read-only
        {"backend": "multiprocessing", "n_jobs": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", PARALLEL)
def test_joblibs_settings_change_no_fit(name, settings):
    expected = plain(name)
    with joblib.parallel_config(**settings):
        assert_allclose(FITS[name](), expected, rtol=1e-5)


TUNED = [
    SoSRegressor(),
    SoSQuantileRegressor(),
    SoSMeanVariance(),
    SoSDensity(kernel=RBF(0.5), n_components=5),
    SoSIntensity([(0, 1)] * 2, kernel=RBF(0.5), n_components=5),
    SparseRegressorCV(OMP()),
]


def routed_score(estimator, **metadata):
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(estimator).fit(X, Y, **metadata)
    return pipeline[-1].score(X, Y)


@pytest.mark.parametrize("estimator", TUNED, ids=lambda each: type(each).__name__)
def test_groups_are_routed_to_a_splitter_that_asks_for_them(estimator):
    estimator = clone(estimator).set_params(cv=GroupKFold(2))
    expected = clone(estimator).fit(X, Y, groups=GROUPS).score(X, Y)
    assert routed_score(estimator, groups=GROUPS) == expected
    with config_context(enable_metadata_routing=True):
        estimator.cv.set_split_request(groups="site")
    assert routed_score(estimator, site=GROUPS) == expected


@pytest.mark.parametrize("cv", [None, 2, KFold(2)], ids=str)
def test_groups_for_the_outer_folds_reach_a_fit_only_on_request(cv):
    def scores(estimator, **metadata):
        return cross_validate(estimator, X, Y, cv=GroupKFold(2), **metadata)["test_score"]

    estimator, metadata = SoSRegressor(cv=cv), {"groups": GROUPS}
    expected = scores(estimator, **metadata)
    with config_context(enable_metadata_routing=True):
        assert_allclose(scores(estimator, params=metadata), expected)
        asking = SoSRegressor().set_fit_request(groups=True)
    assert routed_score(asking, **metadata) == SoSRegressor().fit(X, Y, **metadata).score(X, Y)


def test_a_search_hands_on_a_policy_with_routing_or_without():
    log = domains.chain(4).sample(200, episode_length=20)
    estimator = ValueEstimator(np.eye(4), discount=0.5, action_values=True)
    search = GridSearchCV(estimator, {"ridge": [0.01]}, cv=EpisodeKFold(2), error_score="raise")
    expected = search.fit(log, policy=[1] * 4).best_score_
    with config_context(enable_metadata_routing=True):
        assert search.fit(log, policy=[1] * 4).best_score_ == expected
