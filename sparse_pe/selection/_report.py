"""The result of validating a path: a verdict, a table and a plot."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from posfn._base.plotting import axes_or_new
from posfn._base.typing import FloatArray
from posfn._stored import Part
from sparse_pe.selection._plot import References, draw_fit, draw_path
from sparse_pe.selection._results import SolutionPath

_MAX_ROWS = 30
_METHODS = {
    "qp": "the LASSO as a QP",
    "complementarity": "the complementarity QP",
    "rescaled": "the rescaled complementarity QP",
    "frozen_target": "the frozen-target LASSO",
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def atom_name(names: tuple[str, ...] | None, atom: int) -> str:
    return f"atom {atom}" if names is None else names[atom]


@dataclass(frozen=True)
class Check(Part):
    """One checked point. A midpoint has the index of the breakpoint that ends its segment."""

    index: int
    midpoint: bool
    l1: float
    n_active: int
    conditions: float
    compared: str = ""  # empty without a convex solve, and "failed" after an unusable one
    difference: float = 0.0
    reference: FloatArray | None = None
    atom: int | None = None  # the one furthest from its conditions

    @property
    def error(self) -> float:
        return max(self.conditions, self.difference)

    @property
    def name(self) -> str:
        return f"{self.index - 1}-{self.index}" if self.midpoint else str(self.index)


@dataclass(frozen=True, eq=False, repr=False)
class PathReport(Part):
    """The result of checking a LASSO or LARS path against its conditions and convex solves.

    `validate_path` and `validate_estimator` return it. It prints as a table, and is true when
    `ok` is.

    Attributes
    ----------
    path : SolutionPath
        The path that was checked.
    tol : float
        The largest error that passes.
    method : str
        The convex program that the path was compared with.

        - "qp": the LASSO as a quadratic program, for a least-squares problem.
        - "complementarity": a quadratic program for the conditions, where A is not symmetric.
        - "rescaled": that program, after rescaling the rows of A to make it convex.
        - "frozen_target": a LASSO with its target held at the point being checked. It confirms a
          fixed point, but there may be others.
        - "conditions": none was solved, so the report rests on the optimality conditions alone.
    leaves_lasso_at : float or None
        The penalty below which a plain LARS path is not the LASSO's.
    notes : tuple of str
        What was not checked and why, and the likely cause of a failure.

    Examples
    --------
    >>> from sparse_pe.selection import LinearProblem, SolutionPath, validate_path
    >>> path = SolutionPath([2.0, 0.0], [[0.0], [2.002]])
    >>> report = validate_path(LinearProblem([[1.0]], [2.0]), path)
    >>> report.ok, report.first_bad_breakpoint, round(report.max_error, 6)
    (False, 1, 0.001)
    """

    path: SolutionPath
    tol: float
    method: str
    leaves_lasso_at: float | None
    notes: tuple[str, ...]
    _checks: tuple[Check, ...]
    _names: tuple[str, ...] | None = field(default=None, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether every error is at most `tol`."""
        return self._first_bad is None

    @property
    def max_error(self) -> float:
        """The largest relative violation of the conditions, or difference from a reference."""
        return max(check.error for check in self._checks)

    @property
    def first_bad_breakpoint(self) -> int | None:
        """The first index into `path.l1s` that fails, or that ends a segment that fails."""
        return None if self._first_bad is None else self._first_bad.index

    @property
    def n_solves(self) -> int:
        """The number of convex solves that the path was compared with."""
        return sum(check.reference is not None for check in self._checks)

    @property
    def n_failed_solves(self) -> int:
        """The number of convex solves that were too inexact to count either way."""
        return sum(check.compared == "failed" for check in self._checks)

    @property
    def _first_bad(self) -> Check | None:
        return next((check for check in self._checks if check.error > self.tol), None)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        against = "the conditions alone"
        if self.n_solves:
            against = (
                f"the conditions, and {_count(self.n_solves, 'solve')} of {_METHODS[self.method]}"
            )
        lines = [
            self._verdict(),
            f"Checked {_count(len(self._checks), 'point')} against {against}.",
        ]
        if (bad := self._first_bad) is not None:
            where = f"on the way to it, at l1={bad.l1:.6g}" if bad.midpoint else "there"
            if len(self.path.l1s) > 1:
                lines.append(
                    f"First bad breakpoint: {bad.index} (l1={self.path.l1s[bad.index]:.6g}). "
                    f"The error is {bad.error:.1e} {where}."
                )
            if bad.atom is not None and bad.conditions > self.tol:
                lines.append(f"Furthest from its conditions: {atom_name(self._names, bad.atom)}.")
        return "\n".join([*lines, "", *self._table(), *(f"Note: {note}" for note in self.notes)])

    def _verdict(self) -> str:
        subject = "fit" if len(self.path.l1s) == 1 else "path"
        return (
            f"{self.path.kind.upper()} {subject} {'passes' if self.ok else 'FAILS'}: "
            f"largest error {self.max_error:.1e}, tolerance {self.tol:g}"
        )

    def _table(self) -> list[str]:
        errors = np.array([check.error for check in self._checks])
        solved = [row for row, check in enumerate(self._checks) if check.compared]
        rows = set(range(len(errors)))
        if len(rows) > _MAX_ROWS:
            rows = {0, len(errors) - 1, int(errors.argmax()), int(np.argmax(errors > self.tol))}
            rows.update(solved[:: len(solved) // _MAX_ROWS + 1])
        layout = "{:>9} {:>12} {:>6} {:>11} {:>10}  {:<12} {}"
        lines = [layout.format("point", "l1", "active", "conditions", "reference", "compared", "")]
        for check in (self._checks[row] for row in sorted(rows)):
            cells = (
                check.name,
                f"{check.l1:.6g}",
                check.n_active,
                f"{check.conditions:.1e}",
                "-" if check.reference is None else f"{check.difference:.1e}",
                check.compared or "-",
                "FAIL" if check.error > self.tol else "",
            )
            lines.append(layout.format(*cells))
        if len(rows) < len(errors):
            lines.append(f"({len(errors) - len(rows)} more points were checked)")
        return [line.rstrip() for line in lines]

    def plot(self, ax: Any = None) -> Any:
        """Draw the weights as lines, and the convex solutions as circles.

        Where the weights are not unique the circles are grey, and may lie off a right path.
        The ten largest weights are named. The axis is logarithmic if the late breakpoints
        would bunch, and a single fit is drawn as bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = axes_or_new(ax)
        solved = [check for check in self._checks if check.reference is not None]
        references = References(
            np.array([check.l1 for check in solved]),
            np.array([check.reference for check in solved]).reshape(
                len(solved), self.path.coefs.shape[1]
            ),
            np.array([check.compared == "weights" for check in solved], dtype=bool),
        )
        if len(self.path.l1s) == 1:
            draw_fit(ax, self.path.coefs[0], references, partial(atom_name, self._names))
        else:
            draw_path(ax, self.path, references, partial(atom_name, self._names))
            self._mark(ax)
        ax.set_title(self._verdict(), fontsize="medium")
        ax.legend(fontsize="small")
        return ax

    def _mark(self, ax: Any) -> None:
        if (bad := self._first_bad) is not None:
            ax.axvline(bad.l1, color="red", linestyle="--", label="first failure")
        if self.leaves_lasso_at is not None:
            ax.axvline(self.leaves_lasso_at, color="black", linestyle=":", label="leaves the LASSO")
