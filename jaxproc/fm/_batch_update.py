"""The update of a batch of columns that share no row.

ŷ is linear in each single parameter θ, with slope h = xⱼ for a weight and h = xⱼ·Σ{j′≠j} vⱼ′f·xⱼ′ for a factor.
With residuals e, the best change in θ, or its conditional mean, is

    (Σ weight·h·e + force) / (Σ weight·h² + stiffness)

where the penalty or prior gives the force and the stiffness. No slope of a feature depends on that feature's own
parameters. So one pass over its rows, for the products of its slopes and e, serves to update them all in turn.
Those products are also all that shards of rows exchange.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.chunks import scan_chunks, update_chunks
from jaxproc._core.arrays.indexing import EXACT, accumulate, add_at, take
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.xla.backend import on_cpu, unfused
from jaxproc.fm._layout import Tier, Tiles


class Coordinates(NamedTuple):
    """Parameters with what acts on them besides the data. `noise` is a draw at a precision of 1, or None."""

    value: Any
    force: Any
    stiffness: Any
    noise: Any = None

    def change(self, pull: Array, curvature: Array, stride: Any) -> Array:
        precision = curvature + self.stiffness
        jitter = 0 if self.noise is None else self.noise * jnp.sqrt(precision)
        return (stride * (pull + self.force) + jitter) / precision


class Running(NamedTuple):
    """What is kept up to date for each row."""

    sums: Any
    """Σⱼ vⱼf·xⱼ for each factor of the block."""
    residual: Any
    """e, times the root of the row's weight."""


class _Products(NamedTuple):
    """Weighted sums over a column's rows, where x is the weight's slope and h are the factors' slopes."""

    xe: Float[Array, " slots"]
    xh: Float[Array, "slots block"]
    eh: Float[Array, "slots block"]
    hh: Float[Array, "slots block block"]


class _Changes(NamedTuple):
    weights: Float[Array, " slots"]
    vectors: Float[Array, "slots block"]
    own_share: Float[Array, " slots"]
    """⟨Δv, v⟩."""


def update_batch(
    roots: Array, stride: Any, shards: Shards, running: Running, inputs: tuple[Tier, Array]
) -> tuple[Running, Array]:
    """`inputs` has the batch and its (slots, parts, 1 + block) coordinates. Gives the (slots, 1 + block) changes."""
    (_, squares, tiles, by_row), own = inputs[0], Coordinates(*inputs[1].swapaxes(0, 1))
    vectors = own.value[:, 1:]
    (n_slots, width), length = vectors.shape, tiles.scaled.shape[1]
    narrow = by_row is None and tiles.rows is not None
    # A dense column's tiles are the rows as they lie. A broad batch looks its rows up a chunk at a time.
    if tiles.rows is None:
        in_tiles = jax.tree.map(lambda part: part.reshape(-1, length, *part.shape[1:]), running)
    else:
        in_tiles = _at_rows(running, tiles.rows) if narrow else None

    def add_products(products: _Products, chunk: tuple[Tiles, Running | None], real: Array) -> tuple[_Products, None]:
        tiles, rows = chunk
        new = _products(rows or _at_rows(running, tiles.rows), tiles, vectors, real)
        add = partial(accumulate, ids=tiles.slots, most=len(roots) // length)
        return jax.tree.map(add, products, new), None

    zeros = _Products(*(jnp.zeros((n_slots, *[width] * axes), roots.dtype) for axes in (0, 1, 1, 2)))
    products, _ = scan_chunks(add_products, zeros, (tiles, in_tiles), width * length)
    changes = _changes_in_turn(shards.sum(products), squares, own, stride)

    def apply(running: Running, entries: Any) -> Running:
        effect = _effect(changes, running.sums, *entries)
        residual = running.residual + effect.residual
        # XLA updates the sums in place only if it sees that the residuals, which read them, come first.
        return Running(running.sums + effect.sums + 0 * residual.ravel()[0], residual)

    entries = tiles.slots[:, None], tiles.values, tiles.scaled
    if by_row is not None:  # in the rows' own order, which needs no scatter
        running = update_chunks(apply, running, (*by_row, _times(by_row[1], roots)), 2)
    elif narrow:
        effect = _effect(changes, in_tiles.sums, *entries)
        running = jax.tree.map(lambda whole, part: add_at(whole, tiles.rows, part), running, effect)
    else:
        in_tiles = update_chunks(apply, in_tiles, entries, 2 * length)
        running = jax.tree.map(lambda new, old: new.reshape(old.shape), in_tiles, running)
    return running, jnp.column_stack(changes[:2])


def _at_rows(running: Running, rows: Array) -> Running:
    """Fused with arithmetic, these lookups would take over twice as long on the CPU."""
    return unfused(lambda running, rows: jax.tree.map(lambda part: take(part, rows), running))(running, rows)


def _times(values: Array | None, terms: Array) -> Array:
    return terms if values is None else jnp.expand_dims(values, range(values.ndim, terms.ndim)) * terms


def _products(rows: Running, tiles: Tiles, vectors: Array, real: Array) -> _Products:
    """For each tile."""
    x, e = real[:, None] * tiles.scaled, rows.residual
    h = _times(x, rows.sums - _times(tiles.values, take(vectors, tiles.slots)[:, None]))
    xh, eh = (jnp.einsum("ct,ctk->ck", part, h, precision=EXACT) for part in (x, e))
    # XLA vectorises this sum when it is written out, but not as a reduction or a batch of matrix products.
    hh: Any = sum(h[:, entry, :, None] * h[:, entry, None] for entry in range(x.shape[1]))
    return _Products(jnp.matmul(x * e, jnp.ones(x.shape[1], x.dtype), precision=EXACT), xh, eh, hh)


def _changes_in_turn(products: _Products, squares: Array, own: Coordinates, stride: Any) -> _Changes:
    """A change in one parameter takes its slope's products with the others off their pulls."""
    own = jax.tree.map(jnp.transpose, own)

    def move(carry: tuple[Array, Array], factor: Array) -> tuple[Any, Array]:
        (pulls, own_share), shared = carry, products.hh[:, factor].T
        coordinates = jax.tree.map(lambda part: part[1 + factor], own)
        change = coordinates.change(pulls[factor], shared[factor], stride)
        return (pulls - shared * change, own_share + change * coordinates.value), change

    first = jax.tree.map(lambda part: part[0], own).change(products.xe, squares, stride)
    start = products.eh.T - products.xh.T * first, jnp.zeros_like(first)
    (_, own_share), changes = jax.lax.scan(move, start, jnp.arange(len(start[0])), unroll=not on_cpu())
    return _Changes(first, changes.T, own_share)


def _effect(changes: _Changes, sums: Array, slots: Array, values: Array | None, scaled: Array) -> Running:
    """What the changes add at each entry's row."""
    moves = take(changes.vectors, slots)
    shared = sum(sums[..., factor] * moves[..., factor] for factor in range(sums.shape[-1]))
    alone = take(changes.weights, slots) - _times(values, take(changes.own_share, slots))
    return Running(_times(values, moves), -scaled * (alone + shared))
