"""The fit with places or magnitudes, from its first guess through its background map to Omori's taper."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxproc._core.arrays.padding import padded
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import FitLoop, Status, Step
from jaxproc._core.xla.backend import compile_together
from jaxproc.hawkes._data.background import Intensities, best_map
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._estimators.baseline_fit import BaselineFit
from jaxproc.hawkes._estimators.checks import (
    WORTH_A_PARAMETER,
    Settings,
    is_scalable,
    not_finite,
    require_room_for_every_pair,
    tapered,
)
from jaxproc.hawkes._estimators.first_guess import first_guess, search_space, without_taper
from jaxproc.hawkes._model.events import Events, Places
from jaxproc.hawkes._model.space import SpaceTimeParams
from jaxproc.hawkes._model.triggering import TriggeringKernel
from jaxproc.hawkes._solvers.covariance import Covariance
from jaxproc.hawkes._solvers.em import fit_by_em
from jaxproc.hawkes._solvers.fit import FitState, starting_shares
from jaxproc.hawkes._solvers.regression import Excitation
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

# Taking the intensities to be so many times higher than they are gives fewer pairs.
_ROUGHLY = 30

# A tail that is so many standard errors from a Gaussian is not put to the test.
_CLEAR_TAIL = 4

_estimates, _params = jax.jit(SpaceTimeSearch.estimates), jax.jit(SpaceTimeSearch.params)
_tiling = jax.jit(on_each_shard(Tiling.of), static_argnums=1)


class SpaceFit(NamedTuple):
    state: FitState
    log: EventLog
    """With its background map."""
    baseline: BaselineFit
    covariance: Covariance
    log_likelihood: float


def fit_in_space(
    baseline: BaselineFit, events: Events, kernel: TriggeringKernel, held: Constraints, settings: Settings
) -> SpaceFit:
    require_room_for_every_pair(events, kernel)
    fit = _Fit(baseline, events, held, float(settings.tol))
    steps = (Step(number, None) for number, _ in enumerate(fit.run(kernel, settings), 1))
    FitLoop(Step(0, None)).run(steps, "Hawkes fit", settings.progress)
    return fit.result(settings.solver == "em", settings.progress)


class _Fit:
    """Its methods that take steps yield after each, for the fit loop."""

    def __init__(self, baseline: BaselineFit, events: Events, held: Constraints, tolerance: float) -> None:
        log, self.baseline = baseline.log, baseline
        self.log, self.events, self.outline = log, events, in_outline(events)
        arrays: Any = [None if given is None else np.asarray(given, events.dtype) for given in held]
        self.held = Constraints(*arrays)
        self.scored, self.history = np.flatnonzero(log.scored), list[float]()
        self.pinned: list[int] = []
        self.noise = 20 * float(np.finfo(events.dtype).eps) * len(self.scored)
        self.rough = max(tolerance, 0.3, 1e-5 * len(self.scored))
        # With few events ℓ is flat in the parameters, and people read those, so they are found more closely.
        self.tolerance = tolerance * np.clip(len(self.scored) / 100_000, 0.01, 1)

    def run(self, kernel: TriggeringKernel, settings: Settings) -> Iterator[None]:
        with_taper = tapered(kernel) if settings.taper else None
        self._start(with_taper or kernel)
        if self.log.coords is not None and settings.background_map:
            self._draw_map(np.ones(len(self.scored)))
            for _ in range(_MOST_MAPS - 1):
                yield from self._climb(self.rough, _STALE)
                before, rates = self._objective(), np.asarray(self.best.rates, float)[self.scored]
                self._draw_map(rates[:, 0] / rates.sum(1))
                settled = abs(self._objective() - before) < max(10 * self.rough, 0.002 * len(self.scored))
                if settled or self.log.geography.background is None:
                    break
        if self.baseline.calendar.design is not None:
            yield from self._settle_timetable(settings.trend is True)
        if self.events.places is not None and self.events.places.known is not None:
            yield from self._allow_for_unknown_places()
        if with_taper:
            yield from self._drop_needless_taper(kernel)
        if "tail" in self.space.names:
            yield from self._drop_needless_tail()
        yield from self._climb(self.tolerance, _STALE_AT_END)

    def _start(self, kernel: TriggeringKernel) -> None:
        self.space, starts = search_space(self.log, kernel, first_guess(self.log))
        self.shares = np.asarray(jax.jit(starting_shares)(self.outline, self.space))
        self.tiling = _tiling(self.outline, self.shares.shape[1])
        # The first pairs are rough ones, for a process in which half of the events are background.
        weights, exposure = (
            self.shares.copy(),
            self.baseline.masses.sum(1, keepdims=True) * float(self.events.mark_mass),
        )
        weights[:, : len(self.events.exposure)] = self.log.counts.clip(1)[:, None] / 2 / exposure
        self._choose_pairs(weights, starts[0], _ROUGHLY * weights[np.asarray(self.events.types), 0])
        self.pruned_at: Any = np.inf
        if not self.events.shards:
            terms = self.space, starts[0], self.events
            compile_together((terms_at, *terms), (profile_at, starts[0], terms_at.eval_shape(*terms), *self._problem()))
        # In time alone a pass is cheap, and the profile often has several peaks.
        tried = starts if self.log.coords is None else starts[:1]
        self.best = max(map(self._evaluate, tried), key=lambda profile: profile.trial.gain)

    def _settle_timetable(self, choose_knots: bool) -> Iterator[None]:
        n_cells, scalable = len(self.events.exposure), is_scalable(self.held)
        for number in range(_MOST_MAPS):
            yield from self._climb(self.rough, _STALE)
            if not self.best.is_finite:
                return
            rates, children = np.asarray(self.best.rates, float), self.best.expected[:, n_cells:].sum(dtype=float)
            excitation = Excitation(
                rates[None, self.scored, 1], np.array([children]), np.ones(1), np.array([scalable and children > 0])
            )
            given = np.asarray(self.best.weights[:, :n_cells], float), float(self.events.mark_mass), excitation
            revised, found = self.baseline.revised(*given, self.rough, choose_knots and number == 0)
            self.baseline = revised or self.baseline.with_errors(found)
            if revised is None:
                return
            self.events = revised.in_events(self.events)
            self.outline = in_outline(self.events)
            self._refresh(rates.sum(1))

    def _allow_for_unknown_places(self) -> Iterator[None]:
        known = ~np.isnan(self.log.points[:, 0])
        for _ in range(_MOST_MAPS):
            yield from self._climb(self.rough, _STALE)
            rates = np.asarray(self.best.rates)
            share = float((rates[self.scored, 1] / rates[self.scored].sum(1)).mean())
            if abs(share - self.log.geography.triggered_share) * (1 - known.mean()) < 0.002:
                return
            self.log = self.log.with_geography(triggered_share=share)
            self._set_places(weights=padded(self.log.geography.parent_weights(known), len(self.events), 1))
            self._refresh(rates.sum(1))

    def _set_places(self, **columns: np.ndarray) -> None:
        places = cast(Places, self.events.places)
        where = places.density.sharding if self.events.shards else None
        moved = {name: jax.device_put(column.astype(self.events.dtype), where) for name, column in columns.items()}
        self.events = replace(self.events, places=places._replace(**moved))

    def _drop_needless_taper(self, plain: TriggeringKernel) -> Iterator[None]:
        """The law is first tried with a taper too long to matter, which needs no new code."""
        yield from self._climb(self.rough / 10, _STALE_AT_END)
        kept, before, law = vars(self).copy(), self._objective(), self._estimates()
        self._move_to(*without_taper(self.log, self.space, plain, law))
        yield from self._climb(self.rough / 10, _STALE)
        if before - self._objective() >= WORTH_A_PARAMETER:
            vars(self).update(kept)
        else:
            self._move_to(*search_space(self.log, plain, self._estimates()))

    def _drop_needless_tail(self) -> Iterator[None]:
        """Where data are few, a heavy tail costs little ℓ, and puts children that nobody sees beyond the region."""
        yield from self._climb(self.rough / 10, _STALE_AT_END)
        place, position = len(self.space.lowest) + self.space.names.index("tail"), np.array(self.best.trial.position)
        if position[place] == 0 or position[place] ** 2 > _CLEAR_TAIL**2 * self.best.variances(self.space)[place]:
            return
        kept, before = vars(self).copy(), self._objective()
        position[place], self.pinned = 0, [place]
        self.best = self._evaluate(position)
        yield from self._climb(self.rough / 10, _STALE_AT_END)
        if before - self._objective() >= WORTH_A_PARAMETER:
            vars(self).update(kept)

    def _move_to(self, space: SpaceTimeSearch, starts: list[np.ndarray]) -> None:
        self.space, self.pruned_at = space, starts[0]
        self.best = self._evaluate(starts[0])

    def _climb(self, tolerance: float, stale: float) -> Iterator[None]:
        def moved() -> float:
            return 0 if self.events.pairs is None else np.abs(self.best.trial.position - self.pruned_at).max()

        span = np.array(self.space.span)
        span[self.pinned] = 0
        while len(self.history) < _MOST_TRIALS and self.best.is_finite:
            if moved() > stale:
                self._refresh(np.asarray(self.best.rates).sum(1))
            for best in climb(self._evaluate, self.best, span, tolerance, self.noise):
                self.best = best
                self.history.append(self._objective())
                yield
                if moved() > _STALE or len(self.history) == _MOST_TRIALS:
                    break
            if moved() <= stale:
                return

    def _problem(self) -> tuple[Any, ...]:
        return self.outline, self.tiling, self.held, self.shares, np.asarray(self.tolerance, self.events.dtype)

    def _evaluate(self, position: Any) -> Profile:
        profile = jax.device_get(profile_at(position, terms_at(self.space, position, self.events), *self._problem()))
        if not profile.is_finite:
            return profile._replace(trial=profile.trial._replace(gain=np.float32(-np.inf)))
        self.shares = profile.shares
        return profile

    def _refresh(self, rates: np.ndarray) -> None:
        self._choose_pairs(self.best.weights, self.best.trial.position, rates)
        self.best = self._evaluate(self.best.trial.position)

    def _choose_pairs(self, weights: Any, position: Any, rates: np.ndarray) -> None:
        self.pruned_at = position
        if self.log.coords is not None:
            self.events = with_pairs(_params(self.space, weights, position), self.events, rates)

    def _draw_map(self, weights: np.ndarray) -> None:
        places, geography = cast(Places, self.events.places), self.log.geography
        if not self.best.is_finite:
            return
        points, times = self.log.points[self.scored], self.log.own_times[self.scored]
        (background, excited), old = np.asarray(self.best.rates, float).T, np.asarray(places.density, float)
        columns = np.stack([background, old, excited * old])[:, self.scored]
        terms = Intensities._make([*columns, float(self._estimates().range)])
        chosen = best_map(points, times, weights, terms, geography)
        if chosen is None and geography.background is None:
            return
        self.log, density = self.log.with_geography(background=chosen), old.copy()
        density[self.scored] = self.log.geography.density(points, times)
        self._set_places(density=density)
        self._refresh(background + excited * old / density)

    def _estimates(self) -> SpaceTimeParams:
        return jax.device_get(_estimates(self.space, self.best.weights, self.best.trial.position))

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
        if not best.is_finite:
            raise not_finite(self.events)
        converged = best.solved and len(self.history) < _MOST_TRIALS
        history, estimates = np.array([*self.history[:-1], self._objective()]), jax.device_put(self._estimates())
        fields: dict[str, Any] = {
            "params": estimates if space.blur is None else _params(space, best.weights, best.trial.position),
            "estimates": estimates,
            "objective": history[-1],
            "status": np.int32(Status.CONVERGED if converged else Status.OUT_OF_STEPS),
            "steps": np.int32(len(history)),
            "history": history,
            "tolerance": np.asarray(self.tolerance, self.events.dtype),
            **dict.fromkeys(["best_solved", "last_shares", "search"]),
        }
        state = FitState(
            **fields,
            space=space,
            constraints=self.held,
            tiling=self.tiling,
            best=best.trial,
            weights=best.weights,
            free=best.free,
        )
        if em:
            terms = terms_at(space, best.trial.position, self.events)
            problem = jax.jit(subproblem_with)(terms, self.outline, self.tiling, self.held)
            state = fit_by_em(state, problem, self.events, progress)
        return SpaceFit(state, self.log, self.baseline, best.covariance(space), self._log_likelihood())
