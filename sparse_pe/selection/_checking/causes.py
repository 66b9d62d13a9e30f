"""The likely cause of a path's failure, from where and by how much it fails."""

import numpy as np

from posfn._base.typing import FloatArray
from sparse_pe.selection._checking.conditions import Conditions
from sparse_pe.selection._penalty import Penalty
from sparse_pe.selection._report import Check
from sparse_pe.selection._results import SolutionPath

_LOOSE = 0.05  # coordinate descent at its usual tolerances stays within this of the conditions
_ROUND_OFF = 1e-10
_BEND = 2.0  # on a straight segment, a midpoint's error is at most that of its worse end


def drops_an_atom(path: SolutionPath) -> bool:
    """Whether a weight returns to zero at a breakpoint, which plain LARS never does."""
    sizes = np.abs(path.coefs)
    active = sizes > _ROUND_OFF * sizes.max(axis=0)
    return bool((active[:-1] & ~active[1:]).any())


def bend_note(
    conditions: Conditions, penalty: Penalty, checks: list[Check], tol: float
) -> list[str]:
    """Tell a grid from a path that lacks a breakpoint, if midpoints fail beyond their ends."""
    bends = [
        check
        for before, check, after in zip(checks, checks[1:], checks[2:], strict=False)
        if check.midpoint and check.error > max(tol, _BEND * before.error, _BEND * after.error)
    ]
    if not bends:
        return []
    # At a breakpoint an atom is about to enter, or has just left. A grid has no such points.
    corners = conditions.corners(penalty)[1:-1]
    if 2 * corners.sum() < len(corners):
        return [
            "The penalties are not breakpoints, so these look like solutions on a grid, which "
            "are not linear in between. Pass midpoints=False."
        ]
    index = bends[0].index
    others = f", and in {len(bends) - 1} later segment(s)" if len(bends) > 1 else ""
    note = f"A breakpoint is missing between breakpoints {index - 1} and {index}{others}."
    return [note if len(corners) else f"{note} For solutions on a grid, pass midpoints=False."]


def tolerance_note(checks: list[Check], tol: float) -> list[str]:
    """Name a loose tolerance, if many points are a little off and none by much."""
    points = [check for check in checks if not check.midpoint]
    worst = max(check.conditions for check in points)
    inexact = sum(check.conditions > _ROUND_OFF for check in points)
    fails = any(check.error > tol for check in points)
    if not fails or worst > _LOOSE or inexact < max(2, len(points) / 3):
        return []
    return [
        f"Many points are a little off, and none breaks the conditions by more than {worst:.1e}. "
        "The likely cause is a loose tolerance in the program that made them. Tighten it, as by "
        "tol=1e-14 in scikit-learn or thresh=1e-20 in glmnet, and allow more iterations."
    ]


def ridge_note(path: SolutionPath, correlations: FloatArray) -> list[str]:
    """Name the elastic net whose c = l1 (ratio sign(w) + (1 - ratio) w) the active atoms meet."""
    rows, atoms = np.nonzero(path.coefs * (path.l1s > 0)[:, None])
    weights = path.coefs[rows, atoms]
    excess = correlations[rows, atoms] - path.l1s[rows] * np.sign(weights)
    slopes = path.l1s[rows] * (weights - np.sign(weights))
    if len(rows) < 3 or not 0 < (size := slopes @ slopes) < np.inf:
        return []
    share = excess @ slopes / size
    fits = np.linalg.norm(excess - share * slopes) < _LOOSE * np.linalg.norm(excess)
    if not (fits and 1e-3 < share < 1):
        return []
    return [
        f"These look like an elastic net's solutions. Pass l1_ratio={1 - share:.3g} to "
        "SolutionPath.from_sklearn, or use validate_glmnet for a path from glmnet."
    ]
