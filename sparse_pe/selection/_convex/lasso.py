"""The LASSO and LASSO-TD as convex programs, independent of the homotopy."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._solvers.backend import check_solver, solve_cvxpy
from posfn._solvers.certificate import Certificate, SolverError
from sparse_pe._matrices import Matrix
from sparse_pe.selection._centered import Centered
from sparse_pe.selection._convex.normalized import (
    LARGEST_BOUND,
    SOLVER_TOLERANCE,
    Normalized,
    check_size,
)
from sparse_pe.selection._convex.polish import polish
from sparse_pe.selection._convex.rescaling import find_rescaling, is_monotone
from sparse_pe.selection._forms import Factors
from sparse_pe.selection._penalty import PLAIN, Penalty
from sparse_pe.selection._problem import LinearProblem, pose
from sparse_pe.selection._results import certify

_WAY_OUT = "Use Lasso(solver='homotopy'), or add a ridge to A."


class NoConvexProgram(SolverError):
    """No convex program is known to be exact for the problem."""


class RescalingTooLarge(NoConvexProgram, ValueError):
    """The search for a rescaling is past its size limit."""


def _root(symmetric: FloatArray) -> FloatArray:
    """Return F with orthogonal rows and F'F = `symmetric`, less its rounding errors."""
    values, vectors = np.linalg.eigh(symmetric)
    kept = values > 1e-14 * max(values[-1], 1.0)
    if not kept.any():
        return np.zeros((1, len(values)))
    return (vectors[:, kept] * np.sqrt(values[kept])).T


