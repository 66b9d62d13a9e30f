"""Solve Aw = b on all the atoms or some of them, even where A is singular."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lsmr, splu

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.certificate import warn_caller
from sparse_pe._matrices import Matrix
from sparse_pe.selection._problem import LinearProblem, scaled_matrix
from sparse_pe.selection._results import Selection, certify

_SINGULAR = 1e-14  # the reciprocal condition number
_DENSE_ATOMS = 1_000
_MAX_SPARSE_PRODUCTS = 20_000_000


def solve_on(problem: LinearProblem, atoms: IntArray) -> tuple[FloatArray, bool]:
    """Return weights with a zero correlation on `atoms`, and whether that system is singular.

    A singular system gets its least-squares solution of least norm.
    """
    coef = np.zeros(problem.n_atoms)
    if not len(atoms):
        return coef, False
    part = problem if len(atoms) == problem.n_atoms else problem.restrict(atoms)
    A = large_and_sparse(part)
    scaled, singular = _solve_dense(part) if A is None else _solve_sparse(part, A)
    coef[np.sort(atoms) if part is problem else atoms] = scaled / part.scales
    return coef, singular


def _solve_dense(problem: LinearProblem) -> tuple[FloatArray, bool]:
    A, b = scaled_matrix(problem), problem.b / problem.scales
    factors = linalg.lapack.dgetrf(A)[:2]  # lu_factor would warn of what is judged below
    if linalg.lapack.dgecon(factors[0], np.linalg.norm(A, 1))[0] > _SINGULAR:
        return linalg.lu_solve(factors, b), False
    return linalg.lstsq(A, b, cond=10 * _SINGULAR)[0], True


def large_and_sparse(problem: LinearProblem) -> Matrix | None:
    """Return A if it is large and has few non-zeros, as with tabular features."""
    if problem.n_atoms <= _DENSE_ATOMS:
        return None
    return problem.form.sparse_product(min(problem.n_atoms**2 / 10, _MAX_SPARSE_PRODUCTS))


def _solve_sparse(problem: LinearProblem, A: Matrix) -> tuple[FloatArray, bool]:
    unscale = sparse.diags_array(1 / problem.scales)
    A, b = (unscale @ A @ unscale).tocsc(), problem.b / problem.scales
    with suppress(RuntimeError):  # raised for a zero pivot
        lu = splu(A)
        if (pivots := np.abs(lu.U.diagonal())).min() > 100 * _SINGULAR * pivots.max():
            return lu.solve(b), False
    return lsmr(A, b, atol=1e-12, btol=1e-12, maxiter=20_000)[0], True


def refitted(
    problem: LinearProblem, selection: Selection, coef: FloatArray, singular: bool
) -> Selection:
    """Return `selection` with the weights that `solve_on` found for its support."""
    if singular:
        warn_caller(
            "The refit is singular, because the selected atoms are linearly dependent on the "
            "data. It returns the solution of least norm.",
            linalg.LinAlgWarning,
        )
    before = selection.certificate
    after = certify(problem, coef, 0.0, before.solver, before.n_iter, conditions="support")
    after = replace(after, converged=after.converged and before.converged, kind=before.kind)
    return replace(selection, coef=coef, certificate=after)
