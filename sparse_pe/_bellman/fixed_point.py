"""The fixed point of a Bellman backup projected on a convex set."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate

Fit = TypeVar("Fit")

_MEMORY = 40  # the past steps that an extrapolation mixes
_SETBACK = 10.0  # an extrapolation that multiplies the least residual by this is discarded
_DIVERGED = 1e6  # times the first residual
# Stalled: this many steps, and two horizons, fail to cut the residual to this share.
_PATIENCE, _PROGRESS = 50, 0.99


def find_fixed_point(
    step: Callable[[FloatArray, float], tuple[Fit, Certificate, FloatArray]],
    targets: FloatArray,
    *,
    discount: float,
    tol: float,
    max_iter: int,
) -> tuple[Fit, Certificate]:
    """Find targets that equal the backup of their own projection.

    `step(targets, accuracy)` projects, to within `accuracy` in norm if it can save work that
    way, and returns the fit, its certificate and its backup. Plain iteration contracts only by
    the discount, so this extrapolates over the last steps (Anderson acceleration). A bad
    extrapolation falls back on a plain step from the best point, which gains under a contraction.
    It returns the step with the least residual. The gap is that residual over the backup's norm.
    The distance from the fixed point may be 1 / (1 - discount) times that, and must pass sqrt(tol).
    """
    goal = min(tol, np.sqrt(tol) * (1 - discount)) if discount < 1 else tol
    backups: list[FloatArray] = []
    residuals: list[FloatArray] = []
    size = least = first = milestone = np.inf
    deadline = patience = max(_PATIENCE, 2 / (1 - discount)) if discount < 1 else max_iter
    fell_back = False
    for n_iter in range(1, max_iter + 1):
        fit, certificate, backup = step(targets, 1e-3 * min(size, least))
        size = float(np.linalg.norm(backup - targets))
        first = first if np.isfinite(first) else max(size, float(np.linalg.norm(targets)))
        if size < least or n_iter == 1:
            least, best, fell_back = size, (fit, certificate, backup), False
        if least < _PROGRESS * milestone:
            milestone, deadline = least, n_iter + patience
        gap = least / (float(np.linalg.norm(best[2])) or 1.0)
        if gap <= goal or n_iter >= deadline:
            break
        if not size <= _SETBACK * least and len(backups) > 1:
            # A second fall to the same point would only repeat the steps since the first.
            targets = backups[-1] if fell_back else best[2]
            backups, residuals, fell_back = [], [], True
            continue
        if not size <= _DIVERGED * first:
            break
        backups, residuals = (
            [*backups[-_MEMORY:], backup],
            [*residuals[-_MEMORY:], backup - targets],
        )
        targets = backup
        if len(backups) > 1:
            changes = np.diff(residuals, axis=0)
            norms = np.linalg.norm(changes, axis=1) + 1e-300
            mix = np.linalg.lstsq(changes.T / norms, residuals[-1], rcond=1e-8)[0] / norms
            targets = backup - mix @ np.diff(backups, axis=0)
    fit, certificate, _ = best
    converged = gap <= goal and certificate.gap <= tol
    gap = max(gap, certificate.gap)
    certificate = replace(
        certificate, gap=gap, converged=converged, n_iter=n_iter, kind="residuals"
    )
    return fit, certificate
