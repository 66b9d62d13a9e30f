"""
Four rooms
==========

Compare selected atoms with the smoothest ones, from samples of a four-room grid world.
"""

import warnings

import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from sparse_pe import ValueEstimator, domains
from sparse_pe.dictionaries import DiffusionWavelets, ProtoValueFunctions, graph_from_transitions
from sparse_pe.plot import plot_atoms, plot_values
from sparse_pe.selection import OMP

DISCOUNT = 0.95
PICTURED = 20
UNSETTLED = ("cycle", "max_iter")
STYLES = {"smoothest": "o--", "selected": "o-"}


def estimate(atoms: np.ndarray, choice: str, budget: int, data) -> ValueEstimator:
    if choice == "smoothest":
        return ValueEstimator(atoms[:, :budget], discount=DISCOUNT, ridge=0).fit(data)
    estimator = ValueEstimator(atoms, discount=DISCOUNT, selector=OMP(budget), scheme="indirect")
    with warnings.catch_warnings():
        # The table puts a star on the fits that had not settled.
        warnings.filterwarnings(
            "ignore", "The indirect scheme|The fitted values", ConvergenceWarning
        )
        return estimator.fit(data)


def draw_values(grid, exact: np.ndarray, fits: dict) -> Figure:
    figure = Figure(figsize=(13, 6.8), layout="constrained")
    axes = figure.subplots(2, 4)
    scale = {"vmin": exact.min(), "vmax": exact.max()}
    plot_values(exact, grid, ax=axes[0, 0], **scale).set_title("Exact values")
    axes[1, 0].set_axis_off()
    bar = axes[1, 0].inset_axes((0.05, 0.9, 0.9, 0.06))
    figure.colorbar(axes[0, 0].images[0], cax=bar, orientation="horizontal", label="value")
    for row, name in zip(axes[:, 1:], dict.fromkeys(name for name, _ in fits), strict=True):
        for ax, choice in zip(row, STYLES, strict=False):
            values = fits[name, choice][PICTURED].predict(np.arange(grid.n_states))
            plot_values(values, grid, ax=ax, **scale).set_title(f"{name}\n{PICTURED} {choice}")
        plot_atoms(fits[name, "selected"][PICTURED], grid, max_atoms=9, ax=row[2])
        row[2].set_title("The largest selected terms")
    return figure


def main() -> None:
    arguments = parse_arguments(__doc__)
    budgets = (10, PICTURED) if arguments.quick else (5, 10, PICTURED, 40, 80)
    grid = domains.four_rooms(room_size=10)
    policy, exact = grid.policy_iteration(DISCOUNT)
    # A random walk finds the graph. Single steps from random states weight all states alike,
    # where whole episodes of the policy would miss the far corners.
    graph = graph_from_transitions(grid.sample(20_000, random_state=0), grid.n_states)
    data = grid.sample(20_000, policy, episode_length=1, random_state=1)
    states = np.arange(grid.n_states)
    dictionaries = {
        "Proto-value functions": ProtoValueFunctions(graph),
        "Diffusion wavelets": DiffusionWavelets(graph, orthonormal=True),
    }

    def error(estimator: ValueEstimator) -> float:
        return np.linalg.norm(estimator.predict(states) - exact) / np.linalg.norm(exact)

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    ax, fits = figure.subplots(), {}
    print(f"{grid.n_states} states, {len(data):,} transitions. Relative error by number of atoms:")
    print(" " * 34 + "".join(f"{budget:>7}" for budget in budgets))
    for number, (name, dictionary) in enumerate(dictionaries.items()):
        atoms = dictionary.fit_transform(states)
        for choice, style in STYLES.items():
            fits[name, choice] = {k: estimate(atoms, choice, k, data) for k in budgets}
            errors, label = [error(fit) for fit in fits[name, choice].values()], f"{name}, {choice}"
            ax.loglog(budgets, errors, style, color=f"C{number}", label=label)
            stars = [" *"[fit.stop_reason_ in UNSETTLED] for fit in fits[name, choice].values()]
            print(f"{label:35}" + "".join(map("{:6.3f}{}".format, errors, stars)))
    floor = error(ValueEstimator(np.eye(grid.n_states), discount=DISCOUNT).fit(data))
    print(f"One feature a state: {floor:.3f}\n* The indirect scheme had not settled.")
    ax.axhline(floor, color="0.4", linestyle=":", label="One feature a state")
    ax.set_xticks(budgets, labels=budgets)
    ax.set_xticks([], minor=True)
    ax.set(xlabel="number of atoms $k'$", ylabel="relative error of the values")
    ax.set_title(f"Four rooms: {grid.n_states} states, {len(data):,} transitions")
    ax.legend()
    save(figure, arguments.output / "four_rooms_errors.png")
    save(draw_values(grid, exact, fits), arguments.output / "four_rooms_values.png")


if __name__ == "__main__":
    main()
