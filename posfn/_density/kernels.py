"""The Gaussian kernels that a density takes, and their features as bumps with known integrals."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Product

from posfn._base.linalg import squared_norms
from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_option
from posfn._density.warps import WarpedRBF
from posfn._kernels.basis import Features
from posfn._kernels.gaussian_squares import Bumps
from posfn._kernels.landmarks import KernelFeatures

RANK_TOLERANCE = 1e-7  # whitening squares the landmarks' condition number in the integrals
_OUT_OF_REACH = 1e-6  # of a point's features, beside the largest


def check_gaussian(kernel: str | Kernel) -> None:
    if isinstance(kernel, str):
        check_option("kernel", kernel, ("auto", "rbf"))
    else:
        split_kernel(kernel)


def split_kernel(kernel: Kernel) -> tuple[float, Kernel]:
    """Return the amplitude and the RBF, warped or not, of a kernel with or without a constant."""
    if type(kernel) in (RBF, WarpedRBF):
        return 1.0, kernel
    if type(kernel) is Product:
        for constant, other in ((kernel.k1, kernel.k2), (kernel.k2, kernel.k1)):
            if type(constant) is ConstantKernel and type(other) in (RBF, WarpedRBF):
                return float(constant.constant_value), other
    raise ArgumentError(
        f"kernel must be 'auto' or an RBF, whose integrals have closed forms; got {kernel!r}."
    )


def gaussian_parts(kernel: Kernel) -> tuple[float, FloatArray]:
    """Return the amplitude and the length scales."""
    amplitude, shape = split_kernel(kernel)
    return amplitude, np.atleast_1d(np.asarray(shape.length_scale, dtype=float))


def as_bumps(features: Features) -> tuple[Bumps, FloatArray]:
    """Return bumps g and a matrix W with phi(x) = W'g(x)."""
    assert isinstance(features, KernelFeatures)
    amplitude, scales = gaussian_parts(features.kernel)
    scales = np.broadcast_to(scales, features.landmarks.shape[1]).copy()
    change = block_diag(amplitude * features.whitening, np.eye(int(features.intercept)))
    return Bumps(features.landmarks, scales, features.intercept), change


def within_reach(basis: FloatArray) -> NDArray[np.bool_]:
    """Tell which rows a landmark reaches. The floor covers the other, outlying ones."""
    reach = squared_norms(basis)
    return reach >= _OUT_OF_REACH * reach.max()
