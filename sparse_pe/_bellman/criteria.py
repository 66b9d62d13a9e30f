"""Each criterion as a `LinearProblem`: A = Z'D Delta + G'G and b = Z'Dr, where only Z varies."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from posfn._base import limits
from posfn._base.typing import FloatArray, IntArray
from sparse_pe._bellman.basis import combine
from sparse_pe._bellman.intercepts import remove_intercepts
from sparse_pe._bellman.rows import BellmanRows
from sparse_pe._bellman.traces import Trace
from sparse_pe._matrices import Matrix, dense, scale_columns, scale_rows, squared_column_norms
from sparse_pe.selection._problem import LinearProblem

CRITERIA = ("fp", "br", "h1", "h2")
# The size of a shared atom over an action's own, which divides its l1. On 120 logs of mountain car,
# gains of 2, 3, 5 and 8 reached the goal from 85%, 90%, 88% and 85% of starts.
SHARED_GAIN = 3.0
_CANCELLED = 1e-13  # a column of Delta this short, relative to its atom, is zero


@dataclass(frozen=True)
class Posed:
    """A problem on the penalised atoms, and the way back to all of a design's weights."""

    problem: LinearProblem
    is_intercept: NDArray[np.bool_]  #: for each of the design's columns
    excused: NDArray[np.bool_]  #: the problem's atoms that may go untested without a warning
    offset: FloatArray  #: the intercepts are offset - slopes @ weights
    slopes: FloatArray

    def expand(self, weights: FloatArray) -> FloatArray:
        coef = np.empty(len(self.is_intercept))
        coef[~self.is_intercept] = weights
        coef[self.is_intercept] = self.offset - self.slopes @ weights
        return coef


