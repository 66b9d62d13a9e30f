"""Linear regression by any selector, with its setting given or cross-validated."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from posfn._base.atomic import atomic_fit
from posfn._base.routing import RoutesGroups
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_option, check_weights
from posfn._stored import Stored
from sparse_pe._matrices import Matrix, check_matrix
from sparse_pe.linear_model._sweeps import Sweep
from sparse_pe.selection._base import Selector
from sparse_pe.selection._regression import Regression
from sparse_pe.selection._tables import check_table

_TIE = 1e-9  # errors this close, relatively, go to the sparser fit


def _best(errors: FloatArray) -> int:
    return int(np.argmax(errors <= errors.min() * (1 + _TIE) + _TIE**2 * errors.max()))


class _SparseLinearModel(RegressorMixin, Stored):
    selector: Selector
    fit_intercept: bool
    standardize: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, FloatArray, FloatArray]:
        if not isinstance(self.selector, Selector):
            raise ArgumentError(
                "selector must be one from sparse_pe.selection, such as OMP(12) or Lasso(1.0); "
                f"got {self.selector!r}."
            )
        check_option("fit_intercept", self.fit_intercept, (True, False))
        check_option("standardize", self.standardize, (True, False))
        check_table(X, y, sample_weight)
        X, y = validate_data(self, X, y, accept_sparse="csc", dtype=np.float64, y_numeric=True)
        weights = check_weights("sample_weight", sample_weight, len(y))
        return check_matrix("X", X), y.astype(np.float64), weights

    def _pose(self, X: Matrix, y: FloatArray, weights: FloatArray) -> Regression:
        regression = Regression.of(
            X, y, weights, center=self.fit_intercept, standardize=self.standardize
        )
        if hasattr(self, "feature_names_in_"):
            regression.problem._names = tuple(self.feature_names_in_)
        return regression

    def _solve(self, selector: Selector, regression: Regression) -> Self:
        selection = selector.solve(regression.problem)
        self.coef_, intercept = regression.model(selection.coef)
        self.intercept_, self.support_ = float(intercept), selection.support
        self.certificate_, self.stop_reason_ = selection.certificate, selection.stop_reason
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return the predictions :math:`Xw + w_0`, one for each row of X."""
        check_is_fitted(self)
        check_table(X, None, None)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), dtype=np.float64, reset=False)
        return X @ self.coef_ + self.intercept_


