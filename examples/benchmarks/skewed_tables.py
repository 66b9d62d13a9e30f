"""The default regressor on skewed real targets, beside tuned LightGBM and CatBoost.

Name tables, or a kind of table; the default is the "random" ones. The better peer is chosen for
each table and loss after the fact. "Total" is the sum of our predictions on the training rows over
that of their targets, and "Covered" is the test rows' share within our 90% intervals.
See `tables.py` for the splits, and for what to install.
"""

import argparse
from functools import partial

import pandas as pd
from protocol import clipped_rmse, floored_deviance, parse_arguments, print_table
from table_peers import CatBoost, TunedLightGBM, encode
from tables import ROWS_OF_KIND, SKEWED, split

from posfn import SoSRegressor

LOSSES = {"Deviance": floored_deviance, "RMSE": clipped_rmse}


def share_of_total(model, X, y):
    return model.predict(X).sum() / y.sum()


def fit_and_predict(model, X, y, X_test, clock):
    """Return the predictions for the test rows, and the time of the fit."""
    start = clock()
    model.fit(X, y)
    seconds = clock() - start
    return model.predict(X_test), seconds


def run_peers(X, y, X_test, clock):
    # A booster depends a little on how labels are spelled; the published scores use "?" for a gap.
    both = encode(pd.concat([X, X_test], ignore_index=True), gap="?")
    peers = {"LightGBM": TunedLightGBM(), "CatBoost": CatBoost("RMSE")}
    return {
        name: fit_and_predict(peer, both[: len(y)], y, both[len(y) :], clock)
        for name, peer in peers.items()
    }


def measure(name, clock):
    X, y, X_test, y_test = split(name)
    predicted, seconds = fit_and_predict(ours := SoSRegressor(), X, y, X_test, clock)
    peers, row = run_peers(X, y, X_test, clock), {}
    for heading, loss_of in LOSSES.items():
        loss = loss_of(y_test, predicted)
        better = min(loss_of(y_test, theirs) for theirs, _ in peers.values())
        row |= {heading: (loss, ".5g"), f"{heading} over the better": (loss / better, ".3f")}
    low, high = ours.predict_interval(X_test, 0.9).T
    return row | {
        "Total": (share_of_total(ours, X, y), ".3f"),
        "Covered": (((low <= y_test) & (y_test <= high)).mean(), ".3f"),
        "Seconds": (seconds, ".1f"),
        "Time over CatBoost": (seconds / peers["CatBoost"][1], ".1f"),
    }


def measure_totals(name):
    X, y, _, _ = split(name)
    return {
        f"Total, {loss}": (share_of_total(SoSRegressor(loss=loss).fit(X, y), X, y), ".3f")
        for loss in ("squared", "poisson", "tweedie")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--totals", action="store_true", help="skip the peers, and print the total under each loss"
    )
    arguments = parse_arguments(parser, [*ROWS_OF_KIND, *SKEWED])
    asked = arguments.names or ["random"]
    names = [name for name, table in SKEWED.items() if name in asked or table.kind in asked]
    row = measure_totals if arguments.totals else partial(measure, clock=arguments.clock)
    print_table(names, row)


if __name__ == "__main__":
    main()
