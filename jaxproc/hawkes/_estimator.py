"""`HawkesProcess`: the kernels behind checks, names and NumPy results."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require, require_count, require_level
from jaxproc._core.inputs.frames import is_frame
from jaxproc._core.inputs.seeds import seed_of
from jaxproc._core.loop import converge
from jaxproc._core.status import Status
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.hawkes._branching import branching_matrix, spectral_radius
from jaxproc.hawkes._columns import Columns
from jaxproc.hawkes._em_solver import fit_by_em
from jaxproc.hawkes._encoder import MarkEncoder
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._findings import Findings, covariance_afresh
from jaxproc.hawkes._fit import fit_init, fit_step
from jaxproc.hawkes._likelihood import exact_log_likelihood
from jaxproc.hawkes._links import Links, background_probabilities, roots, top_links, top_parents
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._parts import as_part
from jaxproc.hawkes._problem import to_estimates
from jaxproc.hawkes._reading import is_prepared, read_log, shards_of
from jaxproc.hawkes._residuals import intensity_at, residuals
from jaxproc.hawkes._sampling import Forecast, Sample, Sampler
from jaxproc.hawkes._schedule import Schedule
from jaxproc.hawkes._settings import check_fittable, checked_constraints, checked_decay
from jaxproc.hawkes._summary import Summary, summarise
from jaxproc.hawkes._times import as_duration, as_times, elapsed, later
from jaxproc.hawkes._uncertainty import Covariance


class HawkesProcess(Saveable):
    """A multivariate Hawkes process with vector marks, fitted by maximum likelihood.

    A method's `events` may be `Events`, a list of them, times as `as_events` takes them, or a frame with the
    columns that `fit` was given. Where it may be left out, it is the training events. Results for each event
    are in the caller's row order.

    Args:
        decay: None learns β and a number holds it. A list of those is a sum of exponentials. Or a `PowerLaw`.
        schedule: Lets the baseline change with time: "day", "week", `Periodic` or `Piecewise`.
        baseline: Values of μ to hold fixed, with NaN where they are to be learned.
        adjacency: Likewise for A[target, source]. 0 gives a Poisson process.
        allowed: A boolean [target, source] matrix of the pairs that may interact.
        l1: The fit maximises ℓ − l1·ΣA − l2·ΣA².
        l2: See `l1`.
        solver: "newton", or "em", which runs EM from a fresh start at the decay given or found.
        tol: Stop when no step is expected to gain this much in ℓ.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split the events in time along its "data" axis. If it spans processes, each gives `fit` its own events,
            and gets the whole model, which keeps no events.

    Attributes:
        baseline_: μ, (types,) or (types, cells).
        adjacency_: A[target, source]; (components, types, types) for a sum of exponentials.
        decay_: β, an array of them, or a `PowerLaw`.
        params_: The same, as the kernels take them.
        log_likelihood_: ℓ, summed in float64.
        aic_: 2·(free parameters − ℓ).
        converged_: Whether the solver met `tol`.
        decay_at_bound_: Whether a learned part of the decay ended at the edge of its range.
        identified_: `Params` of booleans, False where the data say nothing, as for a type with no events.
        history_: The objective after each step of the solver.
        types_: The types' names.
        time_unit_: The unit of the rates, if it is known.
    """

    def __init__(
        self,
        decay: Any = None,
        *,
        schedule: Schedule | None = None,
        baseline: Any = None,
        adjacency: Any = None,
        allowed: Any = None,
        l1: float = 0.0,
        l2: float = 0.0,
        solver: Literal["newton", "em"] = "newton",
        tol: float = 1e-3,
        progress: bool = True,
        mesh: jax.sharding.Mesh | None = None,
    ) -> None:
        self.decay = decay
        self.schedule = schedule
        self.baseline = baseline
        self.adjacency = adjacency
        self.allowed = allowed
        self.l1 = l1
        self.l2 = l2
        self.solver = solver
        self.tol = tol
        self.progress = progress
        self.mesh = mesh

    def fit(
        self,
        events: Any,
        y: None = None,
        *,
        time: str | None = None,
        type: str | None = None,
        marks: str | Sequence[str] = (),
        text: str | Sequence[str] = (),
        coords: Sequence[str] = (),
        size: str | None = None,
        sequence: str | None = None,
        start: Any = None,
        end: Any = None,
        time_unit: str | None = None,
    ) -> "HawkesProcess":
        """Fit to events.

        For a frame, `time` to `sequence` name its columns; see `MarkEncoder` for `marks`, `text` and `coords`.
        `start`, `end` and `time_unit` are those of `as_events`, for a frame or for plain times.
        """
        shards = Shards.of(self.mesh) or shards_of(events)
        processes, described = shards.processes, (marks, text, coords)
        with processes.together():
            processes.require_same_settings(self)
            decay = checked_decay(self.decay)
            require(self.solver in ("newton", "em"), self.solver, "solver", "is neither 'newton' nor 'em'")
            require(self.tol > 0, self.tol, "tol", "must be positive")
            columns, marked = None, any(names is not None and len(names) for names in described)
            if is_frame(events):
                if time is None:
                    raise ValueError("name the frame's column of times, as in fit(frame, time='date')")
                if marked and processes.several:
                    raise ValueError("processes must share one MarkEncoder: give as_events the marks that it makes")
                columns = Columns(time, type, size, sequence, MarkEncoder(*described).fit(events) if marked else None)
            elif y is not None or marked or any(name is not None for name in (time, type, size, sequence)):
                raise ValueError("column names are for a frame; give arrays of types, marks or sizes to as_events")
            listed = is_prepared(events) and not isinstance(events, Events)
            log = as_part(read_log(events, columns, start, end, time_unit, shards), processes, listed)
            log = log if self.schedule is None else log.with_labels(schedule=self.schedule)
            n_events = check_fittable(log, processes)
            make_room_for_code()
            data = log.to_bucketed_events(shards)
            held = checked_constraints(data, decay, self.baseline, self.adjacency, self.allowed, self.l1, self.l2)

        state = fit_init(data, decay, held, float(self.tol))
        state = converge(fit_step, state, data, "Hawkes fit", self.progress, processes)
        if self.solver == "em":
            state = fit_by_em(state, data, self.progress)
        status = Status(int(state.status))
        if status == Status.NOT_FINITE:
            raise FloatingPointError(
                f"the fit {status.message}. A baseline held at 0 makes the first event impossible; "
                f"otherwise marks, sizes or a decay are beyond the range of {data.dtype}"
            )
        if status != Status.CONVERGED:
            warnings.warn(f"the fit {status.message}", ConvergenceWarning, stacklevel=2)

        self._findings = Findings.of(state, data) if processes.several else None
        self._columns, self._log = columns, log.select(np.arange(0)) if processes.several else log
        self._events, self._state = None if shards else data, shards.one_copy(state._replace(tiling=None))
        self._covariance: Covariance | None = None
        self.params_ = _to_numpy(state.params)
        self.baseline_, self.adjacency_, self.decay_ = _to_numpy(state.estimates)
        self.log_likelihood_ = exact_log_likelihood(state.params, data)
        self.converged_ = status == Status.CONVERGED
        self.n_iter_ = int(state.steps)
        self.history_ = np.asarray(state.history, float)[: self.n_iter_]
        self.types_ = np.arange(log.n_types) if log.labels.type_names is None else log.labels.type_names
        self.time_unit_ = log.labels.time_unit
        self.n_events_ = n_events
        free = np.asarray(state.free)
        excites = free[:, len(data.exposure) :].any() or self.adjacency_.any()
        self.aic_ = 2 * (int(free.sum()) + len(state.shape.learned) * bool(excites) - self.log_likelihood_)
        return self

    @property
    def decay_at_bound_(self) -> bool:
        return bool(self._fitted().at_bound.any() and self.adjacency_.any())

    @property
    def identified_(self) -> Params:
        state = self._fitted()
        baseline, adjacency, _ = jax.device_get(to_estimates(state.free, state.shape, state.best.position))
        given = [np.nan if part is None else np.asarray(part) for part in state.constraints[:2]]
        return Params(
            (baseline.T | ~np.isnan(given[0]).T).T,
            adjacency | ~np.isnan(given[1]).reshape(np.shape(given[1])[-adjacency.ndim :]),
            bool(self.adjacency_.any() or not state.shape.learned),
        )

    @property
    def branching_matrix_(self) -> np.ndarray:
        """The mean number of direct children, [target, source]."""
        return _to_numpy(self._finding("branching_matrix", branching_matrix))

    @property
    def spectral_radius_(self) -> float:
        """The process is stable if this is below 1."""
        return float(self._finding("spectral_radius", spectral_radius))

    @property
    def standard_errors_(self) -> Params:
        """For `baseline_`, `adjacency_` and `decay_`: 0 where held fixed, NaN where not identified."""
        return _to_numpy(self._uncertainty().standard_errors())

    def intervals(self, level: float = 0.95) -> tuple[Params, Params]:
        """Lower and upper confidence limits for `baseline_`, `adjacency_` and `decay_`."""
        require_level(level)
        return _to_numpy(self._uncertainty().intervals(level))

    def standard_error(self, function: Callable[[Params], Any]) -> Any:
        """Of a JAX function of the estimates, such as `lambda p: p.adjacency * p.decay`."""
        return _to_numpy(self._uncertainty().standard_error(function))

    def summary(self) -> Summary:
        """The fit as text: estimates with intervals, stability, a test of fit, and what to beware of."""
        self._fitted()
        return summarise(self, self._log, self._log.counts if self._findings is None else self._findings.counts)

    def as_events(self, events: Any = None, *, start: Any = None, end: Any = None) -> Events:
        """Events with this model's types, mark columns, schedule and time unit, in a window of your choice."""
        return self._conform(events, start, end).to_events()

    def event_table(self, events: Any = None) -> dict[str, np.ndarray]:
        """Each event's "time", "type" and "sequence" as the model reads them. A row that is not scored has no time."""
        log = self._conform(events)
        labels, order = log.labels, np.argsort(log.rows)
        sequence, scored = log.sequence[order], log.scored[order]
        times = later(labels.starts[sequence], np.where(scored, log.times[order], np.nan), labels.time_unit)
        names = sequence if labels.sequence_names is None else labels.sequence_names[sequence]
        return {"time": times, "type": self.types_[log.types[order]], "sequence": names}

    def score(self, events: Any, y: None = None, *, since: Any = None, start: Any = None, end: Any = None) -> float:
        """ℓ of the events. With `since`, of those from that time on, given the ones before.

        The window of a frame or of plain times runs from `start` to `end`: by default, its first and last event.
        Events from `as_events` with a mesh of several processes are scored by them all together.
        """
        shards = shards_of(events) or self._own_shards()
        with shards.processes.together():
            log = self._conform(events, start, end, shards)
            log = log if since is None else log.split(since)[1]
        return exact_log_likelihood(self._state.params, log.to_bucketed_events(shards))

    def links(self, events: Any = None, top: int = 100) -> Links:
        """The most probable (child, parent) pairs, best first, by the caller's row numbers."""
        log, data = self._prepare(events, split=False)
        links = jax.device_get(top_links(self._state.params, data, _count(top, len(log) * (len(log) - 1) // 2)))
        child, parent, probability = (part[links.child >= 0] for part in links)
        return Links(log.rows[child], log.rows[parent], probability.astype(float))

    def parents(self, events: Any = None, top: int = 1) -> Links:
        """Each event's most probable parents, as (events, top) arrays. Unused places hold −1 and 0."""
        log, data = self._prepare(events, split=False)
        _, parent, probability = jax.device_get(top_parents(self._state.params, data, _count(top, top)))
        return Links(
            np.repeat(np.arange(len(log))[:, None], top, 1),
            log.in_callers_order(np.where(parent < 0, -1, log.rows[parent]), -1),
            log.in_callers_order(probability.astype(float), 0),
        )

    def background_probabilities(self, events: Any = None) -> np.ndarray:
        """Each event's chance of having been set off by no other."""
        log, data = self._prepare(events)
        return log.in_callers_order(_to_numpy(background_probabilities(self._state.params, data)))

    def groups(self, events: Any = None, threshold: float = 0.5) -> np.ndarray:
        """A label for each event: the row of the first event in its group.

        An event joins the group of its most probable parent, if that link's probability reaches `threshold`.
        """
        require(0 <= threshold <= 1, threshold, "threshold", "must be between 0 and 1")
        _, parent, probability = self.parents(events)
        return np.asarray(roots(np.where(probability >= threshold, parent, -1)[:, 0]))

    def residuals(self, events: Any = None) -> np.ndarray:
        """Time-rescaled gaps since each event's predecessor of the same type: Exp(1) draws if the model holds."""
        log, data = self._prepare(events)
        rates = float(data.mark_mass) * self.baseline_.reshape(log.n_types, -1)
        background = np.pad(log.baseline_between_events(rates), (0, len(data) - len(log)))
        return log.in_callers_order(_to_numpy(residuals(self._state.params, data, background.astype(data.dtype))))

    def ks_test(self, events: Any = None) -> Any:
        """SciPy's Kolmogorov–Smirnov test of the residuals against Exp(1), with `statistic` and `pvalue`."""
        gaps = self.residuals(events)
        return stats.kstest(gaps[~np.isnan(gaps)], "expon")

    def intensity(self, times: Any, events: Any = None, *, sequence: Any = None) -> np.ndarray:
        """Each type's rate at the given times, as (times, types), given the events before each."""
        log, data = self._prepare(events)
        labels, number = log.labels, log.labels.sequence_number(sequence)
        times = np.atleast_1d(as_times(times, like=labels.starts))
        offsets = elapsed(times, labels.starts[number], labels.time_unit)
        require(np.isfinite(offsets), times, "time", "is missing or not finite")
        cells = None if labels.schedule is None else labels.calendar.cells(offsets, number)
        return _to_numpy(intensity_at(self._state.params, data, offsets, cells, number))

    def simulate(self, duration: Any = None, *, random_state: Any = None, max_events: int | None = None) -> Sample:
        """Draw new events from the start of the training window, by default for its whole length.

        Marks and sizes are borrowed from the training events. A run that passes `max_events` (by default a
        million, or ten times the number expected if that is more) raises `OverflowError`.
        """
        sampler, labels = self._sampler(max_events), self._log.labels
        length = float(labels.lengths[0] if duration is None else as_duration(duration, labels.time_unit))
        require(0 < length < np.inf, length, "duration", "must be positive")
        return sampler.simulate(_key(random_state), length)

    def forecast(
        self,
        horizon: Any,
        events: Any = None,
        *,
        bins: int = 1,
        level: float = 0.9,
        paths: int = 1000,
        sequence: Any = None,
        random_state: Any = None,
        max_events: int | None = None,
    ) -> Forecast:
        """Counts in equal bins over the `horizon` that follows the events' window, from simulated paths.

        The intervals hold the process's own randomness, with the parameters taken as known.
        """
        log = self._conform(events)
        labels, number = log.labels, log.labels.sequence_number(sequence)
        length = float(as_duration(horizon, labels.time_unit))
        require(0 < length < np.inf, length, "horizon", "must be positive")
        require_level(level)
        edges = np.linspace(0, length, _count(bins, bins, "bins") + 1)
        counts = self._sampler(max_events, log).forecast(
            _key(random_state), log, number, edges, _count(paths, paths, "paths")
        )
        return Forecast(later(labels.starts[number], labels.lengths[number] + edges, labels.time_unit), counts, level)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self._state

    def _uncertainty(self) -> Covariance:
        state = self._fitted()
        if self._covariance is None:
            found = self._findings
            self._covariance = covariance_afresh(state, self._prepare(None)[1]) if found is None else found.covariance
        return self._covariance

    def _finding(self, name: str, kernel: Any) -> Any:
        params, found = self._fitted().params, getattr(self._findings, name, None)
        return kernel(params, self._on_devices(self._log, split=True)) if found is None else found

    def _sampler(self, max_events: int | None, history: EventLog | None = None) -> Sampler:
        """A model that keeps no events borrows marks and sizes from the history."""
        params = self._fitted().params
        lender = self._log if self._findings is None or history is None else history
        return Sampler(params, lender, self.spectral_radius_, max_events)

    def _own_shards(self) -> Shards:
        """After a fit across processes, each works alone."""
        shards = Shards.of(self.mesh)
        return ONE_DEVICE if shards.processes.several else shards

    def _prepare(self, events: Any, split: bool = True) -> tuple[EventLog, Events]:
        log = self._conform(events)
        return log, self._on_devices(log, split)

    def _on_devices(self, log: EventLog, split: bool) -> Events:
        """The training events are kept once they are made, unless there is a mesh, which could not be pickled."""
        if log is self._log and self._events is None and self.mesh is None:
            self._events = log.to_bucketed_events()
        if log is self._log and self._events is not None:
            return self._events
        return log.to_bucketed_events(self._own_shards() if split else ONE_DEVICE)

    def _conform(self, events: Any, start: Any = None, end: Any = None, shards: Shards = ONE_DEVICE) -> EventLog:
        """The events, read and numbered as the training events were."""
        self._fitted()
        training = self._log
        if events is None:
            if start is not None or end is not None:
                raise ValueError("the training events keep their window; for another, pass the events again")
            if self._findings is not None:
                raise ValueError("a model fitted across processes keeps no events; pass the events to use")
            return training
        unit = None if is_prepared(events) else training.labels.time_unit
        log = read_log(events, self._columns, start, end, unit, shards)
        if training.n_types > 1 and log.n_types == 1 and not (is_prepared(events) or is_frame(events)):
            raise ValueError(f"the model has {training.n_types} types, so give each event's type, through as_events")
        log.require_like(training, "these events and the training events")
        log = log.with_types(training.n_types, training.labels.type_names)
        return replace(log, dtype=training.dtype).with_labels(schedule=training.labels.schedule)


def _count(value: Any, most: int, name: str = "top") -> int:
    require_count(value, name)
    return max(1, min(int(value), most))


def _key(random_state: Any) -> jax.Array:
    return jax.random.key(seed_of(random_state))


def _to_numpy(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64)[()], tree)
