"""State graphs, and dictionaries of functions on them."""

from sparse_pe.dictionaries._graphs import graph_from_model, graph_from_transitions, laplacian
from sparse_pe.dictionaries._neighbors import NeighborGraph
from sparse_pe.dictionaries._proto import ProtoValueFunctions
from sparse_pe.dictionaries._wavelets import DiffusionWavelets

__all__ = [
    "DiffusionWavelets",
    "NeighborGraph",
    "ProtoValueFunctions",
    "graph_from_model",
    "graph_from_transitions",
    "laplacian",
]
