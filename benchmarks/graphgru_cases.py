"""GraphGRU workloads: batch 4, 207 nodes, 2 features and hidden size 32."""

from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.measure import Case, Job, require_close
from jaxproc import graphgru
from jaxproc.reference import graphgru as reference

_BATCH, _NODES, _FEATURES, _HIDDEN, _EDGE_SIZE = 4, 207, 2, 32, 16


def _graph(kind: str, rng: np.random.Generator) -> tuple[Any, Any]:
    """A graph, and the reference's form of it."""
    if kind == "dense":
        weights = reference.learned_weights(rng.normal(size=(_NODES, _NODES)))
        return weights, weights
    if kind == "8 neighbours":
        graph = graphgru.nearest_neighbours(rng.random((_NODES, 2)), 8)
        return graph, reference.edge_list_weights(graph.source, np.arange(_NODES)[:, None], graph.weight, _NODES)
    if kind == "low rank":
        listen, speak = rng.random((2, _NODES, _EDGE_SIZE)) / np.sqrt(_NODES)
        return graphgru.LowRank(*jax.device_put((listen, speak))), listen @ speak.T
    parts = [rng.normal(size=(rows, _EDGE_SIZE)) / 4 for rows in (_FEATURES + _HIDDEN,) * 2 + (_NODES,) * 2]
    return graphgru.Attention(*jax.device_put(parts)), partial(reference.attention_weights, *parts)


def _scan(kind: str, steps: int) -> Job:
    rng = np.random.default_rng(0)
    params: Any = jax.device_get(graphgru.init_cell(jax.random.key(0), _FEATURES, _HIDDEN))
    x, (graph, weights) = rng.normal(size=(_BATCH, steps, _NODES, _FEATURES)), _graph(kind, rng)
    # Like Flax's layers, the cell takes the device's default matrix product, which is coarser on accelerators.
    agree = partial(require_close, tolerance=1e-4 if jax.default_backend() == "cpu" else 3e-2)
    rivals: dict[str, Any] = {"NumPy": partial(reference.scan, params, x, weights)}
    return Job(lambda *arguments: graphgru.scan(*arguments)[0], (params, x, graph), rivals, agree)


CASES = [
    Case(f"graphgru.scan, {kind}", "steps", (5, 50, 500), (5, 50), partial(_scan, kind))
    for kind in ("dense", "8 neighbours", "low rank", "attention")
]
