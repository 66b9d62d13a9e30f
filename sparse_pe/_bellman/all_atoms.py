"""Solve a criterion with no selector, and say why if its system is singular.

An equation tests an atom if the atom is not zero in it. The data say nothing of an untested one.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgWarning

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import warn_caller
from sparse_pe._bellman.criteria import Posed
from sparse_pe._bellman.elimination import backward_error, solve_accurately
from sparse_pe.selection._engines.linear import solve_on
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection, certify

_ROUND_OFF = 1e-12  # the backward error of a stable solve, with room for its growth


def tested_atoms(problem: LinearProblem) -> IntArray:
    """Return the atoms that some equation tests."""
    return np.flatnonzero((problem.column_norms > 0) | (problem.diagonal() > 0))


def warn_of_untested_atoms(posed: Posed) -> None:
    untested = np.setdiff1d(np.flatnonzero(~posed.excused), tested_atoms(posed.problem))
    if len(untested):
        warn_caller(
            f"The system is singular: {len(untested)} of {len(posed.excused)} atoms are zero in "
            "every equation. Their states or actions were never visited, or are terminal, or "
            "discount is 1 and their episodes never end. The data say nothing of their weights. "
            "Add data, a penalty, smoothing or a selector.",
            LinAlgWarning,
        )


def solve_quietly(problem: LinearProblem) -> tuple[Selection, bool]:
    """Solve Aw = b, and say if it is singular. An atom that no equation tests gets no weight."""
    tested = tested_atoms(problem)
    if (solution := solve_accurately(problem, tested)) is not None:
        return certified(
            problem, solution.coef, tested, is_ill_conditioned=solution.is_ill_conditioned
        ), False
    coef, singular = solve_on(problem, tested)
    return certified(problem, coef, tested, is_ill_conditioned=False), singular


def certified(
    problem: LinearProblem, coef: FloatArray, support: IntArray, *, is_ill_conditioned: bool
) -> Selection:
    """Certify a solution of Aw = b, by its backward error if no solve could do better."""
    certificate = certify(problem, coef, 0.0, "direct", 1)
    if is_ill_conditioned and not certificate.converged:
        gap = backward_error(problem, coef)
        certificate = replace(certificate, gap=gap, converged=gap <= _ROUND_OFF)
    return Selection(coef, support, certificate, "solved")


def solve_all(posed: Posed) -> Selection:
    """Do as `solve_quietly`, and warn if the answer is not unique."""
    warn_of_untested_atoms(posed)
    selection, singular = solve_quietly(posed.problem)
    if singular or not selection.certificate.converged:
        solved = selection.certificate.converged
        outcome = "of least norm" if solved else "a compromise: no solution exists"
        warn_caller(
            "The system is singular: the atoms are linearly dependent on the visited states, or "
            f"discount is 1 and some episodes never end. The weights are {outcome}. Add a ridge "
            "or a selector.",
            LinAlgWarning,
        )
    return selection
