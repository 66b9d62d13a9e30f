"""Turn copied rows into weights, so that a held-out row has no twin in the fit."""

from dataclasses import replace

import numpy as np

from posfn._heads.task import Sample


def merge_copies(sample: Sample) -> Sample:
    """Move the weight of copies onto as few rows as keep each input's targets in proportion.

    Equal rows also arise by chance, where inputs and targets are discrete, and those are
    evidence of the noise. So counts of 3, 3 and 6 at one input become 1, 1 and 2, of weight 3.
    """
    assert sample.y is not None
    rows = sample.rows
    inputs = np.nan_to_num(sample.X[rows], nan=np.inf)
    if sample.groups is not None:
        labels = {label: code for code, label in enumerate(dict.fromkeys(sample.groups))}
        inputs = np.column_stack(
            [inputs, np.array([labels.get(g, -1) for g in sample.groups])[rows]]
        )
    marks = [] if sample.is_censored is None else [sample.is_censored]
    rest = np.column_stack([sample.y, sample.weights, *marks])[rows]
    order = np.lexsort([*rest.T, *inputs.T])
    rows, inputs, rest = rows[order], inputs[order], rest[order]
    new_input = np.append(True, np.any(inputs[1:] != inputs[:-1], axis=1))
    starts = np.flatnonzero(new_input | np.append(True, np.any(rest[1:] != rest[:-1], axis=1)))
    assert sample.columns is not None
    if len(starts) == new_input.sum() and all(
        each.kind == "labels" for each in sample.columns.each
    ):
        return sample  # among labels alone, only the copies can show that there is no noise
    counts, firsts = np.diff(starts, append=len(rows)), np.flatnonzero(new_input[starts])
    copies = np.gcd.reduceat(counts, firsts)[np.cumsum(new_input) - 1]
    weights = np.zeros_like(sample.weights)
    is_kept = (np.arange(len(rows)) - np.repeat(starts, counts)) % copies == 0
    weights[rows] = sample.weights[rows] * copies * is_kept
    return replace(sample, weights=weights)
