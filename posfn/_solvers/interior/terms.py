"""Linear functions of a symmetric matrix Q, held so that their low rank can be used."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from posfn._base.typing import BoolArray, FloatArray, IntArray
from posfn._solvers.interior.pairs import packed, triangle

_STRIP = 192  # rows of one matrix product


@dataclass(frozen=True)
class Terms:
    """The squares a'Qa, then the products a'Qb, then <C, Q> for a few dense matrices C."""

    left: FloatArray  #: a, for the squares and the products
    right: FloatArray  #: b
    dense: FloatArray  #: C, symmetric

    @classmethod
    def products(cls, left: FloatArray, right: FloatArray) -> "Terms":
        """Return diag(left Q right'). They are squares if the two are equal."""
        right = right[:0] if np.array_equal(left, right) else right
        return cls(left, right, np.zeros((0, *left.shape[1:] * 2)))

    @classmethod
    def inner(cls, matrix: FloatArray) -> "Terms":
        return cls(matrix[:0], matrix[:0], (matrix + matrix.T)[None] / 2)

    @classmethod
    def joined(cls, order: int, parts: list["Terms"]) -> tuple["Terms", IntArray]:
        """Return all the terms, and the place that each had in the parts laid end to end."""
        parts = [cls.products(*np.zeros((2, 0, order))), *parts]
        counts = [(part.n_squares, len(part.right), len(part.dense)) for part in parts]
        kinds = np.repeat(np.tile([0, 1, 2], len(parts)), np.ravel(counts))
        left, right, dense = (
            np.concatenate(each) for each in zip(*(vars(p).values() for p in parts), strict=True)
        )
        left = left[np.argsort(kinds[kinds < 2], kind="stable")]
        return cls(left, right, dense), np.argsort(kinds, kind="stable")

    def __len__(self) -> int:
        return len(self.left) + len(self.dense)

    @property
    def order(self) -> int:
        return self.left.shape[1]

    @property
    def n_squares(self) -> int:
        return len(self.left) - len(self.right)

    @property
    def partners(self) -> FloatArray:
        """The b of every row of `left`."""
        return np.vstack([self.left[: self.n_squares], self.right])

    def __call__(self, Q: FloatArray) -> FloatArray:
        return np.r_[
            np.einsum("ij,ij->i", self.left @ Q, self.partners), np.tensordot(self.dense, Q)
        ]

    def adjoint(self, y: FloatArray) -> FloatArray:
        """Return the matrix S with <S, Q> = y . terms(Q)."""
        half = (self.left.T * y[: len(self.left)]) @ self.partners
        return (half + half.T) / 2 + np.tensordot(y[len(self.left) :], self.dense, 1)

    def through(self, R: FloatArray) -> "Terms":
        """Return the terms of RQR', as functions of Q."""
        return Terms(self.left @ R, self.right @ R, R.T @ self.dense @ R)

    def norms(self) -> FloatArray:
        sides = np.linalg.norm(self.left, axis=1) * np.linalg.norm(self.partners, axis=1)
        return np.r_[sides, np.sqrt(np.sum(self.dense**2, axis=(1, 2)) / self.order)]

    def normalized(self) -> "Terms":
        """Return each term over its norm."""
        left, right = (
            a / np.linalg.norm(a, axis=1, keepdims=True) for a in (self.left, self.right)
        )
        return Terms(left, right, self.dense / self.norms()[len(left) :, None, None])

    def with_trace(self) -> tuple["Terms", IntArray]:
        """Return the terms with the trace last and only there, and where each of these went."""
        eye = np.eye(self.order)
        is_kept = np.r_[
            np.ones(len(self.left), bool), np.any(abs(self.dense - eye) > 1e-13, axis=(1, 2))
        ]
        dense = np.concatenate([self.dense[is_kept[len(self.left) :]], eye[None]])
        return Terms(self.left, self.right, dense), np.where(
            is_kept, np.cumsum(is_kept) - 1, is_kept.sum()
        )

    def take(self, mask: BoolArray) -> "Terms":
        rows, dense = np.split(mask, [len(self.left)])
        return Terms(self.left[rows], self.right[rows[self.n_squares :]], self.dense[dense])

    def matrix(self) -> FloatArray:
        """Return a row for each term, which acts on packed(Q)."""
        (i, j, weights), n = triangle(self.order), self.n_squares
        rows = np.empty((len(self), len(i)))
        rows[:n] = self.left[:n, i] * self.left[:n, j]
        a, b = self.left[n:], self.right
        rows[n : len(self.left)] = (a[:, i] * b[:, j] + a[:, j] * b[:, i]) / 2
        rows[: len(self.left)] *= weights
        rows[len(self.left) :] = packed(self.dense)
        return rows

    def gram(self, weights: FloatArray, parts: FloatArray, n_negative: int) -> FloatArray:
        """Return the terms' inner products, with the entries of their matrices weighted.

        The weights are nearly a sum of dd' over the rows of `parts`, the first few with a minus
        sign. Each part is then an entrywise product of two Gram matrices.
        """
        n, m, k = self.n_squares, len(self.left), n_negative
        gram = np.empty((len(self), len(self)))

        def grams(rows: FloatArray, others: FloatArray) -> FloatArray:
            scaled = (parts[:, None] * rows).reshape(-1, self.order)
            return (scaled @ others.T).reshape(len(parts), len(rows), len(others))

        def total(first: FloatArray, second: FloatArray) -> FloatArray:
            plus = np.einsum("kij,kij->ij", first[k:], second[k:])
            return plus - np.einsum("kij,kij->ij", first[:k], second[:k]) if k else plus

        # A strip at a time, up to the diagonal, so that the parts are summed in the cache.
        height = max(_STRIP // len(parts), 8)
        for start, stop in pairwise([*range(0, n, height), *range(n, m, height), m]):
            a, strip = self.left[start:stop], gram[start:stop, :stop]
            aa = grams(a, self.left[:stop])
            if stop <= n:
                strip[:] = total(aa, aa)
            else:
                b, right = self.right[start - n : stop - n], self.right[: stop - n]
                ba, ab, bb = grams(b, self.left[:stop]), grams(a, right), grams(b, right)
                strip[:, :n] = total(aa[..., :n], ba[..., :n])
                strip[:, n:] = (total(aa[..., n:], bb) + total(ab, ba[..., n:])) / 2
            gram[:start, start:stop] = strip[:, :start].T
        for index, C in enumerate(self.dense, m):
            gram[index] = gram[:, index] = self(weights * C)
        return gram
