"""Stochastic gradient descent with any Optax optimiser, on ALS's objective.

Each feature's penalty is divided among the rows that have it, in proportion to their weights. So a step touches only
the features of its batch, in the parameters and in the optimiser's state alike.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
lazy import optax

from jaxproc._core.arrays.indexing import take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.types import PyTree
from jaxproc.fm._model.interaction import interaction_gathered
from jaxproc.fm._model.predict import Params, by_order, predict, score
from jaxproc.fm._model.rows import LengthBucket, Rows
from jaxproc.fm._solvers.common import Penalties, StepInfo, start

type Optimizer = optax.GradientTransformation
type _Carry = tuple[Params, PyTree, Array]
"""The parameters, the optimiser's state, and scratch space of one integer for each feature."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SGDState:
    """Where SGD stands.

    Attributes:
        params: The model.
        cutpoints: (classes − 1,), or None for regression and ranking.
        penalties: The pair `l2_reg_w`, `l2_reg_V`.
        learning_rate: Of the default optimiser.
        optimizer_state: Optax's state.
        optimizer, batch_size: As given to `sgd_init`.
    """

    params: Params[Array]
    cutpoints: Float[Array, " classes-1"] | None
    penalties: Penalties
    learning_rate: Float[Array, ""]
    optimizer_state: PyTree
    optimizer: Optimizer | None = field(metadata={"static": True})
    batch_size: int | None = field(metadata={"static": True})

    @property
    def transformation(self) -> Optimizer:
        """`optimizer`, or else AdaGrad."""
        return self.optimizer or optax.adagrad(self.learning_rate, initial_accumulator_value=0, eps=1e-12)


class _Batch(NamedTuple):
    """The rows that one step takes from one length bucket."""

    indices: Array | None
    values: Array
    y: Array | None
    weights: Array


@partial(jax.jit, static_argnames=("rank", "order", "optimizer", "batch_size"))
@on_each_shard
def sgd_init(
    key: Array,
    rows: Rows,
    rank: int = 8,
    l2_reg_w: ArrayLike | None = None,
    l2_reg_V: ArrayLike | None = None,
    init_stdev: ArrayLike = 0.1,
    *,
    order: int = 2,
    optimizer: Optimizer | None = None,
    learning_rate: ArrayLike | None = None,
    batch_size: int | None = None,
) -> SGDState:
    """A random start for stochastic gradient descent.

    Args:
        key: A JAX random key.
        rows: From `as_rows`, or from `as_pairs` for the ranking loss (BPR).
        rank: The length of each feature's vector.
        l2_reg_w, l2_reg_V: The penalties on ‖w‖² and ‖V‖², beside a sum over all the rows, as for `als_init`.
        init_stdev: The standard deviation of the starting values.
        order: The highest order of interaction.
        optimizer: Any Optax optimiser that needs only the batch's mean gradient. By default, AdaGrad.
        learning_rate: For that default: 0.1, or less for rows of over ten features.
        batch_size: Rows to a step. By default a 64th of them, from 16 to 1,024.

    Returns:
        The state for `sgd_epoch`.
    """
    params, cutpoints = start(key, rows, rank, order, init_stdev)
    params = params._replace(w=jnp.zeros_like(params.w))
    learning_rate = 1 / jnp.maximum(rows.for_training().row_length, 10) if learning_rate is None else learning_rate
    penalties, rate = Penalties.of(rows, rank, l2_reg_w, l2_reg_V, order), jnp.asarray(learning_rate, rows.dtype)
    state = SGDState(params, cutpoints, penalties, rate, None, optimizer, batch_size)
    return replace(state, optimizer_state=state.transformation.init(params))


