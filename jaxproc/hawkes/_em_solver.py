"""EM run to convergence at one shape, under the same floors, fixed entries and penalties as `fit`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import converge
from jaxproc._core.status import Status
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._fit import FitState, starting_shares
from jaxproc.hawkes._newton import em_update, newton_direction
from jaxproc.hawkes._problem import Problem, Weights, poisson_log_likelihood, to_estimates, to_params

MAX_EM_STEPS = 20_000

# EM's own steps shrink long before the optimum, so Newton's model is asked how much is left.
_STEPS_BETWEEN_CHECKS = 20


class _EMState(NamedTuple):
    shares: Weights
    gains: Float[Array, " max_steps"]
    tolerance: Float[Array, ""]
    steps: Int[Array, ""]
    status: Int[Array, ""]


def fit_by_em(state: FitState, events: Events, progress: bool) -> FitState:
    """`state` with its μ and A replaced by EM's, from a fresh start at its best shape."""
    position = state.best.position
    problem = jax.jit(FitState.pose)(state, events, position)
    shares = problem.admit(starting_shares(events, state.shape))
    history = jnp.full(MAX_EM_STEPS, jnp.nan, events.dtype)
    start = _EMState(shares, history, state.tolerance, jnp.int32(0), jnp.int32(Status.RUNNING))
    shares, gains, _, steps, status = converge(_step, start, problem, "EM", progress, events.shards.processes)
    weights, history = problem.weights(shares), gains + poisson_log_likelihood(events, state.tiling)
    return state._replace(
        params=to_params(weights, state.shape, position),
        estimates=to_estimates(weights, state.shape, position),
        weights=weights,
        objective=history[steps - 1],
        history=history,
        steps=steps,
        status=status,
    )


@on_each_shard
def _step(state: _EMState, problem: Problem) -> tuple[_EMState, None]:
    shares, steps = em_update(problem, state.shares), state.steps + 1
    gain = problem.gain(shares)
    converged = jax.lax.cond(
        steps % _STEPS_BETWEEN_CHECKS == 0,
        lambda: newton_direction(problem, shares)[2] < state.tolerance,
        lambda: jnp.array(False),
    )
    status = jnp.select(
        [~jnp.isfinite(gain), converged, steps == MAX_EM_STEPS],
        [Status.NOT_FINITE, Status.CONVERGED, Status.OUT_OF_STEPS],
        Status.RUNNING,
    )
    gains = state.gains.at[state.steps].set(gain)
    return _EMState(shares, gains, state.tolerance, steps, status.astype(jnp.int32)), None
