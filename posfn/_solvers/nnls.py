"""Least squares on the diagonal cone, where that cone is a >= 0."""

import numpy as np
from scipy.optimize import nnls

from posfn._base import limits
from posfn._base.threads import tuned_threads
from posfn._solvers.certificate import Certificate, SolverError
from posfn._solvers.cones import Cone
from posfn._solvers.losses import SquaredLoss
from posfn._solvers.problem import SoSProblem, SoSSolution
from posfn._solvers.solver import Solver


class NNLS(Solver):
    name = "nnls"
    cones = ("diagonal",)
    has_size_limit = True
    is_warm = False

    def lacks(self, problem: SoSProblem, cone: Cone) -> str | None:
        plain = problem.n_blocks == 1 and problem.linear is None and problem.total is None
        applies = plain and type(problem.loss) is SquaredLoss and cone.is_orthant
        return None if applies else "plain least squares on independent cone atoms"

    def check_size(self, cone: Cone, *, n_rows: int, order: int) -> None:
        assert cone.atoms is not None
        if (n_rows + len(cone.atoms)) * len(cone.atoms) > limits.NNLS_ENTRIES:
            raise ValueError(
                f"The diagonal cone on {n_rows:,} rows and {len(cone.atoms):,} cone atoms is too "
                f"large for memory (limit {limits.NNLS_ENTRIES:,} entries). Use cone='full', or a "
                "smaller n_components."
            )

    def solve(
        self,
        problem: SoSProblem,
        cone: Cone,
        *,
        tol: float,
        max_iter: int | None = None,
        start: SoSSolution | None = None,
    ) -> SoSSolution:
        self.check_size(cone, n_rows=len(problem.loss.targets), order=problem.features.shape[1])
        return _solve_nnls(problem, cone, tol=tol)


def _solve_nnls(problem: SoSProblem, cone: Cone, *, tol: float) -> SoSSolution:
    """Minimise over a >= 0, and certify by the optimality conditions."""
    atoms, loss = cone.atoms, problem.loss
    assert atoms is not None
    with tuned_threads(problem.features.size):
        root = np.sqrt(loss.weights)
        fit = root[:, None] * problem.apply_link((problem.features @ atoms.T) ** 2)
        design = np.vstack([fit, np.sqrt(problem.alpha) * cone.penalty_factor])
        target = np.zeros(len(design))
        target[: len(root)] = root * loss.targets
        norms, unit = np.linalg.norm(design, axis=0), np.linalg.norm(target) or 1.0
        norms[norms == 0] = 1.0
        design /= norms
        target /= unit
        try:
            a, _ = nnls(design, target, maxiter=50 * len(atoms))
        except RuntimeError as error:
            raise SolverError(f"solver 'nnls' failed on this problem: {error}") from error
        slope = design.T @ (design @ a - target)
    residual = unit * float(np.max(np.abs(np.minimum(a, slope))))
    a *= unit / norms
    factors = [atoms[a > 0].T * np.sqrt(a[a > 0])]
    values = problem.values(factors)
    objective = problem.objective(factors, values)
    gap = residual / np.sqrt(problem.gap_scale(objective, values))
    certificate = Certificate(objective, gap, gap <= tol, "nnls", 1, kind="residuals")
    return SoSSolution(factors, certificate, problem.alpha, coefficients=a[None])
