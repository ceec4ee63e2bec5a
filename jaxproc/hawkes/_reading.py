"""Whatever `HawkesProcess` takes as events, as an `EventLog`."""

from typing import Any

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.frames import is_frame
from jaxproc.hawkes._columns import Columns
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._input import read_events


def is_prepared(events: Any) -> bool:
    return isinstance(events[0] if isinstance(events, list | tuple) and events else events, Events)


def shards_of(events: Any) -> Shards:
    return events.shards if isinstance(events, Events) else ONE_DEVICE


def read_log(events: Any, columns: Columns | None, start: Any, end: Any, time_unit: Any, shards: Shards) -> EventLog:
    if is_prepared(events):
        if any(option is not None for option in (start, end, time_unit)):
            raise ValueError("Events have their own window and time unit; give those to as_events")
        if not isinstance(events, Events):
            return EventLog.join([*map(EventLog.of, events)])
        return EventLog.own_part(events) if shards.processes.several else EventLog.of(events)
    if not is_frame(events):
        return read_events(events, start=start, end=end, time_unit=time_unit)
    if columns is None:
        raise ValueError("this model was not fitted to a frame, so it has no columns to read one by")
    return columns.read(events, start, end, time_unit)
