"""The order of times. XLA's sort is quick on accelerators, but on the CPU it takes ten times as long as this."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool, Int

from jaxproc._core.arrays.indexing import add_at, count_on, put_all, running_total, take
from jaxproc._core.xla.backend import on_cpu
from jaxproc.hawkes._clock import Clock

# Each event is compared with as many others as the fullest bucket holds. Past this, a sort is quicker.
_FULLEST_BUCKET = 400
_NEIGHBOURS_AT_ONCE = 4


def time_order(clock: Clock, present: Bool[Array, " n"]) -> Int[Array, " n"]:
    """A stable order, but that rows which are not present may go last among their ties.

    Rows that are not present must have one time, and no other may be later.
    """
    high, low, _ = jax.lax.stop_gradient(clock)
    quick = on_cpu() and len(high) > 2 * _FULLEST_BUCKET
    return jax.lax.cond(
        clock.since(clock.previous()).reaches.all(),
        lambda: jnp.arange(len(high), dtype=jnp.int32),
        lambda: sequential_vmap(_by_buckets)(high, low, present) if quick else _by_sorting(high, low),
    )


def _by_sorting(high: Array, low: Array) -> Array:
    return jax.lax.sort((high, low, jnp.arange(len(high), dtype=jnp.int32)), num_keys=2)[2]


def _by_buckets(high: Array, low: Array, present: Array) -> Array:
    """Equal spans of time with two events each on average, and then the order within each span."""
    n_buckets, first = len(high) // 2, high.min()
    scale = n_buckets / (high.max() - first)
    buckets = jnp.where(present, ((high - first) * scale).astype(jnp.int32).clip(0, n_buckets - 1), n_buckets)
    counts = add_at(jnp.zeros(n_buckets + 1, jnp.int32), buckets, jnp.ones_like(buckets))
    fullest = counts[:-1].max()

    def settle() -> Array:
        order = put_all(jnp.arange(len(high), dtype=jnp.int32), count_on(running_total(counts) - counts, buckets))
        return put_all(order, _places_among_neighbours(take(high, order), take(low, order), fullest))

    return jax.lax.cond((fullest <= _FULLEST_BUCKET) & jnp.isfinite(scale), settle, lambda: _by_sorting(high, low))


def _places_among_neighbours(high: Array, low: Array, reach: Array) -> Array:
    """Each time's place, given that those out of order are less than `reach` apart."""
    size, margin = len(high), _FULLEST_BUCKET + _NEIGHBOURS_AT_ONCE
    around = [jnp.pad(part, margin, constant_values=(-jnp.inf, jnp.inf)) for part in (high, low)]

    def at(shift: Any) -> list[Array]:
        return [
            jax.lax.dynamic_slice_in_dim(part, margin + shift, size, allow_negative_indices=False) for part in around
        ]

    def is_before(first: list[Array], second: list[Array]) -> Array:
        return ((first[0] < second[0]) | ((first[0] == second[0]) & (first[1] < second[1]))).astype(jnp.int32)

    def compare(number: Array, places: Array) -> Array:
        for own in range(1, 1 + _NEIGHBOURS_AT_ONCE):
            shift = number * _NEIGHBOURS_AT_ONCE + own
            places += is_before(at(shift), at(0)) - is_before(at(0), at(-shift))
        return places

    return jax.lax.fori_loop(0, (reach - 2) // _NEIGHBOURS_AT_ONCE + 1, compare, jnp.arange(size, dtype=jnp.int32))
