"""Run the method on a cone program, and decide when to stop."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from posfn._base.threads import tuned_threads
from posfn._base.typing import FloatArray
from posfn._solvers.certificate import NoAnswer
from posfn._solvers.interior.cone_program import NEAR_ZERO, Answer, ConeProgram
from posfn._solvers.interior.layout import Layout
from posfn._solvers.interior.method import MAX_ITER, iterates
from posfn._solvers.interior.system import Point
from posfn._solvers.progress import Stall

_PATIENCE = 8  # steps in a row that gain nothing
_MARGIN = 0.1  # of tol, left for the check of the expressions as they were written
# The error in the data at which a proof of no answer is believed: at once, and after a stall.
_PROVED, _NEARLY_PROVED = 1e-9, 1e-6


@dataclass(frozen=True)
class Result:
    answer: Answer
    latest: Answer  #: where the solver was heading, which shows how large the optimum is
    blocks: list[tuple[FloatArray, FloatArray]]  #: each Q, and its dual S
    error: float
    n_iter: int


def solve_cone_program(program: ConeProgram, tol: float, max_iter: int | None) -> Result:
    """Return the best iterate, or raise `NoAnswer`."""
    layout = Layout(program)
    with tuned_threads(layout.elimination.order**2):
        best, latest, n_iter, verdict = _search(layout, tol, max_iter or MAX_ITER)
        error = program.error(best.answer)
        if error > tol and verdict != "infeasible" and n_iter != max_iter:
            # An objective can hide that there is no answer, and a way down needs a place to start.
            unpenalised = [(terms, 0.0) for terms, _ in program.blocks]
            bare = replace(program, P=0 * program.P, c=0 * program.c, blocks=unpenalised)
            if program.infeasibility(best.answer) > tol:
                verdict = _search(Layout(bare), _NEARLY_PROVED, MAX_ITER)[-1] or verdict
        if error > tol and verdict:
            raise NoAnswer(verdict)
        blocks = [
            (block.Q, 2 * block.alpha * block.Q + block.terms.adjoint(mix.T @ best.answer.links))
            for block, mix in zip(best.blocks, layout.mixes, strict=True)
        ]
        # The steps keep each S semidefinite, but for round-off.
        for _, S in blocks:
            if lapack.dpotrf(S)[1]:
                size = max(np.abs(S).max(), program.scale(best.answer))
                error = max(error, -np.linalg.eigvalsh(S)[0] / size)
    return Result(best.answer, latest, blocks, error, n_iter)


def _search(layout: Layout, tol: float, max_iter: int) -> tuple[Point, Answer, int, str | None]:
    """Return the best iterate and the last, the count of steps, and what was nearly proved."""
    program, stall, least, verdict = layout.program, Stall(), (np.inf, np.inf), None
    for n_iter, point in enumerate(iterates(best := Point.start(layout))):
        # Aim further than the certificate needs. An almost exact fit has a tiny optimum, and
        # a cost may look negligible only because its unknown's unit is far too small.
        answer = point.answer
        error, strict = program.error(answer), program.error(answer, NEAR_ZERO**2)
        aimed = max(error / _MARGIN, strict, tol * program.unheard_cost(answer) / _MARGIN)
        if (rank := (max(error, _MARGIN * tol), aimed)) < least:
            least, best = rank, point
        stall.observe(point.distance)
        if found := program.verdict(answer, _NEARLY_PROVED):
            verdict = found
        is_proved = found and program.verdict(answer, _PROVED)
        if is_proved or aimed <= tol or stall.count >= _PATIENCE or n_iter >= max_iter:
            break
    return best, answer, n_iter, verdict
