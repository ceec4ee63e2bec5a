"""Where every solver starts, and the penalties that suit a matrix."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import sum_by
from jaxproc.fm._predict import Params
from jaxproc.fm._rows import Rows

_LINEAR_VARIANCE, _INTERACTION_VARIANCE = 0.5, 0.06


class Penalties(NamedTuple):
    """l2_reg_w·‖w‖² + l2_reg_V·‖V‖², beside a sum over the rows."""

    l2_reg_w: Float[Array, ""]
    l2_reg_V: Float[Array, "*orders"]

    @classmethod
    def of(cls, rows: Rows, rank: int, l2_reg_w: Any = None, l2_reg_V: Any = None, order: int = 2) -> "Penalties":
        """By default, those of priors under which each part of ŷ has a fixed variance, however long the rows are."""
        load = jnp.maximum(rows.for_training().row_load, 1)
        orders = np.arange(2, order + 1)
        sets = jnp.maximum(
            jnp.stack([math.prod(jnp.maximum(load - i, 0) / (i + 1) for i in range(m)) for m in orders]), 1
        )
        strength = 0.4 if rows.paired else 1  # the ranking loss is flatter, and the full penalty erases V
        l2_reg_w = strength * load / _LINEAR_VARIANCE if l2_reg_w is None else l2_reg_w
        l2_reg_V = (
            strength * ((sets * rank / _INTERACTION_VARIANCE) ** (1 / orders)).squeeze()
            if l2_reg_V is None
            else l2_reg_V
        )
        return cls(jnp.asarray(l2_reg_w, rows.dtype), jnp.asarray(l2_reg_V, rows.dtype))

    def by_line(self, lines: int) -> Float[Array, " 1+rank"]:
        """For the weights, and then each factor."""
        return jnp.where(jnp.arange(lines) == 0, self.l2_reg_w, self.l2_reg_V)


def normal_table(key: Array, height: int, width: int, dtype: Any) -> Float[Array, "height width"]:
    """Standard normal draws. Drawn with a short last axis, they take several times as long to compile."""
    return jax.random.normal(key, (-(-height * width // 256) * 256,), dtype)[: height * width].reshape(height, width)


def start(key: Array, rows: Rows, rank: int, order: int, init_stdev: Any) -> tuple[Params, Array | None]:
    """Small random parameters around the best constant model, and its cutpoints if there are classes."""
    if rank < 1 or order < 2:
        raise ValueError(f"the rank must be at least 1 and the order at least 2, not {rank} and {order}")
    columns = rows.for_training()
    # Long rows and large values start smaller, or their first scores would be far off.
    spread = init_stdev * (columns.counts > 0) / columns.scales / jnp.maximum(columns.row_load / 10, 1) ** 0.5
    draws = normal_table(key, rows.n_features, 1 + (order - 1) * rank, rows.dtype) * spread[:, None]
    V = draws[:, 1:]
    if order > 2:  # a product of more vectors needs longer ones, or it would start too flat to learn
        longer = [(init_stdev + 1e-12) ** (2 / own - 1) for own in range(2, order + 1)]
        V = V.reshape(-1, order - 1, rank).swapaxes(0, 1) * jnp.asarray(longer, rows.dtype)[:, None, None]
    if rows.n_classes is None:
        w0 = jnp.zeros((), rows.dtype) if rows.paired else rows.total(rows.targets) / rows.total_weight
        return Params(w0, draws[:, 0], V), None
    counts = rows.shards.sum(sum_by(rows.masked_weights, rows.targets, rows.n_classes)) + 1e-4 * rows.total_weight
    quantiles = ndtri(jnp.cumsum(counts)[:-1] / counts.sum())
    return Params(-quantiles[0], draws[:, 0], V), quantiles - quantiles[0]
