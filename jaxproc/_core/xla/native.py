"""A loop of many small steps, compiled for the CPU as one function. Otherwise each operation pays a dispatch.

XLA does this by itself for the very smallest loops, which it marks with the attributes below. Without them the
results are the same, and only come more slowly. A derivative or a batch of such a loop would hold scatters, which
a native function cannot. So this is a primitive, with derivatives from the plain loop, and a batch as a sequence.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from jaxproc._core.types import PyTree
from jaxproc._core.xla.derivatives import jvp_of_moving

_ATTRIBUTES = {"inlineable": "false", "xla_cpu_small_call": "true"}


def native[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """The function must hold no `cond`, scatter, sort, or large sum or matrix product."""

    def call(*arguments: PyTree) -> Result:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _native.bind(*traced.consts, *jax.tree.leaves(arguments), body=traced.jaxpr)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _plain(*operands: Array, body: Jaxpr) -> list[Array]:
    return jax.core.eval_jaxpr(body, operands[: len(body.constvars)], *operands[len(body.constvars) :])


def _marked(*operands: Array, body: Jaxpr) -> list[Array]:
    """XLA aborts on a native function that does not use one of its arguments.

    So they are also among its results, and a barrier keeps a constant one from being moved inside.
    """
    whole = xla_metadata_call(lambda *arguments: (_plain(*arguments, body=body), arguments), **_ATTRIBUTES)
    return jax.lax.optimization_barrier(whole(*jax.lax.optimization_barrier(operands)))[0]


def _lower_for_cpu(context: mlir.LoweringRuleContext, *operands: object, body: Jaxpr) -> Any:
    """Where XLA shares work between devices itself, it may put an exchange inside the loop, which cannot compile."""
    axes: Any = context.module_context.axis_context
    on_each_shard = hasattr(axes, "mesh") and len(axes.manual_axes) == len(axes.mesh.shape)
    alone = on_each_shard or getattr(axes, "num_devices", None) == 1
    return mlir.lower_fun(_marked if alone else _plain)(context, *operands, body=body)


def _derivative(primals: PyTree, tangents: PyTree, body: Jaxpr) -> tuple[PyTree, PyTree]:
    return jvp_of_moving(partial(_plain, body=body), primals, tangents)


def _batched(operands: Sequence[Array], axes: Sequence[int | None], body: Jaxpr) -> tuple[list[Array], list[int]]:
    mapped = {place: jnp.moveaxis(operands[place], axis, 0) for place, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(lambda item: _native.bind(*(dict(enumerate(operands)) | item).values(), body=body), mapped)
    return results, [0] * len(results)


_native = Primitive("native_loop")
_native.multiple_results = True
_native.def_impl(_plain)
_native.def_abstract_eval(lambda *_, body: [result.aval for result in body.outvars])
mlir.register_lowering(_native, mlir.lower_fun(_plain))
mlir.register_lowering(_native, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[_native] = _derivative
batching.primitive_batchers[_native] = _batched
