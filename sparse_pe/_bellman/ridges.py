"""The least ridge at which a fit from a log is sound.

A fit is unsound if its system is singular, if its values leave the rewards' range, or if its
projected backup expands. Held-out error is no guide off policy: it does not see the ridge's bias,
which builds up over the horizon. So no more ridge is taken than those three signs call for.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate
from sparse_pe._bellman.criteria import with_constant
from sparse_pe._bellman.moments import Equations, Moments, Solve, ridge_matrix
from sparse_pe._bellman.ranges import CLOSE, SLACK, value_range, values_in_use
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import Matrix, dense
from sparse_pe.selection._results import TOLERANCE

_STEP = 10**0.5
_LEAST, _MOST = 1e-8, 1e2  # times the mean of the Gram matrix's diagonal
_KRYLOV_STEPS = 30
_SETTLED_MODE = 1e-2  # the relative residual at which a Ritz value counts as an eigenvalue


@dataclass(frozen=True)
class Ridged:
    """A solution, with a row of weights for each action."""

    ridge: float
    weights: FloatArray
    certificate: Certificate
    excess: float  #: the furthest that a value lies beyond the range
    typical_excess: float  #: the mean distance beyond it
    is_held: bool = False  #: whether a smaller ridge left the range, so that values are clipped


def search_ridge(
    rows: BellmanRows, basis: Matrix, equations: Equations, start: float = 0.0
) -> Ridged | None:
    """Raise the ridge from `start`. If none is sound, take the one that least leaves the range.

    An intercept is each action's last weight. None says that every ridge leaves a singular system.
    """
    # An atom that the log does not touch, or that the intercept stands in for, gets no weight.
    logged = basis[rows.point_weights() > 0]
    highest, lowest = (np.ravel(dense(end)) for end in (logged.max(axis=0), logged.min(axis=0)))
    kept = highest != lowest if equations.intercept else (highest != 0) | (lowest != 0)
    if not kept.any():
        return None
    basis, penalised = basis if kept.all() else basis[:, kept], np.ones(kept.sum())
    if equations.intercept:
        basis, kept = with_constant(basis), np.append(kept, True)
        penalised = np.append(penalised, 0.0)
    shape = ridge_matrix(rows.n_blocks, penalised, shared=equations.shared)
    if (found := _climb(rows, basis, equations, shape, start)) is None:
        return None
    weights = np.zeros((rows.n_blocks, len(kept)))
    weights[:, kept] = found.weights
    return replace(found, weights=weights)


def _climb(
    rows: BellmanRows, basis: Matrix, equations: Equations, shape: Matrix, start: float
) -> Ridged | None:
    moments, discount = equations.moments(rows, basis), equations.discount
    allowed, in_use = value_range(rows, discount), values_in_use(rows)
    size = float(moments.gram.diagonal()[shape.diagonal() > 0].mean())
    tried: list[Ridged] = []

    def is_sound(ridge: float) -> bool:
        if (solve := moments.factorize(ridge * shape)) is None:
            return False
        coef = solve(moments.b)
        weights = coef.reshape(rows.n_blocks, -1)
        values = (basis @ weights.T).T.ravel()[in_use]
        excess, typical = allowed.excess(values), np.abs(values - allowed.clip(values)).mean()
        certificate = _certificate(moments, ridge * shape, coef)
        tried.append(Ridged(ridge, weights, certificate, excess, float(typical)))
        if excess > (SLACK if ridge else CLOSE):
            return False
        return equations.criterion != "fp" or not _expands(solve, moments.gram + ridge * shape)

    ridge, below = start, 0.0
    while not is_sound(ridge):
        # Whole decades find the place, and one half step back refines it.
        ridge, below = _STEP**2 * ridge or _LEAST * size, ridge
        if ridge > max(_MOST * size, start):
            if not tried:
                return None
            best = min(tried, key=lambda each: each.typical_excess)
            break
    else:
        best = tried[-1]
        if below and is_sound(ridge / _STEP):
            best = tried[-1]
    return replace(best, is_held=any(each.excess > CLOSE for each in tried))


def _certificate(moments: Moments, penalty: Matrix, coef: FloatArray) -> Certificate:
    correlation = moments.b - moments.matrix @ coef - penalty @ coef
    scales = np.sqrt(moments.gram.diagonal() + penalty.diagonal())
    scales[scales == 0] = 1.0
    gap = np.abs(correlation / scales).max() / (np.abs(moments.b / scales).max() or 1.0)
    return Certificate(-coef @ correlation, gap, gap <= TOLERANCE, "direct", 1, kind="residuals")


def _expands(solve: Solve, gram: Matrix) -> bool:
    """Whether the backup grows one of the modes that the solve amplifies most.

    An eigenvalue m of the projected backup is 1 / (1 - m) of inverse(A) Gram, whose largest a few
    steps of Arnoldi's method find. A real part below 0 there is one above 1 in m.
    """
    count = min(_KRYLOV_STEPS, gram.shape[0])
    vectors, hessenberg = np.zeros((count + 1, gram.shape[0])), np.zeros((count + 1, count))
    first = np.random.default_rng(0).normal(size=gram.shape[0])
    vectors[0] = first / np.linalg.norm(first)
    for step in range(count):
        image = solve(gram @ vectors[step])
        length = np.linalg.norm(image)
        for _ in range(2):
            overlaps = vectors[: step + 1] @ image
            image -= overlaps @ vectors[: step + 1]
            hessenberg[: step + 1, step] += overlaps
        if (rest := np.linalg.norm(image)) <= 1e-10 * length:
            break
        hessenberg[step + 1, step], vectors[step + 1] = rest, image / rest
    gains, modes = linalg.eig(hessenberg[: step + 1, : step + 1])
    settled = np.abs(hessenberg[step + 1, step] * modes[-1]) <= _SETTLED_MODE * np.abs(gains)
    # Untested atoms give gains of zero, up to round-off.
    return bool(np.any(gains.real[settled] < -1e-6 * np.abs(gains).max()))
