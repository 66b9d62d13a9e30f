"""What the pooled chain proves about the error of a fitted value function."""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from posfn._base.typing import FloatArray
from posfn._solvers.certificate import Certificate, warn_caller
from sparse_pe._bellman.pooled import PooledChain
from sparse_pe._bellman.rows import BellmanRows

#: Where the exact values are the answer, a larger error, over their peak, fails the certificate.
ACCURACY = 1e-3


@dataclass(frozen=True)
class ValueCertificate(Certificate):
    """A `Certificate`, with a bound on the error of every value. It is infinite if none holds."""

    error_bound: float = field(default=np.inf, kw_only=True)


def certify_values(
    certificate: Certificate,
    rows: BellmanRows,
    values: FloatArray,
    discount: float,
    *,
    exact_above: float | None,
) -> ValueCertificate:
    """Add the error bound. A log has none, since nothing bounds its sampling error.

    `exact_above` says that the method should reproduce the chain's values, if none is below this.
    A small weighted residual does not show that it has, so they are then compared.
    """
    result = ValueCertificate(**vars(certificate))
    if rows.steps is not None and exact_above is None:
        return result
    chain = PooledChain.of(rows)
    bound = chain.error_bound(values, discount)
    if rows.steps is None:
        result = replace(result, error_bound=bound)
    if exact_above is None or not result.converged or bound <= ACCURACY * np.abs(values).max():
        return result
    exact = chain.exact(discount)
    if exact is None or exact[chain.known].min() < exact_above:
        return result
    size = np.abs(exact).max() or abs(np.nan_to_num(exact_above, neginf=0)) or np.inf
    if (error := np.abs(values - exact)[chain.known].max() / size) <= ACCURACY:
        return result
    warn_caller(
        f"The values are off by {error:.2g} of their peak, though the atoms can represent them "
        "exactly: a discount near 1, uneven weights or nearly dependent atoms hid the error from "
        "the solver. Even out the weights, or use ValueEstimator with no selector.",
        ConvergenceWarning,
    )
    return replace(result, gap=max(result.gap, error), converged=False)
