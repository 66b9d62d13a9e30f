"""Sampled transitions."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import (
    ArgumentError,
    check_collected,
    check_number,
    check_vector,
    check_weights,
)
from posfn._stored import Part
from sparse_pe.mdp._frames import check_equal_lengths, read_frame
from sparse_pe.mdp._labels import (
    NO_LABELS,
    Labels,
    check_column_order,
    first_seen_numbers,
    number_labels,
    text_names,
)
from sparse_pe.mdp._probabilities import check_table
from sparse_pe.mdp._states import check_indices, check_states


class Transitions(Part):
    r"""A log of steps :math:`(s, a, r, s')`: a state, action, reward and next state in each row.

    They are samples of the Bellman equation :math:`V(s) = E[r + \gamma V(s')]`, for the values
    :math:`V` at the discount :math:`\gamma`.

    The input is copied, and each parameter is an attribute. Index with a slice, a mask or an
    array of rows to get a subset.

    Parameters
    ----------
    states : array-like of shape (n,) or (n, d)
        A vector or single column of integers numbers discrete states from 0. Anything else
        holds the coordinates of continuous states.
    rewards : array-like of shape (n,)
        The reward of each step.
    next_states : array-like
        Where each step led, shaped as `states`.
    actions, next_actions : array-like of shape (n,), default=None
        The actions taken at `states` and at `next_states`, numbered from 0.
    terminated : array-like of bool, default=None
        Steps after which no reward follows: :math:`V(s')` counts as 0. None marks none.
    truncated : array-like of bool, default=None
        Steps after which recording stopped, as at a time limit: :math:`V(s')` still counts.
    weights : array-like of shape (n,), default=None
        How much each row counts in a fit, at least 0. None gives each row weight 1.
    episodes : array-like of shape (n,), default=None
        A label for each row's episode. Episodes may be interleaved, each in its own order.
        If their lengths differ, `terminated` or `truncated` must say why they stop.
    second_next_states : array-like, default=None
        A second, independent outcome of each step, which removes the bias of the Bellman
        residual in a stochastic domain.
    second_terminated : array-like of bool, default=None
        Whether that outcome is a termination. None means `terminated`.
    action_probabilities : array-like of shape (n,), default=None
        The logging policy's probability of each logged action, in (0, 1]. Importance sampling
        needs it, as do traces off policy.

    Attributes
    ----------
    action_labels : ndarray or None
        After `from_frame`, the label of each action number.

    Examples
    --------
    >>> from sparse_pe import Transitions
    >>> data = Transitions(states=[0, 1], rewards=[1, 4], next_states=[1, 2], terminated=[0, 1])
    >>> data.returns(0.5)
    array([3., 4.])
    >>> data[1:].states
    array([1])
    """

    action_probabilities: FloatArray | None = None
    _labels: Labels = NO_LABELS

    def __init__(
        self,
        *,
        states: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        actions: ArrayLike | None = None,
        next_actions: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        episodes: ArrayLike | None = None,
        second_next_states: ArrayLike | None = None,
        second_terminated: ArrayLike | None = None,
        action_probabilities: ArrayLike | None = None,
    ) -> None:
        self._labels = Labels(text_names(states))
        for name, table in ("next_states", next_states), ("second_next_states", second_next_states):
            check_column_order(name, text_names(table, name), self._labels.columns)
        self.states = check_states("states", states)
        n = len(self.states)
        self.rewards = check_vector("rewards", rewards, n).copy()
        self.next_states = _like_states("next_states", next_states, self.states)
        self.actions = _actions("actions", actions, n)
        self.next_actions = _actions("next_actions", next_actions, n)
        self.terminated = _flags("terminated", terminated, n)
        self.truncated = _flags("truncated", truncated, n)
        self.weights = check_weights("weights", weights, n).copy()
        self.episodes = _episodes(episodes, n)
        if self.episodes is not None and terminated is None and truncated is None:
            check_equal_lengths(
                np.bincount(first_seen_numbers(self.episodes)),
                "Mark their last steps in terminated if no reward follows them, or in truncated "
                "if only the recording stopped.",
            )
        self.second_next_states: NDArray[Any] | None = None
        if second_next_states is not None:
            self.second_next_states = _like_states(
                "second_next_states", second_next_states, self.states
            )
        elif second_terminated is not None:
            raise ValueError("second_terminated needs second_next_states, which is None.")
        ended = self.terminated if second_terminated is None else second_terminated
        self.second_terminated = _flags("second_terminated", ended, n)
        self.action_probabilities = _chances(action_probabilities, self.actions)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        states: Any,
        reward: Any,
        action: Any = None,
        episode: Any = None,
        time: Any = None,
        terminated: Any = None,
        action_probability: Any = None,
    ) -> Self:
        r"""Read a table with a row :math:`(s_t, a_t, r_t)` for each step of each episode.

        A row's next state is the state of its episode's next row. So an episode's last row is
        a transition only if it is terminated. Otherwise it only supplies that next state, and
        may lack its action and reward. A terminated row with no reward is where the step before
        it ended, and may lack its state too.

        Parameters
        ----------
        frame : pandas, polars or pyarrow table
            The log. The other arguments name its columns, or levels of a pandas index.
        states : label or list of labels
            Numeric coordinates, one column of arrays of them, or one column of discrete states:
            integers from 0, or labels, which are numbered in their sorted order.
        reward : label
            The reward that followed the row's action.
        action : label, default=None
            Labels of any kind. Policies take and give these, and columns of probabilities or
            of action values follow `action_labels`: sorted, or as a categorical orders them.
        episode : label or list of labels, default=None
            Episodes may be interleaved. None reads the table as one stream.
        time : label, default=None
            Numbers or dates that order each episode; their spacing plays no part. None takes
            the rows as they come.
        terminated : label or bool, default=None
            Marks the steps after which no reward follows. True marks every episode's last, and
            False none: they were cut off. Episodes of unequal length need it.
        action_probability : label, default=None
            The logging policy's probability of the row's action.

        Returns
        -------
        Transitions

        Examples
        --------
        >>> import pandas as pd
        >>> from sparse_pe import Transitions
        >>> frame = pd.DataFrame(
        ...     {"user": list("abab"), "x": [0, 5, 1, 6], "ad": ["on", "off", "off", "on"]}
        ... ).assign(paid=[1.0, 0.0, 2.0, 4.0])
        >>> log = Transitions.from_frame(
        ...     frame, states="x", reward="paid", action="ad", episode="user", terminated=True
        ... )
        >>> log.states, log.returns(1.0), log.action_labels[log.actions].tolist()
        (array([0, 1, 5, 6]), array([3., 2., 4., 4.]), ['on', 'off', 'off', 'on'])
        """
        fields, labels = read_frame(
            frame,
            states=states,
            reward=reward,
            action=action,
            episode=episode,
            time=time,
            terminated=terminated,
            action_probability=action_probability,
        )
        data = cls(**fields)
        data._labels = labels
        return data

    @property
    def action_labels(self) -> NDArray[Any] | None:
        return self._labels.actions

    @property
    def shape(self) -> tuple[int]:
        """The tuple `(n,)`, by which scikit-learn knows that it may index by arrays."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, key: Any) -> Self:
        rows = np.arange(len(self))[key]
        if rows.ndim != 1:
            raise ArgumentError(
                "Index Transitions by a slice, a mask or an array of rows, as [i:j]."
            )
        if not len(rows):
            raise ValueError("The index selects no rows, and Transitions must not be empty.")
        subset = copy(self)
        arrays = {k: v for k, v in vars(self).items() if v is not None and k != "_labels"}
        vars(subset).update({name: array[rows] for name, array in arrays.items()})
        return subset

    def __repr__(self) -> str:
        kind = "discrete" if self.states.ndim == 1 else f"{self.states.shape[1]}-dimensional"
        return f"<Transitions: {len(self)} rows, {kind} states>"

    def returns(self, discount: float, bootstrap: ArrayLike | None = None) -> FloatArray:
        r"""Return each row's discounted return, :math:`G_i = r_i + \gamma G_{i+1}`.

        :math:`r_i` is the row's reward, and :math:`G_{i+1}` is the return of its trajectory's
        next step.

        A trajectory ends at a termination, a truncation, its episode's last row, or a row whose
        next state is not the state of its episode's next row.

        Parameters
        ----------
        discount : float
            The discount factor :math:`\gamma`, in [0, 1].
        bootstrap : array-like of shape (n,), default=None
            The value of each row's next state. It stands for :math:`G_{i+1}` at an end that
            is not a termination. None means 0.

        Returns
        -------
        ndarray of shape (n,)
        """
        check_number("discount", discount, 0, 1)
        after, returns = successors(self), self.rewards.copy()
        if bootstrap is not None:
            cut = (after < 0) & ~self.terminated
            returns[cut] += discount * check_table("bootstrap", bootstrap, self.shape)[cut]
        totals, gamma, onward = returns.tolist(), float(discount), after.tolist()
        for row in np.flatnonzero(after >= 0)[::-1].tolist():
            totals[row] += gamma * totals[onward[row]]
        return np.array(totals)


