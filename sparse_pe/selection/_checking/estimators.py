"""Validation of a fitted LASSO, elastic net or LARS from another library."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_number, check_vector, check_weights
from sparse_pe._matrices import check_matrix, dense
from sparse_pe.selection._checking.intercepts import with_intercepts_checked
from sparse_pe.selection._checking.validate import validate_path
from sparse_pe.selection._regression import Regression
from sparse_pe.selection._report import PathReport
from sparse_pe.selection._results import SolutionPath
from sparse_pe.selection._tables import check_table, column_labels

# Attributes of estimators with an alpha and a coef_, but another loss or penalty.
_OTHER_MODELS = (
    "classes_",
    "epsilon",
    "gamma",
    "groups",
    "lambda_",
    "loss",
    "quantile",
    "_base_loss",
)
_SKGLM_LOSSES = ("Quadratic", "WeightedQuadratic")
_SKGLM_PENALTIES = ("L1", "WeightedL1", "L1_plus_L2")
_EXCLUDED = 1e30  # stands for celer's infinite weight, which bars a feature


def validate_estimator(
    fitted: Any,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    solver: str = "clarabel",
    tol: float = 1e-6,
) -> PathReport:
    r"""Check that another library's fitted LASSO, elastic net or LARS solved its problem.

    The weights :math:`w` and intercept :math:`w_0` should minimise
    :math:`\tfrac1{2n}\|y - Xw - w_0\|^2 + \alpha P(w)` over the n rows, with the penalty
    :math:`P(w) = \sum_j v_j (\rho |w_j| + \tfrac12 (1 - \rho) w_j^2)`. The estimator gives
    :math:`\alpha` (`alpha`), :math:`\rho` (`l1_ratio`), :math:`v` (`weights`), `positive` and
    `fit_intercept`. A plain `Lars` is held to LARS's conditions, at its last penalty.

    Other losses and penalties are refused, such as ridge, group and square-root LASSOs and MCP. The
    intercept's error is relative to the spread of y.

    Parameters
    ----------
    fitted : estimator
        scikit-learn's `Lasso`, `ElasticNet`, `LassoLars` or `Lars`, a CV form of one, or a
        look-alike such as skglm's or celer's. It may end a pipeline, or be a search's best.
    X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
        The inputs that were given to `fit`.
    y : array-like of shape (n_samples,)
        The targets that were given to `fit`.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights that were given to `fit`, if any.
    solver, tol
        As in `validate_path`. Coordinate descent at its default `tol` is seldom this exact.

    Returns
    -------
    PathReport
        On a path of one point, whose `l1` is :math:`n \alpha \rho`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LassoLars
    >>> from sparse_pe.selection import validate_estimator
    >>> X, y = load_diabetes(return_X_y=True)
    >>> validate_estimator(LassoLars(alpha=0.1).fit(X, y), X, y).ok
    True
    """
    model, X, names = _unwrap(fitted, X)
    settings = _settings(model)
    check_table(X, y, sample_weight)
    if sample_weight is None:  # skglm keeps them in its loss
        sample_weight = getattr(getattr(model, "datafit", None), "sample_weights", None)
    design = check_matrix("X", X)
    targets = check_vector("y", np.ravel(y) if np.shape(y)[1:] == (1,) else y, design.shape[0])
    weights = check_weights("sample_weight", sample_weight, len(targets))
    coef = _coefficients(model, design.shape[1])
    intercept = float(np.ravel(getattr(model, "intercept_", 0.0))[0])
    stated = getattr(model, "fit_intercept", intercept != 0)
    center = bool(getattr(getattr(model, "solver", None), "fit_intercept", stated))  # as in skglm
    regression = Regression.of(design, targets, weights, center=center)

    kind = "lars" if getattr(model, "method", None) == "lar" else "lasso"
    alpha, ratio = _strength(settings)
    factors = getattr(settings, "weights", None)
    positive = bool(getattr(settings, "positive", False))
    report = validate_path(
        regression.problem,
        SolutionPath([weights.sum() * alpha * ratio], [coef], kind=kind),
        solver=solver,
        tol=tol,
        positive=positive,
        l2=weights.sum() * alpha * (1 - ratio),
        penalty_weights=None if factors is None else np.minimum(factors, _EXCLUDED),
        feature_names=names,
    )
    read = f"Read from {type(model).__name__}: alpha={alpha:.6g}, l1_ratio={ratio:g}, "
    read += f"fit_intercept={center}, positive={positive}."
    causes = [] if report.ok else _other_inputs(fitted) or _likely_causes(model, sample_weight)
    report = replace(report, notes=(read, *report.notes, *causes), leaves_lasso_at=None)
    spread = np.sqrt(np.average((targets - regression.y_mean) ** 2, weights=weights))
    return with_intercepts_checked(report, regression, np.array([intercept]), spread)


def _unwrap(fitted: Any, X: Any) -> tuple[Any, Any, Any]:
    """Return the linear model inside `fitted`, the X that it sees, and that X's names."""
    if isinstance(fitted, FrozenEstimator):
        return _unwrap(fitted.estimator, X)
    model, names = getattr(fitted, "best_estimator_", fitted), column_labels(X)
    if isinstance(model, Pipeline):
        if len(model) == 1:
            return _unwrap(model[-1], X)
        for _, step in model.steps[:-1]:  # a slice that ends in a stateless step seems unfitted
            X = X if step is None or step == "passthrough" else step.transform(X)
        last, X, names = _unwrap(model[-1], X)
        if names is None:
            with suppress(AttributeError):  # how scikit-learn says that some step gives no names
                names = model[:-1].get_feature_names_out()
        return last, X, names
    known = getattr(model, "feature_names_in_", None)
    if names is not None and known is not None and list(names) != list(known):
        raise ValueError(f"X must have the columns that were fitted, in order: {list(known)}.")
    return model, X, known if names is None else names


