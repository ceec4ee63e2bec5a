"""The search for a decay for each pair of types. Each target's row of decays is a problem of its own.

First all pairs go along one grid of decays together, and each notes where its excitation shows most clearly. From
there, each row climbs its profile likelihood by Fisher scoring. A strong pair can hide a weak one, so those that have
not shown go along the grid again, beside the others' fitted decays, before a second climb.

A pair that never shows keeps the best common decay: its own would only chase noise, and overstate its adjacency.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.indexing import EXACT, take
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._solvers.newton import invert, solve
from jaxproc.hawkes._solvers.search import KERNEL_PRECISION, SearchSpace, Trial, Weights, choose
from jaxproc.hawkes._solvers.subproblem import Constraints, Subproblem, Tiling, subproblem_of

MAX_PAIR_TRIALS = 200

# A pair's own decay is learned if its adjacency is this many standard errors above 0.
_LEAST_Z = 3.0

# On the grid, ℓ need only be known this well.
_ROUGH_TOLERANCE = 0.05

type ByPair = Float[Array, "types types"]


class Profile(NamedTuple):
    """The profile likelihood around one position, row by row."""

    gradient: ByPair
    information: Float[Array, "types types types"]
    sensitivity: Float[Array, "types features types"]
    """How the best shares move with the row's position."""
    z_scores: ByPair
    """Each adjacency over its standard error; infinite if it is held above 0."""

    @property
    def shown(self) -> Bool[Array, "types types"]:
        """The pairs whose decays are learned. The clearest always is, as a single decay would be."""
        return (self.z_scores > 0) & (self.z_scores >= jnp.minimum(_LEAST_Z, self.z_scores.max()))


class PairTrial(NamedTuple):
    """One position, and the best weights there."""

    rows: Trial
    """With an axis of types."""
    profile: Profile
    problem: Subproblem
    shares: Weights
    solved: Bool[Array, ""]


