"""Eligibility traces, as an operator on the Bellman rows."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from posfn._base import limits
from posfn._base.typing import FloatArray
from sparse_pe._bellman.rows import BellmanRows, picker
from sparse_pe._matrices import Matrix, dense
from sparse_pe.mdp._transitions import successors

_BLOCK_ENTRIES = 2**22  # 32 MB of traces at a time, however long the log


class Trace:
    """z_t = decay rho_t z_(t-1) + d_t phi_t along the steps, summed over each equation's steps.

    With C[t, u] = rho_u if step u follows step t, that is (I - decay C')^-1 D Phi. On a model the
    steps are the equations, and C holds the chance that one follows another. As in `Design`,
    rows come and go scaled by the roots of their weights.
    """

    def __init__(self, rows: BellmanRows, decay: float) -> None:
        if rows.steps is None or rows.members is None:
            follows, self._weights = rows.following @ rows.current.T, rows.weights
            members = sparse.eye_array(len(rows.weights), format="csr")
        else:
            after, ratios = successors(rows.steps.data), rows.steps.ratios("trace_decay off policy")
            self._weights = rows.members.sum(axis=1)
            counted = self._weights > 0
            follows = picker(after, len(after), (after >= 0) & counted[after])
            follows = follows @ sparse.diags_array(ratios)
            members = (rows.members > 0).astype(float)
        self._spread = members @ sparse.diags_array(1 / np.sqrt(rows.weights))
        system = sparse.csc_array(sparse.eye_array(follows.shape[0]) - decay * follows)
        try:
            self._system = splu(system, diag_pivot_thresh=0)
        except RuntimeError as error:
            raise ValueError(
                "trace_decay=1 with discount=1 needs every episode to terminate. Lower either one."
            ) from error

    def eligibility(self, features: Matrix) -> Matrix:
        """Return Z, sparse if `features` is."""
        if np.prod(features.shape, dtype=float) > limits.TRANSITION_FEATURE_ENTRIES:
            raise ValueError(
                f"Traces fill in a sparse dictionary, and {features.shape} is too large for memory "
                f"(limit {limits.TRANSITION_FEATURE_ENTRIES:,} entries). Use fewer atoms or "
                "transitions, or trace_decay=0."
            )
        width, blocks = max(_BLOCK_ENTRIES // len(self._weights), 1), []
        for first in range(0, features.shape[1], width):
            steps = self._weights[:, None] * dense(
                self._spread @ features[:, first : first + width]
            )
            block = self._spread.T @ _finite(self._system.solve(steps, trans="T"))
            blocks.append(sparse.csc_array(block) if sparse.issparse(features) else block)
        return sparse.hstack(blocks, "csc") if sparse.issparse(features) else np.hstack(blocks)

    def onward_sums(self, residuals: FloatArray) -> FloatArray:
        """Return each equation's lambda-return less its value, from the one-step errors."""
        sums = _finite(self._system.solve(self._spread @ residuals))
        return self._spread.T @ (self._weights * sums)


def _finite(traces: FloatArray) -> FloatArray:
    if not np.isfinite(traces).all():
        raise ValueError("The products of the importance ratios overflow. Lower trace_decay.")
    return traces
