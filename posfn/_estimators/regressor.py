"""The regressor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.seeds import Seed
from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._base.validation import check_number, check_option
from posfn._estimators.effects import Tariff
from posfn._estimators.floor import check_floor
from posfn._estimators.summary import Outline
from posfn._estimators.tables import TableEstimator
from posfn._function import SoSFunction
from posfn._heads.errors import held_out_of, linearise
from posfn._heads.fence import Fenced
from posfn._heads.fitting import Head, solve_head, tune_head
from posfn._heads.losses import Regression
from posfn._heads.plans import LOSSES, binomial_ceiling, plan_regression, total_to_keep
from posfn._heads.shapes.spec import asks_for_shape, check_shaped_settings, read_shapes
from posfn._heads.squares import Squares
from posfn._heads.task import Sample, Settings
from posfn._heads.uncertainty import Intervals, check_coverage, doubt_of, fit_intervals
from posfn._latent.likelihood import LINKS
from posfn._latent.rows import capped
from posfn._solvers.cones import CONES

_TOO_OLD = "This model was stored by a version that kept no {}. Fit it again."


class SoSRegressor(RegressorMixin, TableEstimator):
    r"""Kernel regression whose prediction is non-negative at every :math:`x`.

    Fits :math:`f(x) = \phi(x)^\top Q \phi(x)` by solving

    .. math:: \min_{Q \succeq 0} \; \sum_i w_i\,\ell(y_i, f(x_i)) + \text{alpha}\,R(Q).

    Here :math:`\phi(x)` are the features that a kernel computes from the columns of X,
    :math:`\ell` is the loss, :math:`w_i` are the sample weights and :math:`R` is the penalty.
    By default X may be a table as it comes: numbers, labels, Booleans, dates and missing values.
    The features then come from a latent model of the mean, and each training row has those of a
    fit that left it out.

    Parameters
    ----------
    kernel : {"auto", "matern", "rbf"} or Kernel, default="auto"
        The kernel that computes the features :math:`\phi`.

        - "auto": learn a latent model of the table, and take a few features from its fit.
        - "matern", "rbf": that kernel, with a length scale learned for each column.
        - A `sklearn.gaussian_process.kernels` object: used as given, on X as given.

        Labels and missing values need the latent model: either "auto" with `cone="full"`, or the
        `kernel_` that such a fit learned. On a smaller cone, "auto" is a Matérn or RBF kernel.
    alpha : float or "auto", default="auto"
        The weight of the penalty, above zero. "auto" chooses it by held-out loss. Larger is
        smoother, or on the latent model nearer to that model's own fit.
    loss : str or callable, default="squared"
        The loss of one row, with the residual :math:`r = y - f`.

        - "squared": :math:`r^2`. It fits the mean.
        - "poisson": :math:`f - y \log f`, for counts. With an exposure, pass the rates as y and
          the exposure as `sample_weight`.
        - "gamma": :math:`y / f + \log f`, for positive amounts whose noise grows with them.
        - "tweedie": :math:`f^{2-p} / (2 - p) - y f^{1-p} / (1 - p)` with the `power` :math:`p`,
          for amounts that may be zero. Both take exposures as "poisson" does.
        - "huber": :math:`r^2` up to :math:`|r| = \delta`, and :math:`2\delta|r| - \delta^2`
          beyond. It resists outliers.
        - "absolute": :math:`|r|`. It fits the median.
        - "binomial": :math:`-y \log f - (1 - y) \log(1 - f)`, for proportions. Pass the numbers
          of trials as `sample_weight`. It keeps f within [0, 1], as `upper_bound=1` does.
        - A callable `loss(y, f)` that returns a convex CVXPY expression with one entry for each
          row.

        Targets may be negative under "squared", "huber", "absolute" and a callable.
    delta : float or "auto", default="auto"
        The threshold :math:`\delta` of `loss="huber"`, in the units of y. "auto" is 1.35 times a
        robust estimate of the noise's standard deviation.
    lower_bound : float, default=0
        The floor: no prediction is below it. The model becomes
        :math:`f = \text{lower\_bound} + \phi^\top Q \phi`. A y that is mostly below it is refused.
    trace_penalty : float, default=0
        Adds this times the trace of :math:`Q` to the objective, which lowers the rank of
        :math:`Q`.
    cone : {"full", "diagonal", "symmetrized"}, default="full"
        The matrices allowed for :math:`Q`. The two smaller cones are two readings of Bagnell and
        Farahmand's program for :math:`f = \sum_i a_i k^2(x_i, \cdot)`, with the kernel matrix
        :math:`G`.

        - "full": every :math:`Q \succeq 0`. It fits best.
        - "diagonal": :math:`G\,\mathrm{diag}(a)` has no negative eigenvalue.
        - "symmetrized": :math:`G\,\mathrm{diag}(a) + \mathrm{diag}(a)\,G \succeq 0`.
    fit_intercept : bool, default=True
        Append a constant 1 to :math:`\phi`, so that f need not vanish far from the data. The
        latent model has a level of its own.
    match_total : bool, default=False
        Make the predictions on the training rows add up to the total of y:
        :math:`\sum_i w_i f(x_i) = \sum_i w_i y_i`. On the latent model, every loss that
        estimates a mean does so anyway, or past 16,000 rows very nearly.
    n_components : int, "auto" or None, default="auto"
        The size of the model. What it counts depends on the kernel and the cone.

        - On the latent model: features. "auto" takes 2 for a mean and 12 otherwise, and None takes
          all that it finds.
        - With another kernel and `cone="full"`: landmarks, the training rows that the features
          are computed from. "auto" takes up to 300. None takes as many as the numerical rank of
          the kernel matrix.
        - With a smaller cone: the rows that have a coefficient :math:`a_i` (cone atoms). None
          takes every row, and so does "auto" on up to 1,000 rows.
    solver : str, default="auto"
        The solver of the convex problem.

        - "auto": with `cone="full"`, "factored" if the trace is penalised (by `penalty` or
          `trace_penalty`) and "newton" otherwise. With a smaller cone, non-negative least
          squares where that is exact. Otherwise, and with a callable loss, an interior-point
          method, or Clarabel if the loss needs an exponential or power cone.
        - "factored": works on a thin factor of :math:`Q`. It needs `cone="full"`, and no shape.
        - "newton": Newton's method. It needs `cone="full"` and a built-in loss. With a shape it
          is an interior-point method, which "auto" then uses too.
        - The name of any installed CVXPY solver, such as "scs" or "clarabel".
    tol : float, default=1e-6
        The largest `certificate_.gap`, usually the relative duality gap, that counts as converged.
    max_iter : int, default=None
        The most iterations of the final solve. None leaves it to the solver.
    cv : int, splitter or iterable, default=None
        The folds that tuning uses. None uses shuffled folds, or approximate leave-one-out for a
        stationary kernel under squared loss.
    n_jobs : int, default=None
        The number of joblib workers for tuning.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of landmarks, subsamples and folds.
    verbose : int, default=0
        If positive, print each stage, its progress and the time used.
    categorical_features : "from_dtype", sequence or dict, default="from_dtype"
        The columns that hold labels.

        - "from_dtype": those of text or of a categorical type.
        - A sequence of names or positions, or a Boolean for each column: these columns as well,
          such as integer codes.
        - A dict of Booleans by name or position. True is as above. False reads the column as
          plain numbers, even if it looks like dates, codes or a row counter.
    periodic_features : dict, default=None
        The period of each numeric column that wraps round, such as ``{"hour": 24}``.
    penalty : {"auto", "frobenius", "trace"}, default="auto"
        The penalty :math:`R(Q)`.

        - "auto": "trace" with a table kernel, and "frobenius" with any other.
        - "frobenius": :math:`\|Q\|_F^2`.
        - "trace": :math:`\operatorname{tr} Q + 0.03\,\|Q\|_F^2 / s`, which favours a sum of few
          squares. The scale :math:`s` is the root mean square of ``y - lower_bound``, or the mean
          of y under `loss="poisson"`.
    monotonic_cst : dict or sequence of {-1, 0, 1}, default=None
        The direction of f in each column, which holds at every input. A dict names columns by
        label or position, and a sequence has an entry for each column.

        - 1: f never falls as the column rises.
        - -1: f never rises as the column rises.
        - 0: no constraint.

        This, `curvature_cst`, `upper_bound` and `loss="binomial"` each give f a *shape*. Then f
        is a spline, `alpha` weighs its roughness, and `cone`, `penalty`, `trace_penalty`
        and `fit_intercept` must keep their defaults. See the guide to shapes.
    curvature_cst : dict or sequence of {-1, 0, 1}, default=None
        The curvature of f in one column, which is named as in `monotonic_cst`. It cannot be
        combined with `upper_bound` or `loss="binomial"`.

        - 1: f is convex in the column, at every input.
        - -1: f is concave over the column's range in `fit`. If `monotonic_cst` names the column
          too, f is also concave beyond that range on the side where it rises.
        - 0: no constraint.
    upper_bound : float, default=None
        The ceiling: no prediction is above it.
    link : {"auto", "identity", "sqrt", "log"}, default="auto"
        The scale on which the latent model's effects add. "auto" mixes the two that predict best.
    interactions : bool, default=True
        If False, each column has its own effect alone. See `effects`.
    power : float, default=1.5
        The power of `loss="tweedie"`, from Poisson's 1 to Gamma's 2.

    Attributes
    ----------
    function_ : SoSFunction
        The fitted function, with its gradient and factor.
    certificate_ : Certificate
        The objective, and the evidence that it is optimal.
    alpha_ : float
        Alpha, as given or tuned.
    kernel_ : Kernel
        The kernel, as given or tuned, in the units of X.
    tuning_results_ : dict of lists
        The `kernel`, `alpha` and held-out `loss` of each setting tried, and which was `chosen`.
    dual_coef_ : ndarray of shape (n_samples,) or None
        The coefficients :math:`a` of the two smaller cones, or None with `cone="full"`. With
        `fit_intercept`, they weigh :math:`(k + 1)^2` in place of :math:`k^2`.
    delta_ : float or None
        Huber's threshold, as given or estimated.
    n_iter_ : int
        Iterations of the final solve.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSRegressor
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> y = np.maximum(0, np.sin(2 * np.pi * X[:, 0]))
    >>> model = SoSRegressor().fit(X, y)
    >>> model.predict([[0.25], [0.75]]).round(1)
    array([1., 0.])
    >>> bool(model.predict(np.linspace(-9, 9, 999)[:, None]).min() >= 0)
    True
    """

    _intervals: Intervals | None
    _tariff: Tariff | None

    def __init__(
        self,
        kernel: str | Kernel = "auto",
        *,
        alpha: float | str = "auto",
        loss: str | Callable[[Any, Any], Any] = "squared",
        delta: float | str = "auto",
        lower_bound: float = 0.0,
        trace_penalty: float = 0.0,
        cone: str = "full",
        fit_intercept: bool = True,
        match_total: bool = False,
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
        curvature_cst: Any = None,
        upper_bound: float | None = None,
        link: str = "auto",
        interactions: bool = True,
        power: float = 1.5,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.loss = loss
        self.delta = delta
        self.lower_bound = lower_bound
        self.trace_penalty = trace_penalty
        self.cone = cone
        self.fit_intercept = fit_intercept
        self.match_total = match_total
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
        self.curvature_cst = curvature_cst
        self.upper_bound = upper_bound
        self.link = link
        self.interactions = interactions
        self.power = power

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune what is "auto", then solve.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows' losses, 1 by default.
        groups : array-like of shape (n_samples,), default=None
            Labels of rows that belong together, such as one subject's. Each group has a random
            effect, and errors and intervals are for a new group. A splitter in `cv` gets them too.

        Returns
        -------
        self
        """
        settings = self._check_arguments()
        sample = self._read(X, y, sample_weight, groups, settings)
        assert sample.y is not None
        assert sample.columns is not None
        bound, top = float(self.lower_bound), self.upper_bound
        if self.loss == "binomial":
            top = binomial_ceiling(bound, top)
        shapes = read_shapes(sample.columns, self.monotonic_cst, self.curvature_cst, bound, top)
        squared = Regression(sample.y, sample.y - bound, sample.weights, bound, self.trace_penalty)
        task, plan = plan_regression(
            self.loss, self.delta, self.power, squared, sample, settings.solver
        )
        tuning_task = task
        if self.loss == "squared":  # the other losses refuse or fence a target far below the bound
            tuning_task, plan = plan_regression("squared", "auto", 0, squared.tamed(), sample)
        links = plan.links if self.link == "auto" else (self.link,)
        plan = replace(
            plan,
            intercept=self.fit_intercept,
            links=links,
            interactions=self.interactions,
            match_total=self.match_total,
        )
        total = total_to_keep(squared, plan, settings, shapes, is_asked=self.match_total)
        if not callable(self.loss):  # whose y need not be on the scale of f
            check_floor(sample, bound)

        if settings.is_latent and plan.is_mean and shapes is None:
            # As in the latent model. A very heavy row still counts in full towards the total.
            weights = np.minimum(sample.weights, capped(sample.weights[sample.rows]).max())
            tuning_task = replace(tuning_task, weights=weights)  # type: ignore[call-arg]

        head = tune_head(tuning_task, plan, sample, settings, shapes)
        # A few features cannot dig a hole for a code such as -9999, and would all bend to it.
        solution = solve_head(head, task if head.latent is None else tuning_task, total)
        self._record(settings, head.tuned, solution.certificate)
        self.function_ = SoSFunction(
            head.features, solution.factors[0], bound, columns=sample.columns
        )
        self.delta_ = task.delta if isinstance(task, Fenced) and task.delta else None
        self.dual_coef_ = None
        if isinstance(head, Squares) and solution.coefficients is not None:
            self.dual_coef_ = np.zeros(len(sample.X))
            self.dual_coef_[head.atoms] = solution.coefficients[0]
        self._loss_name = self.loss if isinstance(self.loss, str) else "custom"
        with tuned_threads(head.basis.size):
            self._outline = Outline.of(sample, self.function_._at, shapes, top)
            self._measure_errors(head, tuning_task, sample)
        link = self.link
        if head.latent is not None and not self.interactions:
            link = head.latent.likelihood.link.name
        self._tariff = Tariff.of(link, sample.columns, sample.X[sample.rows])
        return self

    def _check_arguments(self) -> Settings:
        if not callable(self.loss):
            check_option("loss", self.loss, LOSSES)
        check_option("cone", self.cone, CONES)
        check_option("link", self.link, ("auto", *sorted(LINKS)))
        for name in ("fit_intercept", "match_total", "interactions"):
            check_option(name, getattr(self, name), (True, False))
        check_number("delta", self.delta, 0, strict=True, also=("auto",))
        check_number("power", self.power, 1, 2)
        check_number("lower_bound", self.lower_bound)
        check_number("trace_penalty", self.trace_penalty, 0)
        settings = self._settings(self.cone)
        if not settings.is_latent and (self.link != "auto" or not self.interactions):
            raise ValueError(
                "link and interactions describe the latent model, which needs kernel='auto' and "
                "cone='full'. Use those, or leave link and interactions at their defaults."
            )
        if self.loss == "binomial" and self.link != "auto":
            raise ValueError("loss='binomial' always has the logit link. Use link='auto'.")
        signs = self.monotonic_cst, self.curvature_cst
        if self.loss == "binomial" or asks_for_shape(*signs, self.upper_bound):
            conflicts = {
                "fit_intercept=False": not self.fit_intercept,
                "trace_penalty": self.trace_penalty > 0,
            }
            check_shaped_settings(settings, conflicts)
            if callable(self.loss) and settings.solver == "newton":
                raise ValueError("solver='newton' needs a built-in loss. Use solver='auto'.")
        return settings

    def _measure_errors(self, head: Head, task: Regression | Fenced, sample: Sample) -> None:
        """Keep what standard errors and intervals need."""
        task = task.inner if isinstance(task, Fenced) else task
        of_fit, some, left_out = linearise(head, task, self.function_.factor, sample)
        self._doubt = doubt_of(sample, of_fit, head.latent)
        self._intervals = fit_intervals(
            sample,
            np.asarray(sample.y) - task.bound,
            held_out_of(head, sample, of_fit, head.rows[some], left_out),
            self._outline.ceiling - task.bound,
            weighs_rows=task.weighs_rows,
            n_components=self.n_components,
        )

    @overload
    def predict(self, X: ArrayLike, *, return_std: Literal[False] = False) -> FloatArray: ...

    @overload
    def predict(
        self, X: ArrayLike, *, return_std: Literal[True]
    ) -> tuple[FloatArray, FloatArray]: ...

    def predict(
        self, X: ArrayLike, *, return_std: bool = False
    ) -> FloatArray | tuple[FloatArray, FloatArray]:
        """Return :math:`f(x)` for each row of X.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The inputs.
        return_std : bool, default=False
            Also return the standard error of :math:`f(x)` as an estimate of the true mean. It
            allows for the bias of smoothing, uneven noise, `groups` and new inputs.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only with `return_std`.
        """
        check_is_fitted(self, "function_")
        check_option("return_std", return_std, (True, False))
        points = self._points(X)
        fitted = self.function_._at(points)
        return (fitted, self._std_at(points, fitted)) if return_std else fitted

    def predict_band(self, X: ArrayLike, coverage: float = 0.9) -> FloatArray:
        r"""Return :math:`(\sqrt{f(x)} \mp z\,s(x))^2`, a confidence band for the true mean.

        f is measured from `lower_bound`, and :math:`s` is the standard error of its root. The band
        stays within `lower_bound` and `upper_bound`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The inputs.
        coverage : float, default=0.9
            The confidence at one input, on average over the inputs.

        Returns
        -------
        ndarray of shape (n_samples, 2)

        Examples
        --------
        >>> import numpy as np
        >>> from posfn import SoSRegressor
        >>> X = np.linspace(0, 1, 200)[:, None]
        >>> y = np.random.default_rng(0).poisson(20 * X[:, 0])
        >>> low, high = SoSRegressor(loss="poisson").fit(X, y).predict_band([[0.5]])[0]
        >>> bool(8 < low < 10 < high < 12)
        True
        """
        check_is_fitted(self, "function_")
        points = self._points(X)
        return self._band_at(points, self.function_._at(points), coverage)

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> FloatArray:
        r"""Return :math:`F_x^{-1}((1 \mp \text{coverage}) / 2)`, an interval for a new observation.

        :math:`F_x` is a distribution about :math:`f(x)`, learned from held-out rows as in
        `SoSDistributionRegressor`. It widens at inputs that `fit` never saw. An end stays within
        `lower_bound` or `upper_bound` if every training target did. It warns if the fit had fewer
        than `coverage / (1 - coverage)` rows.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The inputs.
        coverage : float, default=0.9
            The share to cover, of rows like those in training.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        check_is_fitted(self, "function_")
        return self._interval_at(self._points(X), coverage)

    def summary(self) -> str:
        """Return a table of the columns' kinds, shapes and importance, and the certificate.

        A column's importance is its share of the mean squared change in the prediction when one
        column is shuffled, on a sample of the training rows.
        """
        check_is_fitted(self, "function_")
        link = self._tariff.link if self._tariff else "auto"
        task = f"{self._loss_name} loss" + ("" if link == "auto" else f", {link} link")
        return self._summary(task, self.function_)

    def effects(self) -> dict[str, list[Any]]:
        r"""Return each column's effect :math:`g(f(x_j, \bar x_{-j})) - g(f(\bar x))`.

        :math:`\bar x` is the typical row: each column's median, or its commonest label. f is
        measured from `lower_bound`. Under `link="log"` an effect is the factor
        :math:`f(x_j, \bar x_{-j}) / f(\bar x)`. Under "sqrt", g is the square root, and
        otherwise the identity. With `interactions=False`, `link="log"` and no `upper_bound`, every
        prediction is the base times one factor for each column. With `interactions=False` and
        `link="auto"`, g is the link that was learned, and `summary` names it.

        Returns
        -------
        dict of lists
            The `column`, `value`, `effect` and its standard error, `std`. The first entry, whose
            column is "(base)", is the typical row itself. Every label is listed, and every number
            of a column that has at most 50; another has 21 quantiles. A gap's value is None.
            The errors leave out the local term, if the model has one.

        Examples
        --------
        >>> import pandas as pd
        >>> from posfn import SoSRegressor
        >>> X = pd.DataFrame({"zone": list("aab") * 100, "age": range(300)})
        >>> y = 100 * 1.002 ** X["age"] * X["zone"].map({"a": 1.0, "b": 1.5})
        >>> model = SoSRegressor(loss="gamma", link="log", interactions=False).fit(X, y)
        >>> pd.DataFrame(model.effects())[:3].round(1)
           column value  effect  std
        0  (base)  None   134.8  0.0
        1    zone     a     1.0  0.0
        2    zone     b     1.5  0.0
        """
        check_is_fitted(self, "function_")
        if self._tariff is None:
            raise ValueError(_TOO_OLD.format("effects"))
        return self._tariff.table(self.function_, self._doubt.of_fit.loadings, self._columns)

    def _above(self, points: FloatArray) -> FloatArray:
        return self.function_._at(points) - self.function_.offset

    def _std_at(self, points: FloatArray, fitted: FloatArray) -> FloatArray:
        if self._doubt.of_fit is None:
            raise ValueError(_TOO_OLD.format("standard errors"))
        return np.sqrt(self._doubt(self._above, points, fitted - self.function_.offset))

    def _band_at(self, points: FloatArray, fitted: FloatArray, coverage: float) -> FloatArray:
        check_coverage(coverage)
        above, stds = fitted - self.function_.offset, self._std_at(points, fitted)
        # The square of a normal root has the variance 4 f s² + 2 s⁴.
        spreads = stds / np.sqrt(2 * (np.hypot(above, stds / 2**0.5) + above) + 1e-300)
        roots = np.sqrt(above)[:, None] + np.outer(
            spreads, ndtri((1 + coverage) / 2) * np.r_[-1, 1]
        )
        return np.minimum(self.function_.offset + np.maximum(roots, 0) ** 2, self._outline.ceiling)

    def _interval_at(self, points: FloatArray, coverage: float) -> FloatArray:
        if self._intervals is None:
            raise ValueError(_TOO_OLD.format("intervals"))
        ends = self._intervals(self._doubt, self._above, points, self._above(points), coverage)
        return self.function_.offset + ends
