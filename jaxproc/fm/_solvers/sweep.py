"""One pass of coordinate updates, which ALS and the Gibbs sampler share.

The order is w₀; then, feature by feature, the weight and a first block of factors; then each further block.
"""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import split_fields
from jaxproc.fm._model.likelihoods import WorkingData
from jaxproc.fm._model.predict import Params, predict, terms_of_rows
from jaxproc.fm._model.rows import Layout, Rows, ShapeGroup
from jaxproc.fm._solvers.coordinate_update import Coordinates, ResidualCache, update_colour_class

# The products of a block's slopes cost its length squared, and each block costs a pass over the rows.
_LONGEST_BLOCK = 10

# The fields of `Coordinates` for a parameter that must not move.
_FROZEN = 0, 0, 1e30, 0

type Table = Float[Array, "features 1+rank"]


@split_fields("scores", "sums")
class ScoreCache(NamedTuple):
    """What a sweep needs of the parameters for each row. It leaves them up to date, so the next one can go on."""

    scores: Float[Array, " n"]
    sums: Float[Array, "padded rank"] | None
    """Σⱼ vⱼf·xⱼ. None if the factors need several blocks, for then they are worked out a block at a time."""


@jax.jit
@on_each_shard
def score_cache(params: Params, rows: Rows) -> ScoreCache:
    one_block = as_table(params).shape[1] <= 1 + _LONGEST_BLOCK
    return ScoreCache(predict(params, rows), _padded_sums(params.V, rows) if one_block else None)


def as_table(params: Params) -> Table:
    if params.V.ndim != 2:
        raise ValueError("ALS and MCMC fit interactions of order 2; use SGD for higher orders")
    return jnp.column_stack([params.w, params.V])


def sweep(
    intercept: Coordinates,
    table: Coordinates,
    if_empty: Table | float,
    rows: Rows,
    cache: ScoreCache,
    working: WorkingData,
    relaxation: Array | float = 1,
) -> tuple[Params, ScoreCache]:
    """`if_empty` is the result for columns that have no data. The scores of rows with no weight go stale."""
    residual, working_weights = working
    rows = rows if working_weights is None else _reweighted(rows, working_weights)
    columns, weights = rows.for_training(), rows.masked_weights
    shape_groups, sqrt_weights = columns.sweep_layout
    order = jnp.concatenate([group.columns.ravel() for group in shape_groups])
    starts = list(accumulate(group.columns.size for group in shape_groups[:-1]))
    shift = intercept.change(rows.total(residual), rows.total_weight, relaxation)

    # Without a penalty, a slope that is only rounding error would send its parameter anywhere.
    precision = table.prior_precision + jnp.finfo(residual.dtype).eps * columns.squares[:, None]
    table = table._replace(prior_precision=jnp.where(precision > 0, precision, 1))

    @jax.checkpoint
    def update_block(carry: tuple[Array | None, Array], block: Array) -> tuple[tuple[Array | None, Array], Array]:
        current = ResidualCache(_padded_sums(block[0, :-1, 1:], rows) if carry[0] is None else carry[0], carry[1])
        update, changes = partial(update_colour_class, sqrt_weights, relaxation, rows.shards), []
        for group, slots in zip(shape_groups, jnp.split(take(block.swapaxes(0, 1), order), starts), strict=True):
            steps = group, slots.reshape(*group.columns.shape, *slots.shape[1:])
            current, change = jax.lax.scan(update, current, steps)
            changes.append(change.reshape(-1, change.shape[-1]))
        return (None if carry[0] is None else current.sums, current.residual), jnp.concatenate(changes)

    start = cache.sums, sqrt_weights * jnp.pad(residual - shift, (0, len(sqrt_weights) - len(rows)))
    (sums, remaining), changes = jax.lax.scan(update_block, start, _in_blocks(table))
    changes = jnp.hstack([changes[0], *changes[1:, :, 1:]])[:, : table.value.shape[1]]
    result = table.value.at[order].add(changes, mode="drop", wrap_negative_indices=False)
    result = jnp.where(columns.counts[:, None] > 0, result, if_empty)
    remaining = (remaining / jnp.where(sqrt_weights > 0, sqrt_weights, 1))[: len(rows)]
    scores = cache.scores + jnp.where(weights > 0, residual - remaining, 0)
    return Params(intercept.value + shift, result[:, 0], result[:, 1:]), ScoreCache(scores, sums)


def _reweighted(rows: Rows, factors: Float[Array, " n"]) -> Rows:
    """The rows with each weight multiplied by a factor, in the layout too."""
    shape_groups, sqrt_weights = rows.for_training().sweep_layout
    roots = jnp.pad(jnp.sqrt(factors), (0, len(sqrt_weights) - len(rows)))

    def reweighted(group: ShapeGroup[Array]) -> ShapeGroup[Array]:
        tiles, by_slot = group.tiles, jax.vmap(partial(sum_by, size=group.columns.shape[1]))
        by_entry = roots.reshape(tiles.weighted[0].shape) if tiles.rows is None else roots[tiles.rows]
        weighted = tiles.weighted * by_entry
        squares = rows.shards.sum(by_slot((weighted**2).sum(-1), tiles.slots))
        return group._replace(squares=squares, tiles=tiles._replace(weighted=weighted))

    layout = Layout(tuple(map(reweighted, shape_groups)), sqrt_weights * roots)
    return replace(rows, weights=rows.weights * factors, columns=replace(rows.for_training(), layout=layout))


def _padded_sums(V: Array, rows: Rows) -> Array:
    """Σⱼ vⱼf·xⱼ: the term of order 1 for each factor alone."""
    padding = len(rows.for_training().sweep_layout.sqrt_weights) - len(rows)
    return jnp.pad(terms_of_rows([(1, V[:, None])], rows), ((0, padding), (0, 0)))


def _in_blocks(table: Coordinates) -> Float[Array, "blocks fields features+1 1+block"]:
    """One more feature, more factors to fill the last block, and the weight in all blocks but the first, are frozen."""
    rank = table.value.shape[1] - 1
    length = -(-rank // -(-rank // _LONGEST_BLOCK))  # for the fewest blocks of one length

    def in_blocks(field: Array, frozen: float) -> Array:
        pad = partial(jnp.pad, constant_values=frozen)
        field = pad(field, ((0, 1), (0, -rank % length)))
        later = [field[:, first : first + length] for first in range(1 + length, field.shape[1], length)]
        return jnp.stack([field[:, : 1 + length], *(pad(block, ((0, 0), (1, 0))) for block in later)])

    return jnp.stack(list(map(in_blocks, jax.tree.leaves(table), _FROZEN)), 1)
