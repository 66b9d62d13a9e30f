"""
Johns and Mahadevan's figures
=============================

Run and draw the experiments behind Figures 1 to 18 of Johns and Mahadevan (2009).

``--quick`` draws only Figures 1 and 10, as in the manual's gallery.

Unlike in the paper, states count from 0, and Figure 4 shows the Bellman error's norm, not its
square. Figure 3 uses five evenly spaced values of ``xi``, no smoothing and a refitted LASSO. Where
Figure 7 says "no path", LARS's first atom has a negative diagonal entry, which uniform weights
allow, so its weight would oppose its correlation.
"""

import warnings
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from _common import parse_arguments, save
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from posfn import SolverError
from sparse_pe import MarkovRewardProcess, ValueEstimator, domains
from sparse_pe.dictionaries import DiffusionWavelets, ProtoValueFunctions, graph_from_model
from sparse_pe.plot import plot_history, plot_values
from sparse_pe.selection import LARS, OMP, ORMP, Lasso

DISCOUNT = 0.9
BUDGETS = (4, 8, 12)
TABLE_1 = (50, 41, 28, 21, 16, 11, 8, 6, 4, 3)
PVF, FULL, COARSE, ORTHONORMAL = "PVFs", "all wavelets", "wavelets from level 3", "orthonormal"
SELECTORS = {"OMP": OMP(normalize=False), "ORMP": ORMP(), "LASSO": Lasso(), "LARS": LARS()}


class Panel(NamedTuple):
    """One method, run with each of several budgets of atoms."""

    selector: str
    criterion: str
    refit: bool = False
    budgets: tuple[int, ...] = BUDGETS
    smoothing: float = 0.0
    xi: float = 0.5

    def __str__(self) -> str:
        name = f"{self.selector}-{self.criterion.upper()}" + " refitted" * self.refit
        return name + (f", xi={self.xi:g}" if self.criterion == "h2" else "")


class Experiment(NamedTuple):
    scheme: str
    dictionary: str
    panels: list[Panel]
    smoothings: tuple[float, ...] = (0.0, 0.1)
    history: bool = False


def panels(selectors: str, criteria: str, **options) -> list[Panel]:
    return [Panel(*pair, **options) for pair in product(selectors.split(), criteria.split())]


FP = panels("OMP LASSO", "fp") + panels("LASSO", "fp", refit=True)
LARS_FP = panels("LARS", "fp") + panels("LARS", "fp", refit=True)
BR = panels("ORMP", "br") + panels("OMP LASSO", "br", budgets=(*BUDGETS, 20))
BR += panels("LASSO", "br", budgets=(*BUDGETS, 20), refit=True)
H2 = [
    Panel(selector, "h2", refit=selector == "LASSO", budgets=(12,), xi=xi)
    for selector, xi in product(("OMP", "LASSO"), (0, 0.25, 0.5, 0.75, 1))
]
EXPERIMENTS = {
    1: Experiment("direct", PVF, FP),
    2: Experiment("direct", PVF, BR),
    3: Experiment("direct", PVF, H2, (0.0,)),
    4: Experiment("indirect", PVF, panels("OMP", "fp br"), history=True),
    5: Experiment("indirect", PVF, panels("ORMP", "fp br")),
    6: Experiment("indirect", PVF, panels("LASSO", "fp br")),
    7: Experiment("direct", FULL, FP + LARS_FP),
    8: Experiment("direct", COARSE, FP + LARS_FP),
    9: Experiment("direct", ORTHONORMAL, FP),
    10: Experiment("direct", FULL, panels("ORMP", "br")),
    11: Experiment("direct", COARSE, BR),
    12: Experiment("direct", ORTHONORMAL, BR),
    13: Experiment("indirect", FULL, panels("OMP ORMP LASSO LARS", "fp"), (0.0,)),
    14: Experiment("indirect", COARSE, panels("OMP ORMP LASSO LARS", "fp"), (0.0,)),
    15: Experiment("indirect", ORTHONORMAL, panels("OMP ORMP LASSO", "fp"), (0.0,)),
    16: Experiment("indirect", FULL, panels("OMP ORMP LASSO LARS", "br"), (0.0,)),
    17: Experiment("indirect", COARSE, panels("OMP ORMP LASSO LARS", "br"), (0.0,)),
    18: Experiment("indirect", ORTHONORMAL, panels("OMP ORMP LASSO", "br"), (0.0,)),
}


class Fit(NamedTuple):
    """The outcome of one budget. Where the LASSO path does not exist there is no estimator."""

    budget: int
    estimator: ValueEstimator | None = None
    values: np.ndarray | None = None
    error: float = np.nan

    def __str__(self) -> str:
        if self.estimator is None:
            return f"{self.budget}: no path"
        unsettled = self.estimator.stop_reason_ in ("cycle", "max_iter")
        return f"{self.budget}: {self.error:.3f}" + "*" * unsettled


