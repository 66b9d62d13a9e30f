"""The fitted function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from posfn._base.linalg import row_blocks, squared_norms
from posfn._base.typing import FloatArray
from posfn._base.validation import check_box, check_collected
from posfn._columns.columns import Columns
from posfn._kernels.basis import Features
from posfn._kernels.landmarks import KernelFeatures
from posfn._stored import Part


def check_points(X: ArrayLike, features: Features, columns: Columns | None) -> FloatArray:
    """Validate points at which to evaluate `features`, and encode them if there are `columns`."""
    if columns is not None:
        return columns.encode(X)
    check_collected("X", X)
    points = check_array(X, dtype=np.float64, input_name="X")
    if points.shape[1] != (expected := features.landmarks.shape[1]):
        raise ValueError(f"X has {points.shape[1]} columns, but the function takes {expected}.")
    return points


class SoSFunction(Part):
    r"""The function :math:`f(x) = \text{offset} + \|V^\top \phi(x)\|^2`.

    It is a sum of squares in floating point too, so it is never below its offset. It
    costs one kernel value a landmark, whatever the size of the training set. Estimators
    and `SoSProgram` build it; it is not meant to be constructed directly.

    A program with an `order` :math:`d` has :math:`I_d \otimes \phi` in place of :math:`\phi`.
    Every answer then has two axes of length :math:`d` after that of the rows.

    Attributes
    ----------
    factor : ndarray of shape (n_basis, rank)
        :math:`V`, where :math:`Q = VV^\top`.
    offset : float
        The estimator's `lower_bound`, or 0.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import DotProduct
    >>> from posfn import SoSRegressor
    >>> X = np.linspace(-1, 1, 9)[:, None]
    >>> f = SoSRegressor(DotProduct(), alpha=1e-9).fit(X, X[:, 0] ** 2).function_
    >>> f([[3.0]]).round(3), f.gradient([[3.0]]).round(3)
    (array([9.]), array([[6.]]))
    """

    def __init__(
        self,
        features: Features,
        factor: FloatArray,
        offset: float = 0.0,
        *,
        columns: Columns | None = None,
        order: int | None = None,
    ) -> None:
        self._order = order
        self._columns = columns
        self._features = features
        self.factor = factor
        self.offset = offset

    def __repr__(self) -> str:
        features = self._features
        return f"SoSFunction({features.kernel}, {len(features.landmarks)} landmarks)"

    @property
    def landmarks(self) -> FloatArray:
        """The training points whose kernel functions span the features."""
        return self._features.landmarks

    def features(self, X: ArrayLike) -> FloatArray:
        r"""Return :math:`\phi(x)` for each row of X, of shape (n_samples, n_basis)."""
        return self._features(check_points(X, self._features, self._columns))

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return :math:`f(x)` for each row of X, of shape (n_samples,)."""
        points = check_points(X, self._features, self._columns)
        if self._order is None:
            return self._at(points)
        return self._in_blocks(points, 0, lambda x: self._paired(*[self._features(x)] * 2))

    def _at(self, points: FloatArray) -> FloatArray:
        values = np.empty(len(points))
        for rows in row_blocks(len(points), self._features.size):
            values[rows] = squared_norms(self._features(points[rows]) @ self.factor)
        return self.offset + values

    def gradient(self, X: ArrayLike) -> FloatArray:
        r"""Return :math:`\nabla f(x)` for each row of X, of shape (n_samples, n_features).

        It is in the units of each column, and per day for a date. It is 0 for a label or a gap.
        It is exact for the table kernel, for RBF, Matérn (:math:`\nu \ge 1.5`), constant and
        dot-product kernels, and for their sums, products and powers. Other kernels raise
        `NotImplementedError`.
        """
        points = check_points(X, self._features, self._columns)
        features = self._features
        return self._in_blocks(
            points, 1, lambda x: 2 * self._paired(features.derivatives(x), features(x)[:, None])
        )

    def hessian(self, X: ArrayLike) -> FloatArray:
        r"""Return :math:`\nabla^2 f(x)` for each row of X, of shape (n_samples, p, p).

        It is exact for RBF, Matérn (:math:`\nu = 1.5` or :math:`\nu > 2`), constant and
        dot-product kernels, and for their sums, products and powers. Other kernels, the table
        kernel and shapes raise `NotImplementedError`.
        """
        features = self._kernel_features("hessian")

        def hessians(x: FloatArray) -> FloatArray:
            slopes = features.derivatives(x)
            bends = self._paired(features.second_derivatives(x), features(x)[:, None, None])
            return 2 * (bends + self._paired(slopes[:, :, None], slopes[:, None]))

        return self._in_blocks(check_points(X, features, self._columns), 2, hessians)

    def integral(self, box: ArrayLike) -> float | FloatArray:
        r"""Return :math:`\int f` over a box, which has one (low, high) for each column.

        It is exact for Gaussian kernels: RBF, and its multiples, products and powers. Others
        raise `NotImplementedError`. A side may be infinite if there is no intercept.
        """
        moments = self._kernel_features("integral").integrals(box)
        parts = self._parts
        total = np.einsum("irk,jrk->ij", moments @ parts, parts)
        floor = self.offset and self.offset * np.prod(
            np.diff(check_box("box", box, self.landmarks.shape[1]))
        )
        return float(floor + max(total[0, 0], 0)) if self._order is None else (total + total.T) / 2

    def _kernel_features(self, method: str) -> KernelFeatures:
        if not isinstance(self._features, KernelFeatures):
            raise NotImplementedError(
                f"{method} needs a scikit-learn kernel, and this function has a learned table "
                "kernel or a shape. Fit with kernel='rbf', or a kernel object, and no shape."
            )
        return self._features

    @property
    def _parts(self) -> FloatArray:
        """The rows of V that belong to each row of a matrix value."""
        return self.factor.reshape(self._order or 1, self._features.size, self.factor.shape[1])

    def _paired(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return left' Q right along the last axis. For matrix values, its symmetric part."""
        # The fewer rows go through Q, and then each of the others costs one inner product.
        pulled = np.tensordot(np.tensordot(right, self._parts, (-1, 1)), self._parts, (-1, 2))
        forms = np.einsum("...r,...ijr->...ij", left, pulled)
        if self._order is None:
            return forms[..., 0, 0]
        return np.moveaxis(forms + forms.mT, (-2, -1), (1, 2)) / 2

    def _in_blocks(
        self, points: FloatArray, n_axes: int, evaluate: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        width = len(self.factor) * points.shape[1] ** n_axes
        return np.concatenate([evaluate(points[rows]) for rows in row_blocks(len(points), width)])
