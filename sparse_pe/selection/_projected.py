"""The LASSO on the projected Bellman residual."""

import numpy as np
from scipy import linalg

from posfn._base import limits
from posfn._solvers.backend import check_solver
from sparse_pe._matrices import dense
from sparse_pe.selection._base import Selector
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._lasso import Lasso
from sparse_pe.selection._problem import LinearProblem, pose
from sparse_pe.selection._results import Selection


class ProjectedResidualLasso(Selector):
    r"""The LASSO on the projected Bellman residual, :math:`\Pi(r - \Delta w)`.

    It minimises :math:`\tfrac12\|\Pi(r - \Delta w)\|_D^2 + \tfrac12\|Gw\|^2 + \beta\|w\|_1` over
    the weights :math:`w`. The problem must come from `LinearProblem.from_factors`, which defines
    :math:`r`, :math:`\Delta`, :math:`D` and :math:`G`, or from `from_regression`. :math:`\Pi`
    projects on the span of the left factor: the atoms, under the fixed-point criterion.

    This is equation 6 of Johns and Mahadevan, read literally. It is always convex, and it is not
    the LASSO-TD of `Lasso`. The certificate checks the optimality conditions of this objective.

    Parameters
    ----------
    l1 : float, default=0
        The penalty :math:`\beta`.
    solver : str, default="clarabel"
        Any installed CVXPY solver, or "homotopy".
    refit : bool, default=False
        As in `Lasso`, with the :math:`A` and :math:`b` of the given problem.

    Examples
    --------
    >>> from sparse_pe.selection import LinearProblem, ProjectedResidualLasso
    >>> problem = LinearProblem.from_factors([[1, 0], [0, 1]], [[0.5, 0], [0, 0.5]], [1.0, 0.2])
    >>> ProjectedResidualLasso(0.25).solve(problem).coef
    array([1., 0.])
    """

    def __init__(self, l1: float = 0.0, *, solver: str = "clarabel", refit: bool = False) -> None:
        self.l1 = l1
        self.solver = solver
        self.refit = refit

    def select(self, problem: LinearProblem) -> Selection:
        check_solver(self.solver, own=("homotopy",))
        if not isinstance(factors := problem.form, Factors):
            raise ValueError(
                "problem must come from LinearProblem.from_factors or from_regression: "
                "A and b alone do not determine the projection."
            )
        if (entries := len(factors.targets) * problem.n_atoms) > limits.PROJECTED_LASSO_ENTRIES:
            raise ValueError(
                f"A projection with {entries:,} entries is too large (limit "
                f"{limits.PROJECTED_LASSO_ENTRIES:,}). Use fewer samples or atoms, or Lasso."
            )
        # With unit columns, the rank does not depend on the atoms' units.
        norms = np.where(problem.column_norms > 0, problem.column_norms, 1.0)
        basis = linalg.orth(np.asarray(dense(factors.left)) / norms)
        if not basis.shape[1]:
            basis = np.zeros((len(basis), 1))
        design = basis.T @ factors.right
        projected = Factors(design, design, basis.T @ factors.targets, factors.penalty)
        return Lasso(self.l1, solver=self.solver).solve(pose(projected))
