"""The GraphGRU, a step at a time with a dense W[target, source]."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class CellParams(NamedTuple):
    """Columns are the reset gate, the update gate and the candidate, in that order."""

    input: Any
    message: Any
    hidden: Any
    bias: Any


def cell(params: CellParams, hidden: np.ndarray, x: np.ndarray, W: np.ndarray) -> np.ndarray:
    """The next state, for hidden (batch, nodes, hidden) and x (batch, nodes, features)."""
    params = CellParams(*(np.asarray(part, float) for part in params))
    message = W @ np.concatenate([x, hidden], -1)
    reset_in, update_in, new_in = np.split(x @ params.input + message @ params.message + params.bias, 3, -1)
    reset_own, update_own, new_own = np.split(hidden @ params.hidden, 3, -1)
    reset, update = _sigmoid(reset_in + reset_own), _sigmoid(update_in + update_own)
    return (1 - update) * np.tanh(new_in + reset * new_own) + update * hidden


def scan(
    params: CellParams, x: Any, W: np.ndarray | Callable[[np.ndarray], np.ndarray], hidden: Any = None
) -> np.ndarray:
    """The states for x (batch, time, nodes, features). W is fixed, one a step, or a function of [x, h]."""
    x = np.asarray(x, float)
    batch, steps, nodes, _ = x.shape
    states = [np.zeros((batch, nodes, len(params.hidden))) if hidden is None else np.asarray(hidden, float)]
    for t in range(steps):
        if callable(W):
            now = W(np.concatenate([x[:, t], states[-1]], -1))
        else:
            now = np.asarray(W[t] if np.ndim(W) == 3 else W, float)
        states.append(cell(params, states[-1], x[:, t], now))
    return np.stack(states[1:], 1)


def learned_weights(logits: Any) -> np.ndarray:
    return _softmax(logits)


def low_rank_weights(listen: Any, speak: Any) -> np.ndarray:
    return _softmax(listen) @ _softmax(np.transpose(speak))


def attention_weights(query: Any, key: Any, node_query: Any, node_key: Any, features: np.ndarray) -> np.ndarray:
    queries, keys = features @ np.asarray(query, float), features @ np.asarray(key, float)
    queries, keys = queries + np.asarray(node_query, float), keys + np.asarray(node_key, float)
    return _softmax(queries @ keys.mT / np.sqrt(keys.shape[-1]))


def edge_list_weights(source: Any, target: Any, weight: Any, n_nodes: int) -> np.ndarray:
    W = np.zeros((n_nodes, n_nodes))
    np.add.at(W, (np.asarray(target), np.asarray(source)), np.asarray(weight, float))
    return W


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(z / 2)) / 2


def _softmax(z: Any) -> np.ndarray:
    z = np.asarray(z, float)
    weights = np.exp(z - z.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
