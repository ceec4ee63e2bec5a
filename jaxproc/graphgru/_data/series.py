"""Readings as users hold them (an array, a wide frame or a long one), to (time, nodes, variables) and back."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd

from jaxproc._core.inputs.checks import RowError, require, require_memory
from jaxproc._core.inputs.frames import column, is_frame, numbers, zone_of
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc._core.inputs.time_column import choose_time_column, read_times
from jaxproc._core.inputs.zones import time_zone
from jaxproc._core.types import ArrayLike, Frame, Label
from jaxproc.graphgru._data.timeline import Timeline, infer_timeline, show

type SeriesLike = ArrayLike | Frame
"""A (time, nodes) or (time, nodes, variables) array, a wide frame, or a long one."""


@dataclass(frozen=True)
class Layout:
    """The form that a `Series` came in, so that its forecast can go back in the same one.

    Attributes:
        library: "numpy", "dict", or the frame's.
        time: The name of the time column. Without one, the rows are only counted.
        station: The name of a long table's station column.
        indexed: Those of the two that are in a pandas index.
        dates_only: Whether the time column holds dates with no time of day.
        flat: Whether it is an array with no axis for variables.
    """

    library: str
    time: Label = None
    station: Label = None
    indexed: tuple[Label, ...] = ()
    dates_only: bool = False
    flat: bool = False


@dataclass(frozen=True)
class Series:
    """Readings on even steps in time. `as_series` makes one, and a fitted `Forecaster` keeps its own as `series_`.

    Attributes:
        values: (time, nodes, variables), with NaN where a reading is missing.
        timeline: The steps.
        first: The timeline's row of the first values. `end` is the one after the last.
        stations: Their names, or None for an array.
        variables: Their names, for a long table.
        layout: The form that the readings came in.
    """

    values: np.ndarray
    timeline: Timeline
    first: int
    stations: list[Label] | None
    variables: list[Label] | None
    layout: Layout

    @property
    def end(self) -> int:
        return self.first + len(self.values)

    @property
    def dated(self) -> bool:
        """Whether its rows have times of their own, by which other rows can be matched to them."""
        return self.layout.time is not None

    def between(self, first: int, end: int) -> np.ndarray:
        """The values in a range of the timeline's rows.

        Args:
            first, end: The first row, and the one after the last.

        Returns:
            (end − first, nodes, variables), with NaN outside the series.
        """
        values = np.full((end - first, *self.values.shape[1:]), np.nan)
        low, high = np.clip([self.first, self.end], first, end)
        values[low - first : high - first] = self.values[low - self.first : high - self.first]
        return values

    def continued(self, values: np.ndarray) -> Any:
        """Label values for the steps that follow the series.

        Args:
            values: (steps, nodes, variables).

        Returns:
            An array, a dict of columns or a frame, in the form that the series came in.
        """
        layout, rows = self.layout, self.end + np.arange(len(values))
        if self.stations is None:
            return values[..., 0] if layout.flat else values
        times = self.timeline.times(rows)
        times = times.astype("M8[D]") if layout.dates_only else times
        if self.variables is None:
            keys, columns = {layout.time: times}, dict(zip(self.stations, values[..., 0].T, strict=True))
        else:
            stations = np.tile(np.array(self.stations), len(rows))
            keys = {layout.time: times.repeat(values.shape[1]), layout.station: stations}
            columns = dict(zip(self.variables, values.reshape(-1, values.shape[2]).T, strict=True))
        return _as_frame(keys, columns, layout, self.timeline.zone)


def as_series(data: SeriesLike, time: Label = None, station: Label = None, like: Series | None = None) -> Series:
    """Read and check a series as `Forecaster.fit` does, to see its stations, its step and its gaps before a fit.

    Args:
        data: A (time, nodes) or (time, nodes, variables) array, a wide frame or a long one.
        time: The time column, if it is not the one with dates, or the pandas index.
        station: A long table's station column, if it is not the one with text.
        like: An earlier series, which lends its timeline, and in place of `time` and `station` its columns' names.

    Returns:
        The readings on even steps. A missing time is a row of NaN.

    Raises:
        RowError: If a time is missing, repeated or off the steps.

    Examples:
        >>> from jaxproc import graphgru
        >>> series = graphgru.as_series({"year": [2020, 2021, 2023], "Ely": [1.0, 2.0, 4.0]})
        >>> series.stations, series.values.ravel().tolist()
        (['Ely'], [1.0, 2.0, nan, 4.0])
    """
    data = data.to_frame() if nw.dependencies.is_into_series(data) else data
    if nw.dependencies.is_polars_lazyframe(data):
        raise ValueError("the frame is lazy; collect it first")
    if not is_frame(data):
        return _read_array(data)

    keys, values, names, layout, zone = _read_frame(data, time, station, like.layout if like else None)
    times = read_times(keys[layout.time], layout.time) if layout.time in keys else np.arange(len(values))
    if layout.time is None:
        step = int(np.gcd.reduce(np.diff(times))) or 1
        timeline = Timeline("number", int(times[0]) % step, step)
    else:
        timeline = like.timeline if like and like.dated else infer_timeline(times, zone)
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
            problem = "holds text, but no time repeats as in a long table"
            raise ValueError(f"the column {layout.station!r} {problem}; drop it, or name it with station=")
        places, stations, variables = (rows - first) * len(labels) + nodes, labels.tolist(), names
    shape = len(stations), values.shape[-1]
    require_room(n_rows, shape)
    _require_once(places, times, keys.get(layout.station) if variables else None)
    if like is None and 4 * len(np.unique(rows)) < n_rows:
        first_two = " and ".join(map(show, timeline.times(first + np.arange(2))))
        warnings.warn(f"most of the series' {n_rows:,} steps, such as {first_two}, have no row", stacklevel=3)
    grid = np.full((n_rows, *shape), np.nan)
    grid.reshape(-1, *values.shape[1:])[places] = values
    return Series(grid, timeline, first, stations, variables, layout)


def _read_array(data: SeriesLike) -> Series:
    values = np.ma.filled(np.ma.array(data, dtype=np.float64, copy=True), np.nan)
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(f"a series must be (time, nodes) or (time, nodes, variables), not {values.shape}")
    require(~np.isinf(values), values, "the reading", "is not finite; mark a missing one with NaN")
    layout = Layout("numpy", flat=values.ndim == 2)
    return Series(np.atleast_3d(values), Timeline("number", 0, 1), 0, None, None, layout)


def _read_frame(
    data: Any, time: Label, station: Label, like: Layout | None
) -> tuple[dict[Label, np.ndarray], np.ndarray, list[Label], Layout, str | None]:
    """The time and station columns, the others as one matrix, their names, the layout and the times' zone."""
    indexed: tuple[Label, ...] = ()
    counted, zone, dates_only = None, None, False
    if isinstance(data, Mapping):
        library, frame = "dict", data
        kinds: dict[Label, str] = {name: np.asarray(values).dtype.kind for name, values in data.items()}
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
        dated = [name for name in kinds if kinds[name] == "M"]
        time = choose_time_column(kinds, dated, lambda name: kinds[name] in "iu", indexed, labels)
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


