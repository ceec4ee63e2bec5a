"""Stochastic gradient descent with any Optax optimiser, on ALS's objective.

A row pays the part of each of its features' penalties that is its share of that feature's rows. So a step
touches only its own rows' features, in the parameters and in the optimiser's state alike.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import Shards
from jaxproc.fm._cutpoints import Cutpoints, improve_cutpoints
from jaxproc.fm._interaction import interaction_gathered
from jaxproc.fm._loss import StepInfo, deviances
from jaxproc.fm._predict import Params, by_order, predict, score
from jaxproc.fm._rows import Rows
from jaxproc.fm._shelves import Shelf
from jaxproc.fm._start import Penalties, start


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SGDState:
    params: Params
    cutpoints: Cutpoints | None
    """None for regression and ranking."""
    penalties: Penalties
    learning_rate: Float[Array, ""]
    optimizer_state: Any
    optimizer: Any = field(metadata={"static": True})
    batch_size: int | None = field(metadata={"static": True})

    @property
    def transformation(self) -> Any:
        import optax

        return self.optimizer or optax.adagrad(self.learning_rate, initial_accumulator_value=0, eps=1e-12)


@partial(jax.jit, static_argnames=("rank", "order", "optimizer", "batch_size"))
@on_each_shard
def sgd_init(
    key: Array,
    rows: Rows,
    rank: int = 8,
    l2_reg_w: Any = None,
    l2_reg_V: Any = None,
    init_stdev: Any = 0.1,
    *,
    order: int = 2,
    optimizer: Any = None,
    learning_rate: Any = None,
    batch_size: int | None = None,
) -> SGDState:
    """A random start.

    Args:
        key: A JAX random key.
        rows: From `as_rows`, or from `as_pairs` for the ranking loss (BPR).
        rank: The length of each feature's vector.
        l2_reg_w: As for ALS, beside a sum over all the rows.
        l2_reg_V: Likewise.
        init_stdev: The spread of the starting values.
        order: The highest order of interaction.
        optimizer: Any Optax optimiser that needs only the batch's mean gradient. By default, AdaGrad.
        learning_rate: For that default: 0.1, or less for rows of over ten features.
        batch_size: Rows to a step. By default a 64th of them, from 16 to 1,024.
    """
    params, cutpoints = start(key, rows, rank, order, init_stdev)
    params = params._replace(w=jnp.zeros_like(params.w))
    learning_rate = 1 / jnp.maximum(rows.for_training().row_load, 10) if learning_rate is None else learning_rate
    penalties, rate = Penalties.of(rows, rank, l2_reg_w, l2_reg_V, order), jnp.asarray(learning_rate, rows.dtype)
    state = SGDState(params, cutpoints, penalties, rate, None, optimizer, batch_size)
    return replace(state, optimizer_state=state.transformation.init(params))


@jax.jit
@on_each_shard
def sgd_epoch(key: Array, state: SGDState, rows: Rows) -> tuple[SGDState, StepInfo]:
    """One pass over the rows in random order. The info has the objective, summed as the pass went."""
    shards, size = rows.shards, rows.shards.count * len(rows)
    steps = -(-size // (state.batch_size or min(max(size // 64, 16), 1024)))
    keys = jax.random.split(shards.own_key(key), len(rows.shelves))
    orders = [_shuffled(key, len(shelf.values), steps) for key, shelf in zip(keys, rows.shelves, strict=True)]
    weights, total_weight, scales = rows.masked_weights, rows.total_weight, rows.for_training().scales

    def step(carry: tuple[Params, Any, Array], picks: list[Array]) -> tuple[Any, Array]:
        params, optimizer_state, scratch = carry
        batch = [_pick(shelf, pick, rows.y, weights) for shelf, pick in zip(rows.shelves, picks, strict=True)]
        objective, features, gradient = _gradient(params, batch, state, rows)
        gradient = jax.tree.map(lambda part: part * (steps / total_weight), gradient)
        if features is not None and 2 * shards.count * len(features) < rows.n_features:
            gradient, features = _of_all_shards(gradient, shards), shards.concatenate(features)
            return _update_some(state, params, optimizer_state, scales, gradient, features, scratch), objective
        gradient = gradient if features is None else _summed(gradient, features, rows.n_features)
        return (*_update(state, params, optimizer_state, scales, shards.sum(gradient)), scratch), objective

    carry = state.params, state.optimizer_state, jnp.zeros(rows.n_features + 1, jnp.int32)
    (params, optimizer_state, _), objectives = jax.lax.scan(step, carry, orders)
    params, optimizer_state = shards.first((params, optimizer_state))
    cutpoints = improve_cutpoints(state.cutpoints, predict(params, rows), rows)
    state = replace(state, params=params, cutpoints=cutpoints, optimizer_state=optimizer_state)
    objective = shards.sum(objectives.sum()) + 0 * params.V.sum()  # the last step may be the one that fails
    return state, StepInfo.of(objective)


def _shuffled(key: Array, size: int, steps: int) -> Array:
    """The numbers below `size`, and a few past it, dealt at random to the steps.

    Random shifts of a square's rows and columns in turn are a permutation that needs no sort, which on the CPU
    would take longer than the epoch.
    """
    side = math.isqrt(size - 1) + 1
    across, down = jnp.divmod(jnp.arange(side * side, dtype=jnp.int32), side)
    for shifts in jax.random.randint(key, (4, side), 0, side, jnp.int32):
        across, down = (down + take(shifts, across)) % side, across
    return jnp.pad(across * side + down, (0, -(side * side) % steps), constant_values=size).reshape(-1, steps).T


def _pick(shelf: Shelf, picks: Array, y: Array | None, weights: Array) -> tuple[Any, Array, Any, Array]:
    """Some rows' indices, values, targets and weights. Picks past the shelf's end have no weight."""
    numbers = picks if shelf.rows is None else shelf.rows.at[picks].get(mode="fill", fill_value=len(weights))
    indices, values = jax.tree.map(lambda part: part.at[picks].get(mode="clip"), shelf[:2])
    y, weights = jax.tree.map(lambda part: part.at[numbers].get(mode="fill", fill_value=0), (y, weights))
    return indices, values, y, weights


def _gradient(params: Params, batch: list[Any], state: SGDState, rows: Rows) -> tuple[Array, Array | None, Params]:
    """The batch's objective, each entry's feature, and a gradient for each entry. Dense rows have one a feature."""
    counts, dense = rows.for_training().counts, batch[0][0] is None
    uses = [(values != 0).T * weights for _, values, _, weights in batch]  # (entries, ..., rows)
    if dense:
        features, used = None, uses[0].reshape(rows.n_features, -1).sum(1)
    else:
        used = jnp.concatenate([own.ravel() for own in uses])
        features = jnp.concatenate([indices.T.ravel() for indices, *_ in batch])
        params, counts = _of_features(params, features), take(counts, features)
    shares = used / jnp.where(counts > 0, counts, 1)

    def objective(params: Params) -> Array:
        l2_reg_w, l2_reg_V = state.penalties
        by_vectors = l2_reg_V[..., None, None] * shares[:, None] * params.V**2
        total, first = l2_reg_w * (shares * params.w**2).sum() + by_vectors.sum(), 0
        for _, values, y, weights in batch:
            scores = score(params, None, values) if dense else _score_entries(params, first, values)
            total, first = total + (weights * deviances(scores, y, state.cutpoints)).sum(), first + values.size
        return total

    value, gradient = jax.value_and_grad(objective)(params)
    return value, features if features is None else jnp.where(used > 0, features, rows.n_features), gradient


def _of_all_shards(gradient: Params, shards: Shards) -> Params:
    """For a gradient by entry."""
    w0, w, V = gradient
    return Params(shards.sum(w0), shards.concatenate(w), shards.concatenate(V, V.ndim - 2))


def _score_entries(params: Params, first: int, values: Array) -> Array:
    """ŷ from parameters that were gathered for each entry, those of these rows starting at `first`."""
    by_entry = values.T.reshape(values.shape[-1], -1)
    terms = [
        interaction_gathered(vectors[first : first + values.size].reshape(*by_entry.shape, -1), by_entry, order)
        for order, vectors in by_order(params)
    ]
    return sum(terms, params.w0).reshape(values.T.shape[1:]).T


def _update(state: SGDState, params: Params, optimizer_state: Any, scales: Array, gradient: Params) -> tuple[Any, Any]:
    """The optimiser works on columns scaled to at most 1, so that one learning rate suits them all."""

    def scaled(tree: Params, factor: Array) -> Params:
        return Params(tree.w0, tree.w * factor, tree.V * factor[:, None])

    changes, optimizer_state = state.transformation.update(
        scaled(gradient, 1 / scales), optimizer_state, scaled(params, scales)
    )
    return jax.tree.map(jnp.add, params, scaled(changes, 1 / scales)), optimizer_state


def _update_some(
    state: SGDState,
    params: Params,
    optimizer_state: Any,
    scales: Array,
    gradient: Params,
    features: Array,
    scratch: Array,
) -> Any:
    """`_update` on the batch's features alone. Of the entries that share a feature, one stands for them all."""
    entries = jnp.arange(len(features), dtype=jnp.int32)
    scratch = scratch.at[features].set(entries)
    owners = take(scratch, features)
    own_params, own_state, own_scales = _of_features((params, optimizer_state, scales), features, like=params)
    updated = _update(state, own_params, own_state, own_scales, _summed(gradient, owners, len(features)))
    targets = jnp.where(owners == entries, features, len(params.w))

    def put_back(whole: Array, part: Array) -> Array:
        index = _feature_index(whole, params, targets)
        return part if index is None else whole.at[index].set(part, mode="drop")

    return *jax.tree.map(put_back, (params, optimizer_state), updated), scratch


def _feature_index(leaf: Array, params: Params, features: Array) -> Any:
    """The index of these features in an array shaped like w or V, and None for any other."""
    return {params.w.shape: (features,), params.V.shape: (..., features, slice(None))}.get(leaf.shape)


def _of_features(tree: Any, features: Array, like: Params | None = None) -> Any:
    def gather(leaf: Array) -> Array:
        index = _feature_index(leaf, like or tree, features)
        return leaf if index is None else leaf.at[index].get(mode="clip")

    return jax.tree.map(gather, tree)


def _summed(gradient: Params, places: Array, size: int) -> Params:
    w0, w, V = gradient
    V = jnp.zeros((*V.shape[:-2], size, V.shape[-1]), V.dtype).at[..., places, :].add(V, mode="drop")
    return Params(w0, jnp.zeros(size, w.dtype).at[places].add(w, mode="drop"), V)
