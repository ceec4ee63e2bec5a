"""Alternating least squares, or coordinate descent: each parameter in turn moves to its best value.

For classes the target is the latent value's mean, which makes a sweep a step of EM.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.fm._model.predict import Params
from jaxproc.fm._model.rows import Rows
from jaxproc.fm._solvers.common import Penalties, StepInfo, start
from jaxproc.fm._solvers.coordinate_update import Coordinates
from jaxproc.fm._solvers.sweep import ScoreCache, as_table, score_cache, sweep


class ALSState(NamedTuple):
    """Where ALS stands.

    Attributes:
        params: The model.
        cutpoints: (classes − 1,), or None for regression.
        penalties: The pair `l2_reg_w`, `l2_reg_V`.
    """

    params: Params[Array]
    cutpoints: Float[Array, " classes-1"] | None
    penalties: Penalties


@partial(jax.jit, static_argnames="rank")
@on_each_shard
def als_init(
    key: Array,
    rows: Rows,
    rank: int = 8,
    l2_reg_w: ArrayLike | None = None,
    l2_reg_V: ArrayLike | None = None,
    init_stdev: ArrayLike = 0.1,
) -> ALSState:
    """A random start for alternating least squares.

    Args:
        key: A JAX random key.
        rows: From `as_rows`, with targets.
        rank: The length of each feature's vector.
        l2_reg_w, l2_reg_V: The penalties on ‖w‖² and ‖V‖², beside a sum over the rows. The defaults grow with the
            rows' length, and suit targets with a variance of about 1.
        init_stdev: The standard deviation of the starting values.

    Returns:
        The state for `als_step`.
    """
    return ALSState(*start(key, rows, rank, 2, init_stdev), Penalties.of(rows, rank, l2_reg_w, l2_reg_V))


@jax.jit
def als_step(state: ALSState, rows: Rows) -> tuple[ALSState, StepInfo]:
    """One sweep of coordinate descent on Σ weight·deviance + l2_reg_w·‖w‖² + l2_reg_V·‖V‖².

    With a normal or a probit likelihood, it never raises that objective.

    Args:
        state: From `als_init` or the step before.
        rows: From `as_rows`, with targets.

    Returns:
        The new state, and an info with the new value of that objective.

    Examples:
        >>> import jax
        >>> from jaxproc import fm
        >>> rows = fm.as_rows([[1, 0], [1, 1]], [1.5, 2.5])
        >>> state, first = fm.als_step(fm.als_init(jax.random.key(0), rows, rank=1), rows)
        >>> state, second = fm.als_step(state, rows)
        >>> bool(second.objective < first.objective)
        True
    """
    return als_sweep(state, rows, score_cache(state.params, rows))[:2]


@on_each_shard
def als_sweep(state: ALSState, rows: Rows, cache: ScoreCache) -> tuple[ALSState, StepInfo, ScoreCache]:
    likelihood, table = rows.likelihood, as_table(state.params)
    cutpoints = likelihood.improve(cache.scores, rows, state.cutpoints)
    working = likelihood.working_data(cache.scores, rows, cutpoints)
    l2 = state.penalties.for_table(table.shape[1])
    coordinates = Coordinates(table, -l2 * table, jnp.broadcast_to(l2, table.shape))
    params, cache = sweep(Coordinates(state.params.w0, 0, 0), coordinates, 0, rows, cache, working)
    objective = rows.total(likelihood.deviance(cache.scores, rows.y, cutpoints)) + (l2 * as_table(params) ** 2).sum()
    return ALSState(params, cutpoints, state.penalties), StepInfo.of(objective), cache
