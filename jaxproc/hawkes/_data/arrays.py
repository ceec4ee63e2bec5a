"""`as_events`: arrays as people hold them, checked and sorted on the host."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import jax
import numpy as np
import numpy.typing as npt
lazy from scipy.sparse import csr_array

from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_length
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc._core.inputs.zones import zone_of_times
from jaxproc._core.types import Label, Matrix, MatrixLike, float_dtype
from jaxproc.hawkes._data.coordinates import Coords, are_degrees, names_of, read_coords
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._data.processes import aligned_across, log_of
from jaxproc.hawkes._data.times import SECONDS, as_times, elapsed
from jaxproc.hawkes._model.events import Events, Labels, Schedule, Times
from jaxproc.hawkes._model.marks import MarkMeasure, cosine_marks

MAX_TYPES = 10_000
NO_PLACES_FOR_REGION = "a region is for events with places; give coords too"

type Column = npt.ArrayLike | None
"""A value for each event, if there is one."""

type Bound = Times | Mapping[Any, Times] | None
"""One time, or one for each sequence. None is the first event's, or the last's."""


def as_events(
    times: Times,
    types: Column = None,
    marks: MatrixLike | None = None,
    sizes: Column = None,
    start: Bound = None,
    end: Bound = None,
    n_types: int | None = None,
    mark_measure: MarkMeasure = "empirical",
    *,
    sequences: Column = None,
    similarity: Literal["dot", "cosine"] = "dot",
    time_unit: str | None = None,
    coords: Coords | None = None,
    degrees: bool = False,
    region: Coords | None = None,
    edge_correction: bool = True,
    magnitudes: Column = None,
    since: Times | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> Events:
    """Check and sort events on the host. Inside `jit`, use `make_events` or `Events.with_marks`.

    Args:
        times: Numbers or datetimes in any order; or a list with an array of them for each type.
        types: Integers from 0, or names. One type by default.
        marks: (events, width), dense or SciPy sparse, with no negative entry.
        sizes: Each event's effect on others is multiplied by its size.
        start: The window's start; by default the first event. With `sequences`, it may also be an array
            indexed by sequence, or a mapping from each sequence's name.
        end: The window's end, likewise; by default the last event.
        n_types: How many types there are, if the last ones may have no events.
        mark_measure: The measure on marks that intensities are densities for.
        sequences: For independent sequences, the one that each event belongs to.
        similarity: "cosine" takes signed marks, such as embeddings, through `cosine_marks`.
        time_unit: The unit that datetimes are measured in, "day" by default. Numbers are taken to be in it.
        coords: (events, 2) places in a plane, on one scale. NaN is an unknown place. In a frame, columns whose
            names say latitude and longitude are degrees.
        degrees: Whether other `coords` are longitudes and latitudes, in that order. Distances are then in km.
        region: The corners, like `coords`, of the polygon in which events were observed. Those outside it excite, and
            are not scored. By default it is about the convex hull of the places.
        edge_correction: False integrates each event's effect over the whole plane, and not only over the region.
        magnitudes: (events,), on a logarithmic scale.
        since: Events before this time are history: they excite, and are not scored.
        mesh: Split the events in time along its "data" axis. If it spans processes, each gives its own events.

    Returns:
        The events in time order. Their `rows` say where each came from.

    Examples:
        >>> from jaxproc import hawkes
        >>> events = hawkes.as_events([3.0, 1.0, 2.0], types=["a", "b", "a"], start=0, end=4)
        >>> events.times.tolist(), events.types.tolist(), events.rows.tolist()
        ([1.0, 2.0, 3.0], [1, 0, 0], [1, 2, 0])
    """
    shards = Shards.of(mesh)
    with shards.processes.together():
        options = n_types, mark_measure, sequences, similarity, time_unit
        log = read_events(times, types, marks, sizes, start, end, *options)
        if coords is not None:
            log = with_coords(log, coords, names_of(coords), degrees or are_degrees(names_of(coords)), region)
        elif region is not None:
            raise ValueError(NO_PLACES_FOR_REGION)
        log = with_magnitudes(log, magnitudes).with_geography(edge_correction=edge_correction)
        return aligned_across(log, shards.processes).since(since).to_events(shards=shards)


def from_seq(seq: npt.ArrayLike, end: float, n_types: int | None = None, **options: Any) -> Events:
    """Events from the rows that `vhawkes.py` takes.

    Args:
        seq: (n, 2 + width) rows of time, type and marks.
        end: The window is [0, end].
        n_types: How many types there are, if the last ones may have no events.
        **options: For `as_events`, such as `mark_measure="vhawkes"`.

    Returns:
        The events in time order.
    """
    seq = np.asarray(seq)
    if seq.ndim != 2 or seq.shape[1] < 2:
        raise ValueError(f"seq must have rows of time, type and marks, but has shape {seq.shape}")
    marks = seq[:, 2:] if seq.shape[1] > 2 else None
    return as_events(seq[:, 0], seq[:, 1], marks, start=0.0, end=end, n_types=n_types, **options)


def concatenate(sequences: Sequence[Events]) -> Events:
    """Join independent sequences, each with its own window.

    Args:
        sequences: Events that agree in their marks' width, their time unit, and whether they have sizes and dates.

    Returns:
        One `Events`, whose rows are numbered on through them.
    """
    return EventLog.join([log_of(events) for events in sequences]).to_events()


class EventsOnHost:
    """The `Host` of `Events`: its methods that go by way of an `EventLog`."""

    def remake(self, events: Events, size: int | None = None, **labels: Schedule) -> Events:
        with events.shards.processes.together():
            return EventLog.of_local_rows(events).with_labels(**labels).to_events(size, events.shards)

    def split(self, events: Events, time: Times) -> tuple[Events, Events]:
        with events.shards.processes.together():
            before, after = EventLog.of_local_rows(events).split(time)
        return before.to_events(shards=events.shards), after.to_events(shards=events.shards)


def read_events(
    times: Times,
    types: Column = None,
    marks: MatrixLike | None = None,
    sizes: Column = None,
    start: Bound = None,
    end: Bound = None,
    n_types: int | None = None,
    mark_measure: MarkMeasure = "empirical",
    sequences: Column = None,
    similarity: str = "dot",
    time_unit: str | None = None,
    zone: str | None = None,
) -> EventLog:
    if any(isinstance(value, jax.core.Tracer) for value in (times, types, marks, sizes, start, end)):
        raise TypeError("as_events runs on the host; inside jit, grad or vmap use make_events or with_marks")
    zone = zone or zone_of_times(times)
    if isinstance(times, list | tuple) and times and np.ndim(times[0]) > 0:
        zone = zone or zone_of_times(times[0])
        times, types, n_types = _join_types(times, types, n_types)
    times = as_times(times)
    if times.ndim != 1:
        raise ValueError(f"times has shape {times.shape}; give one axis, or use from_seq for rows of events")
    require(np.isfinite(times), times, "time", "is missing or not finite")
    if time_unit is None and times.dtype.kind in "mM":
        time_unit = "day"
    if time_unit is not None and time_unit not in SECONDS:
        raise ValueError(f"time_unit is {time_unit!r}; it must be one of {', '.join(SECONDS)}")

    dtype = float_dtype(times.dtype)
    types, type_names, n_types = _read_types(types, n_types, len(times))
    sequence, sequence_names = _read_sequences(sequences, start, end, len(times))
    starts = _bounds(start, "start", times, sequence, sequence_names)
    ends = _bounds(end, "end", times, sequence, sequence_names)
    lengths = elapsed(ends, starts, time_unit)
    guessed = np.tile([start is None, end is None], (len(starts), 1))
    # A sequence of one event has no length yet, but the fit gives it one.
    for place in np.flatnonzero(~(lengths >= 0 if guessed.any() and lengths.any() else lengths > 0))[:1]:
        which = "" if sequence_names is None else f" of sequence {sequence_names.tolist()[place]!r}"
        raise ValueError(f"the window{which} from {starts[place]} to {ends[place]} has no length; give start and end")
    window_of = 0 if len(starts) == 1 else sequence
    offsets = elapsed(times, starts[window_of], time_unit)
    window = f" from {starts[0]} to {ends[0]}" if len(starts) == 1 else " of its sequence"
    require((offsets >= 0) & (offsets <= lengths[window_of]), times, "time", f"is outside the window{window}")

    log = EventLog(
        times=offsets,
        sequence=sequence,
        types=types,
        sizes=None if sizes is None else _read_sizes(sizes, len(times), dtype),
        marks=None if marks is None else _read_marks(marks, similarity, len(times), dtype),
        rows=np.arange(len(times), dtype=np.int32),
        n_types=n_types,
        mark_measure=mark_measure,
        dtype=dtype,
        labels=Labels(starts, lengths, time_unit, type_names, sequence_names, zone=zone, guessed_edges=guessed),
    )
    return log.select(log.time_order())


def with_coords(
    log: EventLog, table: Coords, names: Sequence[str], degrees: bool, region: Coords | Geography | None
) -> EventLog:
    """The table is in the caller's row order. A `Geography` as the region is taken as it is."""
    require_length(coords := read_coords(table, names, degrees), "coords", len(log))
    if not isinstance(region, Geography):
        region = Geography.of(
            coords, degrees, None if region is None else read_coords(region, names, degrees, "region"), True
        )
    return replace(log, coords=coords[log.rows]).with_labels(geography=region)


