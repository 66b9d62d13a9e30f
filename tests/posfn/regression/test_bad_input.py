"""Errors name their cause, come early, and leave the caller's data alone."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import RBF, DotProduct, PairwiseKernel, WhiteKernel

from posfn import SoSProgram, SoSRegressor

X = np.random.default_rng(0).uniform(-1, 1, (10, 2))
Y = X[:, 0] ** 2


def spoiled(array, value):
    array = array.copy()
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": spoiled(X, np.inf)}, "X contains infinity"),
        ({"y": spoiled(Y, np.nan)}, "y contains NaN"),
        ({"y": spoiled(Y, -np.inf)}, "y contains infinity"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"X": X[:, :0]}, "0 feature"),
        ({"X": X[:, 0]}, "2D array"),
        ({"y": Y[1:]}, "inconsistent numbers of samples"),
        ({"y": 1e200 * Y}, "y peaks at"),
        ({"y": 1e-200 * Y}, "y peaks at"),
        ({"y": X}, "1d array"),
        ({"y": ["a"] * 10}, "y must hold"),
        ({"sample_weight": spoiled(Y, -1)}, "sample_weight must not be negative"),
        ({"sample_weight": spoiled(Y, np.nan)}, "sample_weight.*NaN"),
        ({"sample_weight": 0 * Y}, "sample_weight must not be all zero"),
        ({"sample_weight": Y[1:]}, "sample_weight must have shape"),
        ({"groups": [0, 1]}, "groups must have shape"),
        ({"groups": [0] * 10}, "at least two groups"),
    ],
)
def test_bad_data(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        SoSRegressor().fit(**{"X": X, "y": Y} | arguments)


def test_a_stationary_kernel_refuses_gaps():
    with pytest.raises(ValueError, match="X contains NaN"):
        SoSRegressor("matern").fit(spoiled(X, np.nan), Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("kernel", value) for value in ("linear", None, RBF, RBF() + WhiteKernel())],
        *[("alpha", value) for value in (0, -1.0, np.nan, np.inf, "best", None, [1.0])],
        *[("n_components", value) for value in (0, 2.5, "all", True)],
        *[("solver", value) for value in ("simplex", None)],
        ("loss", "cauchy"),
        ("link", "probit"),
        ("power", 2.5),
        ("interactions", "no"),
        ("cone", "round"),
        ("fit_intercept", "yes"),
        ("match_total", None),
        ("tol", 0),
        ("max_iter", 0),
        ("cv", "five"),
    ],
)
def test_bad_options(name, value):
    with pytest.raises(ValueError, match=name):
        SoSRegressor(**{name: value}).fit(X, Y)


def test_options_that_conflict():
    with pytest.raises(ValueError, match="cone='full' only"):
        SoSRegressor(cone="diagonal", solver="newton").fit(X, Y)
    with pytest.raises(ValueError, match="match_total"):
        SoSRegressor(match_total=True).fit(X, -Y)


@pytest.mark.parametrize(
    "kernel",
    [RBF() * -1.0, RBF() + -0.5, RBF() ** -1, PairwiseKernel(2.0, metric="sigmoid")],
    ids=["negated", "shifted", "reciprocal", "sigmoid"],
)
def test_indefinite_kernel(kernel):
    with pytest.raises(ValueError, match="not positive semidefinite"):
        SoSRegressor(kernel).fit(X, Y)
    with pytest.raises(ValueError, match="not positive semidefinite"):
        SoSProgram(kernel, X)


def test_kernel_that_is_not_finite():
    with pytest.raises(ValueError, match="not finite"):
        SoSRegressor(DotProduct(0) ** 0.5).fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "scs"},
        {"solver": "clarabel"},
        {"solver": "scs", "n_components": None},
        {"cone": "symmetrized", "n_components": None},
        {"cone": "diagonal", "n_components": None},
    ],
    ids=str,
)
@pytest.mark.parametrize("kernel", ["rbf", RBF(0.3)], ids=str)
def test_large_model_is_refused_at_once(options, kernel):
    inputs = np.random.default_rng(0).uniform(size=(20_000, 5))
    start = time.process_time()
    with pytest.raises(ValueError, match=r"too large for memory.*n_components"):
        SoSRegressor(kernel, **options).fit(inputs, np.sin(9 * inputs).sum(axis=1) ** 2)
    assert time.process_time() - start < 5


@pytest.mark.parametrize("n_components", ["auto", None])
def test_large_program_is_refused_at_once(n_components):
    inputs = np.random.default_rng(0).uniform(size=(20_000, 5))
    start = time.process_time()
    with pytest.raises(ValueError, match=r"too large for memory.*n_components"):
        SoSProgram(RBF(0.3), inputs, n_components=n_components)
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    "options", [{}, {"kernel": RBF([0.5, 1.0]), "solver": "scs"}, {"cone": "diagonal"}], ids=str
)
def test_inputs_are_left_alone_and_not_kept(options):
    arrays = X.copy(), Y.copy(), Y + 1
    model = SoSRegressor(**options)
    before = repr(model)
    predictions = model.fit(*arrays).predict(arrays[0])
    assert repr(model) == before
    for array, original in zip(arrays, (X, Y, Y + 1), strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert_array_equal(model.predict(X), predictions)