@dataclass(frozen=True)
class Design:
    """The atoms on the Bellman rows, each row scaled by the root of its weight."""

    features: Matrix  #: Phi
    differences: Matrix  #: Delta = Phi - discount * Phi'
    second_differences: Matrix  #: the same from the second next states, or else Delta itself
    rewards: FloatArray
    penalty: Matrix | None  #: G = sqrt(smoothing) L Phi
    ridge: float
    is_intercept: NDArray[np.bool_]  #: for each column; no penalty touches these
    trace: Trace | None
    excused: NDArray[np.bool_]  #: the columns that may go untested without a warning

    @classmethod
    def build(
        cls,
        rows: BellmanRows,
        basis: Matrix,
        discount: float,
        smoothing: float,
        ridge: float = 0.0,
        *,
        intercept: bool = False,
        trace_decay: float = 0.0,
        shared: bool = False,
    ) -> "Design":
        """Give each action a block of columns, the last of them its `intercept`.

        A `shared` block comes after them, acts on every action, and has no intercept.
        """
        root, n_atoms = np.sqrt(rows.weights), basis.shape[1]
        if intercept:
            basis = with_constant(basis)
        block = np.arange(basis.shape[1]) == n_atoms
        is_intercept = np.concatenate([block] * rows.n_blocks + [block[:n_atoms]] * shared)

        def atoms(operator: Matrix) -> Matrix:
            operator = scale_rows(root, operator)
            if not shared:
                return combine(operator, basis)
            common = SHARED_GAIN * operator @ rows.merger()
            return combine(sparse.hstack([operator, common], "csr"), basis)[:, : len(is_intercept)]

        features = atoms(rows.current)
        noise = _CANCELLED**2 * squared_column_norms(features)

        def differences_from(following: Matrix) -> Matrix:
            # At discount 1 a constant atom leaves only round-off, which a solve would invert.
            matrix = atoms(rows.current - discount * following)
            real = squared_column_norms(matrix) >= noise
            return matrix if real.all() else scale_columns(matrix, real)

        differences = differences_from(rows.following)
        return cls(
            features,
            differences,
            differences if rows.second is None else differences_from(rows.second),
            root * rows.rewards,
            None if rows.roughness is None else atoms(np.sqrt(smoothing) * rows.roughness),
            ridge,
            is_intercept,
            Trace(rows, discount * trace_decay) if trace_decay else None,
            _excused(rows, differences, basis.shape[1]),
        )

    def take(self, columns: IntArray) -> "Design":
        differences = self.differences[:, columns]
        doubled = self.second_differences is not self.differences
        return replace(
            self,
            features=self.features[:, columns],
            differences=differences,
            second_differences=self.second_differences[:, columns] if doubled else differences,
            penalty=None if self.penalty is None else self.penalty[:, columns],
            is_intercept=self.is_intercept[columns],
            excused=self.excused[columns],
        )

    def residuals(self, coef: FloatArray) -> FloatArray:
        return self.rewards - self.differences @ coef

    def backup(self, coef: FloatArray) -> FloatArray:
        """Return r + discount * Phi' w, or with a trace the lambda-return."""
        residuals = self.residuals(coef)
        gains = residuals if self.trace is None else self.trace.onward_sums(residuals)
        return gains + self.features @ coef

    def regression(self, coef: FloatArray) -> Posed:
        """Pose the fit of the Bellman backup of `coef`, held fixed."""
        return self._pose(self.features, self.features, self.backup(coef))

    def pose(self, criterion: str, xi: float = 0.0) -> Posed:
        """Pose a criterion. Only the hybrids read `xi`."""
        if criterion == "h1":
            return self._projected_hybrid(xi)
        share = {"fp": 0.0, "br": 1.0, "h2": xi}[criterion]
        if share == 0:
            left = self.features if self.trace is None else self.trace.eligibility(self.features)
        elif share == 1:
            left = self.second_differences
        else:
            left = (1 - share) * self.features + share * self.second_differences
        return self._pose(left, self.differences, self.rewards)

    def _projected_hybrid(self, xi: float) -> Posed:
        """Pose H1, whose Z is (xi I + (1 - xi) Pi) Delta with Pi the projection on Phi."""
        if np.prod(self.features.shape, dtype=float) > limits.H1_ENTRIES:
            raise ValueError(
                f"criterion='h1' projects on the whole dictionary, and {self.features.shape} is "
                f"too large for memory (limit {limits.H1_ENTRIES:,} entries). Use 'h2'."
            )
        features, differences = dense(self.features), dense(self.differences)
        norms = np.sqrt(squared_column_norms(features))
        span = linalg.orth(features / np.where(norms > 0, norms, 1.0))
        if span.shape[1] == len(span):  # Pi is I, and its round-off would swamp the light rows
            span = np.eye(len(span))
        projected = span @ (span.T @ differences)
        left = xi * dense(self.second_differences) + (1 - xi) * projected
        if not np.array_equal(dense(self.second_differences), differences):
            return self._pose(left, differences, self.rewards)
        # The square root of xi I + (1 - xi) Pi shows that this is least squares.
        root = np.sqrt(xi)
        design = root * differences + (1 - root) * projected
        targets = root * self.rewards + (1 - root) * span @ (span.T @ self.rewards)
        posed = self._pose(design, design, targets)
        if self.is_intercept.any():
            norms = remove_intercepts(left, left, targets, self.is_intercept).norms
        else:
            norms = np.sqrt(squared_column_norms(left))
        posed.problem.column_norms = norms
        return posed

    def _pose(self, left: Matrix, right: Matrix, targets: FloatArray) -> Posed:
        excused = self.excused[~self.is_intercept]
        if not self.is_intercept.any():
            problem = LinearProblem.from_factors(
                left, right, targets, penalty=self.penalty, ridge=self.ridge
            )
            offset, slopes = np.empty(0), np.empty((0, len(excused)))
            return Posed(problem, self.is_intercept, excused, offset, slopes)
        part, penalty = remove_intercepts(left, right, targets, self.is_intercept), self.penalty
        if penalty is not None:
            penalty = scale_columns(penalty[:, ~self.is_intercept], part.varies)
        problem = LinearProblem.from_factors(
            part.left, part.right, part.targets, penalty=penalty, ridge=self.ridge
        )
        problem.column_norms = part.norms
        return Posed(problem, self.is_intercept, excused | ~part.varies, part.offset, part.slopes)


def with_constant(basis: Matrix) -> Matrix:
    parts = [basis, np.ones((basis.shape[0], 1))]
    return sparse.csr_array(sparse.hstack(parts)) if sparse.issparse(basis) else np.hstack(parts)


def _excused(rows: BellmanRows, differences: Matrix, width: int) -> NDArray[np.bool_]:
    """Return the columns that no logged value needs, or that the check of support covers."""
    n_columns = differences.shape[1]
    if not rows.has_target or rows.points.ndim == 1:
        return np.full(n_columns, rows.has_target)
    unlogged = ~np.isin(np.arange(rows.n_blocks), rows.current.indices // len(rows.points))
    by_column = np.repeat(np.append(unlogged, False), width)[:n_columns]
    return by_column | (squared_column_norms(differences) == 0)
