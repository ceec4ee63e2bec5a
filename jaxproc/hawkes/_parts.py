"""Events in several processes, each with a stretch of one sequence or with whole sequences. Host side.

They settle on one list of types and one of windows. No event leaves its process.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.labels import encode
from jaxproc.hawkes._event_log import ROUNDING, EventLog, Labels
from jaxproc.hawkes._times import elapsed

# In roundings of a time. Windows that are closer than this were meant to meet.
_LEAST_GAP = 1e6


class _Stretch(NamedTuple):
    """A process's own window and its first and last event, on the common clock. NaN if it has no events."""

    start: float
    first: float
    last: float
    end: float


def as_part(log: EventLog, processes: Processes, independent: bool = False) -> EventLog:
    """This process's events, with the types and windows of all. An `independent` window goes on in no other."""
    if not processes.several:
        return log
    named = {"naming types": log.labels.type_names, "naming sequences": log.labels.sequence_names}
    facts = {"float type": log.dtype, "having sparse marks": hasattr(log.marks, "tocsr")}
    processes.require_same(log.traits | facts | {fact: names is not None for fact, names in named.items()})
    outlines = processes.gather(log.select(np.arange(0)))
    labels = [own.labels for own in outlines]
    windows, names = _windows(labels, processes.max(independent or len(log.labels.starts) > 1))
    common, delays = _hulls(labels, windows)
    own = sum(len(each.starts) for each in labels[: processes.rank]) + np.arange(len(log.labels.starts))
    times, sequence = log.times + delays[own][log.sequence], windows[own][log.sequence].astype(np.int32)
    own_window = delays[own[0]], delays[own[0]] + log.labels.lengths[0]
    log = replace(log.with_types(*EventLog.common_types(outlines)), times=times, sequence=sequence)
    log = log.with_labels(starts=common.starts, lengths=common.lengths, sequence_names=names)
    return _following_on(log, *own_window, processes) if len(common.starts) == 1 else _whole_sequences(log, processes)


def _windows(labels: list[Labels], independent: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The common number of each window of each process, and the names of those numbers."""
    if labels[0].sequence_names is not None:
        return encode(np.concatenate([np.asarray(own.sequence_names) for own in labels]))
    numbers = np.arange(sum(len(own.starts) for own in labels))
    return (numbers, numbers) if independent else (0 * numbers, None)


def _hulls(labels: list[Labels], windows: np.ndarray) -> tuple[Labels, np.ndarray]:
    """Windows of one number as one, from the first start to the last end; and how much later each itself starts."""
    starts = np.concatenate([own.starts for own in labels])
    order = np.lexsort((starts, windows))
    earliest = starts[order[np.flatnonzero(np.diff(windows[order], prepend=-1))]]
    delays, lengths = elapsed(starts, earliest[windows], labels[0].time_unit), np.zeros(len(earliest))
    np.maximum.at(lengths, windows, delays + np.concatenate([own.lengths for own in labels]))
    return Labels(earliest, lengths), delays


def _whole_sequences(log: EventLog, processes: Processes) -> EventLog:
    processes.require_own_parts((log.times, log.types))
    holders = processes.sum(np.isin(np.arange(len(log.labels.starts)), log.sequence[log.times < np.inf]).astype(int))
    if holders.max() > 1:
        name = np.asarray(log.labels.sequence_names).tolist()[holders.argmax()]
        raise ValueError(f"sequence {name!r} has events in several processes; give each process whole sequences")
    return log.select(np.argsort(log.sequence, kind="stable"))


def _following_on(log: EventLog, start: float, end: float, processes: Processes) -> EventLog:
    """Each process has rounded its times from its own origin, so a tie across two of them is made exact again."""
    times, slack = log.times[log.times < np.inf], ROUNDING * log.labels.lengths[0]
    first, last = times[[0, -1]] if len(times) else (np.nan, np.nan)
    stretches, latest = processes.gather(_Stretch(start, first, last, end)), -np.inf
    for rank, stretch in enumerate(stretches):
        if stretch.first < latest - slack:
            raise ValueError(
                f"process {rank} has an event {latest - stretch.first:.6g} before one of an earlier process. Give each "
                "process its own stretch of time, in the order of the processes; or name independent sequences"
            )
        if rank and _has_gap(stretches[rank - 1], stretch, slack):
            raise ValueError(
                f"the windows of processes {rank - 1} and {rank} do not meet. Give both the whole sequence's start "
                "and end; or if nothing was observed between them, make them independent sequences"
            )
        if rank == processes.rank:
            log = replace(log, times=np.where(log.times < latest + slack, latest, log.times))
        latest = stretch.last if stretch.last >= latest + slack else latest
    return log


def _has_gap(earlier: _Stretch, later: _Stretch, slack: float) -> bool:
    """Between edges that the caller chose. By default an edge is on an event, and says nothing of what was observed."""
    on_events = earlier.last >= earlier.end - slack or later.first <= later.start + slack
    return not on_events and later.start - earlier.end > _LEAST_GAP * slack
