"""The forms that a policy may take, as probabilities of actions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_collected
from posfn._columns.frames import column_names
from sparse_pe.mdp._labels import (
    NO_LABELS,
    Labels,
    check_column_order,
    label_key,
    label_list,
    number_labels,
)
from sparse_pe.mdp._probabilities import check_stochastic
from sparse_pe.mdp._states import check_indices, real_array


def is_table(policy: Any) -> bool:
    return not (hasattr(policy, "predict") or callable(policy))


def policy_probabilities(policy: Any, states: NDArray[Any], n_actions: int) -> FloatArray:
    """Return the probability of each action at checked `states`, of shape (n, n_actions).

    A policy is an array or mapping of actions by state, a matrix or mapping of probabilities by
    state, a callable from an array of states to either, or an object whose `predict` is one.
    """
    choices = _numbered(*_choices(policy, states, NO_LABELS), n_actions)
    return _as_probabilities(choices, len(states), n_actions)


def target_probabilities(
    policy: Any, states: NDArray[Any], n_actions: int, labels: Labels
) -> tuple[FloatArray, Labels]:
    """Do as `policy_probabilities` in a log's labels, adding any actions that the log lacks."""
    choices, columns = _choices(policy, states, labels)
    is_matrix = choices.ndim == 2
    if labels.actions is None:
        choices = _numbered(choices, columns, n_actions)
        needed = choices.shape[1] if is_matrix else int(choices.max(initial=0)) + 1
        n_actions = max(n_actions, needed)
    else:
        names = _action_columns(columns, labels, choices.shape[1]) if is_matrix else []
        known = _extended(labels.actions, names if is_matrix else label_list(choices))
        n_added = labels.n_added + len(known) - len(labels.actions)
        labels, n_actions = replace(labels, actions=known, n_added=n_added), len(known)
        if choices.ndim == 1:
            choices = number_labels("policy", choices, known)
        else:
            choices = real_array("policy", choices)
            if names:
                choices = _spread(choices, number_labels("policy", names, known), n_actions)
    check_action_count("policy", len(states), n_actions)
    return _as_probabilities(choices, len(states), n_actions), labels


def one_hot(actions: IntArray, n_actions: int) -> FloatArray:
    """Return the probabilities of a policy that is certain of its `actions`."""
    return (actions[:, None] == np.arange(n_actions)).astype(np.float64)


def check_action_count(name: str, n_states: int, n_actions: int) -> None:
    if n_actions > limits.ACTIONS or n_states * n_actions > limits.STATE_ACTION_PAIRS:
        raise ValueError(
            f"{name} runs to action {n_actions - 1:,} on {n_states:,} states, and each pair needs "
            f"a value (limits: {limits.ACTIONS:,} actions, {limits.STATE_ACTION_PAIRS:,} pairs). "
            "Number the actions consecutively from 0, or let Transitions.from_frame label them."
        )


def _action_columns(columns: list[Any], labels: Labels, width: int) -> list[Any]:
    """Return the actions that a matrix's columns stand for, or none if they follow the labels."""
    assert labels.actions is not None
    if set(map(label_key, columns)) & set(map(label_key, labels.actions)):
        return columns
    # Compared with the log's own actions, so that a score reads a matrix as its fit did.
    is_wider = width > len(labels.actions) - labels.n_added
    return list(range(width)) if is_wider and labels.actions_are_below(width) else []


def _extended(known: NDArray[Any], taken: list[Any]) -> NDArray[Any]:
    """Add the actions that the log lacks. Numbers in place of text are a mistake, and stay out."""
    old = known.tolist()
    kinds, keys = {isinstance(action, str) for action in old}, set(map(label_key, old))
    new = [
        each
        for each in dict.fromkeys(map(label_key, dict.fromkeys(taken)))
        if each not in keys and isinstance(each, str) in kinds
    ]
    return np.array(old + new, dtype=object) if new else known


