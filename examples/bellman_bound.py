"""
A lower bound on an optimal cost
================================

Any V with V(x) <= cost(x, u) + discount V(next state), for every x and u, lies below the optimal
cost. So find the largest such sum of squares. This follows de Farias and Van Roy, *The Linear
Programming Approach to Approximate Dynamic Programming* (2003), and Wang, O'Donoghue and Boyd,
*Approximate Dynamic Programming via Iterated Bellman Inequalities* (2015).

The inequality is imposed at sampled pairs. Its worst violation on a fine grid, over
1 - discount, is then taken off V.
"""

import cvxpy as cp
import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSProgram

DISCOUNT = 0.9


def pairs(n_states: int, n_actions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return states, their costs and their next states, each with a column for each action."""
    x, u = np.meshgrid(np.linspace(-1, 1, n_states), np.linspace(-1, 1, n_actions), indexing="ij")
    return x, x**2 + 0.5 * u**2, np.clip(x + 0.1 * np.sin(3 * x) + 0.2 * u, -1, 1)


def main() -> None:
    arguments = parse_arguments(__doc__)
    x, cost, after = (part.reshape(-1, 1) for part in pairs(61, 41))
    program = SoSProgram(RBF(0.7), x, n_components=4)
    bellman = program.values <= cost.ravel() + DISCOUNT * program.values_at(after)
    V = program.solve(cp.Maximize(program.integral([(-1, 1)]) - 1e-4 * program.trace), [bellman])

    x, cost, after = pairs(801, 201)
    states, optimal = x[:, :1], np.zeros(len(x))
    backed_up = cost + DISCOUNT * V(after.reshape(-1, 1)).reshape(after.shape)
    bound = V(states) - max(np.max(V(states) - backed_up.min(axis=1)), 0) / (1 - DISCOUNT)
    for _ in range(120):  # value iteration, which one dimension allows
        optimal = np.min(cost + DISCOUNT * np.interp(after, states[:, 0], optimal), axis=1)
    print(f"Mean optimal cost {optimal.mean():.3f}, mean bound {bound.mean():.3f}")
    print(f"The bound is below it by at least {np.min(optimal - bound):.4f}")

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(states, bound, color="#0072b2", lw=2, label="lower bound")
    axes.plot(states, optimal, "--", color="black", lw=1, label="optimal cost, by value iteration")
    axes.set(title="The Bellman inequality bounds the cost", xlabel="state", ylabel="cost")
    axes.legend(frameon=False)
    save(figure, arguments.output / "bellman_bound.png")


if __name__ == "__main__":
    main()
