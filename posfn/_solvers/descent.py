"""L-BFGS on the factors V of Q = VV', preconditioned by a Gauss-Newton matrix."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from posfn._base.linalg import cholesky, squared_norms
from posfn._base.typing import FloatArray, IntArray
from posfn._solvers.envelope import Envelope
from posfn._solvers.problem import SoSProblem

_MEMORY = 12
_MAX_UNKNOWNS, _MAX_FLOPS = 2_000, 4e9  # of one Gauss-Newton matrix for all the columns of V
_LEAST_TERMS, _TERMS_AN_UNKNOWN = 2_000, 6  # of the loss; beyond these a sample builds that matrix
_OVERHEAD = 1e7  # of a step in Python, in floating-point operations
_DAMPING = 1e-10
_ROUND_OFF = 1e-14


@dataclass(frozen=True)
class Factors:
    """The blocks' factors, transposed and stacked, so that one product serves them all."""

    rows: FloatArray  #: of shape (total rank, r)
    blocks: IntArray  #: the block of each row

    @classmethod
    def stack(cls, factors: list[FloatArray]) -> "Factors":
        blocks = np.repeat(np.arange(len(factors)), [V.shape[1] for V in factors])
        return cls(np.ascontiguousarray(np.hstack(factors).T), blocks)

    def split(self, n_blocks: int) -> list[FloatArray]:
        return [self.rows[self.blocks == block].T for block in range(n_blocks)]


class Objective:
    """The problem as a function of the factors, with its loss smoothed."""

    def __init__(self, problem: SoSProblem, envelope: Envelope, blocks: IntArray) -> None:
        self.problem, self.envelope, self._blocks = problem, envelope, blocks
        self._members = (blocks == np.arange(problem.n_blocks)[:, None]).astype(float)
        self._same_block = blocks[:, None] == blocks

    def roots(self, rows: FloatArray) -> FloatArray:
        return rows @ self.problem.features.T

    def values(self, left: FloatArray, right: FloatArray) -> FloatArray:
        return self.problem.apply_link((self._members @ (left * right)).ravel())

    def penalty(self, rows: FloatArray) -> tuple[float, FloatArray]:
        """Return the value and the gradient."""
        core = (rows @ rows.T) * self._same_block
        value = self.problem.alpha * float(np.sum(core**2))
        gradient = 4 * self.problem.alpha * core @ rows
        if self.problem.linear is not None:
            for block, matrix in enumerate(self.problem.linear):
                own = self._blocks == block
                image = rows[own] @ matrix
                value += float(np.sum(image * rows[own]))
                gradient[own] += 2 * image
        return value, gradient

    def loss_gradient(self, roots: FloatArray, u: FloatArray) -> FloatArray:
        return -2 * ((roots * self.problem.point_weights(u)[self._blocks]) @ self.problem.features)


class Preconditioner:
    """The Gauss-Newton matrix, whole if that is cheap, and otherwise a block for each column.

    `slacks` are the blocks' |2 alpha Q - S|, the curvature that the residuals add.
    """

    def __init__(
        self, problem: SoSProblem, factors: Factors, curvature: FloatArray, slacks: FloatArray
    ) -> None:
        terms = np.flatnonzero(curvature)
        rank, order = factors.rows.shape
        stride = len(terms) // max(_LEAST_TERMS, _TERMS_AN_UNKNOWN * rank * order) or 1
        terms = terms[::stride]
        scale = 2 * np.sqrt(stride * curvature[terms])
        whole = rank * order <= _MAX_UNKNOWNS and len(terms) * (rank * order) ** 2 <= _MAX_FLOPS
        self._groups = [np.arange(rank)] if whole else list(np.arange(rank)[:, None])
        self._factors = []
        maps = _maps_to_terms(problem, terms, scale)
        sizes = 4 * problem.alpha * squared_norms(factors.rows)
        for group in self._groups:
            jacobian = np.empty((len(terms), len(group) * order))
            parts = [slice(start, start + order) for start in range(0, jacobian.shape[1], order)]
            for part, column in zip(parts, group, strict=True):
                link, features = maps[factors.blocks[column]]
                jacobian[:, part] = (link * (features @ factors.rows[column])) @ features
            matrix = jacobian.T @ jacobian
            for part, column in zip(parts, group, strict=True):
                matrix[part, part] += 2 * slacks[factors.blocks[column]]
            diagonal = np.diag(matrix) + np.repeat(sizes[group], order)
            np.fill_diagonal(matrix, (1 + _DAMPING) * diagonal + 1e-14 * diagonal.max() + 1e-300)
            self._factors.append(cholesky(matrix))
        # Building it costs about as much as this many steps of the descent.
        unknowns = len(self._groups[0]) * order
        self.cost = (
            unknowns
            * (len(terms) + unknowns / 3)
            / (12 * len(problem.features) + _OVERHEAD / (rank * order))
        )

    def __call__(self, gradient: FloatArray) -> FloatArray:
        result = np.empty_like(gradient)
        for group, factor in zip(self._groups, self._factors, strict=True):
            solved = lapack.dpotrs(factor, gradient[group].ravel(), lower=True)[0]
            result[group] = solved.reshape(len(group), -1)
        return result


