"""A scaled series on the device, and the windows that are cut from it as they are needed."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.dtypes import float_dtype
from jaxproc._core.arrays.padding import bucket_size, padded
from jaxproc._core.distribution.processes import checksums
from jaxproc._core.distribution.shards import Shards, split_fields
from jaxproc._core.inputs.checks import require, require_count, require_length
from jaxproc.graphgru._graphs import as_graph, check_nodes


class Batch(NamedTuple):
    """`span` is a window and then its horizon."""

    past: Float[Array, "batch window nodes variables"]
    future: Float[Array, "batch horizon nodes variables"]
    seasons: Float[Array, "batch span nodes variables seasons"]
    shared: Float[Array, "batch span shared"]
    local: Float[Array, "batch span nodes local"]

    def offset(self) -> Float[Array, "batch 1 nodes variables"]:
        """How far each window stands from its first seasonal mean, averaged on a scale that wild values hardly move."""
        departures = jnp.arcsinh(self.past - self.seasons[:, : self.past.shape[1], ..., :1].sum(-1))
        seen = ~jnp.isnan(departures)
        return jnp.sinh(
            jnp.where(seen, departures, 0).sum(1, keepdims=True)
            / jnp.maximum(seen.sum(1, keepdims=True), 1).astype(departures.dtype)
        )


@split_fields("values", "seasons", "shared", "local", "held")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """See `as_windows`."""

    values: Float[Array, "time nodes variables"]
    seasons: Float[Array, "time nodes variables seasons"]
    shared: Float[Array, "time shared"]
    local: Float[Array, "time nodes local"]
    floor: Float[Array, "nodes variables"]
    constant: Bool[Array, "nodes variables"]
    weight: Float[Array, "nodes variables"]
    graph: Any
    origins: Int[Array, " time"]
    n_origins: Int[Array, ""]
    n_rows: Int[Array, ""]
    offsets: Float[Array, "2 variables"]
    held: Int[Array, " 2"]
    """The series is split in time. These are a shard's first row, and the one after its last."""
    shards: Shards
    window: int = field(metadata={"static": True})
    horizon: int = field(metadata={"static": True})

    def cut(self, origins: Any, used: Any = None) -> Batch:
        """This shard's equal share of the windows. Those that are not `used` have no targets."""
        rows = origins[:, None] + jnp.arange(-self.window, self.horizon)
        values, *known = (self._at(part, rows) for part in (self.values, self.seasons, self.shared, self.local))
        past, future = values[:, : self.window], values[:, self.window :]
        if used is not None:
            future = jnp.where(self.shards.own_share(used)[:, None, None, None], future, jnp.nan)
        return Batch(past, future, *known)

    def _at(self, part: Array, rows: Array) -> Array:
        """Each shard fills in the rows that it holds."""
        if not self.shards:
            return part[rows]
        first, end = self.held
        held = jnp.expand_dims((rows >= first) & (rows < end), range(2, part.ndim + 1))
        return self.shards.share_of_sum(jnp.where(held, part[rows - first], 0))


