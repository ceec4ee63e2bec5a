"""What earlier events add to each event's intensity, in time linear in the events.

R[i,v] = Σ{j: tⱼ<tᵢ, sⱼ=v} β·exp(−β(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j]
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, look_up, take
from jaxproc._core.arrays.padding import from_blocks, in_blocks
from jaxproc._core.xla.backend import on_cpu, unfused
from jaxproc._core.xla.derivatives import jvp_of_moving, moves, with_derivatives_of
from jaxproc._core.xla.native import native
from jaxproc.hawkes._boundary import felt, past_of_shard
from jaxproc.hawkes._clock import Clock
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._loops import sums_loop
from jaxproc.hawkes._marks import SparseMarks, project
from jaxproc.hawkes._recurrence import Memory, Past, faded_sums, gaps, inherit, lags_since_last_block, signed_fades
from jaxproc.hawkes._unmarked import unmarked_excitation

Visit = Callable[[Any, Float[Array, "rows components types"], Any, Array], tuple[Any, Any]]


def sweep(decays: Float[Array, " components"], events: Events, visit: Visit, carry: Any, columns: Any) -> Any:
    """Thread `visit(carry, R, columns, real)` through chunks of R and of `columns`, as `scan_chunks` does."""
    marks, n_types = events.marks, events.n_types
    if isinstance(marks, SparseMarks):
        sums = jax.lax.map(lambda decay: decay * _through_sparse_marks(decay, events, marks), decays)
        return visit(carry, sums.swapaxes(0, 1), columns, jnp.ones(len(events), bool))

    def run(carries: tuple[Past, Any], chunk: Any, real: Array) -> tuple[Any, Any]:
        clock, types, sizes, marks, columns = chunk
        sources = types + 1, sizes
        form = _without_marks if marks is None else partial(_through_dense_marks, marks=marks)
        pasts, sums = jax.vmap(lambda decay, past: form(decay, past, clock, sources))(decays, carries[0])
        carry, results = visit(carries[1], (decays[:, None, None] * sums).swapaxes(0, 1), columns, real)
        return (pasts, carry), results

    def start(decay: Array) -> Past:
        past = past_of_shard(decay, events)
        return past._replace(memory=jax.tree.map(lambda sums: sums.reshape(shape), past.memory))

    shape = (n_types,) if marks is None else (n_types, marks.shape[1])
    pasts = jax.vmap(start)(decays)
    rows = events.clock, events.types, events.sizes, marks, columns
    (_, carry), results = scan_chunks(run, (pasts, carry), rows, len(decays) * sum(shape))
    return carry, results


def excitation(decay: Float[Array, ""], adjacency: Float[Array, "types types"], events: Events) -> Array:
    """A[sᵢ]·R[i] for each event."""
    if events.marks is not None:
        return _marked_excitation(decay, adjacency, events)

    def read(sums: Array) -> Array:
        return look_up(decay * jnp.matmul(adjacency, sums[:, 0], precision=EXACT), events.types)

    own = unmarked_excitation(decay, decay * adjacency.T, events.clock, events.sizes, events.types)
    return own + felt(decay, events, read) if events.shards else own


def excitation_through_sums(decay: Float[Array, ""], adjacency: Array, events: Events) -> Array:
    """`excitation` by way of R, which keeps float32's full accuracy however long the memory is."""
    return _with_sums(decay, adjacency, events)[0]


def _with_sums(decay: Array, adjacency: Array, events: Events) -> tuple[Array, Float[Array, "n types"]]:
    def weigh(_: None, sums: Array, types: Array, real: Array) -> tuple[None, Any]:
        return None, (_weighed(adjacency, types, sums[:, 0]), sums[:, 0])

    return sweep(decay[None], events, weigh, None, events.types)[1]


def _weighed(adjacency: Array, types: Array, sums: Array) -> Array:
    return jnp.matmul(look_up(adjacency, types) * sums, jnp.ones(len(adjacency), sums.dtype), precision=EXACT)


