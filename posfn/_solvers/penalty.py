"""The two penalties that alpha may weigh."""

from dataclasses import replace

import numpy as np

from posfn._base.linalg import squared_norms
from posfn._solvers.problem import SoSProblem

PENALTIES = ("frobenius", "trace")
# Of the squared norm beside the trace, for targets of unit size. Without it the gap would be
# first order in the error, and the optimum need not be unique.
CURVED_SHARE = 0.03


def penalised(problem: SoSProblem, alpha: float, penalty: str) -> SoSProblem:
    """Add alpha |Q|², or alpha (tr Q + 0.03 |Q|² / s) where s is the size of the targets."""
    if penalty == "frobenius":
        return replace(problem, alpha=alpha)
    trace = alpha * np.tile(np.eye(problem.features.shape[1]), (problem.n_blocks, 1, 1))
    return replace(
        problem,
        alpha=alpha * CURVED_SHARE / problem.loss.unit(),
        linear=trace if problem.linear is None else problem.linear + trace,
        trace=alpha,
    )


def stiffened(problem: SoSProblem, factor: float) -> SoSProblem:
    """Return the problem with its penalty multiplied by `factor`."""
    linear = problem.linear
    if linear is not None:
        linear = linear + (factor - 1) * problem.trace * np.eye(linear.shape[1])
    return replace(
        problem, alpha=factor * problem.alpha, linear=linear, trace=factor * problem.trace
    )


def heavy_alpha(problem: SoSProblem, penalty: str) -> float:
    """Return an alpha so large that the fit is heavily shrunk."""
    if penalty == "frobenius":
        return problem.natural_alpha()
    size = float(np.mean(squared_norms(problem.features))) or 1.0
    return problem.natural_alpha() * problem.loss.unit() / size
