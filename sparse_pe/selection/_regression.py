"""A regression with an intercept, as a problem on centred and perhaps standardised columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from posfn._base.typing import FloatArray
from sparse_pe._matrices import Matrix, dense, scale_columns, scale_rows
from sparse_pe.selection._centered import Centered
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._problem import LinearProblem, pose

_ROUNDING = 4 * np.finfo(float).eps  # a spread this small, relative to the mean


@dataclass(frozen=True)
class Regression:
    """The problem, and how its columns and target were moved and scaled."""

    problem: LinearProblem
    x_means: FloatArray
    y_mean: float
    x_scales: FloatArray

    @classmethod
    def of(
        cls,
        X: Matrix,
        y: FloatArray,
        weights: FloatArray,
        *,
        center: bool,
        standardize: bool = False,
    ) -> "Regression":
        """Pose checked data. To standardise is to give each column a mean square of one."""
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        shares, roots = weights / weights.sum(), np.sqrt(weights)
        x_means, y_mean, pending = np.zeros(X.shape[1]), 0.0, np.zeros(X.shape[1])
        if center:
            y, y_mean = _center(y, shares)
            if sparse.issparse(X):
                X, x_means, pending = _center_sparse(sparse.csc_array(X), shares)
            else:
                X, x_means = _center(X, shares)
        if np.any(weights != 1):
            X = scale_rows(roots, X)
        problem = _least_squares(X, roots, pending, roots * y)
        spreads = problem.column_norms / np.sqrt(weights.sum())
        # A column that varies only by rounding, as a sum of shares does, is a constant. A selector
        # that normalises would otherwise fit its last digits, with a weight near 1e15.
        is_noise = (spreads > 0) & (spreads <= _ROUNDING * np.abs(x_means))
        scales = np.where(standardize & (spreads > 0) & ~is_noise, spreads, 1.0)
        if standardize or is_noise.any():
            divisors = np.where(is_noise, np.inf, scales)
            X = scale_columns(X, 1 / divisors) if sparse.issparse(X) else X / divisors
            problem = _least_squares(X, roots, pending / divisors, roots * y)
        return cls(problem, x_means, float(y_mean), scales)

    def model(self, weights: FloatArray) -> tuple[FloatArray, Any]:
        """Return the coefficients and intercept, in the data's units, for each row of weights."""
        coef = weights / self.x_scales
        return coef, self.y_mean - coef @ self.x_means


def _least_squares(
    X: Matrix, roots: FloatArray, pending: FloatArray, targets: FloatArray
) -> LinearProblem:
    """Pose rows already scaled by `roots`, whose columns still hold the means `pending`."""
    design = Centered(X, roots, pending) if pending.any() else X
    return pose(Factors(design, design, targets))


def _center(values: FloatArray, shares: FloatArray) -> tuple[FloatArray, Any]:
    # Starting from a row leaves a constant column exactly zero, and no offset costs digits.
    first = values[shares.argmax()]
    moved = values - first
    mean = shares @ moved
    moved -= mean
    return moved, first + mean


def _center_sparse(X: Matrix, shares: FloatArray) -> tuple[Matrix, FloatArray, FloatArray]:
    """Centre the columns that are mostly filled. Return X, all means, and those still in X.

    In any other column the mean is below the spread, so to take it out later loses no digits.
    """
    filled = shares @ (X != 0) > 0.5
    pending = np.where(filled, 0.0, shares @ X)
    means = pending.copy()
    if filled.any():
        block, means[filled] = _center(dense(X[:, filled]), shares)
        order = np.argsort(np.concatenate([np.flatnonzero(filled), np.flatnonzero(~filled)]))
        X = sparse.hstack([sparse.csc_array(block), X[:, ~filled]], "csc")[:, order]
    return X, means, pending
