"""The log-likelihood and its parts.

λᵢ     = μ[sᵢ] + A[sᵢ]·R[i]
c[u,v] = Σ{j: sⱼ=v} (1 − exp(−β(end−tⱼ)))·⟨b[u],mⱼ⟩·size[j]
ℓ      = Σᵢ log λᵢ − W·(end−start)·Σᵤ μ[u] − Σᵤᵥ A[u,v]·c[u,v]
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import EXACT, look_up
from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc.hawkes._events import Events, sum_of_parents
from jaxproc.hawkes._excitation import excitation, excitation_through_sums
from jaxproc.hawkes._params import Params, align


@jax.jit
@on_each_shard
def log_likelihood(params: Params, events: Events) -> Float[Array, ""]:
    """ℓ: the total over the events, not a mean."""
    log_rates = jnp.log(jnp.where(events.mask, intensities(params, events), 1)).sum()
    return events.shards.sum(log_rates) - compensator(params, events)


@jax.jit
@rows_on_each_shard
def intensities(params: Params, events: Events) -> Float[Array, " n"]:
    """λᵢ, the intensity of each event's own type and mark just before it, in time order."""
    params, events = align(params, events)
    excited = sum_over_components(lambda decay, adjacency: excitation(decay, adjacency, events), params)
    return background(params, events) + excited


@jax.jit
@on_each_shard
def compensator(params: Params, events: Events) -> Float[Array, ""]:
    """The intensity's integral over the window, types and marks: the number of events to expect."""
    immigrants, children = _expected_counts(params, events)
    return immigrants.sum() + children.sum()


def exact_log_likelihood(params: Params, events: Events) -> float:
    """ℓ summed in float64 on the host. At a million events a float32 total resolves only 0.1."""
    rates, expected = _exact_terms(params, events)
    with np.errstate(divide="ignore"):
        log_rates = events.shards.processes.sum(np.log(events.shards.own_rows(rates), dtype=float).sum())
    return float(log_rates - sum(np.asarray(terms).sum(dtype=float) for terms in expected))


@jax.jit
def _exact_terms(params: Params, events: Events) -> tuple[Array, tuple[Array, Array]]:
    return _exact_rates(params, events), _expected_counts(params, events)


@rows_on_each_shard
def _exact_rates(params: Params, events: Events) -> Array:
    params, events = align(params, events)
    excited = sum_over_components(lambda decay, adjacency: excitation_through_sums(decay, adjacency, events), params)
    return jnp.where(events.mask, background(params, events) + excited, 1)


@on_each_shard
def _expected_counts(params: Params, events: Events) -> tuple[Array, Array]:
    params, events = align(params, events)
    excited = sum_over_components(lambda decay, adjacency: adjacency * offspring_mass(decay, events), params)
    return params.baseline * baseline_mass(events), excited


def background(params: Params, events: Events) -> Float[Array, " n"]:
    """μ at each event, for expanded parameters."""
    return look_up(params.baseline.ravel(), baseline_entries(events))


def baseline_entries(events: Events) -> Int[Array, " n"]:
    """Each event's place in a flattened (types, cells) table."""
    return events.types if events.cells is None else events.types * len(events.exposure) + events.cells


def baseline_mass(events: Events) -> Float[Array, " cells"]:
    """What one unit of baseline adds to the compensator."""
    return events.mark_mass * events.exposure


def offspring_mass(decay: Float[Array, ""], events: Events) -> Float[Array, "types types"]:
    """c: what one unit of adjacency adds to the compensator."""

    def inside(times: Array, until_end: Array) -> Array:
        until_start = jnp.where(times < 0, -times, 0)  # history only
        return -jnp.expm1(-decay * (until_end - until_start)) * jnp.exp(-decay * until_start)

    parents = sum_of_parents(events, inside, (events.times, events.until_end))
    return events.shards.sum(jnp.matmul(events.mark_moment, parents.T, precision=EXACT))


def sum_over_components(term: Callable[[Array, Array], Array], params: Params) -> Array:
    """Σₖ term(βₖ, Aₖ) for expanded parameters, one component at a time to bound the memory."""
    first = params.decay[0], params.adjacency[0]
    if len(params.decay) == 1:
        return term(*first)
    zero = jnp.zeros_like(jax.eval_shape(term, *first))
    add = jax.checkpoint(lambda total, component: (total + term(*component), None))
    return jax.lax.scan(add, zero, (params.decay, params.adjacency))[0]
