"""The rounds of a fit with many types, which also choose the pairs of `shrinkage.py`."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import Status, iterate
from jaxproc.hawkes._estimators.rounds import Rounds, TimeFit
from jaxproc.hawkes._estimators.shrinkage import Network
from jaxproc.hawkes._solvers.evidence import Evidence, log_ratios, pair_evidence
from jaxproc.hawkes._solvers.fit import FitState, fit_step, resumed, state_in
from jaxproc.hawkes._solvers.regression import Excitation
from jaxproc.hawkes._solvers.search import SearchSpace, SparseSearch

_ROUNDS_OF_CHOICE = 6

_space_of = jax.jit(on_each_shard(SearchSpace.of))
_state_in = jax.jit(on_each_shard(state_in))


class _Trial(NamedTuple):
    promise: float
    position: np.ndarray
    evidence: Evidence
    excitation: Excitation


class SparseRounds(Rounds):
    def run(self) -> TimeFit:
        self.space = jax.device_get(_space_of(self.kernel, self.events, self.blur))
        n_types, held = self.events.n_types, np.asarray(self.held.adjacency, self.events.dtype)
        given = np.hstack([*np.broadcast_to(held, (self.space.n_adjacencies, n_types, n_types))])
        self.network = Network.of(given, self.counts, self.choices.dispersion)
        rates = self.baseline.poisson_rates() / self.mark_mass
        promise, position, self.evidence, excitation = self._scan(rates)
        self.shows_excitation, self.has_settled = promise > 0, False
        if self.shows_excitation:
            scales = self.baseline.regression(rates, self.mark_mass, excitation).scales
            self.network = replace(self.network, scales=scales[1:])
            rates *= max(1 - scales @ excitation.expected / self.counts.sum(), 0.01)
            self.evidence = self._weigh(position, rates, 0.0)[0]
            self.network = self.network.selected(self.evidence)
        self._converge(resumed(self._with_network(None), position, promise))
        self._settle()
        if self.shows_excitation and self.state.status != Status.NOT_FINITE:
            self._refine()
        own, shared = (int(np.count_nonzero(each)) for each in (self.network.chosen, self.network.scales))
        self.choices = self.choices._replace(own_weights=own, shared_weights=shared)
        return self

    def _refine(self) -> None:
        """The decay then stays, since the refined weights have been fitted to the coincidences at this one."""
        position, adjacency = np.asarray(self.state.best.position), self._adjacency()
        ratios = partial(log_ratios, self._blurred_space(), position, self.rates.astype(position.dtype), adjacency)
        self.network = self.network.refine(
            adjacency, np.asarray(self.evidence.masses), partial(ratios, events=self.events)
        )
        state = resumed(self._with_network(self.state), position, 1)
        self.state = iterate(fit_step, state, self.events, 1)._replace(status=self.state.status)

    def _scan(self, rates: np.ndarray) -> _Trial:
        """For the decay at which a Poisson process leaves most to explain."""
        space = self.space
        numbers = np.arange(len(space.span))

        def tried(position: np.ndarray) -> _Trial:
            evidence, excitation = self._weigh(position := position.astype(self.events.dtype), rates, 0.0)
            return _Trial(np.nan_to_num(self.network.promise(evidence), nan=-np.inf), position, evidence, excitation)

        position = space.span * (numbers + 1) / (len(numbers) + 1)
        for coordinate in space.learned[: None if space.n_adjacencies > 1 else 1] or [0]:
            points = np.linspace(0, space.span[coordinate], int(np.ceil(space.span[coordinate])) + 1)
            trials = (tried(np.where(numbers == coordinate, point, position)) for point in points)
            best = max(trials, key=lambda trial: trial.promise)
            position = best.position
        return best

    def _revise_weights(self, number: int) -> bool:
        """The timetable's coefficients and the shared strengths, and then which pairs stand alone."""
        if not self.shows_excitation:
            return super()._revise_weights(number)
        before = self.network
        self.evidence, excitation = self._weigh(np.asarray(self.state.best.position), self.rates, self._adjacency())
        moved, found = self._regress(excitation, number)
        error = found.children_error * self.choices.dispersion**0.5 / self.counts.sum()
        self.choices = self.choices._replace(shared_error=float(error))
        if moved:
            self.network = replace(self.network, scales=found.scales[1:])
        if number < _ROUNDS_OF_CHOICE:
            self.has_settled |= not moved
            self.network = self.network.selected(self.evidence, weaker_too=self.has_settled)
        if self.network is not before:
            self.state = self._with_network(self.state)
        return self.network is not before

    def _adjacency(self) -> np.ndarray:
        return np.hstack([*np.asarray(self.state.estimates.adjacency).reshape(-1, len(self.counts), len(self.counts))])

    def _blurred_space(self) -> SearchSpace:
        return replace(self.space, blur=self.blur)

    def _weigh(
        self, position: np.ndarray, rates: np.ndarray, adjacency: np.ndarray | float
    ) -> tuple[Evidence, Excitation]:
        (patterns, scales, shared), log = self.network.patterns(adjacency), self.baseline.log
        evidence = pair_evidence(
            self._blurred_space(), position, rates.astype(scales.dtype), patterns, scales, shared, self.events
        )
        excited = self.events.shards.own_rows(evidence.excited)[: len(log)][log.scored].T.astype(float)
        evidence = jax.device_get(evidence._replace(excited=None))
        expected = np.einsum("kuv,uv->k", patterns, evidence.masses).astype(float)
        free = (expected > 0) & np.r_[self.scalable, np.ones(len(scales) - 1, bool)]
        return evidence, Excitation(excited, expected, scales.astype(float), free)

    def _with_network(self, state: FitState | None) -> FitState:
        """With a slot for each chosen pair, which starts at the share that its evidence suggests."""
        n_cells = len(self.events.exposure)
        sources: Any = self.network.slots(0 if state is None else state.weights.shape[1] - n_cells - 1)
        space = SparseSearch(**vars(self._blurred_space()), sources=sources, others=self.network.others)  # type: ignore[arg-type]
        used = sources < self.network.chosen.shape[1]
        adjacency: Any = np.c_[np.where(used, np.nan, 0), np.ones(len(sources))].astype(self.events.dtype)
        if state is None or state.weights.shape[1] != n_cells + adjacency.shape[1]:
            fresh = _state_in(space, self.events, self.held._replace(adjacency=adjacency), float(self.settings.tol))
            wider = ((0, 0), (0, 0 if state is None else fresh.weights.shape[1] - state.weights.shape[1]))
            state = fresh if state is None else fresh._replace(best=state.best, weights=np.pad(state.weights, wider))
        excess = np.take_along_axis(np.asarray(self.evidence.seen - self.evidence.expected), sources * used, 1)
        shares: Any = np.array(state.last_shares)
        shares[:, n_cells:-1] = np.clip(excess / self.counts.clip(1)[:, None], 1e-3, 0.5)
        return state._replace(
            space=space, constraints=state.constraints._replace(adjacency=adjacency), last_shares=shares
        )
