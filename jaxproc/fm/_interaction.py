"""The interaction terms of a factorization machine.

Order 2 is Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′. Order m sums Σ_f Π vⱼf·xⱼ over all sets of m distinct features: the ANOVA
kernel, whose recursion takes in one feature at a time (Blondel et al. 2016).

    a[m] ← a[m] + a[m−1]·vⱼf·xⱼ,    a[0] = 1
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxproc._core.indexing import EXACT
from jaxproc._core.slabs import scan_slabs

# This many entries of a row fuse into one pass; more would slow compilation for little gain.
_UNROLLED_ENTRIES = 16


@partial(jax.jit, static_argnames="order")
def interaction(V: ArrayLike, x: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """The term of exactly this order, for V (features, rank) and dense rows x (..., features).

    Order 2 is two matrix products: ½ Σ_f [(Σⱼ vⱼf xⱼ)² − Σⱼ vⱼf² xⱼ²].
    """
    V, x = _as_floats(V, x, order)
    if x.shape[-1:] != V.shape[:1]:
        raise ValueError(f"x has shape {x.shape}, but V has {len(V)} features")

    def of_rows(x: Array) -> Array:
        if order != 2:
            return interaction_gathered(V, x.T, order)
        sums = jnp.matmul(x, V, precision=EXACT)
        return (_sum_over_rank(sums**2) - jnp.matmul(x**2, (V**2).sum(1), precision=EXACT)) / 2

    return _by_slabs(of_rows, (x,), sum(V.shape))


@partial(jax.jit, static_argnames="order")
def interaction_sparse(V: ArrayLike, indices: ArrayLike, values: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """`interaction` for rows given as indices and values, both (..., entries) and padded with value 0.

    A row names each feature once at most. One that names a feature outside V gives NaN.
    """
    (V, values), indices = _as_floats(V, values, order), jnp.asarray(indices)
    if indices.shape != values.shape or not indices.ndim or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"indices must be integers of shape {values.shape}, not {indices.dtype} {indices.shape}")

    def term(index: Array, value: Array) -> Array:
        value = jnp.where((value == 0) | ((index >= 0) & (index < len(V))), value, jnp.nan)
        return value[:, None] * V.at[index].get(mode="clip", wrap_negative_indices=False)

    return _by_slabs(
        lambda *rows: _anova(term, [part.T for part in rows], order),
        (indices, values),
        2 * V.shape[1] + indices.shape[-1],
    )


def interaction_gathered(vectors: Array, values: Float[Array, "entries rows"], order: int) -> Float[Array, " rows"]:
    """`interaction` for each entry's own vector: (entries, rows, rank), or (entries, rank) if the rows share them."""
    return _anova(lambda value, vector: value[:, None] * vector, (values, vectors), order)


def _anova(term: Callable[..., Float[Array, "rows rank"]], entries: Any, order: int) -> Float[Array, " rows"]:
    """The recursion. Unlike the difference of squares, it loses no digits when one feature is much the largest."""

    def take_in(sums: list[Array], entry: Any) -> tuple[list[Array], None]:
        new = term(*entry)
        return [sums[0] + new] + [own + lower * new for lower, own in pairwise(sums)], None

    zero = jnp.zeros_like(jax.eval_shape(term, *(jax.ShapeDtypeStruct(part.shape[1:], part.dtype) for part in entries)))
    sums, _ = jax.lax.scan(take_in, [zero] * order, entries, unroll=_UNROLLED_ENTRIES)
    return _sum_over_rank(sums[-1])


def _sum_over_rank(terms: Array) -> Array:
    """As a product with ones, since XLA's CPU reductions over a short last axis are several times slower."""
    rank = terms.shape[1]
    return terms[:, 0] if rank == 1 else jnp.matmul(terms, jnp.ones(rank, terms.dtype), precision=EXACT)


def _by_slabs(of_rows: Callable[..., Array], parts: tuple[Array, ...], numbers_per_row: int) -> Array:
    shape = parts[0].shape[:-1]
    rows = [part.reshape(math.prod(shape), part.shape[-1]) for part in parts]
    return scan_slabs(lambda _, slab, real: (None, of_rows(*slab)), None, rows, numbers_per_row)[1].reshape(shape)


def _as_floats(V: ArrayLike, x: ArrayLike, order: int) -> tuple[Array, Array]:
    V, x = jnp.asarray(V), jnp.asarray(x)
    if V.ndim != 2 or order < 1:
        raise ValueError(f"V must be (features, rank) and the order at least 1, not {V.shape} and {order}")
    dtype = jnp.result_type(float, V, x)
    return V.astype(dtype), x.astype(dtype)
