"""Take a fit from the rows that learned its settings to all the rows of a large table.

A pass over the dense features is what costs. So the terms that are in blocks settle first, with the
dense ones held, and then one step of scoring is enough.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from posfn._base.linalg import psd_factor
from posfn._base.typing import FloatArray
from posfn._columns.coordinates import Levels
from posfn._latent.blocks import Near
from posfn._latent.design import Design, Indicators
from posfn._latent.evidence import Fit
from posfn._latent.rows import Rows

_STEPS, _UPDATES, _ODD_ROWS = 4, 5, 200
_LEAST_GAIN = 0.002  # of the deviance, for which a local term is worth storing every row


def widened(design: Design, features: Any, rows: Rows) -> Design:
    """Return the same terms on these rows."""

    def codes(source: Levels | None) -> Any:
        return rows.groups if source is None else source.positions(rows.X[:, source.column])

    sparse = tuple(replace(each, codes=codes(each.source)) for each in design.sparse)
    return replace(design, features=features, sparse=sparse)


def on_every_row(
    fit: Fit,
    design: Design,
    held: FloatArray,
    rows: Rows,
    labels: list[Levels],
    near: Near | None = None,
) -> Fit:
    """Condition on `rows`, where the sample's weights give the values `held`.

    `labels` have dense features, but the sample may lack some of them.
    """
    stand_ins = [Indicators.of(each, rows.X) for each in labels]
    start = Fit(fit.likelihood, design.with_sparse(*stand_ins), fit.noise, held)
    rest = settled(start, held, rows, near)
    rows = rows.foreseen(fit.likelihood.link(held + rest.posterior.left_out(rows.shares))[0])
    rest = replace(rest, values=_with_odd_rows(rest, fit, design, rows))
    # A term that the sample could not show gets another hearing.
    variances = np.where(design.owners, np.maximum(design.variances, 1.0), design.variances)
    sparse = rest.design.sparse[: len(design.sparse)]
    design = replace(design, variances=variances, most=np.inf, sparse=sparse)
    return replace(rest, design=design).improved(rows, near=near, n_updates=_UPDATES)


def _with_odd_rows(rest: Fit, fit: Fit, design: Design, rows: Rows) -> FloatArray:
    """Return the values, with the worst misses moved as far as the sample's doubt allows.

    A row whose inputs are unlike the sample's would otherwise be distrusted for a wild target.
    """
    likelihood, values = rest.likelihood, rest.values.copy()
    misses = np.abs(likelihood.residuals(rows, likelihood.link(values)[0]))
    odd = np.argsort(-misses, kind="stable")[:_ODD_ROWS]
    images = design.features[odd] @ fit.posterior.factor
    own = Design.of(psd_factor(images @ images.T), 0, fit.noise)
    start = Fit(likelihood, own, fit.noise, values[odd])
    values[odd] = start.improved(rows[odd], 2 * _STEPS, held=values[odd], n_updates=0).values
    return values


def refined(fit: Fit, rows: Rows, near: Near | None = None) -> Fit:
    """Go on with new indicators in the design, or with a local term if that predicts better."""
    held = fit.design @ fit.posterior.weights
    rest = settled(fit, held, rows, near)
    if near is not None:
        before, after = (
            fit.likelihood.deviance(rows, fit.likelihood.link(held + each.left_out(rows.shares))[0])
            for each in (settled(fit, held, rows).posterior, rest.posterior)
        )
        if after > (1 - _LEAST_GAIN) * before:
            return fit
    rows = rows.foreseen(fit.left_out_means(rows))
    design = replace(fit.design, sparse=rest.design.sparse)
    return replace(rest, design=design).improved(rows, near=near, n_updates=_UPDATES)


def settled(fit: Fit, held: FloatArray, rows: Rows, near: Near | None = None) -> Fit:
    """Return the fit of the terms in blocks, beside the values `held`."""
    design = Design.of(np.zeros((len(rows), 1)), 0, 1.0).with_sparse(*fit.design.sparse)
    fit = Fit(fit.likelihood, design, fit.noise, fit.values).improved(rows, held=held, near=near)
    return fit.measured(rows).improved(rows, _STEPS, held=held, near=near)
