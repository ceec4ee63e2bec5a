"""The one recurrence behind every linear-time kernel: sums of past contributions that fade with time.

    total[i]   = Σ{j ≤ i}      exp(−β(tᵢ−tⱼ)) · x[j]
    earlier[i] = Σ{j: tⱼ < tᵢ} exp(−β(tᵢ−tⱼ)) · x[j]

The two differ by the ties. The sequence is cut into lanes that run side by side, each from an empty memory.
What a lane inherits from those before it is the same recurrence over the lanes' last states, and is added
afterwards. Rounding errors therefore build up along one lane at most.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import take
from jaxproc._core.arrays.padding import from_blocks, in_blocks
from jaxproc._core.xla.backend import on_cpu
from jaxproc.hawkes._clock import Clock, Lag

# The longest lane, and the steps of it to unroll. On an accelerator each step is a launch, and lanes are cheap.
_CPU_LANE, _ACCELERATOR_LANE = (512, 1), (32, 4)


class Memory(NamedTuple):
    """The faded sums at some time: without, and with, what happened at that very time."""

    earlier: Array
    total: Array

    @classmethod
    def of_event(cls, contribution: Array, size: Array | None = None) -> "Memory":
        return cls(jnp.zeros_like(contribution), contribution if size is None else size * contribution)

    def after(self, fade: Array, tied: Array) -> "Memory":
        """The memory a moment later. `fade` and `tied` match its leading axes."""
        trailing = tuple(range(fade.ndim, self.total.ndim))
        total = jnp.expand_dims(fade, trailing) * self.total
        return Memory(jnp.where(jnp.expand_dims(tied, trailing), self.earlier, total), total)

    def advance(self, signed_fade: Array, written: "Memory") -> "Memory":
        """The memory at the next item, which adds `written`."""
        tied = signed_fade < 0
        return jax.tree.map(jnp.add, self.after(jnp.where(tied, -signed_fade, signed_fade), tied), written)


class Past(NamedTuple):
    """What all events so far have left, at the time of the last."""

    memory: Memory
    time: Clock

    @classmethod
    def empty(cls, clock: Clock, shape: tuple[int, ...]) -> "Past":
        return cls(Memory.of_event(jnp.zeros(shape, clock.high.dtype)), clock.at(0))


def signed_fades(decay: Float[Array, ""], lags: Lag) -> Float[Array, " n"]:
    """exp(−β·lag). A tie travels as the sign: one array fewer for a loop to read."""
    return jnp.where(lags.tied, -1, 1) * lags.fade(decay)


def faded_sums(
    decay: Float[Array, ""],
    past: Past,
    clock: Clock,
    items: Any,
    write: Callable[[Any], Memory] = lambda item: item,
    pick: Int[Array, " n"] | None = None,
) -> tuple[Past, Memory]:
    """The memory at each item, for items in time order, where `write(item)` is what one item adds to it.

    With `pick`, only that entry of each state is kept, which saves storing a state for each item.
    """

    def read(memory: Memory, entry: Array | None) -> Memory:
        return memory if entry is None else jax.tree.map(lambda state: take(state, entry), memory)

    def step(memory: Memory, inputs: tuple[Array, Any, Array | None]) -> tuple[Memory, Memory]:
        signed_fade, item, entry = inputs
        memory = memory.advance(signed_fade, write(item))
        return memory, read(memory, entry)

    signed_fade = signed_fades(decay, gaps(past, clock))
    size, (longest, unroll) = len(signed_fade), _CPU_LANE if on_cpu() else _ACCELERATOR_LANE
    run_lane = partial(jax.lax.scan, step, unroll=unroll)
    if size <= longest:
        last, sums = run_lane(past.memory, (signed_fade, items, pick))
        return Past(last, clock.at(-1)), sums

    # The last lane is filled with ties whose items are zero, which `write` must turn into nothing.
    length = min(math.isqrt(size), longest)
    lanes = jax.tree.map(lambda leaf: in_blocks(leaf, length), (items, pick))
    empty = jax.tree.map(jnp.zeros_like, past.memory)
    last, own = jax.vmap(partial(run_lane, empty))((in_blocks(signed_fade, length, constant_values=-1), *lanes))
    past, inherited, since = inherit(decay, past, clock.in_blocks(length), last)
    seen = jax.vmap(jax.vmap(read, (None, 0), axis_size=length))(inherited, lanes[1])
    seen = seen.after(since.fade(decay), since.tied)
    return past, jax.tree.map(lambda near, far: from_blocks(near + far, size), own, seen)


def inherit(decay: Float[Array, ""], past: Past, blocks: Clock, own: Memory) -> tuple[Past, Memory, Lag]:
    """What each block of events inherits from those before it, and each event's lag since then.

    `own` is what each block's own events leave at the time of its last one.
    """
    now, left = faded_sums(decay, past, blocks.at(jnp.s_[:, -1]), own)
    return now, _shifted(left, past.memory), lags_since_last_block(past, blocks)


def lags_since_last_block(past: Past, blocks: Clock) -> Lag:
    return blocks.since(_shifted(blocks.at(jnp.s_[:, -1]), past.time).at(jnp.s_[:, None]))


def gaps(past: Past, clock: Clock) -> Lag:
    return clock.since(_shifted(clock, past.time))


def _shifted(rows: Any, first: Any) -> Any:
    return jax.tree.map(lambda rest, head: jnp.concatenate([head[None], rest[:-1]]), rows, first)
