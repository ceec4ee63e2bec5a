"""The forecasting network's loss, and Adam with gradient clipping, gradient accumulation and Polyak averaging."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.types import PyTree
from jaxproc.graphgru._model.edges import Weights
from jaxproc.graphgru._model.network import Design, Outputs, clamped, init_weights, network_of
from jaxproc.graphgru._model.windows import Batch, Windows, cut_windows

# A batch is taken in microbatches of about this many (window, node) pairs, so that memory does not grow with it.
_PAIRS_AT_ONCE = 1 << 14

# The moving average of the weights covers about this many steps.
_AVERAGED_STEPS = 100

# A forecast under the floor passes on this fraction of its gradient, so that it can come back up.
_LEAK = 0.05

_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


class TrainState(NamedTuple):
    """Where training stands.

    Attributes:
        design: The network's architecture and loss.
        weights: Its parameters, as nested dicts of arrays.
        averaged: Their exponential moving average. It forecasts better than they do.
        moments: Adam's state.
        learning_rate: Adam's. It may be replaced between steps.
        steps: How many have been taken.
    """

    design: Design
    weights: Weights
    averaged: Weights
    moments: optax.OptState
    learning_rate: Float[Array, ""]
    steps: Array


class TrainInfo(NamedTuple):
    """What a training step saw.

    Attributes:
        loss: The batch's mean loss, before the step.
    """

    loss: Float[Array, ""]


@jax.jit
@on_each_shard
def train_init(key: Array, data: Windows, design: Design, learning_rate: float = 0.005) -> TrainState:
    """Start training from random weights. `EdgeKind.initialise` is not called: only a `Forecaster` does that.

    Args:
        key: A JAX random key.
        data: From `as_windows`. Only its shapes are read.
        design: The network's architecture and loss.
        learning_rate: Adam's.

    Returns:
        The state for `train_step`.
    """
    return train_from(init_weights(key, design, data), design, jnp.asarray(learning_rate, data.values.dtype))


@jax.jit
def train_from(weights: Weights, design: Design, learning_rate: Array, steps: int = 0) -> TrainState:
    return TrainState(design, weights, weights, _OPTIMISER.init(weights), learning_rate, jnp.asarray(steps, jnp.uint32))


@partial(jax.jit, static_argnames="batch_size")
@on_each_shard
def train_step(state: TrainState, data: Windows, batch_size: int = 8) -> tuple[TrainState, TrainInfo]:
    """One step of Adam, on windows in golden-ratio order, which spreads any run of them evenly over time.

        loss = mean(L(base) + lead_weight·L(base + correction)),  lead_weight ∝ 1/lead

    L is the squared or absolute error of the point forecast, plus the quantiles' mean pinball loss.

    Args:
        state: From `train_init`, or from the last step.
        data: From `as_windows`.
        batch_size: Windows to a step. It is static under `jax.jit`.

    Returns:
        The next state, and the step's loss.

    Examples:
        >>> import jax, numpy as np
        >>> from jaxproc import graphgru
        >>> data = graphgru.as_windows(np.sin(np.arange(120.0)).reshape(40, 3), window=3, horizon=2)
        >>> state = graphgru.train_init(jax.random.key(0), data, graphgru.Design(hidden_size=2))
        >>> state, info = graphgru.train_step(state, data)
        >>> graphgru.forecast(state.averaged, state.design, data, np.array([38])).shape
        (1, 2, 3, 1, 4)
    """
    shards, size = data.shards, microbatch_size(batch_size, data)
    numbers = np.arange(-(-batch_size // size) * size, dtype=np.uint32).reshape(-1, size)
    phases = (state.steps * batch_size + numbers) * jnp.uint32(0x9E3779B9)
    places = ((phases >> 9) / 2**23 * data.n_origins).astype(jnp.int32)
    batches = data.origins[jnp.minimum(places, data.n_origins - 1)], numbers < batch_size if batch_size % size else None

    def add(total: tuple[Array, Weights], batch: PyTree) -> tuple[tuple[Array, Weights], None]:
        terms = jax.value_and_grad(_objective)(state.weights, state.design, data, cut_windows(data, *batch))
        return jax.tree.map(lambda total, term: total + term / (batch_size * shards.count / size), total, terms), None

    zeros = jnp.zeros((), data.values.dtype), jax.tree.map(jnp.zeros_like, state.weights)
    first = jax.tree.map(lambda array: array[0], batches)
    loss, gradient = shards.sum((add(zeros, first) if len(numbers) == 1 else jax.lax.scan(add, zeros, batches))[0])
    directions, moments = _OPTIMISER.update(gradient, state.moments)
    weights = jax.tree.map(lambda weight, step: weight - state.learning_rate * step, state.weights, directions)
    share = jnp.maximum(1 / _AVERAGED_STEPS, 5 / (5 + state.steps)).astype(loss.dtype)
    averaged = optax.incremental_update(weights, state.averaged, share)
    return state._replace(weights=weights, averaged=averaged, moments=moments, steps=state.steps + 1), TrainInfo(loss)


def microbatch_size(batch_size: int, data: Windows) -> int:
    """The windows to take at once, an equal number on each device."""
    most, share = max(1, _PAIRS_AT_ONCE // data.values.shape[1]), -(-batch_size // data.shards.count)
    return data.shards.count * max(size for size in range(1, min(most, share) + 1) if share % size == 0)


def microbatches(origins: np.ndarray, batch_size: int, data: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """All of one size, so that one compiled program serves, each with a mask of the origins that are not padding."""
    size = microbatch_size(batch_size, data)
    for first in range(0, len(origins), size):
        yield np.resize(origins[first : first + size], size).astype(np.int32), np.arange(size) < len(origins) - first


def _objective(weights: Weights, design: Design, data: Windows, batch: Batch) -> Array:
    """The base has a loss of its own, so that it is a sound forecast where the correction is shrunk to 0."""
    base, correction = network_of(weights, design, data)(batch, data.graph)

    def losses(outputs: Outputs) -> Array:
        return pointwise_losses((1 - _LEAK) * clamped(outputs, batch, data) + _LEAK * outputs, batch, design, data)

    emphasis = lead_weights(data.horizon).astype(base.dtype)[:, None, None, None]
    return jnp.mean(losses(base) + emphasis * losses(jax.lax.stop_gradient(base) + correction)) * base.shape[-1]


def lead_weights(horizon: int) -> np.ndarray:
    """1/lead, with a mean of 1. Far leads are mostly noise, and would drown what can be learned about near ones."""
    weights = 1 / np.arange(1, horizon + 1)
    return weights / weights.mean()


def pointwise_losses(outputs: Outputs, batch: Batch, design: Design, data: Windows) -> Outputs:
    """The point forecast's loss, and then each quantile's share of the mean pinball loss. 0 for a missing target."""
    observed = ~jnp.isnan(batch.future)
    errors = (jnp.where(observed, batch.future, 0)[..., None] - outputs) * (observed * data.weight)[..., None]
    levels = jnp.array([0.5, *design.quantiles], errors.dtype)
    pinball = jnp.maximum(levels * errors, (levels - 1) * errors)
    point = errors**2 if design.loss == "squared" else 2 * pinball
    return jnp.where(jnp.arange(len(levels)) == 0, point, pinball / max(len(design.quantiles), 1))
