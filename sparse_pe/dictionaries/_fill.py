"""Sparse factorisations of Laplacians, and a forecast of what they cost.

The cost lies in the *fill*: entries that are zero in the matrix, but not in its factor. Most is in
one dense block, on a *separator*: a set of vertices whose removal cuts the graph in two.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import SuperLU, splu

LOW_DEGREE = 12  # takes in grids with diagonal moves; above it, counting cycles is too slow


def factorize(L: sparse.csr_array, shift: float, is_ordered: bool = False) -> SuperLU:
    """Factorise L + shift * I with diagonal pivots, in a symmetric order that halves the fill."""
    return splu(
        sparse.csc_matrix(L + shift * sparse.eye_array(L.shape[0])),
        permc_spec="NATURAL" if is_ordered else "MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )


def separator_size(L: sparse.csr_array) -> int:
    """Estimate the order of the largest dense block in the factor of a connected graph."""
    graph = _without_hubs(sparse.csr_array(L + L.T != 0, dtype=float))
    size = _widest_front(graph)
    if size**2 > graph.nnz and np.sum(np.diff(graph.indptr) ** 2.0) < LOW_DEGREE * graph.nnz:
        # A few shortcuts across a grid widen every search, but add only one vertex each.
        local = _on_short_cycles(graph)
        n_shortcuts = (graph.nnz - np.count_nonzero(graph.diagonal()) - local.nnz) // 2
        size = min(size, _widest_front(largest_piece(local)) + n_shortcuts)
    return int(size)


def _widest_front(graph: sparse.csr_array) -> int:
    """Return the most vertices that elimination joins, in the reverse of a breadth-first order.

    The queue of the search separates the vertices behind it from those ahead. Eliminating those
    ahead joins the queued vertices that they connect. That is a row of a grid, one vertex of a
    tree, and a large share of a neighbour graph in many dimensions.
    """
    size = graph.shape[0]
    far = breadth_first_order(graph, 0, return_predecessors=False)[-1]
    order, parents = breadth_first_order(graph, far)
    positions, widest = np.argsort(order), 1
    for tail in {size // 4, size // 2} - {0}:
        head = positions[parents[order[tail]]]
        width = tail - head
        if width**2 > graph.nnz:  # otherwise as narrow as a plane, and not worth a closer look
            labels = connected_components(graph[order[head:]][:, order[head:]], directed=False)[1]
            width = np.bincount(labels[:width]).max()
        widest = max(widest, int(width))
    return widest


def _without_hubs(graph: sparse.csr_array) -> sparse.csr_array:
    """Drop the few vertices, such as a reset state, that an ordering would keep for last."""
    degrees = np.diff(graph.indptr)
    kept = np.flatnonzero(degrees <= 10 * np.median(degrees) + np.sqrt(len(degrees)))
    return graph if len(kept) == len(degrees) else largest_piece(graph[kept][:, kept])


def _on_short_cycles(graph: sparse.csr_array) -> sparse.csr_array:
    """Return the edges that lie on a triangle or a square."""
    edges = graph - sparse.diags_array(graph.diagonal())
    degrees, two_steps = sparse.diags_array(edges.sum(axis=1)), edges @ edges
    retracing = degrees @ edges + edges @ degrees - edges  # walks of three steps that turn back
    cycles = (two_steps + two_steps @ edges) * edges - retracing
    return sparse.csr_array(cycles > 0, dtype=float)


def largest_piece(graph: sparse.csr_array) -> sparse.csr_array:
    labels = connected_components(graph, directed=False)[1]
    kept = np.flatnonzero(labels == np.bincount(labels).argmax())
    return graph[kept][:, kept]
