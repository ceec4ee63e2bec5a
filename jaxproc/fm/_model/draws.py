"""Predictions from many draws. With the draws side by side, one lookup of a feature serves them all."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import EXACT
from jaxproc.fm._model.predict import Params, by_order, terms_of_rows
from jaxproc.fm._model.rows import Rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stack:
    """Several draws along the last axis of each array, or one draw as it is."""

    w0: Float[Array, "*draws"]
    w: Float[Array, " features"] | None
    """None for several draws, whose V holds the weights and the vectors of every order."""
    V: Array
    cutpoints: Float[Array, "classes-1 *draws"] | None
    draw_weights: jax.typing.ArrayLike
    """Each draw's weight in the mean over all the stacks: 0 for one that only fills the stack."""
    orders: tuple[int, ...] = field(default=(), metadata={"static": True})
    """For several draws, that of each factor."""


@jax.jit
def side_by_side(params: Params[Array], cutpoints: Array | None, draw_weights: Array) -> Stack:
    """From draws along a first axis."""
    params, cutpoints = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (params, cutpoints))
    orders = tuple(order for order, V in by_order(params) for _ in range(V.shape[1]))
    return Stack(params.w0, None, jnp.hstack([V for _, V in by_order(params)]), cutpoints, draw_weights, orders)


@jax.jit
def scores(stack: Stack, rows: Rows) -> Float[Array, "n ... draws"]:
    if stack.w is None:
        return stack.w0 + terms_of_rows([(stack.orders, stack.V)], rows)
    return (stack.w0 + terms_of_rows(by_order(Params(stack.w0, stack.w, stack.V)), rows))[..., None]


@jax.jit
def responses(stack: Stack, rows: Rows) -> Float[Array, "n ... draws"]:
    return rows.likelihood.response(scores(stack, rows), stack.cutpoints)


@partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})  # for CPUs that have such vectors
def weighted_response(stack: Stack, rows: Rows) -> Float[Array, "n ..."]:
    """This stack's term in the mean response over all the draws."""
    weighted_sum = partial(jnp.matmul, b=stack.draw_weights, precision=EXACT)
    return rows.likelihood.response(scores(stack, rows), stack.cutpoints, weighted_sum)
