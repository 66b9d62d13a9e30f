"""Guess the atoms that OMP will choose next, so that one pass fetches all their columns.

OMP's residual moves in jumps, so its steps cannot be audited afterwards as a path's can.
"""

import numpy as np
from numpy.typing import NDArray

from posfn._base.typing import FloatArray, IntArray
from sparse_pe.selection._engines.active import ActiveSet, unit_columns
from sparse_pe.selection._forms import Factors, padded_rows
from sparse_pe.selection._problem import LinearProblem

# Tuned on the designs of examples/benchmarks/selection_speed.py.
_BATCH, _FORESEEN = 32, 24  # columns to fetch, and how many come from playing; the rest score best
_STEPS = 48  # the most that are played
_POOL_SHARE, _LEAST_POOL = 0.05, 320
_ROWS, _LEAST_ATOMS, _LEAST_ENTRIES = 500, 200, 2_000_000
_NOISE = 4.0  # standard errors below which a correlation between sampled rows is taken as none


class Lookahead:
    """Plays least-squares OMP on the best atoms and a sample of the rows.

    A wrong guess costs only time.
    """

    def __init__(self, problem: LinearProblem, active: ActiveSet) -> None:
        sketch = problem.form.sketch(_ROWS)
        assert isinstance(problem.form, Factors)
        assert sketch is not None
        self._problem, self._active, self._sketch = problem, active, sketch
        sampled = len(sketch) < len(problem.form.targets)
        self._noise = _NOISE / np.sqrt(len(sketch)) if sampled else 0.0
        # Columns are slow to gather, so those met are kept, as rows in the order of meeting.
        self._units = np.empty(sketch.shape[::-1], dtype=np.float32)
        self._places = np.full(problem.n_atoms, -1)

    @staticmethod
    def pays(problem: LinearProblem) -> bool:
        """Whether the problem is dense least squares, and large enough for a pass to cost more."""
        form = problem.form
        large = problem.n_atoms >= _LEAST_ATOMS and form.pass_size >= _LEAST_ENTRIES
        return large and form.is_gram and form.sketch(_ROWS) is not None

    def fetch(self, atom: int, correlation: FloatArray, scores: FloatArray, n_left: int) -> None:
        """Fetch the column of `atom`, with those of the atoms that `n_left` steps may choose."""
        atoms = np.union1d(self._play(correlation, scores, min(n_left + n_left // 4, _STEPS)), atom)
        count = padded_rows(max(min(3 * n_left // 2, _BATCH), len(atoms)))
        self._active.cache.fetch(atoms, scores, count)

    def _unit_rows(self, atoms: IntArray) -> NDArray[np.float32]:
        new, first = atoms[self._places[atoms] < 0], self._places.max() + 1
        self._places[new] = first + np.arange(len(new))
        self._units[first : first + len(new)] = unit_columns(self._sketch[:, new]).T
        return self._units[self._places[atoms]]

    def _play(self, correlation: FloatArray, scores: FloatArray, n_steps: int) -> IntArray:
        """Return the atoms met in `n_steps` whose columns are not yet fetched."""
        active = self._active
        size = min(max(int(_POOL_SHARE * len(scores)), _LEAST_POOL), len(scores))
        pool = np.argpartition(-scores, size - 1)[:size]
        pool = np.sort(pool[scores[pool] > 0])
        rows, scales = self._unit_rows(pool), self._problem.scales[pool]
        known, left = active.rows(pool), correlation[pool]
        weights = scores[pool] / np.abs(left)
        played, wanted = np.zeros((n_steps, len(pool))), []
        for step in range(min(n_steps, len(pool))):
            best = int((weights * np.abs(left)).argmax())
            weights[best], units = 0.0, scales * scales[best]
            cached = active.cache.peek(int(pool[best]))
            column = rows.dot(rows[best]) * units if cached is None else cached[pool]
            by_active = active.solve(known[:, best]).dot(known)
            column -= by_active + played[:step, best].dot(played[:step])
            if cached is None:
                wanted.append(pool[best])
                column[np.abs(column) < self._noise * units] = 0.0
            if len(wanted) == _FORESEEN:
                break
            if column[best] > 1e-3 * units[best]:  # a smaller pivot is lost in the sample's error
                played[step] = column / np.sqrt(column[best])
                left -= column * (left[best] / column[best])
        return np.array(wanted, dtype=np.intp)
