"""Sums over pairs of events, a tile of parents against a tile of children, in memory linear in the events.

Without `TilePairs` the tiles are runs of events in time order, and every two of them meet.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.chunks import chunk_length
from jaxproc._core.arrays.indexing import EXACT, add_at, take
from jaxproc._core.distribution.shard_maps import rows_on_each_shard
from jaxproc._core.types import PyTree
from jaxproc._core.xla.backend import unfused
from jaxproc.hawkes._model.boundary import all_gathered
from jaxproc.hawkes._model.clock import Clock
from jaxproc.hawkes._model.events import Events, Places
from jaxproc.hawkes._model.marks import Marks, SparseMarks, inner_products
from jaxproc.hawkes._model.space import (
    SpaceTimeParams,
    both_known,
    is_spatial,
    log_relative_spread,
    productivities,
    require_suited,
)
from jaxproc.hawkes._model.triggering import log_densities

TILE = 64

# About as many numbers as a pair needs at once, with its slopes.
_NUMBERS_PER_PAIR = 8


class Tile(NamedTuple):
    """Some events' columns. A weight is 0 for padding, and above 1 for a parent that stands for others too."""

    rows: Int[Array, " tile"]
    weights: Float[Array, " tile"]
    places: Places | None
    clock: Clock
    types: Int[Array, " tile"]
    sizes: Float[Array, " tile"] | None
    magnitudes: Float[Array, " tile"] | None
    others: PyTree


