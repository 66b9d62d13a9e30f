"""From a table with one row a step to the arrays of `Transitions`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError
from posfn._solvers.certificate import warn_caller
from sparse_pe.mdp._labels import Labels, listed
from sparse_pe.mdp._states import real_array

Mask = NDArray[np.bool_]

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
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise ArgumentError(f"frame must be a pandas DataFrame; got {type(frame).__name__}.")
    if not len(frame):
        raise ValueError("frame must not be empty.")
    order, groups = _order(frame, episode, time)
    frame = frame.iloc[order]
    last = np.append(np.diff(groups) != 0, True)
    ends = _ends(frame, terminated, last)
    if episode is not None:
        _warn_of_padding(ends, last)
    last |= ends
    rewards = _numbers(frame, "reward", reward, ~last)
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
    points, columns, state_labels = _states(frame, states, arrivals)
    fields = {
        "states": points[rows],
        "rewards": rewards[rows],
        "next_states": points[following],
        "terminated": ended[rows],
        "truncated": ~ended[rows] & ~steps[following],
    }
    if episode is not None:
        labels = groups if isinstance(episode, list) else _column(frame, "episode", episode)
        fields["episodes"] = np.asarray(labels)[rows]
    action_labels = None
    if action is not None:
        # What only a last row holds, such as "-" or -1, is no action of the log.
        actions, action_labels = _coded(_column(frame, "action", action, steps), among=steps)
        fields["actions"] = actions[rows]
        next_actions = np.where(ended[rows], actions[rows], actions[following])
        fields["next_actions"] = next_actions if next_actions.min() >= 0 else None
    if action_probability is not None:
        chances = _numbers(frame, "action_probability", action_probability, steps)
        fields["action_probabilities"] = chances[rows]
    return fields, Labels(columns, state_labels, action_labels)


def _column(frame: Any, role: str, name: Any, needed: Mask | bool = True) -> Any:
    """Return a column, or a level of the index, that has a value on every `needed` row."""
    names = list(frame.columns)
    levels = [level for level in frame.index.names if level is not None and level not in names]
    if (names + levels).count(name) != 1:
        raise ValueError(
            f"{role} must name one column of frame ({listed(names + levels)}); got {name!r}."
        )
    column = frame[name] if name in names else frame.index.get_level_values(name).to_series()
    if (missing := column.isna().to_numpy() & needed).any():
        raise ValueError(
            f"Column {name!r} is missing on {missing.sum():,} row(s) that need it, such as the "
            f"one at index {frame.index[missing].tolist()[0]!r}."
        )
    return column


def _is_numeric(column: Any) -> bool:
    return column.dtype.kind in "biuf"


def _numbers(frame: Any, role: str, name: Any, needed: Mask | bool = True) -> FloatArray:
    column = _column(frame, role, name, needed)
    if not _is_numeric(column.dropna().infer_objects()):
        raise ArgumentError(f"Column {name!r} must hold numbers; got dtype {column.dtype}.")
    numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(f"Column {name!r} must be finite, but it contains infinity.")
    return numbers


def _coded(column: Any, among: Mask | None = None) -> tuple[IntArray, NDArray[Any]]:
    """Return each row's position among the sorted labels of some rows, or -1, and the labels."""
    try:
        codes, uniques = column.factorize(sort=True)
    except TypeError as error:
        raise ArgumentError(f"Column {column.name!r} must hold labels: {error}.") from error
    if among is not None:
        used = np.isin(np.arange(len(uniques)), codes[among])
        codes, uniques = np.append(np.where(used, used.cumsum() - 1, -1), -1)[codes], uniques[used]
    labels = np.asarray(uniques.infer_objects())
    # A gap on an episode's last row turns a column of integers into floats.
    return codes, labels.astype(np.int64) if _are_whole_floats(labels) else labels


def _are_whole_floats(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool(np.all(abs(values) < 2**53)) and not np.any(values % 1)


def _order(frame: Any, episode: Any, time: Any) -> tuple[IntArray, IntArray]:
    """Return the rows by episode and then by time, and each one's episode in that order."""
    groups = np.zeros(len(frame), dtype=np.intp)
    for name in episode if isinstance(episode, list) else [] if episode is None else [episode]:
        codes, labels = _coded(_column(frame, "episode", name))
        groups = np.unique(groups * len(labels) + codes, return_inverse=True)[1]
    ticks = np.arange(len(frame))
    if time is not None:
        clock = _column(frame, "time", time)
        if isinstance(clock.iloc[0], str) and not getattr(clock.dtype, "ordered", False):
            raise ArgumentError(
                f"Column {time!r} holds text, which would sort '10' before '9'. Convert it to "
                "numbers or dates."
            )
        ticks = _coded(clock)[0]
    order = np.lexsort((ticks, groups))
    if (tied := (np.diff(groups[order]) == 0) & (np.diff(ticks[order]) == 0)).any():
        raise ValueError(
            f"Column {time!r} repeats {clock.iloc[order[tied.argmax()]]} within an episode, "
            "so the order of its steps is unknown. Drop copied rows, or name the episode column."
        )
    return order, groups[order]


def _ends(frame: Any, terminated: Any, last: Mask) -> Mask:
    """Return the rows that are marked as terminated."""
    if terminated is None or isinstance(terminated, bool | np.bool_):
        return last & bool(terminated)
    flags = _numbers(frame, "terminated", terminated, ~last)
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
    frame: Any, states: Any, arrivals: Mask
) -> tuple[NDArray[Any], tuple[str, ...] | None, NDArray[Any] | None]:
    """Return each row's state, the names of its coordinates, and the labels of discrete ones."""
    names = [states] if isinstance(states, str) or not np.iterable(states) else list(states)
    if not names:
        raise ValueError("states must name at least one column.")
    columns = tuple(names) if all(isinstance(name, str) for name in names) else None
    gaps = np.any([_column(frame, "states", name, ~arrivals).isna() for name in names], axis=0)
    # No value is asked of the state in which an episode ended, so any other may stand in.
    frame = frame.iloc[np.where(gaps, gaps.argmin(), np.arange(len(gaps)))]
    if len(names) == 1:
        column = _column(frame, "states", names[0]).infer_objects()
        if isinstance(column.iloc[0], list | np.ndarray):
            return real_array("states", column.tolist()).astype(np.float64), None, None
        were_integers = gaps.any() and _are_whole_floats(column.to_numpy())
        if (column.dtype.kind in "biu" or were_integers) and column.min() >= 0:
            return column.to_numpy(dtype=np.intp), columns, None
        if not _is_numeric(column):
            codes, labels = _coded(column)
            if labels.dtype.kind == "i" and labels.min() >= 0:  # a categorical of state numbers
                return labels[codes], columns, None
            return codes, columns, labels
    return np.column_stack([_numbers(frame, "states", name) for name in names]), columns, None
