"""The estimator of a mean and a variance."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.seeds import Seed
from posfn._base.validation import check_vector, check_weights
from posfn._columns.schema import check_table_size
from posfn._estimators.tables import TableEstimator
from posfn._heads.alternation import fit_mean_variance
from posfn._heads.uncertainty import doubt_of

_FEWEST_ROWS = 3


class SoSMeanVariance(RegressorMixin, TableEstimator):
    r"""A mean :math:`\mu(x)` of any sign, and a variance that is positive at every :math:`x`.

    The precision is :math:`\theta(x) = 1 / \sigma^2(x) = \text{floor} + \phi(x)^\top Q \phi(x)`.
    With :math:`r_i` the error of a mean that did not see row :math:`i`, it solves

    .. math:: \min_{Q \succeq 0} \; \sum_i w_i \big(\theta(x_i)\,r_i^2 - \log \theta(x_i)\big)
              + \text{alpha}\,R(Q),

    where :math:`R` is the trace penalty of `SoSRegressor`. The mean is a kernel fit that trusts
    each row by its precision, and the two are fitted in turn. X may be a table as it comes:
    numbers, labels, Booleans, dates and missing values.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The weight of the penalty, for weights of mean 1 and errors of unit size. A large one keeps
        the variance at the latent model's fit of its logarithm. "auto" chooses by held-out
        likelihood.
    cv : int, splitter or iterable, default=None
        The folds that give the held-out errors, so the variance is that of a prediction across
        them. None is shuffled folds.
    solver, tol, max_iter, n_jobs, random_state, verbose, categorical_features, periodic_features
        As in `SoSRegressor`.

    Attributes
    ----------
    certificate_ : Certificate
        Of the problem above. It does not cover how the mean and the features were chosen.
    kernel_ : Kernel
        The table kernel of the log variance.
    alpha_, tuning_results_, n_iter_, n_features_in_, feature_names_in_
        As in `SoSRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSMeanVariance
    >>> x = np.linspace(0, 1, 400)
    >>> y = 20 * x - 10 + (1 + 4 * x) * np.random.default_rng(0).normal(size=400)
    >>> mean, std = SoSMeanVariance().fit(x[:, None], y).predict([[0.25], [0.75]], return_std=True)
    >>> bool(np.allclose(mean, [-5, 5], atol=1)), std.round()
    (True, array([2., 4.]))
    """

    kernel, n_components, penalty = "auto", "auto", "trace"  # it always learns a table kernel

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
        categorical_features: Any = "from_dtype",
        periodic_features: Any = None,
    ) -> None:
        self.alpha = alpha
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.n_jobs = n_jobs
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
    ) -> Self:
        """Tune and solve. Arguments are as in `SoSRegressor.fit`.

        A weight says how much a row counts, not how precise it is.
        """
        settings = self._settings()
        sample = self._read(X, y, sample_weight, groups, settings)
        assert sample.columns is not None
        check_table_size(sample.columns, len(sample.X))
        if len(sample.rows) < _FEWEST_ROWS:
            raise ValueError(
                f"A variance needs at least {_FEWEST_ROWS} distinct rows of positive weight; got "
                f"{len(sample.rows)} sample(s)."
            )
        fitted, tuned, certificate = fit_mean_variance(sample, settings)
        self._record(settings, tuned, certificate)
        self._fitted, self._doubt = fitted, doubt_of(sample, None)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean, and with `return_std` the standard deviation of a new observation.

        Each has the shape (n_samples,).
        """
        check_is_fitted(self, "certificate_")
        points = self._points(X)
        mean = self._fitted.mean(points)
        if not return_std:
            return mean
        doubts = self._doubt(self._fitted.mean, points, mean, with_groups=False)
        return mean, np.sqrt(self._fitted.variance(points) + doubts)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-likelihood of y, under the normal distribution fitted to each row."""
        mean, std = self.predict(X, return_std=True)
        errors = (check_vector("y", np.asanyarray(y).ravel(), len(mean)) - mean) / std
        weights = check_weights("sample_weight", sample_weight, len(mean))
        logs = -(errors**2 + np.log(2 * np.pi)) / 2 - np.log(std)
        return float(np.average(logs, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only, tags.input_tags.allow_nan = False, True
        tags.regressor_tags.poor_score = True  # the score is a log-likelihood, not R²
        return tags
