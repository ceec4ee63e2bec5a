"""The forms that W[target, source] can take. Each computes message[v] = Σᵤ W[v,u]·features[u].

Features are (nodes, batch, width) here, so that mixing through a dense W is one matrix product.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.inputs.checks import require

Features = Float[Array, "nodes batch width"]


class Graph(Protocol):
    """Any pytree with this method can serve as a graph."""

    def mix(self, features: Features) -> Features: ...


class Dense(NamedTuple):
    weights: Float[Array, "*time target source"]

    def mix(self, features: Features) -> Features:
        return jnp.tensordot(self.weights.astype(features.dtype), features, 1)


class EdgeList(NamedTuple):
    """Arrows from `source` to `target`. Repeated ones add up, and weight 0 pads."""

    source: Int[Array, "*time edges"]
    target: Int[Array, "*time edges"]
    weight: Float[Array, "*time edges"]

    def mix(self, features: Features) -> Features:
        sent = self.weight.astype(features.dtype)[:, None, None] * features[self.source]
        return jax.ops.segment_sum(sent, self.target, len(features))


class Neighbours(NamedTuple):
    """The same number of sources for each node, which is faster than an edge list."""

    source: Int[Array, "*time nodes neighbours"]
    weight: Float[Array, "*time nodes neighbours"]

    def mix(self, features: Features) -> Features:
        def add(total: Array, slot: tuple[Array, Array]) -> tuple[Array, None]:
            return total + slot[1][:, None, None] * features[slot[0]], None

        slots = self.source.T, self.weight.T.astype(features.dtype)
        return jax.lax.scan(add, jnp.zeros_like(features), slots, unroll=16)[0]


class LowRank(NamedTuple):
    """W = listen·speakᵀ, never formed: the nodes talk through a few shared channels."""

    listen: Float[Array, "nodes rank"]
    speak: Float[Array, "nodes rank"]

    def mix(self, features: Features) -> Features:
        return Dense(self.listen).mix(Dense(self.speak.T).mix(features))


class Attention(NamedTuple):
    """W = softmax(Q·Kᵀ/√size), from each node's current features and a vector of its own."""

    query: Float[Array, "width size"]
    key: Float[Array, "width size"]
    node_query: Float[Array, "nodes size"]
    node_key: Float[Array, "nodes size"]

    def weights(self, features: Float[Array, "batch nodes width"]) -> Float[Array, "batch target source"]:
        return _attention(*self._queries_and_keys(features))

    def mix(self, features: Features) -> Features:
        """A chunk of targets at a time, so that the scores stay in the cache."""
        features = features.swapaxes(0, 1)
        queries, keys = self._queries_and_keys(features)

        def messages(_: None, queries: Array, real: Array) -> tuple[None, Array]:
            return None, (_attention(queries.swapaxes(0, 1), keys) @ features).swapaxes(0, 1)

        return scan_chunks(messages, None, queries.swapaxes(0, 1), keys.shape[0] * keys.shape[1])[1]

    def _queries_and_keys(self, features: Array) -> tuple[Array, Array]:
        query, key, node_query, node_key = (part.astype(features.dtype) for part in self)
        return (features @ query + node_query) * query.shape[1] ** -0.5, features @ key + node_key


def _attention(queries: Array, keys: Array) -> Array:
    """The softmax is in float32 at least, since a bfloat16 sum over thousands of nodes would lose most of them."""
    scores = queries @ keys.mT
    return jax.nn.softmax(scores.astype(jnp.promote_types(scores.dtype, jnp.float32))).astype(scores.dtype)


def as_graph(graph: Any, n_nodes: int, n_steps: int | None) -> tuple[Any, Any]:
    """A graph in any form that callers give, as (the graph, None) or as (None, one for each step)."""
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


def check_nodes(graph: Any, n_nodes: int) -> None:
    """Refuse node numbers that do not exist, where they are known before tracing."""
    if isinstance(graph, tuple) and not isinstance(graph, Dense | LowRank | Attention):
        for name, nodes in zip(("source", "target"), graph[:-1], strict=False):
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(nodes)):
                nodes = np.asarray(nodes)
                require((nodes >= 0) & (nodes < n_nodes), nodes, name, f"is not one of the {n_nodes} nodes")


def on_globe(coords: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """(nodes, 3) points of the unit sphere, from latitudes and longitudes. `rows` is as in `require`."""
    for name, degrees, limit in zip(("latitude", "longitude"), coords.T, (90, 360), strict=True):
        require(np.abs(degrees) <= limit, degrees, name, f"is not between −{limit} and {limit}", rows)
    latitude, longitude = np.radians(coords).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]


def nearest_neighbours(coords: Any, k: int = 8) -> Neighbours:
    """Link each node to its k nearest others on the globe, given (nodes, 2) latitudes and longitudes. Host side.

    Weights sum to 1 and fall as exp(−(distance / the k-th's distance)²).
    """
    from scipy.spatial import KDTree

    coords = np.asarray(coords, float)
    if coords.ndim != 2 or coords.shape[1] != 2 or not 1 <= k < len(coords):
        raise ValueError(f"coords must be (nodes, 2) with more than k = {k} nodes, but has shape {coords.shape}")
    points = on_globe(coords)
    distance, source = KDTree(points).query(points, k + 1)
    # Where nodes coincide, a node need not be its own first hit.
    others = np.argsort(source == np.arange(len(points))[:, None], axis=1, kind="stable")[:, :k]
    distance, source = (np.take_along_axis(part, others, 1) for part in (distance, source))
    weight = np.exp(-((distance / np.maximum(distance[:, -1:], 1e-12)) ** 2))
    return Neighbours(jnp.asarray(source, jnp.int32), jnp.asarray(weight / weight.sum(1, keepdims=True)))
