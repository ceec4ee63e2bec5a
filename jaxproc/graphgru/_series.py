"""Readings as users hold them (an array, a wide frame or a long one), to (time, nodes, variables) and back."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from jaxproc._core.inputs.checks import RowError, require, require_memory
from jaxproc._core.inputs.frames import column, is_frame, numbers, zone_of
from jaxproc._core.inputs.labels import as_text, encode, find_among, is_missing
from jaxproc._core.inputs.zones import time_zone
from jaxproc.graphgru._timeline import Timeline, show

TIME_NAMES = "date", "time", "datetime", "timestamp"
COUNT_NAMES = "year", "month", "week", "day", "hour", "step", "t"
_DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
_COUNTED = Timeline("number", 0, 1)


@dataclass(frozen=True)
class Layout:
    """How a series came, so that its forecast can go back the same way."""

    library: str
    """"numpy", "dict", or the frame's."""
    time: Any = None
    """The name of the time column. Without one, the rows are only counted."""
    station: Any = None
    """The name of a long table's station column."""
    indexed: tuple[Any, ...] = ()
    """Those of the two that are in a pandas index."""
    dates_only: bool = False
    flat: bool = False
    """An array with no axis for variables."""


@dataclass(frozen=True)
class Series:
    values: np.ndarray
    """(time, nodes, variables) on even steps, with NaN where a reading is missing."""
    timeline: Timeline
    first: int
    """The timeline's row of the first values."""
    stations: list[Any] | None
    variables: list[Any] | None
    layout: Layout

    @property
    def end(self) -> int:
        return self.first + len(self.values)

    @property
    def dated(self) -> bool:
        """Whether its rows have times of their own, by which other rows can be matched to them."""
        return self.layout.time is not None

    @property
    def by_station(self) -> bool:
        """For covariates: whether each station has its own. Otherwise each column is one that all share."""
        return self.variables is not None or (self.stations is None and not self.layout.flat)

    def between(self, first: int, end: int) -> np.ndarray:
        """The values in the timeline's rows from `first` up to `end`, and NaN where it has none."""
        values = np.full((end - first, *self.values.shape[1:]), np.nan)
        low, high = np.clip([self.first, self.end], first, end)
        values[low - first : high - first] = self.values[low - self.first : high - self.first]
        return values

    def after(self, earlier: "Series") -> "Series":
        """This series, with the earlier one's readings wherever it has none."""
        first, end = min(self.first, earlier.first), max(self.end, earlier.end)
        _require_room(end - first, self.values.shape[1:])
        own = self.between(first, end)
        return replace(self, values=np.where(np.isnan(own), earlier.between(first, end), own), first=first)

    def matched(
        self, stations: Sequence[Any] | None, variables: Sequence[Any] | None, shape: Sequence[int]
    ) -> "Series":
        """With its stations and variables in the given order: by name where both have names."""
        values = _in_order(self.values, 1, self.stations, stations, "station", self.layout.station is not None)
        values = _in_order(values, 2, self.variables, variables, "variable", False)
        if values.shape[1:] != tuple(shape):
            raise ValueError(f"expected {tuple(shape)} (stations, variables) at each time, but got {values.shape[1:]}")
        stations = self.stations if stations is None or self.stations is None else list(stations)
        variables = self.variables if variables is None or self.variables is None else list(variables)
        return replace(self, values=values, stations=stations, variables=variables)

    def continued(self, values: np.ndarray) -> Any:
        """Values for the rows after the last, in the form that the series came in."""
        layout, rows = self.layout, self.end + np.arange(len(values))
        if self.stations is None:
            return values[..., 0] if layout.flat else values
        times = self.timeline.times(rows)
        times = times.astype("M8[D]") if layout.dates_only else times
        if self.variables is None:
            keys, columns = {layout.time: times}, dict(zip(self.stations, values[..., 0].T, strict=True))
        else:
            keys = {layout.time: times.repeat(values.shape[1]), layout.station: np.tile(self.stations, len(rows))}
            columns = dict(zip(self.variables, values.reshape(-1, values.shape[2]).T, strict=True))
        return _as_frame(keys, columns, layout, self.timeline.zone)


