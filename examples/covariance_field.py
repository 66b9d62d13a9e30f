"""
A field of covariance matrices
==============================

Regress the outer products yy' on x. With ``order=2`` the fit is a positive semidefinite matrix at
every x, however noisy the products are. This follows Muzellec, Bach and Rudi, *Learning PSD-valued
Functions using Kernel Sums-of-Squares* (2021).
"""

import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSProgram


def root(x: np.ndarray) -> np.ndarray:
    """Return a root of the true covariance, an ellipse that turns and thins as x grows."""
    cos, sin = np.cos(2.5 * x), np.sin(2.5 * x)
    return np.moveaxis([[cos, -0.7 * (1 - x) * sin], [sin, 0.7 * (1 - x) * cos]], -1, 0)


def main() -> None:
    arguments = parse_arguments(__doc__)
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1_000, 1))
    y = root(X[:, 0]) @ rng.normal(size=(len(X), 2, 1))
    program = SoSProgram(RBF(0.5), X, n_components=5, order=2)
    covariance = program.solve(program.objective(y @ y.mT, alpha=1.0))
    least = np.linalg.eigvalsh(covariance(np.linspace(-1, 2, 3_001)[:, None])).min()
    print(f"The least eigenvalue from x = -1 to 2 is {least:.1e}.")

    figure = Figure(figsize=(10, 2.6), layout="constrained")
    axes, places = figure.subplots(), np.linspace(0.05, 0.95, 9)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = 0.04 * np.array([np.cos(angles), np.sin(angles)])
    values, vectors = np.linalg.eigh(covariance(places[:, None]))
    fitted = vectors * np.sqrt(np.abs(values))[:, None]
    for roots, style, label in ((root(places), "k--", "truth"), (fitted, "C0-", "fit")):
        across, up = np.moveaxis(roots @ circle, 0, -1)
        axes.plot(places + across, up, style)[0].set_label(label)
    axes.set(title="The covariance of y at nine values of x", xlabel="x", yticks=[], aspect="equal")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    save(figure, arguments.output / "covariance_field.png")


if __name__ == "__main__":
    main()
