"""The Dantzig selector."""

import numpy as np

from posfn._solvers.backend import check_solver
from posfn._solvers.certificate import warn_unless_converged
from sparse_pe.selection._base import Selector
from sparse_pe.selection._convex.dantzig import solve_dantzig
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._results import Selection


class DantzigLSTD(Selector):
    r"""The Dantzig selector: minimise :math:`\|w\|_1` with :math:`\|b - Aw\|_\infty \le \beta`.

    :math:`w` is the weights, and :math:`b - Aw` is the correlations of a `LinearProblem`.

    This linear program (Geist, Scherrer, Lazaric and Ghavamzadeh, 2012) is convex for every
    :math:`A`. It is not LASSO-TD, whose solution meets the same constraint but may have a
    larger norm. The certificate's gap is the larger of the relative duality gap and the
    violation of the constraint, in each atom's own units.

    Parameters
    ----------
    l1 : float, default=0
        The bound :math:`\beta` on the size of every correlation.
    solver : str, default="clarabel"
        Any installed CVXPY solver.
    refit : bool, default=False
        As in `Lasso`.

    Examples
    --------
    >>> from sparse_pe.selection import DantzigLSTD, LinearProblem
    >>> problem = LinearProblem([[2.0, 1.0], [0.0, 1.0]], [3.0, 0.5])
    >>> DantzigLSTD(1.0).solve(problem).coef
    array([1., 0.])
    """

    def __init__(self, l1: float = 0.0, *, solver: str = "clarabel", refit: bool = False) -> None:
        self.l1 = l1
        self.solver = solver
        self.refit = refit

    def select(self, problem: LinearProblem) -> Selection:
        solver, l1 = check_solver(self.solver), float(self.l1)
        coef, certificate = solve_dantzig(problem, l1, solver)
        warn_unless_converged(certificate, "Try another solver, or rescale the atoms.")
        return Selection(coef, np.flatnonzero(coef), certificate, "l1", l1)
