"""The forecasting network: a GraphGRU reads the window, and a head corrects the season's usual value at each lead.

    base[lead]       = blend·seasons[lead] + level
    correction[lead] = shift + pull·(last reading − base[lead]) + carry·(the window's offset from its season)
    forecast[lead]   = base[lead] + trust[lead]·correction[lead]

The head gives shift, pull and carry from the state, the node, the lead and what is known about it. Each has a last
axis of outputs: the point forecast, and then the quantiles.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.graphgru._graphs import Attention
from jaxproc.graphgru._module import GraphGRU
from jaxproc.graphgru._windows import Batch, Windows

Outputs = Float[Array, "batch horizon nodes variables outputs"]
Weights = dict[str, Any]
"""The network's parameters, as nested dicts of arrays."""

_EMBEDDING = 8

# The blend has few parameters and far to go, so it is stored small: Adam's steps then move it faster.
_BLEND_GAIN = 4.0

# How far past the training windows' offsets, in spreads.
_UNTIL_WHOLLY_MOVED = 0.5


@jax.tree_util.register_static
@dataclass(frozen=True)
class Design:
    """What is fixed about a forecasting network. `Forecaster` describes the fields."""

    hidden_size: int = 32
    num_layers: int = 1
    edges: Literal["learned", "attention", "low_rank", "given", "none"] = "learned"
    edge_size: int = 16
    loss: Literal["squared", "absolute"] = "squared"
    quantiles: tuple[float, ...] = (0.1, 0.5, 0.9)


class Network(nnx.Module):
    def __init__(self, design: Design, sizes: tuple[int, ...], dtype: Any, rngs: nnx.Rngs) -> None:
        horizon, nodes, variables, seasons, covariates = sizes
        known, width, outputs = variables * seasons + covariates, 2 * design.hidden_size, 1 + len(design.quantiles)

        def linear(inputs: int, size: int, **options: Any) -> nnx.Linear:
            return nnx.Linear(inputs, size, param_dtype=dtype, rngs=rngs, **options)

        def random(spread: float, *shape: int) -> nnx.Param:
            return nnx.Param(spread * jax.random.normal(rngs.params(), shape, dtype))

        shape = (nodes, 2 * variables + known), design.hidden_size, design.num_layers
        self.gru = GraphGRU(*shape, edges=design.edges, edge_size=design.edge_size, param_dtype=dtype, rngs=rngs)
        self.embedding = random(0.1, nodes, _EMBEDDING)
        self.summary, self.refinement = linear(design.hidden_size + _EMBEDDING, width), linear(width, width)
        self.lead_scale, self.lead_shift = (
            nnx.Param(jnp.ones((horizon, 1, width), dtype)),
            random(0.3, horizon, 1, width),
        )
        self.known = random(max(known, 1) ** -0.5, known, width)
        self.head = linear(width, 3 * variables * outputs, kernel_init=nnx.initializers.zeros)
        self.blend = nnx.Param(jnp.ones((variables, seasons, outputs), dtype) * 0.7 / _BLEND_GAIN / max(seasons, 1))
        self.level = nnx.Param(jnp.zeros((nodes, variables, outputs), dtype))

    def __call__(self, batch: Batch, graph: Any) -> tuple[Outputs, Outputs]:
        """The base, and its correction."""
        window = batch.past.shape[1]
        state = self.gru(self._inputs(batch), graph=graph)[1][-1]
        embedding = jnp.broadcast_to(self.embedding[...], (*state.shape[:2], _EMBEDDING))
        summary = self.summary(jnp.concatenate([state, embedding], -1))
        summary += self.refinement(jax.nn.relu(summary))

        @jax.checkpoint
        def at_lead(lead: tuple[Array, Array, Array]) -> Array:
            scale, shift, known = lead
            return self.head(jax.nn.relu(summary * scale + shift + known @ self.known[...]))

        # A lead at a time, which keeps the wide layer in the cache.
        leads = self.lead_scale[...], self.lead_shift[...], _known(batch, slice(window, None)).swapaxes(0, 1)
        head = jax.lax.map(at_lead, leads).swapaxes(0, 1)

        seasons = batch.seasons[:, window:]
        base = self.level[...] + jnp.zeros((*seasons.shape[:-1], 1), seasons.dtype)
        base += sum(seasons[..., [k]] * _BLEND_GAIN * self.blend[:, k] for k in range(seasons.shape[-1]))
        shift, pull, carry = (part.reshape(base.shape) for part in jnp.split(head, 3, -1))
        newest = window - 1 - jnp.argmax(~jnp.isnan(batch.past[:, ::-1]), 1, keepdims=True)
        departure = jnp.take_along_axis(batch.past, newest, 1)[..., None] - jax.lax.stop_gradient(base)
        return base, shift + pull * jnp.where(jnp.isnan(departure), 0, departure) + carry * batch.offset()[..., None]

    def edge_weights(self, batch: Batch) -> Float[Array, "target source"]:
        """The first layer's W, at the last step of the first window."""
        graph, x = self.gru.edges(0), self._inputs(batch)[:1]
        if isinstance(graph, Attention):
            return graph.weights(jnp.concatenate([x[:, -1], self.gru(x[:, :-1])[1][0]], -1))[0]
        return graph.mix(jnp.eye(x.shape[2], dtype=x.dtype)[:, None])[:, 0]

    @staticmethod
    def _inputs(batch: Batch) -> Array:
        """Readings are squashed, so that one wild value cannot saturate its neighbours."""
        observed = ~jnp.isnan(batch.past)
        readings = jnp.arcsinh(jnp.where(observed, batch.past, 0))
        return jnp.concatenate([readings, observed, _known(batch, slice(batch.past.shape[1]))], -1)


