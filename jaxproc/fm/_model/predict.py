"""ŷ(x) = w₀ + Σⱼ wⱼxⱼ + the interactions of each order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import rows_on_each_shard
from jaxproc.fm._model.interaction import Factors, interactions
from jaxproc.fm._model.rows import Rows


class Params[Values](NamedTuple):
    """Parameters of a factorization machine, as JAX or NumPy arrays.

    Attributes:
        w0: The intercept, a scalar.
        w: (features,): the linear weights.
        V: (features, rank); or (orders − 1, features, rank), with a matrix for each order from 2 up.
    """

    w0: Values
    w: Values
    V: Values


@jax.jit
@rows_on_each_shard
def predict(params: Params, rows: Rows) -> Float[Array, " n"]:
    """The score ŷ(x) = w₀ + Σⱼ wⱼxⱼ + Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′, with the terms of any higher orders.

    Args:
        params: The model.
        rows: From `as_rows` or `as_pairs`.

    Returns:
        (n,) scores, or (n, 2) for pairs. An empty row, and so a padding row, predicts w₀.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import fm
        >>> params = fm.Params(0.5, np.array([1.0, 2.0]), np.ones((2, 1)))
        >>> fm.predict(params, fm.as_rows([[1, 0], [1, 1]])).tolist()
        [1.5, 4.5]
    """
    w, V = jnp.asarray(params.w), jnp.asarray(params.V)
    if w.shape != (rows.n_features,) or V.ndim not in (2, 3) or V.shape[-2] != rows.n_features:
        raise ValueError(f"w has shape {w.shape} and V {V.shape}, but the rows have {rows.n_features} features")
    return params.w0 + terms_of_rows(by_order(Params(params.w0, w, V)), rows)


def terms_of_rows(factors: Factors, rows: Rows) -> Array:
    """The sum of these factors' terms for each row, a length bucket at a time."""
    by_bucket = [interactions(factors, bucket.indices, bucket.values) for bucket in rows.buckets]
    if rows.buckets[0].rows is None:
        return by_bucket[0]
    result = jnp.zeros((len(rows), *by_bucket[0].shape[1:]), by_bucket[0].dtype)
    places = jnp.concatenate(jax.tree.leaves([bucket.rows for bucket in rows.buckets]))
    return result.at[places].set(jnp.concatenate(by_bucket), mode="drop")


def by_order(params: Params[Array]) -> list[tuple[int, Array]]:
    """Each order of interaction, with its vectors. The linear term is that of order 1."""
    _, w, V = params
    return list(enumerate([w[:, None], *(V if V.ndim == w.ndim + 2 else [V])], 1))


def score(params: Params[Array], indices: Array | None, values: Array) -> Array:
    """ŷ for rows with any leading axes. `indices` is None for dense ones."""
    return params.w0 + interactions(by_order(params), indices, values)
