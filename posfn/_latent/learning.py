"""Learn the table kernel from the roots of the targets."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from posfn._base.linalg import cholesky
from posfn._base.typing import FloatArray, IntArray
from posfn._columns.aspects import Aspect, find_aspects
from posfn._columns.columns import Columns
from posfn._columns.coordinates import evaluate
from posfn._latent.broad import Additive, choose_inputs, fit_additive, learn_broad
from posfn._latent.evidence import Posterior, gram_with, update_variances
from posfn._latent.joint import Joint, fitting_count
from posfn._latent.local import Leftover, learn_local
from posfn._latent.model import EXACT_ROWS, precision_for, takes_local
from posfn._latent.rows import Roots
from posfn._latent.terms import TableKernel, TableTerms

_FINE = 3.0  # a local scale, in reciprocal deviations of its column
_LEAST_SPREAD = 1e-14  # of roots whose mean square is 1; less is round-off
_FLAT_NOISE = 1e-7  # for a constant: it implies an alpha that hardly shrinks it


def learn_table_kernel(
    columns: Columns,
    roots: Roots,
    seed: int,
    report: Callable[[str], None],
    *,
    seeks_local: bool = True,
) -> TableKernel:
    """Fit the additive kernel, then the broad one beside it, then a local one to what is left."""
    rng = np.random.default_rng(seed)
    aspects, some = find_aspects(columns, roots.X, roots.values), roots.head(EXACT_ROWS)
    X, weights, dtype = some.X, some.weights, precision_for(len(some.X))
    target = some.values - np.average(some.values, weights=weights)
    spread = max(float(np.sqrt(np.average(target**2, weights=weights))), _LEAST_SPREAD)
    if not aspects or spread == _LEAST_SPREAD:
        flat = Joint(np.zeros(0), 1.0, noise := max(spread**2, _FLAT_NOISE))
        return TableKernel(TableTerms((), (), flat, None, noise), columns)
    target, root_weights = target / spread, np.sqrt(weights)

    report("learning each column's amplitudes")
    additive = fit_additive(aspects, X, target, root_weights, dtype)
    inputs = choose_inputs(aspects, additive, X)
    W = evaluate(inputs.coordinates, X)
    report("learning the broad kernel's length scales")
    broad, variances, noise = learn_broad(additive, inputs, W, target, root_weights, rng)
    fit, leftover = _refit(additive, broad, variances, noise, W, target, root_weights, rng)

    found = None
    if seeks_local and takes_local(len(roots.X)):
        report("looking for a local kernel")
        found = learn_local(W, inputs.groups, broad, leftover, rng)
    local, share = found or (None, 1.0)

    # Back to the units of the roots, less the blocks that the rows could not tell from zero.
    noise = fit.noise * spread**2
    blocks = tuple(
        replace(block, table=block.table * spread * np.sqrt(variance))
        for block, variance in zip(additive.blocks, fit.variances, strict=False)
        if block.table.size and variance * len(roots.X) > 1e-2 * fit.noise
    )
    broad = replace(broad, variance=fit.variances[-1] * spread**2)
    local = local and replace(local, variance=local.variance * noise)
    terms = TableTerms(blocks, inputs.coordinates, broad, local, share * noise)
    return TableKernel(_fading(terms, aspects, inputs.groups), columns)


def _refit(
    additive: Additive,
    broad: Joint,
    variances: FloatArray,
    noise: float,
    W: FloatArray,
    target: FloatArray,
    root_weights: FloatArray,
    rng: np.random.Generator,
) -> tuple[Posterior, Leftover]:
    """Learn the amplitudes once more, on all the rows and more landmarks. The broad one is last."""
    unit, U, dtype = replace(broad, variance=1.0), W * broad.scales, additive.features.dtype
    Z = U[unit.landmarks(U, fitting_count(W.shape[1]), rng)]
    basis = unit(U, Z, dtype) @ unit.whitening(Z).astype(dtype)
    basis *= root_weights[:, None].astype(dtype)
    features = np.hstack([additive.features, basis])
    owners = np.append(additive.owners, np.full(len(Z), len(variances)))
    gram = gram_with(features, root_weights * target)
    fit = update_variances(gram, len(W), owners, np.append(variances, broad.variance), noise, 2)
    residuals = (root_weights * target - features @ fit.mean.astype(dtype)) / np.sqrt(fit.noise)
    influence = features @ cholesky(fit.hat_core).astype(dtype)
    return fit, Leftover(residuals, influence, root_weights)


def _fading(terms: TableTerms, aspects: list[Aspect], groups: IntArray) -> TableTerms:
    """Cut the local kernel's tail outside the data, or a forecast would keep the last wiggle."""
    if terms.local is None:
        return terms
    scales = terms.local.scales[np.unique(groups, return_index=True)[1]]
    fine = [(a.beyond, s) for a, s in zip(aspects, scales, strict=False) if a.beyond and s > _FINE]
    return replace(
        terms,
        inputs=(*terms.inputs, *(beyond for beyond, _ in fine)),
        broad=replace(terms.broad, scales=np.pad(terms.broad.scales, (0, len(fine)))),
        local=replace(
            terms.local, scales=np.append(terms.local.scales, [2 * s**2 for _, s in fine])
        ),
    )
