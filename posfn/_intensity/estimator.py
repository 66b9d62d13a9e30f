"""The intensity estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_is_fitted, validate_data

from posfn._base import limits
from posfn._base.atomic import atomic_fit
from posfn._base.seeds import Seed, legacy_generator
from posfn._base.typing import FloatArray
from posfn._base.validation import check_sample_weight
from posfn._columns.frames import as_table, raw_columns
from posfn._density.boxes import check_box, check_support, inside
from posfn._density.fitting import fit_mixture
from posfn._density.floors import Flat
from posfn._density.kernels import check_gaussian
from posfn._estimators.base import KernelEstimator, check_groups
from posfn._heads.task import Sample
from posfn._intensity.events import (
    decode_events,
    encode_box,
    encode_events,
    event_columns,
)


class SoSIntensity(KernelEstimator):
    r"""The rate :math:`\lambda(x) \ge 0` of events in time or space, over a bounded window.

    With :math:`\lambda = W f`, :math:`f(x) = \phi(x)^\top Q \phi(x)` and :math:`W` the number of
    events, it maximises the penalised likelihood of a Poisson process,

    .. math:: \min_{Q \succeq 0} \; \int \lambda - \sum_i w_i \log f(x_i) + \text{alpha}\,R(Q),

    then rescales :math:`\lambda` to a total of exactly :math:`W`. Half an event is spread evenly
    over the window, so that no new event is impossible. With one column and a learned kernel,
    :math:`f` is multiplied by a mask that closes the empty stretches too long to be chance.

    Parameters
    ----------
    support : sequence of (low, high)
        The window that was watched, one finite pair a column. A stretch of it with no events
        is evidence of a low rate. For a column of dates, give dates or ISO strings.
    cv : int, splitter or iterable, default=None
        How tuning thins the events: the rate fitted to those kept must predict those removed.
        None removes one at a time, by an approximation. A number removes that many random
        parts in turn.
    kernel, alpha, n_components, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `SoSDensity`.

    Attributes
    ----------
    support_ : ndarray of shape (n_features, 2)
        The window, with dates in days from 1970 and durations in days.
    certificate_, alpha_, kernel_, tuning_results_, n_iter_, n_features_in_, feature_names_in_
        As in `SoSDensity`.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSIntensity
    >>> times = np.random.default_rng(0).uniform(0, 5, size=200)  # and none from 5 to 10
    >>> rate = SoSIntensity([(0, 10)]).fit(times)
    >>> round(rate.expected_count(), 6), rate.expected_count([(6, 10)]) < 1
    (200.0, True)
    """

    def __init__(
        self,
        support: Any,
        *,
        kernel: str | Kernel = "auto",
        alpha: float | str = "auto",
        n_components: int | str | None = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
    ) -> None:
        self.support = support
        self.kernel = kernel
        self.alpha = alpha
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and solve.

        Parameters
        ----------
        X : data frame or array-like of shape (n_events, n_features) or (n_events,)
            Where or when each event happened: numbers, dates or durations.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_events,), default=None
            The number of events that each row stands for, 1 by default.
        groups : array-like of shape (n_events,), default=None
            Labels for `cv`. Unless `cv` is a splitter, a group is removed whole. Empty stretches
            are then not masked.

        Returns
        -------
        self
        """
        check_gaussian(self.kernel)
        settings = self._settings()
        raw = raw_columns(table := as_table("X", X))
        validate_data(self, table, skip_check_array=True)
        self._columns = columns = event_columns(raw)
        points = encode_events(columns, raw)
        support = check_support(encode_box("support", self.support, columns), len(raw))
        if not np.isfinite(support).all():
            raise ValueError(
                f"support must be a bounded window; got {self.support!r}. A rate needs the finite "
                "stretch that was watched. For an unbounded one, use SoSDensity."
            )
        self.support_ = support
        self._check_inside(points)
        weights = check_sample_weight(sample_weight, len(points))
        sample = Sample(points, None, weights, check_groups(groups, len(points)))
        if isinstance(settings.cv, int | np.integer) and groups is None:
            # Runs of sorted events would be gaps in the window, not a thinning.
            count = max(min(settings.cv, len(points)), 2)
            folds = KFold(count, shuffle=True, random_state=settings.seed)
            settings = replace(settings, cv=folds)
        # Related events come in bursts, and the lull between two is no dead zone.
        floor = Flat(support, fills_gaps=len(raw) == 1 and groups is None)
        fitted = fit_mixture(sample, floor, settings)
        self._record(settings, fitted.tuned, fitted.certificate)
        self._mixture, self._total = fitted.mixture, float(weights.sum())
        return self

    def _check_inside(self, points: FloatArray) -> None:
        if (outside := ~inside(points, self.support_)).any():
            raise ValueError(
                f"X has {outside.sum()} event(s) outside the window support={self.support!r}, the "
                f"first in row {outside.argmax()}. Widen support, or drop them."
            )

    def _points(self, X: Any) -> FloatArray:
        check_is_fitted(self, "support_")
        raw = raw_columns(table := as_table("X", X))
        if table is X:
            validate_data(self, table, reset=False, skip_check_array=True)
        elif self.n_features_in_ > 1:
            raise ValueError(
                f"X is a vector, but the events have {self.n_features_in_} columns. Reshape your "
                "data to one row an event."
            )
        else:  # a vector need not carry its name
            raw = [replace(raw[0], name=self._columns.each[0].name)]
        return encode_events(self._columns, raw)

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return the rate at each row of X, in events a unit of each column, or a day for times.

        It is 0 outside the window.
        """
        points = self._points(X)
        return self._total * np.exp(self._mixture.log_density(points))

    def expected_count(self, box: Any = None) -> float:
        """Return the expected number of events in the part of `box` that lies in the window.

        `box` has the form of `support`, but a side may be None. None is the whole window.
        """
        check_is_fitted(self, "support_")
        sides = check_box("box", encode_box("box", box, self._columns), len(self.support_))
        return self._total * self._mixture.probability(sides)

    def score(self, X: ArrayLike, y: None = None) -> float:
        r"""Return :math:`\sum_i \log \lambda(x_i) - \int \lambda`, for events in the window."""
        check_is_fitted(self, "support_")
        if np.shape(as_table("X", X))[:1] == (0,):  # no events is a pattern too
            return -self._total
        self._check_inside(points := self._points(X))
        logs = np.log(self._total) + self._mixture.log_density(points)
        return float(logs.sum() - self._total)

    def sample(self, *, random_state: Seed = None) -> NDArray[Any]:
        """Simulate the process once, over the window.

        Returns
        -------
        ndarray of shape (n_events, n_features)
            A Poisson number of events, in the order of their first column. Dates are on the
            clock of the fitted column, with no time zone.
        """
        check_is_fitted(self, "support_")
        if self._total > limits.SIMULATED_EVENTS:
            raise ValueError(
                f"About {self._total:,.0f} events are too large a sample for memory (limit "
                f"{limits.SIMULATED_EVENTS:,}). Fit with a smaller sample_weight."
            )
        rng = legacy_generator(random_state)
        points = self._mixture.sample(rng.poisson(self._total), rng)
        return decode_events(self._columns, points[np.argsort(points[:, 0])])
