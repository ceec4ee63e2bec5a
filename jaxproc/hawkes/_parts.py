"""Events in several processes, each with a stretch of one sequence or with whole sequences. Host side.

They settle on one list of types and one of windows. No event leaves its process.
"""

from dataclasses import replace

import numpy as np

from jaxproc._core.processes import Processes
from jaxproc.hawkes._event_log import ROUNDING, EventLog, Labels
from jaxproc.hawkes._times import elapsed


def as_part(log: EventLog, processes: Processes) -> EventLog:
    """This process's events, with the types and windows of all."""
    if not processes.several:
        return log
    named = {"naming types": log.labels.type_names, "naming sequences": log.labels.sequence_names}
    facts = {"float type": log.dtype, "having sparse marks": hasattr(log.marks, "tocsr")}
    processes.require_same(log.traits | facts | {fact: names is not None for fact, names in named.items()})
    outlines = processes.gather(log.select(np.arange(0)))
    log = _in_common_windows(
        log.with_types(*EventLog.common_types(outlines)), [own.labels for own in outlines], processes
    )
    if len(log.labels.starts) == 1:
        return _following_on(log, processes)
    holders = processes.sum(np.isin(np.arange(len(log.labels.starts)), log.sequence[log.times < np.inf]).astype(int))
    if holders.max() > 1:
        name = np.asarray(log.labels.sequence_names).tolist()[holders.argmax()]
        raise ValueError(f"sequence {name!r} has events in several processes; give each process whole sequences")
    return log.select(np.argsort(log.sequence, kind="stable"))


def _in_common_windows(log: EventLog, labels: list[Labels], processes: Processes) -> EventLog:
    """Windows of one name become one, from the first start to the last end. So do lone windows with no name."""
    counts = [len(own.starts) for own in labels]
    if log.labels.sequence_names is None:
        windows = np.arange(sum(counts)) * (max(counts) > 1)
        names = windows if windows.any() else None
    else:
        names, windows = np.unique(
            np.concatenate([np.asarray(own.sequence_names) for own in labels]), return_inverse=True
        )
    starts = np.concatenate([own.starts for own in labels])
    order = np.lexsort((starts, windows))
    earliest = starts[order[np.flatnonzero(np.diff(windows[order], prepend=-1))]]
    delays, lengths = elapsed(starts, earliest[windows], log.labels.time_unit), np.zeros(len(earliest))
    np.maximum.at(lengths, windows, delays + np.concatenate([own.lengths for own in labels]))
    own = sum(counts[: processes.rank]) + log.sequence
    log = replace(log, times=log.times + delays[own], sequence=windows[own].astype(np.int32))
    return log.with_labels(starts=earliest, lengths=lengths, sequence_names=names)


def _following_on(log: EventLog, processes: Processes) -> EventLog:
    """Each process has rounded its times from its own origin, so a tie across two of them is made exact again."""
    times, slack = log.times[log.times < np.inf], ROUNDING * log.labels.lengths[0]
    last, holder = -np.inf, 0
    for rank, span in enumerate(processes.gather([*times[:1], *times[-1:]])):
        if span and span[0] < last - slack:
            raise ValueError(
                f"process {rank} has an event {last - span[0]:.6g} before the last one of process {holder}. Give each "
                "process its own stretch of time, in the order of the processes; or name independent sequences"
            )
        if rank == processes.rank:
            log = replace(log, times=np.where(log.times < last + slack, last, log.times))
        if span and span[1] >= last + slack:
            last, holder = span[1], rank
    return log
