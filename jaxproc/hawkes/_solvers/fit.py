"""The maximum-likelihood fit, as a solver that can run inside `jit` and `vmap`.

It maximises the profile likelihood. One step tries one triggering kernel (one decay, in the simplest case): it finds
the best μ and A for it by Newton's method, and the profile's gradient, which is ℓ's own at those μ and A.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import Status, iterate
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.likelihood import log_likelihood
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._model.triggering import Decay, Scalar, TriggeringKernel, as_kernel
from jaxproc.hawkes._solvers.newton import solve
from jaxproc.hawkes._solvers.pair_search import MAX_PAIR_TRIALS, PairSearch
from jaxproc.hawkes._solvers.search import Search, SearchSpace, Trial, Weights, choose, max_trials
from jaxproc.hawkes._solvers.subproblem import Constraints, Subproblem, Tiling, poisson_log_likelihood, subproblem_of


class FitState(NamedTuple):
    """A fit, under way or finished. Its results are the first six fields, `converged` and `at_bound`.

    Attributes:
        params: The best parameters so far, in the form that `log_likelihood` and the rest take.
        estimates: The same, but that a `TriggeringKernel` stands as the decay, with its one adjacency matrix.
        objective: ℓ less the penalties.
        status: A `Status`.
        steps: How many have been taken.
        history: The best objective after each step, then NaN.
        space, constraints, tolerance, tiling: The problem, as `fit_init` laid it out.
        best, best_solved, weights, free: The best trial, whether Newton's method converged there, its μ and A side
            by side, and which of those are learned.
        last_shares, search: Where Newton's method and the search for the triggering kernel go on from.
    """

    params: AnyParams
    estimates: AnyParams
    objective: Float[Array, ""]
    status: Int[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " max_steps"]

    space: SearchSpace
    constraints: Constraints
    tolerance: Float[Array, ""]
    tiling: Tiling
    best: Trial
    best_solved: Bool[Array, ""]
    weights: Weights
    free: Bool[Array, "types features"]
    last_shares: Weights
    search: Search | PairSearch

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.CONVERGED

    @property
    def at_bound(self) -> Bool[Array, " coordinates"]:
        """For each parameter of the triggering kernel: whether it ended at its range's edge."""
        position, span = self.best.position, self.space.span
        return (span > 0) & ((position <= 0) | (position >= span))

    @property
    def n_kernel_parameters(self) -> int:
        """How many the fit learned. Host side. Pairs that show no excitation share one decay."""
        if not isinstance(self.search, PairSearch):
            return len(self.space.learned)
        shown = np.asarray(self.search.shown).ravel()[list(self.space.learned)]
        return int(shown.sum()) + (not shown.all())


class FitInfo(NamedTuple):
    """What `fit_step` reports.

    Attributes:
        decay: The decay, or the triggering kernel, that this step tried.
        objective: The best objective that it allows.
    """

    decay: TriggeringKernel | Array
    objective: Float[Array, ""]


@jax.jit
@on_each_shard
def fit(
    events: Events, decay: Decay = None, constraints: Constraints | None = None, tolerance: Scalar = 1e-3
) -> FitState:
    """Fit by maximum likelihood: Newton's method for μ and A, inside a grid search and BFGS for the decay.

    Args:
        events: What to fit.
        decay: None learns β, and a number holds it. A list of those is a sum of exponentials.
            Or a `TriggeringKernel`, such as `PowerLaw`; `PerPair`, or a matrix of decays; or a `Histogram`.
        constraints: Entries to hold fixed, and penalties.
        tolerance: Stop when no step is expected to gain this much in ℓ.

    Returns:
        The finished state. Check its `converged`.

    Examples:
        >>> from jaxproc import hawkes
        >>> state = hawkes.fit(hawkes.as_events([1.0, 2.0, 3.0], start=0, end=4), decay=1.0)
        >>> bool(state.converged), round(float(state.params.baseline[0]), 2)
        (True, 0.75)
    """
    state = fit_init(events, decay, constraints, tolerance)
    return iterate(fit_step, state, events, len(state.history))


@jax.jit
@on_each_shard
def fit_init(
    events: Events, decay: Decay = None, constraints: Constraints | None = None, tolerance: Scalar = 1e-3
) -> FitState:
    """Begin a fit that `fit_step` carries on.

    Args:
        events: What to fit.
        decay: None learns β, and a number holds it. A list of those is a sum of exponentials.
            Or a `TriggeringKernel`, such as `PowerLaw`; `PerPair`, or a matrix of decays; or a `Histogram`.
        constraints: Entries to hold fixed, and penalties.
        tolerance: Stop when no step is expected to gain this much in ℓ.

    Returns:
        A state whose parameters are NaN until the first step.
    """
    if events.places is not None or events.magnitudes is not None:
        raise ValueError("this fit is of a process in time alone; HawkesProcess fits places and magnitudes")
    return state_in(SearchSpace.of(as_kernel(decay), events), events, constraints, tolerance)


def state_in(space: SearchSpace, events: Events, constraints: Constraints | None, tolerance: Scalar) -> FitState:
    count, shares, dtype = len(space.span), starting_shares(events, space), events.dtype
    position = space.span * jnp.arange(1, count + 1, dtype=dtype) / (count + 1)
    best = Trial(position, jnp.array(-jnp.inf, dtype), jnp.zeros(count, dtype))
    held: list[Any] = [None if given is None else jnp.asarray(given, dtype) for given in constraints or Constraints()]
    search = PairSearch.start(space) if space.learns_pairs else Search.start(space, jnp.zeros((), jnp.int32), best)
    return FitState(
        params=space.params(jnp.nan * shares, position),
        estimates=space.estimates(jnp.nan * shares, position),
        objective=best.gain,
        status=jnp.array(Status.RUNNING, jnp.int32),
        steps=jnp.zeros((), jnp.int32),
        history=jnp.full(MAX_PAIR_TRIALS if space.learns_pairs else max_trials(space), jnp.nan, dtype),
        space=space,
        constraints=Constraints(*held),
        tolerance=jnp.asarray(tolerance, dtype),
        tiling=Tiling.of(events, shares.shape[1]),
        best=best,
        best_solved=jnp.array(False),
        weights=jnp.nan * shares,
        free=jnp.zeros(shares.shape, bool),
        last_shares=shares,
        search=search,
    )