def read_series(data: Any, time: Any = None, station: Any = None, like: Series | None = None) -> Series:
    """`time` and `station` name columns, where their types do not tell. `like` lends its timeline and those names."""
    data = data.to_frame() if nw.dependencies.is_into_series(data) else data
    if nw.dependencies.is_polars_lazyframe(data):
        raise ValueError("the frame is lazy; collect it first")
    if not is_frame(data):
        values = _read_array(data)
        return Series(np.atleast_3d(values), _COUNTED, 0, None, None, Layout("numpy", flat=values.ndim == 2))

    keys, values, names, layout, zone = _read_frame(data, time, station, like.layout if like else None)
    times = read_times(keys[layout.time], layout.time) if layout.time in keys else np.arange(len(values))
    if layout.time is None:
        step = int(np.gcd.reduce(np.diff(times))) or 1
        timeline = Timeline("number", int(times[0]) % step, step)
    else:
        timeline = like.timeline if like and like.dated else Timeline.of(times, zone)
    if (zone is None) != (timeline.zone is None) and layout.library != "dict":  # whose times are in UTC
        raise ValueError(f"these times have {'a' if zone else 'no'} zone, unlike the series' own; use one form")
    rows = timeline.rows(times)
    first, n_rows = int(rows.min()), int(np.ptp(rows)) + 1
    if layout.station is None:
        places, stations, variables, values = rows - first, names, None, values[..., None]
    else:
        require(~is_missing(keys[layout.station]), keys[layout.station], "the station", "is missing")
        nodes, labels = encode(keys[layout.station])
        if station is None and like is None and len(np.unique(rows)) == len(rows):
            raise ValueError(
                f"the column {layout.station!r} holds text, but no time repeats as in a long table; "
                "drop it, or name it with station="
            )
        places, stations, variables = (rows - first) * len(labels) + nodes, labels.tolist(), names
    shape = len(stations), values.shape[-1]
    _require_room(n_rows, shape)
    _require_once(places, times, keys.get(layout.station) if variables else None)
    if like is None and 4 * len(np.unique(rows)) < n_rows:
        first_two = " and ".join(map(show, timeline.times(first + np.arange(2))))
        warnings.warn(f"most of the series' {n_rows:,} steps, such as {first_two}, have no row", stacklevel=4)
    grid = np.full((n_rows, *shape), np.nan)
    grid.reshape(-1, *values.shape[1:])[places] = values
    return Series(grid, timeline, first, stations, variables, layout)


def _read_array(data: Any) -> np.ndarray:
    values = np.ma.filled(np.ma.array(data, dtype=np.float64, copy=True), np.nan)
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(f"a series must be (time, nodes) or (time, nodes, variables), not {values.shape}")
    require(~np.isinf(values), values, "the reading", "is not finite; mark a missing one with NaN")
    return values


def _read_frame(
    data: Any, time: Any, station: Any, like: Layout | None
) -> tuple[dict[Any, np.ndarray], np.ndarray, list[Any], Layout, Any]:
    """The time and station columns, the others as one matrix, and their names."""
    counted, indexed, zone, dates_only = None, (), None, False
    if isinstance(data, Mapping):
        library, frame = "dict", data
        kinds: dict[Any, str] = {name: np.asarray(values).dtype.kind for name, values in data.items()}
    else:
        if nw.dependencies.is_pandas_dataframe(data):
            data, indexed, counted = _without_index(data)
        frame = nw.from_native(data, eager_only=True)
        library, schema = frame.implementation.value, frame.schema
        kinds = {name: _kind(dtype) for name, dtype in schema.items()}
    labels = [name for name, kind in kinds.items() if kind not in "biuf" and not _holds_numbers(frame, name, kind)]
    if like is not None:
        time, station = (name if name in kinds else None for name in (like.time, like.station))
    if time is None:
        dated = [name for name in kinds if kinds[name] == "M"] or [n for n in kinds if str(n).lower() in TIME_NAMES]
        counts = [name for name in kinds if str(name).lower() in COUNT_NAMES and kinds[name] in "iu"]
        time = next(iter(dated or [*indexed, *counts, *labels]), None)
    if station is None:
        station = next((name for name in [*indexed, *labels] if name != time), None)
    keys = {name: column(frame, name) for name in (time, station) if name is not None}
    names = [name for name in kinds if name not in keys]
    if not names or not len(column(frame, names[0])):
        raise ValueError("the frame has no readings")
    if isinstance(frame, Mapping) or any(kinds[name] not in "iuf" for name in names):
        values = np.stack([numbers(frame, name) for name in names], 1)
    else:
        values = frame.drop(list(keys)).to_numpy().astype(np.float64)
        require(~np.isinf(values), values, "the reading", "is not finite; mark a missing one with NaN")
    if time is not None and not isinstance(frame, Mapping):
        zone, dates_only = zone_of(frame, time), schema[time] == nw.Date
    if time is None and counted is not None:
        keys[None] = counted
    return keys, values, names, Layout(library, time, station, indexed, dates_only), zone


