"""Who set off whom: the largest entries of P, exactly, with nothing n×n.

They are found by branch and bound. Children are taken a tile at a time, and their parents tile by tile going
back in time, until no earlier event can matter: either because its effect has decayed, or because too little
probability is left to share out. The cost is the number of events times the number within the kernel's reach.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.arrays.padding import from_blocks
from jaxproc._core.distribution.shard_maps import rows_on_each_shard
from jaxproc.hawkes._model.boundary import on_all_events
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.likelihood import background, intensities, pair_excitation
from jaxproc.hawkes._model.marks import Marks, SparseMarks, norms
from jaxproc.hawkes._model.params import Params, align

_TILE = 64
_ENTRIES_AT_ONCE = 512
_ROUNDING_SLACK = 1e-3


class Links[Values](NamedTuple):
    """Pairs of events, best first. A kernel numbers events in time order, and fills unused places with −1, −1 and 0.

    Attributes:
        child: The later event of each pair.
        parent: The earlier one.
        probability: The chance that the parent set off the child.
    """

    child: Values
    parent: Values
    probability: Values


@jax.jit
@rows_on_each_shard
def background_probabilities(params: Params, events: Events) -> Float[Array, " n"]:
    """P[i,i] = μ[sᵢ]/λᵢ: each event's chance of having been set off by no other.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        (n,) in time order, with 0 for the rows that are not scored.
    """
    rates = jnp.where(events.mask, intensities(params, events), 1)
    return jnp.where(events.mask, background(*align(params, events)) / rates, 0)


@partial(jax.jit, static_argnames="top")
@on_all_events
def top_links(params: Params, events: Events, top: int = 100) -> Links[Array]:
    """The most probable pairs of all: the largest entries of `responsibilities` off the diagonal.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        top: How many pairs. It is static.

    Returns:
        (top,) arrays.
    """
    search = _tile_search(*align(params, events))

    def offer(best: Links, block: Links) -> Links:
        block = Links(*(column.ravel() for column in block))
        return jax.lax.cond(block.probability.max() > best.probability[-1], _merge, lambda best, _: best, best, block)

    nothing = _no_links((top,), params, events)
    return _mark_unused(jax.lax.fori_loop(0, ceil(len(events) / _TILE), partial(search, offer=offer), nothing))


@partial(jax.jit, static_argnames="top")
@on_all_events
def top_parents(params: Params, events: Events, top: int = 1) -> Links[Array]:
    """Each event's most probable parents.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        top: How many for each event. It is static.

    Returns:
        (n, top) arrays.
    """
    search, nothing = _tile_search(*align(params, events)), _no_links((_TILE, top), params, events)
    best = jax.lax.map(lambda tile: search(tile, nothing, _merge), jnp.arange(ceil(len(events) / _TILE)))
    return _mark_unused(Links(*(from_blocks(column, len(events)) for column in best)))


@jax.jit
def roots(parents: Int[Array, " n"]) -> Int[Array, " n"]:
    """Each event's earliest ancestor, by pointer jumping. Events with one root form a group.

    Args:
        parents: (n,) each event's parent, or −1.

    Returns:
        (n,) row numbers.
    """
    ancestors = jnp.where(parents < 0, jnp.arange(len(parents), dtype=parents.dtype), parents)
    return jax.lax.fori_loop(0, len(parents).bit_length(), lambda _, known: known[known], ancestors)


def _tile_search(params: Params[Array], events: Events) -> Callable[..., Links[Array]]:
    """A function that offers one tile's blocks of P to the best links so far, while any could improve them."""
    size, rates = len(events), jnp.where(events.mask, intensities(params, events), 1)
    excited_share = jnp.where(events.mask, 1 - background(params, events) / rates, 0)
    lengths = norms(events.marks, size)
    strongest = jnp.where(events.present, lengths * (1 if events.sizes is None else events.sizes), 0).max()
    peak = params.adjacency.max(2).T * params.decay * (strongest * (1 + _ROUNDING_SLACK))

    def search(tile: Array, best: Links, offer: Callable[[Links, Links], Links]) -> Links:
        children, real = _tile_rows(tile, size)
        inner_products = _inner_products(events.marks, children)
        ceiling = peak[events.types[children]] * (lengths[children] / rates[children])[:, None]
        clock, scored = events.clock.at(children), real & events.mask[children]

        def could_improve(carry: tuple[Array, Links, Array]) -> Array:
            parent_tile, best, remaining = carry
            latest = events.clock.at(jnp.clip(_TILE * parent_tile + _TILE - 1, 0, size - 1))
            lag = clock.at(jnp.s_[:, None]).since(latest)
            factors = jnp.where(parent_tile == tile, 1, lag.decay_factor(params.decay))
            bound = jnp.minimum((ceiling * factors).sum(1), remaining)
            return (parent_tile >= 0) & (scored & (bound > best.probability[..., -1])).any()

        def visit(carry: tuple[Array, Links, Array]) -> tuple[Array, Links, Array]:
            parent_tile, best, remaining = carry
            parents, exist = _tile_rows(parent_tile, size)
            block = pair_excitation(params, events, children, parents) * inner_products(parents)
            block = jnp.where(real[:, None] & exist, block / rates[children, None], 0)
            best = offer(best, Links(*jnp.broadcast_arrays(children[:, None], parents, block)))
            return parent_tile - 1, best, remaining - block.sum(1)

        remaining = excited_share[children] * (1 + _ROUNDING_SLACK) + 4 * jnp.finfo(rates.dtype).eps
        return jax.lax.while_loop(could_improve, visit, (tile, best, remaining))[1]

    return search


