"""Exact simulation as a branching process, in a buffer of fixed size.

Background events, and the children that a history is still to have, are born first. Then the buffer is a queue
of parents. Their expected litters are laid end to end, and a unit-rate Poisson process along that line says
who has the next child. Random numbers depend on the block count alone, so a larger buffer replays the same draw.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.indexing import take
from jaxproc.hawkes._clock import add_exactly
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._pool import MarkPool, bisect

BACKGROUND, FROM_HISTORY = -1, -2


class Born(NamedTuple):
    """Simulated events, in order of birth."""

    high: Float[Array, " n"]
    low: Float[Array, " n"]
    types: Int[Array, " n"]
    donors: Int[Array, " n"]
    parents: Int[Array, " n"]


class Buffer(NamedTuple):
    born: Born
    size: Int[Array, ""]
    key: Array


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
        size, dtype = self.capacity + self.block, self.edges.dtype
        born = Born(*(jnp.zeros(size, kind) for kind in (dtype, dtype, jnp.int32, jnp.int32, jnp.int32)))
        buffer = Buffer(born, jnp.zeros((), jnp.int32), key)

        masses = jnp.diff(self.edges)[:, None] * self.params.baseline.T[self.cells]
        buffer = self._drain(buffer, masses.ravel(), self._background)
        if history is not None:

            def from_history(uniforms: Array, chosen: Array) -> tuple[Born, Array]:
                return self._children(uniforms, _pick(history, chosen), jnp.full_like(chosen, FROM_HISTORY))

            buffer = self._drain(buffer, jnp.where(alive, self._litters(history).sum(1), 0), from_history)
        born, count, _ = self._descend(buffer)
        return Born(*(part[: self.capacity] for part in born)), count

    def _drain(self, buffer: Buffer, masses: Array, draw: Callable[[Array, Array], tuple[Born, Array]]) -> Buffer:
        """Add a Poisson number of events for each mass."""
        cumulative = jnp.cumsum(masses)

        def add_block(carry: tuple[Buffer, Array]) -> tuple[Buffer, Array]:
            buffer, left = carry
            buffer, arrivals, uniforms = self._randomness(buffer)
            born, stands = draw(uniforms[1:], _choose(cumulative[None], 0, uniforms[0]))
            return self._append(buffer, born, stands & (arrivals < left)), left - arrivals[-1]

        def unfinished(carry: tuple[Buffer, Array]) -> Array:
            return (carry[1] > 0) & (carry[0].size <= self.capacity)

        return jax.lax.while_loop(unfinished, add_block, (buffer, cumulative[-1]))[0]

    def _descend(self, buffer: Buffer) -> Buffer:
        def add_block(carry: tuple[Buffer, Array, Array]) -> tuple[Buffer, Array, Array]:
            buffer, head, spent = carry  # `spent` is how much of the first parent's litter has been gone through
            waiting = jnp.minimum(buffer.size - head, self.block)
            parents = Born(*(jax.lax.dynamic_slice_in_dim(part, head, self.block) for part in buffer.born))
            litters = jnp.where(jnp.arange(self.block) < waiting, self._litters(parents).sum(1), 0)
            line = jnp.cumsum(litters) - spent

            buffer, arrivals, uniforms = self._randomness(buffer)
            zeros = jnp.zeros(self.block, jnp.int32)
            chosen = bisect(line, arrivals, zeros, zeros + waiting - 1, self.block)
            born, stands = self._children(uniforms[1:], _pick(parents, chosen), head + chosen)
            buffer = self._append(buffer, born, stands & (arrivals < line[-1]))

            through, last = ~(arrivals[-1] < line[-1]), chosen[-1]
            spent = jnp.where(through, 0, arrivals[-1] - (line[last] - litters[last]))
            return buffer, head + jnp.where(through, waiting, last), spent

        def unfinished(carry: tuple[Buffer, Array, Array]) -> Array:
            return (carry[1] < carry[0].size) & (carry[0].size <= self.capacity)

        start = buffer, jnp.zeros((), jnp.int32), jnp.zeros((), self.edges.dtype)
        return jax.lax.while_loop(unfinished, add_block, start)[0]

    def _randomness(self, buffer: Buffer) -> tuple[Buffer, Array, Array]:
        """A block of unit-rate arrivals, and rows of uniform draws for them."""
        key, own = jax.random.split(buffer.key)
        uniforms = jax.random.uniform(own, (4 if self.pool is None else 7, self.block), self.edges.dtype)
        return buffer._replace(key=key), jnp.cumsum(-jnp.log1p(-uniforms[0])), uniforms[1:]

    def _append(self, buffer: Buffer, born: Born, stands: Array) -> Buffer:
        stands &= born.high < self.edges[-1]
        order = jnp.zeros(self.block, jnp.int32).at[jnp.where(stands, jnp.cumsum(stands) - 1, self.block)]
        born = _pick(born, order.set(jnp.arange(self.block, dtype=jnp.int32), mode="drop"))
        updated = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice(old, new, [buffer.size]), buffer.born, born
        )
        return Buffer(updated, buffer.size + stands.sum(dtype=jnp.int32), buffer.key)

    def _background(self, uniforms: Array, chosen: Array) -> tuple[Born, Array]:
        step, types = jnp.divmod(chosen, len(self.params.baseline))
        start, width = take(self.edges, step), take(jnp.diff(self.edges), step)
        # One uniform draw has too few digits to tell a million events apart; the second fills in below it.
        high, low = add_exactly(start, width * uniforms[0])
        high, low = add_exactly(high, low + width * uniforms[1] * jnp.finfo(high.dtype).eps)
        donors = types if self.pool is None else self.pool.draw_background(uniforms[2], types)
        return Born(high, low, types, donors, jnp.full_like(types, BACKGROUND)), jnp.ones(self.block, bool)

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
        # One draw picks the component and the type together, from the parent's own litters.
        by_component = jnp.cumsum(self._litters(parents), 1)
        target = uniforms[0] * by_component[:, -1]
        component = jnp.minimum((by_component <= target[:, None]).sum(1, dtype=jnp.int32), len(decays) - 1)
        edges = jnp.take_along_axis(jnp.pad(by_component, ((0, 0), (1, 0))), component[:, None] + jnp.arange(2), 1)
        within = (target - edges[:, 0]) / (edges[:, 1] - edges[:, 0])
        by_type = jnp.cumsum(adjacency.mT, 2).reshape(-1, n_types)
        types = _choose(by_type, component * n_types + parents.types, within)

        decay = take(decays, component)
        delay = -jnp.log1p(-uniforms[1] * self._share_in_window(parents.high, decay)) / decay
        inside = parents.high >= 0
        high, low = add_exactly(jnp.where(inside, parents.high, 0), jnp.where(inside, parents.low, 0) + delay)
        if self.pool is None:
            return Born(high, low, types, types, numbers), jnp.ones(self.block, bool)
        donors, stands = self.pool.draw_child(uniforms[2:], parents.donors, types)
        return Born(high, low, types, donors, numbers), stands


def _choose(cumulative: Float[Array, "rows choices"], rows: Any, uniform: Array) -> Int[Array, " n"]:
    """A choice from each given row of cumulative weights."""
    width, flat = cumulative.shape[1], cumulative.ravel()
    first = jnp.broadcast_to(rows * width, uniform.shape).astype(jnp.int32)
    total = take(flat, first + width - 1)
    target = jnp.minimum(uniform, 1 - jnp.finfo(total.dtype).eps) * total
    return bisect(flat, target, first, first + width - 1, width) - first


def _pick(born: Born, rows: Array) -> Born:
    return Born(*(take(part, rows) for part in born))
