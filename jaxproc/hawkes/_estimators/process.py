"""`HawkesProcess`: the kernels behind checks, names and NumPy results."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, cast

import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require, require_count, require_level, require_memory
from jaxproc._core.inputs.frames import is_frame
from jaxproc._core.loop import Status, converge
from jaxproc._core.model_files.schema import Fields, stored
from jaxproc._core.types import Frame, Label, PyTree, Seed, seed_of
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.hawkes._data.arrays import Bound
from jaxproc.hawkes._data.encoder import MarkEncoder, Names
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.frames import Columns, EventsLike, as_log, is_prepared, ordered_coords, shards_of
from jaxproc.hawkes._data.geography import checked_coords
from jaxproc.hawkes._data.pools import fit_magnitudes
from jaxproc.hawkes._data.processes import aligned_across, kept_after_fit, local_shards, require_shared_marks
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._data.times import as_duration, as_times, elapsed, later
from jaxproc.hawkes._estimators.checks import (
    TAPER_GAIN,
    Held,
    check_fittable,
    checked_constraints,
    checked_kernel,
    has_negative_weight,
    not_finite,
    tapered,
)
from jaxproc.hawkes._estimators.figures import Estimate, key_figures
from jaxproc.hawkes._estimators.sampling import Forecast, ForecastMap, Sample, Sampler
from jaxproc.hawkes._estimators.schemas import SCHEMAS
from jaxproc.hawkes._estimators.space_fit import fit_in_space
from jaxproc.hawkes._estimators.summary import Summary, summarise
from jaxproc.hawkes._model.branching import branching_matrix, spectral_radius
from jaxproc.hawkes._model.events import Events, Schedule, Times
from jaxproc.hawkes._model.likelihood import log_likelihood_terms
from jaxproc.hawkes._model.links import (
    Links,
    background_probabilities,
    decluster,
    roots,
    same_cluster,
    top_links,
    top_parents,
)
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.residuals import intensity_at, residuals
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams
from jaxproc.hawkes._model.triggering import KERNEL_SCHEMAS, Decay, TriggeringKernel
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter
from jaxproc.hawkes._solvers.covariance import Covariance, covariance
from jaxproc.hawkes._solvers.em import fit_by_em
from jaxproc.hawkes._solvers.fit import FitState, fit_init, fit_step, subproblem_at
from jaxproc.hawkes._solvers.subproblem import Constraints

# An event's other parents add little to its chance of sharing a cluster.
_LIKELY_PARENTS = 32


def _parameter(name: str) -> property:
    def fitted(model: HawkesProcess) -> float | None:
        check_is_fitted(model)
        return getattr(model.params_, name, None)

    return property(fitted)


@dataclass(eq=False, repr=False)
class HawkesProcess(Saveable):
    """A multivariate Hawkes process with vector marks, in time or in space and time, fitted by maximum likelihood.

    A method's `events` may be `Events`, a list of them, times as `as_events` takes them, or a frame with the
    columns that `fit` was given. Where it may be left out, it is the training events. Results for each event
    are in the caller's row order.

    Args:
        decay: None learns β and a number holds it. A list of those is a sum of exponentials. Or a
            `TriggeringKernel`: `PowerLaw`, or one of your own.
        taper: Whether a `PowerLaw` may gain a taper, where that adds 2 to ℓ. `decay_` is then a `TaperedPowerLaw`.
        background_map: Whether events with places may have a background that varies over the region. It is kept
            only if it predicts held-out events better than a uniform one.
        edge_correction: False integrates each event's effect over the whole plane, and not only over the region.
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
        baseline_: μ in events per unit time, (types,) or (types, cells).
        adjacency_: A[target, source]; (components, types, types) for a sum of exponentials.
        decay_: β, an array of them, or a `TriggeringKernel` with its fitted parameters.
        range_, tail_, productivity_, range_growth_, repeat_share_: As in `SpaceTimeParams`, or None where the events
            have no places, no magnitudes or no repeated addresses.
        params_: The same for `log_likelihood` and the other pure functions: `Params` with the triggering kernel as
            exponentials, or with places or magnitudes, `SpaceTimeParams`.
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
    schedule: Schedule | None = None
    baseline: Held = None
    adjacency: Held = None
    allowed: Held = None
    l1: float = 0.0
    l2: float = 0.0
    solver: Literal["newton", "em"] = "newton"
    tol: float = 1e-3
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    _saved = frozendict(
        stored("params_ baseline_ adjacency_ decay_ log_likelihood_ aic_ converged_ n_iter_ history_ types_"),
        **stored("time_unit_ n_events_", columns="_columns", log="_log", state="_state", diagnostics="_diagnostics"),
        covariance="_covariance",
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
        region: Frame | npt.ArrayLike | None = None,
        time_unit: str | None = None,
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

        Returns:
            The model itself.
        """
        shards = Shards.of(self.mesh) or shards_of(events)
        marked = any(names is not None and len(names) for names in (marks, text))
        with shards.processes.together(self):
            require_shared_marks(shards.processes, fits_encoder=marked and is_frame(events))
            kernel = checked_kernel(self.decay)
            require(self.solver in ("newton", "em"), self.solver, "solver", "is neither 'newton' nor 'em'")
            require(self.tol > 0, self.tol, "tol", "must be positive")
            columns, axes = None, ordered_coords(coords)
            if is_frame(events):
                if time is None:
                    raise ValueError("name the frame's column of times, as in fit(frame, time='date')")
                encoder = MarkEncoder(marks, text).fit(cast(Frame, events)) if marked else None
                columns = Columns(time, type, size, sequence, encoder, axes, magnitude)
                if region is not None and not is_frame(region) and axes and axes != tuple(coords):
                    region = np.flip(region, -1)
            elif y is not None or marked or axes or any(n is not None for n in (time, type, size, sequence, magnitude)):
                raise ValueError("column names are for a frame; give arrays of types, marks or places to as_events")
            listed = is_prepared(events) and not isinstance(events, Events)
            log = as_log(events, columns, start, end, time_unit, shards, region)
            log = aligned_across(log, shards.processes, listed).since(since)
            log = log.with_geography(background=None, **{} if self.edge_correction else {"edge_correction": False})
            log = log if self.schedule is None else log.with_labels(schedule=self.schedule)
            n_events = check_fittable(log, shards.processes)
            make_room_for_code()
            data = log.to_bucketed_events(shards)
            held = checked_constraints(data, kernel, self.baseline, self.adjacency, self.allowed, self.l1, self.l2)

        uncertainty = log_likelihood = None
        if log.coords is None and log.magnitudes is None:
            state = self._fit_in_time(data, kernel, held)
        else:
            state, log, uncertainty, log_likelihood = fit_in_space(log, data, kernel, held, self)
        status = Status(int(state.status))
        if status == Status.NOT_FINITE:
            raise not_finite(data)
        if (np.asarray(state.params.adjacency) < 0).any() or has_negative_weight(state.params.decay):
            raise ValueError(f"the mixture of {kernel} has a negative weight")
        if status != Status.CONVERGED:
            warnings.warn(f"the fit {status.message}", ConvergenceWarning, stacklevel=2)

        self._columns, (self._log, self._diagnostics) = columns, kept_after_fit(log, state, data)
        self._events = None if shards or log.coords is not None else data
        self._state, self._covariance = shards.one_copy((state._replace(tiling=None), uncertainty))
        self.params_ = _to_numpy(state.params)
        self.baseline_, self.adjacency_, self.decay_ = _to_numpy(state.estimates[:3])
        self.log_likelihood_ = _exact_log_likelihood(state.params, data) if log_likelihood is None else log_likelihood
        self.converged_ = status == Status.CONVERGED
        self.n_iter_ = int(state.steps)
        self.history_ = np.asarray(state.history, float)[: self.n_iter_]
        self.types_ = np.arange(log.n_types) if log.labels.type_names is None else log.labels.type_names
        self.time_unit_ = log.labels.time_unit
        self.n_events_ = n_events
        free = np.asarray(state.free)
        excites = free[:, len(data.exposure) :].any() or self.adjacency_.any()
        self.aic_ = 2 * (int(free.sum()) + len(state.space.learned) * bool(excites) - self.log_likelihood_)
        return self

    def _fit_in_time(self, events: Events, kernel: TriggeringKernel, held: Constraints) -> FitState:
        def fitted(kernel: TriggeringKernel) -> FitState:
            state = fit_init(events, kernel, held, float(self.tol))
            return converge(fit_step, state, events, "Hawkes fit", self.progress, events.shards.processes)

        state = fitted(kernel)
        if self.taper and (with_taper := tapered(kernel)) is not None:
            rival = fitted(with_taper)
            state = rival if rival.best.gain - state.best.gain >= TAPER_GAIN else state
        if self.solver == "em":
            return fit_by_em(state, jax.jit(subproblem_at)(state, events, state.best.position), events, self.progress)
        return state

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
    def magnitude_law_(self) -> GutenbergRichter | None:
        return fit_magnitudes(self._training())

    @property
    def decay_at_bound_(self) -> bool:
        state = self._fitted()
        return bool(np.asarray(state.at_bound)[: len(state.space.lowest)].any() and self.adjacency_.any())

    @property
    def identified_(self) -> Params:
        state = self._fitted()
        baseline, adjacency, *_ = jax.device_get(state.space.estimates(state.free, state.best.position))
        given = [np.nan if held is None else np.asarray(held) for held in state.constraints[:2]]
        return Params(
            (baseline.T | ~np.isnan(given[0]).T).T,
            adjacency | ~np.isnan(given[1]).reshape(np.shape(given[1])[-adjacency.ndim :]),
            bool(self.adjacency_.any() or not state.space.learned),
        )

    @property
    def branching_matrix_(self) -> np.ndarray:
        """The mean number of direct children, [target, source]."""
        return _to_numpy(self._diagnostic("branching_matrix", branching_matrix))

    @property
    def spectral_radius_(self) -> float:
        """The process is stable if this is below 1."""
        return float(self._diagnostic("spectral_radius", spectral_radius))

    @property
    def standard_errors_(self) -> AnyParams:
        """For `baseline_`, `adjacency_`, `decay_` and the rest: 0 where held fixed, NaN where not identified."""
        return _to_numpy(self._uncertainty().standard_errors())

    def intervals(self, level: float = 0.95) -> tuple[AnyParams, AnyParams]:
        """Wald confidence intervals for `baseline_`, `adjacency_`, `decay_` and the rest.

        Args:
            level: Their coverage, between 0 and 1.

        Returns:
            The lower limits and the upper ones, shaped like the estimates.
        """
        require_level(level)
        return _to_numpy(self._uncertainty().intervals(level))

    def standard_error(self, function: Callable[[AnyParams], ArrayLike]) -> np.ndarray:
        """The delta method's standard error of a function of the estimates.

        Args:
            function: A JAX function of `Params`, such as `lambda p: p.adjacency * p.decay`.

        Returns:
            An array shaped like the function's result.
        """
        return _to_numpy(self._uncertainty().standard_error(function))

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
        return key_figures(self._uncertainty(), events, log.labels.lengths.max(), level)

    def summary(self) -> Summary:
        """Describe the fit.

        Returns:
            Text: estimates with intervals, stability, a test of fit, and what to beware of.
        """
        errors, estimates = self.standard_errors_, _to_numpy(self._state.estimates)
        counts = (self._diagnostics or self._log).counts
        return summarise(self, self._log, counts, (estimates, errors, *self.intervals()))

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
        times = later(labels.starts[sequence], np.where(scored, log.times[order], np.nan), labels.time_unit)
        names = sequence if labels.sequence_names is None else labels.sequence_names[sequence]
        table = {"time": times, "type": self.types_[log.types[order]], "sequence": names}
        if log.coords is not None:
            table["x"], table["y"] = log.geography.unwrapped(log.coords[order]).T
        return table if log.magnitudes is None else table | {"magnitude": log.magnitudes[order]}

    def score(
        self, events: EventsLike, y: None = None, *, since: Times | None = None, start: Bound = None, end: Bound = None
    ) -> float:
        """The log-likelihood of events, summed in float64.

        Events from `as_events` with a mesh of several processes are scored by them all together.

        Args:
            events: What to score.
            y: Ignored.
            since: Score only the events from this time on, given the ones before.
            start, end: The window of a frame or of plain times; by default, its first and last event.

        Returns:
            ℓ in nats: the total, not a mean.
        """
        shards = shards_of(events) or local_shards(self.mesh)
        with shards.processes.together():
            log = self._conform(events, start, end, shards)
            log = log if since is None else log.split(since)[1]
        return _exact_log_likelihood(self._state.params, self._pruned(log.to_bucketed_events(shards)))

    def links(self, events: EventsLike | None = None, top: int = 100) -> Links[np.ndarray]:
        """Find the most probable (child, parent) pairs.

        Args:
            events: By default, the training events.
            top: How many pairs, at most.

        Returns:
            The pairs, best first, by the caller's row numbers.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        links = jax.device_get(top_links(self._state.params, data, min(int(top), math.comb(len(log), 2) or 1)))
        child, parent, probability = (column[links.child >= 0] for column in links)
        return Links(log.rows[child], log.rows[parent], probability.astype(float))

    def parents(self, events: EventsLike | None = None, top: int = 1) -> Links[np.ndarray]:
        """Find each event's most probable parents.

        Args:
            events: By default, the training events.
            top: How many for each event.

        Returns:
            (n, top) arrays, best first. Unused places hold −1 and 0.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        _, parent, probability = jax.device_get(top_parents(self._state.params, data, int(top)))
        child, parent = np.indices((len(log), top))[0], np.where(parent < 0, -1, log.rows[parent])
        return Links(child, log.in_callers_order(parent, -1), log.in_callers_order(probability.astype(float), 0))

    def background_probabilities(self, events: EventsLike | None = None) -> np.ndarray:
        """Each event's chance of having been set off by no other, μ[sᵢ]/λᵢ.

        Args:
            events: By default, the training events.

        Returns:
            (n,), with NaN for the rows that are not scored.
        """
        log, data = self._prepare(events)
        return log.in_callers_order(_to_numpy(background_probabilities(self._state.params, data)))

    def decluster(self, events: EventsLike | None = None, *, random_state: Seed = None) -> np.ndarray:
        """Draw one possible family tree. The events with no parent are a declustered catalogue.

        Args:
            events: By default, the training events.
            random_state: A seed, or a NumPy generator.

        Returns:
            (n,) each event's parent, or −1 for a background event and for a row that is not scored.
        """
        log, data = self._prepare(events, split=False)
        params, key = self._state.params, jax.random.key(seed_of(random_state))
        parents = np.asarray(decluster(key, params, with_pairs(params, data) if data.pairs is None else data))
        return log.in_callers_order(np.where(parents < 0, -1, log.rows[parents]), -1)

    def related(self, events: EventsLike | None = None, top: int = 100) -> Links[np.ndarray]:
        """Find the pairs that most probably share a cluster, whether directly or by way of other events.

        It takes memory for every pair, so it suits up to about 20,000 events.

        Args:
            events: By default, the training events.
            top: How many pairs, at most.

        Returns:
            The pairs, best first, by the caller's row numbers. `child` is the later event, and `parent` the earlier.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        require_memory(16 * len(data) ** 2, f"relating {len(log):,} events", "Use links or groups.")
        chances = np.tril(same_cluster(top_parents(self._state.params, data, _LIKELY_PARENTS)), -1).ravel()
        best = np.flatnonzero(
            chances >= max(np.partition(chances, -min(top, len(chances)))[-min(top, len(chances))], 1e-30)
        )
        best = best[np.argsort(-chances[best], kind="stable")[:top]]
        return Links(log.rows[best // len(data)], log.rows[best % len(data)], chances[best].astype(float))

    def background_density(self, points: Frame | npt.ArrayLike) -> np.ndarray:
        """The background map u, which integrates to 1 over the region. Times `baseline_`, it is a rate per unit area.

        Args:
            points: A frame with the columns of `coords`; or (points, 2), with longitude first if they are degrees.

        Returns:
            (points,) per km², or per squared unit of the coordinates. It is 0 outside the region.
        """
        geography = self._training().geography
        coords = self._columns.coords_in(points) if self._columns else points
        coords = checked_coords(cast(npt.ArrayLike, coords), geography.degrees, "points")
        places = geography.points(coords)
        inside = geography.contains(places) if geography.given is None else geography.observes(coords)
        return np.where(
            np.isnan(coords[:, 0]), np.nan, inside * geography.density(np.where(inside[:, None], places, np.nan))
        )

    def groups(self, events: EventsLike | None = None, threshold: float = 0.5) -> np.ndarray:
        """Cluster the events: each joins the group of its most probable parent, if that link is probable enough.

        Args:
            events: By default, the training events.
            threshold: The least probability of a link.

        Returns:
            (n,) labels: the row of the first event in each one's group.
        """
        require(0 <= threshold <= 1, threshold, "threshold", "must be between 0 and 1")
        _, parent, probability = self.parents(events)
        return np.asarray(roots(np.where(probability >= threshold, parent, -1)[:, 0]))

    def residuals(self, events: EventsLike | None = None) -> np.ndarray:
        """Time-rescaled gaps, ∫ λᵤ dt since each event's predecessor of the same type u.

        Args:
            events: By default, the training events.

        Returns:
            (n,) values that are Exp(1) draws if the model holds, with NaN for the rows that are not scored.
        """
        log, data = self._prepare(events)
        rates = float(data.mark_mass) * self.baseline_.reshape(log.n_types, -1)
        background = np.pad(log.baseline_between_events(rates), (0, len(data) - len(log)))
        return log.in_callers_order(_to_numpy(residuals(self._state.params, data, background.astype(data.dtype))))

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
        labels, number = log.labels, log.sequence_number(sequence)
        times = np.atleast_1d(as_times(times, like=labels.starts))
        offsets = elapsed(times, labels.starts[number], labels.time_unit)
        require(np.isfinite(offsets), times, "time", "is missing or not finite")
        cells = None if labels.schedule is None else log.calendar.cells(offsets, number)
        return _to_numpy(intensity_at(self._state.params, data, offsets, cells, number))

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

        Returns:
            The counts, (paths, bins, types), with their means and intervals.
        """
        log, number, length = self._future(events, sequence, horizon, level, paths)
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
    ) -> ForecastMap:
        """Count future events in the cells of a grid, on simulated paths.

        Args:
            horizon, events, level, paths, sequence, random_state, max_events: As for `forecast`.
            grid: How many square cells to cut the region's longer side into; or the edges of the cells in x and in y.
            min_magnitude: Count only the events of at least this magnitude. Smaller ones still set off others.

        Returns:
            The counts, (paths, x cells, y cells), with their means and intervals.
        """
        log, number, length = self._future(events, sequence, horizon, level, paths)
        edges = log.geography.grid(grid)
        if min_magnitude is not None and log.magnitudes is None:
            raise ValueError("min_magnitude needs a model that was fitted with magnitudes")
        require_memory(12 * paths * len(edges[0]) * len(edges[1]), "this grid", "Use fewer cells or paths.")
        least = -np.inf if min_magnitude is None else min_magnitude
        futures = self._sampler(max_events, log).future_places(random_state, log, number, length, int(paths), least)
        counts = np.stack([np.histogramdd(coords, edges)[0].astype(np.int32) for coords in futures])
        return ForecastMap(*edges, counts, level, log.geography.degrees)

    def _future(
        self, events: EventsLike | None, sequence: Label, horizon: Times, level: float, paths: int
    ) -> tuple[EventLog, int, float]:
        """The history, the number of its sequence, and the horizon in the model's unit."""
        log = self._conform(events)
        number, length = log.sequence_number(sequence), float(as_duration(horizon, log.labels.time_unit))
        require(0 < length < np.inf, length, "horizon", "must be positive")
        require_level(level)
        require_count(paths, "paths")
        return log, number, length

    def _converted_for_file(self) -> Fields:
        """The codec would write a class that it does not know as a tuple or as text, and lose it."""
        for kernel in self.decay, self._state.space.kernel:
            if isinstance(kernel, TriggeringKernel) and type(kernel) not in [s.cls for s in KERNEL_SCHEMAS.values()]:
                raise TypeError(
                    f"a model file holds no code, so it cannot hold the triggering kernel {type(kernel).__name__}. "
                    "Pickle the model, or keep its params_, which have the kernel as a sum of exponentials"
                )
        return {}

    def _fitted(self) -> FitState:
        check_is_fitted(self)
        return self._state

    def _training(self) -> EventLog:
        check_is_fitted(self)
        return self._log

    def _uncertainty(self) -> Covariance:
        state = self._fitted()
        if self._covariance is None:
            found = self._diagnostics
            self._covariance = covariance(state, self._prepare(None)[1]) if found is None else found.covariance
        return self._covariance

    def _diagnostic(self, name: str, compute: Callable[[AnyParams, Events], Array]) -> Array:
        params, found = self._fitted().params, getattr(self._diagnostics, name, None)
        return compute(params, self._on_devices(self._log, split=True)) if found is None else found

    def _sampler(self, max_events: int | None, history: EventLog | None = None) -> Sampler:
        """A model that keeps no events borrows marks and sizes from the history."""
        params = self._fitted().params
        donors = self._log if self._diagnostics is None or history is None else history
        return Sampler(params, donors, self.spectral_radius_, max_events, self.magnitude_law_)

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
        return replace(log, dtype=training.dtype).with_labels(
            **{name: getattr(training.labels, name) for name in ("schedule", "geography", "least_magnitude")}
        )


def _exact_log_likelihood(params: AnyParams, events: Events) -> float:
    """ℓ summed in float64 on the host. At a million events a float32 total resolves only 0.1."""
    rates, expected = log_likelihood_terms(params, events)
    with np.errstate(divide="ignore"):
        log_rates = events.shards.processes.sum(np.log(events.shards.own_rows(rates), dtype=float).sum())
    return float(log_rates - sum(np.asarray(terms).sum(dtype=float) for terms in expected))


def _to_numpy(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64)[()], tree)