class PairSearch(NamedTuple):
    """Where the search stands."""

    next_position: Float[Array, " pairs"]
    on_grid: Int[Array, ""]
    """The points of the grid that are still to try."""
    second_round: Bool[Array, ""]
    common: ByPair
    """The best point of the first grid."""
    shown: Bool[Array, "types types"]
    """At the best trial."""
    clearest: ByPair
    """Where on the grid each pair had its highest z-score."""
    z_scores: ByPair
    best: Trial
    """With an axis of types."""
    direction: ByPair
    decrement: Float[Array, " types"]
    radius: Float[Array, " types"]

    @classmethod
    def start(cls, space: SearchSpace) -> PairSearch:
        zeros = jnp.zeros_like(cast(Array, space.kernel_at(space.span)))
        ones = jnp.ones_like(zeros[0])
        best = Trial(zeros, -jnp.inf * ones, zeros)
        grid = _intervals(space) + 1, jnp.array(False), zeros, zeros > 0, zeros, zeros
        return cls(space.span, *grid, best, zeros, jnp.inf * ones, ones)

    def near(self, space: SearchSpace, position: np.ndarray, gain: float) -> PairSearch:
        """Go on by scoring alone, on the host."""
        rows, ones = position.reshape(self.clearest.shape), np.ones(len(self.radius), position.dtype)
        fresh: dict[str, Any] = {"next_position": position, "on_grid": np.zeros((), np.int32), "radius": ones}
        best: Any = rows, -np.inf * ones, 0 * rows
        fresh["decrement"] = np.inf * ones
        return self._replace(**fresh, second_round=cast(Array, np.ones((), bool)), best=Trial(*best))

    def attempt(
        self, space: SearchSpace, events: Events, tiling: Tiling, held: Constraints, shares: Weights, tolerance: Array
    ) -> PairTrial:
        """Solve for μ and A at the next position."""
        position, gridding = self.next_position, self.on_grid > 0

        def with_slopes() -> tuple[Subproblem, tuple[Array, Array]]:
            return _with_slopes(lambda position: subproblem_of(events, tiling, space, position, held), position)

        def without_slopes(space: SearchSpace, position: Array) -> tuple[Subproblem, tuple[Array, Array]]:
            problem = subproblem_of(events, tiling, space, position, held)
            return problem, jax.tree.map(jnp.zeros_like, _of_sources(problem))

        # The grid needs no slopes, and with one decay for all pairs it costs only events × types.
        forms = [with_slopes, lambda: without_slopes(space, position)]
        if len(space.learned) == len(position):
            forms.append(lambda: without_slopes(space.with_one_decay(), position[:1]))
        problem, slopes = jax.lax.switch(gridding * (2 - self.second_round), forms)
        tolerance = jnp.where(gridding, jnp.maximum(tolerance, _ROUGH_TOLERANCE), tolerance)
        shares, _, solved = solve(problem, shares, tolerance, jnp.array(-jnp.inf, shares.dtype))
        profile, gains = _profile(problem, slopes, shares), problem.gain_by_type(shares)
        finite = jnp.isfinite(gains) & jnp.isfinite(profile.gradient).all(1)
        rows = position.reshape(len(gains), -1), jnp.where(finite, gains, -jnp.inf), jnp.nan_to_num(profile.gradient)
        return PairTrial(Trial(*rows), profile, problem, shares, solved)

    def advance(
        self, space: SearchSpace, trial: PairTrial, tolerance: Array, noise: Array
    ) -> tuple[PairSearch, Bool[Array, " types"], Bool[Array, ""]]:
        """The search after a trial; the rows for which that was the best so far; and whether it has finished."""
        span = space.span.reshape(self.clearest.shape)
        search, better, done = self._by_scoring(span, trial, tolerance, noise)
        hidden = ~search.shown & (span > 0) & trial.problem.free[:, -len(span) :]
        again = done & ~self.second_round & hidden.any()
        restarted = search._replace(second_round=again, on_grid=_intervals(space) + 1, z_scores=0 * self.z_scores)
        search = choose(again, restarted._with_next(span), search)
        return choose(self.on_grid > 0, self._along_grid(space, span, trial), (search, better, done & ~again))

    def _with_next(self, position: ByPair) -> PairSearch:
        """In the second round, the pairs that have shown stay where they are."""
        return self._replace(next_position=jnp.where(self.shown, self.best.position, position).ravel())

    def _along_grid(self, space: SearchSpace, span: ByPair, trial: PairTrial) -> tuple[PairSearch, Array, Array]:
        better = ~self.second_round & (trial.rows.gain.sum() > self.best.gain.sum())
        best, common = choose(better, (trial.rows, trial.rows.position), (self.best, self.common))
        clearer = trial.profile.z_scores > self.z_scores
        clearest, z_scores = choose(
            clearer, (trial.rows.position, trial.profile.z_scores), (self.clearest, self.z_scores)
        )
        search = self._replace(
            on_grid=self.on_grid - 1,
            common=common,
            clearest=clearest,
            z_scores=z_scores,
            best=best,
            decrement=jnp.full_like(self.decrement, jnp.inf),
        )
        along = span * ((search.on_grid - 1) / _intervals(space)).astype(span.dtype)
        start = jnp.where((z_scores >= _LEAST_Z) & jnp.isfinite(z_scores), clearest, common)
        return (
            search._with_next(jnp.where(search.on_grid > 0, along, start)),
            jnp.full(len(span), better),
            jnp.array(False),
        )

    def _by_scoring(
        self, span: ByPair, trial: PairTrial, tolerance: Array, noise: Array
    ) -> tuple[PairSearch, Array, Array]:
        (position, _, gradient), profile = trial.rows, trial.profile
        moved = jnp.abs(position - self.best.position).max(1)
        better = jax.vmap(Trial.beats, (0, 0, None))(trial.rows, self.best, noise) | (moved == 0)
        better |= self.second_round & jnp.isinf(self.decrement) & jnp.isfinite(trial.rows.gain)
        movable = profile.shown & jnp.where(gradient > 0, position < span, position > 0)
        movable &= jax.vmap(jnp.diag)(profile.information) > 0
        direction = (jax.vmap(invert)(profile.information, movable)[0] * gradient[:, None]).sum(2)
        found = trial.rows, profile.shown, direction, (direction * gradient).sum(1) / 2
        so_far = self.best, self.shown, self.direction, self.decrement
        best, shown, direction, decrement = jax.vmap(choose)(better, found, so_far)

        # A step that passes the peak by half as far again is too long, even if it gained.
        move = position - self.best.position
        overshot = (move * (gradient + self.best.gradient / 2)).sum(1) < 0
        radius = jnp.where(better & ~overshot, jnp.minimum(2 * self.radius, 1), moved / 2)
        radius = jnp.where(jnp.isinf(self.decrement), 1, radius)  # the jump from the grid says nothing of it
        done = ~(decrement > KERNEL_PRECISION * tolerance) | (radius < 1e-4)
        step = direction * (radius / jnp.maximum(jnp.abs(direction).max(1), radius))[:, None]
        position = jnp.where(done[:, None], best.position, jnp.clip(best.position + step, 0, span))
        search = self._replace(
            next_position=position.ravel(),
            shown=shown,
            best=best,
            direction=direction,
            decrement=decrement,
            radius=radius,
        )
        return search, better, done.all()


