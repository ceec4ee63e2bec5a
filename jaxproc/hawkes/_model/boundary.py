"""What crosses from one shard of events to the next. A shard is a stretch of time, with any padding at its end.

Each shard sums what its own events leave, and those (types, width) sums are all that the others see of it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import ONE_DEVICE, WHOLE
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.clock import Lag
from jaxproc.hawkes._model.events import Closures, Events, sum_of_parents
from jaxproc.hawkes._model.marks import SparseMarks
from jaxproc.hawkes._model.recurrence import Past, State


def past_of_shard(decay: Float[Array, ""], events: Events) -> Past:
    """Σⱼ exp(−β(t−tⱼ))·size[j]·mⱼ by type over all earlier shards, at the time t of this one's first row."""
    if not events.shards:
        return Past.empty(events.clock, events.mark_moment.shape)
    shards, first = events.shards, events.clock.at(0)
    last = events.clock.at(jnp.where(events.present, jnp.arange(len(events)), 0).max())

    def decayed_sum(factor: Callable[[Lag, Array], Array]) -> Array:
        columns = events.clock, events.present
        return sum_of_parents(events, lambda clock, present: present * factor(last.since(clock), decay), columns)

    states, ends = shards.gather((State(decayed_sum(Lag.strict_decay_factor), decayed_sum(Lag.decay_factor)), last))
    since = first.since(ends)
    before = (jnp.arange(shards.count) < shards.index)[:, None, None]
    carried = states.after(since.decay_factor(decay), since.tied)
    return Past(jax.tree.map(lambda each: jnp.where(before, each, 0).sum(0), carried), first)


def from_earlier_shards(decay: Float[Array, ""], events: Events, read: Callable[[Array], Array]) -> Array:
    """Each event's excitation by the earlier shards, where `read` gives each event's share of their sums."""
    past = past_of_shard(decay, events)
    since = events.clock.since(past.time)
    return jax.tree.map(read, past.state).after(since.decay_factor(decay), since.tied).earlier


def until_next_shard(events: Events) -> Lag:
    """From each row to the first event in the shards that follow. It is not causal if there is none."""
    shards = events.shards
    starts, filled = shards.gather((events.clock.at(jnp.argmax(events.present)), events.present.any()))
    later = filled & (jnp.arange(shards.count) > shards.index)
    time, causal = starts.at(jnp.argmax(later)).since(events.clock)
    return Lag(time * later.any(), causal & later.any())


def on_all_events[Kernel: Callable[..., PyTree]](kernel: Kernel) -> Kernel:
    """For a kernel of pairs of events, which may lie in any two shards. Every device gets a copy of them all."""

    @wraps(kernel)
    def call(*arguments: object, **options: object) -> PyTree:
        return kernel(*map(all_gathered, arguments), **{name: all_gathered(value) for name, value in options.items()})

    return cast(Kernel, on_each_shard(call, WHOLE))


def all_gathered[Value](events: Value) -> Value:
    if not (isinstance(events, Events) and events.shards):
        return events
    shards, marks = events.shards, events.marks
    events.shards.processes.require_alone("events")
    if isinstance(marks, SparseMarks):
        rows = marks.rows + shards.index * len(events)
        rows, columns, values = shards.concatenate((rows, marks.columns, marks.values))
        marks = SparseMarks(rows, columns, values, jnp.argsort(columns), (shards.count * len(events), marks.shape[1]))
    else:
        marks = shards.concatenate(marks)
    names = "clock", "until_end", "types", "mask", "sizes", "cells", "rows", "magnitudes"
    joined = shards.concatenate({name: getattr(events, name) for name in names})
    places = events.places and events.places.with_rows(shards.concatenate)
    if modulation := events.modulation:
        joined["modulation"] = modulation._replace(factors=shards.concatenate(modulation.factors))
    if closures := events.closures:
        joined["closures"] = Closures(*shards.concatenate(closures[:2]), *closures[2:])
    return replace(events, **joined, marks=marks, places=places, shards=ONE_DEVICE)
