"""The marks and sizes that simulated events borrow from observed ones.

Under the empirical measure, a background event of type u takes the mark of any observed event of that type,
and a child of j takes mark m with a chance in proportion to ⟨m,mⱼ⟩. That is a mixture over the mark columns:
choose a column by its part in the product, then an observed event by its value in that column.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import take
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._events import Events


class Choices(NamedTuple):
    """A discrete distribution for each row of a sparse matrix, over that row's columns."""

    starts: Int[Array, " rows+1"]
    cumulative: Float[Array, " entries"]
    columns: Int[Array, " entries"]

    @classmethod
    def of(cls, weights: Any, dtype: Any) -> "Choices":
        weights = weights.tocsr()
        weights.eliminate_zeros()
        counts, totals = np.diff(weights.indptr), weights.sum(1)
        running = np.cumsum(weights.data / np.repeat(totals, counts), dtype=np.float64)
        cumulative = running - np.repeat(np.r_[0, running][weights.indptr[:-1]], counts)
        return cls(
            jnp.asarray(weights.indptr, jnp.int32),
            jnp.asarray(np.r_[cumulative, 1], dtype),
            jnp.asarray(np.r_[weights.indices, 0], jnp.int32),
        )

    def draw(self, uniform: Array, rows: Array) -> Array:
        low, high = take(self.starts, rows), take(self.starts, rows + 1) - 1
        return take(self.columns, bisect(self.cumulative, uniform, low, jnp.maximum(high, low), len(self.columns)))


def bisect(cumulative: Array, target: Array, low: Array, high: Array, longest: int) -> Array:
    """The first index in [low, high] whose value exceeds `target`, or else `high`."""

    def leap(number: Any, low: Array) -> Array:
        beyond = jnp.minimum(low + (1 << (steps - 1 - number)), high)
        return jnp.where(take(cumulative, jnp.maximum(beyond - 1, 0)) > target, low, beyond)

    steps = (longest - 1).bit_length()
    return jax.lax.fori_loop(0, steps, leap, low, unroll=4) if steps else low


class MarkPool(NamedTuple):
    """Tables for drawing marks. Make one with `mark_pool`."""

    reach: Float[Array, " rows"]
    """size·⟨max b, m⟩, which bounds a row's pull on any type."""
    columns: Choices
    acceptance: Float[Array, "types width"]
    """b[u] over that bound."""
    donors: Choices
    """For each type, a row for each mark column and one for background events."""
    donor_type: Int[Array, " types"]
    sizes: Float[Array, " rows"] | None
    marks: Float[Array, "rows width"] | None

    def draw_child(self, uniforms: Array, parent_donors: Array, types: Array) -> tuple[Array, Array]:
        """A proposed child's donor, and whether the proposal stands."""
        columns = self.columns.draw(uniforms[0], parent_donors)
        return self._draw(uniforms[1], types, columns), uniforms[2] < self.acceptance[types, columns]

    def draw_background(self, uniform: Array, types: Array) -> Array:
        return self._draw(uniform, types, self.acceptance.shape[1])

    def _draw(self, uniform: Array, types: Array, columns: Any) -> Array:
        return self.donors.draw(uniform, take(self.donor_type, types) * (self.acceptance.shape[1] + 1) + columns)


def mark_pool(events: Events, history: Events | None = None) -> MarkPool:
    """Prepare, on the host, to simulate with the marks and sizes of `events`.

    To go on from other events than these, give them as `history`: the pool's rows are theirs, then these.
    """
    from scipy.sparse import coo_array, csr_array, hstack

    if events.mark_measure != "empirical":
        raise ValueError(f"simulation needs mark_measure='empirical', not {events.mark_measure!r}")
    events.require_one_process()
    log = EventLog.of_every_row(events)
    lends = log.scored
    if not lends.any():
        raise ValueError("there are no events to borrow marks and sizes from")
    if history is not None:
        log, lends = EventLog.join([EventLog.of_every_row(history), log]), np.r_[np.zeros(len(history), bool), lends]
    ones, dtype, n_types = np.ones((len(log), 1), log.dtype), events.dtype, events.n_types
    marks = csr_array(ones if log.marks is None else log.marks)
    moment = np.asarray(events.mark_moment)
    bound = moment.max(0)

    # A type with no events borrows from all of them, through one more pretend type.
    empty = np.bincount(log.types[lends], minlength=n_types) == 0
    entries = hstack([marks, csr_array(ones)], format="csr").multiply(lends[:, None]).tocoo()
    width = entries.shape[1]
    kinds = [log.types[entries.row], *([np.full(entries.nnz, n_types)] if empty.any() else [])]
    places = np.concatenate([kind * width + entries.col for kind in kinds]), np.tile(entries.row, len(kinds))
    donors = coo_array((np.tile(entries.data, len(kinds)), places), ((n_types + 1) * width, len(log)))
    return MarkPool(
        reach=jnp.asarray(marks @ bound * (1 if log.sizes is None else log.sizes), dtype),
        columns=Choices.of(marks.multiply(bound), dtype),
        acceptance=jnp.asarray(moment / np.where(bound > 0, bound, 1)),
        donors=Choices.of(donors, dtype),
        donor_type=jnp.asarray(np.where(empty, n_types, np.arange(n_types)), jnp.int32),
        sizes=None if log.sizes is None else jnp.asarray(log.sizes),
        marks=jnp.asarray(log.marks) if isinstance(log.marks, np.ndarray) else None,
    )
