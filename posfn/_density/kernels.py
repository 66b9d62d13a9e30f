"""The Gaussian kernels that a density takes, and their features as bumps with known integrals."""

import numpy as np
from scipy.linalg import block_diag
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Product

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError, check_option
from posfn._density.warps import WarpedRBF
from posfn._kernels.gaussian_squares import Bumps
from posfn._kernels.landmarks import KernelFeatures

# Integrals are proportional to a bump's volume, and densities to its inverse. The rest of a
# float's range is left for weights and tails.
_LARGEST_VOLUME = 1e250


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


def is_plain_rbf(kernel: str | Kernel) -> bool:
    """Tell whether this is scikit-learn's RBF, times a constant or not, and not a learned one."""
    return not isinstance(kernel, str) and type(split_kernel(kernel)[1]) is RBF


def length_scales(kernel: Kernel, n_columns: int) -> FloatArray:
    scales = np.ravel(split_kernel(kernel)[1].length_scale).astype(float)
    if len(scales) not in (1, n_columns):
        raise ValueError(f"kernel has {len(scales)} columns, but X has {n_columns}.")
    return np.broadcast_to(scales, n_columns).copy()


def bump_volume(kernel: Kernel, support: FloatArray) -> float:
    """Return about the integral of a bump over the support, on the axes of its problem."""
    amplitude, shape = split_kernel(kernel)
    if isinstance(shape, WarpedRBF):
        shape, support = RBF(1.0), shape.warp_box(support)
    widths = np.sqrt(2 * np.pi) * length_scales(shape, len(support))
    with np.errstate(over="ignore"):
        volume = amplitude * float(np.prod(np.minimum(widths, np.ptp(support, axis=1))))
    if not 1 / _LARGEST_VOLUME < volume < _LARGEST_VOLUME:
        raise ValueError(
            f"In {len(support):,} column(s), the kernel's bumps have a volume that floating point "
            "cannot hold. Use fewer columns, or for an RBF rescale X and its length scales."
        )
    return volume


def as_bumps(features: KernelFeatures) -> tuple[Bumps, FloatArray]:
    """Return bumps g and a matrix W with phi(x) = W'g(x)."""
    amplitude, shape = split_kernel(features.kernel)
    scales = length_scales(shape, features.landmarks.shape[1])
    change = block_diag(amplitude * features.whitening, np.eye(int(features.intercept)))
    return Bumps(features.landmarks, scales, features.intercept), change
