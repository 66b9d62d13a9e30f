"""`SoSProgram.solve` against Clarabel, on seeded small programs.

Each program is posed twice. Clarabel gets it as a plain `cp.Problem` with data near 1. The library
gets it in other units, for half of the seeds: inputs, values, each constraint and the objective
are multiplied by up to 1e9 either way.
"""

import argparse
import warnings
from collections import Counter
from contextlib import suppress

import cvxpy as cp
import numpy as np
from sklearn.gaussian_process.kernels import RBF, Matern

from posfn import SolverError, SoSProgram

TOL = 1e-6


def pose(seed, *, plain):
    """Return a program, its objective and constraints, and the objective's unit."""
    rng = np.random.default_rng(seed)
    exponents = np.random.default_rng([seed, 1]).uniform(-9, 9, 8) * (seed % 2 and not plain)
    width, height, cost, *row_units = 10**exponents
    n, p = rng.integers(4, 30), rng.integers(1, 3)
    X, probes = rng.uniform(size=(n, p)), rng.uniform(size=(rng.integers(1, 8), p))
    if rng.random() < 0.3:  # rows that repeat
        X[: n // 2] = X[-(n // 2) :]
    truth = np.sin(4 * X.sum(axis=1) + rng.uniform(0, 6)) ** 2
    y = truth + rng.choice([0, 0.1, 0.5]) * rng.normal(size=n)
    scale = width * rng.uniform(0.2, 0.8)
    kernel = RBF(scale / 2) if rng.random() < 0.4 else Matern(scale, nu=2.5)
    cone = rng.choice(["full", "diagonal", "symmetrized"], p=[0.8, 0.1, 0.1])
    options = {"n_components": int(rng.integers(2, 9)), "fit_intercept": bool(rng.random() < 0.7)}
    program = SoSProgram(kernel, width * X, str(cone), **options)
    f, y, probes = program.values, height * y, width * probes
    at, slopes = program.values_at(probes), program.gradient_at(probes)
    level, line = cp.Variable(), cp.Variable(p)
    losses = [
        lambda: (cp.sum_squares(f - y) / height**2, []),
        lambda: (cp.norm1(f - y) / height, []),
        lambda: (cp.norm2(f - y) / height, []),
        lambda: (cp.norm_inf(f - y) / height, []),
        lambda: (cp.sum(cp.huber(f - y, 0.1 * height)) / height**2, []),
        lambda: (cp.sum_squares(f + level + X @ line - y) / height**2, []),
        lambda: (-level / height, [f + level <= y]),
        lambda: (-level / height, [f + level == height * truth]),
        lambda: (-cp.sum(f) / height, [f <= np.abs(y)]),
        lambda: (-cp.sum(at) / height, []),
        lambda: (cp.sum(at) / height, [cp.sum_squares(f - y) <= 0.2 * n * height**2]),
        lambda: (cp.norm1(cp.diff(f)) / height + cp.sum_squares(f - y) / height**2, []),
    ]
    loss, constraints = losses[rng.integers(len(losses))]()
    weights = 10 ** rng.uniform(-4, 0, 2) * (rng.random(2) < 0.7)
    if not weights.any():
        constraints.append(program.trace <= 100 * height)
    penalty = weights[0] * program.trace / height + weights[1] * program.penalty / height**2
    # f(x) = 0 puts Q on the cone's edge. Without this form of it, Clarabel loses half its digits.
    edge = [program.variable @ program.features(probes)[0] == 0] if plain and cone == "full" else []
    extras = [
        lambda k: [k * slopes[:, 0] >= 0],
        lambda k: [k * at[0] == k * 0.5 * height] * 2,  # redundant
        lambda k: [k * at >= k * 0.3 * height, k * at <= k * 0.3 * height],  # no interior
        lambda k: [k * f <= k * 1e6 * height],  # loose
        lambda k: [k * cp.norm2(slopes, axis=1) <= k * height / width],
        lambda k: [k * program.hessian_at(probes[:1])[0] >> 0],
        lambda k: [k * program.penalty <= k * 3 * height**2],
        lambda k: [k * at[0] <= 0, *edge],
        lambda k: [k * at[0] >= k * height, k * cp.sum(at) <= k * 0.9 * height],  # infeasible
    ]
    for index, unit in zip(
        rng.permutation(len(extras))[: rng.integers(3)], row_units, strict=False
    ):
        constraints += extras[index](unit)
    return program, cost * (loss + penalty), constraints, cost


def reference(seed):
    """Return Clarabel's optimum, or its status if it has none."""
    program, objective, constraints, _ = pose(seed, plain=True)
    problem = cp.Problem(cp.Minimize(objective), program.constraints + constraints)
    for eps in (1e-10, 1e-9, 1e-8):  # the last is its default
        with suppress(cp.SolverError):
            problem.solve("CLARABEL", tol_gap_abs=eps, tol_gap_rel=eps, tol_feas=eps)
        if problem.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            return problem.value if problem.status == cp.OPTIMAL else problem.status
    return "unsure"


def compare(seed):
    """Return what Clarabel found, and how the library's answer stands to it."""
    with warnings.catch_warnings(action="ignore"):
        expected = reference(seed)
        program, objective, constraints, cost = pose(seed, plain=False)
        theirs = expected if isinstance(expected, str) else "optimal"
        try:
            program.solve(objective, constraints, tol=TOL)
        except SolverError as error:
            return theirs, str(error).split(".")[0].split()[-1]
    if not program.certificate_.converged:
        return theirs, "warned"
    if theirs != "optimal":
        return theirs, "converged"
    error = abs(program.certificate_.objective / cost - expected) / max(abs(expected), 1e-3)
    return theirs, "agrees" if error <= TOL else "differs"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 1_000))
    outcomes = {seed: compare(seed) for seed in range(*parser.parse_args().seeds)}
    for outcome, count in sorted(Counter(outcomes.values()).items()):
        seeds = [seed for seed, found in outcomes.items() if found == outcome]
        print(f"Clarabel: {outcome[0]:<22} posfn: {outcome[1]:<11} {count:>5}  seeds {seeds[:8]}")
