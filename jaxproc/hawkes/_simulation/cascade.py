"""Exact simulation by the cluster representation (a branching process), in a buffer of fixed size.

The children that a history is still to have are drawn first. Then the buffer is a queue of parents, which
background events top up in time order. The parents' expected offspring are laid end to end, and a unit-rate Poisson
process along that line says who has the next child. Random numbers depend on the block count alone, so a larger
buffer replays the same draw.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.indexing import running_total, take
from jaxproc.hawkes._model.clock import two_sum
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.space import SpaceTimeParams, productivities
from jaxproc.hawkes._simulation.mark_sampling import MarkPool, bisect, child_donors, donors_of
from jaxproc.hawkes._simulation.place_sampling import (
    GutenbergRichter,
    PlacePool,
    background_places,
    child_places,
    draw_magnitudes,
    in_region,
)

BACKGROUND, FROM_HISTORY = -1, -2

# Uniform draws for an event: one for its magnitude, and three for its place.
_ROWS_IN_SPACE = 4


class Draws(NamedTuple):
    """Simulated events, in the order drawn."""

    high: Float[Array, " n"]
    low: Float[Array, " n"]
    types: Int[Array, " n"]
    donors: Int[Array, " n"] | None
    """None without a pool."""
    parents: Int[Array, " n"]
    points: Float[Array, "n axes"] | None = None
    magnitudes: Float[Array, " n"] | None = None


class Queue(NamedTuple):
    draws: Draws
    size: Int[Array, ""]
    blocks: Int[Array, ""]
    """Of random numbers, used so far."""
    key: Array
    head: Int[Array, ""]
    """The first parent that may still have children."""
    consumed: Float[Array, ""]
    """How much of its expected offspring has been gone through."""


@dataclass(frozen=True)
class Cascade:
    params: Params[Array]
    """Expanded."""
    edges: Float[Array, " steps+1"]
    cells: Int[Array, " steps"]
    factors: Float[Array, "steps types"] | None
    closed: Bool[Array, " steps"] | None
    pool: MarkPool | None
    capacity: int
    block: int
    space: SpaceTimeParams
    places: PlacePool | None
    magnitudes: GutenbergRichter | None

    def run(self, key: Array, history: Draws | None, alive: Array | None) -> tuple[Draws, Array]:
        """The events and their count, which exceeds the capacity if they did not all fit."""
        size, dtype = self.capacity + self.window, self.edges.dtype
        times, numbers, zero = jnp.zeros(size, dtype), jnp.zeros(size, jnp.int32), jnp.zeros((), jnp.int32)
        empty = Draws(times, times, numbers, None if self.pool is None else numbers, numbers)
        points = self.places and jnp.zeros((size, self.places.centres.shape[1]), dtype)
        empty = empty._replace(points=points, magnitudes=self.magnitudes and times)
        queue = Queue(empty, zero, zero, key, zero, times[0])
        if history is not None and alive is not None:
            queue = self._from_history(queue, history, alive)
        baselines, rows = self._baselines()
        rates = baselines.sum(1)[rows] * (self.places.cumulative[-1] if self.places else 1)
        masses = jnp.pad(jnp.cumsum(jnp.diff(self.edges) * rates), (1, 0))
        by_type = jnp.cumsum(baselines, 1), rows

        def top_up(carry: tuple[Queue, Array]) -> tuple[Queue, Array]:
            queue, passed = carry
            queue, arrivals, uniforms = self._randomness(queue)
            queue = self._append(queue, *self._background(passed, arrivals, uniforms, masses, rates, by_type))
            passed += arrivals[-1]
            fewest = jnp.where(passed < masses[-1], self.window, 1)
            return self._draw_children(queue, fewest), passed

        def unfinished(carry: tuple[Queue, Array]) -> Array:
            queue, passed = carry
            return ((passed < masses[-1]) | (queue.head < queue.size)) & (queue.size <= self.capacity)

        draws, count, *_ = jax.lax.while_loop(unfinished, top_up, (queue, times[0]))[0]
        return jax.tree.map(lambda leaf: leaf[: self.capacity], draws), count

    @property
    def window(self) -> int:
        """How many parents are looked at for a block of children."""
        return self.block + self.block // 2

    def _baselines(self) -> tuple[Float[Array, "rows types"], Int[Array, " steps"]]:
        """A table of each type's rate, and each step's row of it."""
        if self.factors is None:
            return self.params.baseline.T, self.cells
        return self.params.baseline.T[self.cells] * self.factors, jnp.arange(len(self.cells))

    def _from_history(self, queue: Queue, history: Draws, alive: Array) -> Queue:
        cumulative = jnp.cumsum(jnp.where(alive, self._expected_offspring(history).sum(1), 0))

        def add_block(carry: tuple[Queue, Array]) -> tuple[Queue, Array]:
            queue, remaining = carry
            queue, arrivals, uniforms = self._randomness(queue, extra=1)
            chosen = _categorical(cumulative[None], 0, uniforms[-1])
            draws, accepted = self._children(uniforms, _pick(history, chosen), jnp.full_like(chosen, FROM_HISTORY))
            return self._append(queue, draws, accepted & (arrivals < remaining)), remaining - arrivals[-1]

        def unfinished(carry: tuple[Queue, Array]) -> Array:
            return (carry[1] > 0) & (carry[0].size <= self.capacity)

        return jax.lax.while_loop(unfinished, add_block, (queue, cumulative[-1]))[0]

    def _draw_children(self, queue: Queue, fewest: Array) -> Queue:
        """Draw children while so many parents wait."""

        def add_block(queue: Queue) -> Queue:
            head, consumed = queue.head, queue.consumed
            waiting = jnp.minimum(queue.size - head, self.window)
            parents = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, head, self.window), queue.draws)
            is_waiting = jnp.arange(self.window) < waiting
            offspring = jnp.where(is_waiting, self._expected_offspring(parents).sum(1).clip(max=1e30), 0)
            cumulative = jnp.cumsum(offspring) - consumed  # a running total would round equal terms all one way

            queue, arrivals, uniforms = self._randomness(queue)
            zeros = jnp.zeros(self.block, jnp.int32)
            chosen = bisect(cumulative, arrivals, zeros, zeros + waiting - 1, self.window)
            draws, accepted = self._children(uniforms, _pick(parents, chosen), head + chosen)
            queue = self._append(queue, draws, accepted & (arrivals < cumulative[-1]))

            through, last = ~(arrivals[-1] < cumulative[-1]), chosen[-1]
            consumed = jnp.where(through, 0, arrivals[-1] - (cumulative[last] - offspring[last]))
            return queue._replace(head=head + jnp.where(through, waiting, last), consumed=consumed)

        def unfinished(queue: Queue) -> Array:
            return (queue.size - queue.head >= fewest) & (queue.size <= self.capacity)

        return jax.lax.while_loop(unfinished, add_block, queue)

    def _randomness(self, queue: Queue, extra: int = 0) -> tuple[Queue, Array, Array]:
        """A block of unit-rate arrivals, and rows of uniform draws for them."""
        key, rows = jax.random.fold_in(queue.key, queue.blocks), extra + (3 if self.pool is None else 6)
        rows += _ROWS_IN_SPACE * bool(self.places or self.magnitudes)
        with jax.threefry_partitionable(False):  # this form uses both halves of each hash
            uniforms = jax.random.uniform(key, (rows, self.block), self.edges.dtype)
        return queue._replace(blocks=queue.blocks + 1), running_total(-jnp.log(1 - uniforms[0])), uniforms[1:]

    def _append(self, queue: Queue, draws: Draws, accepted: Array) -> Queue:
        accepted &= draws.high < self.edges[-1]
        if self.closed is not None:
            zeros, count = jnp.zeros(self.block, jnp.int32), len(self.closed)
            accepted &= ~take(self.closed, bisect(self.edges[1:], draws.high, zeros, zeros + count - 1, count))
        if self.places and draws.points is not None:
            accepted &= in_region(self.places, draws.points)
        counts, rows = running_total(accepted.astype(jnp.int32)), jnp.arange(self.block, dtype=jnp.int32)
        order = rows.at[jnp.where(accepted, counts - 1, self.block)].set(rows, mode="drop", wrap_negative_indices=False)
        write, draws = partial(jax.lax.dynamic_update_slice_in_dim, start_index=queue.size, axis=0), _pick(draws, order)
        return queue._replace(draws=jax.tree.map(write, queue.draws, draws), size=queue.size + counts[-1])

    def _background(
        self, passed: Array, arrivals: Array, uniforms: Array, masses: Array, rates: Array, by_type: tuple[Array, Array]
    ) -> tuple[Draws, Array]:
        """The events at these places along the baseline's integral, which has these values at the steps' edges.

        `by_type` is `_baselines`, summed along the types.
        """
        zeros = jnp.zeros(self.block, jnp.int32)
        step = bisect(masses[1:] - passed, arrivals, zeros, zeros + len(rates) - 1, len(rates))
        start, rate = take(self.edges, step), take(rates, step)
        high, low = two_sum(start, (passed - take(masses, step)) / rate)
        high, lower = two_sum(high, arrivals / rate)
        # An arrival has too few digits to tell all the events apart; a uniform draw fills in below it.
        high, low = two_sum(high, low + lower + arrivals / rate * uniforms[0] * jnp.finfo(high.dtype).eps)
        types = _categorical(by_type[0], take(by_type[1], step), uniforms[1])
        donors = None if self.pool is None else donors_of(self.pool, uniforms[2], types)
        accepted = (arrivals < masses[-1] - passed) & (start <= high) & (high < take(self.edges, step + 1))
        return self._in_space(Draws(high, low, types, donors, jnp.full_like(types, BACKGROUND)), uniforms), accepted

    def _in_space(self, draws: Draws, uniforms: Array, parents: Draws | None = None) -> Draws:
        """With places and magnitudes, from the rows of uniform draws after those that the rest has used."""
        uniforms = uniforms[2 if self.pool is None else 5 :]
        if self.magnitudes:
            draws = draws._replace(magnitudes=draw_magnitudes(self.magnitudes, uniforms[0]))
        if not self.places:
            return draws
        if parents is None or parents.points is None:
            return draws._replace(points=background_places(self.places, uniforms[1:]))
        return draws._replace(
            points=child_places(self.space, self.places, parents.points, parents.magnitudes, uniforms[1:])
        )

    def _expected_offspring(self, parents: Draws) -> Float[Array, "n components"]:
        """The children to propose for each parent within the window, through each component of the kernel."""
        _, adjacency, decays = self.params
        offspring, times = take(adjacency.sum(1).T, parents.types), parents.high[:, None]
        if isinstance(decays, Histogram):
            offspring *= jnp.diff(self._delays_in_window(times, decays.edges)) * decays.heights()
        else:
            offspring = offspring * jnp.exp(decays * jnp.minimum(times, 0)) * self._share_in_window(times, decays)
        if self.space.productivity is not None:
            offspring *= jnp.asarray(productivities(self.space, parents.magnitudes))[:, None]
        if self.places and parents.points is not None:
            offspring *= jnp.where(jnp.isnan(parents.points[:, :1]), self.places.cumulative[-1], 1)
        if self.pool is None or parents.donors is None:
            return offspring
        return offspring * take(self.pool.max_overlap, parents.donors)[:, None]

    def _share_in_window(self, times: Array, decays: Array) -> Array:
        return -jnp.expm1(-decays * (self.edges[-1] - jnp.maximum(times, 0)))

    def _delays_in_window(self, times: Array, lags: Array) -> Array:
        """The lags, cut to the window and counted from its start for a parent before it."""
        return jnp.clip(lags + jnp.minimum(times, 0), 0, self.edges[-1] - jnp.maximum(times, 0))

    def _delays(self, uniform: Array, times: Array, component: Array) -> Array:
        """From each parent, or from the window's start if that is later, to a child within the window."""
        if isinstance(kernel := self.params.decay, Histogram):
            shortest, longest = (self._delays_in_window(times, take(kernel.edges, component + side)) for side in (0, 1))
            return longest - uniform * (longest - shortest)
        decay = take(kernel, component)
        return -jnp.log1p(-uniform * self._share_in_window(times, decay)) / decay

    def _children(self, uniforms: Array, parents: Draws, numbers: Array) -> tuple[Draws, Array]:
        adjacency = self.params.adjacency
        n_types = adjacency.shape[1]
        component, within = self._component(uniforms[0], parents)
        by_type = jnp.cumsum(adjacency.mT, 2).reshape(-1, n_types)
        types = _categorical(by_type, component * n_types + parents.types, within)

        delay = self._delays(uniforms[1], parents.high, component)
        inside = parents.high >= 0
        high, low = two_sum(jnp.where(inside, parents.high, 0), jnp.where(inside, parents.low, 0) + delay)
        draws = self._in_space(Draws(high, low, types, None, numbers), uniforms, parents)
        if self.pool is None or parents.donors is None:
            return draws, jnp.ones(self.block, bool)
        donors, accepted = child_donors(self.pool, uniforms[2:], parents.donors, types)
        return draws._replace(donors=donors), accepted

    def _component(self, uniform: Array, parents: Draws) -> tuple[Array, Array]:
        """The component that each child comes through, and a uniform draw made of what is left of this one."""
        if len(self.params.adjacency) == 1:
            return jnp.zeros(self.block, jnp.int32), uniform
        cumulative = jnp.cumsum(self._expected_offspring(parents), 1)
        target = uniform * cumulative[:, -1]
        component = jnp.minimum((cumulative <= target[:, None]).sum(1, dtype=jnp.int32), cumulative.shape[1] - 1)
        edges = jnp.take_along_axis(jnp.pad(cumulative, ((0, 0), (1, 0))), component[:, None] + jnp.arange(2), 1)
        return component, (target - edges[:, 0]) / (edges[:, 1] - edges[:, 0])


def _categorical(cumulative: Float[Array, "rows choices"], rows: Array | int, uniform: Array) -> Int[Array, " n"]:
    """A choice from each given row of cumulative weights."""
    width, flat = cumulative.shape[1], cumulative.ravel()
    first = jnp.broadcast_to(rows * width, uniform.shape).astype(jnp.int32)
    total = take(flat, first + width - 1)
    target = jnp.minimum(uniform, 1 - jnp.finfo(total.dtype).eps) * total
    return bisect(flat, target, first, first + width - 1, width) - first


def _pick(draws: Draws, rows: Array) -> Draws:
    return jax.tree.map(lambda leaf: take(leaf, rows), draws)
