"""Solve Aw = b on all the atoms or some of them, even where A is singular."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import linalg

from posfn._solvers.certificate import warn_caller
from posfn._typing import FloatArray, IntArray
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection, certify


def solve_on(problem: LinearProblem, atoms: IntArray) -> tuple[FloatArray, bool]:
    """Return weights with a zero correlation on `atoms`, and whether that system is singular.

    A singular system gets its least-squares solution of least norm.
    """
    coef = np.zeros(problem.n_atoms)
    if not len(atoms):
        return coef, False
    part = problem if len(atoms) == problem.n_atoms else problem._restrict(atoms)
    A, b = part.matrix() / np.outer(part._scales, part._scales), part.b / part._scales
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linalg.LinAlgWarning)  # judged below
        factors = linalg.lu_factor(A)
    singular = not linalg.lapack.dgecon(factors[0], np.linalg.norm(A, 1))[0] > 1e-14
    scaled = linalg.lstsq(A, b, cond=1e-13)[0] if singular else linalg.lu_solve(factors, b)
    coef[np.sort(atoms) if part is problem else atoms] = scaled / part._scales
    return coef, singular


def refit(problem: LinearProblem, selection: Selection) -> Selection:
    """Keep the support, and make the correlation zero on it."""
    coef, singular = solve_on(problem, selection.support)
    if singular:
        warn_caller(
            "The refit is singular, because the selected atoms are linearly dependent on the "
            "data. It returns the solution of least norm.",
            linalg.LinAlgWarning,
        )
    before = selection.certificate
    after = certify(problem, coef, 0.0, before.solver, before.n_iter, conditions="support")
    after = replace(after, converged=after.converged and before.converged)
    return replace(selection, coef=coef, certificate=after)
