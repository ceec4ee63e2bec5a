"""The GraphGRU, a step at a time with a dense W[target, source], and the forecasting network on it."""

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


def forecast_parts(weights: Any, past: Any, seasons: Any, covariates: Any, W: Any) -> tuple[np.ndarray, np.ndarray]:
    """A one-layer forecasting network's base and correction, each (batch, horizon, nodes, variables, outputs).

    `past` is (batch, window, nodes, variables). `seasons` (…, variables, k) and `covariates` (…, k) go on from it
    over the horizon.
    """

    def linear(name: str, x: np.ndarray) -> np.ndarray:
        return x @ weights[name]["kernel"] + weights[name]["bias"]

    past, window = np.asarray(past, float), np.shape(past)[1]
    known = np.concatenate([np.reshape(seasons, (*np.shape(seasons)[:3], -1)), covariates], -1, dtype=float)
    x = np.concatenate([np.arcsinh(np.nan_to_num(past)), ~np.isnan(past), known[:, :window]], -1)
    state = scan(CellParams(**weights["gru"]["layers"][0]), x, W)[:, -1]
    summary = linear("summary", np.concatenate([state, np.stack([weights["embedding"]] * len(state))], -1))
    summary = summary + linear("refinement", np.maximum(summary, 0))
    by_lead = summary[:, None] * weights["lead_scale"] + weights["lead_shift"] + known[:, window:] @ weights["known"]
    base = weights["level"] + 4 * np.einsum("bhnvk,vko->bhnvo", seasons[:, window:], weights["blend"], dtype=float)
    head = linear("head", np.maximum(by_lead, 0))
    shift, pull, carry = (part.reshape(base.shape) for part in np.split(head, 3, -1))
    last = past[:, 0]
    for step in range(1, window):
        last = np.where(np.isnan(past[:, step]), last, past[:, step])
    offset = np.sinh(np.ma.masked_invalid(np.arcsinh(past - seasons[:, :window, ..., 0])).mean(1).filled(0))
    return base, shift + pull * np.nan_to_num(last[:, None, ..., None] - base) + carry * offset[:, None, ..., None]


def training_loss(base: np.ndarray, correction: np.ndarray, future: Any, quantiles: Any, squared: bool = True) -> float:
    """The base's loss, plus the corrected forecast's weighted by 1/lead. A missing target counts as no loss."""

    def by_lead(outputs: np.ndarray) -> np.ndarray:
        point, tails = np.split(np.nan_to_num(np.asarray(future)[..., None] - outputs), [1], -1)
        pinball = tails * (np.asarray(quantiles) - (tails < 0))
        return (point**2 if squared else np.abs(point)).mean((0, 2, 3, 4)) + pinball.mean((0, 2, 3, 4))

    leads = np.arange(1, base.shape[1] + 1)
    return float(by_lead(base).mean() + np.average(by_lead(base + correction), weights=1 / leads))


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
