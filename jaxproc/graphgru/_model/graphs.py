"""The forms that W[target, source] can take. Each computes message[v] = Σᵤ W[v,u]·features[u].

Features are (nodes, batch, width) here, so that mixing through a dense W is one matrix product.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.inputs.checks import require
from jaxproc._core.types import ArrayLike, PyTree

type Features = Float[Array, "nodes batch width"]
type GraphLike = Graph | ArrayLike
"""A `Graph`, a dense W[target, source], or a tuple (source, target, weight)."""


class Graph(Protocol):
    """Any pytree with a `mix` method can serve as a graph.

    One that depends on the features also has a `weights` method, like `Attention`'s, for `Forecaster.edge_weights`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxproc import graphgru
        >>> chain = graphgru.Dense(jnp.eye(3, k=-1))  # 0→1→2
        >>> chain.mix(jnp.array([[[5.0]], [[6.0]], [[7.0]]])).ravel().tolist()
        [0.0, 5.0, 6.0]
    """

    def mix(self, features: Features) -> Features:
        """message[v] = Σᵤ W[v,u]·features[u].

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """


class Dense(NamedTuple):
    """W as a matrix.

    Attributes:
        weights: W[target, source], with a leading time axis if it changes.
    """

    weights: Float[Array, "*time target source"]

    def mix(self, features: Features) -> Features:
        """W·features.

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """
        return jnp.tensordot(self.weights.astype(features.dtype), features, 1)


class EdgeList(NamedTuple):
    """Directed edges, with a leading time axis if they change. Repeated ones add up.

    Attributes:
        source, target: (edges,) node numbers.
        weight: (edges,). 0 pads.
    """

    source: Int[Array, "*time edges"]
    target: Int[Array, "*time edges"]
    weight: Float[Array, "*time edges"]

    def mix(self, features: Features) -> Features:
        """A sum over the edges into each node.

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """
        sent = self.weight.astype(features.dtype)[:, None, None] * features[self.source]
        return jax.ops.segment_sum(sent, self.target, len(features))


class Neighbours(NamedTuple):
    """The same number of sources for each node, which is faster than an edge list.

    Attributes:
        source: (nodes, neighbours) node numbers, with a leading time axis if they change.
        weight: Of the same shape. 0 pads.
    """

    source: Int[Array, "*time nodes neighbours"]
    weight: Float[Array, "*time nodes neighbours"]

    def mix(self, features: Features) -> Features:
        """message[v] = Σₖ weight[v,k]·features[source[v,k]].

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """

        def add(total: Array, slot: tuple[Array, Array]) -> tuple[Array, None]:
            return total + slot[1][:, None, None] * features[slot[0]], None

        slots = self.source.T, self.weight.T.astype(features.dtype)
        return jax.lax.scan(add, jnp.zeros_like(features), slots, unroll=16)[0]


class LowRank(NamedTuple):
    """W = listen·speakᵀ, which is never formed.

    Attributes:
        listen: (nodes, rank): each node's weights on the channels.
        speak: (nodes, rank): each channel's weights on the nodes.
    """

    listen: Float[Array, "nodes rank"]
    speak: Float[Array, "nodes rank"]

    def mix(self, features: Features) -> Features:
        """listen·(speakᵀ·features).

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """
        return Dense(self.listen).mix(Dense(self.speak.T).mix(features))


class Attention(NamedTuple):
    """W = softmax(Q·Kᵀ/√size), from each node's current features and its embeddings.

    Attributes:
        query, key: (width, size) projections of the features.
        node_query, node_key: (nodes, size) embeddings, which are added to the projections.
    """

    query: Float[Array, "width size"]
    key: Float[Array, "width size"]
    node_query: Float[Array, "nodes size"]
    node_key: Float[Array, "nodes size"]

    def weights(self, features: Float[Array, "batch nodes width"]) -> Float[Array, "batch target source"]:
        """The whole of W.

        Args:
            features: (batch, nodes, width).

        Returns:
            (batch, target, source), with rows that sum to 1.
        """
        return _attention(*self._queries_and_keys(features))

    def mix(self, features: Features) -> Features:
        """W·features, for a chunk of targets at a time, so that the scores stay in the cache.

        Args:
            features: (nodes, batch, width).

        Returns:
            The messages, of the same shape.
        """
        features = features.swapaxes(0, 1)
        queries, keys = self._queries_and_keys(features)

        def messages(_: None, queries: Array, real: Array) -> tuple[None, Array]:
            return None, (_attention(queries.swapaxes(0, 1), keys) @ features).swapaxes(0, 1)

        return scan_chunks(messages, None, queries.swapaxes(0, 1), keys.shape[0] * keys.shape[1])[1]

    def _queries_and_keys(self, features: Array) -> tuple[Array, Array]:
        query, key, node_query, node_key = (array.astype(features.dtype) for array in self)
        return (features @ query + node_query) * query.shape[1] ** -0.5, features @ key + node_key


def _attention(queries: Array, keys: Array) -> Array:
    """The softmax is in float32 at least, since a bfloat16 sum over thousands of nodes would lose most of them."""
    scores = queries @ keys.mT
    return jax.nn.softmax(scores.astype(jnp.promote_types(scores.dtype, jnp.float32))).astype(scores.dtype)


def as_graph(graph: PyTree, n_nodes: int, n_steps: int | None) -> tuple[Graph | None, Graph | None]:
    """A `GraphLike` or None, as (the graph, None) or as (None, one for each step)."""
    if graph is None:
        return None, None
    if not hasattr(graph, "mix"):
        listed = isinstance(graph, tuple) or (isinstance(graph, list) and hasattr(graph[0], "shape"))
        if listed and len(graph) != 3:
            raise ValueError("a graph given as several arrays must be (source, target, weight)")
        graph = EdgeList(*graph) if listed else Dense(graph)
    if not isinstance(graph, Dense | EdgeList | Neighbours):
        return graph, None

    graph = type(graph)(*jnp.broadcast_arrays(*map(jnp.asarray, graph)))
    shape = graph[0].shape
    one_step = {Dense: (n_nodes, n_nodes), EdgeList: shape[-1:], Neighbours: (n_nodes, *shape[-1:])}[type(graph)]
    if shape not in (one_step, (n_steps, *one_step)):
        raise ValueError(f"the graph has shape {shape}; {n_nodes} nodes need {one_step}, or that for each step")
    return (graph, None) if shape == one_step else (None, graph)


def check_nodes(graph: GraphLike | None, n_nodes: int) -> None:
    """Refuse node numbers that do not exist, where they are known before tracing."""
    if isinstance(graph, tuple) and not isinstance(graph, Dense | LowRank | Attention):
        for name, nodes in zip(("source", "target"), graph[:-1], strict=False):
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(nodes)):
                nodes = np.asarray(nodes)
                require((nodes >= 0) & (nodes < n_nodes), nodes, name, f"is not one of the {n_nodes} nodes")
