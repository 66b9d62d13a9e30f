"""A picture of each column's effect, and of a pair's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posfn._base.importance import importances
from posfn._base.plotting import new_panels
from posfn._estimators.quantiles import SoSQuantileRegressor
from posfn._estimators.regressor import SoSRegressor
from posfn._heads.uncertainty import check_coverage
from posfn.plot._profile import Profile, Sweep

_MOST_PANELS, _PANEL_POINTS, _IMAGE_POINTS, _RUG_ROWS = 12, 200, 60, 300


def plot_effects(
    model: SoSRegressor | SoSQuantileRegressor,
    X: ArrayLike,
    *,
    features: Sequence[int | str] | None = None,
    pair: tuple[int | str, int | str] | None = None,
    coverage: float = 0.9,
    color: Any = "C0",
    ax: Any = None,
) -> NDArray[Any]:
    r"""Draw :math:`x_j \mapsto f(x_j, \bar x_{-j})` for each column, with its band.

    :math:`\bar x` is the typical row: each column's median, or its commonest label. Where columns
    are correlated, a curve may leave the data, and its band then widens. A quantile regressor
    shows its levels. The panels share a scale, and a rug marks the rows of X. A regressor with a
    named `link`, or with `interactions=False`, shows the numbers of its `effects` instead.

    Parameters
    ----------
    model : SoSRegressor or SoSQuantileRegressor
        A fitted model.
    X : data frame or array-like of shape (n_samples, n_features)
        Sets the ranges and the typical row.
    features : sequence of int or str, default=None
        The columns to draw, by name or position. None is all that vary, in their order, or the
        12 most important. A panel shows a column's 20 commonest labels.
    pair : tuple of two int or str, default=None
        Add a last panel, which maps the fit, or the middle level, over these two columns.
    coverage : float, default=0.9
        The pointwise confidence of a regressor's band for the mean.
    color : matplotlib colour, default="C0"
        The colour of the bands and lines.
    ax : sequence of matplotlib.axes.Axes, default=None
        One for each panel. None makes a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (n_panels,)

    Examples
    --------
    >>> from posfn import SoSRegressor
    >>> from posfn.datasets import load_seattle_weather
    >>> from posfn.plot import plot_effects
    >>> X, y = load_seattle_weather(return_X_y=True)
    >>> X, y = X[["weather", "wind"]][:200], y[:200]
    >>> model = SoSRegressor(monotonic_cst={"wind": 1}).fit(X, y)
    >>> [ax.get_xlabel() for ax in plot_effects(model, X)]
    ['weather', 'wind']
    """
    profile = Profile(model, X)
    check_coverage(coverage)
    sweeps = [profile.sweep(position, _PANEL_POINTS) for position in _positions(profile, features)]
    both = [] if pair is None else _pair(profile, pair)
    if not (count := len(sweeps) + bool(both)):
        raise ValueError("There is nothing to draw: features is empty, or X is constant.")
    axes = new_panels(count) if ax is None else np.ravel(np.array(ax, dtype=object))
    if len(axes) != count:
        raise ValueError(f"ax must hold {count} axes, one for each panel; got {len(axes)}.")
    for panel, sweep in zip(axes, sweeps, strict=False):
        if profile.effect_name:
            profile.draw(panel, sweep, profile.effect_bands(sweep, coverage), color)
        else:
            profile.draw(panel, sweep, profile.bands(profile.grid(sweep), coverage), color)
        if not sweep.has_labels:
            _rug(panel, sweep, profile.points[:, sweep.position])
        panel.set_ylabel(profile.effect_name or profile.target_name, parse_math=False)
    ends = [panel.get_ylim() for panel in axes[: len(sweeps)]]
    for panel in axes[: len(sweeps)]:
        panel.set_ylim(np.min(ends), np.max(ends))
    if both:
        _draw_pair(axes[-1], profile, *both)
    return axes


def _positions(profile: Profile, features: Any) -> list[int]:
    if features is not None:
        chosen = features if np.iterable(features) and not isinstance(features, str) else [features]
        return [profile.position("each of features", feature) for feature in chosen]
    varying = [position for position in range(len(profile.columns)) if profile.varies(position)]
    if len(varying) <= _MOST_PANELS:
        return varying
    shares = importances(profile.centre, profile.points[:: len(profile.points) // 256 + 1], 256)
    return sorted(sorted(varying, key=lambda position: -shares[position])[:_MOST_PANELS])


def _pair(profile: Profile, pair: Any) -> list[Sweep]:
    is_list = np.iterable(pair) and not isinstance(pair, str)
    positions = [profile.position("each of pair", feature) for feature in pair] if is_list else []
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ValueError(f"pair must name two different columns; got {pair!r}.")
    return [profile.sweep(position, _IMAGE_POINTS) for position in positions]


def _rug(ax: Any, sweep: Sweep, values: NDArray[Any]) -> None:
    values = np.sort(values[~np.isnan(values)])
    places = sweep.column.decode(values[:: len(values) // _RUG_ROWS + 1])
    ax.vlines(places, 0, 0.03, transform=ax.get_xaxis_transform(), color="0.3", linewidth=0.4)


def _draw_pair(ax: Any, profile: Profile, across: Sweep, up: Sweep) -> None:
    values = profile.centre(profile.grid(across, up)).reshape(len(up.codes), -1)
    image = ax.pcolormesh(across.places, up.places, values, shading="nearest")
    if not (across.has_labels or up.has_labels) and np.ptp(values) > 0:
        ax.contour(across.places, up.places, values, colors="white", linewidths=0.5, alpha=0.6)
    ax.figure.colorbar(image, ax=ax).set_label(profile.target_name, parse_math=False)
    across.label(ax.xaxis)
    up.label(ax.yaxis)
