"""A scaled series on the device, and the windows that are cut from it as they are needed."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.checks import require, require_count, require_length
from jaxproc._core.dtypes import float_dtype
from jaxproc._core.padding import bucket_size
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
    window: int = field(metadata={"static": True})
    horizon: int = field(metadata={"static": True})

    def cut(self, origins: Any) -> Batch:
        rows = origins[:, None] + jnp.arange(-self.window, self.horizon)
        values, *known = (part[rows] for part in (self.values, self.seasons, self.shared, self.local))
        return Batch(values[:, : self.window], values[:, self.window :], *known)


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
    """
    values = np.atleast_3d(values)
    (n_rows, n_nodes, n_variables), dtype = values.shape, float_dtype(values.dtype)
    require_count(window, "window")
    require_count(horizon, "horizon")
    origins = np.arange(window, n_rows - horizon + 1) if origins is None else np.asarray(origins)
    require(0 < len(origins) <= n_rows, n_rows, "the number of rows", "is too small for the windows")
    require((origins >= window) & (origins <= n_rows - horizon), origins, "the origin", "has no whole window")
    check_nodes(graph, n_nodes)
    # Padded, so that series of similar length share compiled code.
    size = n_rows if len(origins) == 1 else bucket_size(n_rows)

    def timed(part: Any, name: str, *shape: int) -> np.ndarray:
        part = np.zeros((n_rows, *shape, 0)) if part is None else np.asarray(part)
        require_length(part, name, n_rows)
        if part.shape[1:-1] != shape:
            raise ValueError(f"{name} has shape {part.shape}, but must be {(n_rows, *shape)} and then its columns")
        padded = np.zeros((size, *part.shape[1:]), dtype)
        padded[:n_rows] = part
        return padded

    def by_node(part: Any, dtype: Any) -> np.ndarray:
        return np.broadcast_to(np.asarray(part, dtype), (n_nodes, n_variables))

    host: dict[str, Any] = {
        "values": timed(values, "values", n_nodes),
        "seasons": timed(seasons, "seasons", n_nodes, n_variables),
        "shared": timed(shared, "shared"),
        "local": timed(local, "local", n_nodes),
        "floor": by_node(floor, dtype),
        "constant": by_node(constant, bool),
        "weight": by_node(weight, dtype),
        "origins": np.resize(origins.astype(np.int32), size),
        "n_origins": np.int32(len(origins)),
        "n_rows": np.int32(n_rows),
        "offsets": np.broadcast_to(np.reshape(np.asarray(offsets, dtype), (2, -1)), (2, n_variables)),
    }
    return Windows(**jax.device_put(host), graph=as_graph(graph, n_nodes, None)[0], window=window, horizon=horizon)