def observed_profile(problem_at: Callable[[Array], Subproblem], position: Array, weights: Weights) -> Profile:
    """The profile with its observed information, which needs the features' second derivatives too."""
    (problem, slopes), (_, bends) = jax.jvp(
        lambda position: _with_slopes(problem_at, position), (position,), (jnp.ones_like(position),)
    )
    return _profile(problem, slopes, weights / problem.unit, bends)


def _intervals(space: SearchSpace) -> Int[Array, ""]:
    """The grid's steps are a factor e at most."""
    return jnp.maximum(jnp.ceil(space.span.max()), 1).astype(jnp.int32)


def _of_sources(problem: Subproblem) -> tuple[Array, Array]:
    """The features and the costs, without the baseline's."""
    n_types = len(problem.cost)
    return problem.features[:, :, -n_types:], problem.cost[:, -n_types:]


def _with_slopes(problem_at: Callable[[Array], Subproblem], position: Array) -> tuple[Subproblem, tuple[Array, Array]]:
    """The subproblem, and the slopes of `_of_sources` at fixed weights. Each has one decay, so one pass serves."""

    def at_fixed_weights(position: Array) -> tuple[tuple[Array, Array], Subproblem]:
        problem = problem_at(position)
        ratio = jax.lax.stop_gradient(problem.unit) / problem.unit
        features = problem.features * take(ratio, problem.tiling.types)[..., None]
        return _of_sources(problem._replace(features=features, cost=problem.cost * ratio)), problem

    _, slopes, problem = jax.jvp(at_fixed_weights, (position,), (jnp.ones_like(position),), has_aux=True)
    return problem, slopes


def _profile(
    problem: Subproblem, slopes: tuple[Array, Array], shares: Weights, bends: tuple[Array, Array] | None = None
) -> Profile:
    """A move in a decay acts as one more feature, the slope of its own, with a weight of share × move."""
    n_types, size = shares.shape
    added = [slopes] if bends is None else [slopes, bends]

    def widened(values: Array) -> Array:
        return jnp.pad(values, ((0, 0), (0, len(added) * n_types)))

    features = jnp.concatenate([problem.features, *(features for features, _ in added)], 2)
    costs = jnp.hstack([problem.cost, *(costs for _, costs in added)])
    wide = problem._replace(features=features, cost=costs, ridge=widened(problem.ridge))
    gradient, information, _ = wide.curvature(widened(shares))

    own, moves, sources = np.s_[:size], np.s_[size : size + n_types], shares[:, -n_types:]
    mixed = -information[:, own, moves] * sources[:, None]
    of_moves = information[:, moves, moves] * sources[:, None] * sources[..., None]
    if bends is not None:
        mixed = mixed.at[:, -n_types:].add(jax.vmap(jnp.diag)(gradient[:, moves]))
        of_moves -= jax.vmap(jnp.diag)(sources * gradient[:, -n_types:])
    blocks = jax.vmap(invert)(information[:, own, own], problem.inside(shares))[0]
    sensitivity = jnp.matmul(blocks, mixed, precision=EXACT)
    variances = jax.vmap(jnp.diag)(blocks)[:, -n_types:]
    return Profile(
        gradient=sources * gradient[:, moves] + (sensitivity * gradient[:, own, None]).sum(1),
        information=of_moves - jnp.matmul(mixed.mT, sensitivity, precision=EXACT),
        sensitivity=sensitivity,
        z_scores=jnp.where(sources > 0, sources * jax.lax.rsqrt(variances), 0),
    )
