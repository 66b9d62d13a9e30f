"""The best single square, f = (phi'v)², which is quick to find and to cross-validate.

It minimises -2 sum w log(phi'v) + v'Cv, which is convex where the root is positive on the data.
The best sum of squares is close to it, so it tunes that problem and starts its solve.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from posfn._base.linalg import cholesky, squared_norms
from posfn._base.typing import FloatArray, IntArray

_MAX_STEPS, _TOLERANCE = 40, 5e-5  # of the Newton decrement, beside the whole weight
_ROUND_OFF = 1e-12


@dataclass(frozen=True)
class Square:
    """A minimiser, with the Cholesky factor of half the Hessian about it."""

    v: FloatArray
    roots: FloatArray  #: phi'v on each row
    slopes: FloatArray  #: rows sqrt(w) phi / root, whose Gram matrix is the loss's half Hessian
    factor: FloatArray

    def left_out(
        self, owners: IntArray, coefficients: FloatArray, removed: FloatArray
    ) -> FloatArray:
        """Return each row's root without the share `removed` of its weight, by one Newton step.

        A landmark that is removed whole takes its bump with it, or narrow bumps would seem to
        predict the points they sit on. Row `owners[j]`'s bump has height `coefficients[j] @ v`.
        """
        rows = solve_triangular(self.factor, self.slopes.T, lower=True, check_finite=False)
        bumps = solve_triangular(self.factor, coefficients.T, lower=True, check_finite=False)
        free = np.maximum(1 - removed * squared_norms(rows.T), _ROUND_OFF)
        kept = 2 - 1 / free
        overlap = np.einsum("ij,ij->j", bumps, rows[:, owners])
        pull = overlap / free[owners]
        # With g = phi'v, the slopes' rows times v are sqrt(w).
        root_weights = self.slopes[owners] @ self.v
        heights = coefficients @ self.v - pull * root_weights
        own_bump = pull * heights / (squared_norms(bumps.T) + pull * overlap) / root_weights
        kept[owners] -= np.where(removed[owners] == 1, own_bump, 0)
        # In many columns a bump so outgrows the floor that its round-off would pass for a density.
        return self.roots * np.where(kept > _ROUND_OFF, np.minimum(kept, 1), 0)


def best_square(basis: FloatArray, weights: FloatArray, C: FloatArray, v: FloatArray) -> Square:
    """Take damped Newton steps from a `v` whose root is positive on every row."""
    total, root_weights = weights.sum(), np.sqrt(weights)
    v = v * np.sqrt(total / (v @ C @ v))
    roots = basis @ v
    for _ in range(_MAX_STEPS):
        slopes = basis * (root_weights / roots)[:, None]
        factor = cholesky(slopes.T @ slopes + C)
        descent = root_weights @ slopes - C @ v
        step = cho_solve((factor, True), descent, check_finite=False)
        change, linear, square = basis @ step / roots, 2 * (step @ C @ v), step @ C @ step
        length = min(1.0, 0.9 / max(-change.min(), 0.9))
        while length * (linear + length * square) > 2 * weights @ np.log1p(length * change):
            if (length := length / 2) < 1e-8:
                break
        v, roots = v + length * step, roots * (1 + length * change)
        if descent @ step < _TOLERANCE * total:
            break
    return Square(v, roots, slopes, factor)
