"""Long arrays worked through a chunk of rows at a time.

On the CPU, XLA maps fresh memory for a large temporary array on every call, and that can cost more than
the arithmetic. A chunk's temporaries are reused, and stay in the cache.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxproc._core.arrays.indexing import take
from jaxproc._core.arrays.padding import from_blocks
from jaxproc._core.types import PyTree
from jaxproc._core.xla.backend import on_cpu, unfused

CHUNK_NUMBERS = {"cpu": 1 << 19, "accelerator": 1 << 28}


def chunk_length(size: int, numbers_per_row: int) -> int:
    """Rows to a chunk, if possible with none left over. On an accelerator, chunks only bound the memory."""
    budget = CHUNK_NUMBERS["cpu" if on_cpu() else "accelerator"]
    fewest = max(1, -(-size * numbers_per_row // budget))
    return -(-size // next((count for count in range(fewest, 2 * fewest) if size % count == 0), fewest))


def divisible_size(size: int) -> int:
    """A multiple of 16, under 1% above any large size, that splits into equal chunks."""
    step = 1 << max(size.bit_length() - 8, 4)
    return -(-size // step) * step


def scan_chunks[Carry](
    run: Callable[[Carry, PyTree, Array], tuple[Carry, PyTree]], carry: Carry, rows: PyTree, numbers_per_row: int
) -> tuple[Carry, PyTree]:
    """Thread `run(carry, chunk, real)` through the chunks of `rows`, and join the rows that it returns.

    A last chunk that is short is filled with copies of the last row, for which `real` is False.
    """
    size = len(jax.tree.leaves(rows)[0])
    length = chunk_length(size, numbers_per_row)
    if length == size:
        return run(carry, rows, jnp.ones(size, bool))

    @jax.checkpoint
    def step(carry: Carry, first: Array) -> tuple[Carry, PyTree]:
        if size % length == 0:
            return run(carry, _chunk(rows, first, length), jnp.ones(length, bool))
        index = first + jnp.arange(length)
        return run(carry, jax.tree.map(lambda leaf: take(leaf, jnp.minimum(index, size - 1)), rows), index < size)

    carry, results = jax.lax.scan(step, carry, jnp.arange(0, size, length))
    return carry, jax.tree.map(lambda leaf: from_blocks(leaf, size), results)


def update_chunks[Carry](
    update: Callable[[Carry, PyTree], Carry], rows: Carry, others: PyTree, numbers_per_row: int
) -> Carry:
    """`update(rows, others)` in place, for a function that takes each row alone."""
    size = len(jax.tree.leaves(rows)[0])
    length = chunk_length(size, numbers_per_row)
    if length == size or size % length:
        return update(rows, others)

    def step(rows: Carry, first: Array) -> tuple[Carry, None]:
        def put(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, first, 0, allow_negative_indices=False)

        return jax.tree.map(put, rows, unfused(update)(*_chunk((rows, others), first, length))), None

    return jax.lax.scan(step, rows, jnp.arange(0, size, length))[0]


def _chunk(rows: PyTree, first: Array, length: int) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, length, allow_negative_indices=False), rows)
