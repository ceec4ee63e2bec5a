"""What `HawkesProcess` finds out about the events' clock before it fits: their rounding, windows and timetable."""

from dataclasses import replace

import numpy as np

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.zones import time_zone
from jaxproc._core.types import Frame
from jaxproc.hawkes._data.calendars import checked_schedule
from jaxproc.hawkes._data.covariates import Intervals, read_covariates, read_unobserved
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.processes import rounding_across
from jaxproc.hawkes._data.rounding import find_rounding, is_on_grid, spread
from jaxproc.hawkes._data.times import as_duration
from jaxproc.hawkes._data.timetable import Timetable
from jaxproc.hawkes._data.windows import guessed_edges, widened
from jaxproc.hawkes._model.events import Labels, Periodic, Rounding, Schedule, Times


def on_local_clock(log: EventLog, zone: str | None) -> EventLog:
    if zone is None:
        return log
    require(log.labels.starts.dtype.kind == "M", zone, "the zone", "is for dates, and these times are numbers")
    try:
        time_zone(zone)
    except KeyError, ValueError, OSError:
        raise ValueError(f"the zone {zone!r} is not known; name one such as 'America/New_York'") from None
    return log.with_labels(zone=zone)


def with_rounding(log: EventLog, resolution: Times | None, processes: Processes) -> EventLog:
    """Counts come with their step."""
    if resolution is None:
        known = log.labels.rounding
        found = known if known and is_on_grid(log, known.step) else find_rounding(log)
    else:
        step = float(as_duration(resolution, log.labels.time_unit))
        require(0 <= step < np.inf, resolution, "resolution", "must be 0 or more")
        found = Rounding(step) if step else None
    rounding = rounding_across(log, found, processes)
    return spread(log, rounding) if rounding else log if log.labels.rounding is None else log.with_labels(rounding=None)


def with_schedule(log: EventLog, schedule: Schedule | None) -> EventLog:
    """None leaves the events' own. No cell is shorter than the step of rounded times."""
    schedule, rounding = schedule or log.labels.schedule, log.labels.rounding
    periodic = checked_schedule(schedule, log.labels.time_unit)
    if rounding and isinstance(periodic, Periodic):
        most = max(int(float(periodic.period) / rounding.step + 1e-6), 1)
        schedule = schedule if periodic.cells <= most else replace(periodic, cells=most)
    return log if schedule is log.labels.schedule else log.with_labels(schedule=schedule)


def edges_to_move(log: EventLog, processes: Processes) -> np.ndarray | None:
    if len(log.labels.starts) == 1:
        return None
    return guessed_edges(log, processes.sum(np.bincount(log.sequence[log.scored], minlength=len(log.labels.starts))))


def given_timetable(
    log: EventLog,
    time: str | None,
    covariates: Frame | None,
    observed: Intervals | None,
    processes: Processes,
    fitted: Labels | None = None,
) -> Timetable:
    """With `fitted`, the tables add to those that the model was fitted with."""
    timetable = (fitted and fitted.timetable) or Timetable()
    if covariates is not None:
        if fitted is not None and timetable.covariates is None:
            raise ValueError("this model was fitted without covariates")
        timetable = replace(timetable, covariates=read_covariates(covariates, time, log.labels, timetable.covariates))
    return (
        timetable
        if observed is None
        else replace(timetable, unobserved=read_unobserved(observed, log, processes, fitted))
    )


def like_training(log: EventLog, training: Labels, processes: Processes) -> EventLog:
    """New events on the training events' clock. Times that are finer than those were are taken as they are."""
    kept = "schedule", "geography", "least_magnitude", "zone", "timetable"
    log = log.with_labels(**{name: getattr(training, name) for name in kept})
    if training.rounding and not processes.max(not is_on_grid(log, training.rounding.step)):
        log = spread(log, training.rounding)
    return widened(log, edges_to_move(log, processes), training.wait) if training.wait else log
