"""The GraphGRU, a step at a time with a dense W[target, source], and the forecasting network on it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

type Array = np.ndarray


class CellParams(NamedTuple):
    """Columns are the reset gate, the update gate and the candidate, in that order."""

    input: Array
    message: Array
    hidden: Array
    bias: Array


def cell(params: CellParams, hidden: Array, x: Array, W: Array) -> Array:
    """The next state, for hidden (batch, nodes, hidden) and x (batch, nodes, features)."""
    params = CellParams(*(np.asarray(array, float) for array in params))
    message = W @ np.concatenate([x, hidden], -1)
    reset_x, update_x, new_x = np.split(x @ params.input + message @ params.message + params.bias, 3, -1)
    reset_h, update_h, new_h = np.split(hidden @ params.hidden, 3, -1)
    reset, update = _sigmoid(reset_x + reset_h), _sigmoid(update_x + update_h)
    return (1 - update) * np.tanh(new_x + reset * new_h) + update * hidden


def scan(params: CellParams, x: Array, W: Array | Callable[[Array], Array], hidden: Array | None = None) -> Array:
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


def forecast_parts(weights: Any, past: Array, seasons: Array, covariates: Array, W: Array) -> tuple[Array, Array]:
    """A one-layer forecasting network's base and correction, each (batch, horizon, nodes, variables, outputs).

    `past` is (batch, window, nodes, variables). `seasons` (…, variables, k) and `covariates` (…, k) go on from it
    over the horizon.
    """

    def linear(name: str, x: Array) -> Array:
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
    shift, persistence, carry = (term.reshape(base.shape) for term in np.split(head, 3, -1))
    last = past[:, 0]
    for step in range(1, window):
        last = np.where(np.isnan(past[:, step]), last, past[:, step])
    anomalies = past - seasons[:, :window, ..., 0]
    mean = np.ma.masked_invalid(np.arcsinh(anomalies)).mean(1).filled(0)
    departure = np.nan_to_num(last[:, None, ..., None] - base)
    offset = np.sinh(mean)[:, None, ..., None]
    return base, shift + persistence * departure + carry * offset


def training_loss(
    base: Array, correction: Array, future: Array, quantiles: Sequence[float], squared: bool = True
) -> float:
    """The base's loss, plus the corrected forecast's weighted by 1/lead. A missing target counts as no loss."""

    def by_lead(outputs: Array) -> Array:
        point, tails = np.split(np.nan_to_num(np.asarray(future)[..., None] - outputs), [1], -1)
        pinball = tails * (np.asarray(quantiles) - (tails < 0))
        return (point**2 if squared else np.abs(point)).mean((0, 2, 3, 4)) + pinball.mean((0, 2, 3, 4))

    leads = np.arange(1, base.shape[1] + 1)
    return float(by_lead(base).mean() + np.average(by_lead(base + correction), weights=1 / leads))


def learned_weights(logits: Array) -> Array:
    return _softmax(logits)


def low_rank_weights(listen: Array, speak: Array) -> Array:
    return _softmax(listen) @ _softmax(np.transpose(speak))


def attention_weights(query: Array, key: Array, node_query: Array, node_key: Array, features: Array) -> Array:
    queries, keys = features @ np.asarray(query, float), features @ np.asarray(key, float)
    queries, keys = queries + np.asarray(node_query, float), keys + np.asarray(node_key, float)
    return _softmax(queries @ keys.mT / np.sqrt(keys.shape[-1]))


def edge_list_weights(source: ArrayLike, target: ArrayLike, weight: ArrayLike, n_nodes: int) -> Array:
    W = np.zeros((n_nodes, n_nodes))
    np.add.at(W, (np.asarray(target), np.asarray(source)), np.asarray(weight, float))
    return W


def _sigmoid(z: Array) -> Array:
    return (1 + np.tanh(z / 2)) / 2


def _softmax(z: Array) -> Array:
    z = np.asarray(z, float)
    weights = np.exp(z - z.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
