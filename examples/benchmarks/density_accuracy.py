"""Held-out log-likelihood of `SoSDensity`, beside `KernelDensity`, in nats a point.

The peer works on standardised data, with its bandwidth from a five-fold grid search. The synthetic
sets have 150 training and 4,000 test points, and are averaged over three seeds.
"""

import numpy as np
import pandas as pd
from real_data import load
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KernelDensity

from posfn import SoSDensity

FOLDS = KFold(5, shuffle=True, random_state=0)
REAL = {"ozone": [(0, 250)], "sunspots": [(0, 250)], "faithful": None}
SYNTHETIC = {
    "normal": (None, lambda rng, n: rng.normal(size=n)),
    "two normals": (
        None,
        lambda rng, n: np.where(rng.random(n) < 0.35, rng.normal(-2, 0.3, n), rng.normal(1, 1, n)),
    ),
    "log-normal": ([(0, None)], lambda rng, n: rng.lognormal(0, 0.8, n)),
    "beta(1, 3)": ([(0, 1)], lambda rng, n: rng.beta(1, 3, n)),
}


def kernel_density_scores(X, X_test):
    spreads = X.std(axis=0)
    search = GridSearchCV(KernelDensity(), {"bandwidth": np.geomspace(0.03, 1, 12)}, cv=FOLDS)
    return search.fit(X / spreads).score_samples(X_test / spreads) - np.log(spreads).sum()


def compare(support, splits):
    ours, peer, converged = [], [], True
    for X, X_test in splits:
        model = SoSDensity(support).fit(X)
        ours.extend(model.score_samples(X_test))
        peer.extend(kernel_density_scores(X, X_test))
        converged &= model.certificate_.converged
    gain = np.mean(ours) - np.mean(peer)
    return {"ours": np.mean(ours), "peer": np.mean(peer), "gain": gain, "converged": converged}


def main():
    rows = {}
    for name, support in REAL.items():
        X, y = load(name)
        values = X if y is None else y[:, None]
        rows[name] = compare(support, [(values[a], values[b]) for a, b in FOLDS.split(values)])
    for name, (support, draw) in SYNTHETIC.items():
        samples = (draw(np.random.default_rng(seed), 4150)[:, None] for seed in (10, 11, 12))
        rows[name] = compare(support, [np.split(sample, [150]) for sample in samples])
    print(pd.DataFrame.from_dict(rows, orient="index").round(3))


if __name__ == "__main__":
    main()
