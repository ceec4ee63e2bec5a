"""`Events`, the pytree that every Hawkes kernel takes: its labels, and the ways to make one inside traced code."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard, take_across
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards, split_fields
from jaxproc._core.types import PyTree, float_dtype
from jaxproc.hawkes._model.clock import Clock, high_and_low, time_order
from jaxproc.hawkes._model.marks import MarkMeasure, Marks, SparseMarks, measure, sum_by_type

type Times = npt.ArrayLike | datetime.date | datetime.timedelta | Sequence[object]
"""One time or many: numbers, durations or dates, from Python, NumPy, pandas or Polars."""


@dataclass(frozen=True)
class Periodic:
    """Equal cells that repeat, counted from time 0 (for dates, from Monday 00:00).

    Attributes:
        period: "day" or "week" for times with a known unit, or a number in the times' own unit.
        cells: How many cells a period has.
    """

    period: float | Literal["day", "week"]
    cells: int = 24


@dataclass(frozen=True)
class Piecewise:
    """A cell before the first break, one between each two, and one after the last.

    Attributes:
        breaks: Increasing times, of the same kind as the events'.
    """

    breaks: Times


type Schedule = Periodic | Piecewise | Literal["day", "week"]


class Rounding(NamedTuple):
    """Each time stands for any in the `step` that follows it. `duplicates` are ties that happened at one time."""

    step: float
    duplicates: bool = False


@dataclass(frozen=True, eq=False)
class Labels:
    """What the numbers in `Events` stand for: windows, units, names, and the schedule of the baseline's cells."""

    starts: np.ndarray
    """Each window's start, as the caller's kind of time."""
    lengths: np.ndarray
    time_unit: str | None = None
    type_names: np.ndarray | None = None
    sequence_names: np.ndarray | None = None
    schedule: Schedule | None = None
    n_rows: int | None = None
    """How many rows the caller gave. The rest were added as padding."""
    geography: Any = None
    """For events with places, the host's `Geography`: their region, their projection and the background map."""
    least_magnitude: float | None = None
    zone: str | None = None
    """The time zone whose clock the cycles follow. The dates themselves are then in UTC."""
    rounding: Rounding | None = None
    timetable: Any = None
    """The host's `Timetable`: when events can be seen, and the baseline's modulation."""
    guessed_edges: np.ndarray | None = None
    """(sequences, 2) True for a start or an end that is only the first or last event."""
    wait: float = 0.0
    """How far such edges have been moved out, on average."""


@split_fields("factors")
class Modulation(NamedTuple):
    """A known factor on the baseline, such as that of a cycle or of covariates.

    Attributes:
        factors: (n,) its value at each event, for the event's type.
        means: (types, cells) its mean over each cell's `exposure`.
    """

    factors: Float[Array, " n"]
    means: Float[Array, "types cells"]


@split_fields("until_next", "next")
class Closures(NamedTuple):
    """The stretches in which no event can be seen, window by window, each window's from its last to its first.

    Attributes:
        until_next: (n,) the time from each event to the next closure in its window.
        next: (n,) that closure's number. Closure 0 has no length, and stands for none.
        clock: (closures,) the time from each one's start to the end of its window, and that window's sequence.
        lengths: (closures,).
    """

    until_next: Float[Array, " n"]
    next: Int[Array, " n"]
    clock: Clock
    lengths: Float[Array, " closures"]


@split_fields("points", "density", "boundary", "known", "weights")
class Places(NamedTuple):
    """Where events are, and what the region around each is like.

    Attributes:
        points: (n, 2) in a plane, from the region's centre. On the sphere, (n, 3): km east, north and up from there.
        density: (n,) u, the background's density over the region, at each place.
        boundary: (n, crossings, rays): the squared distances at which rays from each place leave the region, and
            minus those at which they enter it. With None, each event's effect is integrated over the whole plane.
        known: (n,) False where a place is unknown, or None if none is.
        weights: With `known`, (n,) factors on each event's children, which allow for the parents that have no place.
        address_area: The area that one address stands for.
    """

    points: Float[Array, "n axes"]
    density: Float[Array, " n"]
    boundary: Float[Array, "n crossings rays"] | None
    known: Bool[Array, " n"] | None
    weights: Float[Array, " n"] | None
    address_area: Float[Array, ""]

    def with_rows(self, change: Callable[[PyTree], PyTree]) -> Places:
        """Rearrange the rows.

        Args:
            change: A function of a tuple of the fields that have a row for each event.

        Returns:
            Places with the fields that it gives.
        """
        return Places._make([*change(self[:-1]), self.address_area])


