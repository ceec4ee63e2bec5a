"""A triggering kernel of any shape, as a histogram of lags with an adjacency matrix for each bin.

    g[k](t)  = 1/(e[k+1] − e[k])    for e[k] < t ≤ e[k+1], else 0
    R[i,k,v] = Σ{j: sⱼ=v} g[k](tᵢ−tⱼ)·size[j]

A bin's parents are a run of rows, so R is a difference of running counts, whatever the number of events in the bin.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, add_at, look_up, sum_by, take
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.clock import Clock, two_sum
from jaxproc.hawkes._model.closures import closed_time
from jaxproc.hawkes._model.events import Events


class FreeForm(NamedTuple):
    """A triggering kernel of any shape, for each pair of types. `HawkesProcess` fits it as a `Histogram`.

    Attributes:
        support: The longest lag, in the events' time unit. None chooses it from the data.
        bins: How many equal bins. None fits a smooth curve, as fine as the data allow.
    """

    support: float | None = None
    bins: int | None = None


class Histogram(NamedTuple):
    """Bins of lags, in place of β·exp(−βt). The adjacency is then (bins, types, types): the children in each bin.

    It takes events with types and sizes, but no marks, places or mesh. Its own fields have no derivative.

    Attributes:
        edges: (bins + 1,) increasing lags, from 0 or more. A bin holds its upper edge, and not its lower one.
        basis: (components, bins) shapes, such as smooth bumps, whose rows are 0 or more and sum to 1. The adjacency
            then has a matrix for each, and not for each bin.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import hawkes
        >>> params = hawkes.Params(1.0, np.array([0.0, 0.5]), hawkes.Histogram(np.array([0.0, 2.0, 4.0])))
        >>> hawkes.intensities(params, hawkes.as_events([1.0, 2.0, 4.5])).tolist()
        [1.0, 1.0, 1.5]
    """

    edges: Any
    basis: Any = None

    def mean_lags(self) -> Float[Array, " components"]:
        """Where each adjacency matrix acts.

        Returns:
            The middle of each bin, or the mean lag of each row of the basis.
        """
        edges = jnp.asarray(self.edges)
        middles = (edges[:-1] + edges[1:]) / 2
        return middles if self.basis is None else (jnp.asarray(self.basis) * middles).sum(1)

    def heights(self) -> Float[Array, " bins"]:
        """The kernel in each bin, for one child.

        Returns:
            One over each bin's width, and 0 for a bin with none.
        """
        widths = jnp.diff(jnp.asarray(self.edges))
        return jnp.where(widths == 0, 0, 1 / jnp.where(widths > 0, widths, jnp.nan))

    def coordinates(self) -> Sequence[Any]:
        """The parameters, as the fit sees them.

        Returns:
            The edges, which are all held.
        """
        return list(self.edges)

    def with_coordinates(self, coordinates: Sequence[Array] | Array) -> Histogram:
        """Undo `coordinates`.

        Args:
            coordinates: The edges.

        Returns:
            The histogram with those edges.
        """
        return Histogram(jnp.asarray(coordinates), self.basis)


def count_components(kernel: Histogram, n_edges: int) -> int:
    return n_edges - 1 if kernel.basis is None else len(kernel.basis)


def by_bin(kernel: Histogram, adjacency: Float[Array, "components types types"]) -> tuple[Array, Histogram]:
    """An adjacency matrix for each bin, and the histogram without its basis. The functions below take that form."""
    edges = jax.lax.stop_gradient(jnp.asarray(kernel.edges, adjacency.dtype))
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError(f"a Histogram needs a row of two or more edges, not the shape {edges.shape}")
    if kernel.basis is None:
        return adjacency, Histogram(edges)
    basis = jax.lax.stop_gradient(jnp.asarray(kernel.basis, adjacency.dtype))
    if basis.shape[1:] != (len(edges) - 1,):
        raise ValueError(f"a Histogram has {len(edges) - 1} bins, but its basis has shape {basis.shape}")
    return jnp.einsum("kb,kuv->buv", basis, adjacency, precision=EXACT), Histogram(edges)


def require_binnable(events: Events) -> None:
    if lacking := ["marks"] * (events.marks is not None) + ["a mesh"] * bool(events.shards):
        raise ValueError(
            f"a free-form triggering kernel cannot be used with {' or '.join(lacking)}. "
            "A sum of exponentials, decay=[None, None], can"
        )


def density_at(kernel: Histogram, adjacency: Array, lags: Array, targets: Array, sources: Array) -> Array:
    """Σₖ A[k,target,source]·g[k](lag), for arrays that broadcast together."""
    heights = jnp.pad(kernel.heights()[:, None, None] * adjacency, ((1, 1), (0, 0), (0, 0)))
    return heights[jnp.searchsorted(kernel.edges, lags, method="scan_unrolled"), targets, sources]


def scan_bin_sums[Carry](
    kernel: Histogram, events: Events, visit: Callable[..., tuple[Carry, PyTree]], carry: Carry, columns: PyTree
) -> tuple[Carry, PyTree]:
    """As `scan_kernel_sums`, with a component for each bin."""
    rows = jnp.arange(len(events), dtype=jnp.int32)
    return _scan_sums_at(kernel, events, events.clock, rows, visit, carry, columns)


def binned_excitation(kernel: Histogram, adjacency: Array, events: Events) -> Float[Array, " n"]:
    """Σₖ A[k,sᵢ]·R[i,k]."""

    def weigh(_: None, sums: Array, types: Array, real: Array) -> tuple[None, Array]:
        return None, (look_up(adjacency.swapaxes(0, 1), types) * sums).sum((1, 2))

    return scan_bin_sums(kernel, events, weigh, None, events.types)[1]


def binned_excitation_at(
    kernel: Histogram, adjacency: Array, events: Events, clock: Clock, stops: Array
) -> Float[Array, "times types"]:
    """What the events add to each type's intensity at any times. No row from `stops` on is earlier than its time."""

    def weigh(_: None, sums: Array, __: None, real: Array) -> tuple[None, Array]:
        return None, jnp.einsum("ikv,kuv->iu", sums, adjacency, precision=EXACT) * events.mark_moment[:, 0]

    return _scan_sums_at(kernel, events, clock, stops, weigh, None, None)[1]


