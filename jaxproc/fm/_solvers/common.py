"""What every solver shares: its starting parameters, its default penalties, and its report of a step."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxproc._core.loop import Status
from jaxproc.fm._model.predict import Params
from jaxproc.fm._model.rows import Rows

_LINEAR_VARIANCE, _INTERACTION_VARIANCE = 0.5, 0.06


class StepInfo(NamedTuple):
    """What a solver reports of one step.

    Attributes:
        objective: Σ weight·deviance, plus any penalties. The deviance is the squared error, or −2·log probability.
        status: `Status.RUNNING`, or `Status.NOT_FINITE` if the fit has diverged.
    """

    objective: Float[Array, ""]
    status: Int[Array, ""]

    @classmethod
    def of(cls, objective: Array) -> Self:
        """Report a step.

        Args:
            objective: A scalar.

        Returns:
            The objective, with the status that it implies.
        """
        return cls(objective, jnp.where(jnp.isfinite(objective), Status.RUNNING, Status.NOT_FINITE).astype(jnp.int32))


class Penalties(NamedTuple):
    """l2_reg_w·‖w‖² + l2_reg_V·‖V‖², beside a sum over the rows."""

    l2_reg_w: Float[Array, ""]
    l2_reg_V: Float[Array, "*orders"]

    @classmethod
    def of(cls, rows: Rows, rank: int, on_w: ArrayLike | None, on_V: ArrayLike | None, order: int = 2) -> Self:
        """By default, those of priors under which each term of ŷ has a fixed variance, however long the rows are."""
        length, orders = jnp.maximum(rows.for_training().row_length, 1), np.arange(2, order + 1)
        binomials = [math.prod(jnp.maximum(length - i, 0) / (i + 1) for i in range(m)) for m in orders]
        n_sets, scale = jnp.maximum(jnp.stack(binomials), 1), rows.likelihood.penalty_scale
        on_w = scale * length / _LINEAR_VARIANCE if on_w is None else on_w
        on_V = scale * ((n_sets * rank / _INTERACTION_VARIANCE) ** (1 / orders)).squeeze() if on_V is None else on_V
        return cls(jnp.asarray(on_w, rows.dtype), jnp.asarray(on_V, rows.dtype))

    def for_table(self, width: int) -> Float[Array, " 1+rank"]:
        """For the weights, and then each factor."""
        return jnp.where(jnp.arange(width) == 0, self.l2_reg_w, self.l2_reg_V)


def normal_table(key: Array, height: int, width: int, dtype: np.dtype) -> Float[Array, "height width"]:
    """Standard normal draws. Drawn with a short last axis, they take several times as long to compile."""
    return jax.random.normal(key, (-(-height * width // 256) * 256,), dtype)[: height * width].reshape(height, width)


def start(key: Array, rows: Rows, rank: int, order: int, init_stdev: ArrayLike) -> tuple[Params, Array | None]:
    """Small random parameters around the best constant model, and its cutpoints if there are classes."""
    if rank < 1 or order < 2:
        raise ValueError(f"the rank must be at least 1 and the order at least 2, not {rank} and {order}")
    columns = rows.for_training()
    # Long rows and large values start smaller, or their first scores would be far off.
    stdevs = init_stdev * (columns.counts > 0) / columns.scales / jnp.maximum(columns.row_length / 10, 1) ** 0.5
    draws = normal_table(key, rows.n_features, 1 + (order - 1) * rank, rows.dtype) * stdevs[:, None]
    V = draws[:, 1:]
    if order > 2:  # a product of more vectors needs longer ones, or it would start too flat to learn
        longer = [(init_stdev + 1e-12) ** (2 / m - 1) for m in range(2, order + 1)]
        V = V.reshape(-1, order - 1, rank).swapaxes(0, 1) * jnp.asarray(longer, rows.dtype)[:, None, None]
    w0, cutpoints = rows.likelihood.initial(rows)
    return Params(w0, draws[:, 0], V), cutpoints
