"""Simulation and forecasts on the host: buffers that grow until the events fit, and results as NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxproc._core.types import Matrix, Seed, seed_of
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.pools import mark_pool
from jaxproc.hawkes._data.times import later
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._simulation.simulate import Simulation, Steps, default_block, forecast_counts, simulate

_EVENTS_AT_ONCE = 1 << 20


class Sample(NamedTuple):
    """Simulated events in time order.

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


@dataclass(frozen=True)
class Forecast:
    """Simulated counts of future events. `mean`, `lower` and `upper` are (bins, types).

    Attributes:
        edges: (bins + 1,) the bins' edges, as the events' own kind of time.
        counts: (paths, bins, types).
        level: The share of the paths that lies from `lower` to `upper`, at least.
    """

    edges: np.ndarray
    counts: np.ndarray
    level: float

    @property
    def mean(self) -> np.ndarray:
        return self.counts.mean(0)

    @property
    def lower(self) -> np.ndarray:
        return np.quantile(self.counts, (1 - self.level) / 2, axis=0, method="lower")

    @property
    def upper(self) -> np.ndarray:
        return np.quantile(self.counts, (1 + self.level) / 2, axis=0, method="higher")

    def total(self) -> Forecast:
        """Add up the types. Limits for a sum are not the sum of the limits.

        Returns:
            The forecast of all types together, without the axis of types.
        """
        return replace(self, counts=self.counts.sum(-1))


@dataclass(frozen=True)
class Sampler:
    """A fitted process, with the training events that lend it marks and sizes."""

    params: Params[Array]
    training: EventLog
    spectral_radius: float
    max_events: int | None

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
        ).with_labels(starts=source.labels.starts[:1], lengths=np.array([duration]), sequence_names=None)
        labels = log.labels
        times = later(labels.starts[0], log.times, labels.time_unit)
        types = types if labels.type_names is None else labels.type_names[types]
        return Sample(times, types, log.marks, log.sizes, parents[:count], log.to_events())

    def forecast(self, seed: Seed, history: EventLog, sequence: int, edges: np.ndarray, paths: int) -> np.ndarray:
        now, key = history.labels.lengths[sequence], jax.random.key(seed_of(seed))
        options, capacity, limit = self._prepare(history, now, edges[-1], sequence)
        events = history.to_bucketed_events()

        def draw(key: Array, capacity: int) -> tuple[Array, Array]:
            return forecast_counts(key, self.params, events, edges, capacity, sequence=sequence, **options)

        batch = max(1, min(paths, _EVENTS_AT_ONCE // capacity))
        keys, counts = jax.random.split(key, (-(-paths // batch), batch)), []
        for some_keys in keys:
            some_counts, overflowed = map(np.array, jax.vmap(partial(draw, capacity=capacity))(some_keys))
            for path in np.flatnonzero(overflowed):
                some_counts[path] = self._until_it_fits(partial(draw, some_keys[path]), 4 * capacity, limit)
            counts.append(some_counts)
        return np.concatenate(counts)[:paths]

    def _prepare(self, log: EventLog, start: float, duration: float, sequence: int) -> tuple[dict[str, Any], int, int]:
        """The kernel's options for a window, a first capacity, and the largest."""
        training, pool = self.training, None
        if training.marks is not None or training.sizes is not None or training.mark_measure != "empirical":
            pool = mark_pool(training.to_bucketed_events(), None if log is training else log.to_bucketed_events())
        edges, cells = log.calendar.steps(start, duration, sequence)
        rates = np.asarray(self.params.baseline).reshape(training.n_types, -1).sum(0)
        expected = np.diff(edges) @ rates[cells] / (1 - min(self.spectral_radius, 0.95))
        limit = self.max_events or max(1_000_000, int(10 * expected))
        capacity = min(limit, 1 << int(1.1 * expected + 10 * np.sqrt(expected) + 64).bit_length())
        steps = None if log.labels.schedule is None else Steps(edges, cells)
        return {"pool": pool, "steps": steps, "block": default_block(capacity)}, capacity, limit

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
