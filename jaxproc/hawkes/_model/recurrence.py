"""The one recurrence behind every linear-time kernel (Ozaki's): sums of past contributions that decay with time.

    total[i]   = Σ{j ≤ i}      exp(−β(tᵢ−tⱼ)) · x[j]
    earlier[i] = Σ{j: tⱼ < tᵢ} exp(−β(tᵢ−tⱼ)) · x[j]

The two differ by the ties. `decayed_sums` is a blocked scan: the blocks run side by side, each from a zero state.
What a block inherits from those before it is the same recurrence over the blocks' last states, and is added
afterwards. Rounding errors therefore build up along one block at most.

The CPU is faster an event at a time, so the last four functions are the recurrence as native loops.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import put, take
from jaxproc._core.arrays.padding import from_blocks, in_blocks
from jaxproc._core.types import PyTree
from jaxproc._core.xla.backend import on_cpu, unfused
from jaxproc._core.xla.native import native
from jaxproc.hawkes._model.clock import Clock, Lag

# The longest block, and the steps of it to unroll. On an accelerator each step is a launch, and blocks are cheap.
_CPU_BLOCK, _ACCELERATOR_BLOCK = (512, 1), (32, 4)

# XLA vectorises a native loop's steps if they are unrolled, and are as wide as a multiple of this.
_UNROLL, _VECTOR = 4, 16

type Sources = tuple[Int[Array, "..."], Float[Array, "..."] | None]
"""Each event's type, counted from 1 so that 0 adds nothing, and its size."""


class State(NamedTuple):
    """The decayed sums at some time: without, and with, what happened at that very time."""

    earlier: Array
    total: Array

    @classmethod
    def of_event(cls, contribution: Array, size: Array | None = None) -> State:
        return cls(jnp.zeros_like(contribution), contribution if size is None else size * contribution)

    def after(self, factor: Array, tied: Array) -> State:
        """The state a moment later. `factor` and `tied` match its leading axes."""
        trailing = tuple(range(factor.ndim, self.total.ndim))
        total = jnp.expand_dims(factor, trailing) * self.total
        return State(jnp.where(jnp.expand_dims(tied, trailing), self.earlier, total), total)

    def advance(self, signed_factor: Array, written: State) -> State:
        """The state at the next item, which adds `written`."""
        tied = signed_factor < 0
        return jax.tree.map(jnp.add, self.after(jnp.where(tied, -signed_factor, signed_factor), tied), written)


class Past(NamedTuple):
    """What all events so far have left, at the time of the last."""

    state: State
    time: Clock

    @classmethod
    def empty(cls, clock: Clock, shape: tuple[int, ...]) -> Past:
        return cls(State.of_event(jnp.zeros(shape, clock.high.dtype)), clock.at(0))


def signed_factors(decay: Float[Array, ""], lags: Lag) -> Float[Array, " n"]:
    """exp(−β·lag). A tie travels as the sign: one array fewer for a loop to read."""
    return jnp.where(lags.tied, -1, 1) * lags.decay_factor(decay)


def decayed_sums[Items](
    decay: Array, past: Past, clock: Clock, items: Items, write: Callable[[Items], State], pick: Array | None = None
) -> tuple[Past, State]:
    """The state at each item, for items in time order, where `write(item)` is what one item adds to it.

    With `pick`, only that entry of each state is kept, which saves storing a state for each item.
    """

    def read(state: State, entry: Array | None) -> State:
        return state if entry is None else jax.tree.map(lambda sums: take(sums, entry), state)

    def step(state: State, inputs: tuple[Array, Items, Array | None]) -> tuple[State, State]:
        signed_factor, item, entry = inputs
        state = state.advance(signed_factor, write(item))
        return state, read(state, entry)

    signed_factor = signed_factors(decay, _gaps(past, clock))
    size, (longest, unroll) = len(signed_factor), _CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK
    run_block = partial(jax.lax.scan, step, unroll=unroll)
    if size <= longest:
        last, sums = run_block(past.state, (signed_factor, items, pick))
        return Past(last, clock.at(-1)), sums

    # The last block is filled with ties whose items are zero, which `write` must turn into nothing.
    length = min(math.isqrt(size), longest)
    blocks = jax.tree.map(lambda leaf: in_blocks(leaf, length), (items, pick))
    empty = jax.tree.map(jnp.zeros_like, past.state)
    last, local = jax.vmap(partial(run_block, empty))((in_blocks(signed_factor, length, constant_values=-1), *blocks))
    past, inherited, since = inherit(decay, past, clock.in_blocks(length), last)
    carried = jax.vmap(jax.vmap(read, (None, 0), axis_size=length))(inherited, blocks[1])
    carried = carried.after(since.decay_factor(decay), since.tied)
    return past, jax.tree.map(lambda near, far: from_blocks(near + far, size), local, carried)


