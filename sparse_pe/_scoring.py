"""The squared error of a value function, against what held-out data say of its own policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray
from posfn._stored import Part
from sparse_pe._bellman.replay import Replay
from sparse_pe._bellman.steps import Steps
from sparse_pe.mdp._labels import Labels, listed
from sparse_pe.mdp._models import TabularMDP
from sparse_pe.mdp._policies import policy_probabilities, target_probabilities
from sparse_pe.mdp._transitions import Transitions

Values = Callable[[NDArray[Any]], FloatArray]

_UNSEEN_SHARE = 0.1  # the most of a return that a score lets anything but the data supply
_HOPELESS_SHARE = 0.5  # off policy, the score is refused if three quarters of the steps pass this


@dataclass(frozen=True)
class TargetPolicy(Part):
    """The policy of a fit, kept for its score."""

    policy: Any
    is_storable: bool

    def __reduce__(self) -> tuple[type, tuple[Any, bool]]:
        # A lambda cannot be pickled, and a script's function cannot be loaded elsewhere.
        return TargetPolicy, (self.policy if self.is_storable else None, self.is_storable)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TargetPolicy":
        return self  # or __reduce__ would drop the policy from a copy too


def error_against_returns(predict: Values, data: Transitions, discount: float) -> float:
    """Judge values of the logging policy. The estimate completes a trajectory that was cut."""
    values, onward = predict(data.states), predict(data.next_states)
    if values.ndim == 2:
        values = _at_actions(values, data.actions)
        greedy = data.next_actions is None
        onward = onward.max(axis=1) if greedy else _at_actions(onward, data.next_actions)
    returns = data.returns(discount, bootstrap=onward)
    unseen = data.returns(discount, bootstrap=np.ones(len(data))) - data.returns(discount)
    return _mean_square(values - returns, unseen, data.weights)


def error_against_replay(predict: Values, data: Transitions, discount: float, policy: Any) -> float:
    """Judge values of `policy`, whose returns the log does not show."""
    steps = Steps.of(data).under(policy)
    replay, here, there = Replay.of(steps, discount), steps.here, steps.there
    values = predict(data.states)
    if values.ndim == 2:
        onward = np.where(there >= 0, discount, 0.0)
        pairs = np.unique(here * steps.n_actions + steps.actions, return_inverse=True)[1]
        mass = np.bincount(pairs, data.weights)[pairs]
        shares = data.weights / np.where(mass > 0, mass, 1.0)
        backups = data.rewards + onward * replay.values[there]
        errors = _at_actions(values, data.actions) - np.bincount(pairs, shares * backups)[pairs]
        unseen = np.bincount(pairs, shares * onward * replay.guessed[there])[pairs].astype(float)
    else:
        errors, unseen = values - replay.values[here], replay.guessed[here]
    if np.quantile(unseen[data.weights > 0], 0.25) > _HOPELESS_SHARE:
        raise ValueError(
            "data cannot score the target policy: from most of its states, that policy soon takes "
            "an action that data lacks there. Score on more steps, or use fewer folds."
        )
    return _mean_square(errors, unseen, data.weights)


def error_against_model(
    values: FloatArray, mdp: TabularMDP, discount: float, policy: Any, labels: Labels
) -> float:
    """Judge values of `policy` at every state, from a fit whose log had these `labels`.

    That log may have lacked some of the model's actions, or have had them in another order.
    """
    actions = np.arange(values.shape[1] if values.ndim == 2 else 0)
    if labels.actions is not None and labels.actions_are_below(mdp.n_actions):
        states, actions = np.arange(mdp.n_states), labels.name_actions(actions).astype(int)
        chances, labels = target_probabilities(policy, states, len(labels.actions), labels)
        numbers = labels.name_actions(np.arange(chances.shape[1]))
        policy = chances @ policy_probabilities(numbers, np.arange(len(numbers)), mdp.n_actions)
    elif len(actions) and (labels.actions is not None or len(actions) > mdp.n_actions):
        raise ValueError(
            f"data has actions 0 to {mdp.n_actions - 1}, but the fit has "
            f"{listed(labels.name_actions(actions).tolist())}."
        )
    if values.ndim == 1:
        return float(np.mean((values - mdp.value(policy, discount)) ** 2))
    return float(np.mean((values - mdp.action_values(policy, discount)[:, actions]) ** 2))


def _at_actions(values: FloatArray, actions: Any) -> FloatArray:
    if actions.max() >= values.shape[1]:
        raise ValueError(
            f"data takes action {actions.max()}, but the fit saw only {values.shape[1]} action(s)."
        )
    return values[np.arange(len(values)), actions]


def _mean_square(errors: FloatArray, unseen: FloatArray, weights: FloatArray) -> float:
    """Average over the steps whose yardstick is mostly data, and at least the best quarter.

    `unseen` is the share of each step's return that the data did not supply.
    """
    counted = weights > 0
    counted &= unseen <= max(_UNSEEN_SHARE, np.quantile(unseen[counted], 0.25)) + 1e-9
    return float(np.average(errors[counted] ** 2, weights=weights[counted]))
