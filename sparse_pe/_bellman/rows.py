"""Models and samples, for state or action values, as rows of the Bellman equation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError
from sparse_pe._bellman.steps import Steps
from sparse_pe._matrices import Matrix, scale_rows
from sparse_pe.dictionaries._graphs import NeighborGraph, check_graph, laplacian
from sparse_pe.mdp._labels import NO_LABELS, Labels
from sparse_pe.mdp._models import MarkovRewardProcess, TabularMDP
from sparse_pe.mdp._policies import check_action_count, policy_probabilities
from sparse_pe.mdp._transitions import Transitions

Data = MarkovRewardProcess | TabularMDP | Transitions
UNIFORM = object()  # the policy that takes every action equally often, however many there are


@dataclass(frozen=True)
class BellmanRows:
    """Equations current @ v = rewards + discount * following @ v, each with a weight.

    v stacks a function's values at `points`, one block an action; state values have a
    single block. The matrices are sparse, and rows of `following` are zero after termination.
    """

    points: NDArray[Any]
    n_blocks: int
    current: Matrix
    following: Matrix
    rewards: FloatArray
    weights: FloatArray
    termination: FloatArray
    second: Matrix | None = None  #: an independent draw of `following`
    roughness: Matrix | None = None  #: the Laplacian's row at each equation's state
    counts: IntArray | None = None  #: the samples behind each equation; None for a model
    steps: Steps | None = None  #: the samples themselves
    members: Matrix | None = None  #: the weight of each sample in each equation

    @property
    def labels(self) -> Labels:
        return NO_LABELS if self.steps is None else self.steps.labels

    @property
    def has_target(self) -> bool:
        """Whether these are samples, for another policy than the one that drew them."""
        return self.steps is not None and self.steps.policy is not None

    @property
    def step_weight(self) -> float:
        """The mean weight of a sample, or of a model's equation."""
        count = len(self.weights) if self.counts is None else self.counts.sum()
        return float(self.weights.sum() / count)

    def stopping_rate(self, discount: float) -> float:
        """Return the share of the horizon that a step uses up, by the discount or by ending."""
        return 1 - discount * float(np.average(1 - self.termination, weights=self.weights))

    def merger(self) -> Matrix:
        """Return the matrix that gives every block the same values at the points."""
        return sparse.vstack([sparse.eye_array(len(self.points))] * self.n_blocks)

    def under(self, policy: FloatArray) -> "BellmanRows":
        """Take the next action from `policy`, of shape (points, actions)."""
        spread = self.merger() @ sparse.hstack([sparse.diags_array(column) for column in policy.T])
        spread = sparse.csr_array(spread)
        second = None if self.second is None else self.second @ spread
        steps = None if self.steps is None else replace(self.steps, policy=policy)
        return replace(self, following=self.following @ spread, second=second, steps=steps)

    def reweighted(self, factors: FloatArray) -> "BellmanRows":
        """Multiply each sample's weight by its factor, and drop the equations left with none."""
        assert self.members is not None
        members = scale_rows(factors, self.members)
        kept = np.flatnonzero(members.sum(axis=0))
        by_row = ("current", "following", "rewards", "termination", "second", "roughness")
        parts = {name: part[kept] for name in by_row if (part := getattr(self, name)) is not None}
        members = members[:, kept]
        counts = (members > 0).sum(axis=0)
        return replace(self, weights=members.sum(axis=0), counts=counts, members=members, **parts)

    def point_weights(self) -> FloatArray:
        """Return the weight of the equations at each point, over all actions."""
        return (self.current.T @ self.weights).reshape(self.n_blocks, -1).sum(axis=0)

    def residuals(self, values: FloatArray, discount: float) -> FloatArray:
        """Return the temporal-difference errors of stacked `values`."""
        return self.rewards + discount * (self.following @ values) - self.current @ values

    def residual_norm(self, values: FloatArray, discount: float) -> float:
        return float(np.sqrt(self.weights @ self.residuals(values, discount) ** 2))


def check_data(data: object) -> None:
    if not isinstance(data, Data):
        raise ArgumentError(
            "data must be a MarkovRewardProcess, a TabularMDP or Transitions; "
            f"got {type(data).__name__}."
        )


def bellman_rows(
    data: Data, *, action_values: bool, policy: Any, graph: Any, laplacian_kind: str
) -> BellmanRows:
    """Return the equations of `policy`, or of the policy that made the data."""
    check_data(data)
    if graph is not None and not isinstance(graph, NeighborGraph):
        graph = check_graph(graph)
    if isinstance(data, Transitions):
        rows = _sampled_rows(data, action_values, policy)
    elif isinstance(data, MarkovRewardProcess):
        if action_values or policy is not None:
            raise ValueError(
                "A MarkovRewardProcess has no actions: data must be a TabularMDP for policy "
                "or action_values=True."
            )
        rows = _model_rows([data.P], data.R, data.termination, data.weights)
    elif policy is None:
        raise ValueError("policy is needed to evaluate a TabularMDP: fit(data, policy=...).")
    elif action_values:
        rows = _model_rows(
            data.P, data.R.T.ravel(), data.termination.T.ravel(), np.ones(data.R.size)
        )
        if policy is not UNIFORM:
            rows = rows.under(policy_probabilities(policy, rows.points, rows.n_blocks))
    else:
        process = data.reward_process(policy)
        rows = _model_rows([process.P], process.R, process.termination, process.weights)
    if graph is not None:
        rows = _with_roughness(rows, graph, laplacian_kind)
    if policy is UNIFORM:
        return rows.under(np.full((len(rows.points), rows.n_blocks), 1 / rows.n_blocks))
    return rows


