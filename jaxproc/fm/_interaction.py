"""The interaction terms of a factorization machine.

Order 2 is Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′. Order m sums Σ_f Π vⱼf·xⱼ over all sets of m distinct features: the ANOVA
kernel, whose recursion takes in one feature at a time (Blondel et al. 2016).

    a[m] ← a[m] + a[m−1]·vⱼf·xⱼ,    a[0] = 1
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.distribution.shard_maps import by_batch, left_to_xla
from jaxproc._core.xla.backend import unfused

# A row of up to this many entries is one pass. A longer one is a loop, or compiling would be slow.
_FUSED_ENTRIES = 16

# Vectors with their order, or with an order for each factor. Any further axis holds other models, side by side.
Factors = list[tuple[Any, Float[Array, "features rank ..."]]]


@partial(jax.jit, static_argnames="order")
def interaction(V: ArrayLike, x: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """The term of exactly this order, for V (features, rank) and dense rows x (..., features).

    Order 2 is two matrix products: ½ Σ_f [(Σⱼ vⱼf xⱼ)² − Σⱼ vⱼf² xⱼ²].
    """
    V, x = _as_floats(V, x, order)
    if x.shape[-1:] != V.shape[:1]:
        raise ValueError(f"x has shape {x.shape}, but V has {len(V)} features")
    return interactions([(order, V)], None, x)


@partial(jax.jit, static_argnames="order")
def interaction_sparse(V: ArrayLike, indices: ArrayLike, values: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """`interaction` for rows given as indices and values, both (..., entries) and padded with value 0.

    A row names each feature once at most. One that names a feature outside V gives NaN.
    """
    (V, values), indices = _as_floats(V, values, order), jnp.asarray(indices)
    if indices.shape != values.shape or not indices.ndim or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"indices must be integers of shape {values.shape}, not {indices.dtype} {indices.shape}")
    return interactions([(order, V)], indices, values)


def interactions(factors: Factors, indices: Array | None, values: Array) -> Array:
    """The sum of the terms of all these factors. `indices` is None for dense rows."""
    orders, vectors = zip(*factors, strict=True)
    if values.ndim == 1:
        return _interactions(orders, vectors, (indices, values))
    return by_batch(partial(_interactions, orders), vectors, (indices, values))


def _interactions(orders: Any, vectors: Any, rows: tuple[Array | None, Array]) -> Array:
    dtype, factors = jnp.result_type(float, rows[1], *vectors), list(zip(orders, vectors, strict=True))

    def of_rows(indices: Array | None, values: Array) -> Array:
        term = _dense if indices is None else partial(_sparse, indices)
        return reduce(jnp.add, (term(values.astype(dtype), order, V.astype(dtype)) for order, V in factors))

    return _by_chunks(of_rows, rows, max(V[0].size for V in vectors) + rows[1].shape[-1])


def sum_of_vectors(V: Float[Array, "features rank"], indices: Array | None, values: Array) -> Float[Array, "rows rank"]:
    """Σⱼ vⱼ·xⱼ: the term of order 1 for each factor alone."""
    return interactions([(1, V[:, None])], indices, values)


def interaction_gathered(vectors: Array, values: Float[Array, "entries rows"], order: int) -> Float[Array, " rows"]:
    """`interaction` for each entry's own vector: (entries, rows, rank)."""
    return _sum_over_rank(_anova(lambda value, vector: value[:, None] * vector, (values, vectors), order)[-1])


def _dense(x: Array, order: Any, V: Array) -> Array:
    if isinstance(order, tuple):
        return reduce(jnp.add, (_dense(x, own, V[:, np.equal(order, own)]) for own in sorted(set(order))))
    flat, shape = V.reshape(len(V), -1), (len(x), *V.shape[1:])
    if order > 2:
        return _sum_over_rank(_anova(jnp.outer, (x.T, flat), order)[-1].reshape(shape))
    sums = _sum_over_rank(jnp.matmul(x, flat, precision=EXACT).reshape(shape) ** order)
    return sums if order == 1 else (sums - jnp.matmul(x**2, (V**2).sum(1), precision=EXACT)) / 2


def _sparse(indices: Array, values: Array, order: Any, V: Array) -> Array:
    orders = np.broadcast_to(order, V.shape[:0:-1]).T.ravel()

    def term(index: Array, value: Array) -> Array:
        value = jnp.where((value == 0) | ((index >= 0) & (index < len(V))), value, jnp.nan)
        return value[:, None] * V.reshape(len(V), -1).at[index].get(mode="clip", wrap_negative_indices=False)

    # Left to itself, XLA would hand the recursion to the library that sums, and store every lookup for it.
    @unfused
    def terms() -> Array:
        *lower, result = _anova(term, (indices.T, values.T), orders.max())
        for own in set(orders) - {orders.max()}:
            result = jnp.where(orders == own, lower[own - 1], result)
        return result

    return _sum_over_rank(terms().reshape(len(values), *V.shape[1:]))


def _anova(term: Callable[..., Array], entries: Any, order: int) -> list[Array]:
    """Each order's sums. Unlike the difference of squares, they lose no digits to one large feature."""

    def take_in(sums: list[Array], entry: Any) -> tuple[list[Array], None]:
        new = term(*entry)
        return [sums[0] + new] + [own + lower * new for lower, own in pairwise(sums)], None

    zero = jnp.zeros_like(jax.eval_shape(term, *(jax.ShapeDtypeStruct(part.shape[1:], part.dtype) for part in entries)))
    return jax.lax.scan(take_in, [zero] * order, entries, unroll=len(entries[0]) <= _FUSED_ENTRIES or 4)[0]


def _sum_over_rank(terms: Float[Array, "rows rank ..."]) -> Array:
    """A last axis is summed by a product with ones, since XLA's CPU reductions over a short one are much slower."""
    rank = terms.shape[1]
    if rank == 1 or terms.ndim > 2:
        return terms.sum(1)
    return jnp.matmul(terms, jnp.ones(rank, terms.dtype), precision=EXACT)


def _by_chunks(of_rows: Callable[..., Array], parts: tuple[Array | None, Array], numbers_per_row: int) -> Array:
    shape = parts[1].shape[:-1]
    rows = jax.tree.map(lambda part: part.reshape(math.prod(shape), part.shape[-1]), parts)
    if left_to_xla(parts):  # to cut chunks from rows that are split, it would gather them
        results = of_rows(*rows)
    else:
        results = scan_chunks(lambda _, chunk, real: (None, of_rows(*chunk)), None, rows, numbers_per_row)[1]
    return results.reshape(shape + results.shape[1:])


def _as_floats(V: ArrayLike, x: ArrayLike, order: int) -> tuple[Array, Array]:
    V, x = jnp.asarray(V), jnp.asarray(x)
    if V.ndim != 2 or order < 1:
        raise ValueError(f"V must be (features, rank) and the order at least 1, not {V.shape} and {order}")
    dtype = jnp.result_type(float, V, x)
    return V.astype(dtype), x.astype(dtype)
