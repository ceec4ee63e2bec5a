"""What each kind of target makes of a score: squared error, a probit, or the ranking of a pair."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc._core.status import Status
from jaxproc.fm._predict import Params, predict
from jaxproc.fm._probit import Interval, class_probabilities
from jaxproc.fm._rows import Rows


class StepInfo(NamedTuple):
    objective: Float[Array, ""]
    """Σ weight·deviance, plus any penalties. The deviance is the squared error, or −2·log probability."""
    status: Int[Array, ""]

    @classmethod
    def of(cls, objective: Array) -> "StepInfo":
        return cls(objective, jnp.where(jnp.isfinite(objective), Status.RUNNING, Status.NOT_FINITE).astype(jnp.int32))


@jax.jit
@rows_on_each_shard
def predict_proba(params: Params, rows: Rows, cutpoints: Any = None) -> Float[Array, "n classes"]:
    """Each class's probability under the probit model. More than two classes need a solver's `cutpoints`."""
    scores = predict(params, rows)
    return jnp.stack(class_probabilities(scores, _cutpoints(cutpoints, rows, scores.dtype)), 1)


@jax.jit
@on_each_shard
def loss(params: Params, rows: Rows, cutpoints: Any = None) -> Float[Array, ""]:
    """The weighted mean over the rows: squared error, or log loss for classes and for pairs."""
    scores, y = predict(params, rows), None if rows.paired else rows.targets
    cutpoints = None if rows.n_classes is None else _cutpoints(cutpoints, rows, scores.dtype)
    mean = rows.shards.sum((rows.masked_weights * deviances(scores, y, cutpoints)).sum()) / rows.total_weight
    return mean / 2 if rows.paired or rows.n_classes else mean


def deviances(scores: Array, y: Array | None, cutpoints: Array | None) -> Float[Array, " n"]:
    """Pairs have no y, and regression has no cutpoints."""
    if y is None:
        return 2 * jax.nn.softplus(scores[:, 1] - scores[:, 0])
    return (scores - y) ** 2 if cutpoints is None else -2 * Interval.of(scores, y, cutpoints).log_probability()


def total_deviance(scores: Array, rows: Rows, cutpoints: Array | None) -> Float[Array, ""]:
    return rows.total(deviances(scores, rows.y, cutpoints))


def _cutpoints(cutpoints: Any, rows: Rows, dtype: Any) -> Array:
    cutpoints = jnp.zeros(1, dtype) if cutpoints is None else jnp.asarray(cutpoints, dtype)
    if rows.n_classes not in (None, len(cutpoints) + 1):
        raise ValueError(f"the rows have {rows.n_classes} classes, so give the cutpoints between them")
    return cutpoints
