"""How far to shrink the network's correction at each lead, chosen on validation windows."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.graphgru._model.edges import Weights
from jaxproc.graphgru._model.network import Design, clamped, forecast_parts
from jaxproc.graphgru._model.windows import Windows, cut_windows
from jaxproc.graphgru._solvers.training import TrainState, lead_weights, microbatches, pointwise_losses

_FACTORS = np.linspace(0, 1, 5)

# A check then costs at most about a third of the 100 training steps before it.
_MOST_BATCHES = 96


def validate(state: TrainState, data: Windows, origins: np.ndarray, batch_size: int) -> tuple[float, np.ndarray]:
    """The averaged weights' loss under their best shrinkage, and that, as (horizon, 1, variables, outputs)."""
    batches = microbatches(origins[:: -(-len(origins) // (_MOST_BATCHES * batch_size))], batch_size, data)
    sums, counts = zip(*jax.device_get([_losses(state.averaged, state.design, data, *b) for b in batches]), strict=True)
    losses = np.sum(sums, 0, np.float64) * lead_weights(data.horizon)[:, None, None] / np.sum(counts, dtype=np.float64)
    shrinkage, total = np.empty(losses.shape[1:], data.values.dtype), 0.0
    for variable in range(losses.shape[2]):
        for outputs in slice(1), slice(1, None):  # the quantiles share one factor
            factors, loss = monotone_shrinkage(losses[:, :, variable, outputs].sum(-1))
            shrinkage[:, variable, outputs], total = factors[:, None], total + loss
    return total, shrinkage[:, None]


def monotone_shrinkage(losses: np.ndarray) -> tuple[np.ndarray, float]:
    """Dynamic programming: from (factors, horizon) losses, the best factors that never rise, and their total loss."""
    totals = losses.copy()
    for lead in range(losses.shape[1] - 2, -1, -1):
        best_later = np.minimum.accumulate(totals[:, lead + 1])
        totals[:, lead] += best_later
    chosen = [len(losses) - 1]
    for column in totals.T:
        chosen.append(int(column[: chosen[-1] + 1].argmin()))
    return _FACTORS[chosen[1:]], float(totals[:, 0].min())


@jax.jit
@on_each_shard
def _losses(weights: Weights, design: Design, data: Windows, origins: Array, used: Array) -> tuple[Array, Array]:
    """(factors, horizon, variables, outputs) sums over the windows that are `used`, and their count of targets."""
    batch = cut_windows(data, origins, used)
    base, correction = forecast_parts(weights, design, data, batch)

    def summed(factor: Array) -> Array:
        return pointwise_losses(clamped(base + factor * correction, batch, data), batch, design, data).sum((0, 2))

    return data.shards.sum((jax.lax.map(summed, _FACTORS.astype(base.dtype)), (~jnp.isnan(batch.future)).sum()))
