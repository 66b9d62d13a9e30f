"""The density estimator."""

from collections.abc import Mapping
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.seeds import Seed, legacy_generator
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import (
    ArgumentError,
    check_count,
    check_number,
    check_sample_weight,
    check_vector,
)
from posfn._density.boxes import check_box, check_support, inside
from posfn._density.fitting import fit_mixture
from posfn._density.floors import CauchyTails
from posfn._density.kernels import check_gaussian, split_kernel
from posfn._density.mixture import Mixture
from posfn._density.points import read_points
from posfn._density.warps import WarpedRBF
from posfn._estimators.base import KernelEstimator, check_groups
from posfn._heads.task import Sample


class SoSDensity(DensityMixin, KernelEstimator):
    r"""A density :math:`f(x) = \phi(x)^\top Q \phi(x)` that keeps all its mass in a box.

    With a Gaussian kernel, whose integrals have closed forms, it solves

    .. math:: \min_{Q \succeq 0} \; \sum_i w_i \Big(\int f - \log f(x_i)\Big)
              + \text{alpha}\,R(Q),

    then rescales :math:`f` to a mass of exactly 1. A Cauchy component with the weight of half
    a sample is mixed in, so that no point of the support has zero density.

    A rounded value stands for the interval around it. A *pile*, such as the dry days in rainfall,
    is mass at that very value.

    Parameters
    ----------
    support : sequence of (low, high), default=None
        The box, one pair a column. A side may be infinite or None. None is all of space.
        On a bounded box :math:`\phi` includes a constant.
    kernel : {"auto", "rbf"} or RBF, default="auto"
        "auto" learns a rising warp of each skewed or heavy-tailed axis, fits several length
        scales with and without the warps, and mixes the fits in the shares that predict held-out
        points best. :math:`R` is then a trace penalty, as it is for a `kernel_` so learned.
        "rbf" is the same without the warps. A `sklearn.gaussian_process.kernels.RBF` is used as
        given, with :math:`R(Q) = \|Q\|_F^2`.
    n_components : int, "auto" or None, default="auto"
        The number of landmarks of each member. "auto" takes up to 400, or 250 for an RBF.
    cv : int, splitter or iterable, default=None
        The folds that tuning uses. None is approximate leave-one-out.
    alpha, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `SoSRegressor`. Tuning uses the held-out log-likelihood. A number for `alpha` holds
        for every member. A good one grows with the volume of a bump, and for an RBF with its
        square, so with many columns leave it at "auto".

    Attributes
    ----------
    support_ : ndarray of shape (n_features, 2)
        The box.
    certificate_, alpha_, kernel_, tuning_results_, n_iter_, n_features_in_, feature_names_in_
        As in `SoSRegressor`. The objective is the one above, on the warped axes and before the
        rescaling. For a mixture they describe its leading member, except that the certificate
        has the worst gap of any member, and has converged only if all have. A learned kernel is
        a constant times an RBF, whose ``kernel_.k2.length_scale`` is in the units of X; on a
        warped axis it holds at the median.

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSDensity
    >>> X = np.random.default_rng(0).exponential(size=(200, 1))
    >>> density = SoSDensity(support=[(0, None)]).fit(X)
    >>> round(density.probability([(0, np.inf)]), 6), density.score_samples([[-0.1]])
    (1.0, array([-inf]))
    """

    def __init__(
        self,
        support: Any = None,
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
        """Tune and solve. `y` is ignored; the other arguments are as in `SoSRegressor.fit`."""
        check_gaussian(self.kernel)
        settings = self._settings()
        points = read_points(self, X, reset=True)
        support = check_support(self.support, points.shape[1])
        if (outside := ~inside(points, support)).any():
            raise ValueError(
                f"X has {outside.sum()} point(s) outside the support, the first in row "
                f"{outside.argmax()}: {points[outside.argmax()]}."
            )
        weights = check_sample_weight(sample_weight, len(points))
        sample = Sample(points, None, weights, check_groups(groups, len(points)))
        tails = CauchyTails.around(points[sample.rows], weights[sample.rows], support)
        fitted = fit_mixture(sample, tails, settings)
        self._record(settings, fitted.tuned, fitted.certificate)
        self._mixture, self.support_ = fitted.mixture, support
        return self

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return the log density at each row of X: minus infinity outside the support.

        Along a column that is at a pile, it is the log of a mass.
        """
        check_is_fitted(self, "support_")
        return self._mixture.log_density(read_points(self, X, reset=False))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the total log-likelihood of X, as `KernelDensity` does."""
        return float(self.score_samples(X).sum())

    def probability(self, box: Any) -> float:
        """Return the mass in `box`, which has the form of `support` and includes its sides."""
        check_is_fitted(self, "support_")
        return self._mixture.probability(check_box("box", box, len(self.support_)))

    def quantile(self, q: ArrayLike) -> Any:
        """Return the value below which a density of one column has the share `q` of its mass.

        The result has the shape of `q`. Levels 0 and 1 give the sides of the support, and the
        levels within a pile's mass give its value.
        """
        check_is_fitted(self, "support_")
        if len(self.support_) > 1:
            raise ValueError(
                f"quantile needs a density of one column; this has {len(self.support_)}. "
                "Take a marginal or a conditional first."
            )
        levels = check_vector("q", np.ravel(q))
        if levels.min() < 0 or levels.max() > 1:
            raise ValueError(f"q must lie between 0 and 1; got {q!r}.")
        return self._mixture.quantiles(levels).reshape(np.shape(q))[()]

    def marginal(self, features: int | str | ArrayLike) -> Self:
        """Return the fitted density of the columns with these names or positions, in this order."""
        check_is_fitted(self, "support_")
        axes = self._positions("features", np.atleast_1d(np.array(features, object)).tolist())
        return self._on(axes, self._mixture.marginal(axes))

    def conditional(self, values: Mapping[int | str, float]) -> Self:
        """Return the fitted density of the other columns, given the values of some.

        Parameters
        ----------
        values : dict
            The value of each given column, by its name or position, as ``{0: 41.0}``.

        Returns
        -------
        SoSDensity
            The joint density over the marginal one, exactly. Far from the data it is the Cauchy
            component alone.
        """
        check_is_fitted(self, "support_")
        if not hasattr(values, "items"):
            raise ArgumentError(f"values must be a dict from columns to numbers; got {values!r}.")
        given = dict(values.items())
        fixed = self._positions("the keys of values", list(given))
        if not len(free := np.setdiff1d(np.arange(len(self.support_)), fixed)):
            raise ValueError(
                "values fixes every column, so none is left to have a density. Leave one out, or "
                "use score_samples."
            )
        for (key, value), (low, high) in zip(given.items(), self.support_[fixed], strict=True):
            check_number(f"values[{key!r}]", value)
            if not low <= value <= high:
                raise ValueError(
                    f"values[{key!r}] is {value}, outside the support, {low} to {high}."
                )
        point = np.array(list(given.values()), dtype=float)
        return self._on(free, self._mixture.conditional(fixed, point, free))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> FloatArray:
        """Draw from the density. Returns an array of shape (n_samples, n_features)."""
        check_is_fitted(self, "support_")
        check_count("n_samples", n_samples)
        return self._mixture.sample(n_samples, legacy_generator(random_state))

    def _positions(self, name: str, keys: list[Any]) -> IntArray:
        names, count = list(getattr(self, "feature_names_in_", ())), len(self.support_)
        axes = [names.index(key) if isinstance(key, str) and key in names else key for key in keys]
        is_known = all(
            isinstance(axis, Integral) and not isinstance(axis, bool) and 0 <= int(axis) < count
            for axis in axes
        )
        if not (axes and is_known and len(set(axes)) == len(axes)):
            raise ValueError(
                f"{name} must be distinct positions from 0 to {count - 1}"
                f"{f', or names among {names}' if names else ''}; got {keys!r}."
            )
        return np.array(axes, dtype=np.intp)

    def _on(self, axes: IntArray, mixture: Mixture) -> Self:
        """Return a fitted copy whose columns are `axes`."""
        part = copy(self)
        part._mixture = mixture
        part.support = part.support_ = self.support_[axes]
        amplitude, shape = split_kernel(self.kernel_)
        if isinstance(shape, WarpedRBF):
            shape = shape.take(axes)
        else:
            shape = RBF(np.broadcast_to(shape.length_scale, len(self.support_))[axes], "fixed")
        part.kernel_ = ConstantKernel(amplitude, "fixed") * shape
        part.kernel = self.kernel if isinstance(self.kernel, str) else part.kernel_
        part.n_features_in_ = len(axes)
        if hasattr(self, "feature_names_in_"):
            part.feature_names_in_ = self.feature_names_in_[axes]
        return part
