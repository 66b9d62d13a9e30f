"""The Newton equations of a cone program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from posfn._base.typing import FloatArray
from posfn._solvers.interior.blocks import Block
from posfn._solvers.interior.cone_program import Answer
from posfn._solvers.interior.interpolating import InterpolatingBlock
from posfn._solvers.interior.layout import Layout, RowPair
from posfn._solvers.interior.method import Aim, Move, Step
from posfn._solvers.interior.pairs import packed

_REFINEMENTS, _REFINED = 8, 1e-3  # the second is the error left in a step, over the residuals


@dataclass(frozen=True)
class Point:
    """An iterate. In a pair of rows, u is the multiplier and w the slack."""

    layout: Layout
    free: FloatArray
    rows: list[RowPair]
    blocks: list[Any]

    @classmethod
    def start(cls, layout: Layout) -> Self:
        program = layout.program
        blocks = [InterpolatingBlock.start(*block) or Block(*block) for block in program.blocks]
        free = np.zeros(len(program.c) + program.cones.n_zero + program.n_links)
        x, _, links = layout.split(free)
        x[len(x) - len(links) :] = layout.mixed([block.values for block in blocks])
        links[program.traces] = 1.0
        return cls(layout, free, [rows.start() for rows in layout.rows], blocks)

    @property
    def distance(self) -> float:
        """The residuals and the gap, over the iterate's size. Every sound step lowers it."""
        size = np.abs(np.r_[1, self.free, self.answer.y]).max()
        gap = sum(pair.gap for pair in self.pairs)
        return float(np.abs(np.concatenate(self._residuals)).max() / size + gap / size**2)

    @property
    def pairs(self) -> list[Any]:
        return [*self.rows, *self.blocks]

    @cached_property
    def answer(self) -> Answer:
        """The iterate, with the links as the blocks have them."""
        layout = self.layout
        x, equalities, links = layout.split(self.free)
        values = [block.values for block in self.blocks]
        x = np.r_[x[: len(x) - len(links)], layout.mixed(values)]
        y = self._on_rows(equalities, [pair.u for pair in self.rows])
        s = self._on_rows(0 * equalities, [pair.w for pair in self.rows])
        penalty = sum(block.alpha * np.sum(block.Q**2) for block in self.blocks if block.alpha)
        return Answer(x, y, s, links, values, float(penalty))

    def _on_rows(self, equalities: FloatArray, parts: list[FloatArray]) -> FloatArray:
        whole = np.empty(len(self.layout.program.b))
        whole[: len(equalities)] = equalities
        for rows, part in zip(self.layout.rows, parts, strict=True):
            whole[rows.index] = part
        return whole

    @cached_property
    def _residuals(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Those of the slope, the rows and the links."""
        program, answer = self.layout.program, self.answer
        x = self.free[: len(answer.x)]
        slope = program.P @ x + program.c + program.pull(answer)
        links = (x - answer.x)[len(x) - program.n_links :]
        return slope, program.b - program.A @ x - answer.s, links

    @cached_property
    def _solver(self) -> Callable[[FloatArray], FloatArray]:
        return self.layout.factor(self.rows, self.blocks)

    def _targets(self, aim: Aim) -> list[Any]:
        return [pair.target(aim, aim.error(index)) for index, pair in enumerate(self.pairs)]

    def _move_rows(
        self, unknowns: FloatArray, targets: list[Any], share: float
    ) -> tuple[list[Move], FloatArray, FloatArray]:
        """Return the rows' moves, their change in y, and the errors of the first two equations."""
        layout, program = self.layout, self.layout.program
        (slope, slack, _), (dx, equalities, links) = self._residuals, layout.split(unknowns)
        change = share * slack - program.A @ dx
        found = [
            pair.respond(target, change[rows.index])
            for rows, pair, target in zip(layout.rows, self.rows, targets, strict=False)
        ]
        dy = self._on_rows(equalities, [du for _, du in found])
        error = -share * slope - program.P @ dx - program.pull(Answer(dx, dy, dy, links))
        return [move for move, _ in found], dy, np.r_[error, change[: len(equalities)]]

    def solve(self, aim: Aim) -> tuple[FloatArray, float]:
        layout, targets = self.layout, self._targets(aim)
        (slope, slack, links), own = self._residuals, targets[len(self.rows) :]
        top = self._move_rows(0 * self.free, targets, aim.share)[2]
        if layout.has_entries:
            bottom = np.concatenate([aim.share * links, *map(packed, own)])
        else:
            pushes = [block.push(target) for block, target in zip(self.blocks, own, strict=True)]
            bottom = aim.share * links - layout.mixed(pushes)
        unknowns = self._solver(np.r_[top, bottom])
        dx, _, d_links = layout.split(unknowns)
        dy = self._move_rows(unknowns, targets, aim.share)[1]
        return unknowns, float(slope @ dx + slack @ dy + links @ d_links)

    def _step(
        self, unknowns: FloatArray, targets: list[Any], share: float
    ) -> tuple[Step, FloatArray]:
        """Return the step that these unknowns give, and the error that it leaves."""
        layout, size = self.layout, len(self.free)
        moves, _, top = self._move_rows(unknowns, targets, share)
        dx, _, d_links = layout.split(unknowns)
        entries = np.split(unknowns[size:], np.cumsum(layout.n_entries))
        own = zip(self.blocks, targets[len(self.rows) :], layout.mixes, entries, strict=False)
        found = [block.respond(target, mix.T @ d_links, known) for block, target, mix, known in own]
        bottom = share * self._residuals[2] + dx[len(dx) - len(d_links) :]
        bottom -= layout.mixed([change for _, change, _ in found])
        step = Step(unknowns[:size], moves + [move for move, _, _ in found])
        return step, np.concatenate([top, bottom, *(error for _, _, error in found)])

    def step(self, unknowns: FloatArray, aim: Aim) -> Step:
        step, error = self._step(unknowns, self._targets(aim), aim.share)
        enough = _REFINED * np.abs(np.concatenate(self._residuals)).max()
        for _ in range(_REFINEMENTS if aim.centre else 0):  # a predictor need not be accurate
            if (size := np.abs(error).max()) <= enough:
                break
            more, change = self._step(self._solver(error), [0.0] * len(self.pairs), 0.0)
            error = error + change
            if np.abs(error).max() >= size:
                break
            moves = zip(step.moves, more.moves, strict=True)
            step = Step(step.free + more.free, [Move(a.du + b.du, a.dw + b.dw) for a, b in moves])
        return step

    def moved(self, step: Step, length: float) -> Self:
        vars(self).pop("_solver", None)  # a caller may keep this point, but not for its factors
        pairs = [
            pair.moved(move, length) for pair, move in zip(self.pairs, step.moves, strict=True)
        ]
        count = len(self.rows)
        return replace(
            self, free=self.free + length * step.free, rows=pairs[:count], blocks=pairs[count:]
        )
