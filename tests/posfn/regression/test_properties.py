"""Identities that hold on every problem."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from posfn import SoSRegressor

quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)


@st.composite
def problems(draw):
    """Values lie on a lattice, so that ties, zeros and duplicate rows are common."""
    n, d = draw(st.integers(1, 12)), draw(st.integers(1, 3))
    X = draw(arrays(int, (n, d), elements=st.integers(-8, 8))) / 4
    y = draw(arrays(int, n, elements=st.integers(-10, 40))) / 10
    assume(n < 9 or np.mean(y < 0) < 2 / 3)  # or it is refused
    model = SoSRegressor(
        draw(st.sampled_from([RBF(1.0), Matern(0.5), DotProduct(0), DotProduct() ** 2])),
        alpha=10.0 ** draw(st.integers(-4, 2)),
        fit_intercept=draw(st.booleans()),
    )
    return model, X, y


def optimum(model, *data):
    return model.fit(*data).certificate_.objective


@quick
@given(problems())
def test_fit_satisfies_the_optimality_conditions(problem):
    model, X, y = problem
    f = model.set_params(tol=1e-10).fit(X, y).function_
    F, Q = f.features(X), f.factor @ f.factor.T
    slope = 2 * (F.T * (f(X) - y)) @ F + 2 * model.alpha * Q
    scale = 1e-4 * (1 + np.sum(F**2)) * (1 + np.abs(y).max())
    assert np.linalg.eigvalsh(slope)[0] >= -scale
    assert abs(np.sum(slope * Q)) <= 1e-4 * (1 + y @ y)
    assert f(100 * X + 1).min() >= 0


@quick
@given(problems(), st.integers(-12, 12))
def test_objective_scales_with_the_square_of_the_target(problem, exponent):
    model, X, y = problem
    scale = 10.0**exponent
    assert optimum(model, X, scale * y) / scale**2 == pytest.approx(optimum(model, X, y), rel=1e-5)


@quick
@given(problems(), st.data())
def test_weights_are_repeated_rows_in_any_order(problem, data):
    model, X, y = problem
    counts = data.draw(arrays(int, len(y), elements=st.integers(0, 3)).filter(np.any))
    rows = data.draw(st.permutations(list(np.repeat(np.arange(len(y)), counts))))
    assume(len(rows) < 9 or np.mean(y[rows] < 0) < 2 / 3)
    assert optimum(model, X, y, counts) == pytest.approx(optimum(model, X[rows], y[rows]), rel=1e-5)


@quick
@given(problems())
def test_diagonal_cone_never_beats_the_full_one(problem):
    model, X, y = problem
    full = optimum(model, X, y)
    assert full <= optimum(model.set_params(cone="diagonal"), X, y) * (1 + 1e-5) + 1e-12


@quick
@given(problems())
def test_matched_total(problem):
    model, X, y = problem
    model.set_params(match_total=True, fit_intercept=True).fit(X, np.abs(y))
    assert model.predict(X).sum() == pytest.approx(np.abs(y).sum(), rel=1e-8)
