"""`HawkesProcess`: the kernels behind checks, names and NumPy results."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast

import jax
import numpy as np
from jaxtyping import ArrayLike
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.processes import ALONE
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_level
from jaxproc._core.inputs.frames import is_frame
from jaxproc._core.loop import Status
from jaxproc._core.model_files.schema import Fields, stored
from jaxproc._core.types import Frame, Label
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc.hawkes._data.arrays import Bound
from jaxproc.hawkes._data.coordinates import Coords, checked_names, read_coords
from jaxproc.hawkes._data.covariates import Intervals
from jaxproc.hawkes._data.encoder import MarkEncoder, Names
from jaxproc.hawkes._data.frames import Columns, EventsLike, as_log, is_prepared, shards_of
from jaxproc.hawkes._data.processes import aligned_across, kept_after_fit, local_shards, require_shared_marks
from jaxproc.hawkes._data.times import later
from jaxproc.hawkes._data.windows import widened
from jaxproc.hawkes._estimators.base import to_numpy
from jaxproc.hawkes._estimators.baseline_fit import BaselineFit
from jaxproc.hawkes._estimators.checks import (
    Held,
    check_fittable,
    checked_constraints,
    checked_kernel,
    has_negative_weight,
    not_finite,
)
from jaxproc.hawkes._estimators.drift import Readings, drift_readings
from jaxproc.hawkes._estimators.figures import Estimate, key_figures
from jaxproc.hawkes._estimators.forecasting import Forecasting
from jaxproc.hawkes._estimators.kernel_curves import KernelCurves
from jaxproc.hawkes._estimators.linking import Linking
from jaxproc.hawkes._estimators.preparation import (
    edges_to_move,
    given_timetable,
    on_local_clock,
    with_rounding,
    with_schedule,
)
from jaxproc.hawkes._estimators.rounds import Problem, TimeFit
from jaxproc.hawkes._estimators.schemas import SCHEMAS
from jaxproc.hawkes._estimators.shrinkage import Choices
from jaxproc.hawkes._estimators.space_fit import fit_in_space
from jaxproc.hawkes._estimators.summary import Summary, summarise
from jaxproc.hawkes._estimators.time_fit import fit_in_time
from jaxproc.hawkes._estimators.timetabled import Timetabled, look_up_times
from jaxproc.hawkes._model.branching import branching_matrix
from jaxproc.hawkes._model.events import Events, Schedule, Times
from jaxproc.hawkes._model.likelihood import log_likelihood_terms
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.residuals import intensity_at, residuals
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams
from jaxproc.hawkes._model.triggering import KERNEL_SCHEMAS, Decay, TriggeringKernel
from jaxproc.hawkes._solvers.covariance import Covariance, covariance
from jaxproc.hawkes._solvers.subproblem import Constraints


def _parameter(name: str) -> property:
    def fitted(model: HawkesProcess) -> float | None:
        check_is_fitted(model)
        return getattr(model.params_, name, None)

    return property(fitted)


@dataclass(eq=False, repr=False)
class HawkesProcess(Linking, Forecasting, Timetabled, KernelCurves):
    """A multivariate Hawkes process with vector marks, in time or in space and time, fitted by maximum likelihood.

    A method's `events` may be `Events`, a list of them, times as `as_events` takes them, or a frame with the
    columns that `fit` was given. Where it may be left out, it is the training events. Results for each event
    are in the caller's row order.

    Args:
        decay: None learns β and a number holds it. A list of those is a sum of exponentials. Or a
            `TriggeringKernel`: `PowerLaw`, or one of your own. `PerPair()` learns a decay for each pair of types, and a
            [target, source] matrix holds them. `FreeForm()` learns any shape, and a `Histogram` gives its bins.
        taper: Whether a `PowerLaw` may gain a taper, where that adds 2 to ℓ. `decay_` is then a `TaperedPowerLaw`.
        background_map: Whether events with places may have a background that varies over the region. It is kept
            only if it predicts held-out events better than a uniform one.
        edge_correction: False integrates each event's effect over the whole plane, and not only over the region.
        schedule: "auto" gives the baseline of dated events the daily, weekly and yearly cycles that they clearly show.
            "day", "week", `Periodic` or `Piecewise` gives it a rate for each cell. With any of these, hours in which
            nothing ever happens are closed. None is a constant baseline.
        trend: True lets the baseline drift, by as much as the data ask for. A number is that of the trend's knots.
        baseline: Values of μ to hold fixed, with NaN where they are to be learned.
        adjacency: Likewise for A[target, source]. 0 gives a Poisson process.
        allowed: A boolean [target, source] matrix of the pairs that may interact.
        l1: None shrinks A by as much as the data need, and not at all where the evidence is strong. With a number, the
            fit maximises ℓ − l1·ΣA − l2·ΣA², so 0 is the plain maximum.
        l2: See `l1`.
        solver: "newton", or "em", which runs EM from a fresh start at the decay given or found.
        tol: Stop when no step is expected to gain this much in ℓ.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split the events in time along its "data" axis. If it spans processes, each gives `fit` its own events,
            and gets the whole model, which keeps no events.

    Attributes:
        baseline_: μ in events per unit time, (types,) or (types, cells). With cycles, it is the mean while open.
        adjacency_: A[target, source]; (components, types, types) for a sum of exponentials or a histogram.
        decay_: β, an array or a matrix of them, a `Histogram`, or a `TriggeringKernel` with its fitted parameters.
        range_, tail_, productivity_, range_growth_, repeat_share_: As in `SpaceTimeParams`, or None where the events
            have no places, no magnitudes or no repeated addresses.
        params_: The fit for `log_likelihood` and the other pure functions: `Params` with the triggering kernel as
            exponentials, or with places or magnitudes, `SpaceTimeParams`. For rounded times its decays are those
            that the spread times show, which are slower than `decay_`.
        resolution_: The step of rounded times, or 0 if they were taken as exact.
        cycles_: Those of "day", "week" and "year" that the baseline follows.
        closed_hours_: In words, such as "every day 16:00 to 09:30".
        coefficients_, coefficient_errors_: By each covariate's name: what a unit of it adds to the log baseline, and
            the standard error of that.
        region_: (corners + 1, 2): the region's closed outline, with longitude first if it is in degrees; or None.
        distance_unit_: "km" for degrees, and otherwise None.
        magnitude_law_: The fitted `GutenbergRichter`, or None.
        log_likelihood_: ℓ, summed in float64.
        aic_: 2·(free parameters − ℓ).
        converged_: Whether the solver met `tol`.
        decay_at_bound_: Whether a learned parameter of the decay ended at the edge of its range.
        identified_: `Params` of booleans, False where the data say nothing, as for a type with no events.
        standard_errors_: Errors for the estimates, named as in `params_`: 0 where held fixed, NaN where not identified.
        branching_matrix_: The mean number of direct children, [target, source].
        spectral_radius_: The process is stable if this is below 1.
        n_events_: How many events were scored.
        n_iter_: How many steps the solver took.
        history_: The objective after each step of the solver.
        types_: The types' names.
        time_unit_: The unit of the rates, if it is known.

    Examples:
        >>> from jaxproc import hawkes
        >>> model = hawkes.HawkesProcess(decay=5.0).fit([1.0, 1.1, 1.2, 6.0, 6.1, 9.0], start=0, end=10)
        >>> model.converged_, model.groups().tolist()
        (True, [0, 0, 0, 3, 3, 5])
    """

    decay: Decay = None
    _: KW_ONLY
    taper: bool = True
    background_map: bool = True
    edge_correction: bool = True
    schedule: Schedule | Literal["auto"] | None = "auto"
    trend: bool | int = False
    baseline: Held = None
    adjacency: Held = None
    allowed: Held = None
    l1: float | None = None
    l2: float = 0.0
    solver: Literal["newton", "em"] = "newton"
    tol: float = 1e-3
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    _saved = frozendict(
        stored("params_ baseline_ adjacency_ decay_ log_likelihood_ aic_ converged_ n_iter_ history_ types_"),
        **stored("time_unit_ n_events_", columns="_columns", log="_log", state="_state", diagnostics="_diagnostics"),
        covariance="_covariance",
        choices="_choices",
    )
    _unsaved = "mesh", "_events"
    _schemas = SCHEMAS

    def fit(
        self,
        events: EventsLike,
        y: None = None,
        *,
        time: str | None = None,
        type: str | None = None,
        marks: Names = (),
        text: Names = (),
        coords: Sequence[str] = (),
        magnitude: str | None = None,
        size: str | None = None,
        sequence: str | None = None,
        start: Bound = None,
        end: Bound = None,
        since: Times | None = None,
        region: Coords | None = None,
        time_unit: str | None = None,
        count: str | None = None,
        resolution: Times | None = None,
        zone: str | None = None,
        covariates: Frame | None = None,
        observed: Intervals | None = None,
    ) -> HawkesProcess:
        """Fit to events.

        Args:
            events: `Events`, a list of them for independent sequences, times as `as_events` takes them, or a frame.
            y: Not used; scikit-learn passes None.
            time: The frame's column of times.
            type, size, sequence: Its columns of types, of sizes, and of the names of independent sequences.
            marks, text: Its columns to make marks of, as `MarkEncoder` takes them.
            coords: Its two columns of places. If their names say latitude and longitude, in either order, they are
                degrees and distances are in km. Otherwise they lie in a plane, on one scale.
            magnitude: Its column of magnitudes, on a logarithmic scale.
            since: Events before this time are history: they excite, and are not scored.
            region: The polygon in which events were observed: a frame of its corners, or (corners, 2) in the order of
                `coords`. Events outside it excite, and are not scored. By default it is about the places' convex hull.
            start, end, time_unit: As for `as_events`, for a frame or for plain times.
            count: Its column of how many events each row stands for, as in counts by day. Results for each event then
                number them on from one row to the next.
            resolution: The step that the times are rounded down to: a number in the time unit, or a time difference.
                By default it is found from them. 0 takes them as exact.
            zone: For dates in UTC, the zone whose clock the cycles follow. By default it is the dates' own.
            covariates: A frame with a column of times. The baseline is the exponential of a linear function of its
                other columns, and each row holds until the next.
            observed: Intervals, as rows of from and to. No event can be seen outside them.

        Returns:
            The model itself.
        """
        shards = Shards.of(self.mesh) or shards_of(events)
        marked = any(names is not None and len(names) for names in (marks, text))
        with (processes := shards.processes).together(self):
            require_shared_marks(processes, fits_encoder=marked and is_frame(events))
            kernel = checked_kernel(self.decay)
            require(self.solver in ("newton", "em"), self.solver, "solver", "is neither 'newton' nor 'em'")
            require(self.tol > 0, self.tol, "tol", "must be positive")
            if not isinstance(self.trend, bool):
                require_count(self.trend, "trend", 2)
            columns, axes = None, checked_names(coords)
            if is_frame(events):
                if time is None:
                    raise ValueError("name the frame's column of times, as in fit(frame, time='date')")
                encoder = MarkEncoder(marks, text).fit(cast(Frame, events)) if marked else None
                columns = Columns(time, type, size, sequence, encoder, axes, magnitude, count)
            elif (
                y is not None
                or marked
                or axes
                or any(n is not None for n in (time, type, size, sequence, magnitude, count))
            ):
                raise ValueError("column names are for a frame; give arrays of types, marks or places to as_events")
            listed = is_prepared(events) and not isinstance(events, Events)
            log = as_log(events, columns, start, end, time_unit, shards, region)
            log = on_local_clock(aligned_across(log, processes, listed), zone)
            log = with_rounding(log, resolution, processes).since(since)
            log = log.with_geography(background=None, triggered_share=0.0)
            log = log if self.edge_correction else log.with_geography(edge_correction=False)
            log = with_schedule(log, None if self.schedule == "auto" else self.schedule)
            n_events, guessed = check_fittable(log, processes), edges_to_move(log, processes)
            windows = None if guessed is None else (log, guessed)
            log = widened(log, guessed, 2 * log.labels.lengths.sum() / n_events)
            given = given_timetable(log, time, covariates, observed, processes)

        hours = self.schedule is not None and self.baseline is None
        baseline = BaselineFit.chosen(log, given, self.trend, hours, log.labels.schedule is None, processes)
        with processes.together():
            make_room_for_code()
            data = baseline.in_events(baseline.log.to_bucketed_events(shards))
            held = self._constraints(data, kernel)

        uncertainty = log_likelihood = None
        if log.coords is None and log.magnitudes is None:
            fit = fit_in_time(Problem(baseline, data, kernel, held, windows), self)
            log = fit.baseline.log
        else:
            state, log, baseline, uncertainty, log_likelihood = fit_in_space(baseline, data, kernel, held, self)
            fit = TimeFit(state, baseline, baseline.in_events(data), Choices())
        state, data, log = fit.state, fit.events, fit.baseline.in_log(log)
        status = Status(int(state.status))
        if status == Status.NOT_FINITE:
            raise not_finite(data)
        if (np.asarray(state.params.adjacency) < 0).any() or has_negative_weight(state.params.decay):
            raise ValueError(f"the mixture of {kernel} has a negative weight")
        if status != Status.CONVERGED:
            warnings.warn(f"the fit {status.message}", ConvergenceWarning, stacklevel=2)

        self._columns, (self._log, self._diagnostics) = columns, kept_after_fit(log, state, data)
        is_stale = (data.modulation is None) != (log.labels.timetable is None)
        self._events, self._choices = None if shards or is_stale or log.coords is not None else data, fit.choices
        self._state, self._covariance = shards.one_copy((state._replace(tiling=None), uncertainty))  # type: ignore[arg-type]
        self.params_ = to_numpy(state.params)
        self.baseline_, self.adjacency_, self.decay_ = to_numpy(state.estimates[:3])
        self.log_likelihood_ = _exact_log_likelihood(state.params, data) if log_likelihood is None else log_likelihood
        self.converged_ = status == Status.CONVERGED
        self.n_iter_ = int(state.steps)
        self.history_ = np.asarray(state.history, float)[: self.n_iter_]
        self.types_ = np.arange(log.n_types) if log.labels.type_names is None else log.labels.type_names
        self.time_unit_ = log.labels.time_unit
        self.n_events_ = n_events
        self.aic_ = 2 * (fit.n_parameters - self.log_likelihood_)
        return self

    def _constraints(self, events: Events, kernel: TriggeringKernel) -> Constraints:
        return checked_constraints(events, kernel, self.baseline, self.adjacency, self.allowed, self.l1 or 0.0, self.l2)

    range_, tail_, productivity_, range_growth_, repeat_share_ = map(_parameter, SpaceTimeParams._fields[3:])

    @property
    def region_(self) -> np.ndarray | None:
        log = self._training()
        return None if log.coords is None else log.geography.outline

    @property
    def distance_unit_(self) -> str | None:
        log = self._training()
        return "km" if log.coords is not None and log.geography.degrees else None

    @property
    def decay_at_bound_(self) -> bool:
        state = self._fitted()
        return bool(np.asarray(state.at_bound)[: len(state.space.lowest)].any() and self.adjacency_.any())

    @property
    def identified_(self) -> Params:
        state = self._fitted()
        baseline, adjacency, *_ = jax.device_get(state.space.estimates(1.0 * state.free, state.best.position))
        given = [np.nan if held is None else np.asarray(held) for held in state.constraints[:2]]
        if self._choices.own_weights is None:
            adjacency = (adjacency > 0) | ~np.isnan(given[1]).reshape(np.shape(given[1])[-adjacency.ndim :])
        else:
            seen = (self._diagnostics or self._log).counts > 0
            adjacency = np.broadcast_to(np.outer(seen, seen), adjacency.shape)
        kernel = bool(self.adjacency_.any() or not state.space.learned)
        return Params(((baseline > 0).T | ~np.isnan(given[0]).T).T, adjacency, kernel)

    @property
    def branching_matrix_(self) -> np.ndarray:
        """The mean number of direct children, [target, source]."""
        return to_numpy(self._diagnostic("branching_matrix", branching_matrix))

    @property
    def standard_errors_(self) -> AnyParams:
        """For `baseline_`, `adjacency_`, `decay_` and the rest: 0 where held fixed, NaN where not identified."""
        return to_numpy(self._uncertainty().standard_errors())

    def intervals(self, level: float = 0.95) -> tuple[AnyParams, AnyParams]:
        """Wald confidence intervals for `baseline_`, `adjacency_`, `decay_` and the rest.

        Args:
            level: Their coverage, between 0 and 1.

        Returns:
            The lower limits and the upper ones, shaped like the estimates.
        """
        require_level(level)
        return to_numpy(self._uncertainty().intervals(level))

    def standard_error(self, function: Callable[[AnyParams], ArrayLike]) -> np.ndarray:
        """The delta method's standard error of a function of the estimates.

        Args:
            function: A JAX function of `Params`, such as `lambda p: p.adjacency * p.decay`.

        Returns:
            An array shaped like the function's result.
        """
        return to_numpy(self._uncertainty().standard_error(function))

    def key_figures(self, level: float = 0.95) -> dict[str, Estimate]:
        """The fit in a few numbers, each with its confidence interval.

        Args:
            level: The intervals' coverage, between 0 and 1.

        Returns:
            "branching ratio", the mean number of direct children of an event; "background share", of the events that
            nothing set off; "lag", the median from parent to child among those that fit in the window; and with
            places, "range".
        """
        require_level(level)
        log = self._conform(None)
        events = log.with_geography(background=None, edge_correction=False).to_bucketed_events()
        figures = key_figures(self._uncertainty(), events, log.labels.lengths.max(), level)
        shares = {"branching ratio": np.inf, "background share": 1.0}
        return figures | {name: self._choices.widened(figures[name], level, most) for name, most in shares.items()}

    def summary(self) -> Summary:
        """Describe the fit.

        Returns:
            Text: estimates with intervals, stability, a test of fit, and what to beware of.
        """
        errors, estimates = self.standard_errors_, to_numpy(self._state.estimates)
        counts = (self._diagnostics or self._log).counts
        columns = estimates, errors, *self.intervals()
        return summarise(self, self._log, counts, columns, self._choices, self._with_drift())

    def _with_drift(self) -> Readings | None:
        if self.trend or self._diagnostics is not None or isinstance(self._state.params, SpaceTimeParams):
            return None
        (log, data), kernel = self._prepare(None), checked_kernel(self.decay)
        fit = TimeFit(self._state, BaselineFit.of(log, log.labels.timetable, ALONE), data, self._choices)
        return drift_readings(fit, kernel, self._constraints(data, kernel), self)

    def as_events(self, events: EventsLike | None = None, *, start: Bound = None, end: Bound = None) -> Events:
        """Read events with this model's types, mark columns, schedule and time unit.

        Args:
            events: By default, the training events.
            start, end: The window of a frame or of plain times; by default, its first and last event.

        Returns:
            Events for the pure functions, or for this model's other methods.
        """
        return self._conform(events, start, end).to_events()

    def event_table(self, events: EventsLike | None = None) -> dict[str, np.ndarray]:
        """List the events as the model reads them.

        Args:
            events: By default, the training events.

        Returns:
            The columns "time", "type" and "sequence", each (n,); with places, "x" and "y", where x is any longitude;
            and with magnitudes, "magnitude". A row that is not scored has no time.
        """
        log = self._conform(events)
        labels, order = log.labels, np.argsort(log.rows)
        sequence, scored = log.sequence[order], log.scored[order]
        offsets = log.times if log.recorded is None else log.recorded
        times = later(labels.starts[sequence], np.where(scored, offsets[order], np.nan), labels.time_unit)
        names = sequence if labels.sequence_names is None else labels.sequence_names[sequence]
        types = self.types_.take(log.types[order])
        table = {"time": times, "type": types, "sequence": names}
        if log.coords is not None:
            table["x"], table["y"] = log.geography.projection.unwrapped(log.coords[order]).T
        return table if log.magnitudes is None else table | {"magnitude": log.magnitudes[order]}

    def score(
        self,
        events: EventsLike,
        y: None = None,
        *,
        since: Times | None = None,
        start: Bound = None,
        end: Bound = None,
        covariates: Frame | None = None,
        observed: Intervals | None = None,
    ) -> float:
        """The log-likelihood of events, summed in float64.

        Events from `as_events` with a mesh of several processes are scored by them all together.

        Args:
            events: What to score.
            y: Ignored.
            since: Score only the events from this time on, given the ones before.
            start, end: The window of a frame or of plain times; by default, its first and last event.
            covariates, observed: As for `fit`, where the fit's own do not cover these events.

        Returns:
            ℓ in nats: the total, not a mean.
        """
        shards = shards_of(events) or local_shards(self.mesh)
        with shards.processes.together():
            log = self._given(self._conform(events, start, end, shards), covariates, observed, shards)
            log = log if since is None else log.split(since)[1]
        return _exact_log_likelihood(self._state.params, self._pruned(log.to_bucketed_events(shards)))

    def background_density(self, points: Coords) -> np.ndarray:
        """The background map u, which integrates to 1 over the region. Times `baseline_`, it is a rate per unit area.

        Args:
            points: A frame with the columns of `coords`; or (points, 2) in their order.

        Returns:
            (points,) per km², or per squared unit of the coordinates. It is 0 outside the region.
        """
        geography = self._training().geography
        coords = read_coords(points, self._columns.coords if self._columns else (), geography.degrees, "points")
        density, inside = 0 * np.abs(coords).sum(1), geography.contains(coords)  # NaN stays NaN
        density[inside] = geography.density(geography.points(coords[inside]))
        return density

    def residuals(self, events: EventsLike | None = None) -> np.ndarray:
        """Time-rescaled gaps, ∫ λᵤ dt since each event's predecessor of the same type u.

        Args:
            events: By default, the training events.

        Returns:
            (n,) values that are Exp(1) draws if the model holds, with NaN for the rows that are not scored.
        """
        log, data = self._prepare(events, split=self._training().labels.timetable is None)
        rates = float(data.mark_mass) * self.baseline_.reshape(log.n_types, -1)
        background = np.pad(log.baseline_between_events(rates), (0, len(data) - len(log)))
        return log.in_callers_order(to_numpy(residuals(self._state.params, data, background.astype(data.dtype))))

    def ks_test(self, events: EventsLike | None = None) -> Any:
        """Test the residuals against Exp(1), by Kolmogorov and Smirnov.

        Args:
            events: By default, the training events.

        Returns:
            SciPy's result, with `statistic` and `pvalue`.
        """
        gaps = self.residuals(events)
        return stats.kstest(gaps[~np.isnan(gaps)], "expon")

    def intensity(self, times: Times, events: EventsLike | None = None, *, sequence: Label = None) -> np.ndarray:
        """Each type's rate at any times, given the events before each.

        Args:
            times: Of the same kind as the events' times.
            events: By default, the training events.
            sequence: The name of the sequence, if there are several.

        Returns:
            (times, types), in events per unit time.
        """
        log, data = self._prepare(events)
        number = log.sequence_number(sequence)
        offsets, cells, factors, closed = look_up_times(log, times, number)
        return to_numpy(intensity_at(self._state.params, data, offsets, cells, number, factors)) * ~closed[:, None]

    def _converted_for_file(self) -> Fields:
        """The codec would write a class that it does not know as a tuple or as text, and lose it."""
        for kernel in self.decay, self._state.space.kernel:
            if isinstance(kernel, TriggeringKernel) and type(kernel) not in [s.cls for s in KERNEL_SCHEMAS.values()]:
                raise TypeError(
                    f"a model file holds no code, so it cannot hold the triggering kernel {type(kernel).__name__}. "
                    "Pickle the model, or keep its params_, which have the kernel as a sum of exponentials"
                )
        return {}

    def _uncertainty(self) -> Covariance:
        state = self._fitted()
        if self._covariance is None:
            found = self._diagnostics
            self._covariance = covariance(state, self._prepare(None)[1]) if found is None else found.covariance
        return self._choices.applied_to(self._covariance)


def _exact_log_likelihood(params: AnyParams, events: Events) -> float:
    """ℓ summed in float64 on the host. At a million events a float32 total resolves only 0.1."""
    rates, expected = log_likelihood_terms(params, events)
    with np.errstate(divide="ignore"):
        log_rates = events.shards.processes.sum(np.log(events.shards.own_rows(rates), dtype=float).sum())
    return float(log_rates - sum(np.asarray(terms).sum(dtype=float) for terms in expected))
