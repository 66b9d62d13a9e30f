"""Pairs of points in the three symmetric cones, under the scaling of Nesterov and Todd.

The scaling W takes both to one point: u = W v and v = W'w. A linearised product then reads
du + dw = target, in those coordinates. Each object holds all the cones of one kind and size.
"""

from functools import cache, cached_property
from typing import Self

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.interior.method import Aim, Move


class Orthant:
    """Positive numbers. With `weights` the products tend to those, which minimises -log w."""

    def __init__(self, u: FloatArray, w: FloatArray, weights: FloatArray | None = None) -> None:
        self.u, self.w, self.weights, self.ratios = u, w, weights, u / w
        self.degree, self.gap = (len(u), float(u @ w)) if weights is None else (0, 0.0)

    def target(self, aim: Aim, error: Move | None) -> FloatArray:
        wanted = aim.centre if self.weights is None else aim.centre + self.weights
        if error is not None:
            wanted = wanted - error.du * error.dw
        return wanted / self.w - aim.shrink * self.u

    def respond(self, target: FloatArray | float, change: FloatArray) -> tuple[Move, FloatArray]:
        """Return the move in which w makes this change, and the change in u."""
        du = target - self.ratios * change
        return Move(du, change), du

    def scaled(self, changes: FloatArray) -> FloatArray:
        """Apply W' to changes in w, which may have more axes in front."""
        return np.sqrt(self.ratios) * changes

    def product(self, move: Move) -> float:
        return float(move.du @ move.dw)

    def rate(self, move: Move) -> float:
        return -min((move.du / self.u).min(), (move.dw / self.w).min())

    def moved(self, move: Move, length: float) -> Self:
        return type(self)(self.u + length * move.du, self.w + length * move.dw, self.weights)


def _dot(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.sum(left * right, axis=-1, keepdims=True)


def _mirrored(points: FloatArray) -> FloatArray:
    return np.concatenate([points[..., :1], -points[..., 1:]], axis=-1)


def _radius(points: FloatArray) -> FloatArray:
    head, tail = points[:, :1], np.linalg.norm(points[:, 1:], axis=1, keepdims=True)
    return np.sqrt((head - tail) * (head + tail))


def _boosted(axis: FloatArray, points: FloatArray) -> FloatArray:
    """Apply the hyperbolic rotation that takes (1, 0, ...) to `axis`."""
    head = _dot(axis, points)
    tail = points[..., 1:] + axis[:, 1:] * (head + points[..., :1]) / (1 + axis[:, :1])
    return np.concatenate([head, tail], axis=-1)


class SecondOrder:
    """Rows whose first entry exceeds the norm of the rest."""

    def __init__(self, u: FloatArray, w: FloatArray) -> None:
        self.u, self.w, self.degree = u, w, len(u)
        own, other = _radius(u), _radius(w)
        self.stretch, self._radius = np.sqrt(own / other), np.sqrt(own * other)
        self.axis = (u / own + _mirrored(w / other)) / np.sqrt(2 + 2 * _dot(u / own, w / other))
        self._v = self.scaled(w)
        self.gap = float(np.sum(self._v**2))

    def scaled(self, changes: FloatArray) -> FloatArray:
        return self.stretch * _boosted(self.axis, changes)

    def target(self, aim: Aim, error: Move | None) -> FloatArray:
        v, wanted = self._v, np.zeros_like(self._v)
        if error is not None:
            wanted -= error.du[:, :1] * error.dw + error.dw[:, :1] * error.du
            wanted[:, :1] = -_dot(*error)
        wanted[:, 0] += aim.centre
        head = _dot(_mirrored(v), wanted) / self._radius**2
        return np.hstack([head, (wanted[:, 1:] - head * v[:, 1:]) / v[:, :1]]) - aim.shrink * v

    def respond(self, target: FloatArray | float, change: FloatArray) -> tuple[Move, FloatArray]:
        dw = self.scaled(change)
        return Move(target - dw, dw), self.scaled(target - dw)

    def product(self, move: Move) -> float:
        return float(np.vdot(*move))

    def rate(self, move: Move) -> float:
        seen = _boosted(_mirrored(self._v) / self._radius, np.array(move)) / self._radius
        return float(np.max(np.linalg.norm(seen[..., 1:], axis=-1) - seen[..., 0]))

    def moved(self, move: Move, length: float) -> Self:
        dw = _boosted(_mirrored(self.axis), move.dw) / self.stretch
        return type(self)(self.u + length * self.scaled(move.du), self.w + length * dw)


@cache
def triangle(order: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the entries that stand for a symmetric matrix, and weights that keep its norm."""
    rows, columns = np.tril_indices(order)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


def packed(matrices: FloatArray) -> FloatArray:
    rows, columns, weights = triangle(matrices.shape[-1])
    return matrices[..., rows, columns] * weights


def unpacked(vectors: FloatArray) -> FloatArray:
    order = int(np.sqrt(2 * vectors.shape[-1]))
    rows, columns, weights = triangle(order)
    matrices = np.empty((*vectors.shape[:-1], order, order))
    matrices[..., rows, columns] = matrices[..., columns, rows] = vectors / weights
    return matrices


class Semidefinite:
    """Matrices u = R V R' and w, with R'wR = V diagonal. R alone resolves their small parts."""

    def __init__(self, R: FloatArray, v: FloatArray) -> None:
        self.R, self.v, self.degree, self.gap = R, v, v.size, float(np.sum(v**2))

    @cached_property
    def u(self) -> FloatArray:
        return packed((self.R * self.v[..., None, :]) @ self.R.mT)

    @cached_property
    def w(self) -> FloatArray:
        inverse = np.linalg.inv(self.R)
        return packed((inverse.mT * self.v[..., None, :]) @ inverse)

    def scaled(self, changes: FloatArray) -> FloatArray:
        return packed(self.R.mT @ unpacked(changes) @ self.R)

    def target(self, aim: Aim, error: Move | None) -> FloatArray:
        target = self._diagonal(aim.centre / self.v - aim.shrink * self.v)
        if error is not None:
            product = error.du @ error.dw
            target -= (product + product.mT) / (self.v[..., None] + self.v[..., None, :])
        return target

    def respond(self, target: FloatArray | float, change: FloatArray) -> tuple[Move, FloatArray]:
        dw = self.R.mT @ unpacked(change) @ self.R
        return Move(target - dw, dw), packed(self.R @ (target - dw) @ self.R.mT)

    def product(self, move: Move) -> float:
        return float(np.vdot(*move))

    def rate(self, move: Move) -> float:
        seen = np.array(move) / np.sqrt(self.v[..., None] * self.v[..., None, :])
        return -float(np.linalg.eigvalsh(seen).min())

    def moved(self, move: Move, length: float) -> "Semidefinite":
        u, w = (self._diagonal(self.v) + length * change for change in move)
        root = np.linalg.cholesky(u)
        squares, vectors = np.linalg.eigh(root.mT @ w @ root)
        return Semidefinite(self.R @ root @ vectors / squares[..., None, :] ** 0.25, squares**0.5)

    @staticmethod
    def _diagonal(entries: FloatArray) -> FloatArray:
        return entries[..., None] * np.eye(entries.shape[-1])
