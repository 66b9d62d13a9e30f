"""Find the expressions in Q that have low rank, and take Q out of a CVXPY problem."""

from collections.abc import Sequence
from typing import Any, cast

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.sum import Sum
from scipy import sparse

from posfn._base.typing import BoolArray, IntArray
from posfn._solvers.interior.layout import check_entries
from posfn._solvers.interior.pairs import triangle
from posfn._solvers.interior.terms import Terms


def terms_of(node: Any) -> tuple[cp.Variable, Terms] | None:
    """Recognise sum(multiply(A @ Q, B), axis=1) and sum(multiply(C, Q)), for a symmetric Q."""
    if not (isinstance(node, Sum) and isinstance(node.args[0], cp.multiply)):
        return None
    factors: list[Any] = node.args[0].args
    other, weights = sorted(factors, key=_is_array)
    if not _is_array(weights) or weights.shape != other.shape or node.keepdims:
        return None
    if node.axis is None and is_block(other):
        return other, Terms.inner(weights.value)
    if node.axis == 1 and type(other) is MulExpression:
        left, Q = cast(list[Any], other.args)
        if _is_array(left) and is_block(Q):
            return Q, Terms.products(left.value, weights.value)
    return None


def is_block(node: Any) -> bool:
    return isinstance(node, cp.Variable) and node.ndim == 2 and bool(node.attributes["symmetric"])


def _is_array(node: Any) -> bool:
    return isinstance(node, cp.Constant) and isinstance(node.value, np.ndarray) and node.is_real()


def count_coefficients(problem: cp.Problem) -> int:
    """Return how many numbers CVXPY would write for the terms of a problem."""
    seen: dict[int, Any] = {}
    pending: list[Any] = [problem.objective, *problem.constraints]
    while pending:
        if id(node := pending.pop()) not in seen:
            seen[id(node)] = node
            pending += node.args
    return sum(len(terms) * Q.size for Q, terms in filter(None, map(terms_of, seen.values())))


def unpacking(order: int) -> sparse.csr_array:
    """Return the matrix that takes a packed symmetric matrix to all its entries."""
    i, j, weights = triangle(order)
    places = np.r_[i * order + j, j * order + i], np.tile(np.arange(len(i)), 2)
    return sparse.csr_array((np.tile(weights / 2, 2), places))


class StandIns:
    """Plain variables that take the place of one Q ⪰ 0 in a problem."""

    def __init__(self, constraint: cp.Constraint, *, keeps_rank: bool) -> None:
        self.constraint, self.Q, self.keeps_rank = constraint, constraint.args[0], keeps_rank
        self.order = order = self.Q.shape[0]
        self.entries = cp.Variable(order * (order + 1) // 2)  #: packed
        self.penalty = cp.Variable()
        self.parts: list[tuple[cp.Variable, Terms]] = []

    @property
    def variables(self) -> list[cp.Variable]:
        return [self.entries, self.penalty, *(variable for variable, _ in self.parts)]

    def matrix(self) -> cp.Expression:
        return cp.reshape(unpacking(self.order) @ self.entries, self.Q.shape, order="C")

    def values(self, terms: Terms, shape: tuple[int, ...]) -> cp.Expression:
        self.parts.append((variable := cp.Variable(len(terms)), terms))
        # CVXPY puts the square of a bare variable in the objective's matrix, not in a row.
        return cp.reshape(variable, shape, order="C")

    def collect(self, columns: dict[int, int], is_used: BoolArray) -> tuple[Terms, IntArray]:
        """Return the terms that a compiled problem uses, and their columns in it."""
        parts = [(columns[z.id], terms) for z, terms in self.parts]
        found = [(terms, first + np.arange(len(terms))) for first, terms in parts]
        if self.entries.id in columns:
            i, j, weights = triangle(self.order)
            used = np.flatnonzero(is_used[columns[self.entries.id] :][: len(i)])
            check_entries(len(used) * self.order)
            eye = np.eye(self.order)
            entries = Terms.products(eye[i[used]] * weights[used, None], eye[j[used]])
            found.append((entries, columns[self.entries.id] + used))
        chosen = [(terms, at, is_used[at] & (terms.norms() > 0)) for terms, at in found]
        terms, order = Terms.joined(self.order, [terms.take(mask) for terms, _, mask in chosen])
        return terms, np.concatenate([order[:0], *(at[mask] for _, at, mask in chosen)])[order]


def swapped(problem: cp.Problem, stand_ins: Sequence[StandIns]) -> cp.Problem:
    """Return a copy of `problem` on the stand-ins. Its other variables are the originals."""
    of = {id(each.Q): each for each in stand_ins}
    copies: dict[tuple[int, bool], Any] = {}

    def squared(node: Any) -> StandIns | None:
        """Return the block of which `node` is the squared norm."""
        if not isinstance(node, cp.quad_over_lin) or node.shape:
            return None
        inner, divisor = node.args
        inner = inner.args[0] if isinstance(inner, cp.reshape) else inner
        return (
            of.get(id(inner)) if isinstance(divisor, cp.Constant) and divisor.value == 1 else None
        )

    def copy(node: Any, is_summand: bool) -> Any:
        if id(node) in of:
            return of[id(node)].matrix()
        if (found := terms_of(node)) and (block := of.get(id(found[0]))) and block.keeps_rank:
            return block.values(found[1], node.shape)
        if is_summand and (block := squared(node)) and block.keeps_rank:
            return block.penalty
        is_summand &= isinstance(node, AffAtom | cp.Minimize | cp.Maximize)
        args = [once(arg, is_summand) for arg in node.args]
        return (
            node if all(a is b for a, b in zip(args, node.args, strict=True)) else node.copy(args)
        )

    def once(node: Any, is_summand: bool) -> Any:
        key = id(node), is_summand and not terms_of(node)
        if key not in copies:
            copies[key] = copy(node, is_summand)
        return copies[key]

    constraints = [once(constraint, False) for constraint in problem.constraints]
    copied = cp.Problem(objective := once(problem.objective, True), constraints)
    # CVXPY does not compile a problem that has no variable.
    return (
        copied
        if copied.variables()
        else cp.Problem(objective.copy([objective.expr + 0 * cp.Variable()]), constraints)
    )
