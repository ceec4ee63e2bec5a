"""`GraphGRU`: layers of the cell, scanned over time, as a Flax NNX module."""

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from jaxproc.graphgru._cell import CellParams, init_cell, scan
from jaxproc.graphgru._edges import AttentionEdges, LearnedEdges, LowRankEdges
from jaxproc.graphgru._graphs import Graph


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
        edges: Where W comes from, by name; or an edge module of your own.
        edge_size: The rank of low-rank edges, or the length of attention's queries and keys.
        dtype: The type to compute in. With bfloat16, the weights and their gradients keep their `param_dtype`.
        param_dtype: The weights' type.
    """

    def __init__(
        self,
        input_size: tuple[int, int],
        hidden_size: int,
        num_layers: int = 1,
        *,
        edges: Literal["learned", "attention", "low_rank", "given", "none"] | Callable[[int], Graph] = "learned",
        edge_size: int = 16,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        if jnp.shape(jnp.asarray(input_size)) != (2,) or min(*input_size, hidden_size, num_layers, edge_size) < 1:
            raise ValueError(
                "input_size must be (nodes, features), and all sizes positive: "
                f"{input_size=}, {hidden_size=}, {num_layers=}, {edge_size=}"
            )
        self.n_nodes, n_features = input_size
        inputs = [n_features] + [hidden_size] * (num_layers - 1)
        self.layers = nnx.List([Layer(init_cell(rngs.params(), size, hidden_size, param_dtype)) for size in inputs])
        builders: dict[str, Callable[[], Any]] = {
            "learned": lambda: LearnedEdges(self.n_nodes, param_dtype=param_dtype),
            "attention": lambda: AttentionEdges(
                self.n_nodes, [size + hidden_size for size in inputs], edge_size, param_dtype=param_dtype, rngs=rngs
            ),
            "low_rank": lambda: LowRankEdges(self.n_nodes, edge_size, param_dtype=param_dtype, rngs=rngs),
            "given": lambda: None,
            "none": lambda: None,
        }
        if isinstance(edges, str) and edges not in builders:
            raise ValueError(f"edges is {edges!r}; it must be one of {', '.join(map(repr, builders))}")
        self.takes_graph, self.dtype = edges == "given", dtype
        self.edges = builders[edges]() if isinstance(edges, str) else edges

    def __call__(
        self,
        x: ArrayLike,
        hidden: ArrayLike | None = None,
        graph: Any = None,
        mask: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> tuple[Float[Array, "batch time nodes hidden"], Float[Array, "layers batch nodes hidden"]]:
        """The top layer's states, and every layer's last. Pass that back as `hidden` to go on.

        `graph` is for `edges="given"`. It, `x`, `mask` and `lengths` are as in `scan`.
        """
        states = jnp.asarray(x)
        if self.takes_graph != (graph is not None):
            raise ValueError("a graph must be passed if, and only if, the model was made with edges='given'")
        if self.edges is not None and states.shape[2:3] != (self.n_nodes,):
            raise ValueError(f"x must be (batch, time, {self.n_nodes} nodes, features), not {states.shape}")
        starts = [None] * len(self.layers) if hidden is None else jnp.asarray(hidden)
        if len(starts) != len(self.layers):
            raise ValueError(f"hidden has {len(starts)} layers, but the model has {len(self.layers)}")
        lasts = []
        for number, (layer, start) in enumerate(zip(self.layers, starts, strict=True)):
            own_graph = graph if self.edges is None else self.edges(number)
            options: dict[str, Any] = {"mask": None if number else mask, "lengths": lengths, "dtype": self.dtype}
            states, last = scan(layer.params, states, own_graph, start, **options)
            lasts.append(last)
        return states, jnp.stack(lasts)
