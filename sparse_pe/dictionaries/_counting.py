"""How many eigenvalues of a Laplacian lie below a cut, without finding them."""

import numpy as np
from scipy import linalg, sparse

from posfn._base.typing import FloatArray
from sparse_pe.dictionaries._fill import factorize

PROBES = 8  # a count of k then has a standard error of at most sqrt(k) / 2
ROUGH_PROBES = 2  # enough to tell levels apart, which differ by a factor of about 2
DEVIATIONS = 4  # standard errors in a bracket
STEPS = 150  # resolves cuts down to about 0.002, below what graphs that are hard to factorise need


class Inertia:
    """Exact counts. By Sylvester's law, L - cut * I has as many negative pivots."""

    def __init__(self, L: sparse.csr_array) -> None:
        self._L = L
        self._counts: dict[float, int] = {}

    def count_below(self, cut: float) -> int:
        if cut not in self._counts:
            # The nudge keeps a round cut off the round eigenvalues of a regular graph's parts.
            factor = factorize(self._L, -cut * (1 + np.pi * 1e-7), is_ordered=bool(self._counts))
            self._counts[cut] = int(np.count_nonzero(factor.U.diagonal() < 0))
            # Keep the order, since finding it takes far longer than the rest if there is a hub.
            order = np.argsort(factor.perm_c)
            self._L = self._L[order][:, order]
        return self._counts[cut]


class Quadrature:
    """Rough counts of the eigenvalues of T near 1 and -1, from products with T alone."""

    def __init__(self, T: sparse.csr_array) -> None:
        self._rules = _gauss_rules(T, ROUGH_PROBES)

    def bracket(self, cut: float) -> tuple[float, float]:
        """Return bounds on how many have 1 - |eigenvalue| below `cut`, sure beyond fair doubt.

        A Gauss rule's sum up to a point is off by at most the weight of the node on either side.
        """
        low = high = 0.0
        for nodes, counts in self._rules:
            for gaps, weights in ((1 + nodes, counts), (1 - nodes[::-1], counts[::-1])):
                inside = int(np.searchsorted(gaps, cut))
                low += weights[: max(inside - 1, 0)].sum()
                high += weights[: inside + 1].sum()
        spread = DEVIATIONS * np.sqrt(2 / ROUGH_PROBES)
        return low - spread * np.sqrt(low), high + spread * np.sqrt(high) + spread**2


def spectral_density(L: sparse.csr_array) -> tuple[FloatArray, FloatArray]:
    """Return nodes, and about how many eigenvalues each stands for, by Lanczos quadrature."""
    nodes, counts = zip(*_gauss_rules(L, PROBES), strict=True)
    return np.concatenate(nodes), np.concatenate(counts)


def _gauss_rules(matrix: sparse.csr_array, n_probes: int) -> list[tuple[FloatArray, FloatArray]]:
    """Return each random probe's rising nodes, and its share of the count at each."""
    size, rng, rules = matrix.shape[0], np.random.default_rng(0), []
    for _ in range(n_probes):
        current, previous, norm = rng.choice([-1.0, 1.0], size) / np.sqrt(size), np.zeros(size), 0.0
        diagonal, beside = np.empty((2, STEPS))
        for step in range(STEPS):
            following = matrix @ current - norm * previous
            diagonal[step] = np.einsum("i,i", following, current)
            following -= diagonal[step] * current
            beside[step] = norm = np.sqrt(np.einsum("i,i", following, following))
            previous, current = current, following / max(norm, np.finfo(float).tiny)
        # The default driver of older SciPy can fail on the repeated nodes that Lanczos leaves.
        nodes, vectors = linalg.eigh_tridiagonal(diagonal, beside[:-1], lapack_driver="stev")
        rules.append((nodes, vectors[0] ** 2 * size / n_probes))
    return rules
