"""Each type's intensity, integrated over marks and places, between events: on a grid, and as time-rescaled residuals.

λᵤ(t) = W·μ[u] + Σ{j: tⱼ<t} A[u,sⱼ]·β·exp(−β(t−tⱼ))·⟨b[u],mⱼ⟩·size[j]
"""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, look_up
from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.boundary import past_of_shard, until_next_shard
from jaxproc.hawkes._model.clock import Clock
from jaxproc.hawkes._model.closures import lost_shares
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.excitation import Visit
from jaxproc.hawkes._model.histogram import Histogram, binned_excitation_at, binned_integrals
from jaxproc.hawkes._model.likelihood import sum_over_components
from jaxproc.hawkes._model.marks import SparseMarks, project
from jaxproc.hawkes._model.params import align
from jaxproc.hawkes._model.recurrence import Past, State, decayed_sums
from jaxproc.hawkes._model.space import AnyParams, in_time_alone


@jax.jit
@on_each_shard
def intensity_at(
    params: AnyParams,
    events: Events,
    times: ArrayLike,
    cells: ArrayLike | None = None,
    sequence: ArrayLike = 0,
    factors: ArrayLike | None = None,
) -> Float[Array, "times types"]:
    """λᵤ(t) = W·μ[u] + Σ{j: tⱼ<t} A[u,sⱼ]·β·exp(−β(t−tⱼ))·⟨b[u],mⱼ⟩·size[j], at any times.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        times: (times,), counted from the window's start.
        cells: (times,) their baseline cells, if there is a schedule.
        sequence: The number of the sequence that they lie in.
        factors: (times, types) the baseline's modulation at them, if it has one.

    Returns:
        (times, types), in events per unit time. In a closure, it is the rate that there would be without it.
    """
    params, events = align(*in_time_alone(params, events))
    times, (high, low, sequences) = jnp.asarray(times, events.dtype), events.clock
    if cells is None and events.cells is not None:
        raise ValueError("the events have a schedule, so give the cell of each time")
    if factors is None and events.modulation is not None:
        raise ValueError("the events' baseline has a modulation, so give its factors at each time")
    in_sequence = events.present if sequences is None else events.present & (sequences == sequence)
    elsewhere = jnp.inf if sequences is None else jnp.where(sequences < sequence, -jnp.inf, jnp.inf)
    last = jnp.searchsorted(jnp.where(in_sequence, high, elsewhere), times) - 1
    started = (last >= 0) & in_sequence[last]
    lags = jnp.where(started, (times - high[last]) - low[last], 0)

    def component(decay: Array, adjacency: Array) -> Array:
        def pick(found: Array, pending: Array, rows: Array, real: Array) -> tuple[Array, None]:
            return jnp.where((last >= rows[0])[:, None], pending.at[last - rows[0]].get(mode="clip"), found), None

        nothing = jnp.zeros((len(times), events.n_types), events.dtype)
        no_past = Past.empty(events.clock, (events.n_types,))  # each shard adds what its own events leave
        pending, _ = _scan_pending(decay, adjacency, events, pick, (no_past, nothing), jnp.arange(len(events)))
        return jnp.where(started, decay * jnp.exp(-decay * lags), 0)[:, None] * pending

    baseline = params.baseline.T[0 if cells is None else jnp.asarray(cells)] * (1 if factors is None else factors)
    if isinstance(params.decay, Histogram):
        clock = Clock(times, 0 * times, None if sequences is None else jnp.full_like(last, sequence))
        return events.mark_mass * baseline + binned_excitation_at(
            params.decay, params.adjacency, events, clock, last + 1
        )
    return events.mark_mass * baseline + events.shards.sum(sum_over_components(component, params))


@jax.jit
def residuals(params: AnyParams, events: Events, background: ArrayLike | None = None) -> Float[Array, " n"]:
    """Time-rescaled gaps: ∫ λᵤ dt from the previous event of each event's own type u.

    Under the model these are independent Exp(1) draws. Sequences count as laid end to end.

    Args:
        params: μ, A and β.
        events: The events, with their windows.
        background: (n,) the baseline's term of each integral. It is needed with a schedule, a modulation, closures
            or several sequences.

    Returns:
        (n,) in time order, with 0 for the rows that are not scored.
    """
    if background is None and jax.tree.leaves(
        (events.cells, events.modulation, events.closures, events.clock.sequence)
    ):
        raise ValueError("with a schedule or several sequences give background, or use HawkesProcess.residuals")
    if events.closures and events.shards:
        raise ValueError(
            "residuals of events with closures need them on one device; HawkesProcess.residuals sees to it"
        )
    integrals = _integrals(params, events, background is None)
    return jnp.where(events.mask, integrals if background is None else integrals + background, 0)


