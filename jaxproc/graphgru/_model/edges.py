"""Where W comes from: the `EdgeKind` protocol, the built-in kinds, and the Flax modules that hold their parameters."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from numpy.random import Generator
lazy from scipy.sparse import csr_array
lazy from scipy.special import softmax

from jaxproc._core.types import PyTree
from jaxproc.graphgru._model.correlations import as_logits, lagged_logits
from jaxproc.graphgru._model.distances import nearest
from jaxproc.graphgru._model.graphs import Attention, Dense, Graph, LowRank, Neighbours

type Weights = dict[str, PyTree]
"""A module's parameters, as nested dicts of arrays."""
type Adjacency = csr_array
"""W[target, source], on the host."""
type EdgeModule = Callable[[int], Graph]
"""An NNX module whose call takes a layer's number."""

# A logit whose weight, and so its gradient, is exactly 0.
_NO_EDGE = -1e4


class EdgeContext(NamedTuple):
    """What a `Forecaster` tells an `EdgeKind` about the stations.

    Attributes:
        n_nodes: How many there are.
        size: The forecaster's `edge_size`.
        coords: (nodes, 2) latitudes and longitudes, or None.
        graph: A sparse W[target, source] whose rows sum to 1 in absolute value, or None. `select_graph` gets the one
            that `fit` was given, and `initialise` the one that was selected.
    """

    n_nodes: int
    size: int
    coords: np.ndarray | None
    graph: Adjacency | None


@runtime_checkable
class EdgeKind(Protocol):
    """A kind of edges, for the `edges=` of `Forecaster`, `Design` and `GraphGRU`.

    Subclass it, and override what differs from the defaults. A kind is a static argument of compiled code, so it must
    be hashable and never change. As a frozen dataclass, equal kinds share that code and can warm-start each other.

    Attributes:
        takes_graph: For a kind with no module: W is a graph used as it is. A `GraphGRU` takes that graph in each call,
            and a `Forecaster` from `select_graph`.
        all_pairs: Whether memory grows with nodes², so that a fit which is too large is refused before it starts.

    Examples:
        >>> from flax import nnx
        >>> from jaxproc import graphgru
        >>> class RankOne(graphgru.EdgeKind):
        ...     def module(self, n_nodes, widths, size, dtype, rngs):
        ...         return graphgru.LowRankEdges(n_nodes, 1, param_dtype=dtype, rngs=rngs)
        >>> graphgru.GraphGRU((3, 2), 4, edges=RankOne(), rngs=nnx.Rngs(0)).edges.listen.shape
        (3, 1)
    """

    takes_graph: bool = False
    all_pairs: bool = False

    def module(self, n_nodes: int, widths: list[int], size: int, dtype: DTypeLike, rngs: nnx.Rngs) -> EdgeModule | None:
        """Build the parameters. This runs under `jax.jit`, and a forecaster trains every array that the module holds.

        Args:
            n_nodes: How many nodes there are.
            widths: For each layer, the width of the features that its graph mixes: input size plus hidden size.
            size: The model's `edge_size`.
            dtype: The parameters' type.
            rngs: For their random starting values.

        Returns:
            An NNX module whose call takes a layer's number and returns a `Graph`. By default None.
        """
        return None

    def select_graph(self, context: EdgeContext) -> Adjacency | Neighbours | None:
        """Choose the fixed graph of a fit, on the host. By default there is none, and a given one is refused.

        Args:
            context: The stations, with the graph that `fit` was given.

        Returns:
            A sparse W[target, source]; `Neighbours`, whose weights are then scaled to sum to 1; or None.
        """
        if context.graph is not None:
            raise ValueError("this kind of edges does not use a graph; 'learned' and 'given' edges do")
        return None

    def initialise(self, weights: Weights, context: EdgeContext, anomalies: np.ndarray, rng: Generator) -> Weights:
        """Start the parameters from the training rows, on the host. A forecaster calls it once, before its first step.

        Args:
            weights: The module's parameters, as nested dicts of NumPy arrays.
            context: The stations, with the graph that `select_graph` returned.
            anomalies: (time, nodes, variables) departures from the seasonal means, standardised, and 0 where missing.
            rng: Seeded by the forecaster's `random_state`.

        Returns:
            Parameters of the same structure. By default, `weights` themselves.
        """
        return weights


class LearnedEdges(nnx.Module):
    """W = softmax(logits) by row: a free matrix, shared by the layers. It starts uniform.

    Args:
        n_nodes: How many nodes there are.
        param_dtype: The logits' type.

    Examples:
        >>> from jaxproc import graphgru
        >>> graphgru.LearnedEdges(2)().weights.tolist()
        [[0.5, 0.5], [0.5, 0.5]]
    """

    def __init__(self, n_nodes: int, *, param_dtype: DTypeLike = jnp.float32) -> None:
        self.logits = nnx.Param(jnp.zeros((n_nodes, n_nodes), param_dtype))

    def __call__(self, layer: int = 0) -> Dense:
        return Dense(jax.nn.softmax(self.logits[...]))


class _Learned(EdgeKind):
    """A free weight for each pair of stations, or for each edge of the given graph."""

    all_pairs = True

    def module(self, n_nodes: int, widths: list[int], size: int, dtype: DTypeLike, rngs: nnx.Rngs) -> EdgeModule:
        return LearnedEdges(n_nodes, param_dtype=dtype)

    def select_graph(self, context: EdgeContext) -> Adjacency | None:
        if context.graph is not None and context.graph.min() < 0:
            raise ValueError("edges='learned' does not use a graph with negative weights")
        return context.graph

    def initialise(self, weights: Weights, context: EdgeContext, anomalies: np.ndarray, rng: Generator) -> Weights:
        logits, _ = lagged_logits(anomalies, np.arange(context.n_nodes), context.coords)
        if context.graph is None:
            return {"logits": logits}
        graph = context.graph.toarray()
        graph = graph + np.diag(~graph.any(1))  # rows must sum to 1, so a station with no source gets a self-loop
        return {"logits": np.where(graph > 0, logits + np.log(graph.clip(min=1e-30)), _NO_EDGE)}


