"""A fit in time alone, in rounds. The solver takes turns with what is chosen on the host: the timetable, the windows of
short sequences, and the blur of rounded times."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import Status, converge
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.rounding import dispersion
from jaxproc.hawkes._data.windows import mean_wait, widened
from jaxproc.hawkes._estimators.baseline_fit import BaselineFit
from jaxproc.hawkes._estimators.checks import Settings, is_scalable
from jaxproc.hawkes._estimators.shrinkage import FEWEST_TYPES, Choices, least_gain
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.likelihood import log_likelihood_terms
from jaxproc.hawkes._model.rounding import Blur
from jaxproc.hawkes._model.triggering import TriggeringKernel
from jaxproc.hawkes._solvers.fit import FitState, fit_step, resumed, state_in
from jaxproc.hawkes._solvers.regression import Excitation, Regression
from jaxproc.hawkes._solvers.search import SearchSpace
from jaxproc.hawkes._solvers.subproblem import Constraints

_MOST_ROUNDS = 12

# A first search that more rounds will follow has so many times the tolerance.
_ROUGH = 300

# Of β, either way, for the excitation's slope in it.
_NUDGE = 0.02

# A round that gains less ℓ, and moves the blur's stretch and the windows' length by smaller fractions, is the last.
_LEAST_GAIN, _LEAST_STRETCH, _LEAST_WIDENING = 0.1, 0.07, 0.01

# Per step of the times. The blur of a slower decay is too slight to revise.
_BLURRED_DECAY = 0.3


@jax.jit
@on_each_shard
def _first_state(kernel: TriggeringKernel, blur: Blur | None, events: Events, *problem: Any) -> FitState:
    return state_in(SearchSpace.of(kernel, events, blur), events, *problem)


class Problem(NamedTuple):
    baseline: BaselineFit
    events: Events
    """Those of the baseline's log, with its coefficients."""
    kernel: TriggeringKernel
    held: Constraints
    windows: tuple[EventLog, np.ndarray] | None = None
    """The events in the windows that they came with, and which of those edges are to move."""


@dataclass(eq=False)
class TimeFit:
    state: FitState
    baseline: BaselineFit
    events: Events
    choices: Choices

    @property
    def rates(self) -> np.ndarray:
        """μ, as (types, cells)."""
        return np.asarray(self.state.weights, float)[:, : len(self.events.exposure)]

    @property
    def mark_mass(self) -> float:
        return float(self.events.mark_mass)

    @property
    def n_background(self) -> float:
        return self.mark_mass * (self.rates * self.baseline.masses).sum()

    @property
    def excites(self) -> bool:
        return bool(np.asarray(self.state.estimates.adjacency).any())

    @property
    def n_parameters(self) -> float:
        free = np.asarray(self.state.free)
        has_kernel = free[:, len(self.events.exposure) :].any() or self.excites
        others = self.choices.shared_weights + self.baseline.n_parameters(self.baseline.timetable.covariance)
        return int(free.sum()) + self.state.n_kernel_parameters * bool(has_kernel) + others

    def excitation(self, scalable: bool) -> Excitation:
        """As one part. With one learned decay, its slope in log β is a second."""
        state, log = self.state, self.baseline.log
        if not self.excites:
            return Excitation.none(log.scored)
        params = jax.device_get(state.params._replace(baseline=np.zeros_like(state.params.baseline)))

        def terms(params: Any) -> np.ndarray:
            rates, (_, children) = log_likelihood_terms(params, self.events)
            return np.r_[
                np.asarray(children).sum(dtype=float), log.only_scored(self.events.shards.own_rows(rates)[: len(log)])
            ]

        parts, lowest = [terms(params)], [0.0]
        is_learned = getattr(params.decay, "shape", None) == () and state.space.learned
        if scalable and is_learned and 0 < np.asarray(state.best.position)[0] < np.asarray(state.space.span)[0]:
            faster, slower = (
                terms(params._replace(decay=np.asarray(params.decay * factor))) for factor in (1 + _NUDGE, 1 - _NUDGE)
            )
            parts, lowest = [*parts, (faster - slower) / (2 * _NUDGE)], [0.0, -0.5]
        both = np.stack(parts)
        return Excitation(
            both[:, 1:], both[:, 0], np.eye(len(parts))[0], np.full(len(parts), scalable), np.array(lowest)
        )


