"""Simulation and forecasts on the host: buffers that grow until the events fit, and results as NumPy arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxproc._core.types import Matrix, PyTree, Seed, seed_of
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.pools import mark_pool, pool_of
from jaxproc.hawkes._data.times import later
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter
from jaxproc.hawkes._simulation.simulate import Simulation, Steps, default_block, forecast_counts, simulate

_EVENTS_AT_ONCE = 1 << 20


class Sample(NamedTuple):
    """Simulated events in time order. `coords` and `magnitudes` are those of `events`, or None.

    Attributes:
        times: (n,), of the same kind as the training events'.
        types: (n,) numbers, or names if the training events had them.
        marks: (n, width), dense or sparse, or None.
        sizes: (n,), or None.
        parents: (n,) the row of the event that set each one off, or −1.
        events: The same events, ready to score or fit.
    """

    times: np.ndarray
    types: np.ndarray
    marks: Matrix | None
    sizes: np.ndarray | None
    parents: np.ndarray
    events: Events

    @property
    def coords(self) -> np.ndarray | None:
        """(n, 2), with longitude first if they are degrees."""
        return EventLog.of_local_rows(self.events).coords

    @property
    def magnitudes(self) -> np.ndarray | None:
        return EventLog.of_local_rows(self.events).magnitudes


@dataclass(frozen=True)
class _Paths:
    """What the forecasts say of their `counts`, which have a row for each simulated path."""

    @property
    def mean(self: Any) -> np.ndarray:
        return self.counts.mean(0)

    @property
    def lower(self: Any) -> np.ndarray:
        return np.quantile(self.counts, (1 - self.level) / 2, axis=0, method="lower")

    @property
    def upper(self: Any) -> np.ndarray:
        return np.quantile(self.counts, (1 + self.level) / 2, axis=0, method="higher")


@dataclass(frozen=True)
class ForecastMap(_Paths):
    """Simulated counts of future events on a grid. `mean`, `lower`, `upper` and `probability` are (x cells, y cells).

    Attributes:
        x, y: The cells' edges, in the events' coordinates. For degrees, x is the longitude.
        counts: (paths, x cells, y cells).
        level: The share of the paths that lies from `lower` to `upper`, at least.
        degrees: Whether the coordinates are degrees.
    """

    x: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    level: float
    degrees: bool

    @property
    def probability(self) -> np.ndarray:
        """Of at least one event in each cell."""
        return (self.counts > 0).mean(0)


@dataclass(frozen=True)
class Forecast(_Paths):
    """Simulated counts of future events. `mean`, `lower` and `upper` are (bins, types).

    Attributes:
        edges: (bins + 1,) the bins' edges, as the events' own kind of time.
        counts: (paths, bins, types).
        level: The share of the paths that lies from `lower` to `upper`, at least.
    """

    edges: np.ndarray
    counts: np.ndarray
    level: float

    def total(self) -> Forecast:
        """Add up the types. Limits for a sum are not the sum of the limits.

        Returns:
            The forecast of all types together, without the axis of types.
        """
        return replace(self, counts=self.counts.sum(-1))


@dataclass(frozen=True)
class Sampler:
    """A fitted process, with the training events that lend it marks and sizes."""

    params: AnyParams
    training: EventLog
    spectral_radius: float
    max_events: int | None
    magnitudes: GutenbergRichter | None

    def simulate(self, seed: Seed, duration: float) -> Sample:
        source, key = self.training, jax.random.key(seed_of(seed))
        options, capacity, limit = self._prepare(source, 0.0, duration, 0)
        options["pool"] = options["pool"] and options["pool"]._replace(marks=None)

        def draw(capacity: int) -> tuple[Simulation, Array]:
            simulation = simulate(key, self.params, duration, capacity, **options)
            return simulation, simulation.overflowed

        events, parents, donors, _ = jax.device_get(self._until_it_fits(draw, capacity, limit))
        count = int(events.mask.sum())
        donors, types = donors[:count], events.types[:count]
        log = replace(
            source,
            times=np.add(events.clock.high[:count], events.clock.low[:count], dtype=np.float64),
            sequence=np.zeros(count, np.int32),
            types=types,
            sizes=None if source.sizes is None else source.sizes[donors],
            marks=None if source.marks is None else source.marks[donors],
            rows=np.arange(count),
            recorded=None,
            coords=events.places and source.geography.projection.coords(events.places.points[:count].astype(float)),
            magnitudes=self.magnitudes and events.magnitudes[:count].astype(float) + self.magnitudes.least,
        ).with_labels(
            starts=source.labels.starts[:1], lengths=np.array([duration]), sequence_names=None, guessed_edges=None
        )
        labels = log.labels
        times = later(labels.starts[0], log.times, labels.time_unit)
        types = types if labels.type_names is None else labels.type_names[types]
        return Sample(times, types, log.marks, log.sizes, parents[:count], log.to_events())

    def forecast(self, seed: Seed, history: EventLog, sequence: int, edges: np.ndarray, paths: int) -> np.ndarray:
        def draw(key: Array, events: Events, capacity: int, **options: Any) -> tuple[Array, Array]:
            return forecast_counts(key, self.params, events, edges, capacity, **options)

        return np.stack(list(self._futures(draw, seed, history, sequence, edges[-1], paths)))

    def future_places(
        self, seed: Seed, history: EventLog, sequence: int, horizon: float, paths: int, least: float
    ) -> Iterator[np.ndarray]:
        """For each path, the coordinates of its events of at least this magnitude."""

        def draw(key: Array, events: Events, capacity: int, **options: Any) -> tuple[PyTree, Array]:
            future, *_, overflowed = simulate(key, self.params, horizon, capacity, history=events, **options)
            return (future.mask, future.places and future.places.points, future.magnitudes), overflowed

        for counted, points, magnitudes in self._futures(draw, seed, history, sequence, horizon, paths):
            if self.magnitudes is not None:
                counted = counted & (magnitudes + self.magnitudes.least > least - 1e-4)
            yield history.geography.projection.coords(points[counted])

    def _futures(
        self,
        draw: Callable[..., tuple[PyTree, Array]],
        seed: Seed,
        history: EventLog,
        sequence: int,
        horizon: float,
        paths: int,
    ) -> Iterator[PyTree]:
        options, capacity, limit = self._prepare(history, history.labels.lengths[sequence], horizon, sequence)
        events, batch = history.to_bucketed_events(), max(1, min(paths, _EVENTS_AT_ONCE // capacity))

        def of_key(key: Array, capacity: int) -> tuple[PyTree, Array]:
            return draw(key, events, capacity, sequence=sequence, **options)

        for number, keys in enumerate(jax.random.split(jax.random.key(seed_of(seed)), (-(-paths // batch), batch))):
            results, overflowed = jax.device_get(jax.vmap(partial(of_key, capacity=capacity))(keys))
            for path in range(min(batch, paths - number * batch)):
                if overflowed[path]:
                    yield jax.device_get(self._until_it_fits(partial(of_key, keys[path]), 4 * capacity, limit))
                else:
                    yield jax.tree.map(itemgetter(path), results)

    def _prepare(self, log: EventLog, start: float, duration: float, sequence: int) -> tuple[dict[str, Any], int, int]:
        """The kernel's options for a window, a first capacity, and the largest."""
        training, pool = self.training, None
        if training.marks is not None or training.sizes is not None or training.mark_measure != "empirical":
            pool = mark_pool(
                training.to_bucketed_events(), None if log.times is training.times else log.to_bucketed_events()
            )
        calendar, steps = log.calendar_between(start, start + duration, sequence), None
        edges, factors = calendar.edges - calendar.edges[0], calendar.factors[calendar.groups].T
        rates = np.asarray(self.params.baseline).reshape(training.n_types, -1).T[calendar.cells] * factors
        expected = np.diff(edges) @ rates.sum(1) / (1 - min(self.spectral_radius, 0.95))
        limit = self.max_events or max(1_000_000, int(10 * expected))
        capacity = min(limit, 1 << int(1.1 * expected + 10 * np.sqrt(expected) + 64).bit_length())
        if log.labels.timetable is not None:
            steps = Steps(edges, calendar.cells, factors, calendar.closed if calendar.closed.any() else None)
        elif log.labels.schedule is not None:
            steps = Steps(edges, calendar.cells)
        places = None if training.coords is None else pool_of(training.geography, training.dtype)
        options = {"pool": pool, "steps": steps, "places": places, "magnitudes": self.magnitudes}
        return options | {"block": default_block(capacity)}, capacity, limit

    def _until_it_fits[Result](self, draw: Callable[[int], tuple[Result, Array]], capacity: int, limit: int) -> Result:
        """A larger buffer replays the same draw, so trying again does not favour small outcomes."""
        while True:
            result, overflowed = draw(min(capacity, limit))
            if not overflowed:
                return result
            if capacity >= limit:
                state = "explosive" if self.spectral_radius >= 1 else "stable"
                raise OverflowError(
                    f"the simulation passed {limit:,} events. The spectral radius is {self.spectral_radius:.3g}, "
                    f"so the process is {state}. Use a shorter window, or raise max_events"
                )
            capacity *= 4
