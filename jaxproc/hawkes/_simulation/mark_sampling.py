"""The marks and sizes that simulated events borrow from observed ones.

Under the empirical measure, a background event of type u takes the mark of any observed event of that type,
and a child of j takes mark m with a chance in proportion to ⟨m,mⱼ⟩. That is a mixture over the mark columns:
choose a column by its term in the product, then an observed event by its value in that column.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import take


class SparseCategorical(NamedTuple):
    """A discrete distribution for each row of a sparse matrix, over that row's columns."""

    starts: Int[Array, " rows+1"]
    cumulative: Float[Array, " entries"]
    columns: Int[Array, " entries"]

    def draw(self, uniform: Array, rows: Array) -> Array:
        low, high = take(self.starts, rows), take(self.starts, rows + 1) - 1
        return take(self.columns, bisect(self.cumulative, uniform, low, jnp.maximum(high, low), len(self.columns)))


def bisect(cumulative: Array, target: Array, low: Array, high: Array, longest: int) -> Array:
    """The first index in [low, high] whose value exceeds `target`, or else `high`."""

    def halve(number: Array, low: Array) -> Array:
        beyond = jnp.minimum(low + (1 << (steps - 1 - number)), high)
        return jnp.where(take(cumulative, jnp.maximum(beyond - 1, 0)) > target, low, beyond)

    steps = (longest - 1).bit_length()
    return jax.lax.fori_loop(0, steps, halve, low, unroll=4) if steps else low


class MarkPool(NamedTuple):
    """Tables for drawing marks. Make one with `mark_pool`.

    Attributes:
        max_overlap: (rows,) size·⟨max b, m⟩, which bounds a row's effect on any type.
        columns: For each row, a distribution over the mark columns.
        acceptance: (types, width) b[u] over max b.
        donors: For each type, a distribution over the rows for each mark column, and one for background events.
        donor_type: (types,) whose distributions each type uses. One with no events borrows from all.
        sizes: (rows,), or None.
        marks: (rows, width), or None if there are none or they are sparse.
    """

    max_overlap: Float[Array, " rows"]
    columns: SparseCategorical
    acceptance: Float[Array, "types width"]
    donors: SparseCategorical
    donor_type: Int[Array, " types"]
    sizes: Float[Array, " rows"] | None
    marks: Float[Array, "rows width"] | None


def child_donors(pool: MarkPool, uniforms: Array, parent_donors: Array, types: Array) -> tuple[Array, Array]:
    """Rejection sampling: each proposed child's donor, and whether the proposal is accepted."""
    columns = pool.columns.draw(uniforms[0], parent_donors)
    return donors_of(pool, uniforms[1], types, columns), uniforms[2] < pool.acceptance[types, columns]


def donors_of(pool: MarkPool, uniform: Array, types: Array, columns: Array | None = None) -> Array:
    """Observed events of these types, by their values in these mark columns. With none, all are equally likely."""
    width = pool.acceptance.shape[1]
    first = take(pool.donor_type, types) * (width + 1)
    return pool.donors.draw(uniform, first + (width if columns is None else columns))
