"""What crosses from one shard of events to the next. A shard is a stretch of time, with any padding at its end.

Each shard sums what its own events leave, and those (types, width) sums are all that the others see of it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import ONE_DEVICE, WHOLE
from jaxproc.hawkes._clock import Lag
from jaxproc.hawkes._events import Events, sum_of_parents
from jaxproc.hawkes._marks import SparseMarks
from jaxproc.hawkes._recurrence import Memory, Past


def past_of_shard(decay: Float[Array, ""], events: Events) -> Past:
    """Σⱼ exp(−β(t−tⱼ))·size[j]·mⱼ by type over all earlier shards, at the time t of this one's first row."""
    if not events.shards:
        return Past.empty(events.clock, events.mark_moment.shape)
    shards, first = events.shards, events.clock.at(0)
    last = events.clock.at(jnp.where(events.present, jnp.arange(len(events)), 0).max())

    def left_by(fade: Callable[[Lag, Array], Array]) -> Array:
        return sum_of_parents(events, lambda clock, present: present * fade(last.since(clock), decay), columns)

    columns = events.clock, events.present
    own = Memory(left_by(Lag.strict_fade), left_by(Lag.fade))
    left, ends = shards.gather((own, last))
    since = first.since(ends)
    before = (jnp.arange(shards.count) < shards.index)[:, None, None]
    seen = left.after(since.fade(decay), since.tied)
    return Past(jax.tree.map(lambda each: jnp.where(before, each, 0).sum(0), seen), first)


def felt(decay: Float[Array, ""], events: Events, read: Callable[[Array], Array]) -> Array:
    """What each event feels of the earlier shards, where `read` gives each event's share of their sums."""
    past = past_of_shard(decay, events)
    since = events.clock.since(past.time)
    return jax.tree.map(read, past.memory).after(since.fade(decay), since.tied).earlier


def until_next_shard(events: Events) -> Lag:
    """From each row to the first event in the shards that follow. It reaches nowhere if there is none."""
    shards = events.shards
    starts, filled = shards.gather((events.clock.at(jnp.argmax(events.present)), events.present.any()))
    later = filled & (jnp.arange(shards.count) > shards.index)
    time, reaches = starts.at(jnp.argmax(later)).since(events.clock)
    return Lag(time * later.any(), reaches & later.any())


def on_all_events[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    """For a kernel of pairs of events, which may lie in any two shards. Every device gets a copy of them all."""

    def whole(own: Any) -> Any:
        return _joined(own) if isinstance(own, Events) and own.shards else own

    @wraps(kernel)
    def call(*arguments: Any, **options: Any) -> Any:
        return kernel(*map(whole, arguments), **{name: whole(own) for name, own in options.items()})

    return cast(Kernel, on_each_shard(call, WHOLE))


def _joined(events: Events) -> Events:
    shards, marks = events.shards, events.marks
    events.require_one_process()
    if isinstance(marks, SparseMarks):
        rows, columns, values = shards.concatenate(
            (marks.rows + shards.index * len(events), marks.columns, marks.values)
        )
        marks = SparseMarks(rows, columns, values, jnp.argsort(columns), (shards.count * len(events), marks.shape[1]))
    else:
        marks = shards.concatenate(marks)
    names = "clock", "until_end", "types", "mask", "sizes", "cells", "rows"
    joined = shards.concatenate({name: getattr(events, name) for name in names})
    return replace(events, **joined, marks=marks, shards=ONE_DEVICE)