def _without_index(frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[Label, ...], np.ndarray | None]:
    """A pandas frame with a meaningful index as columns; those columns' names; and otherwise its rows' numbers."""
    if frame.columns.nlevels > 1:
        raise ValueError("the frame's columns have several levels; stack the stations into rows")
    if frame.index.names == [None] and frame.index.dtype.kind in "iu":
        return frame, (), frame.index.to_numpy()
    if frame.index.dtype.kind in "iu" and frame.index.is_unique and any(dtype.kind == "M" for dtype in frame.dtypes):
        return frame, (), None
    frame = frame.to_timestamp() if hasattr(frame.index, "to_timestamp") else frame
    flat = frame.copy().reset_index()
    return flat, tuple(flat.columns[: frame.index.nlevels]), None


def _kind(dtype: nw.dtypes.DType) -> str:
    if dtype in (nw.Datetime, nw.Date):
        return "M"
    return "i" if dtype.is_integer() else "f" if dtype.is_numeric() else "b" if dtype == nw.Boolean else "O"


def _holds_numbers(frame: Frame, name: Label, kind: str) -> bool:
    """A column of Python numbers, or an empty one, is a station all the same."""
    values = column(frame, name)
    return kind == "O" and all(isinstance(value, int | float) for value in values[~is_missing(values)])


def _require_once(places: np.ndarray, times: np.ndarray, stations: np.ndarray | None) -> None:
    repeated = np.ones(len(places), bool)
    repeated[np.unique(places, return_index=True)[1]] = False
    if repeated.any():
        row, advice = int(repeated.argmax()), "; if each row is one station's, name the station column"
        whose = advice if stations is None else f" for {stations[row]}"
        raise RowError(f"the time {show(times[row])}", row, f"is repeated{whose}")


def require_room(n_rows: int, shape: Sequence[int]) -> None:
    job = f"A series of {n_rows:,} steps at {shape[0]:,} stations"
    require_memory(100 * n_rows * int(np.prod(shape)), job, "Look for a mistyped date, or resample to longer steps.")


def _as_frame(keys: dict[Label, np.ndarray], columns: dict[Label, np.ndarray], layout: Layout, zone: str | None) -> Any:
    counted = keys.pop(None, None)
    if layout.library == "dict":
        return keys | columns
    if layout.library != "pandas":
        frame = nw.from_dict(keys | columns, backend=layout.library)  # type: ignore[arg-type]
        local = nw.col(str(layout.time)).dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else None
        return (frame if local is None else frame.with_columns(local)).to_native()
    times = {layout.time: pd.DatetimeIndex(keys[layout.time], tz="UTC").tz_convert(time_zone(zone))} if zone else {}
    table = pd.DataFrame(keys | times | columns, index=counted)
    return table.set_index(list(layout.indexed)) if layout.indexed else table
