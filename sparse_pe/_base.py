"""What the value estimators share: data, dictionary, prediction and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from posfn._base.atomic import atomic_fit
from posfn._base.linalg import row_blocks
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_number, check_option
from posfn._solvers.certificate import Certificate, warn_caller
from posfn._stored import Stored
from sparse_pe._bellman.automatic import is_auto, place_atoms
from sparse_pe._bellman.basis import evaluate_dictionary, fit_dictionary, spans_every_function
from sparse_pe._bellman.certificate import certify_values
from sparse_pe._bellman.pooled import check_finite_values
from sparse_pe._bellman.ranges import ValueRange, ruled_out
from sparse_pe._bellman.rows import BellmanRows, Data, bellman_rows, check_data
from sparse_pe._bellman.support import warn_of_missing_actions
from sparse_pe._matrices import Matrix
from sparse_pe._scoring import (
    TargetPolicy,
    error_against_model,
    error_against_replay,
    error_against_returns,
)
from sparse_pe.dictionaries._graphs import LAPLACIANS
from sparse_pe.mdp._labels import (
    NO_LABELS,
    Labels,
    check_column_order,
    number_labels,
    text_names,
    warn_of_other_columns,
)
from sparse_pe.mdp._models import MarkovRewardProcess, TabularMDP
from sparse_pe.mdp._policies import is_table
from sparse_pe.mdp._states import check_states
from sparse_pe.mdp._transitions import Transitions, relabelled


class BaseValueEstimator(Stored, ABC):
    """Base of the estimators that fit a value function to a model or to transitions."""

    dictionary: Any
    discount: float
    action_values: bool
    smoothing: float
    graph: Any
    laplacian: str
    certificate_: Certificate
    _labels: Labels = NO_LABELS
    _target: TargetPolicy | None = None
    _held_to: ValueRange | None = None  # the range to which predictions are clipped
    _complaint: str = ""  # how the values contradict the rewards

    # Under metadata routing a search hands `policy` to `fit` alone, as it does without.
    __metadata_request__fit: ClassVar = {"policy": True}
    __metadata_request__score: ClassVar = {"policy": False}

    @atomic_fit
    def fit(self, data: Data, y: None = None, *, policy: Any = None) -> Self:
        """Fit the value function.

        Parameters
        ----------
        data : MarkovRewardProcess, TabularMDP or Transitions
            A known model, or a log of sampled steps.
        y : None
            Ignored.
        policy : array-like or callable, default=None
            The policy to evaluate: an action or a row of probabilities for each state, in an
            array or in a dict, series or frame by state, or a function from states to those.
            Unnamed columns of probabilities follow the log's `action_labels`. A function gets
            continuous states as an array, with the log's order of columns.

            It warns if it relies on an action that a log lacks: at a discrete state that it can
            reach, or far from any logged use on over a tenth of the continuous states.

            - A `TabularMDP` needs a policy, and a `MarkovRewardProcess` takes none.
            - Action values from `Transitions` need a policy, or the log's `next_actions`.
            - State values from `Transitions` are the logging policy's by default. For another
              policy, the log must have `action_probabilities`.

        Returns
        -------
        self
        """
        rows, basis = self._prepare(data, policy)
        if rows.steps is not None and rows.has_target:
            warn_of_missing_actions(rows.steps, self.discount)
        self._solve(rows, basis)
        self._certified_values(rows, basis)
        self._warn_if_ruled_out()
        # A copy, because the caller may go on to change a table or to refit an LSPI.
        kept = deepcopy(policy) if is_table(policy) or isinstance(policy, Stored) else policy
        self._target = None if policy is None else TargetPolicy(kept, is_table(policy))
        return self

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the states' columns, if the log had any."""
        if self._labels.columns is None:
            raise AttributeError("The estimator was not fitted on states with named columns.")
        return np.array(self._labels.columns, dtype=object)

    def predict(self, states: ArrayLike) -> FloatArray:
        """Return the values, of shape (n,), or (n, n_actions) for action values."""
        check_is_fitted(self, "certificate_")
        return self._predict(self._unlabelled(states))

    def score(self, data: Data, y: None = None, *, policy: Any = None) -> float:
        """Return minus the weighted mean squared error, for the policy that was fitted.

        The values are compared with a model's exact ones, or with the discounted returns along a
        log's trajectories. (Temporal-difference error would favour ``criterion="br"``.) A
        trajectory that was cut short is completed by the estimate, and only its steps far from the
        cut are scored.

        A log's returns say nothing of another policy. After ``fit(data, policy=...)``, this
        compares with that policy's exact values on a chain made of the steps of `data`. Each choice
        takes a step with that action from the same discrete state, or from the five nearest
        continuous ones among at most 5,000 steps. A choice with no such step is worth the average
        of the log, and too many of those raise an error.

        Parameters
        ----------
        data : MarkovRewardProcess, TabularMDP or Transitions
            Held-out data.
        y : None
            Ignored.
        policy : array-like or callable, default=None
            None is the policy of the fit. If that was a function, pass it again after unpickling:
            a pickle keeps only a table.

        Returns
        -------
        float
        """
        check_data(data)
        check_is_fitted(self, "certificate_")
        has_actions = isinstance(data, TabularMDP) or getattr(data, "actions", None) is not None
        if self._predicts_actions and not has_actions:
            raise ValueError(
                "Scoring action values needs a TabularMDP or Transitions with actions."
            )
        if policy is None and self._target is not None and has_actions:
            policy = self._target.policy
            if policy is None:
                raise ValueError(
                    "policy is needed: a pickle keeps the fitted one only if it is a table. "
                    "Pass it again, as score(data, policy=...)."
                )
        return -self._squared_error(data, policy)

    def _get_params_html(self, *args: Any, **kwargs: Any) -> Any:
        # A notebook's display compares each argument with its default, and a sparse matrix raises
        # when it is compared with text.
        shown = copy(self)
        if sparse.issparse(self.dictionary):
            shown.dictionary = repr(self.dictionary)
        return Stored._get_params_html(shown, *args, **kwargs)

    def _squared_error(self, data: Data, policy: Any) -> float:
        labels, discount = self._labels, self._discount
        if isinstance(data, Transitions):
            if not data.weights.any():
                raise ValueError("weights must not be all zero.")
            if policy is not None:
                log = relabelled(data, labels)
                return error_against_replay(self._predict, log, discount, policy)
            if not self._predicts_actions:  # the actions play no part, so any will do
                labels = replace(labels, actions=data.action_labels)
            return error_against_returns(self._predict, relabelled(data, labels), discount)
        values = self.predict(np.arange(data.n_states))
        if isinstance(data, MarkovRewardProcess):
            return float(np.average((values - data.value(discount)) ** 2, weights=data.weights))
        if policy is None:
            raise ValueError("policy is needed to score on a TabularMDP: score(data, policy=...).")
        return error_against_model(values, data, discount, policy, labels)

    def _prepare(self, data: Data, policy: Any) -> tuple[BellmanRows, Matrix]:
        """Check the options, fit the dictionary, and return the rows and their points' features."""
        self._check_options()
        rows = self._rows(data, policy)
        check_finite_values(rows, self.discount)
        self._labels = rows.labels
        self._state_shape = rows.points.shape[1:]
        self._predicts_actions, self._discount = bool(self.action_values), float(self.discount)
        self.dictionary_ = self._fit_dictionary(rows)
        # A model's states are known, so a spare row is a mistake: a transposed matrix, say.
        shape = getattr(self.dictionary_, "shape", None)
        if shape and not isinstance(data, Transitions) and shape[0] != data.n_states:
            raise ValueError(
                f"dictionary must have a row for each of the {data.n_states} states; "
                f"got shape {shape}."
            )
        return rows, self._basis(rows.points)

    def _for_policy_iteration(self) -> Self:
        """Return the clone that LSPI fits."""
        return clone(self).set_params(action_values=True)

    def _solve_next(self, rows: BellmanRows, basis: Matrix, last: Any) -> Any:
        """Solve for one policy of a sequence. `last` is what this returned for the one before."""
        self._solve(rows, basis)

    def _certified_values(self, rows: BellmanRows, basis: Matrix) -> FloatArray:
        """Return the values at the points, and extend the solve's certificate to their error."""
        values, floor = self._values(basis), self._exact_above(rows)
        if floor is not None and (self.smoothing or not spans_every_function(basis)):
            floor = None
        self.certificate_ = certify_values(
            self.certificate_, rows, values.T.ravel(), self.discount, exact_above=floor
        )
        excess, self._complaint = ruled_out(
            rows, values.T.ravel(), self.discount, clipped=self._held_to is not None
        )
        if excess:
            gap = max(self.certificate_.gap, excess)
            self.certificate_ = replace(self.certificate_, gap=gap, converged=False)
        return values

    def _warn_if_ruled_out(self) -> None:
        if self._complaint:
            warn_caller(self._complaint, ConvergenceWarning)

    def _held(self, values: FloatArray) -> FloatArray:
        return values if self._held_to is None else self._held_to.clip(values)

    def _blocks(self, points: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Matrix]]:
        """Yield checked states and their features, a block at a time."""
        for rows in row_blocks(len(points), 32):
            yield points[rows], self._basis(points[rows])

    def _predict(self, states: ArrayLike) -> FloatArray:
        """Return the values at states that are numbers, not labels."""
        blocks = self._blocks(self._check_states(states))
        values = self._held(np.concatenate([self._values(basis) for _, basis in blocks]))
        return values if self._predicts_actions else values[:, 0]

    def _unlabelled(self, states: ArrayLike) -> ArrayLike:
        given, known = text_names(states), self._labels.columns
        check_column_order("states", given, known)
        warn_of_other_columns(given, known)
        if self._labels.states is None:
            return states
        return number_labels("states", states, self._labels.states)

    def _rows(self, data: Data, policy: Any) -> BellmanRows:
        return bellman_rows(
            data,
            action_values=self.action_values,
            policy=policy,
            graph=self.graph if self.smoothing else None,
            laplacian_kind=self.laplacian,
        )

    def _check_options(self) -> None:
        check_number("discount", self.discount, 0, 1)
        check_number("smoothing", self.smoothing, 0)
        check_option("action_values", self.action_values, (True, False))
        check_option("laplacian", self.laplacian, LAPLACIANS)
        if self.smoothing and self.graph is None:
            raise ValueError("smoothing needs a graph to smooth over, but graph is None.")

    def _check_states(self, states: ArrayLike) -> NDArray[Any]:
        points = check_states("states", states, discrete=not self._state_shape)
        if points.shape[1:] != self._state_shape:
            raise ValueError(
                f"states must have {self._state_shape[0]} coordinates; got shape {points.shape}."
            )
        return points

    def _fit_dictionary(self, rows: BellmanRows) -> Any:
        if is_auto(self.dictionary):
            return place_atoms(rows)
        return fit_dictionary(self.dictionary, rows.points)

    def _basis(self, points: NDArray[Any]) -> Matrix:
        return evaluate_dictionary(self.dictionary_, points)

    @abstractmethod
    def _solve(self, rows: BellmanRows, basis: Matrix) -> None:
        """Set the fitted attributes, `certificate_` among them."""

    @abstractmethod
    def _exact_above(self, rows: BellmanRows) -> float | None:
        """Return the floor above which enough atoms would give the exact values, or None."""

    @abstractmethod
    def _values(self, basis: Matrix) -> FloatArray:
        """Return the fitted values at these features, one column a block."""


def check_value_estimator(estimator: object) -> None:
    if not isinstance(estimator, BaseValueEstimator):
        raise ArgumentError(f"estimator must be a value estimator; got {estimator!r}.")
