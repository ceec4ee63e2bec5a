"""What earlier events add to each event's intensity, in time linear in the events.

R[i,v] = Σ{j: tⱼ<tᵢ, sⱼ=v} β·exp(−β(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j]
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jaxproc._core.indexing import EXACT, look_up, take
from jaxproc._core.padding import from_blocks, in_blocks
from jaxproc._core.slabs import scan_slabs
from jaxproc.hawkes._clock import Clock
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._marks import SparseMarks
from jaxproc.hawkes._recurrence import Memory, Past, faded_sums, inherit

# XLA's CPU back end compiles a loop into one native function if its body touches under about 1 KiB.
# That allows a state of this many bytes over the unrolled steps.
_NATIVE_LOOP_BYTES = 96

Visit = Callable[[Any, Float[Array, "rows components types"], Any, Array], tuple[Any, Any]]


def sweep(decays: Float[Array, " components"], events: Events, visit: Visit, carry: Any, columns: Any) -> Any:
    """Thread `visit(carry, R, columns, real)` through slabs of R and of `columns`, as `scan_slabs` does."""
    marks, n_types = events.marks, events.n_types
    if isinstance(marks, SparseMarks):
        sums = jax.lax.map(lambda decay: decay * _through_sparse_marks(decay, events, marks), decays)
        return visit(carry, sums.swapaxes(0, 1), columns, jnp.ones(len(events), bool))

    def run(carries: tuple[Past, Any], slab: Any, real: Array) -> tuple[Any, Any]:
        clock, types, sizes, marks, columns = slab
        sources = types + 1, sizes
        form = _without_marks if marks is None else partial(_through_dense_marks, marks=marks)
        pasts, sums = jax.vmap(lambda decay, past: form(decay, past, clock, sources))(decays, carries[0])
        carry, results = visit(carries[1], (decays[:, None, None] * sums).swapaxes(0, 1), columns, real)
        return (pasts, carry), results

    shape = (n_types,) if marks is None else (n_types, marks.shape[1])
    pasts = jax.vmap(lambda _: Past.empty(events.clock, shape))(decays)
    rows = events.clock, events.types, events.sizes, marks, columns
    (_, carry), results = scan_slabs(run, (pasts, carry), rows, len(decays) * sum(shape))
    return carry, results


def excitation(decay: Float[Array, ""], adjacency: Float[Array, "types types"], events: Events) -> Array:
    """A[sᵢ]·R[i] for each event."""
    if events.marks is None:
        return _unmarked(decay, decay * adjacency.T, events.clock, events.sizes, events.types)
    return excitation_through_sums(decay, adjacency, events)


def excitation_through_sums(decay: Float[Array, ""], adjacency: Array, events: Events) -> Array:
    """`excitation` by way of R, which keeps float32's full accuracy however long the memory is."""

    def weigh(_: None, sums: Array, types: Array, real: Array) -> tuple[None, Array]:
        return None, (look_up(adjacency, types) * sums[:, 0]).sum(-1)

    return sweep(decay[None], events, weigh, None, events.types)[1]


def _one_hot(sources: tuple[Array, Array | None], memory: Memory) -> Array:
    """A source is a type counted from 1, so that 0 is nothing, and a size."""
    types, sizes = sources
    one_hot = (types[..., None] == jnp.arange(1, len(memory.total) + 1)).astype(memory.total.dtype)
    return one_hot if sizes is None else one_hot * sizes[..., None]


def _without_marks(decay: Array, past: Past, clock: Clock, sources: Any) -> tuple[Past, Array]:
    now, sums = faded_sums(decay, past, clock, sources, lambda source: Memory.of_event(_one_hot(source, past.memory)))
    return now, sums.earlier


def _through_sparse_marks(decay: Array, events: Events, marks: SparseMarks) -> Array:
    """Each mark column is an unmarked sequence of its own, made of the events that have it."""
    rows, columns, values = (take(part, marks.by_column) for part in (marks.rows, marks.columns, marks.values))
    clock = jax.tree.map(lambda part: take(part, rows), events.clock)
    restarts = (jnp.diff(columns, prepend=0) != 0) | ~clock.since(clock.previous()).reaches
    clock = clock._replace(sequence=jnp.cumsum(restarts))
    sources = (take(events.types, rows) + 1, values if events.sizes is None else values * take(events.sizes, rows))

    def run(carry: tuple[Past, Array], slab: Any, real: Array) -> tuple[tuple[Past, Array], None]:
        clock, sources, rows, values = slab
        past, sums = _without_marks(decay, carry[0], clock, sources)
        return (past, carry[1].at[rows].add((real * values)[:, None] * sums)), None

    empty = Past.empty(clock, (events.n_types,)), jnp.zeros((len(events), events.n_types), events.dtype)
    return scan_slabs(run, empty, (clock, sources, rows, values), events.n_types)[0][1]


