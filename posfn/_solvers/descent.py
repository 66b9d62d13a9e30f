"""L-BFGS on the factors V of Q = VV', preconditioned by a Gauss-Newton matrix.

The `roots` of V are FV, whose squares sum to f. A step's `promise` is the fall in the objective
that its slope predicts.
"""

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

# Each step, the change in the gradient over it, and their inner product.
_Memory = deque[tuple[FloatArray, FloatArray, float]]


@dataclass(frozen=True)
class Stacked:
    """The blocks' factors, transposed and stacked, so that one product serves them all."""

    rows: FloatArray  #: of shape (total rank, r)
    blocks: IntArray  #: the block of each row

    @classmethod
    def stack(cls, factors: list[FloatArray]) -> "Stacked":
        blocks = np.repeat(np.arange(len(factors)), [V.shape[1] for V in factors])
        return cls(np.ascontiguousarray(np.hstack(factors).T), blocks)

    def split(self, n_blocks: int) -> list[FloatArray]:
        return [self.rows[self.blocks == block].T for block in range(n_blocks)]


@dataclass(frozen=True)
class _Point:
    """Stacked factors, with what the objective found there."""

    rows: FloatArray
    z: FloatArray
    u: FloatArray  #: minus the loss's slope
    value: float
    penalty_gradient: FloatArray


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

    def at(self, rows: FloatArray, z: FloatArray) -> _Point:
        """Evaluate the objective at `rows`, whose values are `z`."""
        (loss, u), (penalty, gradient) = self.envelope(z), self._penalty(rows)
        return _Point(rows, z, u, loss + penalty, gradient)

    def gradient(self, point: _Point, roots: FloatArray) -> FloatArray:
        weights = self.problem.point_weights(point.u)[self._blocks]
        return point.penalty_gradient - 2 * ((roots * weights) @ self.problem.features)

    def _penalty(self, rows: FloatArray) -> tuple[float, FloatArray]:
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


class Preconditioner:
    """The Gauss-Newton matrix, whole if that is cheap, and otherwise a block for each column.

    `slacks` are the blocks' |2 alpha Q - S|, the curvature that the residuals add.
    """

    def __init__(
        self, problem: SoSProblem, factors: Stacked, curvature: FloatArray, slacks: FloatArray
    ) -> None:
        terms = np.flatnonzero(curvature)
        rank, order = factors.rows.shape
        stride = len(terms) // max(_LEAST_TERMS, _TERMS_AN_UNKNOWN * rank * order) or 1
        terms = terms[::stride]
        scale = 2 * np.sqrt(stride * curvature[terms])
        whole = rank * order <= _MAX_UNKNOWNS and len(terms) * (rank * order) ** 2 <= _MAX_FLOPS
        self._groups = [np.arange(rank)] if whole else list(np.arange(rank)[:, None])
        self._choleskys = []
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
            self._choleskys.append(cholesky(matrix))
        # Building it costs about as much as this many steps of the descent.
        unknowns = len(self._groups[0]) * order
        self.cost = (
            unknowns
            * (len(terms) + unknowns / 3)
            / (12 * len(problem.features) + _OVERHEAD / (rank * order))
        )

    def __call__(self, gradient: FloatArray) -> FloatArray:
        result = np.empty_like(gradient)
        for group, factor in zip(self._groups, self._choleskys, strict=True):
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
    point = objective.at(rows, objective.values(roots, roots))
    gradient = objective.gradient(point, roots)
    memory: _Memory = deque(maxlen=_MEMORY)
    for step in range(1, n_steps + 1):
        direction = _direction(gradient, memory, precondition)
        promise = -float(np.vdot(gradient, direction))
        if not promise > 0:
            return point.rows, step, 0.0
        # Along a line the values are quadratic, so the search needs no more products with F.
        slopes = objective.roots(direction)
        linear, square = 2 * objective.values(roots, slopes), objective.values(slopes, slopes)
        if (found := _line_search(objective, point, direction, promise, linear, square)) is None:
            return point.rows, step, 0.0
        length, point = found
        roots = roots + length * slopes
        previous, gradient = gradient, objective.gradient(point, roots)
        if (product := length * float(np.vdot(direction, gradient - previous))) > 0:
            memory.append((length * direction, gradient - previous, product))
        if promise < enough:
            break
    return point.rows, step, promise


def _direction(gradient: FloatArray, memory: _Memory, precondition: Preconditioner) -> FloatArray:
    """Return the L-BFGS direction, by the two-loop recursion."""
    direction, shares = -gradient, []
    for move, change, product in reversed(memory):
        shares.append(np.vdot(move, direction) / product)
        direction = direction - shares[-1] * change
    direction = precondition(direction)
    for (move, change, product), share in zip(memory, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / product) * move
    return direction


def _line_search(
    objective: Objective,
    start: _Point,
    direction: FloatArray,
    promise: float,
    linear: FloatArray,
    square: FloatArray,
) -> tuple[float, _Point] | None:
    """Return a length that halves the slope and its point, or the last that was lower, if any.

    A length t adds t `linear` + t² `square` to z.
    """
    noise = _ROUND_OFF * (abs(start.value) + np.abs(start.u) @ np.abs(start.z))
    low, low_slope, high, high_slope, length, found = 0.0, -promise, np.inf, np.inf, 1.0, None
    for _ in range(30):
        z = start.z + length * (linear + length * square)
        trial = objective.at(start.rows + length * direction, z)
        pull = np.vdot(trial.penalty_gradient, direction)
        slope = float(pull - trial.u @ linear - 2 * length * (trial.u @ square))
        if is_lower := trial.value <= start.value + noise:
            found = length, trial
            if abs(slope) <= promise / 2:
                break
        if is_lower and slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope if slope > 0 else np.inf
        secant = np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
        length = 3 * length if high == np.inf else low + secant * (high - low)
    return found
