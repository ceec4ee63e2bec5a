"""Each type's intensity, integrated over its marks, between events: on a grid, and as time-rescaled residuals.

λᵤ(t) = W·μ[u] + Σ{j: tⱼ<t} A[u,sⱼ]·β·exp(−β(t−tⱼ))·⟨b[u],mⱼ⟩·size[j]
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxproc._core.indexing import look_up
from jaxproc._core.slabs import scan_slabs
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._likelihood import sum_over_components
from jaxproc.hawkes._marks import SparseMarks, project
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
        def pick(found: Array, pending: Array, rows: Array, real: Array) -> tuple[Array, None]:
            return jnp.where((last >= rows[0])[:, None], pending.at[last - rows[0]].get(mode="clip"), found), None

        nothing = jnp.zeros((len(times), events.n_types), events.dtype)
        pending, _ = _scan_children_to_come(decay, adjacency, events, pick, nothing, jnp.arange(len(events)))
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

    # Each component carries an equal part of a constant baseline.
    rates = events.mark_mass * params.baseline[:, 0] * (background is None) / len(params.decay)

    def component(decay: Array, adjacency: Array) -> Array:
        def close(unclosed: Array, pending: Array, columns: Any, real: Array) -> tuple[Array, Array]:
            stretch, until_start, types, mask = columns
            born = -jnp.expm1(-decay * stretch) * jnp.exp(-decay * until_start)
            return _sum_between_events(unclosed, born[:, None] * pending + stretch[:, None] * rates, types, mask & real)

        before_first = rates * jnp.maximum(events.times[0], 0)
        columns = stretch, until_start, events.types, events.mask
        return _scan_children_to_come(decay, adjacency, events, close, before_first, columns)[1]

    own = sum_over_components(component, params)
    return jnp.where(events.mask, own if background is None else own + background, 0)


def _sum_between_events(unclosed: Array, integrals: Array, types: Array, mask: Array) -> tuple[Array, Array]:
    """Each type's stretches go into a bin for each of its events, and one more for after its last."""
    seen = jnp.cumsum(mask[:, None] & (types[:, None] == jnp.arange(len(unclosed))), 0)
    last_bins = jnp.cumsum(seen[-1] + 1) - 1
    bins = last_bins - seen[-1] + seen
    sums = jnp.zeros(sum(integrals.shape), integrals.dtype).at[last_bins - seen[-1]].add(unclosed)
    sums = sums.at[bins].add(integrals)
    return sums[last_bins], sums[jnp.take_along_axis(bins, types[:, None], 1)[:, 0] - 1]


def _scan_children_to_come(
    decay: Array, adjacency: Array, events: Events, visit: Callable[..., Any], carry: Any, columns: Any
) -> tuple[Any, Any]:
    """Thread `visit(carry, pending, columns, real)` through slabs of events.

    `pending` is, just after each event, the direct children of each type that all so far are still to have.
    """
    marks, moment = events.marks, events.mark_moment
    if isinstance(marks, SparseMarks):  # these cannot be cut into slabs
        marks = project(marks, moment, len(events))

    def run(carries: tuple[Past, Any], slab: Any, real: Array) -> tuple[Any, Any]:
        clock, types, sizes, marks, columns = slab
        reach = marks if isinstance(events.marks, SparseMarks) else project(marks, moment, len(types))
        litters = sizes[:, None] * look_up(adjacency.T, types) * reach
        past, sums = faded_sums(decay, carries[0], clock, litters, Memory.of_event)
        carry, results = visit(carries[1], sums.total, columns, real)
        return (past, carry), results

    sizes = events.present if events.sizes is None else events.present * events.sizes
    rows, start = (events.clock, events.types, sizes, marks, columns), Past.empty(events.clock, (events.n_types,))
    (_, carry), results = scan_slabs(run, (start, carry), rows, 2 * events.n_types)
    return carry, results
