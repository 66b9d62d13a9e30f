"""The latent model as a stored model holds it: the roots of its members' means, at any input."""

from dataclasses import dataclass

import numpy as np

from posfn._base.typing import FloatArray
from posfn._latent.likelihood import Link
from posfn._latent.terms import Functions
from posfn._stored import Part


@dataclass(frozen=True, eq=False)
class Members(Part):
    """Each member's root, averaged over the draws, and then the first draw's other functions."""

    functions: tuple[Functions, ...]  #: one a draw, whose members come first
    links: tuple[tuple[Link, ...], ...]
    limit: tuple[float, float] | None = None  #: a root beyond the first levels off at the second

    @property
    def size(self) -> int:
        return len(self.functions[0].offsets)

    def by_draw(self, X: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the roots and their slopes, as (draws, rows, members), and the other functions."""
        values = [functions(X) for functions in self.functions]
        pairs = [
            np.stack([link.root(own[:, k]) for k, link in enumerate(links)], axis=2)
            for own, links in zip(values, self.links, strict=True)
        ]
        roots, slopes = np.stack(pairs, axis=1)
        if self.limit is not None:
            top, room = self.limit[0], self.limit[1] - self.limit[0]
            beyond = np.tanh(np.maximum(roots - top, 0) / room)
            roots, slopes = np.minimum(roots, top) + room * beyond, slopes * (1 - beyond**2)
        return roots, slopes, values[0][:, roots.shape[2] :]

    def __call__(self, X: FloatArray) -> FloatArray:
        roots, _, others = self.by_draw(X)
        return np.hstack([roots.mean(axis=0), others])

    def derivatives(self, X: FloatArray) -> FloatArray:
        """Return the derivatives, of shape (rows, columns, functions)."""
        slopes, moves = self.by_draw(X)[1], [each.derivatives(X) for each in self.functions]
        count = slopes.shape[2]
        roots = np.mean([own[..., :count] for own in moves] * slopes[:, :, None], axis=0)
        return np.concatenate([roots, moves[0][..., count:]], axis=2)
