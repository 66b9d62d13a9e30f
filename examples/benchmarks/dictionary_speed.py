"""Speed of the graph dictionaries, each beside a plain implementation in one run."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from timing import best_of, compare, run

from sparse_pe.dictionaries import DiffusionWavelets, ProtoValueFunctions


def grid(height, width):
    """Return the grid graph with unit edges and self-edges."""
    down, across = (sparse.eye_array(side, k=1) for side in (height, width))
    edges = sparse.kronsum(down + down.T, across + across.T)
    return sparse.csr_array(edges + sparse.eye_array(height * width))


def proto_value_functions():
    graph = grid(250, 400)
    ours, fitted = best_of(2, lambda: ProtoValueFunctions(graph, 50).fit())
    laplacian = sparse.csc_array(sparse.diags_array(graph.sum(axis=1)) - graph)
    peer, (eigenvalues, _) = best_of(2, lambda: eigsh(laplacian, 50, sigma=-1e-5))
    error = np.abs(np.sort(eigenvalues) - fitted.eigenvalues_).max()
    yield f"{compare(ours, peer)}; eigenvalues differ by {error:.0e}"


def _span(matrix, precision):
    Q, R, _ = linalg.qr(matrix, pivoting=True, mode="economic")
    return Q[:, np.abs(np.diag(R)) > precision]


def _plain_tree(graph, n_levels=10, precision=1e-4):
    """Run Algorithm 1 with dense pivoted QR. Return the scaling functions and wavelets."""
    roots = np.sqrt(graph.sum(axis=1))
    power, basis, levels = graph.toarray() / np.outer(roots, roots), None, []
    for _ in range(n_levels):
        scaling = _span(power, precision)
        wavelets = _span(np.eye(len(power)) - scaling @ scaling.T, precision)
        half = scaling.T @ power
        power = half @ half.T
        levels.append((scaling, wavelets) if basis is None else (basis @ scaling, basis @ wavelets))
        basis = levels[-1][0]
    return levels


def wavelets():
    graph = grid(50, 50)
    ours, fitted = best_of(1, lambda: DiffusionWavelets(graph).fit())
    peer, levels = best_of(1, lambda: _plain_tree(graph))
    yield compare(ours, peer)
    yield f"scaling functions a level: ours {[each.shape[1] for each in fitted.scaling_functions_]}"
    yield f"scaling functions a level: peer {[scaling.shape[1] for scaling, _ in levels]}"


if __name__ == "__main__":
    run(__doc__, [proto_value_functions, wavelets])
