"""An effect for each single day, where the rows of a day share what the other terms leave."""

from dataclasses import replace

import numpy as np

from posfn._columns.coordinates import Coordinate
from posfn._columns.trends import Days, Path
from posfn._latent import priors
from posfn._latent.design import Indicators
from posfn._latent.evidence import Fit
from posfn._latent.rows import Rows


def with_days(fit: Fit, blocks: tuple[Coordinate, ...], rows: Rows, every: Rows) -> Fit:
    """Return the fit with the days of each column of time that calls for them."""
    posterior, found = fit.posterior, []
    for column, knots in {b.column: b.knots for b in blocks if isinstance(b, Path)}.items():
        if np.isnan(every.X[:, column]).all():
            continue
        days = Days.of(column, every.X[:, column])
        if not len(knots) < len(days.days) <= len(every) / 2:
            continue  # the trend tells them apart, or each is one row's noise
        codes, pulls = days.positions(rows.X[:, column]), posterior.scales * posterior.residuals
        # Products of two rows of one day, whose mean is the days' variance.
        sums, squares, fourths, sizes = (
            np.bincount(codes, each, len(days.table)) + 1e-100
            for each in (pulls, pulls**2, pulls**4, posterior.scales**2)
        )
        products = sums**2 - squares
        score = products.sum() / np.sqrt(2 * np.sum(squares**2 - fourths) + 1e-300)
        is_lone = products / sizes > fit.noise * (priors.CLEAR_SCORE**2 + 2 * np.log(len(sizes)))
        if score > priors.CLEAR_SCORE or is_lone.any():
            variance = max(products.sum() / (sizes @ sizes), fit.noise / sizes.sum())
            spreads = np.maximum(is_lone * products / sizes / sizes / variance, 1)
            found.append(Indicators(codes, float(variance), spreads, days))
    return replace(fit, design=fit.design.with_sparse(*found)) if found else fit
