"""The index of a monotone latent model, as a function and on its rows."""

from dataclasses import dataclass

import numpy as np

from posfn._base.typing import FloatArray, IntArray
from posfn._latent.model import Latent
from posfn._latent.monotone import Index, Monotone
from posfn._latent.terms import Basis


@dataclass(frozen=True)
class IndexFit:
    """The root of the latent mean, without the effect of the curved column."""

    latent: Latent
    monotone: Monotone

    @property
    def _curved(self) -> slice:
        """That column's features, which come between the free ones and the products."""
        design = self.latent.members[0].fit.design
        end = len(design.owners) - design.n_signed
        return slice(end - len(self.monotone.curved.owners), end)

    def function(self) -> Index:
        latent, (member,), curved = self.latent, self.latent.members, self._curved
        assert latent.products is not None
        is_table = isinstance(latent.basis, Basis)
        return Index(
            self.monotone.frozen,
            latent.functions() if is_table else latent.basis,
            np.ones(1) if is_table else member.weights[: curved.start],
            latent.products,
            member.weights[curved.stop :],
            latent.basis,
            latent.variance(np.delete(np.arange(len(member.weights)), curved)),
            member.likelihood.link,
        )

    def values(self, train: IntArray | None = None, *, left_out: bool = False) -> FloatArray:
        """Return the index on the rows, from a fit of the rows `train` or of all."""
        (member,), curved = self.latent.members, self._curved
        weights, values = member.weights, member.left_out if left_out else member.values
        weights, values = (weights, values) if train is None else member.given(train)
        effect = member.fit.design.part(curved) @ weights[curved]
        return member.likelihood.link.root(values - effect)[0]
