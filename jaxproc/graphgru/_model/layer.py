"""`GraphGRU`: layers of the cell, scanned over time, as a Flax NNX module."""

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from jaxproc.graphgru._model.cell import CellParams, init_cell, scan
from jaxproc.graphgru._model.edges import EdgeKind, EdgeModule, edge_kind
from jaxproc.graphgru._model.graphs import GraphLike


class Layer(nnx.Module):
    """One cell's weights."""

    def __init__(self, params: CellParams) -> None:
        self.input, self.message, self.hidden, self.bias = map(nnx.Param, params)

    @property
    def params(self) -> CellParams:
        return CellParams(self.input[...], self.message[...], self.hidden[...], self.bias[...])


class GraphGRU(nnx.Module):
    """A stack of GRUs over a sequence of graphs.

    Args:
        input_size: (nodes, features).
        hidden_size: The length of each node's state.
        num_layers: Each layer's states are the next one's input.
        edges: Where W comes from: "learned", "attention", "low_rank", "given" (the `graph` of each call) or "none"; an
            `EdgeKind`; or an NNX module whose call takes a layer's number and returns a `Graph`.
        edge_size: The rank of low-rank edges, or the length of attention's queries and keys.
        dtype: The type to compute in. With bfloat16, the weights and their gradients keep their `param_dtype`.
        param_dtype: The weights' type.
        rngs: For their starting values.

    Examples:
        >>> import jax.numpy as jnp
        >>> from flax import nnx
        >>> from jaxproc import graphgru
        >>> model = graphgru.GraphGRU(input_size=(3, 2), hidden_size=4, rngs=nnx.Rngs(0))
        >>> output, hidden = model(jnp.ones((1, 5, 3, 2)))
        >>> output.shape, hidden.shape
        ((1, 5, 3, 4), (1, 1, 3, 4))
    """

    def __init__(
        self,
        input_size: tuple[int, int],
        hidden_size: int,
        num_layers: int = 1,
        *,
        edges: str | EdgeKind | EdgeModule = "learned",
        edge_size: int = 16,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        if jnp.shape(jnp.asarray(input_size)) != (2,) or min(*input_size, hidden_size, num_layers, edge_size) < 1:
            sizes = f"{input_size=}, {hidden_size=}, {num_layers=}, {edge_size=}"
            raise ValueError(f"input_size must be (nodes, features), and all sizes positive: {sizes}")
        self.n_nodes, n_features = input_size
        inputs = [n_features] + [hidden_size] * (num_layers - 1)
        self.layers = nnx.List([Layer(init_cell(rngs.params(), size, hidden_size, param_dtype)) for size in inputs])
        self.takes_graph, self.dtype = False, dtype
        if isinstance(edges, str | EdgeKind):
            kind, widths = edge_kind(edges), [size + hidden_size for size in inputs]
            self.takes_graph = kind.takes_graph
            self.edges = kind.module(self.n_nodes, widths, edge_size, param_dtype, rngs)
        else:
            self.edges = edges

    def __call__(
        self,
        x: ArrayLike,
        hidden: ArrayLike | None = None,
        graph: GraphLike | None = None,
        mask: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> tuple[Float[Array, "batch time nodes hidden"], Float[Array, "layers batch nodes hidden"]]:
        """Run the layers over a batch of sequences.

        Args:
            x: (batch, time, nodes, features) readings. NaN is a missing one.
            hidden: The (layers, batch, nodes, hidden) states to start from, zero by default.
            graph: For `edges="given"`, as in `scan`.
            mask, lengths: As in `scan`.

        Returns:
            The top layer's states, (batch, time, nodes, hidden), and every layer's last. Pass that back as `hidden`
            to go on.
        """
        states = jnp.asarray(x)
        if self.takes_graph != (graph is not None):
            raise ValueError("a graph must be passed if, and only if, the model's edges take one, as edges='given' do")
        if self.edges is not None and states.shape[2:3] != (self.n_nodes,):
            raise ValueError(f"x must be (batch, time, {self.n_nodes} nodes, features), not {states.shape}")
        starts = [None] * len(self.layers) if hidden is None else jnp.asarray(hidden)
        if len(starts) != len(self.layers):
            raise ValueError(f"hidden has {len(starts)} layers, but the model has {len(self.layers)}")
        lasts = []
        for number, (layer, start) in enumerate(zip(self.layers, starts, strict=True)):
            layer_graph = graph if self.edges is None else self.edges(number)
            states, last = scan(layer.params, states, layer_graph, start, mask=mask, lengths=lengths, dtype=self.dtype)
            mask = None  # states are never missing
            lasts.append(last)
        return states, jnp.stack(lasts)
