"""Count how often `policy_value`'s 95% intervals cover the exact value on FrozenLake.

A policy is the optimal one, but for a share of random actions. Each log has 10,000 steps.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

from sparse_pe import TabularMDP, ValueEstimator, policy_value

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _common import parse_arguments

DISCOUNT = 0.95
METHODS = ["direct", "importance_sampling", "doubly_robust"]
RANDOM_SHARES = [(0.3, 0.2), (0.6, 0.2), (1.0, 0.0)]  # of the logging policy, and of the target


def main():
    arguments = parse_arguments(__doc__)
    warnings.filterwarnings("ignore", "The importance weights|The target policy|The episodes")
    lake, estimator = TabularMDP.from_gymnasium("FrozenLake-v1"), ValueEstimator(discount=DISCOUNT)
    best = np.eye(4)[lake.policy_iteration(DISCOUNT)[0]]
    for shares in RANDOM_SHARES:
        logging, target = ((1 - share) * best + share / 4 for share in shares)
        exact = lake.value(target, DISCOUNT)[0]
        print(f"Random: {shares[0]:.0%} of the log, {shares[1]:.0%} of the target; V = {exact:.4f}")
        seeds = range(1000, 1003 if arguments.quick else 1200)
        logs = [lake.sample(10_000, logging, start=0, random_state=seed) for seed in seeds]
        for method in METHODS:
            results = [policy_value(estimator, log, target, method) for log in logs]
            low, value, high = np.array([(each.low, each.value, each.high) for each in results]).T
            print(
                f"  {method:20} covers {np.mean((low <= exact) & (exact <= high)):6.1%}, "
                f"infinite {np.isinf(high - low).mean():6.1%}, width {np.median(high - low):.3f}, "
                f"RMSE {np.sqrt(np.mean((value - exact) ** 2)):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
