"""Edge modules: trainable parameters that give each layer its graph.

Any NNX module whose call takes a layer's number and returns a `Graph` can stand in for these.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from jaxproc.graphgru._graphs import Attention, Dense, LowRank


class LearnedEdges(nnx.Module):
    """A free (nodes, nodes) matrix with softmax rows, shared by the layers. It starts even."""

    def __init__(self, n_nodes: int, *, param_dtype: DTypeLike = jnp.float32) -> None:
        self.logits = nnx.Param(jnp.zeros((n_nodes, n_nodes), param_dtype))

    def __call__(self, layer: int = 0) -> Dense:
        return Dense(jax.nn.softmax(self.logits[...]))


class LowRankEdges(nnx.Module):
    """Channels that each average over the nodes, and that each node mixes. Linear in the nodes."""

    def __init__(self, n_nodes: int, rank: int = 16, *, param_dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.listen = nnx.Param(jax.random.normal(rngs.params(), (n_nodes, rank), param_dtype))
        self.speak = nnx.Param(jax.random.normal(rngs.params(), (n_nodes, rank), param_dtype))

    def __call__(self, layer: int = 0) -> LowRank:
        return LowRank(jax.nn.softmax(self.listen[...], 1), jax.nn.softmax(self.speak[...], 0))


class AttentionEdges(nnx.Module):
    """Attention over the nodes' current inputs and states, so that the graph changes with time.

    `widths` is each layer's input size plus its hidden size. The nodes' own vectors are shared by the layers.
    """

    def __init__(
        self,
        n_nodes: int,
        widths: Sequence[int],
        size: int = 16,
        *,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        lecun = jax.nn.initializers.lecun_normal(batch_axis=0)
        self.projections = nnx.List(
            [nnx.Param(lecun(rngs.params(), (2, width, size), param_dtype)) for width in widths]
        )
        self.node_vectors = nnx.Param(0.5 * jax.random.normal(rngs.params(), (2, n_nodes, size), param_dtype))

    def __call__(self, layer: int = 0) -> Attention:
        return Attention(*self.projections[layer][...], *self.node_vectors[...])
