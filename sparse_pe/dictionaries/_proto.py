"""Proto-value functions."""

from typing import Any

import numpy as np
from scipy import sparse

from posfn._base import limits
from posfn._base.typing import FloatArray
from posfn._base.validation import check_count, check_option
from sparse_pe.dictionaries._base import GraphDictionary, fix_signs
from sparse_pe.dictionaries._graphs import LAPLACIANS, components, isolated_vertices, laplacian
from sparse_pe.dictionaries._spectrum import smallest_eigenpairs


class ProtoValueFunctions(GraphDictionary):
    r"""The eigenvectors of a graph Laplacian, :math:`L \phi_k = \lambda_k \phi_k`, smoothest first.

    Each eigenvector :math:`\phi_k` of the Laplacian :math:`L` is an atom. The smaller its
    eigenvalue :math:`\lambda_k`, the less it varies between neighbouring states.

    The atoms are orthonormal over the vertices, and each lies on one connected component. Every
    component has one atom of eigenvalue 0; larger components come first. The indicators of
    isolated vertices come last, although their eigenvalue is 0 too, so that states a sample never
    reached do not crowd out the smooth atoms. Without its indicator, such a state has all
    features 0.

    Within a repeated eigenvalue the basis is arbitrary, but round-off does not turn it. Round-off
    does order the atoms of separate components that share an eigenvalue. It also chooses among the
    copies when Lanczos is used and `n_components` keeps only some.

    Parameters
    ----------
    graph : matrix of shape (n, n), or NeighborGraph
        Symmetric, non-negative weights, dense or sparse.
    n_components : int, default=None
        The number of atoms; None is all n. A few atoms of a large graph are found by Lanczos
        iteration, with shift-invert where the graph is cheap to factorise.
    laplacian : {"combinatorial", "normalized"}, default="combinatorial"
        The kind of :math:`L`; see :func:`laplacian`.

    Attributes
    ----------
    atoms_ : ndarray of shape (n, n_components)
        The atoms at the vertices. The first sizeable entry of each is positive.
    eigenvalues_ : ndarray of shape (n_components,)
        Their eigenvalues, rising except for the zeros of isolated vertices at the end.

    Examples
    --------
    >>> from sparse_pe.dictionaries import ProtoValueFunctions
    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> dictionary = ProtoValueFunctions(path, n_components=2).fit()
    >>> dictionary.eigenvalues_.round(6)
    array([0., 1.])
    >>> dictionary.transform([0, 2]).round(3)
    array([[ 0.577,  0.707],
           [ 0.577, -0.707]])
    """

    def __init__(
        self, graph: Any, n_components: int | None = None, *, laplacian: str = "combinatorial"
    ) -> None:
        self.graph = graph
        self.n_components = n_components
        self.laplacian = laplacian

    def _build(self, W: sparse.csr_array) -> FloatArray:
        size, count = W.shape[0], self._check_parameters(W.shape[0])
        L = laplacian(W, self.laplacian)
        null = np.sqrt(W.sum(axis=1)) if self.laplacian == "normalized" else np.ones(size)
        pieces = components(W)[:count]
        atoms, eigenvalues = np.zeros((size, count)), np.zeros(count)

        spectra, n_null = [], len(pieces)
        for column, members in enumerate(pieces):
            unit = null[members] / null[members].max()
            unit /= np.linalg.norm(unit)
            atoms[members, column] = unit
            wanted = min(count - n_null, len(members) - 1)
            spectra.append(smallest_eigenpairs(L[members][:, members], unit, wanted))

        ranked = sorted(
            (value, component, index)
            for component, (values, _) in enumerate(spectra)
            for index, value in enumerate(values)
        )[: count - n_null]
        for column, (value, component, index) in enumerate(ranked, n_null):
            eigenvalues[column] = value
            atoms[pieces[component], column] = spectra[component][1][:, index]

        left = np.arange(n_null + len(ranked), count)
        atoms[isolated_vertices(W)[: len(left)], left] = 1.0
        self.eigenvalues_ = eigenvalues
        return fix_signs(atoms)

    def _check_parameters(self, size: int) -> int:
        check_count("n_components", self.n_components, also=[None])
        check_option("laplacian", self.laplacian, LAPLACIANS)
        count = size if self.n_components is None else int(self.n_components)
        if count > size:
            raise ValueError(f"n_components is {count}, but graph has only {size} vertices.")
        if size * count > limits.PROTO_VALUE_ENTRIES:
            raise ValueError(
                f"{count:,} atoms on {size:,} vertices are too large for memory (limit "
                f"{limits.PROTO_VALUE_ENTRIES:,} entries). Lower n_components."
            )
        return count
