"""Lookups and sums by id that stay fast, and accurate in float32, over millions of rows.

One running float32 total over a million rows can be wrong by 1%, and on a GPU a scatter into few bins
serialises. So each block of rows has bins of its own, and the blocks are summed afterwards.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Int, Shaped

from jaxproc._core.arrays.padding import from_blocks, in_blocks
from jaxproc._core.xla.backend import on_cpu, unfused
from jaxproc._core.xla.native import native

# Accelerators multiply float32 matrices with a 10-bit mantissa unless told otherwise.
EXACT = jax.lax.Precision.HIGHEST

_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(table: Array, ids: Array) -> Array:
    """`table[ids]` for ids known to be in range, without the code for negative and stray ones."""
    return table.at[ids].get(**_IN_RANGE)


def total(values: Shaped[Array, " n"]) -> Shaped[Array, ""]:
    """The sum. On the CPU, a plain `sum` is ten times slower at the end of a long expression."""
    return unfused(jnp.sum)(values)


def put(table: Array, place: Int[Array, ""], row: Array) -> Array:
    """`table.at[place].set(row)` for one place in range, and with no scatter, so that a native loop can hold it."""
    return jax.lax.dynamic_update_index_in_dim(table, row, place, 0, allow_negative_indices=False)


def put_all(values: Array, places: Int[Array, " n"]) -> Array:
    """Each value at its place, where the places are a permutation."""
    return jnp.zeros_like(values).at[places].set(values, unique_indices=True, **_IN_RANGE)


def sum_by(values: Shaped[Array, "n ..."], ids: Int[Array, " n"], size: int) -> Shaped[Array, "size ..."]:
    """The sum of the values with each id."""
    if size == 1 and values.ndim == 1:
        return total(values)[None]
    bins, places = bins_for(ids, size, values.shape[1:], values.dtype)
    return add_at(bins, places, values).reshape(-1, size, *values.shape[1:]).sum(0)


def bins_for(
    ids: Int[Array, " n"], size: int, shape: tuple[int, ...], dtype: DTypeLike, shortest: int = 1
) -> tuple[Array, Int[Array, " n"]]:
    """Empty bins of this shape, `size` of them for each block of rows; and each row's bin."""
    length = max(_block_length(size), 1 << shortest.bit_length())
    return jnp.zeros((-(-len(ids) // length) * size, *shape), dtype), _bin_numbers(ids, size, length)


def add_at(table: Array, ids: Int[Array, "..."], values: Array) -> Array:
    """`table.at[ids].add(values)` for ids known to be in range."""
    return table.at[ids].add(values, **_IN_RANGE)


def accumulate(sums: Array, values: Array, ids: Int[Array, " n"], most: int) -> Array:
    """`sums + sum_by(values, ids)`, for sums that get `most` terms in all. A short run on the CPU needs no blocks."""
    return add_at(sums, ids, values) if on_cpu() and most <= 1 << 18 else sums + sum_by(values, ids, len(sums))


def look_up(table: Shaped[Array, "size ..."], ids: Int[Array, " n"]) -> Shaped[Array, "n ..."]:
    """`table[ids]`, arranged so that its gradient is `sum_by`."""
    size = len(table)
    if size == 1:
        return jnp.broadcast_to(table, (len(ids), *table.shape[1:]))
    blocks = -(-len(ids) // _block_length(size))
    copies = jnp.broadcast_to(table, (blocks, *table.shape)).reshape(blocks * size, *table.shape[1:])
    return take(copies, _bin_numbers(ids, size, _block_length(size)))


def rank_by(ids: Int[Array, " n"], size: int) -> Int[Array, " n"]:
    """How many earlier rows have each row's id. Neither form needs a sort."""
    if on_cpu():
        return count_on(jnp.zeros(size, jnp.int32), ids)
    length = max(32, math.isqrt(8 * size))
    blocks = in_blocks(ids, length)
    counts = jax.vmap(lambda block: jnp.zeros(size, jnp.int32).at[block].add(1))(blocks)
    before_block = jax.vmap(take)(jnp.cumsum(counts, 0) - counts, blocks)
    same = (blocks[:, :, None] == blocks[:, None, :]) & jnp.tri(length, k=-1, dtype=bool)
    return from_blocks(before_block + same.sum(-1, dtype=jnp.int32), len(ids))


def running_total(values: Shaped[Array, " n"]) -> Shaped[Array, " n"]:
    """`cumsum`, but on the CPU one addition after another, which is quicker to compile."""
    if not on_cpu():
        return jnp.cumsum(values, dtype=values.dtype)
    add_up = partial(jax.lax.scan, lambda so_far, value: (so_far + value,) * 2, unroll=8)
    return native(add_up)(jnp.zeros((), values.dtype), values)[1]


def count_on(counts: Int[Array, " size"], ids: Int[Array, " n"]) -> Int[Array, " n"]:
    """Each row in turn takes its id's count, and adds 1 to it. For the CPU."""

    def count(number: Array, both: Array) -> Array:
        row_id = take(ids, number)
        both = put(both, len(counts) + number, take(both, row_id))
        return put(both, row_id, take(both, row_id) + 1)

    # The counts and the results are one array. With two, XLA would copy the counts at each step.
    run = native(lambda both: jax.lax.fori_loop(0, len(ids), count, both, unroll=4))
    return run(jnp.pad(counts, (0, len(ids))))[len(counts) :]


def _block_length(size: int) -> int:
    return 1 << max(8, (16 * size).bit_length())


def _bin_numbers(ids: Array, size: int, length: int) -> Array:
    return ids if len(ids) <= length else (jnp.arange(len(ids), dtype=ids.dtype) >> int(math.log2(length))) * size + ids
