"""Validation of a Gaussian path from R's glmnet, in its own scaling."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posfn._base.typing import FloatArray
from posfn._base.validation import check_number, check_option, check_vector
from sparse_pe._matrices import Matrix, check_matrix, dense, scale_columns
from sparse_pe.selection._checking.causes import tolerance_note
from sparse_pe.selection._checking.intercepts import with_intercepts_checked
from sparse_pe.selection._checking.validate import validate_path
from sparse_pe.selection._regression import Regression
from sparse_pe.selection._report import PathReport
from sparse_pe.selection._results import SolutionPath
from sparse_pe.selection._tables import check_table, column_labels

_TOLERANCE = 1e-4  # thresh bounds a squared step: 1e-14 leaves correlated weights five digits
_LEAST_ALPHA = 1e-3  # below it, glmnet labels its solution at an infinite lambda with a finite one


def validate_glmnet(
    X: Any,
    y: ArrayLike,
    lambdas: ArrayLike,
    coefs: Any,
    *,
    alpha: float = 1.0,
    standardize: bool = True,
    fit_intercept: bool = True,
) -> PathReport:
    r"""Check that a path from R's glmnet solves its elastic net at each :math:`\lambda`.

    The weights :math:`w` should minimise

    .. math:: \tfrac1{2n}\|y - Xw - w_0\|^2 + \lambda \sum_j \bigl(\alpha\,s_j |w_j|
              + \tfrac{1 - \alpha}{2 s_y}\,s_j^2 w_j^2\bigr).

    :math:`s_j` is the standard deviation of column j over the n rows, or 1 without `standardize`.
    :math:`s_y` is that of y, or its root mean square without an intercept :math:`w_0`. A constant
    column gets no weight. This is ``family="gaussian"``, with no weights, limits or factors.

    A path passes if it is right to four digits. glmnet's default `thresh` seldom gives that, and
    the report then says so.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
        The inputs that were given to glmnet.
    y : array-like of shape (n_samples,)
        The targets that were given to glmnet.
    lambdas : array-like of shape (n_lambdas,)
        ``fit$lambda``.
    coefs : array-like or sparse matrix of shape (n_features, n_lambdas)
        ``fit$beta``, or ``coef(fit)``, whose first row of intercepts is then checked too.
    alpha : float, default=1
        glmnet's mix :math:`\alpha`, from 0 (ridge) to 1 (LASSO).
    standardize, fit_intercept : bool, default=True
        glmnet's `standardize` and `intercept`.

    Returns
    -------
    PathReport
        On the weights :math:`s_j w_j`. Its `l1` is :math:`n \lambda \alpha`.

    Examples
    --------
    >>> from sparse_pe.selection import validate_glmnet
    >>> validate_glmnet([[0.0], [4.0]], [1.0, 7.0], [3.0, 1.0], [[0.0, 1.0]]).ok
    True
    """
    check_number("alpha", alpha, 0, 1)
    check_option("standardize", standardize, (True, False))
    check_option("fit_intercept", fit_intercept, (True, False))
    check_table(X, y, None)
    design = check_matrix("X", X)
    targets = check_vector("y", y, design.shape[0])
    penalties = check_vector("lambdas", lambdas)
    if penalties.min() < 0:
        raise ValueError(f"lambdas must not be negative; the least is {penalties.min():g}.")
    table = _by_lambda(coefs, design.shape[1], len(penalties))
    if alpha < _LEAST_ALPHA and len(table) > 1 and _starts_at_infinity(table, design.shape[1]):
        penalties, table = penalties[1:], table[1:]

    def check(standardize: bool, fit_intercept: bool, **options: Any) -> PathReport:
        settings = float(alpha), standardize, fit_intercept
        return _check(design, targets, penalties, table, *settings, **options)

    report = check(standardize, fit_intercept, feature_names=column_labels(X))
    if report.ok:
        return report
    for other in product((True, False), repeat=2):
        if other != (standardize, fit_intercept) and check(*other, max_solves=0).ok:
            note = "It would pass with standardize={} and fit_intercept={}.".format(*other)
            return replace(report, notes=(note,))
    if tolerance_note(list(report._checks), report.tol):
        return report
    note = "Check alpha, and that glmnet had no weights, offset, limits or penalty.factor."
    return replace(report, notes=(*report.notes, note))


def _by_lambda(coefs: Any, n_features: int, n_lambdas: int) -> FloatArray:
    """Return a row for each lambda, which starts with the intercept if `coefs` has one."""
    table = dense(check_matrix("coefs", coefs))
    for candidate in (table.T, table):
        if candidate.shape in ((n_lambdas, n_features), (n_lambdas, n_features + 1)):
            return candidate
    raise ValueError(
        f"coefs must have a row for each of the {n_features} columns of X, and a column for each "
        f"of the {n_lambdas} lambdas; got shape {table.shape}."
    )


def _starts_at_infinity(table: FloatArray, n_features: int) -> bool:
    first, second = np.abs(table[:2, -n_features:]).max(axis=1)
    return bool(first <= np.finfo(float).eps * second)


def _check(
    X: Matrix,
    y: FloatArray,
    lambdas: FloatArray,
    table: FloatArray,
    alpha: float,
    standardize: bool,
    fit_intercept: bool,
    **options: Any,
) -> PathReport:
    n_rows, n_features = X.shape
    ones = np.ones(n_rows)
    # glmnet scales by the deviation about the mean, even where it does not centre.
    spreads = Regression.of(X, y, ones, center=True).problem.column_norms / np.sqrt(n_rows)
    scales = np.where(standardize & (spreads > 0), spreads, 1.0)
    regression = Regression.of(
        scale_columns(X, (spreads > 0) / scales), y, ones, center=fit_intercept
    )
    y_scale = float(np.sqrt(np.mean((y - regression.y_mean) ** 2))) or 1.0
    path = SolutionPath(n_rows * alpha * lambdas, table[:, -n_features:] * scales)
    if alpha < 1:
        path._l2s = n_rows * (1 - alpha) * lambdas / y_scale
    report = validate_path(regression.problem, path, tol=_TOLERANCE, midpoints=False, **options)
    if table.shape[1] == n_features:
        return report
    return with_intercepts_checked(report, regression, table[:, 0], y_scale)
