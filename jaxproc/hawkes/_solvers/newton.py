"""Projected Newton's method with lower bounds, for the concave subproblems of all types at once.

The Newton decrement here is the gain that the quadratic model predicts for a step: gᵀH⁻¹g/2 if no bound is in the way.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.xla.backend import unfused
from jaxproc.hawkes._solvers.search import Weights
from jaxproc.hawkes._solvers.subproblem import Subproblem, m_step

_MAX_STEPS = 100
_STEP_LENGTHS = (1.0, 0.9, 0.6, 0.3, 0.1, 0.01)

# The objective is self-concordant, so under this decrement a full step is sure to gain about that much.
_SAFE_DECREMENT = 1e-3

# Where a kernel's gain is far below the best one's, it need only be known to this fraction of the difference.
_ROUGHNESS = 0.02


class Solution(NamedTuple):
    shares: Weights
    gain: Float[Array, ""]
    converged: Bool[Array, ""]


class _ActiveSet(NamedTuple):
    step: Array
    residual: Array
    """The quadratic's gradient at the step."""
    value: Array
    remaining: Array
    """What may still be gained."""
    blocked: Array
    number: Array | int


def solve(problem: Subproblem, shares: Weights, tolerance: Array, best_gain: Array) -> Solution:
    """Step until one more step is expected to gain less than `tolerance`."""

    def step(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        (shares, _, _), steps = carry
        gradient, direction, decrement, rates = newton_direction(problem, shares)
        length, gained = jax.lax.cond(
            decrement < _SAFE_DECREMENT,
            lambda: (jnp.ones_like(gradient[:, 0]), (gradient * direction).sum(1) / 2),
            lambda: _line_search(problem, rates, gradient, direction),
        )
        gain = problem.gain(shares, rates) + gained.sum()
        enough = jnp.maximum(tolerance, _ROUGHNESS * (best_gain - gain))
        return Solution(problem.project(shares + length[:, None] * direction), gain, decrement < enough), steps + 1

    def unfinished(carry: tuple[Solution, Array]) -> Array:
        solution, steps = carry
        return ~solution.converged & jnp.isfinite(solution.gain) & (steps < _MAX_STEPS)

    # Newton's method only doubles a share that is far too small, where one EM step puts its scale right.
    # With many features an EM step is also far cheaper, and a few of them save some of Newton's.
    em_steps = 1 + min(shares.shape[1] // 16, 12)
    shares = jax.lax.fori_loop(0, em_steps, lambda _, shares: em_update(problem, shares), problem.project(shares))
    start = Solution(shares, jnp.zeros((), shares.dtype), jnp.array(False))
    return jax.lax.while_loop(unfinished, step, (start, jnp.array(0)))[0]


def em_update(problem: Subproblem, shares: Weights) -> Weights:
    expected = shares * jnp.maximum(problem.gradient(shares) + problem.cost + problem.ridge * shares, 0)
    return problem.project(m_step(expected, problem.cost, problem.ridge))


def newton_direction(problem: Subproblem, shares: Weights) -> tuple[Weights, Weights, Float[Array, ""], Array]:
    """The gradient, the best step within the bounds by the quadratic model, its decrement, and the rates."""
    gradient, information, rates = problem.curvature(shares)
    direction, decrement = jax.vmap(_maximise_quadratic)(gradient, information, problem.lower - shares, problem.free)
    return gradient, direction, decrement.sum(), rates


def equilibrate(information: Array) -> tuple[Array, Array]:
    """Jacobi scaling: a scale for each feature, and the scaled matrix, just damped enough to have a Cholesky factor."""
    size, dtype = len(information), information.dtype
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diag(information), 1e-8))
    identity = jnp.eye(size, dtype=bool)
    damping = 4 * size * jnp.finfo(dtype).eps
    return scale, jnp.where(identity, 1 + damping, scale[:, None] * information * scale)


