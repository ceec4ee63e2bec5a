"""The attributes and methods of `HawkesProcess` that tell of its clock and its baseline."""

import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc._core.types import Frame
from jaxproc.hawkes._data.covariates import Intervals
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import as_times, elapsed
from jaxproc.hawkes._data.timetable import Timetable
from jaxproc.hawkes._data.wall_clock import DAYS
from jaxproc.hawkes._estimators.base import FittedProcess
from jaxproc.hawkes._estimators.clock_words import name_closed_hours
from jaxproc.hawkes._model.events import Times


class Timetabled(FittedProcess):
    baseline_: np.ndarray

    @property
    def resolution_(self) -> float:
        rounding = self._training().labels.rounding
        return rounding.step if rounding else 0.0

    @property
    def cycles_(self) -> tuple[str, ...]:
        return tuple(period for period in DAYS if any(cycle.period == period for cycle in self._timetable().cycles))

    @property
    def closed_hours_(self) -> list[str]:
        return name_closed_hours(self._timetable().closed_hours)

    @property
    def coefficients_(self) -> dict[str, float]:
        return self._per_unit(self._timetable().coefficients)

    @property
    def coefficient_errors_(self) -> dict[str, float]:
        covariance = self._timetable().covariance
        return self._per_unit(None if covariance is None else np.sqrt(np.diag(covariance) * self._choices.dispersion))

    def background_rate(
        self, times: Times, *, covariates: Frame | None = None, observed: Intervals | None = None
    ) -> np.ndarray:
        """Each type's baseline at any times, with its cycles, covariates and trend. It is 0 while closed.

        Args:
            times: Of the same kind as the events' times.
            covariates, observed: As for `fit`, where the fit's own do not cover these times.

        Returns:
            (times, types), in events per unit time.
        """
        log = self._given(self._training(), covariates, observed)
        _, cells, factors, closed = look_up_times(log, times, 0)
        rates = self.baseline_.reshape(log.n_types, -1).T[0 if cells is None else cells]
        return rates * (1 if factors is None else factors) * ~closed[:, None]

    def _timetable(self) -> Timetable:
        return self._training().labels.timetable or Timetable()

    def _per_unit(self, values: np.ndarray | None) -> dict[str, float]:
        timetable = self._timetable()
        if timetable.covariates is None or values is None:
            return {}
        per_unit = values[timetable.columns[1]] / timetable.covariates.scales
        return dict(zip(timetable.covariates.names, per_unit.tolist(), strict=True))


def look_up_times(
    log: EventLog, times: Times, sequence: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray]:
    """Their offsets in a sequence's window, their cells and factors if there are any, and whether each is closed."""
    labels = log.labels
    times = np.atleast_1d(as_times(times, like=labels.starts))
    offsets = elapsed(times, labels.starts[sequence], labels.time_unit)
    require(np.isfinite(offsets), times, "time", "is missing or not finite")
    first, last = offsets.min(initial=labels.lengths[sequence]), offsets.max(initial=0)
    calendar = log.calendar_between(first, last + 1e-10 * (abs(last) + last - first), sequence)
    steps = calendar.steps_at(calendar.positions(offsets, sequence))
    cells = None if labels.schedule is None else calendar.cells[steps]
    factors = None if labels.timetable is None else calendar.factors[:, steps][calendar.groups].T
    return offsets, cells, factors, calendar.closed[steps]
