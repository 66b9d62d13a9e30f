"""Small decision processes with known values: chains, grid worlds, Baird's star and a queue."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import ArgumentError, check_count, check_number, check_vector
from sparse_pe._matrices import Matrix
from sparse_pe.mdp._models import MarkovRewardProcess, TabularMDP
from sparse_pe.mdp._states import check_indices

__all__ = [
    "GridWorld",
    "baird_features",
    "baird_star",
    "boyan_chain",
    "boyan_features",
    "chain",
    "chain_policy",
    "four_rooms",
    "queue",
]

_STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


def chain(
    n_states: int = 50, *, reward_states: ArrayLike | None = None, success: float = 0.8
) -> TabularMDP:
    r"""Return the chain of Johns and Mahadevan, with steps :math:`s \to s \pm 1`.

    Action 0 goes left and action 1 right. A step that fails stays put or goes the other way,
    equally often. A step off either end stays put. `P` is sparse.

    Parameters
    ----------
    n_states : int, default=50
        The number of states, at least 2.
    reward_states : array-like of int, default=None
        Being in one of these pays 1. None takes the two that are a fifth of the way from
        each end: 9 and 40 of 50, which the paper counts as 10 and 41.
    success : float, default=0.8
        The probability of the intended step.

    Returns
    -------
    TabularMDP

    Examples
    --------
    >>> from sparse_pe.domains import chain, chain_policy
    >>> chain().value(chain_policy(), discount=0.9)[[0, 9, 24]].round(4)
    array([1.3209, 4.7814, 0.5543])
    """
    check_count("n_states", n_states, 2)
    check_number("success", success, 0, 1)
    if reward_states is None:
        inset = max(n_states // 5 - 1, 0)
        reward_states = [inset, n_states - 1 - inset]
    paying = check_indices("reward_states", reward_states)
    if paying.max() >= n_states:
        raise ValueError(f"reward_states has {paying.max()}, out of range for {n_states} states.")
    states = np.arange(n_states)
    left, stay, right = (_moves((states + step).clip(0, n_states - 1)) for step in (-1, 0, 1))
    failure = (1 - success) / 2
    P = [success * left + failure * (stay + right), success * right + failure * (stay + left)]
    R = np.zeros((n_states, 2))
    R[paying] = 1
    return TabularMDP(P, R)


def chain_policy() -> IntArray:
    r"""Return the optimal policy :math:`\pi^*` of the default `chain` at a discount of 0.9.

    It goes right in states 0–8 and 25–40, and left in 9–24 and 41–49.

    Examples
    --------
    >>> from sparse_pe.domains import chain_policy
    >>> chain_policy()[7:11]
    array([1, 1, 0, 0])
    """
    return np.repeat(np.array([1, 0, 1, 0], dtype=np.intp), [9, 16, 16, 9])


def boyan_chain(n_states: int = 13) -> MarkovRewardProcess:
    r"""Return Boyan's chain, whose value at a discount of 1 is :math:`V(s) = -2s`.

    A step goes down by one or two states, equally often, and pays −3. From state 1 it goes to 0
    and pays −2. State 0 pays nothing and ends the episode. Boyan starts at the last state.

    Parameters
    ----------
    n_states : int, default=13
        The number of states, at least 2.

    Returns
    -------
    MarkovRewardProcess

    Examples
    --------
    >>> from sparse_pe.domains import boyan_chain
    >>> boyan_chain().value(discount=1)[[12, 8, 4, 0]]
    array([-24., -16.,  -8.,   0.])
    """
    check_count("n_states", n_states, 2)
    states = np.arange(n_states)
    one, two = (_moves((states - step).clip(0), states > 0) for step in (1, 2))
    rewards = np.append([0.0, -2.0], np.full(n_states - 2, -3.0))
    return MarkovRewardProcess((one + two) / 2, rewards, termination=states == 0)


def boyan_features(n_states: int = 13, n_atoms: int = 4) -> FloatArray:
    """Return the atoms of `boyan_chain`, as a matrix of shape (n_states, n_atoms).

    Each atom is a tent that peaks at one of `n_atoms` evenly spaced states, starting from the last
    state. At a discount of 1 they represent the chain's values exactly, by default with weights
    (−24, −16, −8, 0).

    Examples
    --------
    >>> from sparse_pe.domains import boyan_features
    >>> boyan_features()[[12, 11]]
    array([[1.  , 0.  , 0.  , 0.  ],
           [0.75, 0.25, 0.  , 0.  ]])
    """
    check_count("n_states", n_states, 2)
    check_count("n_atoms", n_atoms, 2)
    places = np.arange(n_states)[::-1, None] * (n_atoms - 1) / (n_states - 1)
    return (1 - np.abs(places - np.arange(n_atoms))).clip(0)


def baird_star(reward: float = 0.0) -> TabularMDP:
    r"""Return Baird's star, on which every policy has :math:`V = \text{reward} / (1 - \gamma)`.

    From any of 7 states, action 0 goes to one of states 0 to 5, equally often, and action 1 goes
    to state 6. The usual target always takes action 1, and the log takes it with chance 1/7. With
    `baird_features` and those even weights, temporal-difference updates diverge.

    Parameters
    ----------
    reward : float, default=0
        What every step pays.

    Returns
    -------
    TabularMDP

    Examples
    --------
    >>> from sparse_pe.domains import baird_star
    >>> baird_star(reward=1).value([1] * 7, discount=0.99).round(6)
    array([100., 100., 100., 100., 100., 100., 100.])
    """
    check_number("reward", reward)
    centre = np.tile(np.arange(7) == 6, (7, 1))
    return TabularMDP([~centre / 6, centre], np.full((7, 2), reward))


def baird_features() -> FloatArray:
    """Return the atoms of `baird_star`, as a matrix of 7 states by 8 atoms.

    With weights :math:`w`, state s < 6 has the value :math:`2w_s + w_7`, and state 6 has
    :math:`w_6 + 2w_7`.

    Examples
    --------
    >>> from sparse_pe.domains import baird_features
    >>> baird_features()[5:]
    array([[0., 0., 0., 0., 0., 2., 0., 1.],
           [0., 0., 0., 0., 0., 0., 1., 2.]])
    """
    return np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])


def queue(
    n_states: int = 100,
    *,
    arrival: float = 0.2,
    service: ArrayLike = (0.2, 0.4, 0.6, 0.8),
    service_cost: float = 60.0,
) -> TabularMDP:
    r"""Return a queue whose server chooses its rate q, at a cost of :math:`s + c\,q^3` a step.

    The state s is the number of jobs. In a step one job arrives, or one leaves, or neither. A full
    queue turns arrivals away. The rewards are the costs, negated. `P` is sparse.

    Parameters
    ----------
    n_states : int, default=100
        One more than the most jobs, and at least 2.
    arrival : float, default=0.2
        The chance that a job arrives.
    service : array-like, default=(0.2, 0.4, 0.6, 0.8)
        For each action, the chance q that a job leaves. It is at most ``1 - arrival``.
    service_cost : float, default=60
        The factor c in the cost of serving.

    Returns
    -------
    TabularMDP

    Examples
    --------
    >>> from sparse_pe.domains import queue
    >>> queue().policy_iteration(discount=0.98)[0][[0, 10, 50]]  # faster as it fills
    array([0, 1, 2])
    """
    check_count("n_states", n_states, 2)
    check_number("arrival", arrival, 0, 1)
    check_number("service_cost", service_cost, 0)
    rates = check_vector("service", service)
    if rates.min() < 0 or rates.max() + arrival > 1 + 1e-12:
        raise ValueError(
            f"service must lie from 0 to 1 - arrival, {1 - arrival:g}; got {rates.tolist()}."
        )
    states = np.arange(n_states)
    down, stay, up = (_moves((states + step).clip(0, n_states - 1)) for step in (-1, 0, 1))
    P = [rate * down + max(1 - arrival - rate, 0) * stay + arrival * up for rate in rates]
    return TabularMDP(P, -(states[:, None] + service_cost * rates**3))


class GridWorld(TabularMDP):
    r"""A walk on a grid, with :math:`V(s) = E[\gamma^T]` for the number of steps T to a goal.

    The states are the cells that are not walls, row by row. Actions 0 to 3 go up, right, down
    and left, and a step into a wall or off the map stays put. As on the chain, the reward is
    for being in a state: a goal pays 1 and ends the episode, so its value is 1. `P` is sparse.

    Parameters
    ----------
    text_map : str or sequence of str
        Rows of equal length: "#" is a wall, "G" a goal, and "." is floor. Whitespace
        around the rows is dropped.
    slip : float, default=0.1
        The probability of a step to one side or the other of the intended direction.

    Attributes
    ----------
    shape : tuple of int
        The map's rows and columns.
    cells : ndarray of shape (n_states, 2)
        The row and column of each state.

    Examples
    --------
    >>> from sparse_pe.domains import GridWorld
    >>> world = GridWorld(["..G", ".##"], slip=0)
    >>> policy, values = world.policy_iteration(discount=0.5)
    >>> world.to_image(values)
    array([[0.25 , 0.5  , 1.   ],
           [0.125,   nan,   nan]])
    """

    def __init__(self, text_map: str | Sequence[str], *, slip: float = 0.1) -> None:
        check_number("slip", slip, 0, 1)
        grid = np.array([list(row) for row in _map_rows(text_map)])
        self.shape: tuple[int, int] = grid.shape[0], grid.shape[1]
        self.cells: IntArray = np.argwhere(grid != "#")
        states, goals = np.arange(len(self.cells)), grid[grid != "#"] == "G"
        numbers = np.full(np.add(self.shape, 2), -1)  # a border of walls
        numbers[tuple(self.cells.T + 1)] = states
        targets = (numbers[tuple((self.cells + 1 + step).T)] for step in _STEPS)
        moves = [_moves(np.where(to < 0, states, to), ~goals) for to in targets]
        P = [(1 - slip) * moves[a] + slip / 2 * (moves[a - 1] + moves[a - 3]) for a in range(4)]
        at_goal = np.repeat(goals[:, None], 4, axis=1)
        super().__init__(P, R=at_goal, termination=at_goal)

    def to_image(self, values: ArrayLike) -> FloatArray:
        """Lay a value for each state out on the map, with missing values (NaN) on the walls."""
        array = np.asarray(values, dtype=np.float64)
        if array.shape != (self.n_states,):
            raise ValueError(f"values must have shape ({self.n_states},); got {array.shape}.")
        image = np.full(self.shape, np.nan)
        image[tuple(self.cells.T)] = array
        return image


def four_rooms(room_size: int = 10, *, slip: float = 0.1) -> GridWorld:
    """Return four square rooms joined by four doors: :math:`4k^2 + 4` states for side k.

    Each door is in the middle of its wall, and the goal is in the bottom right corner.

    Parameters
    ----------
    room_size : int, default=10
        The side of a room, in cells.
    slip : float, default=0.1
        As in `GridWorld`.

    Returns
    -------
    GridWorld

    Examples
    --------
    >>> from sparse_pe.domains import four_rooms
    >>> four_rooms()
    <GridWorld: 404 states, 4 actions>
    """
    check_count("room_size", room_size)
    grid = np.full((2 * room_size + 1,) * 2, ".")
    doors = [room_size // 2, -1 - room_size // 2]
    grid[room_size] = grid[:, room_size] = "#"
    grid[room_size, doors] = grid[doors, room_size] = "."
    grid[-1, -1] = "G"
    return GridWorld(["".join(row) for row in np.pad(grid, 1, constant_values="#")], slip=slip)


def _moves(targets: IntArray, chances: ArrayLike = 1.0) -> Matrix:
    """Return the matrix that sends each state to its target."""
    n = len(targets)
    return sparse.csr_array((np.ones(n) * np.asarray(chances), (np.arange(n), targets)), (n, n))


def _map_rows(text_map: str | Sequence[str]) -> list[str]:
    if isinstance(text_map, str):
        text_map = text_map.strip().splitlines()
    rows = list(text_map) if np.iterable(text_map) else None
    if rows is None or not all(isinstance(row, str) for row in rows):
        raise ArgumentError("text_map must be a string, or a sequence of strings.")
    rows = [row.strip() for row in rows]
    symbols = set("".join(rows))
    if unknown := symbols - set("#G."):
        raise ValueError(f"text_map may hold only '#', 'G' and '.'; got {sorted(unknown)}.")
    if not symbols - {"#"}:
        raise ValueError("text_map must have a cell that is not a wall.")
    if len(lengths := {len(row) for row in rows}) > 1:
        raise ValueError(f"text_map must have rows of equal length; got {sorted(lengths)}.")
    return rows
