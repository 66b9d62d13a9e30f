"""
Non-negative value functions
============================

Compare non-negative value functions with linear ones, at equal atoms and equal parameters.
"""

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from _common import parse_arguments, save
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sparse_pe import (
    NonNegativeValueEstimator,
    SoSValueEstimator,
    Transitions,
    ValueEstimator,
    collect_transitions,
    domains,
)
from sparse_pe.dictionaries import (
    NeighborGraph,
    ProtoValueFunctions,
    graph_from_model,
    graph_from_transitions,
)
from sparse_pe.selection import OMP, Lasso

SMOOTHINGS = (0.001, 0.01, 0.1)
STYLES = {
    "LSTD": ("0.1", "o-"),
    "Clipped LSTD": ("0.55", "x--"),
    "LASSO-TD": ("C4", "v-"),
    "Laplacian BR": ("C5", "^-"),
    "OMP": ("C0", "d-"),
    "Non-negative linear": ("C2", "+:"),
    "SoS, fixed point": ("C3", "s-"),
    "SoS, BR": ("C1", "s--"),
    "SoS, BR, OMP atoms": ("C6", "s:"),
}


class Task(NamedTuple):
    name: str
    data: Any
    discount: float
    atoms: Any  # a matrix or a transformer, smoothest atom first
    graph: Any
    states: np.ndarray
    values: np.ndarray


class Result(NamedTuple):
    method: str
    atoms: int
    parameters: int
    error: float
    least: float
    seconds: float
    converged: bool


def chain() -> Task:
    mdp = domains.chain()
    process, graph = mdp.reward_process(domains.chain_policy()), graph_from_model(mdp)
    states = np.arange(mdp.n_states)
    atoms = ProtoValueFunctions(graph).fit_transform(states)
    return Task("Chain, from the model", process, 0.9, atoms, graph, states, process.value(0.9))


def rooms() -> Task:
    grid = domains.four_rooms(room_size=6)
    policy, values = grid.policy_iteration(0.8)
    graph = graph_from_transitions(grid.sample(10_000, random_state=0), grid.n_states)
    data = grid.sample(5_000, policy, episode_length=1, random_state=1)
    states = np.arange(grid.n_states)
    atoms = ProtoValueFunctions(graph).fit_transform(states)
    return Task("Four rooms, 5,000 samples", data, 0.8, atoms, graph, states, values)


class StartAnywhere(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"low": -1.2, "high": 0.45})


def drive(n_steps: int, seed: int) -> Transitions:
    """Push the way that the car moves, at a cost of 1 a step."""
    with StartAnywhere(gymnasium.make("MountainCar-v0")) as env:
        log = collect_transitions(env, n_steps, lambda s: 2 * (s[:, 1] >= 0), random_state=seed)
    return Transitions(
        states=log.states,
        rewards=-log.rewards,
        next_states=log.next_states,
        terminated=log.terminated,
        truncated=log.truncated,
    )


def mountain_car(n_steps: int) -> Task:
    data, held_out, discount = drive(n_steps, 0), drive(2 * n_steps, 1), 0.95
    # The task and the policy are deterministic, so one finished episode gives exact values.
    returns, value = np.empty(len(held_out)), np.nan
    for step in reversed(range(len(held_out))):
        if held_out.terminated[step] or held_out.truncated[step]:
            value = 0.0 if held_out.terminated[step] else np.nan
        returns[step] = value = held_out.rewards[step] + discount * value
    known = np.isfinite(returns)
    graph = NeighborGraph(data.states, n_vertices=400)
    atoms = ProtoValueFunctions(graph, n_components=120)
    name = f"MountainCar, {n_steps:,} samples"
    return Task(name, data, discount, atoms, graph, held_out.states[known], returns[known])


def smoothest(task: Task, count: int) -> Any:
    if isinstance(task.atoms, np.ndarray):
        return task.atoms[:, :count]
    return clone(task.atoms).set_params(n_components=count)


def measure(method: str, estimator: Any, task: Task) -> Result:
    start = time.perf_counter()
    with warnings.catch_warnings():
        # The table puts a star on the fits that did not converge.
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator.fit(task.data)
    seconds = time.perf_counter() - start
    values = estimator.predict(task.states)
    if method == "Clipped LSTD":
        values = np.maximum(values, 0)
    error = np.linalg.norm(values - task.values) / np.linalg.norm(task.values)
    squares = isinstance(estimator, SoSValueEstimator)
    selects = getattr(estimator, "selector", None) is not None
    k = len(estimator.support_) if selects or squares else estimator.coef_.size
    parameters = k * (k + 1) // 2 if squares else k
    converged = estimator.certificate_.converged
    return Result(method, k, parameters, error, values.min(), seconds, converged)


