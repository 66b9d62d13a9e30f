import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import (
    RBF,
    CompoundKernel,
    ConstantKernel,
    DotProduct,
    ExpSineSquared,
    Matern,
    PairwiseKernel,
    RationalQuadratic,
    WhiteKernel,
)

from posfn._kernels.kernels import check_kernel, is_strictly_positive_definite, kernel_gradient

SCALES = [0.7, 1.3, 2.0]
STATIONARY = [
    RBF(0.8),
    RBF(SCALES),
    RBF(SCALES) ** 0.5,
    *(Matern(SCALES, nu=nu) for nu in (1.5, 1.7, 2, 2.5, 3.5, 12.0, np.inf)),
]
OTHERS = [
    ConstantKernel(2.0),
    DotProduct(0.5),
    DotProduct(0.0) ** 3,
    DotProduct() ** 1,
    DotProduct() ** 0,
    (2.0 * RBF(SCALES) + DotProduct() * Matern(nu=2.5) + 1.0) ** 2,
]


@pytest.mark.parametrize("kernel", [RBF(), 2.0 * Matern() + DotProduct() ** 2, PairwiseKernel()])
def test_kernels_are_accepted(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("kernel", [None, "linear", RBF, np.dot, np.eye(2)])
def test_other_objects_are_refused(kernel):
    with pytest.raises(ValueError, match="kernel must be an instance"):
        check_kernel(kernel)


@pytest.mark.parametrize(
    "kernel",
    [WhiteKernel(), 2.0 * (RBF() + WhiteKernel()) ** 2, CompoundKernel([RBF(), WhiteKernel()])],
)
def test_white_noise_is_refused_at_any_depth(kernel):
    with pytest.raises(ValueError, match="kernel must not contain a WhiteKernel"):
        check_kernel(kernel)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (RBF(), True),
        (Matern(nu=0.5), True),
        (RationalQuadratic(), True),
        (2.0 * RBF() + 1.0, True),
        (DotProduct(0.0) + Matern(), True),
        (DotProduct(1.0) * RBF(), True),
        ((RBF() * Matern()) ** 2, True),
        (ConstantKernel(), False),
        (DotProduct() ** 2 + 1.0, False),
        (DotProduct(0.0) * RBF(), False),
        (0.0 * RBF(), False),
        (RBF() + ConstantKernel(-1.0), False),
        (RBF() ** 0, False),
        (RBF() ** -1, False),
        (RBF([1.0, np.inf]), False),
        (RationalQuadratic(alpha=-1.0), False),
        (RBF() + 10.0 * ExpSineSquared(), False),
    ],
)
def test_definiteness_agrees_with_the_gram_matrix(kernel, expected):
    grid = np.array([[a, b] for a in range(3) for b in range(4)]) / 3
    eigenvalues = np.linalg.eigvalsh(kernel(grid))
    assert (eigenvalues[0] > 1e-12 * eigenvalues[-1]) == expected
    assert is_strictly_positive_definite(kernel) is expected


@pytest.mark.parametrize("kernel", [Matern() ** 1.5, PairwiseKernel(metric="rbf")], ids=str)
def test_definiteness_is_not_claimed_without_proof(kernel):
    assert not is_strictly_positive_definite(kernel)


@pytest.mark.parametrize("kernel", STATIONARY + OTHERS, ids=str)
def test_gradient_matches_central_differences(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, 3))
    Z = np.vstack([rng.normal(size=(2, 3)), X[:2]])
    step = 1e-5
    slopes = [(kernel(X + h, Z) - kernel(X - h, Z)) / (2 * step) for h in step * np.eye(3)]
    assert_allclose(kernel_gradient(kernel, X, Z), np.dstack(slopes), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("kernel", STATIONARY, ids=str)
@pytest.mark.parametrize("offset", [0.0, 1e4, 1e12])
def test_gradient_vanishes_at_the_centre_and_far_away(kernel, offset):
    Z = np.ones((1, 3))
    assert_array_equal(kernel_gradient(kernel, Z + offset, Z), 0.0)


@pytest.mark.parametrize("nu", [1.5, 1.7, 2.5, 12.0])
@pytest.mark.parametrize("x", [1e-10, 1e-100])
def test_gradient_next_to_the_centre_follows_the_taylor_series(nu, x):
    # k(r) = 1 - nu / (nu - 1) * r**2 / 2 + o(r**2)
    assert_allclose(kernel_gradient(Matern(nu=nu), [[x]], [[0.0]]), -nu / (nu - 1) * x)


@pytest.mark.parametrize("kernel", [Matern(nu=0.5), RationalQuadratic(), ExpSineSquared()], ids=str)
def test_missing_gradient_names_the_kernel(kernel):
    with pytest.raises(NotImplementedError, match=rf"kernel {type(kernel).__name__}\("):
        kernel_gradient(2.0 * kernel + RBF(), [[0.0]], [[1.0]])
