"""The fitted function's values, gradient and cost."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from posfn import SoSDensity, SoSRegressor

X, POINTS = np.split(np.random.default_rng(0).uniform(-1, 1, (30, 2)), [24])
Y = X[:, 0] ** 2 + np.maximum(X[:, 1], 0)
KERNELS = ["auto", "rbf", RBF([0.5, 2]), Matern(nu=1.5), DotProduct() ** 2, 2 * RBF() + Matern()]


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("cone", ["full", "diagonal"])
def test_gradient_matches_finite_differences(kernel, cone):
    f = SoSRegressor(kernel, alpha=1e-2, cone=cone).fit(X, Y).function_
    points = np.vstack([POINTS, f.landmarks[:2]])
    expected = [(f(points + step) - f(points - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_allclose(f.gradient(points), np.transpose(expected), atol=1e-5)


def test_rough_kernel_has_no_gradient():
    f = SoSRegressor(Matern(nu=0.5), alpha=1e-2).fit(X, Y).function_
    with pytest.raises(NotImplementedError, match="No gradient"):
        f.gradient(POINTS)


def test_blocks_do_not_change_the_answer():
    f = SoSRegressor(RBF(), alpha=1e-2).fit(X, Y).function_
    many = np.tile(POINTS, (4000, 1))
    assert_allclose(f(many), np.tile(f(POINTS), 4000), atol=1e-9)
    assert_allclose(f.gradient(many), np.tile(f.gradient(POINTS), (4000, 1)), atol=1e-8)


def test_size_does_not_depend_on_the_training_set():
    points = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    model = SoSRegressor(RBF(), alpha=1e-2, n_components=10).fit(points, points[:, 0] ** 2)
    assert model.function_.landmarks.shape == (10, 2)
    size = len(pickle.dumps(model))
    assert size < len(pickle.dumps(model.fit(points[:300], points[:300, 0] ** 2))) + 100 < 8_000


def test_a_densitys_kernel_has_a_gradient():
    x = np.random.default_rng(0).lognormal(sigma=1.5, size=(60, 1))
    kernel = SoSDensity([(0, np.inf)]).fit(x).kernel_
    f = SoSRegressor(kernel, alpha=1e-2, n_components=6).fit(x, np.log1p(x[:, 0])).function_
    slopes = (f(x + 1e-6) - f(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(f.gradient(x)[:, 0], slopes, rtol=1e-4, atol=1e-6)