class Meetings(NamedTuple):
    """The tiles, and which of them meet. The first `n_children` hold each event once."""

    tiles: Tile
    n_children: int
    listed: Int[Array, "pairs 2"] | None
    used: Array | int

    @classmethod
    def of(cls, events: Events, others: PyTree = None) -> Meetings:
        pairs, n_tiles = events.pairs, -(-len(events) // TILE)
        count: Array | int
        if pairs is None:
            rows, count = jnp.arange(n_tiles * TILE, dtype=jnp.int32).reshape(-1, TILE), n_tiles * (n_tiles + 1) // 2
            rows, weights = rows % len(events), rows < len(events)
        else:
            rows, weights, count = pairs.rows, pairs.weights, len(pairs.numbers) if pairs.used is None else pairs.used
        pick = partial(jax.tree.map, lambda column: take(column, rows))
        places = events.places and events.places._replace(boundary=None).with_rows(pick)
        weights = (weights * pick(events.present)).astype(events.dtype)
        columns = events.clock, events.types, events.sizes, events.magnitudes, others
        return cls(Tile(rows, weights, places, *pick(columns)), n_tiles, pairs and pairs.numbers, count)

    def numbered(self, numbers: Array) -> tuple[Array, Tile, Tile]:
        """For these meetings: the number of the children's tile, that tile, and the parents'."""
        if self.listed is None:
            apart, first = jnp.divmod(numbers, self.n_children)
            second = (first + apart) % self.n_children
            children, parents = jnp.maximum(first, second), jnp.minimum(first, second)
        else:
            children, parents = take(self.listed, jnp.minimum(numbers, len(self.listed) - 1)).T
        return children, *self._look_up(children, parents, numbers < self.used)

    def fold[Carry](
        self, children: Array, visit: Callable[[Carry, Tile, Tile], Carry], carry: Carry, since: Array | None = None
    ) -> Carry:
        """Thread `visit` through the meetings of one tile of children. If not listed, they begin at tile `since`."""
        first, stop = 0 * children + (0 if since is None else since), children + 1
        if self.listed is not None:
            first, stop = jnp.minimum(jnp.searchsorted(self.listed[:, 0], children + jnp.arange(2)), self.used)

        def meet(number: Array, carry: Carry) -> Carry:
            parents = number if self.listed is None else self.listed[number, 1]
            return visit(carry, *self._look_up(children, parents, jnp.array(True)))

        return jax.lax.fori_loop(first, stop, meet, carry)

    def _look_up(self, children: Array, parents: Array, real: Array) -> tuple[Tile, Tile]:
        """Fused with the arithmetic on pairs, the lookups would keep it from being vectorised."""

        def look_up(tiles: Tile, children: Array, parents: Array, real: Array) -> tuple[Tile, Tile]:
            child, parent = (_picked(tiles, chosen) for chosen in (children, parents))
            return child, parent._replace(weights=real[..., None] * parent.weights)

        return unfused(look_up)(self.tiles, children, parents, real)

    def by_row(self, values: Array, size: int, fill: float = 0) -> Array:
        """From (children's tiles, tile, ...) to the events' order."""
        rows = jnp.where(self.tiles.weights > 0, self.tiles.rows, size)[: self.n_children]
        return jnp.full((size, *values.shape[2:]), fill, values.dtype).at[rows].set(values, mode="drop")


def _picked(tiles: Tile, numbers: Array) -> Tile:
    def pick(column: Array) -> Array:
        return take(column, numbers) if column.ndim else jnp.broadcast_to(column, numbers.shape)

    return jax.tree.map(pick, tiles)


def sum_over_parents(terms: Callable[[Tile, Tile], Array], events: Events, others: PyTree, width: int = 0) -> Array:
    """For each event, the total of its row of `terms(children, parents)`, which needs `width` more numbers a child.

    Every shard has all the events, and takes its share of the meetings.
    """
    shards, events = events.shards, all_gathered(events)
    meetings = Meetings.of(events, shards.concatenate(others))
    most = meetings.used if events.pairs is None else len(events.pairs.numbers)
    batch = chunk_length(1 << int(most - 1).bit_length(), TILE * (TILE * _NUMBERS_PER_PAIR + width))

    @jax.checkpoint
    def of_batch(step: Array) -> tuple[Array, Array]:
        numbers, children, parents = meetings.numbered((step * shards.count + shards.index) * batch + jnp.arange(batch))
        return numbers, jax.vmap(terms)(children, parents)

    shape, steps = jax.eval_shape(of_batch, jnp.int32(0))[1], -(-meetings.used // (batch * shards.count))
    zeros = jnp.zeros((meetings.n_children, *shape.shape[1:]), shape.dtype)
    by_tile = jax.lax.fori_loop(0, steps, lambda step, sums: add_at(sums, *of_batch(step)), zeros)
    totals = meetings.by_row(by_tile, len(events))
    return shards.share_of_sum(totals) if shards else totals


def lags_between(children: Tile, parents: Tile) -> tuple[Array, Array]:
    """As (children, parents): the lags, and whether the parent is earlier. Where it is not, the lag is 1."""
    lags = children.clock.at(jnp.s_[:, None]).since(parents.clock)
    earlier = lags.causal & ~lags.tied
    return jnp.where(earlier, lags.time, 1), earlier


def relative_effects(params: SpaceTimeParams, marks: Marks, children: Tile, parents: Tile) -> tuple[list[Array], Array]:
    """h[i,j]/(A[sᵢ,sⱼ]·u(xᵢ)) in two factors: (children, parents) for each adjacency matrix, and (parents,)."""
    lags, earlier = lags_between(children, parents)
    spread: Array | int = 0
    if is_spatial(params) and children.places is not None and parents.places is not None:
        spread = log_relative_spread(params, children.places, parents.places, parents.magnitudes)
    likeness = inner_products(marks, children.rows)(parents.rows)
    effects = [jnp.where(earlier, jnp.exp(logs + spread) * likeness, 0) for logs in log_densities(params.decay, lags)]
    sizes = jnp.ones_like(parents.weights) if parents.sizes is None else parents.sizes
    return effects, sizes * productivities(params, parents.magnitudes, parents.places)


def relative_sums(params: SpaceTimeParams, events: Events) -> Float[Array, "n adjacencies types"]:
    """R[i,v]/u(xᵢ), where R[i,v] = Σ{j: sⱼ=v} h[i,j]/A[sᵢ,v]."""
    require_suited(params, events)
    marks = all_gathered(events).marks

    def terms(children: Tile, parents: Tile) -> Array:
        effects, factors = relative_effects(params, marks, children, parents)
        by_type = jax.nn.one_hot(parents.types, events.n_types) * (factors * parents.weights)[:, None]
        return jnp.stack([jnp.matmul(effect, by_type.astype(effect.dtype), precision=EXACT) for effect in effects], 1)

    return sum_over_parents(terms, events, None, marks.shape[1] if isinstance(marks, SparseMarks) else 0)


def pairwise_sums(kernel: Callable[..., Array], events: Events, marks: PyTree = None) -> Array:
    """Σ{j: tⱼ<tᵢ} kernel(tᵢ−tⱼ, xᵢ−xⱼ, marks[i], marks[j]) for each event i, with any function as the kernel.

    Time grows with the number of pairs, and memory with the number of events, also under `grad`.

    Args:
        kernel: A JAX function of one pair: the lag, the offset, the child's marks and the parent's. It returns a number
            or an array, and may close over weights to train. The offset is None for events with no places, and 0 where
            a place is unknown.
        events: The events. Pairs lie within a sequence. After `prune`, far ones are pooled as it chose.
        marks: Any pytree with a row for each event, in time order. By default the events' own, if they are dense.

    Returns:
        (n, ...) in time order.

    Examples:
        >>> from jaxproc import hawkes
        >>> events = hawkes.as_events([1.0, 2.0, 4.0])
        >>> hawkes.pairwise_sums(lambda lag, offset, child, parent: lag, events).tolist()
        [0.0, 1.0, 5.0]
    """
    if marks is None and isinstance(marks := events.marks, SparseMarks):
        raise ValueError("the events' marks are sparse, so give the kernel dense ones as marks=")
    return jax.jit(rows_on_each_shard(partial(_pairwise_sums, kernel)))(replace(events, marks=marks))


def _pairwise_sums(kernel: Callable[..., Array], events: Events) -> Array:
    def terms(children: Tile, parents: Tile) -> Array:
        (lags, earlier), offsets = lags_between(children, parents), None
        if children.places is not None and parents.places is not None:
            offsets = children.places.points[:, None] - parents.places.points
            offsets *= both_known(children.places, parents.places)[..., None]
        of_pairs = jax.vmap(jax.vmap(kernel, (0, 0, None, 0)), (0, 0, 0, None))
        values = of_pairs(lags, offsets, children.others, parents.others)
        return jnp.einsum("ij,ij...->i...", earlier * parents.weights, values, precision=EXACT)

    return sum_over_parents(terms, replace(events, marks=None), events.marks)
