"""The maximum-likelihood fit, as a solver that can run inside `jit` and `vmap`.

One step tries one shape (the decay, in the simplest case): it finds the best μ and A for it by Newton's
method, and the slope of that best ℓ, which is ℓ's own slope at those μ and A.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import iterate
from jaxproc._core.status import Status
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._likelihood import log_likelihood
from jaxproc.hawkes._newton import solve
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._problem import (
    Constraints,
    Problem,
    Tiling,
    Weights,
    poisson_log_likelihood,
    pose,
    to_estimates,
    to_params,
)
from jaxproc.hawkes._search import MAX_POLISH_TRIALS, MAX_SCAN_TRIALS, Polish, Scan, Trial
from jaxproc.hawkes._shapes import Shape

_POLISH = -1

# ℓ is flat in the decay, and people read the decay itself, so it is found more closely than ℓ needs.
_SHAPE_PRECISION = 0.01


class Search(NamedTuple):
    """Where the search for the shape stands."""

    phase: Int[Array, ""]
    next_position: Float[Array, " parts"]
    scan: Scan
    polish: Polish


class FitState(NamedTuple):
    """A fit, under way or finished. Its results are the first six fields and `converged`."""

    params: Params
    """The best parameters so far, in the form that every kernel takes."""
    estimates: Params
    """The same, but that a power law keeps its one adjacency matrix, and has a `PowerLaw` as its decay."""
    objective: Float[Array, ""]
    """ℓ less the penalties."""
    status: Int[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " max_steps"]
    """The best objective after each step, then NaN."""

    shape: Shape
    constraints: Constraints
    tolerance: Float[Array, ""]
    tiling: Tiling
    best: Trial
    best_solved: Bool[Array, ""]
    weights: Weights
    free: Bool[Array, "types features"]
    last_shares: Weights
    search: Search

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.CONVERGED

    @property
    def at_bound(self) -> Bool[Array, " parts"]:
        """For each decay, or for a power law's scale and exponent: whether it ended at its range's edge."""
        position, span = self.best.position, self.shape.span
        return (span > 0) & ((position <= 0) | (position >= span))

    @on_each_shard
    def pose(self, events: Events, position: Array) -> Problem:
        return pose(events, self.tiling, self.shape, position, self.constraints)


class FitInfo(NamedTuple):
    decay: Any
    """What this step tried."""
    objective: Float[Array, ""]


@jax.jit
@on_each_shard
def fit(events: Events, decay: Any = None, constraints: Constraints | None = None, tolerance: Any = 1e-3) -> FitState:
    """Fit by maximum likelihood. Check the result's `converged`.

    Args:
        events: What to fit.
        decay: None learns it, and a number holds it. A list of those is a sum of exponentials.
            A `PowerLaw` is one.
        constraints: Entries to hold fixed, and penalties.
        tolerance: Stop when no step is expected to gain this much in ℓ.
    """
    state = fit_init(events, decay, constraints, tolerance)
    return iterate(fit_step, state, events, len(state.history))


@jax.jit
@on_each_shard
def fit_init(
    events: Events, decay: Any = None, constraints: Constraints | None = None, tolerance: Any = 1e-3
) -> FitState:
    """The state that `fit_step` starts from. The arguments are those of `fit`."""
    shape, dtype = Shape.of(decay, events), events.dtype
    parts, shares = len(shape.span), starting_shares(events, shape)
    position = shape.span * jnp.arange(1, parts + 1, dtype=dtype) / (parts + 1)
    best = Trial(position, jnp.array(-jnp.inf, dtype), jnp.zeros(parts, dtype))
    phases = _phases(shape)
    max_steps = sum(MAX_POLISH_TRIALS if part == _POLISH else MAX_SCAN_TRIALS for part in phases)
    return FitState(
        params=to_params(jnp.nan * shares, shape, position),
        estimates=to_estimates(jnp.nan * shares, shape, position),
        objective=best.gain,
        status=jnp.array(Status.RUNNING, jnp.int32),
        steps=jnp.zeros((), jnp.int32),
        history=jnp.full(max(max_steps, 1), jnp.nan, dtype),
        shape=shape,
        constraints=Constraints(
            *(part if part is None else jnp.asarray(part, dtype) for part in constraints or Constraints())
        ),
        tolerance=jnp.asarray(tolerance, dtype),
        tiling=Tiling.of(events, shares.shape[1]),
        best=best,
        best_solved=jnp.array(False),
        weights=jnp.nan * shares,
        free=jnp.zeros(shares.shape, bool),
        last_shares=shares,
        search=_begin(jnp.zeros((), jnp.int32), best, shape),
    )


@jax.jit
@on_each_shard
def fit_step(state: FitState, events: Events) -> tuple[FitState, FitInfo]:
    """Try one more shape. Call it until `state.status` is no longer `Status.RUNNING`."""
    shape, position = state.shape, state.search.next_position
    problem = state.pose(events, position)
    solution = solve(problem, state.last_shares, state.tolerance, state.best.gain)
    weights = problem.weights(solution.shares)
    slope = jnp.zeros_like(position)
    if shape.learned:
        slope = jax.jacfwd(lambda position: log_likelihood(to_params(weights, shape, position), events))(position)
    finite = jnp.isfinite(solution.gain) & jnp.isfinite(slope).all()
    trial = Trial(position, jnp.where(finite, solution.gain, -jnp.inf), jnp.where(finite & (shape.span > 0), slope, 0))

    noise = 4 * jnp.finfo(events.dtype).eps * state.tiling.counts.sum()
    better = trial.beats(state.best, noise)
    best, solved, weights, free = _choose(
        better,
        (trial, solution.converged, weights, problem.free),
        (state.best, state.best_solved, state.weights, state.free),
    )
    search, finished, exhausted = _advance(state, trial, best, better, noise)
    status = jnp.select(
        [~(finished | exhausted), jnp.isinf(best.gain), exhausted | ~solved],
        [Status.RUNNING, Status.NOT_FINITE, Status.OUT_OF_STEPS],
        Status.CONVERGED,
    )
    poisson = poisson_log_likelihood(events, state.tiling)
    state = state._replace(
        params=to_params(weights, shape, best.position),
        estimates=to_estimates(weights, shape, best.position),
        objective=poisson + best.gain,
        status=status.astype(jnp.int32),
        steps=state.steps + 1,
        history=state.history.at[state.steps].set(poisson + best.gain),
        best=best,
        best_solved=solved,
        weights=weights,
        free=free,
        last_shares=jnp.where(finite, solution.shares, state.last_shares),
        search=search,
    )
    return state, FitInfo(shape.describe(position), poisson + trial.gain)


def starting_shares(events: Events, shape: Shape) -> Weights:
    """Half of each type's events are background, and the rest are shared equally between the sources."""
    sources = shape.n_adjacencies * events.n_types
    shares = jnp.append(events.exposure / events.exposure.sum(), jnp.full(sources, 1 / sources, events.dtype))
    return jnp.tile(shares / 2, (events.n_types, 1))


