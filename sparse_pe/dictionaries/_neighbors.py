"""A graph on continuous states, and interpolation between its vertices."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from posfn._base.typing import FloatArray, IntArray
from posfn._base.validation import check_count, check_option
from posfn._stored import Part
from sparse_pe.mdp._labels import check_column_order, text_names
from sparse_pe.mdp._states import check_states

FAR = 1e7  # in half-ranges of the data; beyond it, rounding hides which vertex is nearest


class NeighborGraph(Part):
    r"""The nearest-neighbour graph of continuous states.

    Vertices :math:`i` and :math:`j` are joined if either is among the other's nearest
    neighbours, with the weight

    .. math:: W_{ij} = \exp\left(-\|x_i - x_j\|^2 / \max(\sigma_i, \sigma_j)^2\right),

    where :math:`x_i` is the state at vertex :math:`i`, and :math:`\sigma_i` is the distance to its
    farthest chosen neighbour. Every weight lies in :math:`[1/e, 1]`, so no outlier is cut off.

    Parameters
    ----------
    states : array-like of shape (n, d)
        Sampled states. Repeats count as one vertex.
    n_neighbors : int, default=10
        Neighbours of each vertex, or all the other vertices if there are fewer.
    n_vertices : int or None, default=1000
        The most vertices to keep. They cover the sample evenly: each is the state farthest from
        those before it. None keeps every distinct state.
    standardize : bool, default=True
        Measure each coordinate in its standard deviations, so that units do not matter.

    Attributes
    ----------
    vertices : ndarray of shape (m, d)
        The states kept, in the caller's units and order.
    weights : scipy.sparse.csr_array of shape (m, m)
        The symmetric matrix :math:`W`, with no self-edges.

    Examples
    --------
    >>> from sparse_pe.dictionaries import NeighborGraph
    >>> graph = NeighborGraph([[0.0], [1.0], [3.0]], n_neighbors=1)
    >>> graph.weights.toarray().round(2)
    array([[0.  , 0.37, 0.  ],
           [0.37, 0.  , 0.37],
           [0.  , 0.37, 0.  ]])
    >>> graph.nearest([[0.8], [50.0]])
    array([1, 2])
    """

    _columns: tuple[str, ...] | None = None

    def __init__(
        self,
        states: Any,
        n_neighbors: int = 10,
        *,
        n_vertices: int | None = 1000,
        standardize: bool = True,
    ) -> None:
        check_count("n_neighbors", n_neighbors)
        check_count("n_vertices", n_vertices, 2, also=[None])
        check_option("standardize", standardize, [True, False])
        points = check_states("states", states, discrete=False)
        self._columns = text_names(states)
        low, high = points.min(axis=0), points.max(axis=0)
        if np.all(low == high):
            raise ValueError("states must hold at least two distinct states.")
        self._centre, reach = low / 2 + high / 2, high / 2 - low / 2
        # A coordinate that varies only by rounding must not be blown up to unit variance.
        varies = reach > 4 * np.finfo(float).eps * np.abs(self._centre)
        self._reach = np.full(len(reach), reach.max())
        self._stretch = np.ones(len(reach))
        if standardize and varies.any():
            self._reach = np.where(varies, reach, np.inf)
            self._stretch[varies] = 1 / self._scaled(points)[:, varies].std(axis=0)

        scaled = self._scaled(points)
        kept = np.sort(np.unique(scaled, axis=0, return_index=True)[1])
        if n_vertices is not None and len(kept) > n_vertices:
            kept = kept[_farthest_points(scaled[kept], n_vertices)]
        self.vertices: FloatArray = points[kept]
        self._tree = KDTree(scaled[kept])
        self._n_neighbors = min(n_neighbors, len(kept) - 1)
        self.weights: sparse.csr_array = self._edges()

    def __repr__(self) -> str:
        return f"<NeighborGraph of {len(self.vertices)} vertices, {self._n_neighbors} neighbours>"

    def nearest(self, states: Any) -> IntArray:
        """Return the index of the vertex nearest to each state.

        Parameters
        ----------
        states : array-like of shape (n, d)
            Any states, in the units of `vertices`.

        Returns
        -------
        ndarray of shape (n,)
            Rows of `vertices`.
        """
        return self._query(states, 1)[1][:, 0]

    def _scaled(self, points: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            halves = (points / 2 - self._centre / 2) / self._reach
        return 2 * np.clip(halves, -FAR, FAR) * self._stretch

    def _query(self, states: Any, count: int) -> tuple[FloatArray, IntArray]:
        points = check_states("states", states, discrete=False)
        if points.shape[1] != self.vertices.shape[1]:
            raise ValueError(
                f"states have {points.shape[1]} coordinates, but the graph's vertices have "
                f"{self.vertices.shape[1]}."
            )
        check_column_order("states", text_names(states), self._columns)
        return self._tree.query(self._scaled(points), list(range(1, count + 1)))

    def _edges(self) -> sparse.csr_array:
        distances, indices = self._query(self.vertices, self._n_neighbors + 1)
        distances, indices = distances[:, 1:], indices[:, 1:]
        radii = np.maximum(distances[:, -1], np.finfo(float).tiny)
        weights = np.exp(-((distances / np.maximum(radii[:, None], radii[indices])) ** 2))
        directed = self._rows(weights, indices)
        return sparse.csr_array(directed.maximum(directed.T))

    def _interpolation(self, states: Any) -> sparse.csr_array:
        """Return the convex weights that carry values at the vertices to `states`.

        They are inverse squared distances, tapered to zero at the first vertex left out, so the
        result does not jump when a state's neighbours change.
        """
        distances, indices = self._query(states, self._n_neighbors + 1)
        distances = np.maximum(distances, np.finfo(float).tiny)
        closeness = distances[:, :1] / distances
        weights = (closeness - closeness[:, -1:]) ** 2
        tied = weights[:, 0] < 1e-24
        weights[tied] = 1.0
        return self._rows(weights / weights.sum(axis=1, keepdims=True), indices)

    def _rows(self, values: FloatArray, columns: IntArray) -> sparse.csr_array:
        rows = np.repeat(np.arange(len(values)), values.shape[1])
        shape = (len(values), len(self.vertices))
        return sparse.csr_array((values.ravel(), (rows, columns.ravel())), shape)


def _farthest_points(points: FloatArray, count: int) -> IntArray:
    coordinates = np.ascontiguousarray(points.T)
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        offsets = coordinates - coordinates[:, chosen[-1], None]
        np.minimum(gaps, np.einsum("ij,ij->j", offsets, offsets), out=gaps)
        chosen.append(int(gaps.argmax()))
    return np.unique(chosen)
