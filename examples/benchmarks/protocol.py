"""The command line, folds, losses and tables that the accuracy benchmarks share."""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.stats import gmean, qmc
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import KFold
from timing import add_clock_option

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
FOLDS = KFold(5, shuffle=True, random_state=0)


def parse_arguments(parser, known):
    """Add the names of data sets and the choice of clock to `parser`, and parse."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    add_clock_option(parser)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown data sets {sorted(unknown)}; choose from {list(known)}")
    return arguments


def names_and_clock(description, known):
    arguments = parse_arguments(argparse.ArgumentParser(description=description), known)
    return arguments.names or known, arguments.clock


@dataclass
class CrossFit:
    """One estimator's fit on each fold, and the time that they took together."""

    models: list
    seconds: float

    def held_out(self, X, method="predict"):
        """Return the out-of-fold answers, in the order of the rows."""
        tests = [test for _, test in FOLDS.split(X)]
        answers = [getattr(fit, method)(X[t]) for fit, t in zip(self.models, tests, strict=True)]
        return np.concatenate(answers)[np.argsort(np.concatenate(tests))]

    def n_certified(self):
        return sum(model.certificate_.converged for model in self.models)


def cross_fit(estimator, X, y, clock):
    start = clock()
    models = [clone(estimator).fit(X[train], y[train]) for train, _ in FOLDS.split(X)]
    return CrossFit(models, clock() - start)


def doubled_box(X):
    """Return points that fill a box of twice the range of X, its corners included."""
    low, high = X.min(axis=0), X.max(axis=0)
    corners = np.indices([2] * X.shape[1]).reshape(X.shape[1], -1).T
    unit = np.vstack([qmc.Halton(X.shape[1], seed=0).random(20_000), corners])
    return low + (2 * unit - 0.5) * (high - low)


def clipped_rmse(y, predicted):
    return np.sqrt(np.mean((np.maximum(predicted, 0) - y) ** 2))


def floored_deviance(y, predicted):
    """Return the Poisson deviance, with a floor that keeps a prediction of zero finite."""
    return mean_poisson_deviance(y, np.maximum(predicted, 1e-3 * np.mean(y)))


def ordered(quantiles):
    return np.maximum(np.sort(quantiles), 0)


def pinball(y, quantiles):
    """Return the mean pinball loss over `LEVELS`, after sorting and clipping at zero."""
    pairs = zip(LEVELS, ordered(quantiles).T, strict=True)
    return np.mean([mean_pinball_loss(y, column, alpha=level) for level, column in pairs])


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_table(names, measure):
    """Print a Markdown row for each name as it is measured, then the ratios' geometric means.

    `measure(name)` maps each heading to a value and its format. A ratio has "over" in its heading.
    """
    rows = []
    for name in names:
        row = measure(name)
        if not rows:
            print_row("Data", *row)
            print_row(*["---"] * (len(row) + 1))
        print_row(name, *(format(*cell) for cell in row.values()))
        rows.append(row)
    means = [
        f"**{gmean([row[heading][0] for row in rows]):{style}}**"
        if "over" in heading.lower().split()
        else ""
        for heading, (_, style) in rows[0].items()
    ]
    if any(means):
        print_row("Geometric mean", *means)