def _model_rows(
    matrices: list[Matrix], rewards: FloatArray, termination: FloatArray, weights: FloatArray
) -> BellmanRows:
    points, kept = np.arange(matrices[0].shape[0]), np.flatnonzero(weights > 0)
    following = sparse.vstack([sparse.csr_array(P) for P in matrices], format="csr")[kept]
    following.resize((len(kept), len(rewards)))
    current = picker(kept, len(rewards))
    return BellmanRows(
        points, len(matrices), current, following, rewards[kept], weights[kept], termination[kept]
    )


def picker(columns: IntArray, width: int, on: NDArray[np.bool_] | None = None) -> Matrix:
    """Return the matrix whose row i picks entry columns[i], or nothing where `on` is False."""
    rows = np.arange(len(columns)) if on is None else np.flatnonzero(on)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(columns), width))


def _sampled_rows(data: Transitions, action_values: bool, policy: Any) -> BellmanRows:
    if not data.weights.any():
        raise ValueError("weights must not be all zero.")
    steps = Steps.of(data)
    if action_values or policy is not None:
        check_action_count("actions", len(steps.points), steps.n_actions)
    if policy is not None and policy is not UNIFORM:
        steps = steps.under(policy)
    return _action_value_rows(steps, policy) if action_values else _state_value_rows(steps)


def _state_value_rows(steps: Steps) -> BellmanRows:
    weights = steps.data.weights * steps.ratios("Without action_values=True, policy")
    if not weights.any():
        raise ValueError("policy takes none of the logged actions. Log steps that follow it.")
    return _merged_rows(steps, 1, steps.visits, weights)


def _action_value_rows(steps: Steps, policy: Any) -> BellmanRows:
    data, n_points, n_blocks = steps.data, len(steps.points), steps.n_actions
    columns = steps.visits.copy()
    columns[0] += n_points * steps.actions
    if policy is None:
        if data.next_actions is None or data.second_next_states is not None:
            raise ValueError(
                "policy is needed for action values, unless the Transitions have "
                "next_actions and no second_next_states."
            )
        n_blocks = max(n_blocks, int(data.next_actions.max()) + 1)
        check_action_count("next_actions", n_points, n_blocks)
        columns[1] += n_points * data.next_actions * ~data.terminated
    rows = _merged_rows(steps, n_blocks, columns, data.weights)
    return rows if steps.policy is None else rows.under(steps.policy)


def _merged_rows(
    steps: Steps, n_blocks: int, columns: IntArray, weights: FloatArray
) -> BellmanRows:
    """Make equal steps one equation with their summed weight, which shrinks discrete data.

    `columns` is laid out as `steps.visits`, but holds positions among the stacked values.
    """
    data, points = steps.data, steps.points
    counted = np.flatnonzero(weights > 0)
    keys = np.vstack([columns, data.rewards]).T[counted]
    _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    kept, group = counted[first], group.ravel()
    members = sparse.csr_array((weights[counted], (counted, group)), (len(data), len(kept)))
    width = n_blocks * len(points)
    current, following, *second = (picker(row, width, row >= 0) for row in columns[:, kept])
    return BellmanRows(
        points,
        n_blocks,
        current,
        following,
        data.rewards[kept],
        members.sum(axis=0),
        data.terminated[kept].astype(float),
        second[0] if second else None,
        counts=np.bincount(group),
        steps=steps,
        members=members,
    )


def _with_roughness(rows: BellmanRows, graph: Any, kind: str) -> BellmanRows:
    """Add the graph's vertices to the points, and the Laplacian's rows to the equations."""
    L = sparse.csr_array(laplacian(graph, kind))
    old, discrete = rows.points, rows.points.ndim == 1
    if isinstance(graph, NeighborGraph) == discrete:
        wanted = "a weight matrix for integer" if discrete else "a NeighborGraph for continuous"
        raise ValueError(f"graph must be {wanted} states.")
    if discrete:
        if old.max() >= L.shape[0] or (rows.steps is None and len(old) != L.shape[0]):
            raise ValueError(f"graph has {L.shape[0]} vertices, but the states run to {old.max()}.")
        points, moved, nearest = np.arange(L.shape[0]), old, old
        vertices = points
    else:
        nearest = graph.nearest(old)
        points, where = np.unique(np.vstack([old, graph.vertices]), axis=0, return_inverse=True)
        moved, vertices = np.split(where.ravel(), [len(old)])

    def on_every_block(matrix: Matrix) -> Matrix:
        return sparse.csr_array(sparse.block_diag([matrix] * rows.n_blocks))

    move = on_every_block(picker(moved, len(points)))
    return replace(
        rows,
        points=points,
        current=rows.current @ move,
        following=rows.following @ move,
        second=None if rows.second is None else rows.second @ move,
        steps=None if rows.steps is None else rows.steps.among(points, moved),
        roughness=rows.current @ on_every_block(L[nearest] @ picker(vertices, len(points))),
    )