def init_weights(key: Array, design: Design, data: Windows) -> Weights:
    return nnx.to_pure_dict(nnx.state(Network(design, _sizes(data), data.values.dtype, nnx.Rngs(key))))


def network_of(weights: Weights, design: Design, data: Windows) -> Network:
    return nnx.merge(_structure(design, _sizes(data), data.values.dtype), weights)


def forecast_parts(weights: Weights, design: Design, data: Windows, batch: Batch) -> tuple[Outputs, Outputs]:
    """The base and the correction, also for windows at a level that training never saw.

    Nothing was learned about those, so they are taken to stay there: a trend has run on, or the level has shifted.
    """
    offset, (least, greatest) = batch.offset(), data.offsets
    moved = offset * jnp.clip(jnp.maximum(least - offset, offset - greatest) / _UNTIL_WHOLLY_MOVED, 0, 1)
    base, correction = network_of(weights, design, data)(batch._replace(past=batch.past - moved), data.graph)
    return base + moved[..., None], correction


def bounded(outputs: Outputs, batch: Batch, data: Windows) -> Outputs:
    """With the floors and constants that each window bears out."""
    floor = jnp.where((batch.past < data.floor).any(1, keepdims=True), -jnp.inf, data.floor)
    steady = data.constant & ~(jnp.abs(batch.past) > 0).any(1, keepdims=True)
    return jnp.where(steady[..., None], 0, jnp.maximum(outputs, floor[..., None]))


@jax.jit
@on_each_shard
def forecast(weights: Weights, design: Design, data: Windows, origins: Any, trust: Any = 1.0) -> Outputs:
    """The point forecast and then the quantiles, in order, for the windows that end before `origins`.

    `trust` multiplies the correction, and broadcasts against (horizon, nodes, variables, outputs). An origin whose
    window or horizon leaves the data gives NaN.
    """
    origins = jnp.asarray(origins)
    batch = data.cut(jnp.pad(origins, (0, -len(origins) % data.shards.count)))
    inside = (origins >= data.window) & (origins <= data.n_rows - data.horizon)
    base, correction = forecast_parts(weights, design, data, batch)
    point, *quantiles = jnp.unstack(bounded(base + trust * correction, batch, data), axis=-1)
    for place in range(len(quantiles)):  # an insertion sort: XLA's own is slow on so short an axis
        for upper in range(place, 0, -1):
            pair = quantiles[upper - 1 : upper + 1]
            quantiles[upper - 1 : upper + 1] = jnp.minimum(*pair), jnp.maximum(*pair)
    outputs = data.shards.concatenate(jnp.stack([point, *quantiles], -1))[: len(origins)]
    return jnp.where(inside[:, None, None, None, None], outputs, jnp.nan)


@jax.jit
def edge_weights(weights: Weights, design: Design, data: Windows) -> Float[Array, "target source"]:
    return network_of(weights, design, data).edge_weights(data.cut(data.origins[:1]))


def _known(batch: Batch, steps: slice) -> Array:
    seasons, shared, local = batch.seasons[:, steps], batch.shared[:, steps, None], batch.local[:, steps]
    shape = local.shape[:3]
    seasons = seasons.reshape(*shape, seasons.shape[3] * seasons.shape[4])
    return jnp.concatenate([seasons, jnp.broadcast_to(shared, (*shape, shared.shape[-1])), local], -1)


def _sizes(data: Windows) -> tuple[int, ...]:
    return data.horizon, *data.seasons.shape[1:], data.shared.shape[-1] + data.local.shape[-1]


@cache
def _structure(design: Design, sizes: tuple[int, ...], dtype: Any) -> Any:
    return nnx.graphdef(nnx.eval_shape(lambda: Network(design, sizes, dtype, nnx.Rngs(0))))
