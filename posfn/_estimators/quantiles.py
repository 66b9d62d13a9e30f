"""The quantile regressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.linalg import row_blocks
from posfn._base.seeds import Seed
from posfn._base.typing import FloatArray
from posfn._base.validation import (
    check_levels,
    check_number,
    check_option,
    check_vector,
    check_weights,
)
from posfn._estimators.floor import check_floor
from posfn._estimators.summary import Outline
from posfn._estimators.tables import TableEstimator
from posfn._function import SoSFunction
from posfn._heads.errors import LatentVariance, held_out_of
from posfn._heads.fitting import Head, solve_head, tune_head
from posfn._heads.quantiles import (
    QuantileTask,
    check_size,
    floor_reaches,
    guiding_levels,
    plan_quantiles,
    stack_levels,
)
from posfn._heads.shapes.spec import Shapes, asks_for_shape, check_shaped_settings, read_shapes
from posfn._heads.squares import Squares
from posfn._heads.task import Sample
from posfn._heads.uncertainty import doubt_of, fit_intervals
from posfn._solvers.losses import pinball


class SoSQuantileRegressor(TableEstimator):
    r"""Conditional quantiles that are ordered, and above a floor, at every :math:`x`.

    Quantile :math:`k` is :math:`q_k = \text{lower\_bound} + \sum_{b \le k} \phi^\top Q_b \phi`:
    each adds a non-negative function to the one below, so they never cross. With the pinball
    loss :math:`\rho`, it solves

    .. math:: \min_{Q_b \succeq 0} \; \sum_{i, k} w_i\,\rho_{\tau_k}(y_i - q_k(x_i))
              + \text{alpha} \sum_b R(Q_b).

    By default X may be a table as it comes: numbers, labels, Booleans, dates and missing values.
    The features then come from a latent model, and each training row has those of a fit that left
    it out, so that the quantiles are wide enough for new rows.

    Parameters
    ----------
    quantiles : sequence of float, default=(0.05, 0.5, 0.95)
        The levels :math:`\tau_k` to fit: increasing, and strictly between 0 and 1.
    lower_bound : float, default=0
        The floor: no quantile is below it. Targets may be.
    kernel : {"auto", "matern", "rbf"} or Kernel, default="auto"
        The kernel that computes the features :math:`\phi`.

        - "auto": learn a latent model of the table, which takes labels and missing values.
        - "matern", "rbf": that kernel, with a length scale learned for each column.
        - A `sklearn.gaussian_process.kernels` object: used as given, on X as given.
    alpha : float or "auto", default="auto"
        The weight of the penalty, above zero. "auto" chooses it by held-out pinball loss.
    fit_intercept, n_components, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `SoSRegressor`.
    cv : int, splitter or iterable, default=None
        The folds for tuning and for calibrating intervals. None uses shuffled folds.
    categorical_features, periodic_features, penalty
        As in `SoSRegressor`.
    monotonic_cst, upper_bound
        As in `SoSRegressor`, and they hold for every quantile. The distance between two
        quantiles is free to grow or shrink.

    Attributes
    ----------
    quantiles_ : ndarray of shape (n_levels,)
        The levels.
    functions_ : list of SoSFunction
        One for each level, with its gradient and factor.
    certificate_, alpha_, kernel_, tuning_results_, n_iter_, n_features_in_, feature_names_in_
        As in `SoSRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSQuantileRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(60, 1))
    >>> model = SoSQuantileRegressor().fit(X, X[:, 0] * rng.exponential(size=60))
    >>> levels = model.predict([[-5.0], [0.5], [5.0]])
    >>> bool(np.all(np.diff(levels) >= 0)), model.predict_interval([[0.5]]).shape
    (True, (1, 2))
    """

    def __init__(
        self,
        quantiles: ArrayLike = (0.05, 0.5, 0.95),
        *,
        lower_bound: float = 0.0,
        kernel: str | Kernel = "auto",
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        n_components: int | str | None = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
        categorical_features: Any = "from_dtype",
        periodic_features: Any = None,
        penalty: str = "auto",
        monotonic_cst: Any = None,
        upper_bound: float | None = None,
    ) -> None:
        self.quantiles = quantiles
        self.lower_bound = lower_bound
        self.kernel = kernel
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.categorical_features = categorical_features
        self.periodic_features = periodic_features
        self.penalty = penalty
        self.monotonic_cst = monotonic_cst
        self.upper_bound = upper_bound

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune, solve, and keep held-out residuals. Arguments are as in `SoSRegressor.fit`."""
        levels = _rising_levels(self.quantiles)
        check_number("lower_bound", self.lower_bound)
        check_option("fit_intercept", self.fit_intercept, (True, False))
        settings = self._settings()
        if asks_for_shape(self.monotonic_cst, None, self.upper_bound):
            check_shaped_settings(settings, {"fit_intercept=False": not self.fit_intercept})
        sample = self._read(X, y, sample_weight, groups, settings)
        assert sample.y is not None
        check_size(len(sample.rows), len(levels), self.n_components)
        assert sample.columns is not None
        bound = float(self.lower_bound)
        shapes = read_shapes(sample.columns, self.monotonic_cst, None, bound, self.upper_bound)
        check_floor(sample, bound, levels[0])
        exact = QuantileTask(sample.y, sample.y - bound, sample.weights, bound, levels=levels)
        task, plan = plan_quantiles(exact, sample)
        plan = replace(plan, intercept=self.fit_intercept)

        self._guides = guiding_levels(
            len(levels), is_all=shapes is not None or not settings.is_latent
        )
        weights = sample.weights * len(levels) / len(self._guides)  # so that alpha suits both
        tuning = replace(task, exact=replace(exact, levels=levels[self._guides], weights=weights))
        head = tune_head(tuning, plan, sample, settings, shapes, levels)
        solution = solve_head(head, task)
        self._record(settings, head.tuned, solution.certificate)
        self._features, self._factors, self.quantiles_ = head.features, solution.factors, levels
        self._measure_errors(head, exact, sample, shapes)
        self.functions_ = [
            SoSFunction(
                head.features, np.hstack(self._factors[: k + 1]), bound, columns=sample.columns
            )
            for k in range(len(levels))
        ]
        self._outline = Outline.of(sample, self._levels, shapes, self.upper_bound)
        return self

    def _measure_errors(
        self, head: Head, task: QuantileTask, sample: Sample, shapes: Shapes | None
    ) -> None:
        """Keep the distribution about the levels' mean, and where each level is on the floor."""
        rows, trial = head.tuned.rows, head.tuned.trial
        assert rows is not None
        assert trial is not None
        assert trial.predictions is not None
        self._reaches, of_fit, latent = np.array(-1.0), None, None
        if head.settings.is_latent:
            self._reaches = floor_reaches(task, head.rows, stack_levels(head.basis, self._factors))
        if isinstance(head, Squares) and head.latent is not None:
            latent, of_fit = head.latent, LatentVariance.of(head.latent, head.features.members)
        self._doubt = doubt_of(sample, of_fit, latent)
        # A target beyond a bound cannot be covered, and must not widen the interval.
        ceiling = np.inf if shapes is None or shapes.ceiling is None else shapes.ceiling
        self._intervals = fit_intervals(
            sample,
            np.clip(task.targets, 0, ceiling),
            held_out_of(head, sample, of_fit, rows, trial.predictions.mean(axis=1)),
            ceiling,
            weighs_rows=True,
            n_components=None,
        )

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return the quantiles, of shape (n_samples, n_levels).

        They are `functions_`. But with a learned kernel they are exactly on the floor where
        held-out targets call for that, and with no shape they move apart at inputs that `fit`
        never saw.
        """
        check_is_fitted(self, "functions_")
        return self._quantiles_at(self._points(X))

    def _levels(self, points: FloatArray) -> FloatArray:
        parts = [
            stack_levels(self._features(points[rows]), self._factors)
            for rows in row_blocks(len(points), self._features.size)
        ]
        return np.concatenate(parts)

    def _middle(self, points: FloatArray) -> FloatArray:
        return self._levels(points)[:, self._guides].mean(axis=1)

    def _quantiles_at(self, points: FloatArray) -> FloatArray:
        levels = self._levels(points)
        middle, novelty = levels[:, self._guides].mean(axis=1), self._doubt.novelty
        levels *= np.minimum.accumulate((levels > self._reaches)[:, ::-1], axis=1)[:, ::-1]
        if (
            novelty is not None
            and self._doubt.of_fit is not None
            and (new := novelty.rows(points)).any()
        ):
            X, known = points[new], novelty.nearest_known(points[new])
            near, far = (self._doubt(self._middle, x, middle[new]) for x in (known, X))
            narrow, wide = (
                self._intervals.distribution(X, middle[new], each).quantiles(self.quantiles_)
                for each in (near, np.maximum(near, far))
            )
            levels[new] = np.sort(np.maximum(levels[new] + wide - narrow, 0), axis=1)
        return self.functions_[0].offset + levels

    def predict_interval(self, X: ArrayLike, coverage: float | None = None) -> FloatArray:
        """Return an interval for a new observation, as `SoSRegressor.predict_interval` does.

        Its distribution is learned about the mean of the levels, so any coverage can be asked for.
        The ends stay within the bounds. Targets on a bound are covered together, so where they are
        many the share can exceed `coverage`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The inputs.
        coverage : float, default=None
            The share to cover, on average over X. None is the outermost levels' difference.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        check_is_fitted(self, "functions_")
        return self._interval_at(self._points(X), coverage)

    def _interval_at(self, points: FloatArray, coverage: float | None) -> FloatArray:
        levels, floor = self.quantiles_, self.functions_[0].offset
        if coverage is None and len(levels) == 1:
            raise ValueError(
                "coverage has no default when only one quantile was fitted. Pass one, such as "
                "coverage=0.9."
            )
        share = levels[-1] - levels[0] if coverage is None else coverage
        return floor + self._intervals(
            self._doubt, self._middle, points, self._middle(points), share
        )

    def summary(self) -> str:
        """Return a table of the columns and the certificate, as `SoSRegressor.summary` does."""
        check_is_fitted(self, "functions_")
        levels = ", ".join(f"{level:g}" for level in self.quantiles_)
        return self._summary(f"quantiles {levels}", self.functions_[0])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the mean pinball loss over the rows and levels."""
        quantiles = self.predict(X)
        residuals = check_vector("y", np.asarray(y).ravel(), len(quantiles))[:, None] - quantiles
        weights = check_weights("sample_weight", sample_weight, len(quantiles))
        return -float(np.average(pinball(residuals, self.quantiles_).mean(axis=1), weights=weights))


def _rising_levels(quantiles: ArrayLike) -> FloatArray:
    levels = check_levels(quantiles).copy()
    if np.any(np.diff(levels) <= 0):
        raise ValueError(f"quantiles must be strictly increasing; got {levels}.")
    return levels
