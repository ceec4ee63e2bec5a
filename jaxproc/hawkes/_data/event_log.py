"""Events on the host, in float64: where they are split, joined and padded before they become `Events`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike
lazy from scipy.sparse import csr_array, vstack

from jaxproc._core.arrays.padding import bucket_size, padded
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.labels import as_text
from jaxproc._core.types import Label, Matrix
from jaxproc.hawkes._data.calendars import Calendar
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._data.modulation import closures_of, modulation_of
from jaxproc.hawkes._data.times import as_times, elapsed, later
from jaxproc.hawkes._model.clock import Clock, high_and_low
from jaxproc.hawkes._model.events import Events, Labels, Places, Times, with_measure
from jaxproc.hawkes._model.marks import MarkMeasure, SparseMarks

# What a time can lose, as a fraction of its window, on the way through a high and a low float32.
ROUNDING = 1e-14

_COLUMNS = "times", "types", "sizes", "marks", "coords", "magnitudes", "recorded"


@dataclass(frozen=True, eq=False)
class EventLog:
    """Sorted events. A time before its window is history, and a time of +inf is padding."""

    times: np.ndarray
    sequence: np.ndarray
    types: np.ndarray
    sizes: np.ndarray | None
    marks: Matrix | None
    rows: np.ndarray
    n_types: int
    mark_measure: MarkMeasure
    dtype: np.dtype
    labels: Labels
    coords: np.ndarray | None = None
    magnitudes: np.ndarray | None = None
    recorded: np.ndarray | None = None
    """The times as they were given, once `times` are spread within their steps."""

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def scored(self) -> np.ndarray:
        in_window = (self.times >= 0) & (self.times < np.inf)
        return in_window if self.coords is None else in_window & self.geography.observes(self.coords)

    @property
    def geography(self) -> Geography:
        if self.labels.geography is None:
            raise ValueError("these events have no places; give coords")
        return self.labels.geography

    @property
    def points(self) -> np.ndarray:
        """The places as the kernels have them, with NaN for those that are unknown."""
        return self.geography.points(np.asarray(self.coords))

    @property
    def own_times(self) -> np.ndarray:
        """As the caller's kind of time. Padding has its window's start."""
        return later(self.labels.starts[self.sequence], np.nan_to_num(self.times, posinf=0), self.labels.time_unit)

    @property
    def recorded_times(self) -> np.ndarray:
        """`own_times`, before any was spread within its step."""
        return (self if self.recorded is None else replace(self, times=self.recorded)).own_times

    @property
    def counts(self) -> np.ndarray:
        """The number of scored events of each type."""
        return np.bincount(self.only_scored(self.types), minlength=self.n_types)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Between the scored events of each sequence."""
        gaps = np.diff(self.only_scored(self.times))
        return gaps if len(self.labels.starts) == 1 else gaps[np.diff(self.only_scored(self.sequence)) == 0]

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.labels, self.n_types)

    @cached_property
    def positions(self) -> np.ndarray:
        """On the calendar's scale. Padding is at its window's end."""
        return self.calendar.positions(np.minimum(self.times, self._ends), self.sequence)

    @cached_property
    def steps(self) -> np.ndarray:
        """Each event's step of the calendar."""
        return self.calendar.steps_at(self.positions, self.times >= self._ends * (1 - ROUNDING))

    @property
    def _ends(self) -> np.ndarray:
        lengths = self.labels.lengths
        return lengths[0] if len(lengths) == 1 else lengths[self.sequence]

    def calendar_between(self, first: float, last: float, sequence: int) -> Calendar:
        """For times of one sequence that may lie outside its window."""
        start = elapsed(self.labels.starts[[sequence]], self.labels.starts[0], self.labels.time_unit)[0]
        return Calendar.of(self.labels, self.n_types, (start + first, start + last))

    def require_observed(self) -> None:
        if self.calendar.unobserved.any():
            seen = ~(self.calendar.unobserved[self.steps] & self.scored)
            require(seen, self.recorded_times, "time", "is outside the observed intervals", self.rows)

    def time_order(self) -> np.ndarray | slice:
        if len(self.labels.starts) > 1:
            return np.lexsort((self.times, self.sequence))
        return np.s_[:] if (self.times[1:] >= self.times[:-1]).all() else np.argsort(self.times, kind="stable")

    def sequence_number(self, name: Label | None) -> int:
        """The place of a sequence among the windows. Its name may be left out if it is the only one."""
        labels = self.labels
        names = list(range(len(labels.starts))) if labels.sequence_names is None else labels.sequence_names.tolist()
        if name is None and len(names) == 1:
            return 0
        if name not in names:
            raise ValueError(f"sequence is {name!r}; choose one of the {len(names)}, such as {names[:5]}")
        return names.index(name)

    def only_scored(self, values: np.ndarray) -> np.ndarray:
        scored = self.scored
        return values if scored.all() else values[scored]

    @classmethod
    def of_local_rows(cls, events: Events) -> EventLog:
        """The rows that the caller gave in this process."""
        log = cls.of_every_row(events)
        return log if log.labels.n_rows in (None, len(log)) else log.select(np.s_[: log.labels.n_rows])

    @classmethod
    def of_every_row(cls, events: Events) -> EventLog:
        labels, shards = events.labels, events.shards
        events = shards.own_part(events)
        if labels is None:
            if events.clock.sequence is not None or events.cells is not None:
                raise ValueError("these events lost their windows in a JAX transformation; pass the originals")
            labels = Labels(np.zeros(1), np.asarray(events.exposure, np.float64))
        sequence = np.broadcast_to(0 if events.clock.sequence is None else events.clock.sequence, len(events))
        times = np.add(events.clock.high, events.clock.low, dtype=np.float64)
        marks: Any = events.marks
        if isinstance(marks, SparseMarks):
            rows = marks.rows.reshape(len(shards.own), -1) + marks.shape[0] * np.arange(len(shards.own))[:, None]
            marks = csr_array((marks.values, (rows.ravel(), marks.columns)), (len(events), marks.shape[1]))
            marks.eliminate_zeros()
        coords = magnitudes = None
        if events.places is not None:
            coords, labels = _coords_of(events.places, np.asarray(events.present), labels)
        if events.magnitudes is not None:
            labels = replace(labels, least_magnitude=labels.least_magnitude or 0.0)
            magnitudes = np.asarray(events.magnitudes, float) + labels.least_magnitude
        return cls(
            times=np.where(events.present, times.clip(max=labels.lengths[sequence]), np.inf),
            sequence=sequence,
            types=np.asarray(events.types),
            sizes=None if events.sizes is None else np.asarray(events.sizes),
            marks=marks,
            rows=np.asarray(events.rows) - shards.own.start * len(events) // len(shards.own),
            n_types=events.n_types,
            mark_measure=events.mark_measure,
            dtype=events.dtype,
            labels=labels,
            coords=coords,
            magnitudes=magnitudes,
        )

    @classmethod
    def join(cls, logs: Sequence[EventLog]) -> EventLog:
        """Independent sequences as one log. Rows are numbered on from one to the next."""
        first = logs[0]
        for place, log in enumerate(logs):
            log.require_like(first, f"sequences {place} and 0")
            if (log.labels.type_names is None) != (first.labels.type_names is None):
                raise ValueError(f"of sequences {place} and 0, one has named types and the other numbered ones")
        types = cls.common_types(logs)
        logs = [log.with_types(*types) for log in logs]

        def joined(field: str, counts: Sequence[int] = ()) -> Any:
            """With `counts`, each log's values are numbered on from the last's."""
            columns = [getattr(log, field) for log in logs]
            if counts:
                columns = [column + first for column, first in zip(columns, np.cumsum([0, *counts]), strict=False)]
            if any(hasattr(column, "tocsr") for column in columns):
                return vstack([csr_array(column) for column in columns], format="csr")
            return None if columns[0] is None else np.concatenate(columns)

        starts = np.concatenate([log.labels.starts for log in logs])
        lengths = np.concatenate([log.labels.lengths for log in logs])
        guessed = [log.guessed_edges for log in logs]
        logs = [replace(log, recorded=None) for log in logs]
        least = None if first.magnitudes is None else min(log.labels.least_magnitude or 0.0 for log in logs)
        geography = first.labels.geography
        if geography is not None and any(log.labels.geography is not geography for log in logs):
            geography = Geography.of(joined("coords"), geography.degrees, geography.given, geography.edge_correction)
        return replace(
            logs[0].with_labels(geography=geography, least_magnitude=least),
            **{field: joined(field) for field in _COLUMNS},
            sequence=joined("sequence", [len(log.labels.starts) for log in logs]),
            rows=joined("rows", [len(log) for log in logs]),
        ).with_labels(starts=starts, lengths=lengths, sequence_names=None, guessed_edges=np.concatenate(guessed))

    @property
    def guessed_edges(self) -> np.ndarray:
        given = self.labels.guessed_edges
        return np.zeros((len(self.labels.starts), 2), bool) if given is None else given

    @staticmethod
    def common_types(logs: Sequence[EventLog]) -> tuple[int, np.ndarray | None]:
        """The arguments of `with_types` that serve them all."""
        if logs[0].labels.type_names is None:
            return max(log.n_types for log in logs), None
        names = np.unique(np.concatenate([np.asarray(log.labels.type_names) for log in logs]))
        return len(names), names

    @property
    def traits(self) -> dict[str, object]:
        """What logs must share for one model to serve them."""
        return {
            "their marks' width": None if self.marks is None else self.marks.shape[1],
            "mark_measure": self.mark_measure,
            "having sizes": self.sizes is not None,
            "their coordinates": None if self.coords is None else "degrees" if self.geography.degrees else "plane",
            "having magnitudes": self.magnitudes is not None,
            "having dates": self.labels.starts.dtype.kind == "M",
            "time_unit": self.labels.time_unit,
        }

    def require_like(self, other: EventLog, both: str) -> None:
        for (trait, ours), theirs in zip(self.traits.items(), other.traits.values(), strict=True):
            if ours != theirs:
                raise ValueError(f"{both} differ in {trait}: {ours} and {theirs}")

    def baseline_between_events(self, rates: np.ndarray) -> np.ndarray:
        """∫ rates[type, cell] since each event's predecessor of its type, with the windows laid end to end."""
        calendar, lengths, scored = self.calendar, self.labels.lengths, np.flatnonzero(self.scored)
        windows = calendar.integral(rates, np.arange(self.n_types)[:, None], lengths, np.arange(len(lengths)))
        scored = scored[np.argsort(self.types[scored], kind="stable")]
        types, sequence = self.types[scored], self.sequence[scored]
        reached = (np.cumsum(windows, 1) - windows)[types, sequence]
        reached += calendar.integral(rates, types, self.times[scored], sequence)
        result = np.zeros(len(self))
        result[scored] = np.where(np.diff(types, prepend=-1) == 0, np.diff(reached, prepend=0), reached)
        return result

    def select(self, index: np.ndarray | slice) -> EventLog:
        columns = {field: getattr(self, field) for field in (*_COLUMNS, "sequence", "rows")}
        return replace(self, **{field: values[index] for field, values in columns.items() if values is not None})

    def with_labels(self, **changes: Any) -> EventLog:
        return replace(self, labels=replace(self.labels, **changes))

    def with_geography(self, **changes: Any) -> EventLog:
        return self if self.coords is None else self.with_labels(geography=replace(self.geography, **changes))

    def in_callers_order(self, values: ArrayLike, fill: float = np.nan) -> np.ndarray:
        """A kernel's value for each event, by the caller's row, with `fill` for the rows not scored."""
        values = np.asarray(values)[: len(self)]
        result = np.full_like(values, fill)
        result[self.rows[self.scored]] = values[self.scored]
        return result

    def with_types(self, n_types: int, names: np.ndarray | None) -> EventLog:
        """The same events, with their types numbered as another set numbers them."""
        current, types, padding = self.labels.type_names, self.types, self.times == np.inf
        if current is None and names is not None and names.dtype.kind in "iuf":
            current = np.arange(self.n_types)
        if current is None:
            require(padding | (types < n_types), types, "type", f"is not among the {n_types} known types", self.rows)
        else:
            known = list(range(n_types)) if names is None else names.tolist()
            places = {as_text(name): place for place, name in enumerate(known)}
            types = np.array([places.get(as_text(name), -1) for name in current.tolist()], np.int32)[types]
            problem = f"is not among the known types {known[:20]}"
            require(padding | (types >= 0), current[self.types], "type", problem, self.rows)
        labels = replace(self.labels, type_names=names)
        return replace(self, types=np.where(padding, 0, types), n_types=n_types, labels=labels)

    def split(self, time: Times) -> tuple[EventLog, EventLog]:
        """Windows [start, time) and [time, end]. A window that `time` misses falls whole on one side."""
        labels = self.labels
        cut = np.broadcast_to(as_times(time, like=labels.starts), labels.starts.shape)
        offsets = elapsed(cut, labels.starts, labels.time_unit)
        first_lengths = np.clip(offsets, 0, labels.lengths)
        if not 0 < first_lengths.sum() < labels.lengths.sum():
            end = later(labels.starts, labels.lengths, labels.time_unit).max()
            raise ValueError(f"the time {time!s} is not inside the window from {labels.starts.min()} to {end}")
        # An event at the cut stays on it, whatever rounding its time has been through.
        moved = self.times - first_lengths[self.sequence]
        moved[np.abs(moved) < ROUNDING * labels.lengths[self.sequence]] = 0
        ended: np.ndarray = (offsets >= labels.lengths)[self.sequence]
        before = replace(self, times=np.where((moved < 0) | ended, self.times, np.inf))
        recorded = (
            None if self.recorded is None else np.where(ended, np.inf, self.recorded - first_lengths[self.sequence])
        )
        before = replace(before, recorded=None)
        after = replace(self, times=np.where(ended, np.inf, moved), recorded=recorded)
        begun, over = offsets > 0, offsets >= labels.lengths
        before = before.with_labels(guessed_edges=self.guessed_edges & np.c_[begun, over])
        after = after.with_labels(guessed_edges=self.guessed_edges & ~np.c_[begun, over])
        starts, lengths = np.where(offsets > 0, cut, labels.starts), labels.lengths - first_lengths
        return before.with_labels(lengths=first_lengths), after.with_labels(starts=starts, lengths=lengths)

    def since(self, time: Times | None) -> EventLog:
        """With the events before `time` as history. A time before the windows leaves them as they are."""
        if time is None or (as_times(time, like=self.labels.starts) <= self.labels.starts).all():
            return self
        return self.split(time)[1]

    def to_bucketed_events(self, shards: Shards = ONE_DEVICE) -> Events:
        """`Events` padded so that data sets of similar size share compiled code."""
        return self.to_events(bucket_size(len(self)), shards)

    def to_events(self, size: int | None = None, shards: Shards = ONE_DEVICE) -> Events:
        """With `size` rows in this process, or as few more as give every shard the same number."""
        if size is not None and size < len(self):
            raise ValueError(f"cannot pad {len(self)} rows to {size}")
        length = shards.length(size or len(self))
        require((n_rows := shards.count * length) < 2**31, n_rows, "the number of events", "is past the limit of 2³¹")
        calendar = self.calendar
        cells = None if self.labels.schedule is None else calendar.cells[self.steps]
        pieces = [
            (self.select(rows) if shards else self)._on_host(rows, shards, calendar.exposure, cells)
            for rows in shards.places(length)
        ]
        if self.coords is not None:
            places = self.geography.places(self.coords, self.own_times, self.dtype)
            pieces = [
                replace(shard, places=_rows_of(places, rows))
                for shard, rows in zip(pieces, shards.places(length), strict=True)
            ]
        if hasattr(self.marks, "tocsr"):
            entries = bucket_size(int(shards.processes.max(max(shard.marks.nnz for shard in pieces))))  # type: ignore[union-attr]
            pieces = [replace(shard, marks=_sparse_marks(shard.marks, length, entries, self.dtype)) for shard in pieces]
        events = replace(shards.join(pieces), labels=replace(self.labels, n_rows=len(self)))
        if self.labels.timetable is not None:
            self.require_observed()
            modulation = modulation_of(calendar, self.steps, self.types, events)
            closures = closures_of(calendar, self.positions, self.sequence, events)
            events = replace(events, modulation=modulation, closures=closures)
        return events if self.marks is None and self.mark_measure == "empirical" else with_measure(events)

    def _on_host(self, rows: slice, shards: Shards, exposure: np.ndarray, cells: np.ndarray | None) -> Events:
        """One shard, of these rows of the process. Sparse marks stay as they are, and the measure is left to do."""
        size = rows.stop - rows.start
        numbers = padded(self.rows, size, np.arange(rows.start + len(self), rows.stop), np.int32)
        numbers += shards.own.start * size
        labels, dtype, ends = self.labels, self.dtype, self._ends
        times = np.minimum(self.times, ends)
        sequence = None if len(labels.lengths) == 1 else padded(self.sequence, size, len(labels.lengths) - 1, np.int32)
        last_high, last_low = high_and_low(labels.lengths[-1], dtype)
        high = padded(times, size, last_high, dtype)
        low, until_end = (padded(times[:0], size, fill, dtype) for fill in (last_low, 0))
        np.subtract(times, high[: len(self)], out=low[: len(self)])  # in place, since fresh memory costs more than sums
        np.subtract(ends, times, out=until_end[: len(self)])
        host: dict[str, Any] = {
            "clock": Clock(high, low, sequence),
            "until_end": until_end,
            "types": padded(self.types, size, 0, np.int32),
            "mask": padded(self.scored, size, 0, bool),
            "sizes": None if self.sizes is None else padded(self.sizes, size, 0, dtype),
            "marks": padded(self.marks, size, 0, dtype) if isinstance(self.marks, np.ndarray) else self.marks,
            "mark_mass": np.ones((), dtype),
            "mark_moment": np.ones((self.n_types, 1), dtype),
            "exposure": exposure.astype(dtype),
            "cells": None if cells is None else padded(cells[rows], size, 0, np.int32),
            "rows": numbers,
            "magnitudes": None
            if self.magnitudes is None
            else padded(self.magnitudes - labels.least_magnitude, size, 0, dtype),
        }
        return Events(**host, shards=shards, mark_measure=self.mark_measure)


