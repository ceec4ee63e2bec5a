"""Coordinates and graphs as users hold them, in the order of a series' stations."""

from typing import Any

import jax
import numpy as np
lazy from scipy.sparse import coo_array, csr_array, issparse

from jaxproc._core.inputs.checks import require, require_memory
from jaxproc._core.inputs.labels import LATITUDE_NAMES, LONGITUDE_NAMES, as_text, find_among
from jaxproc._core.types import ArrayLike, Frame, Label, MatrixLike
from jaxproc.graphgru._model.distances import nearest
from jaxproc.graphgru._model.graphs import Dense, EdgeList, Neighbours
lazy from jaxproc._core.inputs.frames import column, column_names, is_frame, numbers
lazy from jaxproc.graphgru._data.series import Series
lazy from jaxproc.graphgru._model.edges import Adjacency, EdgeContext, EdgeKind, edge_kind

# Up to here, a dense product is as fast as any sparse one.
_MOST_NODES_FOR_DENSE = 400

_MOST_NODES_TO_LEARN = 2048


def choose_edges(
    edges: str | EdgeKind, size: int, series: Series, coords: ArrayLike | Frame | None, graph: MatrixLike | Frame | None
) -> tuple[str | EdgeKind, np.ndarray | None, Adjacency | None]:
    """The kind of edges, with "auto" settled, the coordinates, and the graph that this kind selects."""
    n_nodes, degrees = series.values.shape[1], None if coords is None else as_coords(coords, series)
    # "none" ignores a graph, so that the same call to `fit` shows what the edges add.
    given = None if graph is None or edges == "none" else as_adjacency(graph, series)
    if edges == "auto":
        unlearned = "given" if given is not None else "low_rank" if coords is None else "nearest"
        edges = "learned" if n_nodes <= _MOST_NODES_TO_LEARN and (given is None or given.min() >= 0) else unlearned
    kind = edge_kind(edges)
    selected = kind.select_graph(EdgeContext(n_nodes, size, degrees, given))
    if kind.takes_graph and selected is None:
        raise ValueError(f"edges={edges!r} needs a graph")
    if kind.all_pairs:
        job = f"A fit with {edges} edges between {n_nodes:,} stations"
        require_memory(100 * n_nodes**2, job, "Use edges='nearest', 'given' or 'low_rank'.")
    return edges, degrees, as_adjacency(selected, series) if isinstance(selected, Neighbours) else selected


def nearest_neighbours(coords: ArrayLike, k: int = 8) -> Neighbours:
    """The k-nearest-neighbour graph on the globe. Host side.

    Args:
        coords: (nodes, 2) latitudes and longitudes, in degrees.
        k: The sources of each node, which are other nodes.

    Returns:
        A graph whose weights sum to 1 at each node, and fall as exp(−(distance / the k-th's distance)²).

    Examples:
        >>> from jaxproc import graphgru
        >>> graphgru.nearest_neighbours([[0, 179], [0, -179], [0, 170]], k=1).source.tolist()
        [[1], [0], [0]]
    """
    coords = np.asarray(coords, float)
    if coords.ndim != 2 or coords.shape[1] != 2 or not 1 <= k < len(coords):
        raise ValueError(f"coords must be (nodes, 2) with more than k = {k} nodes, but has shape {coords.shape}")
    return Neighbours(*jax.device_put(nearest(_checked_degrees(coords), k)))


def as_coords(coords: Any, series: Series) -> np.ndarray:
    """Read and check coordinates as `Forecaster.fit` does.

    Args:
        coords: (nodes, 2) latitudes and longitudes in degrees, or a frame of station, lat and lon.
        series: From `as_series`.

    Returns:
        (nodes, 2), in the order of the series' stations.
    """
    n_nodes, places = series.values.shape[1], None
    if is_frame(coords):
        columns = [_find_column(coords, LATITUDE_NAMES), _find_column(coords, LONGITUDE_NAMES)]
        labels = [column(coords, name) for name in column_names(coords) if name not in columns]
        if hasattr(coords, "index") and type(coords.index).__name__ != "RangeIndex":
            labels.append(np.asarray(coords.index))
        if labels and series.stations is not None:
            wanted = np.array(list(map(as_text, series.stations)))
            places = max((find_among(wanted, names.tolist()) for names in labels), key=lambda found: (found >= 0).sum())
            if (places < 0).any():
                raise ValueError(f"there are no coordinates for the station {series.stations[places.argmin()]!r}")
        coords = np.stack([numbers(coords, name) for name in columns], 1)
    coords = np.asarray(coords, float)
    if places is None:
        _require_an_order(series, "coords as a frame of station, lat and lon")
        if coords.shape != (n_nodes, 2):
            raise ValueError(f"coords must be ({n_nodes} stations, latitude and longitude), not {coords.shape}")
    return _checked_degrees(coords if places is None else coords[places], places)


