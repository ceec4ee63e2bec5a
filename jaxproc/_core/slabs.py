"""Long arrays worked through a slab of rows at a time.

On the CPU, XLA maps fresh memory for a large temporary array on every call, and that can cost more than
the arithmetic. A slab's temporaries are reused, and stay in the cache.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxproc._core.indexing import take
from jaxproc._core.padding import from_blocks

Carry = TypeVar("Carry")


def slab_length(size: int, numbers_per_row: int) -> int:
    """Rows to a slab. An accelerator wants much work at once, so there slabs only bound the memory."""
    budget = 1 << (19 if jax.default_backend() == "cpu" else 28)
    slabs = max(1, -(-size * numbers_per_row // budget))
    return -(-size // slabs)


def scan_slabs(
    run: Callable[[Carry, Any, Array], tuple[Carry, Any]], carry: Carry, rows: Any, numbers_per_row: int
) -> tuple[Carry, Any]:
    """Thread `run(carry, slab, real)` through the slabs of `rows`, and join the rows that it returns.

    The last slab is filled with copies of the last row, for which `real` is False.
    """
    size = len(jax.tree.leaves(rows)[0])
    length = slab_length(size, numbers_per_row)
    if length == size:
        return run(carry, rows, jnp.ones(size, bool))

    @jax.checkpoint
    def step(carry: Carry, first: Array) -> tuple[Carry, Any]:
        index = first + jnp.arange(length)
        slab = jax.tree.map(lambda leaf: take(leaf, jnp.minimum(index, size - 1)), rows)
        return run(carry, slab, index < size)

    carry, results = jax.lax.scan(step, carry, jnp.arange(0, size, length))
    return carry, jax.tree.map(lambda leaf: from_blocks(leaf, size), results)
