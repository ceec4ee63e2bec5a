"""Lookups and sums by id that stay fast, and accurate in float32, over millions of rows.

One running float32 total over a million rows can be wrong by 1%, and on a GPU a scatter into few bins
serialises. So each block of rows has bins of its own, and the blocks are summed afterwards.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from jaxproc._core.backend import on_cpu
from jaxproc._core.padding import from_blocks, in_blocks

# Accelerators multiply float32 matrices with a 10-bit mantissa unless told otherwise.
EXACT = jax.lax.Precision.HIGHEST


def take(table: Array, ids: Array) -> Array:
    """`table[ids]` for ids known to be in range, without the code for negative and stray ones."""
    return table.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)


def total(values: Shaped[Array, " n"]) -> Shaped[Array, ""]:
    """The sum, by way of a matrix product: on the CPU, `sum` is ten times slower at the end of a long expression."""
    return jnp.matmul(in_blocks(values, 256), jnp.ones(256, values.dtype), precision=EXACT).sum()


def sum_by(values: Shaped[Array, "n ..."], ids: Int[Array, " n"], size: int) -> Shaped[Array, "size ..."]:
    """The sum of the values with each id."""
    length = _block_length(size)
    bins = jnp.zeros((-(-len(ids) // length) * size, *values.shape[1:]), values.dtype)
    return add_at(bins, _bin_numbers(ids, size, length), values).reshape(-1, size, *values.shape[1:]).sum(0)


def add_at(table: Array, ids: Int[Array, "..."], values: Array) -> Array:
    """`table.at[ids].add(values)` for ids known to be in range."""
    return table.at[ids].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def accumulate(sums: Array, ids: Int[Array, " n"], values: Array, most: int) -> Array:
    """`sums + sum_by(values, ids)`, for sums that get `most` terms in all. A short run on the CPU needs no blocks."""
    return add_at(sums, ids, values) if on_cpu() and most <= 1 << 18 else sums + sum_by(values, ids, len(sums))


def look_up(table: Shaped[Array, "size ..."], ids: Int[Array, " n"]) -> Shaped[Array, "n ..."]:
    """`table[ids]`, arranged so that its gradient is `sum_by`."""
    size = len(table)
    blocks = -(-len(ids) // _block_length(size))
    copies = jnp.broadcast_to(table, (blocks, *table.shape)).reshape(blocks * size, *table.shape[1:])
    return take(copies, _bin_numbers(ids, size, _block_length(size)))


def rank_by(ids: Int[Array, " n"], size: int) -> Int[Array, " n"]:
    """How many earlier rows have each row's id. Ten times faster than a sort on the CPU."""
    length = max(32, math.isqrt(8 * size))
    blocks = in_blocks(ids, length)
    counts = jax.vmap(lambda block: jnp.zeros(size, jnp.int32).at[block].add(1))(blocks)
    before_block = jax.vmap(take)(jnp.cumsum(counts, 0) - counts, blocks)
    same = (blocks[:, :, None] == blocks[:, None, :]) & jnp.tri(length, k=-1, dtype=bool)
    return from_blocks(before_block + same.sum(-1, dtype=jnp.int32), len(ids))


def _block_length(size: int) -> int:
    return 1 << max(8, (16 * size).bit_length())


def _bin_numbers(ids: Array, size: int, length: int) -> Array:
    return ids if len(ids) <= length else jnp.arange(len(ids), dtype=ids.dtype) // length * size + ids
