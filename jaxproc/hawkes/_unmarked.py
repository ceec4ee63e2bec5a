"""The excitation of unmarked events, which needs no R: the memory is each target type's excitation.

y[i] = Σ{j: tⱼ<tᵢ} exp(−β(tᵢ−tⱼ)) · size[j] · jumps[sⱼ,sᵢ],    jumps = β·Aᵀ
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, bins_for, take
from jaxproc._core.xla.backend import on_cpu
from jaxproc._core.xla.derivatives import moves, with_transpose
from jaxproc._core.xla.native import native
from jaxproc.hawkes._clock import Clock
from jaxproc.hawkes._loops import excitation_loop, pulls_loop
from jaxproc.hawkes._recurrence import Memory, Past, faded_sums, signed_fades

# On an accelerator, the derivative of a lookup in so few rows would serialise on atomic adds.
_MOST_TYPES_BY_PRODUCT = 128


@jax.custom_jvp
def unmarked_excitation(
    decay: Float[Array, ""],
    jumps: Float[Array, "types types"],
    clock: Clock,
    sizes: Array | None,
    types: Int[Array, " n"],
) -> Float[Array, " n"]:
    if on_cpu():
        return native(excitation_loop)(signed_fades(decay, clock.since(clock.previous())), jumps, sizes, types)
    return _in_lanes(decay, jumps, clock, sizes, types)


@partial(unmarked_excitation.defjvp, symbolic_zeros=True)
def _jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """Derivatives for which reverse mode stores no states.

    The sum is linear in the jumps and in the sizes. Delaying a parent by dt multiplies its size by 1 + β·dt,
    and delaying a child multiplies its sum by 1 − β·dt. β is one number, so forward mode serves it.
    """
    decay, jumps, clock, sizes, types = primals
    d_decay, d_jumps, d_clock, d_sizes, _ = tangents
    if moves(d_decay):
        value, slope = _with_slope(*primals)
        change = slope * d_decay
    else:
        value = unmarked_excitation(*primals)
        change = jnp.zeros_like(value)
    if moves(d_jumps):
        change += _linear_in_jumps(decay, d_jumps, clock, sizes, types)
    parent_changes = [d_sizes] if moves(d_sizes) else []
    for delay in filter(moves, d_clock[:2]):
        parent_changes.append(decay * delay * (1 if sizes is None else sizes))
        change -= decay * delay * value
    if parent_changes:
        change += _in_lanes(decay, jumps, clock, sum(parent_changes[1:], parent_changes[0]), types)
    return value, change


def _with_slope(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> tuple[Array, Array]:
    def along_decay(function: Callable[[Array], Array]) -> tuple[Array, Array]:
        return jax.jvp(function, (decay,), (jnp.ones_like(decay),))

    def both(fades: Array, slopes: Array, *others: Any) -> tuple[Array, Array]:
        return jax.jvp(lambda fades: excitation_loop(fades, *others), (fades,), (slopes,))

    if not on_cpu():
        return along_decay(lambda decay: _in_lanes(decay, jumps, clock, sizes, types))
    return native(both)(*along_decay(partial(signed_fades, lags=clock.since(clock.previous()))), jumps, sizes, types)


def _linear_in_jumps(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    in_lanes = partial(_in_lanes, decay, clock=clock, sizes=sizes, types=types)
    if not on_cpu():
        return in_lanes(jumps)
    fades, n_types = signed_fades(decay, clock.since(clock.previous())), len(jumps)

    def transpose(weights: Array) -> Array:
        bins, places = bins_for(types, n_types, (n_types,), weights.dtype, 256 * n_types)
        return native(pulls_loop)(fades, sizes, types, weights, bins, places).reshape(-1, *jumps.shape).sum(0).T

    return with_transpose(in_lanes, lambda jumps: native(excitation_loop)(fades, jumps, sizes, types), transpose, jumps)


def _in_lanes(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    def write(event: tuple[Array, Array]) -> Memory:
        kind, size = event
        if on_cpu() or len(jumps) > _MOST_TYPES_BY_PRODUCT:
            return Memory.of_event(take(jumps, kind), size)
        return Memory.of_event(
            jnp.matmul(jax.nn.one_hot(kind, len(jumps), dtype=jumps.dtype), jumps, precision=EXACT), size
        )

    def run(past: Past, chunk: Any, real: Array) -> tuple[Past, Array]:
        clock, sizes, types = chunk
        past, sums = faded_sums(decay, past, clock, (types, real * (1 if sizes is None else sizes)), write, types)
        return past, sums.earlier

    return scan_chunks(run, Past.empty(clock, (len(jumps),)), (clock, sizes, types), 4)[1]
