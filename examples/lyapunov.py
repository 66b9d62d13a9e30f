"""
A Lyapunov function
===================

Find a V that is zero at a damped pendulum's rest, non-negative everywhere, and falls along the
motion at each sampled state. This follows Papachristodoulou and Prajna, *On the Construction of
Lyapunov Functions using the Sum of Squares Decomposition* (2002), with a kernel in place of
polynomials. The fall is imposed only at the samples, so it is then checked on new states.
"""

import cvxpy as cp
import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSProgram


def velocity(X: np.ndarray) -> np.ndarray:
    return np.column_stack([X[:, 1], -np.sin(X[:, 0]) - 0.5 * X[:, 1]])


def grid(count: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[np.linspace(-2, 2, count)] * 2), axis=-1).reshape(-1, 2)


def main() -> None:
    arguments = parse_arguments(__doc__)
    X = grid(20)
    program = SoSProgram(RBF(3.0), X, n_components=20)
    change = cp.sum(cp.multiply(program.gradient_at(X), velocity(X)), axis=1)
    constraints = [program.values_at([[0, 0]]) == 0, change <= -0.1 * np.sum(X**2, axis=1)]
    V = program.solve(program.trace, constraints)
    new = np.random.default_rng(0).uniform(-2, 2, (10_000, 2))
    falls = np.sum(V.gradient(new) * velocity(new), axis=1) < 0
    print(f"V falls at {falls.sum():,} of {len(new):,} new states.")

    figure = Figure(figsize=(6.4, 5.2), layout="constrained")
    axes, fine, side = figure.subplots(), grid(80), np.linspace(-2, 2, 80)
    figure.colorbar(axes.contourf(side, side, V(fine).reshape(80, 80), 14, cmap="Blues"), label="V")
    flow = velocity(fine).T.reshape(2, 80, 80)
    axes.streamplot(side, side, *flow, color="#d55e00", density=0.6, linewidth=0.9)
    axes.set_ylim(-2, 2)
    axes.set(title="The motion crosses the levels of V inwards", xlabel="angle", ylabel="speed")
    save(figure, arguments.output / "lyapunov.png")


if __name__ == "__main__":
    main()
