"""A forecaster's files, as frames. Each is checked here, where an error can name its line."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxproc._core.inputs.labels import LATITUDE_NAMES, LONGITUDE_NAMES
from jaxproc._core.inputs.time_column import choose_time_column, counts_evenly, read_times
from jaxproc.tables._table import Table, read_table
lazy from jaxproc.graphgru import Series, as_adjacency, as_coords, as_series

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?( ?[AP]M)?")


def read_series(
    path: str | Path,
    time: str | None = None,
    station: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    like: Series | None = None,
) -> tuple[dict[str, np.ndarray], Series]:
    """Read a file of readings or covariates for a `Forecaster`, wide or long.

    Columns of year, month and day, or of date and time, are joined. Other text is left out, with a warning.

    Args:
        path: A file that `read_table` takes.
        time: The time column. By default the one with dates, one with a name such as "time" or "year", or a first
            column that counts evenly. Without one, each row is a step.
        station: A long table's station column. By default, one of text where times repeat.
        ignore: Columns to leave out.
        decimal, date_order: As in `read_table`.
        like: A fitted forecaster's `series_` or `covariates_`, which lends its columns' names and its timeline.

    Returns:
        A dict of columns to give the forecaster, and their `Series`, whose `layout` names the time and station columns.

    Examples:
        >>> import pathlib, tempfile
        >>> from jaxproc import tables
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "rain.csv")).write_text("day;Ely\\n30.1.2024;0,5\\n31.1.2024;2\\n")
        ...     columns, series = tables.read_series(path)
        >>> series.layout.time, columns["Ely"].tolist()
        ('day', [0.5, 2.0])
    """
    named = [name for name in (time, station, *ignore) if name]
    table = read_table(path, named, decimal, date_order, rest=True)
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

    with table.naming_lines(str(path)):
        frame = {} if time is None else {time: read_times(_times(table, time, like), time)}
        if station is not None:
            frame[station] = np.where(table.text(station) == "", np.array(None), table.text(station))
        frame |= dict(zip(readings, table.matrix(readings).T, strict=True))
        if like is not None and time is not None and not like.dated:
            del frame[time]
        return frame, as_series(frame, time if time in frame else None, station, like)


def read_stations(path: str | Path, series: Series, decimal: str | None = None) -> dict[str, np.ndarray]:
    """Read a file of station, lat and lon.

    Args:
        path: A file that `read_table` takes.
        series: From `read_series`. Each of its stations must have a row.
        decimal: As in `read_table`.

    Returns:
        A dict of columns, for the `coords` of `Forecaster.fit`.
    """
    table = read_table(path, (), decimal)
    names = [name for name in table.columns if name.lower() in LATITUDE_NAMES + LONGITUDE_NAMES]
    with table.naming_lines(str(path)):
        frame = table.columns | (dict(zip(names, table.matrix(names).T, strict=True)) if names else {})
        as_coords(frame, series)
    return frame


def read_edges(path: str | Path, series: Series, decimal: str | None = None) -> dict[str, np.ndarray]:
    """Read a file of source, target and, if it has one, weight.

    Args:
        path: A file that `read_table` takes.
        series: From `read_series`. The file must name only its stations.
        decimal: As in `read_table`.

    Returns:
        A dict of columns, for the `graph` of `Forecaster.fit`.
    """
    table = read_table(path, ["source", "target"], decimal, rest=True)
    with table.naming_lines(str(path)):
        frame = table.columns | {name: table.numbers(name) for name in table.columns if name.lower() == "weight"}
        as_adjacency(frame, series)
    return frame


def _respelled(table: Table, like: Series, exempt: list[str]) -> Table:
    """With its columns' names in the letter case of the fitted ones, unless two would then be alike."""
    fitted = [*(like.stations or []), *(like.variables or []), like.layout.station, like.layout.time]
    spellings = {str(name).casefold(): str(name) for name in fitted + exempt}
    columns = {spellings.get(name.casefold(), name): cells for name, cells in table.columns.items()}
    return replace(table, columns=columns) if len(columns) == len(table.columns) else table


def _find_time(table: Table, worded: list[str]) -> str | None:
    names = list(table.columns)
    dated = [name for name in dict.fromkeys([*worded, names[0]]) if table.kind(name) == "dates"]
    counted = (name for name in names[:1] if table.is_numeric(name) and counts_evenly(table.numbers(name)))
    with table.naming_lines():
        return choose_time_column(names, dated, lambda name: all(map(str.isdecimal, table.text(name))), (), counted)


def _with_whole_times(table: Table, time: str | None, worded: list[str]) -> tuple[Table, str | None]:
    """Joins a year, month and day, or a date and a time of day, that stand in columns of their own."""
    if time is None:
        return table, None
    columns, by_name = dict(table.columns), {name.lower(): name for name in table.columns}
    if {"year", "month"} <= set(by_name) and time.lower() in ("year", "month", "day"):
        defaults = {"year": "", "month": "", "day": "1", "hour": "0"}
        year, month, day, hour = (columns.pop(by_name.get(unit, ""), default) for unit, default in defaults.items())
        columns[time] = np.asarray(year + "-" + month + "-" + day + " " + hour + ":00")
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
