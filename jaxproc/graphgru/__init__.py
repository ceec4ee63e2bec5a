"""A GRU for sequences of graphs: the cell in plain JAX, a Flax NNX module, and a forecaster on top of them.

>>> import jax.numpy as jnp
>>> from flax import nnx
>>> from jaxproc import graphgru
>>> model = graphgru.GraphGRU(input_size=(2, 2), hidden_size=8, num_layers=2, rngs=nnx.Rngs(0))
>>> output, hidden = model(jnp.ones((1, 10, 2, 2)))
>>> output.shape, hidden.shape
((1, 10, 2, 8), (2, 1, 2, 8))
"""

from jaxproc.graphgru._cell import CellParams, cell, init_cell, scan
from jaxproc.graphgru._graphs import Attention, Dense, EdgeList, Graph, LowRank, Neighbours, nearest_neighbours
from jaxproc.graphgru._windows import Windows, as_windows
lazy from jaxproc.graphgru._backtest import Backtest
lazy from jaxproc.graphgru._edges import AttentionEdges, LearnedEdges, LowRankEdges
lazy from jaxproc.graphgru._forecaster import Forecaster
lazy from jaxproc.graphgru._module import GraphGRU
lazy from jaxproc.graphgru._network import Design, forecast
lazy from jaxproc.graphgru._rain import Rain, simulate_rain
lazy from jaxproc.graphgru._training import TrainState, train_init, train_step

__all__ = [
    "Attention",
    "AttentionEdges",
    "Backtest",
    "CellParams",
    "Dense",
    "Design",
    "EdgeList",
    "Forecaster",
    "Graph",
    "GraphGRU",
    "LearnedEdges",
    "LowRank",
    "LowRankEdges",
    "Neighbours",
    "Rain",
    "TrainState",
    "Windows",
    "as_windows",
    "cell",
    "forecast",
    "init_cell",
    "nearest_neighbours",
    "scan",
    "simulate_rain",
    "train_init",
    "train_step",
]
