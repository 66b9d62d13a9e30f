"""The local term at any input, kriged from the nearest rows.

The farthest neighbours fade out, so the answer does not jump where one replaces another, and ties
need no breaking.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from posfn._base.linalg import row_blocks
from posfn._base.threads import in_threads
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.coordinates import Coordinate, evaluate, slopes
from posfn._latent.design import precision_for
from posfn._latent.joint import Joint
from posfn._stored import Part

_NEIGHBOURS, _FADING = 48, 12
_LEAST_FADE = 1e-3  # of the squared distance to the first row that is left out
_FAR = 10.0  # the search ends where the kernel has fallen by e to this power


@dataclass(frozen=True)
class _Neighbourhoods:
    """The nearest points to each of some inputs."""

    near: IntArray
    offsets: FloatArray  #: of those points from the input; the last is left out
    places: FloatArray  #: 0 at that last one, and 1 where the fading begins
    widths: FloatArray  #: of the fading, in squared distance
    links: FloatArray  #: the kernel between the input and each neighbour
    gram: FloatArray

    @property
    def fades(self) -> FloatArray:
        return self.places**2 * (3 - 2 * self.places)

    def solved(self, roots: FloatArray, vectors: FloatArray) -> NDArray[Any]:
        """Return (I + r K r)⁻¹ vectors, for the neighbours' root precisions r."""
        matrices = self.gram * roots[:, :, None]
        matrices *= roots[:, None, :]
        np.einsum("ijj->ij", matrices)[...] += 1
        return np.linalg.solve(matrices, vectors)


