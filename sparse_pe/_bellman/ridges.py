"""The least ridge at which a fit from a log is sound.

A fit is unsound if its system is singular, if its values leave the rewards' range, or if its
projected backup expands. Held-out error is no guide off policy: it does not see the ridge's bias,
which builds up over the horizon. So no more ridge is taken than those three signs call for,
and less where that much would ruin the fit.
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
_AS_GOOD, _RUINED = 1.1, 1.25  # times the least Bellman error
_KRYLOV_STEPS = 30
_SETTLED_MODE = 1e-2  # the relative residual at which a Ritz value counts as an eigenvalue


@dataclass(frozen=True)
class Ridged:
    """A solution, with a row of weights for each action."""

    ridge: float
    weights: FloatArray
    certificate: Certificate
    excess: float  #: the furthest that a value lies beyond the range
    #: The Bellman error of the clipped values over the horizon, as a share of the range.
    error: float
    expands: bool
    is_held: bool = False  #: whether a smaller ridge left the range, so that values are clipped

    @property
    def is_sound(self) -> bool:
        return not self.expands and self.excess <= (SLACK if self.ridge else CLOSE)


def search_ridge(
    rows: BellmanRows, basis: Matrix, equations: Equations, start: float = 0.0
) -> Ridged | None:
    """Raise the ridge from `start`. A positive one is for atoms whose level no ridge moves.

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
    if not (tried := _climb(rows, basis, equations, shape, start)):
        return None
    found = tried[-1] if start and tried[-1].is_sound else _least_harmful(tried)
    weights = np.zeros((rows.n_blocks, len(kept)))
    weights[:, kept] = found.weights
    return replace(found, weights=weights, is_held=any(each.excess > CLOSE for each in tried))


def _climb(
    rows: BellmanRows, basis: Matrix, equations: Equations, shape: Matrix, start: float
) -> list[Ridged]:
    """Return the solutions at rising ridges, up to the first that is sound."""
    moments, discount = equations.moments(rows, basis), equations.discount
    allowed, in_use = value_range(rows, discount), values_in_use(rows)
    size = float(moments.gram.diagonal()[shape.diagonal() > 0].mean())

    def solution(ridge: float) -> Ridged | None:
        if (solve := moments.factorize(ridge * shape)) is None:
            return None
        weights = solve(moments.b).reshape(rows.n_blocks, -1)
        values = (basis @ weights.T).T.ravel()
        return Ridged(
            ridge,
            weights,
            _certificate(moments, ridge * shape, weights.ravel()),
            allowed.excess(values[in_use]),
            _bellman_error(rows, allowed.clip(values), discount) / allowed.size(values),
            equations.criterion == "fp" and _expands(solve, moments.gram + ridge * shape),
        )

    tried: list[Ridged] = []
    ridge, below = start, 0.0
    while ridge <= max(_MOST * size, start):
        if (found := solution(ridge)) and found.is_sound:
            # Whole decades find the place, and one half step back refines it.
            between = solution(ridge / _STEP) if below else None
            return [*tried, between if between and between.is_sound else found]
        tried += [found] if found else []
        ridge, below = _STEP**2 * ridge or max(_LEAST * size, np.finfo(float).tiny), ridge
    return tried


def _least_harmful(tried: list[Ridged]) -> Ridged:
    """Return the sound solution, unless clipping a less shrunken one fits the log far better.

    Coarse atoms overshoot however long the log is, and only a ridge that ruins the fit stops that.
    """
    rivals = [each for each in tried if each.excess > CLOSE or each.is_sound] or tried
    least = min(each.error for each in rivals)
    if tried[-1].is_sound and tried[-1].error <= max(_RUINED * least, SLACK):
        return tried[-1]
    return [each for each in rivals if each.error <= _AS_GOOD * least][-1]


def _bellman_error(rows: BellmanRows, values: FloatArray, discount: float) -> float:
    """Return what the one-step errors add up to over the horizon: their mean, and their noise."""
    errors, rate = rows.residuals(values, discount), rows.stopping_rate(discount)
    mean, square = np.average([errors, errors**2], axis=1, weights=rows.weights)
    return float(np.sqrt(rate * square + mean**2) / max(rate, np.finfo(float).eps))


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
