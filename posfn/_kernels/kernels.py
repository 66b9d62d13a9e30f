"""What scikit-learn's kernels do not say about themselves: definiteness, and calculus in x.

Kernels are matched by exact type, since a subclass may compute anything: `Matern` is an `RBF`.
"""

from enum import IntEnum
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, kve
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    Exponentiation,
    Kernel,
    Matern,
    Product,
    RationalQuadratic,
    Sum,
    WhiteKernel,
)

from posfn._base.typing import FloatArray
from posfn._base.validation import ArgumentError


def check_kernel(kernel: object) -> None:
    """Raise `ValueError` unless `kernel` is a scikit-learn kernel with no white noise in it."""
    if not isinstance(kernel, Kernel):
        raise ArgumentError(
            "kernel must be an instance of sklearn.gaussian_process.kernels.Kernel, "
            f"such as RBF(1.0); got {kernel!r}."
        )
    if _holds_white_noise(kernel):
        raise ValueError(
            f"kernel must not contain a WhiteKernel; got {kernel!r}. White noise is not a "
            "function of x: remove that term, and regularise with alpha instead."
        )


def _holds_white_noise(part: object) -> bool:
    if isinstance(part, list | tuple):
        return any(map(_holds_white_noise, part))
    if isinstance(part, WhiteKernel):
        return True
    return isinstance(part, Kernel) and any(map(_holds_white_noise, vars(part).values()))


class _Definiteness(IntEnum):
    """What is certain of every Gram matrix on distinct points, weakest first."""

    UNKNOWN = 0
    SEMIDEFINITE = 1
    POSITIVE_DIAGONAL = 2  # and semidefinite
    STRICT = 3


def is_strictly_positive_definite(kernel: Kernel) -> bool:
    """Tell whether the kernel's structure proves its Gram matrices nonsingular.

    The claim is for distinct points and exact arithmetic. False means "not proved".
    """
    return _definiteness(kernel) is _Definiteness.STRICT


def _definiteness(kernel: Kernel) -> _Definiteness:
    kind = type(kernel)
    if kind in (Sum, Product):
        weaker, stronger = sorted([_definiteness(kernel.k1), _definiteness(kernel.k2)])
        # Schur: a product stays definite only if the other factor has no zero on its diagonal.
        needed = _Definiteness.SEMIDEFINITE if kind is Sum else _Definiteness.POSITIVE_DIAGONAL
        return stronger if weaker >= needed else weaker
    if kind is Exponentiation and kernel.exponent >= 1 and float(kernel.exponent).is_integer():
        return _definiteness(kernel.kernel)
    if kind in (RBF, Matern, RationalQuadratic):
        # An infinite length scale ignores its feature, so distinct points can coincide.
        finite = np.isfinite(kernel.length_scale).all()
        if kind is not RationalQuadratic or kernel.alpha > 0:
            return _Definiteness.STRICT if finite else _Definiteness.POSITIVE_DIAGONAL
    if kind is DotProduct:
        return _Definiteness.POSITIVE_DIAGONAL if kernel.sigma_0 else _Definiteness.SEMIDEFINITE
    if kind is ConstantKernel and kernel.constant_value >= 0:
        positive = kernel.constant_value > 0
        return _Definiteness.POSITIVE_DIAGONAL if positive else _Definiteness.SEMIDEFINITE
    return _Definiteness.UNKNOWN


@runtime_checkable
class _OwnKernel(Protocol):
    """A kernel that an estimator learned, which knows its own gradient."""

    def gradient(self, X: FloatArray, Z: FloatArray) -> FloatArray: ...


def kernel_gradient(kernel: Kernel, X: ArrayLike, Z: ArrayLike) -> FloatArray:
    """Return the gradient of k(x, z) in x, with shape (len(X), len(Z), n_features).

    Covers RBF, Matern with nu >= 1.5, DotProduct, ConstantKernel, and their sums, products
    and powers. Any other kernel raises `NotImplementedError`.
    """
    X, Z = np.asarray(X, dtype=np.float64), np.asarray(Z, dtype=np.float64)
    kind = type(kernel)
    if isinstance(kernel, _OwnKernel):
        return kernel.gradient(X, Z)
    if kind is Sum:
        return kernel_gradient(kernel.k1, X, Z) + kernel_gradient(kernel.k2, X, Z)
    if kind is Product:
        left, right = kernel_gradient(kernel.k1, X, Z), kernel_gradient(kernel.k2, X, Z)
        return left * kernel.k2(X, Z)[..., None] + right * kernel.k1(X, Z)[..., None]
    if kind is Exponentiation:
        inner = kernel_gradient(kernel.kernel, X, Z)
        return _power_gradient(kernel.kernel(X, Z)[..., None], inner, kernel.exponent)
    if kind is ConstantKernel:
        return np.zeros((len(X), *Z.shape))
    if kind is DotProduct:
        return np.tile(Z, (len(X), 1, 1))
    if kind is RBF:
        return _matern_gradient(X, Z, kernel.length_scale, np.inf)
    if kind is Matern and kernel.nu >= 1.5:
        return _matern_gradient(X, Z, kernel.length_scale, kernel.nu)
    raise NotImplementedError(
        f"No gradient in x is available for the kernel {kernel!r}. Use RBF, Matern with "
        "nu >= 1.5, DotProduct, ConstantKernel, or their sums, products and powers."
    )


def _power_gradient(base: FloatArray, gradient: FloatArray, exponent: float) -> FloatArray:
    if exponent >= 1:
        return exponent * base ** (exponent - 1) * gradient
    # Far from z the base underflows, and its negative power would give inf * 0.
    log_gradient = np.divide(gradient, base, out=np.zeros_like(gradient), where=base != 0)
    return exponent * base**exponent * log_gradient


