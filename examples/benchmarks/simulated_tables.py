"""Seeded problems with a known mean, in families that each vary one thing."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from posfn import SoSRegressor

NEW_ROWS = 400
NOISES = {
    "normal": lambda rng, f, size: rng.normal(f, size * f.std()),
    "uneven": lambda rng, f, size: rng.normal(f, size * f.std() * f / f.mean()),
    "heavy": lambda rng, f, size: f + size * f.std() * rng.standard_t(3, len(f)) / 1.5,
    "gamma": lambda rng, f, size: rng.gamma(size**-2, f * size**2),
    "lognormal": lambda rng, f, size: f * rng.lognormal(-(size**2) / 2, size, len(f)),
    "counts": lambda rng, f, size: rng.poisson(f),
    "tweedie": lambda rng, f, size: rng.gamma(rng.poisson(f**0.5 / 2), 2 * f**0.5),
    "dropouts": lambda rng, f, size: rng.gamma(4, f / 2) * (rng.random(len(f)) < 0.5),
    "shares": lambda rng, f, size: rng.binomial(20, f) / 20,
}


@dataclass(frozen=True)
class Problem:
    rows: int
    columns: int
    noise: str = "normal"
    labels: int = 0
    groups: int = 0
    options: dict = field(default_factory=dict)


def _between(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _with_shape(rng, plain):
    options = [{"monotonic_cst": {0: 1}}] * 3 + [{"curvature_cst": {0: 1}}, {"upper_bound": 40.0}]
    return replace(plain, options=rng.choice(options))


def _with_loss(rng, plain):
    pairs = [
        ("poisson", "counts"),
        ("gamma", "gamma"),
        ("tweedie", "tweedie"),
        ("huber", "heavy"),
        ("absolute", "heavy"),
        ("binomial", "shares"),
    ]
    loss, noise = pairs[rng.integers(len(pairs))]
    return replace(plain, noise=noise, options={"loss": loss})


FAMILIES = {
    "rows": lambda rng, plain: replace(plain, rows=_between(rng, 20, 2_000)),
    "columns": lambda rng, plain: replace(plain, columns=_between(rng, 1, 100)),
    "labels": lambda rng, plain: replace(plain, labels=_between(rng, 3, plain.rows // 3)),
    "skew": lambda rng, plain: replace(plain, noise=rng.choice(["uneven", "gamma", "lognormal"])),
    "zeros": lambda rng, plain: replace(plain, noise=rng.choice(["tweedie", "dropouts"])),
    "groups": lambda rng, plain: replace(plain, groups=_between(rng, 10, plain.rows // 3)),
    "shapes": _with_shape,
    "losses": _with_loss,
}


def problem_of(family, seed):
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    return rng, FAMILIES[family](rng, Problem(_between(rng, 50, 800), _between(rng, 1, 6)))


def _signal(rng, X, options):
    """Return a sum of lines, waves, steps and bowls of up to eight columns, perhaps a product."""
    curves = [
        lambda x: x,
        lambda x: expit(20 * (x - rng.uniform(0.3, 0.7))),
        lambda x: 0 * x if X.shape[1] > 1 else x**3,
        lambda x: np.sin(rng.uniform(3, 8) * x + rng.uniform(0, 6)) / 2,
        lambda x: 2 * (x - rng.uniform(0.2, 0.5)) ** 2,
    ]
    first = {"monotonic_cst": [0, 1, 2], "curvature_cst": [4]}.get(
        next(iter(options), ""), [0, 1, 3]
    )
    kinds = [rng.choice(first), *rng.choice([0, 0, 1, 3, 4], min(X.shape[1], 8) - 1)]
    signal = sum(curves[kind](X[:, j]) / (1 + j) ** 0.5 for j, kind in enumerate(kinds))
    if X.shape[1] > 2 and rng.random() < 0.5:
        signal += 2 * (X[:, 1] - 0.5) * (X[:, 2] - 0.5)
    return signal / signal.std() - np.mean(signal / signal.std())


def simulate(family, seed):
    """Return an estimator, the arguments of its fit, and new rows with their means and targets."""
    rng, problem = problem_of(family, seed)
    n, total = problem.rows, problem.rows + NEW_ROWS
    X, groups, shared = rng.uniform(size=(total, problem.columns)), None, 0.0
    if problem.groups:  # each new row is a new group
        groups = np.r_[rng.integers(problem.groups, size=n), problem.groups + np.arange(NEW_ROWS)]
        X[:, 1::2] = X[groups, 1::2]
        shared = rng.uniform(0.2, 1.5) * rng.normal(size=total)[groups]
    signal, frame = _signal(rng, X, problem.options), pd.DataFrame(X)
    if problem.labels:
        labels = rng.integers(problem.labels, size=total)
        signal = signal + rng.uniform(0.2, 1) * rng.normal(size=problem.labels)[labels]
        frame[problem.columns] = [f"label {each}" for each in labels]
    is_additive = "curvature_cst" in problem.options or rng.random() < 0.5
    means = np.maximum(8 + 1.5 * signal, 0.5) if is_additive else 6 * np.exp(0.4 * signal)
    means = expit(signal) if problem.noise == "shares" else means
    y = NOISES[problem.noise](rng, means, np.exp(rng.uniform(np.log(0.15), 0))) + shared
    arguments = {"X": frame[:n], "y": y[:n], "groups": None if groups is None else groups[:n]}
    return SoSRegressor(**problem.options), arguments, frame[n:], means[n:], y[n:]
