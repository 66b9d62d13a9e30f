"""From a table with one row a step to the arrays of `Transitions`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError
from posfn._solvers.certificate import warn_caller
from sparse_pe.mdp._labels import Labels, to_microseconds
from sparse_pe.mdp._log_table import LogTable, Mask
from sparse_pe.mdp._states import check_indices, real_array

_FEW_STEPS = 10  # the range of so few rewards says little of the next


def read_frame(
    frame: Any,
    *,
    states: Any,
    reward: Any,
    action: Any,
    episode: Any,
    time: Any,
    terminated: Any,
    action_probability: Any,
) -> tuple[dict[str, Any], Labels]:
    """Return the arguments of `Transitions`, episode after episode, and the labels."""
    table = LogTable(frame)
    order, groups = _order(table, episode, time)
    table = table.take(order)
    last = np.append(np.diff(groups) != 0, True)
    ends = _ends(table, terminated, last)
    if episode is not None:
        _warn_of_padding(ends, last)
    last |= ends
    rewards = table.numbers("reward", reward, ~last)
    # A last row with no reward is no step. It is the state in which the step before it ended.
    arrivals = ends & np.isnan(rewards)
    ended = (ends & ~arrivals) | (np.append(arrivals[1:], False) & ~last)
    steps = ended | ~last
    if not steps.any():
        raise ValueError(
            "frame holds no transition: each episode has one row, and none is terminated."
        )
    if terminated is None:
        check_equal_lengths(
            np.bincount(groups),
            "Pass terminated=True if no reward follows their last rows, terminated=False if only "
            "the recording stopped, or a column that marks the ends.",
        )
        _warn_of_lost_rewards(rewards, steps)
    rows = np.flatnonzero(steps)
    following = np.where(last[rows], rows, rows + 1)
    points, columns, state_labels = _states(table, states, arrivals)
    fields = {
        "states": points[rows],
        "rewards": rewards[rows],
        "next_states": points[following],
        "terminated": ended[rows],
        "truncated": ~ended[rows] & ~steps[following],
    }
    if isinstance(episode, list):
        fields["episodes"] = groups[rows]
    elif episode is not None:
        codes, labels = table.coded("episode", table.column("episode", episode))
        fields["episodes"] = labels[codes[rows]]
    action_labels = None
    if action is not None:
        # What only a last row holds, such as "-" or -1, is no action of the log.
        actions, action_labels = table.coded("action", table.column("action", action, steps), steps)
        action_labels = to_microseconds(action, action_labels)
        fields["actions"] = actions[rows]
        next_actions = np.where(ended[rows], actions[rows], actions[following])
        fields["next_actions"] = next_actions if next_actions.min() >= 0 else None
    if action_probability is not None:
        chances = table.numbers("action_probability", action_probability, steps)
        fields["action_probabilities"] = chances[rows]
    return fields, Labels(columns, state_labels, action_labels)


def _order(table: LogTable, episode: Any, time: Any) -> tuple[IntArray, IntArray]:
    """Return the rows by episode and then by time, and each one's episode in that order."""
    groups = np.zeros(len(table), dtype=np.intp)
    for name in episode if isinstance(episode, list) else [] if episode is None else [episode]:
        codes, labels = table.coded("episode", table.column("episode", name))
        groups = np.unique(groups * len(labels) + codes, return_inverse=True)[1]
    ticks = np.arange(len(table))
    if time is not None:
        clock = table.column("time", time)
        if isinstance(clock.values[0], str) and not table.is_ordered("time", time):
            raise ArgumentError(
                f"Column {time!r} holds text, which would sort '10' before '9'. Convert it to "
                "numbers or dates."
            )
        ticks, times = table.coded("time", clock)
    order = np.lexsort((ticks, groups))
    if (tied := (np.diff(groups[order]) == 0) & (np.diff(ticks[order]) == 0)).any():
        raise ValueError(
            f"Column {time!r} repeats {times[ticks[order[tied.argmax()]]]} within an episode, "
            "so the order of its steps is unknown. Drop copied rows, or name the episode column."
        )
    return order, groups[order]


def _ends(table: LogTable, terminated: Any, last: Mask) -> Mask:
    """Return the rows that are marked as terminated."""
    if terminated is None or isinstance(terminated, bool | np.bool_):
        return last & bool(terminated)
    flags = table.numbers("terminated", terminated, ~last)
    if not np.isin(np.nan_to_num(flags), (0, 1)).all():
        raise ArgumentError(f"Column {terminated!r} must hold booleans, or 0 and 1.")
    return flags == 1


def _warn_of_padding(ends: Mask, last: Mask) -> None:
    after = np.flatnonzero(ends & ~last) + 1
    if len(after) and ends[after].all() and not ends.all():
        warn_caller(
            f"{len(after):,} terminated row(s) follow the end of their episode, and each counts "
            "as an episode of one step. If they are padding, drop them.",
            UserWarning,
        )


def check_equal_lengths(lengths: IntArray, advice: str) -> None:
    """Refuse to guess why episodes stop at different times, since the values depend on it."""
    if np.ptp(lengths):
        raise ValueError(
            f"The episodes have from {lengths.min():,} to {lengths.max():,} rows, and terminated "
            f"is not given. Did they end, or were they cut off? {advice}"
        )


def _warn_of_lost_rewards(rewards: FloatArray, steps: Mask) -> None:
    kept, lost = rewards[steps], rewards[~steps]
    margin = np.ptp(kept) * (1 + _FEW_STEPS / len(kept))
    if np.any((lost > kept.max() + margin) | (lost < kept.min() - margin)):
        warn_caller(
            "Rewards far beyond all others lie on the episodes' last rows, which are left out "
            "because they have no next state. If the episodes end there, pass terminated=True or "
            "a column. If they do not, pass terminated=False.",
            UserWarning,
        )


def _states(
    table: LogTable, states: Any, arrivals: Mask
) -> tuple[NDArray[Any], tuple[str, ...] | None, NDArray[Any] | None]:
    """Return each row's state, the names of its coordinates, and the labels of discrete ones."""
    names = [states] if isinstance(states, str) or not np.iterable(states) else list(states)
    if not names:
        raise ValueError("states must name at least one column.")
    columns = tuple(names) if all(isinstance(name, str) for name in names) else None
    gaps = np.any([table.column("states", name, ~arrivals).is_missing for name in names], axis=0)
    # No value is asked of the state in which an episode ended, so any other may stand in.
    table = table.take(np.where(gaps, gaps.argmin(), np.arange(len(gaps))))
    if len(names) == 1:
        column = table.column("states", names[0])
        if isinstance(column.values[0], list | np.ndarray):
            return real_array("states", column.values.tolist()).astype(np.float64), None, None
        # A gap turns pandas' integers into floats.
        if column.holds != "numbers" or column.stored_as is not float or gaps.any():
            codes, labels = table.coded("states", column)
            is_whole = labels.dtype.kind in ("biu" if column.holds == "numbers" else "i")
            if is_whole and labels.min() >= 0:  # they are the states' numbers
                return check_indices("states", labels)[codes], columns, None
            if column.holds != "numbers":
                return codes, columns, to_microseconds(names[0], labels)
    return np.column_stack([table.numbers("states", name) for name in names]), columns, None