def kernel_hessian(kernel: Kernel, X: FloatArray, Z: FloatArray) -> FloatArray:
    """Return the Hessian of k(x, z) in x, with shape (len(X), len(Z), n_features, n_features)."""
    kind = type(kernel)
    if kind is Sum:
        return kernel_hessian(kernel.k1, X, Z) + kernel_hessian(kernel.k2, X, Z)
    if kind is Product:
        pairs = (kernel.k1, kernel.k2), (kernel.k2, kernel.k1)
        first, second = (kernel_hessian(a, X, Z) * b(X, Z)[..., None, None] for a, b in pairs)
        across = _outer(*(kernel_gradient(part, X, Z) for part in pairs[0]))
        return first + second + across + across.mT
    if kind is Exponentiation:
        bends, power = kernel_hessian(kernel.kernel, X, Z), kernel.exponent
        base, slopes = kernel.kernel(X, Z)[..., None], kernel_gradient(kernel.kernel, X, Z)
        # The power's second derivative, shared between the two slopes so that neither overflows.
        if power >= 2:
            across = power * _outer(_power_gradient(base, slopes, power - 1), slopes)
        else:
            half = _power_gradient(base, slopes, power / 2)
            across = 4 * (power - 1) / power * _outer(half, half)
        return _power_gradient(base[..., None], bends, power) + across
    if kind in (ConstantKernel, DotProduct):
        return np.zeros((len(X), *Z.shape, Z.shape[1]))
    if kind is RBF or (kind is Matern and (kernel.nu == 1.5 or kernel.nu > 2)):
        return _matern_hessian(X, Z, kernel.length_scale, getattr(kernel, "nu", np.inf))
    raise NotImplementedError(
        f"No Hessian in x is available for the kernel {kernel}. Use RBF, Matern with nu = 1.5 or "
        "nu > 2, DotProduct, ConstantKernel, or their sums, products and powers."
    )


def gaussian_form(kernel: Kernel) -> tuple[float, FloatArray]:
    """Return h and p such that k(x, z) = h exp(-sum p (x - z)² / 2)."""
    kind = type(kernel)
    if kind is RBF or (kind is Matern and np.isinf(kernel.nu)):
        return 1.0, np.asarray(kernel.length_scale, dtype=np.float64).ravel() ** -2
    if kind is ConstantKernel:
        return kernel.constant_value, np.zeros(1)
    if kind is Product:
        (h1, p1), (h2, p2) = gaussian_form(kernel.k1), gaussian_form(kernel.k2)
        return h1 * h2, p1 + p2
    if kind is Exponentiation:
        height, precisions = gaussian_form(kernel.kernel)
        return height**kernel.exponent, precisions * kernel.exponent
    raise NotImplementedError(
        "Integrals are exact only for Gaussian kernels: RBF, and its multiples, products and "
        f"powers; got {kernel}. For another kernel, add up values at the nodes of a quadrature."
    )


def _outer(left: FloatArray, right: FloatArray) -> FloatArray:
    return left[..., None] * right[..., None, :]


def _offsets(X: FloatArray, Z: FloatArray, length_scale: ArrayLike) -> tuple[FloatArray, ...]:
    """Return the gradient of r² / 2 in x, the distance r, and each column's scale."""
    scale = np.broadcast_to(np.asarray(length_scale, dtype=np.float64).ravel(), X.shape[1:])
    offsets = (X[:, None, :] - Z) / scale
    return offsets / scale, np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets)), scale


def _matern_gradient(
    X: FloatArray, Z: FloatArray, length_scale: ArrayLike, nu: float
) -> FloatArray:
    offsets, distances, _ = _offsets(X, Z, length_scale)
    return offsets * -_matern_decay(distances, nu)[..., None]


def _matern_hessian(X: FloatArray, Z: FloatArray, length_scale: ArrayLike, nu: float) -> FloatArray:
    offsets, r, scale = _offsets(X, Z, length_scale)
    decay = _matern_decay(r, nu)
    if nu == 1.5:  # at r = 0 the offsets vanish faster than this grows
        bend = np.sqrt(3) * decay / np.where(r > 0, r, 1)
    else:  # the decay is a Matern profile one order down, so it has a decay too
        ratio = 1 / (1 - 1 / nu)
        bend = ratio**2 * _matern_decay(r * np.sqrt(ratio), nu - 1)
    return _outer(bend[..., None] * offsets, offsets) - decay[..., None, None] * np.diag(scale**-2)


def _matern_decay(r: FloatArray, nu: float) -> FloatArray:
    """Return -k'(r) / r, in forms that do not divide by r."""
    if np.isinf(nu):
        return np.exp(-0.5 * r**2)
    s = np.sqrt(2 * nu) * r
    if nu == 1.5:
        return 3 * np.exp(-s)
    if nu == 2.5:
        return 5 / 3 * (1 + s) * np.exp(-s)
    # (s^nu K_nu)' = -s^nu K_(nu-1), so this is a multiple of the Matern profile one order down.
    order = nu - 1
    s = np.minimum(s, 1e8)  # The profile has long underflowed; kve gives NaN further out.
    bessel = kve(order, s)
    # The Bessel function overflows only at and next to s = 0, where the profile is 1.
    finite = ~np.isinf(bessel)
    s, bessel = s[finite], bessel[finite]
    log_profile = np.zeros_like(r)
    log_profile[finite] = np.log(bessel) + order * np.log(s / 2) + np.log(2) - gammaln(order) - s
    return nu / order * np.exp(log_profile)
