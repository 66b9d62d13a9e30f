"""validate_estimator passes right fits from other libraries, and fails nearly right ones."""

from copy import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

from sparse_pe.linear_model import SparseRegressor
from sparse_pe.selection import Lasso, validate_estimator

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 6)) * [1, 2, 0.5, 1, 3, 1] + 0.3
Y = X @ [2, -1, 3, 0, 0.5, 0] + 4 + RNG.normal(size=60)
WEIGHTS = RNG.integers(0, 4, size=60) * 0.7
TIGHT = {"tol": 1e-13, "max_iter": 100_000}
DESCENT = [
    lm.Lasso(0.2, **TIGHT),
    lm.ElasticNet(0.2, l1_ratio=0.3, **TIGHT),
    lm.LassoCV(eps=0.1, cv=2, **TIGHT),
    lm.ElasticNetCV(l1_ratio=[0.5, 0.9], eps=0.1, cv=2, **TIGHT),
]
LASSO_LARS = [lm.LassoLars(0.5), lm.LassoLarsCV(cv=2), lm.LassoLarsIC()]
CASES = [
    *(
        (model, positive, weights)
        for model in DESCENT
        for positive in (False, True)
        for weights in (None, WEIGHTS)
    ),
    *(
        (model, None, None)
        for model in (*LASSO_LARS, lm.Lars(n_nonzero_coefs=3), lm.Lars(), lm.LarsCV(cv=2))
    ),
    (LASSO_LARS[0], True, None),
]


def changed(model, **attributes):
    model = copy(model)
    vars(model).update(attributes)
    return model


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("model", "positive", "weights"), CASES)
def test_right_fits_pass_and_a_tenth_of_a_percent_fails(model, positive, weights, fit_intercept):
    model = clone(model).set_params(
        fit_intercept=fit_intercept, **({"positive": True} if positive else {})
    )
    model.fit(X, Y, **({} if weights is None else {"sample_weight": weights}))
    assert validate_estimator(model, X, Y, weights).ok
    assert not validate_estimator(changed(model, coef_=1.001 * model.coef_), X, Y, weights).ok


def test_a_wrong_intercept_is_named():
    model = lm.LassoLars(0.5).fit(X, Y)
    report = validate_estimator(changed(model, intercept_=1.001 * model.intercept_), X, Y)
    assert not report.ok
    assert "The intercept is" in str(report)


def test_a_look_alike_with_a_weight_for_each_feature():
    factors = np.array([1, 2, 0.5, 1, 3, np.inf])
    plain = lm.LassoLars(0.2).fit(X / factors, Y)
    model = SimpleNamespace(
        alpha=0.2, weights=factors, coef_=plain.coef_ / factors, intercept_=plain.intercept_
    )
    assert validate_estimator(model, X, Y).ok
    assert not validate_estimator(changed(model, weights=None), X, Y).ok


def test_sparse_data_pipelines_and_searches():
    S = sparse.csr_array(X * (X > 0.5))
    assert validate_estimator(clone(DESCENT[1]).fit(S, Y, WEIGHTS), S, Y, WEIGHTS).ok
    search = GridSearchCV(
        make_pipeline(StandardScaler(), lm.LassoLars()), {"lassolars__alpha": [0.1, 1]}, cv=2
    )
    assert validate_estimator(search.fit(X, Y), X, Y[:, None]).ok


def test_a_report_speaks_in_the_frames_names():
    frame = pd.DataFrame(X, columns=["$a_{", "_b", "dose", "d", "e", "f"])
    model = lm.LassoLars(0.2).fit(frame, Y)
    report = validate_estimator(changed(model, coef_=model.coef_ * [1, 1, 1.1, 1, 1, 1]), frame, Y)
    assert "Furthest from its conditions: dose" in str(report)
    ax = report.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["dose", "$a_{"]
    with pytest.raises(ValueError, match="columns that were fitted"):
        validate_estimator(model, frame.iloc[:, ::-1], Y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [(lm.Lasso(0.01, tol=0.1), "its own tol=0.1"), (lm.LassoLars(0.01, max_iter=2), "max_iter=2")],
)
def test_an_unfinished_fit_is_told_why_it_fails(model, cause):
    text = str(validate_estimator(FrozenEstimator(clone(model).fit(X, Y)), X, Y))
    assert cause in text
    assert ("sample_weight" in text) == hasattr(model, "tol")


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"coef_": np.ones(6, dtype=np.float32)}, "single precision"),
        ({"positive": True, "coef_path_": np.ones((6, 2))}, "below its last breakpoint"),
        ({"method": "lar", "coef_path_": np.array([[0, 1, -1]] * 6)}, "passes through zero"),
    ],
)
def test_known_causes_of_a_wrong_fit_are_named(attributes, cause):
    model = SimpleNamespace(alpha=0.2, coef_=np.ones(6))
    assert cause not in str(validate_estimator(model, X, Y))
    assert cause in str(validate_estimator(changed(model, **attributes), X, Y))


def named(name, **attributes):
    return type(name, (SimpleNamespace,), {})(**attributes)


def test_a_look_alike_that_keeps_its_loss_and_penalty_apart():
    plain = clone(DESCENT[0]).fit(X, Y, WEIGHTS)
    model = SimpleNamespace(
        datafit=named("WeightedQuadratic", sample_weights=WEIGHTS),
        penalty=named("L1", alpha=0.2),
        coef_=plain.coef_,
        intercept_=plain.intercept_,
    )
    assert validate_estimator(model, X, Y).ok
    with pytest.raises(ValueError, match="with Huber and L1"):
        validate_estimator(changed(model, datafit=named("Huber")), X, Y)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lm.Lasso, "has no coef_"),
        (lambda: lm.Ridge().fit(X, Y), "got Ridge"),
        (lambda: FrozenEstimator(lm.Ridge().fit(X, Y)), "got Ridge"),
        (lambda: named("SqrtLasso", alpha=0.1, coef_=np.ones(6)), "got SqrtLasso"),
        (lambda: SparseRegressor(Lasso(1.0)).fit(X, Y), "certificate_"),
        (lambda: lm.HuberRegressor().fit(X, Y), "got Huber"),
        (lambda: lm.LinearRegression().fit(X, Y), "got LinearRegression"),
        (lambda: lm.Lasso().fit(X, np.c_[Y, Y]), "one target"),
        (lambda: lm.Lasso().fit(X[:, :2], Y), "6 features"),
    ],
)
def test_other_models_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        validate_estimator(make(), X, Y)


def test_steps_that_give_no_names():
    part = make_column_transformer((FunctionTransformer(np.tanh), [0]), remainder="passthrough")
    for steps in ([part], [FunctionTransformer(np.tanh)], [StandardScaler(), "passthrough"]):
        assert validate_estimator(make_pipeline(*steps, lm.LassoLars(0.1)).fit(X, Y), X, Y).ok


def test_a_target_encoder_is_named_as_the_cause():
    part = make_column_transformer((TargetEncoder(), [0]), remainder="passthrough")
    coded = np.column_stack([X[:, 0].round(), X[:, 1:]])
    fitted = make_pipeline(part, lm.LassoLars(0.1)).fit(coded, Y)
    assert "TargetEncoder cross-fits" in str(validate_estimator(fitted, coded, Y))
