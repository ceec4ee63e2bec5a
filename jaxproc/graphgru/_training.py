"""Training steps for the forecasting network, and the losses that choose how far to trust it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.graphgru._network import Design, Outputs, Weights, bounded, forecast_parts, init_weights, network_of
from jaxproc.graphgru._windows import Batch, Windows

TRUST_LEVELS = np.linspace(0, 1, 5)

# A batch is taken in pieces of about this many (window, node) pairs, so that memory does not grow with it.
_PAIRS_AT_ONCE = 1 << 14

# The running average of the weights covers about this many steps.
_AVERAGED_STEPS = 100

# A forecast under the floor passes on this part of its gradient, so that it can come back up.
_LEAK = 0.05

_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


class TrainState(NamedTuple):
    design: Design
    weights: Weights
    averaged: Weights
    """A running average of the weights. It forecasts better than they do."""
    moments: optax.OptState
    learning_rate: Float[Array, ""]
    steps: Array


class TrainInfo(NamedTuple):
    loss: Float[Array, ""]


@jax.jit
@on_each_shard
def train_init(key: Array, data: Windows, design: Design, learning_rate: float = 0.005) -> TrainState:
    return train_from(init_weights(key, design, data), design, jnp.asarray(learning_rate, data.values.dtype))


@jax.jit
def train_from(weights: Weights, design: Design, learning_rate: Array, steps: int = 0) -> TrainState:
    return TrainState(design, weights, weights, _OPTIMISER.init(weights), learning_rate, jnp.asarray(steps, jnp.uint32))


@partial(jax.jit, static_argnames="batch_size")
@on_each_shard
def train_step(state: TrainState, data: Windows, batch_size: int = 8) -> tuple[TrainState, TrainInfo]:
    """One step of Adam. The windows come in golden-ratio order, which spreads every stretch of it evenly over time."""
    shards, size = data.shards, piece_size(batch_size, data)
    numbers = np.arange(-(-batch_size // size) * size, dtype=np.uint32).reshape(-1, size)
    turns = (state.steps * batch_size + numbers) * jnp.uint32(0x9E3779B9)
    places = ((turns >> 9) / 2**23 * data.n_origins).astype(jnp.int32)
    pieces = data.origins[jnp.minimum(places, data.n_origins - 1)], numbers < batch_size if batch_size % size else None

    def add(total: tuple[Array, Weights], piece: tuple[Array, Any]) -> tuple[tuple[Array, Weights], None]:
        own = jax.value_and_grad(_objective)(state.weights, state.design, data, data.cut(*piece))
        return jax.tree.map(lambda total, own: total + own / (batch_size * shards.count / size), total, own), None

    zeros = jnp.zeros((), data.values.dtype), jax.tree.map(jnp.zeros_like, state.weights)
    first = jax.tree.map(lambda part: part[0], pieces)
    loss, gradient = shards.sum((add(zeros, first) if len(numbers) == 1 else jax.lax.scan(add, zeros, pieces))[0])
    directions, moments = _OPTIMISER.update(gradient, state.moments)
    weights = jax.tree.map(lambda weight, way: weight - state.learning_rate * way, state.weights, directions)
    share = jnp.maximum(1 / _AVERAGED_STEPS, 5 / (5 + state.steps)).astype(loss.dtype)
    averaged = optax.incremental_update(weights, state.averaged, share)
    return state._replace(weights=weights, averaged=averaged, moments=moments, steps=state.steps + 1), TrainInfo(loss)


@jax.jit
@on_each_shard
def losses_by_trust(
    weights: Weights, design: Design, data: Windows, origins: Array, used: Array
) -> tuple[Float[Array, "levels horizon variables outputs"], Array]:
    """The summed losses at each of `TRUST_LEVELS` over the windows that are `used`, and their count of targets."""
    batch = data.cut(origins, used)
    base, correction = forecast_parts(weights, design, data, batch)

    def summed(trust: Array) -> Array:
        return _losses(bounded(base + trust * correction, batch, data), batch, design, data).sum((0, 2))

    return data.shards.sum((jax.lax.map(summed, TRUST_LEVELS.astype(base.dtype)), (~jnp.isnan(batch.future)).sum()))


def piece_size(batch_size: int, data: Windows) -> int:
    """The windows to take at once, an equal number on each device."""
    most, share = max(1, _PAIRS_AT_ONCE // data.values.shape[1]), -(-batch_size // data.shards.count)
    return data.shards.count * max(size for size in range(1, min(most, share) + 1) if share % size == 0)


def _objective(weights: Weights, design: Design, data: Windows, batch: Batch) -> Array:
    """The base has a loss of its own, so that it is a sound forecast where the correction is not trusted."""
    base, correction = network_of(weights, design, data)(batch, data.graph)

    def losses(outputs: Outputs) -> Array:
        return _losses((1 - _LEAK) * bounded(outputs, batch, data) + _LEAK * outputs, batch, design, data)

    emphasis = lead_weights(data.horizon).astype(base.dtype)[:, None, None, None]
    return jnp.mean(losses(base) + emphasis * losses(jax.lax.stop_gradient(base) + correction)) * base.shape[-1]


def lead_weights(horizon: int) -> np.ndarray:
    """1/lead, with a mean of 1. Far leads are mostly noise, and would drown what can be learned about near ones."""
    weights = 1 / np.arange(1, horizon + 1)
    return weights / weights.mean()


def _losses(outputs: Outputs, batch: Batch, design: Design, data: Windows) -> Outputs:
    """The point forecast's loss, and then each quantile's share of the mean pinball loss. 0 for a missing target."""
    observed = ~jnp.isnan(batch.future)
    errors = (jnp.where(observed, batch.future, 0)[..., None] - outputs) * (observed * data.weight)[..., None]
    levels = jnp.array([0.5, *design.quantiles], errors.dtype)
    pinball = jnp.maximum(levels * errors, (levels - 1) * errors)
    point = errors**2 if design.loss == "squared" else 2 * pinball
    return jnp.where(jnp.arange(len(levels)) == 0, point, pinball / max(len(design.quantiles), 1))
