"""What earlier events add to each event's intensity, in time linear in the events.

    R[i,v] = Σ{j: tⱼ<tᵢ, sⱼ=v} β·exp(−β(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j]
    y[i]   = A[sᵢ]·R[i]

Without marks y needs no R, since the recurrence's state can be each target type's excitation:

    y[i]   = Σ{j: tⱼ<tᵢ} exp(−β(tᵢ−tⱼ))·size[j]·jumps[sⱼ,sᵢ],    jumps = β·Aᵀ
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, bins_for, look_up, take
from jaxproc._core.arrays.padding import from_blocks, in_blocks
from jaxproc._core.types import PyTree
from jaxproc._core.xla.backend import on_cpu
from jaxproc._core.xla.derivatives import jvp_of_moving, moves, with_derivatives_of, with_transpose
from jaxproc._core.xla.native import native
from jaxproc.hawkes._model import recurrence
from jaxproc.hawkes._model.boundary import from_earlier_shards, past_of_shard
from jaxproc.hawkes._model.clock import Clock
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import Histogram, scan_bin_sums
from jaxproc.hawkes._model.marks import SparseMarks, project
from jaxproc.hawkes._model.recurrence import Past, Sources, State, decayed_sums, inherit, signed_factors

# On an accelerator, the derivative of a lookup in so few rows would serialise on atomic adds.
_MOST_TYPES_BY_PRODUCT = 128

# The native loop would pad fewer events than this to a whole block.
_FEWEST_FOR_NATIVE_LOOP = 100

type Visit[Carry, Rows] = Callable[[Carry, Array, PyTree, Array], tuple[Carry, Rows]]
"""From a carry, a chunk of sums, one of other columns and its mask of real rows, to a carry and rows of results."""


def scan_kernel_sums[Carry, Rows](
    decays: Float[Array, " components"] | Histogram,
    events: Events,
    visit: Visit[Carry, Rows],
    carry: Carry,
    columns: PyTree,
) -> tuple[Carry, Rows]:
    """Thread `visit` through chunks of R, (rows, components, types), and of `columns`, as `scan_chunks` does."""
    if isinstance(decays, Histogram):
        return scan_bin_sums(decays, events, visit, carry, columns)
    marks, n_types = events.marks, events.n_types
    if isinstance(marks, SparseMarks):
        sums = jax.lax.map(lambda decay: decay * _through_sparse_marks(decay, events, marks), decays)
        return visit(carry, sums.swapaxes(0, 1), columns, jnp.ones(len(events), bool))

    def run(carries: tuple[Past, Carry], chunk: PyTree, real: Array) -> tuple[tuple[Past, Carry], Rows]:
        clock, types, sizes, marks, columns = chunk
        sources = types + 1, sizes
        form = _without_marks if marks is None else partial(_through_dense_marks, marks=marks)
        pasts, sums = jax.vmap(lambda decay, past: form(decay, past, clock, sources))(decays, carries[0])
        carry, results = visit(carries[1], (decays[:, None, None] * sums).swapaxes(0, 1), columns, real)
        return (pasts, carry), results

    shape = (n_types,) if marks is None else (n_types, marks.shape[1])
    pasts = jax.vmap(partial(past_of_shard, events=events))(decays)
    pasts = pasts._replace(state=jax.tree.map(lambda sums: sums.reshape(len(decays), *shape), pasts.state))
    rows = events.clock, events.types, events.sizes, marks, columns
    (_, carry), results = scan_chunks(run, (pasts, carry), rows, len(decays) * sum(shape))
    return carry, results


def sums_after(decay: Array, past: Past, clock: Clock, sources: Sources, marks: Array | None) -> tuple[Past, Array]:
    """R/β for a few events that follow a past of (types, width) sums, and the past that they leave."""
    if marks is not None:
        return _through_dense_marks(decay, past, clock, sources, marks)
    form = _without_marks if len(clock.high) >= _FEWEST_FOR_NATIVE_LOOP else _blocked_sums
    now, sums = form(decay, past._replace(state=jax.tree.map(jnp.ravel, past.state)), clock, sources)
    return now._replace(state=jax.tree.map(lambda sums: sums[:, None], now.state)), sums


def excitation(decay: Float[Array, ""], adjacency: Float[Array, "types types"], events: Events) -> Array:
    """y, for each event."""
    if events.marks is not None:
        return _marked_excitation(decay, adjacency, events)

    def read(sums: Array) -> Array:
        return look_up(decay * jnp.matmul(adjacency, sums[:, 0], precision=EXACT), events.types)

    local = _unmarked_excitation(decay, decay * adjacency.T, events.clock, events.sizes, events.types)
    return local + from_earlier_shards(decay, events, read) if events.shards else local


def excitation_through_sums(decay: Float[Array, ""], adjacency: Array, events: Events) -> Array:
    """`excitation` by way of R, which keeps float32's full accuracy however slow the decay is."""
    return _with_sums(decay, adjacency, events)[0]


