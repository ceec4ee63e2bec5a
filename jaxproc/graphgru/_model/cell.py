"""A GRU at each node, with shared weights, whose input also holds what the neighbours know.

message[v] = Σᵤ W[v,u]·[x[u], h[u]]
h′[v]      = GRU(state = h[v], input = [x[v], message[v]])
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import by_batch
from jaxproc._core.types import PyTree
from jaxproc._core.xla.backend import on_cpu
from jaxproc.graphgru._model.graphs import Graph, GraphLike, as_graph, check_nodes

type _Graphs = tuple[Graph | None, Graph | None]
"""From `as_graph`."""
type _Constants = tuple[CellParams, Graph | None, Array | None]
"""The weights, the graph if it is fixed, and the sequences' lengths."""
type _Inputs = tuple[Array, Graph | None]
"""x, and the graph if it changes. Time comes first, and then nodes."""


class CellParams(NamedTuple):
    """A cell's weights. Columns are the reset gate, the update gate and the candidate, as in Flax's `GRUCell`.

    Attributes:
        input: (features, 3·hidden), for the node's readings.
        message: (features + hidden, 3·hidden), for the message from its neighbours.
        hidden: (hidden, 3·hidden), for its state.
        bias: (3·hidden,).
    """

    input: Float[Array, "features 3*hidden"]
    message: Float[Array, "features+hidden 3*hidden"]
    hidden: Float[Array, "hidden 3*hidden"]
    bias: Float[Array, " 3*hidden"]


def init_cell(key: Array, n_features: int, hidden_size: int, dtype: DTypeLike = jnp.float32) -> CellParams:
    """Random weights: LeCun normal for the inputs, orthogonal for the state, and a bias of 0.

    Args:
        key: A JAX random key.
        n_features: The readings at each node.
        hidden_size: The length of each node's state.
        dtype: The weights' type.

    Returns:
        The weights, which all the nodes share.
    """
    keys, lecun, gates = jax.random.split(key, 3), jax.nn.initializers.lecun_normal(), 3 * hidden_size
    return CellParams(
        input=lecun(keys[0], (n_features, gates), dtype),
        message=lecun(keys[1], (n_features + hidden_size, gates), dtype),
        hidden=jax.nn.initializers.orthogonal()(keys[2], (hidden_size, gates), jnp.float32).astype(dtype),
        bias=jnp.zeros(gates, dtype),
    )


def cell(params: CellParams, hidden: ArrayLike, x: ArrayLike, graph: GraphLike | None = None) -> Array:
    """One step of `scan`.

    Args:
        params: The cell's weights.
        hidden: (batch, nodes, hidden) states.
        x: (batch, nodes, features) readings. NaN is a missing one.
        graph: As in `scan`.

    Returns:
        The next states, (batch, nodes, hidden).
    """
    return scan(params, jnp.expand_dims(x, 1), graph, hidden)[1]


def scan(
    params: CellParams,
    x: ArrayLike,
    graph: GraphLike | None = None,
    hidden: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Float[Array, "batch time nodes hidden"], Float[Array, "batch nodes hidden"]]:
    """Run the cell over time.

        message[v] = Σᵤ W[v,u]·[x[u], h[u]]
        h′[v]      = GRU(state = h[v], input = [x[v], message[v]])

    Args:
        params: The cell's weights.
        x: (batch, time, nodes, features) readings. NaN is a missing one.
        graph: None; a dense W[target, source]; a tuple (source, target, weight); or a `Graph`.
            Dense graphs, edge lists and `Neighbours` may have a leading time axis.
        hidden: The (batch, nodes, hidden) state to start from, zero by default.
        mask: False for a missing reading, as (batch, time, nodes) or shaped like x. A missing reading counts
            as 0, and its node still gets its message.
        lengths: The real steps of each padded sequence. After them, its state stays as it is.
        dtype: The type to compute in, such as bfloat16. By default, the wider of x's and the weights'.

    Returns:
        Every state, (batch, time, nodes, hidden), and the last, (batch, nodes, hidden).

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from jaxproc import graphgru
        >>> params = graphgru.init_cell(jax.random.key(0), n_features=2, hidden_size=4)
        >>> states, last = graphgru.scan(params, jnp.ones((1, 5, 3, 2)), graph=jnp.eye(3, k=-1))
        >>> states.shape, last.shape
        ((1, 5, 3, 4), (1, 3, 4))
    """
    x = jnp.asarray(x, dtype)
    params = params if dtype is None else CellParams(*(jnp.asarray(array, dtype) for array in params))
    if x.ndim != 4 or x.shape[-1] != len(params.input):
        raise ValueError(f"x must be (batch, time, nodes, {len(params.input)} features), not {x.shape}")
    check_nodes(graph, x.shape[2])
    return _scan(params, x, as_graph(graph, x.shape[2], x.shape[1]), hidden, mask, lengths)


