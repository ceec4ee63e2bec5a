"""From a scaled series on the host to `Windows` on the devices."""

import jax
import numpy as np

from jaxproc._core.arrays.padding import bucket_size, padded
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_length
from jaxproc._core.types import ArrayLike, PyTree, float_dtype
from jaxproc.graphgru._data.processes import locate_rows
from jaxproc.graphgru._model.graphs import GraphLike, as_graph, check_nodes
from jaxproc.graphgru._model.windows import Windows


def as_windows(
    values: ArrayLike,
    window: int,
    horizon: int,
    origins: ArrayLike | None = None,
    *,
    graph: GraphLike | None = None,
    seasons: ArrayLike | None = None,
    shared: ArrayLike | None = None,
    local: ArrayLike | None = None,
    floor: ArrayLike = -np.inf,
    constant: ArrayLike = False,
    weight: ArrayLike = 1.0,
    offsets: ArrayLike = (-np.inf, np.inf),
    mesh: jax.sharding.Mesh | None = None,
) -> Windows:
    """A series for the training kernels. Host side. Everything should be scaled to mean 0 and variance 1.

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

    Returns:
        The data for `train_init`, `train_step` and `forecast`.
    """
    shards = Shards.of(mesh)
    with shards.processes.together():
        by_time = _by_time(np.atleast_3d(values), {"seasons": seasons, "shared": shared, "local": local})
        (n_held, n_nodes, n_variables), dtype = by_time["values"].shape, float_dtype(by_time["values"].dtype)
        first, n_rows = locate_rows(shards.processes, by_time, origins, window=window, horizon=horizon, dtype=dtype)
        require_count(window, "window")
        require_count(horizon, "horizon")
        origins = np.arange(window, n_rows - horizon + 1) if origins is None else np.asarray(origins)
        require(0 < len(origins) <= n_rows, n_rows, "the number of rows", "is too small for the windows")
        require((origins >= window) & (origins <= n_rows - horizon), origins, "the origin", "has no whole window")
        check_nodes(graph, n_nodes)

    def size_for(n_rows: int) -> int:
        """Padded, so that series of similar length share compiled code."""
        return n_rows if len(origins) == 1 else bucket_size(n_rows)

    whole: dict[str, PyTree] = {
        "floor": np.full((n_nodes, n_variables), floor, dtype),
        "constant": np.full((n_nodes, n_variables), constant, bool),
        "weight": np.full((n_nodes, n_variables), weight, dtype),
        "graph": as_graph(graph, n_nodes, None)[0],
        "origins": np.resize(origins.astype(np.int32), size_for(n_rows)),
        "n_origins": np.int32(len(origins)),
        "n_rows": np.int32(n_rows),
        "offsets": np.full((2, n_variables), np.reshape(offsets, (2, -1)), dtype),
    }

    def shard(rows: slice) -> Windows:
        split = {name: padded(array[rows], size_for(length), 0, dtype) for name, array in by_time.items()}
        split["held"] = first + np.minimum([rows.start, rows.stop], n_held).astype(np.int32)
        return Windows(**split, **whole, shards=shards, window=window, horizon=horizon)

    length = shards.length(n_held)
    return shards.join(list(map(shard, shards.places(length))))


def _by_time(values: np.ndarray, known: dict[str, ArrayLike | None]) -> dict[str, np.ndarray]:
    """The arrays that have a time axis. One that is left out has no columns."""
    arrays = {"values": values}
    for name, shape in ("seasons", values.shape), ("shared", values.shape[:1]), ("local", values.shape[:2]):
        arrays[name] = np.zeros((*shape, 0)) if known[name] is None else np.asarray(known[name])
        require_length(arrays[name], name, len(values))
        if arrays[name].shape[1:-1] != shape[1:]:
            raise ValueError(f"{name} has shape {arrays[name].shape}, but must be {shape} and then its columns")
    return arrays
