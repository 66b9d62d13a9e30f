"""Time and peak memory of a self-tuned `SoSRegressor` on a synthetic table of 12 mixed columns.

Each size runs in its own process, whose peak includes the table. The error is against the true
mean of 20,000 new rows, as a share of that mean's spread. The peer is LightGBM, tuned as in
`table_peers.py`.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from protocol import clipped_rmse, print_row
from table_peers import TunedLightGBM
from timing import peak_gib

from posfn import SoSRegressor


def sample(n_rows, seed):
    """Return the frame, the true mean and a noisy target of a chain of shops' sales."""
    rng = np.random.default_rng(seed)
    shop, product, region = (rng.integers(n_levels, size=n_rows) for n_levels in (50, 12, 4))
    day, hour = rng.integers(3 * 365, size=n_rows), rng.integers(24, size=n_rows)
    price, warmth = rng.lognormal(0, 0.4, n_rows), rng.normal(size=n_rows)
    stock, distance = rng.poisson(20, n_rows), rng.exponential(size=n_rows)
    offer = rng.random(n_rows) < 0.2
    frame = pd.DataFrame(
        {
            "shop": pd.Categorical.from_codes(shop, [f"shop {k}" for k in range(50)]),
            "product": pd.Categorical.from_codes(product, list("ABCDEFGHIJKL")),
            "region": np.array(["north", "east", "south", "west"], dtype=object)[region],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, unit="D"),
            "hour": hour,
            "offer": offer,
            "price": price,
            "temperature": np.where(rng.random(n_rows) < 0.05, np.nan, 12 + 8 * warmth),
            "stock": pd.Series(stock, dtype="Int64").mask(rng.random(n_rows) < 0.1),
            "distance": distance,
            "noise": rng.normal(size=n_rows),
            "skewed noise": rng.lognormal(size=n_rows),
        }
    )
    level = 2 + 0.5 * np.sin(shop) + 0.2 * region + 0.02 * stock - 0.4 * np.log1p(distance)
    calendar = 0.5 * np.sin(2 * np.pi * day / 365.25) + 0.6 * (day % 7 >= 5) + day / 2000
    opening = 2 * np.exp(-(((hour - 14) / 5) ** 2))
    taste = 0.5 * np.cos(product) * np.tanh(warmth) + (offer - 1.5) * np.log(price)
    mean = np.maximum(0, opening * (level + calendar) + taste)
    return frame, mean, mean * rng.gamma(10, 0.1, n_rows)


def fit(make, n_rows):
    X, _, y = sample(n_rows, seed=0)
    start = time.perf_counter()
    model = make().fit(X, y)
    seconds = time.perf_counter() - start
    X, mean, _ = sample(20_000, seed=1)
    return (
        seconds,
        clipped_rmse(mean, model.predict(X)) / mean.std(),
        getattr(model, "certificate_", None),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    headings = "Rows", "Seconds", "Time over the first", "Peak GiB", "Error"
    headings += "Error over LightGBM's", "Time over LightGBM's", "Gap", "Certified"
    sizes, times = parser.parse_args().rows, []
    print_row(*headings)
    print_row(*["---"] * len(headings))
    for n_rows in sizes:
        peak, (seconds, error, certificate) = peak_gib(partial(fit, SoSRegressor, n_rows))
        peer_seconds, peer_error, _ = fit(TunedLightGBM, n_rows)
        times.append(seconds)
        print_row(
            f"{n_rows:,}",
            f"{seconds:.1f}",
            f"{seconds / times[0]:.1f}",
            f"{peak:.2f}",
            f"{error:.3f}",
            f"{error / peer_error:.2f}",
            f"{seconds / peer_seconds:.1f}",
            f"{certificate.gap:.0e}",
            "yes" if certificate.converged else "no",
        )


if __name__ == "__main__":
    main()