@jax.jit
@on_each_shard
def sgd_epoch(key: Array, state: SGDState, rows: Rows) -> tuple[SGDState, StepInfo]:
    """One pass over the rows in random order, on Σ weight·deviance + l2_reg_w·‖w‖² + l2_reg_V·‖V‖².

    Args:
        key: A new JAX random key for each epoch.
        state: From `sgd_init` or the epoch before.
        rows: From `as_rows` with targets, or from `as_pairs`.

    Returns:
        The new state, and an info with that objective, summed as the pass went.

    Examples:
        >>> import jax
        >>> from jaxproc import fm
        >>> rows = fm.as_rows([[1, 0], [1, 1]], [1.5, 2.5])
        >>> state, first = fm.sgd_epoch(jax.random.key(1), fm.sgd_init(jax.random.key(0), rows, rank=1), rows)
        >>> state, second = fm.sgd_epoch(jax.random.key(2), state, rows)
        >>> bool(second.objective < first.objective)
        True
    """
    shards, size = rows.shards, rows.shards.count * len(rows)
    steps = -(-size // (state.batch_size or min(max(size // 64, 16), 1024)))
    keys = jax.random.split(shards.own_key(key), len(rows.buckets))
    orders = [_shuffled(key, len(bucket.values), steps) for key, bucket in zip(keys, rows.buckets, strict=True)]
    weights, total_weight, scales = rows.masked_weights, rows.total_weight, rows.for_training().scales

    def step(carry: _Carry, picks: list[Array]) -> tuple[_Carry, Array]:
        params, optimizer_state, scratch = carry
        batches = [_pick(bucket, pick, rows.y, weights) for bucket, pick in zip(rows.buckets, picks, strict=True)]
        objective, features, gradient = _gradient(params, batches, state, rows)
        gradient = jax.tree.map(lambda leaf: leaf * (steps / total_weight), gradient)
        if features is not None and 2 * shards.count * len(features) < rows.n_features:
            w0, w, V = gradient
            gradient = Params(shards.sum(w0), shards.concatenate(w), shards.concatenate(V, V.ndim - 2))
            return _sparse_update(state, carry, scales, gradient, shards.concatenate(features)), objective
        gradient = gradient if features is None else _summed(gradient, features, rows.n_features)
        return (*_update(state, params, optimizer_state, scales, shards.sum(gradient)), scratch), objective

    carry = state.params, state.optimizer_state, jnp.zeros(rows.n_features + 1, jnp.int32)
    (params, optimizer_state, _), objectives = jax.lax.scan(step, carry, orders)
    params, optimizer_state = shards.first((params, optimizer_state))
    cutpoints = rows.likelihood.improve(predict(params, rows), rows, state.cutpoints)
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


def _pick(bucket: LengthBucket, picks: Array, y: Array | None, weights: Array) -> _Batch:
    """Picks past the bucket's end have no weight."""
    numbers = picks if bucket.rows is None else bucket.rows.at[picks].get(mode="fill", fill_value=len(weights))
    entries = jax.tree.map(lambda leaf: leaf.at[picks].get(mode="clip"), bucket[:2])
    return _Batch(*entries, *jax.tree.map(lambda leaf: leaf.at[numbers].get(mode="fill", fill_value=0), (y, weights)))


def _gradient(params: Params, batches: list[_Batch], state: SGDState, rows: Rows) -> tuple[Array, Array | None, Params]:
    """The step's objective, each entry's feature, and a gradient for each entry. Dense rows have one a feature."""
    counts, dense = rows.for_training().counts, batches[0].indices is None
    uses = [(batch.values != 0).T * batch.weights for batch in batches]  # (entries, ..., rows)
    if dense:
        features, used = None, uses[0].reshape(rows.n_features, -1).sum(1)
    else:
        used = jnp.concatenate([use.ravel() for use in uses])
        features = jnp.concatenate([batch.indices.T.ravel() for batch in batches if batch.indices is not None])
        params, counts = _of_features(params, features, params), take(counts, features)
    shares = used / jnp.where(counts > 0, counts, 1)

    def objective(params: Params) -> Array:
        l2_reg_w, l2_reg_V = state.penalties
        by_vectors = l2_reg_V[..., None, None] * shares[:, None] * params.V**2
        total, first = l2_reg_w * (shares * params.w**2).sum() + by_vectors.sum(), 0
        for _, values, y, weights in batches:
            scores = score(params, None, values) if dense else _score_entries(params, first, values)
            total += (weights * rows.likelihood.deviance(scores, y, state.cutpoints)).sum()
            first += values.size
        return total

    value, gradient = jax.value_and_grad(objective)(params)
    return value, features if features is None else jnp.where(used > 0, features, rows.n_features), gradient


def _score_entries(params: Params, first: int, values: Array) -> Array:
    """ŷ from parameters that were gathered for each entry, those of these rows starting at `first`."""
    by_entry = values.T.reshape(values.shape[-1], -1)
    terms = [
        interaction_gathered(vectors[first : first + values.size].reshape(*by_entry.shape, -1), by_entry, order)
        for order, vectors in by_order(params)
    ]
    return sum(terms, params.w0).reshape(values.T.shape[1:]).T


def _update(state: SGDState, params: Params, moments: PyTree, scales: Array, gradient: Params) -> tuple[Params, PyTree]:
    """`moments` is the optimiser's state. It sees columns scaled to at most 1, so that one rate suits them all."""

    def scaled(tree: Params, factor: Array) -> Params:
        return Params(tree.w0, tree.w * factor, tree.V * factor[:, None])

    changes, moments = state.transformation.update(scaled(gradient, 1 / scales), moments, scaled(params, scales))
    return jax.tree.map(jnp.add, params, scaled(changes, 1 / scales)), moments


def _sparse_update(state: SGDState, carry: _Carry, scales: Array, gradient: Params, features: Array) -> _Carry:
    """`_update` on the batch's features alone. Of the entries that share a feature, one stands for them all."""
    (params, moments, scratch), entries = carry, jnp.arange(len(features), dtype=jnp.int32)
    scratch = scratch.at[features].set(entries)
    representatives = take(scratch, features)
    gathered = _of_features((params, moments, scales), features, params)
    updated = _update(state, *gathered, _summed(gradient, representatives, len(features)))
    targets = jnp.where(representatives == entries, features, len(params.w))

    def put_back(old: Array, new: Array) -> Array:
        index = _feature_index(old, params, targets)
        return new if index is None else old.at[index].set(new, mode="drop")

    params, moments = jax.tree.map(put_back, (params, moments), updated)
    return params, moments, scratch


def _feature_index(leaf: Array, params: Params, features: Array) -> object:
    """The index of these features in an array shaped like w or V, and None for any other."""
    return {params.w.shape: (features,), params.V.shape: (..., features, slice(None))}.get(leaf.shape)


def _of_features[Tree](tree: Tree, features: Array, params: Params) -> Tree:
    def gather(leaf: Array) -> Array:
        index = _feature_index(leaf, params, features)
        return leaf if index is None else leaf.at[index].get(mode="clip")

    return jax.tree.map(gather, tree)


def _summed(gradient: Params, places: Array, size: int) -> Params:
    w0, w, V = gradient
    V = jnp.zeros((*V.shape[:-2], size, V.shape[-1]), V.dtype).at[..., places, :].add(V, mode="drop")
    return Params(w0, jnp.zeros(size, w.dtype).at[places].add(w, mode="drop"), V)