def _phases(shape: Shape) -> tuple[int, ...]:
    """The parts to scan, in order, and when to polish."""
    if len(shape.learned) <= 1:
        return shape.learned
    if shape.power_law:
        return 0, _POLISH
    # A second round lets each exponential look for a better place, now that the others have found theirs.
    return 2 * (*shape.learned, _POLISH)


def _part(phase: Array, shape: Shape) -> Array:
    return jnp.array((*_phases(shape), _POLISH))[phase]


def _begin(phase: Array, best: Trial, shape: Shape) -> Search:
    dtype = shape.span.dtype
    search = Search(phase, best.position, Scan.start(dtype), Polish.start(len(shape.span), dtype))
    return _propose(search, best, shape, 0, 0)[0] if shape.learned else search


def _propose(search: Search, best: Trial, shape: Shape, tolerance: Any, noise: Any) -> tuple[Search, Array]:
    part = _part(search.phase, shape)
    place, scanned = search.scan.propose(shape.span[part], best.gain - noise, tolerance)
    polished = search.polish.propose(best, shape.span, tolerance + 1e-9)
    position, done = _choose(part == _POLISH, polished, (best.position.at[part].set(place), scanned))
    return search._replace(next_position=position), done


def _advance(state: FitState, trial: Trial, best: Trial, better: Array, noise: Array) -> tuple[Search, Any, Any]:
    """The search after a trial; whether it has finished; and whether it has run out of trials."""
    shape, (phase, position, scan, polish) = state.shape, state.search
    if not shape.learned:
        return state.search, jnp.array(True), jnp.array(False)
    part = _part(phase, shape)
    search = Search(phase, position, scan.record(trial, part), polish.record(trial, state.best, better))
    search, done = _propose(search, best, shape, _SHAPE_PRECISION * state.tolerance, noise)
    exhausted = ~done & (search.scan.trials >= jnp.where(part == _POLISH, MAX_POLISH_TRIALS, MAX_SCAN_TRIALS))
    last = phase == len(_phases(shape)) - 1
    return _choose(done | exhausted, _begin(phase + 1, best, shape), search), done & last, exhausted & last


def _choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)
