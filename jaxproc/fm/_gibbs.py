"""The Gibbs sampler (Rendle 2012): ALS's sweep, with a draw in place of each best value.

For each prior group, and for the weights and each factor,

    θⱼ ~ N(μ, 1/λ),    μ ~ N(0, 1/λ),    λ ~ Gamma(shape, rate)

and for regression the noise has a precision α with a gamma prior of its own. For classes it is 1.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import sum_by, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.fm._batch_update import Coordinates
from jaxproc.fm._cutpoints import Cutpoints, draw_cutpoints
from jaxproc.fm._loss import StepInfo, total_deviance
from jaxproc.fm._predict import Params
from jaxproc.fm._probit import Interval
from jaxproc.fm._rows import Columns, Rows
from jaxproc.fm._start import Penalties, normal_table, start
from jaxproc.fm._sweep import Fitted, Table, as_table, sweep

WARM_UP = 10

_GAMMA_TRIES = 6
_NORMALS_PER_GAMMA = 3 * _GAMMA_TRIES + 2


class Prior(NamedTuple):
    """The hyperpriors.

    Attributes:
        shape: Of the gamma prior on each group's precisions.
        rate: Likewise. By default their mean is ALS's default penalty, so longer rows expect smaller parameters.
        noise_shape: Of the gamma prior on the noise's precision.
        noise_rate: Likewise.
        intercept_precision: Of the normal prior on w₀ and on the cutpoints.
    """

    shape: Any = 1.0
    rate: Any = None
    noise_shape: Any = 0.5
    noise_rate: Any = 0.05
    intercept_precision: Any = 0.01


class GibbsState(NamedTuple):
    params: Params
    cutpoints: Cutpoints | None
    """None for regression."""
    noise_precision: Float[Array, ""]
    means: Float[Array, "groups 1+rank"]
    precisions: Float[Array, "groups 1+rank"]
    """μ and λ of each prior group, for the weights and then each factor."""
    prior: Prior
    overrelaxation: Float[Array, ""]
    warm_up: Int[Array, ""]
    """How many more sweeps keep a broad prior on V."""


@partial(jax.jit, static_argnames="rank")
@on_each_shard
def gibbs_init(
    key: Array,
    rows: Rows,
    rank: int = 8,
    prior: Prior | None = None,
    init_stdev: Any = 0.1,
    overrelaxation: Any = 0.5,
    warm_up: Any = WARM_UP,
) -> GibbsState:
    """A random start. The default prior suits targets with a variance of about 1.

    With `overrelaxation` a from 0 to 1, a parameter's draw has correlation −a with its last value, given the rest
    (Adler 1981). The posterior is the same, and is explored faster.

    For the first `warm_up` sweeps, V's precisions are at most ALS's default penalty, and the draws are not the
    posterior's. Without that, V and its prior can shrink to nothing together before V has found any pattern.
    """
    params, cutpoints = start(key, rows, rank, 2, init_stdev)
    zeros = jnp.zeros((rows.for_training().n_groups, 1 + rank), rows.dtype)
    alpha, prior, overrelaxation = jax.tree.map(
        partial(jnp.asarray, dtype=rows.dtype), (1, prior or Prior(), overrelaxation)
    )
    return GibbsState(
        params, cutpoints, alpha, zeros, zeros + 1, prior, overrelaxation, jnp.asarray(warm_up, jnp.int32)
    )


@jax.jit
def gibbs_step(key: Array, state: GibbsState, rows: Rows) -> tuple[GibbsState, StepInfo]:
    """Draw the hyperparameters, then every parameter. The info has the new draw's deviance."""
    return gibbs_sweep(key, state, rows, Fitted.of(state.params, rows))[:2]


@on_each_shard
def gibbs_sweep(key: Array, state: GibbsState, rows: Rows, fitted: Fitted) -> tuple[GibbsState, StepInfo, Fitted]:
    scores, table, weights = fitted.scores, as_table(state.params), rows.masked_weights
    columns, prior, cutpoints, lines = rows.for_training(), state.prior, state.cutpoints, table.shape[1]
    if cutpoints is None:
        residual = rows.targets - scores
    else:
        key, for_cutpoints, for_latents = jax.random.split(key, 3)
        cutpoints = draw_cutpoints(for_cutpoints, cutpoints, scores, rows, prior.intercept_precision)
        residual = _latent_residual(
            rows.shards.own_key(for_latents), Interval.of(scores, rows.targets, cutpoints), weights
        )

    # Each call for random numbers is slow to compile, so one serves for all that follows.
    width = rows.n_features + (1 + _NORMALS_PER_GAMMA) * (columns.n_groups + 1)
    noise, normals = jnp.split(normal_table(key, width, lines, table.dtype), [rows.n_features])
    normals = normals.reshape(-1, columns.n_groups + 1, lines)
    squared_error = rows.total(residual**2)
    usual = Penalties.of(rows, lines - 1).by_line(lines)
    prior = prior._replace(rate=prior.shape / usual) if prior.rate is None else prior
    drawn = _draw_hyperparameters(normals, table, columns, prior, rows.total_weight, squared_error)
    means, precisions, alpha = rows.shards.first(drawn)
    warming = (state.warm_up > 0) & (jnp.arange(lines) > 0)
    precisions = jnp.where(warming, jnp.minimum(precisions, usual), precisions)
    mean, precision = take(means, columns.groups), take(precisions, columns.groups)
    alpha = alpha if cutpoints is None else state.noise_precision

    def coordinates(value: Array, mean: Any, precision: Array, noise: Array) -> Coordinates:
        noise *= jnp.sqrt((1 - state.overrelaxation**2) / alpha)
        return Coordinates(value, (mean - value) * precision / alpha, precision / alpha, noise)

    params, fitted = sweep(
        coordinates(state.params.w0, 0, prior.intercept_precision, normals[0, -1, 0]),
        coordinates(table, mean, precision, noise),
        mean + noise * jax.lax.rsqrt(precision),
        rows,
        fitted,
        residual,
        1 + state.overrelaxation,
    )
    warm_up = jnp.maximum(state.warm_up - 1, 0)
    state = GibbsState(params, cutpoints, alpha, means, precisions, state.prior, state.overrelaxation, warm_up)
    return state, StepInfo.of(total_deviance(fitted.scores, rows, cutpoints)), fitted


def _latent_residual(key: Array, interval: Interval, weights: Array) -> Array:
    """A row of weight w stands for the mean of w latent draws: exact for 1, and else in its mean and variance."""
    draw, mean = interval.draw(key), interval.mean()
    return mean + (draw - mean) * jax.lax.rsqrt(jnp.where(weights > 0, weights, 1))


def _draw_hyperparameters(
    normals: Array, table: Table, columns: Columns, prior: Prior, n_rows: Array, squared_error: Array
) -> tuple[Array, Array, Array]:
    """Each group's μ and λ, with the columns that have no data integrated out; and α, as one more group."""
    groups = jnp.where(columns.counts > 0, columns.groups, columns.n_groups)
    counts, sums, squares = (
        sum_by(power, groups, columns.n_groups + 1).at[-1].set(of_noise)
        for power, of_noise in [(jnp.ones_like(table[:, :1]), n_rows), (table, 0), (table**2, squared_error)]
    )
    scatter = jnp.maximum(squares - sums**2 / (counts + 1), 0)
    is_noise = (jnp.arange(len(counts)) == columns.n_groups)[:, None]
    shape, rate = jnp.where(is_noise, prior.noise_shape, prior.shape), jnp.where(is_noise, prior.noise_rate, prior.rate)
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
