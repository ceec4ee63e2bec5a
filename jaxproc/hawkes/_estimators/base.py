"""What every method of a fitted `HawkesProcess` starts with: events, read as the training events were."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.frames import is_frame
from jaxproc._core.types import Frame, PyTree
from jaxproc._saving import Saveable
from jaxproc.hawkes._data.arrays import Bound
from jaxproc.hawkes._data.covariates import Intervals
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.frames import Columns, EventsLike, as_log, is_prepared
from jaxproc.hawkes._data.pools import fit_magnitudes
from jaxproc.hawkes._data.processes import Diagnostics, local_shards
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._data.rounding import spread
from jaxproc.hawkes._estimators.checks import warn_of_other_ground
from jaxproc.hawkes._estimators.preparation import given_timetable, like_training
from jaxproc.hawkes._estimators.shrinkage import Choices
from jaxproc.hawkes._model.branching import spectral_radius
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter
from jaxproc.hawkes._solvers.fit import FitState

_DRAWS = 8


class FittedProcess(Saveable):
    mesh: jax.sharding.Mesh | None
    _columns: Columns | None
    _log: EventLog
    _events: Events | None
    _state: FitState
    _choices: Choices
    _diagnostics: Diagnostics | None

    @property
    def spectral_radius_(self) -> float:
        """The process is stable if this is below 1."""
        return float(self._diagnostic("spectral_radius", spectral_radius))

    @property
    def magnitude_law_(self) -> GutenbergRichter | None:
        return fit_magnitudes(self._training())

    def _fitted(self) -> FitState:
        check_is_fitted(self)
        return self._state

    def _training(self) -> EventLog:
        check_is_fitted(self)
        return self._log

    def _diagnostic(self, name: str, compute: Callable[[AnyParams, Events], Array]) -> Array:
        params, found = self._fitted().params, getattr(self._diagnostics, name, None)
        return compute(params, self._on_devices(self._log, split=True)) if found is None else found

    def _prepare(self, events: EventsLike | None, split: bool = True) -> tuple[EventLog, Events]:
        log = self._conform(events)
        return log, self._on_devices(log, split)

    def _on_devices(self, log: EventLog, split: bool) -> Events:
        """The training events are kept once they are made, unless there is a mesh, which could not be pickled."""
        if log is self._log and self._events is None and self.mesh is None:
            self._events = self._pruned(log.to_bucketed_events())
        if log is self._log and self._events is not None:
            return self._events
        return self._pruned(log.to_bucketed_events(local_shards(self.mesh) if split else ONE_DEVICE))

    def _pruned(self, events: Events) -> Events:
        return events if events.places is None else with_pairs(self._state.params, events)

    def _conform(
        self, events: EventsLike | None, start: Bound = None, end: Bound = None, shards: Shards = ONE_DEVICE
    ) -> EventLog:
        """The events, read and numbered as the training events were."""
        training = self._training()
        if events is None:
            if start is not None or end is not None:
                raise ValueError("the training events keep their window; for another, pass the events again")
            if self._diagnostics is not None:
                raise ValueError("a model fitted across processes keeps no events; pass the events to use")
            return training
        unit = None if is_prepared(events) else training.labels.time_unit
        log = as_log(events, self._columns, start, end, unit, shards, training.labels.geography)
        if training.n_types > 1 and log.n_types == 1 and not (is_prepared(events) or is_frame(events)):
            raise ValueError(f"the model has {training.n_types} types, so give each event's type, through as_events")
        log.require_like(training, "these events and the training events")
        log = log.with_types(training.n_types, training.labels.type_names)
        log = like_training(replace(log, dtype=training.dtype), training.labels, shards.processes)
        warn_of_other_ground(log, training)
        return log

    def _given(
        self, log: EventLog, covariates: Frame | None, observed: Intervals | None, shards: Shards = ONE_DEVICE
    ) -> EventLog:
        """With newer tables than the fit's."""
        if covariates is None and observed is None:
            return log
        time, fitted = self._columns.time if self._columns else None, self._log.labels
        return log.with_labels(timetable=given_timetable(log, time, covariates, observed, shards.processes, fitted))

    def _draws(self, events: EventsLike | None, split: bool) -> Iterator[tuple[EventLog, Events]]:
        """Rounded times spread in several ways, and exact ones once."""
        log, data = self._prepare(events, split)
        yield log, data
        if log.recorded is not None and log.labels.rounding is not None:
            for other in (spread(log, log.labels.rounding, draw) for draw in range(1, _DRAWS)):
                yield other, self._on_devices(other, split)


def to_numpy(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64)[()], tree)
