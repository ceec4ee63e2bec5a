"""Everything about several processes, each with a segment of one sequence or with whole sequences.

They settle on one list of types and one of windows. No event leaves its process, but for the times and types of a
sample of dated ones, in which to look for cycles.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.labels import encode
from jaxproc.hawkes._data.event_log import ROUNDING, EventLog
from jaxproc.hawkes._data.times import elapsed
from jaxproc.hawkes._model.branching import branching_matrix, spectral_radius
from jaxproc.hawkes._model.events import Events, Labels, Rounding
from jaxproc.hawkes._solvers.covariance import Covariance, covariance
from jaxproc.hawkes._solvers.fit import FitState

# In roundings of a time. Windows that are closer than this were meant to meet.
_LEAST_GAP = 1e6

_MOST_SHARED = 1_000_000


class _Segment(NamedTuple):
    """A process's own window and its first and last event, on the common clock. NaN if it has no events."""

    start: float
    first: float
    last: float
    end: float


class Diagnostics(NamedTuple):
    """What a fit says about its own events, worked out beforehand for a model that cannot keep them."""

    covariance: Covariance
    branching_matrix: Array
    spectral_radius: Array | None
    """None under a measure on marks that has none."""
    counts: Array


def require_shared_marks(processes: Processes, fits_encoder: bool) -> None:
    if fits_encoder and processes.several:
        raise ValueError("processes must share one MarkEncoder: give as_events the marks that it makes")


def log_of(events: Events, shards: Shards = ONE_DEVICE) -> EventLog:
    """The rows that the caller gave. They may be split between processes only if the work, on `shards`, is too."""
    if not shards.processes.several:
        events.shards.processes.require_alone("events")
    return EventLog.of_local_rows(events)


def local_shards(mesh: jax.sharding.Mesh | None) -> Shards:
    """After a fit across processes, each works alone."""
    shards = Shards.of(mesh)
    return ONE_DEVICE if shards.processes.several else shards


def sample_across(log: EventLog, processes: Processes) -> tuple[np.ndarray, np.ndarray]:
    """The scored events' positions in order, and their types. Processes get the same ones, thinned if they are many."""
    positions, types = log.positions[log.scored], log.types[log.scored]
    if processes.several:
        every = processes.sum(len(positions)) // _MOST_SHARED + 1
        positions, types = map(
            np.concatenate, zip(*processes.gather((positions[::every], types[::every])), strict=True)
        )
    order = np.argsort(positions, kind="stable") if len(log.labels.starts) > 1 else np.s_[:]
    return positions[order], types[order]


def rounding_across(log: EventLog, found: Rounding | None, processes: Processes) -> Rounding | None:
    """Where any process has found that its times are rounded, all take the finest such step."""
    rounding = min(filter(None, processes.gather(found)), default=None)
    if rounding and processes.several and len(log.labels.starts) == 1:
        times = log.times[log.times < np.inf]
        ends = np.concatenate(processes.gather(times[[0, -1]] if len(times) else times))
        if (np.diff(ends)[1::2] < rounding.step / 2).any():
            raise ValueError(
                f"the times are rounded to steps of {rounding.step:.3g}, and two processes have events of one step. "
                "Give each process whole steps, or take the times as exact with resolution=0"
            )
    return rounding


def kept_after_fit(log: EventLog, state: FitState, events: Events) -> tuple[EventLog, Diagnostics | None]:
    """Across processes, each keeps the same model: no events, and diagnostics in their place."""
    if not events.shards.processes.several:
        return log, None
    has_radius = events.marks is None or events.mark_measure == "empirical"
    radius = spectral_radius(state.params, events) if has_radius else None
    found = Diagnostics(covariance(state, events), branching_matrix(state.params, events), radius, state.tiling.counts)
    return log.select(np.arange(0)), jax.device_get(found)