@jax.jit
def _scan(
    params: CellParams, x: Array, graphs: _Graphs, hidden: Array | None, mask: Array | None, lengths: Array | None
) -> tuple[Array, Array]:
    (batch, _, nodes, _), dtype = x.shape, jnp.result_type(x, *params)
    state_shape = batch, nodes, len(params.hidden)
    hidden = jnp.zeros(state_shape, dtype) if hidden is None else jnp.asarray(hidden, dtype)
    if hidden.shape != state_shape:
        raise ValueError(f"hidden has shape {hidden.shape}, but x needs {state_shape}")
    observed = ~jnp.isnan(x)
    if mask is not None:
        mask = jnp.asarray(mask, bool)
        if mask.shape not in (x.shape, x.shape[:3]):
            raise ValueError(f"mask has shape {mask.shape}, but x needs {x.shape[:3]} or {x.shape}")
        observed &= mask if mask.ndim == 4 else mask[..., None]
    x = jnp.where(observed, x, 0).astype(dtype)
    lengths = None if lengths is None else jnp.reshape(jnp.asarray(lengths), (batch, 1))
    return by_batch(_sequences, (params, graphs), (x, hidden, lengths))


def _sequences(shared: tuple[CellParams, _Graphs], batch: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
    (params, (fixed, by_step)), (x, hidden, lengths) = shared, batch
    states, last = _states((params, fixed, lengths), hidden.swapaxes(0, 1), (x.transpose(1, 2, 0, 3), by_step))
    return states, last.swapaxes(0, 1)


@jax.custom_jvp
def _states(constants: _Constants, hidden: Array, inputs: _Inputs) -> tuple[Array, Array]:
    """Each state is written straight to its place, since transposing them afterwards would double the memory."""
    (nodes, batch, width), steps = hidden.shape, len(inputs[0])

    def write(carry: tuple[Array, Array], now: tuple[Array, Array, Graph | None]) -> tuple[tuple[Array, Array], None]:
        hidden = _step(constants, carry[1], *now)
        return (jax.lax.dynamic_update_index_in_dim(carry[0], hidden.swapaxes(0, 1), now[0], 1), hidden), None

    start = jnp.zeros((batch, steps, nodes, width), hidden.dtype), hidden
    return jax.lax.scan(write, start, (jnp.arange(steps), *inputs))[0] if steps else start


@_states.defjvp
def _states_jvp(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> PyTree:
    """Derivatives stack the states instead: reverse mode would copy the whole output at every write."""

    def stacked(constants: _Constants, hidden: Array, inputs: _Inputs) -> tuple[Array, Array]:
        step = jax.checkpoint(lambda hidden, now: (_step(constants, hidden, *now),) * 2)
        last, states = jax.lax.scan(step, hidden, (jnp.arange(len(inputs[0])), *inputs))
        return states.transpose(2, 0, 1, 3), last

    return jax.jvp(stacked, primals, tangents)


def _step(constants: _Constants, hidden: Array, time: Array, x: Array, graph: Graph | None) -> Array:
    params, fixed, lengths = constants
    updated = _update(params, hidden, x, fixed if graph is None else graph)
    return updated if lengths is None else jnp.where(time < lengths, updated, hidden)


def _update(params: CellParams, hidden: Array, x: Array, graph: Graph | None) -> Array:
    """One step, with nodes first."""
    weights = params.input
    if graph is not None:
        x = jnp.concatenate([x, graph.mix(jnp.concatenate([x, hidden], -1))], -1)
        weights = jnp.concatenate([params.input, params.message])
    projected = zip(_by_gate(x, weights), jnp.split(params.bias, 3), strict=True)
    reset_x, update_x, new_x = (product + bias for product, bias in projected)
    reset_h, update_h, new_h = _by_gate(hidden, params.hidden)
    update = jax.nn.sigmoid(update_x + update_h)
    candidate = jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)
    return candidate + update * (hidden - candidate)


def _by_gate(inputs: Array, weights: Array) -> list[Array]:
    """An accelerator wants one wide product. On the CPU, splitting that slows the gradient."""
    return [inputs @ gate for gate in jnp.split(weights, 3, 1)] if on_cpu() else jnp.split(inputs @ weights, 3, -1)
