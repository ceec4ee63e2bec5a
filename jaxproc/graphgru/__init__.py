"""A GRU for sequences of graphs: the cell and its scan in plain JAX, and a Flax NNX module on top of them.

>>> import jax.numpy as jnp
>>> from flax import nnx
>>> from jaxproc import graphgru
>>> model = graphgru.GraphGRU(input_size=(2, 2), hidden_size=8, num_layers=2, rngs=nnx.Rngs(0))
>>> output, hidden = model(jnp.ones((1, 10, 2, 2)))
>>> output.shape, hidden.shape
((1, 10, 2, 8), (2, 1, 2, 8))
"""

from typing import TYPE_CHECKING

from jaxproc._core.lazy import lazy_exports
from jaxproc.graphgru._cell import CellParams, cell, init_cell, scan
from jaxproc.graphgru._graphs import Attention, Dense, EdgeList, Graph, LowRank, Neighbours, nearest_neighbours

if TYPE_CHECKING:
    from jaxproc.graphgru._edges import AttentionEdges, LearnedEdges, LowRankEdges
    from jaxproc.graphgru._module import GraphGRU
else:
    _EDGE_MODULES = dict.fromkeys(["AttentionEdges", "LearnedEdges", "LowRankEdges"], "_edges")
    __getattr__ = lazy_exports(__name__, {"GraphGRU": "_module", **_EDGE_MODULES})

__all__ = [
    "Attention",
    "AttentionEdges",
    "CellParams",
    "Dense",
    "EdgeList",
    "Graph",
    "GraphGRU",
    "LearnedEdges",
    "LowRank",
    "LowRankEdges",
    "Neighbours",
    "cell",
    "init_cell",
    "nearest_neighbours",
    "scan",
]