def successors(data: Transitions) -> IntArray:
    """Return the later row that continues each row's trajectory, or -1."""
    order, same = _by_episode(data)
    rows, after = order[:-1], order[1:]
    jumps = data.next_states[rows] != data.states[after]
    breaks = (jumps if jumps.ndim == 1 else jumps.any(axis=1)) | ~same
    breaks |= (data.terminated | data.truncated)[rows]
    onward = np.full(len(data), -1)
    onward[rows[~breaks]] = after[~breaks]
    return onward


def episode_numbers(data: Transitions) -> IntArray:
    """Return each row's episode, from 0. A label that goes on after an end starts another."""
    order, same = _by_episode(data)
    if data.episodes is None:
        same = successors(data)[:-1] >= 0
    ends = ~same | (data.terminated | data.truncated)[order[:-1]]
    numbers = np.empty(len(data), dtype=np.intp)
    numbers[order] = np.append(0, np.cumsum(ends))
    return numbers


def first_rows(data: Transitions) -> IntArray:
    """Return the first row of each episode, in the order of `episode_numbers`."""
    return np.unique(episode_numbers(data), return_index=True)[1]


def _by_episode(data: Transitions) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return the rows grouped by label, and whether each shares its label with the next."""
    if data.episodes is None:
        return np.arange(len(data)), np.ones(len(data) - 1, dtype=bool)
    groups = first_seen_numbers(data.episodes)
    order = np.argsort(groups, kind="stable")
    return order, np.diff(groups[order]) == 0


def relabelled(data: Transitions, labels: Labels) -> Transitions:
    """Return `data` with its states and actions numbered as in the log that had `labels`."""
    check_column_order("data", data._labels.columns, labels.columns)
    data, own = copy(data), data._labels
    kinds = [
        (("states", "next_states", "second_next_states"), own.states, labels.states),
        (("actions", "next_actions"), own.actions, labels.actions),
    ]
    for fields, given, known in kinds:
        for field in fields:
            if (numbers := getattr(data, field)) is None or given is known:
                continue
            name, named = f"data's {field}", numbers if given is None else given[numbers]
            numbers = (
                check_indices(name, named) if known is None else number_labels(name, named, known)
            )
            setattr(data, field, numbers)
    data._labels = labels
    return data


def _like_states(name: str, values: Any, states: NDArray[Any]) -> NDArray[Any]:
    checked = check_states(name, values, discrete=states.ndim == 1)
    if checked.shape != states.shape:
        raise ValueError(
            f"{name} must have the shape of states, {states.shape}; got shape {checked.shape}."
        )
    return checked


def _check_length(name: str, array: NDArray[Any], length: int) -> NDArray[Any]:
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},); got shape {array.shape}.")
    return array


def _actions(name: str, values: Any, length: int) -> NDArray[np.intp] | None:
    return None if values is None else _check_length(name, check_indices(name, values), length)


def _chances(values: Any, actions: IntArray | None) -> FloatArray | None:
    if values is None:
        return None
    if actions is None:
        raise ValueError("action_probabilities needs actions, which is None.")
    chances = check_table("action_probabilities", values, actions.shape)
    if chances.min() <= 0 or chances.max() > 1 + 1e-6:
        raise ValueError(
            "action_probabilities must lie in (0, 1], since each action was taken; got values "
            f"from {chances.min():g} to {chances.max():g}."
        )
    return chances


def _flags(name: str, values: Any, length: int) -> NDArray[np.bool_]:
    if values is None:
        return np.zeros(length, dtype=bool)
    flags = check_table(name, values, (length,))
    if not np.isin(flags, (0, 1)).all():
        raise ArgumentError(f"{name} must hold booleans, or 0 and 1.")
    return flags.astype(bool)


def _episodes(episodes: Any, length: int) -> NDArray[Any] | None:
    if episodes is None:
        return None
    check_collected("episodes", episodes)
    labels = _check_length("episodes", np.array(episodes), length)
    if any(label is None or label != label for label in labels.tolist()):
        raise ValueError("episodes must label every row, but it has missing values (NaN or None).")
    return labels