_marked_excitation = jax.custom_jvp(excitation_through_sums)


@partial(_marked_excitation.defjvp, symbolic_zeros=True)
def _marked_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """While the events stay put there is no backward pass: A's derivative is R, and forward mode serves β."""
    (decay, adjacency, events), (d_decay, d_adjacency, d_events) = primals, tangents
    if moves(d_events):
        return jvp_of_moving(excitation_through_sums, primals, tangents)
    at_decay = partial(_with_sums, adjacency=adjacency, events=events)
    (value, sums), (slope, _) = jax.jvp(at_decay, (decay,), (jnp.ones_like(decay),))
    change = slope * d_decay if moves(d_decay) else jnp.zeros_like(value)
    return value, change + _weighed(d_adjacency, events.types, sums) if moves(d_adjacency) else change


def _one_hot(sources: tuple[Array, Array | None], memory: Memory) -> Array:
    """A source is a type counted from 1, so that 0 is nothing, and a size."""
    types, sizes = sources
    one_hot = (types[..., None] == jnp.arange(1, len(memory.total) + 1)).astype(memory.total.dtype)
    return one_hot if sizes is None else one_hot * sizes[..., None]


def _without_marks(decay: Array, past: Past, clock: Clock, sources: Any) -> tuple[Past, Array]:
    return with_derivatives_of(_in_lanes, _lane_by_lane if on_cpu() else _in_lanes)(decay, past, clock, sources)


def _in_lanes(decay: Array, past: Past, clock: Clock, sources: Any) -> tuple[Past, Array]:
    now, sums = faded_sums(decay, past, clock, sources, lambda source: Memory.of_event(_one_hot(source, past.memory)))
    return now, sums.earlier


def _lane_by_lane(decay: Array, past: Past, clock: Clock, sources: Any) -> tuple[Past, Array]:
    size = len(clock.high)
    length = next((own for own in (256, 200, 128, 100) if size % own == 0), 256)  # padding would slow each pass
    fades = in_blocks(unfused(signed_fades)(decay, gaps(past, clock)), length, constant_values=-1)
    long_fades = signed_fades(decay, lags_since_last_block(past, clock.in_blocks(length)))
    lanes = fades, long_fades, jax.tree.map(lambda part: in_blocks(part, length), sources)
    memory, sums = native(sums_loop)(past.memory, lanes)
    return Past(memory, clock.at(-1)), from_blocks(sums, size)


def _through_sparse_marks(decay: Array, events: Events, marks: SparseMarks) -> Array:
    """Each mark column is an unmarked sequence of its own, made of the events that have it."""
    rows, columns, values = (take(part, marks.by_column) for part in (marks.rows, marks.columns, marks.values))
    clock = jax.tree.map(lambda part: take(part, rows), events.clock)
    restarts = (jnp.diff(columns, prepend=0) != 0) | ~clock.since(clock.previous()).reaches
    clock = clock._replace(sequence=jnp.cumsum(restarts))
    sources = (take(events.types, rows) + 1, values if events.sizes is None else values * take(events.sizes, rows))

    def run(carry: tuple[Past, Array], chunk: Any, real: Array) -> tuple[tuple[Past, Array], None]:
        clock, sources, rows, values = chunk
        past, sums = _without_marks(decay, carry[0], clock, sources)
        return (past, carry[1].at[rows].add((real * values)[:, None] * sums)), None

    empty = Past.empty(clock, (events.n_types,)), jnp.zeros((len(events), events.n_types), events.dtype)
    own = scan_chunks(run, empty, (clock, sources, rows, values), events.n_types)[0][1]
    return own + felt(decay, events, partial(project, marks, n_events=len(events))) if events.shards else own


def _through_dense_marks(decay: Array, past: Past, clock: Clock, sources: Any, marks: Array) -> tuple[Past, Array]:
    """Pair by pair inside short tiles, and through a (types, width) memory between them."""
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
