"""Starting weights from the training rows. Host side.

A series has too few rows to teach nodes² free weights by gradient steps, which fit noise long before they find the
links. So the edges start from how well each station's reading foretells each other's next one.
"""

from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.graphgru._graphs import on_globe
from jaxproc.graphgru._network import Design, Weights, init_weights
from jaxproc.graphgru._plan import Plan
from jaxproc.graphgru._run import Run, in_pieces
from jaxproc.graphgru._scaling import column_quantiles
from jaxproc.graphgru._training import piece_size
from jaxproc.graphgru._windows import Windows

_NEAR = 8

# A logit whose weight, and so its gradient, is exactly 0.
_NO_EDGE = -1e4


def start_run(plan: Plan, data: Windows, arrays: dict[str, Any], n_training: int, seed: int) -> Run:
    design = plan.design
    values, seasons = (np.asarray(arrays[name][:n_training], data.values.dtype) for name in ("values", "seasons"))
    weights = jax.device_get(_init_weights(np.uint32(seed), design, data))
    levels = np.array([0.5, *design.quantiles])
    own, pooled = column_quantiles(values, levels), column_quantiles(values.reshape(-1, values.shape[2]), levels)
    weights["level"] = np.where(np.isnan(own), np.nan_to_num(pooled), own)
    weights["level"][..., 0] *= design.loss == "absolute"
    if design.edges not in ("given", "none"):
        _start_edges(weights["gru"]["edges"], plan, values, seasons[..., :1].sum(-1), np.random.default_rng(seed))
    trust = np.ones((plan.horizon, 1, *weights["level"].shape[1:]), np.float32)
    return Run(jax.tree.map(lambda part: part.astype(np.float32), weights), trust)


@jax.jit
@on_each_shard
def _init_weights(seed: Any, design: Design, data: Windows) -> Weights:
    return init_weights(jax.random.key(seed), design, data)


def training_offsets(data: Windows, origins: np.ndarray) -> np.ndarray:
    """The least and the greatest offset of each variable, over windows that overlap by half."""
    pieces = in_pieces(origins[:: -(-data.window // 2)], piece_size(256, data))
    offsets = np.concatenate([_offsets(data, piece) for piece, _ in pieces])
    return np.stack([offsets.min((0, 1, 2)), offsets.max((0, 1, 2))])


@jax.jit
@on_each_shard
def _offsets(data: Windows, origins: np.ndarray) -> jax.Array:
    return data.shards.concatenate(data.cut(origins).offset())


def _start_edges(edges: Weights, plan: Plan, values: np.ndarray, usual: np.ndarray, rng: np.random.Generator) -> None:
    """`values` are the scaled (time, nodes, variables) training rows, and `usual` their seasonal means."""
    design, coords, links, n_nodes = plan.design, plan.coords, plan.links, values.shape[1]
    anomalies = np.nan_to_num(np.arcsinh(values) - np.arcsinh(usual))
    anomalies = (anomalies - anomalies.mean(0)) / np.maximum(anomalies.std(0), 1e-6)
    now, then = (part.swapaxes(1, 2).reshape(-1, values.shape[1]) for part in (anomalies[:-1], anomalies[1:]))
    sources = (
        rng.choice(n_nodes, design.edge_size, n_nodes < design.edge_size)
        if design.edges == "low_rank"
        else np.arange(n_nodes)
    )
    alike, logits = _links(now, then, sources)
    if coords is not None:
        logits -= _remoteness(coords, sources)
    if design.edges == "learned":
        edges["logits"] = logits if links is None else _kept_to(links.toarray(), logits)
    elif design.edges == "low_rank":  # each channel gathers the stations that are like one chosen at random
        edges["listen"], edges["speak"] = logits, _sharpened(alike.T).T
    else:  # alike stations get alike keys, and each query points at the keys of its likely sources
        keys = _unit(np.maximum(alike, 0) ** 2 @ rng.standard_normal((n_nodes, design.edge_size)))
        length = np.sqrt(2 * np.log(n_nodes + 1) * np.sqrt(design.edge_size))
        edges["node_vectors"] = length * np.stack([_unit(softmax(logits, 1) @ keys), keys])
        edges["projections"] = {layer: part / length for layer, part in edges["projections"].items()}


def _links(now: np.ndarray, then: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[target, source]: the correlation now, and logits from that with the target's next reading, given its own."""
    alike, leading = (part.T @ now[:, sources] / len(now) for part in (now, then))
    own = np.mean(now * then, 0)[:, None]
    partial = (leading - own * alike) / np.sqrt(np.maximum((1 - own**2) * (1 - alike**2), 1e-3))
    return alike, _sharpened(partial)


def _sharpened(scores: np.ndarray) -> np.ndarray:
    """Logits under which each row's best entry weighs as much as a whole row of middling ones."""
    best = scores.max(1, keepdims=True)
    return np.log(scores.shape[1]) * (scores - best) / np.maximum(best - np.median(scores, 1, keepdims=True), 1e-3)


def _remoteness(coords: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A gentle penalty on distance, since a far station's correlation is more likely chance."""
    points = on_globe(coords)
    squares = np.maximum(2 - 2 * points @ points[sources].T, 0)
    place = min(_NEAR, len(sources) - 1)
    return np.log1p(squares / np.maximum(np.partition(squares, place, 1)[:, [place]], 1e-14))


def _kept_to(graph: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Weights must sum to 1, so a station with no source hears itself."""
    graph = graph + np.diag(~graph.any(1))
    return np.where(graph > 0, logits + np.log(np.maximum(graph, 1e-30)), _NO_EDGE)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
