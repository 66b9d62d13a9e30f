"""The sum-of-squares problem as a CVXPY model, on any of the three cones."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._solvers.backend import run_cvxpy
from posfn._solvers.cones import Cone
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.programs import solve_program


@dataclass(frozen=True)
class Answer:
    """A solver's answer, projected on the cone and put back in the units of the data."""

    solution: SoSSolution  #: certified by the solver's residuals alone
    error: float  #: of the objective, as the solver's own value and residuals suggest
    dual: FloatArray  #: u
    multiplier: float  #: of the constraint on the total


def row_size(problem: SoSProblem) -> float:
    """Return how much an average row's loss changes when z changes by its typical size."""
    return float(np.mean(problem.loss.weights)) * problem.loss.size()


def solve_model(
    problem: SoSProblem,
    cone: Cone,
    solver: str,
    *,
    loss_unit: float,
    tol: float,
    max_iter: int | None,
) -> Answer:
    """Solve `problem` with its objective in units of `loss_unit`."""
    n_points, order = problem.features.shape
    cone.check_size(solver, n_rows=n_points * problem.n_blocks, order=order)
    # Solvers compare residuals with one, so make features, values and weights that size.
    norm = float(np.sqrt(np.mean(squared_norms(problem.features)))) or 1.0
    unit = problem.loss.unit()
    q_unit = unit / norm**2
    features = problem.features / norm
    scaled_cone = cone if cone.atoms is None else replace(cone, atoms=cone.atoms / norm)

    blocks = [scaled_cone.model(order) for _ in range(problem.n_blocks)]
    z = cp.Variable(len(problem.loss.targets))
    values = cp.hstack([block.bilinear(features, features) for block in blocks])
    constraints = [problem.apply_link(values) == z]
    normalized = problem.loss.normalized()
    normalized = replace(normalized, weights=normalized.weights * (row_size(problem) / loss_unit))
    objective = normalized.expression(z)
    for index, block in enumerate(blocks):
        constraints += block.constraints
        objective += problem.alpha * q_unit**2 / loss_unit * block.penalty
        if problem.linear is not None:
            objective += block.inner(problem.linear[index] * q_unit / loss_unit)
    if problem.total is not None:
        matrices, total = problem.total
        size = np.abs(matrices).max() or 1.0
        reached = sum(block.inner(T / size) for block, T in zip(blocks, matrices, strict=True))
        constraints.append(reached == total / (size * q_unit))
    program = cp.Problem(cp.Minimize(objective), constraints)
    if solver == "auto":
        models = [block.variable for block in blocks if cone.atoms is not None]
        outcome = solve_program(program, solver, models, tol=tol, max_iter=max_iter)
    else:
        outcome = run_cvxpy(program, solver, tol=tol, max_iter=max_iter)

    projected = [block.project() for block in blocks]
    factors = [V * np.sqrt(q_unit) for V, _ in projected]
    correction = problem.total_correction(factors)
    correction *= problem.pin_correction(factors, problem.values(factors))
    factors = [V * np.sqrt(correction) for V in factors]
    zero = problem.zero_factors()
    # An optimum of zero leaves no scale for an error, so it has to be met exactly.
    if problem.total is None and problem.objective(zero) <= problem.objective(factors):
        factors, correction = zero, 0.0
    fitted = problem.values(factors)
    value = problem.objective(factors, fitted)
    coefficients = None
    if cone.name != "full":
        coefficients = np.array([a for _, a in projected]) * (correction * q_unit / norm**2)
    certificate = replace(outcome.certificate, objective=value)
    solution = SoSSolution(factors, certificate, problem.alpha, coefficients=coefficients)
    # The normalised loss differs from the true one by a constant as well as by its unit.
    penalties = value - problem.constant - problem.loss.value(fitted)
    error = loss_unit * outcome.error_of(normalized.value(fitted / unit) + penalties / loss_unit)
    dual = -np.asarray(constraints[0].dual_value, dtype=float) * loss_unit / unit
    multiplier = 0.0
    if problem.total is not None:
        multiplier = float(constraints[-1].dual_value) * loss_unit / (size * q_unit)
    return Answer(solution, error, dual, multiplier)