class TilePairs(NamedTuple):
    """Which pairs of events a sum visits. `prune` makes it.

    Attributes:
        rows: (tiles, 64) events. The first tiles hold each event once, and the rest are samples of larger groups.
        weights: (tiles, 64): how many events each stands for as a parent.
        numbers: (pairs, 2): a tile of children, and one of parents.
        used: How many of those are in use, or None for all.
    """

    rows: Int[Array, "tiles tile"]
    weights: Float[Array, "tiles tile"]
    numbers: Int[Array, "pairs 2"]
    used: Int[Array, ""] | None


class Host(Protocol):
    """What `Events` asks of the host, where dates are known.

    `_data` builds on this module, so it cannot be imported here. The package sets `Events.host` to its `EventsOnHost`.
    """

    def remake(self, events: Events, size: int | None = None, **labels: Schedule) -> Events: ...
    def split(self, events: Events, time: Times) -> tuple[Events, Events]: ...


@split_fields("clock", "until_end", "types", "mask", "sizes", "marks", "cells", "rows", "magnitudes")
@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Events in time order, sequence by sequence, with their windows. Make one with `as_events`.

    A row outside `mask` is not scored. If it comes before its window, or lies outside the region, it still excites;
    otherwise it is padding, and takes no part.

    Attributes:
        clock: (n,) times since the start of each event's window, as a high and a low word, and each one's sequence.
        until_end: (n,) the time left in each event's window; 0 for padding.
        types: (n,) integers from 0.
        mask: (n,) True for the rows that are scored.
        sizes: (n,) factors on each event's effect, or None.
        marks: (n, width), dense or sparse, or None.
        mark_mass: W, the total mass of the measure on marks.
        mark_moment: b, its first moment for each type, (types, width).
        exposure: (cells,) the time observed in each cell of the baseline. A constant baseline has one cell.
        cells: (n,) each event's cell, or None for a constant baseline.
        rows: (n,) each event's row in the caller's input.
        shards: How the rows are split between devices.
        mark_measure: "empirical", "distinct" or "vhawkes".
        labels: Names and dates, for the host only. They do not enter traced code, so new ones cause no retrace.
        places: `Places`, or None.
        magnitudes: (n,) magnitudes less the least one, or None.
        pairs: The `TilePairs` that `prune` chose, or None for every pair.
        modulation: The baseline's `Modulation`, or None.
        closures: `Closures`, or None.
    """

    clock: Clock
    until_end: Float[Array, " n"]
    types: Int[Array, " n"]
    mask: Bool[Array, " n"]
    sizes: Float[Array, " n"] | None
    marks: Marks
    mark_mass: Float[Array, ""]
    mark_moment: Float[Array, "types width"]
    exposure: Float[Array, " cells"]
    cells: Int[Array, " n"] | None
    rows: Int[Array, " n"]
    shards: Shards = ONE_DEVICE
    mark_measure: MarkMeasure = "empirical"
    labels: Labels | None = None
    places: Places | None = None
    magnitudes: Float[Array, " n"] | None = None
    pairs: TilePairs | None = None
    modulation: Modulation | None = None
    closures: Closures | None = None
    host: ClassVar[Host]

    def __len__(self) -> int:
        return self.types.shape[-1]

    def __repr__(self) -> str:
        marks = "no marks" if self.marks is None else f"marks of width {self.marks.shape[-1]}"
        more = "".join(f", {name}" for name in ("places", "magnitudes") if getattr(self, name) is not None)
        return f"Events({len(self)} rows, {self.n_types} types, {marks}{more})"

    @property
    def n_types(self) -> int:
        return self.mark_moment.shape[-2]

    @property
    def dtype(self) -> np.dtype:
        return self.until_end.dtype

    @property
    def times(self) -> Float[Array, " n"]:
        """Times since the window's start, rounded to the dtype."""
        return self.clock.high

    @property
    def present(self) -> Bool[Array, " n"]:
        """False for padding."""
        return self.mask | (self.until_end > 0)

    def with_marks(self, marks: ArrayLike) -> Events:
        """The same events with other marks. Differentiable.

        The measure on marks is recomputed and carries its gradient: without that, ℓ is unbounded.

        Args:
            marks: (n, width), in the caller's row order.

        Returns:
            Events with these marks, and their W and b.
        """
        return with_measure(replace(self, marks=self._in_time_order(marks, "marks", 2)))

    def with_places(self, coords: ArrayLike, density: ArrayLike) -> Events:
        """The same events at places in a plane, with each one's effect integrated over all of it. Differentiable.

        Args:
            coords: (n, 2), in the caller's row order. Measure them from nearby, or float32 will round them.
            density: The background's density at each place, which is positive and integrates to 1. For a uniform one,
                it is one over the region's area.

        Returns:
            Events with these `Places`.
        """
        points = self._in_time_order(coords, "coords", 2)
        density = self._in_time_order(jnp.broadcast_to(density, len(self)), "density", 1)
        places = Places(points, jnp.where(self.present, density, 1), None, None, None, jnp.ones((), self.dtype))
        return replace(self, places=places, pairs=None, labels=self.labels and replace(self.labels, geography=None))

    def with_magnitudes(self, magnitudes: ArrayLike) -> Events:
        """The same events with other magnitudes. Differentiable.

        Args:
            magnitudes: (n,) magnitudes less the least one, in the caller's row order.

        Returns:
            Events with these magnitudes.
        """
        return replace(self, magnitudes=self._in_time_order(magnitudes, "magnitudes", 1))

    def _in_time_order(self, values: ArrayLike, name: str, ndim: int) -> Array:
        values = jnp.asarray(values, self.dtype)
        if values.ndim != ndim or len(values) != len(self):
            raise ValueError(f"{name} must have shape ({len(self)},{' width' * (ndim - 1)}), not {values.shape}")
        return _marks_in_time_order(replace(self, marks=values.reshape(len(self), -1))).reshape(values.shape)

    def with_schedule(self, schedule: Schedule) -> Events:
        """The same events, for a baseline that is constant on each cell of a schedule. Host side.

        Args:
            schedule: "day", "week", a `Periodic` or a `Piecewise`.

        Returns:
            Events with `cells`, and an `exposure` for each cell.
        """
        return self.host.remake(self, schedule=schedule)

    def split(self, time: Times) -> tuple[Events, Events]:
        """Cut the windows in two, as for a held-out score. Host side.

        Args:
            time: Of the same kind as the events' times. It may be one for each sequence.

        Returns:
            The windows before `time`, and those from it. The second keeps the first's events as history.
        """
        return self.host.split(self, time)

    def pad(self, size: int) -> Events:
        """Add padding, so that data sets stack for `vmap` or share compiled code. Host side.

        Args:
            size: The number of rows, at least that of the events.

        Returns:
            The same events in `size` rows.
        """
        return self.host.remake(self, size)