@rows_on_each_shard
def _integrals(params: AnyParams, events: Events, with_baseline: bool) -> Float[Array, " n"]:
    params, events = align(*in_time_alone(params, events))
    # The interval after each event runs to the next one or to the window's end, and starts no sooner than 0.
    following = jax.tree.map(lambda leaf: jnp.roll(leaf, -1), events.clock).since(events.clock)
    has_next = following.causal & (jnp.arange(len(events)) < len(events) - 1)
    until_start = jnp.where(events.times < 0, -events.times, 0)
    interval = jnp.where(has_next, following.time, events.until_end)
    if events.shards:
        beyond = until_next_shard(events)
        interval = jnp.where(beyond.causal, jnp.minimum(interval, beyond.time), interval)
    interval = jnp.maximum(interval - until_start, 0)

    # Each exponential carries an equal share of a constant baseline.
    binned = isinstance(params.decay, Histogram)
    rates = events.mark_mass * params.baseline[:, 0] * with_baseline / (1 if binned else len(params.decay))
    before_first = rates * jnp.maximum(events.shards.min(events.times[0]), 0)
    if binned:
        integrals = (
            binned_integrals(cast(Histogram, params.decay), params.adjacency, events) + interval[:, None] * rates
        )
        return _sum_between_events(before_first, integrals, events.types, events.mask)[1]

    def component(decay: Array, adjacency: Array) -> Array:
        def close(partial_sums: Array, pending: Array, columns: PyTree, real: Array) -> tuple[Array, Array]:
            interval, until_start, types, mask, lost = columns
            fraction = -jnp.expm1(-decay * interval) * jnp.exp(-decay * until_start)
            fraction = fraction if lost is None else jnp.maximum(fraction - lost, 0)
            integrals = fraction[:, None] * pending + interval[:, None] * rates
            return _sum_between_events(partial_sums, integrals, types, mask & real)

        def children(sums: Array) -> Array:
            return (adjacency * jnp.matmul(events.mark_moment, sums.T, precision=EXACT)).sum(1)

        past = past_of_shard(decay, events)
        past = past._replace(state=jax.tree.map(children, past.state))
        start = past, jnp.zeros_like(rates) if events.shards else before_first
        lost = events.closures and lost_shares(decay, events.closures)
        if lost is not None:  # less what is lost after the next event
            lost -= has_next * following.decay_factor(decay) * jnp.roll(lost, -1)
        columns = interval, until_start, events.types, events.mask, lost
        partial_sums, local = _scan_pending(decay, adjacency, events, close, start, columns)
        return local + _carried_into_shard(events, before_first, partial_sums) if events.shards else local

    return sum_over_components(component, params)


def _carried_into_shard(events: Events, before_first: Array, partial_sums: Array) -> Float[Array, " n"]:
    """For each type's first event in a shard, the part of its integral that lies in earlier shards."""
    rows = jnp.arange(len(events))
    firsts = jax.ops.segment_min(jnp.where(events.mask, rows, len(rows)), events.types, events.n_types)

    def carry_over(so_far: Array, shard: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(shard[0], 0, so_far) + shard[1], so_far

    _, carried = jax.lax.scan(carry_over, before_first, events.shards.gather((firsts < len(rows), partial_sums)))
    return jnp.zeros(len(rows), partial_sums.dtype).at[firsts].set(carried[events.shards.index], mode="drop")


def _sum_between_events(partial_sums: Array, integrals: Array, types: Array, mask: Array) -> tuple[Array, Array]:
    """Each type's intervals go into a bin for each of its events, and one more for after its last."""
    seen = jnp.cumsum(mask[:, None] & (types[:, None] == jnp.arange(len(partial_sums))), 0)
    last_bins = jnp.cumsum(seen[-1] + 1) - 1
    bins = last_bins - seen[-1] + seen
    sums = jnp.zeros(sum(integrals.shape), integrals.dtype).at[last_bins - seen[-1]].add(partial_sums)
    sums = sums.at[bins].add(integrals)
    return sums[last_bins], sums[jnp.take_along_axis(bins, types[:, None], 1)[:, 0] - 1]


def _scan_pending[Carry, Rows](
    decay: Array, adjacency: Array, events: Events, visit: Visit[Carry, Rows], start: tuple[Past, Carry], others: PyTree
) -> tuple[Carry, Rows]:
    """Thread `visit(carry, pending, columns, real)` through chunks of events, from a past and a first carry.

    `pending` is, just after each event, the expected number of direct children of each type still to come.
    """
    marks, moment = events.marks, events.mark_moment
    if isinstance(marks, SparseMarks):  # these cannot be cut into chunks
        marks = project(marks, moment, len(events))

    def run(carries: tuple[Past, Carry], chunk: PyTree, real: Array) -> tuple[tuple[Past, Carry], Rows]:
        clock, types, sizes, marks, columns = chunk
        overlap = marks if isinstance(events.marks, SparseMarks) else project(marks, moment, len(types))
        offspring = sizes[:, None] * look_up(adjacency.T, types) * overlap
        past, sums = decayed_sums(decay, carries[0], clock, offspring, State.of_event)
        carry, results = visit(carries[1], sums.total, columns, real)
        return (past, carry), results

    sizes = events.present if events.sizes is None else events.present * events.sizes
    rows = events.clock, events.types, sizes, marks, others
    (_, carry), results = scan_chunks(run, start, rows, 2 * events.n_types)
    return carry, results
