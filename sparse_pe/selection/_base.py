"""What all selectors share."""

from abc import ABC, abstractmethod

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_count, check_number, check_option
from posfn._stored import Stored
from sparse_pe.selection._engines.linear import refitted, solve_on
from sparse_pe.selection._problem import LinearProblem, check_problem
from sparse_pe.selection._results import Selection


def check_selector(selector: object) -> None:
    if selector is not None and (isinstance(selector, type) or not hasattr(selector, "solve")):
        raise ArgumentError(
            f"selector must be None or a selector such as OMP(12); got {selector!r}."
        )


class Selector(Stored, ABC):
    r"""Base of the selectors, which find sparse weights :math:`w` with :math:`Aw \approx b`.

    Subclass it and write `select`. As in scikit-learn, the constructor only stores its
    arguments. The selector can then be cloned and searched, and works with every criterion and
    scheme. `solve` checks any arguments named `l1`, `n_nonzero_coefs`, `max_iter`,
    `residual_tol` or `refit` as `Lasso` does, and applies `refit`.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_pe.selection import LinearProblem, Selection, Selector
    >>> class BestAtom(Selector):
    ...     def select(self, problem):
    ...         best = np.arange(problem.n_atoms) == np.argmax(np.abs(problem.b))
    ...         coef = best * problem.b / problem.diagonal()
    ...         return Selection.from_coef(problem, coef, "n_nonzero_coefs")
    >>> BestAtom().solve(LinearProblem([[2.0, 1.0], [1.0, 2.0]], [1.0, 3.0])).coef
    array([0. , 1.5])
    """

    def solve(self, problem: LinearProblem) -> Selection:
        """Return the `Selection` for `problem`."""
        self._check(problem)
        selection = self.select(problem)
        if not isinstance(selection, Selection):
            raise ArgumentError(
                f"{type(self).__name__}.select must return a Selection; got "
                f"{type(selection).__name__}. Wrap weights in Selection.from_coef."
            )
        return self._refit(problem, selection) if getattr(self, "refit", False) else selection

    def _refit(self, problem: LinearProblem, selection: Selection) -> Selection:
        return refitted(problem, selection, *self._refit_on(problem, selection.support))

    def _refit_on(self, problem: LinearProblem, support: IntArray) -> tuple[FloatArray, bool]:
        return solve_on(problem, support)

    @abstractmethod
    def select(self, problem: LinearProblem) -> Selection:
        """Choose the weights. This is the hook that a subclass writes; callers use `solve`."""

    def _check(self, problem: LinearProblem) -> None:
        check_problem(problem)
        check_number("l1", getattr(self, "l1", 0.0), 0)
        check_count("n_nonzero_coefs", getattr(self, "n_nonzero_coefs", None), also=(None,))
        check_count("max_iter", getattr(self, "max_iter", None), also=(None,))
        check_number("residual_tol", getattr(self, "residual_tol", None), 0, also=(None,))
        check_option("refit", getattr(self, "refit", False), (True, False))
