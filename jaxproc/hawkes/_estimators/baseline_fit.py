"""Choosing and fitting a baseline's timetable: closed hours, cycles, covariates and a trend."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxproc._core.distribution.processes import Processes
from jaxproc.hawkes._data.calendars import Calendar
from jaxproc.hawkes._data.cycles import find_cycles
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.modulation import modulation_of
from jaxproc.hawkes._data.opening_hours import with_closed_hours
from jaxproc.hawkes._data.processes import sample_across
from jaxproc.hawkes._data.timetable import Timetable, Trend
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._solvers.regression import Background, Excitation, Regression, regress

KNOTS = 2, 3, 5, 9, 17, 33
"""Those that a trend may have. It starts with many, so that the decay is not drawn to a drift."""

_FIRST_KNOTS, _EVENTS_A_KNOT, _FEWEST_EVENTS = 17, 10, 30

# With excitation allowed for, a cycle's Wald statistic must pass the first plus the second for each parameter.
_TO_KEEP = 8.0, 1.5


@dataclass(frozen=True, eq=False)
class BaselineFit:
    """The log keeps the timetable that it was laid out with, and the calendar has today's coefficients."""

    log: EventLog
    calendar: Calendar
    processes: Processes

    @classmethod
    def of(cls, log: EventLog, timetable: Timetable | None, processes: Processes) -> BaselineFit:
        log = log if timetable is log.labels.timetable else log.with_labels(timetable=timetable)
        return cls(log, log.calendar, processes)

    @classmethod
    def chosen(
        cls, log: EventLog, given: Timetable, trend: bool | int, hours: bool, cycles: bool, processes: Processes
    ) -> BaselineFit:
        """With closed `hours` and `cycles` where the events show them, and the coefficients of a Poisson process."""
        n_events = int(processes.sum(np.count_nonzero(log.scored)))
        looks = hours and log.labels.starts.dtype.kind == "M" and n_events >= _FEWEST_EVENTS
        if not (looks or trend or given.covariates or given.unobserved is not None):
            return cls.of(log, None, processes)
        fit = cls.of(log, given, processes)
        with processes.together():
            fit.log.require_observed()
        if looks:
            positions, types = sample_across(fit.log, processes)
            fit = cls.of(fit.log, with_closed_hours(fit.log.labels, fit.calendar, positions), processes)
        if trend:
            fit = fit.with_trend(min(_FIRST_KNOTS, max(n_events // _EVENTS_A_KNOT, 2)) if trend is True else trend)
        fit = fit.as_poisson()
        step = log.labels.rounding.step if log.labels.rounding else 0.0
        if looks and cycles and (found := find_cycles(fit.calendar, positions, types, step)):
            fit = fit._with(cycles=found).as_poisson()
        return cls.of(log, None, processes) if fit.timetable.is_empty else fit

    @property
    def timetable(self) -> Timetable:
        return self.calendar.timetable or Timetable()

    def _with(self, **changes: object) -> BaselineFit:
        changed = replace(self.timetable, **changes, coefficients=None, covariance=None)  # type: ignore[arg-type]
        return BaselineFit.of(self.log, changed, self.processes)

    def with_trend(self, knots: int) -> BaselineFit:
        clock = self.calendar.clock
        return self._with(trend=Trend(clock.times_at(np.array([clock.first, clock.last])), knots))

    def in_log(self, log: EventLog) -> EventLog:
        return log.with_labels(timetable=None if self.timetable.is_empty else self.timetable)

    def in_events(self, events: Events) -> Events:
        """Those of the log, with today's coefficients."""
        if events.modulation is None:
            return events
        return replace(events, modulation=modulation_of(self.calendar, self.log.steps, self.log.types, events))

    @cached_property
    def masses(self) -> np.ndarray:
        """(types, cells) the events to expect of a unit of baseline."""
        return self.calendar.exposure * self.calendar.mean_factors

    def poisson_rates(self) -> np.ndarray:
        """(types, cells), with a tenth of an event where there is none."""
        log, scored = self.log, self.log.scored
        entries = log.types * self.calendar.n_cells + (self.calendar.cells[log.steps] if log.labels.schedule else 0)
        counts = self.processes.sum(np.bincount(entries[scored], minlength=self.masses.size)).reshape(self.masses.shape)
        return np.maximum(counts, 0.1) / np.where(self.masses > 0, self.masses, np.inf)

    def poisson_log_likelihood(self, mark_mass: float) -> float:
        """With these coefficients."""
        rates = self._at_events(self.poisson_rates() / mark_mass)
        return self.processes.sum(np.log(rates).sum() - len(rates))

    def _at_events(self, baseline: np.ndarray) -> np.ndarray:
        (types, steps), calendar = self._scored, self.calendar
        return baseline[types, calendar.cells[steps]] * calendar.factors[calendar.groups[types], steps]

    @property
    def _scored(self) -> tuple[np.ndarray, np.ndarray]:
        return self.log.only_scored(self.log.types), self.log.only_scored(self.log.steps)

    def as_poisson(self) -> BaselineFit:
        """The cells of a schedule take turns with the coefficients."""
        fit, nothing = self, Excitation.none(self.log.scored)
        for _ in range(0 if self.calendar.design is None else 1 if self.calendar.n_cells == 1 else 4):
            fit = fit._at(fit.regression(fit.poisson_rates(), 1.0, nothing))
        return fit

    def regression(self, baseline: np.ndarray, mark_mass: float, excitation: Excitation) -> Regression:
        """`baseline` is (types, cells)."""
        calendar, design, (types, steps), rates = (
            self.calendar,
            self.calendar.design,
            self._scored,
            self._at_events(baseline),
        )
        if design is None:
            zero, expected = np.zeros(1), mark_mass * (baseline * self.masses).sum()
            background = Background(np.ones((1, 1)), zero, zero, zero + expected, 0 * steps, rates)
            return regress(background, excitation, self.processes.sum)
        n_rows = design.matrix.shape[0] // len(calendar.factors)
        by_row = [
            np.bincount(design.rows, baseline[calendar.groups == group].sum(0)[calendar.cells] * time, n_rows)
            for group, time in enumerate(calendar.factors * (mark_mass * calendar.durations * ~calendar.closed))
        ]
        origin = self.timetable.coefficients
        origin = np.zeros(len(design.precisions)) if origin is None else origin
        rows = calendar.groups[types] * n_rows + design.rows[steps]
        background = Background(design.matrix, design.precisions, origin, np.concatenate(by_row), rows, rates)
        return regress(background, excitation, self.processes.sum)

    def _at(self, found: Regression) -> BaselineFit:
        """With levels that make each factor 1 on average while open, so that μ is a mean rate."""
        if self.calendar.design is None:
            return self
        calendar, coefficients = self.calendar.with_coefficients(found.coefficients), found.coefficients.copy()
        time = calendar.durations * ~calendar.closed
        coefficients[self.timetable.columns[0]] -= np.log(calendar.factors @ time / time.sum())
        return replace(self, calendar=calendar.with_coefficients(coefficients, found.covariance))

    def revised(
        self, baseline: np.ndarray, mark_mass: float, excitation: Excitation, tolerance: float, choose_knots: bool
    ) -> tuple[BaselineFit | None, Regression]:
        """For this excitation: a better timetable, or None if there is not `tolerance` to gain."""
        fit, found = self, self.regression(baseline, mark_mass, excitation)
        if choose_knots:
            fit, found = max(self.trends(baseline, mark_mass, excitation), key=lambda both: both[0].merit(both[1]))
        while (weakest := fit._needless_cycle(found)) is not None:
            fit = fit._with(cycles=tuple(cycle for cycle in fit.timetable.cycles if cycle != weakest))
            found = fit.regression(baseline, mark_mass, excitation)
        return None if fit is self and found.gain < tolerance else fit._at(found), found

    def with_errors(self, found: Regression) -> BaselineFit:
        if self.timetable.coefficients is None:
            return self
        return replace(self, calendar=self.calendar.with_coefficients(self.timetable.coefficients, found.covariance))

    def trends(
        self, baseline: np.ndarray, mark_mass: float, excitation: Excitation
    ) -> Iterator[tuple[BaselineFit, Regression]]:
        most = max(self.processes.sum(excitation.rates.shape[1]) // _EVENTS_A_KNOT, 2)
        for fit in (self.with_trend(knots) for knots in KNOTS if knots <= most):
            yield fit, fit.regression(baseline, mark_mass, excitation)

    def merit(self, found: Regression) -> float:
        """Minus half the AIC."""
        return found.objective - self.n_parameters(found.covariance)

    def n_parameters(self, covariance: np.ndarray | None, columns: slice | None = None) -> float:
        """The effective number, which the prior lowers. The levels are μ's."""
        if self.calendar.design is None or covariance is None:
            return 0.0
        each = 1 - self.calendar.design.precisions * np.diag(covariance)
        return float(each[columns or np.s_[self.timetable.columns[0].stop :]].sum())

    def _needless_cycle(self, found: Regression) -> object:
        def margin(columns: slice) -> float:
            values = found.coefficients[columns]
            wald = values @ np.linalg.solve(found.covariance[columns, columns], values)
            return wald - _TO_KEEP[0] - _TO_KEEP[1] * self.n_parameters(found.covariance, columns)

        margins = dict(zip(self.timetable.cycles, map(margin, self.timetable.columns[3:]), strict=True))
        return min(margins, key=margins.__getitem__) if margins and min(margins.values()) < 0 else None
