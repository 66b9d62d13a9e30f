"""How often 90% intervals cover a new row, and 90% bands its mean, over seeded simulations."""

import argparse
import warnings

import numpy as np
from joblib import Parallel, delayed
from protocol import print_table
from simulated_tables import FAMILIES, simulate

FIRST_SEED = 1_000  # the defaults were chosen on seeds below 100


def covered(family, seed):
    model, arguments, X, means, y = simulate(family, seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*that fit never saw")
        model.fit(**arguments)
        pairs = (model.predict_interval(X), y), (model.predict_band(X), means)
    return [np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) for ends, truth in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fits", type=int, default=275, help="in a family; a third as many if wide"
    )
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    def measure(family):
        count = arguments.fits // (3 if family == "columns" else 1)
        fits = (delayed(covered)(family, FIRST_SEED + seed) for seed in range(count))
        intervals, bands = np.transpose(Parallel(arguments.jobs)(fits))
        return {
            "Fits": (count, "d"),
            "Intervals cover": (intervals.mean(), ".1%"),
            "Bands cover": (bands.mean(), ".1%"),
            "Fits whose interval covers under 70%": (np.sum(intervals < 0.7), "d"),
        }

    print_table(FAMILIES, measure)


if __name__ == "__main__":
    main()