class LowRankEdges(nnx.Module):
    """W = softmax(listen)·softmax(speak)ᵀ: each channel averages over the nodes, and each node over the channels.

    Args:
        n_nodes: How many nodes there are. The cost is linear in them.
        rank: The number of channels.
        param_dtype: The parameters' type.
        rngs: For their starting values.

    Examples:
        >>> from flax import nnx
        >>> from jaxproc import graphgru
        >>> graphgru.LowRankEdges(3, rank=1, rngs=nnx.Rngs(0))().listen.tolist()
        [[1.0], [1.0], [1.0]]
    """

    def __init__(self, n_nodes: int, rank: int = 16, *, param_dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.listen = nnx.Param(jax.random.normal(rngs.params(), (n_nodes, rank), param_dtype))
        self.speak = nnx.Param(jax.random.normal(rngs.params(), (n_nodes, rank), param_dtype))

    def __call__(self, layer: int = 0) -> LowRank:
        return LowRank(jax.nn.softmax(self.listen[...], 1), jax.nn.softmax(self.speak[...], 0))


class _LowRank(EdgeKind):
    def module(self, n_nodes: int, widths: list[int], size: int, dtype: DTypeLike, rngs: nnx.Rngs) -> EdgeModule:
        return LowRankEdges(n_nodes, size, param_dtype=dtype, rngs=rngs)

    def initialise(self, weights: Weights, context: EdgeContext, anomalies: np.ndarray, rng: Generator) -> Weights:
        """Each channel gathers the stations that are correlated with one landmark, chosen at random."""
        landmarks = rng.choice(context.n_nodes, context.size, context.n_nodes < context.size)
        logits, correlation = lagged_logits(anomalies, landmarks, context.coords)
        return {"listen": logits, "speak": as_logits(correlation.T).T}


class AttentionEdges(nnx.Module):
    """Scaled dot-product attention over the nodes' current inputs and states, so that the graph changes with time.

    Args:
        n_nodes: How many nodes there are. Each has a query and a key embedding, which the layers share.
        widths: Each layer's input size plus its hidden size.
        size: The length of the queries and keys.
        param_dtype: The parameters' type.
        rngs: For their starting values.

    Examples:
        >>> from flax import nnx
        >>> from jaxproc import graphgru
        >>> graphgru.AttentionEdges(3, widths=[6], size=2, rngs=nnx.Rngs(0))().query.shape
        (6, 2)
    """

    def __init__(
        self, n_nodes: int, widths: list[int], size: int = 16, *, param_dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        lecun = jax.nn.initializers.lecun_normal(batch_axis=0)
        self.projections = nnx.List(nnx.Param(lecun(rngs.params(), (2, width, size), param_dtype)) for width in widths)
        self.node_vectors = nnx.Param(0.5 * jax.random.normal(rngs.params(), (2, n_nodes, size), param_dtype))

    def __call__(self, layer: int = 0) -> Attention:
        return Attention(*self.projections[layer][...], *self.node_vectors[...])


class _Attention(EdgeKind):
    all_pairs = True

    def module(self, n_nodes: int, widths: list[int], size: int, dtype: DTypeLike, rngs: nnx.Rngs) -> EdgeModule:
        return AttentionEdges(n_nodes, widths, size, param_dtype=dtype, rngs=rngs)

    def initialise(self, weights: Weights, context: EdgeContext, anomalies: np.ndarray, rng: Generator) -> Weights:
        """Correlated stations get similar keys by random projection, and each query points at its likely sources'."""
        logits, correlation = lagged_logits(anomalies, np.arange(context.n_nodes), context.coords)
        keys = _unit_rows(np.maximum(correlation, 0) ** 2 @ rng.standard_normal((context.n_nodes, context.size)))
        length = np.sqrt(2 * np.log(context.n_nodes + 1) * np.sqrt(context.size))
        node_vectors = length * np.stack([_unit_rows(softmax(logits, 1) @ keys), keys])
        return {"node_vectors": node_vectors, "projections": jax.tree.map(lambda p: p / length, weights["projections"])}


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


class _Given(EdgeKind):
    takes_graph = True

    def select_graph(self, context: EdgeContext) -> Adjacency | None:
        return context.graph


class _Nearest(EdgeKind):
    takes_graph = True

    def select_graph(self, context: EdgeContext) -> Neighbours:
        super().select_graph(context)
        if context.coords is None or context.n_nodes < 2:
            raise ValueError("edges='nearest' needs the coordinates of two stations or more")
        return Neighbours(*jax.device_put(nearest(context.coords, min(context.size, context.n_nodes - 1))))


class _NoEdges(EdgeKind):
    """W = 0."""


_KINDS = frozendict(
    learned=_Learned(), attention=_Attention(), low_rank=_LowRank(), nearest=_Nearest(), given=_Given(), none=_NoEdges()
)


def edge_kind(edges: str | EdgeKind) -> EdgeKind:
    kind = _KINDS.get(edges) if isinstance(edges, str) else edges
    if not (isinstance(kind, EdgeKind) and isinstance(kind, Hashable)) or isinstance(kind, type):
        names = ", ".join(map(repr, _KINDS))
        raise ValueError(f"edges is {edges!r}; it must be one of {names}, a hashable EdgeKind, or in a fit 'auto'")
    return kind
