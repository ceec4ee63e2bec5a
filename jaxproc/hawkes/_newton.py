"""Newton's method with lower bounds, for the concave problems of all types at once."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.xla.backend import unfused
from jaxproc.hawkes._em import maximise
from jaxproc.hawkes._problem import Problem, Weights

_MAX_STEPS = 100
_STEP_LENGTHS = (1.0, 0.9, 0.6, 0.3, 0.1, 0.01)

# The objective is self-concordant, so a step that promises this little is sure to gain about that much.
_SURE_PROMISE = 1e-3

# Where a shape's gain is far below the best one's, it need only be known to this part of the difference.
_ROUGHNESS = 0.02


class Solution(NamedTuple):
    shares: Weights
    gain: Float[Array, ""]
    converged: Bool[Array, ""]


class _Round(NamedTuple):
    step: Array
    slope: Array
    value: Array
    left: Array
    """What may still be gained."""
    barred: Array
    number: Any


def solve(problem: Problem, shares: Weights, tolerance: Any, best_gain: Any) -> Solution:
    """Step until one more step is expected to gain less than `tolerance`."""

    def step(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        (shares, _, _), steps = carry
        gradient, direction, promise, rates = newton_direction(problem, shares)
        length, gained = jax.lax.cond(
            promise < _SURE_PROMISE,
            lambda: (jnp.ones_like(gradient[:, 0]), (gradient * direction).sum(1) / 2),
            lambda: _line_search(problem, rates, gradient, direction),
        )
        gain = problem.gain(shares, rates) + gained.sum()
        enough = jnp.maximum(tolerance, _ROUGHNESS * (best_gain - gain))
        return Solution(problem.admit(shares + length[:, None] * direction), gain, promise < enough), steps + 1

    def unfinished(carry: tuple[Solution, Array]) -> Array:
        solution, steps = carry
        return ~solution.converged & jnp.isfinite(solution.gain) & (steps < _MAX_STEPS)

    # Newton's method only doubles a share that is far too small, where one EM step puts its scale right.
    # With many features an EM step is also far cheaper, and a few of them save some of Newton's.
    em_steps = 1 + min(shares.shape[1] // 16, 12)
    shares = jax.lax.fori_loop(0, em_steps, lambda _, shares: em_update(problem, shares), problem.admit(shares))
    start = Solution(shares, jnp.zeros((), shares.dtype), jnp.array(False))
    return jax.lax.while_loop(unfinished, step, (start, jnp.array(0)))[0]


def em_update(problem: Problem, shares: Weights) -> Weights:
    expected = shares * jnp.maximum(problem.gradient(shares) + problem.price + problem.ridge * shares, 0)
    return problem.admit(maximise(expected, problem.price, problem.ridge))


def newton_direction(problem: Problem, shares: Weights) -> tuple[Weights, Weights, Float[Array, ""], Array]:
    """The gradient, the best step within the bounds by the quadratic model, its promised gain, and the rates."""
    gradient, information, rates = problem.curvature(shares)
    direction, promise = jax.vmap(_maximise_quadratic)(gradient, information, problem.lower - shares, problem.free)
    return gradient, direction, promise.sum(), rates


def standardise(information: Array) -> tuple[Array, Array]:
    """A scale for each feature, and the matrix in those scales, just damped enough to have a Cholesky factor."""
    size, dtype = len(information), information.dtype
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diag(information), 1e-8))
    identity = jnp.eye(size, dtype=bool)
    damping = 4 * size * jnp.finfo(dtype).eps
    return scale, jnp.where(identity, 1 + damping, scale[:, None] * information * scale)


def solve_within(matrix: Array, chosen: Array, right: Array) -> Array:
    """Solve with the chosen rows and columns alone; the other unknowns are 0."""
    block = jnp.where(chosen[:, None] & chosen, matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
    return cho_solve(cho_factor(block, lower=True), jnp.where(chosen, right.T, 0).T)


def _maximise_quadratic(gradient: Array, information: Array, lowest: Array, free: Array) -> tuple[Array, Array]:
    """The step ≥ lowest that maximises gradient·step − step·information·step/2, and that maximum.

    Each round takes a Newton step in the features that may move. The rounds touch no event, so settling the
    bounds here saves passes over the data.
    """
    scale, matrix = standardise(information)
    gradient, lowest = jnp.where(free, gradient * scale, 0), jnp.where(free, lowest / scale, 0)

    def improve(now: _Round) -> _Round:
        step, slope = now.step, now.slope
        movable = free & ~now.barred & ((step > lowest) | (slope > 0))
        heading = solve_within(matrix, movable, slope)
        # Lengths to try: the full one and shorter, and the one that just brings the next feature to its bound.
        to_bound = jnp.where((heading < 0) & (step > lowest), (lowest - step) / heading, jnp.inf)
        lengths = jnp.append(0.5 ** jnp.arange(7, dtype=step.dtype), jnp.minimum(to_bound.min(), 1))[:, None]
        trials = jnp.where(lengths >= to_bound, lowest, jnp.maximum(step + lengths * heading, lowest))
        moves = trials - step
        bends = jnp.matmul(moves, matrix, precision=EXACT)
        gains = (moves * (slope - bends / 2)).sum(1)
        best = jnp.where(gains.max() > 0, jnp.argmax(gains), -1)
        step, slope = trials[best], slope - bends[best]

        # A feature on its bound that the step would push through it sits out, until the others have settled.
        pushed = (heading < 0) & (now.step <= lowest)
        settled = ~pushed.any() & (to_bound.min() >= 1)
        alone = jnp.where(free, jnp.maximum(slope, lowest - step), 0)
        left = jnp.maximum((alone * (slope - alone / 2)).max(), (now.slope * heading).sum() / 2 - gains[best])
        taken = gains[best] >= 0
        return _Round(
            step=jnp.where(taken, step, now.step),
            slope=jnp.where(taken, slope, now.slope),
            value=now.value + jnp.where(taken, gains[best], 0),
            left=left,
            barred=~settled & (now.barred | pushed),
            number=now.number + 1,
        )

    def unfinished(now: _Round) -> Array:
        return (now.left > 0.01 * now.value + 1e-9) & (now.number < 20 + 4 * len(gradient))

    zero = jnp.zeros((), gradient.dtype)
    end = jax.lax.while_loop(unfinished, improve, _Round(0 * gradient, gradient, zero, zero + 1, free & False, 0))
    # A step to the bound overshoots it a little, so that rounding cannot leave a share just above it.
    return jnp.where(end.step <= lowest, 1 + 1e-6, 1) * end.step * scale, end.value + end.left


def _line_search(problem: Problem, rates: Array, gradient: Weights, direction: Weights) -> tuple[Array, Array]:
    """Each type's best step length and its gain, summed from changes so that float32 can resolve it."""
    change, lengths = problem.combine(direction) / rates, jnp.array(_STEP_LENGTHS, rates.dtype)
    slope, bend = (gradient * direction).sum(1), (problem.ridge * direction**2).sum(1)

    def try_shorter(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        best_length, best, _, number = carry
        length = lengths[number]
        by_tile = unfused(partial(jnp.sum, axis=-1))(jnp.log1p(length * change) - length * change)
        gain = problem.tiling.sum_by_type(by_tile) + length * slope - length**2 * bend / 2
        better = gain > best
        # The gain is concave, so it has passed its peak once it falls. Newton's own step should gain half the slope.
        passed = ((gain < best) & (best > 0)) | (slope <= 0) | (jnp.abs(gain - slope / 2) < 0.01 * slope)
        return jnp.where(better, length, best_length), jnp.where(better, gain, best), passed.all(), number + 1

    start = jnp.zeros_like(slope), jnp.zeros_like(slope), jnp.array(False), 0
    return jax.lax.while_loop(lambda carry: ~carry[2] & (carry[3] < len(lengths)), try_shorter, start)[:2]
