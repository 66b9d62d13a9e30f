"""The estimator of a whole distribution."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.linalg import row_blocks
from posfn._base.seeds import Seed, integer_seed
from posfn._base.typing import FloatArray
from posfn._base.validation import check_count, check_levels, check_number, check_vector
from posfn._columns.schema import check_table_size
from posfn._estimators.tables import TableEstimator
from posfn._heads.distribution.laws import WIDTH, Laws
from posfn._heads.hazards import fit_hazard
from posfn._heads.uncertainty import check_coverage


class SoSDistributionRegressor(RegressorMixin, TableEstimator):
    r"""The whole distribution of y at every :math:`x`, from a hazard that cannot be negative.

    The distribution is :math:`F = 1 - e^{-H}`, where :math:`H(y)` integrates the hazard
    :math:`h = g\,h_0`. Here :math:`h_0` is a base model's, about the latent model's fit, and
    :math:`g = \phi^\top Q \phi` is a sum of squares. For targets in :math:`(a_i, b_i]` it solves

    .. math:: \min_{Q \succeq 0} \; \sum_i w_i \big(H(a_i) - \log(1 - e^{H(a_i) - H(b_i)})\big)
              + \text{alpha}\,R(Q).

    That covers a zero, a count and a censored target, and in the limit an exact one. Mass at the
    floor is true mass, and whole targets get whole quantiles and samples. X may be a table as it
    comes: numbers, labels, Booleans, dates and missing values.

    Parameters
    ----------
    lower_bound : float, default=0
        The floor. No target may be below it.
    alpha : float or "auto", default="auto"
        The weight of the penalty, which is the roughness of g - 1. "auto" is 0.5, at which it is
        the prior of greatest evidence. A large one keeps the base model.
    solver : str, default="auto"
        "auto" and "newton" are an interior-point method. Or name a CVXPY solver that has the
        exponential cone.
    tol, max_iter, random_state, verbose, categorical_features, periodic_features
        As in `SoSRegressor`.

    Attributes
    ----------
    certificate_ : Certificate
        Of the problem above. It does not cover the latent model or the base model.
    alpha_, kernel_, n_iter_, n_features_in_, feature_names_in_
        As in `SoSRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSDistributionRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(2000, 1))
    >>> model = SoSDistributionRegressor().fit(X, rng.poisson(4 * X[:, 0]))
    >>> model.predict_quantiles([[0.25], [0.75]], [0.25, 0.5, 0.85])
    array([[0., 1., 2.],
           [2., 3., 5.]])
    >>> (1 - model.cdf([[0.1]], [0])).round(1)  # the chance of any at all
    array([[0.3]])
    """

    kernel, n_components, penalty, cv, n_jobs = "auto", "auto", "trace", None, None

    def __init__(
        self,
        *,
        lower_bound: float = 0.0,
        alpha: float | str = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
        categorical_features: Any = "from_dtype",
        periodic_features: Any = None,
    ) -> None:
        self.lower_bound = lower_bound
        self.alpha = alpha
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.categorical_features = categorical_features
        self.periodic_features = periodic_features

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Learn the latent model and the base model, then solve for the hazard.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `SoSRegressor.fit`. A weight says how much a row counts.
        censored : array-like of bool, of shape (n_samples,), default=None
            True where the target is only known to lie beyond y.

        Returns
        -------
        self
        """
        check_number("lower_bound", self.lower_bound)
        settings, floor = self._settings(), float(self.lower_bound)
        sample = self._read(X, y, sample_weight, groups, settings, censored)
        assert sample.columns is not None
        assert sample.y is not None
        check_table_size(sample.columns, len(sample.X))
        if (is_below := (sample.y < floor) & (sample.weights > 0)).any():
            raise ValueError(
                f"y must not be below lower_bound={floor:g}, where the distribution starts; row "
                f"{is_below.argmax()} has {sample.y[is_below.argmax()]:g}. Correct such rows, or "
                "reduce lower_bound."
            )
        self._floor = floor
        self._centre, self._doubt, self._distribution, tuned, certificate = fit_hazard(
            sample, floor, settings
        )
        self._record(settings, tuned, certificate)
        return self

    def _laws(self, X: ArrayLike) -> Laws:
        """Return the rows' distributions, which count from the floor."""
        check_is_fitted(self, "certificate_")
        fitted = self._centre(points := self._points(X))
        variances = self._doubt.added(self._centre, points, fitted)
        return self._distribution(points, fitted, variances)

    def predict(self, X: ArrayLike) -> FloatArray:
        r"""Return the mean :math:`\int y \, dF(y)`, of shape (n_samples,). It is always finite."""
        return _in_blocks(self._laws(X), lambda laws, _: self._floor + laws.mean())

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike) -> FloatArray:
        r"""Return :math:`\min \{y : F(y) \ge \tau\}`, of shape (n_samples, len(quantiles)).

        The levels :math:`\tau` lie strictly between 0 and 1, in any order.
        """
        levels = check_levels(quantiles)
        return _in_blocks(
            self._laws(X), lambda laws, _: self._floor + laws.quantiles(levels), len(levels)
        )

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> FloatArray:
        r"""Return the quantiles at :math:`(1 \mp \text{coverage}) / 2`, of shape (n_samples, 2).

        Tied targets are covered together, so on zeros and counts it covers more.
        """
        check_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def cdf(self, X: ArrayLike, values: ArrayLike) -> FloatArray:
        r"""Return :math:`F(v) = P(y \le v)`, of shape (n_samples, len(values))."""
        places = _check_values(values)
        return _in_blocks(
            self._laws(X), lambda laws, _: laws.cdf(places - self._floor), len(places)
        )

    def hazard(self, X: ArrayLike, values: ArrayLike) -> FloatArray:
        r"""Return :math:`h(v) = F'(v) / (1 - F(v))`, of shape (n_samples, len(values)).

        For whole or rounded targets it is :math:`P(y = v \mid y \ge v)` over their spacing, with v
        rounded down.
        """
        places = _check_values(values)
        return _in_blocks(
            self._laws(X), lambda laws, _: laws.hazard(places - self._floor), len(places)
        )

    def sample(self, X: ArrayLike, n_samples: int = 1, random_state: Seed = 0) -> FloatArray:
        """Return :math:`F^{-1}(U)` for uniform U: `n_samples` independent draws for each row."""
        check_count("n_samples", n_samples)
        rng = np.random.default_rng(integer_seed(random_state))

        def draws(laws: Laws, _: slice) -> FloatArray:
            return self._floor + laws.quantiles(rng.random((len(laws), n_samples)))

        return _in_blocks(self._laws(X), draws, n_samples)

    def crps(self, X: ArrayLike, y: ArrayLike) -> FloatArray:
        r"""Return each row's :math:`\int (F(v) - 1[y \le v])^2 dv`, in the units of y.

        This is the continuous ranked probability score, and lower is better. No y may be censored.
        """
        every = self._laws(X)
        targets = check_vector("y", np.asanyarray(y).ravel(), len(every)) - self._floor
        return _in_blocks(every, lambda laws, own: laws.crps(targets[own]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _in_blocks(
    laws: Laws, answer: Callable[[Laws, slice], FloatArray], width: int = WIDTH
) -> FloatArray:
    return np.concatenate([answer(laws[own], own) for own in row_blocks(len(laws), 8 * width)])


def _check_values(values: ArrayLike) -> FloatArray:
    places = np.atleast_1d(values)
    return check_vector("values", places.clip(-1e300, 1e300) if places.dtype == float else places)