@dataclass(frozen=True, eq=False)
class Local(Part):
    """The rows, and what the other terms leave of their targets. Each member has a column."""

    inputs: tuple[Coordinate, ...]
    joint: Joint  #: its variance is over the noise
    columns: tuple[
        tuple[FloatArray, Any], ...
    ]  #: of the encoded rows: values, and an index of them
    scales: NDArray[Any]  #: each row's root precision
    targets: NDArray[Any]  #: times those

    @classmethod
    def of(
        cls,
        inputs: tuple[Coordinate, ...],
        joint: Joint,
        X: FloatArray,
        scales: FloatArray,
        targets: FloatArray,
    ) -> Self:
        dtype, columns = precision_for(len(X)), tuple(map(_packed, X.T))
        return cls(inputs, joint, columns, scales.astype(dtype), targets.astype(dtype))

    @property
    def size(self) -> int:
        return self.scales.shape[1]

    @cached_property
    def _index(self) -> tuple[KDTree, FloatArray, IntArray]:
        """A tree of the distinct points on their principal axes, those axes, and each row's."""
        X = np.column_stack([values[index] for values, index in self.columns])
        points = points_of(self.inputs, self.joint, X)
        keys = np.einsum("ij,j->i", points, np.cos(np.arange(1, points.shape[1] + 1)))
        _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
        axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))[1][:, ::-1]
        return KDTree(points[firsts] @ axes, leafsize=32, balanced_tree=False), axes, owners

    def summed(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the sum over each point's rows."""
        return np.bincount(self._index[2], values)

    @cached_property
    def _merged(self) -> tuple[FloatArray, FloatArray]:
        """Each member's scales and targets, with the rows at one point taken as one."""
        scales, targets = self.scales.T.astype(float), self.targets.T
        roots = np.sqrt([self.summed(own) for own in scales**2]) + 1e-300
        return roots, np.array([self.summed(own) for own in scales * targets]) / roots

    def _each(
        self, X: FloatArray, answer: Callable[[_Neighbourhoods, slice], FloatArray], *shape: int
    ) -> FloatArray:
        (tree, axes, _), answers = self._index, np.empty((len(X), *shape))
        scaled = points_of(self.inputs, self.joint, X)

        def fill(rows: slice) -> None:
            answers[rows] = answer(self._around(tree, scaled[rows] @ axes), rows)

        in_threads(fill, list(row_blocks(len(X), _NEIGHBOURS**2)))
        return answers

    def _around(self, tree: KDTree, points: FloatArray) -> _Neighbourhoods:
        joint, reach = self.joint, np.sqrt(_FAR * (_FAR + 2 * self.joint.softness))
        distances, near = tree.query(points, _NEIGHBOURS + 1, distance_upper_bound=reach)
        # A neighbour that was not found stands at the reach, where it has faded out.
        squares, is_found = np.minimum(distances, reach) ** 2, near < tree.n
        offsets = tree.data[near := near * is_found] - points[:, None]
        offsets[~is_found] = 0.0
        widths = (1 + _LEAST_FADE) * squares[:, -1:] - squares[:, [-1 - _FADING]] + 1e-300
        places = np.minimum((squares[:, -1:] - squares) / widths, 1)
        links = joint.profile(np.sqrt(squares + joint.softness**2))
        gram = joint.profile(radii := joint.radii(offsets, offsets), out=radii)
        return _Neighbourhoods(near, offsets, places, widths, links, gram)

    def __call__(self, X: FloatArray) -> FloatArray:
        merged = list(zip(*self._merged, strict=True))

        def values(around: _Neighbourhoods, _: slice) -> FloatArray:
            columns, fades = [], around.fades
            for scales, targets in merged:
                roots, seen = fades * scales[around.near], fades * targets[around.near]
                solved = around.solved(roots, seen[..., None])[..., 0]
                columns.append(np.sum(around.links * roots * solved, axis=1))
            return np.column_stack(columns)

        return self._each(X, values, self.size)

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives, of shape (rows, columns, members)."""
        merged, (rates, readers) = list(zip(*self._merged, strict=True)), slopes(self.inputs, X)
        joint, axes = self.joint, self._index[1]
        columns = np.eye(X.shape[1])[readers[joint.first :][: len(joint.scales)]]

        def of(around: _Neighbourhoods, rows: slice) -> FloatArray:
            by_squares = np.stack([self._by_squares(around, *each) for each in merged], axis=1)
            by_inputs = -2 * by_squares @ around.offsets @ axes.T
            return ((by_inputs * joint.scaled(rates[rows])[:, None]) @ columns).swapaxes(1, 2)

        return self._each(X, of, X.shape[1], self.size)

    def _by_squares(
        self, around: _Neighbourhoods, scales: FloatArray, targets: FloatArray
    ) -> FloatArray:
        """Return one member's slope in the squared distance to each neighbour."""
        fades, places, links = around.fades, around.places, around.links
        roots, seen = fades * scales[around.near], fades * targets[around.near]
        solved = around.solved(roots, np.stack([seen, roots * links], axis=2))
        radii = np.sqrt(np.sum(around.offsets**2, axis=2) + self.joint.softness**2)
        result: FloatArray = -links / (2 * radii) * roots * solved[..., 0]
        rates = 6 * places * (1 - places) / np.maximum(fades, 1e-100)
        by_places = 2 * solved.prod(axis=2) * rates / around.widths
        by_width = -np.sum(by_places * places, axis=1)
        result -= by_places
        result[:, -1] += by_places.sum(axis=1) + (1 + _LEAST_FADE) * by_width
        result[:, -1 - _FADING] -= by_width
        return result

    def doubts(self, X: FloatArray, marks: FloatArray, usual: float) -> FloatArray:
        """Return the first member's variance over its prior one, and the points' mean mark.

        That is drawn a little towards the `usual` one, which holds where no point is in reach.
        """
        scales = self._merged[0][0]

        def of(around: _Neighbourhoods, _: slice) -> FloatArray:
            roots, shares = around.fades * scales[around.near], around.fades
            links = (roots * around.links)[..., None]
            explained = np.sum(links * around.solved(roots, links), axis=(1, 2))
            mean = (np.sum(shares * marks[around.near], axis=1) + usual) / (shares.sum(axis=1) + 1)
            return np.column_stack([np.maximum(1 - explained / self.joint.variance, 0), mean])

        return self._each(X, of, 2)


def points_of(inputs: tuple[Coordinate, ...], joint: Joint, X: FloatArray) -> FloatArray:
    points = np.empty((len(X), len(joint.scales)))
    for rows in row_blocks(*points.shape):
        points[rows] = joint.scaled(evaluate(inputs, X[rows]))
    return points


def _packed(column: FloatArray) -> tuple[FloatArray, Any]:
    distinct, codes = np.unique(column, return_inverse=True)
    if len(distinct) > len(column) / 2:
        return column.copy(), slice(None)
    return distinct, codes.astype(np.min_scalar_type(len(distinct)))