def as_windows(
    values: Any,
    window: int,
    horizon: int,
    origins: Any = None,
    *,
    graph: Any = None,
    seasons: Any = None,
    shared: Any = None,
    local: Any = None,
    floor: Any = -np.inf,
    constant: Any = False,
    weight: Any = 1.0,
    offsets: Any = (-np.inf, np.inf),
    mesh: jax.sharding.Mesh | None = None,
) -> Windows:
    """A series for the training kernels. Host side. Everything should be scaled to a mean of 0 and a spread of 1.

    Args:
        values: (time, nodes) or (time, nodes, variables). NaN is a missing reading.
        window: The rows that a forecast reads.
        horizon: The rows that it covers.
        origins: The first target row of each window to train on. By default, of all.
        graph: For `edges="given"`, one graph for all steps, as `scan` takes it.
        seasons: (time, nodes, variables, k): usual values, such as the mean for the time of year.
        shared: (time, k) covariates, known in advance.
        local: (time, nodes, k) covariates, known in advance.
        floor: For each (node, variable), a least forecast. It holds unless the window itself goes below it.
        constant: True where a window of zeros is followed by zeros.
        weight: For each (node, variable), what its errors are multiplied by.
        offsets: For each variable, the least and the greatest offset from its seasonal mean that a training window
            had. A window beyond them is moved back for the network, and its forecast is moved out again.
        mesh: Split the series in time, and each batch, along its "data" axis. If it spans processes, each gives its
            own stretch of the arrays that have a time axis, in the order of the processes. Origins count through all.
    """
    shards = Shards.of(mesh)
    with (processes := shards.processes).together():
        timed = _timed(np.atleast_3d(values), seasons, shared, local)
        (n_own, n_nodes, n_variables), dtype = timed["values"].shape, float_dtype(timed["values"].dtype)
        processes.require_same({f"the shape of {name}": part.shape[1:] for name, part in timed.items()})
        if processes.several:  # copies do no harm to origins that were given, and two outages may be alike
            processes.require_own_parts(timed if origins is None and np.isfinite(timed["values"]).any() else ())
        *firsts, n_rows = np.cumsum([0, *processes.gather(n_own)]).tolist()
        origins = _checked_origins(origins, n_rows, window, horizon)
        processes.require_same(
            {"window": window, "horizon": horizon, "origins": checksums(origins), "float type": dtype}
        )
        check_nodes(graph, n_nodes)

    def size_for(n_rows: int) -> int:
        """Padded, so that series of similar length share compiled code."""
        return n_rows if len(origins) == 1 else bucket_size(n_rows)

    def by_node(part: Any, dtype: Any) -> np.ndarray:
        return np.broadcast_to(np.asarray(part, dtype), (n_nodes, n_variables))

    whole: dict[str, Any] = {
        "floor": by_node(floor, dtype),
        "constant": by_node(constant, bool),
        "weight": by_node(weight, dtype),
        "graph": as_graph(graph, n_nodes, None)[0],
        "origins": np.resize(origins.astype(np.int32), size_for(n_rows)),
        "n_origins": np.int32(len(origins)),
        "n_rows": np.int32(n_rows),
        "offsets": np.broadcast_to(np.reshape(np.asarray(offsets, dtype), (2, -1)), (2, n_variables)),
    }

    def shard(rows: slice) -> Windows:
        own = {name: padded(part[rows], size_for(rows.stop - rows.start), 0, dtype) for name, part in timed.items()}
        held: Any = firsts[processes.rank] + np.minimum([rows.start, rows.stop], n_own).astype(np.int32)
        return Windows(**own, **whole, held=held, shards=shards, window=window, horizon=horizon)

    return shards.join(list(map(shard, shards.places(shards.length(n_own)))))


def _timed(values: np.ndarray, seasons: Any, shared: Any, local: Any) -> dict[str, np.ndarray]:
    n_rows, n_nodes, n_variables = values.shape

    def checked(part: Any, name: str, *shape: int) -> np.ndarray:
        part = np.zeros((n_rows, *shape, 0)) if part is None else np.asarray(part)
        require_length(part, name, n_rows)
        if part.shape[1:-1] != shape:
            raise ValueError(f"{name} has shape {part.shape}, but must be {(n_rows, *shape)} and then its columns")
        return part

    return {
        "values": values,
        "seasons": checked(seasons, "seasons", n_nodes, n_variables),
        "shared": checked(shared, "shared"),
        "local": checked(local, "local", n_nodes),
    }


def _checked_origins(origins: Any, n_rows: int, window: int, horizon: int) -> np.ndarray:
    require_count(window, "window")
    require_count(horizon, "horizon")
    origins = np.arange(window, n_rows - horizon + 1) if origins is None else np.asarray(origins)
    require(0 < len(origins) <= n_rows, n_rows, "the number of rows", "is too small for the windows")
    require((origins >= window) & (origins <= n_rows - horizon), origins, "the origin", "has no whole window")
    return origins
