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

from jaxproc._core.indexing import take
from jaxproc._core.padding import from_blocks, in_blocks
from jaxproc.hawkes._clock import Clock, Lag

_LONGEST_LANE = 512


class Memory(NamedTuple):
    """The faded sums at some time: without, and with, what happened at that very time."""

    earlier: Array
    total: Array

    @classmethod
    def of_event(cls, contribution: Array) -> "Memory":
        return cls(jnp.zeros_like(contribution), contribution)

    def after(self, fade: Array, tied: Array) -> "Memory":
        """The memory a moment later. `fade` and `tied` match its leading axes."""
        trailing = tuple(range(fade.ndim, self.total.ndim))
        total = jnp.expand_dims(fade, trailing) * self.total
        return Memory(jnp.where(jnp.expand_dims(tied, trailing), self.earlier, total), total)


class Past(NamedTuple):
    """What all events so far have left, at the time of the last."""

    memory: Memory
    time: Clock

    @classmethod
    def empty(cls, clock: Clock, shape: tuple[int, ...]) -> "Past":
        return cls(Memory.of_event(jnp.zeros(shape, clock.high.dtype)), clock.at(0))


def faded_sums(
    decay: Float[Array, ""],
    past: Past,
    clock: Clock,
    items: Any,
    write: Callable[[Any], Memory] = lambda item: item,
    pick: Int[Array, " n"] | None = None,
    one_lane: bool = False,
    unroll: int = 1,
) -> tuple[Past, Memory]:
    """The memory at each item, for items in time order, where `write(item)` is what one item adds to it.

    With `pick`, only that entry of each state is kept, which saves storing a state for each item.
    """

    def read(memory: Memory, entry: Array | None) -> Memory:
        return memory if entry is None else jax.tree.map(lambda state: take(state, entry), memory)

    def step(memory: Memory, inputs: tuple[Array, Any, Array | None]) -> tuple[Memory, Memory]:
        signed_fade, item, entry = inputs
        tied = signed_fade < 0
        memory = memory.after(jnp.where(tied, -signed_fade, signed_fade), tied)
        memory = jax.tree.map(jnp.add, memory, write(item))
        return memory, read(memory, entry)

    # A tie travels as the sign of the fade: one array fewer for the loop to read.
    gap = clock.since(_shifted(clock, past.time))
    signed_fade = jnp.where(gap.tied, -1, 1) * gap.fade(decay)
    run_lane = partial(jax.lax.scan, step, unroll=unroll)
    size = len(signed_fade)
    if one_lane or size <= _LONGEST_LANE:
        last, sums = run_lane(past.memory, (signed_fade, items, pick))
        return Past(last, clock.at(-1)), sums

    # The last lane is filled with ties whose items are zero, which `write` must turn into nothing.
    length = min(math.isqrt(size), _LONGEST_LANE)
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
    ends = blocks.at(jnp.s_[:, -1])
    now, left = faded_sums(decay, past, ends, own)
    return now, _shifted(left, past.memory), blocks.since(_shifted(ends, past.time).at(jnp.s_[:, None]))


def _shifted(rows: Any, first: Any) -> Any:
    return jax.tree.map(lambda rest, head: jnp.concatenate([head[None], rest[:-1]]), rows, first)
