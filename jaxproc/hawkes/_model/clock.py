"""Event times that keep their differences exact in float32, and their order.

float32 cannot tell 1.7e9 from 1.7e9 + 1, so a time is the sum of a high and a low word (double-word arithmetic,
48 bits in all), and kernels only ever use differences of times.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.indexing import add_at, count_on, put_all, running_total, take
from jaxproc._core.arrays.padding import in_blocks
from jaxproc._core.xla.backend import on_cpu

# The bucket sort compares each event with as many others as the fullest bucket holds. Past this, XLA's sort is quicker.
_FULLEST_BUCKET = 400
_NEIGHBOURS_AT_ONCE = 4

type Index = int | slice | Array | tuple[int | slice | None, ...]


class Clock(NamedTuple):
    """Times since the start of each event's own window."""

    high: Float[Array, "..."]
    low: Float[Array, "..."]
    sequence: Int[Array, "..."] | None = None
    """Events of different sequences never meet. None means one sequence."""

    def at(self, index: Index) -> Clock:
        return jax.tree.map(lambda leaf: leaf[index], self)

    def in_blocks(self, length: int) -> Clock:
        return jax.tree.map(lambda leaf: in_blocks(leaf, length, mode="edge"), self)

    @property
    def gaps(self) -> Lag:
        """From the event before each one. The first has 0."""
        return self.since(jax.tree.map(lambda leaf: jnp.concatenate([leaf[:1], leaf[:-1]]), self))

    def since(self, earlier: Clock) -> Lag:
        time = (self.high - earlier.high) + (self.low - earlier.low)
        causal = ~(time < 0)  # so that a NaN time gives a NaN result
        if self.sequence is not None:
            causal &= self.sequence == earlier.sequence
        return Lag(jnp.where(causal, time, 0), causal)


class Lag(NamedTuple):
    """The time from one event to another. It is 0 where the first is later, or in another sequence."""

    time: Float[Array, "..."]
    causal: Bool[Array, "..."]

    @property
    def tied(self) -> Bool[Array, "..."]:
        return self.causal & (self.time == 0)

    def decay_factor(self, decay: Float[Array, "..."]) -> Float[Array, "..."]:
        """exp(−β·lag), which is 1 for a tie."""
        return jnp.where(self.causal, jnp.exp(-decay * self.time), 0)

    def strict_decay_factor(self, decay: Float[Array, "..."]) -> Float[Array, "..."]:
        """exp(−β·lag), but 0 for a tie: ties never excite."""
        return jnp.where(self.tied, 0, self.decay_factor(decay))


def high_and_low[Times: (np.ndarray, Array)](times: Times, dtype: np.dtype) -> tuple[Times, Times]:
    """High and low words of NumPy or JAX times, integer or float."""
    high = times.astype(dtype)
    return high, (times - high.astype(times.dtype)).astype(dtype)


def two_sum(high: Array, rest: Array) -> tuple[Array, Array]:
    """High and low words of a sum, with nothing lost to rounding (Knuth's two-sum)."""
    total = high + rest
    rest_seen = total - high
    return total, (high - (total - rest_seen)) + (rest - rest_seen)


def time_order(clock: Clock, present: Bool[Array, " n"]) -> Int[Array, " n"]:
    """A stable order, but that rows which are not present may go last among their ties.

    Rows that are not present must have one time, and no other may be later. XLA's sort is quick on accelerators,
    but on the CPU it takes ten times as long as a bucket sort.
    """
    high, low, _ = jax.lax.stop_gradient(clock)
    quick = on_cpu() and len(high) > 2 * _FULLEST_BUCKET
    return jax.lax.cond(
        clock.gaps.causal.all(),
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

    def bucket_sort() -> Array:
        order = put_all(jnp.arange(len(high), dtype=jnp.int32), count_on(running_total(counts) - counts, buckets))
        return put_all(order, _places_among_neighbours(take(high, order), take(low, order), fullest))

    return jax.lax.cond((fullest <= _FULLEST_BUCKET) & jnp.isfinite(scale), bucket_sort, lambda: _by_sorting(high, low))


def _places_among_neighbours(high: Array, low: Array, reach: Array) -> Array:
    """Each time's place, given that those out of order are less than `reach` apart."""
    size, margin = len(high), _FULLEST_BUCKET + _NEIGHBOURS_AT_ONCE
    around = [jnp.pad(word, margin, constant_values=(-jnp.inf, jnp.inf)) for word in (high, low)]

    def at(shift: int | Array) -> list[Array]:
        window = partial(jax.lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)
        return [window(word, margin + shift) for word in around]

    def is_before(first: list[Array], second: list[Array]) -> Array:
        return ((first[0] < second[0]) | ((first[0] == second[0]) & (first[1] < second[1]))).astype(jnp.int32)

    def compare(number: Array, places: Array) -> Array:
        for offset in range(1, 1 + _NEIGHBOURS_AT_ONCE):
            shift = number * _NEIGHBOURS_AT_ONCE + offset
            places += is_before(at(shift), at(0)) - is_before(at(0), at(-shift))
        return places

    return jax.lax.fori_loop(0, (reach - 2) // _NEIGHBOURS_AT_ONCE + 1, compare, jnp.arange(size, dtype=jnp.int32))
