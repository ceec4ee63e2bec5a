"""Each type's intensity, integrated over its marks, between events: on a grid, and as time-rescaled residuals.

λᵤ(t) = W·μ[u] + Σ{j: tⱼ<t} A[u,sⱼ]·β·exp(−β(t−tⱼ))·⟨b[u],mⱼ⟩·size[j]
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, look_up
from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc.hawkes._boundary import past_of_shard, until_next_shard
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._likelihood import sum_over_components
from jaxproc.hawkes._marks import SparseMarks, project
from jaxproc.hawkes._params import Params, align
from jaxproc.hawkes._recurrence import Memory, Past, faded_sums


@jax.jit
@on_each_shard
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
        no_past = Past.empty(events.clock, (events.n_types,))  # each shard adds what its own events leave
        pending, _ = _scan_children_to_come(decay, adjacency, events, pick, (no_past, nothing), jnp.arange(len(events)))
        return jnp.where(started, decay * jnp.exp(-decay * lags), 0)[:, None] * pending

    baseline = params.baseline.T[0 if cells is None else jnp.asarray(cells)]
    return events.mark_mass * baseline + events.shards.sum(sum_over_components(component, params))


@jax.jit
def residuals(params: Params, events: Events, background: ArrayLike | None = None) -> Float[Array, " n"]:
    """∫ λᵤ from the previous event of each event's own type u, in time order.

    Under the model these are independent Exp(1) draws. Sequences count as laid end to end. For several of
    them, or with a schedule, give the baseline's part of each integral as `background`.
    """
    if background is None and (events.cells is not None or events.clock.sequence is not None):
        raise ValueError("with a schedule or several sequences give background, or use HawkesProcess.residuals")
    own = _integrals(params, events, background is None)
    return jnp.where(events.mask, own if background is None else own + background, 0)


@rows_on_each_shard
def _integrals(params: Params, events: Events, with_baseline: bool) -> Float[Array, " n"]:
    params, events = align(params, events)
    # The stretch after each event runs to the next one or to the window's end, and starts no sooner than 0.
    following = jax.tree.map(lambda part: jnp.roll(part, -1), events.clock).since(events.clock)
    has_next = following.reaches & (jnp.arange(len(events)) < len(events) - 1)
    until_start = jnp.where(events.times < 0, -events.times, 0)
    stretch = jnp.where(has_next, following.time, events.until_end)
    if events.shards:
        beyond = until_next_shard(events)
        stretch = jnp.where(beyond.reaches, jnp.minimum(stretch, beyond.time), stretch)
    stretch = jnp.maximum(stretch - until_start, 0)

    # Each component carries an equal part of a constant baseline.
    rates = events.mark_mass * params.baseline[:, 0] * with_baseline / len(params.decay)
    before_first = rates * jnp.maximum(events.shards.min(events.times[0]), 0)

    def component(decay: Array, adjacency: Array) -> Array:
        def close(unclosed: Array, pending: Array, columns: Any, real: Array) -> tuple[Array, Array]:
            stretch, until_start, types, mask = columns
            born = -jnp.expm1(-decay * stretch) * jnp.exp(-decay * until_start)
            return _sum_between_events(unclosed, born[:, None] * pending + stretch[:, None] * rates, types, mask & real)

        def children(sums: Array) -> Array:
            return (adjacency * jnp.matmul(events.mark_moment, sums.T, precision=EXACT)).sum(1)

        past = past_of_shard(decay, events)
        past = past._replace(memory=jax.tree.map(children, past.memory))
        start = past, jnp.zeros_like(rates) if events.shards else before_first
        columns = stretch, until_start, events.types, events.mask
        unclosed, own = _scan_children_to_come(decay, adjacency, events, close, start, columns)
        return own + _left_open_before(events, before_first, unclosed) if events.shards else own

    return sum_over_components(component, params)


def _left_open_before(events: Events, before_first: Array, unclosed: Array) -> Float[Array, " n"]:
    """For each type's first event in a shard, the part of its integral that lies in earlier shards."""
    rows = jnp.arange(len(events))
    firsts = jax.ops.segment_min(jnp.where(events.mask, rows, len(rows)), events.types, events.n_types)

    def carry_over(so_far: Array, shard: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(shard[0], 0, so_far) + shard[1], so_far

    _, left_open = jax.lax.scan(carry_over, before_first, events.shards.gather((firsts < len(rows), unclosed)))
    return jnp.zeros(len(rows), unclosed.dtype).at[firsts].set(left_open[events.shards.index], mode="drop")


def _sum_between_events(unclosed: Array, integrals: Array, types: Array, mask: Array) -> tuple[Array, Array]:
    """Each type's stretches go into a bin for each of its events, and one more for after its last."""
    seen = jnp.cumsum(mask[:, None] & (types[:, None] == jnp.arange(len(unclosed))), 0)
    last_bins = jnp.cumsum(seen[-1] + 1) - 1
    bins = last_bins - seen[-1] + seen
    sums = jnp.zeros(sum(integrals.shape), integrals.dtype).at[last_bins - seen[-1]].add(unclosed)
    sums = sums.at[bins].add(integrals)
    return sums[last_bins], sums[jnp.take_along_axis(bins, types[:, None], 1)[:, 0] - 1]


def _scan_children_to_come(
    decay: Array, adjacency: Array, events: Events, visit: Callable[..., Any], start: tuple[Past, Any], columns: Any
) -> tuple[Any, Any]:
    """Thread `visit(carry, pending, columns, real)` through chunks of events, from a past and a first carry.

    `pending` is, just after each event, the direct children of each type that all so far are still to have.
    """
    marks, moment = events.marks, events.mark_moment
    if isinstance(marks, SparseMarks):  # these cannot be cut into chunks
        marks = project(marks, moment, len(events))

    def run(carries: tuple[Past, Any], chunk: Any, real: Array) -> tuple[Any, Any]:
        clock, types, sizes, marks, columns = chunk
        reach = marks if isinstance(events.marks, SparseMarks) else project(marks, moment, len(types))
        litters = sizes[:, None] * look_up(adjacency.T, types) * reach
        past, sums = faded_sums(decay, carries[0], clock, litters, Memory.of_event)
        carry, results = visit(carries[1], sums.total, columns, real)
        return (past, carry), results

    sizes = events.present if events.sizes is None else events.present * events.sizes
    rows = events.clock, events.types, sizes, marks, columns
    (_, carry), results = scan_chunks(run, start, rows, 2 * events.n_types)
    return carry, results