def _with_sums(decay: Array, adjacency: Array, events: Events) -> tuple[Array, Float[Array, "n types"]]:
    def weigh(_: None, sums: Array, types: Array, real: Array) -> tuple[None, tuple[Array, Array]]:
        return None, (_weighted(adjacency, types, sums[:, 0]), sums[:, 0])

    return scan_kernel_sums(decay[None], events, weigh, None, events.types)[1]


def _weighted(adjacency: Array, types: Array, sums: Array) -> Array:
    return jnp.matmul(look_up(adjacency, types) * sums, jnp.ones(len(adjacency), sums.dtype), precision=EXACT)


_marked_excitation = jax.custom_jvp(excitation_through_sums)


@partial(_marked_excitation.defjvp, symbolic_zeros=True)
def _marked_jvp(primals: tuple[Array, Array, Events], tangents: PyTree) -> tuple[Array, Array]:
    """While the events stay put there is no backward pass: A's derivative is R, and forward mode serves β."""
    (decay, adjacency, events), (d_decay, d_adjacency, d_events) = primals, tangents
    if moves(d_events):
        return jvp_of_moving(excitation_through_sums, primals, tangents)
    at_decay = partial(_with_sums, adjacency=adjacency, events=events)
    (value, sums), (slope, _) = jax.jvp(at_decay, (decay,), (jnp.ones_like(decay),))
    change = slope * d_decay if moves(d_decay) else jnp.zeros_like(value)
    return value, change + _weighted(d_adjacency, events.types, sums) if moves(d_adjacency) else change


def _one_hot(sources: Sources, state: State) -> Array:
    types, sizes = sources
    one_hot = (types[..., None] == jnp.arange(1, len(state.total) + 1)).astype(state.total.dtype)
    return one_hot if sizes is None else one_hot * sizes[..., None]


def _without_marks(decay: Array, past: Past, clock: Clock, sources: Sources) -> tuple[Past, Array]:
    fastest = recurrence.native_sums if on_cpu() else _blocked_sums
    return with_derivatives_of(_blocked_sums, fastest)(decay, past, clock, sources)


def _blocked_sums(decay: Array, past: Past, clock: Clock, sources: Sources) -> tuple[Past, Array]:
    now, sums = decayed_sums(decay, past, clock, sources, lambda source: State.of_event(_one_hot(source, past.state)))
    # Under `vmap` a reshape puts the batch first, as the native loop does. JAX needs the two to agree.
    return now, sums.earlier.ravel().reshape(sums.earlier.shape)


def _through_sparse_marks(decay: Array, events: Events, marks: SparseMarks) -> Array:
    """Each mark column is an unmarked sequence of its own, made of the events that have it."""
    rows, columns, values = (take(leaf, marks.by_column) for leaf in (marks.rows, marks.columns, marks.values))
    clock = jax.tree.map(lambda leaf: take(leaf, rows), events.clock)
    restarts = (jnp.diff(columns, prepend=0) != 0) | ~clock.gaps.causal
    clock = clock._replace(sequence=jnp.cumsum(restarts))
    sources = (take(events.types, rows) + 1, values if events.sizes is None else values * take(events.sizes, rows))

    def run(carry: tuple[Past, Array], chunk: PyTree, real: Array) -> tuple[tuple[Past, Array], None]:
        clock, sources, rows, values = chunk
        past, sums = _without_marks(decay, carry[0], clock, sources)
        return (past, carry[1].at[rows].add((real * values)[:, None] * sums)), None

    empty = Past.empty(clock, (events.n_types,)), jnp.zeros((len(events), events.n_types), events.dtype)
    local = scan_chunks(run, empty, (clock, sources, rows, values), events.n_types)[0][1]
    read = partial(project, marks, n_events=len(events))
    return local + from_earlier_shards(decay, events, read) if events.shards else local


