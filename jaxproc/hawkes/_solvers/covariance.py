"""Standard errors from the observed information.

At a fixed triggering kernel the types' weights are independent. So the covariance is a block for each type, plus the
kernel's own covariance (the inverse of a Schur complement), carried through the way that the best weights move with it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.likelihood import log_likelihood
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._model.triggering import Scalar
from jaxproc.hawkes._solvers.fit import FitState, subproblem_at
from jaxproc.hawkes._solvers.newton import invert
from jaxproc.hawkes._solvers.pair_search import observed_profile
from jaxproc.hawkes._solvers.search import SearchSpace, Weights
from jaxproc.hawkes._solvers.subproblem import Subproblem, Tiling


class Covariance(NamedTuple):
    """The sampling covariance of a fit. Its methods give `Params` shaped like `FitState.estimates`.

    Attributes:
        weights, position, space: The fitted μ and A side by side, and where the triggering kernel was found.
        unit: The weight that a share of 1 stands for. The covariances are of shares, which have no unit.
        blocks: (types, features, features), at a fixed triggering kernel.
        sensitivity: (types, features, coordinates): how the best shares move with the position.
        of_kernel: (coordinates, coordinates), the position's covariance.
        extra_variance: For a share on its bound, the variance it would have if it alone were let go. NaN if not
            identified.
        kernel_known: (coordinates,) False for one that is not identified.
    """

    weights: Weights
    position: Float[Array, " coordinates"]
    space: SearchSpace
    unit: Weights
    blocks: Float[Array, "types features features"]
    sensitivity: Float[Array, "types features coordinates"]
    of_kernel: Float[Array, "coordinates coordinates"]
    extra_variance: Weights
    kernel_known: Bool[Array, " coordinates"]

    def standard_errors(self) -> AnyParams:
        """The roots of the variances.

        Returns:
            An error for each estimate: 0 for what was held fixed, and NaN for what the data do not identify.
        """
        by_kernel = jnp.einsum("ufp,pq,ufq->uf", self.sensitivity, self.of_kernel, self.sensitivity, precision=EXACT)
        variance = jax.vmap(jnp.diag)(self.blocks) + by_kernel + self.extra_variance
        baseline, adjacency, *_ = self.space.estimates(self.unit * jnp.sqrt(variance), self.position)
        _, moved = jax.jvp(partial(self.space.estimates, self.weights), (self.position,), (self._position_errors(),))
        return jax.tree.map(jnp.abs, moved)._replace(baseline=baseline, adjacency=adjacency)

    def intervals(self, level: Scalar = 0.95) -> tuple[AnyParams, AnyParams]:
        """Wald intervals: cut off at 0 for μ and A, and on the log scale for the triggering kernel's parameters.

        Args:
            level: Their coverage, between 0 and 1.

        Returns:
            The lower limits and the upper ones.
        """
        z = ndtri((1 + jnp.asarray(level, self.unit.dtype)) / 2)
        estimates = self.space.estimates(self.weights, self.position)
        errors = self.standard_errors()

        # A parameter may fall as its coordinate rises, as the power law's scale does.
        ends = [self.space.kernel.with_coordinates(jnp.full_like(self.space.lowest, end)) for end in (1e-30, 1e30)]

        def limit(sign: int) -> AnyParams:
            def of_kernel(value: Array, error: Array, *ends: Array) -> Array:
                moved = jnp.clip(value * jnp.exp(sign * z * error / value), jnp.minimum(*ends), jnp.maximum(*ends))
                return jnp.where(value == 0, 0, moved)  # a histogram's first edge

            baseline, adjacency = (jnp.maximum(estimates[i] + sign * z * errors[i], 0) for i in range(2))
            decay = jax.tree.map(of_kernel, estimates.decay, errors.decay, *ends)
            moved = self.space.estimates(self.weights, self.position + sign * z * self._position_errors())
            return moved._replace(baseline=baseline, adjacency=adjacency, decay=decay)

        both = limit(-1), limit(1)
        return jax.tree.map(jnp.minimum, *both), jax.tree.map(jnp.maximum, *both)

    def standard_error(self, function: Callable[[AnyParams], ArrayLike]) -> Array:
        """The delta method's standard error of a function of the estimates, such as A·β.

        Entries that ended on a bound count as fixed there.

        Args:
            function: From `Params` like `FitState.estimates` to an array. JAX must be able to differentiate it.

        Returns:
            An array of that shape.
        """

        def of_changes(shares: Array, position: Array) -> Array:
            return jnp.asarray(function(self.space.estimates(self.weights + self.unit * shares, position)))

        by_share, by_position = jax.jacrev(of_changes, (0, 1))(jnp.zeros_like(self.unit), self.position)
        by_position += jnp.einsum("...uf,ufp->...p", by_share, self.sensitivity, precision=EXACT)
        # Scaled first, since the square of a rate in an odd time unit can underflow.
        size = jnp.maximum(jnp.abs(by_share).max((-1, -2)), jnp.abs(by_position).max(-1))
        divisor = jnp.where(size > 0, size, 1)[..., None]
        by_share, by_position = by_share / divisor[..., None], by_position / divisor
        variance = jnp.einsum("...uf,ufg,...ug->...", by_share, self.blocks, by_share, precision=EXACT)
        variance += jnp.einsum("...p,pq,...q->...", by_position, self.of_kernel, by_position, precision=EXACT)
        return size * jnp.sqrt(variance)

    def _position_errors(self) -> Array:
        return jnp.where(self.kernel_known, jnp.sqrt(jnp.diag(self.of_kernel)), jnp.nan)


@jax.jit
@on_each_shard
def covariance(state: FitState, events: Events) -> Covariance:
    """The inverse of the observed information. A penalty counts as part of the information.

    Args:
        state: A finished fit.
        events: Those that it was fitted to.

    Returns:
        The source of standard errors and intervals.
    """
    if state.tiling is None:  # the estimator lets it go, since it is as long as the events
        state = state._replace(tiling=Tiling.of(events, state.weights.shape[1]))
    space, position, weights = state.space, state.best.position, state.weights
    problem = subproblem_at(state, events, position)
    shares = weights / problem.unit
    blocks, extra_variance = at_fixed_kernel(problem, shares)

    sensitivity = jnp.zeros(shares.shape + position.shape, shares.dtype)
    of_kernel = jnp.zeros(2 * position.shape, shares.dtype)
    known = space.span == 0
    if space.learns_pairs:  # the rows share nothing, and each decay bears on one feature
        profile = observed_profile(partial(subproblem_at, state, events), position, weights)
        interior = profile.shown & (jax.vmap(jnp.diag)(profile.information) > 0)
        interior &= ((space.span > 0) & ~state.at_bound).reshape(interior.shape)
        of_kernel = block_diag(*jax.vmap(invert)(profile.information, interior)[0])
        sensitivity = block_diag(*profile.sensitivity).reshape(sensitivity.shape)
        known |= interior.ravel()
    elif space.learned:

        def share_gradient(position: Array) -> Array:
            moved = subproblem_at(state, events, position)
            return moved.gradient(weights / moved.unit) * (problem.unit / moved.unit)

        def likelihood(position: Array) -> Array:
            return log_likelihood(space.params(weights, position), events)

        mixed = jax.jacfwd(share_gradient)(position)
        sensitivity = jnp.matmul(blocks, mixed, precision=EXACT)
        information = -jax.jacfwd(jax.jacfwd(likelihood))(position)
        information -= jnp.einsum("ufp,ufq->pq", mixed, sensitivity, precision=EXACT)
        interior = (space.span > 0) & ~state.at_bound & (jnp.diag(information) > 0)
        of_kernel, _ = invert(information, interior)
        known |= interior
    return Covariance(weights, position, space, problem.unit, blocks, sensitivity, of_kernel, extra_variance, known)


def at_fixed_kernel(problem: Subproblem, shares: Weights) -> tuple[Array, Weights]:
    """`Covariance.blocks` and `extra_variance`."""
    inside = problem.inside(shares)
    blocks, extra_variance = jax.vmap(invert)(problem.curvature(shares)[1], inside)
    held = ~jnp.isnan(problem.held)
    return blocks, jnp.where(held | inside, 0, jnp.where(problem.free, extra_variance, jnp.nan))