def _maps_to_terms(
    problem: SoSProblem, terms: IntArray, scale: FloatArray
) -> list[tuple[sparse.csr_array, FloatArray]]:
    """Return, for each block, the scaled rows `terms` of M, and the points that they touch."""
    n_points = len(problem.features)
    pick = sparse.csr_array(
        (scale, terms, np.arange(len(terms) + 1)), shape=(len(terms), len(problem.loss.targets))
    )
    link = pick if problem.link is None else sparse.csr_array(pick @ problem.link)
    maps = []
    for block in range(problem.n_blocks):
        own = link[:, block * n_points : (block + 1) * n_points]
        points = np.unique(own.indices)
        maps.append((own[:, points], problem.features[points]))
    return maps


def descend(
    objective: Objective,
    rows: FloatArray,
    precondition: Preconditioner,
    n_steps: int,
    enough: float,
) -> tuple[FloatArray, int, float]:
    """Take up to `n_steps`, until one promises less than `enough`.

    Returns the new rows, the steps taken, and the last step's promise.
    """
    roots = objective.roots(rows)
    z = objective.values(roots, roots)
    (value, u), (penalty, pull) = objective.envelope(z), objective.penalty(rows)
    value, gradient = value + penalty, objective.loss_gradient(roots, u) + pull
    memory: deque[tuple[FloatArray, FloatArray, float]] = deque(maxlen=_MEMORY)
    for step in range(1, n_steps + 1):
        direction, shares = -gradient, []
        for move, change, product in reversed(memory):
            shares.append(np.vdot(move, direction) / product)
            direction = direction - shares[-1] * change
        direction = precondition(direction)
        for (move, change, product), share in zip(memory, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * move
        promise = -float(np.vdot(gradient, direction))
        if not promise > 0:
            return rows, step, 0.0
        # Along a line the values are quadratic, so the search needs no more products with F.
        slopes = objective.roots(direction)
        linear, square = 2 * objective.values(roots, slopes), objective.values(slopes, slopes)
        noise = _ROUND_OFF * (abs(value) + np.abs(u) @ np.abs(z))
        low, low_slope, high, high_slope, length, found = 0.0, -promise, np.inf, np.inf, 1.0, None
        for _ in range(30):
            moved = z + length * (linear + length * square)
            loss, dual = objective.envelope(moved)
            penalty, pull = objective.penalty(rows + length * direction)
            slope = float(np.vdot(pull, direction) - dual @ linear - 2 * length * (dual @ square))
            if is_lower := loss + penalty <= value + noise:
                found = length, moved, dual, loss + penalty, pull
                if abs(slope) <= promise / 2:
                    break
            if is_lower and slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope if slope > 0 else np.inf
            secant = np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
            length = 3 * length if high == np.inf else low + secant * (high - low)
        if found is None:
            return rows, step, 0.0
        length, z, u, value, pull = found
        rows, roots = rows + length * direction, roots + length * slopes
        previous, gradient = gradient, objective.loss_gradient(roots, u) + pull
        if (product := length * float(np.vdot(direction, gradient - previous))) > 0:
            memory.append((length * direction, gradient - previous, product))
        if promise < enough:
            break
    return rows, step, promise
