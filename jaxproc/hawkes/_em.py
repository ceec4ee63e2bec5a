"""Expectation-maximisation for μ and A. The responsibilities are summed through R and never stored.

A[u,v] = Σ{i: sᵢ=u} Σ{j≠i: sⱼ=v} P[i,j] / c[u,v]        μ[u] = Σ{i: sᵢ=u} P[i,i] / (W·(end−start))
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.hawkes._events import Events, count_by_type
from jaxproc.hawkes._excitation import sweep
from jaxproc.hawkes._likelihood import baseline_entries, baseline_mass, compensator, offspring_mass
from jaxproc.hawkes._params import Params, align


class EMInfo(NamedTuple):
    log_likelihood: Float[Array, ""]
    """ℓ of the parameters that went into the step."""


@jax.jit
@on_each_shard
def init_params(events: Events) -> Params:
    """A start in any time unit: half of each type's events are background, and 1/β is the mean gap."""
    counts = jnp.maximum(count_by_type(events), 1)
    decay = counts.sum() / events.exposure.sum()
    baseline = jnp.outer(counts / 2, jnp.ones_like(events.exposure)) / baseline_mass(events).sum()
    adjacency = maximise(counts[:, None] / (2 * events.n_types), offspring_mass(decay, events))
    return Params(baseline, adjacency[None], decay[None]).squeeze()


@jax.jit
@on_each_shard
def em_step(params: Params, events: Events) -> tuple[Params, EMInfo]:
    """One EM update of μ and A, which never lowers ℓ. β stays, and so does any entry that is 0."""
    shapes = Params(*(jnp.asarray(part).shape for part in params))
    (baseline, adjacency, decays), events = aligned = align(params, events)

    def share_out(totals: Any, sums: Array, columns: Any, real: Array) -> tuple[Any, None]:
        types, entries, mask = columns
        from_background = take(baseline.ravel(), entries)
        rates = from_background + (take(adjacency.swapaxes(0, 1), types) * sums).sum((1, 2))
        rates = jnp.where(mask & real, rates, 1)
        per_rate = (mask & real) / rates
        immigrants = sum_by(from_background * per_rate, entries, baseline.size)
        pulls = sum_by(sums * per_rate[:, None, None], types, events.n_types)
        return jax.tree.map(jnp.add, totals, (jnp.log(rates).sum(), immigrants, pulls)), None

    columns = events.types, baseline_entries(events), events.mask
    zeros = jax.tree.map(jnp.zeros_like, (decays[0], baseline.ravel(), adjacency.swapaxes(0, 1)))
    log_rates, immigrants, pulls = events.shards.sum(sweep(decays, events, share_out, zeros, columns)[0])
    immigrants, exposure = immigrants.reshape(baseline.shape), baseline_mass(events)
    if shapes.baseline != baseline.shape:  # one rate for all cells
        immigrants, exposure = immigrants.sum(1), exposure.sum()
    masses = jax.lax.map(lambda decay: offspring_mass(decay, events), decays)

    updated = Params(
        maximise(immigrants, exposure).reshape(shapes.baseline),
        maximise(adjacency * pulls.swapaxes(0, 1), masses).reshape(shapes.adjacency),
        decays.reshape(shapes.decay),
    )
    return updated, EMInfo(log_rates - compensator(*aligned))


def maximise(expected: Array, price: Array, ridge: Array | None = None) -> Array:
    """The M-step: the θ that maximises expected·log θ − price·θ − ridge·θ²/2, and 0 where θ has no effect."""
    if ridge is not None:
        price = (price + jnp.sqrt(price**2 + 4 * ridge * expected)) / 2
    return jnp.where(price > 0, expected / jnp.where(price > 0, price, 1), 0)