def _inner_products(marks: Marks, children: Array) -> Callable[[Array], Array | int]:
    """A function from a tile of parents to ⟨m[child], m[parent]⟩."""
    if marks is None:
        return lambda parents: 1
    if not isinstance(marks, SparseMarks):
        return lambda parents: jnp.matmul(marks[children], marks[parents].T, precision=EXACT)

    def fold_entries(tile: Array, add: Callable[..., Array], total: Array) -> Array:
        first, stop = jnp.searchsorted(marks.rows, jnp.stack([tile[0], tile[-1] + 1]))

        def add_some(count: Array, total: Array) -> Array:
            index = first + count * _ENTRIES_AT_ONCE + jnp.arange(_ENTRIES_AT_ONCE)
            inside = jnp.minimum(index, stop - 1)
            values = jnp.where(index < stop, marks.values[inside], 0)
            return add(total, marks.rows[inside] - tile[0], marks.columns[inside], values)

        return jax.lax.fori_loop(0, -(-(stop - first) // _ENTRIES_AT_ONCE), add_some, total)

    def scatter(total: Array, rows: Array, columns: Array, values: Array) -> Array:
        return total.at[columns, rows].add(values)

    def multiply(total: Array, rows: Array, columns: Array, values: Array) -> Array:
        return total.at[rows].add(values[:, None] * dense[columns])

    dense = fold_entries(children, scatter, jnp.zeros((marks.shape[1], _TILE), marks.values.dtype))
    return lambda parents: fold_entries(parents, multiply, jnp.zeros((_TILE, _TILE), dense.dtype)).T


def _merge(best: Links, block: Links) -> Links:
    both = Links(*(jnp.concatenate(columns, -1) for columns in zip(best, block, strict=True)))
    _, order = jax.lax.top_k(both.probability, best.probability.shape[-1])
    return Links(*(jnp.take_along_axis(column, order, -1) for column in both))


def _tile_rows(tile: Array, size: int) -> tuple[Array, Array]:
    rows = (_TILE * tile + jnp.arange(_TILE)).astype(jnp.int32)
    return jnp.minimum(rows, size - 1), rows < size


def _no_links(shape: tuple[int, ...], params: Params, events: Events) -> Links:
    nobody = jnp.full(shape, -1, jnp.int32)
    return Links(nobody, nobody, jnp.zeros(shape, align(params, events)[1].dtype))


def _mark_unused(links: Links) -> Links:
    used = links.probability > 0
    return Links(jnp.where(used, links.child, -1), jnp.where(used, links.parent, -1), links.probability)
