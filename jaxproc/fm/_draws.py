"""Predictions from many draws. With the draws side by side, one lookup of a feature serves them all."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.arrays.padding import close_bucket_size
from jaxproc.fm._predict import Params, by_order, scores_of
from jaxproc.fm._probit import class_probabilities
from jaxproc.fm._rows import Rows

# XLA vectorises the lookups only for a good many draws.
_FEWEST_DRAWS, _MOST_DRAWS = 8, 48
_MOST_NUMBERS = 1 << 24


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stack:
    """Several draws along the last axis of each part, or one draw as it is."""

    w0: Any
    w: Any
    """None for several draws, whose V holds the weights and the vectors of every order."""
    V: Any
    cutpoints: Any
    shares: Any
    """Each draw's weight in the mean over all the stacks: 0 for one that only fills the stack."""
    orders: tuple[int, ...] = field(default=(), metadata={"static": True})
    """For several draws, that of each factor."""


def stacks(draws: list[Any], n_entries: float = math.inf) -> list[Stack]:
    """Stacking copies the draws, so for few entries each stays alone."""
    _, w, V = draws[0].params
    most = min(_MOST_DRAWS, _MOST_NUMBERS // V.size) if n_entries >= len(w) else 1
    count = -(-len(draws) // -(-len(draws) // max(most, 1)))
    if count < _FEWEST_DRAWS:
        share = np.full(1, 1 / len(draws), w.dtype)
        return [Stack(own.params.w0, own.params.w, own.params.V, own.cutpoints, share) for own in draws]
    length = close_bucket_size(count)

    def stack(own: list[Any]) -> Stack:
        shares = ((np.arange(length) < len(own)) / len(draws)).astype(w.dtype)
        parts = [(draw.params, draw.cutpoints) for draw in own + own[-1:] * (length - len(own))]
        return _side_by_side(*jax.tree.map(lambda *each: np.stack(each), *parts), shares)

    return [stack(draws[start : start + length]) for start in range(0, len(draws), length)]


@jax.jit
def _side_by_side(params: Params, cutpoints: Array | None, shares: Array) -> Stack:
    params, cutpoints = jax.tree.map(lambda part: jnp.moveaxis(part, 0, -1), (params, cutpoints))
    orders = tuple(order for order, V in by_order(params) for _ in range(V.shape[1]))
    return Stack(params.w0, None, jnp.hstack([V for _, V in by_order(params)]), cutpoints, shares, orders)


@jax.jit
def scores(stack: Stack, rows: Rows) -> Float[Array, "n ... draws"]:
    if stack.w is None:
        return scores_of(stack.w0, [(stack.orders, stack.V)], rows)
    return scores_of(stack.w0, by_order(Params(stack.w0, stack.w, stack.V)), rows)[..., None]


@jax.jit
def responses(stack: Stack, rows: Rows) -> Float[Array, "n ... draws"]:
    """What predictions average: ŷ, or each class's probability."""
    return _responses(stack, rows, lambda results: results)


@partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})  # for CPUs that have such vectors
def part_of_mean(stack: Stack, rows: Rows) -> Float[Array, "n ..."]:
    return _responses(stack, rows, lambda results: jnp.matmul(results, stack.shares, precision=EXACT))


def _responses(stack: Stack, rows: Rows, over_draws: Callable[[Array], Array]) -> Array:
    if stack.cutpoints is None:
        return over_draws(scores(stack, rows))
    own = scores(stack, rows)
    own += 0 * own  # an infinite score must not pass for a probability of 0 or 1
    classes = class_probabilities(own, stack.cutpoints.reshape(-1, len(stack.shares)))
    return jnp.stack([over_draws(own) for own in classes], 1)
