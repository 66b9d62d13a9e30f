"""
The three cones
===============

Fit one data set on the three cones, with the same kernel and the same penalty.
"""

import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.gaussian_process.kernels import Matern

from posfn import SoSRegressor

CONES = {
    "full": r"any $Q \succeq 0$",
    "diagonal": r"$G\,\mathrm{diag}(a)$ has no negative eigenvalue",
    "symmetrized": r"$G\,\mathrm{diag}(a) + \mathrm{diag}(a)\,G \succeq 0$",
}


def truth(X: np.ndarray) -> np.ndarray:
    return np.maximum(0, np.sin(2 * np.pi * X[:, 0]))


def main() -> None:
    arguments = parse_arguments(__doc__)
    # The symmetrized cone needs a well-conditioned G: few points, and a kernel rougher than RBF.
    kernel = Matern(0.3, nu=1.5)
    X = np.linspace(0, 1, 10 if arguments.quick else 13)[:, None]
    y = truth(X) + np.random.default_rng(0).normal(scale=0.04, size=len(X))
    grid = np.linspace(0, 1, 400)[:, None]

    figure = Figure(figsize=(12, 4.2), layout="constrained")
    figure.suptitle("The larger the cone, the lower the objective. Every fit is non-negative.")
    panels = figure.subplots(1, 3, sharey=True)
    print(f"{'cone':12}{'objective':>10}{'solver':>10}{'gap':>9}{'converged':>11}")
    for axes, (cone, constraint) in zip(panels, CONES.items(), strict=True):
        model = SoSRegressor(kernel, alpha=1e-3, cone=cone, fit_intercept=False).fit(X, y)
        certificate = model.certificate_
        print(
            f"{cone:12}{certificate.objective:10.4f}{certificate.solver:>10}"
            f"{certificate.gap:9.0e}{certificate.converged!s:>11}"
        )
        axes.axhline(0, color="0.8", lw=0.8)
        axes.plot(grid, truth(grid), "--", color="0.5", label=r"max(0, sin $2\pi x$)")
        axes.plot(grid, model.predict(grid), color="#0072b2", lw=2, label="fit")
        axes.plot(X, y, "o", color="black", ms=4, label="noisy data")
        axes.set(title=f"{cone}: objective {certificate.objective:.3g}\n{constraint}", xlabel="x")
    panels[0].set_ylabel("f(x)")
    panels[0].legend(frameon=False)
    save(figure, arguments.output / "three_cones.png")


if __name__ == "__main__":
    main()