def solve_within(matrix: Array, chosen: Array, right: Array) -> Array:
    """Solve with the chosen rows and columns alone; the other unknowns are 0."""
    block = jnp.where(chosen[:, None] & chosen, matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
    return cho_solve(cho_factor(block, lower=True), jnp.where(chosen, right.T, 0).T)


def invert(information: Array, chosen: Array) -> tuple[Array, Array]:
    """The inverse over the chosen features, and the variance that each other one would have if added alone."""
    scale, matrix = equilibrate(information)
    inverse = solve_within(matrix, chosen, jnp.eye(len(matrix), dtype=matrix.dtype))
    unexplained = jnp.diag(matrix) - jnp.einsum("fi,ij,jf->f", matrix, inverse, matrix, precision=EXACT)
    alone = jnp.where(jnp.diag(information) > 0, scale**2 / jnp.maximum(unexplained, 0), jnp.inf)
    return scale[:, None] * inverse * scale, alone


def _maximise_quadratic(gradient: Array, information: Array, lower: Array, free: Array) -> tuple[Array, Array]:
    """The step ≥ lower that maximises gradient·step − step·information·step/2, and that maximum.

    This is an active-set method: each round takes a Newton step in the features that may move. The rounds
    touch no event, so settling the bounds here saves passes over the data.
    """
    scale, matrix = equilibrate(information)
    gradient, lower = jnp.where(free, gradient * scale, 0), jnp.where(free, lower / scale, 0)

    def improve(now: _ActiveSet) -> _ActiveSet:
        step, residual = now.step, now.residual
        movable = free & ~now.blocked & ((step > lower) | (residual > 0))
        direction = solve_within(matrix, movable, residual)
        # Lengths to try: the full one and shorter, and the one that just brings the next feature to its bound.
        to_bound = jnp.where((direction < 0) & (step > lower), (lower - step) / direction, jnp.inf)
        lengths = jnp.append(0.5 ** jnp.arange(7, dtype=step.dtype), jnp.minimum(to_bound.min(), 1))[:, None]
        trials = jnp.where(lengths >= to_bound, lower, jnp.maximum(step + lengths * direction, lower))
        moves = trials - step
        products = jnp.matmul(moves, matrix, precision=EXACT)
        gains = (moves * (residual - products / 2)).sum(1)
        best = jnp.where(gains.max() > 0, jnp.argmax(gains), -1)
        step, residual = trials[best], residual - products[best]

        # A feature on its bound that the step would push through it sits out, until the others have settled.
        pushed = (direction < 0) & (now.step <= lower)
        settled = ~pushed.any() & (to_bound.min() >= 1)
        alone = jnp.where(free, jnp.maximum(residual, lower - step), 0)
        best_alone = (alone * (residual - alone / 2)).max()
        remaining = jnp.maximum(best_alone, (now.residual * direction).sum() / 2 - gains[best])
        taken = gains[best] >= 0
        step, residual = jnp.where(taken, step, now.step), jnp.where(taken, residual, now.residual)
        value = now.value + jnp.where(taken, gains[best], 0)
        return _ActiveSet(step, residual, value, remaining, ~settled & (now.blocked | pushed), now.number + 1)

    def unfinished(now: _ActiveSet) -> Array:
        return (now.remaining > 0.01 * now.value + 1e-9) & (now.number < 20 + 4 * len(gradient))

    zero = jnp.zeros((), gradient.dtype)
    end = jax.lax.while_loop(unfinished, improve, _ActiveSet(0 * gradient, gradient, zero, zero + 1, free & False, 0))
    # A step to the bound overshoots it a little, so that rounding cannot leave a share just above it.
    return jnp.where(end.step <= lower, 1 + 1e-6, 1) * end.step * scale, end.value + end.remaining


def _line_search(problem: Subproblem, rates: Array, gradient: Weights, direction: Weights) -> tuple[Array, Array]:
    """Backtrack to each type's best step length. Its gain is summed from changes, so that float32 can resolve it."""
    change, lengths = problem.combine(direction) / rates, jnp.array(_STEP_LENGTHS, rates.dtype)
    slope, ridge_curvature = (gradient * direction).sum(1), (problem.ridge * direction**2).sum(1)

    def try_shorter(carry: tuple[Array, ...]) -> tuple[Array, Array, Array, Array]:
        best_length, best, _, number = carry
        length = lengths[number]
        by_tile = unfused(partial(jnp.sum, axis=-1))(jnp.log1p(length * change) - length * change)
        gain = problem.tiling.sum_by_type(by_tile) + length * slope - length**2 * ridge_curvature / 2
        better = gain > best
        # The gain is concave, so it has passed its peak once it falls. Newton's own step should gain half the slope.
        passed = ((gain < best) & (best > 0)) | (slope <= 0) | (jnp.abs(gain - slope / 2) < 0.01 * slope)
        return jnp.where(better, length, best_length), jnp.where(better, gain, best), passed.all(), number + 1

    start = jnp.zeros_like(slope), jnp.zeros_like(slope), jnp.array(False), jnp.array(0)
    return jax.lax.while_loop(lambda carry: ~carry[2] & (carry[3] < len(lengths)), try_shorter, start)[:2]