class SparseRegressor(_SparseLinearModel):
    r"""Sparse linear regression, :math:`y \approx Xw + w_0`, by a selector such as OMP or LASSO.

    The loss is :math:`\tfrac12 \sum_i d_i (y_i - x_i^\top w - w_0)^2`, for coefficients :math:`w`,
    intercept :math:`w_0` and sample weights :math:`d_i`. It is a sum, not a mean, so the `l1` of a
    `Lasso` is scikit-learn's alpha times the number of rows. A sparse X is never made dense.

    Parameters
    ----------
    selector : Selector
        Chooses the columns and their weights, such as ``OMP(12)`` or ``Lasso(1.0, positive=True)``.
    fit_intercept : bool, default=True
        Fit an intercept, which has no penalty and is outside the selector's budget. A column that
        is constant, up to rounding, then gets no weight.
    standardize : bool, default=False
        Select on columns of unit variance, or of unit mean square if there is no intercept.
        `coef_` is still in the units of X.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients :math:`w`.
    intercept_ : float
        The intercept :math:`w_0`, which is 0 without `fit_intercept`.
    support_ : ndarray of int
        The selected columns.
    certificate_ : Certificate
        The check that the selector's problem was solved.
    stop_reason_ : str
        As in `Selection`.

    Examples
    --------
    >>> from sparse_pe.linear_model import SparseRegressor
    >>> from sparse_pe.selection import OMP
    >>> model = SparseRegressor(OMP(1)).fit([[0, 1], [1, 0], [2, 1]], [5.0, 7.0, 9.0])
    >>> model.coef_.round(6), round(model.intercept_, 6)
    (array([2., 0.]), 5.0)
    """

    def __init__(
        self, selector: Selector, *, fit_intercept: bool = True, standardize: bool = False
    ) -> None:
        self.selector = selector
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to dense or sparse X. A row with a weight of 2 counts as two rows."""
        return self._solve(self.selector, self._pose(*self._read(X, y, sample_weight)))


class SparseRegressorCV(RoutesGroups, _SparseLinearModel):
    r"""A `SparseRegressor` whose `l1` or `n_nonzero_coefs` minimises the held-out squared error.

    Each fold runs the selector once, and scores the points along its path. A selector that has
    no path, such as `DantzigLSTD`, is solved at 20 values.

    Parameters
    ----------
    selector : Selector
        The selector to tune.

        - If it has an `l1`, 100 penalties are tried, and lower ones for as long as the least is
          the best. None is below its own `l1`.
        - Otherwise `n_nonzero_coefs` is tried up to its own. If that is None, the limit is 100,
          or a tenth of the columns if that is more.
    cv : int, splitter or iterable of splits, default=5
        As in scikit-learn. An integer gives folds of neighbouring rows.
    fit_intercept, standardize
        As in `SparseRegressor`. Each fold is centred and scaled on its own rows.

    Attributes
    ----------
    selector_ : Selector
        The selector with the chosen value.
    cv_results_ : dict of ndarray
        The values tried, under their parameter's name, and "mean_squared_error" for each.
    coef_, intercept_, support_, certificate_, stop_reason_
        As in `SparseRegressor`, from a fit to all the rows.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sparse_pe.linear_model import SparseRegressorCV
    >>> from sparse_pe.selection import OMP
    >>> X, y = make_regression(60, 20, n_informative=3, random_state=0)
    >>> SparseRegressorCV(OMP()).fit(X, y).selector_
    OMP(n_nonzero_coefs=3)
    """

    def __init__(
        self,
        selector: Selector,
        *,
        cv: Any = 5,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> None:
        self.selector = selector
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the value, and fit to all the rows. `groups` goes to the splitter."""
        X, targets, weights = self._read(X, y, sample_weight)
        whole = self._pose(X, targets, weights)
        self.selector._check(whole.problem)
        sweep = Sweep.over(self.selector, whole.problem)
        splits = list(check_cv(self.cv).split(X, targets, groups))
        values, errors = sweep.values, self._held_out_errors(sweep, X, targets, weights, splits)
        if not len(errors):
            raise ValueError(
                "The selector stops before the first penalty. Raise its n_nonzero_coefs."
            )
        for lower in sweep.extensions():
            if _best(errors) < len(values) - 1:
                break
            values = np.append(values, lower.values)
            errors = np.append(errors, self._held_out_errors(lower, X, targets, weights, splits))
        self.cv_results_ = {sweep.name: values[: len(errors)], "mean_squared_error": errors}
        chosen = {sweep.name: values[_best(errors)].item()}
        self.selector_ = clone(self.selector).set_params(**chosen)
        return self._solve(self.selector_, whole)

    def _held_out_errors(
        self, sweep: Sweep, X: Matrix, y: FloatArray, weights: FloatArray, splits: Iterable[Any]
    ) -> FloatArray:
        """Return the mean squared error at each of the sweep's values that every fold reaches."""
        losses, held_out = [], 0.0
        for train, test in splits:
            if weights[train].any() and weights[test].any():
                fold = self._pose(X[train], y[train], weights[train])
                share = weights[train].sum() / weights.sum()
                coefs, intercepts = fold.model(sweep.weights(fold.problem, share))
                losses.append(weights[test] @ (X[test] @ coefs.T + intercepts - y[test, None]) ** 2)
                held_out += weights[test].sum()
        if not losses:
            raise ValueError("cv must give a split with some sample_weight on both of its sides.")
        reached = min(map(len, losses))  # a budget may stop one fold's path before another's
        return np.sum([loss[:reached] for loss in losses], axis=0) / held_out
