"""Pictures of a path, or of one fit, beside the convex solutions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from posfn._base.typing import FloatArray
from sparse_pe.selection._results import SolutionPath

_NAMED = 10  # atoms with a colour and a name; matplotlib cycles through ten
_MOST_ROWS = 30
_LINE = 0.04  # of the axes' height
_BLOWN_UP = 5.0  # times the largest weight before the penalty rose
_BUNCHED = 0.2  # if half the breakpoints lie below this share of the first, take logarithms
_CIRCLES = {"linestyle": "", "marker": "o", "markersize": 5, "fillstyle": "none"}


class References(NamedTuple):
    """The convex solutions, with a row for each penalty."""

    l1s: FloatArray
    coefs: FloatArray
    unique: NDArray[np.bool_]


def draw_path(ax: Any, path: SolutionPath, solved: References, name: Callable[[int], str]) -> None:
    """Draw the weights against the penalty, and label the largest at their ends."""
    whole, path = path, _before_blowing_up(path, solved)
    sizes = np.abs(np.vstack([path.coefs, solved.coefs])).max(axis=0)
    named = [atom for atom in np.argsort(-sizes, kind="stable")[:_NAMED] if sizes[atom]]
    # Subdivide the segments, which bend on a logarithmic axis.
    knots = np.arange(len(path.l1s))
    steps = np.arange(16 * knots[-1] + 1) / 16
    penalties = np.interp(steps, knots, path.l1s)
    for atom in np.flatnonzero(sizes):
        colour, order = (f"C{named.index(atom)}", 3) if atom in named else ("0.75", 2)
        weights = np.interp(steps, knots, path.coefs[:, atom])
        ax.plot(penalties, weights, color=colour, linewidth=1.3, zorder=order)
        for rows, shade in ((solved.unique, colour), (~solved.unique, "0.65")):
            ax.plot(solved.l1s[rows], solved.coefs[rows, atom], color=shade, **_CIRCLES)
    cut = ", until it blows up" * (len(path.l1s) < len(whole.l1s))
    ax.plot([], [], color="black", linewidth=1.3, label="path" + cut)
    _name_circles(ax, solved)

    positive = path.l1s[path.l1s > 1e-12 * path.l1s.max()]
    if len(positive) and np.median(positive) < _BUNCHED * positive.max():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.4)
        ax.set_xlim(
            0.8 * path.l1s.min() - 0.1 * positive.min() * (not path.l1s.min()), 1.2 * positive.max()
        )
    ax.xaxis.set_inverted(True)
    ax.set(xlabel="penalty l1", ylabel="weight")

    low, high = ax.get_ylim()
    ordered = sorted(named, key=lambda atom: path.coefs[-1, atom])
    heights = _spaced((path.coefs[-1, ordered] - low) / (high - low))
    for atom, height in zip(ordered, heights, strict=True):
        style = {"color": f"C{named.index(atom)}", "fontsize": "small", "va": "center"}
        ax.text(1.01, height, name(atom), transform=ax.transAxes, parse_math=False, **style)


def _before_blowing_up(path: SolutionPath, solved: References) -> SolutionPath:
    """Cut a path whose penalty rose, where its weights would flatten all that came before."""
    sizes = np.abs(path.coefs).max(axis=1)
    rose = np.maximum.accumulate(np.diff(path.l1s, prepend=path.l1s[0]) > 0)
    blown = rose & (
        sizes > _BLOWN_UP * max(sizes[~rose].max(), np.abs(solved.coefs).max(initial=0))
    )
    end = int(blown.argmax()) if blown[2:].any() and not blown[:2].any() else len(sizes)
    return SolutionPath(path.l1s[:end], path.coefs[:end])


def _spaced(heights: FloatArray) -> FloatArray:
    """Move rising heights as little as will keep labels a line apart, and within the axes."""
    if not len(heights):
        return heights
    lines = _LINE * np.arange(len(heights))
    rising = isotonic_regression(heights - lines).x
    return np.clip(rising, _LINE / 2, 1 - _LINE / 2 - lines[-1]) + lines


def draw_fit(ax: Any, coef: FloatArray, solved: References, name: Callable[[int], str]) -> None:
    """Draw the largest weights of one fit, with a row for each atom."""
    sizes = np.abs(np.vstack([coef, solved.coefs])).max(axis=0)
    atoms = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_ROWS)]
    rows = np.arange(len(atoms))
    ax.barh(rows, coef[atoms], height=0.6, color="C0", alpha=0.5, label="fit")
    for reference, unique in zip(solved.coefs, solved.unique, strict=True):
        ax.plot(reference[atoms], rows, color="black" if unique else "0.65", **_CIRCLES)
    _name_circles(ax, solved)
    ax.set_yticks(rows, [name(atom) for atom in atoms], parse_math=False)
    ax.yaxis.set_inverted(True)
    ax.set_xlabel("weight")
    if not len(atoms):
        ax.text(0.5, 0.5, "Every weight is zero", transform=ax.transAxes, ha="center")


def _name_circles(ax: Any, solved: References) -> None:
    if solved.unique.any():
        ax.plot([], [], color="black", label="convex solve", **_CIRCLES)
    if not solved.unique.all():
        ax.plot([], [], color="0.65", label="convex solve, may not be unique", **_CIRCLES)
