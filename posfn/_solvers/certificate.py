"""What every solve returns, and how a failed one is reported."""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Literal

from sklearn.exceptions import ConvergenceWarning

from posfn._stored import Part

Kind = Literal["duality_gap", "residuals", "feasibility", "stopping_rule"]


class SolverError(RuntimeError):
    """A solver produced no usable answer.

    Examples
    --------
    >>> from posfn import SolverError
    >>> issubclass(SolverError, RuntimeError)
    True
    """


class NoAnswer(SolverError):
    """A solver proved that the program is "infeasible" or "unbounded"."""

    def __str__(self) -> str:
        return f"The program is {self.args[0]}."


class TooLarge(ValueError):
    """A job was refused before it allocated."""


@dataclass(frozen=True)
class Certificate(Part):
    """Evidence of how close an answer is to optimal, computed from the answer itself.

    Attributes
    ----------
    objective : float
        The objective at the returned answer, in the units of the data.
    gap : float
        The relative size of what `kind` names. It is zero for an exact answer.
    converged : bool
        Whether the answer passed the check at the requested tolerance.
    solver : str
        The solver's name, in lower case.
    n_iter : int
        The solver's iteration count, or 0 if it reports none.
    kind : {"duality_gap", "residuals", "feasibility", "stopping_rule"}
        What `converged` proves. "duality_gap": no answer has an objective lower by more
        than `gap`, relatively. "residuals": the optimality conditions hold to within `gap`.
        "feasibility": the constraints do, and optimality is the solver's word.
        "stopping_rule": only that the method stopped where it was told to, so `gap` may be
        large. A certificate that was built or stored without a kind claims only the last.

    Examples
    --------
    >>> from posfn import SoSRegressor
    >>> certificate = SoSRegressor().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0]).certificate_
    >>> certificate.kind, certificate.converged, certificate.gap <= 1e-6
    ('duality_gap', True, True)
    """

    objective: float
    gap: float
    converged: bool
    solver: str
    n_iter: int
    kind: Kind = field(default="stopping_rule", kw_only=True, compare=False)

    def __post_init__(self) -> None:
        # Plain numbers print and serialise better than NumPy scalars.
        for name, plain in (("objective", float), ("gap", float), ("converged", bool)):
            object.__setattr__(self, name, plain(getattr(self, name)))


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
