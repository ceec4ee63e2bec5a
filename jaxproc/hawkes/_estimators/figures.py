"""A fit in a few numbers that have the user's units, with intervals by the delta method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import ndtri

from jaxproc.hawkes._model.branching import branching_matrix
from jaxproc.hawkes._model.events import Events, count_by_type
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.likelihood import baseline_mass
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams, align_in_space, is_spatial
from jaxproc.hawkes._model.triggering import mixture_of
from jaxproc.hawkes._solvers.covariance import Covariance


class Estimate(NamedTuple):
    """One figure of a fit.

    Attributes:
        value: The estimate.
        lower, upper: Its confidence limits, or NaN where the data do not identify it.
    """

    value: float
    lower: float
    upper: float


def key_figures(uncertainty: Covariance, events: Events, longest: float, level: float) -> dict[str, Estimate]:
    values, errors = jax.device_get(_with_errors(uncertainty, events, np.asarray(longest, events.dtype)))
    known, n_in_time = np.asarray(uncertainty.kernel_known), len(uncertainty.space.lowest)
    # Pairs that show no excitation have no decays of their own, and count for little in the lag.
    has_lag = known[:n_in_time].any() if uncertainty.space.learns_pairs else known[:n_in_time].all()
    if isinstance(uncertainty.space.kernel, Histogram) and not values[0] > 0:
        values = np.r_[values[:2], np.nan]
    identified = np.r_[values[0] > 0, True, has_lag, known[n_in_time:][:1]][: len(values)]
    half_widths = np.where(identified, errors, np.nan) * ndtri((1 + level) / 2)
    limits = np.c_[values, values - half_widths, values + half_widths]
    with np.errstate(over="ignore"):
        figures = limits[0].clip(0), limits[1].clip(0, 1), *np.exp(limits[2:])
    names = "branching ratio", "background share", "lag", "range"
    return {name: Estimate(*figure.tolist()) for name, figure in zip(names, figures, strict=False)}


@jax.jit
def _with_errors(uncertainty: Covariance, events: Events, longest: Array) -> tuple[Array, Array]:
    def figures(estimates: AnyParams) -> Array:
        params, counts = align_in_space(estimates, events)[0], count_by_type(events)
        children = (branching_matrix(estimates, events) * counts).sum()
        immigrants = (params.baseline * baseline_mass(events)).sum()
        logs = [_log_median_lag(params, longest, counts), *([jnp.log(params.range)] if is_spatial(params) else [])]
        return jnp.stack([children / counts.sum(), immigrants / counts.sum(), *logs])

    estimates = uncertainty.space.estimates(uncertainty.weights, uncertainty.position)
    return figures(estimates), uncertainty.standard_error(figures)


def _log_median_lag(params: SpaceTimeParams, longest: Array, counts: Array) -> Array:
    """Among the lags that fit in the window, since a power law can have most of its mass beyond."""
    decays, weights = mixture_of(params.decay)
    children = (params.adjacency * counts).sum((1, 2)) + 1e-30
    weights = children if weights is None else (children[:, None] * weights).sum(0)

    def share_within(lag: Array) -> Array:
        if isinstance(decays, Histogram):
            return jnp.diff(jnp.minimum(decays.edges, lag)) * decays.heights()
        return -jnp.expm1(-decays * lag)

    def excess(log_lag: Array) -> Array:
        shares = share_within(jnp.exp(log_lag)) - share_within(longest) / 2
        return (weights / weights.sum() * shares).sum()

    def halve(number: Array, low: Array) -> Array:
        middle = low + 20 * 0.5**number
        return jnp.where(jax.lax.stop_gradient(excess(middle)) < 0, middle, low).astype(low.dtype)

    root = jax.lax.stop_gradient(jax.lax.fori_loop(0, 20, halve, jnp.log(longest) - 40))
    value, slope = jax.value_and_grad(excess)(root)  # one Newton step carries the root's derivative
    return root - value / jax.lax.stop_gradient(slope)
