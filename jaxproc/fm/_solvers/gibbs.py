"""The Gibbs sampler (Rendle 2012): ALS's sweep, with a draw in place of each best value.

For each prior group, and for the weights and each factor,

    θⱼ ~ N(μ, 1/λ),    μ ~ N(0, 1/λ),    λ ~ Gamma(shape, rate)

and for regression the noise has a precision α with a gamma prior of its own. For classes it is 1.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.fm._model.predict import Params
from jaxproc.fm._model.rows import Rows
from jaxproc.fm._solvers.common import Penalties, StepInfo, normal_table, start
from jaxproc.fm._solvers.coordinate_update import Coordinates
from jaxproc.fm._solvers.sweep import ScoreCache, Table, as_table, score_cache, sweep

WARM_UP = 10

_GAMMA_TRIES = 6
_NORMALS_PER_GAMMA = 3 * _GAMMA_TRIES + 2


class Prior(NamedTuple):
    """The Gibbs sampler's hyperpriors.

    Attributes:
        shape: Of the gamma prior on each group's precisions.
        rate: Likewise. By default their mean is ALS's default penalty, so longer rows expect smaller parameters.
        noise_shape, noise_rate: Of the gamma prior on the noise's precision.
        intercept_precision: Of the normal prior on w₀ and on the cutpoints.
    """

    shape: Array | float = 1.0
    rate: Array | float | None = None
    noise_shape: Array | float = 0.5
    noise_rate: Array | float = 0.05
    intercept_precision: Array | float = 0.01


class GibbsState(NamedTuple):
    """One draw of the Gibbs sampler, with its settings.

    Attributes:
        params: The model.
        cutpoints: (classes − 1,), or None for regression.
        noise_precision: α, which stays 1 for classes.
        means, precisions: (groups, 1 + rank): μ and λ of each prior group, for the weights and then each factor.
        prior: The hyperpriors.
        overrelaxation: See `gibbs_init`.
        warm_up: How many more sweeps keep a broad prior on V.
    """

    params: Params[Array]
    cutpoints: Float[Array, " classes-1"] | None
    noise_precision: Float[Array, ""]
    means: Float[Array, "groups 1+rank"]
    precisions: Float[Array, "groups 1+rank"]
    prior: Prior
    overrelaxation: Float[Array, ""]
    warm_up: Int[Array, ""]


@partial(jax.jit, static_argnames="rank")
@on_each_shard
def gibbs_init(
    key: Array,
    rows: Rows,
    rank: int = 8,
    prior: Prior | None = None,
    init_stdev: ArrayLike = 0.1,
    overrelaxation: ArrayLike = 0.5,
    warm_up: ArrayLike = WARM_UP,
) -> GibbsState:
    """A random start for the Gibbs sampler.

    Args:
        key: A JAX random key.
        rows: From `as_rows`, with targets.
        rank: The length of each feature's vector.
        prior: The hyperpriors. The default suits targets with a variance of about 1.
        init_stdev: The standard deviation of the starting values.
        overrelaxation: With a value a from 0 to 1, a parameter's draw has correlation −a with its last value, given
            the rest (Adler 1981). The posterior is the same, and is explored faster.
        warm_up: For so many sweeps, V's precisions are at most ALS's default penalty, and the draws are not the
            posterior's. Without that, V and its prior can shrink to nothing together before V has found any pattern.

    Returns:
        The state for `gibbs_step`.
    """
    params, cutpoints = start(key, rows, rank, 2, init_stdev)
    zeros = jnp.zeros((rows.for_training().n_groups, 1 + rank), rows.dtype)
    alpha, priors, a = jax.tree.map(partial(jnp.asarray, dtype=rows.dtype), (1, prior or Prior(), overrelaxation))
    return GibbsState(params, cutpoints, alpha, zeros, zeros + 1, priors, a, jnp.asarray(warm_up, jnp.int32))


@jax.jit
def gibbs_step(key: Array, state: GibbsState, rows: Rows) -> tuple[GibbsState, StepInfo]:
    """One sweep of the Gibbs sampler: any latent values, then the hyperparameters, then every parameter.

    Args:
        key: A new JAX random key for each step.
        state: From `gibbs_init` or the step before.
        rows: From `as_rows`, with targets.

    Returns:
        The next draw, and an info with its Σ weight·deviance.

    Examples:
        >>> import jax
        >>> from jaxproc import fm
        >>> rows = fm.as_rows([[1, 0], [1, 1]], [1.5, 2.5])
        >>> state = fm.gibbs_init(jax.random.key(0), rows, rank=1)
        >>> state, info = fm.gibbs_step(jax.random.key(1), state, rows)
        >>> state.params.V.shape, bool(info.status == fm.Status.RUNNING)
        ((2, 1), True)
    """
    return gibbs_sweep(key, state, rows, score_cache(state.params, rows))[:2]


@on_each_shard
def gibbs_sweep(
    key: Array, state: GibbsState, rows: Rows, cache: ScoreCache
) -> tuple[GibbsState, StepInfo, ScoreCache]:
    table, columns, likelihood, prior = as_table(state.params), rows.for_training(), rows.likelihood, state.prior
    key, cutpoints, working = likelihood.draw(key, cache.scores, rows, state.cutpoints, prior.intercept_precision)
    residual, weights = working

    # Each call for random numbers is slow to compile, so one serves for all that follows.
    height, width = rows.n_features + (1 + _NORMALS_PER_GAMMA) * (columns.n_groups + 1), table.shape[1]
    noise, normals = jnp.split(normal_table(key, height, width, table.dtype), [rows.n_features])
    normals = normals.reshape(-1, columns.n_groups + 1, width)
    squared_error = rows.total(residual**2 if weights is None else weights * residual**2)
    default_penalties = Penalties.of(rows, width - 1, None, None).for_table(width)
    rate = prior.shape / default_penalties if prior.rate is None else prior.rate
    drawn = _draw_hyperparameters(normals, table, rows, prior, rate, squared_error)
    means, precisions, alpha = rows.shards.first(drawn)
    warming = (state.warm_up > 0) & (jnp.arange(width) > 0)
    precisions = jnp.where(warming, jnp.minimum(precisions, default_penalties), precisions)
    mean, precision = take(means, columns.groups), take(precisions, columns.groups)
    alpha = alpha if likelihood.learns_noise else state.noise_precision

    def coordinates(value: Array, mean: Array | float, precision: Array | float, noise: Array) -> Coordinates:
        noise *= jnp.sqrt((1 - state.overrelaxation**2) / alpha)
        return Coordinates(value, (mean - value) * precision / alpha, precision / alpha, noise)

    intercept = coordinates(state.params.w0, 0, prior.intercept_precision, normals[0, -1, 0])
    features, from_prior = coordinates(table, mean, precision, noise), mean + noise * jax.lax.rsqrt(precision)
    params, cache = sweep(intercept, features, from_prior, rows, cache, working, 1 + state.overrelaxation)
    warm_up = jnp.maximum(state.warm_up - 1, 0)
    state = GibbsState(params, cutpoints, alpha, means, precisions, state.prior, state.overrelaxation, warm_up)
    return state, StepInfo.of(rows.total(likelihood.deviance(cache.scores, rows.y, cutpoints))), cache


def _draw_hyperparameters(
    normals: Array, table: Table, rows: Rows, prior: Prior, rate: Array | float, squared_error: Array
) -> tuple[Array, Array, Array]:
    """Each group's μ and λ, with the columns that have no data integrated out; and α, as one more group."""
    columns, n_rows = rows.for_training(), rows.total_weight
    groups = jnp.where(columns.counts > 0, columns.groups, columns.n_groups)
    counts, sums, squares = (
        sum_by(power, groups, columns.n_groups + 1).at[-1].set(of_noise)
        for power, of_noise in [(jnp.ones_like(table[:, :1]), n_rows), (table, 0), (table**2, squared_error)]
    )
    scatter = jnp.maximum(squares - sums**2 / (counts + 1), 0)
    is_noise = (jnp.arange(len(counts)) == columns.n_groups)[:, None]
    shape, rate = jnp.where(is_noise, prior.noise_shape, prior.shape), jnp.where(is_noise, prior.noise_rate, rate)
    precision = _gamma(normals[1:], shape + counts / 2) / (rate + scatter / 2)
    mean = (sums + normals[0] * jnp.sqrt((counts + 1) / precision))[:-1] / (counts[:-1] + 1)
    return mean, precision[:-1], precision[-1, 0]


def _gamma(normals: Array, shape: Array) -> Array:
    """Gamma(shape, 1) from normal draws along the first axis, by Marsaglia and Tsang's method for shape + 1.

    A try succeeds 95% of the time at least, so a fixed number of them does without a loop.
    """
    tries, first, second = jnp.split(normals, [_GAMMA_TRIES, 2 * _GAMMA_TRIES + 1])
    log_uniforms, d = -(first**2 + second**2) / 2, shape + 2 / 3
    t = tries * jax.lax.rsqrt(9 * d)
    accepted = log_uniforms[1:] < 3 * d * (jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
    chosen = jnp.zeros_like(t[0])
    for good, candidate in zip(accepted, t, strict=True):
        chosen = jnp.where(good, candidate, chosen)
    return d * (1 + chosen) ** 3 * jnp.exp(log_uniforms[0] / shape)
