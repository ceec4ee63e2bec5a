"""The files of the forecaster's commands, as frames. Each is checked here, where an error can name its line."""

import argparse
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from jaxproc.graphgru._series import COUNT_NAMES, TIME_NAMES, Series, read_series, read_times
from jaxproc.graphgru._stations import LATITUDE, LONGITUDE, read_coords, read_graph
from jaxproc.tables import Table, read_table

Frame = dict[Any, np.ndarray]

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?( ?[AP]M)?")


def series_file(
    path: str, options: argparse.Namespace, like: Series | None = None, chosen: bool = True
) -> tuple[Frame, dict[str, Any], Series]:
    """The frame, the names of its time and station columns, and its series. `like` lends its names and timeline.

    With `chosen`, the options name this file's columns.
    """
    time, station, ignore = (options.time, options.station, options.ignore) if chosen else (None, None, [])
    named = [name for name in (time, station, *ignore) if name]
    table = read_table(path, named, options.decimal, options.date_order, rest=True)
    table = replace(table, columns={name: cells for name, cells in table.columns.items() if name not in ignore})
    if re.match(r"\d+[-./]\d+", next(iter(table.columns), "")):
        raise ValueError(f"{path} starts with readings; add a header that names the columns")
    if like is not None:
        table = _respelled(table, like, named)
        time = time or (like.layout.time if like.layout.time in table.columns else None)
        station = station or (like.layout.station if like.layout.station in table.columns else None)
    worded = [name for name in table.columns if table.is_mostly_text(name)]
    table, time = _with_whole_times(table, time or _find_time(table, worded), worded)
    worded = [name for name in worded if name in table.columns and name not in (time, station)]
    if station is None and worded and time is not None and len(set(table.text(time))) < 0.9 * len(table):
        station = max(worded, key=lambda name: len(set(zip(table.text(time), table.text(name), strict=True))))
    notes = [name for name in worded if name != station]
    if notes and time is None:
        raise ValueError(f"{path} has no column of times that can be read; name it with --time, or use --ignore")
    for name in notes:
        warnings.warn(f"the column {name!r} of {path} holds text, and is left out", stacklevel=1)
    readings = sorted(set(table.columns) - {time, station, *notes}, key=lambda name: (name.casefold(), name))
    if not readings:
        raise ValueError(f"{path} has no column of readings")

    with table.naming_lines(path):
        frame = {} if time is None else {time: read_times(_times(table, time, like), time)}
        if station is not None:
            frame[station] = np.where(table.text(station) == "", np.array(None), table.text(station))
        frame |= dict(zip(readings, table.matrix(readings).T, strict=True))
        if like is not None and time is not None and not like.dated:
            del frame[time]
        series = read_series(frame, time if time in frame else None, station, like)
    return frame, {"time": time, "station": station}, series


def stations_file(options: argparse.Namespace, series: Series) -> Frame:
    table = read_table(options.stations, (), options.decimal)
    names = [name for name in table.columns if name.lower() in LATITUDE + LONGITUDE]
    with table.naming_lines(options.stations):
        frame = table.columns | (dict(zip(names, table.matrix(names).T, strict=True)) if names else {})
        read_coords(frame, series)
    return frame


def edges_file(options: argparse.Namespace, series: Series) -> Frame:
    table = read_table(options.edges, ["source", "target"], options.decimal, rest=True)
    with table.naming_lines(options.edges):
        frame = table.columns | {name: table.numbers(name) for name in table.columns if name.lower() == "weight"}
        read_graph(frame, series)
    return frame


def _respelled(table: Table, like: Series, exempt: list[str]) -> Table:
    """With its columns' names in the letter case of the fitted ones, unless two would then be alike."""
    fitted = [*(like.stations or []), *(like.variables or []), like.layout.station, like.layout.time]
    spellings = {str(name).casefold(): str(name) for name in fitted + exempt}
    columns = {spellings.get(name.casefold(), name): cells for name, cells in table.columns.items()}
    return replace(table, columns=columns) if len(columns) == len(table.columns) else table


def _find_time(table: Table, worded: list[str]) -> str | None:
    """The column with dates or a time's name, or else a first one that counts evenly."""
    names = list(table.columns)
    found = [name for name in dict.fromkeys([*worded, names[0]]) if table.kind(name) == "dates"]
    found += [name for name in names if name.lower() in TIME_NAMES]
    found += [name for name in names if name.lower() in COUNT_NAMES and all(map(str.isdecimal, table.text(name)))]
    if found or not table.is_numeric(names[0]):
        return next(iter(found), None)
    with table.naming_lines():
        steps = np.diff(table.numbers(names[0]))
    steps = steps[steps != 0]
    return names[0] if len(steps) > 10 and np.isclose(steps, np.median(steps)).mean() > 0.9 else None


def _with_whole_times(table: Table, time: str | None, worded: list[str]) -> tuple[Table, str | None]:
    """Joins a year, month and day, or a date and a time of day, that stand in columns of their own."""
    if time is None:
        return table, None
    columns: dict[str, Any] = dict(table.columns)
    by_name = {name.lower(): name for name in table.columns}
    if {"year", "month"} <= set(by_name) and time.lower() in ("year", "month", "day"):
        year, month, day, hour = (
            columns.pop(by_name.get(part, ""), first)
            for part, first in [("year", ""), ("month", ""), ("day", "1"), ("hour", "0")]
        )
        columns[time] = year + "-" + month + "-" + day + " " + hour + ":00"
    clock = next((name for name in worded if name != time and _CLOCK.fullmatch(table.text(name)[0])), None)
    if clock is not None:
        columns[time] = columns[time] + " " + columns.pop(clock)
    return replace(table, columns=columns), time


def _times(table: Table, name: str, like: Series | None) -> np.ndarray:
    """In UTC where they name a zone, but for days or longer steps, which follow its clocks."""
    times, on_clocks = table.times(name, unix=True), table.without_zone(name)
    if like is not None and like.timeline.zone is not None:
        if on_clocks is None:
            raise ValueError(f"the model was fitted to times in {like.timeline.zone}, but {name!r} names no zone")
        return times
    local = times if on_clocks is None else on_clocks.times(name)
    return local if on_clocks and (np.diff(np.unique(local)) >= np.timedelta64(1, "D")).all() else times
