"""A matrix Q and its dual, S = 2 alpha Q + terms*(y), as a pair of the method.

A step with dual change dy moves the terms by push - schur dy. The last term is the trace, and
its y starts at 1, so S keeps that form throughout and has no residual.
"""

from functools import cached_property
from typing import Any

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.interior.method import Aim, Move
from posfn._solvers.interior.pairs import Semidefinite, packed, triangle, unpacked
from posfn._solvers.interior.terms import Terms

_SCHUR_ERROR = 1e-3  # relative, under a Frobenius penalty; each refinement gains this factor


class Block:
    """Any block. It works in the basis in which the Hessian scales each entry of Q."""

    def __init__(self, terms: Terms, alpha: float, pair: Semidefinite | None = None) -> None:
        if pair is None:  # Q = I / size and S = size I, for size² = 2 alpha + size
            size = 0.5 + np.sqrt(0.25 + 2 * alpha)
            pair = Semidefinite(np.eye(terms.order) / np.sqrt(size), np.ones(terms.order))
        self.terms, self.alpha, self._pair = terms, alpha, pair
        self.degree, self.gap, self.product, self.rate = (
            pair.degree,
            pair.gap,
            pair.product,
            pair.rate,
        )
        # In this basis large and small entries are also apart, so round-off does not mix them.
        vectors, singular, self._turn = np.linalg.svd(pair.R)
        self._scaled = terms.through(vectors * singular)
        self._stiffness = 1 + 2 * alpha * np.outer(singular**2, singular**2)

    @cached_property
    def Q(self) -> FloatArray:
        root = self._pair.R * np.sqrt(self._pair.v)
        return root @ root.T

    @cached_property
    def values(self) -> FloatArray:
        return self.terms(self.Q)

    def schur(self) -> FloatArray:
        weights = 1 / self._stiffness
        if not self.alpha:
            return self._scaled.gram(weights, weights[:1], 0)
        # With a unit diagonal no weight is below 1, so the error of a dropped part is relative.
        roots = np.sqrt(np.diag(weights))
        values, vectors = np.linalg.eigh(weights / np.outer(roots, roots))
        is_kept = np.abs(values) * np.max(vectors**2, axis=0) > _SCHUR_ERROR / 10
        parts = (vectors * np.sqrt(np.abs(values))).T[is_kept] * roots
        return self._scaled.gram(weights, parts, int(np.sum(values[is_kept] < 0)))

    def columns(self) -> tuple[FloatArray, FloatArray]:
        """Return the terms as a matrix on the entries of Q, and the entries' stiffness."""
        return self._scaled.matrix(), self._stiffness[triangle(self.degree)[:2]]

    def target(self, aim: Aim, error: Move | None) -> FloatArray:
        return self._turn @ self._pair.target(aim, error) @ self._turn.T

    def push(self, target: FloatArray) -> FloatArray:
        return self._scaled(target / self._stiffness)

    def respond(
        self, target: Any, dy: FloatArray, entries: FloatArray
    ) -> tuple[Move, FloatArray, FloatArray]:
        """Return the move for dy, the terms' change, and the error in Q's `entries`, if given."""
        pull = self._scaled.adjoint(dy)
        du = unpacked(entries) if len(entries) else (target - pull) / self._stiffness
        dw = pull + (self._stiffness - 1) * du
        move = Move(*(self._turn.T @ change @ self._turn for change in (du, dw)))
        return move, self._scaled(du), packed(target - du - dw) if len(entries) else entries

    def moved(self, move: Move, length: float) -> "Block":
        return Block(self.terms, self.alpha, self._pair.moved(move, length))
