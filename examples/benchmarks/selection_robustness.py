"""Count the LASSO paths that go wrong on tied, dependent and badly scaled designs.

A path runs from l1 = max|b| to 0, where b = X'y. It is wrong if a breakpoint breaks the
optimality conditions by 1e-6 of max|b|, if it raises, or if it stops early, above 1e-6 of max|b|.
Each design is also traced with `positive`, with `l2` and with `penalty_weights`. The tolerance is
relative to max|b|, so it says little about the shortest of very uneven columns.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import lars_path

from sparse_pe.selection import Lasso, LinearProblem

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _common import parse_arguments

TOLERANCE = 1e-6
FAULTS = ("broke", "raised", "early")


def gaussian(rng):
    n_rows, n_atoms = rng.integers(5, 31, size=2)
    return rng.normal(size=(n_rows, n_atoms)), rng.normal(size=n_rows)


def correlated(rng):
    return rng.normal(size=(20, 18)) + 2 * rng.normal(size=(20, 1)), rng.normal(size=20)


def tied(rng):
    shape = rng.integers(3, 13, size=2)
    return rng.integers(-1, 2, size=shape) * 1.0, rng.choice([-1.0, 1.0], size=shape[0])


def duplicated(rng, distance=0.0):
    X, y = gaussian(rng)
    copies = X[:, rng.integers(X.shape[1], size=X.shape[1])]
    return np.hstack([X, copies + distance * rng.normal(size=copies.shape)]), y


def collinear(rng):
    X, y = gaussian(rng)
    mixtures = X[:, :3] @ rng.dirichlet(np.ones(3), size=5).T
    return np.hstack([X, mixtures, -2 * X[:, :1], X[:, :2] - X[:, 2:4]]), y


def binary(rng):
    shape = rng.integers(5, 31, size=2)
    return rng.integers(2, size=shape) * 1.0, rng.integers(1, 4, size=shape[0]) * 1.0


def all_ones(rng):
    X, y = gaussian(rng)
    return np.ones_like(X), y


def wide(rng):
    return rng.normal(size=(12, 300)), rng.normal(size=12)


def scaled(rng, design=1.0, target=1.0):
    X, y = gaussian(rng)
    return design * X, target * y


def unequal(rng, decades):
    X, y = gaussian(rng)
    return X * 10 ** rng.uniform(-decades, decades, size=X.shape[1]), y


KINDS = {
    "Gaussian": gaussian,
    "Correlated, 20 by 18": correlated,
    "Ties": tied,
    "Duplicate columns": duplicated,
    "Collinear columns": collinear,
    **{f"Columns 1e-{p} apart": partial(duplicated, distance=10.0**-p) for p in range(5, 11)},
    "0/1 columns": binary,
    "All ones": all_ones,
    "K = 25n": wide,
    **{f"X times 1e{p}": partial(scaled, design=10.0**p) for p in (8, -8)},
    **{f"y times 1e{p}": partial(scaled, target=10.0**p) for p in (8, -8)},
    **{f"Column norms 1e-{p} to 1e{p}": partial(unequal, decades=p) for p in (4, 8)},
}


OPTIONS = {
    "positive": lambda X: True,
    "l2": lambda X: 0.1 * np.median((X**2).sum(axis=0)),
    "penalty_weights": lambda X: np.resize([1.0, 0.0, 2.0, 0.5, 1.0, 1.0, 3.0], X.shape[1]),
}


def ours(X, y, **options):
    path = Lasso(**options).path(LinearProblem.from_regression(X, y))
    return path.l1s, path.coefs


def scikit_learn(X, y):
    alphas, _, coefs = lars_path(X, y, method="lasso", max_iter=5_000)
    return len(y) * alphas, coefs.T


def judge(method, X, y, option=None):
    """Return the path's fault, or None."""
    options = {option: OPTIONS[option](X)} if option else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            l1s, coefs = method(X.copy(), y.copy(), **options)
    except (ArithmeticError, RuntimeError, ValueError):
        return "raised"
    allowed, l1s = TOLERANCE * np.abs(X.T @ y).max(), l1s[:, None]
    correlations = (y - coefs @ X.T) @ X - options.get("l2", 0.0) * coefs
    bounds, positive = l1s * options.get("penalty_weights", 1.0), option == "positive"
    outside = (correlations if positive else abs(correlations)) - bounds
    # A dropped weight may be left at round-off, with either sign. That is no fault.
    sizes = np.abs(coefs) * np.linalg.norm(X, axis=0)
    active = sizes > 1e-12 * sizes.max(axis=1, keepdims=True)
    errors = np.where(active, abs(correlations - bounds * np.sign(coefs)), outside)
    if not errors.max() <= allowed or (positive and coefs.min() < 0):
        return "broke"
    return "early" if l1s.min() > allowed else None


def count_faults(method, make, seeds, option=None):
    return Counter(judge(method, *make(np.random.default_rng(seed)), option) for seed in seeds)


def main():
    seeds = range(3 if parse_arguments(__doc__).quick else 100)
    print(f"Faults among {len(seeds)} paths of each kind, as broke / raised / stopped early.\n")
    print("| Design | `Lasso` | `lars_path` |", *(f"With `{option}` |" for option in OPTIONS))
    runs = [(ours, None), (scikit_learn, None), *((ours, option) for option in OPTIONS)]
    print("| --- " * (1 + len(runs)) + "|")
    for name, make in KINDS.items():
        counts = [count_faults(method, make, seeds, option) for method, option in runs]
        cells = [" / ".join(str(count[fault]) for fault in FAULTS) for count in counts]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