def _numbered(choices: NDArray[Any], columns: list[Any], n_actions: int) -> NDArray[Any]:
    """Return the choices where actions have no labels. Numbered columns may be in any order."""
    if isinstance(first := choices.flat[0], str):
        raise ArgumentError(
            f"policy gives labels such as {str(first)!r}, but here the actions are numbered from "
            "0. Give numbers, or a log from Transitions.from_frame with those labels."
        )
    choices = real_array("policy", choices)
    width = max(n_actions, len(columns))
    if not columns or not set(columns) <= set(range(width)):
        return choices
    return _spread(choices, [int(column) for column in columns], width)


def _spread(chances: NDArray[Any], actions: Any, n_actions: int) -> FloatArray:
    """Return a column for every action, from those of some."""
    table = np.zeros((len(chances), n_actions))
    table[:, actions] = chances
    return table


def _choices(policy: Any, states: NDArray[Any], labels: Labels) -> tuple[NDArray[Any], list[Any]]:
    """Return an action or a row of probabilities for each state, and any names of the columns."""
    named = labels.name_states(states)
    if is_table(policy):
        answers = _looked_up(policy, states, labels)
    else:
        check_column_order("data", labels.columns, getattr(policy, "feature_names_in_", None))
        answers = getattr(policy, "predict", policy)(named.copy())
    columns = column_names("policy", answers) or column_names("policy", policy)
    if isinstance(answers, list) and answers and all(isinstance(a, Mapping) for a in answers):
        columns = list(dict.fromkeys(action for each in answers for action in each))
        answers = [[each.get(action, 0.0) for action in columns] for each in answers]
    choices = _array(answers)
    if choices.ndim not in (1, 2) or len(choices) != len(states) or not choices.size:
        raise ValueError(
            "policy must give an action, or a row of probabilities, for each of the "
            f"{len(states)} states that it gets at once; got shape {choices.shape}."
        )
    return choices, columns


def _looked_up(table: Any, states: NDArray[Any], labels: Labels) -> Any:
    if states.ndim != 1:
        raise ValueError("policy must be a callable, not an array, when states are continuous.")
    named = labels.name_states(states).tolist()
    # On a log of plain arrays, an index that lacks some state is taken for no index at all.
    is_named = labels.columns is not None or labels.states is not None
    if hasattr(table, "loc") and (is_named or set(named) <= set(table.index)):
        if not table.index.is_unique:
            raise ValueError("policy must have one entry for each state, but its index repeats.")
        table = dict(zip(table.index, label_list(table.to_numpy()), strict=True))
    if isinstance(table, Mapping):
        if labels.states is not None:
            table, named = {label_key(k): v for k, v in table.items()}, [*map(label_key, named)]
        if missing := [state for state in named if state not in table]:
            raise ValueError(f"policy must have an entry for each state; it lacks {missing[0]!r}.")
        return [table[state] for state in named]
    table = _array(table)
    if table.ndim not in (1, 2) or len(table) <= states.max():
        raise ValueError(
            f"policy must have an entry for each state up to {states.max()}; "
            f"got shape {table.shape}."
        )
    return table[states]


def _array(choices: Any) -> NDArray[Any]:
    check_collected("policy", choices)
    try:
        return np.asarray(choices)
    except ValueError as error:
        raise ArgumentError(f"policy must be a rectangular array: {error}") from error


def _as_probabilities(choices: NDArray[Any], n_states: int, n_actions: int) -> FloatArray:
    if choices.shape == (n_states, n_actions):
        probabilities = choices.astype(np.float64)
        check_stochastic("policy", probabilities)
        return probabilities / probabilities.sum(axis=1, keepdims=True)
    if choices.shape != (n_states,):
        raise ValueError(
            f"policy must give an action, or {n_actions} probabilities, for each of "
            f"{n_states} states; got shape {choices.shape}."
        )
    actions = check_indices("policy", choices)
    if actions.max() >= n_actions:
        raise ValueError(
            f"policy takes action {actions.max()}, which is out of range for {n_actions} actions."
        )
    return one_hot(actions, n_actions)
