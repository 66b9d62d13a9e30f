"""Pictures of a row's distribution, and of how well such distributions hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posfn._base.plotting import axes_or_new
from posfn._base.typing import FloatArray
from posfn._base.validation import check_option, check_vector
from posfn._estimators.distribution import SoSDistributionRegressor
from posfn._estimators.tables import check_censored
from posfn._heads.distribution.laws import Laws
from posfn.plot._common import LINE_POINTS

_KINDS = {"density": "density", "cdf": "P(at most)", "survival": "P(beyond)", "hazard": "hazard"}
_MOST_ROWS, _MOST_BARS, _TAIL = 10, 60, 0.01


def plot_distribution(
    model: SoSDistributionRegressor,
    X: ArrayLike,
    *,
    kind: str = "density",
    labels: Sequence[Any] | None = None,
    upto: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw :math:`F'`, :math:`F`, :math:`1 - F` or the hazard :math:`h`, for each row of X.

    Parameters
    ----------
    model : SoSDistributionRegressor
        A fitted model.
    X : data frame or array-like of shape (n_rows, n_features)
        Up to ten rows.
    kind : {"density", "cdf", "survival", "hazard"}, default="density"
        What to draw. A density's legend gives any mass at the floor. Counts get their masses.
    labels : sequence of length n_rows, default=None
        The rows' names in the legend. None numbers them.
    upto : float, default=None
        The largest target to draw. None is the largest of the rows' 99% quantiles.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSDistributionRegressor
    >>> from posfn.plot import plot_distribution
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> model = SoSDistributionRegressor().fit(X, np.random.default_rng(0).gamma(1 + 4 * X[:, 0]))
    >>> len(plot_distribution(model, [[0.2], [0.8]], kind="cdf").lines)
    2
    """
    check_option("kind", kind, tuple(_KINDS))
    laws, floor = _laws(model, X), model._floor
    if len(laws) > _MOST_ROWS:
        raise ValueError(f"X must have at most {_MOST_ROWS} rows to draw; got {len(laws):,}.")
    names = [f"row {k}" for k in range(len(laws))] if labels is None else list(map(str, labels))
    if len(names) != len(laws):
        raise ValueError(f"labels must name each of the {len(laws)} rows; got {len(names)}.")
    ends, step = laws.quantiles([_TAIL / 10, 1 - _TAIL]), laws.support.step
    low = float(ends.min())
    high = float(ends.max() if upto is None else check_vector("upto", [upto])[0] - floor)
    is_counted = high - low < step * _MOST_BARS
    # On a fine lattice, each point of a curve takes in a whole number of its values.
    spacing = step * np.ceil(max(high - low, step) / step / LINE_POINTS) if step else 0.0
    spacing = spacing or (high - low) / LINE_POINTS or 1.0
    values = np.arange(low, high + spacing / 2, spacing)
    heights = laws.hazard(values) if kind == "hazard" else laws.cdf(values)
    if kind == "survival":
        heights = 1 - heights
    elif kind == "density" and is_counted:
        heights = heights - laws.cdf(values - step)
    elif kind == "density":
        if laws.support.has_mass:
            masses = laws.cdf(np.array([laws.support.least]))[:, 0]
            at = f"{floor + laws.support.least:g}"
            names = [
                f"{name} ({mass:.0%} at {at})" for name, mass in zip(names, masses, strict=True)
            ]
        values, heights = values[1:] - spacing / 2, np.diff(heights) / spacing

    ax, style = axes_or_new(ax), dict[str, Any]()
    if is_counted:
        style = {"drawstyle": "steps-post"} if kind in ("cdf", "survival") else {"marker": "o"}
    lines = ax.plot(floor + values, heights.T, **style)
    for text in ax.legend(lines, names).get_texts():
        text.set_parse_math(False)
    ax.set_xlabel(model._target_name or "y", parse_math=False)
    ax.set_ylabel("probability" if is_counted and kind == "density" else _KINDS[kind])
    ax.set_ylim(bottom=0)
    return ax


def plot_calibration(
    model: SoSDistributionRegressor,
    X: ArrayLike,
    y: ArrayLike,
    *,
    censored: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    r"""Draw the share of rows with :math:`F(y) \le \tau`, for each level :math:`\tau`.

    On new rows a right model follows the diagonal, within the band that chance allows at 90%. A
    tied target is spread over the jump in F, and a censored one over all that lies above it.

    Parameters
    ----------
    model : SoSDistributionRegressor
        A fitted model.
    X, y, censored
        Rows that `fit` did not see, as it takes them.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from posfn import SoSDistributionRegressor
    >>> from posfn.plot import plot_calibration
    >>> X, y = np.linspace(0, 1, 2000)[:, None], np.random.default_rng(0).poisson(2, 2000)
    >>> model = SoSDistributionRegressor().fit(X[::2], y[::2])
    >>> levels, shares = plot_calibration(model, X[1::2], y[1::2]).lines[0].get_data()
    >>> bool(np.abs(shares - levels).max() < 0.05)
    True
    """
    laws = _laws(model, X)
    targets = check_vector("y", y, len(laws))[:, None] - model._floor
    high: FloatArray = laws.cdf(targets)
    low = laws.cdf(targets - laws.support.step) * (targets > laws.support.least)
    if (mask := check_censored(censored, np.ones(len(laws)))) is not None:
        low[mask], high[mask] = high[mask], 1.0
    levels, spans = np.linspace(0, 1, 101), np.maximum(high - low, 1e-12)
    shares = [np.clip((level - low) / spans, 0, 1).mean() for level in levels]
    reach = 1.645 * np.sqrt(levels * (1 - levels) / len(laws))

    ax = axes_or_new(ax)
    ax.fill_between(levels, levels - reach, levels + reach, color="0.85", label="by chance")
    ax.plot(levels, shares, label="observed")
    ax.set(xlabel="level", ylabel="share of rows below that quantile", xlim=(0, 1), ylim=(0, 1))
    return ax


def _laws(model: Any, X: ArrayLike) -> Laws:
    if not isinstance(model, SoSDistributionRegressor):
        raise ValueError(f"model must be a SoSDistributionRegressor; got {type(model).__name__}.")
    return model._laws(X)
