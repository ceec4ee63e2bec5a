"""Expectation-maximisation for μ and A. The responsibilities are summed through R and never stored.

A[u,v] = Σ{i: sᵢ=u} Σ{j≠i: sⱼ=v} P[i,j] / c[u,v]        μ[u] = Σ{i: sᵢ=u} P[i,i] / (W·(end−start))
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.loop import Status, converge
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.events import Events, count_by_type
from jaxproc.hawkes._model.excitation import scan_kernel_sums
from jaxproc.hawkes._model.likelihood import baseline_entries, baseline_mass, compensator, offspring_mass
from jaxproc.hawkes._model.params import Params, align
from jaxproc.hawkes._solvers.fit import FitState, starting_shares, subproblem_at
from jaxproc.hawkes._solvers.newton import em_update, newton_direction
from jaxproc.hawkes._solvers.search import Weights
from jaxproc.hawkes._solvers.subproblem import Subproblem, m_step, poisson_log_likelihood

_MAX_STEPS = 20_000

# EM's own steps shrink long before the optimum, so the Newton decrement says how much is left.
_STEPS_BETWEEN_CHECKS = 20


class EMInfo(NamedTuple):
    """What `em_step` reports.

    Attributes:
        log_likelihood: ℓ of the parameters that went into the step.
    """

    log_likelihood: Float[Array, ""]


@jax.jit
@on_each_shard
def init_params(events: Events) -> Params:
    """A start in any time unit: half of each type's events are background, and 1/β is the mean gap.

    Args:
        events: The events, with their windows.

    Returns:
        Parameters with one exponential, for `em_step`.
    """
    counts = jnp.maximum(count_by_type(events), 1)
    decay = counts.sum() / events.exposure.sum()
    baseline = jnp.outer(counts / 2, jnp.ones_like(events.exposure)) / baseline_mass(events).sum()
    adjacency = m_step(counts[:, None] / (2 * events.n_types), offspring_mass(decay, events))
    return Params(baseline[:, 0] if len(events.exposure) == 1 else baseline, adjacency, decay)


@jax.jit
@on_each_shard
def em_step(params: Params, events: Events) -> tuple[Params, EMInfo]:
    """One EM update of μ and A, which never lowers ℓ. β stays, and so does any entry that is 0.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        The new parameters, in the shapes of the old, and ℓ of the old.
    """
    shapes = Params(*(jnp.asarray(values).shape for values in params))
    (baseline, adjacency, decays), events = aligned = align(params, events)

    def e_step(totals: tuple[Array, ...], sums: Array, columns: tuple[Array, ...], real: Array) -> tuple[PyTree, None]:
        types, entries, mask = columns
        from_background = take(baseline.ravel(), entries)
        rates = from_background + (take(adjacency.swapaxes(0, 1), types) * sums).sum((1, 2))
        rates = jnp.where(mask & real, rates, 1)
        per_rate = (mask & real) / rates
        immigrants = sum_by(from_background * per_rate, entries, baseline.size)
        gradient = sum_by(sums * per_rate[:, None, None], types, events.n_types)
        return jax.tree.map(jnp.add, totals, (jnp.log(rates).sum(), immigrants, gradient)), None

    columns = events.types, baseline_entries(events), events.mask
    zeros = jax.tree.map(jnp.zeros_like, (decays[0], baseline.ravel(), adjacency.swapaxes(0, 1)))
    log_rates, immigrants, gradient = events.shards.sum(scan_kernel_sums(decays, events, e_step, zeros, columns)[0])
    immigrants, exposure = immigrants.reshape(baseline.shape), baseline_mass(events)
    if shapes.baseline != baseline.shape:  # one rate for all cells
        immigrants, exposure = immigrants.sum(1), exposure.sum()
    masses = jax.lax.map(lambda decay: offspring_mass(decay, events), decays)

    updated = Params(
        m_step(immigrants, exposure).reshape(shapes.baseline),
        m_step(adjacency * gradient.swapaxes(0, 1), masses).reshape(shapes.adjacency),
        decays.reshape(shapes.decay),
    )
    return updated, EMInfo(log_rates - compensator(*aligned))


class _EMState(NamedTuple):
    shares: Weights
    gains: Float[Array, " max_steps"]
    tolerance: Float[Array, ""]
    steps: Int[Array, ""]
    status: Int[Array, ""]


def fit_by_em(state: FitState, events: Events, progress: bool) -> FitState:
    """`state` with its μ and A replaced by EM's, run to convergence from a fresh start at its best triggering kernel.

    The floors, held entries and penalties are those of `fit`.
    """
    position = state.best.position
    problem = jax.jit(subproblem_at)(state, events, position)
    shares = problem.project(starting_shares(events, state.space))
    history = jnp.full(_MAX_STEPS, jnp.nan, events.dtype)
    start = _EMState(shares, history, state.tolerance, jnp.int32(0), jnp.int32(Status.RUNNING))
    shares, gains, _, steps, status = converge(_step, start, problem, "EM", progress, events.shards.processes)
    weights, history = problem.weights(shares), gains + poisson_log_likelihood(events, state.tiling)
    return state._replace(
        params=state.space.params(weights, position),
        estimates=state.space.estimates(weights, position),
        weights=weights,
        objective=history[steps - 1],
        history=history,
        steps=steps,
        status=status,
    )


@on_each_shard
def _step(state: _EMState, problem: Subproblem) -> tuple[_EMState, None]:
    shares, steps = em_update(problem, state.shares), state.steps + 1
    gain = problem.gain(shares)
    due = steps % _STEPS_BETWEEN_CHECKS == 0
    converged = jax.lax.cond(due, lambda: newton_direction(problem, shares)[2] < state.tolerance, lambda: False)
    status = jnp.select(
        [~jnp.isfinite(gain), converged, steps == _MAX_STEPS],
        [Status.NOT_FINITE, Status.CONVERGED, Status.OUT_OF_STEPS],
        Status.RUNNING,
    )
    gains = state.gains.at[state.steps].set(gain)
    return _EMState(shares, gains, state.tolerance, steps, status.astype(jnp.int32)), None