def aligned_across(log: EventLog, processes: Processes, independent: bool = False) -> EventLog:
    """This process's events, with the types and windows of all. An `independent` window goes on in no other."""
    if not processes.several:
        return log
    if log.coords is not None or log.magnitudes is not None:
        raise ValueError("events with places or magnitudes cannot span processes; use a mesh of one process's devices")
    named = {"naming types": log.labels.type_names, "naming sequences": log.labels.sequence_names}
    facts = {"float type": log.dtype, "having sparse marks": hasattr(log.marks, "tocsr")}
    processes.require_same(log.traits | facts | {fact: names is not None for fact, names in named.items()})
    outlines = processes.gather(log.select(np.arange(0)))
    labels = [outline.labels for outline in outlines]
    windows, names = _windows(labels, processes.max(independent or len(log.labels.starts) > 1))
    common, delays = _merged_windows(labels, windows)
    local = sum(len(each.starts) for each in labels[: processes.rank]) + np.arange(len(log.labels.starts))
    times, sequence = log.times + delays[local][log.sequence], windows[local][log.sequence].astype(np.int32)
    local_window = delays[local[0]], delays[local[0]] + log.labels.lengths[0]
    log = replace(log.with_types(*EventLog.common_types(outlines)), times=times, sequence=sequence)
    log = log.with_labels(starts=common.starts, lengths=common.lengths, sequence_names=names)
    guessed = np.all([each.guessed_edges.all(0) for each in outlines], 0)
    log = log.with_labels(guessed_edges=np.tile(guessed, (len(common.starts), 1)))
    return _in_segments(log, *local_window, processes) if len(common.starts) == 1 else _in_sequences(log, processes)


def _windows(labels: list[Labels], independent: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The common number of each window of each process, and the names of those numbers."""
    if labels[0].sequence_names is not None:
        return encode(np.concatenate([np.asarray(each.sequence_names) for each in labels]))
    numbers = np.arange(sum(len(each.starts) for each in labels))
    return (numbers, numbers) if independent else (0 * numbers, None)


def _merged_windows(labels: list[Labels], windows: np.ndarray) -> tuple[Labels, np.ndarray]:
    """Windows of one number as one, from the first start to the last end; and how much later each itself starts."""
    starts = np.concatenate([each.starts for each in labels])
    order = np.lexsort((starts, windows))
    earliest = starts[order[np.flatnonzero(np.diff(windows[order], prepend=-1))]]
    delays, lengths = elapsed(starts, earliest[windows], labels[0].time_unit), np.zeros(len(earliest))
    np.maximum.at(lengths, windows, delays + np.concatenate([each.lengths for each in labels]))
    return Labels(earliest, lengths), delays


def _in_sequences(log: EventLog, processes: Processes) -> EventLog:
    processes.require_own_parts((log.times, log.types))
    holders = processes.sum(np.bincount(log.sequence[log.times < np.inf], minlength=len(log.labels.starts)).clip(max=1))
    if holders.max() > 1:
        name = np.asarray(log.labels.sequence_names).tolist()[holders.argmax()]
        raise ValueError(f"sequence {name!r} has events in several processes; give each process whole sequences")
    return log.select(np.argsort(log.sequence, kind="stable"))


def _in_segments(log: EventLog, start: float, end: float, processes: Processes) -> EventLog:
    """Each process has rounded its times from its own origin, so a tie across two of them is made exact again."""
    times, slack = log.times[log.times < np.inf], ROUNDING * log.labels.lengths[0]
    first, last = times[[0, -1]] if len(times) else (np.nan, np.nan)
    segments, latest = processes.gather(_Segment(start, first, last, end)), -np.inf
    for rank, segment in enumerate(segments):
        if segment.first < latest - slack:
            raise ValueError(
                f"process {rank} has an event {latest - segment.first:.6g} before one of an earlier process. Give each "
                "process its own stretch of time, in the order of the processes; or name independent sequences"
            )
        if rank and _has_gap(segments[rank - 1], segment, slack):
            raise ValueError(
                f"the windows of processes {rank - 1} and {rank} do not meet. Give both the whole sequence's start "
                "and end; or if nothing was observed between them, make them independent sequences"
            )
        if rank == processes.rank:
            log = replace(log, times=np.where(log.times < latest + slack, latest, log.times))
        latest = segment.last if segment.last >= latest + slack else latest
    return log


def _has_gap(earlier: _Segment, later: _Segment, slack: float) -> bool:
    """Between edges that the caller chose. By default an edge is on an event, and says nothing of what was observed."""
    on_events = earlier.last >= earlier.end - slack or later.first <= later.start + slack
    return not on_events and later.start - earlier.end > _LEAST_GAP * slack