@jax.jit
@on_each_shard
def fit_step(state: FitState, events: Events) -> tuple[FitState, FitInfo]:
    """Try one more triggering kernel. Call it until `state.status` is no longer `Status.RUNNING`.

    Args:
        state: From `fit_init`, or from the last step.
        events: Those that `fit_init` was given.

    Returns:
        The next state, and what this step tried.
    """
    space, position = state.space, state.search.next_position
    if isinstance(state.search, PairSearch):
        state, gain, finished, exhausted = _try_pairs(state, state.search, events)
    else:
        state, gain, finished, exhausted = _try_kernel(state, state.search, events)
    best, poisson = state.best, poisson_log_likelihood(events, state.tiling)
    status = jnp.select(
        [~(finished | exhausted), jnp.isinf(best.gain), exhausted | ~state.best_solved],
        [Status.RUNNING, Status.NOT_FINITE, Status.OUT_OF_STEPS],
        Status.CONVERGED,
    )
    state = state._replace(
        params=space.params(state.weights, best.position),
        estimates=space.estimates(state.weights, best.position),
        objective=poisson + best.gain,
        status=status.astype(jnp.int32),
        steps=state.steps + 1,
        history=state.history.at[state.steps].set(poisson + best.gain),
    )
    return state, FitInfo(space.kernel_at(position), poisson + gain)


def _try_kernel(state: FitState, search: Search, events: Events) -> tuple[FitState, Array, Array, Array]:
    """The state after the next trial; its gain; whether the search has finished; and whether it is out of trials."""
    space, position = state.space, search.next_position
    problem = subproblem_at(state, events, position)
    solution = solve(problem, state.last_shares, state.tolerance, state.best.gain)
    weights = problem.weights(solution.shares)
    gradient = jnp.zeros_like(position)
    if space.learned:
        gradient = jax.jacfwd(lambda position: log_likelihood(space.params(weights, position), events))(position)
    finite = jnp.isfinite(solution.gain) & jnp.isfinite(gradient).all()
    gain = jnp.where(finite, solution.gain, -jnp.inf)
    trial = Trial(position, gain, jnp.where(finite & (space.span > 0), gradient, 0))

    noise = 4 * jnp.finfo(events.dtype).eps * state.tiling.counts.sum()
    better = trial.beats(state.best, noise)
    so_far = state.best, state.best_solved, state.weights, state.free
    best, solved, weights, free = choose(better, (trial, solution.converged, weights, problem.free), so_far)
    search, finished, exhausted = search.advance(space, trial, state.best, better, state.tolerance, noise)
    shares = jnp.where(finite, solution.shares, state.last_shares)
    state = state._replace(best=best, best_solved=solved, weights=weights, free=free, last_shares=shares, search=search)
    return state, gain, finished, exhausted


def _try_pairs(state: FitState, search: PairSearch, events: Events) -> tuple[FitState, Array, Array, Array]:
    """As `_try_kernel`, but each type keeps its own best trial."""
    trial = search.attempt(state.space, events, state.tiling, state.constraints, state.last_shares, state.tolerance)
    noise = 4 * jnp.finfo(events.dtype).eps * state.tiling.counts.max()
    search, better, finished = search.advance(state.space, trial, state.tolerance, noise)
    found = trial.problem.weights(trial.shares), trial.problem.free
    weights, free = choose(better[:, None], found, (state.weights, state.free))
    state = state._replace(
        best=Trial(search.best.position.ravel(), search.best.gain.sum(), search.best.gradient.ravel()),
        best_solved=jnp.where(better.any(), trial.solved, state.best_solved),
        weights=weights,
        free=free,
        last_shares=jnp.where(jnp.isfinite(trial.rows.gain)[:, None], trial.shares, state.last_shares),
        search=search,
    )
    return state, trial.rows.gain.sum(), finished, ~finished & (state.steps + 1 >= MAX_PAIR_TRIALS)


def resumed(state: FitState, position: np.ndarray, gain: float) -> FitState:
    """A state that runs again from a position, for events or constraints that have changed a little. Host side.

    The events must keep their order. `gain` is about what excitation adds to ℓ.
    """
    best: Any = position, np.asarray(-np.inf, position.dtype), np.zeros_like(position)
    fresh: dict[str, Any] = {"status": np.asarray(Status.RUNNING, np.int32), "steps": np.zeros((), np.int32)}
    return state._replace(**fresh, best=Trial(*best), search=state.search.near(state.space, position, gain))


@on_each_shard
def subproblem_at(state: FitState, events: Events, position: Array) -> Subproblem:
    return subproblem_of(events, state.tiling, state.space, position, state.constraints)


def starting_shares(events: Events, space: SearchSpace) -> Weights:
    """Half of each type's events are background, and the rest are shared equally between the sources."""
    sources = space.width(events.n_types)
    shares = jnp.append(events.exposure / events.exposure.sum(), jnp.full(sources, 1 / sources, events.dtype))
    return jnp.tile(shares / 2, (events.n_types, 1))
