"""Coordinates and graphs as users hold them, in the order of a series' stations."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from jaxproc._core.inputs.checks import require, require_memory
from jaxproc._core.inputs.frames import column, column_names, is_frame, numbers
from jaxproc._core.inputs.labels import as_text, find_among
from jaxproc.graphgru._graphs import Dense, EdgeList, Neighbours, nearest_neighbours, on_globe
from jaxproc.graphgru._series import Series

LATITUDE, LONGITUDE = ("lat", "latitude"), ("lon", "long", "lng", "longitude")

# Up to here, a dense product is as fast as any sparse one.
_MOST_NODES_FOR_DENSE = 400

_MOST_NODES_TO_LEARN = 2048
_KINDS = "auto", "learned", "attention", "low_rank", "nearest", "given", "none"


def choose_edges(edges: str, series: Series, coords: Any, graph: Any, k: int) -> tuple[Any, csr_array | None]:
    """The kind of edges, and the graph that they keep to, if any. `coords` come from `read_coords`."""
    require(edges in _KINDS, edges, "edges", f"is not one of {', '.join(map(repr, _KINDS))}")
    n_nodes, links = series.values.shape[1], None if graph is None or edges == "none" else read_graph(graph, series)
    signed = links is not None and bool(links.min() < 0)
    if edges == "auto":
        unlearned = "given" if links is not None else "low_rank" if coords is None else "nearest"
        edges = "learned" if n_nodes <= _MOST_NODES_TO_LEARN and not signed else unlearned
    if edges == "given" and links is None:
        raise ValueError("edges='given' needs a graph")
    if links is not None and edges != "given" and (edges != "learned" or signed):
        raise ValueError(f"edges={edges!r} does not use a graph{' with negative weights' * signed}")
    if edges == "nearest":
        if coords is None or n_nodes < 2:
            raise ValueError("edges='nearest' needs the coordinates of two stations or more")
        links = read_graph(nearest_neighbours(coords, min(k, n_nodes - 1)), series)
    if edges in ("learned", "attention"):
        job = f"A fit with {edges} edges between {n_nodes:,} stations"
        require_memory(100 * n_nodes**2, job, "Use edges='nearest', 'given' or 'low_rank'.")
    return edges, links


def read_coords(coords: Any, series: Series) -> np.ndarray:
    """(nodes, 2) latitudes and longitudes, from such an array, or from a frame that names the stations."""
    n_nodes, places = series.values.shape[1], None
    if is_frame(coords):
        columns = [_find_column(coords, LATITUDE), _find_column(coords, LONGITUDE)]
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
    coords = coords if places is None else coords[places]
    on_globe(coords, places)
    return coords


def read_graph(graph: Any, series: Series) -> csr_array:
    """W[target, source], with each row scaled to a sum of 1 in absolute value."""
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
    elif isinstance(graph, Neighbours):
        source, weight = np.asarray(graph.source), np.asarray(graph.weight)
        targets = np.arange(len(source)).repeat(source.shape[1])
        return _normalised(csr_array((weight.ravel(), (targets, source.ravel())), (n_nodes, n_nodes), float))
    if isinstance(graph, tuple) and len(graph) in (2, 3):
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
    return _normalised(weights)


def _normalised(weights: csr_array) -> csr_array:
    if not np.isfinite(weights.data).all():
        raise ValueError("the graph has a weight that is missing or not finite")
    return csr_array(weights / np.maximum(abs(weights).sum(1), 1e-300)[:, None]).astype(np.float32)


def fastest_form(weights: csr_array) -> Dense | Neighbours | EdgeList:
    n_nodes, degrees, edges = weights.shape[0], np.diff(weights.indptr), weights.tocoo()
    if n_nodes <= _MOST_NODES_FOR_DENSE or 20 * weights.nnz > n_nodes**2:
        return Dense(weights.toarray())
    if degrees.max() * n_nodes > 2 * weights.nnz or not weights.nnz:
        return EdgeList(edges.col, edges.row, edges.data)
    source: Any = np.zeros((n_nodes, degrees.max()), np.int32)
    weight: Any = np.zeros(source.shape, weights.dtype)
    slots = edges.row, np.arange(weights.nnz) - weights.indptr[edges.row]
    source[slots], weight[slots] = edges.col, edges.data
    return Neighbours(source, weight)


def _nodes(ends: np.ndarray, series: Series) -> np.ndarray:
    """The edges' ends are the stations' names if they all can be, and otherwise their places."""
    n_nodes = series.values.shape[1]
    nodes = find_among(ends.ravel(), series.stations or range(n_nodes)).reshape(ends.shape)
    if (nodes < 0).any() and ends.dtype.kind in "iu" and ends.min() >= 0 and ends.max() < n_nodes:
        _require_an_order(series, "the graph with the stations' names")
        return ends
    require(nodes >= 0, ends, "the graph's station", "is not in the series")
    return nodes


def _find_column(frame: Any, spellings: tuple[str, ...]) -> Any:
    return next((name for name in column_names(frame) if str(name).lower() in spellings), spellings[0])


def _require_an_order(series: Series, remedy: str) -> None:
    if series.layout.station is not None:
        raise ValueError(f"a long table's stations have no order, so pass {remedy}")
