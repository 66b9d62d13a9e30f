"""Spare a fit the hundreds of features of a column of time that shows no trend of any kind."""

from dataclasses import replace
from typing import Any

import numpy as np

from posfn._columns.coordinates import Coordinate
from posfn._columns.trends import Path, Varying
from posfn._latent.evidence import Fit
from posfn._latent.rows import Rows
from posfn._latent.terms import by_block, is_of

_FEWEST_ROWS = 1_000  # on fewer the test has little power, and the features cost little
_COARSE, _LEAST_SCORE = 4, 3.0  # the first features of each path stay, whatever the test says


def without_idle_time(fit: Fit, blocks: tuple[Coordinate, ...], rows: Rows) -> Any:
    """Tell for each feature whether to keep it, by score tests on what the other terms leave."""
    design, is_time = fit.design, np.flatnonzero(is_of(blocks, Path, Varying))
    is_kept = np.ones(len(design.owners), bool)
    if len(rows) < _FEWEST_ROWS or not len(is_time):
        return is_kept
    others = design.part(np.delete(np.arange(len(is_kept)), is_time))
    rest = replace(fit, design=others).improved(rows, n_updates=2).posterior
    residuals = rest.residuals / np.sqrt(np.mean(rest.residuals**2) + 1e-300)
    pairs = zip(blocks, by_block(blocks, np.arange(len(is_kept))), strict=True)
    places = [(block, own) for block, own in pairs if isinstance(block, Path | Varying)]

    def shows(own: Any) -> bool:
        features = design.features[:, own] * rest.scales[:, None].astype(design.features.dtype)
        gram, pulls = (features.T @ features).astype(float), residuals @ features
        return bool(
            pulls @ pulls - np.trace(gram) > _LEAST_SCORE * np.sqrt(2 * np.vdot(gram, gram))
        )

    for column in {block.column for block, _ in places}:
        if not any(shows(own) for block, own in places if block.column == column):
            for block, own in places:
                # A path's last feature holds the doubt of a forecast.
                is_kept[own[_COARSE:-1] if isinstance(block, Path) else own] &= (
                    block.column != column
                )
    return is_kept
