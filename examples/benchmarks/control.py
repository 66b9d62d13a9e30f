"""Compare LSPI at its defaults with fitted Q iteration, from 5,000 random steps of each task.

The peer refits 50 extra trees 50 times. A policy is scored by its mean return over 20 episodes
from the task's usual starts.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from control_tasks import StartWithin, car_from_anywhere, make
from sklearn.ensemble import ExtraTreesRegressor

from sparse_pe import LSPI, ValueEstimator, collect_transitions

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _common import parse_arguments

DISCOUNT, N_STEPS, N_EPISODES = 0.98, 5_000, 20
FULLY_COMPARED = ("Pendulum", "Acrobot")  # elsewhere the peer, which is slow, gets two logs
TASKS = {  # the environment, and how to make the one that is logged
    "CartPole": ("CartPole-v1", partial(make, "CartPole-v1")),
    "Mountain car, uniform starts": ("MountainCar-v0", car_from_anywhere),
    "Pendulum": ("Pendulum-v1", partial(make, "Pendulum-v1")),
    "Acrobot": ("Acrobot-v1", partial(make, "Acrobot-v1")),
    "Acrobot, uniform starts": (
        "Acrobot-v1",
        lambda: StartWithin(make("Acrobot-v1"), [-np.pi] * 4, [np.pi] * 4),
    ),
}


def lspi(log):
    return LSPI(ValueEstimator(discount=DISCOUNT)).fit(log).predict


def fitted_q_iteration(log):
    n_actions, targets = log.actions.max() + 1, log.rewards

    def values(states):
        pairs = np.tile(states, (n_actions, 1)), np.repeat(range(n_actions), len(states))
        return trees.predict(np.column_stack(pairs)).reshape(n_actions, -1)

    for step in range(50):
        trees = ExtraTreesRegressor(50, min_samples_leaf=2, random_state=step)
        trees.fit(np.column_stack([log.states, log.actions]), targets)
        targets = log.rewards + DISCOUNT * ~log.terminated * values(log.next_states).max(axis=0)
    return lambda states: values(states).argmax(axis=0)


def mean_return(name, policy, seed):
    envs = gymnasium.vector.SyncVectorEnv([partial(make, name)] * N_EPISODES)
    states, _ = envs.reset(seed=N_EPISODES * seed)
    returns, running = np.zeros(N_EPISODES), np.ones(N_EPISODES, bool)
    while running.any():
        states, rewards, terminated, truncated, _ = envs.step(policy(states))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns.mean()


def run(learn, name, log, seed):
    """Return the policy's mean return, the CPU seconds of its fit, and whether that warned."""
    start = time.process_time()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        policy = learn(log)
    seconds = time.process_time() - start
    return mean_return(name, policy, seed), seconds, bool(seen)


def main():
    arguments = parse_arguments(__doc__)
    seeds = range(100, 101 if arguments.quick else 110)
    for title, (name, logged) in TASKS.items():
        print(title)
        logs = {seed: collect_transitions(logged(), N_STEPS, random_state=seed) for seed in seeds}
        for learn in (lspi,) if arguments.quick else (lspi, fitted_q_iteration):
            chosen = seeds if learn is lspi or title in FULLY_COMPARED else seeds[:2]
            results = [run(learn, name, logs[seed], seed) for seed in chosen]
            returns, seconds, warned = np.array(results).T
            print(
                f"  {learn.__name__:20} mean {returns.mean():5.0f}, least {returns.min():5.0f}, "
                f"{seconds.min():.1f} to {seconds.max():.1f} s, {warned.sum():.0f} warned",
                flush=True,
            )


if __name__ == "__main__":
    main()
