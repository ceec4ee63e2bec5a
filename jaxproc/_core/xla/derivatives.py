"""Pieces of hand-written derivative rules that must themselves be differentiable, to any order."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.interpreters.ad import Zero
from jaxtyping import Array

from jaxproc._core.types import PyTree

type Map = Callable[[Array], Array]


def moves(tangent: PyTree) -> bool:
    """Whether any part of a tangent may differ from 0."""
    return not all(map(_is_zero, jax.tree.leaves(tangent, _is_zero)))


def _is_zero(tangent: object) -> bool:
    return isinstance(tangent, SymbolicZero | Zero)


def jvp_of_moving(function: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.jvp` for tangents with symbolic zeros, which cost nothing."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {place: leaf for place, leaf in enumerate(jax.tree.leaves(tangents, _is_zero)) if moves(leaf)}

    def of_moving(varied: dict[int, Array]) -> PyTree:
        return function(*jax.tree.unflatten(structure, (varied.get(place, leaf) for place, leaf in enumerate(leaves))))

    return jax.jvp(of_moving, ({place: leaves[place] for place in moving},), (moving,))


def with_derivatives_of[Result](plain: Callable[..., Result], fast: Callable[..., Result]) -> Callable[..., Result]:
    """`fast`, but differentiated as `plain`, which gives the same results."""
    function = jax.custom_jvp(fast)
    function.defjvp(partial(jvp_of_moving, plain), symbolic_zeros=True)
    return function


def with_transpose(plain: Map, fast: Map, transpose: Map, x: Array) -> Array:
    """The linear map `fast(x)`, with a transpose of our own. Its derivatives are those of `plain`, the same map.

    Of JAX's ways to supply a transpose, only a linear solve keeps `jvp` and `hessian`. So this solves for (x, Lx)
    in the system whose matrix takes (a, b) to (a, b − La).
    """
    return jax.lax.custom_linear_solve(
        lambda pair: (pair[0], pair[1] - plain(pair[0])),
        (x, jnp.broadcast_to(x.ravel()[:0].sum(), jax.eval_shape(fast, x).shape)),  # zeros that are linear in x
        solve=lambda _, pair: (pair[0], pair[1] + fast(pair[0])),
        transpose_solve=lambda _, pair: (pair[0] + transpose(pair[1]), pair[1]),
    )[1]
