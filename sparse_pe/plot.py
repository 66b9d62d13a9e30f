"""Pictures of values, policies, selected atoms and the error by iteration. They need matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from posfn._base.plotting import axes_or_new
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_count, check_vector
from sparse_pe._bellman.basis import evaluate_dictionary
from sparse_pe._matrices import dense
from sparse_pe.mdp._labels import NO_LABELS, check_column_order, listed, number_labels, text_names
from sparse_pe.mdp._states import check_states
from sparse_pe.mdp._transitions import Transitions

__all__ = ["plot_atoms", "plot_history", "plot_policy", "plot_value_map", "plot_values"]

_WALLS = "0.75"


def plot_values(values: ArrayLike, domain: Any = None, *, ax: Any = None, **style: Any) -> Any:
    """Draw the values :math:`V(s)`: as an image on a grid world, and otherwise as a line.

    Parameters
    ----------
    values : array-like of shape (n_states,)
        One value for each state.
    domain : tabular model, default=None
        A `GridWorld` gives an image, which is ``ax.images[-1]`` for a colour bar.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.
    **style
        Passed to matplotlib's ``plot`` or ``imshow``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sparse_pe.plot import plot_values
    >>> plot_values([0.0, 1.0, 0.5], label="exact").get_ylabel()
    'value'
    """
    heights = check_vector("values", values, None if domain is None else _n_states(domain))
    ax = axes_or_new(ax)
    if hasattr(domain, "to_image"):
        ax.imshow(domain.to_image(heights), **style)
        ax.set(xticks=[], yticks=[], facecolor=_WALLS)
    else:
        ax.plot(heights, **style)
        ax.set(xlabel="state", ylabel="value")
    return ax


def plot_value_map(
    estimator: Any,
    states: Any,
    *,
    coordinates: Sequence[int | str] = (0, 1),
    action: Any = None,
    resolution: int = 100,
    ax: Any = None,
    **style: Any,
) -> Any:
    r"""Draw a heat map of the values, :math:`V(s)` or :math:`Q(s, a)`, over two coordinates.

    Parameters
    ----------
    estimator : value estimator or LSPI
        Fitted on continuous states. `LSPI` gives the values of the actions that it picks.
    states : Transitions or array-like of shape (n, d)
        The picture spans their range. Other coordinates are held at their medians.
    coordinates : pair of int or str, default=(0, 1)
        The coordinates of the state to put along x and y, by position or by name.
    action : int or label, default=None
        Whose values to draw. None takes the best at each state.
    resolution : int, default=100
        The pixels along each side.
    ax, **style
        As in `plot_values`, for an image.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.preprocessing import PolynomialFeatures
    >>> from sparse_pe import ValueEstimator, collect_transitions
    >>> from sparse_pe.plot import plot_value_map
    >>> log = collect_transitions("CartPole-v1", 200)
    >>> estimator = ValueEstimator(PolynomialFeatures(2), discount=0.9).fit(log)
    >>> plot_value_map(estimator, log, coordinates=(2, 3)).get_xlabel()
    'coordinate 2'
    """
    fit = getattr(estimator, "estimator_", estimator)
    check_is_fitted(fit, "certificate_")
    plane = _Plane(estimator, states, coordinates, resolution)
    values = fit.predict(plane.grid)
    if values.ndim == 1 and action is not None:
        raise ArgumentError(f"action must be None for state values; got {action!r}.")
    if values.ndim == 2:
        chosen = values.argmax(axis=1)
        if action is not None or fit is not estimator:
            named = estimator.predict(plane.grid) if action is None else [action]
            chosen = number_labels("action", named, _actions(fit, values.shape[1]))
        values = values[np.arange(len(values)), chosen]
    ax = plane.draw(values, ax, style)
    ax.figure.colorbar(ax.images[-1], ax=ax, label="value")
    return ax


def plot_policy(
    policy: Any,
    states: Any,
    *,
    coordinates: Sequence[int | str] = (0, 1),
    resolution: int = 100,
    ax: Any = None,
) -> Any:
    r"""Draw the action :math:`\pi(s)` over two coordinates, with a colour for each.

    Parameters
    ----------
    policy : LSPI or callable
        Maps continuous states to actions. If it gives probabilities, the likeliest is drawn.
    states, coordinates, resolution, ax
        As in `plot_value_map`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe.plot import plot_policy
    >>> ax = plot_policy(lambda s: np.where(s[:, 1] > 0, "right", "left"), [[-1, -1], [1, 1]])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['left', 'right']
    """
    if not callable(choose := getattr(policy, "predict", policy)):
        raise ArgumentError(f"policy must be a fitted LSPI or a callable; got {policy!r}.")
    plane = _Plane(policy, states, coordinates, resolution)
    choices = np.asarray(choose(plane.grid))
    if choices.shape[:1] != plane.grid.shape[:1]:
        raise ValueError(f"policy must give an action for each state; got shape {choices.shape}.")
    if choices.ndim == 2:
        choices = getattr(states, "_labels", NO_LABELS).name_actions(choices.argmax(axis=1))
    actions, codes = np.unique(choices, return_inverse=True)
    colours = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if len(actions) <= 10 else {}
    ax = plane.draw(codes, ax, colours)
    shades = ax.images[-1].to_rgba(np.arange(len(actions)))
    keys = [ax.fill([], [], color=shade)[0] for shade in shades]
    names = [str(action) for action in actions.tolist()]
    legend = ax.legend(keys, names, title="action", loc="upper left", bbox_to_anchor=(1, 1))
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


class _Plane:
    """A grid over two coordinates of some states."""

    def __init__(self, model: Any, states: Any, coordinates: Any, resolution: int) -> None:
        check_count("resolution", resolution, 2)
        is_log, known = isinstance(states, Transitions), getattr(model, "feature_names_in_", None)
        given = states._labels.columns if is_log else text_names(states)
        check_column_order("states", given, known)
        points = check_states("states", states.states if is_log else states, discrete=False)
        names, width = list(given or ([] if known is None else known)), points.shape[1]
        wanted = list(coordinates) if np.iterable(coordinates) else []
        axes = [names.index(each) if each in names else each for each in wanted]
        if len(axes) != 2 or axes[0] == axes[1] or any(each not in range(width) for each in axes):
            raise ValueError(
                f"coordinates must be two of the states' {names or list(range(width))}; got "
                f"{coordinates!r}."
            )
        low, high = points[:, axes].min(axis=0), points[:, axes].max(axis=0)
        if np.any(low == high):
            raise ValueError("states must vary along both coordinates. Choose other coordinates.")
        centres = low + np.outer(np.arange(resolution) + 0.5, high - low) / resolution
        self.grid = np.tile(np.median(points, axis=0), (resolution**2, 1))
        self.grid[:, axes] = np.stack(np.meshgrid(*centres.T), axis=-1).reshape(-1, 2)
        self._side, self._extent = resolution, (low[0], high[0], low[1], high[1])
        self._titles = [names[each] if names else f"coordinate {each}" for each in axes]

    def draw(self, values: Any, ax: Any, style: dict[str, Any]) -> Any:
        ax, image = axes_or_new(ax), values.reshape(self._side, self._side)
        layout = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        ax.imshow(image, extent=self._extent, **layout | style)
        ax.set_xlabel(self._titles[0], parse_math=False)
        ax.set_ylabel(self._titles[1], parse_math=False)
        return ax


def _actions(fit: Any, n_actions: int) -> NDArray[Any]:
    """Return what the user calls each action."""
    return fit._labels.name_actions(np.arange(n_actions))


def plot_atoms(
    estimator: Any, domain: Any, *, action: Any = None, max_atoms: int = 16, ax: Any = None
) -> Any:
    r"""Draw each selected atom :math:`\phi_j` times its weight :math:`w_j`.

    The largest come first, and each is scaled to a peak of 1.

    Parameters
    ----------
    estimator : ValueEstimator or LSPI
        Fitted on integer states.
    domain : tabular model
        A `GridWorld` gives a tile for each atom, and any other model a line.
    action : int or label, default=None
        Whose atoms to draw. Action values need it.
    max_atoms : int, default=16
        The most to draw.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import MarkovRewardProcess, ValueEstimator
    >>> from sparse_pe.plot import plot_atoms
    >>> process = MarkovRewardProcess(np.eye(3), [0.0, 1.0, 2.0])
    >>> estimator = ValueEstimator(np.eye(3), discount=0.5).fit(process)
    >>> [label.get_text() for label in plot_atoms(estimator, process).get_yticklabels()]
    ['2', '1']
    """
    check_count("max_atoms", max_atoms)
    atoms, terms = _terms(estimator, _n_states(domain), action)
    order = np.argsort(-np.linalg.norm(terms, axis=1), kind="stable")[:max_atoms]
    atoms, terms = atoms[order], terms[order] / np.abs(terms[order]).max(axis=1, keepdims=True)
    ax = axes_or_new(ax)
    if hasattr(domain, "to_image"):
        _tile(ax, atoms, [domain.to_image(term) for term in terms])
    else:
        baselines = -2.2 * np.arange(len(atoms))
        ax.hlines(baselines, 0, terms.shape[1] - 1, color=_WALLS, linewidth=0.5)
        ax.plot(terms.T + baselines, color="C0")
        ax.set_yticks(baselines, labels=atoms)
        ax.set(xlabel="state", ylabel="atom")
    return ax


def plot_history(estimator: Any, *, ax: Any = None, **style: Any) -> Any:
    r"""Draw the Bellman error :math:`\|TV - V\|_D` after each iteration.

    :math:`TV` is the Bellman backup of the values :math:`V`, and :math:`D` is the data's weights.

    Parameters
    ----------
    estimator : ValueEstimator or LSPI
        Fitted. The direct scheme has one iteration.
    ax, **style
        As in `plot_values`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe import MarkovRewardProcess, ValueEstimator
    >>> from sparse_pe.plot import plot_history
    >>> estimator = ValueEstimator(np.eye(1), discount=0.5, scheme="indirect")
    >>> plot_history(estimator.fit(MarkovRewardProcess([[1.0]], [1.0]))).get_ylabel()
    'Bellman error'
    """
    check_is_fitted(estimator, "history_")
    errors = [iteration.bellman_error for iteration in estimator.history_]
    ax = axes_or_new(ax)
    ax.plot(np.arange(1, len(errors) + 1), errors, **{"marker": ".", **style})
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="iteration", ylabel="Bellman error")
    return ax


def _n_states(domain: Any) -> int:
    if not hasattr(domain, "n_states"):
        raise ArgumentError(f"domain must be a tabular model; got {type(domain).__name__}.")
    return int(domain.n_states)


def _terms(estimator: Any, n_states: int, action: Any) -> tuple[IntArray, FloatArray]:
    """Return the atoms that add to the values, and a row of what each adds."""
    estimator = getattr(estimator, "estimator_", estimator)  # LSPI keeps its fit there
    check_is_fitted(estimator, "dictionary_")
    coef = getattr(estimator, "coef_", None)
    if coef is None:
        raise ArgumentError("estimator must be linear in its atoms, but it has no coef_.")
    known = _actions(estimator, len(coef)).tolist() if coef.ndim == 2 else [None]
    if action not in known:
        wanted = f"one of {listed(known)} for action" if coef.ndim == 2 else "None for state"
        raise ArgumentError(f"action must be {wanted} values; got {action!r}.")
    weights = np.atleast_2d(coef)[known.index(action)]
    atoms = np.flatnonzero(weights)
    columns = evaluate_dictionary(estimator.dictionary_, np.arange(n_states))[:, atoms]
    terms = (dense(columns) * weights[atoms]).T
    if not (used := terms.any(axis=1)).any():
        raise ValueError("estimator has no atoms to draw: its values are all zero.")
    return atoms[used], terms[used]


def _tile(ax: Any, atoms: IntArray, images: list[FloatArray]) -> None:
    height, width = images[0].shape
    n_columns = int(np.ceil(np.sqrt(len(images))))
    n_rows, gap = -(-len(images) // n_columns), max(1, max(height, width) // 5)
    sheet = np.full((n_rows * (height + gap), n_columns * (width + gap)), np.nan)
    for number, (atom, image) in enumerate(zip(atoms, images, strict=True)):
        row, column = divmod(number, n_columns)
        top, left = row * (height + gap) + gap, column * (width + gap) + gap // 2
        sheet[top : top + height, left : left + width] = image
        ax.text(left, top - 0.5, str(atom), fontsize="x-small", verticalalignment="bottom")
    ax.imshow(sheet, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.set(xticks=[], yticks=[], facecolor=_WALLS)
