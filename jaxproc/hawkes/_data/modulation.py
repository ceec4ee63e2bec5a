"""A `Calendar` as the kernels take it: each event's factor on the baseline, and the closures after it."""

from typing import Any

import numpy as np

from jaxproc._core.arrays.padding import bucket_size, padded
from jaxproc._core.distribution.shards import Shards
from jaxproc.hawkes._data.calendars import Calendar, Numbers
from jaxproc.hawkes._model.clock import Clock, high_and_low
from jaxproc.hawkes._model.events import Closures, Events, Modulation


def modulation_of(calendar: Calendar, steps: np.ndarray, types: np.ndarray, like: Events) -> Modulation:
    """`steps` and `types` are those of this process's events."""
    factors, means = calendar.factors[calendar.groups[types], steps], calendar.mean_factors.astype(like.dtype)
    return like.shards.join([Modulation._make((rows, means)) for rows in _by_shard(factors, 1, like.dtype, like)])


def closures_of(calendar: Calendar, positions: np.ndarray, sequence: Numbers, like: Events) -> Closures | None:
    closures, (starts, ends) = calendar.closures(), calendar.windows.T
    if not len(closures):
        return None
    # Each window has the closures from `firsts` up to `stops`, and lists them backwards from `tops`.
    firsts, stops = np.searchsorted(closures[:, 1], starts, "right"), np.searchsorted(closures[:, 0], ends)
    counts = np.maximum(stops - firsts, 0)
    tops, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
    listed = closures[(stops - 1 + tops)[owners] - np.arange(len(owners))].clip(
        starts[owners, None], ends[owners, None]
    )
    listed, owners = np.r_[[[0, 0]], listed], np.r_[-1, owners]

    sequence = 0 if len(starts) == 1 else sequence
    following = np.searchsorted(closures[:, 0], positions - calendar.slack)
    following = np.where(positions <= starts[sequence], firsts[sequence], np.maximum(following, firsts[sequence]))
    numbers = np.where(following < stops[sequence], (tops + stops)[sequence] - following, 0)
    until_next = np.where(numbers > 0, np.maximum(listed[numbers, 0] - positions, 0), 0)

    size, dtype = bucket_size(len(owners)), like.dtype
    words = high_and_low(padded(ends[owners] - listed[:, 0], size), dtype)
    shared: Any = Clock(*words, padded(owners, size, -2, np.int32)), padded(np.diff(listed)[:, 0], size, 0, dtype)
    by_shard = zip(_by_shard(until_next, 0, dtype, like), _by_shard(numbers, 0, np.int32, like), strict=True)
    return like.shards.join([Closures(*rows, *shared) for rows in by_shard])


def _by_shard(values: np.ndarray, fill: float, dtype: Any, like: Events) -> list[Any]:
    shards: Shards = like.shards
    length = len(like) // shards.count
    return [padded(values[rows], length, fill, dtype) for rows in shards.places(length)]