def with_magnitudes(log: EventLog, magnitudes: Column) -> EventLog:
    if magnitudes is None:
        return log
    magnitudes = np.asarray(magnitudes, np.float64)
    if magnitudes.shape != (len(log),):
        raise ValueError(f"magnitudes has shape {magnitudes.shape}, but there are {len(log)} times")
    require(np.isfinite(magnitudes), magnitudes, "magnitude", "is missing or not finite")
    return replace(log, magnitudes=magnitudes[log.rows]).with_labels(
        least_magnitude=float(magnitudes.min()) if len(log) else 0.0
    )


def _join_types(by_type: Sequence[Times], types: Column, n_types: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    if types is not None:
        raise ValueError("times is a list with an array for each type, so types must be left out")
    arrays = [as_times(times) for times in by_type]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError("times must be one flat array for each type; join several sequences with concatenate")
    lengths = [len(array) for array in arrays]
    if len(arrays) > 1 and len(set(lengths)) == 1 and any((array[1:] < array[:-1]).any() for array in arrays):
        raise ValueError(
            "times is a list of equally long, unsorted rows. If each is one type's times, sort them; "
            "if each is an event (time, type, mark…), use from_seq"
        )
    times = np.concatenate([array for array in arrays if len(array)] or arrays)
    return times, np.repeat(np.arange(len(arrays)), lengths), n_types or len(arrays)


def _read_types(types: Column, n_types: int | None, n_events: int) -> tuple[np.ndarray, np.ndarray | None, int]:
    if types is None:
        return np.zeros(n_events, np.int32), None, n_types or 1
    types, names = _read_ids(types, "type", n_events)
    if names is not None and n_types not in (None, len(names)):
        raise ValueError(f"n_types is {n_types}, but the types have {len(names)} names")
    if n_types is None:
        n_types = int(types.max(initial=0)) + 1
    require(types < n_types, types, "type", f"is not below n_types, {n_types}")
    if n_types > MAX_TYPES:
        raise ValueError(
            f"there are {n_types:,} types, and the limit is {MAX_TYPES:,}. Integer types count from 0: give codes "
            "as text to make them names. A column of unique ids is no type; a fine category suits marks"
        )
    return types.astype(np.int32), names, n_types


def _read_ids(values: npt.ArrayLike, name: str, n_events: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers stand for themselves; anything else is a name."""
    values = np.asarray(values)
    if values.shape != (n_events,):
        raise ValueError(f"{name}s has shape {values.shape}, but there are {n_events} times")
    require(~is_missing(values), values, name, "is missing")
    if values.dtype.kind not in "iufb":
        return encode(values)
    whole = values.dtype.kind != "f" or np.isfinite(values) & (values == np.round(values))
    require(whole & (values >= 0), values, name, "is neither a whole number from 0 nor a name")
    return values.astype(np.int64, copy=False), None


def _read_sequences(sequences: Column, start: Bound, end: Bound, n_events: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Each event's window, and the windows' names. The windows that are given say which sequences exist."""
    if sequences is None:
        return np.zeros(n_events, np.int32), None
    ids, names = _read_ids(sequences, "sequence", n_events)
    if names is None:
        ids, names = encode(ids)
    listed = [_by_sequence(edge) for edge in (start, end)]
    known = next((list(edge) for edge in listed if edge is not None), names.tolist())
    places = {name: place for place, name in enumerate(known)}
    sequence = np.array([places.get(name, -1) for name in names.tolist()], np.int32)[ids]
    require(sequence >= 0, names[ids], "sequence", "has no window in start or end")
    return sequence, np.array(known)


def _by_sequence(edge: Any) -> dict[Label, Times] | None:
    """An `Bound` that has a time for each sequence, by name. A pandas series has `items`, but is no `Mapping`."""
    if hasattr(edge, "items"):
        return dict(edge.items())
    return dict(enumerate(edge)) if np.ndim(edge) == 1 else None


def _bounds(edge: Bound, name: str, times: np.ndarray, sequence: np.ndarray, names: np.ndarray | None) -> np.ndarray:
    count = 1 if names is None else len(names)
    if edge is None:
        if not len(times) or (count > 1 and np.bincount(sequence, minlength=count).min() == 0):
            raise ValueError(f"a sequence with no events has no window of its own; give {name}")
        extreme = np.minimum if name == "start" else np.maximum
        if count == 1:
            return extreme.reduce(times, keepdims=True)
        order = np.argsort(sequence, kind="stable")
        return extreme.reduceat(times[order], np.searchsorted(sequence[order], np.arange(count)))
    listed = _by_sequence(edge)
    if listed is not None:
        if names is None or set(listed) != set(names.tolist()):
            raise ValueError(f"{name} must be one time, or one for each of the same sequences")
        edge = [listed[key] for key in names.tolist()]
    edges = as_times(cast(Times, edge), like=times if len(times) else None)
    require(np.isfinite(edges), edges, name, "is missing or not finite")
    # float32 times are compared with the window as float32 saw it, or the last event could fall outside.
    return np.broadcast_to(edges.astype(times.dtype) if times.dtype == np.float32 else edges, count)


def _read_sizes(sizes: npt.ArrayLike, n_events: int, dtype: np.dtype) -> np.ndarray:
    sizes = np.asarray(sizes, np.float64)
    if sizes.shape != (n_events,):
        raise ValueError(f"sizes has shape {sizes.shape}, but there are {n_events} times")
    require(np.abs(sizes) <= np.finfo(dtype).max, sizes, "size", f"is missing or not finite in {dtype}")
    require(sizes >= 0, sizes, "size", "is negative")
    return sizes.astype(dtype)


def _read_marks(marks: MatrixLike, similarity: str, n_events: int, dtype: np.dtype) -> Matrix:
    if similarity not in ("dot", "cosine"):
        raise ValueError(f"similarity is {similarity!r}; it must be 'dot' or 'cosine'")
    sparse = hasattr(marks, "tocsr")
    if sparse:
        marks = csr_array(marks, dtype=dtype, copy=True)
        marks.sum_duplicates()
        values, rows = marks.data, marks.tocoo().row
    else:
        try:
            marks = np.asarray(marks, dtype)
        except ValueError as error:
            raise ValueError(f"marks must be numbers ({error}); MarkEncoder encodes other columns") from None
        marks = values = marks[:, None] if marks.ndim == 1 else marks
        rows = None
    require_length(marks, "marks", n_events)
    if marks.ndim != 2 or not marks.shape[1]:
        raise ValueError(f"marks must have shape ({n_events}, width), not {marks.shape}")
    require(np.isfinite(values), values, "mark", "is missing or not finite", rows)
    if similarity == "cosine":
        if sparse:
            raise ValueError("similarity='cosine' is for dense embeddings; sparse marks are used as they are")
        return np.asarray(cosine_marks(marks))
    require(values >= 0, values, "mark", "is negative; for signed embeddings use similarity='cosine'", rows)
    return marks
