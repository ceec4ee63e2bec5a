"""GraphGRU workloads. Unless a case says otherwise: batch 4, 207 nodes, 2 features and hidden size 32."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from benchmarks import graphgru_peers as peers
from benchmarks.measure import Case, Job, require_close
from jaxproc import graphgru
from jaxproc.reference import graphgru as reference

_BATCH, _NODES, _FEATURES, _HIDDEN, _EDGE_SIZE = 4, 207, 2, 32, 16

ADAM = optax.adam(1e-3)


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
    arrays = [rng.normal(size=(rows, _EDGE_SIZE)) / 4 for rows in (_FEATURES + _HIDDEN,) * 2 + (_NODES,) * 2]
    return graphgru.Attention(*jax.device_put(arrays)), partial(reference.attention_weights, *arrays)


def _scan(kind: str, steps: int) -> Job:
    rng = np.random.default_rng(0)
    params: Any = jax.device_get(graphgru.init_cell(jax.random.key(0), _FEATURES, _HIDDEN))
    x, (graph, weights) = rng.normal(size=(_BATCH, steps, _NODES, _FEATURES)), _graph(kind, rng)
    # Like Flax's layers, the cell takes the device's default matrix product, which is coarser on accelerators.
    agree = partial(require_close, tolerance=1e-4 if jax.default_backend() == "cpu" else 3e-2)
    rivals: dict[str, Any] = {"NumPy": partial(reference.scan, params, x, weights)}
    return Job(lambda *arguments: graphgru.scan(*arguments)[0], (params, x, graph), rivals, agree)


def adam_step(loss: Any, weights: Any, moments: Any, *data: Any) -> Any:
    value, gradient = jax.value_and_grad(loss)(weights, *data)
    updates, moments = ADAM.update(gradient, moments)
    return optax.apply_updates(weights, updates), moments, value


def _training_step(batch: int, steps: int, hidden_size: int, nodes: int) -> Job:
    """The cell with 8 neighbours and a linear head on its last state. The peer's cell differs, and so does its loss."""
    rng = np.random.default_rng(0)
    x, y = (
        rng.normal(size=shape).astype(np.float32) for shape in [(batch, steps, nodes, _FEATURES), (batch, nodes, 12)]
    )
    graph = graphgru.nearest_neighbours(rng.random((nodes, 2)), 8)
    cell: Any = jax.device_get(graphgru.init_cell(jax.random.key(0), _FEATURES, hidden_size))
    weights = cell, rng.normal(0, 0.1, (hidden_size, 12)).astype(np.float32)

    def loss(weights: Any, x: Any, y: Any, graph: Any) -> Any:
        return ((graphgru.scan(weights[0], x, graph)[1] @ weights[1] - y) ** 2).mean()

    def check(answer: Any) -> None:
        W = reference.edge_list_weights(graph.source, np.arange(nodes)[:, None], graph.weight, nodes)
        before, after = (
            np.mean((reference.scan(params, x, W)[:, -1] @ np.asarray(head) - y) ** 2)
            for params, head in (weights, answer[0])
        )
        require_close(answer[2], before, 1e-3)
        assert after < before

    rivals = peers.training_step(x, y, graph, hidden_size)
    arguments = weights, ADAM.init(weights), x, y, graph
    return Job(
        partial(adam_step, loss), arguments, rivals, lambda answer, loss: require_close(answer[2], loss, 0.2), check
    )


CASES = [
    Case("graphgru.scan, dense", "steps", (5, 50, 500), (5, 50), partial(_scan, "dense"), "core"),
    Case(
        "GraphGRU training step, batch 32, 12 steps, hidden 64",
        "nodes",
        (207,),
        (),
        partial(_training_step, 32, 12, 64),
        "peers",
    ),
    Case(
        "GraphGRU training step, batch 4, 30 steps, hidden 32",
        "nodes",
        (2000,),
        (),
        partial(_training_step, 4, 30, 32),
        "peers",
    ),
    *(
        Case(f"graphgru.scan, {kind}", "steps", (5, 500), (5,), partial(_scan, kind))
        for kind in ("8 neighbours", "low rank", "attention")
    ),
]
