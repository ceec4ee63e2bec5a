"""A scaled series on the device, and the windows that are cut from it as they are needed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.distribution.shards import Shards, split_fields
from jaxproc.graphgru._model.graphs import Graph


class Batch(NamedTuple):
    """`span` is a window and then its horizon."""

    past: Float[Array, "batch window nodes variables"]
    future: Float[Array, "batch horizon nodes variables"]
    seasons: Float[Array, "batch span nodes variables seasons"]
    shared: Float[Array, "batch span shared"]
    local: Float[Array, "batch span nodes local"]

    def offset(self) -> Float[Array, "batch 1 nodes variables"]:
        """Each window's mean departure from its first seasonal mean, taken through arcsinh to resist outliers."""
        departures = jnp.arcsinh(self.past - self.seasons[:, : self.past.shape[1], ..., :1].sum(-1))
        seen = ~jnp.isnan(departures)
        total = jnp.where(seen, departures, 0).sum(1, keepdims=True)
        return jnp.sinh(total / jnp.maximum(seen.sum(1, keepdims=True), 1).astype(total.dtype))


@split_fields("values", "seasons", "shared", "local", "held")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """A series for the training kernels, as a pytree. `as_windows` makes one.

    Attributes:
        values, seasons, shared, local: As in `as_windows`, padded in time, and split in time across a mesh.
        floor, constant, weight, graph, offsets, window, horizon: As in `as_windows`.
        origins: The first target row of each training window, padded.
        n_origins, n_rows: The numbers of origins and of rows, without the padding.
        held: A shard's first row, and the one after its last.
        shards: The mesh, if there is one.
    """

    values: Float[Array, "time nodes variables"]
    seasons: Float[Array, "time nodes variables seasons"]
    shared: Float[Array, "time shared"]
    local: Float[Array, "time nodes local"]
    floor: Float[Array, "nodes variables"]
    constant: Bool[Array, "nodes variables"]
    weight: Float[Array, "nodes variables"]
    graph: Graph | None
    origins: Int[Array, " time"]
    n_origins: Int[Array, ""]
    n_rows: Int[Array, ""]
    offsets: Float[Array, "2 variables"]
    held: Int[Array, " 2"]
    shards: Shards
    window: int = field(metadata={"static": True})
    horizon: int = field(metadata={"static": True})


def cut_windows(data: Windows, origins: Array, used: Array | None = None) -> Batch:
    """This shard's equal share of the windows. Those that are not `used` have no targets."""
    rows = origins[:, None] + jnp.arange(-data.window, data.horizon)

    def gathered(array: Array) -> Array:
        """Each shard fills in the rows that it holds."""
        if not data.shards:
            return array[rows]
        first, end = data.held
        held = jnp.expand_dims((rows >= first) & (rows < end), range(2, array.ndim + 1))
        return data.shards.share_of_sum(jnp.where(held, array[rows - first], 0))

    values, *known = map(gathered, (data.values, data.seasons, data.shared, data.local))
    past, future = values[:, : data.window], values[:, data.window :]
    if used is not None:
        future = jnp.where(data.shards.own_share(used)[:, None, None, None], future, jnp.nan)
    return Batch(past, future, *known)
