"""Who set off whom: the largest entries of P, exactly, with nothing n×n.

They are found by branch and bound. Children are taken a tile at a time, and their parents tile by tile going
back in time, until no earlier event can matter: either because its effect has decayed, or because too little
probability is left to share out. The cost is the number of events times the number within the kernel's reach.

In space, the search goes through the tiles that meet in `pairs.py`.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.padding import from_blocks
from jaxproc._core.distribution.shard_maps import rows_on_each_shard
from jaxproc.hawkes._model.boundary import on_all_events
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import Histogram, rows_beyond
from jaxproc.hawkes._model.likelihood import (
    background,
    background_rates,
    density_of,
    intensities,
    pair_effects,
    pair_excitation,
)
from jaxproc.hawkes._model.marks import inner_products, norms
from jaxproc.hawkes._model.pairs import TILE, Meetings, Tile
from jaxproc.hawkes._model.params import Params, align, align_for_pairs
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams, align_in_space, in_time_alone, is_spatial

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
def background_probabilities(params: AnyParams, events: Events) -> Float[Array, " n"]:
    """P[i,i] = μ[sᵢ]/λᵢ: each event's chance of having been set off by no other.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        (n,) in time order, with 0 for the rows that are not scored.
    """
    rates = jnp.where(events.mask, intensities(params, events), 1)
    return jnp.where(events.mask, background_rates(params, events) / rates, 0)


@partial(jax.jit, static_argnames="top")
@on_all_events
def top_links(params: AnyParams, events: Events, top: int = 100) -> Links[Array]:
    """The most probable pairs of all: the largest entries of `responsibilities` off the diagonal.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        top: How many pairs. It is static.

    Returns:
        (top,) arrays.
    """
    search, _ = _search(params, events)

    def offer(best: Links, block: Links) -> Links:
        block = Links(*(column.ravel() for column in block))
        return jax.lax.cond(block.probability.max() > best.probability[-1], _merge, lambda best, _: best, best, block)

    nothing = _no_links((top,), params, events)
    return _mark_unused(jax.lax.fori_loop(0, ceil(len(events) / TILE), partial(search, offer=offer), nothing))


@partial(jax.jit, static_argnames="top")
@on_all_events
def top_parents(params: AnyParams, events: Events, top: int = 1) -> Links[Array]:
    """Each event's most probable parents.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        top: How many for each event. It is static.

    Returns:
        (n, top) arrays.
    """
    (search, by_row), nothing = _search(params, events), _no_links((TILE, top), params, events)
    best = jax.lax.map(lambda tile: search(tile, nothing, _merge), jnp.arange(ceil(len(events) / TILE)))
    return _mark_unused(Links(*map(by_row, best)))


@jax.jit
@on_all_events
def decluster(key: Array, params: AnyParams, events: Events) -> Int[Array, " n"]:
    """Stochastic declustering: draw each event's parent by its row of `responsibilities`. It goes pair by pair.

    Args:
        key: A JAX random key.
        params: μ, A and β, or `SpaceTimeParams`.
        events: The events, with their windows.

    Returns:
        (n,) in time order, with −1 for background events and for the rows that are not scored.
    """
    meetings, probabilities = _pair_probabilities(params, events)
    uniforms = jax.random.uniform(key, (len(events),), events.dtype)

    def visit(carry: tuple[Array, Array], children: Tile, parents: Tile) -> tuple[Array, Array]:
        remaining = carry[1][:, None] - jnp.cumsum(probabilities(children, parents) * parents.weights, 1)
        found = (carry[0] < 0) & (remaining[:, -1] < 0)
        return jnp.where(found, parents.rows[jnp.argmax(remaining < 0, 1)], carry[0]), remaining[:, -1].astype(
            events.dtype
        )

    def of_tile(tile: Array) -> Array:
        rows, since = meetings.tiles.rows[tile], None
        if isinstance(params.decay, Histogram):  # no parent lies beyond its support
            support = jnp.asarray(params.decay.edges, events.dtype)[-1:]
            since = rows_beyond(events.clock, events.clock.at(rows[:1]), rows[:1], support)[0, 0] // TILE
        return meetings.fold(tile, visit, (jnp.full(TILE, -1, jnp.int32), uniforms[rows]), since)[0]

    return meetings.by_row(jax.lax.map(of_tile, jnp.arange(meetings.n_children)), len(events), -1)


@jax.jit
def same_cluster(parents: Links[Array]) -> Float[Array, "n n"]:
    """The probability that two events have a common ancestor, or that one descends from the other.

    An event shares a cluster with an earlier one just if its parent does, so Q[i,j] = Σₖ P[i,k]·Q[k,j].

    Args:
        parents: From `top_parents`. Links that it leaves out count as 0.

    Returns:
        (n, n) in time order, symmetric, with 1 on the diagonal.
    """

    def add_event(row: Array, chances: Array) -> Array:
        shared = (parents.probability[row][:, None] * chances[parents.parent[row]]).sum(0).at[row].set(1)
        return chances.at[row].set(shared).at[:, row].set(shared)

    size = len(parents.parent)
    return jax.lax.fori_loop(0, size, add_event, jnp.zeros((size, size), parents.probability.dtype))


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


def _search(params: AnyParams, events: Events) -> tuple[Callable[..., Links[Array]], Callable[[Array], Array]]:
    """A function that offers one tile's blocks of P to the best links so far, and one from tiles to rows."""
    if not is_spatial(params):
        return _search_back_in_time(*align(*in_time_alone(params, events))), partial(from_blocks, size=len(events))
    meetings, probabilities = _pair_probabilities(params, events)

    def search(tile: Array, best: Links, offer: Callable[[Links, Links], Links]) -> Links:
        def visit(best: Links, children: Tile, parents: Tile) -> Links:
            block = Links(*jnp.broadcast_arrays(children.rows[:, None], parents.rows, probabilities(children, parents)))
            improves = (block.probability > best.probability[..., -1:]).any()
            return jax.lax.cond(improves, offer, lambda best, _: best, best, block)

        return meetings.fold(tile, visit, best)

    return search, partial(meetings.by_row, size=len(events))