_LEAVES = [field.name for field in fields(Events) if field.name not in ("mark_measure", "labels")]
jax.tree_util.register_pytree_with_keys(
    Events,
    lambda events: ([(jax.tree_util.GetAttrKey(name), getattr(events, name)) for name in _LEAVES], events.mark_measure),
    lambda kind, leaves: Events(**dict(zip(_LEAVES, leaves, strict=True)), mark_measure=kind),
)


def make_events(
    times: ArrayLike,
    types: ArrayLike | None,
    marks: ArrayLike | None,
    start: ArrayLike,
    end: ArrayLike,
    n_types: int,
    *,
    sizes: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    mark_measure: MarkMeasure = "empirical",
) -> Events:
    """The traceable form of `as_events`: differentiable in times, marks, sizes and the window.

    It sorts, and checks shapes but no values: a type out of range makes ℓ NaN. Events before `start` are history; those
    after `end`, or outside `mask`, are padding. Times that are already float32 have lost what float32 cannot hold: pass
    Unix times as integers, or as NumPy float64 from outside `jit`.

    Args:
        times: (n,) numbers in any order.
        types: (n,) integers from 0, or None for one type.
        marks: (n, width), or None.
        start, end: The window.
        n_types: How many types there are. It must be static.
        sizes: (n,) factors on each event's effect on others.
        mask: (n,) False for rows to leave out.
        mark_measure: The measure on marks that intensities are densities for.

    Returns:
        n rows in time order.
    """
    traced = any(isinstance(value, jax.Array) for value in (times, start, end))
    xp = jnp if traced else np
    times = xp.asarray(times)
    if times.ndim != 1 or not len(times):
        raise ValueError(f"times must have one axis and at least one row, but has shape {times.shape}")
    for name, values in {"types": types, "sizes": sizes, "mask": mask}.items():
        if values is not None and np.shape(values) != times.shape:
            raise ValueError(f"{name} has shape {np.shape(values)}, but times has shape {times.shape}")
    dtype = float_dtype(times.dtype)
    with np.errstate(invalid="ignore"):
        clock = Clock(*high_and_low(times - start, dtype))
    length = Clock(*high_and_low(xp.asarray(end - start), dtype))  # type: ignore[operator]
    types = jnp.zeros(len(times), jnp.int32) if types is None else jnp.asarray(types, jnp.int32)
    mask = jnp.ones(len(times), bool) if mask is None else jnp.asarray(mask, bool)
    sizes = None if sizes is None else jnp.asarray(sizes, dtype)
    events = assemble(clock, length, types, mask, sizes, n_types, mark_measure)
    return events if marks is None else events.with_marks(marks)


