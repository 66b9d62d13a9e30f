"""
A global minimum from samples
=============================

Find the largest level c for which h - c is a sum of squares at the sampled points. The
constraints' multipliers add up to 1, and their mean point estimates where the minimum lies. This
follows Rudi, Marteau-Ferey and Bach, *Finding Global Minima via Kernel Approximations* (2020).
"""

import cvxpy as cp
import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.gaussian_process.kernels import Matern

from posfn import SoSProgram

BEST = np.array([0.3, -0.2])


def h(X: np.ndarray) -> np.ndarray:
    return np.sum((X - BEST) ** 2 + 0.3 * (1 - np.cos(7 * (X - BEST))), axis=-1)


def main() -> None:
    arguments = parse_arguments(__doc__)
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    program = SoSProgram(Matern(1.5, nu=3.5), X, fit_intercept=False, n_components=None)
    level = cp.Variable()
    above = program.values + level == h(X)
    program.solve(cp.Maximize(level - 1e-5 * program.trace), [above])
    found, sampled = above.dual_value @ X, X[h(X).argmin()]
    print(f"The minimum is 0 at {BEST}. The level is {level.value:.4f}.")
    print(f"From the multipliers: h = {h(found):.4f} at {found.round(3)}")
    print(f"The best sample:      h = {h(sampled):.4f} at {sampled.round(3)}")

    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes, grid = figure.subplots(), np.meshgrid(*[np.linspace(-1, 1, 150)] * 2)
    filled = axes.contourf(*grid, h(np.stack(grid, axis=-1)), 20, cmap="Blues")
    figure.colorbar(filled, label="h")
    axes.plot(*X.T, ".", color="0.2", ms=3, label="samples")
    axes.plot(*sampled, "s", color="#009e73", label="best sample")
    axes.plot(*found, "o", color="#d55e00", ms=9, label="from the multipliers")
    axes.plot(*BEST, "+", color="black", ms=14, label="true minimum")
    axes.set(title="The minimum is found between the samples", xlabel="$x_1$", ylabel="$x_2$")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, columnspacing=1)
    save(figure, arguments.output / "global_minimum.png")


if __name__ == "__main__":
    main()
