"""A GRU for sequences of graphs: the cell in plain JAX, a Flax NNX module, and a forecaster on top of them.

>>> import jax.numpy as jnp
>>> from flax import nnx
>>> from jaxproc import graphgru
>>> model = graphgru.GraphGRU(input_size=(3, 2), hidden_size=4, num_layers=2, rngs=nnx.Rngs(0))
>>> output, hidden = model(jnp.ones((1, 5, 3, 2)))
>>> output.shape, hidden.shape
((1, 5, 3, 4), (2, 1, 3, 4))
"""

from jaxproc.graphgru._data.windows import as_windows
from jaxproc.graphgru._model.cell import CellParams, cell, init_cell, scan
from jaxproc.graphgru._model.graphs import Attention, Dense, EdgeList, Graph, LowRank, Neighbours
from jaxproc.graphgru._model.windows import Windows
lazy from jaxproc.graphgru._data.dataset import as_covariates
lazy from jaxproc.graphgru._data.rain import Rain, simulate_rain
lazy from jaxproc.graphgru._data.series import Layout, Series, as_series
lazy from jaxproc.graphgru._data.stations import as_adjacency, as_coords, nearest_neighbours
lazy from jaxproc.graphgru._data.timeline import Timeline
lazy from jaxproc.graphgru._estimators.backtest import Backtest
lazy from jaxproc.graphgru._estimators.forecaster import Edges, Forecaster, Outlook
lazy from jaxproc.graphgru._model.edges import AttentionEdges, EdgeContext, EdgeKind, LearnedEdges, LowRankEdges
lazy from jaxproc.graphgru._model.layer import GraphGRU
lazy from jaxproc.graphgru._model.network import Design, forecast
lazy from jaxproc.graphgru._solvers.training import TrainInfo, TrainState, train_init, train_step

__all__ = [
    "Attention",
    "AttentionEdges",
    "Backtest",
    "CellParams",
    "Dense",
    "Design",
    "EdgeContext",
    "EdgeKind",
    "EdgeList",
    "Edges",
    "Forecaster",
    "Graph",
    "GraphGRU",
    "Layout",
    "LearnedEdges",
    "LowRank",
    "LowRankEdges",
    "Neighbours",
    "Outlook",
    "Rain",
    "Series",
    "Timeline",
    "TrainInfo",
    "TrainState",
    "Windows",
    "as_adjacency",
    "as_coords",
    "as_covariates",
    "as_series",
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