def _settings(model: Any) -> Any:
    """Return what holds the penalty's settings, or refuse a model of another kind."""
    name, settings = type(model).__name__, model
    if hasattr(model, "certificate_"):
        raise ArgumentError(
            f"fitted must come from another library. This {name} was checked as it was fitted: "
            "see its certificate_."
        )
    # skglm's square-root LASSO has just the attributes of a LASSO.
    other = isinstance(model, Ridge | RidgeCV) or name == "SqrtLasso"
    other |= any(hasattr(model, each) for each in _OTHER_MODELS)
    if hasattr(model, "datafit"):  # skglm's general estimator
        settings = model.penalty
        loss, penalty = type(model.datafit).__name__, type(settings).__name__
        other |= loss not in _SKGLM_LOSSES or penalty not in _SKGLM_PENALTIES
        name += f" with {loss} and {penalty}"
    if hasattr(model, "fit") and not other and not hasattr(model, "coef_"):
        raise NotFittedError(f"fitted must be a fitted linear model; this {name} has no coef_.")
    if other or not any(hasattr(settings, each) for each in ("alpha", "alpha_", "alphas_")):
        raise ArgumentError(
            f"fitted must be a LASSO, an elastic net or LARS with squared loss; got {name}."
        )
    return settings


def _coefficients(model: Any, n_features: int) -> FloatArray:
    coef = np.atleast_2d(dense(model.coef_))
    if len(coef) > 1:
        raise ValueError(f"fitted must have one target; it has {len(coef)}. Fit each on its own.")
    if coef.shape[1] != n_features:
        raise ValueError(f"X has {n_features} features, but fitted has {coef.shape[1]}.")
    return check_vector("fitted.coef_", coef[0])


def _strength(settings: Any) -> tuple[float, float]:
    """Return alpha and l1_ratio, as chosen where the estimator chooses them."""
    alpha = getattr(settings, "alpha_", getattr(settings, "alpha", None))
    if alpha is None:  # Lars stops at a number of atoms
        alpha = np.ravel(settings.alphas_)[-1]
    ratio = getattr(settings, "l1_ratio_", getattr(settings, "l1_ratio", 1.0))
    check_number("fitted.alpha", alpha, 0)
    check_number("fitted.l1_ratio", ratio, 0, 1)
    return float(alpha), float(ratio)


def _other_inputs(fitted: Any) -> list[str]:
    """Name a step whose `transform` does not give the X that the model was fitted on."""
    if isinstance(fitted, FrozenEstimator):
        return _other_inputs(fitted.estimator)
    model = getattr(fitted, "best_estimator_", fitted)
    parts = model.get_params().values() if isinstance(model, Pipeline) else ()
    if not any(isinstance(part, TargetEncoder) for part in parts):
        return []
    return [
        "A TargetEncoder cross-fits, so the model was fitted on other numbers than transform "
        "gives, and may be right. Fix the encoder's folds, and validate the last step on "
        "pipeline[:-1].fit_transform(X, y)."
    ]


def _likely_causes(model: Any, sample_weight: ArrayLike | None) -> list[str]:
    causes = []
    stopping = getattr(model, "solver", model)  # skglm's general estimator has one
    if np.max(getattr(model, "n_iter_", 0) or 0) >= getattr(stopping, "max_iter", np.inf):
        causes.append(f"The estimator used all of its max_iter={stopping.max_iter}. Raise that.")
    if getattr(stopping, "tol", 0) > 1e-10:
        causes.append(
            f"The estimator stops at its own tol={stopping.tol:g}. Refit it with tol=1e-12 and a "
            "larger max_iter, or pass a looser tol here."
        )
    if getattr(model.coef_, "dtype", None) == np.float32:
        causes.append("It was fitted in single precision. Refit on float64, or pass tol=1e-4.")
    if getattr(model, "jitter", None):
        causes.append("The estimator adds jitter to y, so it solves another problem.")
    if hasattr(model, "coef_path_"):
        causes += _faults_of_lars(model)
    if sample_weight is None and has_fit_parameter(model, "sample_weight"):
        causes.append("If it was fitted with sample_weight, pass that too.")
    return causes


def _faults_of_lars(model: Any) -> list[str]:
    """Name the known ways in which scikit-learn's LARS leaves the conditions."""
    if getattr(model, "positive", False):
        return [
            "With positive=True, scikit-learn's LARS can be wrong below its last breakpoint. "
            "Its Lasso is not."
        ]
    path = np.asarray(model.coef_path_)
    if getattr(model, "method", None) == "lar" and np.any(
        (path.min(axis=-1) < 0) & (path.max(axis=-1) > 0)
    ):
        return [
            "A weight passes through zero, after which scikit-learn's Lars does not keep the "
            "active correlations equal."
        ]
    return []
