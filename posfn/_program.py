"""The open CVXPY model."""

from collections.abc import Iterable
from dataclasses import replace

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_array

from posfn._base.seeds import Seed, integer_seed
from posfn._base.validation import (
    ArgumentError,
    check_count,
    check_number,
    check_option,
    check_vector,
    check_weights,
)
from posfn._columns.columns import Columns
from posfn._function import SoSFunction, check_points
from posfn._kernels.atoms import fit_cone
from posfn._kernels.kernels import check_kernel
from posfn._latent.terms import TableKernel, on_codes
from posfn._solvers.backend import Outcome, check_solver, constraint_residual, run_cvxpy
from posfn._solvers.certificate import Certificate, warn_unless_converged
from posfn._solvers.cones import CONES
from posfn._solvers.conic import Conic
from posfn._solvers.losses import SquaredLoss


class SoSProgram:
    r"""A CVXPY model of :math:`f(x) = \phi(x)^\top Q \phi(x)` with :math:`Q \succeq 0`.

    Every expression for :math:`f` is linear in the variable, so any convex loss or
    constraint on its values and slopes gives a convex program. The solved function is
    projected on the cone, and is non-negative everywhere.

    Parameters
    ----------
    kernel : sklearn.gaussian_process.kernels.Kernel
        The kernel of :math:`\phi`, used as given.
    X : array-like of shape (n_samples, n_features)
        The points whose features span :math:`Q`.
    cone : {"full", "diagonal", "symmetrized"}, default="full"
        As in `SoSRegressor`.
    fit_intercept : bool, default=True
        Append a constant 1 to :math:`\phi`.
    n_components : int, "auto" or None, default="auto"
        The number of landmarks, as in `SoSRegressor`.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of landmarks.

    Attributes
    ----------
    variable : cvxpy.Variable
        :math:`Q` on the full cone, and the paper's coefficients on the others.
    values : cvxpy.Expression of shape (n_samples,)
        :math:`f` at the rows of X.
    penalty : cvxpy.Expression
        :math:`\|Q\|_F^2`.
    constraints : list of cvxpy.Constraint
        The cone's constraints.
    certificate_ : Certificate
        The check of the last `solve`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import RBF
    >>> from posfn import SoSProgram
    >>> X = np.linspace(0, 1, 12)[:, None]
    >>> program = SoSProgram(RBF(0.5), X)
    >>> objective = program.objective(X[:, 0] ** 2, alpha=1e-3)
    >>> f = program.solve(objective, [program.values_at([[1.0]]) == 0.8])
    >>> f([[1.0]]).round(4), program.certificate_.converged
    (array([0.8]), True)
    """

    _columns: Columns | None = None  # of a table kernel

    def __init__(
        self,
        kernel: Kernel,
        X: ArrayLike,
        cone: str = "full",
        *,
        fit_intercept: bool = True,
        n_components: int | str | None = "auto",
        random_state: Seed = 0,
    ) -> None:
        check_kernel(kernel)
        check_option("cone", cone, CONES)
        check_option("fit_intercept", fit_intercept, (True, False))
        check_count("n_components", n_components, also=("auto", None))
        self._columns = kernel.columns if isinstance(kernel, TableKernel) else None
        if self._columns is None:
            points = check_array(X, dtype=np.float64, input_name="X")
        else:
            points = self._columns.encode(X)
        self._features, self._cone, _ = fit_cone(
            cone,
            clone(on_codes(kernel)),
            points,
            n_components,
            intercept=fit_intercept,
            seed=integer_seed(random_state),
            solver=Conic("scs"),
        )
        self._n_rows = len(points)
        self._check_size(len(points))
        self._model = self._cone.model(self._features.size)
        self.variable = self._model.variable
        self.penalty = self._model.penalty
        self.constraints = list(self._model.constraints)
        self.values = self.values_at(X)

    def values_at(self, X: ArrayLike) -> cp.Expression:
        """Return :math:`f` at the rows of X, of shape (n_samples,)."""
        points = check_points(X, self._features, self._columns)
        self._check_size(len(points))
        basis = self._features(points)
        return self._model.bilinear(basis, basis)

    def gradient_at(self, X: ArrayLike) -> cp.Expression:
        r"""Return :math:`\nabla f` at the rows of X, of shape (n_samples, n_features)."""
        points = check_points(X, self._features, self._columns)
        self._check_size(points.size)
        basis = np.repeat(self._features(points), points.shape[1], axis=0)
        slopes = self._features.derivatives(points).reshape(basis.shape)
        return cp.reshape(self._model.bilinear(2 * slopes, basis), points.shape, order="C")

    def objective(
        self, y: ArrayLike, alpha: float | cp.Parameter, sample_weight: ArrayLike | None = None
    ) -> cp.Expression:
        r"""Return :math:`\sum_i w_i (y_i - f(x_i))^2 + \text{alpha}\,\|Q\|_F^2`.

        `alpha` is a non-negative number, or a ``cvxpy.Parameter(nonneg=True)`` whose value you
        set before each `solve`.
        """
        _check_alpha(alpha)
        weights = check_weights("sample_weight", sample_weight, self._n_rows)
        loss = SquaredLoss(check_vector("y", y, self._n_rows), weights)
        return loss.expression(self.values) + alpha * self.penalty

    def solve(
        self,
        objective: cp.Expression | cp.Minimize | cp.Maximize,
        constraints: Iterable[cp.Constraint] = (),
        *,
        solver: str = "scs",
        tol: float = 1e-6,
        max_iter: int | None = None,
    ) -> SoSFunction:
        """Minimise `objective` under the cone's constraints and yours, and return :math:`f`.

        `solver` is any installed CVXPY solver. Your expressions are not rescaled, so keep
        their data near 1. An answer that misses `tol` warns, and a program with no answer
        raises `SolverError`.
        """
        check_number("tol", tol, 0, strict=True)
        check_count("max_iter", max_iter, also=(None,))
        self._check_size(self._n_rows, check_solver(solver))
        if not isinstance(objective, cp.Minimize | cp.Maximize):
            objective = cp.Minimize(objective)
        problem = cp.Problem(objective, [*self.constraints, *constraints])
        if not problem.is_dcp():
            culprit = "a constraint" if objective.is_dcp() else "objective"
            raise ValueError(f"{culprit} is not convex under CVXPY's rules.")
        for parameter in problem.parameters():
            if parameter.value is None:
                raise ValueError(f"The parameter {parameter.name()} has no value: set it first.")
        vars(self).pop("certificate_", None)  # a failed solve must not leave the last one's
        outcome = run_cvxpy(problem, solver, tol=tol, max_iter=max_iter)
        self.certificate_ = _certify(problem, outcome, tol)
        warn_unless_converged(
            self.certificate_, "Scale the data to near 1, raise max_iter or try another solver."
        )
        return self.function()

    def function(self) -> SoSFunction:
        """Return :math:`f` at the variable's value, after you solved a problem of your own."""
        if self.variable.value is None:
            raise ValueError("The variable has no value: solve a problem that holds it first.")
        return SoSFunction(self._features, self._model.project()[0], columns=self._columns)

    def _check_size(self, n_rows: int, solver: str = "scs") -> None:
        self._cone.check_size(solver, n_rows=n_rows, order=self._features.size)