def _through_dense_marks(decay: Array, past: Past, clock: Clock, sources: Any, marks: Array) -> tuple[Past, Array]:
    """Pair by pair inside short chunks, and through a (types, width) memory between them."""
    size = len(marks)
    length = min(size, max(32, min(2 * len(past.memory.total), 128)))
    clock, marks = clock.in_blocks(length), in_blocks(marks, length)
    sources = in_blocks(_one_hot(sources, past.memory), length)
    einsum = partial(jnp.einsum, precision=EXACT)

    fades = clock.at(jnp.s_[:, :, None]).since(clock.at(jnp.s_[:, None, :])).strict_fade(decay)
    near = einsum("cij,cjv->civ", einsum("cid,cjd->cij", marks, marks) * fades, sources)

    until_last = clock.at(jnp.s_[:, -1:]).since(clock)
    left = Memory(until_last.strict_fade(decay), until_last.fade(decay))
    own = jax.tree.map(lambda fade: einsum("cvj,cjd->cvd", sources.mT * fade[:, None], marks), left)
    past, inherited, since = inherit(decay, past, clock, own)
    seen = jax.tree.map(lambda state: einsum("cid,cvd->civ", marks, state), inherited)
    return past, from_blocks(near + seen.after(since.fade(decay), since.tied).earlier, size)


def _by_target(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array, unroll: int = 0) -> Array:
    """The memory is each target type's excitation, and an event adds its own type's row of `jumps`.

    A positive `unroll` asks for one loop over all the events, in place of lanes.
    """

    def write(event: tuple[Array, Array | None]) -> Memory:
        jump, size = take(jumps, event[0]), event[1]
        return Memory.of_event(jump if size is None else size * jump)

    def run(past: Past, slab: Any, real: Array) -> tuple[Past, Array]:
        clock, sizes, types = slab
        past, sums = faded_sums(decay, past, clock, (types, real * (1 if sizes is None else sizes)), write, types)
        return past, sums.earlier

    past = Past.empty(clock, (len(jumps),))
    if unroll:
        return faded_sums(decay, past, clock, (types, sizes), write, types, True, unroll)[1].earlier
    return scan_slabs(run, past, (clock, sizes, types), 4)[1]


@jax.custom_jvp
def _unmarked(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    """On the CPU, one native loop over all events beats lanes while the memory is small."""
    unroll = min(2, _NATIVE_LOOP_BYTES // (len(jumps) * jumps.dtype.itemsize))
    return jax.lax.platform_dependent(
        decay, jumps, clock, sizes, types, cpu=partial(_by_target, unroll=unroll), default=_by_target
    )


@partial(_unmarked.defjvp, symbolic_zeros=True)
def _unmarked_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """Derivatives for which reverse mode stores no states.

    The sum is linear in the jumps and in the sizes. Delaying a parent by dt multiplies its size by 1 + β·dt,
    and delaying a child multiplies its sum by 1 − β·dt. β is one number, so forward mode serves it.
    """
    decay, jumps, clock, sizes, types = primals
    d_decay, d_jumps, d_clock, d_sizes, _ = tangents

    def moves(tangent: Any) -> bool:
        return tangent is not None and not isinstance(tangent, SymbolicZero)

    if moves(d_decay):
        value, slope = jax.jvp(lambda rate: _by_target(rate, *primals[1:]), (decay,), (jnp.ones_like(decay),))
        change = slope * d_decay
    else:
        value = _by_target(*primals)
        change = jnp.zeros_like(value)
    if moves(d_jumps):
        change += _by_target(decay, d_jumps, clock, sizes, types)
    parent_changes = [d_sizes] if moves(d_sizes) else []
    for delay in filter(moves, d_clock[:2]):
        parent_changes.append(decay * delay * (1 if sizes is None else sizes))
        change -= decay * delay * value
    if parent_changes:
        change += _by_target(decay, jumps, clock, sum(parent_changes[1:], parent_changes[0]), types)
    return value, change
