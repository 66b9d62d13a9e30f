"""What every solve returns, and how a failed one is reported."""

import inspect
import warnings
from dataclasses import dataclass

from sklearn.exceptions import ConvergenceWarning


class SolverError(RuntimeError):
    """A solver produced no usable answer.

    Examples
    --------
    >>> from posfn import SolverError
    >>> issubclass(SolverError, RuntimeError)
    True
    """


@dataclass(frozen=True)
class Certificate:
    """Evidence of how close an answer is to optimal, computed from the answer itself.

    Attributes
    ----------
    objective : float
        The objective at the returned answer, in the units of the data.
    gap : float
        Relative distance from optimality: the duality gap over the objective where the
        dual is known, otherwise the largest relative residual of the optimality conditions.
    converged : bool
        Whether the answer passed the check at the requested tolerance.
    solver : str
        The solver's name, in lower case.
    n_iter : int
        The solver's iteration count, or 0 if it reports none.

    Examples
    --------
    >>> from posfn import SoSRegressor
    >>> certificate = SoSRegressor().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0]).certificate_
    >>> certificate.solver, certificate.converged, certificate.gap <= 1e-6
    ('newton', True, True)
    """

    objective: float
    gap: float
    converged: bool
    solver: str
    n_iter: int

    def __post_init__(self) -> None:
        # Plain numbers print and serialise better than NumPy scalars.
        for name, kind in (("objective", float), ("gap", float), ("converged", bool)):
            object.__setattr__(self, name, kind(getattr(self, name)))


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the first frame outside this library, however deep the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("posfn", "sparse_pe"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unless_converged(certificate: Certificate, advice: str) -> None:
    """Raise a `ConvergenceWarning` that ends in `advice` if the check failed."""
    if not certificate.converged:
        warn_caller(
            f"solver {certificate.solver!r} did not converge: the relative gap is "
            f"{certificate.gap:.2g} after {certificate.n_iter} iterations. {advice}",
            ConvergenceWarning,
        )