def as_adjacency(graph: Any, series: Series) -> csr_array:
    """Read and check a graph as `Forecaster.fit` does.

    Args:
        graph: W[target, source], dense or sparse; `Neighbours`; or (source, target, weight), as arrays or as a frame,
            with the stations' names or places.
        series: From `as_series`.

    Returns:
        A sparse W[target, source] in the order of the series' stations. Each row sums to 1 in absolute value, or is 0.
    """
    n_nodes = series.values.shape[1]
    if is_frame(graph) and hasattr(graph, "index") and set(graph.index) == set(graph.columns):
        square = coo_array(graph.to_numpy(float))
        graph = graph.columns.to_numpy()[square.col], graph.index.to_numpy()[square.row], square.data
    elif is_frame(graph):
        ends = [column(graph, _find_column(graph, (name,))) for name in ("source", "target")]
        weighted = "weight" in map(str.lower, map(str, column_names(graph)))
        if not weighted and len(column_names(graph)) == 3:
            raise ValueError(f"the graph's columns are {column_names(graph)}; name the third one weight, or drop it")
        graph = *ends, numbers(graph, _find_column(graph, ("weight",))) if weighted else 1.0
    if isinstance(graph, Neighbours):
        entries = np.arange(len(graph.source)).repeat(np.shape(graph.source)[1]), np.ravel(graph.source)
        weights = csr_array((np.ravel(graph.weight), entries), (n_nodes, n_nodes), float)
    elif isinstance(graph, tuple) and len(graph) in (2, 3):
        source, target, weight = map(np.ravel, np.broadcast_arrays(*(*graph, 1.0)[:3]))
        require(np.isfinite(weight.astype(float)), weight, "the weight", "is missing or not finite")
        source, target = _nodes(np.stack([source, target], 1), series).T
        weights = csr_array((weight.astype(float), (target, source)), (n_nodes, n_nodes))
    else:
        _require_an_order(series, "the graph as a frame of source, target and weight")
        graph = graph.weights if isinstance(graph, Dense) else graph
        if np.shape(graph) != (n_nodes, n_nodes):
            raise ValueError(f"graph must be ({n_nodes}, {n_nodes}) or (source, target, weight), not {np.shape(graph)}")
        weights = csr_array(graph if issparse(graph) else np.asarray(graph), dtype=float)
    if not np.isfinite(weights.data).all():
        raise ValueError("the graph has a weight that is missing or not finite")
    return csr_array(weights / np.maximum(abs(weights).sum(1), 1e-300)[:, None]).astype(np.float32)


def _checked_degrees(coords: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    for name, degrees, limit in zip(("latitude", "longitude"), coords.T, (90, 360), strict=True):
        require(np.abs(degrees) <= limit, degrees, name, f"is not between −{limit} and {limit}", rows)
    return coords


def fastest_form(weights: csr_array) -> Dense | Neighbours | EdgeList:
    """The graph, on the device."""
    n_nodes, degrees, edges = weights.shape[0], np.diff(weights.indptr), weights.tocoo()
    if n_nodes <= _MOST_NODES_FOR_DENSE or 20 * weights.nnz > n_nodes**2:
        return Dense(jax.device_put(weights.toarray()))
    if degrees.max() * n_nodes > 2 * weights.nnz or not weights.nnz:
        return EdgeList(*jax.device_put((edges.col, edges.row, edges.data)))
    source, weight = (np.zeros((n_nodes, degrees.max()), dtype) for dtype in (np.int32, weights.dtype))
    slots = edges.row, np.arange(weights.nnz) - weights.indptr[edges.row]
    source[slots], weight[slots] = edges.col, edges.data
    return Neighbours(*jax.device_put((source, weight)))


def _nodes(ends: np.ndarray, series: Series) -> np.ndarray:
    """The edges' ends are the stations' names if they all can be, and otherwise their places."""
    n_nodes = series.values.shape[1]
    nodes = find_among(ends.ravel(), series.stations or range(n_nodes)).reshape(ends.shape)
    if (nodes < 0).any() and ends.dtype.kind in "iu" and ends.min() >= 0 and ends.max() < n_nodes:
        _require_an_order(series, "the graph with the stations' names")
        return ends
    require(nodes >= 0, ends, "the graph's station", "is not in the series")
    return nodes


def _find_column(frame: Frame, spellings: tuple[str, ...]) -> Label:
    return next((name for name in column_names(frame) if str(name).lower() in spellings), spellings[0])


def _require_an_order(series: Series, remedy: str) -> None:
    if series.layout.station is not None:
        raise ValueError(f"a long table's stations have no order, so pass {remedy}")