def bin_masses(kernel: Histogram, events: Events) -> Float[Array, "bins types types"]:
    """c for each bin: the share of it that can be seen after each event, summed over each type's events."""
    require_binnable(events)

    def add(total: Array, chunk: tuple[Array, Array, Array], real: Array) -> tuple[Array, None]:
        rows, types, sizes = chunk
        seen = jnp.diff(_time_seen(events, rows[:, None], kernel.edges))
        return total + sum_by((real * sizes)[:, None] * seen, types, events.n_types), None

    zero = jnp.zeros((events.n_types, len(kernel.edges) - 1), events.dtype)
    columns = jnp.arange(len(events)), events.types, _sizes(events)
    parents = scan_chunks(add, zero, columns, 2 * len(kernel.edges))[0] * kernel.heights()
    return events.mark_moment * parents.T[:, None]


def binned_integrals(kernel: Histogram, adjacency: Array, events: Events) -> Float[Array, "n types"]:
    """Each type's excitation, integrated from each event to the next one or to the window's end.

    It is a step function. So this is its last value throughout, less each step for the time before that step.
    """
    clock, size = events.clock, len(events)
    rows, following = jnp.arange(size, dtype=jnp.int32), jax.tree.map(lambda leaf: jnp.roll(leaf, -1), clock)
    has_next = following.since(clock).causal & (rows < size - 1)
    window_ends = Clock(*two_sum(clock.high, clock.low + events.until_end), clock.sequence)
    ends = jax.tree.map(lambda *both: jnp.where(has_next, *both), following, window_ends)
    last_values = binned_excitation_at(kernel, adjacency, events, ends, rows + 1)
    heights = kernel.heights()[:, None, None] * adjacency * events.mark_moment

    def take_back(integrals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        edge, rise = step
        # Each event's step falls in the first interval whose last value has it.
        interval = jnp.searchsorted(rows_beyond(clock, ends, rows + 1, edge[None])[:, 0], rows, "right")
        inside, interval = interval < size, jnp.minimum(interval, size - 1)
        lag = clock.at(interval).since(clock)
        before = jnp.where(inside & lag.causal, _time_seen(events, interval, edge - lag.time) * _sizes(events), 0)
        return add_at(integrals, interval, -before[:, None] * look_up(rise.T, events.types)), None

    integrals = last_values * _time_seen(events, rows, ends.since(clock).time)[:, None]
    return jax.lax.scan(take_back, integrals, (kernel.edges, jnp.diff(heights, axis=0, prepend=0, append=0)))[0]


def rows_beyond(clock: Clock, times: Clock, stops: Int[Array, " times"], lags: Array) -> Int[Array, "times lags"]:
    """How many rows lie more than each lag before each time, or in an earlier sequence. The lags must increase.

    It bisects back from `stops`, so the cost grows with the logarithm of the number of events within the last lag.
    """
    clock, times, lags = jax.lax.stop_gradient((clock, times.at(jnp.s_[:, None]), lags))

    def is_within(rows: Array, lags: Array) -> Array:
        others = jax.tree.map(lambda leaf: take(leaf, jnp.maximum(rows, 0)), clock)
        within = times.since(others).time <= lags
        return within & (rows >= 0) & (True if others.sequence is None else others.sequence >= times.sequence)

    def too_short(bits: Array) -> Array:
        return is_within(stops[:, None] - (1 << bits), lags[-1:]).any()

    def go_back(number: Array, first: Array) -> Array:
        earlier = first - (1 << (bits - 1 - number))
        return jnp.where(is_within(earlier, lags), earlier, first)

    bits = jax.lax.while_loop(too_short, lambda bits: bits + 1, jnp.int32(0))
    return jax.lax.fori_loop(jnp.int32(0), bits, go_back, jnp.broadcast_to(stops[:, None], (len(stops), len(lags))))


def _scan_sums_at[Carry](
    kernel: Histogram,
    events: Events,
    clock: Clock,
    stops: Array,
    visit: Callable[..., tuple[Carry, PyTree]],
    carry: Carry,
    columns: PyTree,
) -> tuple[Carry, PyTree]:
    require_binnable(events)
    words = _running_counts(events)

    def run(carry: Carry, chunk: PyTree, real: Array) -> tuple[Carry, PyTree]:
        clock, stops, columns = chunk
        rows = rows_beyond(events.clock, clock, stops, kernel.edges)
        counts = sum(take(word, rows[:, :-1]) - take(word, rows[:, 1:]) for word in words)
        return visit(carry, jnp.where(counts < 0, 0, counts) * kernel.heights()[:, None], columns, real)

    return scan_chunks(run, carry, (clock, stops, columns), len(kernel.edges) * (events.n_types + 1))


def _running_counts(events: Events) -> list[Array]:
    """(n + 1, types) sums of the sizes before each row, as words that add up: float32 alone would round a bin away."""
    is_type = (events.types[:, None] == jnp.arange(events.n_types)) & events.present[:, None]
    is_type = jnp.pad(is_type, ((1, 0), (0, 0)))
    if events.sizes is None:
        return [jnp.cumsum(is_type, 0, jnp.int32)]
    sizes = is_type * jnp.pad(events.sizes, (1, 0))[:, None]
    high = jax.lax.stop_gradient(jnp.cumsum(sizes, 0))
    return [high, jnp.cumsum(sizes - jnp.diff(high, axis=0, prepend=0), 0)]


def _time_seen(events: Events, rows: Array, lags: ArrayLike) -> Array:
    """How much of the time from these events to these lags after them is in the window, and in no closure."""
    until_start = jnp.where(events.times[rows] < 0, -events.times[rows], 0)
    lags = jnp.clip(lags, until_start, events.until_end[rows])
    return lags - until_start - (0 if events.closures is None else closed_time(events.closures, rows, lags))


def _sizes(events: Events) -> Float[Array, " n"]:
    return events.present * (jnp.ones((), events.dtype) if events.sizes is None else events.sizes)
