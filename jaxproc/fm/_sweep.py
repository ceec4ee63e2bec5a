"""One pass of coordinate updates, which ALS and the Gibbs sampler share.

ŷ is linear in each single parameter θ, with slope h = xⱼ for a weight and h = xⱼ·Σ{j′≠j} vⱼ′f·xⱼ′ for a factor.
With residuals e, the best change in θ, or its conditional mean, is

    (Σ weight·h·e + force) / (Σ weight·h² + stiffness)

where the penalty or prior gives the force and the stiffness. The order is w₀, then w, then each factor of V.
"""

from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.indexing import sum_pair_by, take, total
from jaxproc.fm._batches import Tier
from jaxproc.fm._predict import Params
from jaxproc.fm._rows import Rows

_IMMOVABLE = 1e30

Table = Float[Array, "1+rank features"]


class Coordinates(NamedTuple):
    """Parameters with what acts on them besides the data. `noise` is a draw at a precision of 1, or None."""

    value: Any
    force: Any
    stiffness: Any
    noise: Any = None

    def move(self, pull: Array, curvature: Array, stride: Any) -> tuple[Array, Array]:
        """The change, and the new value."""
        precision = curvature + self.stiffness
        jitter = 0 if self.noise is None else self.noise * jnp.sqrt(precision)
        # The division comes last, since XLA would redo any cheaper step for each row that looks the result up.
        change = (stride * (pull + self.force) + jitter) / precision
        return change, self.value + change


def as_table(params: Params) -> Table:
    if params.V.ndim != 2:
        raise ValueError("ALS and MCMC fit interactions of order 2; use SGD for higher orders")
    return jnp.vstack([params.w, params.V.T])


def sweep(
    intercept: Coordinates, table: Coordinates, empty: Any, rows: Rows, residual: Array, stride: Any = 1
) -> tuple[Params, Array]:
    """The new parameters and residuals. `empty` is the result for columns that have no data."""
    columns, weights = rows.for_training(), rows.masked_weights
    tiers, row_order = columns.for_sweeps()
    shift, w0 = intercept.move(total(weights * residual), weights.sum(), stride)
    residual -= shift
    if row_order is not None:
        residual, weights = (part.at[row_order].get(mode="fill", fill_value=0) for part in (residual, weights))

    # Without a penalty, a slope that is only rounding error would send its parameter anywhere.
    stiffness = table.stiffness + jnp.finfo(residual.dtype).eps * columns.squares
    table = table._replace(stiffness=jnp.where(stiffness > 0, stiffness, 1))
    # The tiers' slots are fetched together, side by side: XLA takes about as long to compile any one operation.
    parts = jnp.stack([part.T for part in table if part is not None], 2)
    unused = jnp.broadcast_to(jnp.array([0, 0, _IMMOVABLE, 0], parts.dtype)[: parts.shape[2]], parts[:1].shape)
    order, ends = jnp.concatenate([tier.columns.ravel() for tier in tiers]), [tier.columns.size for tier in tiers]
    parts = take(jnp.concatenate([parts, unused]), order).transpose(1, 2, 0)

    @jax.checkpoint
    def update_line(residual: Array, line: tuple[Array, Array]) -> tuple[Array, list[Array]]:
        """The weights, or one factor. Sums over the tiers before and after each are kept apart, to save passes."""
        pieces = zip(tiers, jnp.split(line[1], list(accumulate(ends[:-1])), 1), strict=True)
        by_tier = [(tier, Coordinates(*piece.reshape(-1, *tier.columns.shape))) for tier, piece in pieces]
        after: list[Any] = [0]
        for tier, own in by_tier[:0:-1]:
            after.append(after[-1] + _row_sums(tier, own.value, len(residual)))
        before: Any = 0
        values = []
        for tier, own in by_tier:
            others = jnp.broadcast_to(before + after.pop(), residual.shape)
            residual, sums, value = _update_tier(tier, own, line[0] == 0, others, weights, residual, stride)
            before += sums
            values.append(value.ravel())
        return residual, values

    residual, values = jax.lax.scan(update_line, residual, (jnp.arange(len(parts)), parts))
    result = table.value.at[:, order].set(jnp.hstack(values), mode="drop", wrap_negative_indices=False)
    result = jnp.where(columns.counts > 0, result, empty)
    if row_order is not None:
        residual = jnp.zeros(len(rows), residual.dtype).at[row_order].set(residual, mode="drop")
    return Params(w0, result[0], result[1:].T), residual


def _update_tier(
    tier: Tier, coordinates: Coordinates, is_linear: Array, others: Array, weights: Array, residual: Array, stride: Any
) -> tuple[Array, Array, Array]:
    """The new residuals, Σ v·x over this tier for each row, and the new values. `others` is that over the rest."""
    alone, size = len(tier.columns) == 1 and tier.rows is None, len(residual)

    def update(carry: tuple[Array, Array], inputs: tuple[Tier, Coordinates]) -> tuple[Any, Array]:
        (residual, sums), (batch, own) = carry, inputs
        partners = sums if alone else _at_rows(batch, sums) - _terms(batch, own.value, size)
        partners = jnp.where(is_linear, 1, partners)
        slope = partners if batch.values is None else batch.values * partners
        weighted = _at_rows(batch, weights) * slope
        products = weighted * _at_rows(batch, residual), weighted * slope
        if batch.slots is None:
            pull, curvature = map(total, products)
        else:
            first, second = (reduce(jnp.add, jnp.split(part, len(part) // len(batch.slots))) for part in products)
            pull, curvature = sum_pair_by(first, second, batch.slots, len(own.value))
        change, value = own.move(pull, curvature, stride)
        moved = _terms(batch, change, size)
        sums = partners + _terms(batch, value, size) if batch.rows is None else _add(batch, sums, moved)
        return (_add(batch, residual, -moved * partners), sums), value

    if alone:
        batch, own = jax.tree.map(lambda part: part[0], (tier, coordinates))
        (residual, _), value = update((residual, others), (batch, own))
        return residual, _terms(batch, value, size), value[None]
    start = residual, others + _row_sums(tier, coordinates.value, size)
    (residual, sums), values = jax.lax.scan(update, start, (tier, coordinates))
    return residual, sums - others, values


def _row_sums(tier: Tier, values: Array, size: int) -> Array:
    def add(sums: Array, inputs: tuple[Tier, Array]) -> tuple[Array, None]:
        return _add(inputs[0], sums, _terms(*inputs, size)), None

    return jax.lax.scan(add, jnp.zeros(size, values.dtype), (tier, values), unroll=len(values) <= 8)[0]


def _terms(batch: Tier, values: Array, n_rows: int) -> Array:
    """value·x for each entry of one batch."""
    terms = values if batch.slots is None else take(values, batch.slots)
    if batch.values is not None:
        return terms * batch.values
    return jnp.tile(terms, n_rows // len(terms)) if batch.rows is None else terms


def _at_rows(batch: Tier, vector: Array) -> Array:
    return vector if batch.rows is None else take(vector, batch.rows)


def _add(batch: Tier, vector: Array, terms: Array) -> Array:
    return vector + terms if batch.rows is None else vector.at[batch.rows].add(terms, wrap_negative_indices=False)
