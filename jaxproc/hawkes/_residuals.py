"""Each type's intensity, integrated over its marks, between events: on a grid, and as time-rescaled residuals.

λᵤ(t) = W·μ[u] + Σ{j: tⱼ<t} A[u,sⱼ]·β·exp(−β(t−tⱼ))·⟨b[u],mⱼ⟩·size[j]
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxproc._core.indexing import look_up
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._likelihood import sum_over_components
from jaxproc.hawkes._marks import project
from jaxproc.hawkes._params import Params, align
from jaxproc.hawkes._recurrence import Memory, Past, faded_sums


@jax.jit
def intensity_at(
    params: Params, events: Events, times: ArrayLike, cells: ArrayLike | None = None, sequence: ArrayLike = 0
) -> Float[Array, "times types"]:
    """λᵤ at times counted from the window's start. `cells` is their baseline cells, if there is a schedule."""
    params, events = align(params, events)
    times, (high, low, sequences) = jnp.asarray(times, events.dtype), events.clock
    if cells is None and events.cells is not None:
        raise ValueError("the events have a schedule, so give the cell of each time")
    own = events.present if sequences is None else events.present & (sequences == sequence)
    elsewhere = jnp.inf if sequences is None else jnp.where(sequences < sequence, -jnp.inf, jnp.inf)
    last = jnp.searchsorted(jnp.where(own, high, elsewhere), times) - 1
    started = (last >= 0) & own[last]
    lags = jnp.where(started, (times - high[last]) - low[last], 0)

    def component(decay: Array, adjacency: Array) -> Array:
        pending = _children_to_come(decay, adjacency, events)[last]
        return jnp.where(started, decay * jnp.exp(-decay * lags), 0)[:, None] * pending

    baseline = params.baseline.T[0 if cells is None else jnp.asarray(cells)]
    return events.mark_mass * baseline + sum_over_components(component, params)


@jax.jit
def residuals(params: Params, events: Events, background: ArrayLike | None = None) -> Float[Array, " n"]:
    """∫ λᵤ from the previous event of each event's own type u, in time order.

    Under the model these are independent Exp(1) draws. Sequences count as laid end to end. For several of
    them, or with a schedule, give the baseline's part of each integral as `background`.
    """
    params, events = align(params, events)
    if background is None and (events.cells is not None or events.clock.sequence is not None):
        raise ValueError("with a schedule or several sequences give background, or use HawkesProcess.residuals")
    # The stretch after each event runs to the next one or to the window's end, and starts no sooner than 0.
    following = jax.tree.map(lambda part: jnp.roll(part, -1), events.clock).since(events.clock)
    has_next = following.reaches & (jnp.arange(len(events)) < len(events) - 1)
    until_start = jnp.where(events.times < 0, -events.times, 0)
    stretch = jnp.maximum(jnp.where(has_next, following.time, events.until_end) - until_start, 0)

    def component(decay: Array, adjacency: Array) -> Array:
        born = -jnp.expm1(-decay * stretch) * jnp.exp(-decay * until_start)
        return born[:, None] * _children_to_come(decay, adjacency, events)

    # A type's stretches are summed into a bin for each of its events, and one more for after its last.
    is_own = events.mask[:, None] & (events.types[:, None] == jnp.arange(events.n_types))
    seen = jnp.cumsum(is_own, 0)
    first_bins = jnp.cumsum(seen[-1] + 1) - seen[-1] - 1
    integrals = sum_over_components(component, params)
    sums = jnp.zeros(len(events) + events.n_types, events.dtype)
    if background is None:
        rates = events.mark_mass * params.baseline[:, 0]
        integrals += stretch[:, None] * rates
        sums = sums.at[first_bins].add(rates * jnp.maximum(events.times[0], 0))
    sums = sums.at[first_bins + seen].add(integrals)
    own = sums[jnp.take_along_axis(first_bins + seen, events.types[:, None], 1)[:, 0] - 1]
    return jnp.where(events.mask, own if background is None else own + background, 0)


def _children_to_come(decay: Array, adjacency: Array, events: Events) -> Float[Array, "n types"]:
    """Just after each event: the direct children of each type that all events so far are still to have."""
    litters = look_up(adjacency.T, events.types) * project(events.marks, events.mark_moment, len(events))
    sizes = events.present if events.sizes is None else events.present * events.sizes
    past = Past.empty(events.clock, (events.n_types,))
    return faded_sums(decay, past, events.clock, sizes[:, None] * litters, Memory.of_event)[1].total
