"""Paths from R's glmnet and scikit-learn's coordinate descent, and why a path fails."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import enet_path

from sparse_pe.selection import Lasso, LinearProblem, SolutionPath, validate_glmnet, validate_path

FIXTURES = Path(__file__).with_name("glmnet")
Y, X = np.hsplit(np.loadtxt(FIXTURES / "data.csv", delimiter=","), [1])
Y = Y[:, 0]
SETTINGS = ["thresh", "alpha", "standardize", "intercept"]
PATHS = {
    settings: (rows["lambda"].to_numpy(), rows.filter(like="V").to_numpy().T)
    for settings, rows in pd.read_csv(FIXTURES / "paths.csv").groupby(SETTINGS)
}
TIGHT, DEFAULT = sorted({settings[0] for settings in PATHS})
INPUTS, TARGETS = load_diabetes(return_X_y=True)
TARGETS = TARGETS - TARGETS.mean()
DIABETES = LinearProblem.from_regression(INPUTS, TARGETS)


@pytest.mark.parametrize("settings", [each for each in PATHS if each[0] == TIGHT], ids=str)
def test_glmnet_passes_and_a_tenth_of_a_percent_fails(settings):
    (lambdas, coefs), (_, alpha, standardize, intercept) = PATHS[settings], settings
    options = {"alpha": alpha, "standardize": bool(standardize), "fit_intercept": bool(intercept)}
    report = validate_glmnet(X, Y, lambdas, coefs, **options)
    assert report.max_error < 1e-8
    assert report.n_solves
    assert not validate_glmnet(X, Y, lambdas, 1.001 * coefs, **options).ok


def test_glmnets_intercepts_and_sparse_matrices():
    lambdas, coefs = PATHS[TIGHT, 0.4, 1, 1]
    table = np.vstack([Y.mean() - X.mean(axis=0) @ coefs, coefs])
    assert validate_glmnet(sparse.csc_array(X), Y, lambdas, sparse.csc_array(table), alpha=0.4).ok
    table[0, 2] += 0.1
    report = validate_glmnet(X, Y, lambdas, table, alpha=0.4)
    assert report.first_bad_breakpoint == 2
    assert "The intercept is" in str(report)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ((DEFAULT, 1, 1, 1), "loose tolerance"),
        ((TIGHT, 1, 0, 1), "pass with standardize=False and fit_intercept=True"),
        ((TIGHT, 0.4, 1, 1), "Check alpha"),
    ],
)
def test_a_failing_glmnet_names_the_cause(settings, cause):
    report = validate_glmnet(X, Y, *PATHS[settings])
    assert not report.ok
    assert [cause in note for note in report.notes] == [True]


def test_bad_input():
    lambdas, coefs = PATHS[TIGHT, 1, 1, 1]
    for name, change in {"coefs": coefs[:3], "lambdas": -lambdas, "alpha": 2, "y": Y[1:]}.items():
        with pytest.raises(ValueError, match=name):
            validate_glmnet(**{"X": X, "y": Y, "lambdas": lambdas, "coefs": coefs, name: change})
    with pytest.raises(ValueError, match="l1_ratio"):
        SolutionPath.from_sklearn(lambdas, coefs, 30, l1_ratio=-1)


@pytest.mark.parametrize(
    ("ratio", "told", "tol", "causes"),
    [
        (0.5, 0.5, 1e-14, []),
        (0.5, 0.5, 1e-3, ["loose tolerance"]),
        (0.3, 1.0, 1e-14, ["l1_ratio=0.3 "]),
        (1.0, 1.0, 1e-14, ["on a grid"]),
        (1.0, 1.0, 1e-4, ["on a grid", "loose tolerance"]),
    ],
)
def test_coordinate_descent(ratio, told, tol, causes):
    alphas = np.geomspace(2, 2e-3, 12)
    coefs = enet_path(INPUTS, TARGETS, l1_ratio=ratio, alphas=alphas, tol=tol, max_iter=10**5)[1]
    report = validate_path(DIABETES, SolutionPath.from_sklearn(alphas, coefs, 442, l1_ratio=told))
    assert report.ok == (not causes)
    assert all(cause in note for cause, note in zip(causes, report.notes, strict=True))


def test_each_missing_breakpoint_is_placed():
    path = Lasso().path(DIABETES)
    for index in range(1, len(path.l1s) - 1):
        rest = SolutionPath(np.delete(path.l1s, index), np.delete(path.coefs, index, axis=0))
        report = validate_path(DIABETES, rest, max_solves=0)
        assert report.notes == (
            f"A breakpoint is missing between breakpoints {index - 1} and {index}.",
        )