def fit_panel(panel: Panel, scheme: str, atoms, graph, process: MarkovRewardProcess) -> list[Fit]:
    exact, fits = process.value(DISCOUNT), []
    for budget in panel.budgets:
        estimator = ValueEstimator(
            atoms,
            discount=DISCOUNT,
            criterion=panel.criterion,
            xi=panel.xi,
            selector=clone(SELECTORS[panel.selector]).set_params(n_nonzero_coefs=budget),
            scheme=scheme,
            refit=panel.refit or "auto",
            smoothing=panel.smoothing,
            graph=graph,
        )
        try:
            with warnings.catch_warnings():
                # The paper stops after ten passes, and a star marks the fits that had not settled.
                # Those that blow up are part of its findings.
                warnings.filterwarnings(
                    "ignore", "The indirect scheme|The fitted values", ConvergenceWarning
                )
                values = estimator.fit(process).predict(np.arange(len(exact)))
        except SolverError:
            fits.append(Fit(budget))
        else:
            error = np.linalg.norm(values - exact) / np.linalg.norm(exact)
            fits.append(Fit(budget, estimator, values, error))
    return fits


def draw(title: str, results: dict[Panel, list[Fit]], exact: np.ndarray, experiment: Experiment):
    n_rows = 2 if len(results) > 4 or len(experiment.smoothings) > 1 else 1
    n_columns = len(results) // n_rows * (1 + experiment.history)
    width, height = 3.3 * max(n_columns, 2), 2.7 * n_rows + 0.8
    figure = Figure(figsize=(width, height))
    # Fixed margins, since a layout engine would take longer than the experiments.
    margins = {"left": 0.65 / width, "right": 1 - 0.1 / width, "bottom": 0.5 / height}
    figure.subplots_adjust(**margins, top=1 - 0.85 / height, wspace=0.27, hspace=0.4)
    figure.suptitle(f"{title}\nLegends give atoms: relative error (* not settled)", fontsize=10)
    axes = iter(figure.subplots(n_rows, n_columns, squeeze=False).flat)
    for panel, fits in results.items():
        ax = plot_values(exact, ax=next(axes), color="0.75", linewidth=3, label="exact")
        ax.set_title(f"{panel}, smoothing={panel.smoothing:g}", fontsize=9)
        history_ax = next(axes) if experiment.history else None
        for number, fit in enumerate(fits):
            style = {"color": f"C{number}", "linewidth": 1.2, "label": str(fit)}
            if fit.estimator is None:
                ax.plot([], [], **style)
                continue
            plot_values(fit.values, ax=ax, **style)
            if history_ax is not None:
                plot_history(fit.estimator, ax=history_ax, **style)
        ax.locator_params(nbins=4)
        ax.legend(fontsize=7, loc="upper center", handlelength=1, frameon=False)
    return figure


def run(number: int, atoms, graph, process: MarkovRewardProcess, output: Path) -> str:
    """Fit and draw one figure, and return its table of errors."""
    experiment = EXPERIMENTS[number]
    results = {}
    for smoothing, method in product(experiment.smoothings, experiment.panels):
        panel = method._replace(smoothing=smoothing)
        results[panel] = fit_panel(panel, experiment.scheme, atoms, graph, process)
    title = f"Figure {number}: {experiment.scheme}, {experiment.dictionary}"
    title += f" ({atoms.shape[1]} atoms)"
    figure = draw(title, results, process.value(DISCOUNT), experiment)
    save(figure, output / f"paper_figure_{number:02}.png")
    rows = [
        f"  {panel!s:27} smoothing={panel.smoothing:<5g}" + "".join(f"{fit!s:12}" for fit in fits)
        for panel, fits in results.items()
    ]
    return "\n".join([title, *map(str.rstrip, rows)])


def main() -> None:
    n_jobs = {"type": int, "default": -1, "help": "how many processes (default: one a core)"}
    arguments = parse_arguments(__doc__, n_jobs=n_jobs)

    chain = domains.chain()
    process, graph = chain.reward_process(domains.chain_policy()), graph_from_model(chain)
    dictionaries = {
        PVF: ProtoValueFunctions(graph),
        FULL: DiffusionWavelets(graph),
        COARSE: DiffusionWavelets(graph, min_level=3),
        ORTHONORMAL: DiffusionWavelets(graph, orthonormal=True),
    }
    states = np.arange(chain.n_states)
    atoms = {name: dictionary.fit_transform(states) for name, dictionary in dictionaries.items()}
    tables = Parallel(1 if arguments.quick else arguments.n_jobs)(
        delayed(run)(number, atoms[experiment.dictionary], graph, process, arguments.output)
        for number, experiment in EXPERIMENTS.items()
        if not arguments.quick or number in (1, 10)
    )
    print("\nScaling functions at each level")
    print("  Table 1:", *TABLE_1)
    print("  Ours:   ", *(phi.shape[1] for phi in dictionaries[FULL].scaling_functions_))
    print("Our wavelets:", *(psi.shape[1] for psi in dictionaries[FULL].wavelets_))
    print("\nAtoms: relative error. A star marks an indirect fit that had not settled.")
    print(*tables, sep="\n")


if __name__ == "__main__":
    main()
