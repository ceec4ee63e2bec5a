"""Exact simulation as a branching process, in a buffer of fixed size.

The children that a history is still to have are born first. Then the buffer is a queue of parents, which
background events top up in time order. The parents' expected litters are laid end to end, and a unit-rate Poisson
process along that line says who has the next child. Random numbers depend on the block count alone, so a larger
buffer replays the same draw.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import running_total, take
from jaxproc.hawkes._clock import add_exactly
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._pool import MarkPool, bisect

BACKGROUND, FROM_HISTORY = -1, -2


class Born(NamedTuple):
    """Simulated events, in order of birth."""

    high: Float[Array, " n"]
    low: Float[Array, " n"]
    types: Int[Array, " n"]
    donors: Any
    """None without a pool."""
    parents: Int[Array, " n"]


class Buffer(NamedTuple):
    born: Born
    size: Int[Array, ""]
    blocks: Int[Array, ""]
    """Of random numbers, used so far."""
    key: Array


class _Queue(NamedTuple):
    buffer: Buffer
    head: Int[Array, ""]
    """The first parent that may still have children."""
    spent: Float[Array, ""]
    """How much of its litter has been gone through."""


@dataclass(frozen=True)
class Cascade:
    params: Params
    """Expanded."""
    edges: Float[Array, " steps+1"]
    cells: Int[Array, " steps"]
    pool: MarkPool | None
    capacity: int
    block: int

    def run(self, key: Array, history: Born | None, alive: Any) -> tuple[Born, Array]:
        """The events and their count, which exceeds the capacity if they did not all fit."""
        size, dtype = self.capacity + self.window, self.edges.dtype
        times, numbers, zero = jnp.zeros(size, dtype), jnp.zeros(size, jnp.int32), jnp.zeros((), jnp.int32)
        buffer = Buffer(Born(times, times, numbers, None if self.pool is None else numbers, numbers), zero, zero, key)
        if history is not None:
            buffer = self._from_history(buffer, history, alive)
        rates = self.params.baseline.sum(0)[self.cells]
        masses = jnp.pad(jnp.cumsum(jnp.diff(self.edges) * rates), (1, 0))

        def top_up(carry: tuple[_Queue, Array]) -> tuple[_Queue, Array]:
            queue, passed = carry
            buffer, arrivals, uniforms = self._randomness(queue.buffer)
            buffer = self._append(buffer, *self._background(passed, arrivals, uniforms, masses, rates))
            passed += arrivals[-1]
            return self._descend(queue._replace(buffer=buffer), jnp.where(passed < masses[-1], self.window, 1)), passed

        def unfinished(carry: tuple[_Queue, Array]) -> Array:
            (buffer, head, _), passed = carry
            return ((passed < masses[-1]) | (head < buffer.size)) & (buffer.size <= self.capacity)

        start = _Queue(buffer, zero, times[0]), times[0]
        born, count, *_ = jax.lax.while_loop(unfinished, top_up, start)[0].buffer
        return jax.tree.map(lambda part: part[: self.capacity], born), count

    @property
    def window(self) -> int:
        """How many parents are looked at for a block of children."""
        return self.block + self.block // 2

    def _from_history(self, buffer: Buffer, history: Born, alive: Array) -> Buffer:
        cumulative = jnp.cumsum(jnp.where(alive, self._litters(history).sum(1), 0))

        def add_block(carry: tuple[Buffer, Array]) -> tuple[Buffer, Array]:
            buffer, left = carry
            buffer, arrivals, uniforms = self._randomness(buffer, extra=1)
            chosen = _choose(cumulative[None], 0, uniforms[-1])
            born, stands = self._children(uniforms, _pick(history, chosen), jnp.full_like(chosen, FROM_HISTORY))
            return self._append(buffer, born, stands & (arrivals < left)), left - arrivals[-1]

        def unfinished(carry: tuple[Buffer, Array]) -> Array:
            return (carry[1] > 0) & (carry[0].size <= self.capacity)

        return jax.lax.while_loop(unfinished, add_block, (buffer, cumulative[-1]))[0]

    def _descend(self, queue: _Queue, fewest: Array) -> _Queue:
        """Draw children while so many parents wait."""

        def add_block(queue: _Queue) -> _Queue:
            buffer, head, spent = queue
            waiting = jnp.minimum(buffer.size - head, self.window)
            parents = jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, head, self.window), buffer.born)
            litters = jnp.where(jnp.arange(self.window) < waiting, self._litters(parents).sum(1).clip(max=1e30), 0)
            line = jnp.cumsum(litters) - spent  # a running total of equal litters would round them all one way

            buffer, arrivals, uniforms = self._randomness(buffer)
            zeros = jnp.zeros(self.block, jnp.int32)
            chosen = bisect(line, arrivals, zeros, zeros + waiting - 1, self.window)
            born, stands = self._children(uniforms, _pick(parents, chosen), head + chosen)
            buffer = self._append(buffer, born, stands & (arrivals < line[-1]))

            through, last = ~(arrivals[-1] < line[-1]), chosen[-1]
            spent = jnp.where(through, 0, arrivals[-1] - (line[last] - litters[last]))
            return _Queue(buffer, head + jnp.where(through, waiting, last), spent)

        def unfinished(queue: _Queue) -> Array:
            return (queue.buffer.size - queue.head >= fewest) & (queue.buffer.size <= self.capacity)

        return jax.lax.while_loop(unfinished, add_block, queue)

    def _randomness(self, buffer: Buffer, extra: int = 0) -> tuple[Buffer, Array, Array]:
        """A block of unit-rate arrivals, and rows of uniform draws for them."""
        key, rows = jax.random.fold_in(buffer.key, buffer.blocks), extra + (3 if self.pool is None else 6)
        with jax.threefry_partitionable(False):  # this form uses both halves of each hash
            uniforms = jax.random.uniform(key, (rows, self.block), self.edges.dtype)
        return buffer._replace(blocks=buffer.blocks + 1), running_total(-jnp.log(1 - uniforms[0])), uniforms[1:]

    def _append(self, buffer: Buffer, born: Born, stands: Array) -> Buffer:
        stands &= born.high < self.edges[-1]
        counts, rows = running_total(stands.astype(jnp.int32)), jnp.arange(self.block, dtype=jnp.int32)
        order = rows.at[jnp.where(stands, counts - 1, self.block)].set(rows, mode="drop", wrap_negative_indices=False)
        updated = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice(old, new, [buffer.size]), buffer.born, _pick(born, order)
        )
        return buffer._replace(born=updated, size=buffer.size + counts[-1])

    def _background(
        self, passed: Array, arrivals: Array, uniforms: Array, masses: Array, rates: Array
    ) -> tuple[Born, Array]:
        """The events at these places along the baseline's integral, which has these values at the steps' edges."""
        zeros = jnp.zeros(self.block, jnp.int32)
        step = bisect(masses[1:] - passed, arrivals, zeros, zeros + len(rates) - 1, len(rates))
        start, rate = take(self.edges, step), take(rates, step)
        high, low = add_exactly(start, (passed - take(masses, step)) / rate)
        high, lower = add_exactly(high, arrivals / rate)
        # An arrival has too few digits to tell all the events apart; a uniform draw fills in below it.
        high, low = add_exactly(high, low + lower + arrivals / rate * uniforms[0] * jnp.finfo(high.dtype).eps)
        types = _choose(jnp.cumsum(self.params.baseline.T, 1), take(self.cells, step), uniforms[1])
        donors = None if self.pool is None else self.pool.draw_background(uniforms[2], types)
        stands = (arrivals < masses[-1] - passed) & (start <= high) & (high < take(self.edges, step + 1))
        return Born(high, low, types, donors, jnp.full_like(types, BACKGROUND)), stands

    def _litters(self, parents: Born) -> Float[Array, "n components"]:
        """The children to propose for each parent within the window, through each component of the kernel."""
        _, adjacency, decays = self.params
        litters = take(adjacency.sum(1).T, parents.types) * jnp.exp(decays * jnp.minimum(parents.high, 0)[:, None])
        litters *= self._share_in_window(parents.high[:, None], decays)
        return litters if self.pool is None else litters * take(self.pool.reach, parents.donors)[:, None]

    def _share_in_window(self, times: Array, decays: Array) -> Array:
        return -jnp.expm1(-decays * (self.edges[-1] - jnp.maximum(times, 0)))

    def _children(self, uniforms: Array, parents: Born, numbers: Array) -> tuple[Born, Array]:
        _, adjacency, decays = self.params
        n_types = adjacency.shape[1]
        component, within = self._component(uniforms[0], parents)
        by_type = jnp.cumsum(adjacency.mT, 2).reshape(-1, n_types)
        types = _choose(by_type, component * n_types + parents.types, within)

        decay = take(decays, component)
        delay = -jnp.log1p(-uniforms[1] * self._share_in_window(parents.high, decay)) / decay
        inside = parents.high >= 0
        high, low = add_exactly(jnp.where(inside, parents.high, 0), jnp.where(inside, parents.low, 0) + delay)
        if self.pool is None:
            return Born(high, low, types, None, numbers), jnp.ones(self.block, bool)
        donors, stands = self.pool.draw_child(uniforms[2:], parents.donors, types)
        return Born(high, low, types, donors, numbers), stands

    def _component(self, uniform: Array, parents: Born) -> tuple[Array, Array]:
        """The part of the kernel that each child comes through, and a uniform draw made of what is left of this one."""
        if len(self.params.decay) == 1:
            return jnp.zeros(self.block, jnp.int32), uniform
        cumulative = jnp.cumsum(self._litters(parents), 1)
        target = uniform * cumulative[:, -1]
        component = jnp.minimum((cumulative <= target[:, None]).sum(1, dtype=jnp.int32), cumulative.shape[1] - 1)
        edges = jnp.take_along_axis(jnp.pad(cumulative, ((0, 0), (1, 0))), component[:, None] + jnp.arange(2), 1)
        return component, (target - edges[:, 0]) / (edges[:, 1] - edges[:, 0])


def _choose(cumulative: Float[Array, "rows choices"], rows: Any, uniform: Array) -> Int[Array, " n"]:
    """A choice from each given row of cumulative weights."""
    width, flat = cumulative.shape[1], cumulative.ravel()
    first = jnp.broadcast_to(rows * width, uniform.shape).astype(jnp.int32)
    total = take(flat, first + width - 1)
    target = jnp.minimum(uniform, 1 - jnp.finfo(total.dtype).eps) * total
    return bisect(flat, target, first, first + width - 1, width) - first


def _pick(born: Born, rows: Array) -> Born:
    return jax.tree.map(lambda part: take(part, rows), born)
