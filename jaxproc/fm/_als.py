"""Alternating least squares: each parameter in turn moves to its best value.

For classes the target is the latent value's mean, which makes a sweep a step of EM.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.fm._batch_update import Coordinates
from jaxproc.fm._cutpoints import Cutpoints, improve_cutpoints
from jaxproc.fm._loss import StepInfo, total_deviance
from jaxproc.fm._predict import Params
from jaxproc.fm._probit import Interval
from jaxproc.fm._rows import Rows
from jaxproc.fm._start import Penalties, start
from jaxproc.fm._sweep import Fitted, as_table, sweep


class ALSState(NamedTuple):
    params: Params
    cutpoints: Cutpoints | None
    """None for regression."""
    penalties: Penalties


@partial(jax.jit, static_argnames="rank")
@on_each_shard
def als_init(
    key: Array, rows: Rows, rank: int = 8, l2_reg_w: Any = None, l2_reg_V: Any = None, init_stdev: Any = 0.1
) -> ALSState:
    """A random start. The default penalties suit targets with a variance of about 1."""
    return ALSState(*start(key, rows, rank, 2, init_stdev), Penalties.of(rows, rank, l2_reg_w, l2_reg_V))


@jax.jit
def als_step(state: ALSState, rows: Rows) -> tuple[ALSState, StepInfo]:
    """One sweep, which never raises Σ weight·deviance + l2_reg_w·‖w‖² + l2_reg_V·‖V‖². The info has its new value."""
    return als_sweep(state, rows, Fitted.of(state.params, rows))[:2]


@on_each_shard
def als_sweep(state: ALSState, rows: Rows, fitted: Fitted) -> tuple[ALSState, StepInfo, Fitted]:
    scores, table = fitted.scores, as_table(state.params)
    cutpoints = improve_cutpoints(state.cutpoints, scores, rows)
    residual = rows.targets - scores if cutpoints is None else Interval.of(scores, rows.targets, cutpoints).mean()
    l2 = state.penalties.by_line(table.shape[1])
    coordinates = Coordinates(table, -l2 * table, jnp.broadcast_to(l2, table.shape))
    params, fitted = sweep(Coordinates(state.params.w0, 0, 0), coordinates, 0, rows, fitted, residual)
    objective = total_deviance(fitted.scores, rows, cutpoints) + (l2 * as_table(params) ** 2).sum()
    return ALSState(params, cutpoints, state.penalties), StepInfo.of(objective), fitted
