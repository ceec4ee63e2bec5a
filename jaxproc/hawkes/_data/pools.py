"""The tables that a simulation draws marks from, made from observed events."""

import jax.numpy as jnp
import numpy as np
lazy from scipy.sparse import coo_array, csr_array, hstack, sparray

from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._simulation.mark_sampling import MarkPool, SparseCategorical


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
