"""Mehrotra's predictor and corrector, on a homogeneous embedding.

The optimality conditions are linear equations, and pairs (u, w) in cones with u w = 0. The
embedding multiplies the data by one more unknown, whose partner is kappa. Every step is rescaled
to leave that unknown at 1, so on a problem with no answer the iterates grow along the proof.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from posfn._base.typing import FloatArray

MAX_ITER = 200
_RETREATS = 5


class Move(NamedTuple):
    """A change to a pair, in the pair's own coordinates."""

    du: FloatArray
    dw: FloatArray


@dataclass(frozen=True)
class Step:
    free: FloatArray
    moves: list[Move]


@dataclass(frozen=True)
class Aim:
    """Remove `share` of each residual, and add centre - shrink * u w to each product.

    The product of the `predicted` moves is taken off too, as the error of a linear model.
    """

    share: float
    shrink: float
    centre: float = 0.0
    predicted: Step | None = None

    def error(self, index: int) -> Move | None:
        return None if self.predicted is None else self.predicted.moves[index]


class Pair(Protocol):
    """Two points inside a cone, or inside each of several."""

    degree: int
    gap: float  #: their inner product

    def product(self, move: Move) -> float:
        """Return the inner product of the two changes."""

    def rate(self, move: Move) -> float:
        """Return 1 over the length at which a point would leave the cone."""

    def moved(self, move: Move, length: float) -> Self: ...


class Iterate(Protocol):
    """A point of some problem, which can solve the Newton equations there."""

    @property
    def pairs(self) -> Sequence[Pair]: ...

    def solve(self, aim: Aim) -> tuple[Any, float]:
        """Return the unknowns of a step, and its inner product with the residuals."""

    def step(self, unknowns: Any, aim: Aim) -> Step: ...

    def moved(self, step: Step, length: float) -> Self: ...


_Iterate = TypeVar("_Iterate", bound=Iterate)


def iterates(point: _Iterate, *, is_solvable: bool = False) -> Iterator[_Iterate]:
    """Yield `point` and its successors, until round-off leaves no step. The caller judges them.

    A problem that is known to have an answer needs no embedding.
    """
    kappa = 0.0 if is_solvable else 1.0
    while True:
        yield point
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                point, kappa = _advance(point, kappa)
        except (np.linalg.LinAlgError, FloatingPointError):
            return


def _advance(point: _Iterate, kappa: float) -> tuple[_Iterate, float]:
    pairs = point.pairs
    gap = sum(pair.gap for pair in pairs) + kappa
    degree = sum(pair.degree for pair in pairs) + bool(kappa)
    # Rescaling the point by 1 + growth acts on a step as this aim does.
    rescaling, its_work = point.solve(Aim(1.0, 2.0)) if kappa else (0.0, 0.0)

    def towards(aim: Aim) -> tuple[Step, float, float, float]:
        """Return the step, the change in kappa, the growth, and the longest length."""
        unknowns, work = point.solve(aim)
        growth = kappa_rate = 0.0
        if kappa:
            work += (aim.share - aim.shrink) * gap + aim.centre * degree
            if aim.predicted:
                work -= sum(p.product(m) for p, m in zip(pairs, aim.predicted.moves, strict=True))
            growth = work / max(gap - its_work, kappa)
            unknowns = unknowns + growth * rescaling
            aim = Aim(aim.share + growth, aim.shrink + 2 * growth, aim.centre, aim.predicted)
            kappa_rate = aim.shrink - aim.centre / kappa
        step = point.step(unknowns, aim)
        rates = [pair.rate(move) for pair, move in zip(pairs, step.moves, strict=True)]
        return step, -kappa_rate * kappa, growth, 1 / max(max(0, kappa_rate, *rates) - growth, 0.5)

    predicted, _, growth, reach = towards(Aim(1.0, 1.0))
    kept = max(1 - reach, 0.03) ** 2
    centre = kept * gap / max(degree, 1)
    best = towards(Aim(1 - kept, 1 - growth * (1 + growth), centre, predicted))
    if best[-1] < 0.05:  # the corrector predicts the error of a whole step, and then misleads
        best = max(best, towards(Aim(1 - kept, 1.0, centre)), key=lambda found: found[-1])
    step, change, growth, reach = best
    length = min((0.9 + 0.09 * min(reach, 1.0)) * reach, 1.0)
    for _ in range(_RETREATS):  # a rate may be an estimate
        with suppress(np.linalg.LinAlgError):
            rescaled = length / (1 + length * growth)
            return point.moved(step, rescaled), kappa + rescaled * change
        length *= 0.7
    raise np.linalg.LinAlgError("Every step leaves the cone.")
