"""Standard errors from the observed information.

At a fixed shape the types' weights are independent, so the covariance is a block for each type, plus the
shape's own covariance carried through the way that the best weights move with the shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._fit import FitState
from jaxproc.hawkes._likelihood import log_likelihood
from jaxproc.hawkes._newton import solve_within, standardise
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._problem import Weights, to_estimates, to_params
from jaxproc.hawkes._shapes import PowerLaw, Shape


class Covariance(NamedTuple):
    """The sampling covariance of a fit. Its methods give `Params` shaped like `FitState.estimates`."""

    weights: Weights
    position: Float[Array, " parts"]
    shape: Shape
    unit: Weights
    blocks: Float[Array, "types features features"]
    """Of the shares, at a fixed shape."""
    sensitivity: Float[Array, "types features parts"]
    """How the best shares move with the shape."""
    of_shape: Float[Array, "parts parts"]
    extra_variance: Weights
    """For a share on its bound, the variance it would have if it alone were let go. NaN if not identified."""
    shape_known: Bool[Array, " parts"]

    def standard_errors(self) -> Params:
        """0 for what was held fixed, and NaN for what the data do not identify."""
        through_shape = jnp.einsum("ufp,pq,ufq->uf", self.sensitivity, self.of_shape, self.sensitivity, precision=EXACT)
        variance = jax.vmap(jnp.diag)(self.blocks) + through_shape + self.extra_variance
        errors = to_estimates(self.unit * jnp.sqrt(variance), self.shape, self.position)
        _, decay = jax.jvp(self.shape.describe, (self.position,), (self._position_errors(),))
        return errors._replace(decay=jax.tree.map(jnp.abs, decay))

    def intervals(self, level: Any = 0.95) -> tuple[Params, Params]:
        """Lower and upper Wald limits: cut off at 0 for μ and A, and on the log scale for the shape."""
        reach = ndtri((1 + jnp.asarray(level, self.unit.dtype)) / 2)
        estimates = to_estimates(self.weights, self.shape, self.position)
        errors = self.standard_errors()

        def limit(sign: int) -> Params:
            baseline, adjacency = (jnp.maximum(estimates[i] + sign * reach * errors[i], 0) for i in range(2))
            decay = self.shape.describe(self.position + sign * reach * self._position_errors())
            return Params(baseline, adjacency, decay)

        lower, upper = limit(-1), limit(1)
        if self.shape.power_law:  # the scale falls as the rate rises
            return (
                lower._replace(decay=PowerLaw(upper.decay.scale, lower.decay.exponent)),
                upper._replace(decay=PowerLaw(lower.decay.scale, upper.decay.exponent)),
            )
        return lower, upper

    def standard_error(self, function: Callable[[Params], Any]) -> Array:
        """The delta method's standard error of a function of the estimates, such as A·β.

        Entries that ended on a bound count as fixed there.
        """

        def of_changes(shares: Array, position: Array) -> Array:
            return jnp.asarray(function(to_estimates(self.weights + self.unit * shares, self.shape, position)))

        by_share, by_position = jax.jacrev(of_changes, (0, 1))(jnp.zeros_like(self.unit), self.position)
        by_position += jnp.einsum("...uf,ufp->...p", by_share, self.sensitivity, precision=EXACT)
        # Scaled first, since the square of a rate in an odd time unit can underflow.
        size = jnp.maximum(jnp.abs(by_share).max((-1, -2)), jnp.abs(by_position).max(-1))
        divisor = jnp.where(size > 0, size, 1)[..., None]
        by_share, by_position = by_share / divisor[..., None], by_position / divisor
        variance = jnp.einsum("...uf,ufg,...ug->...", by_share, self.blocks, by_share, precision=EXACT)
        variance += jnp.einsum("...p,pq,...q->...", by_position, self.of_shape, by_position, precision=EXACT)
        return size * jnp.sqrt(variance)

    def _position_errors(self) -> Array:
        return jnp.where(self.shape_known, jnp.sqrt(jnp.diag(self.of_shape)), jnp.nan)


@jax.jit
@on_each_shard
def covariance(state: FitState, events: Events) -> Covariance:
    """The covariance of a finished fit of these events. A penalty counts as part of the information."""
    shape, position, weights = state.shape, state.best.position, state.weights
    problem = state.pose(events, position)
    shares = weights / problem.unit
    inside = problem.free & (shares > problem.lower * (1 + 1e-5))
    blocks, extra_variance = jax.vmap(_invert)(problem.curvature(shares)[1], inside)
    held = ~jnp.isnan(problem.held)
    extra_variance = jnp.where(held | inside, 0, jnp.where(problem.free, extra_variance, jnp.nan))

    parts = len(position)
    sensitivity, of_shape = (jnp.zeros((*shares.shape, parts), shares.dtype), jnp.zeros((parts, parts), shares.dtype))
    known = shape.span == 0
    if shape.learned:

        def share_gradient(position: Array) -> Array:
            moved = state.pose(events, position)
            return moved.gradient(weights / moved.unit) * (problem.unit / moved.unit)

        def likelihood(position: Array) -> Array:
            return log_likelihood(to_params(weights, shape, position), events)

        mixed = jax.jacfwd(share_gradient)(position)
        sensitivity = jnp.matmul(blocks, mixed, precision=EXACT)
        information = -jax.jacfwd(jax.jacfwd(likelihood))(position)
        information -= jnp.einsum("ufp,ufq->pq", mixed, sensitivity, precision=EXACT)
        interior = (shape.span > 0) & ~state.at_bound & (jnp.diag(information) > 0)
        of_shape, _ = _invert(information, interior)
        known |= interior
    return Covariance(weights, position, shape, problem.unit, blocks, sensitivity, of_shape, extra_variance, known)


def _invert(information: Array, chosen: Array) -> tuple[Array, Array]:
    """The inverse over the chosen features, and the variance that each other one would have if added alone."""
    scale, matrix = standardise(information)
    inverse = solve_within(matrix, chosen, jnp.eye(len(matrix), dtype=matrix.dtype))
    unexplained = jnp.diag(matrix) - jnp.einsum("fi,ij,jf->f", matrix, inverse, matrix, precision=EXACT)
    alone = jnp.where(jnp.diag(information) > 0, scale**2 / jnp.maximum(unexplained, 0), jnp.inf)
    return scale[:, None] * inverse * scale, alone