@partial(jax.jit, static_argnames=("n_types", "kind"))
def assemble(
    clock: Clock, length: Clock, types: Array, mask: Array, sizes: Array | None, n_types: int, kind: MarkMeasure
) -> Events:
    """Unmarked events of one window, from rows in any order."""
    present = mask & length.since(clock).causal & ~jnp.isposinf(clock.high)
    clock = jax.tree.map(partial(jnp.where, present), clock, length)
    rows = time_order(clock, present)
    clock, present, types, sizes = jax.tree.map(lambda leaf: take(leaf, rows), (clock, present, types, sizes))
    known = (types >= 0) & (types < n_types)
    clock = clock._replace(high=jnp.where(present & ~known, jnp.nan, clock.high))
    events = Events(
        clock=clock,
        until_end=jnp.where(present, length.since(clock).time, 0),
        types=jnp.where(present & known, types, 0),
        mask=present & ~(clock.high < 0),
        sizes=None if sizes is None else jnp.where(present, sizes, 0),
        marks=None,
        mark_mass=jnp.ones((), clock.high.dtype),
        mark_moment=jnp.ones((n_types, 1), clock.high.dtype),
        exposure=length.high[None],
        cells=None,
        rows=rows,
        mark_measure=kind,
    )
    return with_measure(events)


def count_by_type(events: Events) -> Float[Array, " types"]:
    """The scored events in all the shards."""
    return events.shards.sum(sum_by(events.mask.astype(events.dtype), events.types, events.n_types))


def sum_of_parents(events: Events, weigh: Callable[..., Array], columns: PyTree) -> Float[Array, "types width"]:
    """Σ{j: sⱼ=v} weigh(columns[j])·size[j]·mⱼ over one shard."""

    def add(total: Array, chunk: PyTree, real: Array | bool) -> tuple[Array, None]:
        columns, types, sizes, marks = chunk
        weights = real * weigh(*columns) * (1 if sizes is None else sizes)
        return total + sum_by_type(marks, weights, types, events.n_types), None

    rows, zero = (columns, events.types, events.sizes, events.marks), jnp.zeros_like(events.mark_moment)
    sparse = isinstance(events.marks, SparseMarks)
    return (add(zero, rows, True) if sparse else scan_chunks(add, zero, rows, 4 + zero.shape[1]))[0]


def with_measure(events: Events) -> Events:
    """The events with W and b computed from their own marks."""
    mass, moment = _measure(events)
    return replace(events, mark_mass=mass, mark_moment=moment)


@jax.jit
@on_each_shard
def _measure(events: Events) -> tuple[Array, Array]:
    counted = events.mask.astype(events.dtype)
    return measure(events.mark_measure, events.marks, events.types, counted, events.n_types, events.shards)


@jax.jit
@rows_on_each_shard
def _marks_in_time_order(events: Events) -> Array:
    """Marks that are in the caller's order, in time order."""
    return jnp.where(events.present[:, None], take_across(cast(Array, events.marks), events.rows, events.shards), 0)
