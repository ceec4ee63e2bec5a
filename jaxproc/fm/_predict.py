"""ŷ(x) = w₀ + Σⱼ wⱼxⱼ + the interactions of each order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.indexing import EXACT
from jaxproc.fm._interaction import interaction, interaction_sparse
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
def predict(params: Params, rows: Rows) -> Float[Array, " n"]:
    """ŷ for each row, or (n, 2) for pairs. An empty row, and so a padding row, predicts w₀."""
    w, V = jnp.asarray(params.w), jnp.asarray(params.V)
    if w.shape != (rows.n_features,) or V.ndim not in (2, 3) or V.shape[-2] != rows.n_features:
        raise ValueError(f"w has shape {w.shape} and V {V.shape}, but the rows have {rows.n_features} features")
    scores = [score(Params(params.w0, w, V), shelf.indices, shelf.values) for shelf in rows.shelves]
    if rows.shelves[0].rows is None:
        return scores[0]
    result = jnp.full((len(rows), *scores[0].shape[1:]), params.w0, scores[0].dtype)
    places = jnp.concatenate(jax.tree.leaves([shelf.rows for shelf in rows.shelves]))
    return result.at[places].set(jnp.concatenate(scores), mode="drop")


def by_order(V: Array) -> list[tuple[int, Array]]:
    """Each order of interaction, with its vectors."""
    return list(enumerate(V if V.ndim == 3 else [V], 2))


def score(params: Params, indices: Array | None, values: Array) -> Array:
    """ŷ for rows with any leading axes. `indices` is None for dense ones."""
    w0, w, V = params
    factors = by_order(V)
    if indices is None:
        return sum(
            (interaction(matrix, values, order) for order, matrix in factors),
            w0 + jnp.matmul(values, w, precision=EXACT),
        )
    # The linear term is the interaction of order 1.
    return sum(
        (interaction_sparse(matrix, indices, values, order) for order, matrix in [(1, w[:, None]), *factors]), w0
    )