def _wide_design(problem: LinearProblem) -> Matrix | None:
    """Return the stacked factors of a least-squares problem, if they are smaller than A."""
    if not isinstance(form := problem.form, Factors) or isinstance(form.left, Centered):
        return None
    parts = [part for part in (form.left, form.penalty) if part is not None]
    if sum(part.size for part in parts) >= problem.n_atoms**2:
        return None
    # CVXPY's own arrays grow with the number of atoms, however sparse the design is.
    check_size(max(sum(part.size for part in parts), problem.n_atoms**2 // 10))
    return sparse.vstack([sparse.csc_array(part) for part in parts], "csc")


class _Model:
    """A CVXPY model in normalised weights, whose penalties are a parameter."""

    program: cp.Problem

    def __init__(self, n_atoms: int, penalty: Penalty) -> None:
        self.penalty = penalty
        self.x = penalty.variable(n_atoms)
        self.bounds = cp.Parameter(n_atoms, nonneg=True)

    def load(self, system: Normalized) -> None:
        """Set the parameters that depend on b."""

    def solve(
        self, problem: LinearProblem, l1: float, solver: str, max_iter: int | None
    ) -> tuple[FloatArray, Certificate]:
        coef, n_iter = np.zeros(problem.n_atoms), 0
        if not self.penalty.admits_zero(problem.b, l1):
            system = Normalized(problem, self.penalty)
            self.load(system)
            self.bounds.value = np.minimum(system.bounds(l1), LARGEST_BOUND)
            raw = solve_cvxpy(self.program, solver, tol=SOLVER_TOLERANCE, max_iter=max_iter)
            coef, n_iter = system.coef(polish(system, np.asarray(self.x.value), l1)), raw.n_iter
        return coef, certify(problem, coef, l1, solver, n_iter, penalty=self.penalty)


class _LeastSquares(_Model):
    """Minimise |Fx - g|^2 / 2 - h'x + bounds'|x|, with F'F = A and F'g + h = b."""

    def __init__(self, problem: LinearProblem, penalty: Penalty) -> None:
        design = _wide_design(problem)
        self.from_rows = design is not None
        if design is None:
            check_size(problem.n_atoms**2)
            self.root = _root(Normalized(problem, penalty).matrix())
        else:
            self.root = design @ sparse.diags_array(1 / problem.scales)
        super().__init__(problem.n_atoms, penalty)
        self.targets = cp.Parameter(self.root.shape[0])
        self.rest = np.zeros(problem.n_atoms)
        if not problem.form.is_gram:
            # Only an explicit b can leave the range of A. Rounding must not make it seem to.
            b = Normalized(problem, penalty).b
            rest = b - self.root.T @ self._project(b)
            self.rest = rest * (np.abs(rest).max() > 1e-7)
        loss = cp.sum_squares(self.root @ self.x - self.targets) / 2 - self.rest @ self.x
        self.program = cp.Problem(cp.Minimize(loss + penalty.expression(self.x, self.bounds)))

    def _project(self, b: FloatArray) -> FloatArray:
        squares = (self.root**2).sum(axis=1)
        return self.root @ b / np.where(squares > 0, squares, 1.0)

    def load(self, system: Normalized) -> None:
        if self.from_rows and isinstance(factors := system.problem.form, Factors):
            padding = self.root.shape[0] - len(factors.targets)
            self.targets.value = np.pad(factors.targets, (0, padding)) / system.size
        else:
            self.targets.value = self._project(system.b)


class _Complementarity(_Model):
    """Minimise the sum of d (bounds |x| - c x) over |c| <= bounds. Each term is at least 0."""

    def __init__(self, A: FloatArray, b: FloatArray, d: FloatArray, penalty: Penalty) -> None:
        super().__init__(len(b), penalty)
        scaled = d[:, None] * A
        objective = (
            cp.sum_squares(_root((scaled + scaled.T) / 2) @ self.x)
            - (d * b) @ self.x
            + penalty.expression(self.x, cp.multiply(d, self.bounds))
        )
        c = cp.Variable(len(b))  # so that the solver holds one copy of A
        constraints = [c == b - A @ self.x, *penalty.constraints(c, self.bounds)]
        self.program = cp.Problem(cp.Minimize(objective), constraints)


def _rescaling(A: FloatArray) -> FloatArray:
    if A.diagonal().min() < -1e-9:
        raise NoConvexProgram(
            f"No convex program gives this fixed point: A has a negative diagonal entry, at atom "
            f"{A.diagonal().argmin()}, and the LASSO path may not exist. {_WAY_OUT}"
        )
    if len(A) > limits.RESCALED_ATOMS:
        raise RescalingTooLarge(
            f"A + A' is indefinite, and the search for a rescaling of {len(A):,} atoms is too "
            f"large (limit {limits.RESCALED_ATOMS}). {_WAY_OUT}"
        )
    d = find_rescaling(A)
    if d is None:
        raise NoConvexProgram(
            "No convex program gives this fixed point: A + A' is indefinite, and no positive "
            f"rescaling of the rows of A was found that repairs it. {_WAY_OUT}"
        )
    return d


class LassoProgram:
    """The convex program whose solutions meet the LASSO's conditions, compiled once for all l1.

    `method` is "qp" for least squares, "complementarity" where A + A' is positive semidefinite,
    and "rescaled" where that holds once the rows of A are scaled.
    """

    def __init__(
        self,
        problem: LinearProblem,
        solver: str,
        *,
        penalty: Penalty = PLAIN,
        max_iter: int | None = None,
    ) -> None:
        self.problem, self.solver, self.max_iter = problem, check_solver(solver), max_iter
        if not problem.form.is_gram:
            check_size(problem.n_atoms**2)
        self._model: _Model
        if problem.is_least_squares:
            self.method, self._model = "qp", _LeastSquares(problem, penalty)
            return
        system = Normalized(problem, penalty)
        A = system.matrix()
        if is_monotone(A):
            self.method, d = "complementarity", np.ones(len(A))
        else:
            self.method, d = "rescaled", _rescaling(A)
        self._model = _Complementarity(A, system.b, d, penalty)

    def solve(self, l1: float) -> tuple[FloatArray, Certificate]:
        """Return the polished weights and their check. The caller warns if it failed."""
        return self._model.solve(self.problem, l1, self.solver, self.max_iter)


class FrozenTarget:
    """The LASSO of the left factor on the target r + (left - right) w, with w held fixed.

    The weights w are a fixed point exactly when they minimise it. So it checks w, whatever A
    is, but does not find one.
    """

    method = "frozen_target"

    def __init__(self, problem: LinearProblem, solver: str, *, penalty: Penalty = PLAIN) -> None:
        self.solver = check_solver(solver)
        if not isinstance(problem.form, Factors):
            raise NoConvexProgram(
                "No convex program was found for this A, and the frozen-target check needs a "
                "problem built from factors."
            )
        self._rows = problem.form
        self.problem = pose(self._rows.freeze(np.zeros(problem.n_atoms)))  # its A is Z'Z + G'G
        self._model = _LeastSquares(self.problem, penalty)

    def solve(self, coef: FloatArray, l1: float) -> tuple[FloatArray, Certificate]:
        """Return a minimiser, and its check against the frozen problem."""
        return self._model.solve(pose(self._rows.freeze(coef)), l1, self.solver, None)
