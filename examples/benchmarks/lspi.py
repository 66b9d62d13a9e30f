"""Run LSPI on 10,000 random transitions of the 50-state chain and of CartPole-v1.

A chain policy is scored by its exact mean value, as a share of the optimum. A CartPole policy is
scored by its mean return on fresh episodes, which end at 500 steps.
"""

import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from sparse_pe import LSPI, ValueEstimator, collect_transitions, domains
from sparse_pe.dictionaries import ProtoValueFunctions, graph_from_model

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _common import parse_arguments

N_TRANSITIONS = 10_000


def chain(seed):
    mdp = domains.chain()
    atoms = ProtoValueFunctions(graph_from_model(mdp), n_components=20)
    lspi = LSPI(ValueEstimator(atoms, discount=0.9))
    lspi.fit(mdp.sample(N_TRANSITIONS, random_state=seed))
    values = mdp.reward_process(lspi.predict(np.arange(mdp.n_states))).value(0.9)
    return lspi, 100 * values.mean() / mdp.policy_iteration(0.9)[1].mean()


def cart_pole(seed):
    atoms = make_pipeline(StandardScaler(), PolynomialFeatures(2))
    data = collect_transitions(gymnasium.make("CartPole-v1"), N_TRANSITIONS, random_state=seed)
    lspi = LSPI(ValueEstimator(atoms, discount=0.95)).fit(data)
    return lspi, mean_return(lspi, seed)


def mean_return(lspi, seed, n_episodes=50):
    envs = gymnasium.make_vec("CartPole-v1", n_episodes)
    states, _ = envs.reset(seed=1000 + seed)
    returns, running = np.zeros(n_episodes), np.ones(n_episodes, bool)
    while running.any():
        states, rewards, terminated, truncated, _ = envs.step(lspi.predict(states))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns.mean()


def main():
    arguments = parse_arguments(__doc__)
    warnings.filterwarnings("ignore", "LSPI", ConvergenceWarning)  # printed as the stop reason
    for title, run in [("Chain, % of the optimum", chain), ("CartPole-v1, return", cart_pole)]:
        print(title)
        scores = []
        for seed in range(1 if arguments.quick else 20):
            lspi, score = run(seed)
            scores.append(score)
            print(f"  seed {seed}: {score:6.1f}  ({lspi.stop_reason_}, {lspi.n_iter_} iterations)")
        print(f"  median: {np.median(scores[:5]):.1f} (first five), {np.median(scores):.1f} (all)")


if __name__ == "__main__":
    main()