def _rows_of(places: Places, rows: slice) -> Places:
    """Padding is at a place with a density of 1."""
    return places.with_rows(partial(jax.tree.map, lambda column: padded(column[rows], rows.stop - rows.start, 1)))


def _coords_of(places: Places, present: np.ndarray, labels: Labels) -> tuple[np.ndarray, Labels]:
    """Events that were made in traced code have no geography, and get the default one."""
    known = present if places.known is None else present & places.known
    points = np.where(known[:, None], np.asarray(places.points, float), np.nan)
    if labels.geography is not None:
        return labels.geography.projection.coords(points), labels
    if points.shape[1] != 2:
        raise ValueError("these events lost their projection in a JAX transformation; pass the originals")
    return points, replace(labels, geography=Geography.of(points, False, None, True))


def _sparse_marks(matrix: csr_array, n_rows: int, n_entries: int, dtype: np.dtype) -> SparseMarks:
    entries = matrix.tocoo()
    extra = (0, n_entries - entries.nnz)
    rows = np.pad(entries.row, extra, constant_values=n_rows - 1).astype(np.int32)
    columns = np.pad(entries.col, extra, constant_values=matrix.shape[1] - 1).astype(np.int32)
    values = np.pad(entries.data, extra).astype(dtype)
    by_column = np.argsort(columns, kind="stable").astype(np.int32)
    return SparseMarks(rows, columns, values, by_column, (n_rows, matrix.shape[1]))  # type: ignore[arg-type]
