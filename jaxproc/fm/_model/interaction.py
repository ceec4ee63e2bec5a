"""The interaction terms of a factorization machine.

Order 2 is Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′. Order m sums Σ_f Π vⱼf·xⱼ over all sets of m distinct features: the ANOVA
kernel, whose recursion takes in one feature at a time (Blondel et al. 2016).

    a[m] ← a[m] + a[m−1]·vⱼf·xⱼ,    a[0] = 1
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.distribution.shard_maps import by_batch, left_to_xla
from jaxproc._core.xla.backend import unfused

# A row of up to this many entries is one pass. A longer one is a loop, or compiling would be slow.
_FUSED_ENTRIES = 16

type Order = int | tuple[int, ...]
"""One for all of a matrix's factors, or one for each."""
type Factors = Sequence[tuple[Order, Float[Array, "features rank ..."]]]
"""Vectors with their order. Any further axis holds other models, side by side."""


@partial(jax.jit, static_argnames="order")
def interaction(V: ArrayLike, x: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """The interaction term of exactly this order, for dense rows: Σ_f Π vⱼf·xⱼ over all sets of `order` features.

    Order 2 is two matrix products: ½ Σ_f [(Σⱼ vⱼf xⱼ)² − Σⱼ vⱼf² xⱼ²].

    Args:
        V: (features, rank): a vector for each feature.
        x: (..., features): the rows.
        order: The number of distinct features in each product.

    Returns:
        (...,): the term for each row.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import fm
        >>> V = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
        >>> float(fm.interaction(V, np.array([0.0, 1.0, 1.0])))  # ⟨v₁,v₂⟩
        3.0
    """
    V, x = _as_floats(V, x, order)
    if x.shape[-1:] != V.shape[:1]:
        raise ValueError(f"x has shape {x.shape}, but V has {len(V)} features")
    return interactions([(order, V)], None, x)


@partial(jax.jit, static_argnames="order")
def interaction_sparse(V: ArrayLike, indices: ArrayLike, values: ArrayLike, order: int = 2) -> Float[Array, "..."]:
    """`interaction` for rows given as indices and values, in time linear in their entries.

    Args:
        V: (features, rank): a vector for each feature.
        indices: (..., entries): each entry's feature. A row names each feature once at most.
        values: (..., entries), padded with 0.
        order: The number of distinct features in each product.

    Returns:
        (...,): the term for each row, or NaN for a row that names a feature outside V.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import fm
        >>> V = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
        >>> float(fm.interaction_sparse(V, np.array([1, 2]), np.ones(2)))  # ⟨v₁,v₂⟩
        3.0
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


def _interactions(orders: Sequence[Order], vectors: Sequence[Array], entries: tuple[Array | None, Array]) -> Array:
    dtype, (*shape, width) = jnp.result_type(float, entries[1], *vectors), entries[1].shape
    factors = list(zip(orders, vectors, strict=True))

    def of_rows(indices: Array | None, values: Array) -> Array:
        term = _dense if indices is None else partial(_sparse, indices)
        return reduce(jnp.add, (term(values.astype(dtype), order, V.astype(dtype)) for order, V in factors))

    rows = jax.tree.map(lambda leaf: leaf.reshape(math.prod(shape), width), entries)
    if left_to_xla(entries):  # to cut chunks from rows that are split, it would gather them
        results = of_rows(*rows)
    else:
        numbers_per_row = max(V[0].size for V in vectors) + width
        results = scan_chunks(lambda _, chunk, real: (None, of_rows(*chunk)), None, rows, numbers_per_row)[1]
    return results.reshape((*shape, *results.shape[1:]))


def interaction_gathered(vectors: Array, values: Float[Array, "entries rows"], order: int) -> Float[Array, " rows"]:
    """`interaction` for a vector gathered for each entry: (entries, rows, rank)."""
    return _sum_over_rank(_anova(lambda value, vector: value[:, None] * vector, (values, vectors), order)[-1])


def _dense(x: Array, order: Order, V: Array) -> Array:
    if isinstance(order, tuple):
        return reduce(jnp.add, (_dense(x, m, V[:, np.equal(order, m)]) for m in sorted(set(order))))
    flat, shape = V.reshape(len(V), -1), (len(x), *V.shape[1:])
    if order > 2:
        return _sum_over_rank(_anova(jnp.outer, (x.T, flat), order)[-1].reshape(shape))
    sums = _sum_over_rank(jnp.matmul(x, flat, precision=EXACT).reshape(shape) ** order)
    return sums if order == 1 else (sums - jnp.matmul(x**2, (V**2).sum(1), precision=EXACT)) / 2


def _sparse(indices: Array, values: Array, order: Order, V: Array) -> Array:
    orders = np.broadcast_to(order, V.shape[:0:-1]).T.ravel()

    def term(index: Array, value: Array) -> Array:
        value = jnp.where((value == 0) | ((index >= 0) & (index < len(V))), value, jnp.nan)
        return value[:, None] * V.reshape(len(V), -1).at[index].get(mode="clip", wrap_negative_indices=False)

    # Left to itself, XLA would hand the recursion to the library that sums, and store every lookup for it.
    @unfused
    def terms() -> Array:
        *lower, result = _anova(term, (indices.T, values.T), orders.max())
        for m in set(orders) - {orders.max()}:
            result = jnp.where(orders == m, lower[m - 1], result)
        return result

    return _sum_over_rank(terms().reshape(len(values), *V.shape[1:]))


def _anova(term: Callable[..., Array], entries: tuple[Array, Array], order: int) -> list[Array]:
    """Each order's sums. Unlike the difference of squares, they lose no digits to one large feature."""

    def take_in(sums: list[Array], entry: tuple[Array, Array]) -> tuple[list[Array], None]:
        new = term(*entry)
        return [sums[0] + new] + [higher + lower * new for lower, higher in pairwise(sums)], None

    zero = jnp.zeros_like(jax.eval_shape(term, *(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in entries)))
    return jax.lax.scan(take_in, [zero] * order, entries, unroll=len(entries[0]) <= _FUSED_ENTRIES or 4)[0]


def _sum_over_rank(terms: Float[Array, "rows rank ..."]) -> Array:
    """A last axis is summed by a product with ones, since XLA's CPU reductions over a short one are much slower."""
    rank = terms.shape[1]
    if rank == 1 or terms.ndim > 2:
        return terms.sum(1)
    return jnp.matmul(terms, jnp.ones(rank, terms.dtype), precision=EXACT)


def _as_floats(V: ArrayLike, x: ArrayLike, order: int) -> tuple[Array, Array]:
    V, x = jnp.asarray(V), jnp.asarray(x)
    if V.ndim != 2 or order < 1:
        raise ValueError(f"V must be (features, rank) and the order at least 1, not {V.shape} and {order}")
    dtype = jnp.result_type(float, V, x)
    return V.astype(dtype), x.astype(dtype)
