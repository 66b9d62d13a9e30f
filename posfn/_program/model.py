"""A sum of squares as CVXPY expressions."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_array

from posfn._base import limits
from posfn._base.seeds import Seed, integer_seed
from posfn._base.typing import FloatArray
from posfn._base.validation import (
    ArgumentError,
    check_collected,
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
from posfn._program.failures import check_problem, explained
from posfn._program.forms import Forms
from posfn._solvers.backend import check_solver
from posfn._solvers.certificate import NoAnswer, warn_unless_converged
from posfn._solvers.cones import CONES
from posfn._solvers.conic import Conic
from posfn._solvers.losses import SquaredLoss
from posfn._solvers.programs import solve_program
from posfn._stored import Part

_CONE = "posfn_cone"  # the attribute of a variable that holds its cone's constraints


class SoSProgram(Part):
    r"""A CVXPY model of :math:`f(x) = \phi(x)^\top Q \phi(x)` with :math:`Q \succeq 0`.

    Every expression for :math:`f` is linear in the variable, so any convex loss or
    constraint on its values, derivatives and integrals gives a convex program. The solved
    function is non-negative everywhere.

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
    order : int or None, default=None
        With an order :math:`d`, each value is the positive semidefinite matrix
        :math:`(I_d \otimes \phi)^\top Q (I_d \otimes \phi)`. Every expression for :math:`f`
        then has two axes of length :math:`d` after that of the rows. It needs the full cone.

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
    _order: int | None = None

    def __init__(
        self,
        kernel: Kernel,
        X: ArrayLike,
        cone: str = "full",
        *,
        fit_intercept: bool = True,
        n_components: int | str | None = "auto",
        random_state: Seed = 0,
        order: int | None = None,
    ) -> None:
        check_kernel(kernel)
        check_option("cone", cone, CONES)
        check_option("fit_intercept", fit_intercept, (True, False))
        check_count("n_components", n_components, also=("auto", None))
        check_count("order", order, also=(None,))
        if order is not None and cone != "full":
            raise ValueError(f"order needs cone='full'; got cone={cone!r}.")
        self._order = order
        self._columns = kernel.columns if isinstance(kernel, TableKernel) else None
        if self._columns is None:
            check_collected("X", X)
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
            solver=Conic("auto") if len(points) > limits.INTERIOR_ORDER else None,
        )
        self._n_rows = len(points)
        self._check_size(len(points))
        self._model = self._cone.model(self._features.size * (order or 1))
        self.variable = self._model.variable
        self.penalty = self._model.penalty
        self.constraints = list(self._model.constraints)
        self.values = self.values_at(X)
        self._mark_variable()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_variable()

    def _mark_variable(self) -> None:
        """Let another program's `solve` find the cone of this one's variable."""
        vars(self.variable)[_CONE] = self.constraints

    @property
    def _forms(self) -> Forms:
        return Forms(self._model, self._order)

    @property
    def trace(self) -> cp.Expression:
        r""":math:`\operatorname{tr} Q`, a penalty that favours few squares."""
        return self._model.inner(np.eye(self._features.size * (self._order or 1)))

    def features(self, X: ArrayLike) -> FloatArray:
        r"""Return :math:`\phi(x)` for each row of X, of shape (n_samples, n_basis)."""
        return self._features(check_points(X, self._features, self._columns))

    def values_at(self, X: ArrayLike) -> cp.Expression:
        """Return :math:`f` at the rows of X, of shape (n_samples,)."""
        points = check_points(X, self._features, self._columns)
        self._check_size(len(points))
        basis = self._features(points)
        return self._forms.bilinear(basis, basis, np.arange(len(points)))

    def gradient_at(self, X: ArrayLike) -> cp.Expression:
        r"""Return :math:`\nabla f` at the rows of X, of shape (n_samples, n_features)."""
        points = check_points(X, self._features, self._columns)
        self._check_size(points.size)
        basis = np.repeat(self._features(points), points.shape[1], axis=0)
        slopes = self._features.derivatives(points).reshape(basis.shape)
        return self._forms.bilinear(2 * slopes, basis, np.arange(points.size).reshape(points.shape))

    def hessian_at(self, X: ArrayLike) -> cp.Expression:
        r"""Return :math:`\nabla^2 f` at the rows of X, of shape (n_samples, p, p) for p columns.

        It takes the kernels that `SoSFunction.hessian` does.
        """
        points = check_points(X, self._features, self._columns)
        (n_rows, p), features = points.shape, self._features
        i, j = np.triu_indices(p)
        self._check_size(2 * n_rows * len(i))
        bends = features.second_derivatives(points)[:, i, j].reshape(-1, features.size)
        slopes = features.derivatives(points)
        first, second = (slopes[:, axes].reshape(bends.shape) for axes in (i, j))
        index = np.empty((n_rows, p, p), dtype=np.intp)
        index[:, i, j] = index[:, j, i] = np.arange(len(bends)).reshape(n_rows, -1)
        basis, form = np.repeat(features(points), len(i), axis=0), self._forms.bilinear
        return form(2 * bends, basis, index) + form(2 * first, second, index)

    def integral(self, box: ArrayLike) -> cp.Expression:
        r"""Return :math:`\int f` over a box, which has one (low, high) for each column.

        It is exact, and takes the kernels that `SoSFunction.integral` does.
        """
        return self._forms.inner(self._features.integrals(box))

    def objective(
        self, y: ArrayLike, alpha: float | cp.Parameter, sample_weight: ArrayLike | None = None
    ) -> cp.Expression:
        r"""Return :math:`\sum_i w_i (y_i - f(x_i))^2 + \text{alpha}\,\|Q\|_F^2`.

        `alpha` is a non-negative number, or a ``cvxpy.Parameter(nonneg=True)`` whose value you
        set before each `solve`.
        """
        _check_alpha(alpha)
        weights = check_weights("sample_weight", sample_weight, self._n_rows)
        values = self.values
        if self._order is not None:
            if np.shape(y) != values.shape:
                raise ValueError(f"y must have shape {values.shape}; got shape {np.shape(y)}.")
            y, values = np.ravel(y), cp.vec(values, order="C")
            weights = np.repeat(weights, self._order**2)
        loss = SquaredLoss(check_vector("y", y, len(weights)), weights)
        return loss.expression(values) + alpha * self.penalty

    def solve(
        self,
        objective: cp.Expression | cp.Minimize | cp.Maximize,
        constraints: Iterable[cp.Constraint] = (),
        *,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
    ) -> SoSFunction:
        """Minimise `objective` under the cone's constraints and yours, and return :math:`f`.

        "auto" is an interior-point method that uses the low rank of each value and slope. It
        passes exponential and power cones to Clarabel, or to SCS if they are large. `solver` may
        also name any installed CVXPY solver. Your variables get their `value`, and your
        constraints their `dual_value`. The expressions of other programs may take part: call
        their `function` afterwards.

        An answer that misses `tol` warns. An infeasible or unbounded program raises
        `SolverError`.
        """
        check_number("tol", tol, 0, strict=True)
        check_count("max_iter", max_iter, also=(None,))
        solver = check_solver(solver, own=("auto",))
        if not isinstance(objective, cp.Minimize | cp.Maximize):
            objective = cp.Minimize(objective)
        constraints = list(constraints)
        variables = cp.Problem(objective, [*self.constraints, *constraints]).variables()
        models = [variable for variable in variables if _CONE in vars(variable)]
        cones = {id(c): c for c in self.constraints}
        cones |= {id(c): c for model in models for c in vars(model)[_CONE]}
        own = [constraint for constraint in constraints if id(constraint) not in cones]
        problem = cp.Problem(objective, [*cones.values(), *own])
        check_problem(problem)
        vars(self).pop("certificate_", None)  # a failed solve must not leave the last one's
        try:
            outcome = solve_program(problem, solver, models, tol=tol, max_iter=max_iter)
        except NoAnswer as error:
            n_rows = sum(constraint.size for constraint in problem.constraints[len(cones) :])
            failure = explained(error, problem, len(self._features.landmarks), n_rows)
            for variable in variables:
                variable.save_value(None)
            raise failure from None
        self.certificate_ = outcome.certificate
        warn_unless_converged(
            self.certificate_,
            "Raise max_iter, tol or the penalty. If the landmarks can barely meet the "
            "constraints, use a rougher kernel, or make those constraints a loss.",
        )
        return self.function()

    def function(self) -> SoSFunction:
        """Return :math:`f` at the variable's value, after a solve of any problem that holds it."""
        if self.variable.value is None:
            raise ValueError("The variable has no value: solve a problem that holds it first.")
        factor = self._model.project()[0]
        return SoSFunction(self._features, factor, columns=self._columns, order=self._order)

    def _check_size(self, n_rows: int) -> None:
        d = self._order or 1
        if (size := d * self._features.size) > limits.LANDMARKS + 1:
            raise ValueError(
                f"order={d} makes Q of order {size:,}, which is too large for memory (limit "
                f"{limits.LANDMARKS:,}). Use a smaller n_components."
            )
        self._cone.check_size("auto", n_rows=n_rows * d * (d + 1) // 2, order=size)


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