class Rounds(TimeFit):
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.baseline, self.events, self.kernel, self.held, self.windows = problem
        self.settings, self.processes = settings, self.events.shards.processes
        log = self.baseline.log
        self.blur = log.labels.rounding and Blur.of(log.labels.rounding.step, log.dtype)
        self.blur = None if isinstance(self.kernel, Histogram) else self.blur
        self.counts, self.scalable = self.processes.sum(log.counts), is_scalable(self.held)
        self.choices = Choices(dispersion=self.processes.max(dispersion(log)))

    def run(self) -> TimeFit:
        first, tolerance = self.baseline, float(self.settings.tol)
        rough = _ROUGH * tolerance if first.calendar.design is not None else tolerance
        self._converge(_first_state(self.kernel, self.blur, self.events, self.held, rough))
        self.state = self.state._replace(tolerance=np.asarray(tolerance, self.events.dtype))  # type: ignore[arg-type]
        self._settle(resume=rough > tolerance)
        if self.settings.l1 is None and self.scalable and self.state.status != Status.NOT_FINITE:
            self._drop_chance_excitation(first)
        return self

    def _converge(self, state: FitState) -> None:
        self.state = converge(fit_step, state, self.events, "Hawkes fit", self.settings.progress, self.processes)

    def _resume(self, state: FitState) -> None:
        gain = min(float(state.best.gain), self.counts.sum() - self.n_background)
        state = state._replace(space=replace(state.space, blur=self.blur))
        self._converge(resumed(state, np.asarray(state.best.position), gain))

    def _settle(self, resume: bool = False) -> None:
        for number in range(_MOST_ROUNDS):
            if self.state.status == Status.NOT_FINITE:
                return
            n_background = self.n_background
            moved = self._revise_blur(n_background), self._revise_weights(number), self._revise_windows(n_background)
            if not (any(moved) or (resume and number == 0)):
                return
            self._resume(self.state)

    def _revise_blur(self, n_background: float) -> bool:
        if self.blur is None or np.asarray(self.state.params.decay).max() * self.blur.step < _BLURRED_DECAY:
            return False
        blur = Blur.of(float(self.blur.step), self.events.dtype, np.clip(1 - n_background / self.counts.sum(), 0, 0.95))
        moved = abs(blur.stretch / self.blur.stretch - 1) > _LEAST_STRETCH
        self.blur = blur if moved else self.blur
        return bool(moved)

    def _revise_windows(self, n_background: float) -> bool:
        if self.windows is None:
            return False
        log = widened(*self.windows, mean_wait(*self.windows, n_background))
        if abs(log.labels.lengths.sum() / self.baseline.log.labels.lengths.sum() - 1) < _LEAST_WIDENING:
            return False
        self.baseline = BaselineFit.of(log, self.baseline.calendar.timetable, self.processes)
        self.events = self.baseline.log.to_bucketed_events(self.events.shards)
        return True

    def _revise_weights(self, number: int) -> bool:
        has_terms = self.baseline.calendar.design is not None
        return has_terms and self._regress(self.excitation(self.scalable), number)[0]

    def _regress(self, excitation: Excitation, number: int) -> tuple[bool, Regression]:
        """And whether there was enough to gain to move."""
        tolerance = max(_LEAST_GAIN, 1e-6 * self.counts.sum())
        choose_knots = number == 0 and self.settings.trend is True
        revised, found = self.baseline.revised(self.rates, self.mark_mass, excitation, tolerance, choose_knots)
        self.baseline = revised or self.baseline.with_errors(found)
        self.events = revised.in_events(self.events) if revised else self.events
        return revised is not None, found

    def _drop_chance_excitation(self, first: BaselineFit) -> None:
        """With a held decay and few types, there is nothing to overfit."""
        state, n_cells = self.state, len(self.events.exposure)
        n_free = int(np.asarray(state.free)[:, n_cells:].sum())
        if not n_free or not (state.space.learned or n_free >= FEWEST_TYPES**2):
            return
        needed, kept = least_gain(n_free) * self.choices.dispersion, (state, self.baseline, self.events)
        # The first timetable was fitted to a Poisson process, so ℓ can often be compared with no second fit.
        if self.windows is None and self.settings.trend is not True and self.held.baseline is None:
            gain = float(state.best.gain)
            if n_cells > 1 or self.events.modulation is not None:
                gain = float(state.objective) - first.poisson_log_likelihood(self.mark_mass)
            if gain > needed:
                return
        self.baseline = self.baseline.as_poisson()
        self.events = self.baseline.in_events(self.events)
        nothing: Any = np.zeros_like(state.constraints.adjacency)
        self._resume(state._replace(constraints=state.constraints._replace(adjacency=nothing)))
        if (gain := float(state.best.gain) - float(self.state.best.gain)) > needed:
            self.state, self.baseline, self.events = kept
        else:
            self.choices = self.choices._replace(own_weights=0, declined_gain=max(gain, 0.0))
            self._settle()
