"""The forecasting network: a GraphGRU encodes the window, and a head corrects a seasonal forecast at each lead.

    base[lead]       = level + blend·seasons[lead]
    correction[lead] = shift + persistence·(last reading − base[lead]) + carry·(the window's offset from its season)
    forecast[lead]   = base[lead] + shrinkage[lead]·correction[lead]

The head gives shift, persistence and carry from the state, the node, the lead and what is known about it in advance.
Each has a last axis of outputs: the point forecast, and then the quantiles.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.graphgru._model.edges import EdgeKind, Weights
from jaxproc.graphgru._model.graphs import Graph
from jaxproc.graphgru._model.layer import GraphGRU
from jaxproc.graphgru._model.windows import Batch, Windows, cut_windows

type Outputs = Float[Array, "batch horizon nodes variables outputs"]

_EMBEDDING = 8

# The blend has few parameters and far to go, so it is stored small: Adam's steps then move it faster.
_BLEND_GAIN = 4.0

# So many standard deviations past the training windows' offsets, the whole of an offset counts as a level shift.
_FULL_SHIFT = 0.5


@jax.tree_util.register_static
@dataclass(frozen=True)
class Design:
    """A forecasting network's architecture and loss. It is static under `jax.jit`.

    Attributes:
        hidden_size: The length of each node's state.
        num_layers: Of the GraphGRU.
        edges: "learned", "attention", "low_rank", "given" (the graph of `as_windows`), "none", or an `EdgeKind`.
        edge_size: The rank of low-rank edges, or the length of attention's queries and keys.
        loss: "squared" forecasts the mean, and "absolute" the median.
        quantiles: The levels to learn beside it, in rising order.
    """

    hidden_size: int = 32
    num_layers: int = 1
    edges: str | EdgeKind = "learned"
    edge_size: int = 16
    loss: Literal["squared", "absolute"] = "squared"
    quantiles: tuple[float, ...] = (0.1, 0.5, 0.9)


class Network(nnx.Module):
    def __init__(self, design: Design, sizes: tuple[int, ...], dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        horizon, nodes, variables, seasons, covariates = sizes
        known, width, outputs = variables * seasons + covariates, 2 * design.hidden_size, 1 + len(design.quantiles)
        linear = partial(nnx.Linear, param_dtype=dtype, rngs=rngs)

        def random(std: float, *shape: int) -> nnx.Param:
            return nnx.Param(std * jax.random.normal(rngs.params(), shape, dtype))

        shape = (nodes, 2 * variables + known), design.hidden_size, design.num_layers
        self.gru = GraphGRU(*shape, edges=design.edges, edge_size=design.edge_size, param_dtype=dtype, rngs=rngs)
        self.embedding = random(0.1, nodes, _EMBEDDING)
        self.summary, self.refinement = linear(design.hidden_size + _EMBEDDING, width), linear(width, width)
        self.lead_scale = nnx.Param(jnp.ones((horizon, 1, width), dtype))
        self.lead_shift = random(0.3, horizon, 1, width)
        self.known = random(max(known, 1) ** -0.5, known, width)
        self.head = linear(width, 3 * variables * outputs, kernel_init=nnx.initializers.zeros)
        self.blend = nnx.Param(jnp.ones((variables, seasons, outputs), dtype) * 0.7 / _BLEND_GAIN / max(seasons, 1))
        self.level = nnx.Param(jnp.zeros((nodes, variables, outputs), dtype))

    def __call__(self, batch: Batch, graph: Graph | None) -> tuple[Outputs, Outputs]:
        """The base, and its correction."""
        window = batch.past.shape[1]
        state = self.gru(_inputs(batch), graph=graph)[1][-1]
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
        shift, persistence, carry = (term.reshape(base.shape) for term in jnp.split(head, 3, -1))
        newest = window - 1 - jnp.argmax(~jnp.isnan(batch.past[:, ::-1]), 1, keepdims=True)
        departure = jnp.take_along_axis(batch.past, newest, 1)[..., None] - jax.lax.stop_gradient(base)
        correction = shift + persistence * jnp.where(jnp.isnan(departure), 0, departure)
        return base, correction + carry * batch.offset()[..., None]


def init_weights(key: Array, design: Design, data: Windows) -> Weights:
    return nnx.to_pure_dict(nnx.state(Network(design, _sizes(data), data.values.dtype, nnx.Rngs(key))))


def network_of(weights: Weights, design: Design, data: Windows) -> Network:
    return nnx.merge(_structure(design, _sizes(data), data.values.dtype), weights)


def forecast_parts(weights: Weights, design: Design, data: Windows, batch: Batch) -> tuple[Outputs, Outputs]:
    """The base and the correction, also for windows at a level that training never saw.

    Nothing was learned about those, so they are taken to stay there: a trend has run on, or the level has shifted.
    """
    offset, (least, greatest) = batch.offset(), data.offsets
    level_shift = offset * jnp.clip(jnp.maximum(least - offset, offset - greatest) / _FULL_SHIFT, 0, 1)
    base, correction = network_of(weights, design, data)(batch._replace(past=batch.past - level_shift), data.graph)
    return base + level_shift[..., None], correction


def clamped(outputs: Outputs, batch: Batch, data: Windows) -> Outputs:
    """Held to the floor, and to 0 for a constant series, unless the window itself shows otherwise."""
    floor = jnp.where((batch.past < data.floor).any(1, keepdims=True), -jnp.inf, data.floor)
    steady = data.constant & ~(jnp.abs(batch.past) > 0).any(1, keepdims=True)
    return jnp.where(steady[..., None], 0, jnp.maximum(outputs, floor[..., None]))


@jax.jit
@on_each_shard
def forecast(weights: Weights, design: Design, data: Windows, origins: ArrayLike, trust: ArrayLike = 1.0) -> Outputs:
    """Forecast from several origins, in the scaled units of the data: base + trust·correction.

    Args:
        weights: A `TrainState`'s `averaged` weights, or its `weights`.
        design: That state's design.
        data: From `as_windows`.
        origins: (batch,) first target rows. One whose window or horizon leaves the data gives NaN.
        trust: The shrinkage factor of the correction. It broadcasts against (horizon, nodes, variables, outputs).

    Returns:
        (batch, horizon, nodes, variables, outputs): the point forecast, and then the quantiles, sorted.
    """
    origins = jnp.asarray(origins)
    batch = cut_windows(data, jnp.pad(origins, (0, -len(origins) % data.shards.count)))
    inside = (origins >= data.window) & (origins <= data.n_rows - data.horizon)
    base, correction = forecast_parts(weights, design, data, batch)
    point, *quantiles = jnp.unstack(clamped(base + trust * correction, batch, data), axis=-1)
    for place in range(len(quantiles)):  # an insertion sort: XLA's own is slow on so short an axis
        for upper in range(place, 0, -1):
            pair = quantiles[upper - 1 : upper + 1]
            quantiles[upper - 1 : upper + 1] = jnp.minimum(*pair), jnp.maximum(*pair)
    outputs = data.shards.concatenate(jnp.stack([point, *quantiles], -1))[: len(origins)]
    return jnp.where(inside[:, None, None, None, None], outputs, jnp.nan)


@jax.jit
def edge_weights(weights: Weights, design: Design, data: Windows) -> Float[Array, "target source"]:
    """The first layer's W at the last step of the first window, for a kind that takes no graph."""
    gru, x = network_of(weights, design, data).gru, _inputs(cut_windows(data, data.origins[:1]))
    if gru.edges is None:
        return jnp.zeros((x.shape[2], x.shape[2]))
    if callable(weights_of := getattr(graph := gru.edges(0), "weights", None)):
        return weights_of(jnp.concatenate([x[:, -1], gru(x[:, :-1])[1][0]], -1))[0]
    return graph.mix(jnp.eye(x.shape[2], dtype=x.dtype)[:, None])[:, 0]


def _inputs(batch: Batch) -> Array:
    """Readings go through arcsinh, so that one outlier cannot saturate its neighbours."""
    observed = ~jnp.isnan(batch.past)
    readings = jnp.arcsinh(jnp.where(observed, batch.past, 0))
    return jnp.concatenate([readings, observed, _known(batch, slice(batch.past.shape[1]))], -1)


def _known(batch: Batch, steps: slice) -> Array:
    seasons, shared, local = batch.seasons[:, steps], batch.shared[:, steps, None], batch.local[:, steps]
    shape = local.shape[:3]
    seasons = seasons.reshape(*shape, seasons.shape[3] * seasons.shape[4])
    return jnp.concatenate([seasons, jnp.broadcast_to(shared, (*shape, shared.shape[-1])), local], -1)


def _sizes(data: Windows) -> tuple[int, ...]:
    return data.horizon, *data.seasons.shape[1:], data.shared.shape[-1] + data.local.shape[-1]


@cache
def _structure(design: Design, sizes: tuple[int, ...], dtype: DTypeLike) -> nnx.GraphDef[Network]:
    return nnx.graphdef(nnx.eval_shape(lambda: Network(design, sizes, dtype, nnx.Rngs(0))))
