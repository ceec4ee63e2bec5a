"""The tables that a simulation draws marks, places and magnitudes from, made from observed events."""

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy.sparse import coo_array, csr_array, hstack, sparray

from jaxproc._core.arrays.padding import bucket_size, padded
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._simulation.mark_sampling import MarkPool, SparseCategorical
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter, PlacePool

# What magnitudes may be rounded to, and how many quantiles stand for those below completeness.
_STEPS, _SMALLER = (1.0, 0.5, 0.1, 0.05, 0.01), 16


def mark_pool(events: Events, history: Events | None = None) -> MarkPool:
    """Prepare, on the host, to simulate with the marks and sizes of observed events.

    Args:
        events: Those to borrow from. Their measure on marks must be "empirical".
        history: The events to go on from, if they are others. The pool's rows are then theirs, followed by `events`'.

    Returns:
        The `pool` of `simulate` and `forecast_counts`.
    """
    if events.mark_measure != "empirical":
        raise ValueError(f"simulation needs mark_measure='empirical', not {events.mark_measure!r}")
    events.shards.processes.require_alone("events")
    log = EventLog.of_every_row(events)
    if not (is_donor := log.scored).any():
        raise ValueError("there are no events to borrow marks and sizes from")
    if history is not None:
        log, is_donor = EventLog.join([EventLog.of_every_row(history), log]), np.pad(is_donor, (len(history), 0))
    ones, dtype, n_types = np.ones((len(log), 1), log.dtype), events.dtype, events.n_types
    marks = csr_array(ones if log.marks is None else log.marks)
    moment = np.asarray(events.mark_moment)
    bound = moment.max(0)

    # A type with no events borrows from all of them, through one more pretend type.
    empty = np.bincount(log.types[is_donor], minlength=n_types) == 0
    entries = hstack([marks, csr_array(ones)], format="csr").multiply(is_donor[:, None]).tocoo()
    types, width = [log.types[entries.row], *([np.full(entries.nnz, n_types)] if empty.any() else [])], entries.shape[1]
    places = np.concatenate([each * width + entries.col for each in types]), np.tile(entries.row, len(types))
    donors = coo_array((np.tile(entries.data, len(types)), places), ((n_types + 1) * width, len(log)))
    return MarkPool(
        max_overlap=jnp.asarray(marks @ bound * (1 if log.sizes is None else log.sizes), dtype),
        columns=_categorical(marks.multiply(bound), dtype),
        acceptance=jnp.asarray(moment / np.where(bound > 0, bound, 1)),
        donors=_categorical(donors, dtype),
        donor_type=jnp.asarray(np.where(empty, n_types, np.arange(n_types)), jnp.int32),
        sizes=None if log.sizes is None else jnp.asarray(log.sizes),
        marks=jnp.asarray(log.marks) if isinstance(log.marks, np.ndarray) else None,
    )


def _categorical(weights: sparray, dtype: np.dtype) -> SparseCategorical:
    weights = weights.tocsr()
    weights.eliminate_zeros()
    counts, totals = np.diff(weights.indptr), weights.sum(1)
    running = np.cumsum(weights.data / np.repeat(totals, counts), dtype=np.float64)
    cumulative = running - np.repeat(np.r_[0, running][weights.indptr[:-1]], counts)
    starts, columns = jnp.asarray(weights.indptr, jnp.int32), jnp.asarray(np.r_[weights.indices, 0], jnp.int32)
    return SparseCategorical(starts, jnp.asarray(np.r_[cumulative, 1], dtype), columns)


def place_pool(events: Events) -> PlacePool:
    """Prepare, on the host, to simulate in the region of some events.

    Args:
        events: From `as_events` with `coords`, for a uniform background; or from a model's `as_events`, for its map.

    Returns:
        The `places` of `simulate` and `forecast_counts`.
    """
    return pool_of(EventLog.of_local_rows(events).geography, events.dtype)


def pool_of(geography: Geography, dtype: np.dtype) -> PlacePool:
    ring, background = geography.ring, geography.background
    in_box = np.ptp(ring, axis=0).prod() / geography.area
    centres, scales, masses = np.zeros((1, 2 + geography.degrees)), np.zeros(1), np.array([in_box, 0])
    if background is not None:
        scales, masses = background.kernels()
        centres, scales = np.repeat(background.centres, masses.shape[1], 0), np.c_[0 * scales[:, 0], scales].ravel()
        masses = np.r_[in_box * background.shares[0], (masses * background.shares[1:]).ravel()]
        size = bucket_size(len(scales))
        centres, scales, masses = padded(centres, size), padded(scales, size), padded(masses, size + 1)
    tables = PlacePool(ring, centres, scales, np.cumsum(masses), geography.area, geography.resolution**2)  # type: ignore[arg-type]
    return jax.device_put(jax.tree.map(lambda table: np.asarray(table, dtype), tables))


def fit_magnitudes(log: EventLog) -> GutenbergRichter | None:
    """By maximum likelihood (Aki 1965; Tinti and Mulargia 1987), from just above the commonest magnitude."""
    if log.magnitudes is None:
        return None
    magnitudes, least = np.sort(log.magnitudes[log.scored]), log.labels.least_magnitude or 0.0
    offsets = magnitudes - magnitudes[0]
    step = next((step for step in _STEPS if np.allclose((offsets + step / 2) % step, step / 2, 0, 1e-5)), 0.0)
    # The fullest window starts at the least magnitude if the catalogue is complete, and otherwise near its peak.
    ends = np.searchsorted(magnitudes, magnitudes + max(step / 2, magnitudes.std() / 2), "right")
    fullest = int(np.argmax(ends - np.searchsorted(magnitudes, magnitudes - 1e-5)))
    first = 0 if fullest == 0 else int(np.searchsorted(magnitudes, magnitudes[(fullest + ends[fullest]) // 2] - 1e-5))
    excess, complete = float(magnitudes[first:].mean() - magnitudes[first]), float(magnitudes[first])
    rate = np.inf if excess < 1e-9 else np.log1p(step / excess) / step if step else 1 / excess
    greatest = float(log.magnitudes[log.times < np.inf].max() + excess)
    smaller = magnitudes[((np.arange(_SMALLER) + 0.5) * first / _SMALLER).astype(int)].tolist() if first else []
    return GutenbergRichter(
        float(rate / np.log(10)), least, greatest, step, complete, first / len(magnitudes), tuple(smaller)
    )
