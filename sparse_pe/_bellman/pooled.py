"""The chain that the Bellman rows describe, once those of each state and action are averaged."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import warn_caller
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._matrices import (
    Matrix,
)
from sparse_pe.mdp._exact import closed_classes, exact_value

_EPS = np.finfo(float).eps


@dataclass(frozen=True)
class PooledChain:
    """The mean equation of each stacked value. One with no equation counts as a termination."""

    P: Matrix
    R: FloatArray
    termination: FloatArray
    known: NDArray[np.bool_]  #: whether each value has an equation

    @classmethod
    def of(cls, rows: BellmanRows) -> "PooledChain":
        owners, width = rows.current.indices, rows.current.shape[1]
        mass = np.bincount(owners, rows.weights, width)
        shares = rows.weights / mass[owners]
        pool = sparse.csr_array((shares, (owners, np.arange(len(owners)))), (width, len(owners)))
        termination = np.where(mass > 0, pool @ rows.termination, 1.0)
        return cls(pool @ rows.following, pool @ rows.rewards, termination, mass > 0)

    def endless(self) -> IntArray:
        """Return the values that collect reward for ever."""
        return np.flatnonzero((closed_classes(self.P, self.termination) >= 0) & (self.R != 0))

    def has_an_end(self) -> bool:
        """Whether any equation terminates, or any closed class pays nothing."""
        classes = closed_classes(self.P, self.termination)
        quiet = np.setdiff1d(classes[classes >= 0], classes[self.R != 0])
        return bool(len(quiet) or self.termination[self.known].any())

    def exact(self, discount: float) -> FloatArray | None:
        """Return the values, unless they are infinite or rest on one that has no equation."""
        if (self.P @ ~self.known).any() or (discount == 1 and len(self.endless())):
            return None
        return exact_value(self.P, self.R, self.termination, discount)

    def error_bound(self, values: FloatArray, discount: float) -> float:
        """Bound |values - V| by the largest Bellman error times the longest expected horizon."""
        if not self.known.all():
            return np.inf
        if (contraction := discount * self.P.sum(axis=1).max()) < 1 - 1e-12:
            horizon = 1 / (1 - contraction)
        elif (closed_classes(self.P, self.termination) < 0).all():
            horizon = exact_value(self.P, np.ones(len(values)), self.termination, discount).max()
        else:
            return np.inf
        errors = np.abs(self.R + discount * (self.P @ values) - values)
        sizes = np.abs(self.R) + self.P @ np.abs(values) + np.abs(values)
        return float(horizon * np.max(errors + (np.diff(self.P.indptr) + 3) * _EPS * sizes))


def check_finite_values(rows: BellmanRows, discount: float) -> None:
    """Refuse a discount of 1 where reward never stops. Where a log only hints at that, warn."""
    if discount < 1:
        return
    chain = PooledChain.of(rows)
    endless, is_log = chain.endless(), rows.steps is not None
    has_an_end = is_log and chain.has_an_end()
    if len(endless):
        state = rows.labels.name_states(rows.points[endless[:1] % len(rows.points)]).tolist()[0]
        cause = f"from state {state!r} they never end and keep collecting reward"
    elif is_log and not has_an_end and rows.rewards.any():
        cause = "no step is marked as terminated"
    else:
        return
    message = f"discount=1 needs episodes that end, but {cause}"
    if len(endless) and not has_an_end:
        raise ValueError(f"{message}: the values are infinite. Use a discount below 1.")
    warn_caller(f"{message} in this log, so the values may be infinite.", UserWarning)
