"""Linear value functions that are non-negative at every state."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._base.validation import check_count, check_number
from posfn._solvers.backend import check_solver
from posfn._solvers.certificate import Certificate
from sparse_pe._bellman.all_atoms import solve_quietly, warn_of_untested_atoms
from sparse_pe._bellman.automatic import StateTable, fit_on_landmarks, is_auto, place_atoms
from sparse_pe._bellman.basis import fit_dictionary
from sparse_pe._bellman.criteria import Design
from sparse_pe._bellman.fixed_point import find_fixed_point
from sparse_pe._bellman.floor_dual import FloorDual
from sparse_pe._bellman.floor_program import FloorProgram
from sparse_pe._bellman.moments import Equations
from sparse_pe._bellman.ranges import value_range
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._bounded import BoundedValueEstimator
from sparse_pe._matrices import Matrix
from sparse_pe.dictionaries._landmarks import LandmarkAtoms

_ROUND_OFF = 1e-9  # a value this far below the floor, relative to the largest, is on it


class NonNegativeValueEstimator(BoundedValueEstimator):
    r"""Estimate a linear value function that is non-negative at every state, :math:`\Phi w \ge 0`.

    With ``criterion="br"`` it solves the quadratic program

    .. math:: \min_{\Phi w \ge 0} \tfrac12 \|r + \gamma P\Phi w - \Phi w\|_D^2
              + \tfrac{\beta_m}2 \|L\Phi w\|_D^2 + \text{l1}\,\|w\|_1.

    Here :math:`\Phi` is the dictionary, :math:`w` its weights, :math:`r` the rewards,
    :math:`\gamma` the discount, :math:`P` the transition matrix and :math:`D` the data's weights.
    :math:`\beta_m` is `smoothing`, and :math:`L` is the Laplacian of `graph`.

    With ``criterion="fp"`` it holds the Bellman backup :math:`r + \gamma P\Phi w` fixed, solves,
    and repeats until the backup settles. Values that the solver's round-off leaves below the floor
    are raised to it, and the certificate's gap counts that shortfall.

    Parameters
    ----------
    dictionary, discount
        As in `ValueEstimator`. Only "auto" takes continuous states. Its atoms on landmarks get a
        ridge, and are constrained at the landmarks and clipped between them.
    criterion : {"fp", "br"}, default="fp"
        As in `SoSValueEstimator`.
    l1 : float, default=0
        The penalty that makes :math:`w` sparse, as in `Lasso`.
    solver : str, default="clarabel"
        Any installed CVXPY solver for quadratic programs. SCS takes over if Clarabel stalls.
        No solver runs if `l1` is 0, and the linear solution clears the floor or is on landmarks.
    lower_bound : float, default=None
        The floor, which no value may go below. None is 0, and refuses negative rewards.
    n_states : int, default=None
        The number of states that the floor covers, and that `predict` accepts. None counts the
        rows of a matrix, the vertices of a dictionary's graph, or else the states up to the
        largest in the data.
    smoothing, graph, laplacian, action_values
        As in `ValueEstimator`.
    tol : float, default=1e-6
        The largest relative residual that counts as converged.
    max_iter : int, default=500
        The most backups under "fp".

    Attributes
    ----------
    coef_, support_, dictionary_
        As in `ValueEstimator`.
    certificate_, n_iter_
        As in `SoSValueEstimator`.
    n_states_ : int or None
        The number of states, or None if "auto" atoms cover every state.

    Examples
    --------
    >>> from sparse_pe import MarkovRewardProcess, NonNegativeValueEstimator
    >>> process = MarkovRewardProcess([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [0.0, 0.0, 3.0])
    >>> line = [[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]
    >>> NonNegativeValueEstimator(line, discount=0.0).fit(process).predict([0, 1, 2]).round(4)
    array([0. , 1.2, 2.4])
    """

    n_states_: int | None

    def __init__(
        self,
        dictionary: Any = "auto",
        *,
        discount: float,
        criterion: str = "fp",
        l1: float = 0.0,
        solver: str = "clarabel",
        lower_bound: float | None = None,
        n_states: int | None = None,
        smoothing: float = 0.0,
        graph: Any = None,
        laplacian: str = "combinatorial",
        action_values: bool = False,
        tol: float = 1e-6,
        max_iter: int = 500,
    ) -> None:
        self.dictionary = dictionary
        self.discount = discount
        self.criterion = criterion
        self.l1 = l1
        self.solver = solver
        self.lower_bound = lower_bound
        self.n_states = n_states
        self.smoothing = smoothing
        self.graph = graph
        self.laplacian = laplacian
        self.action_values = action_values
        self.tol = tol
        self.max_iter = max_iter

    def _check_options(self) -> None:
        super()._check_options()
        check_number("l1", self.l1, 0)
        check_count("n_states", self.n_states, also=(None,))
        check_solver(self.solver)

    def _fit_dictionary(self, rows: BellmanRows) -> Any:
        points = rows.points
        if is_auto(self.dictionary):
            self.n_states_ = self.n_states if points.ndim == 1 else None
            self._check_states(points)
            return place_atoms(rows)
        if points.ndim != 1:
            raise ValueError(
                "NonNegativeValueEstimator needs integer states from a finite space, or "
                "dictionary='auto'. For other atoms on continuous states use SoSValueEstimator."
            )
        table = getattr(self.dictionary, "graph", self.dictionary)
        known = np.shape(table)[0] if np.ndim(table) == 2 else points.max() + 1
        self.n_states_ = int(self.n_states or known)
        if self.n_states_ > limits.FLOOR_COEFFICIENTS:
            raise ValueError(
                f"A floor on {self.n_states_:,} states is too large (limit "
                f"{limits.FLOOR_COEFFICIENTS:,}). Number the states consecutively from 0."
            )
        self._check_states(points)
        return fit_dictionary(self.dictionary, np.arange(self.n_states_))

    def _check_states(self, states: ArrayLike) -> NDArray[Any]:
        points = super()._check_states(states)
        if self.n_states_ is not None and points.max() >= self.n_states_:
            raise ValueError(
                f"states are out of range: they run to {points.max()}, but the floor covers "
                f"n_states={self.n_states_}."
            )
        return points

    def _solve(self, rows: BellmanRows, basis: Matrix) -> None:
        self._bound = self._checked_bound(rows)
        ridge, self._held_to = 0.0, None
        if isinstance(self.dictionary_, LandmarkAtoms):
            block = sparse.csr_array(self.dictionary_.at_landmarks())
            found = fit_on_landmarks(rows, basis, Equations(self.discount, self.criterion))
            assert found is not None  # every atom has a ridge
            ridge, self._held_to = found.ridge, value_range(rows, self.discount).above(self._bound)
        elif isinstance(self.dictionary_, StateTable):
            block = sparse.eye_array(basis.shape[1], format="csr")
        else:
            assert self.n_states_ is not None
            _check_size(self.n_states_, rows.n_blocks, basis)
            block = sparse.csr_array(self._basis(np.arange(self.n_states_)))
        table = sparse.block_diag([block] * rows.n_blocks, "csr")
        design = Design.build(rows, basis, self.discount, self.smoothing, ridge)
        if (solution := self._unconstrained(design, table)) is None:
            if isinstance(self.dictionary_, StateTable):
                _check_size(block.shape[0], rows.n_blocks, block)
            solution = self._constrained(design, table)
        coef, certificate = solution
        objective = np.sum(design.residuals(coef) ** 2) / 2 + self.l1 * np.abs(coef).sum()
        objective += ridge * coef @ coef / 2
        if design.penalty is not None:
            objective += np.sum((design.penalty @ coef) ** 2) / 2
        self.coef_ = coef.reshape(rows.n_blocks, -1) if self.action_values else coef
        supports = [np.flatnonzero(row) for row in np.atleast_2d(self.coef_)]
        self.support_ = supports if self.action_values else supports[0]
        self._certify(replace(certificate, objective=objective))

    def _unconstrained(
        self, design: Design, table: Matrix
    ) -> tuple[FloatArray, Certificate] | None:
        """Return the linear solution if it clears the floor. No iteration is as accurate."""
        if self.l1:
            return None
        posed = design.pose(self.criterion)
        warn_of_untested_atoms(posed)
        linear, _ = solve_quietly(posed.problem)
        values = table @ linear.coef
        clears = values.min() >= self._bound - _ROUND_OFF * np.abs(values).max()
        return (
            (linear.coef, linear.certificate) if clears and linear.certificate.converged else None
        )

    def _constrained(self, design: Design, table: Matrix) -> tuple[FloatArray, Certificate]:
        if self.criterion == "br":
            problem = design.pose("br").problem
        else:  # every backup is projected with the same matrix
            problem = design.regression(np.zeros(table.shape[1])).problem
        program: FloorDual | FloorProgram
        if design.ridge and not self.l1:  # a conic solver takes a hundred times as long there
            program = FloorDual(problem, table.toarray(), self._bound)
        else:
            program = FloorProgram(problem, table, self._bound, self.l1, self.solver)
        if self.criterion == "br":
            return program.solve(problem.b, self.tol)

        def step(targets: FloatArray, _: float) -> tuple[FloatArray, Certificate, FloatArray]:
            coef, certificate = program.solve(design.features.T @ targets, self.tol)
            return coef, certificate, design.backup(coef)

        return find_fixed_point(
            step, design.rewards, discount=self.discount, tol=self.tol, max_iter=self.max_iter
        )

    def _exact_above(self, rows: BellmanRows) -> float | None:
        averages = rows.steps is None or self.criterion == "fp"
        covered = len(rows.points) == self.n_states_  # else the floor may bind at another state
        return self._bound if averages and covered and not self.l1 else None

    def _values(self, basis: Matrix) -> FloatArray:
        return np.maximum(basis @ np.atleast_2d(self.coef_).T, self._bound)


def _check_size(n_states: int, n_blocks: int, basis: Matrix) -> None:
    n_atoms = n_blocks * basis.shape[1]
    per_state = -(-basis.size // basis.shape[0])
    size = n_atoms**2 + n_blocks * n_states * per_state
    if size > limits.FLOOR_COEFFICIENTS:
        raise ValueError(
            f"A floor on {n_states:,} states with {n_atoms:,} atoms is too large: it needs "
            f"{size:,} coefficients (limit {limits.FLOOR_COEFFICIENTS:,}). Use fewer atoms, a "
            "sparse dictionary, or SoSValueEstimator."
        )
