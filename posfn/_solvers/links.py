"""From the columns that stand for a block's terms to the few unknowns that tie it to the rest."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from posfn._base.linalg import squared_norms
from posfn._base.typing import BoolArray, FloatArray, IntArray
from posfn._solvers.interior.cone_program import Cones
from posfn._solvers.interior.terms import Terms

_VANISHED = 1e-14  # of a term's size; its root is the same share of a row of features


@dataclass(frozen=True)
class Linked:
    """A block Q = face Q' face', and the columns that stand for its terms."""

    face: FloatArray | None
    terms: Terms  #: of Q', at unit size, and then the trace
    columns: IntArray
    norms: FloatArray  #: of each column's term
    pick: sparse.csr_array  #: takes the terms to all the columns of the program

    def lifted(self, matrix: FloatArray) -> FloatArray:
        return matrix if self.face is None else self.face @ matrix @ self.face.T


def link_block(
    terms: Terms, columns: IntArray, A: sparse.csr_array, b: FloatArray, cones: Cones
) -> Linked:
    """Prepare a block whose terms are those `columns` of A."""
    is_first, which = _distinct(terms)
    terms = terms.take(is_first)
    pick = sparse.csr_array((np.ones(len(which)), (columns, which)), (A.shape[1], len(terms)))
    face, norms = _face(terms, pick, A, b, cones), terms.norms()
    terms = terms if face is None else terms.through(face)
    on_face = norms if face is None else terms.norms()
    is_left = on_face > _VANISHED * norms
    norms = np.where(is_left, on_face, norms)
    terms, places = terms.take(is_left).normalized().with_trace()
    pick = pick[:, is_left] @ sparse.eye_array(len(terms), format="csr")[places]
    return Linked(face, terms, columns, norms[which], pick)


def _distinct(terms: Terms) -> tuple[BoolArray, IntArray]:
    """Return which terms are no repeat of an earlier square, and which of those each one is."""
    squares, same = terms.left[: terms.n_squares], np.arange(len(terms))
    prints = (squares @ np.random.default_rng(0).normal(size=terms.order)).astype(np.float32)
    _, first, which = np.unique(prints, return_index=True, return_inverse=True)
    is_repeat = squared_norms(squares - squares[first[which]]) <= 1e-24 * squared_norms(squares)
    same[: len(squares)][is_repeat] = first[which][is_repeat]
    is_first = same == np.arange(len(terms))
    return is_first, (np.cumsum(is_first) - 1)[same]


def _face(
    terms: Terms, pick: sparse.csr_array, A: sparse.csr_array, b: FloatArray, cones: Cones
) -> FloatArray | None:
    """Return a basis for the range of Q, if the linear rows hold some values at zero.

    A constraint f(x) = 0 would leave Q no interior and itself no multiplier. It means that
    Q phi(x) = 0, and on that face of the cone it is empty.
    """
    linear, pick = A[: cones.n_zero + cones.n_positive], pick[:, : terms.n_squares]
    squares, others = linear @ pick, abs(linear) @ (1 - pick.sum(axis=1))
    total = squares.sum(axis=1)
    total[: cones.n_zero] = np.abs(total[: cones.n_zero])
    is_pinning = (b[: len(total)] == 0) & (others == 0) & (total >= abs(squares).sum(axis=1))
    if not (is_zero := is_pinning @ abs(squares) > 0).any():
        return None
    zeros = terms.normalized().left[: terms.n_squares][is_zero]
    face = null_space(zeros, np.sqrt(_VANISHED) / np.linalg.norm(zeros, 2))
    return face if face.size else np.zeros((terms.order, 1))


def find_links(
    rows: sparse.csr_array, blocks: list[Linked]
) -> tuple[sparse.csr_array, sparse.csr_array, IntArray]:
    """Return the rows on the links, the links on the terms, and the link that is each trace.

    Rows that are multiples of each other share a link, unless the terms themselves are fewer.
    """
    picks = [sparse.csr_array((rows.shape[1], 0)), *(block.pick for block in blocks)]
    rows = rows @ sparse.hstack(picks, format="csr")
    traces = np.cumsum([len(block.terms) for block in blocks], dtype=np.intp) - 1
    eye = sparse.eye_array(rows.shape[1], format="csr")
    every = sparse.vstack([eye[traces], rows], format="csr")
    every.eliminate_zeros()
    every.sort_indices()
    used = np.flatnonzero(np.diff(every.indptr))
    sizes = np.sqrt((every * every).sum(axis=1))[used] * np.sign(every.data[every.indptr[used]])
    unit_rows = sparse.csr_array(every[used] / sizes[:, None])
    prints = unit_rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
    _, first, which = np.unique(prints, return_index=True, return_inverse=True)
    if len(first) >= rows.shape[1]:
        return rows, eye, traces
    on_links = sparse.csr_array((sizes, (used, which)), (every.shape[0], len(first)))
    return on_links[len(traces) :], unit_rows[first], which[: len(traces)]