def _check_alpha(alpha: object) -> None:
    if not isinstance(alpha, cp.Parameter):
        check_number("alpha", alpha, 0)
    elif alpha.shape != ():
        raise ArgumentError(f"alpha must be a scalar; got a parameter of shape {alpha.shape}.")
    elif not alpha.is_nonneg():
        raise ArgumentError(
            "alpha must be declared as cp.Parameter(nonneg=True): this one may be negative, "
            "and the objective would then not be convex."
        )


def _certify(problem: cp.Problem, outcome: Outcome, tol: float) -> Certificate:
    """Hold the solver's value and feasibility against the expressions as the user wrote them."""
    certificate = outcome.certificate
    scale = max(abs(certificate.objective), _least_scale(problem))
    gap = max(
        certificate.gap,
        outcome.error_of(certificate.objective) / scale if np.isfinite(scale) else np.inf,
        constraint_residual(problem.constraints),
    )
    return replace(certificate, gap=gap, converged=certificate.converged and gap <= tol)


def _least_scale(problem: cp.Problem) -> float:
    """Return the scale for an optimum near zero: 1, or less if the data are small."""
    solved = [(variable, variable.value) for variable in problem.variables()]
    try:
        for variable, _ in solved:
            variable.save_value(np.zeros(variable.shape))
        with np.errstate(all="ignore"):
            at_zero = abs(float(np.asarray(problem.objective.value)))
    finally:
        for variable, value in solved:
            variable.save_value(value)
    return at_zero if 0 < at_zero < 1 else 1.0