def linear_fits(task: Task, count: int) -> Iterator[Result]:
    atoms, common = smoothest(task, count), {"discount": task.discount}
    for method in ("LSTD", "Clipped LSTD"):
        yield measure(method, ValueEstimator(atoms, ridge=0, **common), task)
    for method, selector in (("LASSO-TD", Lasso(n_nonzero_coefs=count)), ("OMP", OMP(count))):
        yield measure(method, ValueEstimator(task.atoms, selector=selector, **common), task)
    # This baseline alone is tuned on the true values, which flatters it.
    smoothed = (
        ValueEstimator(atoms, criterion="br", ridge=0, smoothing=weight, graph=task.graph, **common)
        for weight in SMOOTHINGS
    )
    yield min((measure("Laplacian BR", fit, task) for fit in smoothed), key=lambda fit: fit.error)
    if task.states.ndim == 1:
        yield measure("Non-negative linear", NonNegativeValueEstimator(atoms, **common), task)


def sos_fits(task: Task, count: int) -> Iterator[Result]:
    atoms, common = smoothest(task, count), {"discount": task.discount}
    yield measure("SoS, fixed point", SoSValueEstimator(atoms, **common), task)
    yield measure("SoS, BR", SoSValueEstimator(atoms, criterion="br", **common), task)
    selected = SoSValueEstimator(task.atoms, criterion="br", selector=OMP(count), **common)
    yield measure("SoS, BR, OMP atoms", selected, task)


def report(task: Task, results: list[Result]) -> None:
    print(f"\n{task.name}. The least true value is {task.values.min():.4f}.")
    print(f"{'':20}{'atoms':>6}{'parameters':>12}{'error':>9}{'least value':>13}{'seconds':>9}")
    for fit in sorted(results, key=lambda fit: list(STYLES).index(fit.method)):
        print(
            f"{fit.method:20}{fit.atoms:6}{fit.parameters:12}{fit.error:9.3f}{fit.least:13.4f}"
            f"{fit.seconds:9.2f}{'' if fit.converged else ' * did not converge'}"
        )


def draw(tasks: list[Task], results: list[list[Result]]) -> Figure:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    axes = figure.subplots(2, len(tasks), sharex=True, height_ratios=(3, 2))
    for (top, bottom), task, fits in zip(axes.T, tasks, results, strict=True):
        for method, (color, style) in STYLES.items():
            rows = [fit for fit in fits if fit.method == method]
            counts = [fit.parameters for fit in rows]
            top.loglog(counts, [fit.error for fit in rows], style, color=color, label=method)
            bottom.plot(counts, [fit.least for fit in rows], style, color=color)
        # Exact fits would squash the other curves, so they run off the axis.
        errors = [fit.error for fit in fits if fit.error > 1e-4]
        top.set_ylim(min(errors) / 1.2, max(errors) * 1.2)
        top.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        top.yaxis.set_major_formatter("{x:g}")
        top.set_yticks([], minor=True)
        low, high = bottom.get_ylim()
        bottom.axhspan(min(low, 0), 0, color="C3", alpha=0.07, linewidth=0)
        bottom.set_ylim(min(low, 0), high)
        ticks = sorted({fit.parameters for fit in fits if fit.method == "SoS, BR"})
        bottom.set_xticks(ticks, labels=ticks)
        bottom.set_xticks([], minor=True)
        bottom.set_xlabel("parameters")
        top.set_title(task.name)
    axes[0, 0].set_ylabel("relative error of the values")
    axes[1, 0].set_ylabel("least value (negative is shaded)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def main() -> None:
    arguments = parse_arguments(__doc__)
    # A sum of squares of 4, 6 or 9 atoms has 10, 21 or 45 parameters.
    orders, counts = ((4,), (10,)) if arguments.quick else ((4, 6, 9, 21), (10, 21, 45))
    tasks = [chain(), rooms(), mountain_car(500 if arguments.quick else 1_000)]
    results = []
    for task in tasks:
        fits = [fit for count in counts for fit in linear_fits(task, count)]
        fits += [fit for order in orders for fit in sos_fits(task, order)]
        report(task, fits)
        results.append(fits)
    save(draw(tasks, results), arguments.output / "nonnegative_values.png")


if __name__ == "__main__":
    main()
