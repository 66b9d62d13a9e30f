"""Pictures of densities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from posfn._base.plotting import axes_or_new
from posfn._base.typing import FloatArray
from posfn._base.validation import check_option
from posfn._density import SoSDensity
from posfn._density.piles import labels
from posfn.plot._common import DOTS, LINE_POINTS, column_name

_IMAGE_POINTS = 100
_HIDDEN_TAIL, _MARGIN = 0.005, 0.1  # of the mass, and of the range that is left
_FENCE = 6.0  # interquartile ranges, beyond which a tail would squeeze the bulk out of sight
_MASSES = np.array([0.99, 0.95, 0.9, 0.75, 0.5, 0.25])
_DRAWS = 3_000  # they place each contour's mass to within about 0.01


@dataclass(frozen=True)
class _Axis:
    grid: FloatArray  #: even steps, and steps of even mass for the peaks
    is_log: bool
    piles: dict[float, float]  #: the mass at each

    def stretch(self, x: FloatArray) -> FloatArray:
        """Return what turns a density into one for a unit of the axis as it is drawn."""
        return x * np.log(10) if self.is_log else np.ones_like(x)


def plot_density(
    model: SoSDensity,
    X: ArrayLike | None = None,
    *,
    ax: Any = None,
    log_scale: Any = False,
    colorbar: bool = True,
    **style: Any,
) -> Any:
    """Draw a density :math:`p(x)`: as a line in one dimension, and as filled contours in two.

    The contours bound the smallest regions that hold 25, 50, 75, 90, 95 and 99% of the mass. The
    picture spans the bulk of the mass and of X, and says how many points lie beyond it. A pile
    is a dashed line that is marked with its mass, and the contours share what the piles leave.

    Parameters
    ----------
    model : SoSDensity
        A fitted density of one or two columns. For more, pass ``model.marginal([i, j])``.
    X : array-like of shape (n_samples, n_features), default=None
        Points to draw as a histogram in one dimension, and as dots in two.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.
    log_scale : bool or one bool a column, default=False
        Draw a logarithmic axis, for a positive column that spans orders of magnitude. The
        density is then per decade, so that area still shows mass.
    colorbar : bool, default=True
        Add a colour bar of the mass that each contour encloses, unless you pass `levels`.
    **style
        Passed to matplotlib's ``plot`` or ``contourf``, whose `levels` are densities. The
        contours are ``ax.collections[0]`` on new axes.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import RBF
    >>> from posfn import SoSDensity
    >>> from posfn.plot import plot_density
    >>> X = np.random.default_rng(0).uniform(size=(50, 1))
    >>> model = SoSDensity([(0, 1)], kernel=RBF(0.5), alpha=1.0).fit(X)
    >>> plot_density(model, X).get_ylabel()
    'density'
    """
    if not isinstance(model, SoSDensity):
        raise ValueError(f"model must be a fitted SoSDensity; got {type(model).__name__}.")
    check_is_fitted(model, "support_")
    n_features = len(model.support_)
    if n_features > 2:
        raise ValueError(
            f"model has {n_features} columns, and a picture holds two. Pass model.marginal([i, j])."
        )
    logs = list(log_scale) if np.shape(log_scale) == (n_features,) else [log_scale] * n_features
    for is_log in logs:
        check_option("log_scale", is_log, (True, False))
    points = np.empty((0, n_features))
    if X is not None:
        points = validate_data(model, X, reset=False, dtype=np.float64)
    axes = [_axis(model, column, points[:, column], each) for column, each in enumerate(logs)]
    low, high = np.transpose([axis.grid[[0, -1]] for axis in axes])
    at_pile = labels(points, model._mixture.floor.piles) > 0
    is_shown = np.all(at_pile | ((low <= points) & (points <= high)), axis=1)
    shown = points[is_shown]

    ax = axes_or_new(ax)
    if n_features == 1:
        _draw_line(ax, model, axes[0], _off_piles(model, shown)[:, 0], len(points), style)
    else:
        _draw_contours(ax, model, axes, colorbar, style)
        if X is not None:
            ax.scatter(*shown.T, **DOTS | {"s": 7 if len(shown) < 300 else 3})
    for column, (name, axis) in enumerate(zip("xy", axes, strict=False)):
        getattr(ax, f"set_{name}label")(column_name(model, column), parse_math=False)
        if axis.is_log:
            ax.set(**{f"{name}scale": "log"})
        _draw_piles(ax, name, axis)
    if hidden := np.sum(~is_shown):
        note = f"{hidden:,} of {len(points):,} points lie beyond"
        ax.text(0.99, 1.005, note, transform=ax.transAxes, ha="right", va="bottom", size="x-small")
    return ax


def _axis(model: SoSDensity, column: int, x: FloatArray, is_log: bool) -> _Axis:
    marginal, sides = model.marginal(column), model.support_[column]
    count = LINE_POINTS if len(model.support_) == 1 else _IMAGE_POINTS
    values = np.concatenate([[], *marginal._mixture.floor.piles])
    piles = {value: marginal.probability([(value, value)]) for value in values.tolist()}
    levels = np.linspace(_HIDDEN_TAIL, 1 - _HIDDEN_TAIL, count) * (1 - sum(piles.values()))
    for value, mass in piles.items():  # step over it
        levels[levels > marginal.probability([(None, value)]) - mass] += mass
    steps = marginal.quantile(levels)
    if is_log:
        if steps[count // 10] <= 0:
            raise ValueError(
                f"log_scale needs a positive column, and {column_name(model, column)} is not."
            )
        steps, x = np.log(steps[steps > 0]), np.log(x[x > 0])
        sides = np.log(np.maximum(sides, 1e-300))
    first, third = np.quantile(steps, [0.25, 0.75])
    fences = first - _FENCE * (third - first), third + _FENCE * (third - first)
    spanned = np.append(np.clip(steps, *fences), x[(fences[0] <= x) & (x <= fences[1])])
    margin = _MARGIN * np.ptp(spanned)
    low, high = np.clip([spanned.min() - margin, spanned.max() + margin], *sides)
    grid = np.union1d(np.linspace(low, high, count), np.clip(steps, low, high))
    grid = np.clip(np.exp(grid), *model.support_[column]) if is_log else grid
    grid = np.where(np.isin(grid, values), np.nextafter(grid, grid.mean()), grid)  # beside a pile
    return _Axis(np.unique(grid), is_log, piles)


def _off_piles(model: SoSDensity, points: FloatArray) -> FloatArray:
    return points[~labels(points, model._mixture.floor.piles).any(axis=1)]


def _draw_piles(ax: Any, name: str, axis: _Axis) -> None:
    is_x = name == "x"
    for value, mass in axis.piles.items():
        at = axis.grid[0] if axis.is_log and value <= 0 else value
        (ax.axvline if is_x else ax.axhline)(at, color="C3", ls="--", clip_on=False, zorder=3)
        ax.annotate(
            f"{100 * mass:.3g}% at {value:g}",
            (at, 0.98) if is_x else (0.98, at),
            (3, 0) if is_x else (0, 3),
            xycoords=getattr(ax, f"get_{name}axis_transform")(),
            textcoords="offset points",
            color="C3",
            **({"va": "top", "rotation": 90} if is_x else {"ha": "right"}),
        )


def _heights(model: SoSDensity, axes: list[_Axis], points: FloatArray) -> FloatArray:
    stretches = [axis.stretch(x) for axis, x in zip(axes, points.T, strict=True)]
    return np.exp(model._mixture.log_density(points)) * np.prod(stretches, axis=0)


def _draw_line(
    ax: Any, model: SoSDensity, axis: _Axis, x: FloatArray, n_points: int, style: dict[str, Any]
) -> None:
    if len(x):
        drawn = np.log10(x) if axis.is_log else x
        least = int(np.ceil(2 * len(x) ** (1 / 3))) + 5
        # Freedman and Diaconis's rule, which follows the bulk and not the tail.
        width = 2 * np.ptp(np.quantile(drawn, [0.25, 0.75])) / len(x) ** (1 / 3)
        n_bins = min(max(int(np.ptp(drawn) / (width or np.inf)), least), 80)
        edges = np.histogram_bin_edges(drawn, n_bins)
        if not axis.is_log and 1 < len(values := np.unique(x)) < len(x) / 2:
            # Rounded values: each bin takes whole cells, or some would get one more than others.
            step = np.quantile(np.diff(values), 0.5, method="lower")
            width = step * np.ceil((edges[1] - edges[0]) / step)
            edges = np.arange(x.min() - step / 2, x.max() + width, width)
            edges = np.unique(edges.clip(*model.support_[0]))
        bins = np.searchsorted(edges[1:-1], drawn, "right")
        weights = 1 / (n_points * np.diff(edges)[bins])
        edges = 10**edges if axis.is_log else edges
        ax.hist(np.clip(x, *edges[[0, -1]]), edges, weights=weights, color="0.85", ec="white")
    ax.plot(axis.grid, _heights(model, [axis], axis.grid[:, None]), **style)
    ax.set_ylabel("density per decade" if axis.is_log else "density")


def _draw_contours(
    ax: Any, model: SoSDensity, axes: list[_Axis], colorbar: bool, style: dict[str, Any]
) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import BoundaryNorm, ListedColormap

    mesh = np.meshgrid(*(axis.grid for axis in axes))
    heights = _heights(model, axes, np.stack(mesh, axis=-1).reshape(-1, 2)).reshape(mesh[0].shape)
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.1, 0.9, 256)))
    defaults: dict[str, Any] = {} if "colors" in style else {"cmap": blues}
    if "levels" in style:
        ax.contourf(*mesh, heights, **(defaults | style))
        return
    # A region holds the share of the draws whose density is above its contour's.
    if not len(draws := _off_piles(model, model.sample(_DRAWS, random_state=0))):
        return
    drawn = _heights(model, axes, draws)
    levels, firsts = np.unique(np.quantile(drawn, 1 - _MASSES), return_index=True)
    defaults["levels"] = np.append(levels, 1.001 * max(heights.max(), levels[-1]))
    if not {"colors", "vmin", "vmax"} & set(style):
        defaults["norm"] = BoundaryNorm(defaults["levels"], 256)
    contours = ax.contourf(*mesh, heights, **(defaults | style))
    if colorbar:
        bar = ax.figure.colorbar(contours, ax=ax, label="mass enclosed")
        bar.set_ticks(levels, labels=[f"{mass:.0%}" for mass in _MASSES[firsts]])
