"""Simulation and forecasts, under `jit` and `vmap`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxproc._core.arrays.indexing import put_all, take
from jaxproc.hawkes._model.boundary import on_all_events
from jaxproc.hawkes._model.clock import Clock
from jaxproc.hawkes._model.events import Events, Places, assemble
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams, is_spatial, require_suited
from jaxproc.hawkes._model.triggering import as_exponentials
from jaxproc.hawkes._simulation.cascade import BACKGROUND, Cascade, Draws
from jaxproc.hawkes._simulation.mark_sampling import MarkPool
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter, PlacePool


class Simulation(NamedTuple):
    """What `simulate` draws.

    Attributes:
        events: Padded to the capacity. They have the pool's sizes, and its marks unless those are sparse. Their
            `Places` are for a uniform background, and for the whole plane.
        parents: (capacity,) each event's parent, in time order: −1 for a background event, and −2 for a child of the
            history.
        donors: (capacity,) the row of the pool that each event took its mark and size from.
        overflowed: True if the events did not all fit. What is returned is then no sample of the process.
    """

    events: Events
    parents: Int[Array, " capacity"]
    donors: Int[Array, " capacity"]
    overflowed: Bool[Array, ""]


class Steps(NamedTuple):
    """A baseline with a schedule, laid over the simulated window.

    Attributes:
        edges: (steps + 1,) increasing times from 0.
        cells: (steps,) the baseline is in cells[i] from edges[i] to edges[i+1].
        factors: (steps, types) positive factors on the baseline, or None.
        closed: (steps,) True where no event can happen, or None. The simulated `Events` record neither of these two.
    """

    edges: npt.ArrayLike
    cells: npt.ArrayLike
    factors: npt.ArrayLike | None = None
    closed: npt.ArrayLike | None = None


@partial(jax.jit, static_argnames=("capacity", "block"))
@on_all_events
def simulate(
    key: Array,
    params: AnyParams,
    duration: ArrayLike,
    capacity: int,
    *,
    pool: MarkPool | None = None,
    steps: Steps | None = None,
    history: Events | None = None,
    sequence: ArrayLike = 0,
    block: int | None = None,
    places: PlacePool | None = None,
    magnitudes: GutenbergRichter | None = None,
) -> Simulation:
    """Draw the process on [0, duration]. An explosive one fills the capacity, and is flagged.

    Args:
        key: A JAX random key.
        params: The process.
        duration: The window's length.
        capacity: The most events to hold.
        pool: Marks and sizes to borrow, from `mark_pool`.
        steps: Where each cell applies, for a baseline that has cells.
        history: Events to go on from: time 0 is the end of their window.
        sequence: Which of the history's sequences to go on from.
        block: Events drawn at once. With the same key and block, any capacity gives the same draw.
        places: For parameters with a range: the region and its background, from `place_pool`.
        magnitudes: For parameters with a productivity or a range_growth: the law to draw them from.

    Returns:
        The events, their parents, and whether they overflowed.

    Examples:
        >>> import jax
        >>> from jaxproc import hawkes
        >>> params = hawkes.Params(baseline=1.0, adjacency=0.5, decay=2.0)
        >>> simulation = hawkes.simulate(jax.random.key(0), params, duration=5.0, capacity=64)
        >>> simulation.events, bool(simulation.overflowed)
        (Events(64 rows, 1 types, no marks), False)
    """
    cascade = _cascade(params, duration, capacity, pool, steps, block, places, magnitudes)
    draws, count = cascade.run(key, *_ancestors(history, sequence, cascade))
    length = Clock(cascade.edges[-1], jnp.zeros_like(cascade.edges[-1]))
    sizes = None if pool is None or pool.sizes is None else pool.sizes[draws.donors]
    filled, n_types = jnp.arange(capacity) < count, len(cascade.params.baseline)
    events = assemble(Clock(draws.high, draws.low), length, draws.types, filled, sizes, n_types, "empirical")
    if pool is not None and pool.marks is not None:
        events = events.with_marks(pool.marks[draws.donors])
    if steps is not None:
        step = jnp.searchsorted(cascade.edges[1:-1], events.times, "right")
        exposure = jax.ops.segment_sum(jnp.diff(cascade.edges), cascade.cells, cascade.params.baseline.shape[1])
        events = replace(events, cells=cascade.cells[step], exposure=exposure)

    order, rows = events.rows, jnp.arange(capacity, dtype=jnp.int32)
    parents = jnp.where(events.mask, take(draws.parents, order), BACKGROUND)
    parents = jnp.where(parents < 0, parents, take(put_all(rows, order), jnp.maximum(parents, 0)))
    if places and draws.points is not None:
        density = jnp.full(capacity, 1 / places.area)
        events = replace(
            events, places=Places(take(draws.points, order), density, None, None, None, places.address_area)
        )
    if draws.magnitudes is not None:
        events = replace(events, magnitudes=take(draws.magnitudes, order))
    donors = events.types if draws.donors is None else take(draws.donors, order)
    return Simulation(replace(events, rows=rows), parents, donors, count > capacity)


@partial(jax.jit, static_argnames=("capacity", "block"))
@on_all_events
def forecast_counts(
    key: Array,
    params: AnyParams,
    history: Events,
    edges: ArrayLike,
    capacity: int,
    *,
    pool: MarkPool | None = None,
    steps: Steps | None = None,
    sequence: ArrayLike = 0,
    block: int | None = None,
    places: PlacePool | None = None,
    magnitudes: GutenbergRichter | None = None,
) -> tuple[Int[Array, "bins types"], Bool[Array, ""]]:
    """Count one possible future's events. `vmap` over keys gives the forecast distribution.

    Args:
        key: A JAX random key.
        params: The process.
        history: Events to go on from.
        edges: (bins + 1,) increasing times, measured from the end of the history's window.
        capacity, pool, steps, sequence, block, places, magnitudes: As for `simulate`.

    Returns:
        The counts, (bins, types), and whether the events overflowed the capacity.
    """
    edges = jnp.asarray(edges)
    cascade = _cascade(params, edges[-1], capacity, pool, steps, block, places, magnitudes)
    draws, count = cascade.run(key, *_ancestors(history, sequence, cascade))
    bins = jnp.searchsorted(edges.astype(draws.high.dtype), draws.high, "right") - 1
    counted = (jnp.arange(capacity) < count) & (bins >= 0)
    counts = jnp.zeros((len(edges) - 1, len(cascade.params.baseline)), jnp.int32)
    return counts.at[bins, draws.types].add(counted.astype(jnp.int32)), count > capacity


def default_block(capacity: int) -> int:
    return min(max(32, capacity // 32), 4096)


def _cascade(
    params: AnyParams,
    duration: ArrayLike,
    capacity: int,
    pool: MarkPool | None,
    steps: Steps | None,
    block: int | None,
    places: PlacePool | None,
    magnitudes: GutenbergRichter | None,
) -> Cascade:
    space = SpaceTimeParams(*params)
    if is_spatial(space) != (places is not None):
        raise ValueError("parameters with a range need places=, from place_pool, and no others take it")
    if magnitudes is None and (space.productivity is not None or space.range_growth is not None):
        raise ValueError("the parameters depend on magnitudes, so give their law as magnitudes=GutenbergRichter(...)")
    baseline = jnp.atleast_1d(jnp.asarray(params.baseline))
    n_types, n_cells = (*baseline.shape, 1)[:2]
    dtype = jnp.result_type(float, *jax.tree.leaves(params))
    if pool is not None and len(pool.acceptance) != n_types:
        raise ValueError(f"the pool has {len(pool.acceptance)} types, but the baseline has {n_types}")
    if steps is None and n_cells > 1:
        raise ValueError("the baseline has cells, so steps must say where each applies")
    edges, cells, factors, closed = steps or Steps(jnp.array([0, duration], dtype), [0])
    edges = jnp.minimum(jnp.asarray(edges, dtype), jnp.asarray(duration, dtype)).at[-1].set(duration)
    params, block = (
        as_exponentials(Params(*params[:3])).expand(n_types, n_cells, dtype),
        block or default_block(capacity),
    )
    places = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), places)
    factors = None if factors is None else jnp.asarray(factors, dtype)
    cells, closed = jnp.asarray(cells, jnp.int32), None if closed is None else jnp.asarray(closed, bool)
    return Cascade(params, edges, cells, factors, closed, pool, capacity, block, space, places, magnitudes)


def _ancestors(history: Events | None, sequence: ArrayLike, cascade: Cascade) -> tuple[Draws | None, Array | None]:
    if history is None:
        return None, None
    pool, needs_pool = cascade.pool, history.marks is not None or history.sizes is not None
    if needs_pool and (pool is None or len(pool.max_overlap) < len(history)):
        raise ValueError("the history has marks or sizes, so it needs a pool made from it by mark_pool")
    cascade.params.expand(history.n_types, cascade.params.baseline.shape[1], history.dtype)
    times, rows = -history.until_end.astype(cascade.edges.dtype), jnp.arange(len(history), dtype=jnp.int32)
    in_sequence = True if history.clock.sequence is None else history.clock.sequence == sequence
    require_suited(cascade.space, history)
    points = None
    if cascade.places and (places := history.places):
        points = places.points if places.known is None else jnp.where(places.known[:, None], places.points, jnp.nan)
    draws = Draws(times, 0 * times, history.types, None if pool is None else rows, rows, points, history.magnitudes)
    return draws, history.present & in_sequence
