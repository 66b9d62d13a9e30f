"""Compare `SoSValueEstimator` at its defaults with clipped LSTD, whose ridge is searched.

Each log is of one policy's costs, and the values are judged at states of fresh episodes. LSTD has
a free intercept, and takes the best of 8 ridges by its `score` on 3 folds.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from control_tasks import car_from_anywhere, make, swing_up
from scipy import linalg
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sparse_pe import (
    EpisodeKFold,
    MarkovRewardProcess,
    SoSValueEstimator,
    Transitions,
    ValueEstimator,
    collect_transitions,
    domains,
)

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _common import parse_arguments

DISCOUNT, N_STEPS = 0.95, 2_000
RIDGES = {"ridge": np.logspace(-5, 2, 8)}
PEERS = {
    "the default atoms": "auto",
    "200 Gaussian atoms": make_pipeline(
        StandardScaler(), Nystroem(n_components=200, random_state=0)
    ),
}


def regulator(seed, order=4, noise=0.3, length=25):
    """Log a random stable loop x' = Ax + noise, at a cost of |x|^2."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(order, order))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()

    def paths(count):
        x = [rng.normal(size=(count, order))]
        for _ in range(length):
            x.append(x[-1] @ A.T + noise * rng.normal(size=(count, order)))
        x = np.stack(x, axis=1)
        return x[:, :-1].reshape(-1, order), x[:, 1:].reshape(-1, order)

    (states, following), (fresh, _) = paths(N_STEPS // length), paths(100)
    log = Transitions(states=states, rewards=(states**2).sum(axis=1), next_states=following)
    P = linalg.solve_discrete_lyapunov(np.sqrt(DISCOUNT) * A.T, np.eye(order))
    constant = DISCOUNT / (1 - DISCOUNT) * noise**2 * np.trace(P)
    return log, fresh, np.sum(fresh @ P * fresh, axis=1) + constant


def costs(env, n_steps, policy, seed):
    log = collect_transitions(env, n_steps, policy, random_state=seed)
    log.rewards = -log.rewards
    return log


def pendulum(seed, length=50):
    """Log a swing-up. Nothing is left to chance, so the returns of long episodes are exact."""
    log = costs(make("Pendulum-v1", max_episode_steps=length), N_STEPS, swing_up, seed)
    fresh = costs(make("Pendulum-v1"), 10_000, swing_up, seed + 1000)
    early = np.arange(len(fresh)) % 200 < length
    return log, fresh.states[early], fresh.returns(DISCOUNT)[early]


def mountain_car(seed):
    """Log a car that pushes the way that it moves, at a cost of 1 a step."""
    log, fresh = (
        costs(car_from_anywhere(), n_steps, lambda states: 2 * (states[:, 1] >= 0), each)
        for n_steps, each in ((N_STEPS, seed), (5_000, seed + 1000))
    )
    fresh = fresh[np.isin(fresh.episodes, fresh.episodes[fresh.terminated])]
    return log, fresh.states, fresh.returns(DISCOUNT)


def queue(seed):
    """Log a queue of up to 49 jobs, served at a rate of 0.4. Every length is judged."""
    served = domains.queue(50).reward_process(np.ones(50, dtype=int))
    process = MarkovRewardProcess(served.P, -served.R)
    log = process.sample(N_STEPS, episode_length=20, random_state=seed)
    return log, np.arange(50), process.value(DISCOUNT)


def measure(estimator, log, states, exact):
    """Return the relative error of the clipped values, and the CPU seconds of the fit."""
    start = time.process_time()
    estimator.fit(log)
    seconds = time.process_time() - start
    errors = np.maximum(estimator.predict(states), 0) - exact
    return np.linalg.norm(errors) / np.linalg.norm(exact), seconds


def searched(dictionary):
    estimator = ValueEstimator(dictionary, discount=DISCOUNT, fit_intercept=True)
    return GridSearchCV(estimator, RIDGES, cv=EpisodeKFold(3))


def main():
    arguments = parse_arguments(__doc__)
    warnings.filterwarnings("ignore", "The fitted values|n_components")  # of the peers' trials
    estimators = [SoSValueEstimator(discount=DISCOUNT), *map(searched, PEERS.values())]
    for task in (regulator, pendulum, mountain_car, queue):
        problems = map(task, range(100, 101 if arguments.quick else 110))
        results = [[measure(each, *problem) for each in estimators] for problem in problems]
        ours, *theirs = np.exp(np.log(results).mean(axis=0))
        print(f"{task.__name__}: error {ours[0]:.4f} in {ours[1]:.2f} s")
        for name, peer in zip(PEERS, theirs, strict=True):
            error, seconds = ours / peer
            print(f"  over LSTD on {name}: error {error:.2f}, time {seconds:.2f}", flush=True)


if __name__ == "__main__":
    main()
