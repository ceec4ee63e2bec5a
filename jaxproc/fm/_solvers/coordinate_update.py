"""The coordinate updates of one colour class: columns that share no row, and so can be updated at once.

ŷ is linear in each single parameter θ, with slope h = xⱼ for a weight and h = xⱼ·Σ{j′≠j} vⱼ′f·xⱼ′ for a factor.
With residuals e, the best change in θ, or its conditional mean, is Newton's step

    (Σ weight·h·e + prior gradient) / (Σ weight·h² + prior precision)

where a penalty counts as a prior. No slope of a feature depends on that feature's parameters. So one pass over its
rows, for the inner products of its slopes and e, serves to update them all in turn (Gauss–Seidel). Those products
are also all that shards of rows exchange.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.chunks import scan_chunks, update_chunks
from jaxproc._core.arrays.indexing import EXACT, accumulate, add_at, take
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.xla.backend import on_cpu, unfused
from jaxproc.fm._model.rows import ShapeGroup, Tiles


class Coordinates(NamedTuple):
    """Parameters, with the gradient and curvature of their log prior. `noise` is a draw at precision 1, or None."""

    value: Array
    prior_gradient: Array | float
    prior_precision: Array | float
    noise: Array | None = None

    def change(self, gradient: Array, curvature: Array, relaxation: ArrayLike) -> Array:
        """A `relaxation` above 1 overshoots the best value, as in successive over-relaxation."""
        precision = curvature + self.prior_precision
        jitter = 0 if self.noise is None else self.noise * jnp.sqrt(precision)
        return (relaxation * (gradient + self.prior_gradient) + jitter) / precision


class ResidualCache(NamedTuple):
    """What is kept up to date for each row while a block of factors is updated."""

    sums: Float[Array, "*rows block"]
    """Σⱼ vⱼf·xⱼ."""
    residual: Float[Array, "*rows"]
    """√weight·e."""


class _Products(NamedTuple):
    """Weighted sums over a column's rows, where x is the weight's slope and h are the factors' slopes."""

    xe: Float[Array, " slots"]
    xh: Float[Array, "slots block"]
    eh: Float[Array, "slots block"]
    hh: Float[Array, "slots block block"]


class _Changes(NamedTuple):
    weights: Float[Array, " slots"]
    vectors: Float[Array, "slots block"]
    self_interaction: Float[Array, " slots"]
    """⟨Δv, v⟩, which the rows' sums include and ŷ does not."""


