"""ŷ(x) = w₀ + Σⱼ wⱼxⱼ + the interactions of each order."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import rows_on_each_shard
from jaxproc.fm._interaction import Factors, interactions, sum_of_vectors
from jaxproc.fm._rows import Rows


class Params(NamedTuple):
    """Parameters of a factorization machine.

    Attributes:
        w0: A scalar.
        w: (features,).
        V: (features, rank); or (orders − 1, features, rank), with a matrix for each order from 2 up.
    """

    w0: Any
    w: Any
    V: Any


@jax.jit
@rows_on_each_shard
def predict(params: Params, rows: Rows) -> Float[Array, " n"]:
    """ŷ for each row, or (n, 2) for pairs. An empty row, and so a padding row, predicts w₀."""
    w, V = jnp.asarray(params.w), jnp.asarray(params.V)
    if w.shape != (rows.n_features,) or V.ndim not in (2, 3) or V.shape[-2] != rows.n_features:
        raise ValueError(f"w has shape {w.shape} and V {V.shape}, but the rows have {rows.n_features} features")
    return scores_of(params.w0, by_order(Params(params.w0, w, V)), rows)


def scores_of(w0: Any, factors: Factors, rows: Rows) -> Array:
    return w0 + _by_shelves(partial(interactions, factors), rows)


def row_sums(table: Float[Array, "features k"], rows: Rows) -> Float[Array, "n k"]:
    """Σⱼ table[j]·xⱼ for each row."""
    return _by_shelves(partial(sum_of_vectors, table), rows)


def _by_shelves(of_rows: Callable[[Array | None, Array], Array], rows: Rows) -> Array:
    parts = [of_rows(shelf.indices, shelf.values) for shelf in rows.shelves]
    if rows.shelves[0].rows is None:
        return parts[0]
    result = jnp.zeros((len(rows), *parts[0].shape[1:]), parts[0].dtype)
    places = jnp.concatenate(jax.tree.leaves([shelf.rows for shelf in rows.shelves]))
    return result.at[places].set(jnp.concatenate(parts), mode="drop")


def by_order(params: Params) -> Factors:
    """Each order of interaction, with its vectors. The linear term is that of order 1."""
    _, w, V = params
    return list(enumerate([w[:, None], *(V if V.ndim == w.ndim + 2 else [V])], 1))


def score(params: Params, indices: Array | None, values: Array) -> Array:
    """ŷ for rows with any leading axes. `indices` is None for dense ones."""
    return params.w0 + interactions(by_order(params), indices, values)
