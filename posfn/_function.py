"""The fitted function."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from posfn._base.linalg import row_blocks, squared_norms
from posfn._base.typing import FloatArray
from posfn._columns.columns import Columns
from posfn._kernels.basis import Features
from posfn._stored import Part


def check_points(X: ArrayLike, features: Features, columns: Columns | None) -> FloatArray:
    """Validate points at which to evaluate `features`, and encode them if there are `columns`."""
    if columns is not None:
        return columns.encode(X)
    points = check_array(X, dtype=np.float64, input_name="X")
    if points.shape[1] != (expected := features.landmarks.shape[1]):
        raise ValueError(f"X has {points.shape[1]} columns, but the function takes {expected}.")
    return points


class SoSFunction(Part):
    r"""The function :math:`f(x) = \text{offset} + \|V^\top \phi(x)\|^2`.

    It is a sum of squares in floating point too, so it is never below its offset. It
    costs one kernel value a landmark, whatever the size of the training set. Estimators
    and `SoSProgram` build it; it is not meant to be constructed directly.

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

    _columns: Columns | None = None  # the first release's pickles have none, and take numbers

    def __init__(
        self,
        features: Features,
        factor: FloatArray,
        offset: float = 0.0,
        *,
        columns: Columns | None = None,
    ) -> None:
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
        return self._at(check_points(X, self._features, self._columns))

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
        gradient = np.empty_like(points)
        for rows in row_blocks(len(points), self._features.size * points.shape[1]):
            pulled = self._features(points[rows]) @ self.factor @ self.factor.T
            slopes = self._features.derivatives(points[rows])
            gradient[rows] = 2 * np.einsum("ndr,nr->nd", slopes, pulled)
        return gradient
