"""The forecasting network on simulated rain: 30 days to 20, batch 4 and hidden size 32."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from benchmarks.measure import Case, Job, require_close
from jaxproc import graphgru
from jaxproc.reference import graphgru as reference

_WINDOW, _HORIZON, _BATCH = 30, 20, 4

# Like Flax's layers, the network takes the device's default matrix product, which is coarser on accelerators.
_agree = partial(require_close, tolerance=1e-4 if jax.default_backend() == "cpu" else 3e-2)


@lru_cache(1)
def _rain(n_nodes: int) -> graphgru.Rain:
    return graphgru.simulate_rain(n_nodes, 100)


def _network(edges: Any, n_nodes: int) -> tuple[graphgru.TrainState, graphgru.Windows, Any]:
    """A random network, data with one window, and the reference's base and correction for it."""
    rain, rng, span = _rain(n_nodes), np.random.default_rng(0), _WINDOW + _HORIZON
    values = (rain.readings[:span, :, None] / 5).astype(np.float32)
    seasons, shared = rng.normal(size=(span, n_nodes, 1, 3)) / 4, rng.normal(size=(span, 5))
    graph = graphgru.nearest_neighbours(rain.coords, 8) if edges == "given" else None
    data = graphgru.as_windows(values, _WINDOW, _HORIZON, graph=graph, seasons=seasons, shared=shared)
    state = graphgru.train_init(jax.random.key(0), data, graphgru.Design(edges=edges))
    weights = jax.tree.map(lambda part: np.float32(part + rng.normal(0, 0.05, part.shape)), state.weights)

    learned = weights["gru"].get("edges")
    if edges == "learned":
        W: Any = reference.learned_weights(learned["logits"])
    elif edges == "low_rank":
        W = reference.low_rank_weights(learned["listen"], learned["speak"])
    elif edges == "attention":
        W = partial(reference.attention_weights, *learned["projections"][0], *learned["node_vectors"])
    elif graph is not None:
        W = csr_array(
            (graph.weight.ravel(), graph.source.ravel(), 8 * np.arange(n_nodes + 1)), (n_nodes,) * 2
        ).toarray()
    else:
        W = np.zeros((n_nodes, n_nodes))
    covariates = np.broadcast_to(shared[:, None], (1, span, n_nodes, 5))
    parts = partial(reference.forecast_parts, weights, values[None, :_WINDOW], seasons[None], covariates, W)
    return state._replace(weights=weights), data, parts


def _training_step(edges: str, n_nodes: int) -> Job:
    state, data, parts = _network(edges, n_nodes)

    def check(answer: Any) -> None:
        future = np.asarray(data.values)[None, _WINDOW:]
        base, correction = parts()
        _agree(answer[1].loss, reference.training_loss(base, correction, future, state.design.quantiles))
        assert (
            step(answer[0]._replace(weights=_part_way(state.weights, answer[0].weights)), data)[1].loss < answer[1].loss
        )

    step = partial(graphgru.train_step, batch_size=_BATCH)
    return Job(step, (state, data), check=check)


def _part_way(start: Any, end: Any) -> Any:
    return jax.tree.map(lambda start, end: start + 0.1 * (end - start), start, end)


def _forecast(n_nodes: int) -> Job:
    state, data, parts = _network("learned", n_nodes)

    def numpy() -> np.ndarray:
        outputs = np.add(*parts())
        return np.concatenate([outputs[..., :1], np.sort(outputs[..., 1:])], -1)

    return Job(graphgru.forecast, (state.weights, state.design, data, np.array([_WINDOW])), {"NumPy": numpy}, _agree)


def _prediction(n_nodes: int) -> Job:
    """From columns with dates to the same."""
    state, data, _ = _network("learned", n_nodes)
    table = _rain(n_nodes).table()
    model = graphgru.Forecaster(max_steps=1, random_state=0, progress=False).fit(table)

    def check(answer: Any) -> None:
        assert answer["date"][0] == table["date"][-1] + np.timedelta64(1, "D")
        require_close(np.column_stack([answer[name] for name in model.stations_]), model.outlook().point[..., 0])

    arguments = state.weights, state.design, data, np.array([_WINDOW])
    return Job(graphgru.forecast, arguments, check=check, through=partial(model.predict, table))


_SIZES = 200, 2000
_KINDS = {
    "learned": "learned",
    "attention": "attention",
    "low rank": "low_rank",
    "8 neighbours": "given",
    "none": "none",
}
CASES = [
    *(
        Case(
            f"graphgru.train_step, {name}", "nodes", _SIZES, _SIZES[: name == "learned"], partial(_training_step, edges)
        )
        for name, edges in _KINDS.items()
    ),
    Case("graphgru.forecast, learned", "nodes", _SIZES, (), _forecast),
    Case("Forecaster.predict, learned", "nodes", _SIZES, (), _prediction),
]
