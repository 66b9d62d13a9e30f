"""A picture of a band along one column."""

from typing import Any

from numpy.typing import ArrayLike

from posfn._base.plotting import axes_or_new
from posfn._base.validation import check_vector
from posfn._estimators.quantiles import SoSQuantileRegressor
from posfn._estimators.regressor import SoSRegressor
from posfn._heads.uncertainty import check_coverage
from posfn.plot._common import DOTS, LINE_POINTS
from posfn.plot._profile import Profile


def plot_band(
    model: SoSQuantileRegressor | SoSRegressor,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    feature: int | str = 0,
    coverage: float | None = None,
    color: Any = "C0",
    ax: Any = None,
) -> Any:
    """Draw :math:`q_k(x)` or :math:`f(x)` along one column, with the others at typical values.

    Quantiles pair up from the outside in, as shaded bands, and a middle level is a line. A
    regressor's fit is a line, in the confidence band of the mean.

    Parameters
    ----------
    model : SoSQuantileRegressor or SoSRegressor
        A fitted model.
    X : array-like of shape (n_samples, n_features)
        Sets the range of `feature`, and the medians or commonest labels of the others.
    y : array-like of shape (n_samples,), default=None
        Targets to draw as dots. They also vary with the other columns, as the bands do not.
    feature : int or str, default=0
        The position or name of the column to vary, which holds numbers or times.
    coverage : float, default=None
        Also draw `predict_interval` at this coverage, as dashed lines. It is also the confidence
        of a regressor's band, which is otherwise 0.9.
    color : matplotlib colour, default="C0"
        The colour of the bands and lines, which are labelled for ``ax.legend()``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import RBF
    >>> from posfn import SoSQuantileRegressor
    >>> from posfn.plot import plot_band
    >>> X = np.linspace(0, 1, 30)[:, None]
    >>> y = X[:, 0] * np.random.default_rng(0).exponential(size=30)
    >>> model = SoSQuantileRegressor(kernel=RBF(1.0), alpha=0.1).fit(X, y)
    >>> plot_band(model, X, y).get_legend_handles_labels()[1]
    ['5% to 95%', '50%']
    """
    profile = Profile(model, X)
    targets = None if y is None else check_vector("y", y, len(profile.points))
    position = profile.position("feature", feature)
    if profile.columns[position].kind == "labels":
        raise ValueError(
            f"column {feature!r} holds labels. Set feature to one of numbers or times."
        )
    sweep, ends = profile.sweep(position, LINE_POINTS), None
    if coverage is not None:
        check_coverage(coverage)
        ends = model._interval_at(profile.grid(sweep), coverage)

    ax = axes_or_new(ax)
    profile.draw(ax, sweep, profile.bands(profile.grid(sweep), coverage or 0.9), color)
    if coverage is not None:
        lower, _ = ax.plot(sweep.places, ends, "--", color=color, linewidth=1)
        lower.set_label(f"calibrated {100 * coverage:g}%")
    if targets is not None:
        ax.scatter(sweep.column.decode(profile.points[:, position]), targets, **DOTS)
    if model._target_name:
        ax.set_ylabel(model._target_name, parse_math=False)
    return ax