def _through_dense_marks(decay: Array, past: Past, clock: Clock, sources: Sources, marks: Array) -> tuple[Past, Array]:
    """Pair by pair inside short blocks, and through a (types, width) state between them."""
    size = len(marks)
    length = min(size, max(32, min(2 * len(past.state.total), 128)))
    clock, marks = clock.in_blocks(length), in_blocks(marks, length)
    by_type = in_blocks(_one_hot(sources, past.state), length)
    einsum = partial(jnp.einsum, precision=EXACT)

    factors = clock.at(jnp.s_[:, :, None]).since(clock.at(jnp.s_[:, None, :])).strict_decay_factor(decay)
    near = einsum("cij,cjv->civ", einsum("cid,cjd->cij", marks, marks) * factors, by_type)

    until_last = clock.at(jnp.s_[:, -1:]).since(clock)
    to_end = State(until_last.strict_decay_factor(decay), until_last.decay_factor(decay))
    local = jax.tree.map(lambda factor: einsum("cvj,cjd->cvd", by_type.mT * factor[:, None], marks), to_end)
    past, inherited, since = inherit(decay, past, clock, local)
    carried = jax.tree.map(lambda state: einsum("cid,cvd->civ", marks, state), inherited)
    return past, from_blocks(near + carried.after(since.decay_factor(decay), since.tied).earlier, size)


@jax.custom_jvp
def _unmarked_excitation(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    """y, for jumps = β·Aᵀ."""
    if on_cpu():
        return native(recurrence.jumps_loop)(signed_factors(decay, clock.gaps), jumps, sizes, types)
    return _blocked_jumps(decay, jumps, clock, sizes, types)


@partial(_unmarked_excitation.defjvp, symbolic_zeros=True)
def _unmarked_jvp(primals: tuple[Array, Array, Clock, Array | None, Array], tangents: PyTree) -> tuple[Array, Array]:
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
        value = _unmarked_excitation(*primals)
        change = jnp.zeros_like(value)
    if moves(d_jumps):
        change += _linear_in_jumps(decay, d_jumps, clock, sizes, types)
    parent_changes = [d_sizes] if moves(d_sizes) else []
    for delay in filter(moves, d_clock[:2]):
        parent_changes.append(decay * delay * (1 if sizes is None else sizes))
        change -= decay * delay * value
    if parent_changes:
        change += _blocked_jumps(decay, jumps, clock, sum(parent_changes[1:], parent_changes[0]), types)
    return value, change


def _with_slope(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> tuple[Array, Array]:
    def along_decay(function: Callable[[Array], Array]) -> tuple[Array, Array]:
        return jax.jvp(function, (decay,), (jnp.ones_like(decay),))

    def both(factors: Array, slopes: Array, jumps: Array, sizes: Array | None, types: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda factors: recurrence.jumps_loop(factors, jumps, sizes, types), (factors,), (slopes,))

    if not on_cpu():
        return along_decay(lambda decay: _blocked_jumps(decay, jumps, clock, sizes, types))
    return native(both)(*along_decay(partial(signed_factors, lags=clock.gaps)), jumps, sizes, types)


def _linear_in_jumps(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    blocked = partial(_blocked_jumps, decay, clock=clock, sizes=sizes, types=types)
    if not on_cpu():
        return blocked(jumps)
    factors, n_types, forward = signed_factors(decay, clock.gaps), len(jumps), native(recurrence.jumps_loop)

    def transpose(weights: Array) -> Array:
        bins, places = bins_for(types, n_types, (n_types,), weights.dtype, 256 * n_types)
        sums = native(recurrence.adjoint_loop)(factors, sizes, types, weights, bins, places)
        return sums.reshape(-1, *jumps.shape).sum(0).T

    return with_transpose(blocked, lambda jumps: forward(factors, jumps, sizes, types), transpose, jumps)


def _blocked_jumps(decay: Array, jumps: Array, clock: Clock, sizes: Array | None, types: Array) -> Array:
    def write(event: tuple[Array, Array]) -> State:
        source_type, size = event
        if on_cpu() or len(jumps) > _MOST_TYPES_BY_PRODUCT:
            return State.of_event(take(jumps, source_type), size)
        one_hot = jax.nn.one_hot(source_type, len(jumps), dtype=jumps.dtype)
        return State.of_event(jnp.matmul(one_hot, jumps, precision=EXACT), size)

    def run(past: Past, chunk: tuple[Clock, Array | None, Array], real: Array) -> tuple[Past, Array]:
        clock, sizes, types = chunk
        past, sums = decayed_sums(decay, past, clock, (types, real * (1 if sizes is None else sizes)), write, types)
        return past, sums.earlier

    return scan_chunks(run, Past.empty(clock, (len(jumps),)), (clock, sizes, types), 4)[1]
