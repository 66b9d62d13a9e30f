"""The values of a selector's penalty or budget to try, and its weights at each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError
from sparse_pe.selection._engines.homotopy import first_point
from sparse_pe.selection._lasso import LARS, Lasso
from sparse_pe.selection._penalty import PLAIN
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._pursuits import MP, OMP, ORMP

# How many penalties, and the least as a share of the largest, as in scikit-learn's LassoCV.
_PENALTIES, _DEPTH = 100, 1e-3
_EXTENSION = 0.1  # a decade at a time, since a path costs most at its end
_DEEPEST = 1e-9  # of the first grid's least penalty; round-off decides any lower one
_SEPARATE_SOLVES = 20  # for a selector that has no path
_BUDGET = 100  # atoms tried by default, or a tenth of them all if that is more


def _has_path(selector: Any) -> bool:
    """Whether one run of the selector gives its weights at every value."""
    if isinstance(selector, Lasso):
        return selector._uses_homotopy()
    return (
        isinstance(selector, LARS | MP | OMP | ORMP) and getattr(selector, "groups", None) is None
    )


@dataclass(frozen=True)
class Sweep:
    """A selector, the name of its parameter, and the values, from the sparsest fit on."""

    selector: Any
    name: str
    values: np.ndarray

    @classmethod
    def over(cls, selector: Any, problem: LinearProblem) -> "Sweep":
        parameters = selector.get_params()
        if "l1" in parameters:
            return cls(selector, "l1", _penalties(selector, problem))
        if "n_nonzero_coefs" not in parameters:
            raise ArgumentError(
                f"selector must have an l1 or an n_nonzero_coefs to choose; got {selector!r}."
            )
        most = min(selector.n_nonzero_coefs or max(_BUDGET, problem.n_atoms // 10), problem.n_atoms)
        count = most if _has_path(selector) else _SEPARATE_SOLVES
        return cls(
            selector, "n_nonzero_coefs", np.unique(np.linspace(1, most, count).round().astype(int))
        )

    def extensions(self) -> Iterator["Sweep"]:
        """Yield grids of ever lower penalties, down to the selector's own."""
        last = self.values[-1]
        floor = max(getattr(self.selector, "l1", 0), _DEEPEST * last)
        while self.name == "l1" and last > floor and len(self.values) > 1:
            lowest = max(_EXTENSION * last, floor)
            yield replace(self, values=np.geomspace(last, lowest, len(self.values) // 3 + 1)[1:])
            last = lowest

    def weights(self, problem: LinearProblem, share: float) -> FloatArray:
        """Return a row for each value that is reached, on a fold with this `share` of the rows."""
        selector, values = clone(self.selector), self.values
        if self.name == "l1":  # the loss is a sum over rows, so the penalties shrink with it
            values = share * values
        if getattr(selector, "l2", 0):
            selector.set_params(l2=share * selector.l2)
        if not _has_path(selector):
            settings = [{self.name: value} for value in values.tolist()]
            return np.array([selector.set_params(**each).solve(problem).coef for each in settings])
        selector.set_params(**{self.name: values[-1].item()})
        if self.name == "l1":
            path = selector.path(problem)
            coefs = np.array([path.at(l1) for l1 in values if l1 >= path.l1s[-1]])
        else:
            coefs = selector._weights_by_budget(problem)
            coefs = coefs[np.minimum(values, len(coefs) - 1)]
        coefs = coefs.reshape(-1, problem.n_atoms)
        return _refitted(selector, problem, coefs) if getattr(selector, "refit", False) else coefs


def _penalties(selector: Any, problem: LinearProblem) -> FloatArray:
    penalty = selector._penalty(problem) if isinstance(selector, Lasso) else PLAIN
    top = first_point(problem, penalty).level
    if top <= selector.l1:
        return np.array([float(selector.l1)])
    # A short column enters late, so the sweep goes on until the shortest has had its turn.
    bounds = np.broadcast_to(penalty.bounds(1.0), problem.n_atoms)
    live = (bounds > 0) & (problem.column_norms > 0)
    reach = problem.column_norms[live] / bounds[live]
    lowest = max(selector.l1, _DEPTH * top * reach.min() / reach.max())
    return np.geomspace(top, lowest, _PENALTIES if _has_path(selector) else _SEPARATE_SOLVES)


def _refitted(selector: Any, problem: LinearProblem, coefs: FloatArray) -> FloatArray:
    supports, places = np.unique(coefs != 0, axis=0, return_inverse=True)
    refits = np.array([selector._refit_on(problem, np.flatnonzero(each))[0] for each in supports])
    return refits[places]
