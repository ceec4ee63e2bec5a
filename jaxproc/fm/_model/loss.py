"""The loss of a model's parameters, and its class probabilities."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc._core.types import ArrayLike, PyTree
from jaxproc.fm._model.likelihoods import Likelihood, Probit
from jaxproc.fm._model.predict import Params, predict
from jaxproc.fm._model.rows import Rows


@jax.jit
@rows_on_each_shard
def predict_proba(params: Params, rows: Rows, cutpoints: ArrayLike | None = None) -> Float[Array, "n classes"]:
    """Each class's probability under the rows' likelihood, or if that has no classes, under the probit.

    The probit's is P(y = c) = Φ(cutpoints[c] − ŷ) − Φ(cutpoints[c − 1] − ŷ).

    Args:
        params: The model.
        rows: From `as_rows`. They need no targets.
        cutpoints: (classes − 1,), from a solver's state. Two classes need none.

    Returns:
        (n, classes) probabilities.
    """
    scores, likelihood = predict(params, rows), rows.likelihood
    if likelihood.n_classes is None:
        likelihood = Probit() if cutpoints is None else Probit(1 + jnp.asarray(cutpoints).size)
    return likelihood.response(scores, _extra_parameters(likelihood, cutpoints, scores))


@jax.jit
@on_each_shard
def loss(params: Params, rows: Rows, cutpoints: ArrayLike | None = None) -> Float[Array, ""]:
    """The weighted mean loss over the rows, without penalties.

    Args:
        params: The model.
        rows: From `as_rows` with targets, or from `as_pairs`.
        cutpoints: (classes − 1,), from a solver's state. Only more than two classes need them.

    Returns:
        A scalar: the squared error for numbers, or the log loss in nats for classes and for pairs.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import fm
        >>> params = fm.Params(0.5, np.array([1.0, 2.0]), np.ones((2, 1)))
        >>> float(fm.loss(params, fm.as_rows([[1, 0], [1, 1]], [1.5, 2.5])))
        2.0
    """
    scores = predict(params, rows)
    extra = _extra_parameters(rows.likelihood, cutpoints, scores)
    y = rows.targets if scores.ndim == 1 else None  # a pair's order is its target
    weighted = rows.masked_weights * rows.likelihood.deviance(scores, y, extra)
    return rows.shards.sum(weighted.sum()) / rows.total_weight / rows.likelihood.deviance_per_loss


def _extra_parameters(likelihood: Likelihood, given: PyTree, scores: Array) -> PyTree:
    if not isinstance(likelihood, Probit):
        return given
    cutpoints = jnp.zeros(1, scores.dtype) if given is None else jnp.asarray(given, scores.dtype)
    if likelihood.n_classes != cutpoints.size + 1:
        raise ValueError(f"the rows have {likelihood.n_classes} classes, so give the cutpoints between them")
    return cutpoints
