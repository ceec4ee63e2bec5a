"""Expectation-maximisation for μ and A. The responsibilities are summed through R and never stored.

A[u,v] = Σ{i: sᵢ=u} Σ{j≠i: sⱼ=v} P[i,j] / c[u,v]        μ[u] = Σ{i: sᵢ=u} P[i,i] / (W·(end−start))
"""

import math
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
from jaxproc.hawkes._model.likelihood import (
    baseline_entries,
    baseline_factors,
    baseline_mass,
    compensator,
    density_of,
    offspring_mass,
)
from jaxproc.hawkes._model.pairs import relative_sums
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.space import SpaceTimeParams, align_in_space, in_time_alone, is_spatial
from jaxproc.hawkes._model.triggering import mixture_of
from jaxproc.hawkes._solvers.fit import FitState, starting_shares
from jaxproc.hawkes._solvers.newton import em_update, newton_direction
from jaxproc.hawkes._solvers.search import Weights
from jaxproc.hawkes._solvers.subproblem import Subproblem, m_step, mix, mixed_masses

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
    baseline = jnp.outer(counts / 2, jnp.ones_like(events.exposure)) / baseline_mass(events).sum(1, keepdims=True)
    adjacency = m_step(counts[:, None] / (2 * events.n_types), offspring_mass(decay, events))
    return Params(baseline[:, 0] if len(events.exposure) == 1 else baseline, adjacency, decay)


@jax.jit
@on_each_shard
def em_step[Kind: (Params, SpaceTimeParams)](params: Kind, events: Events) -> tuple[Kind, EMInfo]:
    """One EM update of μ and A, which never lowers ℓ. The other parameters stay, and so does any entry that is 0.

    Args:
        params: μ, A and β, or `SpaceTimeParams`.
        events: The events, with their windows.

    Returns:
        The new parameters, in the shapes of the old, and ℓ of the old.
    """
    baseline_shape, adjacency_shape = (jnp.asarray(values).shape for values in params[:2])
    expanded, events = align_in_space(params, events)
    (baseline, adjacency), (decays, mixing) = expanded[:2], mixture_of(expanded.decay)
    in_time = in_time_alone(params, events)[1]

    def e_step(totals: tuple[Array, ...], sums: Array, columns: tuple[Array, ...], real: Array) -> tuple[PyTree, None]:
        types, entries, factors, mask = columns
        sums = sums if is_spatial(params) else mix(mixing, sums).reshape(len(sums), len(adjacency), -1)
        from_background = take(baseline.ravel(), entries) * factors
        rates = from_background + (take(adjacency.swapaxes(0, 1), types) * sums).sum((1, 2))
        rates = jnp.where(mask & real, rates, 1)
        per_rate = (mask & real) / rates
        immigrants = sum_by(from_background * per_rate, entries, baseline.size)
        gradient = sum_by(sums * per_rate[:, None, None], types, events.n_types)
        return jax.tree.map(jnp.add, totals, (jnp.log(rates).sum(), immigrants, gradient)), None

    columns = events.types, baseline_entries(events), baseline_factors(events), events.mask
    zeros: PyTree = jax.tree.map(jnp.zeros_like, (events.mark_mass, baseline.ravel(), adjacency.swapaxes(0, 1)))
    if is_spatial(params):
        zeros = jnp.log(jnp.where(events.mask, density_of(params, events), 1)).sum(), *zeros[1:]
        totals, _ = e_step(zeros, relative_sums(expanded, events), columns, events.mask)
    else:
        totals, _ = scan_kernel_sums(decays, in_time, e_step, zeros, columns)
    log_rates, immigrants, gradient = events.shards.sum(totals)
    immigrants, exposure = immigrants.reshape(baseline.shape), baseline_mass(events)
    if baseline_shape != baseline.shape:  # one rate for all cells
        immigrants, exposure = immigrants.sum(1), exposure.sum(1)
    masses = mixed_masses(decays, mixing, in_time).reshape(gradient.shape).swapaxes(0, 1)
    adjacency = m_step(adjacency * gradient.swapaxes(0, 1), masses)
    if adjacency.size > math.prod(adjacency_shape):  # each pair has a component of its own
        adjacency = adjacency.sum(0)

    updated = params._replace(
        baseline=m_step(immigrants, exposure).reshape(baseline_shape), adjacency=adjacency.reshape(adjacency_shape)
    )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, events.dtype), updated), EMInfo(
        log_rates - compensator(params, events)
    )


class _EMState(NamedTuple):
    shares: Weights
    gains: Float[Array, " max_steps"]
    tolerance: Float[Array, ""]
    steps: Int[Array, ""]
    status: Int[Array, ""]


def fit_by_em(state: FitState, problem: Subproblem, events: Events, progress: bool) -> FitState:
    """`state` with its μ and A replaced by EM's, run to convergence from a fresh start at its best triggering kernel.

    The floors, held entries and penalties are those of `fit`.
    """
    position = state.best.position
    shares = problem.project(starting_shares(events, state.space))
    history = jnp.full(_MAX_STEPS, jnp.nan, events.dtype)
    start = _EMState(shares, history, state.tolerance, jnp.int32(0), jnp.int32(Status.RUNNING))
    shares, gains, _, steps, status = converge(_step, start, problem, "EM", progress, events.shards.processes)
    weights, history = problem.weights(shares), gains + (state.objective - state.best.gain)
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
