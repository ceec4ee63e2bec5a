"""The methods of `HawkesProcess` that simulate."""

import numpy as np
import numpy.typing as npt

from jaxproc._core.inputs.checks import require, require_count, require_level, require_memory
from jaxproc._core.types import Frame, Label, Seed
from jaxproc.hawkes._data.covariates import Intervals
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.frames import EventsLike
from jaxproc.hawkes._data.times import as_duration, later
from jaxproc.hawkes._estimators.base import FittedProcess
from jaxproc.hawkes._estimators.sampling import Forecast, ForecastMap, Sample, Sampler
from jaxproc.hawkes._model.events import Times


class Forecasting(FittedProcess):
    def simulate(
        self, duration: Times | None = None, *, random_state: Seed = None, max_events: int | None = None
    ) -> Sample:
        """Draw new events from the start of the training window. They borrow the training events' marks and sizes.

        Args:
            duration: A number in the model's time unit, or a time difference. By default, the training window's length.
            random_state: A seed, or a NumPy generator.
            max_events: A run that passes it raises `OverflowError`. By default it is a million, or ten times the number
                expected if that is more.

        Returns:
            The events, with each one's parent.
        """
        sampler, labels = self._sampler(max_events), self._log.labels
        length = float(labels.lengths[0] if duration is None else as_duration(duration, labels.time_unit))
        require(0 < length < np.inf, length, "duration", "must be positive")
        return sampler.simulate(random_state, length)

    def forecast(
        self,
        horizon: Times,
        events: EventsLike | None = None,
        *,
        bins: int = 1,
        level: float = 0.9,
        paths: int = 1000,
        sequence: Label = None,
        random_state: Seed = None,
        max_events: int | None = None,
        covariates: Frame | None = None,
        observed: Intervals | None = None,
    ) -> Forecast:
        """Count future events on simulated paths.

        The intervals hold the process's own randomness, with the parameters taken as known.

        Args:
            horizon: How far to go past the end of the events' window: a number in the model's time unit, or a time
                difference.
            events: The history. By default, the training events.
            bins: How many equal bins to cut the horizon into.
            level: The intervals' coverage, between 0 and 1.
            paths: How many futures to simulate.
            sequence: The name of the sequence, if there are several.
            random_state: A seed, or a NumPy generator.
            max_events: A run that passes it raises `OverflowError`. By default it is a million, or ten times the number
                expected if that is more.
            covariates, observed: As for `fit`, where the fit's own do not reach to the horizon.

        Returns:
            The counts, (paths, bins, types), with their means and intervals.
        """
        log, number, length = self._future(events, sequence, horizon, level, paths, covariates, observed)
        require_count(bins, "bins")
        labels, edges = log.labels, np.linspace(0, length, bins + 1)
        counts = self._sampler(max_events, log).forecast(random_state, log, number, edges, int(paths))
        return Forecast(later(labels.starts[number], labels.lengths[number] + edges, labels.time_unit), counts, level)

    def forecast_map(
        self,
        horizon: Times,
        events: EventsLike | None = None,
        *,
        grid: int | tuple[npt.ArrayLike, npt.ArrayLike] = 30,
        min_magnitude: float | None = None,
        level: float = 0.9,
        paths: int = 1000,
        sequence: Label = None,
        random_state: Seed = None,
        max_events: int | None = None,
        covariates: Frame | None = None,
        observed: Intervals | None = None,
    ) -> ForecastMap:
        """Count future events in the cells of a grid, on simulated paths.

        Args:
            horizon, events, level, paths, sequence, random_state, max_events, covariates, observed: As for `forecast`.
            grid: How many square cells to cut the region's longer side into; or the edges of the cells in x and in y.
            min_magnitude: Count only the events of at least this magnitude. Smaller ones still set off others.

        Returns:
            The counts, (paths, x cells, y cells), with their means and intervals.
        """
        log, number, length = self._future(events, sequence, horizon, level, paths, covariates, observed)
        edges = log.geography.grid(grid)
        if min_magnitude is not None and log.magnitudes is None:
            raise ValueError("min_magnitude needs a model that was fitted with magnitudes")
        require_memory(12 * paths * len(edges[0]) * len(edges[1]), "this grid", "Use fewer cells or paths.")
        least = -np.inf if min_magnitude is None else min_magnitude
        futures = self._sampler(max_events, log).future_places(random_state, log, number, length, int(paths), least)
        counts = np.stack([np.histogramdd(coords, edges)[0].astype(np.int32) for coords in futures])
        return ForecastMap(*edges, counts, level, log.geography.degrees)

    def _future(
        self,
        events: EventsLike | None,
        sequence: Label,
        horizon: Times,
        level: float,
        paths: int,
        covariates: Frame | None,
        observed: Intervals | None,
    ) -> tuple[EventLog, int, float]:
        """The history, the number of its sequence, and the horizon in the model's unit."""
        log = self._given(self._conform(events), covariates, observed)
        number, length = log.sequence_number(sequence), float(as_duration(horizon, log.labels.time_unit))
        require(0 < length < np.inf, length, "horizon", "must be positive")
        require_level(level)
        require_count(paths, "paths")
        return log, number, length

    def _sampler(self, max_events: int | None, history: EventLog | None = None) -> Sampler:
        """A model that keeps no events borrows marks and sizes from the history."""
        state = self._fitted()
        params = state.params if state.space.blur is None else state.estimates
        donors = self._log if self._diagnostics is None or history is None else history
        return Sampler(params, donors, self.spectral_radius_, max_events, self.magnitude_law_)