def inherit(decay: Float[Array, ""], past: Past, blocks: Clock, local: State) -> tuple[Past, State, Lag]:
    """What each block of events inherits from those before it, and each event's lag since then.

    `local` is what each block's own events leave at the time of its last one.
    """
    now, block_ends = decayed_sums(decay, past, blocks.at(jnp.s_[:, -1]), local, lambda state: state)
    return now, _shifted(block_ends, past.state), _lags_since_last_block(past, blocks)


def _lags_since_last_block(past: Past, blocks: Clock) -> Lag:
    return blocks.since(_shifted(blocks.at(jnp.s_[:, -1]), past.time).at(jnp.s_[:, None]))


def _gaps(past: Past, clock: Clock) -> Lag:
    return clock.since(_shifted(clock, past.time))


def _shifted[Tree](rows: Tree, first: Tree) -> Tree:
    return jax.tree.map(lambda rest, head: jnp.concatenate([head[None], rest[:-1]]), rows, first)


def native_sums(decay: Array, past: Past, clock: Clock, sources: Sources) -> tuple[Past, Float[Array, "n types"]]:
    """`earlier` by source type, as the CPU runs it fastest: an event a step, block after block, in one native loop."""
    size = len(clock.high)
    length = next((n for n in (256, 200, 128, 100) if size % n == 0), 256)  # padding would slow each pass
    factors = in_blocks(unfused(signed_factors)(decay, _gaps(past, clock)), length, constant_values=-1)
    block_factors = signed_factors(decay, _lags_since_last_block(past, clock.in_blocks(length)))
    blocks = factors, block_factors, jax.tree.map(lambda leaf: in_blocks(leaf, length), sources)
    state, sums = native(_sums_loop)(past.state, blocks)
    return Past(state, clock.at(-1)), from_blocks(sums, size)


def _sums_loop(inherited: State, blocks: tuple[Array, Array, Sources]) -> tuple[State, Array]:
    """Each event has a factor since the event before it, and one since the end of the block before."""
    n_types, empty = len(inherited.total), jax.tree.map(jnp.zeros_like, inherited)
    one_hot = jnp.eye(n_types + 1, n_types, -1, inherited.total.dtype)

    def run_block(inherited: State, block: tuple[Array, Array, Sources]) -> tuple[State, Array]:
        def step(local: State, event: tuple[Array, Array, Sources]) -> tuple[State, Array]:
            factor, block_factor, (source_type, size) = event
            local = local.advance(factor, State.of_event(take(one_hot, source_type), size))
            return local, inherited.advance(block_factor, local).earlier

        local, sums = jax.lax.scan(step, empty, block, unroll=_UNROLL if n_types <= 2 else 2)
        return inherited.advance(block[1][-1], local), sums

    return jax.lax.scan(run_block, inherited, blocks)


def jumps_loop(factors: Array, jumps: Array, sizes: Array | None, types: Array) -> Float[Array, " n"]:
    """A native loop for each event's own type's entry of `earlier`, where an event adds its type's row of `jumps`."""
    jumps = jnp.pad(jumps, ((0, 0), (0, 0 if len(jumps) <= 4 else -len(jumps) % _VECTOR)))

    def step(state: State, event: tuple[Array, Array | None, Array]) -> tuple[State, Array]:
        factor, size, event_type = event
        state = state.advance(factor, State.of_event(take(jumps, event_type), size))
        return state, take(state.earlier, event_type)

    return jax.lax.scan(step, State.of_event(jnp.zeros_like(jumps[0])), (factors, sizes, types), unroll=_UNROLL)[1]


def adjoint_loop(factors: Array, sizes: Array | None, types: Array, weights: Array, bins: Array, at: Array) -> Array:
    """The transpose of that in `jumps`: adds weight[i]·R[i]/β to each event's bin."""
    one_hot, empty = jnp.eye(bins.shape[1], dtype=bins.dtype), State.of_event(jnp.zeros_like(bins[0]))

    def step(carry: tuple[State, Array], event: PyTree) -> tuple[tuple[State, Array], None]:
        (state, bins), (factor, size, source_type, weight, place) = carry, event
        state = state.advance(factor, State.of_event(take(one_hot, source_type), size))
        return (state, put(bins, place, take(bins, place) + weight * state.earlier)), None

    return jax.lax.scan(step, (empty, bins), (factors, sizes, types, weights, at), unroll=_UNROLL)[0][1]
