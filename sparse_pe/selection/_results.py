"""What selectors return, and the optimality conditions that certify it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_count, check_number, check_option, check_vector
from posfn._solvers.certificate import Certificate, Kind, warn_unless_converged
from posfn._stored import Part
from sparse_pe._matrices import check_matrix, dense
from sparse_pe.selection._penalty import PLAIN, Penalty
from sparse_pe.selection._problem import LinearProblem, check_problem

#: The largest violation of the optimality conditions, in each atom's own units, that passes.
TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Selection(Part):
    """A sparse weight vector, and why the selector stopped there.

    Attributes
    ----------
    coef : ndarray of shape (n_atoms,)
        The weights.
    support : ndarray of int
        The selected atoms, in rising order.
    certificate : Certificate
        Its `gap` is the violation of the selector's own conditions, in each atom's own
        units: the LASSO's, or a zero correlation on the support for greedy selectors and after
        a refit. A greedy selector's `kind` is "stopping_rule" while any correlation is left,
        since nothing proves that its atoms are the best.
    stop_reason : str
        Why the selector stopped.

        - "n_nonzero_coefs": it had chosen as many atoms as allowed.
        - "l1": it reached the penalty asked for.
        - "residual_change": a step changed the residual by no more than `residual_tol` allows.
        - "solved": no correlation is left.
        - "small_pivot": no atom left can be added safely; see `min_pivot` in `OMP`.
        - "max_iter": it ran out of steps.
    l1 : float
        The penalty that was reached, or 0 for a greedy selector.

    Examples
    --------
    >>> from sparse_pe.selection import OMP, LinearProblem
    >>> result = OMP(1).solve(LinearProblem([[1.0, 0.0], [0.0, 1.0]], [1.0, 2.0]))
    >>> result.coef, result.support, result.stop_reason
    (array([0., 2.]), array([1]), 'n_nonzero_coefs')
    """

    coef: FloatArray
    support: IntArray
    certificate: Certificate
    stop_reason: str
    l1: float = 0.0

    @classmethod
    def from_coef(
        cls, problem: LinearProblem, coef: ArrayLike, stop_reason: str, *, l1: float | None = None
    ) -> Self:
        """Certify the weights that your own `Selector` found, and warn if they fail.

        With `l1` they must meet the LASSO's conditions at that penalty. Without it, the
        correlation must be zero wherever a weight is not.
        """
        check_problem(problem)
        check_number("l1", l1, 0, also=(None,))
        weights, reached = check_vector("coef", coef, problem.n_atoms).copy(), float(l1 or 0)
        conditions = "support" if l1 is None else "lasso"
        certificate = certify(problem, weights, reached, "custom", 1, conditions=conditions)
        warn_unless_converged(certificate, f"The weights break the {conditions} conditions.")
        return cls(weights, np.flatnonzero(weights), certificate, stop_reason, reached)


def certify(
    problem: LinearProblem,
    coef: FloatArray,
    l1: float,
    solver: str,
    n_iter: int,
    *,
    conditions: str = "lasso",
    penalty: Penalty = PLAIN,
) -> Certificate:
    """Check `coef` against the "lasso" or "lars" conditions, or a zero c on its "support".

    The objective is the penalised least-squares one where that exists, without the constant
    |y|^2 / 2 if only A and b are known. Otherwise it is the complementarity l1 |w| - c'w.
    """
    correlation, norm = problem.form.correlation_and_residual(coef)
    units = penalty.units(problem)
    kind: Kind = "residuals"
    if conditions == "support":
        errors = np.abs(correlation)
        if np.max(errors / units) > TOLERANCE:
            errors[coef == 0], kind = 0.0, "stopping_rule"
    else:
        signs = coef if conditions == "lasso" else penalty.nearest_signs(correlation) * (coef != 0)
        errors = penalty.violations(correlation, signs, l1)
    gap = float(np.max(errors / units))
    objective = penalty.value(coef, l1)
    if problem.form.is_gram:
        objective += norm**2 / 2
    elif problem.n_atoms <= limits.DENSE_ORDER and problem.is_least_squares:
        objective -= float(coef @ (problem.b + correlation)) / 2
    else:
        objective -= float(coef @ correlation)
    return Certificate(objective, gap, gap <= TOLERANCE, solver, n_iter, kind=kind)


def check_path_size(n_points: int, n_atoms: int) -> None:
    if n_points * n_atoms > limits.PATH_ENTRIES:
        raise ValueError(
            f"A path of {n_points:,} points on {n_atoms:,} atoms is too large for memory (limit "
            f"{limits.PATH_ENTRIES:,} entries). Use fewer l1s, stop sooner, or call solve."
        )


class SolutionPath(Part):
    r"""The path of a LASSO or LARS: its weights :math:`w(\beta)` at every penalty :math:`\beta`.

    The weights follow straight lines between breakpoints, where an atom enters or leaves. Each
    parameter is also an attribute.

    Parameters
    ----------
    l1s : array-like of shape (n_breakpoints,)
        The penalties, falling. Equal neighbours are allowed. A path whose penalties rise can be
        given to `validate_path`, which fails it, but has no `at`.
    coefs : array-like of shape (n_breakpoints, n_atoms)
        The weights at each.
    kind : {"lasso", "lars"}, default="lasso"
        What the path claims to be. A LARS path never drops an atom, so it may leave the LASSO.

    Attributes
    ----------
    stop_reason : str or None
        As in `Selection`; None for a path from another program.
    certificate : Certificate or None
        The check of the last point, with the largest gap over all the breakpoints.

    Examples
    --------
    >>> from sparse_pe.selection import SolutionPath
    >>> SolutionPath([2.0, 0.0], [[0.0], [4.0]]).at(0.5)
    array([3.])
    """

    stop_reason: str | None = None
    certificate: Certificate | None = None
    _starts_at_top = False  # whether the first weights hold for every larger penalty
    _l2s: FloatArray | None = None  # the ridge at each point, where it falls with the penalty
    _traced_with: tuple[bool, float, FloatArray | None] = (False, 0.0, None)  # see Penalty.checked

    def __init__(self, l1s: ArrayLike, coefs: ArrayLike, *, kind: str = "lasso") -> None:
        check_option("kind", kind, ("lasso", "lars"))
        self.l1s = check_vector("l1s", l1s).copy()
        self.coefs = dense(check_matrix("coefs", coefs)).copy()
        self.kind = kind
        if len(self.coefs) != len(self.l1s):
            raise ValueError(
                f"coefs must have a row for each of the {len(self.l1s)} l1s; got shape "
                f"{self.coefs.shape}. For scikit-learn's layout use SolutionPath.from_sklearn."
            )
        if self.l1s.min() < 0:
            raise ValueError(f"l1s must not be negative; the least is {self.l1s.min():g}.")

    @classmethod
    def from_sklearn(
        cls,
        alphas: ArrayLike,
        coefs: ArrayLike,
        n_samples: int,
        *,
        l1_ratio: float = 1.0,
        kind: str = "lasso",
    ) -> Self:
        r"""Convert the output of `lars_path`, `lasso_path` or `enet_path`, given its `l1_ratio`.

        Their loss is a mean over the n rows, so `l1s` is :math:`n \alpha \rho` for the ratio
        :math:`\rho`. An elastic net also has a ridge of :math:`n \alpha (1 - \rho)` at each point.
        Its path is curved, so `validate_path` checks no midpoints, and `at` is approximate.
        """
        check_count("n_samples", n_samples)
        check_number("l1_ratio", l1_ratio, 0, 1)
        penalties = n_samples * check_vector("alphas", alphas)
        path = cls(penalties, check_matrix("coefs", coefs).T, kind=kind)
        if l1_ratio < 1:
            path.l1s, path._l2s = l1_ratio * penalties, (1 - l1_ratio) * penalties
        return path

    def __repr__(self) -> str:
        return (
            f"SolutionPath({self.kind}, {len(self.l1s)} breakpoints, "
            f"l1 from {self.l1s[0]:.4g} to {self.l1s[-1]:.4g})"
        )

    def at(self, l1: float) -> FloatArray:
        """Return the weights at `l1`, which must not lie below the end of the path."""
        check_number("l1", l1, 0)
        if np.any(np.diff(self.l1s) > TOLERANCE * self.l1s.max()):
            raise ValueError("l1s must be falling, or the weights at a penalty are not defined.")
        holds_above = self._starts_at_top or not self.coefs[0].any()
        if l1 == self.l1s[0] or (l1 > self.l1s[0] and holds_above):
            return self.coefs[0].copy()
        if not self.l1s[-1] - 1e-12 * self.l1s[0] <= l1 <= self.l1s[0]:
            raise ValueError(
                f"l1={l1:g} is outside the path, which runs from {self.l1s[0]:g} to "
                f"{self.l1s[-1]:g}."
            )
        if l1 <= self.l1s[-1]:
            return self.coefs[-1].copy()
        after = int(np.argmax(self.l1s < l1))
        share = (self.l1s[after - 1] - l1) / (self.l1s[after - 1] - self.l1s[after])
        return (1 - share) * self.coefs[after - 1] + share * self.coefs[after]