def _pair_probabilities(params: AnyParams, events: Events) -> tuple[Meetings, Callable[[Tile, Tile], Array]]:
    """The tiles, and a function from two of them to their block of P."""
    per_rate = events.mask * density_of(params, events) / jnp.where(events.mask, intensities(params, events), 1)
    expanded, events = (
        align_in_space(params, events)
        if isinstance(params, SpaceTimeParams)
        else align_for_pairs(*in_time_alone(params, events))
    )

    def block(children: Tile, parents: Tile) -> Array:
        if isinstance(expanded, SpaceTimeParams):
            effects = pair_effects(expanded, events.marks, children, parents)
        else:
            likeness = inner_products(events.marks, children.rows)(parents.rows)
            effects = pair_excitation(expanded, events, children.rows, parents.rows) * likeness * (parents.weights > 0)
        return effects * (children.others * children.weights)[:, None]

    return Meetings.of(events, per_rate), block


def _search_back_in_time(params: Params[Array], events: Events) -> Callable[..., Links[Array]]:
    """It stops when no earlier event could improve the links."""
    size, rates = len(events), jnp.where(events.mask, intensities(params, events), 1)
    excited_share = jnp.where(events.mask, 1 - background(params, events) / rates, 0)
    lengths = norms(events.marks, size)
    strongest = jnp.where(events.present, lengths * (1 if events.sizes is None else events.sizes), 0).max()
    bins = params.decay if isinstance(params.decay, Histogram) else None
    peak = (
        params.adjacency.max(2).T
        * (params.decay if bins is None else bins.heights())
        * (strongest * (1 + _ROUNDING_SLACK))
    )

    def search(tile: Array, best: Links, offer: Callable[[Links, Links], Links]) -> Links:
        children, real = _tile_rows(tile, size)
        likeness = inner_products(events.marks, children)
        ceiling = peak[events.types[children]] * (lengths[children] / rates[children])[:, None]
        clock, scored = events.clock.at(children), real & events.mask[children]

        def could_improve(carry: tuple[Array, Links, Array]) -> Array:
            parent_tile, best, remaining = carry
            latest = events.clock.at(jnp.clip(TILE * parent_tile + TILE - 1, 0, size - 1))
            lag = clock.at(jnp.s_[:, None]).since(latest)
            left = lag.decay_factor(params.decay) if bins is None else lag.causal & (lag.time <= bins.edges[1:])
            factors = jnp.where(parent_tile == tile, 1, left)
            bound = jnp.minimum((ceiling * factors).sum(1), remaining)
            return (parent_tile >= 0) & (scored & (bound > best.probability[..., -1])).any()

        def visit(carry: tuple[Array, Links, Array]) -> tuple[Array, Links, Array]:
            parent_tile, best, remaining = carry
            parents, exist = _tile_rows(parent_tile, size)
            block = pair_excitation(params, events, children, parents) * likeness(parents)
            block = jnp.where(real[:, None] & exist, block / rates[children, None], 0)
            best = offer(best, Links(*jnp.broadcast_arrays(children[:, None], parents, block)))
            return parent_tile - 1, best, remaining - block.sum(1)

        remaining = excited_share[children] * (1 + _ROUNDING_SLACK) + 4 * jnp.finfo(rates.dtype).eps
        return jax.lax.while_loop(could_improve, visit, (tile, best, remaining))[1]

    return search


def _merge(best: Links, block: Links) -> Links:
    both = Links(*(jnp.concatenate(columns, -1) for columns in zip(best, block, strict=True)))
    _, order = jax.lax.top_k(both.probability, best.probability.shape[-1])
    return Links(*(jnp.take_along_axis(column, order, -1) for column in both))


def _tile_rows(tile: Array, size: int) -> tuple[Array, Array]:
    rows = (TILE * tile + jnp.arange(TILE)).astype(jnp.int32)
    return jnp.minimum(rows, size - 1), rows < size


def _no_links(shape: tuple[int, ...], params: AnyParams, events: Events) -> Links:
    nobody = jnp.full(shape, -1, jnp.int32)
    return Links(nobody, nobody, jnp.zeros(shape, align_in_space(params, events)[1].dtype))


def _mark_unused(links: Links) -> Links:
    used = links.probability > 0
    return Links(jnp.where(used, links.child, -1), jnp.where(used, links.parent, -1), links.probability)
