"""The recurrence without marks, as the CPU runs it fastest: an event a step, in one native loop.

Each function takes the `signed_fades` between the events.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import put, take
from jaxproc.hawkes._recurrence import Memory

# XLA vectorises a loop's steps if they are unrolled, and are as wide as a multiple of this.
_UNROLL, _VECTOR = 4, 16


def excitation_loop(fades: Array, jumps: Array, sizes: Array | None, types: Array) -> Float[Array, " n"]:
    """The memory is each target type's excitation, and an event adds its own type's row of `jumps`."""
    jumps = jnp.pad(jumps, ((0, 0), (0, 0 if len(jumps) <= 4 else -len(jumps) % _VECTOR)))

    def step(memory: Memory, event: tuple[Array, Any, Array]) -> tuple[Memory, Array]:
        fade, size, kind = event
        memory = memory.advance(fade, Memory.of_event(take(jumps, kind), size))
        return memory, take(memory.earlier, kind)

    return jax.lax.scan(step, Memory.of_event(jnp.zeros_like(jumps[0])), (fades, sizes, types), unroll=_UNROLL)[1]


def pulls_loop(fades: Array, sizes: Any, types: Array, weights: Array, bins: Array, places: Array) -> Array:
    """The transpose of that in `jumps`: adds weight[i]·R[i]/β to each event's bin."""
    one_hot, empty = jnp.eye(bins.shape[1], dtype=bins.dtype), Memory.of_event(jnp.zeros_like(bins[0]))

    def step(carry: tuple[Memory, Array], event: tuple[Any, ...]) -> tuple[tuple[Memory, Array], None]:
        (memory, bins), (fade, size, kind, weight, place) = carry, event
        memory = memory.advance(fade, Memory.of_event(take(one_hot, kind), size))
        return (memory, put(bins, place, take(bins, place) + weight * memory.earlier)), None

    return jax.lax.scan(step, (empty, bins), (fades, sizes, types, weights, places), unroll=_UNROLL)[0][1]


def sums_loop(inherited: Memory, lanes: tuple[Any, ...]) -> tuple[Memory, Float[Array, "lanes length types"]]:
    """R/β, one lane after another. `lanes` has the fades, those since the last lane's end, and the sources."""
    n_types, empty = len(inherited.total), jax.tree.map(jnp.zeros_like, inherited)
    one_hot = jnp.eye(n_types + 1, n_types, -1, inherited.total.dtype)

    def run_lane(inherited: Memory, lane: tuple[Any, ...]) -> tuple[Memory, Array]:
        def step(own: Memory, event: tuple[Any, ...]) -> tuple[Memory, Array]:
            fade, long_fade, (kind, size) = event
            own = own.advance(fade, Memory.of_event(take(one_hot, kind), size))
            return own, inherited.advance(long_fade, own).earlier

        own, sums = jax.lax.scan(step, empty, lane, unroll=_UNROLL if n_types <= 2 else 2)
        return inherited.advance(lane[1][-1], own), sums

    return jax.lax.scan(run_lane, inherited, lanes)
