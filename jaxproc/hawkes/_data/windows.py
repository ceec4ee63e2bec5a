"""Windows for sequences that came without any.

From its first event to its last, a sequence leaves out the waits before and after, and so overstates the rate. By the
lack of memory of the background, each wait is 1/μ on average.
"""

from dataclasses import replace

import numpy as np

from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import elapsed, later


def guessed_edges(log: EventLog, counts: np.ndarray) -> np.ndarray | None:
    """(sequences, 2) True for the edges to move, or None. `counts` are of each sequence's events.

    Sequences of one length were cut after so many events, and so do end at their last.
    """
    guessed = log.labels.guessed_edges
    if guessed is None or len(guessed) == 1:
        return None
    guessed = guessed & [True, bool(np.ptp(counts) or counts[0] == 1)]
    return guessed if guessed.any() else None


def mean_wait(log: EventLog, guessed: np.ndarray, n_background: float) -> float:
    """1/μ, where μ is the number of background events over the windows' length with the waits."""
    surplus = n_background - guessed.sum()
    return float(log.labels.lengths.sum() / surplus) if surplus > 0 else np.inf


def widened(log: EventLog, guessed: np.ndarray | None, wait: float) -> EventLog:
    """No window reaches beyond all the others. So where they all were one, that is the window that they get."""
    if guessed is None or not wait:
        return log
    labels = log.labels
    starts = elapsed(labels.starts, labels.starts.min(), labels.time_unit)
    room = np.c_[starts, (starts + labels.lengths).max() - (starts + labels.lengths)] * guessed
    before, after = (
        _shared_out(count and wait * count, side) for count, side in zip(guessed.sum(0), room.T, strict=True)
    )
    starts = later(labels.starts, -before, labels.time_unit)
    before = elapsed(labels.starts, starts, labels.time_unit).clip(0)
    recorded = None if log.recorded is None else log.recorded + before[log.sequence]
    log = replace(log, times=log.times + before[log.sequence], recorded=recorded)
    return log.with_labels(starts=starts, lengths=labels.lengths + before + after, guessed_edges=None, wait=wait)


def _shared_out(total: float, room: np.ndarray) -> np.ndarray:
    """Equally, but that none gets more than its room."""
    limits = np.sort(np.r_[0, room])
    return np.minimum(room, np.interp(total, np.cumsum(limits) + limits * np.arange(len(room), -1, -1), limits))