def _without_index(frame: Any) -> tuple[Any, tuple[Any, ...], np.ndarray | None]:
    """A pandas frame with a meaningful index as columns; those columns' names; and otherwise its rows' numbers."""
    if frame.columns.nlevels > 1:
        raise ValueError("the frame's columns have several levels; stack the stations into rows")
    if frame.index.names == [None] and frame.index.dtype.kind in "iu":
        return frame, (), frame.index.to_numpy()
    if frame.index.dtype.kind in "iu" and frame.index.is_unique and any(own.kind == "M" for own in frame.dtypes):
        return frame, (), None
    frame = frame.to_timestamp() if hasattr(frame.index, "to_timestamp") else frame
    flat = frame.copy().reset_index()
    return flat, tuple(flat.columns[: frame.index.nlevels]), None


def _kind(dtype: Any) -> str:
    if dtype in (nw.Datetime, nw.Date):
        return "M"
    return "i" if dtype.is_integer() else "f" if dtype.is_numeric() else "b" if dtype == nw.Boolean else "O"


def _holds_numbers(frame: Any, name: Any, kind: str) -> bool:
    """A column of Python numbers, or an empty one, is a station all the same."""
    values = column(frame, name)
    return kind == "O" and all(isinstance(value, int | float) for value in values[~is_missing(values)])


def read_times(values: np.ndarray, name: Any) -> np.ndarray:
    require(~is_missing(values), values, "the time", "is missing")
    if (
        name is not None
        and values.dtype.kind in "iu"
        and all(_DIGITS_OF_A_DATE.fullmatch(str(own)) for own in set(values))
    ):
        return np.array([f"{own[:4]}-{own[4:6]}-{own[6:] or '01'}" for own in map(str, values)], "M8[us]")
    if values.dtype.kind in "iuf":
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    try:
        if values.dtype.kind == "m" or (isinstance(values[0], str) and values[0][4:5] != "-"):
            raise ValueError
        return values.astype("M8[us]")
    except ValueError:
        raise ValueError(
            f"the column {name!r} was taken for the times, but holds values such as {values[0]!r}. "
            "Convert it to datetimes, or name the time column with time="
        ) from None


def _require_once(places: np.ndarray, times: np.ndarray, stations: np.ndarray | None) -> None:
    repeated = np.ones(len(places), bool)
    repeated[np.unique(places, return_index=True)[1]] = False
    if repeated.any():
        row = int(repeated.argmax())
        whose = (
            "; if each row is one station's, name the station column" if stations is None else f" for {stations[row]}"
        )
        raise RowError(f"the time {show(times[row])}", row, f"is repeated{whose}")


def _require_room(n_rows: int, shape: Sequence[int]) -> None:
    job = f"A series of {n_rows:,} steps at {shape[0]:,} stations"
    require_memory(100 * n_rows * int(np.prod(shape)), job, "Look for a mistyped date, or resample to longer steps.")


def _in_order(values: np.ndarray, axis: int, given: Any, wanted: Any, what: str, may_lack: bool) -> np.ndarray:
    if given is None or wanted is None or given == wanted:
        return values
    places = find_among(np.array(list(map(as_text, given))), wanted)
    if (places < 0).any():
        raise ValueError(f"the model was not fitted to the {what} {given[places.argmin()]!r}")
    sources = np.full(len(wanted), -1)
    sources[places] = np.arange(len(places))
    if (sources < 0).any() and not may_lack:
        raise ValueError(f"the {what} {wanted[sources.argmin()]!r} is absent; if it has no readings, add it empty")
    return np.where(np.expand_dims(sources < 0, tuple({0, 1, 2} - {axis})), np.nan, values.take(sources, axis))


def _as_frame(keys: dict[Any, np.ndarray], columns: dict[Any, np.ndarray], layout: Layout, zone: str | None) -> Any:
    counted = keys.pop(None, None)
    if layout.library == "dict":
        return keys | columns
    if layout.library != "pandas":
        frame = nw.from_dict(keys | columns, backend=layout.library)  # type: ignore[arg-type]
        local = nw.col(layout.time).dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else None
        return (frame if local is None else frame.with_columns(local)).to_native()
    import pandas as pd

    times = {layout.time: pd.DatetimeIndex(keys[layout.time], tz="UTC").tz_convert(time_zone(zone))} if zone else {}
    table = pd.DataFrame(keys | times | columns, index=counted)
    return table.set_index(list(layout.indexed)) if layout.indexed else table