def update_colour_class(
    sqrt_weights: Array, relaxation: ArrayLike, shards: Shards, cache: ResidualCache, step: tuple[ShapeGroup, Array]
) -> tuple[ResidualCache, Float[Array, "slots 1+block"]]:
    """`step` has one class of a shape group, and its `Coordinates` as (slots, fields, 1 + block). Gives the changes."""
    (_, squares, tiles, by_row), coordinates = step[0], Coordinates(*step[1].swapaxes(0, 1))
    vectors = coordinates.value[:, 1:]
    (n_slots, width), length = vectors.shape, tiles.weighted.shape[1]
    # A dense column's tiles are the rows as they lie. A broad class looks its rows up a chunk at a time.
    if tiles.rows is None:
        in_tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, length, *leaf.shape[1:]), cache)
    else:
        in_tiles = _at_rows(cache, tiles.rows) if by_row is None else None

    def add_products(sums: _Products, chunk: tuple[Tiles, ResidualCache | None], real: Array) -> tuple[_Products, None]:
        tiles, rows = chunk
        new = _products(rows or _at_rows(cache, tiles.rows), tiles, vectors, real)
        return jax.tree.map(partial(accumulate, ids=tiles.slots, most=len(sqrt_weights) // length), sums, new), None

    zeros = _Products(*(jnp.zeros((n_slots, *[width] * axes), sqrt_weights.dtype) for axes in (0, 1, 1, 2)))
    products, _ = scan_chunks(add_products, zeros, (tiles, in_tiles), width * length)
    changes = _gauss_seidel(shards.sum(products), squares, coordinates, relaxation)

    def apply(cache: ResidualCache, entries: tuple[Array, Array | None, Array]) -> ResidualCache:
        effect = _effect(changes, cache.sums, *entries)
        residual = cache.residual + effect.residual
        # XLA updates the sums in place only if it sees that the residuals, which read them, come first.
        return ResidualCache(cache.sums + effect.sums + 0 * residual.ravel()[0], residual)

    entries = tiles.slots[:, None], tiles.values, tiles.weighted
    if by_row is not None:  # in the rows' order, which needs no scatter
        cache = update_chunks(apply, cache, (*by_row, _times(by_row[1], sqrt_weights)), 2)
    elif tiles.rows is not None:  # a narrow class
        effect = _effect(changes, in_tiles.sums, *entries)
        cache = ResidualCache(*(add_at(old, tiles.rows, change) for old, change in zip(cache, effect, strict=True)))
    else:
        in_tiles = update_chunks(apply, in_tiles, entries, 2 * length)
        cache = jax.tree.map(lambda new, old: new.reshape(old.shape), in_tiles, cache)
    return cache, jnp.column_stack(changes[:2])


def _at_rows(cache: ResidualCache, rows: Array | None) -> ResidualCache:
    """Fused with arithmetic, these lookups would take over twice as long on the CPU."""
    return unfused(lambda cache, rows: jax.tree.map(lambda leaf: take(leaf, rows), cache))(cache, rows)


def _times(values: Array | None, terms: Array) -> Array:
    return terms if values is None else jnp.expand_dims(values, range(values.ndim, terms.ndim)) * terms


def _products(rows: ResidualCache, tiles: Tiles[Array], vectors: Array, real: Array) -> _Products:
    """For each tile."""
    x, e = real[:, None] * tiles.weighted, rows.residual
    h = _times(x, rows.sums - _times(tiles.values, take(vectors, tiles.slots)[:, None]))
    xh, eh = (jnp.einsum("ct,ctk->ck", left, h, precision=EXACT) for left in (x, e))
    # XLA vectorises this sum when it is written out, but not as a reduction or a batch of matrix products.
    hh = jnp.asarray(sum(h[:, entry, :, None] * h[:, entry, None] for entry in range(x.shape[1])))
    return _Products(jnp.matmul(x * e, jnp.ones(x.shape[1], x.dtype), precision=EXACT), xh, eh, hh)


def _gauss_seidel(products: _Products, squares: Array, block: Coordinates, relaxation: ArrayLike) -> _Changes:
    """The weight, then each factor. A change in one takes its slope's products with the others off their gradients."""
    block = jax.tree.map(jnp.transpose, block)

    def move(carry: tuple[Array, Array], factor: Array) -> tuple[tuple[Array, Array], Array]:
        (gradients, self_interaction), curvatures = carry, products.hh[:, factor].T
        coordinates = jax.tree.map(lambda leaf: leaf[1 + factor], block)
        change = coordinates.change(gradients[factor], curvatures[factor], relaxation)
        return (gradients - curvatures * change, self_interaction + change * coordinates.value), change

    first = jax.tree.map(lambda leaf: leaf[0], block).change(products.xe, squares, relaxation)
    start = products.eh.T - products.xh.T * first, jnp.zeros_like(first)
    (_, self_interaction), changes = jax.lax.scan(move, start, jnp.arange(len(start[0])), unroll=not on_cpu())
    return _Changes(first, changes.T, self_interaction)


def _effect(changes: _Changes, sums: Array, slots: Array, values: Array | None, weighted: Array) -> ResidualCache:
    """What the changes add at each entry's row."""
    moves = take(changes.vectors, slots)
    shared = sum(sums[..., factor] * moves[..., factor] for factor in range(sums.shape[-1]))
    alone = take(changes.weights, slots) - _times(values, take(changes.self_interaction, slots))
    return ResidualCache(_times(values, moves), -weighted * (alone + shared))
