"""One pass of coordinate updates, which ALS and the Gibbs sampler share.

The order is w₀; then, feature by feature, the weight and a first block of factors; then each further block.
"""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import split_fields
from jaxproc.fm._batch_update import Coordinates, Running, update_batch
from jaxproc.fm._predict import Params, predict, row_sums
from jaxproc.fm._rows import Rows

# The products of a block's slopes cost its length squared, and each block costs a pass over the rows.
_LONGEST_BLOCK = 10

# What a parameter that must stay put has as its value, force, stiffness and noise.
_STILL = Coordinates(0, 0, 1e30, 0)

Table = Float[Array, "features 1+rank"]


@split_fields("scores", "sums")
class Fitted(NamedTuple):
    """What a sweep needs of the parameters for each row. It leaves them up to date, so the next one can go on."""

    scores: Float[Array, " n"]
    sums: Float[Array, "padded rank"] | None
    """Σⱼ vⱼf·xⱼ. None if the factors need several blocks, for then they are worked out a block at a time."""

    @staticmethod
    @jax.jit
    @on_each_shard
    def of(params: Params, rows: Rows) -> "Fitted":
        whole = as_table(params).shape[1] <= 1 + _LONGEST_BLOCK
        return Fitted(predict(params, rows), _padded_sums(params.V, rows) if whole else None)


def as_table(params: Params) -> Table:
    if params.V.ndim != 2:
        raise ValueError("ALS and MCMC fit interactions of order 2; use SGD for higher orders")
    return jnp.column_stack([params.w, params.V])


def _block_length(rank: int) -> int:
    """How many factors are updated in one pass over the rows."""
    return -(-rank // -(-rank // _LONGEST_BLOCK))


def sweep(
    intercept: Coordinates, table: Coordinates, empty: Any, rows: Rows, fitted: Fitted, residual: Array, stride: Any = 1
) -> tuple[Params, Fitted]:
    """`empty` is the result for columns that have no data. The scores of rows with no weight are left behind."""
    columns, weights = rows.for_training(), rows.masked_weights
    tiers, roots = columns.for_sweeps()
    order = jnp.concatenate([tier.columns.ravel() for tier in tiers])
    starts = list(accumulate(tier.columns.size for tier in tiers[:-1]))
    shift = intercept.change(rows.total(residual), rows.total_weight, stride)

    # Without a penalty, a slope that is only rounding error would send its parameter anywhere.
    stiffness = table.stiffness + jnp.finfo(residual.dtype).eps * columns.squares[:, None]
    table = table._replace(stiffness=jnp.where(stiffness > 0, stiffness, 1))

    @jax.checkpoint
    def update_block(running: Running, block: Array) -> tuple[Running, Array]:
        if fitted.sums is None:
            running = running._replace(sums=_padded_sums(block[0, :-1, 1:], rows))
        changes = []
        for tier, own in zip(tiers, jnp.split(take(block.swapaxes(0, 1), order), starts), strict=True):
            batches = tier, own.reshape(*tier.columns.shape, *own.shape[1:])
            running, change = jax.lax.scan(partial(update_batch, roots, stride, rows.shards), running, batches)
            changes.append(change.reshape(-1, change.shape[-1]))
        return running._replace(sums=None) if fitted.sums is None else running, jnp.concatenate(changes)

    start = Running(fitted.sums, roots * jnp.pad(residual - shift, (0, len(roots) - len(rows))))
    (sums, left), changes = jax.lax.scan(update_block, start, _in_blocks(table))
    changes = jnp.hstack([changes[0], *changes[1:, :, 1:]])[:, : table.value.shape[1]]
    result = table.value.at[order].add(changes, mode="drop", wrap_negative_indices=False)
    result = jnp.where(columns.counts[:, None] > 0, result, empty)
    left = (left / jnp.where(roots > 0, roots, 1))[: len(rows)]
    scores = fitted.scores + jnp.where(weights > 0, residual - left, 0)
    return Params(intercept.value + shift, result[:, 0], result[:, 1:]), Fitted(scores, sums)


def _padded_sums(V: Array, rows: Rows) -> Array:
    return jnp.pad(row_sums(V, rows), ((0, len(rows.for_training().for_sweeps().roots) - len(rows)), (0, 0)))


def _in_blocks(table: Coordinates) -> Float[Array, "blocks parts features+1 1+block"]:
    """One more feature, more factors to fill the last block, and the weight in all blocks but the first, stay put."""
    length = _block_length(table.value.shape[1] - 1)

    def in_blocks(part: Array, still: float) -> Array:
        part = jnp.pad(part, ((0, 1), (0, (1 - part.shape[1]) % length)), constant_values=still)
        later = [part[:, first : first + length] for first in range(1 + length, part.shape[1], length)]
        return jnp.stack(
            [part[:, : 1 + length], *(jnp.pad(own, ((0, 0), (1, 0)), constant_values=still) for own in later)]
        )

    return jnp.stack([in_blocks(*pair) for pair in zip(table, _STILL, strict=True) if pair[0] is not None], 1)
