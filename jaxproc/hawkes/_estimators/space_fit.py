"""The fit with places or magnitudes, from its first guess through its background map to Omori's taper."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol

import jax
import numpy as np

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import FitLoop, Status, Step
from jaxproc.hawkes._data.background import best_mixture, draft_map
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._estimators.checks import TAPER_GAIN, tapered
from jaxproc.hawkes._estimators.first_guess import first_guess, search_space
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.triggering import TriggeringKernel
from jaxproc.hawkes._solvers.covariance import Covariance
from jaxproc.hawkes._solvers.em import fit_by_em
from jaxproc.hawkes._solvers.fit import FitState, starting_shares
from jaxproc.hawkes._solvers.scoring import (
    Profile,
    SpaceTimeSearch,
    climb,
    in_outline,
    profile_at,
    subproblem_with,
    terms_at,
)
from jaxproc.hawkes._solvers.subproblem import Constraints, Tiling

_MOST_TRIALS, _MOST_MAPS = 400, 5

# Pairs are chosen again when a coordinate has moved this far: on the way, and at the end.
_STALE, _STALE_AT_END = 1.0, 0.25

type Trials[Result] = Generator[None, None, Result]

_estimates = jax.jit(SpaceTimeSearch.estimates)
_tiling = jax.jit(on_each_shard(Tiling.of), static_argnums=1)


class Settings(Protocol):
    """Those of a `HawkesProcess`."""

    taper: bool
    background_map: bool
    solver: Literal["newton", "em"]
    tol: float
    progress: bool


class SpaceFit(NamedTuple):
    state: FitState
    log: EventLog
    """With its background map."""
    covariance: Covariance
    log_likelihood: float


def fit_in_space(
    log: EventLog, events: Events, kernel: TriggeringKernel, held: Constraints, settings: Settings
) -> SpaceFit:
    fit = _Fit(log, events, held, float(settings.tol))
    steps = (Step(number, None) for number, _ in enumerate(fit.run(kernel, settings), 1))
    FitLoop(Step(0, None)).run(steps, "Hawkes fit", settings.progress)
    return fit.result(settings.solver == "em", settings.progress)


class _Fit:
    def __init__(self, log: EventLog, events: Events, held: Constraints, tolerance: float) -> None:
        self.log, self.events, self.outline, self.tolerance = log, events, in_outline(events), tolerance
        self.held = Constraints(*(None if given is None else np.asarray(given, events.dtype) for given in held))  # type: ignore[arg-type]
        self.scored, self.history = np.flatnonzero(log.scored), list[float]()
        self.noise = 20 * float(np.finfo(events.dtype).eps) * len(self.scored)
        self.rough = max(tolerance, 0.3, 1e-5 * len(self.scored))

    def run(self, kernel: TriggeringKernel, settings: Settings) -> Iterator[None]:
        self.space, starts = search_space(self.log, kernel, first_guess(self.log))
        self.shares = np.asarray(jax.jit(starting_shares)(self.outline, self.space))
        self.tiling = _tiling(self.outline, self.shares.shape[1])
        self.best = self._first(starts[0])
        if self.log.coords is None:  # passes are cheap, and the profile in time often has several peaks
            self.best = max([self.best, *map(self._evaluate, starts[1:])], key=lambda profile: profile.trial.gain)
        elif settings.background_map:
            self._draw_map(np.ones(len(self.scored)))
            for _ in range(_MOST_MAPS - 1):
                yield from self._climb(self.rough, _STALE)
                before, rates = self._objective(), np.asarray(self.best.rates, float)[self.scored]
                self._draw_map(rates[:, 0] / rates.sum(1))
                if self._objective() - before < 10 * self.rough:
                    break
        if settings.taper and (with_taper := tapered(kernel)) is not None:
            yield from self._try_taper(with_taper)
        yield from self._climb(self.tolerance, _STALE_AT_END)

    def _first(self, position: np.ndarray) -> Profile:
        """Pairs are chosen for a process in which half of the events are background."""
        counts, n_cells = self.log.counts.clip(1)[:, None], len(self.events.exposure)
        weights = self.shares.copy()
        weights[:, :n_cells] = counts / 2 / self.log.labels.lengths.sum() / float(self.events.mark_mass)
        self._choose_pairs(weights, position, weights[np.asarray(self.events.types), 0] * 30)
        return self._evaluate(position)

    def _try_taper(self, kernel: TriggeringKernel) -> Trials[None]:
        yield from self._climb(self.rough / 10, _STALE_AT_END)
        plain, before = (self.space, self.best, self.events, self.pruned_at), self._objective()
        self.space, (start, *_) = search_space(
            self.log, kernel, _estimates(self.space, self.best.weights, self.best.trial.position)
        )
        self.pruned_at, self.best = start, self._evaluate(start)
        yield from self._climb(self.rough / 10, _STALE_AT_END)
        if self._objective() - before < TAPER_GAIN:
            self.space, self.best, self.events, self.pruned_at = plain
            self.shares = self.best.shares

    def _climb(self, tolerance: float, stale: float) -> Trials[None]:
        def moved() -> float:
            return 0 if self.events.pairs is None else np.abs(self.best.trial.position - self.pruned_at).max()

        while len(self.history) < _MOST_TRIALS:
            if moved() > stale:
                self._choose_pairs(self.best.weights, self.best.trial.position, np.asarray(self.best.rates).sum(1))
                self.best = self._evaluate(self.best.trial.position)
            for self.best in climb(self._evaluate, self.best, np.asarray(self.space.span), tolerance, self.noise):  # noqa: B020
                self.history.append(self._objective())
                yield
                if moved() > _STALE or len(self.history) == _MOST_TRIALS:
                    break
            if moved() <= stale:
                return

    def _evaluate(self, position: np.ndarray) -> Profile:
        terms, tolerance = (
            terms_at(self.space, position, self.events),
            np.asarray(self.tolerance / 10, self.events.dtype),
        )
        profile = jax.device_get(
            profile_at(position, terms, self.outline, self.tiling, self.held, self.shares, tolerance)
        )
        if not (np.isfinite(profile.trial.gain) and np.isfinite(profile.information).all()):
            return profile._replace(trial=profile.trial._replace(gain=np.float32(-np.inf)))
        self.shares = profile.shares
        return profile

    def _choose_pairs(self, weights: Any, position: Any, rates: np.ndarray) -> None:
        self.pruned_at = position
        if self.log.coords is not None:
            self.events = with_pairs(_estimates(self.space, weights, position), self.events, rates)

    def _draw_map(self, weights: np.ndarray) -> None:
        places, geography = self.events.places, self.log.geography
        assert places is not None
        points, times = self.log.points[self.scored], self.log.own_times[self.scored]
        rates, old = np.asarray(self.best.rates, float), np.asarray(places.density, float)
        chosen = draft_map(points, times, weights, geography)
        if chosen is not None and np.isfinite(self.best.trial.gain):
            components, expected = (
                chosen.components(points, times),
                np.split(self.best.expected.sum(0), [len(self.events.exposure)]),
            )
            background, excited = rates[self.scored].T
            excited *= old[self.scored] / (expected[1].sum() or 1)
            chosen = best_mixture(chosen, components, excited, background / expected[0].sum())
        if chosen is None and geography.background is None:
            return
        density = np.full(len(old), 1 / geography.area)
        density[self.scored] = 1 / geography.area if chosen is None else components @ chosen.shares
        self.log = self.log.with_geography(background=chosen)
        moved = jax.device_put(
            density.astype(self.events.dtype), places.density.sharding if self.events.shards else None
        )
        self.events = replace(self.events, places=places._replace(density=moved))
        self._choose_pairs(self.best.weights, self.best.trial.position, rates[:, 0] + rates[:, 1] * old / density)
        self.best = self._evaluate(self.best.trial.position)

    def _log_likelihood(self) -> float:
        rates = np.asarray(self.best.rates)[self.scored].sum(1, dtype=float)
        if self.events.places is not None:
            rates *= np.asarray(self.events.places.density)[self.scored]
        return float(np.log(rates).sum() - self.best.expected.sum(dtype=float))

    def _objective(self) -> float:
        adjacency = self.best.weights[:, len(self.events.exposure) :]
        return self._log_likelihood() - float(self.held.l1 * adjacency.sum() + self.held.l2 * (adjacency**2).sum())

    def result(self, em: bool, progress: bool) -> SpaceFit:
        best, space = self.best, self.space
        status = Status.CONVERGED if best.solved and len(self.history) < _MOST_TRIALS else Status.OUT_OF_STEPS
        finite, estimates = math.isfinite(best.trial.gain), _estimates(space, best.weights, best.trial.position)
        history = np.array([*self.history[:-1], self._objective()])
        unused: Any = None
        state = FitState(
            *(
                estimates,
                estimates,
                history[-1],
                np.int32(status if finite else Status.NOT_FINITE),
                np.int32(len(history)),
                history,
            ),
            *(space, self.held, np.asarray(self.tolerance, self.events.dtype), self.tiling, best.trial, best.solved),
            *(best.weights, best.free, unused, unused),
        )
        if em and finite:
            terms = terms_at(space, best.trial.position, self.events)
            state = fit_by_em(
                state, jax.jit(subproblem_with)(terms, self.outline, self.tiling, self.held), self.events, progress
            )
        return SpaceFit(state, self.log, best.covariance(space) if finite else unused, self._log_likelihood())
